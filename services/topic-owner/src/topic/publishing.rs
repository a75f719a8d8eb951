//! A topic's producers, and the answers to what they send.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use geminga_metadata::TopicEdit;
use geminga_protocol::{EntryRun, SessionId, Timestamp, stats::PublisherStats};
use geminga_rpc::{
    DetachReason, EventSink, Greeting, ProducerCommand, ProducerEvent, ProducerSpec, PublishError, StorageError,
};

use super::Topic;
use crate::{
    AttachmentId,
    appender::{Answer, AppendOutcome, Send, Unanswered},
    buffer::Page,
    delays,
    inbox::{ProducerArrival, answer},
    meter::Meter,
    sequences::Name,
};

#[derive(Default)]
pub(super) struct Producers {
    by_id: BTreeMap<AttachmentId, Box<Producer>>,
    by_name: HashMap<String, (AttachmentId, SessionId)>,
}

struct Producer {
    session: SessionId,
    spec: ProducerSpec,
    name: Name,
    deduplicates: bool,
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

    /// A producer that deduplicates is then ended, so that no send on its way here is stored behind one that failed.
    pub(super) fn fail<const N: usize>(&mut self, failures: [(Unanswered, PublishError); N]) {
        let failed = || failures.iter().flat_map(|(unanswered, error)| unanswered.iter().map(move |it| (*it, error)));
        failed().for_each(|((id, count), error)| self.tell(id, ProducerEvent::Failed { error: error.clone(), count }));
        for ((id, _), _) in failed() {
            if self.by_id.get(&id).is_some_and(|producer| producer.deduplicates) {
                self.close(id, DetachReason::SendFailed);
            }
        }
    }

    pub(super) fn detach_all(&mut self, reason: &DetachReason) {
        std::mem::take(self).by_id.into_values().for_each(|mut producer| producer.events.close(reason.clone()));
    }

    pub(super) fn stats(&self, now: Timestamp) -> Vec<PublisherStats> {
        let stats = |id: &AttachmentId, producer: &Producer| PublisherStats {
            producer_id: id.0,
            producer_name: producer.spec.name.clone(),
            access_mode: producer.spec.access,
            client: producer.spec.client.clone(),
            connected_since: producer.since.to_string(),
            inbound: producer.published.inbound(now),
        };
        self.by_id.iter().map(|(id, producer)| stats(id, producer)).collect()
    }
}

impl Topic {
    /// Answers whether its caller was still there.
    pub(super) fn add_producer(&mut self, arrival: ProducerArrival) -> bool {
        let ProducerArrival { id, session, spec, sink, reply } = arrival;
        let Some(events) = sink.lock().take() else { return false };
        let (name, last) = (spec.name.as_str().into(), self.appender.counters.sequences.last_confirmed(&spec.name));
        let (last_sequence_id, last_position) = (last.map(|(id, _)| id), last.and_then(|(_, position)| position));
        self.producers.by_name.insert(spec.name.clone(), (id, session));
        self.producers.by_id.insert(
            id,
            Box::new(Producer {
                session,
                spec,
                name,
                deduplicates: false,
                since: self.time,
                events,
                published: Meter::default(),
            }),
        );
        answer(
            reply,
            Ok(Greeting { last_sequence_id, last_position, ..self.greeting(self.list.position_from(self.list.end())) }),
        );
        true
    }

    pub(super) fn forget_producer(&mut self, id: AttachmentId, ends_session: bool) {
        if let Some(producer) = self.producers.by_id.remove(&id) {
            self.producers.by_name.remove(&producer.spec.name);
            self.appender.forget(id);
            self.paces.iter_mut().for_each(|paces| paces.forget(id));
            if ends_session {
                self.appender.counters.forget_session(producer.session);
            }
        }
    }

    pub(super) fn handle_producer_command(&mut self, id: AttachmentId, command: ProducerCommand) {
        let Some(producer) = self.producers.by_id.get_mut(&id).filter(|it| !it.events.is_closed()) else { return };
        let ProducerCommand::Send { first, oldest_unanswered, run, deduplicates } = command;
        let (session, name) = (producer.session, producer.name.clone());
        producer.deduplicates = deduplicates;
        if !self.door.is_open_to(id) {
            let error = PublishError::NotStored("the producer is still waiting for the topic".into());
            return self.producers.tell(id, ProducerEvent::Failed { error, count: run.count() });
        }
        self.appender.counters.forget_answered(session, oldest_unanswered);
        if let Some(send) = self.hold(Send { producer: id, session, number: first, run, name, deduplicates }) {
            self.take_send(send);
        }
    }

    pub(super) fn take_send(&mut self, send: Send) {
        match self.producers.by_id.get(&send.producer).filter(|producer| !producer.events.is_closed()) {
            None => {}
            Some(_) if self.is_persistent => self.appender.queue(send),
            Some(_) => self.pass_on(send.producer, &send.run),
        }
    }

    /// Hands the entries of a non-persistent topic straight to its subscriptions.
    fn pass_on(&mut self, producer: AttachmentId, run: &EntryRun) {
        let (count, messages, bytes, offset) = (run.count(), run.messages(), run.size(), self.list.end());
        if self.pause().writes {
            return self.producers.tell(producer, ProducerEvent::Failed { error: PublishError::Paused, count });
        }
        let first = self.list.pass(count.into());
        self.answer_producers(vec![Answer { producer, count, first: Ok(first), messages, bytes }]);
        self.appender.last_time = self.time;
        match self.consumers.is_empty() {
            true => self.dropped.add(self.time, messages, 0),
            false => self.offer(&Arc::new(Page::of_entries(run.entries(), bytes, first, offset))),
        }
    }

    pub(super) fn handle_append(&mut self, outcome: AppendOutcome) {
        match outcome {
            AppendOutcome::Confirmed { block, answers, contents, time } => {
                self.services.write_times.lock().add(time);
                let ledger_offset = self.list.end() - block.header().start.first_entry;
                self.list.grow(block.header(), contents.has_counters);
                self.quota.room = self.quota.room.saturating_sub(block.bytes().len() as u64);
                if contents.may_have_delays {
                    delays::delayed_in(&block, ledger_offset).for_each(|item| self.delays.add(item, self.time));
                }
                self.answer_producers(answers);
                self.replicate(&block, ledger_offset);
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
                self.services.write_failures.fetch_add(1, Relaxed);
                let (not_stored, in_doubt) =
                    (PublishError::NotStored(cause.clone()), PublishError::PossiblyStored(cause));
                let of_written = if failure.possibly_stored { in_doubt } else { not_stored.clone() };
                self.producers.fail([(written, of_written), (unwritten, not_stored)]);
                self.committer.queue(self.appender.seal(&mut self.list));
            }
        }
    }

    pub(super) fn answer_producers(&mut self, answers: Vec<Answer>) {
        for Answer { producer: id, count, first, messages, bytes } in answers {
            self.published.add(self.time, messages, bytes as u64);
            let Some(producer) = self.producers.by_id.get_mut(&id) else { continue };
            producer.published.add(self.time, messages, bytes as u64);
            match first {
                Ok(first) => producer.events.send(ProducerEvent::Stored { first, count }),
                Err(error) if error == PublishError::Terminated || !producer.deduplicates => {
                    producer.events.send(ProducerEvent::Failed { error, count });
                }
                Err(error) => {
                    self.producers.fail([(vec![(id, count)], error)]);
                    self.appender.forget(id);
                }
            }
        }
    }
}
