//! Compaction, and reading compacted.

use std::collections::BTreeMap;

use geminga_protocol::{
    MessageId,
    proto::{self, MessageMetadata, envelope::Command},
};
use rand::RngExt;
use serde_json::{Value, json};

use crate::support::{Broker, Client, Frames, Wire, batch_with, entry, eventually, seeded, until_rows};

const FROM_START: &str = "prices?messageId=earliest&readCompacted=true";

/// Each is a key, `=` and a value.
async fn set(client: &Client, pairs: &[impl AsRef<str>]) -> Vec<MessageId> {
    let frames = pairs.iter().filter_map(|pair| pair.as_ref().split_once('='));
    client.producer("prices").await.publish(frames.map(|(key, value)| json!({"key": key, "payload": value}))).await
}

fn pair(message: &Value) -> String {
    format!("{}={}", message["key"].as_str().unwrap_or_default(), Frames::payload(message))
}

async fn pairs(frames: &mut Frames, count: usize) -> Vec<String> {
    frames.consume(count).await.iter().map(pair).collect()
}

async fn drop_the_log(client: &Client) {
    client.topic("POST", "prices/retention", json!({"retentionTimeInMinutes": 0, "retentionSizeInMB": 0})).await;
    client.topic("POST", "prices/trim", Value::Null).await;
}

#[tokio::test]
async fn the_latest_value_of_each_key_is_read_under_its_id_and_then_the_log() {
    let broker = Broker::start(&[]).await;
    let ids = set(&broker, &["a=1", "b=1", "c=1", "a=2", "b="]).await;
    broker.publish("prices", &["no key"]).await;
    assert_eq!(broker.topic("GET", "prices/compaction", Value::Null).await["status"], "NOT_RUN");
    let status = broker.run_job("prices", "compaction").await;
    assert!(status["doneBytes"] == status["totalBytes"] && status["doneBytes"] != 0, "{status}");
    set(&broker, &["c=2", "a="]).await;

    for mut frames in [broker.reader(FROM_START).await, broker.consumer("prices/table?readCompacted=true").await] {
        let messages = frames.consume(4).await;
        assert_eq!(Vec::from_iter(messages.iter().map(pair)), ["c=1", "a=2", "c=2", "a="]);
        assert_eq!(messages[1]["messageId"], ids[3].to_string());
        frames.close().await;
    }
    broker.until_backlog_is("prices", "table", 0).await;
    assert_eq!(pairs(&mut broker.reader("prices?messageId=earliest").await, 2).await, ["a=1", "b=1"]);
    assert_eq!(broker.refusal("consumer", "prices/s?readCompacted=true&subscriptionType=Shared").await.0, 400);
    assert_eq!(broker.refusal("consumer", "prices/s?readCompacted=true&maxRedeliverCount=1").await.0, 409);
}

#[tokio::test]
async fn a_null_or_empty_value_deletes_just_its_key_in_a_batch_or_not() {
    let broker = Broker::start(&[]).await;
    let of = |key: &str| MessageMetadata { partition_key: Some(key.into()), ..MessageMetadata::default() };
    let null_between = b"\0\0\0\x05\x12\x01x\x18\x019\0\0\0\x07\x12\x01d\x18\0\x48\x01\0\0\0\x05\x12\x01y\x18\x019";
    let entries = [
        batch_with(&[("1", "a"), ("1", "b"), ("1", "c"), ("1", "d"), ("1", "e"), ("1", "f"), ("keyless", "")]),
        batch_with(&[("", "a"), ("2", "e")]),
        entry(&MessageMetadata { batch_size: Some(3), ..MessageMetadata::default() }, null_between),
        entry(&MessageMetadata { producer_name: "with much metadata".into(), ..of("b") }, b""),
        entry(&MessageMetadata { null_value: Some(true), ..of("f") }, b""),
    ];
    Wire::producer(&broker, "prices").await.publish(&entries).await;
    let before = broker.reader("prices?messageId=earliest").await.take(3).await;
    for _ in 0..2 {
        broker.run_job("prices", "compaction").await;
    }
    set(&broker, &["end=0"]).await;

    let expected = ["c=1", "e=2", "x=9", "y=9", "end=0"];
    let mut consumer = broker.consumer("prices/table?readCompacted=true").await;
    assert_eq!(pairs(&mut consumer, 5).await, expected);
    consumer.settle().await;
    broker.until_backlog_is("prices", "table", 0).await;
    let read = broker.reader(FROM_START).await.take(5).await;
    assert_eq!(Vec::from_iter(read.iter().map(pair)), expected);
    let index =
        |message: &Value| message["messageId"].as_str().unwrap().parse::<MessageId>().unwrap().batch.unwrap().index;
    assert_eq!(index(&read[0]), index(&before[2]));
}

