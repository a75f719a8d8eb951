//! Each kind of subscription, as its consumers see it.

use std::collections::BTreeSet;

use geminga_client::ClientError;
use serde_json::{Value, json};

use crate::support::{Broker, Frames, assert_says, eventually, numbers};

const NOTHING: [Value; 0] = [];

#[tokio::test]
async fn an_exclusive_subscription_takes_one_consumer_at_a_time() {
    let broker = Broker::start(&[]).await;
    broker.publish("t", &["a", "b"]).await;
    let mut first = broker.consumer("t/s").await;
    for second in ["t/s", "t/s?subscriptionType=Shared"] {
        assert!(matches!(broker.try_open("consumer", second).await, Err(ClientError::Refused { status: 409, .. })));
    }
    first.consume(1).await;
    first.close().await;
    assert_eq!(broker.consumer("t/s").await.payloads(1).await, ["b"]);
}

#[tokio::test]
async fn the_standby_of_a_failover_subscription_goes_on_after_the_cumulative_ack() {
    let broker = Broker::start(&[]).await;
    let mut active = broker.consumer("t/s?subscriptionType=Failover").await;
    let mut standby = broker.consumer("t/s?subscriptionType=Failover").await;
    broker.publish("t", &numbers(0..5)).await;
    let messages = active.take(5).await;
    active.send(&json!({"type": "cumulativeAcknowledge", "messageId": messages[2]["messageId"], "context": "c"}));
    assert_eq!(active.next().await, json!({"result": "ok", "context": "c"}));
    assert_eq!(standby.settle().await, NOTHING);
    drop(active);
    assert_eq!(standby.payloads(2).await, ["3", "4"]);
}

#[tokio::test]
async fn shared_consumers_split_the_messages_and_inherit_what_one_leaves() {
    let broker = Broker::start(&[]).await;
    let target = "t/s?subscriptionType=Shared&receiverQueueSize=5";
    let (mut stays, mut leaves) = (broker.consumer(target).await, broker.consumer(target).await);
    broker.publish("t", &numbers(0..10)).await;
    let (own, left) = (stays.take(5).await, leaves.take(5).await);
    stays.send(&json!({"type": "cumulativeAcknowledge", "messageId": own[4]["messageId"]}));
    assert_says(&stays.next().await["errorMsg"], "needs an Exclusive or Failover subscription");
    own.iter().for_each(|message| stays.acknowledge(message));
    leaves.acknowledge(&left[0]);
    leaves.close().await;
    assert_eq!(stays.payloads(4).await, left[1..].iter().map(Frames::payload).collect::<Vec<_>>());
    assert_eq!(BTreeSet::from_iter(own.iter().chain(&left).map(Frames::payload)), BTreeSet::from_iter(numbers(0..10)));
}

#[tokio::test]
async fn a_key_shared_newcomer_gets_free_keys_at_once_and_a_held_key_once_it_is_acknowledged() {
    let broker = Broker::start(&[]).await;
    let mut producer = broker.producer("t").await;
    let round =
        |keys: std::ops::Range<u32>| keys.map(|key| json!({"payload": key.to_string(), "key": key.to_string()}));
    let mut old = broker.consumer("t/s?subscriptionType=Key_Shared&consumerName=old").await;
    producer.publish(round(0..20)).await;
    let held = old.take(20).await;

    let mut new = broker.consumer("t/s?subscriptionType=Key_Shared&consumerName=new").await;
    new.settle().await;
    producer.publish(round(0..40)).await;
    let key = |message: &Value| Frames::payload(message).parse::<u32>().unwrap();
    let (at_once, kept) = (new.settle().await, old.settle().await);
    assert!(!at_once.is_empty() && at_once.iter().all(|message| key(message) >= 20));
    let moving = 40 - at_once.len() - kept.len();
    assert!(moving > 0);

    held.iter().for_each(|message| old.acknowledge(message));
    old.settle().await;
    let moved = new.take(moving).await;
    assert_eq!(BTreeSet::from_iter([at_once, kept, moved].concat().iter().map(key)), BTreeSet::from_iter(0..40));
}

