//! A topic's consumers: taking their commands and feeding their subscriptions.

use std::sync::Arc;

use geminga_protocol::{SubscriptionName, SubscriptionType};
use geminga_rpc::{AckError, AckKind, Acknowledgement, ConsumerCommand, ConsumerEvent, Returned, Setback};
use geminga_sharing::Amount;

use super::{Topic, log, saving::Waiter};
use crate::{
    AttachmentId,
    buffer::Page,
    dispatch::UnackedLimits,
    ledger_list::LedgerList,
    subscription::{Comeback, Outflow},
};

fn locate(list: &LedgerList, returned: Vec<Returned>) -> Vec<Comeback> {
    let offset_of = |position| list.offset_of(position).ok()?;
    let locate = |Returned { position, messages, setback }| {
        let chunks = if let Setback::Lent { chunks, .. } = &setback { chunks.as_slice() } else { &[] };
        let chunks = chunks.iter().copied().filter_map(offset_of).collect();
        Some(Comeback { offset: offset_of(position)?, messages, setback, chunks })
    };
    returned.into_iter().filter_map(locate).collect()
}

impl Topic {
    pub(super) fn is_reader(&self, id: AttachmentId) -> bool {
        self.consumers.get(&id).and_then(|name| self.subscriptions.get(name)).is_some_and(|it| !it.durable)
    }

    pub(super) fn detach_consumer(&mut self, id: AttachmentId) {
        let Some(name) = self.consumers.remove(&id) else { return };
        let Some(subscription) = self.subscriptions.get_mut(&name) else { return };
        subscription.detach(id, self.time);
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
            // What a non-persistent topic has sent is gone.
            ConsumerCommand::Redeliver(_) if !self.is_persistent => {}
            ConsumerCommand::Redeliver(returned) => subscription.take_back(id, locate(&self.list, returned), self.time),
            ConsumerCommand::Rewind(returned) => {
                if subscription.rules().redelivers() {
                    subscription.take_back(id, locate(&self.list, returned), self.time);
                }
                subscription.rewind(id);
            }
            ConsumerCommand::Acknowledge(Acknowledgement { id: ack_id, kind, positions, parts, confirm }) => {
                let takes_cumulative = subscription.kind().is_some_and(SubscriptionType::is_single_active);
                let (mut refused, is_compacted) = (Vec::new(), subscription.compacted_until.is_some());
                subscription.note_ack_by(id, self.time);
                for (index, position) in positions.iter().enumerate().filter(|_| self.is_persistent) {
                    match (kind, self.list.offset_of(*position)) {
                        (AckKind::Cumulative, _) if !takes_cumulative => {
                            refused.push((index, AckError::CumulativeOnShared))
                        }
                        (_, Err(error)) => refused.push((index, error)),
                        (AckKind::Individual, Ok(Some(offset))) => {
                            subscription.acknowledge_entry(offset, parts.get(&index))
                        }
                        (AckKind::Cumulative, Ok(Some(offset))) => {
                            subscription.acknowledge_cumulatively(offset, &self.delays);
                            if !subscription.durable || !self.delays.pending.contains(offset) {
                                subscription.acknowledge_entry(offset, parts.get(&index));
                            }
                        }
                        (AckKind::Cumulative, Ok(None)) => {
                            subscription
                                .acknowledge_cumulatively(self.list.offset_in(is_compacted, *position), &self.delays);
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
                    let mark = (!subscription.durable)
                        .then(|| self.list.position_in(is_compacted, subscription.undelayed_mark(&log!(self))));
                    subscription.tell(id, ConsumerEvent::Acknowledged { id: ack_id, refused, mark });
                }
            }
        }
        if subscription.durable && subscription.cursor.is_changed() {
            self.saver.note_progress(self.now);
        }
        if let Some(waiter) = receipt {
            self.answer_when_saved(waiter);
        }
    }

    pub(super) fn offer(&mut self, page: &Arc<Page>) {
        for (name, subscription) in &mut self.subscriptions {
            if subscription.consumer_count() > 0 && subscription.offer(name, page, self.is_persistent) {
                self.stirred.insert(name.clone());
            }
        }
    }

    /// Lets a subscription send until it has reached what is allowed.
    pub(super) fn serve_subscription(&mut self, name: &SubscriptionName, allowed: Amount) -> Outflow {
        let (is_paused, mut outflow) = (self.pause().reads, Outflow { allowed, ..Outflow::default() });
        let Some(subscription) = self.subscriptions.get_mut(name) else { return outflow };
        subscription.wake(self.time);
        self.next_alarm = self.next_alarm.into_iter().chain(subscription.retries.next_alarm()).min();
        subscription.announce(self.door.final_end);
        let (per_consumer, per_subscription) = self.policies.unacked_max();
        subscription.limit_unacked(UnackedLimits { per_consumer, per_subscription });
        let wanted = if is_paused { None } else { subscription.dispatch(&log!(self), &mut outflow) };
        self.delivered.add(self.time, outflow.sent.messages, outflow.sent.bytes);
        if !self.is_persistent {
            self.dropped.add(self.time, subscription.shed(self.time), 0);
        }
        if subscription.durable && subscription.cursor.is_changed() {
            self.saver.note_progress(self.now);
        }
        if !subscription.retries.doomed.is_empty() {
            self.send_dead_letters(name);
        }
        if let Some(wanted) = wanted {
            self.start_read(name.clone(), wanted);
        }
        outflow
    }
}
