//! A topic's producers, and the answers to what they send.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use geminga_metadata::TopicEdit;
use geminga_protocol::{SessionId, Timestamp, stats::PublisherStats};
use geminga_rpc::{DetachReason, EventSink, ProducerCommand, ProducerEvent, ProducerSpec, PublishError, StorageError};

use super::Topic;
use crate::{
    AttachmentId,
    appender::{Answer, AppendOutcome, Send, Unanswered},
    buffer::Page,
    inbox::{ProducerArrival, answer},
    meter::Meter,
};

#[derive(Default)]
pub(super) struct Producers {
    by_id: BTreeMap<AttachmentId, Producer>,
    by_name: HashMap<String, (AttachmentId, SessionId)>,
}

struct Producer {
    session: SessionId,
    spec: ProducerSpec,
    since: Timestamp,
    events: EventSink<ProducerEvent>,
    published: Meter,
}

impl Producers {
    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn ids(&self) -> Vec<AttachmentId> {
        self.by_id.keys().copied().collect()
    }

    pub(super) fn named(&self, name: &str) -> Option<(AttachmentId, SessionId)> {
        self.by_name.get(name).copied()
    }

    pub(super) fn session_of(&self, id: AttachmentId) -> Option<SessionId> {
        Some(self.by_id.get(&id)?.session)
    }

    pub(super) fn tell(&mut self, id: AttachmentId, event: ProducerEvent) {
        self.by_id.entry(id).and_modify(|producer| producer.events.send(event));
    }

    pub(super) fn close(&mut self, id: AttachmentId, reason: DetachReason) {
        self.by_id.entry(id).and_modify(|producer| producer.events.close(reason));
    }

    pub(super) fn fail(&mut self, unanswered: Unanswered, error: &PublishError) {
        for (id, count) in unanswered {
            self.tell(id, ProducerEvent::Failed { error: error.clone(), count });
        }
    }

    pub(super) fn detach_all(&mut self, reason: &DetachReason) {
        std::mem::take(self).by_id.into_values().for_each(|mut producer| producer.events.close(reason.clone()));
    }

    pub(super) fn stats(&self, now: Timestamp) -> Vec<PublisherStats> {
        let stats = |(id, producer): (&AttachmentId, &Producer)| PublisherStats {
            producer_id: id.0,
            producer_name: producer.spec.name.clone(),
            access_mode: producer.spec.access,
            client: producer.spec.client.clone(),
            connected_since: producer.since.to_string(),
            inbound: producer.published.inbound(now),
        };
        self.by_id.iter().map(stats).collect()
    }
}

impl Topic {
    /// Answers whether its caller was still there.
    pub(super) fn add_producer(&mut self, arrival: ProducerArrival) -> bool {
        let ProducerArrival { id, session, spec, sink, reply } = arrival;
        let Some(events) = sink.lock().take() else { return false };
        self.producers.by_name.insert(spec.name.clone(), (id, session));
        self.producers
            .by_id
            .insert(id, Producer { session, spec, since: self.time, events, published: Meter::default() });
        answer(reply, Ok(self.greeting(self.list.position_from(self.list.end()))));
        true
    }

    pub(super) fn forget_producer(&mut self, id: AttachmentId, ends_session: bool) {
        if let Some(producer) = self.producers.by_id.remove(&id) {
            self.producers.by_name.remove(&producer.spec.name);
            self.appender.forget(id);
            if ends_session {
                self.appender.counters.forget_session(producer.session);
            }
        }
    }

    pub(super) fn handle_producer_command(&mut self, id: AttachmentId, command: ProducerCommand) {
        let Some(session) = self.producers.session_of(id) else { return };
        let ProducerCommand::Send { first, oldest_unanswered, run } = command;
        if !self.door.is_open_to(id) {
            let error = PublishError::NotStored("the producer is still waiting for the topic".into());
            return self.producers.tell(id, ProducerEvent::Failed { error, count: run.count() });
        }
        self.appender.counters.forget_answered(session, oldest_unanswered);
        self.appender.queue(Send { producer: id, session, number: first, run });
    }

    pub(super) fn handle_append(&mut self, outcome: AppendOutcome) {
        match outcome {
            AppendOutcome::Confirmed { block, answers, holds_counters } => {
                let ledger_offset = self.list.end() - block.header().start.first_entry;
                self.list.grow(block.header().ledger_size(), holds_counters);
                self.answer_producers(answers);
                if !self.consumers.is_empty() {
                    self.offer(&Arc::new(Page::of_block(&block, ledger_offset)));
                }
            }
            AppendOutcome::Proposed(ledger, placement) => {
                self.list.place_open(placement.clone());
                self.committer.queue([TopicEdit::Place(ledger, placement)]);
            }
            // The sends stay unanswered, and their gateways take them to the new owner.
            AppendOutcome::Failed(failure) if matches!(failure.cause, StorageError::Fenced(_)) => {
                self.lost = Some(failure.cause.to_string());
            }
            // Every unanswered send fails, so that none overtakes one that failed.
            AppendOutcome::Failed(failure) => {
                let (cause, (written, unwritten)) = (failure.cause.to_string(), self.appender.abandon());
                tracing::error!(topic = %self.name, %cause, "publishes failed");
                let (not_stored, in_doubt) =
                    (PublishError::NotStored(cause.clone()), PublishError::PossiblyStored(cause));
                self.producers.fail(written, if failure.possibly_stored { &in_doubt } else { &not_stored });
                self.producers.fail(unwritten, &not_stored);
                self.committer.queue(self.appender.seal(&mut self.list));
            }
        }
    }

    pub(super) fn answer_producers(&mut self, answers: Vec<Answer>) {
        for Answer { producer, count, first, messages, bytes } in answers {
            self.published.add(self.time, messages, bytes as u64);
            let Some(producer) = self.producers.by_id.get_mut(&producer) else { continue };
            producer.published.add(self.time, messages, bytes as u64);
            producer.events.send(match first {
                Ok(first) => ProducerEvent::Stored { first, count },
                Err(error) => ProducerEvent::Failed { error, count },
            });
        }
    }
}
