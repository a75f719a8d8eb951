//! Runs a topic's compactions, and switches to each new view in one commit.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::FutureExt;
use geminga_ledger::{LedgerWriter, WriteProgress};
use geminga_metadata::TopicEdit;
use geminga_protocol::{
    EntryRun, LedgerId, Timestamp,
    stats::{JobState, JobStatus},
};
use geminga_rpc::OwnerError;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::Topic;
use crate::{
    Offset,
    admission::Admission,
    compaction::{Compaction, CompactionError, Outline, View},
    cursor::Cursor,
    meter::Progress,
};

/// Pulsar's name for what keeps the log for compaction. Deleting that subscription deletes the view.
pub(super) const SUBSCRIPTION: &str = "__compaction";
/// With no threshold, a topic that has a view is compacted again after this much, or after the view's size.
const USUAL_THRESHOLD: u64 = 256 << 20;
const RETRY_DELAY_FIRST: Duration = Duration::from_secs(2);
const RETRY_DELAY_MAX: Duration = Duration::from_hours(1);
/// More would keep publishes waiting in the journal.
const BLOCKS_IN_FLIGHT_MAX: usize = 2;

#[derive(Default)]
pub(super) struct Compactor {
    pub(super) view: Option<View>,
    job: Option<Box<Job>>,
    /// Written, and waiting for its commit.
    next_view: Option<View>,
    status: JobStatus,
    retry_at: Timestamp,
    retry_delay: Duration,
}

struct Job {
    task: AbortOnDropHandle<Result<Outline, CompactionError>>,
    outline: Option<Outline>,
    segments: mpsc::Receiver<Vec<u8>>,
    writer: Option<LedgerWriter>,
    progress: Arc<Progress>,
}

impl Compactor {
    pub(super) fn new(view: Option<View>) -> Self {
        Self { view, ..Self::default() }
    }

    pub(super) fn is_running(&self) -> bool {
        self.job.is_some() || self.next_view.is_some()
    }

    /// The old view's ledger may be gone already.
    pub(super) fn is_switching(&self) -> bool {
        self.next_view.is_some()
    }

    pub(super) fn wants_ledger(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.writer.is_none())
    }

    pub(super) fn horizon(&self) -> Offset {
        self.view.as_ref().map_or(0, |view| view.outline.horizon)
    }

    pub(super) fn status(&self) -> JobStatus {
        let done = self.job.as_ref().map(|job| job.progress.bytes().min(self.status.total_bytes));
        JobStatus { done_bytes: done.unwrap_or(self.status.done_bytes), ..self.status.clone() }
    }

    /// Keeps the log that is not in the view yet. `untouched` stands for a topic that has no view.
    pub(super) fn cursor<'a>(&'a self, is_wanted: bool, untouched: &'a Cursor) -> Option<&'a Cursor> {
        self.view.as_ref().map(|view| &view.cursor).or((is_wanted || self.is_running()).then_some(untouched))
    }
}

impl Topic {
    pub(super) fn request_compaction(&mut self) -> Result<(), OwnerError> {
        if self.compactor.is_running() {
            return Err(OwnerError::Conflict(format!("a compaction of {} is running already", self.name)));
        }
        self.owe_compaction(true);
        self.start_compaction();
        Ok(())
    }

    /// It outlasts the topic's load, so that the log is kept and the next owner goes on.
    fn owe_compaction(&mut self, owes_compaction: bool) {
        self.amend(Admission { owes_compaction, ..self.door.admission });
    }

    pub(super) fn expects_compaction(&self) -> bool {
        self.policies.compaction_bytes().is_some() || self.door.admission.owes_compaction
    }

    fn start_compaction(&mut self) {
        let (view, horizon, progress) = (self.compactor.view.as_ref(), self.list.end(), Arc::<Progress>::default());
        let log = self.list.extents(self.compactor.horizon()..horizon);
        let mut numbering = view.map(|view| view.outline.numbering.clone()).unwrap_or_default();
        numbering.extend(log.iter().map(|extent| (extent.ledger, extent.first_offset..extent.offsets().end)));
        let compaction = Compaction {
            services: self.services.clone(),
            last_view: view.map(|view| view.segments_from(0)),
            log,
            outline: Outline { horizon, numbering, unsettled: self.delays.pending.clone(), ..Outline::default() },
            cancelled: self.delays.cancelled.clone(),
            progress: progress.clone(),
        };
        let total_bytes = view.map_or(0, |view| view.outline.bytes) + self.list.bytes_from(self.compactor.horizon());
        let (sender, segments) = mpsc::channel(1);
        let task = AbortOnDropHandle::new(tokio::spawn(compaction.run(sender)));
        self.compactor.job = Some(Box::new(Job { task, outline: None, segments, writer: None, progress }));
        self.compactor.status = JobStatus { status: JobState::Running, total_bytes, ..JobStatus::default() };
    }

    /// When the next one starts by itself, unless more is published first.
    pub(super) fn next_compaction(&self) -> Option<Timestamp> {
        let usual = || self.compactor.view.as_ref().map(|view| view.outline.bytes.max(USUAL_THRESHOLD));
        let threshold = self.policies.compaction_bytes().or_else(usual);
        let is_due = self.door.admission.owes_compaction
            || threshold.is_some_and(|bytes| self.list.bytes_from(self.compactor.horizon()) > bytes);
        (is_due && !self.compactor.is_running()).then_some(self.compactor.retry_at)
    }

