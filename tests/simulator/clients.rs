//! Producers and consumers, and the record of all that they were told.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use geminga_protocol::{MessageId, Position, SubscriptionType, TopicName, proto::MessageMetadata, stats::Client};
use geminga_routing::{Consumer, ConsumerOptions, MessageConsumer, Pacing, Producer, ProducerOptions, Router};
use geminga_rpc::{AckError, ConsumerSpec, ProducerSpec, PublishError, StartPosition, TopicReply, TopicRequest};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::cluster::{Cluster, Process};

/// A producer, and its count of messages.
pub(crate) type Name = (u64, u64);

#[derive(Debug, Default, Clone, PartialEq)]
pub(crate) struct History {
    pub(crate) receipts: BTreeMap<Name, Result<Position, PublishError>>,
    pub(crate) delivered: BTreeSet<Name>,
    pub(crate) deliveries: usize,
    pub(crate) faults: Vec<String>,
    /// From receipts and deliveries alike.
    positions: BTreeMap<Name, Position>,
    names: BTreeMap<Position, Name>,
    confirmed_acks: BTreeSet<Name>,
    /// Of the producers that are running.
    unanswered: BTreeMap<u64, usize>,
    pub(crate) is_ending: bool,
}

impl History {
    fn note_position(&mut self, name: Name, position: Position) {
        if *self.positions.entry(name).or_insert(position) != position {
            self.faults.push(format!("{name:?} was stored twice, at {} and {position}", self.positions[&name]));
        }
        if *self.names.entry(position).or_insert(name) != name {
            self.faults.push(format!("{position} was both {:?} and {name:?}", self.names[&position]));
        }
    }

    pub(crate) fn is_all_answered(&self) -> bool {
        self.unanswered.values().all(|count| *count == 0)
    }

    pub(crate) fn undelivered(&self) -> Vec<Name> {
        self.receipts.iter().filter(|(name, it)| it.is_ok() && !self.delivered.contains(name)).map(|it| *it.0).collect()
    }

    pub(crate) fn check(&self) {
        assert_eq!(self.faults, [""; 0]);
        assert_eq!(self.undelivered(), [], "acknowledged messages are lost");
        for (name, receipt) in &self.receipts {
            assert!(
                !matches!(receipt, Err(PublishError::NotStored(_))) || !self.delivered.contains(name),
                "{name:?} was stored after all"
            );
        }
        for (one, next) in self.positions.iter().zip(self.positions.iter().skip(1)) {
            assert!(one.0.0 != next.0.0 || one.1 < next.1, "{one:?} and {next:?} are out of order");
        }
    }
}

/// A topic with one subscription.
#[derive(Clone)]
pub(crate) struct Topic {
    pub(crate) name: TopicName,
    pub(crate) kind: SubscriptionType,
    pub(crate) history: Arc<Mutex<History>>,
}

/// A producer whose gateway has died will get no more answers.
struct Running(Topic, u64);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.history.lock().unanswered.remove(&self.1);
    }
}

impl Topic {
    pub(crate) fn new(name: &str, kind: SubscriptionType) -> Self {
        Self { name: name.parse().unwrap(), kind, history: Arc::default() }
    }

    pub(crate) fn start_producer(&self, cluster: &Arc<Cluster>, process: &Process, router: &Router, count: u64) {
        process.spawn(self.clone().produce(cluster.clone(), router.clone(), count));
    }

    pub(crate) fn start_consumer(&self, cluster: &Arc<Cluster>, process: &Process, router: &Router) {
        process.spawn(self.clone().consume(cluster.clone(), router.clone()));
    }

    /// Sends `count` messages, or fewer if the run ends first.
    async fn produce(self, cluster: Arc<Cluster>, router: Router, count: u64) {
        let (world, id) = (&cluster.world, cluster.world.new_host() as u64);
        let send_timeout = world.choose(&[None, None, Some(Duration::from_secs(2))]);
        let options = ProducerOptions {
            send_timeout,
            ..ProducerOptions::new(ProducerSpec::shared(id.to_string(), Client::default()))
        };
        let mut producer = loop {
            match Producer::open(&router, &self.name, options.clone()).await {
                Ok(producer) => break producer,
                Err(_) => world.pause(50..200).await,
            }
        };
        let (_running, mut sent, mut next_send) = (Running(self.clone(), id), 0, Instant::now());
        loop {
            let is_sending = sent < count && !self.history.lock().is_ending;
            if is_sending && Instant::now() >= next_send {
                for _ in 0..world.choose(&[1, 1, 1, 2, 5]).min(count - sent) {
                    let metadata =
                        MessageMetadata { partition_key: Some((sent % 5).to_string()), ..MessageMetadata::default() };
                    producer.push(0, &metadata, format!("{id} {sent}").as_bytes(), (id, sent));
                    *self.history.lock().unanswered.entry(id).or_default() += 1;
                    sent += 1;
                }
                next_send = Instant::now() + Duration::from_millis(world.choose(&[1, 20, 100, 300, 700]));
            }
            producer.flush().await;
            let waited =
                if is_sending { timeout_at(next_send, producer.wait()).await } else { Ok(producer.wait().await) };
            let mut history = self.history.lock();
            if let Ok(Err(error)) = waited {
                return history.faults.push(format!("a producer was closed: {error}"));
            }
            while let Some(receipt) = producer.next_receipt() {
                for (index, name) in (0..).zip(receipt.tags) {
                    let outcome = receipt.outcome.clone().map(|first| first.position.advanced(index));
                    outcome.iter().for_each(|position| history.note_position(name, *position));
                    history.receipts.insert(name, outcome);
                    *history.unanswered.entry(id).or_default() -= 1;
                }
            }
        }
    }

