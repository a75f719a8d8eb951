//! A repeat is left out, and nothing else is.

use geminga_protocol::proto::{MessageMetadata, envelope::Command};
use serde_json::{Value, json};

use crate::support::{Broker, Frames, Wire, entry};

/// Answers with the ids that were stored.
async fn send(producer: &mut Frames, ids: &[u64]) -> Vec<u64> {
    ids.iter().for_each(|id| producer.send(&json!({"payload": id.to_string(), "sequenceId": id, "context": id})));
    let receipts = producer.take(ids.len()).await;
    assert!(receipts.iter().all(|receipt| receipt["result"] == "ok"), "{receipts:?}");
    let stored = receipts.iter().filter(|receipt| receipt["duplicate"] != true);
    let mut stored = Vec::from_iter(stored.map(|receipt| receipt["context"].as_str().unwrap().parse::<u64>().unwrap()));
    stored.sort_unstable();
    stored
}

#[tokio::test]
async fn repeats_are_left_out_after_a_move_a_crash_and_the_deletion_of_their_ledgers() {
    let mut broker = Broker::start(&["--ledger-size=1KiB"]).await;
    broker.topic("PUT", "t/subscription/s", Value::Null).await;
    let target = "t?producerName=p&deduplicate=true";
    assert_eq!(send(&mut broker.producer(target).await, &[0, 0, 2, 1, 3]).await, [0, 2, 3]);
    for next in 4..10 {
        broker.topic("POST", "t/subscription/s/skip_all", Value::Null).await;
        match next % 3 {
            0 => broker.crash_and_start().await,
            1 => _ = broker.topic("PUT", "t/unload", Value::Null).await,
            _ => _ = broker.publish("t", &["x".repeat(2000)]).await,
        }
        assert_eq!(send(&mut broker.producer(target).await, &[next - 1, next, next]).await, [next]);
    }
    broker.producer(target).await.publish([json!({"payload": "counts on"})]).await;
    assert_eq!(broker.consumer("t/s").await.take(2).await[1]["sequenceId"], 10);
}

#[tokio::test]
async fn the_policy_holds_from_its_answer_on_and_an_old_mark_hides_nothing() {
    let broker = Broker::start(&[]).await;
    let mut producer = broker.producer("t?producerName=p").await;
    broker.admin("POST", "namespaces/public/default/deduplication", json!(true)).await;
    assert_eq!(send(&mut producer, &[9, 9]).await, [9]);
    assert_eq!(send(&mut broker.producer("t").await, &[9, 9]).await, [9, 9], "a producer with no name");
    broker.topic("POST", "t/deduplicationEnabled", json!(false)).await;
    assert_eq!(send(&mut producer, &[1, 1]).await, [1, 1]);
    broker.topic("DELETE", "t/deduplicationEnabled", Value::Null).await;
    assert_eq!(broker.topic("GET", "t/deduplicationEnabled?applied=true", Value::Null).await, true);
    assert_eq!(send(&mut producer, &[2, 2]).await, [2]);

    let request = json!({"producerName": "rest", "messages": [{"payload": "a", "sequenceId": 1}]});
    for is_repeat in [false, true] {
        let (_, acks) = broker.request("POST", "/topics/persistent/public/default/t", request.clone()).await;
        assert_eq!(acks["messagePublishResults"][0]["messageId"] == "-1:-1:-1", is_repeat, "{acks}");
    }
}

#[tokio::test]
async fn a_repeat_goes_to_the_partition_of_the_original() {
    let broker = Broker::start(&[]).await;
    broker.topic("PUT", "t/partitions", json!(5)).await;
    for mode in ["SinglePartition", "RoundRobinPartition"] {
        let target = format!("t?producerName={mode}&deduplicate=true&messageRoutingMode={mode}");
        for next in 1..8 {
            let ids = Vec::from_iter(1..=next);
            assert_eq!(send(&mut broker.producer(&target).await, &ids).await, [next], "{mode}");
        }
    }
}

#[tokio::test]
async fn chunks_share_an_id_and_a_batch_is_a_repeat_only_as_a_whole() {
    let broker = Broker::start(&[]).await;
    broker.admin("POST", "namespaces/public/default/deduplication", json!(true)).await;
    let chunk = |index| MessageMetadata {
        sequence_id: 1,
        chunk_index: Some(index),
        chunk_count: Some(3),
        ..Default::default()
    };
    let batch = |sequence_id, highest| MessageMetadata {
        sequence_id,
        highest_sequence_id: Some(highest),
        ..Default::default()
    };
    let cases = [
        (chunk(0), true),
        (chunk(1), true),
        (chunk(2), true),
        (chunk(0), false),
        (chunk(2), false),
        (batch(2, 5), true),
        (batch(3, 5), false),
        (batch(5, 6), true),
    ];
    let mut producer = Wire::producer(&broker, "t").await;
    for (metadata, is_stored) in cases {
        producer.send_entry(metadata.sequence_id, &entry(&metadata, b"")).await;
        let Command::PublishReceipt(receipt) = producer.next().await else { panic!("{metadata:?} was refused") };
        assert_eq!(receipt.message_id.entry_id != u64::MAX, is_stored, "{metadata:?}");
    }
}

#[tokio::test]
async fn a_stream_with_repeats_is_stored_once_and_in_order_while_the_topic_moves() {
    let broker = Broker::start(&[]).await;
    let mut producer = broker.producer("t?producerName=p&deduplicate=true").await;
    let ids = Vec::from_iter((0..6000).map(|n| n / 2));
    let moves = async {
        for _ in 0..30 {
            broker.topic("PUT", "t/unload", Value::Null).await;
        }
    };
    assert_eq!(tokio::join!(send(&mut producer, &ids), moves).0, Vec::from_iter(0..3000));
    assert_eq!(broker.reader("t?messageId=earliest").await.consume(3000).await[2999]["sequenceId"], 2999);
}
