//! Retention, truncation, and what ends subscriptions and topics.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Broker, Client, count_rows, eventually, kilobytes, numbers, until_rows};

const LEDGERS: &str = "ledgers WHERE kind = 'messages'";

fn retention(minutes: i64, mebibytes: i64) -> Value {
    json!({"retentionTimeInMinutes": minutes, "retentionSizeInMB": mebibytes})
}

async fn exists(client: &Client, topic: &str) -> bool {
    let topics = client.admin("GET", "persistent/public/default", Value::Null).await;
    topics.as_array().unwrap().contains(&format!("persistent://public/default/{topic}").into())
}

#[tokio::test]
async fn the_newest_mebibyte_is_kept_and_a_topics_policy_wins_over_its_namespaces() {
    let (broker, payloads) = (Broker::start(&[]).await, kilobytes(0..3000));
    broker.policy("POST", "retention", retention(-1, -1)).await;
    for topic in ["all", "some"] {
        broker.subscribe(topic, "work").await;
        for hundred in payloads.chunks(100) {
            broker.publish(topic, hundred).await;
        }
    }
    broker.topic("POST", "some/retention", retention(-1, 1)).await;
    broker.topic("POST", "some/trim", Value::Null).await;
    assert_eq!(broker.entries("some").await, 3000, "nothing is acknowledged yet");
    broker.policy("POST", "clearBacklog", Value::Null).await;
    eventually("a trim", async || broker.entries("some").await < 1100).await;

    let (kept, size) = (broker.entries("some").await as usize, broker.stats("some").await["storageSize"].as_u64());
    assert!(size >= Some(1 << 20), "{size:?}");
    assert_eq!(broker.reader("some?messageId=earliest").await.drain(kept).await, payloads[3000 - kept..]);
    broker.topic("PUT", "all/unload", Value::Null).await;
    broker.topic("POST", "all/trim", Value::Null).await;
    assert_eq!(broker.entries("all").await, 3000);
}

#[tokio::test]
async fn a_new_policy_frees_a_topic_that_is_not_loaded_and_one_that_has_gone_quiet() {
    let broker = Broker::start(&[]).await;
    broker.policy("POST", "retention", retention(-1, -1)).await;
    broker.publish("unloaded", &numbers(0..3)).await;
    broker.topic("POST", "unloaded/trim", Value::Null).await;
    broker.topic("PUT", "unloaded/unload", Value::Null).await;
    assert_eq!(count_rows(&broker.catalogue_url(), "topics WHERE sweep_at IS NULL").await, 1);
    let mut producer = broker.producer("quiet").await;
    producer.publish([json!({"payload": "a"})]).await;

    broker.policy("POST", "retention", retention(0, 0)).await;
    eventually("the quiet topic to empty", async || broker.entries("quiet").await == 0).await;
    // What is left is the empty one that is open for the producer.
    until_rows(&broker.catalogue_url(), LEDGERS, 1).await;
    assert_eq!(broker.entries("unloaded").await, 0);
    producer.publish([json!({"payload": "b"})]).await;
}

/// Pulsar's routes count both in minutes.
#[tokio::test]
async fn retention_and_subscriptions_last_their_minute_across_a_crash_and_while_unloaded() {
    let (mut broker, began) = (Broker::start(&[]).await, Instant::now());
    broker.policy("POST", "retention", retention(1, -1)).await;
    broker.policy("POST", "subscriptionExpirationTime", 1.into()).await;
    broker.publish("kept", &numbers(0..3)).await;
    broker.subscribe("abandoned", "away").await;
    broker.subscribe("used", "here").await;
    broker.crash_and_start().await;
    let _consumer = broker.consumer("used/here").await;

    let has_expired = || broker.log().contains("has had no consumer for too long");
    let is_deleted = async || count_rows(&broker.catalogue_url(), LEDGERS).await == 0;
    eventually("the first of them", async || has_expired() || is_deleted().await).await;
    assert!(began.elapsed() >= Duration::from_mins(1));
    eventually("both", async || has_expired() && is_deleted().await).await;
    for (topic, left) in [("abandoned", json!([])), ("used", json!(["here"]))] {
        assert_eq!(broker.topic("GET", &format!("{topic}/subscriptions"), Value::Null).await, left);
    }
}

#[tokio::test]
async fn truncation_deletes_all_for_good_and_clients_go_on() {
    let mut broker = Broker::start(&[]).await;
    broker.policy("POST", "retention", retention(-1, -1)).await;
    broker.subscribe("orders", "away").await;
    let (mut producer, mut consumer) = (broker.producer("orders").await, broker.consumer("orders/here").await);
    producer.publish([json!({"payload": "old", "key": "k"})]).await;
    consumer.next().await;
    broker.run_job("orders", "compaction").await;

    broker.topic("DELETE", "orders/truncate", Value::Null).await;
    assert_eq!((broker.entries("orders").await, broker.backlog("orders", "away").await), (0, 0));
    producer.publish([json!({"payload": "new"})]).await;
    assert_eq!(consumer.payloads(1).await, ["new"]);
    broker.crash_and_start().await;
    assert_eq!(broker.reader("orders?messageId=earliest&readCompacted=true").await.payloads(1).await, ["new"]);
    assert_eq!(broker.consumer("orders/away").await.payloads(1).await, ["new"]);
}

#[tokio::test]
async fn an_inactive_topic_is_deleted_only_as_its_policy_asks() {
    let broker = Broker::start(&[]).await;
    let policy = |mode: &str| json!({"inactiveTopicDeleteMode": mode, "maxInactiveDurationSeconds": 1, "deleteWhileInactive": true});
    let _producer = broker.producer("attached").await;
    broker.topic("PUT", "split/partitions", 2.into()).await;
    for topic in ["caught-up", "behind", "subscribed"] {
        broker.subscribe(topic, "work").await;
    }
    for topic in ["behind", "retained", "unread", "split"] {
        broker.publish(topic, &["a"]).await;
    }
    broker.topic("POST", "retained/retention", retention(-1, -1)).await;
    broker.topic("POST", "subscribed/inactiveTopicPolicies", policy("delete_when_no_subscriptions")).await;
    broker.topic("PUT", "unread/unload", Value::Null).await;
    broker.policy("POST", "inactiveTopicPolicies", policy("delete_when_subscriptions_caught_up")).await;
    broker.topic("PUT", "never-used", Value::Null).await;

    for topic in ["caught-up", "unread", "never-used"] {
        eventually(topic, async || !exists(&broker, topic).await).await;
    }
    let size = async || broker.topic("GET", "split/partitioned-stats", Value::Null).await["storageSize"] == 0;
    eventually("the partitions to be emptied", size).await;
    for topic in ["attached", "behind", "subscribed", "retained", "split-partition-0", "split-partition-1"] {
        assert!(exists(&broker, topic).await, "{topic}");
    }
}
