//! Backlog quotas.

use std::time::{Duration, Instant};

use geminga_protocol::proto::{ErrorCode, envelope::Command, open_producer::Access};
use serde_json::{Value, json};

use crate::support::{Broker, Frames, Wire, assert_says, eventually, kilobytes, single};

async fn broker_with(kind: &str, quota: Value) -> Broker {
    let broker = Broker::start(&[]).await;
    broker.subscribe("orders", "work").await;
    broker.topic("POST", &format!("orders/backlogQuota?backlogQuotaType={kind}"), quota).await;
    broker
}

/// Takes a quota of 2,500 bytes past its limit.
async fn fill(producer: &mut Frames) {
    for payload in kilobytes(0..3) {
        producer.publish([json!({"payload": payload})]).await;
    }
}

async fn binary_refusal(broker: &Broker) -> ErrorCode {
    match Wire::try_producer(broker, "orders", Access::Shared, None).await.1 {
        Command::Failure(failure) => failure.code(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn held_publishes_wait_in_order_and_go_on_when_the_backlog_drops() {
    let broker =
        broker_with("destination_storage", json!({"limitSize": 2500, "policy": "producer_request_hold"})).await;
    let (mut patient, mut hasty) =
        (broker.producer("orders").await, broker.producer("orders?sendTimeoutMillis=1000").await);
    let mut binary = Wire::producer(&broker, "orders").await;
    fill(&mut patient).await;
    ["a", "b", "c"].into_iter().for_each(|payload| patient.send(&json!({"payload": payload})));
    hasty.send(&json!({"payload": "given up"}));
    let (receipts, ()) = tokio::join!(patient.take(3), async {
        let refusal = hasty.next().await;
        ["not stored", "over its quota of 2500 bytes"].into_iter().for_each(|words| assert_says(&refusal, words));
        binary.send_entry(0, &single("to be sent again")).await;
        assert!(matches!(binary.next().await, Command::CloseProducer(_)));
        assert_eq!(binary_refusal(&broker).await, ErrorCode::ProducerBlocked);
        assert_eq!((broker.refusal("producer", "orders").await.0, broker.entries("orders").await), (503, 3));
        assert_says(&broker.stats("orders").await["backlogQuotaError"], "over its quota");
        let mut consumer = broker.consumer("orders/work").await;
        assert_eq!(consumer.drain(6).await[3..], ["a", "b", "c"]);
        assert_eq!(consumer.settled().await, [""; 0]);
    });
    assert!(receipts.iter().all(|receipt| receipt["result"] == "ok"), "{receipts:?}");
}

#[tokio::test]
async fn refusals_end_with_the_ack_that_makes_room_though_an_older_message_is_left() {
    let mut broker =
        broker_with("destination_storage", json!({"limitSize": 2500, "policy": "producer_exception"})).await;
    let mut producer = broker.producer("orders").await;
    fill(&mut producer).await;
    producer.send(&json!({"payload": "refused"}));
    assert_says(
        producer.next().await,
        "not stored: the backlog of persistent://public/default/orders is over its quota",
    );
    broker.crash_and_start().await;
    assert_eq!(binary_refusal(&broker).await, ErrorCode::ProducerRefused);

    let mut consumer = broker.consumer("orders/work").await;
    let last = consumer.take(3).await.pop().unwrap();
    consumer.acknowledge(&last);
    consumer.settle().await;
    broker.publish("orders", &["taken"]).await;
    assert_eq!(consumer.payloads(1).await, ["taken"]);
}

#[tokio::test]
async fn an_age_quota_fires_on_a_silent_topic_but_not_for_what_is_not_yet_due() {
    let broker = broker_with("message_age", json!({"limitTime": 1, "policy": "producer_exception"})).await;
    let (mut producer, began) = (broker.producer("orders").await, Instant::now());
    producer.publish([json!({"payload": "later", "deliverAfterMs": 3_600_000}), json!({"payload": "now"})]).await;
    eventually("the quota", async || !broker.stats("orders").await["backlogQuotaError"].is_null()).await;
    assert!(began.elapsed() >= Duration::from_secs(1));
    producer.send(&json!({"payload": "refused"}));
    assert_says(producer.next().await, "older than its quota of 1 s");

    let mut consumer = broker.consumer("orders/work").await;
    assert_eq!(consumer.drain(1).await, ["now"]);
    consumer.settle().await;
    producer.publish([json!({"payload": "taken"})]).await;
}

#[tokio::test]
async fn eviction_takes_the_oldest_by_size_and_by_age() {
    let quota = json!({"limitSize": 20_000, "limitTime": 1, "policy": "consumer_backlog_eviction"});
    let (broker, payloads) = (broker_with("destination_storage", quota.clone()).await, kilobytes(0..100));
    broker.publish_singly("orders", &payloads).await;
    let stats = broker.subscription_stats("orders", "work").await;
    let left = stats["msgBacklog"].as_u64().unwrap() as usize;
    assert!((15..20).contains(&left) && stats["totalMsgEvicted"] == 100 - left, "{stats}");
    assert_eq!(broker.consumer("orders/work").await.payloads(left).await, payloads[100 - left..]);

    broker.policy("POST", "backlogQuota?backlogQuotaType=message_age", quota).await;
    broker.until_backlog_is("orders", "work", 0).await;
}
