//! A topic's producers, and the answers to what they send.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use geminga_metadata::TopicEdit;
use geminga_protocol::{SessionId, Timestamp, stats::PublisherStats};
use geminga_rpc::{
    DetachReason, EventSink, Greeting, OwnerError, ProducerCommand, ProducerEvent, ProducerSpec, PublishError,
    StorageError,
};

use super::Topic;
use crate::{
    AttachmentId,
    appender::{Answer, AppendOutcome, Send, Unanswered},
    buffer::Chunk,
    inbox::{Reply, Sink, answer},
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

    pub(super) fn fail(&mut self, unanswered: Unanswered, error: &PublishError) {
        for (id, count) in unanswered {
            if let Some(producer) = self.by_id.get_mut(&id) {
                producer.events.send(ProducerEvent::Failed { error: error.clone(), count });
            }
        }
    }

    pub(super) fn detach_all(&mut self, reason: &DetachReason) {
        std::mem::take(self).by_id.into_values().for_each(|mut producer| producer.events.close(reason.clone()));
    }

    pub(super) fn stats(&self, now: Timestamp) -> Vec<PublisherStats> {
        let stats = |(id, producer): (&AttachmentId, &Producer)| PublisherStats {
            producer_id: id.0,
            producer_name: producer.spec.name.clone(),
            access_mode: "Shared".into(),
            address: producer.spec.address.clone(),
            connected_since: producer.since.to_string(),
            inbound: producer.published.inbound(now),
        };
        self.by_id.iter().map(stats).collect()
    }
}

impl Topic {
    pub(super) fn attach_producer(
        &mut self,
        id: AttachmentId,
        session: SessionId,
        spec: ProducerSpec,
        sink: &Sink<ProducerEvent>,
        reply: Reply<Greeting>,
    ) {
        match self.producers.by_name.get(&spec.name) {
            Some(&(earlier, its_session)) if its_session == session => self.detach_producer(earlier, false),
            Some(_) => {
                let refusal = format!("a producer named {:?} is already connected to {}", spec.name, self.name);
                return answer(reply, Err(OwnerError::Busy(refusal)));
            }
            None => {}
        }
        let Some(events) = sink.lock().take() else { return };
        self.producers.by_name.insert(spec.name.clone(), (id, session));
        self.producers
            .by_id
            .insert(id, Producer { session, spec, since: self.time, events, published: Meter::default() });
        answer(reply, Ok(self.greeting(self.list.position_from(self.list.end()))));
    }

    pub(super) fn detach_producer(&mut self, id: AttachmentId, ends_session: bool) {
        if let Some(producer) = self.producers.by_id.remove(&id) {
            self.producers.by_name.remove(&producer.spec.name);
            self.appender.forget(id);
            if ends_session {
                self.appender.counters.forget_session(producer.session);
            }
        }
    }

    pub(super) fn handle_producer_command(&mut self, id: AttachmentId, command: ProducerCommand) {
        let Some(&Producer { session, .. }) = self.producers.by_id.get(&id) else { return };
        let ProducerCommand::Send { first, oldest_unanswered, run } = command;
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
                    self.offer(&Arc::new(Chunk::of_block(&block, ledger_offset)));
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
        for Answer { producer, count, first, bytes } in answers {
            let new = if bytes > 0 { count.into() } else { 0 };
            self.published.add(self.time, new, bytes as u64);
            let Some(producer) = self.producers.by_id.get_mut(&producer) else { continue };
            producer.published.add(self.time, new, bytes as u64);
            producer.events.send(match first {
                Some(first) => ProducerEvent::Stored { first, count },
                None => {
                    ProducerEvent::Failed { error: PublishError::NotStored("an earlier attempt failed".into()), count }
                }
            });
        }
    }
}
