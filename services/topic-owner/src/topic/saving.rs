//! Saves a topic's subscriptions, and answers those who wait for that.

use std::collections::BTreeMap;

use geminga_metadata::TopicEdit;
use geminga_rpc::{AckError, ConsumerEvent, Greeting, OwnerError, StorageError, TopicReply};

use super::{Topic, unavailable};
use crate::{
    AttachmentId, Offset,
    inbox::{Reply, answer},
    state::SaveOutcome,
};

/// An answer that is held back until the subscriptions are saved.
pub(super) enum Waiter {
    Attach(Greeting, Reply<Greeting>),
    Request(TopicReply, Reply<TopicReply>),
    Ack { consumer: AttachmentId, id: u64, count: usize, refused: Vec<(usize, AckError)> },
}

/// Each consumer's latest acknowledgement that its gateway would bring to the next owner.
#[derive(Default)]
pub(super) struct UnsavedAcks {
    pub(super) waiting: BTreeMap<AttachmentId, u64>,
    saving: BTreeMap<AttachmentId, u64>,
    /// How far the index of delays reaches in that save.
    indexed: Offset,
}

impl Topic {
    pub(super) fn answer_when_saved(&mut self, waiter: Waiter) {
        if let Some(waiter) = self.saver.wait(waiter, self.now) {
            self.answer_waiter(waiter, Ok(()));
        }
    }

    fn answer_waiter(&mut self, waiter: Waiter, saved: Result<(), &str>) {
        let result = saved.map_err(|cause| unavailable(format_args!("the subscription could not be saved: {cause}")));
        match waiter {
            Waiter::Attach(greeting, reply) => answer(reply, result.map(|()| greeting)),
            Waiter::Request(outcome, reply) => answer(reply, result.map(|()| outcome)),
            Waiter::Ack { consumer, id, count, mut refused } => {
                if let Err(cause) = saved {
                    let mut errors = vec![AckError::NotSaved(cause.into()); count];
                    refused.into_iter().for_each(|(index, error)| errors[index] = error);
                    refused = errors.into_iter().enumerate().collect();
                }
                self.tell(consumer, ConsumerEvent::Acknowledged { id, refused, mark: None });
            }
        }
    }

    fn tell(&mut self, consumer: AttachmentId, event: ConsumerEvent) {
        if let Some(subscription) = self.consumers.get(&consumer).and_then(|name| self.subscriptions.get_mut(name)) {
            subscription.tell(consumer, event);
        }
    }

    pub(super) fn save(&mut self) {
        if self.delays.is_changed() {
            self.saver.note_change(self.now);
        }
        if self.saver.advance(&mut self.subscriptions, &mut self.delays, self.now) || self.saver.is_clean() {
            self.acks.indexed = self.list.end();
            self.acks.saving.append(&mut self.acks.waiting);
        }
        if self.saver.is_clean() {
            self.report_saved();
        }
    }

    fn report_saved(&mut self) {
        self.appender.counters.note_indexed(self.acks.indexed);
        while let Some((consumer, through)) = self.acks.saving.pop_first() {
            self.tell(consumer, ConsumerEvent::Saved { through });
        }
    }

    /// Those that can ask the next owner are sent to it. An ack goes there with its consumer.
    pub(super) fn turn_away_waiters(&mut self) {
        for waiter in self.saver.take_waiters() {
            match waiter {
                Waiter::Attach(_, reply) => answer(reply, Err(OwnerError::Moved)),
                Waiter::Request(..) => self.answer_waiter(waiter, Err("the topic went to another owner")),
                Waiter::Ack { .. } => {}
            }
        }
    }

    pub(super) fn handle_save(&mut self, outcome: SaveOutcome<Waiter>) {
        match outcome {
            SaveOutcome::Saved { waiters, needless } => {
                waiters.into_iter().for_each(|waiter| self.answer_waiter(waiter, Ok(())));
                self.report_saved();
                self.committer.queue(needless.into_iter().map(TopicEdit::Delete));
            }
            SaveOutcome::Proposed(ledger, placement) => self.committer.queue([TopicEdit::Place(ledger, placement)]),
            SaveOutcome::Failed(cause @ StorageError::Fenced(_)) => self.lost = Some(cause.to_string()),
            SaveOutcome::Failed(cause) => {
                tracing::error!(topic = %self.name, %cause, "subscriptions could not be saved");
                self.fail_saves(&cause.to_string());
            }
        }
    }

    pub(super) fn fail_saves(&mut self, cause: &str) {
        for waiter in self.saver.go_without_ledger(self.now) {
            self.answer_waiter(waiter, Err(cause));
        }
    }
}
