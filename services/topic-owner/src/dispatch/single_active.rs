//! Exclusive and Failover: one consumer is sent everything, in order.

use std::ops::Range;

use super::{Consumers, Legacy, Outlet, Strategy};
use crate::{AttachmentId, Offset, cursor::Cursor};

pub(super) struct SingleActive {
    partition: Option<u32>,
    active: Option<AttachmentId>,
    /// The active consumer holds every unacknowledged entry before this.
    next: Offset,
}

impl SingleActive {
    pub(super) fn new(partition: Option<u32>) -> Self {
        Self { partition, active: None, next: 0 }
    }

    /// Among those of the best priority: the one that is active or else the first to join, or for a partition its
    /// turn in the order of names.
    fn choose(&self, consumers: &Consumers) -> Option<AttachmentId> {
        let best = consumers.values().map(|consumer| consumer.priority).min()?;
        let mut candidates: Vec<_> = consumers.iter().filter(|(_, consumer)| consumer.priority == best).collect();
        let incumbent = candidates.iter().position(|(id, _)| Some(**id) == self.active);
        let turn = self.partition.map_or(incumbent.unwrap_or(0), |partition| {
            candidates.sort_by_key(|(_, consumer)| &consumer.name);
            partition as usize % candidates.len()
        });
        Some(*candidates[turn].0)
    }

    fn rewind(&mut self, consumers: &mut Consumers) {
        if let Some(consumer) = self.active.and_then(|id| consumers.get_mut(&id)) {
            consumer.rewound = true;
        }
        self.next = 0;
    }
}

impl Strategy for SingleActive {
    fn regroup(&mut self, consumers: &mut Consumers) {
        let chosen = self.choose(consumers);
        if chosen != self.active {
            self.rewind(consumers);
            self.active = chosen;
        }
    }

    fn dispatch(&mut self, consumers: &mut Consumers, cursor: &Cursor, outlet: &mut dyn Outlet) {
        let Some((id, consumer)) = self.active.and_then(|id| Some((id, consumers.get_mut(&id)?))) else { return };
        while consumer.has_credit() {
            let offset = cursor.next_unacked(self.next);
            if offset >= outlet.end() {
                return;
            }
            let Some(cost) = outlet.send(id, offset) else { return };
            consumer.spend(cost);
            self.next = offset + 1;
        }
    }

    /// Unless it is active and holds all up to some point, it must start again from the first unacknowledged entry.
    fn inherit(
        &mut self,
        consumers: &mut Consumers,
        cursor: &Cursor,
        id: AttachmentId,
        Legacy { offsets, .. }: Legacy,
    ) {
        let Some(end) = offsets.max().map(|last| last + 1) else { return };
        // It was the active one, which the order of coming back does not show.
        if self.partition.is_none() && self.next == 0 {
            self.active = Some(id);
            self.active = self.choose(consumers);
        }
        let goes_on = self.active == Some(id) && cursor.unacked_in(0..end) == offsets.len();
        consumers.entry(id).and_modify(|consumer| consumer.rewound = !goes_on);
        if goes_on {
            self.next = end;
        }
    }

    fn acknowledge(&mut self, _: Range<Offset>) {}

    fn take_back(&mut self, consumers: &mut Consumers, from: AttachmentId, offsets: &mut Vec<Offset>) {
        offsets.retain(|offset| self.active == Some(from) && *offset < self.next);
        if !offsets.is_empty() {
            self.rewind(consumers);
        }
    }

    fn take_back_all(&mut self, from: AttachmentId) {
        if self.active == Some(from) {
            self.next = 0;
        }
    }

    fn reach(&self) -> Range<Offset> {
        self.next..self.next
    }

    fn unacked(&self, consumer: AttachmentId, cursor: &Cursor) -> u64 {
        if self.active == Some(consumer) { cursor.unacked_in(0..self.next) } else { 0 }
    }

    fn active(&self) -> Option<AttachmentId> {
        self.active
    }
}
