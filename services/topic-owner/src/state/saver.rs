//! Writes changes of subscriptions to the topic's state ledger, one save at a time.
//!
//! Invariant: every state ledger starts with a snapshot, and older ones are let go only once that is confirmed.

use std::{
    collections::BTreeSet,
    task::{Context, Poll, ready},
    time::Duration,
};

use geminga_ledger::{LedgerWriter, WriteProgress};
use geminga_metadata::TopicEdit;
use geminga_protocol::{EntryRun, LedgerId, Placement, SubscriptionName, Timestamp};
use geminga_rpc::StorageError;
use tokio::time::Instant;

use super::record::{take_changes, take_snapshot};
use crate::{delays::Delays, subscription::Subscriptions};

/// How long a change that nobody waits for may go unsaved. It leaves time for the write within 100 ms.
const SAVE_DELAY: Duration = Duration::from_millis(50);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const LEDGER_ENTRIES_MAX: u64 = 20_000;
const CHANGE_BYTES_MAX: u64 = 4 << 20;
/// What it costs a replay to read a record, however small. A snapshot is written when it would cost less.
const RECORD_COST_MIN: u64 = 4096;

/// `W` is whoever waits for a save.
pub(crate) struct Saver<W> {
    writer: Option<LedgerWriter>,
    next_writer: Option<LedgerWriter>,
    /// Ledgers that the next save to be confirmed makes needless.
    older: Vec<LedgerId>,
    opened: Instant,
    is_spent: bool,
    snapshot_entry: u64,
    snapshot_bytes: u64,
    replay_cost: u64,
    replaced: BTreeSet<SubscriptionName>,
    /// When the changes since the last save must be written.
    due: Option<Instant>,
    retry_at: Option<Instant>,
    /// How long a policy wants acks that nobody waits for to gather.
    pub(crate) ack_delay: Duration,
    waiting: Vec<W>,
    /// Those who wait for the save in flight.
    saving: Option<Vec<W>>,
    started: u64,
    finished: u64,
}

pub(crate) enum SaveOutcome<W> {
    Saved { waiters: Vec<W>, needless: Vec<LedgerId> },
    Proposed(LedgerId, Placement),
    Failed(StorageError),
}

impl<W> Saver<W> {
    pub(crate) fn new(older: Vec<LedgerId>) -> Self {
        Self {
            writer: None,
            next_writer: None,
            older,
            opened: Instant::now(),
            is_spent: false,
            snapshot_entry: 0,
            snapshot_bytes: 0,
            replay_cost: 0,
            replaced: BTreeSet::new(),
            due: None,
            retry_at: None,
            ack_delay: Duration::ZERO,
            waiting: Vec::new(),
            saving: None,
            started: 0,
            finished: 0,
        }
    }

    pub(crate) fn note_change(&mut self, now: Instant) {
        self.due = self.due.into_iter().chain([now + SAVE_DELAY]).min();
    }

    /// A cursor has moved in the course of delivery.
    pub(crate) fn note_progress(&mut self, now: Instant) {
        self.due.get_or_insert(now + SAVE_DELAY.max(self.ack_delay));
    }

    /// A subscription was created, reset, edited or deleted. Answers with the number of the save that will hold it.
    pub(crate) fn note_replaced(&mut self, name: &SubscriptionName, now: Instant) -> u64 {
        self.replaced.insert(name.clone());
        self.note_change(now);
        self.started + 1
    }

    pub(crate) fn has_finished(&self, save: u64) -> bool {
        self.finished >= save
    }

    /// Keeps the waiter until every change so far is durable, or gives it back if that is so already.
    pub(crate) fn wait(&mut self, waiter: W, now: Instant) -> Option<W> {
        match (self.due, &mut self.saving) {
            (Some(_), _) => self.waiting.push(waiter),
            (None, Some(waiters)) => waiters.push(waiter),
            (None, None) => return Some(waiter),
        }
        self.hurry(now);
        None
    }

    pub(crate) fn hurry(&mut self, now: Instant) {
        self.due = self.due.map(|_| now);
    }

    pub(crate) fn is_clean(&self) -> bool {
        self.due.is_none() && self.saving.is_none()
    }

