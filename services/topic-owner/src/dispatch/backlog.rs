//! The entries that a subscription may be sent now.

use std::ops::Range;

use roaring::RoaringTreemap;

use crate::{Offset, cursor::Cursor, offsets::spanning};

/// After this many withheld entries in a row, it is faster to subtract whole sets.
const SINGLE_STEPS: usize = 16;
/// One of a bitmap's containers.
const WINDOW: u64 = 1 << 16;

pub(crate) struct Backlog<'a> {
    pub(crate) cursor: &'a Cursor,
    /// Sets of entries whose time has not come. The dispatcher is told when one leaves its set.
    pub(crate) withheld: &'a [&'a RoaringTreemap],
    /// The offset after the last that may be sent.
    pub(crate) end: Offset,
}

impl Backlog<'_> {
    fn is_withheld(&self, offset: Offset) -> bool {
        self.withheld.iter().any(|offsets| offsets.contains(offset))
    }

    pub(super) fn has(&self, offset: Offset) -> bool {
        !self.cursor.is_acked(offset) && !self.is_withheld(offset)
    }

    /// The first at or after `from`, or else an offset from `end` on that passes over none.
    pub(crate) fn next(&self, mut from: Offset) -> Offset {
        for _ in 0..SINGLE_STEPS {
            from = self.cursor.next_unacked(from);
            if from >= self.end || !self.is_withheld(from) {
                return from;
            }
            from += 1;
        }
        while from < self.end {
            let until = (from + 1).next_multiple_of(WINDOW).min(self.end);
            match self.within(from..until).min() {
                Some(first) => return first,
                None => from = until,
            }
        }
        from
    }

    pub(crate) fn within(&self, range: Range<Offset>) -> RoaringTreemap {
        self.withheld.iter().fold(self.cursor.unacked_among(spanning(range)), |rest, withheld| rest - *withheld)
    }

    pub(super) fn count(&self, range: Range<Offset>) -> u64 {
        match self.withheld.iter().all(|offsets| offsets.is_empty()) {
            true => self.cursor.unacked_in(range),
            false => self.within(range.start.max(self.cursor.mark())..range.end).len(),
        }
    }
}
