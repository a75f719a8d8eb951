//! Moves a topic's sealed ledgers to the tier, one at a time.
//!
//! Invariant: an object is listed before it is written, and counts only once the catalogue has it as whole.

use std::{
    collections::BTreeSet,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::FutureExt;
use geminga_metadata::TopicEdit;
use geminga_protocol::{
    LedgerId, Object, Position, Timestamp,
    stats::{JobState, JobStatus},
};
use geminga_rpc::{OwnerError, StartPosition};
use tokio_util::task::AbortOnDropHandle;

use super::{Topic, keeping::QUIET_TIME_MIN};
use crate::{Offset, ledger_list::Ledger, meter::Progress, offload, reader::ReadError};

#[derive(Default)]
pub(super) struct Offloader {
    /// Ledgers that start before this have been asked for.
    requested: Offset,
    upload: Option<Box<Upload>>,
    /// They stay on their storage nodes.
    damaged: BTreeSet<LedgerId>,
    /// Counts only the ledgers that are done.
    status: JobStatus,
}

struct Upload {
    object: Object,
    /// Absent while the catalogue is being told of the start or of the end.
    task: Option<AbortOnDropHandle<Result<Object, ReadError>>>,
    progress: Arc<Progress>,
}

impl Offloader {
    pub(super) fn uploading(&self) -> Option<LedgerId> {
        self.upload.as_ref().map(|upload| upload.object.ledger)
    }

    pub(super) fn is_running(&self) -> bool {
        self.status.status == JobState::Running
    }
}

impl Topic {
    pub(super) fn request_offload(&mut self, until: StartPosition) -> Result<(), OwnerError> {
        self.services.tier.destination().map_err(|error| OwnerError::Conflict(error.to_string()))?;
        if self.offload_status().0.status == JobState::Running {
            return Err(OwnerError::Conflict(format!("an offload of {} is running already", self.name)));
        }
        let end = self.offset_at(until);
        self.offloader.requested =
            self.list.ledgers_from(end).first().map_or(end, |ledger| ledger.offsets().start.min(end));
        self.offloader.damaged.clear();
        self.offloader.status = JobStatus { status: JobState::Running, ..JobStatus::default() };
        self.offload();
        Ok(())
    }

    /// Those that are due to be in the tier and are not, oldest first. An open one is due once it is old or asked for.
    fn due_for_tier(&self) -> impl Iterator<Item = &Ledger> {
        let (bytes_max, age_max) = (self.policies.offload_bytes(), self.policies.offload_age());
        let lacking =
            |it: &&Ledger| it.object.is_none() && it.entries() > 0 && !self.offloader.damaged.contains(&it.id);
        let mut bytes: u64 = self.list.ledgers().iter().filter(lacking).map(Ledger::bytes).sum();
        self.list.ledgers().iter().filter(lacking).take_while(move |ledger| {
            let is_excess = bytes_max.is_some_and(|limit| bytes > limit) && !ledger.is_open;
            bytes -= ledger.bytes();
            is_excess
                || ledger.offsets().start < self.offloader.requested
                || age_max.is_some_and(|age| self.offload_time(ledger, age) <= self.time)
        })
    }

    fn offload_time(&self, ledger: &Ledger, age: Duration) -> Timestamp {
        ledger.size.last_time.after(if ledger.is_open { age.max(QUIET_TIME_MIN) } else { age })
    }

    /// When there is next a ledger to copy, or to take off its nodes.
    pub(super) fn next_offload(&self) -> Option<Timestamp> {
        let on_nodes = self.list.ledgers().iter().filter(|ledger| ledger.is_on_nodes() && ledger.entries() > 0);
        let leaving =
            on_nodes.clone().filter_map(|it| Some(it.object.as_ref()?.since.after(self.policies.offload_lag()?)));
        let mut lacking = on_nodes.filter(|it| it.object.is_none() && !self.offloader.damaged.contains(&it.id));
        let aging = lacking.next().zip(self.policies.offload_age()).map(|(ledger, age)| self.offload_time(ledger, age));
        let copying = self.due_for_tier().next().map(|_| self.time).or(aging);
        leaving.chain(copying.filter(|_| self.services.tier.destination().is_ok())).min()
    }

    pub(super) fn offload(&mut self) {
        if let Some(lag) = self.policies.offload_lag() {
            self.committer.queue(self.list.leave_nodes(self.time.before(lag)));
        }
        if self.offloader.upload.is_some() {
            return;
        }
        let next = self.due_for_tier().next().map(|ledger| (ledger.is_open, self.services.tier.new_object(ledger.id)));
        let (was_running, status) = (self.offloader.is_running(), &mut self.offloader.status);
        match next {
            None if was_running && status.last_error.is_empty() => status.status = JobState::Success,
            None if was_running => status.status = JobState::Error,
            None => {}
            Some((_, Err(error))) => (status.status, status.last_error) = (JobState::Error, error.to_string()),
            Some((is_open, Ok(object))) => {
                if !was_running {
                    *status = JobStatus { status: JobState::Running, ..JobStatus::default() };
                }
                if is_open {
                    return self.leave_ledger();
                }
                self.committer.queue([TopicEdit::Object(object.clone())]);
                self.offloader.upload = Some(Box::new(Upload { object, task: None, progress: Arc::default() }));
            }
        }
    }

    pub(super) fn note_committed_for_offload(&mut self, edit: &TopicEdit) {
        let (is_running, upload) = (self.offloader.is_running(), self.offloader.upload.as_mut());
        match (edit, upload) {
            (TopicEdit::Object(object), Some(upload)) if *object == upload.object && object.layout.is_none() => {
                let Some(ledger) = self.list.ledgers().iter().find(|it| it.id == object.ledger) else { return };
                let task =
                    offload::upload(self.services.clone(), object.clone(), ledger.extent(), upload.progress.clone());
                upload.task = Some(AbortOnDropHandle::new(tokio::spawn(task)));
            }
            (TopicEdit::Object(object), Some(upload)) if *object == upload.object => {
                self.offloader.status.done_bytes += upload.progress.bytes();
                self.offloader.upload = None;
                self.list.add_object(object);
                self.next_tidy = self.now;
            }
            (TopicEdit::Seal(..), _) if is_running => self.next_tidy = self.now,
            _ => {}
        }
    }

    /// Answers whether an upload had ended.
    pub(super) fn take_in_upload(&mut self, context: &mut Context<'_>) -> bool {
        let Some(upload) = &mut self.offloader.upload else { return false };
        let Some(Poll::Ready(outcome)) = upload.task.as_mut().map(|task| task.poll_unpin(context)) else {
            return false;
        };
        match outcome.map_err(|it| it.to_string()).and_then(|done| done.map_err(|it| it.to_string())) {
            Ok(object) => {
                self.committer.queue([TopicEdit::Object(object.clone())]);
                (upload.object, upload.task) = (object, None);
            }
            Err(cause) => {
                tracing::error!(topic = %self.name, %cause, "a ledger cannot be offloaded, and stays on its nodes");
                self.offloader.damaged.insert(upload.object.ledger);
                self.offloader.status.last_error = cause;
                self.abandon_upload();
            }
        }
        true
    }

    /// The list does not have its object, so nothing has relied on that.
    pub(super) fn abandon_upload(&mut self) {
        self.committer.queue(self.offloader.upload.take().map(|upload| TopicEdit::DeleteObject(upload.object)));
    }

    pub(super) fn abandon_unfinished_upload(&mut self) {
        if self.offloader.upload.as_ref().is_some_and(|upload| upload.object.layout.is_none()) {
            self.abandon_upload();
        }
    }

    /// With the first entry that is not in the tier. While the tier fails, it is an error, though it is tried again.
    pub(super) fn offload_status(&self) -> (JobStatus, Position) {
        let (mut status, upload) = (self.offloader.status.clone(), self.offloader.upload.as_ref());
        let left: u64 = self.due_for_tier().filter(|_| self.offloader.is_running()).map(Ledger::bytes).sum();
        status.total_bytes = status.done_bytes + left;
        status.done_bytes += upload.map_or(0, |upload| upload.progress.bytes().min(left));
        if let Some(cause) = upload.filter(|it| it.task.is_some()).and_then(|upload| upload.progress.obstacle()) {
            (status.status, status.last_error) = (JobState::Error, cause);
        }
        let first = self.list.ledgers().iter().find(|ledger| ledger.object.is_none());
        (status, self.list.position_from(first.map_or(self.list.end(), |ledger| ledger.offsets().start)))
    }
}