    /// Whether it is clean, or has failed and is not trying.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.is_clean() || self.retry_at.is_some() && self.saving.is_none() && self.waiting.is_empty()
    }

    /// When there is next something to do that no other event will bring on.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.retry_at.into_iter().chain(self.due.filter(|_| self.writer.is_some() && self.saving.is_none())).min()
    }

    pub(crate) fn wants_ledger(&self) -> bool {
        let is_spent = |writer: &LedgerWriter| {
            let written = writer.written();
            self.is_spent
                || written.entries >= LEDGER_ENTRIES_MAX
                || written.bytes >= CHANGE_BYTES_MAX + 4 * self.snapshot_bytes
        };
        self.due.is_some()
            && self.next_writer.is_none()
            && self.retry_at.is_none()
            && self.writer.as_ref().is_none_or(is_spent)
    }

    /// With when it was opened.
    pub(crate) fn writer(&self) -> Option<(&LedgerWriter, Instant)> {
        self.writer.as_ref().map(|writer| (writer, self.opened))
    }

    pub(crate) fn roll_over(&mut self, now: Instant) {
        self.is_spent = true;
        self.note_change(now);
    }

    pub(crate) fn note_committed(&mut self, edit: &TopicEdit) {
        if let (TopicEdit::Place(id, _), Some(writer)) = (edit, &mut self.writer) {
            writer.handle_placed(*id);
        }
    }

    /// Whether a save is in flight, or someone waits for one.
    pub(crate) fn is_awaited(&self) -> bool {
        self.saving.is_some() || !self.waiting.is_empty()
    }

    pub(crate) fn take_waiters(&mut self) -> Vec<W> {
        self.saving.take().into_iter().flatten().chain(self.waiting.drain(..)).collect()
    }

    pub(crate) fn take_ledger(&mut self, writer: LedgerWriter) {
        self.next_writer = Some(writer);
    }

    /// There will be no new ledger for now. Answers with those who would wait in vain.
    pub(crate) fn go_without_ledger(&mut self, now: Instant) -> Vec<W> {
        self.retry_at = Some(now + RETRY_DELAY);
        if self.writer.is_some() { Vec::new() } else { self.take_waiters() }
    }

    /// Starts a save if one is due and can be made, and answers whether it did.
    pub(crate) fn advance(&mut self, subscriptions: &mut Subscriptions, delays: &mut Delays, now: Instant) -> bool {
        self.retry_at.take_if(|time| *time <= now);
        if self.saving.is_some() {
            return false;
        }
        let is_new = self.next_writer.is_some();
        if let Some(next) = self.next_writer.take() {
            self.older.extend(self.writer.replace(next).map(|spent| spent.id()));
            (self.opened, self.is_spent) = (now, false);
        }
        let Some(writer) = self.writer.as_mut().filter(|_| is_new || self.due.is_some_and(|due| due <= now)) else {
            return false;
        };
        let replaced = std::mem::take(&mut self.replaced);
        let copies = if is_new || !replaced.is_empty() || delays.is_changed() { 2 } else { 1 };
        let record = if is_new || self.replay_cost + RECORD_COST_MIN >= self.snapshot_bytes {
            let snapshot = take_snapshot(subscriptions, delays);
            (self.snapshot_entry, self.snapshot_bytes) = (writer.written().entries, snapshot.len() as u64);
            self.replay_cost = 0;
            snapshot
        } else {
            let changes = take_changes(subscriptions, delays, replaced);
            self.replay_cost += RECORD_COST_MIN.max(changes.len() as u64);
            changes
        };
        let (run, time) = ([EntryRun::opaque(&record)], Timestamp::now());
        (0..copies).for_each(|_| writer.append(&run, &self.snapshot_entry.to_le_bytes(), time));
        self.older.append(&mut delays.spent);
        self.due = None;
        self.saving = Some(std::mem::take(&mut self.waiting));
        self.started += 1;
        true
    }

    /// After a failure, call [`Self::go_without_ledger`].
    pub(crate) fn poll_saved(&mut self, context: &mut Context<'_>) -> Poll<SaveOutcome<W>> {
        let Some(writer) = &mut self.writer else { return Poll::Pending };
        loop {
            match ready!(writer.poll_progress(context)) {
                WriteProgress::Confirmed(_) if writer.unconfirmed_blocks() > 0 => {}
                WriteProgress::Confirmed(_) => {
                    self.finished = self.started;
                    let (waiters, needless) = (self.saving.take().unwrap_or_default(), std::mem::take(&mut self.older));
                    return Poll::Ready(SaveOutcome::Saved { waiters, needless });
                }
                WriteProgress::Proposed(placement) => {
                    return Poll::Ready(SaveOutcome::Proposed(writer.id(), placement));
                }
                WriteProgress::Failed(failure) => {
                    self.older.push(writer.id());
                    self.writer = None;
                    self.due = Some(Instant::now());
                    return Poll::Ready(SaveOutcome::Failed(failure.cause));
                }
            }
        }
    }

    /// Seals the open ledger and drops a spare one. It must be clean.
    pub(crate) fn closing_edits(&self) -> impl Iterator<Item = TopicEdit> {
        let seal = self.writer.iter().map(|writer| TopicEdit::SealState(writer.id(), writer.written()));
        seal.chain(self.next_writer.iter().map(|spare| TopicEdit::Delete(spare.id())))
    }

    /// Every state ledger that the topic has.
    pub(crate) fn ledgers(&self) -> impl Iterator<Item = LedgerId> {
        self.older.iter().copied().chain(self.writer.iter().chain(&self.next_writer).map(LedgerWriter::id))
    }
}
