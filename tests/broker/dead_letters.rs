//! A message that keeps failing becomes a dead letter, and no other does.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use geminga_protocol::proto::{self, KeyValue, subscribe::Kind};
use serde_json::{Value, json};

use crate::support::{Broker, Client, Frames, Wire, assert_says, batch, chunk, eventually, numbers};

const POISON: &str = "500";
const RULES: &str = "maxRedeliverCount=2&negativeAckRedeliveryDelay=0";

/// Its topic must have no other dead letters to come.
async fn dead_letters(client: &Client, topic: &str) -> Vec<Value> {
    let count = client.backlog(&format!("{topic}-s-DLQ"), "s").await;
    client.reader(&format!("{topic}-s-DLQ?messageId=earliest")).await.consume(count as usize).await
}

/// Works through its messages in order, drops its connection at the poison, and starts again.
async fn crash_until_done(client: &Client, topic: &str, kind: &str) {
    let (mut done, mut crashes) = (BTreeSet::new(), 0);
    let work = async {
        loop {
            let mut consumer = client.consumer(&format!("{topic}/s?subscriptionType={kind}&{RULES}")).await;
            loop {
                let message = consumer.next().await;
                if message["payload"] == POISON {
                    break;
                }
                done.insert(Frames::payload(&message));
                consumer.acknowledge(&message);
            }
            crashes += 1;
        }
    };
    tokio::select! {
        () = work => {}
        () = client.until_backlog_is(topic, "s", 0) => {}
    }
    assert_eq!(done.len(), 999, "{kind}");
    assert!((3..=6).contains(&crashes), "{crashes} crashes on {kind}");
    assert_eq!(Vec::from_iter(dead_letters(client, topic).await.iter().map(Frames::payload)), [POISON], "{kind}");
}

#[tokio::test]
async fn of_a_thousand_the_one_that_crashes_its_consumers_is_the_only_dead_letter() {
    let broker = Broker::start(&[]).await;
    for kind in ["Exclusive", "Failover", "Shared", "Key_Shared"] {
        let (parted, batched) = (format!("{kind}-parted"), format!("{kind}-batched"));
        broker.topic("PUT", &format!("{parted}/partitions"), json!(3)).await;
        for topic in [kind, &parted, &batched] {
            broker.topic("PUT", &format!("{topic}/subscription/s"), Value::Null).await;
        }
        let payloads = numbers(0..1000);
        for topic in [kind, &parted] {
            broker.producer(topic).await.publish(payloads.iter().map(|it| json!({"payload": it, "key": it}))).await;
        }
        let batches = payloads.chunks(30).map(|texts| batch(&Vec::from_iter(texts.iter().map(String::as_str))));
        Wire::producer(&broker, &batched).await.publish(&Vec::from_iter(batches)).await;
        for topic in [kind, &parted, &batched] {
            crash_until_done(&broker, topic, kind).await;
        }
    }
}

#[tokio::test]
async fn a_binary_consumer_that_crashes_is_spared_the_poison_too() {
    let broker = Broker::start(&[]).await;
    for kind in [Kind::Exclusive, Kind::Shared] {
        let topic = kind.as_str_name();
        let ids = broker.publish(topic, &numbers(0..1000)).await;
        let rule = KeyValue { key: "geminga.maxRedeliverCount".into(), value: "2".into() };
        let subscribe =
            proto::Subscribe { kind: kind.into(), subscription_properties: vec![rule], ..Wire::subscription(topic) };
        broker.consumer(&format!("{topic}/s?pullMode=true")).await.close().await;
        let work = async {
            loop {
                let mut consumer = Wire::subscriber(&broker, subscribe.clone()).await;
                consumer.grant(2000).await;
                loop {
                    let id = consumer.delivery().await.message_id;
                    if id.entry_id == ids[500].position.entry {
                        break;
                    }
                    consumer
                        .send(
                            proto::envelope::Command::Ack(proto::Ack { message_ids: vec![id], ..Default::default() }),
                            &[],
                        )
                        .await;
                }
            }
        };
        tokio::select! {
            () = work => {}
            () = broker.until_backlog_is(topic, "s", 0) => {}
        }
        assert_eq!(Vec::from_iter(dead_letters(&broker, topic).await.iter().map(Frames::payload)), [POISON]);
    }
}

