//! A delayed message is never early, needs no other traffic to arrive, and can be cancelled.

use std::time::Duration;

use geminga_protocol::{MessageId, Timestamp};
use serde_json::{Value, json};

use crate::support::{Broker, Client, Frames, assert_says, eventually};

const YEAR: u64 = 366 * 24 * 3_600_000;
const TYPES: [&str; 5] = ["Exclusive", "Failover", "Shared", "Key_Shared", "Broadcast"];

/// Its payload is the time that it is due.
fn due_in(millis: u64) -> Value {
    let due = Timestamp::now().0 + millis;
    json!({"payload": due.to_string(), "deliverAt": due})
}

async fn take_on_time(consumer: &mut Frames, count: usize) -> Vec<u64> {
    let mut times = Vec::new();
    while times.len() < count {
        let due = consumer.drain(1).await[0].parse().unwrap();
        assert!(Timestamp::now().0 >= due, "a message that is due at {due} came early");
        times.push(due);
    }
    times
}

async fn cancel(client: &Client, topic: &str, id: MessageId) -> (u16, Value) {
    client.plain("DELETE", &format!("{topic}/messages/{id}"), Value::Null).await
}

#[tokio::test]
async fn on_every_type_it_is_never_early_and_comes_on_a_silent_topic() {
    let broker = Broker::start(&[]).await;
    broker.topic("PUT", "t/partitions", json!(2)).await;
    let mut consumers = vec![broker.reader("t").await];
    for kind in TYPES {
        consumers.push(broker.consumer(&format!("t/{kind}?subscriptionType={kind}&consumerName=c")).await);
    }
    let mut producer = broker.producer("t?messageRoutingMode=RoundRobinPartition").await;
    // Each that is due sooner than the last replaces a timer.
    producer.publish([YEAR, 3 * YEAR].into_iter().chain((1..=40).rev().map(|step| step * 23)).map(due_in)).await;
    futures_util::future::join_all(consumers.iter_mut().map(|consumer| take_on_time(consumer, 40))).await;
    producer.publish([json!({"payload": "undelayed"})]).await;
    for consumer in &mut consumers {
        assert_eq!(consumer.drain(1).await, ["undelayed"]);
    }
    for consumer in consumers {
        consumer.close().await;
    }
    for kind in TYPES {
        broker.until_backlog_is("t", kind, 2).await;
        assert_eq!(broker.subscription_stats("t", kind).await["msgDelayed"], 2, "{kind}");
    }
}

#[tokio::test]
async fn a_delay_counts_from_the_publish_on_each_route() {
    let broker = Broker::start(&[]).await;
    let (mut consumer, began) = (broker.consumer("t/s").await, std::time::Instant::now());
    broker.producer("t").await.publish([json!({"payload": "socket", "deliverAfterMs": 400})]).await;
    assert_eq!(broker.plain("POST", "t/messages?deliverAfterMs=400", json!(1)).await.0, 200);
    let request = json!({"messages": [{"payload": "rest", "deliverAfterMs": 400}]});
    assert_eq!(broker.request("POST", "/topics/persistent/public/default/t", request).await.0, 200);
    assert_eq!(consumer.drain(1).await, ["socket"]);
    assert!(began.elapsed() >= Duration::from_millis(400));
    assert_eq!(consumer.drain(2).await, ["1", "rest"]);
}

#[tokio::test]
async fn an_index_too_large_for_memory_goes_to_storage_and_outlasts_crashes_and_moves() {
    const COUNT: u64 = 100_000;
    let mut broker = Broker::start(&["--ledger-size=1MiB"]).await;
    broker.topic("PUT", "t/subscription/s", Value::Null).await;
    let mut producer = broker.producer("t").await;
    for _ in 0..COUNT / 5000 {
        producer.publish((0..5000).map(|n| due_in(if n % 500 == 0 { 4000 + n } else { YEAR + n }))).await;
    }
    for round in 0..3 {
        match round {
            1 => _ = broker.topic("PUT", "t/unload", Value::Null).await,
            _ => broker.crash_and_start().await,
        }
        assert_eq!(broker.backlog("t", "s").await, COUNT);
    }
    let (mut consumer, soon) = (broker.consumer("t/s?subscriptionType=Shared").await, COUNT / 500);
    take_on_time(&mut consumer, soon as usize).await;
    assert!(consumer.settle().await.is_empty());
    assert_eq!(broker.subscription_stats("t", "s").await["msgDelayed"], COUNT - soon);
}

