//! Cuts producers' runs into blocks, writes them to the open ledger, and rolls over to the next.
//!
//! Invariant: nothing is written to a ledger until the length of the one before it is settled, since offsets count
//! on from there. It is settled when all its blocks are confirmed or, after a failure, when its seal is committed.

use std::{
    collections::VecDeque,
    task::{Context, Poll, ready},
    time::Duration,
};

use geminga_ledger::{LedgerWriter, WriteFailure, WriteProgress};
use geminga_metadata::TopicEdit;
use geminga_protocol::{Block, EntryRun, LedgerId, Placement, Timestamp};
use tokio::time::Instant;

use crate::{AttachmentId, ledger_list::LedgerList};

const BLOCK_BYTES_MAX: usize = 512 << 10;
const BLOCKS_IN_FLIGHT_MAX: usize = 8;
/// A ledger is deleted whole, so even a quiet topic must leave its ledger some time.
const LEDGER_AGE_MAX: Duration = Duration::from_hours(4);
const ROLLOVER_RETRY_DELAY: Duration = Duration::from_secs(1);

/// A run that awaits its answer.
pub(crate) struct Sent {
    pub(crate) producer: AttachmentId,
    pub(crate) count: u32,
    pub(crate) bytes: usize,
}

pub(crate) enum AppendOutcome {
    /// The block holds these runs, in order.
    Confirmed(Block, Vec<Sent>),
    Failed(WriteFailure),
}

pub(crate) struct Appender {
    ledger_bytes: u64,
    writer: Option<(LedgerWriter, Instant)>,
    next: Option<(LedgerWriter, Placement)>,
    /// A ledger that failed, until its seal is committed.
    unsettled: Option<LedgerId>,
    retry_rollover_at: Option<Instant>,
    /// Bounded by the memory that gateways allow for unanswered sends.
    queued: VecDeque<(AttachmentId, EntryRun)>,
    in_flight: VecDeque<Vec<Sent>>,
    last_time: Timestamp,
}

impl Appender {
    pub(crate) fn new(ledger_bytes: u64, last_time: Timestamp) -> Self {
        let (writer, next, unsettled, retry_rollover_at, queued, in_flight) = Default::default();
        Self { ledger_bytes, writer, next, unsettled, retry_rollover_at, queued, in_flight, last_time }
    }

    pub(crate) fn queue(&mut self, producer: AttachmentId, run: EntryRun) {
        self.queued.push_back((producer, run));
    }

    /// Drops what is not yet written for a producer that is gone, since nobody accounts for its memory any more.
    pub(crate) fn forget(&mut self, producer: AttachmentId) {
        self.queued.retain(|(id, _)| *id != producer);
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.queued.is_empty() && self.in_flight.is_empty()
    }

    pub(crate) fn unconfirmed_entries(&self) -> u64 {
        let queued = self.queued.iter().map(|(_, run)| run.count());
        queued.chain(self.in_flight.iter().flatten().map(|sent| sent.count)).map(u64::from).sum()
    }

    pub(crate) fn wants_ledger(&self, now: Instant) -> bool {
        self.next.is_none()
            && self.writer.as_ref().map_or(!self.queued.is_empty(), |(writer, opened)| {
                let bytes = writer.written().bytes;
                (bytes >= self.ledger_bytes || bytes > 0 && now >= *opened + LEDGER_AGE_MAX)
                    && self.retry_rollover_at.is_none_or(|time| now >= time)
            })
    }

    pub(crate) fn take_ledger(&mut self, writer: LedgerWriter, placement: Placement) {
        self.next = Some((writer, placement));
    }

    /// There will be no new ledger for now. Answers with the producer of each run that so cannot be written.
    pub(crate) fn go_without_ledger(&mut self, now: Instant) -> Vec<AttachmentId> {
        self.retry_rollover_at = Some(now + ROLLOVER_RETRY_DELAY);
        if self.writer.is_some() { Vec::new() } else { self.abandon().1 }
    }

    pub(crate) fn note_committed(&mut self, edits: &[TopicEdit]) {
        self.unsettled
            .take_if(|id| edits.iter().any(|edit| matches!(edit, TopicEdit::Seal(sealed, _) if sealed == id)));
    }

    /// Writes what is queued, as far as it can. Answers with the seal of a ledger that it has left.
    pub(crate) fn advance(&mut self, list: &mut LedgerList, now: Instant) -> Option<TopicEdit> {
        let mut seal = None;
        if let Some((writer, placement)) = self.next.take_if(|_| self.in_flight.is_empty() && self.unsettled.is_none())
        {
            seal = list.seal();
            list.add_open(writer.id(), placement);
            self.writer = Some((writer, now));
        }
        while let Some((writer, _)) = &mut self.writer
            && self.next.is_none()
            && self.in_flight.len() < BLOCKS_IN_FLIGHT_MAX
            && !self.queued.is_empty()
        {
            let (mut runs, mut sent, mut bytes) = (Vec::new(), Vec::new(), 0);
            while let Some((producer, run)) =
                self.queued.pop_front_if(|(_, run)| runs.is_empty() || bytes + run.size() <= BLOCK_BYTES_MAX)
            {
                bytes += run.size();
                sent.push(Sent { producer, count: run.count(), bytes: run.size() });
                runs.push(run);
            }
            self.last_time = self.last_time.max(Timestamp::now());
            writer.append(&runs, self.last_time);
            self.in_flight.push_back(sent);
        }
        seal
    }

    /// After a failure, call [`Self::abandon`] and seal the ledger.
    pub(crate) fn poll_outcome(&mut self, context: &mut Context<'_>) -> Poll<AppendOutcome> {
        let Some((writer, _)) = &mut self.writer else { return Poll::Pending };
        Poll::Ready(match ready!(writer.poll_progress(context)) {
            WriteProgress::Confirmed(block) => {
                AppendOutcome::Confirmed(block, self.in_flight.pop_front().unwrap_or_default())
            }
            WriteProgress::Failed(failure) => {
                self.unsettled = Some(writer.id());
                AppendOutcome::Failed(failure)
            }
        })
    }

    /// Gives up the open ledger. Answers with the producer of each run that was written, and of each that was not.
    pub(crate) fn abandon(&mut self) -> (Vec<AttachmentId>, Vec<AttachmentId>) {
        self.writer = None;
        let written = self.in_flight.drain(..).flatten().map(|sent| sent.producer).collect();
        (written, self.queued.drain(..).map(|(producer, _)| producer).collect())
    }

    /// The ledger that was opened for a rollover and is still empty.
    pub(crate) fn spare_ledger(&self) -> Option<LedgerId> {
        self.next.as_ref().map(|(writer, _)| writer.id())
    }
}
