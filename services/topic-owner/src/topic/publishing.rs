//! A topic's producers, and the answers to what they send.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use geminga_protocol::{Block, Position, Timestamp, stats::PublisherStats};
use geminga_rpc::{DetachReason, EventSink, OwnerError, ProducerEvent, ProducerSpec, PublishError, StorageError};

use super::Topic;
use crate::{
    AttachmentId,
    appender::{AppendOutcome, Sent},
    buffer::Chunk,
    inbox::{Reply, Sink, answer},
    meter::Meter,
};

#[derive(Default)]
pub(super) struct Producers {
    by_id: BTreeMap<AttachmentId, Producer>,
    names: HashSet<String>,
}

struct Producer {
    spec: ProducerSpec,
    since: Timestamp,
    events: EventSink<ProducerEvent>,
    published: Meter,
}

impl Producers {
    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    /// Fails the oldest unanswered send of a producer for each time that it is named.
    pub(super) fn fail(&mut self, ids: Vec<AttachmentId>, error: &PublishError) {
        for id in ids {
            if let Some(producer) = self.by_id.get_mut(&id) {
                producer.events.send(ProducerEvent::Failed(error.clone()));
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
            access_mode: "Shared",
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
        spec: ProducerSpec,
        sink: &Sink<ProducerEvent>,
        reply: Reply<()>,
    ) {
        if self.producers.names.contains(&spec.name) {
            let refusal = format!("a producer named {:?} is already connected to {}", spec.name, self.name);
            return answer(reply, Err(OwnerError::Busy(refusal)));
        }
        let Some(events) = sink.lock().take() else { return };
        self.producers.names.insert(spec.name.clone());
        self.producers.by_id.insert(id, Producer { spec, since: self.time, events, published: Meter::default() });
        answer(reply, Ok(()));
    }

    pub(super) fn detach_producer(&mut self, id: AttachmentId) {
        if let Some(producer) = self.producers.by_id.remove(&id) {
            self.producers.names.remove(&producer.spec.name);
            self.appender.forget(id);
        }
    }

    pub(super) fn handle_append(&mut self, outcome: AppendOutcome) {
        match outcome {
            AppendOutcome::Confirmed(block, runs) => self.handle_confirmed(&block, runs),
            AppendOutcome::Failed(failure) => {
                let cause = failure.cause.to_string();
                self.abandon_ledger(&cause, failure.possibly_stored);
                if let StorageError::Fenced(_) = failure.cause {
                    self.lost = Some(cause);
                } else {
                    tracing::error!(topic = %self.name, %cause, "publishes failed");
                    self.committer.queue(self.list.seal());
                }
            }
        }
    }

    fn handle_confirmed(&mut self, block: &Block, runs: Vec<Sent>) {
        let start = block.header().start;
        let ledger_offset = self.list.end() - start.first_entry;
        self.list.grow(block.header().ledger_size());
        let mut first = Position { ledger: start.ledger, entry: start.first_entry };
        for Sent { producer, count, bytes } in runs {
            self.published.add(self.time, count.into(), bytes as u64);
            if let Some(producer) = self.producers.by_id.get_mut(&producer) {
                producer.published.add(self.time, count.into(), bytes as u64);
                producer.events.send(ProducerEvent::Stored { first });
            }
            first = first.advanced(count.into());
        }
        if !self.consumers.is_empty() {
            self.offer(&Arc::new(Chunk::of_block(block, ledger_offset)));
        }
    }

    /// Fails every unanswered send, so that none overtakes one that failed.
    pub(super) fn abandon_ledger(&mut self, cause: &str, possibly_stored: bool) {
        let (written, unwritten) = self.appender.abandon();
        let not_stored = PublishError::NotStored(cause.into());
        let in_doubt = PublishError::PossiblyStored(cause.into());
        self.producers.fail(written, if possibly_stored { &in_doubt } else { &not_stored });
        self.producers.fail(unwritten, &not_stored);
    }
}
