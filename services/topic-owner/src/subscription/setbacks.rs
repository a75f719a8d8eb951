//! What follows when an entry comes back unacknowledged: it is counted, rests, or is doomed to be a dead letter.
//!
//! Only a failure that is the entry's own is counted. When a client dies holding several, they become suspects, which
//! gateways give out one at a time. The cursor keeps all this; [`Retries`] is derived from it.

use std::{collections::BTreeSet, ops::Range, time::Duration};

use geminga_protocol::{BatchAcks, BatchPlace, Timestamp};
use geminga_rpc::{Setback, Settlement};
use roaring::RoaringTreemap;

use super::Subscription;
use crate::{
    AttachmentId, Offset,
    cursor::{Attempts, Cursor, Loan},
};

/// A [`geminga_rpc::Returned`], with offsets for positions.
pub(crate) struct Comeback {
    pub(crate) offset: Offset,
    pub(crate) messages: Vec<u32>,
    pub(crate) setback: Setback,
    pub(crate) chunks: Vec<Offset>,
}

#[derive(Default)]
pub(crate) struct Retries {
    /// Those that will be sent again, whole or in part. Where the order is promised, nothing overtakes them.
    barriers: RoaringTreemap,
    /// When each rest ends.
    alarms: BTreeSet<(Timestamp, Offset)>,
    pub(crate) doomed: RoaringTreemap,
    /// Those that rest or are doomed.
    pub(super) withheld: RoaringTreemap,
    /// Whether a courier is out, and why the last one failed.
    pub(crate) is_sending: bool,
    pub(crate) obstacle: Option<String>,
    pub(crate) dead_letters: u64,
}

impl Retries {
    pub(super) fn first_barrier(&self) -> Option<Offset> {
        self.barriers.min()
    }

    pub(crate) fn next_alarm(&self) -> Option<Timestamp> {
        self.alarms.first().map(|(time, _)| *time)
    }

    /// Call it before the cursor changes.
    pub(super) fn forget(&mut self, cursor: &Cursor, range: &Range<Offset>) {
        if self.withheld.is_empty() || range.is_empty() {
            return;
        }
        for (offset, attempts) in cursor.attempts_in(range.clone()) {
            self.alarms.remove(&(Timestamp(attempts.rests_until), offset));
            [&mut self.barriers, &mut self.doomed, &mut self.withheld]
                .into_iter()
                .for_each(|set| _ = set.remove(offset));
        }
    }

    fn note(&mut self, offset: Offset, attempts: &Attempts, redeliveries_max: Option<u32>) {
        if redeliveries_max.is_some_and(|most| attempts.failures > most) {
            self.doomed.insert(offset);
            self.barriers.extend((!attempts.culprits.is_empty()).then_some(offset));
        } else if attempts.rests_until > 0 {
            self.barriers.insert(offset);
            self.alarms.insert((Timestamp(attempts.rests_until), offset));
        } else {
            return;
        }
        self.withheld.insert(offset);
    }
}

/// The clock is read in whole milliseconds, and a rest is never short.
fn end_of(rest: Duration, now: Timestamp) -> u64 {
    if rest.is_zero() { 0 } else { now.after(rest).0.saturating_add(1) }
}

impl Subscription {
    fn redeliveries_max(&self) -> Option<u32> {
        self.rules.dead_letters.as_ref().map(|it| it.redeliveries_max)
    }

    /// Call it when the cursor or the rules are new.
    pub(crate) fn review_attempts(&mut self) {
        let Retries { withheld: before, is_sending, dead_letters, .. } = std::mem::take(&mut self.retries);
        let (mut retries, most) = (Retries { is_sending, dead_letters, ..Retries::default() }, self.redeliveries_max());
        self.cursor.attempts_in(0..Offset::MAX).for_each(|(offset, attempts)| retries.note(offset, attempts, most));
        self.release(before - &retries.withheld);
        self.retries = retries;
    }

    fn amend(&mut self, offset: Offset, edit: impl FnOnce(&mut Attempts)) {
        let (was_withheld, most) = (self.retries.withheld.contains(offset), self.redeliveries_max());
        self.retries.forget(&self.cursor, &(offset..offset + 1));
        let Some(attempts) = self.cursor.edit_attempts(offset) else { return };
        edit(attempts);
        self.retries.note(offset, attempts, most);
        if was_withheld && !self.retries.withheld.contains(offset) {
            self.release([offset].into());
        }
    }

    fn fail(&mut self, offset: Offset, mut culprits: Vec<u32>, is_fatal: bool, rest: Option<Duration>, now: Timestamp) {
        culprits.sort_unstable();
        let before = self.cursor.attempts(offset).cloned().unwrap_or_default();
        // In a batch, a message does not inherit the failures of another.
        let is_another = !before.culprits.is_empty()
            && !culprits.is_empty()
            && before.culprits.iter().all(|index| culprits.binary_search(index).is_err());
        let is_acked = |index: &u32| self.cursor.acked_part(offset).is_some_and(|acked| acked.contains(*index));
        // Two that took turns would each start the count anew for good, so the first is seen through.
        if is_another && !is_fatal && !before.culprits.iter().all(is_acked) {
            let rests_until = end_of(rest.unwrap_or_else(|| self.rules.rest_after(before.failures)), now);
            return self.amend(offset, |it| (it.rests_until, it.loan) = (rests_until, None));
        }
        let (failures, is_proven) = if is_another { (0, false) } else { (before.failures, before.is_proven) };
        let failures = failures.saturating_add(1 + u32::from(is_fatal && !is_proven && self.cursor.is_suspect(offset)));
        let rests_until = end_of(rest.unwrap_or_else(|| self.rules.rest_after(failures)), now);
        let is_proven = is_proven || is_fatal;
        self.amend(offset, |it| *it = Attempts { failures, is_proven, culprits, rests_until, loan: None, ..before });
        if is_fatal {
            self.cursor.suspect(offset);
        }
        self.redelivered.add(now, 1, 0);
    }

