//! A topic's consumers: taking their commands and feeding their subscriptions.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::FutureExt;
use geminga_metadata::TopicEdit;
use geminga_protocol::{Position, Properties, SubscriptionName, SubscriptionType};
use geminga_rpc::{
    AckError, AckKind, Acknowledgement, ConsumerCommand, ConsumerEvent, Greeting, OwnerError, StartPosition,
    StorageError, TopicReply,
};

use super::{Topic, unavailable};
use crate::{
    AttachmentId, Offset,
    buffer::Page,
    cursor::Cursor,
    inbox::{Reply, answer},
    state::SaveOutcome,
    subscription::{Subscription, Wanted},
};

const READ_RETRY_DELAY: Duration = Duration::from_secs(1);

/// An answer that is held back until the subscriptions are saved.
pub(super) enum Waiter {
    Attach(Position, Reply<Greeting>),
    Request(Reply<TopicReply>),
    Ack { consumer: AttachmentId, id: u64, count: usize, refused: Vec<(usize, AckError)> },
}

/// Each consumer's latest acknowledgement that its gateway would bring to the next owner.
#[derive(Default)]
pub(super) struct UnsavedAcks {
    waiting: BTreeMap<AttachmentId, u64>,
    saving: BTreeMap<AttachmentId, u64>,
}

impl Topic {
    pub(super) fn offset_at(&self, start: StartPosition) -> Offset {
        match start {
            StartPosition::Earliest => 0,
            StartPosition::Latest => self.list.end(),
            StartPosition::At(position) => self.list.offset_from(position),
            StartPosition::Time(_) => unreachable!("the caller turns a time into a position"),
        }
    }

    pub(super) fn cursor_at(&self, start: StartPosition) -> Cursor {
        let mut cursor = Cursor::starting_at(self.offset_at(start));
        self.list.skip_gaps(&mut cursor);
        cursor
    }

    pub(super) fn subscribe(
        &mut self,
        name: &SubscriptionName,
        start: StartPosition,
        properties: Properties,
        durable: bool,
    ) {
        let mut subscription = Subscription::new(self.cursor_at(start), properties, durable);
        if durable {
            subscription.first_save = self.saver.note_replaced(name, self.now);
        }
        self.subscriptions.insert(name.clone(), subscription);
    }

    pub(super) fn is_reader(&self, id: AttachmentId) -> bool {
        self.consumers.get(&id).and_then(|name| self.subscriptions.get(name)).is_some_and(|it| !it.durable)
    }

    pub(super) fn detach_consumer(&mut self, id: AttachmentId) {
        let Some(name) = self.consumers.remove(&id) else { return };
        let Some(subscription) = self.subscriptions.get_mut(&name) else { return };
        subscription.detach(id);
        if subscription.durable {
            self.saver.note_change(self.now);
        }
        if subscription.is_abandoned(self.now) {
            self.subscriptions.remove(&name);
        } else {
            self.stirred.insert(name);
        }
    }

    pub(super) fn handle_consumer_command(&mut self, id: AttachmentId, command: ConsumerCommand) {
        let Some(name) = self.consumers.get(&id) else { return };
        let Some(subscription) = self.subscriptions.get_mut(name) else { return };
        self.stirred.insert(name.clone());
        let mut receipt = None;
        match command {
            ConsumerCommand::Flow { permits, bytes } => subscription.grant(id, permits, bytes, self.time),
            ConsumerCommand::Rewind => subscription.rewind(id),
            ConsumerCommand::Redeliver(positions) => {
                let offsets = positions.into_iter().filter_map(|position| self.list.offset_of(position).ok()?);
                subscription.redeliver(id, offsets.collect(), self.time);
            }
            ConsumerCommand::Acknowledge(Acknowledgement { id: ack_id, kind, positions, parts, confirm }) => {
                let takes_cumulative = subscription.kind().is_some_and(SubscriptionType::is_single_active);
                let mut refused = Vec::new();
                subscription.note_ack_by(id, self.time);
                for (index, position) in positions.iter().enumerate() {
                    match (kind, self.list.offset_of(*position)) {
                        (AckKind::Cumulative, _) if !takes_cumulative => {
                            refused.push((index, AckError::CumulativeOnShared))
                        }
                        (_, Err(error)) => refused.push((index, error)),
                        (AckKind::Individual, Ok(Some(offset))) => {
                            subscription.acknowledge_entry(offset, parts.get(&index), self.time)
                        }
                        (AckKind::Cumulative, Ok(Some(offset))) => {
                            subscription.acknowledge(0..offset, self.time);
                            subscription.acknowledge_entry(offset, parts.get(&index), self.time);
                        }
                        (AckKind::Cumulative, Ok(None)) => {
                            subscription.acknowledge(0..self.list.offset_from(*position), self.time);
                        }
                        (AckKind::Individual, Ok(None)) | (AckKind::Check, Ok(_)) => {}
                    }
                }
                if subscription.durable && !confirm {
                    self.acks.waiting.insert(id, ack_id);
                }
                if confirm && subscription.durable {
                    receipt = Some(Waiter::Ack { consumer: id, id: ack_id, count: positions.len(), refused });
                } else {
                    let mark = (!subscription.durable).then(|| self.list.position_from(subscription.cursor.mark()));
                    subscription.tell(id, ConsumerEvent::Acknowledged { id: ack_id, refused, mark });
                }
            }
        }
        if subscription.durable && subscription.cursor.is_changed() {
            self.saver.note_change(self.now);
        }
        if let Some(waiter) = receipt {
            self.answer_when_saved(waiter);
        }
    }