#[tokio::test]
async fn a_rejected_or_timed_out_message_comes_again_and_its_count_outlives_a_restart() {
    let mut broker = Broker::start(&[]).await;
    broker.publish("t", &["a"]).await;
    for (subscription, kind) in ["Exclusive", "Failover", "Shared", "Key_Shared"].iter().enumerate() {
        let target = format!("t/{subscription}?subscriptionType={kind}&negativeAckRedeliveryDelay=10");
        let mut consumer = broker.consumer(&target).await;
        let first = consumer.next().await;
        consumer.reject(&first);
        assert_eq!([&first["redeliveryCount"], &consumer.next().await["redeliveryCount"]], [0, 1], "{kind}");
        consumer.close().await;
    }
    // The window of one shows that a message that times out gives up its place.
    let mut slow = broker.consumer("t/slow?subscriptionType=Shared&ackTimeoutMillis=1000&receiverQueueSize=1").await;
    assert_eq!(slow.take(2).await[1]["redeliveryCount"], 1);

    drop(slow);
    broker.stop().await;
    broker.start_again().await;
    assert_eq!(broker.consumer("t/2").await.next().await["redeliveryCount"], 1);
}

#[tokio::test]
async fn a_repeated_ack_or_nack_frees_one_place_in_the_window() {
    let broker = Broker::start(&[]).await;
    let mut consumer = broker.consumer("t/s?subscriptionType=Shared&receiverQueueSize=2").await;
    broker.publish("t", &numbers(0..50)).await;
    let held = consumer.take(2).await;
    (0..10).for_each(|_| consumer.reject(&held[0]));
    (0..10).for_each(|_| consumer.acknowledge(&held[1]));
    assert_eq!(consumer.payloads(2).await, ["2", "3"]);
    assert_eq!(consumer.settle().await, NOTHING);
}

#[tokio::test]
async fn sockets_that_vanish_leave_nothing_behind() {
    let broker = Broker::start(&[]).await;
    broker.publish("t", &numbers(0..100)).await;
    let sockets = || {
        let files = std::fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap();
        let targets = files.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok());
        targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
    };
    let before = sockets();
    for _ in 0..50 {
        broker.consumer("t/s?subscriptionType=Shared").await.next().await;
        drop((broker.producer("t").await, broker.reader("t?messageId=earliest").await));
    }
    eventually("the sockets to be closed", async || sockets() <= before).await;
    eventually("the topic to forget them", async || {
        let stats = broker.topic("GET", "t/stats", Value::Null).await;
        let (subscriptions, shared) = (stats["subscriptions"].as_object().unwrap(), &stats["subscriptions"]["s"]);
        stats["publishers"] == json!([]) && subscriptions.len() == 1 && shared["consumers"] == json!([])
    })
    .await;
    assert_eq!(broker.subscription_stats("t", "s").await["unackedMessages"], 0);
}

#[tokio::test]
async fn a_consumer_that_does_not_read_is_sent_a_bounded_amount_and_delays_nobody() {
    let broker = Broker::start(&[]).await;
    let mut stuck = broker.consumer("t/stuck?pullMode=true").await;
    stuck.send(&json!({"type": "permit", "permitMessages": u32::MAX}));
    stuck.settle().await;
    let mut lively = broker.consumer("t/lively").await;
    let (payloads, total) = (vec!["x".repeat(100 << 10); 50], 600);
    for _ in 0..total / payloads.len() {
        broker.publish("t", &payloads).await;
        lively.consume(payloads.len()).await;
    }
    let taken = broker.subscription_stats("t", "stuck").await["msgOutCounter"].as_u64().unwrap();
    assert!(taken < 300, "{taken} messages were taken for a socket that nobody reads");
    assert_eq!(stuck.payloads(total).await.len(), total);
}

