//! Decides which ledgers may be deleted, and where others may be trimmed.

use geminga_metadata::{TopicEdit, Trim};
use geminga_protocol::{BlockHeader, LedgerId, LedgerSize, Timestamp};

use super::{Extent, Ledger, LedgerList};
use crate::retention::{Holds, Keep};

/// The end of the open ledger that stays for readers, even when every subscription has acknowledged it.
const OPEN_TAIL_BYTES: u64 = 16 << 20;
const REMEMBERED_DELETIONS: usize = 256;

/// The boundary before a block.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cut {
    pub(crate) next: BlockHeader,
    /// No entry before it was stored later.
    pub(crate) stored_by: Timestamp,
}

impl Cut {
    pub(super) fn trim(&self) -> Trim {
        Trim { entries: self.next.start.first_entry, bytes: self.next.start.bytes_before }
    }
}

/// For the first block of a ledger that must stay.
pub(crate) struct Search {
    pub(crate) extent: Extent,
    keep: Keep,
    /// The first entry that a cursor needs.
    needed: u64,
    /// The first that was delayed, and may have been due too short a time.
    young: u64,
    /// What the topic would hold if nothing of the ledger had been trimmed, and nothing before it were left.
    bytes: u64,
    now: Timestamp,
}

impl Search {
    pub(crate) fn may_go(&self, block: &BlockHeader) -> bool {
        let LedgerSize { entries, bytes, last_time } = block.ledger_size();
        let time = if entries > self.young { self.now } else { last_time };
        entries <= self.needed && self.keep.lets_go(time, self.bytes.saturating_sub(bytes), self.now)
    }

    pub(crate) fn cut_before(&self, next: BlockHeader) -> Cut {
        let is_by_size = self.keep.lets_go(self.now, self.bytes.saturating_sub(next.start.bytes_before), self.now);
        let limit = self.keep.time.filter(|_| !is_by_size).map_or(self.now, |time| self.now.before(time));
        Cut { next, stored_by: next.start.time.min(limit) }
    }
}

impl Ledger {
    /// In each of these, `later` is the size of the ledgers that follow.
    fn may_go_until(&self, trim: Trim, stored_by: Timestamp, later: u64, keep: Keep, holds: &Holds<'_>) -> bool {
        let offsets = self.offsets().start..self.first_offset + trim.entries;
        holds.let_go(keep, offsets, stored_by, later + self.size.bytes.saturating_sub(trim.bytes))
    }

    fn may_go(&self, later: u64, holds: &Holds<'_>) -> bool {
        self.entries() == 0 || holds.let_go(holds.keep, self.offsets(), self.size.last_time, later)
    }

    /// If its first block has not been seen, whether that might.
    fn front_may_go(&self, later: u64, holds: &Holds<'_>) -> bool {
        let unseen = LedgerSize { entries: self.trim.entries + 1, bytes: self.trim.bytes, last_time: Timestamp(0) };
        let LedgerSize { entries, bytes, last_time } = self.front.map_or(unseen, |front| front.ledger_size());
        self.entries() > 0
            && self.may_go_until(Trim { entries, bytes }, last_time, later, holds.keep.with_slack(), holds)
    }

    /// Moves the trim to the last cut that nothing before is needed of.
    fn trim(&mut self, later: u64, holds: &Holds<'_>) -> Option<Trim> {
        let (before, kept_bytes) = (self.trim, if self.is_open { OPEN_TAIL_BYTES } else { 0 });
        while let Some(&cut) = self.cuts.front()
            && cut.trim().bytes + kept_bytes <= self.size.bytes
            && self.may_go_until(cut.trim(), cut.stored_by, later, holds.keep, holds)
        {
            (self.trim, self.front) = (cut.trim(), Some(cut.next));
            self.cuts.pop_front();
        }
        (self.trim != before).then_some(self.trim)
    }
}

impl LedgerList {
    /// Each ledger, with the size of those that follow it.
    fn with_later_bytes(&self) -> impl Iterator<Item = (&Ledger, u64)> {
        self.ledgers.iter().scan(self.bytes_from(0), |later, ledger| {
            *later = later.saturating_sub(ledger.bytes());
            Some((ledger, *later))
        })
    }

    fn delete_where(&mut self, mut goes: impl FnMut(&Ledger) -> bool) -> Vec<TopicEdit> {
        let mut edits = Vec::new();
        for ledger in self.ledgers.extract_if(.., |ledger| goes(ledger)) {
            self.deleted.push_front((ledger.id, ledger.first_offset..ledger.offsets().end));
            edits.push(TopicEdit::Delete(ledger.id));
            edits.extend(ledger.object.map(|object| TopicEdit::DeleteObject((*object).clone())));
        }
        self.deleted.truncate(REMEMBERED_DELETIONS);
        edits
    }

