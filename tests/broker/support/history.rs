//! Puts load on a broker through its faults, records all that clients were told, and checks it at the end.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, join_all, select_all},
};
use geminga_client::{ClientError, Event, Outgoing};
use geminga_protocol::MessageId;
use serde_json::{Value, json};
use tokio::task::coop::unconstrained;

use super::{Client, eventually, features::Features, soon};

const PRODUCERS: u32 = 2;
const IN_FLIGHT: u64 = 100;

/// A producer, and its count of messages. No pair is sent twice.
type Name = (u32, u64);

fn payload((producer, number): Name) -> Vec<u8> {
    let padding = if number % 97 == 0 { 20_000 } else { number * 37 % 400 };
    format!("{producer} {number} {}", "x".repeat(padding as usize)).into_bytes()
}

fn name_of(bytes: &[u8]) -> Name {
    let mut words = str::from_utf8(bytes).unwrap().split(' ');
    let name = (words.next().unwrap().parse().unwrap(), words.next().unwrap().parse().unwrap());
    assert!(bytes == payload(name), "message {name:?} came back altered");
    name
}

#[derive(Default)]
struct History {
    sent: HashMap<u32, u64>,
    stored: HashMap<Name, MessageId>,
    refused: HashSet<Name>,
    delivered: HashMap<Name, MessageId>,
    acks_sent: Vec<Name>,
    acks_confirmed: HashSet<Name>,
    failures: BTreeSet<String>,
}

impl History {
    fn note_delivery(&mut self, name: Name, id: MessageId) {
        assert!(!self.acks_confirmed.contains(&name), "{name:?} came back after its ack was confirmed");
        assert_eq!(*self.delivered.entry(name).or_insert(id), id, "{name:?} was stored twice");
    }
}

struct Topic {
    name: &'static str,
    kind: &'static str,
    /// A second subscription keeps every message for the final check. Without it, ledgers are deleted under load.
    is_audited: bool,
    /// After every ten receipts.
    pause: Option<Duration>,
    history: RefCell<History>,
}

pub(crate) struct Workload {
    topics: [Topic; 3],
    features: Option<Features>,
}

impl Workload {
    pub(crate) async fn prepare(client: &Client) -> Self {
        let topics = [("plain", "Shared", true), ("parted", "Key_Shared", true), ("trimmed", "Exclusive", false)];
        client.topic("PUT", "parted/partitions", json!(3)).await;
        for (name, _, is_audited) in topics {
            for subscription in ["work"].into_iter().chain(is_audited.then_some("audit")) {
                client.topic("PUT", &format!("{name}/subscription/{subscription}"), Value::Null).await;
            }
        }
        let topics = topics.map(|(name, kind, is_audited)| Topic {
            name,
            kind,
            is_audited,
            pause: None,
            history: RefCell::default(),
        });
        Self { topics, features: Some(Features::prepare(client).await) }
    }

    /// For faults that may fail a publish, which the features' clients do not expect.
    pub(crate) fn without_features(self) -> Self {
        Self { features: None, ..self }
    }

    /// Keeps the history of a long test short enough to check.
    pub(crate) fn gentle(self) -> Self {
        self.pausing(Duration::from_millis(50))
    }

    pub(crate) fn pausing(self, pause: Duration) -> Self {
        Self { topics: self.topics.map(|topic| Topic { pause: Some(pause), ..topic }), ..self }
    }

    pub(crate) async fn until_consumers_are_gone(&self, client: &Client) {
        for topic in &self.topics {
            let is_free = async || client.subscription_stats(topic.name, "work").await["consumers"] == json!([]);
            eventually("the last consumer to be gone", is_free).await;
        }
        if let Some(features) = &self.features {
            features.until_consumers_are_gone(client).await;
        }
    }

    /// Runs until every socket has ended. Drop it to end them.
    pub(crate) async fn run(&self, client: &Client) {
        join_all(self.clients(client)).await.into_iter().for_each(|ending| eprintln!("a socket ended: {ending:?}"));
    }

    /// Runs `faults` under load, during which no socket may close and no publish or ack may fail.
    pub(crate) async fn run_unharmed(&self, client: &Client, faults: impl Future<Output = ()>) {
        let failures = || Vec::from_iter(self.topics.iter().flat_map(|topic| topic.history.borrow().failures.clone()));
        let before = failures();
        tokio::select! {
            (ending, ..) = select_all(self.clients(client)) => panic!("a socket ended: {ending:?}"),
            () = faults => assert_eq!(failures(), before),
        }
    }

