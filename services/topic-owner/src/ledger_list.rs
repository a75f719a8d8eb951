//! A topic's ledgers of messages. Maps positions to offsets, and decides what may be deleted.

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Duration};

use geminga_metadata::{Seal, TopicEdit, Trim};
use geminga_protocol::{LedgerId, LedgerSize, Placement, Position, Timestamp};
use geminga_rpc::AckError;

use crate::{Offset, cursor::Cursor, delays::Delays};

/// How long a topic with no durable subscription keeps its messages.
const UNSUBSCRIBED_RETENTION: Duration = Duration::from_hours(24);
/// The end of the open ledger that stays for readers, even when every subscription has acknowledged it.
const OPEN_TAIL_BYTES: u64 = 16 << 20;
const TRIM_STEP_BYTES: u64 = 4 << 20;
const REMEMBERED_DELETIONS: usize = 256;

#[derive(Debug)]
pub(crate) struct Ledger {
    pub(crate) id: LedgerId,
    placement: Arc<Placement>,
    first_offset: Offset,
    /// Counts only confirmed entries.
    pub(crate) size: LedgerSize,
    trim: Trim,
    /// Block boundaries at which the ledger could be trimmed. A ledger that an earlier owner wrote has none.
    trim_points: VecDeque<Trim>,
    pub(crate) is_open: bool,
}

/// Consecutive entries of one ledger, with all that it takes to read them.
#[derive(Debug, Clone)]
pub(crate) struct Extent {
    pub(crate) ledger: LedgerId,
    pub(crate) placement: Arc<Placement>,
    pub(crate) entries: Range<u64>,
    /// The offset of the ledger's entry zero.
    pub(crate) first_offset: Offset,
}

impl Extent {
    pub(crate) fn start(&self) -> Position {
        Position { ledger: self.ledger, entry: self.entries.start }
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

    fn extent_from(&self, offset: Offset) -> Extent {
        let entries = offset - self.first_offset..self.size.entries;
        Extent { ledger: self.id, placement: self.placement.clone(), entries, first_offset: self.first_offset }
    }

    /// Moves the trim to the last point that no cursor needs.
    fn trim_behind(&mut self, cursors: &[&Cursor]) -> Option<Trim> {
        let kept_bytes = if self.is_open { OPEN_TAIL_BYTES } else { 0 };
        let (before, start) = (self.trim, self.offsets().start);
        while let Some(point) = self.trim_points.pop_front_if(|point| {
            point.bytes + kept_bytes <= self.size.bytes
                && cursors.iter().all(|cursor| cursor.covers(start..self.first_offset + point.entries))
        }) {
            self.trim = point;
        }
        (self.trim != before).then_some(self.trim)
    }
}

#[derive(Debug)]
pub(crate) struct LedgerList {
    /// Oldest first. Only the last can be open.
    ledgers: Vec<Ledger>,
    end: Offset,
    /// The ids and offsets of the latest ledgers to go, so that a repeated ack is not taken for a wrong one.
    deleted: VecDeque<(LedgerId, Range<Offset>)>,
}

impl LedgerList {
    pub(crate) fn ending_at(end: Offset) -> Self {
        Self { ledgers: Vec::new(), end, deleted: VecDeque::new() }
    }

    pub(crate) fn add_sealed(&mut self, id: LedgerId, placement: Placement, seal: Seal, trim: Trim) {
        let Seal { first_offset, size } = seal;
        let (placement, trim_points) = (Arc::new(placement), VecDeque::new());
        self.ledgers.push(Ledger { id, placement, first_offset, size, trim, trim_points, is_open: false });
        self.end = self.end.max(first_offset + size.entries);
    }

    pub(crate) fn add_open(&mut self, id: LedgerId, placement: Placement) {
        let (size, trim, trim_points) = Default::default();
        self.ledgers.push(Ledger {
            id,
            placement: placement.into(),
            first_offset: self.end,
            size,
            trim,
            trim_points,
            is_open: true,
        });
    }

    /// The open ledger has been confirmed up to this size. Recovery replays from a block that holds the producers'
    /// counters, so it is trimmed only to the start of such a block.
    pub(crate) fn grow(&mut self, size: LedgerSize, holds_counters: bool) {
        let Some(ledger) = self.ledgers.last_mut() else { return };
        let before = std::mem::replace(&mut ledger.size, size);
        self.end = ledger.offsets().end;
        if holds_counters && before.bytes >= ledger.trim_points.back().unwrap_or(&ledger.trim).bytes + TRIM_STEP_BYTES {
            ledger.trim_points.push_back(Trim { entries: before.entries, bytes: before.bytes });
        }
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
            ledger.placement = Arc::new(placement);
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
        let mut extent = ledger.extent_from(ledger.offsets().start);
        extent.entries.end = extent.entries.end.min(end - ledger.first_offset);
        Some(extent)
    }

