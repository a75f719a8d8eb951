//! Writes changes of subscriptions to the topic's state ledger, one save at a time.
//!
//! Invariant: every state ledger starts with a snapshot, and older ones are let go only once that is confirmed.

use std::{
    collections::BTreeSet,
    task::{Context, Poll, ready},
    time::Duration,
};

use geminga_ledger::{LedgerWriter, WriteProgress};
use geminga_protocol::{EntryRun, LedgerId, SubscriptionName, Timestamp};
use geminga_rpc::StorageError;
use tokio::time::Instant;

use super::record::{take_changes, take_snapshot};
use crate::subscription::Subscriptions;

/// How long a change that nobody waits for may go unsaved. It leaves time for the write within 100 ms.
const SAVE_DELAY: Duration = Duration::from_millis(50);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// These bound the time that a replay takes.
const LEDGER_ENTRIES_MAX: u64 = 20_000;
const CHANGE_BYTES_MAX: u64 = 4 << 20;

/// `W` is whoever waits for a save.
pub(crate) struct Saver<W> {
    writer: Option<LedgerWriter>,
    next_writer: Option<LedgerWriter>,
    /// Ledgers that the current one makes needless.
    older: Vec<LedgerId>,
    snapshot_bytes: u64,
    replaced: BTreeSet<SubscriptionName>,
    /// When the changes since the last save must be written.
    due: Option<Instant>,
    retry_at: Option<Instant>,
    waiting: Vec<W>,
    /// Those who wait for the save in flight.
    saving: Option<Vec<W>>,
    started: u64,
    finished: u64,
}

pub(crate) enum SaveOutcome<W> {
    Saved { waiters: Vec<W>, needless: Vec<LedgerId> },
    Failed(StorageError),
}

impl<W> Saver<W> {
    pub(crate) fn new(older: Vec<LedgerId>) -> Self {
        Self {
            writer: None,
            next_writer: None,
            older,
            snapshot_bytes: 0,
            replaced: BTreeSet::new(),
            due: None,
            retry_at: None,
            waiting: Vec::new(),
            saving: None,
            started: 0,
            finished: 0,
        }
    }

    /// A cursor has moved.
    pub(crate) fn note_change(&mut self, now: Instant) {
        self.due.get_or_insert(now + SAVE_DELAY);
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
            written.entries >= LEDGER_ENTRIES_MAX || written.bytes >= CHANGE_BYTES_MAX + 4 * self.snapshot_bytes
        };
        self.due.is_some()
            && self.next_writer.is_none()
            && self.retry_at.is_none()
            && self.writer.as_ref().is_none_or(is_spent)
    }

    pub(crate) fn take_ledger(&mut self, writer: LedgerWriter) {
        self.next_writer = Some(writer);
    }

    /// There will be no new ledger for now. Answers with those who would wait in vain.
    pub(crate) fn go_without_ledger(&mut self, now: Instant) -> Vec<W> {
        self.retry_at = Some(now + RETRY_DELAY);
        if self.writer.is_some() {
            return Vec::new();
        }
        self.saving.take().into_iter().flatten().chain(self.waiting.drain(..)).collect()
    }

    /// Starts a save if one is due and can be made.
    pub(crate) fn advance(&mut self, subscriptions: &mut Subscriptions, now: Instant) {
        self.retry_at.take_if(|time| *time <= now);
        if self.saving.is_some() {
            return;
        }
        let (record, copies) = if let Some(next) = self.next_writer.take() {
            self.older.extend(self.writer.replace(next).map(|spent| spent.id()));
            self.replaced.clear();
            let snapshot = take_snapshot(subscriptions);
            self.snapshot_bytes = snapshot.len() as u64;
            (snapshot, 2)
        } else if self.writer.is_some() && self.due.is_some_and(|due| due <= now) {
            let copies = if self.replaced.is_empty() { 1 } else { 2 };
            (take_changes(subscriptions, std::mem::take(&mut self.replaced)), copies)
        } else {
            return;
        };
        let (run, time) = ([EntryRun::opaque(&record)], Timestamp::now());
        for writer in self.writer.iter_mut() {
            (0..copies).for_each(|_| writer.append(&run, time));
        }
        self.due = None;
        self.saving = Some(std::mem::take(&mut self.waiting));
        self.started += 1;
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
                WriteProgress::Failed(failure) => {
                    self.older.push(writer.id());
                    self.writer = None;
                    self.due = Some(Instant::now());
                    return Poll::Ready(SaveOutcome::Failed(failure.cause));
                }
            }
        }
    }

    /// Every state ledger that the topic has.
    pub(crate) fn ledgers(&self) -> impl Iterator<Item = LedgerId> {
        self.older.iter().copied().chain(self.writer.iter().chain(&self.next_writer).map(LedgerWriter::id))
    }
}
