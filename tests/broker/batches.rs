//! A socket sees batches and chunks as ordinary messages, in its window, its acks and its redeliveries.

use serde_json::{Value, json};

use crate::support::{Broker, Frames, Wire, batch, chunk, single};

async fn broker_with(entries: &[Vec<u8>]) -> Broker {
    let broker = Broker::start(&[]).await;
    Wire::producer(&broker, "t").await.publish(entries).await;
    broker
}

#[tokio::test]
async fn the_window_counts_messages_and_holds_across_a_move() {
    let broker = broker_with(&[batch(&["a", "b", "c", "d"]), chunk("m", 0), chunk("m", 1), single("e")]).await;
    let mut consumer = broker.consumer("t/s?receiverQueueSize=2").await;
    let first = consumer.take(2).await;
    (0..3).for_each(|_| consumer.acknowledge(&first[0]));
    assert_eq!(consumer.settled().await, ["c"]);

    broker.topic("PUT", "t/unload", Value::Null).await;
    consumer.acknowledge(&first[1]);
    assert_eq!(consumer.drain(3).await, ["d", "m0m1", "e"]);
    assert!(consumer.settled().await.is_empty());
    consumer.close().await;
    assert_eq!(broker.backlog("t", "s").await, 1);
    assert_eq!(broker.consumer("t/s").await.payloads(1).await, ["c"]);
}

#[tokio::test]
async fn a_negative_ack_brings_back_only_its_own_message() {
    let broker = broker_with(&[batch(&["a", "b", "c"]), chunk("m", 0), chunk("m", 1)]).await;
    let mut consumer = broker.consumer("t/s?subscriptionType=Shared&negativeAckRedeliveryDelay=0").await;
    let messages = consumer.take(4).await;
    [0, 2].into_iter().for_each(|index| consumer.acknowledge(&messages[index]));
    for (index, payload) in [(1, "b"), (3, "m0m1")] {
        consumer.reject(&messages[index]);
        let again = consumer.consume(1).await.remove(0);
        assert_eq!((Frames::payload(&again), &again["redeliveryCount"]), (payload.into(), &json!(1)));
        assert_eq!(again["messageId"], messages[index]["messageId"]);
    }
    assert!(consumer.settled().await.is_empty());
    assert_eq!(broker.backlog("t", "s").await, 0);
}

#[tokio::test]
async fn a_cumulative_ack_spares_later_messages_of_its_batch_and_earlier_chunks_of_later_messages() {
    let broker = broker_with(&[single("a"), chunk("m", 0), batch(&["b", "c", "d"]), chunk("m", 1)]).await;
    let mut consumer = broker.consumer("t/s").await;
    let messages = consumer.take(5).await;
    consumer.send(&json!({"type": "cumulativeAcknowledge", "messageId": messages[2]["messageId"], "context": "c"}));
    assert_eq!(consumer.next().await["result"], "ok");
    consumer.close().await;
    assert_eq!(broker.consumer("t/s").await.payloads(2).await, ["d", "m0m1"]);
}

#[tokio::test]
async fn a_reader_resumes_within_a_batch() {
    let broker = broker_with(&[batch(&["a", "b", "c"]), single("d")]).await;
    let messages = broker.reader("t?messageId=earliest").await.take(3).await;
    for (index, is_inclusive, expected) in [(1, true, "b"), (1, false, "c"), (2, false, "d")] {
        let target = format!("t?inclusive={is_inclusive}&messageId={}", messages[index]["messageId"].as_str().unwrap());
        assert_eq!(broker.reader(&target).await.payloads(1).await, [expected]);
    }
}