    fn suffer(&mut self, offset: Offset, messages: Vec<u32>, setback: &Setback, now: Timestamp) {
        match setback {
            Setback::Rejected => self.fail(offset, messages, false, None, now),
            Setback::Overdue if self.rules.dead_letters.is_none() => self.fail(offset, messages, false, None, now),
            Setback::Fatal => self.fail(offset, messages, true, None, now),
            Setback::Overdue | Setback::Doubtful => self.cursor.suspect(offset),
            Setback::Lent { time, is_alone, .. } => self.amend(offset, |attempts| {
                attempts.rests_until = end_of(*time, now);
                attempts.loan = Some(Loan { is_alone: *is_alone, unsettled: messages, ..Loan::default() }.into());
            }),
        }
    }

    pub(crate) fn take_back(&mut self, id: AttachmentId, returned: Vec<Comeback>, now: Timestamp) {
        let Some(serving) = &mut self.serving else { return };
        let offsets = returned.iter().map(|it| it.offset).filter(|it| !self.retries.withheld.contains(*it)).collect();
        let mut held = BTreeSet::from_iter(serving.dispatcher.take_back(&self.cursor, id, offsets));
        for Comeback { offset, messages, setback, chunks } in returned.into_iter().filter(|it| held.remove(&it.offset))
        {
            self.suffer(offset, messages, &setback, now);
            if !chunks.is_empty() {
                self.amend(offset, |attempts| attempts.chunks = chunks);
            }
        }
    }

    /// Ends the rests that are over. A loan that ends so has run out.
    pub(crate) fn wake(&mut self, now: Timestamp) {
        while let Some(&(_, offset)) = self.retries.alarms.first().filter(|(time, _)| *time <= now) {
            self.retries.alarms.pop_first();
            let mut loan = None;
            self.amend(offset, |attempts| (loan, attempts.rests_until) = (attempts.loan.take(), 0));
            match loan.map(|loan| *loan) {
                Some(Loan { is_alone: true, unsettled, .. }) => self.suffer(offset, unsettled, &Setback::Fatal, now),
                Some(Loan { rejected, .. }) if !rejected.is_empty() => {
                    self.suffer(offset, rejected, &Setback::Rejected, now)
                }
                Some(Loan { unsettled, .. }) => self.suffer(offset, unsettled, &Setback::Overdue, now),
                None => {}
            }
        }
    }

    /// Takes the word of a client with no attachment. Rejecting what is not lent does nothing.
    pub(crate) fn settle(
        &mut self,
        offset: Offset,
        within: Option<BatchPlace>,
        settlement: Settlement,
        now: Timestamp,
    ) {
        let chunks = self.cursor.attempts(offset).map(|attempts| attempts.chunks.clone()).unwrap_or_default();
        for offset in chunks.into_iter().chain([offset]) {
            if let Settlement::Acknowledge = settlement {
                self.acknowledge_entry(offset, within.map(|it| BatchAcks::one(it.index, it.size)).as_ref());
                self.last_acked = now;
            }
            self.settle_loan(offset, within.map(|it| it.index), settlement, now);
        }
    }

    fn settle_loan(&mut self, offset: Offset, index: Option<u32>, settlement: Settlement, now: Timestamp) {
        let Some(mut loan) = self.cursor.attempts(offset).and_then(|attempts| attempts.loan.clone()) else { return };
        let settled = Vec::from_iter(loan.unsettled.extract_if(.., |it| index.is_none_or(|index| index == *it)));
        if let Settlement::Reject(rest) = settlement {
            loan.rejected.extend(settled);
            loan.rest_millis = loan.rest_millis.max(rest.map(|rest| rest.as_millis() as u64));
        }
        if !loan.unsettled.is_empty() {
            self.amend(offset, |attempts| attempts.loan = Some(loan));
        } else if matches!(settlement, Settlement::Reject(_)) || !loan.rejected.is_empty() {
            self.fail(offset, loan.rejected, false, loan.rest_millis.map(Duration::from_millis), now);
        } else {
            self.amend(offset, |attempts| (attempts.loan, attempts.rests_until) = (None, 0));
        }
    }

    /// The entry, or this part of it, is stored as a dead letter.
    pub(crate) fn note_dead_letter(&mut self, offset: Offset, part: Option<&BatchAcks>) {
        // A reset meanwhile has given it another chance.
        if self.retries.doomed.contains(offset) {
            self.acknowledge_entry(offset, part);
            self.amend(offset, |attempts| *attempts = Attempts::default());
        }
    }
}
