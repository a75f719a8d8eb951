//! Exclusive and Failover: one consumer is sent everything, in order.

use std::ops::Range;

use roaring::RoaringTreemap;

use super::{Backlog, Consumers, Legacy, Outlet, Strategy};
use crate::{AttachmentId, Offset};

pub(super) struct SingleActive {
    partition: Option<u32>,
    active: Option<AttachmentId>,
    /// The active consumer holds every unacknowledged entry before this that is not withheld or `late`.
    next: Offset,
    /// Released after their turn had passed.
    late: RoaringTreemap,
    /// Held although they are withheld, since an earlier owner had released them.
    early: RoaringTreemap,
}

impl SingleActive {
    pub(super) fn new(partition: Option<u32>) -> Self {
        Self { partition, active: None, next: 0, late: RoaringTreemap::new(), early: RoaringTreemap::new() }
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
        self.start_over();
    }

    fn start_over(&mut self) {
        (self.next, self.late, self.early) = Default::default();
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

    fn dispatch(&mut self, consumers: &mut Consumers, backlog: &Backlog<'_>, outlet: &mut dyn Outlet) {
        let Some((id, consumer)) = self.active.and_then(|id| Some((id, consumers.get_mut(&id)?))) else { return };
        while consumer.has_credit() {
            let offset = self.late.min().unwrap_or_else(|| backlog.next(self.next));
            self.next = self.next.max(offset);
            if offset >= backlog.end {
                return;
            }
            let Some(cost) = outlet.send(id, offset) else { return };
            consumer.spend(cost);
            self.late.remove(offset);
            self.next = self.next.max(offset + 1);
        }
    }

    /// Unless it is active and holds all up to some point, but for delayed entries, it must start again.
    fn inherit(
        &mut self,
        consumers: &mut Consumers,
        backlog: &Backlog<'_>,
        id: AttachmentId,
        Legacy { offsets, delayed, .. }: Legacy<'_>,
    ) {
        let Some(end) = offsets.max().map(|last| last + 1) else { return };
        // It was the active one, which the order of coming back does not show.
        if self.partition.is_none() && self.next == 0 {
            self.active = Some(id);
            self.active = self.choose(consumers);
        }
        let passed = backlog.within(backlog.cursor.mark()..end);
        let late = &passed - &offsets;
        let goes_on = self.active == Some(id) && late.is_subset(delayed);
        consumers.entry(id).and_modify(|consumer| consumer.rewound = !goes_on);
        if goes_on {
            (self.next, self.late, self.early) = (end, late, offsets - passed);
        }
    }

    fn acknowledge(&mut self, range: Range<Offset>) {
        for offsets in [&mut self.late, &mut self.early].into_iter().filter(|offsets| !offsets.is_empty()) {
            offsets.remove_range(range.clone());
        }
    }

    fn release(&mut self, mut offsets: RoaringTreemap) {
        offsets.remove_range(self.next..);
        self.late |= &offsets - &self.early;
        self.early -= offsets;
    }

    fn take_back(&mut self, consumers: &mut Consumers, from: AttachmentId, offsets: &mut Vec<Offset>) {
        offsets.retain(|offset| self.active == Some(from) && *offset < self.next && !self.late.contains(*offset));
        if !offsets.is_empty() {
            self.rewind(consumers);
        }
    }

    fn take_back_all(&mut self, from: AttachmentId) {
        if self.active == Some(from) {
            self.start_over();
        }
    }

    fn reach(&self) -> Range<Offset> {
        self.late.min().unwrap_or(self.next)..self.next
    }

    fn unacked(&self, consumer: AttachmentId, backlog: &Backlog<'_>) -> u64 {
        match self.active == Some(consumer) {
            true => (backlog.count(0..self.next) + self.early.len()).saturating_sub(self.late.len()),
            false => 0,
        }
    }

    fn active(&self) -> Option<AttachmentId> {
        self.active
    }
}
