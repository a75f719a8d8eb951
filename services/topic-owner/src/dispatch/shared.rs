//! Shared: entries go round the consumers of the best priority that have credit.
//!
//! Invariant: each unacknowledged entry before `next` is withheld, held, in `returned` or in `waiting`.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use roaring::RoaringTreemap;

use super::{Backlog, Consumers, Legacy, Outlet, Strategy, UnackedLimits, holds::Holds};
use crate::{AttachmentId, Offset};

pub(super) struct Shared {
    holds: Holds<()>,
    returned: RoaringTreemap,
    /// Chunks of the messages that are pinned to each consumer.
    waiting: BTreeMap<AttachmentId, RoaringTreemap>,
    next: Offset,
    last_served: AttachmentId,
}

impl Shared {
    pub(super) fn new(limits: UnackedLimits) -> Self {
        let (returned, waiting) = Default::default();
        Self { holds: Holds::new(limits), returned, waiting, next: 0, last_served: AttachmentId(0) }
    }

    fn oldest_unsent(&mut self, backlog: &Backlog<'_>) -> Offset {
        while let Some(offset) = self.returned.min() {
            if backlog.has(offset) {
                return offset;
            }
            self.returned.remove(offset);
        }
        self.next = backlog.next(self.next);
        self.next
    }

    fn send_waiting(&mut self, consumers: &mut Consumers, outlet: &mut dyn Outlet) {
        if self.holds.take_strays() {
            std::mem::take(&mut self.waiting).into_values().for_each(|offsets| self.returned |= offsets);
        }
        self.waiting.retain(|id, offsets| {
            while let Some((offset, consumer)) = offsets.min().zip(consumers.get_mut(id))
                && consumer.has_credit()
                && self.holds.has_room(*id)
                && let Some(chunk_of) = outlet.chunk_of(offset)
                && let Some(cost) = outlet.send(*id, offset)
            {
                consumer.spend(cost);
                self.holds.hold(offset, *id, (), chunk_of);
                offsets.remove(offset);
            }
            !offsets.is_empty()
        });
    }

    /// Answers whether it set any chunk aside.
    fn send_round(&mut self, consumers: &mut Consumers, backlog: &Backlog<'_>, outlet: &mut dyn Outlet) -> bool {
        if self.oldest_unsent(backlog) >= backlog.end {
            return false;
        }
        let mut has_set_aside = false;
        let mut ready: Vec<_> = consumers.iter_mut().filter(|(_, consumer)| consumer.has_credit()).collect();
        ready.sort_by_key(|(id, consumer)| (consumer.priority, **id <= self.last_served));
        for peers in ready.chunk_by_mut(|(_, one), (_, other)| one.priority == other.priority) {
            let mut turns: VecDeque<_> = peers.iter_mut().collect();
            while let Some(turn) = turns.pop_front() {
                let (id, consumer) = (*turn.0, &mut *turn.1);
                if !consumer.has_credit() || !self.holds.has_room(id) {
                    continue;
                }
                let offset = self.oldest_unsent(backlog);
                let Some(chunk_of) = (offset < backlog.end).then(|| outlet.chunk_of(offset)).flatten() else {
                    return has_set_aside;
                };
                if let Some(holder) = self.holds.pinned_to(chunk_of) {
                    self.holds.await_pin(chunk_of);
                    self.waiting.entry(holder).or_default().insert(offset);
                    has_set_aside = true;
                    turns.push_front(turn);
                } else {
                    let Some(cost) = outlet.send(id, offset) else { return has_set_aside };
                    consumer.spend(cost);
                    self.holds.hold(offset, id, (), chunk_of);
                    self.last_served = id;
                    turns.push_back(turn);
                }
                self.returned.remove(offset);
                self.next = self.next.max(offset + 1);
            }
        }
        has_set_aside
    }
}

impl Strategy for Shared {
    fn regroup(&mut self, consumers: &mut Consumers) {
        self.returned.extend(self.holds.release_orphans(consumers).into_iter().map(|(offset, ())| offset));
    }

    fn dispatch(&mut self, consumers: &mut Consumers, backlog: &Backlog<'_>, outlet: &mut dyn Outlet) {
        self.send_waiting(consumers, outlet);
        if self.send_round(consumers, backlog, outlet) {
            self.send_waiting(consumers, outlet);
        }
    }

    fn inherit(
        &mut self,
        _: &mut Consumers,
        backlog: &Backlog<'_>,
        id: AttachmentId,
        Legacy { offsets, chunks, .. }: Legacy<'_>,
    ) {
        let end = offsets.max().map_or(0, |last| last + 1).max(self.next);
        self.returned |= backlog.within(self.next..end);
        self.next = end;
        for offset in &offsets {
            // What is not waiting has gone to another consumer meanwhile.
            if !self.returned.remove(offset) && (backlog.has(offset) || self.holds.holder(offset).is_some()) {
                continue;
            }
            self.holds.hold(offset, id, (), chunks.get(&offset).copied());
        }
    }

    fn acknowledge(&mut self, range: Range<Offset>) {
        while self.holds.release_first(range.clone()).is_some() {}
        self.waiting.values_mut().for_each(|offsets| _ = offsets.remove_range(range.clone()));
        self.returned.remove_range(range);
    }

    fn release(&mut self, mut offsets: RoaringTreemap) {
        offsets.remove_range(self.next..);
        self.returned.extend(offsets.into_iter().filter(|offset| self.holds.holder(*offset).is_none()));
    }

    fn take_back(&mut self, _: &mut Consumers, from: AttachmentId, offsets: &mut Vec<Offset>) {
        offsets.retain(|offset| self.holds.holder(*offset) == Some(from));
        for offset in offsets {
            self.holds.release_first(*offset..*offset + 1);
            self.returned.insert(*offset);
        }
    }

    fn reach(&self) -> Range<Offset> {
        let unsent = self.waiting.values().chain([&self.returned]).filter_map(RoaringTreemap::min);
        unsent.min().unwrap_or(self.next)..self.next
    }

    fn limit_unacked(&mut self, limits: UnackedLimits) {
        self.holds.limits = limits;
    }

    fn unacked(&self, consumer: AttachmentId, _: &Backlog<'_>) -> u64 {
        self.holds.count(consumer)
    }
}