#[tokio::test]
async fn attempts_outlast_a_crash_and_neither_a_close_nor_a_move_is_one() {
    let mut broker = Broker::start(&[]).await;
    let target = format!("t/s?subscriptionType=Shared&{RULES}");
    broker.consumer(&target).await.close().await;
    let frame = json!({"payload": "bad", "key": "k", "properties": {"region": "eu"}});
    let id = broker.producer("t").await.publish([frame]).await[0];
    for attempt in 0..3 {
        for _ in 0..4 {
            let mut consumer = broker.consumer("t/s?subscriptionType=Shared").await;
            assert_eq!(consumer.next().await["redeliveryCount"], attempt);
            broker.topic("PUT", "t/unload", Value::Null).await;
            consumer.close().await;
        }
        let mut consumer = broker.consumer("t/s?subscriptionType=Shared").await;
        let message = consumer.next().await;
        consumer.reject(&message);
        consumer.close().await;
        if attempt < 2 {
            // Its answer shows that all before it is saved.
            broker.topic("PUT", &format!("t/subscription/other{attempt}"), Value::Null).await;
            broker.crash_and_start().await;
        }
    }
    broker.until_backlog_is("t", "s", 0).await;
    broker.crash_and_start().await;
    let [letter] = &dead_letters(&broker, "t").await[..] else { panic!("there is not one dead letter") };
    let properties = json!({
        "region": "eu", "REAL_TOPIC": "persistent://public/default/t", "REAL_SUBSCRIPTION": "s",
        "ORIGIN_MESSAGE_ID": id.to_numbers(), "geminga.deliveries": "3",
    });
    assert_eq!((&letter["payload"], &letter["key"], &letter["properties"]), (&json!("bad"), &json!("k"), &properties));
}

async fn reject_until_dead(consumer: &mut Frames) {
    for _ in 0..3 {
        let message = consumer.next().await;
        consumer.reject(&message);
    }
    assert!(consumer.settle().await.is_empty());
}

#[tokio::test]
async fn the_original_stays_until_its_dead_letter_is_stored() {
    let broker = Broker::start(&[]).await;
    broker.topic("PUT", "t-s-DLQ", Value::Null).await;
    assert_eq!(broker.plain("PUT", "t-s-DLQ/pause", json!({"writes": true})).await.0, 204);
    let mut consumer = broker.consumer(&format!("t/s?{RULES}")).await;
    broker.publish("t", &["bad"]).await;
    reject_until_dead(&mut consumer).await;
    eventually("the cause", async || broker.subscription_stats("t", "s").await["deadLetterError"].is_string()).await;
    broker.publish("t", &["good"]).await;
    assert_eq!(consumer.drain(1).await, ["good"]);
    broker.topic("PUT", "t/unload", Value::Null).await;
    assert!(consumer.settle().await.is_empty());
    assert_eq!(broker.backlog("t", "s").await, 1);

    assert_eq!(broker.plain("DELETE", "t-s-DLQ/pause", Value::Null).await.0, 204);
    broker.until_backlog_is("t", "s", 0).await;
    assert_eq!(dead_letters(&broker, "t").await.len(), 1);
}

#[tokio::test]
async fn a_replay_reaches_only_its_subscription_and_keeps_chunks_together() {
    let broker = Broker::start(&[]).await;
    broker.topic("PUT", "t/partitions", json!(2)).await;
    let mut consumer = broker.consumer(&format!("t/s?subscriptionType=Shared&{RULES}")).await;
    let mut other = broker.consumer("t/other").await;
    Wire::producer(&broker, "t-partition-1").await.publish(&[chunk("m", 0), chunk("m", 1)]).await;
    assert_eq!(other.drain(1).await, ["m0m1"]);
    reject_until_dead(&mut consumer).await;
    broker.until_backlog_is("t", "s", 0).await;
    broker.publish("t-s-DLQ", &["no dead letter"]).await;

    for replayed in [1, 0] {
        let answer = broker.plain("POST", "t/subscriptions/s/replay", Value::Null).await;
        assert_eq!(answer, (200, json!({"replayed": replayed, "left": 1})));
    }
    let message = consumer.consume(1).await.remove(0);
    assert_says(&message["topic"], "t-partition-1");
    assert_eq!(
        [&message["payload"], &message["properties"], &message["redeliveryCount"]],
        [&json!("m0m1"), &json!({}), &json!(0)]
    );
    broker.publish("t-partition-1", &["next"]).await;
    assert_eq!(other.drain(1).await, ["next"]);
    assert!(other.settle().await.is_empty());
    assert_eq!([broker.backlog("t", "other").await, broker.backlog("t-s-DLQ", "s").await], [0, 1]);
}

#[tokio::test]
async fn each_rest_is_longer_even_across_a_move() {
    let broker = Broker::start(&[]).await;
    for kind in ["Exclusive", "Shared"] {
        let rules = "redeliveryBackoffMillis=100&redeliveryBackoffMultiplier=3&redeliveryBackoffMaxMillis=500";
        let mut consumer = broker.consumer(&format!("{kind}/s?subscriptionType={kind}&{rules}")).await;
        broker.publish(kind, &["bad"]).await;
        let mut message = consumer.next().await;
        for (failures, millis) in [(1, 100), (2, 300), (3, 500)] {
            let began = Instant::now();
            consumer.reject(&message);
            let mut early = consumer.settle().await;
            broker.topic("PUT", &format!("{kind}/unload"), Value::Null).await;
            message = match early.pop() {
                Some(message) => message,
                None => consumer.next().await,
            };
            assert!(began.elapsed() >= Duration::from_millis(millis), "{kind}");
            assert_eq!(message["redeliveryCount"], failures, "{kind}");
        }
    }
}