    pub(super) fn answer_when_saved(&mut self, waiter: Waiter) {
        if let Some(waiter) = self.saver.wait(waiter, self.now) {
            self.answer_waiter(waiter, Ok(()));
        }
    }

    fn answer_waiter(&mut self, waiter: Waiter, saved: Result<(), &str>) {
        let result = saved.map_err(|cause| unavailable(format_args!("the subscription could not be saved: {cause}")));
        match waiter {
            Waiter::Attach(start, reply) => answer(reply, result.map(|()| self.greeting(start))),
            Waiter::Request(reply) => answer(reply, result.map(|()| TopicReply::Done)),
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
        if self.saver.advance(&mut self.subscriptions, self.now) || self.saver.is_clean() {
            self.acks.saving.append(&mut self.acks.waiting);
        }
        if self.saver.is_clean() {
            self.report_saved();
        }
    }

    fn report_saved(&mut self) {
        while let Some((consumer, through)) = self.acks.saving.pop_first() {
            self.tell(consumer, ConsumerEvent::Saved { through });
        }
    }

    /// Those that can ask the next owner are sent to it. An ack goes there with its consumer.
    pub(super) fn turn_away_waiters(&mut self) {
        for waiter in self.saver.take_waiters() {
            match waiter {
                Waiter::Attach(_, reply) => answer(reply, Err(OwnerError::Moved)),
                Waiter::Request(_) => self.answer_waiter(waiter, Err("the topic went to another owner")),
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

    pub(super) fn offer(&mut self, page: &Arc<Page>) {
        for (name, subscription) in &mut self.subscriptions {
            if subscription.consumer_count() > 0 {
                subscription.offer(page);
                self.stirred.insert(name.clone());
            }
        }
    }

    pub(super) fn handle_read(&mut self, name: SubscriptionName, pages: &[Arc<Page>]) {
        if let Some(subscription) = self.subscriptions.get_mut(&name) {
            subscription.finish_read(pages);
            self.stirred.insert(name);
        }
    }

    pub(super) fn dispatch(&mut self) {
        while let Some(name) = self.stirred.pop_first() {
            let Some(subscription) = self.subscriptions.get_mut(&name) else { continue };
            subscription.announce(self.door.final_end);
            if let Some(wanted) = subscription.dispatch(self.list.end(), self.time, &mut self.delivered) {
                self.start_read(name, &wanted);
            }
        }
    }

    fn start_read(&mut self, name: SubscriptionName, wanted: &Wanted) {
        let Some(extent) = self.list.extent_from(wanted.offset) else {
            unreachable!("offset {} of {} was deleted unacknowledged", wanted.offset, self.name);
        };
        let (services, capacity) = (self.services.clone(), wanted.capacity);
        let read = async move {
            match services.reader.pages(&extent, capacity).await {
                Ok(pages) => (name, pages),
                Err(error) => {
                    tracing::warn!(ledger = %extent.ledger, %error, "a read failed, and will be tried again");
                    tokio::time::sleep(READ_RETRY_DELAY).await;
                    (name, Vec::new())
                }
            }
        };
        self.reads.push(read.boxed());
    }
}
