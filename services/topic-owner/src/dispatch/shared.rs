//! Shared: entries go round the consumers of the best priority that have credit.
//!
//! Invariant: each unacknowledged entry before `next` is either held or in `returned`.

use std::{collections::VecDeque, ops::Range};

use roaring::RoaringTreemap;

use super::{Consumers, Outlet, Strategy, UnackedLimits, holds::Holds};
use crate::{AttachmentId, Offset, cursor::Cursor};

pub(super) struct Shared {
    holds: Holds<()>,
    returned: RoaringTreemap,
    next: Offset,
    last_served: AttachmentId,
}

impl Shared {
    pub(super) fn new(limits: UnackedLimits) -> Self {
        Self { holds: Holds::new(limits), returned: RoaringTreemap::new(), next: 0, last_served: AttachmentId(0) }
    }

    fn oldest_unsent(&self, cursor: &Cursor) -> Offset {
        self.returned.min().unwrap_or_else(|| cursor.next_unacked(self.next))
    }
}

impl Strategy for Shared {
    fn regroup(&mut self, consumers: &mut Consumers) {
        self.returned.extend(self.holds.release_orphans(consumers).into_iter().map(|(offset, ())| offset));
    }

    fn dispatch(&mut self, consumers: &mut Consumers, cursor: &Cursor, outlet: &mut dyn Outlet) {
        if self.oldest_unsent(cursor) >= outlet.end() {
            return;
        }
        let mut ready: Vec<_> = consumers.iter_mut().filter(|(_, consumer)| consumer.has_credit()).collect();
        ready.sort_by_key(|(id, consumer)| (consumer.priority, **id <= self.last_served));
        for peers in ready.chunk_by_mut(|(_, one), (_, other)| one.priority == other.priority) {
            let mut turns: VecDeque<_> = peers.iter_mut().collect();
            while let Some(turn) = turns.pop_front() {
                let (id, consumer) = (*turn.0, &mut *turn.1);
                if !consumer.has_credit() || !self.holds.has_room(id) {
                    continue;
                }
                let offset = self.oldest_unsent(cursor);
                if offset >= outlet.end() {
                    return;
                }
                let Some(cost) = outlet.send(id, offset) else { return };
                consumer.spend(cost);
                self.holds.hold(offset, id, ());
                self.returned.remove(offset);
                self.next = self.next.max(offset + 1);
                self.last_served = id;
                turns.push_back(turn);
            }
        }
    }

    fn inherit(&mut self, _: &mut Consumers, cursor: &Cursor, id: AttachmentId, offsets: RoaringTreemap) {
        let (mut passed, end) = (RoaringTreemap::new(), offsets.max().map_or(0, |last| last + 1).max(self.next));
        passed.insert_range(self.next..end);
        self.returned |= cursor.unacked_among(passed);
        self.next = end;
        // What is not waiting has gone to another consumer meanwhile.
        for offset in offsets.iter().filter(|offset| self.returned.remove(*offset)) {
            self.holds.hold(offset, id, ());
        }
    }

    fn acknowledge(&mut self, range: Range<Offset>) {
        while self.holds.release_first(range.clone()).is_some() {}
        self.returned.remove_range(range);
    }

    fn take_back(&mut self, _: &mut Consumers, from: AttachmentId, offsets: &mut Vec<Offset>) {
        offsets.retain(|offset| self.holds.holder(*offset) == Some(from));
        for offset in offsets {
            self.holds.release_first(*offset..*offset + 1);
            self.returned.insert(*offset);
        }
    }

    fn reach(&self) -> Range<Offset> {
        self.returned.min().unwrap_or(self.next)..self.next
    }

    fn unacked(&self, consumer: AttachmentId, _: &Cursor) -> u64 {
        self.holds.count(consumer)
    }
}