    pub(super) fn compact_if_due(&mut self) {
        if self.next_compaction().is_some_and(|time| time <= self.time) {
            self.start_compaction();
        }
    }

    pub(super) fn take_compacted_ledger(&mut self, writer: LedgerWriter) {
        match self.compactor.job.as_mut().filter(|job| job.writer.is_none()) {
            Some(job) => job.writer = Some(writer),
            None => self.committer.queue([TopicEdit::Delete(writer.id())]),
        }
    }

    /// Does nothing to one that is written already.
    pub(super) fn abandon_compaction(&mut self, cause: &str) {
        if let Some(job) = self.compactor.job.take() {
            tracing::warn!(topic = %self.name, %cause, "a compaction was given up");
            self.committer.queue(job.writer.map(|writer| TopicEdit::Delete(writer.id())));
            (self.compactor.status.status, self.compactor.status.last_error) = (JobState::Error, cause.into());
            self.compactor.retry_delay = (2 * self.compactor.retry_delay).clamp(RETRY_DELAY_FIRST, RETRY_DELAY_MAX);
            self.compactor.retry_at = self.time.after(self.compactor.retry_delay);
        }
    }

    /// Answers whether the compaction had got further.
    pub(super) fn take_in_compaction(&mut self, context: &mut Context<'_>) -> bool {
        let Some(job) = &mut self.compactor.job else { return false };
        let Job { task, outline, segments, writer: Some(writer), .. } = &mut **job else { return false };
        let failure = if let Poll::Ready(progress) = writer.poll_progress(context) {
            match progress {
                WriteProgress::Confirmed(_) => None,
                WriteProgress::Failed(failure) => Some(failure.cause.to_string()),
                WriteProgress::Proposed(placement) => {
                    self.committer.queue([TopicEdit::Place(writer.id(), placement)]);
                    None
                }
            }
        } else if writer.unconfirmed_blocks() >= BLOCKS_IN_FLIGHT_MAX {
            return false;
        } else if let Poll::Ready(Some(segment)) = segments.poll_recv(context) {
            writer.append(&[EntryRun::opaque(&segment)], &[], self.time);
            None
        } else if let Some(Poll::Ready(outcome)) = outline.is_none().then(|| task.poll_unpin(context)) {
            outcome.map_err(Into::into).flatten().map(|done| *outline = Some(done)).err().map(|it| it.to_string())
        } else {
            return false;
        };
        match failure {
            Some(cause) => self.abandon_compaction(&cause),
            None => self.commit_view_if_written(),
        }
        true
    }

    fn commit_view_if_written(&mut self) {
        let is_written = |job: &mut Box<Job>| {
            job.outline.is_some() && job.segments.is_empty() && job.writer.iter().all(|it| it.unconfirmed_blocks() == 0)
        };
        let job = self.compactor.job.take_if(is_written).map(|job| *job);
        if let Some(Job { outline: Some(outline), writer: Some(writer), .. }) = job {
            let view = View::new(writer.id(), writer.placement().clone(), outline);
            self.committer.queue([TopicEdit::SealState(view.ledger, writer.written())]);
            self.committer.queue([TopicEdit::Compacted(View::record(Some(&view)))]);
            self.committer.queue(self.compactor.view.as_ref().map(|old| TopicEdit::Delete(old.ledger)));
            self.compactor.status.done_bytes = self.compactor.status.total_bytes;
            (self.compactor.next_view, self.compactor.retry_delay) = (Some(view), Duration::ZERO);
            self.owe_compaction(false);
        }
    }

    pub(super) fn note_committed_for_compaction(&mut self, edit: &TopicEdit) {
        let writer = self.compactor.job.as_mut().and_then(|job| job.writer.as_mut());
        match (edit, writer) {
            (TopicEdit::Place(id, _), Some(writer)) => writer.handle_placed(*id),
            (TopicEdit::SealState(id, _), _) => {
                if let Some(view) = self.compactor.next_view.take_if(|view| view.ledger == *id) {
                    self.list.compacted.extend(view.outline.numbering.0.iter().cloned());
                    (self.compactor.view, self.compactor.status.status) = (Some(view), JobState::Success);
                }
            }
            _ => {}
        }
    }

    /// Answers whether there was one, or one was owed.
    pub(super) fn delete_view(&mut self) -> bool {
        self.abandon_compaction("the compacted view was deleted");
        let views = [self.compactor.view.take(), self.compactor.next_view.take()];
        let ledgers: Vec<LedgerId> = views.into_iter().flatten().map(|view| view.ledger).collect();
        let was_owed = self.door.admission.owes_compaction;
        self.owe_compaction(false);
        if ledgers.is_empty() {
            return was_owed;
        }
        self.committer.queue(ledgers.into_iter().map(TopicEdit::Delete));
        self.committer.queue([TopicEdit::Compacted(View::record(None))]);
        self.compactor.status = JobStatus::default();
        let readers = self.subscriptions.iter().filter(|(_, it)| it.compacted_until.is_some());
        for name in Vec::from_iter(readers.map(|(name, _)| name.clone())) {
            self.read_compacted(&name, Some(0));
        }
        true
    }
}
