//! The time to live of unacknowledged messages.

use std::time::{Duration, Instant};

use geminga_protocol::{Timestamp, proto::MessageMetadata};
use serde_json::{Value, json};

use crate::support::{Broker, Wire, entry, eventually, numbers, until_rows};

async fn until_after(time: Timestamp) {
    eventually("the time to pass", async || Timestamp::now() > time).await;
}

#[tokio::test]
async fn it_counts_from_when_a_message_is_due_whatever_its_neighbours() {
    let mut broker = Broker::start(&[]).await;
    broker.policy("POST", "messageTTL", 1.into()).await;
    broker.subscribe("orders", "work").await;
    let (began, delays) = (Instant::now(), [0, 4000, 3_600_000, 0]);
    broker.producer("orders").await.publish(delays.map(|it| json!({"payload": "x", "deliverAfterMs": it}))).await;
    eventually("the first to expire", async || broker.backlog("orders", "work").await <= 2).await;
    broker.stop().await;
    broker.start_again().await;
    broker.until_backlog_is("orders", "work", 1).await;
    assert!(began.elapsed() >= Duration::from_secs(5));
    assert_eq!(broker.subscription_stats("orders", "work").await["msgDelayed"], 1);
}

#[tokio::test]
async fn a_producers_clock_neither_hastens_nor_stops_it() {
    let broker = Broker::start(&[]).await;
    broker.subscribe("orders", "work").await;
    broker.topic("POST", "orders/messageTTL?messageTTL=2", Value::Null).await;
    let at = |publish_time| entry(&MessageMetadata { publish_time, ..MessageMetadata::default() }, b"x");
    let began = Instant::now();
    Wire::producer(&broker, "orders").await.publish(&[at(1), at(u64::MAX >> 1), at(1)]).await;
    eventually("one to expire", async || broker.backlog("orders", "work").await < 3).await;
    assert!(began.elapsed() >= Duration::from_secs(2));
    broker.until_backlog_is("orders", "work", 0).await;
    assert_eq!(broker.subscription_stats("orders", "work").await["totalMsgExpired"], 3);
}

#[tokio::test]
async fn all_that_are_due_go_at_once_and_no_others_and_none_is_delivered() {
    const TTL: Duration = Duration::from_secs(5);
    let broker = Broker::start(&[]).await;
    for topic in ["counted", "consumed"] {
        broker.subscribe(topic, "work").await;
        broker.publish_singly(topic, &numbers(0..200)).await;
    }
    until_after(Timestamp::now().after(TTL)).await;
    let began = Instant::now();
    for topic in ["counted", "consumed"] {
        broker.publish(topic, &numbers(200..203)).await;
    }
    broker.topic("PUT", "consumed/unload", Value::Null).await;
    broker.policy("POST", "messageTTL", TTL.as_secs().into()).await;

    let (mut consumer, mut backlog) = (broker.consumer("consumed/work").await, 203);
    let delivered = consumer.settled().await;
    eventually("the expiry", async || {
        backlog = broker.backlog("counted", "work").await;
        backlog < 203
    })
    .await;
    assert!(backlog == 3 || began.elapsed() > TTL, "{backlog}");
    assert!(numbers(200..203).starts_with(&delivered), "{delivered:?}");
}

#[tokio::test]
async fn it_frees_the_disk_of_a_topic_that_is_not_loaded_and_spares_readers_what_is_retained() {
    let broker = Broker::start(&[]).await;
    broker.policy("POST", "messageTTL", 1.into()).await;
    for topic in ["gone", "retained"] {
        broker.subscribe(topic, "work").await;
    }
    broker.topic("POST", "retained/retention", json!({"retentionTimeInMinutes": -1, "retentionSizeInMB": -1})).await;
    for topic in ["gone", "retained"] {
        broker.publish(topic, &numbers(0..3)).await;
        broker.topic("PUT", &format!("{topic}/unload"), Value::Null).await;
    }
    until_rows(&broker.catalogue_url(), "ledgers WHERE kind = 'messages'", 1).await;
    broker.until_backlog_is("retained", "work", 0).await;
    assert_eq!(broker.reader("retained?messageId=earliest").await.payloads(3).await, numbers(0..3));
}
