//! A topic's index of delayed entries, which all its subscriptions share.
//!
//! Memory holds a few bits for each entry, and the times of the newest only. The other times are on storage, in sorted
//! runs, of which just the start is read. Invariant: each pending entry is in `fresh` or in what is left of a run.

mod record;
mod run;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    ops::Range,
    sync::LazyLock,
    time::Duration,
};

use geminga_protocol::{Block, LedgerId, Timestamp};
use roaring::RoaringTreemap;

pub(crate) use self::{
    record::DelaysRecord,
    run::{Chunk, Run},
};
use crate::{Offset, offsets};

const RUN_ITEMS: usize = 32_768;
/// Past this, which only an outage of storage or the catalogue leads to, no more are taken.
const FRESH_ITEMS_MAX: usize = 1 << 20;
/// What is due this soon is not worth writing.
const SOON: Duration = Duration::from_secs(5);
const SPAN_ENTRIES: u64 = 4096;

pub(crate) type Item = (Timestamp, Offset);

#[derive(Default)]
pub(crate) struct Delays {
    /// The entries that were not yet due when they were stored, for as long as the topic holds them.
    pub(crate) all: RoaringTreemap,
    pub(crate) pending: RoaringTreemap,
    pub(crate) cancelled: RoaringTreemap,
    /// The latest due time in each span of offsets.
    latest: BTreeMap<u64, Timestamp>,
    fresh: BinaryHeap<Reverse<Item>>,
    /// How many of those were not due soon when they came.
    distant: usize,
    pub(crate) runs: Vec<Run>,
    /// Every entry before this has been looked at.
    pub(crate) covered: Offset,
    unsaved: Changes,
    /// The ledgers of finished runs, which the saved state may still name.
    pub(crate) spent: Vec<LedgerId>,
}

#[derive(Default)]
struct Changes {
    added: Vec<Item>,
    released: RoaringTreemap,
    cancelled: RoaringTreemap,
    has_other_runs: bool,
}

/// The entries of a block that were not yet due when it was cut. `ledger_offset` is that of the ledger's entry zero.
pub(crate) fn delayed_in(block: &Block, ledger_offset: Offset) -> impl Iterator<Item = Item> + use<> {
    let start = block.header().start;
    let items = block.entries().map(|entry| entry.due()).zip(ledger_offset + start.first_entry..);
    items.filter(move |(due, _)| *due > start.time)
}

impl Delays {
    /// As a subscription sees them: not at all, unless it obeys them.
    pub(crate) fn seen(&self, is_obeyed: bool) -> &Self {
        static NONE: LazyLock<Delays> = LazyLock::new(Delays::default);
        if is_obeyed { self } else { &NONE }
    }

    /// Entries come in order, and one that comes again is left out.
    pub(crate) fn add(&mut self, item @ (due, offset): Item, now: Timestamp) {
        if offset >= self.covered {
            self.covered = offset + 1;
            self.all.insert(offset);
            self.pending.insert(offset);
            let latest = self.latest.entry(offset / SPAN_ENTRIES).or_default();
            *latest = due.max(*latest);
            self.fresh.push(Reverse(item));
            self.distant += usize::from(due > now.after(SOON));
            self.unsaved.added.push(item);
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.fresh.len().max(self.unsaved.added.len()) > FRESH_ITEMS_MAX
    }

    /// Answers whether it was pending.
    pub(crate) fn cancel(&mut self, offset: Offset) -> bool {
        self.pending.remove(offset) && self.cancelled.insert(offset) && self.unsaved.cancelled.insert(offset)
    }

    /// When there is next something to release or to read.
    pub(crate) fn next_alarm(&self) -> Option<Timestamp> {
        self.runs.iter().filter_map(Run::next_alarm).chain(self.fresh.peek().map(|Reverse((due, _))| *due)).min()
    }

    /// No pending entry is due sooner.
    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        self.runs.iter().filter_map(Run::next_due).chain(self.fresh.peek().map(|Reverse((due, _))| *due)).min()
    }

    /// All that was due by this time has been released.
    pub(crate) fn current_until(&self, now: Timestamp) -> Timestamp {
        self.next_due().map_or(now, |due| now.min(Timestamp(due.0.saturating_sub(1))))
    }

