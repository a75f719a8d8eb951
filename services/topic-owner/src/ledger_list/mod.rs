//! A topic's ledgers of messages. Maps positions to offsets, and finds where entries are.

mod release;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, ops::Range, sync::Arc};

use geminga_metadata::{LedgerRecord, Seal, TopicEdit, Trim};
use geminga_protocol::{BlockHeader, LedgerId, LedgerSize, Object, Placement, Position, Timestamp};
use geminga_rpc::AckError;

pub(crate) use self::release::Cut;
use crate::{Offset, numbering::Numbering};

const TRIM_STEP_BYTES: u64 = 4 << 20;

/// Where a ledger is read from.
#[derive(Debug, Clone)]
pub(crate) enum Home {
    Nodes(Arc<Placement>),
    Tier(Arc<Object>),
}

#[derive(Debug)]
pub(crate) struct Ledger {
    pub(crate) id: LedgerId,
    home: Home,
    /// Only one that is whole.
    pub(crate) object: Option<Arc<Object>>,
    first_offset: Offset,
    /// Counts only confirmed entries.
    pub(crate) size: LedgerSize,
    trim: Trim,
    /// The first block that it still holds, if that has been seen.
    front: Option<BlockHeader>,
    /// Where it could be trimmed, as far as is known.
    cuts: VecDeque<Cut>,
    pub(crate) is_open: bool,
}

/// Consecutive entries of one ledger, with all that it takes to read them.
#[derive(Debug, Clone)]
pub(crate) struct Extent {
    pub(crate) ledger: LedgerId,
    pub(crate) home: Home,
    pub(crate) entries: Range<u64>,
    /// The offset of the ledger's entry zero.
    pub(crate) first_offset: Offset,
}

impl Extent {
    pub(crate) fn start(&self) -> Position {
        Position { ledger: self.ledger, entry: self.entries.start }
    }

    pub(crate) fn offsets(&self) -> Range<Offset> {
        self.first_offset + self.entries.start..self.first_offset + self.entries.end
    }
}

impl Ledger {
    /// The offsets that have not been trimmed.
    pub(crate) fn offsets(&self) -> Range<Offset> {
        self.first_offset + self.trim.entries..self.first_offset + self.size.entries
    }

    pub(crate) fn entries(&self) -> u64 {
        self.size.entries - self.trim.entries
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.size.bytes.saturating_sub(self.trim.bytes)
    }

    pub(crate) fn is_on_nodes(&self) -> bool {
        matches!(self.home, Home::Nodes(_))
    }

    /// The estimated size of so many of its entries.
    pub(crate) fn bytes_in(&self, entries: u64) -> u64 {
        (u128::from(self.bytes()) * u128::from(entries) / u128::from(self.entries().max(1))) as u64
    }

    pub(crate) fn extent(&self) -> Extent {
        self.extent_from(self.offsets().start)
    }

    fn extent_from(&self, offset: Offset) -> Extent {
        let entries = offset - self.first_offset..self.size.entries;
        Extent { ledger: self.id, home: self.home.clone(), entries, first_offset: self.first_offset }
    }

    fn new(id: LedgerId, placement: Placement, first_offset: Offset) -> Self {
        let (object, size, trim, front, cuts) = Default::default();
        Self { id, home: Home::Nodes(placement.into()), object, first_offset, size, trim, front, cuts, is_open: true }
    }
}

#[derive(Debug)]
pub(crate) struct LedgerList {
    /// Oldest first. Only the last can be open.
    ledgers: Vec<Ledger>,
    end: Offset,
    /// The ids and offsets of the latest ledgers to go, so that a repeated ack is not taken for a wrong one.
    deleted: VecDeque<(LedgerId, Range<Offset>)>,
    /// Of every compacted view since the topic was loaded.
    pub(crate) compacted: Numbering,
}

impl LedgerList {
    pub(crate) fn ending_at(end: Offset) -> Self {
        Self { ledgers: Vec::new(), end, deleted: VecDeque::new(), compacted: Numbering::default() }
    }

    pub(crate) fn add_sealed(&mut self, record: LedgerRecord, Seal { first_offset, size }: Seal) {
        let LedgerRecord { id, placement, trim, object, is_on_nodes, .. } = record;
        let object = object.filter(|object| object.layout.is_some()).map(Arc::new);
        let mut ledger = Ledger { size, trim, object, is_open: false, ..Ledger::new(id, placement, first_offset) };
        if let Some(object) = ledger.object.clone().filter(|_| !is_on_nodes) {
            ledger.home = Home::Tier(object);
        }
        self.ledgers.push(ledger);
        self.end = self.end.max(first_offset + size.entries);
    }

    pub(crate) fn add_open(&mut self, id: LedgerId, placement: Placement) {
        self.ledgers.push(Ledger::new(id, placement, self.end));
    }