#[tokio::test]
async fn the_view_outlasts_the_log_and_crashes_and_a_reader_keeps_its_place_in_it() {
    let (mut broker, mut random, mut latest) =
        (Broker::start(&["--ledger-size=64KiB"]).await, seeded(), BTreeMap::new());
    for round in 0..3 {
        let batch = Vec::from_iter(
            (0..900).map(|index| format!("{}={:-<900}", random.random_range(0..1200), round * 900 + index)),
        );
        for (pair, id) in batch.iter().zip(set(&broker, &batch).await) {
            latest.insert(pair.split_once('=').unwrap().0.to_owned(), (id.position, pair.clone()));
        }
        if round > 0 {
            broker.topic("POST", "prices/trim", Value::Null).await;
            assert_eq!(broker.entries("prices").await, 900, "what is not compacted yet is kept");
        }
        broker.run_job("prices", "compaction").await;
        drop_the_log(&broker).await;
        assert_eq!(broker.entries("prices").await, 0);
        broker.crash_and_start().await;
    }
    let expected = Vec::from_iter(BTreeMap::from_iter(latest.into_values()).into_values());

    for (role, target) in
        [("reader", FROM_START), ("consumer", "prices/table?readCompacted=true&subscriptionInitialPosition=Earliest")]
    {
        let mut frames = broker.try_open(role, &format!("{target}&receiverQueueSize=10")).await.unwrap();
        for share in expected.chunks(300) {
            assert!(pairs(&mut frames, share.len()).await == share);
            broker.topic("PUT", "prices/unload", Value::Null).await;
        }
        frames.close().await;
    }
    broker.until_backlog_is("prices", "table", 0).await;
    until_rows(&broker.catalogue_url(), "ledgers WHERE kind = 'compacted'", 1).await;
    broker.topic("DELETE", "prices/subscription/__compaction", Value::Null).await;
    until_rows(&broker.catalogue_url(), "ledgers WHERE kind = 'compacted'", 0).await;
}

#[tokio::test]
async fn a_consumer_that_has_seen_a_value_is_sent_its_tombstone_whatever_is_compacted_meanwhile() {
    let broker = Broker::start(&[]).await;
    set(&broker, &["a=1", "b=1"]).await;
    broker.run_job("prices", "compaction").await;
    let mut both = [broker.consumer("prices/table?readCompacted=true").await, broker.reader(FROM_START).await];
    for frames in &mut both {
        assert_eq!(pairs(frames, 2).await, ["a=1", "b=1"]);
    }
    broker.plain("PUT", "prices/pause", json!({"reads": true})).await;
    set(&broker, &["a="]).await;
    broker.run_job("prices", "compaction").await;
    broker.topic("PUT", "prices/unload", Value::Null).await;
    broker.plain("DELETE", "prices/pause", Value::Null).await;
    for frames in &mut both {
        assert_eq!(pairs(frames, 1).await, ["a="]);
    }
}

#[tokio::test]
async fn the_ttl_spares_the_view() {
    let broker = Broker::start(&[]).await;
    broker.subscribe("prices", "plain").await;
    broker.policy("POST", "retention", json!({"retentionTimeInMinutes": -1, "retentionSizeInMB": -1})).await;
    set(&broker, &["a=1", "b=1"]).await;
    broker.run_job("prices", "compaction").await;
    broker.consumer("prices/table?readCompacted=true").await.close().await;
    broker.policy("POST", "messageTTL", 1.into()).await;
    broker.until_backlog_is("prices", "plain", 0).await;
    assert_eq!(pairs(&mut broker.consumer("prices/table?readCompacted=true").await, 2).await, ["a=1", "b=1"]);
}

#[tokio::test]
async fn a_threshold_starts_it_and_a_message_that_is_not_due_replaces_nothing() {
    let broker = Broker::start(&[]).await;
    set(&broker, &["a=1", "a=2"]).await;
    let later = json!({"key": "a", "payload": "3", "deliverAfterMs": 3_600_000});
    broker.producer("prices").await.publish([later]).await;
    broker.topic("PUT", "prices/unload", Value::Null).await;
    broker.policy("PUT", "compactionThreshold", 1.into()).await;
    until_rows(&broker.catalogue_url(), "ledgers WHERE kind = 'compacted' AND status = 'sealed'", 1).await;
    let mut reader = broker.reader(FROM_START).await;
    set(&broker, &["b=1"]).await;
    assert_eq!(pairs(&mut reader, 2).await, ["a=2", "b=1"]);
    eventually("another", async || broker.internal_stats("prices").await["compactedLedger"]["entries"] == 3).await;
}

#[tokio::test]
async fn the_last_id_is_one_that_the_reader_can_be_sent() {
    let broker = Broker::start(&[]).await;
    let last = async |read_compacted: bool| {
        let subscription = format!("{:x}", rand::random::<u64>());
        let (durable, read_compacted) = (Some(false), Some(read_compacted));
        let asked = proto::Subscribe { subscription, durable, read_compacted, ..Wire::subscription("prices") };
        match Wire::subscriber(&broker, asked).await.ask(Command::LastMessageId(Default::default())).await {
            Command::LastMessageIdResponse(it) => (it.last.entry_id.cast_signed(), it.last.batch_index.unwrap_or(-1)),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(last(true).await, (-1, -1));
    let entries = [batch_with(&[("1", "a"), ("1", "b"), ("1", "c")]), batch_with(&[("", "a"), ("", "c")])];
    Wire::producer(&broker, "prices").await.publish(&entries).await;
    broker.run_job("prices", "compaction").await;
    assert_eq!((last(true).await, last(false).await), ((0, 1), (1, 1)));
    drop_the_log(&broker).await;
    assert_eq!((last(true).await, last(false).await), ((0, 1), (-1, -1)));
    set(&broker, &["b="]).await;
    assert_eq!(last(true).await, (0, -1));
    broker.run_job("prices", "compaction").await;
    assert_eq!(last(true).await, (-1, -1));
}
