//! The offsets of the ledgers that compacted entries came from. It outlasts those ledgers, so that ids do too.

use std::ops::Range;

use geminga_protocol::{LedgerId, Position};

use crate::Offset;

/// In the order of both ids and offsets.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Numbering(pub(crate) Vec<(LedgerId, Range<Offset>)>);

impl Numbering {
    /// Each range starts at its ledger's entry zero.
    pub(crate) fn extend(&mut self, ledgers: impl IntoIterator<Item = (LedgerId, Range<Offset>)>) {
        self.0.extend(ledgers.into_iter().filter(|(_, offsets)| !offsets.is_empty()));
        self.0.sort_by_key(|(id, offsets)| (*id, std::cmp::Reverse(offsets.end)));
        self.0.dedup_by_key(|(id, _)| *id);
    }

    /// The first entry at or after a position.
    pub(crate) fn at_or_after(&self, position: Position) -> Option<(Position, Offset)> {
        let last_of = |(id, offsets): &(LedgerId, Range<Offset>)| Position {
            ledger: *id,
            entry: offsets.end - offsets.start - 1,
        };
        let (ledger, offsets) = self.0.get(self.0.partition_point(|it| last_of(it) < position))?;
        let entry = if *ledger == position.ledger { position.entry } else { 0 };
        Some((Position { ledger: *ledger, entry }, offsets.start + entry))
    }

    /// The first entry at or after an offset.
    pub(crate) fn position_from(&self, offset: Offset) -> Option<Position> {
        let (ledger, offsets) = self.0.get(self.0.partition_point(|(_, offsets)| offsets.end <= offset))?;
        Some(Position { ledger: *ledger, entry: offset.saturating_sub(offsets.start) })
    }

    /// The position after the last entry.
    pub(crate) fn end(&self) -> Option<Position> {
        self.0.last().map(|(ledger, offsets)| Position { ledger: *ledger, entry: offsets.end - offsets.start })
    }
}