#[tokio::test]
async fn rules_that_cannot_hold_are_refused_with_their_cause() {
    let broker = Broker::start(&[]).await;
    for (query, status, cause) in [
        ("maxRedeliverCount=-1", 400, "maxRedeliverCount must be a number"),
        ("deadLetterTopic=d", 400, "needs a maxRedeliverCount"),
        ("maxRedeliverCount=1&deadLetterTopic=t", 400, "its own"),
        ("maxRedeliverCount=1&deadLetterTopic=non-persistent://public/default/d", 400, "must be persistent"),
        ("maxRedeliverCount=1&deadLetterTopic=public/nowhere/d", 404, "public/nowhere"),
        ("redeliveryBackoffMultiplier=2", 400, "needs redeliveryBackoffMillis"),
        ("broadcastExpirySeconds=5", 400, "Broadcast"),
    ] {
        let refusal = broker.refusal("consumer", &format!("t/s?{query}")).await;
        assert_eq!(refusal.0, status, "{query}");
        assert_says(refusal.1, cause);
    }
    let body = json!({"ledgerId": -1, "entryId": -1, "properties": {"geminga.fitler": "a = 1"}});
    assert_eq!(broker.request("PUT", "/admin/v2/persistent/public/default/t/subscription/s", body).await.0, 400);
}

#[tokio::test]
async fn the_rest_of_a_batch_is_not_overtaken_while_its_dead_letter_waits() {
    let broker = Broker::start(&[]).await;
    broker.topic("PUT", "t-s-DLQ", Value::Null).await;
    assert_eq!(broker.plain("PUT", "t-s-DLQ/pause", Value::Null).await.0, 204);
    Wire::producer(&broker, "t").await.publish(&[batch(&["bad", "b"]), batch(&["c"])]).await;
    let mut consumer = broker.consumer(&format!("t/s?pullMode=true&{RULES}")).await;
    for _ in 0..3 {
        consumer.send(&json!({"type": "permit", "permitMessages": 1}));
        let message = consumer.next().await;
        consumer.reject(&message);
        consumer.close().await;
        consumer = broker.consumer("t/s?pullMode=true").await;
    }
    consumer.send(&json!({"type": "permit", "permitMessages": 9}));
    assert!(consumer.settle().await.is_empty());
    assert_eq!(broker.plain("DELETE", "t-s-DLQ/pause", Value::Null).await.0, 204);
    assert_eq!(consumer.payloads(2).await, ["b", "c"]);
}

#[tokio::test]
async fn a_hang_at_one_message_is_not_charged_to_others_that_came_out_of_turn() {
    let broker = Broker::start(&[]).await;
    let target = "t/s?subscriptionType=Shared&maxRedeliverCount=1";
    let mut first = broker.consumer(&format!("{target}&receiverQueueSize=3")).await;
    broker.publish("t", &numbers(0..4)).await;
    first.take(3).await;
    let mut second = broker.consumer(&format!("{target}&ackTimeoutMillis=1000")).await;
    assert_eq!(second.drain(1).await, ["3"]);
    second.settle().await;
    first.close().await;
    let work = async {
        loop {
            // It gets no further until it has been sent the message again.
            let mut is_hung = false;
            for message in second.settle().await {
                is_hung |= message["payload"] == "0";
                if !is_hung {
                    second.acknowledge(&message);
                }
            }
        }
    };
    tokio::select! {
        () = work => {}
        () = broker.until_backlog_is("t", "s", 0) => {}
    }
    assert_eq!(Vec::from_iter(dead_letters(&broker, "t").await.iter().map(Frames::payload)), ["0"]);
}

#[tokio::test]
async fn a_partition_that_takes_no_dead_letters_causes_no_copies_in_another() {
    let broker = Broker::start(&[]).await;
    broker.topic("PUT", "t-s-DLQ/partitions", json!(2)).await;
    assert_eq!(broker.plain("PUT", "t-s-DLQ-partition-0/pause", Value::Null).await.0, 204);
    let mut consumer = broker.consumer(&format!("t/s?subscriptionType=Shared&{RULES}")).await;
    broker.producer("t").await.publish(["0", "1"].map(|key| json!({"payload": key, "key": key}))).await;
    for _ in 0..3 {
        consumer.take(2).await.iter().for_each(|message| consumer.reject(message));
    }
    consumer.settle().await;
    broker.until_backlog_is("t", "s", 1).await;
    assert_eq!(broker.plain("DELETE", "t-s-DLQ-partition-0/pause", Value::Null).await.0, 204);
    broker.until_backlog_is("t", "s", 0).await;
    assert_eq!(dead_letters(&broker, "t").await.len(), 2);
}