    /// The ledger that holds the first entry stored at or after a time.
    pub(crate) fn extent_at(&self, time: Timestamp) -> Option<Extent> {
        let ledger = self.ledgers.iter().find(|ledger| ledger.entries() > 0 && ledger.size.last_time >= time)?;
        Some(ledger.extent_from(ledger.offsets().start))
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
        self.ledgers.iter().filter_map(part).collect()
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

    /// Acknowledges what has been deleted, so that a cursor's backlog is always there to be read.
    pub(crate) fn skip_gaps(&self, cursor: &mut Cursor) {
        self.gaps().for_each(|gap| cursor.acknowledge(gap));
    }

    /// Lets go of what no cursor needs and, if none of them is durable, is old enough.
    pub(crate) fn release(
        &mut self,
        cursors: &[&Cursor],
        has_durable: bool,
        delays: &Delays,
        now: Timestamp,
    ) -> Vec<TopicEdit> {
        let mut edits = Vec::new();
        self.ledgers.retain_mut(|ledger| {
            let is_due = has_durable || ledger.entries() == 0 || Self::expiry(ledger, delays) <= now;
            if is_due && !ledger.is_open && cursors.iter().all(|cursor| cursor.covers(ledger.offsets())) {
                edits.push(TopicEdit::Delete(ledger.id));
                self.deleted.push_front((ledger.id, ledger.first_offset..ledger.offsets().end));
                return false;
            }
            if has_durable {
                edits.extend(ledger.trim_behind(cursors).map(|trim| TopicEdit::Trim(ledger.id, trim)));
            }
            true
        });
        self.deleted.truncate(REMEMBERED_DELETIONS);
        edits
    }

    /// When a topic with no durable subscription next has something to let go of.
    pub(crate) fn next_expiry(&self, delays: &Delays) -> Option<Timestamp> {
        self.ledgers.iter().map(|ledger| Self::expiry(ledger, delays)).min()
    }

    fn expiry(ledger: &Ledger, delays: &Delays) -> Timestamp {
        ledger.size.last_time.max(delays.latest_in(ledger.offsets()).unwrap_or_default()).after(UNSUBSCRIBED_RETENTION)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// Ledgers 1, 2 and 3 of ten entries each, of which the last is open. Ledger `n` was written at hour `n`.
    fn three_ledgers(entry_bytes: u64) -> LedgerList {
        let mut list = LedgerList::ending_at(0);
        for id in 1..=3 {
            list.seal();
            list.add_open(LedgerId(id), Placement::new(geminga_protocol::Persistence::SINGLE, 1, Vec::new()));
            for entries in 1..=10 {
                list.grow(LedgerSize { entries, bytes: entries * entry_bytes, last_time: hour(id) }, true);
            }
        }
        list
    }

    fn hour(count: u64) -> Timestamp {
        Timestamp(0).after(Duration::from_hours(count))
    }

    #[test]
    fn one_old_message_does_not_pin_the_ledgers_after_it() {
        let mut list = three_ledgers(1);
        let (mut cursor, mut other) = (Cursor::default(), Cursor::starting_at(19));
        cursor.acknowledge(1..30);
        assert_eq!(list.release(&[&cursor, &other], true, &Delays::default(), hour(4)), []);
        other.acknowledge(19..30);
        assert_eq!(
            list.release(&[&cursor, &other], true, &Delays::default(), hour(4)),
            [TopicEdit::Delete(LedgerId(2))]
        );

        assert_eq!(list.offset_of(Position::new(2, 9)), Ok(None));
        assert_eq!(list.offset_of(Position::new(3, 9)), Ok(Some(29)));
        for never_given_out in [Position::new(2, 10), Position::new(3, 10), Position::new(4, 0), Position::new(0, 0)] {
            assert_eq!(list.offset_of(never_given_out), Err(AckError::NoSuchMessage));
        }
        assert_eq!(list.offset_from(Position::new(2, 5)), 20);
        let lacks = [(1, 10), (2, 9), (2, 10), (3, 0)]
            .map(|(ledger, entry)| list.may_lack_any_from(Position::new(ledger, entry)));
        assert_eq!(lacks, [true, true, false, false]);
        assert_eq!(list.position_from(12), Position::new(3, 0));
        let mut newcomer = Cursor::default();
        list.skip_gaps(&mut newcomer);
        assert_eq!((newcomer.unacked_in(0..30), newcomer.next_unacked(10)), (20, 20));
    }

    #[test]
    fn a_topic_with_no_subscription_keeps_a_day() {
        let mut list = three_ledgers(MIB);
        assert_eq!(list.next_expiry(&Delays::default()), Some(hour(25)));
        assert_eq!(list.release(&[&Cursor::starting_at(30)], false, &Delays::default(), hour(24)), []);
        assert_eq!(list.release(&[], false, &Delays::default(), hour(25)), [TopicEdit::Delete(LedgerId(1))]);
        assert_eq!(
            list.release(&[&Cursor::starting_at(15)], false, &Delays::default(), hour(99)),
            [],
            "a reader still needs it"
        );
        let mut delays = Delays::default();
        delays.add((hour(100), 15), hour(2));
        assert_eq!(list.release(&[], false, &delays, hour(123)), [], "the day counts from when it is due");
    }

    #[test]
    fn acknowledged_starts_are_trimmed_but_the_open_tail_stays() {
        let mut list = three_ledgers(4 * MIB);
        let trim = |id, entries| TopicEdit::Trim(LedgerId(id), Trim { entries, bytes: entries * 4 * MIB });
        assert_eq!(list.release(&[&Cursor::starting_at(9)], true, &Delays::default(), hour(4)), [trim(1, 9)]);
        let edits = list.release(&[&Cursor::starting_at(30)], true, &Delays::default(), hour(4));
        assert_eq!(edits, [TopicEdit::Delete(LedgerId(1)), TopicEdit::Delete(LedgerId(2)), trim(3, 6)]);
        assert_eq!(list.offset_from(Position::new(0, 0)), 26);
    }
}