    /// Lets go of what nothing holds.
    pub(crate) fn release(&mut self, holds: &Holds<'_>) -> Vec<TopicEdit> {
        let (mut later, mut edits, mut spent) = (self.bytes_from(0), Vec::new(), Vec::new());
        for ledger in &mut self.ledgers {
            later = later.saturating_sub(ledger.bytes());
            if !ledger.is_open && ledger.may_go(later, holds) {
                spent.push(ledger.id);
            } else if holds.uploading != Some(ledger.id) {
                edits.extend(ledger.trim(later, holds).map(|trim| TopicEdit::Trim(ledger.id, trim)));
            }
        }
        edits.extend(self.delete_where(|ledger| spent.binary_search(&ledger.id).is_ok()));
        edits
    }

    /// Deletes all up to where a ledger, which is now sealed, once ended.
    pub(crate) fn truncate(&mut self, id: LedgerId, size: LedgerSize) -> Vec<TopicEdit> {
        let mut edits = self.delete_where(|ledger| ledger.id < id || ledger.id == id && ledger.size == size);
        if let Some(ledger) = self.ledgers.first_mut().filter(|it| it.id == id && it.trim.entries < size.entries) {
            (ledger.trim, ledger.front) = (Trim { entries: size.entries, bytes: size.bytes }, None);
            ledger.cuts.retain(|cut| cut.trim().entries > size.entries);
            edits.push(TopicEdit::Trim(id, ledger.trim));
        }
        edits
    }

    /// Whether the open ledger's start could go if it were sealed, and whether all of it could.
    pub(crate) fn open_may_go(&self, holds: &Holds<'_>) -> (bool, bool) {
        let open = self.ledgers.last().filter(|ledger| ledger.is_open && ledger.entries() > 0);
        open.map_or((false, false), |ledger| (ledger.front_may_go(0, holds), ledger.may_go(0, holds)))
    }

    /// The ledgers up to the first that retention asks for in part or whole.
    fn oldest<'a>(&'a self, holds: &'a Holds<'_>) -> impl Iterator<Item = (&'a Ledger, u64)> {
        let mut is_past = true;
        self.with_later_bytes().take_while(move |(ledger, later)| {
            std::mem::replace(&mut is_past, holds.keep.lets_go(ledger.size.last_time, *later, holds.now))
        })
    }

    /// Where a cut should be looked for, because the start of a sealed ledger may go and the rest may not.
    pub(crate) fn wanted_search(&self, holds: &Holds<'_>) -> Option<Search> {
        let is_wanted = |(ledger, later): &(&Ledger, u64)| {
            !ledger.is_open && holds.uploading != Some(ledger.id) && ledger.front_may_go(*later, holds)
        };
        let (ledger, later) = self.oldest(holds).find(is_wanted)?;
        let needed = holds.first_needed(ledger.offsets().start) - ledger.first_offset;
        let mut young = holds.keep.time.map(|time| holds.delays.due_after(holds.now.before(time))).unwrap_or_default();
        young.remove_range(..ledger.offsets().start);
        let young = young.min().map_or(u64::MAX, |offset| offset - ledger.first_offset);
        Some(Search {
            extent: ledger.extent(),
            keep: holds.keep,
            needed,
            young,
            bytes: later + ledger.size.bytes,
            now: holds.now,
        })
    }

    pub(crate) fn add_cut(&mut self, cut: Cut) {
        let Some(index) = self.index_of(cut.next.start.ledger) else { return };
        let (ledger, entries) = (&mut self.ledgers[index], cut.trim().entries);
        if entries == ledger.trim.entries {
            ledger.front = Some(cut.next);
        } else if entries > ledger.trim.entries {
            ledger.cuts.retain(|known| known.trim().entries > entries);
            ledger.cuts.push_front(cut);
        }
    }

    /// When time alone next lets something go: a whole ledger or, if `is_exact`, the start of one.
    pub(crate) fn next_expiry(&self, holds: &Holds<'_>, is_exact: bool) -> Option<Timestamp> {
        let (time, with_slack) = (holds.keep.time?, holds.keep.with_slack().time?);
        let expiries = self.oldest(holds).filter(|(ledger, _)| ledger.entries() > 0).flat_map(|(ledger, _)| {
            let front = ledger.front.filter(|_| is_exact).map(|front| {
                (ledger.offsets().start..ledger.first_offset + front.end_entry(), front.start.time, with_slack)
            });
            let parts = front.into_iter().chain([(ledger.offsets(), ledger.size.last_time, time)]);
            parts
                .filter(|(offsets, ..)| holds.are_done_with(offsets.clone()))
                .map(|(offsets, stored, time)| holds.age_from(offsets, stored).after(time))
        });
        expiries.min()
    }
}