    /// They share one task, whose budget the first few would otherwise use up at every turn.
    fn clients<'a>(&'a self, client: &'a Client) -> Vec<LocalBoxFuture<'a, Result<(), ClientError>>> {
        let of_topic = |topic: &'a Topic| {
            (0..PRODUCERS)
                .map(|index| unconstrained(topic.produce(client, index)).boxed_local())
                .chain([unconstrained(topic.consume(client)).boxed_local()])
        };
        let featured = self.features.iter().flat_map(|it| it.clients(client)).map(|it| unconstrained(it).boxed_local());
        self.topics.iter().flat_map(of_topic).chain(featured).collect()
    }

    /// The fewest publishes, or acks, that any topic has had confirmed.
    fn progress(&self) -> [usize; 2] {
        let least =
            |count: fn(&History) -> usize| self.topics.iter().map(|it| count(&it.history.borrow())).min().unwrap();
        [least(|history| history.stored.len()), least(|history| history.acks_confirmed.len())]
    }

    pub(crate) async fn until_more_is_confirmed(&self, count: usize) {
        let before = self.progress();
        let has_more = async || self.progress().iter().zip(before).all(|(now, before)| *now >= before + count);
        eventually("publishes and acks to be confirmed on every topic", has_more).await;
    }

    pub(crate) async fn check(&self, client: &Client) {
        self.until_consumers_are_gone(client).await;
        for topic in &self.topics {
            topic.check(client).await;
        }
        if let Some(features) = &self.features {
            features.check(client).await;
        }
    }
}

impl Topic {
    async fn produce(&self, client: &Client, index: u32) -> Result<(), ClientError> {
        let mut producer = client.endpoint.producer(&self.name.parse().unwrap(), &[]).await?;
        let (first, key) = (self.history.borrow().sent.get(&index).copied().unwrap_or(0), index.to_string());
        loop {
            while producer.unanswered() < IN_FLIGHT {
                let payload = payload((index, first + producer.sent()));
                producer.push(Outgoing { payload: &payload, key: Some(&key), ..Outgoing::default() });
                self.history.borrow_mut().sent.insert(index, first + producer.sent());
            }
            let receipt = producer.next().await?;
            if let Some(pause) = self.pause.filter(|_| receipt.number.is_multiple_of(10)) {
                tokio::time::sleep(pause).await;
            }
            let (name, mut history) = ((index, first + receipt.number), self.history.borrow_mut());
            match receipt.outcome {
                Ok(id) => assert_eq!(history.stored.insert(name, id), None),
                Err(reason) => {
                    history.refused.extend(reason.starts_with("not stored").then_some(name));
                    history.failures.insert(reason);
                }
            }
        }
    }

    /// Leaves holes in an audited topic's cursor.
    async fn consume(&self, client: &Client) -> Result<(), ClientError> {
        let (topic, query) = (self.name.parse().unwrap(), [("subscriptionType", self.kind), ("pullMode", "true")]);
        let mut consumer = client.endpoint.consumer(&topic, &"work".parse().unwrap(), &query).await?;
        consumer.permit(500);
        loop {
            let event = consumer.next().await?;
            let mut history = self.history.borrow_mut();
            match event {
                Event::Message(message) => {
                    let name = name_of(&message.payload);
                    history.note_delivery(name, message.id);
                    consumer.permit(1);
                    if !self.is_audited || !name.1.is_multiple_of(29) {
                        consumer.acknowledge(message.id, Some(history.acks_sent.len() as u64));
                        history.acks_sent.push(name);
                    }
                }
                Event::Answer { receipt: Some(number), result: Ok(()) } => {
                    let name = history.acks_sent[number as usize];
                    history.acks_confirmed.insert(name);
                }
                Event::Answer { result: Err(reason), .. } if reason.contains("could not be saved") => {
                    _ = history.failures.insert(reason)
                }
                other => panic!("unexpected {other:?}"),
            }
        }
    }

    async fn read_backlog(&self, client: &Client, subscription: &str) -> Vec<(Name, MessageId)> {
        let count = client.backlog(self.name, subscription).await;
        let (topic, name) = (self.name.parse().unwrap(), subscription.parse().unwrap());
        let mut consumer = client.endpoint.consumer(&topic, &name, &[("pullMode", "true")]).await.unwrap();
        consumer.permit(u32::MAX);
        let mut messages = Vec::new();
        for _ in 0..count {
            match soon("the backlog", consumer.next()).await.unwrap() {
                Event::Message(message) => messages.push((name_of(&message.payload), message.id)),
                other => panic!("unexpected {other:?}"),
            }
        }
        let mut last = BTreeMap::new();
        for ((producer, number), _) in &messages {
            assert!(
                last.insert(producer, number) < Some(number),
                "{producer} {number} is out of order, or there twice"
            );
        }
        messages
    }

    async fn check(&self, client: &Client) {
        let unacknowledged = self.read_backlog(client, "work").await;
        let audit = if self.is_audited { Some(self.read_backlog(client, "audit").await) } else { None };
        let mut history = self.history.borrow_mut();
        unacknowledged.iter().for_each(|(name, id)| history.note_delivery(*name, *id));

        let accounted_for: HashSet<_> = unacknowledged.iter().map(|(name, _)| name).chain(&history.acks_sent).collect();
        for (name, id) in &history.stored {
            assert!(accounted_for.contains(name), "{name:?} of {} is lost", self.name);
            assert_eq!(history.delivered[name], *id, "{name:?} is not where its receipt said");
        }
        for name in &history.refused {
            assert!(!history.delivered.contains_key(name), "{name:?} was refused as not stored, yet delivered");
        }
        if let Some(audit) = audit {
            assert!(HashMap::from_iter(audit) == history.delivered, "the subscriptions of {} differ", self.name);
        }
    }
}
