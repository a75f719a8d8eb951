//! Unloading and deleting a topic. It first finishes all that it has taken on, within a deadline.

use std::time::Duration;

use geminga_metadata::{CatalogueError, Claim, TopicEdit};
use geminga_protocol::{Timestamp, TopicName};
use geminga_rpc::{DetachReason, OwnerError, TopicReply};
use tokio::time::Instant;

use super::{Services, TIDY_INTERVAL_BUSY, Topic, unavailable};
use crate::{
    inbox::{Reply, answer},
    state,
    subscription::Subscription,
};

const UNUSED_TIME_MAX: Duration = Duration::from_mins(10);
const CLOSING_TIME_MAX: Duration = Duration::from_secs(10);
/// How much of that goes to waiting for dead letters, which the next owner would otherwise store again.
const COURIER_TIME_MAX: Duration = Duration::from_secs(2);
/// How long clients have to load the topic again, before a sweep does.
const RETURN_TIME: Duration = Duration::from_secs(5);
/// Larger subscriptions stay in their state ledger.
const ROW_SNAPSHOT_BYTES_MAX: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Unload,
    Delete,
}

pub(super) struct Closing {
    purpose: Purpose,
    reply: Option<Reply<TopicReply>>,
    deadline: Instant,
    pub(super) is_inbox_empty: bool,
}

impl Topic {
    pub(super) fn begin_closing(&mut self, purpose: Purpose, reply: Option<Reply<TopicReply>>) {
        self.inbox.close();
        self.turn_away_arrivals();
        self.abandon_compaction("the topic was unloaded");
        self.abandon_unfinished_upload();
        self.next_tidy = self.next_tidy.min(self.now + TIDY_INTERVAL_BUSY);
        self.closing = Some(Closing { purpose, reply, deadline: self.now + CLOSING_TIME_MAX, is_inbox_empty: false });
    }

    pub(super) fn note_inbox_empty(&mut self) {
        match &mut self.closing {
            Some(closing) => closing.is_inbox_empty = true,
            None => self.begin_closing(Purpose::Unload, None),
        }
    }

    /// It does not count as a use, so a topic that was loaded just for this is unloaded again.
    pub(super) fn sweep(&mut self, reply: Reply<TopicReply>) {
        self.next_tidy = self.now;
        answer(reply, Ok(TopicReply::Done));
    }

    pub(super) fn close_if_unused(&mut self) {
        let is_stale = self
            .last_used
            .map_or(!self.awaits_readers() && self.errands.is_empty(), |used| self.now >= used + UNUSED_TIME_MAX);
        if is_stale && self.is_unused() {
            self.begin_closing(Purpose::Unload, None);
        }
    }

    fn is_unused(&self) -> bool {
        self.producers.len() + self.consumers.len() == 0 && self.closing.is_none() && !self.is_working()
    }

    /// A sweep would soon load again one that waits for readers.
    pub(super) fn is_dispensable(&self) -> bool {
        self.is_unused() && !self.awaits_readers() && self.errands.is_empty() && !self.saver.is_awaited()
    }

    pub(super) fn close_if_dispensable(&mut self) {
        if self.is_dispensable() {
            self.begin_closing(Purpose::Unload, None);
        }
    }

    fn is_at_rest(&self) -> bool {
        let is_saved = self.saver.is_at_rest() || self.will_save_in_row();
        self.appender.is_at_rest() && is_saved && self.committer.busy_since().is_none()
    }

    /// A closing topic opens no state ledger just to leave it.
    pub(super) fn will_save_in_row(&self) -> bool {
        self.closing.is_some() && self.saver.writer().is_none() && !self.saver.is_awaited()
    }

    pub(super) fn is_ready_to_close(&self) -> bool {
        let awaits_couriers = |closing: &Closing| {
            !self.errands.is_empty() && self.now + CLOSING_TIME_MAX < closing.deadline + COURIER_TIME_MAX
        };
        let is_over = |closing: &Closing| {
            closing.is_inbox_empty && self.is_at_rest() && !awaits_couriers(closing) || self.now >= closing.deadline
        };
        self.lost.is_some() || self.closing.as_ref().is_some_and(is_over)
    }