    /// Holds messages for a while. It never acknowledges again what was confirmed, so if that was forgotten, the
    /// backlog never empties.
    async fn consume(self, cluster: Arc<Cluster>, router: Router) {
        let (world, subscription, name) =
            (&cluster.world, "work".parse().unwrap(), cluster.world.new_host().to_string());
        let spec = ConsumerSpec {
            start: StartPosition::Earliest,
            ..ConsumerSpec::new(subscription, self.kind, name, Client::default())
        };
        let options =
            ConsumerOptions { nack_delay: Duration::from_millis(50), ..ConsumerOptions::new(spec, Pacing::Permits) };
        let mut consumer = loop {
            match Consumer::<(Name, MessageId)>::open(&router, &self.name, options.clone()).await {
                Ok(entries) => break MessageConsumer::new(entries, None),
                Err(_) => world.pause(50..200).await,
            }
        };
        consumer.entries.grant(u32::MAX);
        let (mut held, mut next_ack) = (Vec::new(), Instant::now());
        loop {
            consumer.entries.flush().await;
            let waited =
                if held.is_empty() { Ok(consumer.wait().await) } else { timeout_at(next_ack, consumer.wait()).await };
            let mut history = self.history.lock();
            if let Ok(Err(error)) = waited {
                return history.faults.push(format!("a consumer was closed: {error}"));
            }
            while let Some(answer) = consumer.entries.next_answer() {
                match (answer.result.map_err(|refusal| refusal.cause), answer.tag) {
                    (Ok(()), tag) => history.confirmed_acks.extend(tag.map(|(name, _)| name)),
                    (Err(AckError::NotSaved(_)), tag) => held.extend(tag),
                    // Another consumer has had it too, and its ledger is gone.
                    (Err(_), _) => {}
                }
            }
            while let Some(message) = consumer.next_message() {
                let Ok((_, payload)) = message.content else {
                    return history.faults.push(format!("{} is damaged", message.id.position));
                };
                let (producer, number) = str::from_utf8(&payload).unwrap().split_once(' ').unwrap();
                let name = (producer.parse().unwrap(), number.parse().unwrap());
                history.note_position(name, message.id.position);
                history.delivered.insert(name);
                history.deliveries += 1;
                held.push((name, message.id));
            }
            if Instant::now() >= next_ack {
                for (name, id) in held.extract_if(.., |_| history.is_ending || world.pick(0..4) > 0) {
                    match world.pick(0..20) {
                        _ if history.confirmed_acks.contains(&name) => {}
                        0 if world.is_unlucky(1.0) => consumer.reject(id, None),
                        ..10 => consumer.acknowledge(id, false, None),
                        _ => consumer.acknowledge(id, false, Some((name, id))),
                    }
                }
                next_ack = Instant::now() + Duration::from_millis(world.pick(1..400));
            }
        }
    }

    /// Waits until every message is acknowledged, and then checks all that happened.
    pub(crate) async fn finish(&self, cluster: &Cluster, router: &Router) {
        self.history.lock().is_ending = true;
        cluster.eventually("every publish to be answered", || self.history.lock().is_all_answered()).await;
        for attempt in 0.. {
            let stats = router.request(&self.name, TopicRequest::Stats).await;
            let is_drained = matches!(&stats, Ok(TopicReply::Stats(it)) if it.subscriptions.get("work").is_some_and(|it| it.msg_backlog == 0));
            if is_drained || !self.history.lock().faults.is_empty() {
                break;
            }
            assert!(attempt < 300, "the backlog of {} does not empty: {stats:?}", self.name);
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        self.history.lock().check();
    }
}