#[tokio::test]
async fn a_shared_consumer_stops_at_the_limit_of_unacknowledged_messages() {
    const LIMIT: usize = 50_000;
    let broker = Broker::start(&[]).await;
    broker.publish("t", &numbers(0..LIMIT as u32 + 5)).await;
    let mut consumer = broker.consumer("t/s?subscriptionType=Shared&pullMode=true").await;
    consumer.send(&json!({"type": "permit", "permitMessages": u32::MAX}));
    let held = consumer.take(LIMIT).await;
    assert_eq!(consumer.settle().await, NOTHING);
    assert_eq!(broker.subscription_stats("t", "s").await["consumers"][0]["blockedConsumerOnUnackedMsgs"], true);
    consumer.acknowledge(&held[7]);
    assert_eq!(consumer.payloads(1).await, [LIMIT.to_string()]);
}

#[tokio::test]
async fn a_ledger_stays_until_every_subscription_has_acknowledged_it() {
    let broker = Broker::start(&["--ledger-size=1KiB"]).await;
    let (mut quick, mut slow) = (broker.consumer("t/quick").await, broker.consumer("t/slow").await);
    let mut ids = Vec::new();
    while BTreeSet::from_iter(ids.iter().map(|id: &geminga_protocol::MessageId| id.position.ledger)).len() < 5 {
        ids.extend(broker.publish("t", &["x".repeat(600)]).await);
    }
    quick.consume(ids.len()).await;
    quick.close().await;
    slow.next().await;
    slow.consume(ids.len() - 1).await;
    slow.close().await;
    let ledgers = async || broker.topic("GET", "t/internalStats", Value::Null).await["ledgers"].take();
    eventually("all but the first and the open ledger to go", async || ledgers().await[2].is_null()).await;
    assert_eq!(ledgers().await[0]["ledgerId"], ids[0].position.ledger.0);
    assert_eq!(broker.consumer("t/slow").await.next().await["messageId"], ids[0].to_string());
}

#[tokio::test]
async fn clients_stay_connected_through_an_unload_and_are_closed_by_a_deletion() {
    let broker = Broker::start(&[]).await;
    let (mut producer, mut consumer) = (broker.producer("t").await, broker.consumer("t/s").await);
    let mut reader = broker.reader("t").await;
    for payload in numbers(0..3) {
        producer.publish([json!({"payload": payload})]).await;
        assert_eq!(consumer.consume(1).await[0]["payload"], payload);
        assert_eq!(reader.consume(1).await[0]["payload"], payload);
        consumer.settle().await;
        broker.topic("PUT", "t/unload", Value::Null).await;
    }
    producer.publish([json!({"payload": "last"})]).await;
    assert_eq!([consumer.payloads(1).await, reader.payloads(1).await], [["last"], ["last"]]);
    broker.topic("DELETE", "t?force=true", Value::Null).await;
    for mut socket in [producer, consumer, reader] {
        assert_says(socket.try_next().await.unwrap_err(), "the topic was deleted");
    }
}

#[tokio::test]
async fn keys_can_be_shared_out_in_equal_ranges_in_the_order_of_names() {
    let broker = Broker::start(&["--key-assignment=ranges"]).await;
    let open = async |name| broker.consumer(&format!("t/s?subscriptionType=Key_Shared&consumerName={name}")).await;
    let (mut second, mut first) = (open("b").await, open("a").await);
    let keys = numbers(0..40);
    broker.producer("t").await.publish(keys.iter().map(|key| json!({"payload": key, "key": key}))).await;
    let (low, high): (Vec<_>, Vec<_>) =
        keys.into_iter().partition(|key| geminga_protocol::KeySlot::of(key.as_bytes()).0 < 32_768);
    assert_eq!((first.payloads(low.len()).await, second.payloads(high.len()).await), (low, high));
}