    /// A block of the open ledger is confirmed. Recovery replays from one that holds the producers' counters, so an
    /// open ledger is trimmed only to the start of such a block.
    pub(crate) fn grow(&mut self, block: &BlockHeader, holds_counters: bool) {
        let Some(ledger) = self.ledgers.last_mut() else { return };
        let before = std::mem::replace(&mut ledger.size, block.ledger_size());
        self.end = ledger.offsets().end;
        ledger.front.get_or_insert(*block);
        let last_cut = ledger.cuts.back().map_or(ledger.trim, Cut::trim);
        if holds_counters && before.bytes >= last_cut.bytes + TRIM_STEP_BYTES {
            ledger.cuts.push_back(Cut { next: *block, stored_by: before.last_time });
        }
    }

    /// The catalogue has it as whole.
    pub(crate) fn add_object(&mut self, object: &Object) {
        if let Some(index) = self.index_of(object.ledger) {
            self.ledgers[index].object = Some(Arc::new(object.clone()));
        }
    }

    /// Gives up the copies on storage nodes of the ledgers that were in the tier by a time.
    pub(crate) fn leave_nodes(&mut self, by: Timestamp) -> Vec<TopicEdit> {
        let leave = |ledger: &mut Ledger| {
            ledger.home = Home::Tier(ledger.object.clone().filter(|it| ledger.is_on_nodes() && it.since <= by)?);
            Some(TopicEdit::LeaveNodes(ledger.id))
        };
        self.ledgers.iter_mut().filter_map(leave).collect()
    }

    fn index_of(&self, id: LedgerId) -> Option<usize> {
        self.ledgers.binary_search_by_key(&id, |ledger| ledger.id).ok()
    }

    pub(crate) fn holds(&self, id: LedgerId) -> bool {
        self.index_of(id).is_some()
    }

    /// Gives out positions for entries that are never stored, and answers with the first.
    pub(crate) fn pass(&mut self, entries: u64) -> Position {
        let first = self.position_from(self.end);
        if let Some(ledger) = self.ledgers.last_mut() {
            ledger.size.entries += entries;
            (ledger.trim.entries, self.end) = (ledger.size.entries, self.end + entries);
        }
        first
    }

    pub(crate) fn place_open(&mut self, placement: Placement) {
        if let Some(ledger) = self.ledgers.last_mut() {
            ledger.home = Home::Nodes(Arc::new(placement));
        }
    }

    /// Ends the open ledger, if there is one, after its confirmed entries.
    pub(crate) fn seal(&mut self) -> Option<TopicEdit> {
        let ledger = self.ledgers.last_mut().filter(|ledger| ledger.is_open)?;
        ledger.is_open = false;
        Some(TopicEdit::Seal(ledger.id, Seal { first_offset: ledger.first_offset, size: ledger.size }))
    }

    pub(crate) fn ledgers(&self) -> &[Ledger] {
        &self.ledgers
    }

    /// Those that end after an offset.
    pub(crate) fn ledgers_from(&self, offset: Offset) -> &[Ledger] {
        &self.ledgers[self.index_from(offset)..]
    }

    /// The estimated size of the entries from an offset on.
    pub(crate) fn bytes_from(&self, offset: Offset) -> u64 {
        let share = |it: &Ledger| it.bytes_in(it.offsets().end - it.offsets().start.max(offset));
        self.ledgers_from(offset).iter().map(share).sum()
    }

    /// The offset after the last confirmed entry.
    pub(crate) fn end(&self) -> Offset {
        self.end
    }

    /// How many entries the topic still holds.
    pub(crate) fn entries(&self) -> u64 {
        self.ledgers.iter().map(Ledger::entries).sum()
    }

    /// The one of those that has `index` others before it.
    pub(crate) fn nth(&self, mut index: u64) -> Option<Offset> {
        for ledger in &self.ledgers {
            match index.checked_sub(ledger.entries()) {
                Some(rest) => index = rest,
                None => return Some(ledger.offsets().start + index),
            }
        }
        None
    }

    /// `Ok(None)` for an entry of a ledger that has just been deleted.
    pub(crate) fn offset_of(&self, position: Position) -> Result<Option<Offset>, AckError> {
        let holds = |id, entries| id == position.ledger && position.entry < entries;
        match self.ledgers.get(self.ledgers.partition_point(|ledger| ledger.id < position.ledger)) {
            Some(ledger) if holds(ledger.id, ledger.size.entries) => Ok(Some(ledger.first_offset + position.entry)),
            _ if let Some((_, offset)) = self.compacted.at_or_after(position).filter(|(it, _)| *it == position) => {
                Ok(Some(offset))
            }
            _ if self.deleted.iter().any(|(id, offsets)| holds(*id, offsets.end - offsets.start)) => Ok(None),
            _ => Err(AckError::NoSuchMessage),
        }
    }

