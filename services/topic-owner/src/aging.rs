//! Finds the entries that are older than a period, by the broker's clock and from when they were due.
//!
//! Only blocks hold times, so it says what to read. It reads nothing while no cursor can have such an entry.

use std::{cmp::Reverse, collections::BinaryHeap, ops::Range, time::Duration};

use geminga_protocol::Timestamp;
use roaring::RoaringTreemap;

use crate::{
    Offset,
    cursor::Cursor,
    delays::{Delays, Item},
    dispatch::Backlog,
    offsets,
};

/// Past this, no more due times are read until some have come.
const AWAITED_MAX: usize = 1 << 18;
const DUE_TIMES_PER_READ: usize = 4096;

/// How late the end of a period may be acted on.
pub(crate) fn slack(period: Duration) -> Duration {
    (period / 100).min(Duration::from_mins(1))
}

pub(crate) struct Aging {
    pub(crate) period: Duration,
    /// Every entry before this was stored over a period ago.
    old_end: Offset,
    /// Every entry from this offset on was stored at this time or later.
    young: (Offset, Timestamp),
    /// The delayed entries before `old_end` that are not known to have been due for a period.
    spared: RoaringTreemap,
    /// Those of them whose times are in `awaited`.
    examined: RoaringTreemap,
    awaited: BinaryHeap<Reverse<Item>>,
}

pub(crate) enum Question {
    /// Which is the first entry from this offset on that was stored after this time?
    FirstAfter(Offset, Timestamp),
    DueTimes(RoaringTreemap),
}

impl Aging {
    pub(crate) fn new(period: Duration) -> Self {
        let (old_end, young, spared, examined, awaited) = Default::default();
        Self { period, old_end, young, spared, examined, awaited }
    }

    /// Every entry before `end` was stored by this time.
    pub(crate) fn note_stored_by(&mut self, end: Offset, time: Timestamp, delays: &Delays, now: Timestamp) {
        if end > self.old_end && time.after(self.period) <= now {
            if delays.latest_in(self.old_end..end).is_some_and(|due| due.after(self.period) > now) {
                self.spared |= offsets::spanning(self.old_end..end) & &delays.all;
            }
            self.old_end = end;
        }
    }

    pub(crate) fn note_stored_from(&mut self, start: Offset, time: Timestamp) {
        self.young = (start, time);
    }

    pub(crate) fn note_due(&mut self, item @ (due, offset): Item, now: Timestamp) {
        if due.after(self.period) <= now {
            self.spared.remove(offset);
        } else if self.spared.contains(offset) && self.examined.insert(offset) {
            self.awaited.push(Reverse(item));
        }
    }

    pub(crate) fn advance(&mut self, delays: &Delays, now: Timestamp) {
        while let Some(&Reverse((_, offset))) = self.awaited.peek().filter(|it| it.0.0.after(self.period) <= now) {
            self.spared.remove(offset);
            self.examined.remove(offset);
            self.awaited.pop();
        }
        // What the topic no longer holds is acknowledged everywhere.
        self.spared &= &delays.all;
    }

    /// What a cursor has not acknowledged and is too old.
    pub(crate) fn overdue(&self, cursor: &Cursor) -> Vec<Range<Offset>> {
        let range = cursor.mark().min(self.old_end)..self.old_end;
        match self.spared.range_cardinality(range.clone()) {
            0 => Vec::from_iter(Some(range).filter(|range| !range.is_empty())),
            _ => offsets::runs(&(cursor.unacked_among(offsets::spanning(range)) - &self.spared)).collect(),
        }
    }

    pub(crate) fn has_overdue(&self, cursor: &Cursor, from: Offset) -> bool {
        Backlog { cursor, withheld: &[&self.spared], end: self.old_end }.next(from) < self.old_end
    }

    fn first_in_doubt(&self, cursors: &[&Cursor], end: Offset) -> Option<(Offset, Timestamp)> {
        let first = cursors.iter().map(|cursor| cursor.next_unacked(self.old_end)).min().filter(|it| *it < end)?;
        Some((first, if first >= self.young.0 { self.young.1 } else { Timestamp(0) }))
    }

    pub(crate) fn question(
        &self,
        cursors: &[&Cursor],
        end: Offset,
        delays: &Delays,
        now: Timestamp,
    ) -> Option<Question> {
        if let Some((first, _)) = self.first_in_doubt(cursors, end).filter(|(_, time)| self.act_at(*time) <= now) {
            return Some(Question::FirstAfter(first, now.before(self.period)));
        }
        let released = &self.spared - &delays.pending - &self.examined;
        let wanted = cursors.iter().fold(RoaringTreemap::new(), |all, it| all | it.unacked_among(released.clone()));
        (!wanted.is_empty() && self.awaited.len() < AWAITED_MAX)
            .then(|| Question::DueTimes(wanted.iter().take(DUE_TIMES_PER_READ).collect()))
    }

    fn act_at(&self, time: Timestamp) -> Timestamp {
        time.after(self.period).after(slack(self.period))
    }

    /// When more may have become too old.
    pub(crate) fn next_review(&self, cursors: &[&Cursor], end: Offset, delays: &Delays) -> Option<Timestamp> {
        let stored = self.first_in_doubt(cursors, end).map(|(_, time)| time);
        let due = self.awaited.peek().map(|Reverse((due, _))| *due);
        let pending = delays.next_due().filter(|_| !cursors.is_empty());
        [stored, due, pending].into_iter().flatten().min().map(|time| self.act_at(time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delayed_entry_ages_from_when_it_is_due() {
        let (mut aging, mut delays, cursor) =
            (Aging::new(Duration::from_millis(10)), Delays::default(), Cursor::default());
        [(50, 2), (9000, 3)].into_iter().for_each(|(due, offset)| delays.add((Timestamp(due), offset), Timestamp(1)));
        aging.note_stored_by(6, Timestamp(1), &delays, Timestamp(10));
        assert_eq!(aging.overdue(&cursor), []);
        aging.note_stored_by(6, Timestamp(1), &delays, Timestamp(11));
        assert_eq!(aging.overdue(&cursor), [0..2, 4..6]);
        assert!(aging.question(&[&cursor], 6, &delays, Timestamp(11)).is_none());

        delays.release(Timestamp(55));
        let asked = aging.question(&[&cursor], 6, &delays, Timestamp(55));
        assert!(matches!(asked, Some(Question::DueTimes(offsets)) if offsets == [2].into()));
        aging.note_due((Timestamp(50), 2), Timestamp(55));
        assert_eq!(aging.next_review(&[&cursor], 6, &delays), Some(Timestamp(60)));
        for (now, overdue) in [(59, [0..2, 4..6]), (60, [0..3, 4..6])] {
            aging.advance(&delays, Timestamp(now));
            assert_eq!(aging.overdue(&cursor), overdue);
        }
    }
}
