//! The part of a workload that uses deduplication, delays, a filter, back-off, dead letters and a broadcast at once.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use futures_util::{FutureExt, future::LocalBoxFuture};
use geminga_client::ClientError;
use geminga_protocol::Timestamp;
use serde_json::{Value, json};

use super::{Client, Frames, eventually};

const TOPIC: &str = "featured";
const DEAD_LETTERS: &str = "featured-work-DLQ";
const ROUND: u64 = 10;
/// Each is a socket's target, and whether the filter and the dead letters are its.
const CONSUMERS: [(&str, bool); 3] = [
    ("work?subscriptionType=Shared&filter=wanted=TRUE&maxRedeliverCount=3&redeliveryBackoffMillis=5", true),
    ("all?subscriptionType=Broadcast&consumerName=a", false),
    ("all?subscriptionType=Broadcast&consumerName=b", false),
];

fn is_wanted(number: u64) -> bool {
    !number.is_multiple_of(3)
}

fn is_poison(number: u64) -> bool {
    is_wanted(number) && number.is_multiple_of(7)
}

fn frame(number: u64) -> Value {
    let due = if number.is_multiple_of(5) { Timestamp::now().0 + number * 53 % 900 } else { 0 };
    json!({
        "payload": format!("{number} {due}"), "key": number % 8, "properties": {"wanted": is_wanted(number)},
        "sequenceId": number, "deliverAt": due,
    })
}

fn number_of(message: &Value) -> u64 {
    let payload = Frames::payload(message);
    let (number, due) = payload.split_once(' ').unwrap();
    assert!(Timestamp::now().0 >= due.parse().unwrap(), "{message} came early");
    number.parse().unwrap()
}

#[derive(Default)]
struct Acks {
    sent: BTreeSet<u64>,
    confirmed: HashSet<u64>,
}

#[derive(Default)]
pub(super) struct Features {
    /// All before it are confirmed. A round that is cut short is sent again whole.
    next: RefCell<u64>,
    acks: [RefCell<Acks>; CONSUMERS.len()],
}

impl Features {
    pub(super) async fn prepare(client: &Client) -> Self {
        client.topic("PUT", &format!("{TOPIC}/partitions"), json!(2)).await;
        client.topic("PUT", &format!("{TOPIC}/subscription/audit"), Value::Null).await;
        for (target, _) in CONSUMERS {
            client.consumer(&format!("{TOPIC}/{target}")).await.close().await;
        }
        Self::default()
    }

    pub(super) fn clients<'a>(&'a self, client: &'a Client) -> Vec<LocalBoxFuture<'a, Result<(), ClientError>>> {
        let consumers = (0..CONSUMERS.len()).map(|index| self.consume(client, index).boxed_local());
        consumers.chain([self.produce(client, u64::MAX).boxed_local()]).collect()
    }

    pub(super) async fn until_consumers_are_gone(&self, client: &Client) {
        for name in ["work", "all"] {
            let is_free = async || client.subscription_stats(TOPIC, name).await["consumers"] == json!([]);
            eventually("the last consumer to be gone", is_free).await;
        }
    }

    async fn produce(&self, client: &Client, rounds: u64) -> Result<(), ClientError> {
        let mut producer = client.try_open("producer", &format!("{TOPIC}?producerName=p&deduplicate=true")).await?;
        for _ in 0..rounds {
            let first = *self.next.borrow();
            // The last of the round before goes too, as a repeat.
            let numbers = first.saturating_sub(1)..first + ROUND;
            numbers.clone().for_each(|number| producer.send(&frame(number)));
            for _ in numbers {
                let receipt = producer.try_next().await?;
                assert_eq!(receipt["result"], "ok", "{receipt}");
            }
            *self.next.borrow_mut() += ROUND;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    async fn consume(&self, client: &Client, index: usize) -> Result<(), ClientError> {
        let (target, is_work) = CONSUMERS[index];
        let mut consumer = client.try_open("consumer", &format!("{TOPIC}/{target}")).await?;
        loop {
            let (frame, mut acks) = (consumer.try_next().await?, self.acks[index].borrow_mut());
            if let Some(context) = frame["context"].as_str() {
                assert_eq!(frame["result"], "ok", "{frame}");
                acks.confirmed.insert(context.parse().unwrap());
                continue;
            }
            let number = number_of(&frame);
            assert!(!acks.confirmed.contains(&number), "{number} came back to {target} after its ack was confirmed");
            if is_work && is_poison(number) {
                consumer.reject(&frame);
            } else {
                consumer.send(&json!({"messageId": frame["messageId"], "context": number}));
                acks.sent.insert(number);
            }
        }
    }

    async fn read_all(client: &Client, topic: &str, subscription: &str) -> Vec<u64> {
        let count = client.backlog(topic, subscription).await as usize;
        let messages = client.consumer(&format!("{topic}/{subscription}")).await.consume(count).await;
        let mut numbers = Vec::from_iter(messages.iter().map(number_of));
        numbers.sort_unstable();
        numbers
    }

    pub(super) async fn check(&self, client: &Client) {
        let stats = async || client.topic("GET", &format!("{TOPIC}/partitioned-stats"), Value::Null).await;
        eventually("the producer to be gone", async || stats().await["publishers"] == json!([])).await;
        self.produce(client, 2).await.unwrap();
        let consumers = (0..CONSUMERS.len()).map(|index| self.consume(client, index).boxed_local());
        tokio::select! {
            (ending, ..) = futures_util::future::select_all(consumers) => panic!("a socket ended: {ending:?}"),
            _ = async { tokio::join!(client.until_backlog_is(TOPIC, "work", 0), client.until_backlog_is(TOPIC, "all", 0)) } => {}
        }
        let end = *self.next.borrow();
        assert!(Self::read_all(client, TOPIC, "audit").await == Vec::from_iter(0..end), "not all are stored once");
        for ((target, is_work), acks) in CONSUMERS.into_iter().zip(&self.acks) {
            let expected = (0..end).filter(|number| !is_work || is_wanted(*number) && !is_poison(*number));
            let strays = &acks.borrow().sent ^ &expected.collect();
            assert!(strays.is_empty(), "{target} lacks, or should not have had, {strays:?}");
        }
        // A crash between a dead letter and the ack of its original makes a second one.
        let mut letters = Self::read_all(client, DEAD_LETTERS, "work").await;
        letters.dedup();
        assert_eq!(letters, Vec::from_iter((0..end).filter(|number| is_poison(*number))));
    }
}