    pub(super) async fn close(mut self) {
        // First, since it depends on the topic being known to close.
        let is_at_rest = self.is_at_rest();
        let (purpose, reply) = self.closing.take().map_or((Purpose::Unload, None), |it| (it.purpose, it.reply));
        let result = match (&self.lost, purpose) {
            (Some(cause), _) => {
                tracing::warn!(topic = %self.name, %cause, "the topic was lost");
                Err(OwnerError::Moved)
            }
            (None, Purpose::Delete) => delete(&self.name, &self.services, Some(self.committer.claim())).await,
            (None, Purpose::Unload) if is_at_rest => match self.save_for_next_owner().await {
                Err(CatalogueError::ClaimLost) => Err(OwnerError::Moved),
                saved => saved.map_err(unavailable),
            },
            (None, Purpose::Unload) => Err(unavailable("storage or the catalogue did not answer in time")),
        };
        if let Err(OwnerError::Unavailable(cause)) = &result {
            tracing::warn!(topic = %self.name, %cause, "the topic did not close cleanly, and will be recovered");
        }

        self.lost.get_or_insert_default();
        self.inbox.close();
        while let Some(message) = self.inbox.recv().await {
            self.handle(message);
        }
        self.turn_away_arrivals();
        self.turn_away_waiters();
        let is_deleted = purpose == Purpose::Delete && result.is_ok();
        let reason = if is_deleted { DetachReason::TopicDeleted } else { DetachReason::Moved };
        self.producers.detach_all(&reason);
        self.subscriptions.values_mut().for_each(|subscription| subscription.detach_all(&reason));
        if let Some(reply) = reply {
            answer(reply, result);
        }
    }

    /// Leaves the topic so that loading it takes no recovery.
    async fn save_for_next_owner(&mut self) -> Result<TopicReply, CatalogueError> {
        if !self.is_persistent {
            self.note_activity(self.producers.len() + self.consumers.len() > 0);
            self.committer.queue([TopicEdit::SweepAt(self.sweep_time())]);
            return self.committer.commit_now().await.map(|()| TopicReply::Done);
        }
        self.committer.queue(self.appender.seal(&mut self.list));
        self.committer
            .queue(self.appender.spare_ledger().into_iter().chain(self.runs.unfinished()).map(TopicEdit::Delete));
        self.release_ledgers();
        let snapshot = state::take_snapshot(&mut self.subscriptions, &mut self.delays);
        if snapshot.len() <= ROW_SNAPSHOT_BYTES_MAX || !self.saver.is_clean() {
            self.committer.queue([TopicEdit::Snapshot(snapshot)]);
            self.committer.queue(self.saver.ledgers().chain(self.delays.spent.drain(..)).map(TopicEdit::Delete));
        } else {
            self.committer.queue(self.saver.closing_edits());
        }
        self.note_activity(self.producers.len() + self.consumers.len() > 0);
        self.committer.queue([TopicEdit::SweepAt(self.sweep_time())]);
        self.committer.commit_now().await?;
        Ok(TopicReply::Done)
    }

    fn sweep_time(&self) -> Option<Timestamp> {
        // What only a reader holds is let go by a sweep once the reader is gone, and only a sweep finds a topic idle.
        let has_readers = self.awaits_readers() || self.subscriptions.values().any(|it| !it.durable);
        let may_be_idle = self.policies.inactive_topics.is_some()
            && self.door.admission.idle_since.is_none()
            && self.producers.len() + self.consumers.len() > 0;
        let soon = (has_readers && self.list.entries() > 0 || may_be_idle).then(|| self.time.after(RETURN_TIME));
        let doom = |it: &Subscription| {
            let time = if it.retries.doomed.is_empty() { it.retries.next_alarm() } else { Some(self.time) };
            time.filter(|_| it.rules().dead_letters.is_some())
        };
        self.subscriptions
            .values()
            .filter_map(|it| doom(it))
            .chain(soon)
            .chain(self.next_review())
            .chain(self.next_replication())
            .min()
    }
}

pub(super) async fn delete(
    name: &TopicName,
    services: &Services,
    claim: Option<Claim>,
) -> Result<TopicReply, OwnerError> {
    match services.map.catalogue().delete_topic(name, claim).await {
        Ok(()) => Ok(TopicReply::Done),
        Err(CatalogueError::NotFound(_)) => Err(OwnerError::TopicNotFound(name.clone())),
        Err(CatalogueError::ClaimLost) => Err(OwnerError::Moved),
        Err(error) => Err(unavailable(error)),
    }
}
