//! A non-persistent topic stores nothing, and counts what it drops.

use serde_json::{Value, json};

use crate::support::{Broker, Client, Frames, assert_says, eventually, numbers};

const TOPIC: &str = "non-persistent/public/default/t";

async fn open(client: &Client, role: &str, rest: &str) -> Frames {
    Frames(client.endpoint.socket(&format!("/ws/v2/{role}/{TOPIC}{rest}&payloadEncoding=text")).await.unwrap())
}

fn frames(payloads: &[String]) -> impl Iterator<Item = Value> {
    payloads.iter().map(|payload| json!({"payload": payload, "key": payload}))
}

#[tokio::test]
async fn it_reaches_those_who_are_there_and_no_disk() {
    let mut broker = Broker::start(&[]).await;
    let mut producer = open(&broker, "producer", "?").await;
    producer.publish(frames(&numbers(0..5))).await;
    let mut consumers = vec![open(&broker, "reader", "?").await];
    for kind in ["Exclusive", "Failover", "Shared", "Key_Shared", "Broadcast"] {
        consumers.push(open(&broker, "consumer", &format!("/{kind}?subscriptionType={kind}")).await);
    }
    producer.publish(frames(&numbers(5..50))).await;
    for consumer in &mut consumers {
        assert_eq!(consumer.drain(45).await, numbers(5..50));
    }
    let stats = broker.admin("GET", &format!("{TOPIC}/stats"), Value::Null).await;
    assert_eq!([&stats["msgInCounter"], &stats["msgDropCounter"]], [50, 5]);
    assert_eq!(broker.request("GET", "/api/v1/storage", Value::Null).await.1["nodes"][0]["storedBytes"], 0);

    assert_eq!(
        broker.admin("GET", "non-persistent/public/default", Value::Null).await,
        json!(["non-persistent://public/default/t"])
    );
    assert_eq!(broker.admin("GET", "persistent/public/default", Value::Null).await, json!([]));
    broker.crash_and_start().await;
    assert_eq!(broker.admin("GET", &format!("{TOPIC}/subscriptions"), Value::Null).await, json!([]));
    broker.admin("DELETE", TOPIC, Value::Null).await;
}

#[tokio::test]
async fn a_slow_consumer_loses_a_counted_number_and_holds_nobody_up() {
    let broker = Broker::start(&[]).await;
    let (mut slow, mut quick) =
        (open(&broker, "consumer", "/slow?pullMode=true").await, open(&broker, "consumer", "/quick?").await);
    let mut producer = open(&broker, "producer", "?").await;
    for _ in 0..60 {
        producer.publish([json!({"payload": "x".repeat(100_000)})]).await;
        quick.consume(1).await;
    }
    let stats = broker.admin("GET", &format!("{TOPIC}/stats"), Value::Null).await;
    let dropped = stats["subscriptions"]["slow"]["msgDropCounter"].as_u64().unwrap();
    assert!(dropped > 0 && stats["msgDropCounter"] == dropped, "{stats}");
    slow.send(&json!({"type": "permit", "permitMessages": 100}));
    slow.consume(60 - dropped as usize).await;
    assert!(slow.settle().await.is_empty());
}

#[tokio::test]
async fn its_partitions_flow_again_after_a_move() {
    let broker = Broker::start(&[]).await;
    broker.admin("PUT", &format!("{TOPIC}/partitions"), json!(3)).await;
    let (mut producer, mut consumer) = (open(&broker, "producer", "?").await, open(&broker, "consumer", "/s?").await);
    for round in 0..3 {
        let stats = async || broker.admin("GET", &format!("{TOPIC}/partitioned-stats"), Value::Null).await;
        eventually("the consumer", async || stats().await["subscriptions"]["s"]["consumers"][2].is_object()).await;
        let sent = numbers(round * 10 + 10..round * 10 + 20);
        producer.publish(frames(&sent)).await;
        let mut received = consumer.payloads(10).await;
        received.sort();
        assert_eq!(received, sent);
        broker.admin("PUT", &format!("{TOPIC}/unload"), Value::Null).await;
    }
}

#[tokio::test]
async fn what_needs_storage_is_refused() {
    let broker = Broker::start(&[]).await;
    let mut producer = open(&broker, "producer", "?").await;
    producer.send(&json!({"payload": "", "deliverAfterMs": 100}));
    assert_says(&producer.next().await["errorMsg"], "cannot delay");
    for target in
        [format!("producer/{TOPIC}?producerName=p&deduplicate=true"), format!("consumer/{TOPIC}/s?maxRedeliverCount=1")]
    {
        assert_says(broker.endpoint.socket(&format!("/ws/v2/{target}")).await.map(drop).unwrap_err(), "non-persistent");
    }
    for (method, path) in [
        ("PUT", format!("/admin/v2/{TOPIC}/subscription/s")),
        ("POST", format!("/admin/v2/{TOPIC}/terminate")),
        ("POST", format!("/api/v1/topics/{TOPIC}/subscriptions/s/receive")),
    ] {
        assert_eq!(broker.request(method, &path, Value::Null).await.0, 405, "{path}");
    }
}