    /// Answers with the entries that have come due.
    pub(crate) fn release(&mut self, now: Timestamp) -> RoaringTreemap {
        let mut due = Vec::new();
        while let Some(Reverse((_, offset))) = self.fresh.peek().filter(|Reverse((time, _))| *time <= now) {
            due.push(*offset);
            self.fresh.pop();
        }
        self.runs.iter_mut().for_each(|run| run.take_due(now, &mut due));
        if due.is_empty() {
            return RoaringTreemap::new();
        }
        self.retire(|run, _| run.next_due().is_none());
        due.sort_unstable();
        let released = RoaringTreemap::from_iter(due.into_iter().filter(|offset| self.pending.remove(*offset)));
        self.unsaved.released |= &released;
        released
    }

    fn retire(&mut self, is_spent: impl Fn(&Run, &RoaringTreemap) -> bool) {
        for run in self.runs.extract_if(.., |run| is_spent(run, &self.pending)) {
            self.spent.push(run.ledger);
            self.unsaved.has_other_runs = true;
        }
    }

    pub(crate) fn wants_run(&self) -> bool {
        self.distant.min(self.fresh.len()) >= RUN_ITEMS
    }

    /// Sorts what is not due soon, to be written. It stays in memory until [`Self::add_run`].
    pub(crate) fn cut_run(&mut self, ledger: LedgerId, now: Timestamp) -> Option<(Run, Vec<Chunk>)> {
        let is_distant = |(due, offset): &Item| *due > now.after(SOON) && self.pending.contains(*offset);
        self.fresh.retain(|Reverse((_, offset))| self.pending.contains(*offset));
        let cut = Run::cut(ledger, self.fresh.iter().map(|Reverse(item)| *item).filter(is_distant).collect());
        self.distant = if cut.is_some() { self.distant } else { 0 };
        cut
    }

    /// The run is sealed.
    pub(crate) fn add_run(&mut self, run: Run) {
        self.fresh.retain(|Reverse(item)| !run.holds(*item));
        self.fresh.shrink_to(RUN_ITEMS);
        self.distant = self.fresh.iter().filter(|Reverse((_, offset))| *offset >= run.offsets.end).count();
        self.runs.push(run);
        self.unsaved.has_other_runs = true;
    }

    /// Forgets the entries that the topic no longer holds, and the runs that nothing is left of.
    pub(crate) fn prune(&mut self, gaps: impl Iterator<Item = Range<Offset>>) {
        if self.is_empty() {
            return;
        }
        for gap in gaps {
            [&mut self.all, &mut self.pending, &mut self.cancelled]
                .into_iter()
                .for_each(|set| _ = set.remove_range(gap.clone()));
        }
        self.latest.retain(|span, _| self.all.range_cardinality(span * SPAN_ENTRIES..(span + 1) * SPAN_ENTRIES) > 0);
        self.retire(|run, pending| pending.range_cardinality(run.offsets.clone()) == 0);
        if self.pending.is_empty() {
            self.fresh = BinaryHeap::new();
        }
    }

    fn is_empty(&self) -> bool {
        self.all.is_empty() && self.runs.is_empty()
    }

    /// No entry in the range is due later.
    pub(crate) fn latest_in(&self, range: Range<Offset>) -> Option<Timestamp> {
        let spans = (self.all.range_cardinality(range.clone()) > 0)
            .then(|| range.start / SPAN_ENTRIES..range.end.div_ceil(SPAN_ENTRIES));
        let within = |span: u64| range.start.max(span * SPAN_ENTRIES)..range.end.min((span + 1) * SPAN_ENTRIES);
        self.latest
            .range(spans?)
            .filter(|(span, _)| self.all.range_cardinality(within(**span)) > 0)
            .map(|(_, due)| *due)
            .max()
    }

    /// Those that are due after a time, and maybe some of their neighbours.
    pub(crate) fn due_after(&self, time: Timestamp) -> RoaringTreemap {
        let spans = self.latest.iter().filter(|(_, latest)| **latest > time).map(|(span, _)| span * SPAN_ENTRIES);
        spans.fold(RoaringTreemap::new(), |all, start| all | offsets::spanning(start..start + SPAN_ENTRIES)) & &self.all
    }
}