    /// The first offset held at or after a position, or the end.
    pub(crate) fn offset_from(&self, position: Position) -> Offset {
        match self.ledgers.get(self.ledgers.partition_point(|ledger| ledger.id < position.ledger)) {
            Some(ledger) if ledger.id == position.ledger => {
                ledger.first_offset + position.entry.clamp(ledger.trim.entries, ledger.size.entries)
            }
            Some(ledger) => ledger.offsets().start,
            None => self.end,
        }
    }

    /// The position of the first entry held at or after an offset, or one that precedes all later entries.
    pub(crate) fn position_from(&self, offset: Offset) -> Position {
        let ledger = self.ledgers.get(self.index_from(offset)).or(self.ledgers.last());
        ledger.map_or(Position::new(0, 0), |ledger| {
            let entry = offset.saturating_sub(ledger.first_offset).clamp(ledger.trim.entries, ledger.size.entries);
            Position { ledger: ledger.id, entry }
        })
    }

    /// As [`Self::offset_from`], but if `is_compacted` it counts the entries that only a compacted view holds.
    pub(crate) fn offset_in(&self, is_compacted: bool, position: Position) -> Offset {
        let in_view = self.compacted.at_or_after(position).filter(|_| is_compacted);
        self.offset_from(position).min(in_view.map_or(Offset::MAX, |(_, offset)| offset))
    }

    /// The same for [`Self::position_from`].
    pub(crate) fn position_in(&self, is_compacted: bool, offset: Offset) -> Position {
        let in_log = self.position_from(offset);
        match self.compacted.position_from(offset) {
            _ if !is_compacted => in_log,
            Some(in_view) if self.ledgers_from(offset).is_empty() => in_view,
            Some(in_view) => in_view.min(in_log),
            None => self.compacted.end().map_or(in_log, |end| end.max(in_log)),
        }
    }

    fn index_from(&self, offset: Offset) -> usize {
        self.ledgers.partition_point(|ledger| ledger.offsets().end <= offset)
    }

    /// The entry at an offset, with the rest of its ledger.
    pub(crate) fn extent_from(&self, offset: Offset) -> Option<Extent> {
        let ledger = self.ledgers.get(self.index_from(offset))?;
        ledger.offsets().contains(&offset).then(|| ledger.extent_from(offset))
    }

    /// The last entries before a position, from the start of their ledger.
    pub(crate) fn extent_before(&self, position: Position) -> Option<Extent> {
        let end = self.offset_from(position);
        let ledger = self.ledgers.iter().rfind(|ledger| ledger.entries() > 0 && ledger.offsets().start < end)?;
        let mut extent = ledger.extent();
        extent.entries.end = extent.entries.end.min(end - ledger.first_offset);
        Some(extent)
    }

    /// The ledger that holds the first entry stored at or after a time.
    pub(crate) fn extent_at(&self, time: Timestamp) -> Option<Extent> {
        let ledger = self.ledgers.iter().find(|ledger| ledger.entries() > 0 && ledger.size.last_time >= time)?;
        Some(ledger.extent())
    }

    /// The parts of the topic's ledgers that lie in a range.
    pub(crate) fn extents(&self, range: Range<Offset>) -> Vec<Extent> {
        let part = |ledger: &Ledger| {
            let (start, end) = (ledger.offsets().start.max(range.start), ledger.offsets().end.min(range.end));
            (start < end).then(|| Extent {
                entries: start - ledger.first_offset..end - ledger.first_offset,
                ..ledger.extent_from(start)
            })
        };
        self.ledgers_from(range.start).iter().take_while(|it| it.offsets().start < range.end).filter_map(part).collect()
    }

    /// What has been deleted.
    pub(crate) fn gaps(&self) -> impl Iterator<Item = Range<Offset>> {
        let ends = self.ledgers.iter().map(|ledger| ledger.offsets().start).chain([self.end]);
        let starts = [0].into_iter().chain(self.ledgers.iter().map(|ledger| ledger.offsets().end));
        starts.zip(ends).map(|(start, end)| start..end).filter(|gap| !gap.is_empty())
    }

    /// Whether an entry at or after a position may have been deleted. Of a ledger that is long gone, it cannot tell.
    pub(crate) fn may_lack_any_from(&self, position: Position) -> bool {
        let held = self.ledgers.iter().map(|ledger| (ledger.id, ledger.first_offset..ledger.offsets().end));
        let from = match held.chain(self.deleted.iter().cloned()).find(|(id, _)| *id == position.ledger) {
            Some((_, offsets)) => offsets.start.saturating_add(position.entry).min(offsets.end),
            None => self.ledgers.iter().rfind(|it| it.id < position.ledger).map_or(0, |it| it.offsets().end),
        };
        self.gaps().any(|gap| gap.end > from)
    }

    /// What has been deleted from an offset on. A cursor acknowledges it, so that its backlog is there to be read.
    pub(crate) fn gaps_from(&self, offset: Offset) -> impl Iterator<Item = Range<Offset>> {
        self.gaps().filter(move |gap| gap.end > offset).map(move |gap| gap.start.max(offset)..gap.end)
    }
}
