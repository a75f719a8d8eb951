//! Who holds each entry that is sent and not yet acknowledged. A consumer that holds a chunk has its message
//! *pinned*: the other chunks go to it too.
//!
//! Invariant: a count moves only when an entry enters or leaves the map, so no repeated ack can move it.

use std::{collections::BTreeMap, ops::Range};

use geminga_protocol::ChunkedId;

use super::{Consumers, UnackedLimits};
use crate::{AttachmentId, Offset};

/// `T` is what the strategy wants to remember of an entry.
pub(super) struct Holds<T> {
    pub(super) limits: UnackedLimits,
    entries: BTreeMap<Offset, (AttachmentId, T)>,
    counts: foldhash::HashMap<AttachmentId, u64>,
    chunks: BTreeMap<Offset, ChunkedId>,
    pins: BTreeMap<ChunkedId, Pin>,
    has_strays: bool,
}

struct Pin {
    consumer: AttachmentId,
    held: u32,
    is_awaited: bool,
}

impl<T> Holds<T> {
    pub(super) fn new(limits: UnackedLimits) -> Self {
        let (entries, counts, chunks, pins, has_strays) = Default::default();
        Self { limits, entries, counts, chunks, pins, has_strays }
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
    pub(super) fn hold(&mut self, offset: Offset, consumer: AttachmentId, note: T, chunk_of: Option<ChunkedId>) {
        if let Some(message) = chunk_of {
            self.chunks.insert(offset, message);
            self.pins.entry(message).or_insert(Pin { consumer, held: 0, is_awaited: false }).held += 1;
        }
        self.entries.insert(offset, (consumer, note));
        *self.counts.entry(consumer).or_default() += 1;
    }

    pub(super) fn pinned_to(&self, chunk_of: Option<ChunkedId>) -> Option<AttachmentId> {
        Some(self.pins.get(&chunk_of?)?.consumer)
    }

    /// A chunk was set aside for a consumer only because of the pin.
    pub(super) fn await_pin(&mut self, chunk_of: Option<ChunkedId>) {
        if let Some(pin) = chunk_of.and_then(|message| self.pins.get_mut(&message)) {
            pin.is_awaited = true;
        }
    }

    /// Whether such a pin has ended since this was last asked.
    pub(super) fn take_strays(&mut self) -> bool {
        std::mem::take(&mut self.has_strays)
    }

    fn unpin(&mut self, offset: Offset) {
        let Some(message) = self.chunks.remove(&offset) else { return };
        let ended = self.pins.extract_if(message..=message, |_, pin| {
            pin.held -= 1;
            pin.held == 0
        });
        self.has_strays |= ended.last().is_some_and(|(_, pin)| pin.is_awaited);
    }

    /// Releases the first entry in the range that is held.
    pub(super) fn release_first(&mut self, range: Range<Offset>) -> Option<T> {
        let (offset, (consumer, note)) = match range.end.saturating_sub(range.start) {
            // Most acks are of one entry, and this takes half the time.
            1 => self.entries.remove_entry(&range.start)?,
            _ => self.entries.extract_if(range, |_, _| true).next()?,
        };
        self.unpin(offset);
        self.counts.entry(consumer).and_modify(|count| *count -= 1);
        Some(note)
    }

    /// Releases what is held by consumers that are gone, oldest first.
    pub(super) fn release_orphans(&mut self, consumers: &Consumers) -> Vec<(Offset, T)> {
        let orphans: u64 = self.counts.extract_if(|id, _| !consumers.contains_key(id)).map(|(_, held)| held).sum();
        let released = self.entries.extract_if(.., |_, (id, _)| !consumers.contains_key(id));
        let released: Vec<_> = released.take(orphans as usize).map(|(offset, (_, note))| (offset, note)).collect();
        released.iter().for_each(|(offset, _)| self.unpin(*offset));
        released
    }
}
