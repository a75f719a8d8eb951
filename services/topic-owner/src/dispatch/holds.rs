//! Who holds each entry that is sent and not yet acknowledged.
//!
//! Invariant: a count moves only when an entry enters or leaves the map, so no repeated ack can move it.

use std::{collections::BTreeMap, ops::Range};

use super::{Consumers, UnackedLimits};
use crate::{AttachmentId, Offset};

/// `T` is what the strategy wants to remember of an entry.
pub(super) struct Holds<T> {
    limits: UnackedLimits,
    entries: BTreeMap<Offset, (AttachmentId, T)>,
    counts: BTreeMap<AttachmentId, u64>,
}

impl<T> Holds<T> {
    pub(super) fn new(limits: UnackedLimits) -> Self {
        Self { limits, entries: BTreeMap::new(), counts: BTreeMap::new() }
    }

    pub(super) fn count(&self, consumer: AttachmentId) -> u64 {
        self.counts.get(&consumer).copied().unwrap_or(0)
    }

    pub(super) fn has_room(&self, consumer: AttachmentId) -> bool {
        !self.is_full() && self.count(consumer) < self.limits.per_consumer
    }

    pub(super) fn is_full(&self) -> bool {
        self.entries.len() as u64 >= self.limits.per_subscription
    }

    pub(super) fn holder(&self, offset: Offset) -> Option<AttachmentId> {
        self.entries.get(&offset).map(|(consumer, _)| *consumer)
    }

    /// Nobody may hold the entry already.
    pub(super) fn hold(&mut self, offset: Offset, consumer: AttachmentId, note: T) {
        self.entries.insert(offset, (consumer, note));
        *self.counts.entry(consumer).or_default() += 1;
    }

    /// Releases the first entry in the range that is held.
    pub(super) fn release_first(&mut self, range: Range<Offset>) -> Option<T> {
        let (_, (consumer, note)) = self.entries.extract_if(range, |_, _| true).next()?;
        self.counts.entry(consumer).and_modify(|count| *count -= 1);
        Some(note)
    }

    /// Releases what is held by consumers that are gone, oldest first.
    pub(super) fn release_orphans(&mut self, consumers: &Consumers) -> Vec<(Offset, T)> {
        let orphans: u64 = self.counts.extract_if(.., |id, _| !consumers.contains_key(id)).map(|(_, held)| held).sum();
        let released = self.entries.extract_if(.., |_, (id, _)| !consumers.contains_key(id));
        released.take(orphans as usize).map(|(offset, (_, note))| (offset, note)).collect()
    }
}