#[tokio::test]
async fn a_cumulative_ack_covers_no_message_that_has_not_been_given() {
    let mut broker = Broker::start(&[]).await;
    let mut consumer = broker.consumer("t/s?pullMode=true").await;
    let [far, near] = [due_in(YEAR), due_in(700)];
    broker.producer("t").await.publish([far, near, json!({"payload": "now"})]).await;
    consumer.send(&json!({"type": "permit", "permitMessages": 1}));
    let first = consumer.next().await;
    eventually("one to be due", async || broker.subscription_stats("t", "s").await["msgDelayed"] == 1).await;
    consumer.send(&json!({"type": "cumulativeAcknowledge", "messageId": first["messageId"], "context": "c"}));
    assert_eq!(consumer.next().await["result"], "ok");
    broker.crash_and_start().await;
    assert_eq!(broker.backlog("t", "s").await, 2);

    let mut consumer = broker.consumer("t/s").await;
    let second = consumer.next().await;
    assert_ne!(first["messageId"], second["messageId"]);
    let ids = broker.publish("t", &["last"]).await;
    assert_eq!(consumer.payloads(1).await, ["last"]);
    consumer.send(&json!({"type": "cumulativeAcknowledge", "messageId": ids[0].to_string(), "context": "c"}));
    assert_eq!(consumer.next().await["result"], "ok");
    broker.until_backlog_is("t", "s", 1).await;
}

#[tokio::test]
async fn a_cancelled_message_reaches_no_subscription_old_or_new() {
    let mut broker = Broker::start(&[]).await;
    broker.topic("PUT", "t/partitions", json!(2)).await;
    broker.topic("PUT", "t/subscription/old", Value::Null).await;
    // A fixed time might have passed when the gateway reads it.
    let soon = json!({"payload": "0", "deliverAfterMs": 50});
    let frames = [due_in(YEAR), due_in(YEAR), soon, json!({"payload": "0"})];
    let ids = broker.producer("t").await.publish(frames).await;
    assert_eq!(cancel(&broker, "t", ids[0]).await.0, 204);
    broker.crash_and_start().await;
    assert_eq!(cancel(&broker, "t", ids[0]).await.0, 204, "a repeat does no harm");

    take_on_time(&mut broker.reader("t?messageId=earliest").await, 2).await;
    for (id, cause) in [(ids[2], "was due at"), (ids[3], "was not delayed")] {
        let (status, answer) = cancel(&broker, "t", id).await;
        assert_eq!(status, 409);
        assert_says(answer, cause);
    }
    let unknown = MessageId { position: ids[0].position.advanced(9), ..ids[0] };
    assert_eq!(cancel(&broker, "t", unknown).await.0, 404);
    broker.consumer("t/new").await.close().await;
    broker.topic("POST", "t/subscription/old/resetcursor/0", Value::Null).await;
    assert_eq!([broker.backlog("t", "old").await, broker.backlog("t", "new").await], [3, 3]);
    assert_eq!(broker.plain("DELETE", &format!("t/messages/{}", ids[1].to_numbers()), Value::Null).await.0, 204);
    assert_eq!(broker.backlog("t", "new").await, 2);
}

#[tokio::test]
async fn a_distant_message_keeps_only_its_own_ledger() {
    let broker = Broker::start(&["--ledger-size=4KiB"]).await;
    let (mut consumer, mut producer) = (broker.consumer("t/s").await, broker.producer("t").await);
    producer.publish([due_in(YEAR)]).await;
    for _ in 0..12 {
        producer.publish([json!({"payload": "x".repeat(5000)})]).await;
        consumer.consume(1).await;
    }
    consumer.settle().await;
    let ledgers =
        async || broker.topic("GET", "t/internalStats", Value::Null).await["ledgers"].as_array().unwrap().len();
    eventually("the later ledgers to go", async || ledgers().await <= 3).await;
    assert_eq!(broker.subscription_stats("t", "s").await["msgDelayed"], 1);
}

#[tokio::test]
async fn a_reader_gets_each_once_while_the_topic_moves() {
    let broker = Broker::start(&[]).await;
    let (mut reader, mut producer) = (broker.reader("t").await, broker.producer("t").await);
    let mut expected = Vec::from_iter((0..60).map(|n| due_in(n * 37 % 60 * 25)));
    producer.publish(expected.clone()).await;
    let moves = async {
        for _ in 0..40 {
            broker.topic("PUT", "t/unload", Value::Null).await;
        }
    };
    let mut times = tokio::join!(take_on_time(&mut reader, 60), moves).0;
    times.sort_unstable();
    expected.sort_by_key(|frame| frame["deliverAt"].as_u64());
    assert_eq!(json!(times), json!(Vec::from_iter(expected.iter().map(|frame| &frame["deliverAt"]))));
    producer.publish([json!({"payload": "last"})]).await;
    assert_eq!(reader.payloads(1).await, ["last"]);
}

#[tokio::test]
async fn a_consumer_that_is_not_durable_does_not_get_again_after_a_move_what_it_has_acknowledged() {
    let broker = Broker::start(&[]).await;
    let (mut consumer, mut producer) =
        (broker.consumer("t/s?subscriptionMode=NonDurable").await, broker.producer("t").await);
    producer.publish([due_in(100), due_in(150)]).await;
    take_on_time(&mut consumer, 2).await;
    consumer.settle().await;
    broker.topic("PUT", "t/unload", Value::Null).await;
    producer.publish([json!({"payload": "next"})]).await;
    assert_eq!(consumer.payloads(1).await, ["next"]);
}
