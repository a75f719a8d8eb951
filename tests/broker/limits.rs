//! The policies that limit counts and sizes, at each level, and the gateway's own bounds.

use geminga_protocol::{
    Timestamp,
    proto::{ErrorCode, MessageMetadata, envelope::Command, open_producer::Access},
};
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::support::{Broker, Client, Wire, assert_says, entry, eventually, numbers, single, soon};

async fn set(broker: &Client, name: &str, value: &str) {
    broker.admin("POST", &format!("brokers/configuration/{name}/{value}"), Value::Null).await;
}

async fn assert_refused(broker: &Client, role: &str, target: &str, status: u16, words: &str) {
    let refusal = broker.refusal(role, target).await;
    assert_eq!(refusal.0, status, "{refusal:?}");
    assert_says(refusal.1, words);
}

#[tokio::test]
async fn a_topic_s_limit_counts_before_its_namespace_s_and_that_before_the_broker_s() {
    let broker = Broker::start(&[]).await;
    let mut producers = vec![broker.producer("t").await];
    set(&broker, "maxProducersPerTopic", "1").await;
    assert_refused(&broker, "producer", "t", 429, "limit of 1 (maxProducersPerTopic)").await;
    let response = broker.prepare("POST", "/api/v1/topics/persistent/public/default/t/messages").send().await.unwrap();
    assert_eq!((response.status().as_u16(), response.headers().contains_key("retry-after")), (429, true));
    let (_, answer) = Wire::try_producer(&broker, "t", Access::Shared, None).await;
    assert!(matches!(answer, Command::Failure(failure) if failure.code() == ErrorCode::ProducerBusy));

    broker.policy("POST", "maxProducersPerTopic", json!(2)).await;
    producers.push(broker.producer("t").await);
    assert_refused(&broker, "producer", "t", 429, "limit of 2").await;
    broker.topic("POST", "t/maxProducers", json!(0)).await;
    producers.push(broker.producer("t").await);

    broker.topic("DELETE", "t/maxProducers", Value::Null).await;
    broker.topic("PUT", "t/unload", Value::Null).await;
    for producer in &mut producers {
        producer.publish([json!({"payload": "those that are there stay, even across a move"})]).await;
    }
    for unfit in ["maxProducersPerTopic/-1", "noSuchSetting/1", "maxMessageSize/999999999"] {
        assert_eq!(
            broker.request("POST", &format!("/admin/v2/brokers/configuration/{unfit}"), Value::Null).await.0,
            412
        );
    }
}

#[tokio::test]
async fn consumers_and_subscriptions_are_limited_in_number_and_kind() {
    let broker = Broker::start(&[]).await;
    for (policy, most) in
        [("maxConsumersPerSubscription", 1), ("maxSubscriptionsPerTopic", 2), ("maxConsumersPerTopic", 2)]
    {
        broker.policy("POST", policy, json!(most)).await;
    }
    let mut first = broker.consumer("t/a?subscriptionType=Shared").await;
    assert_refused(&broker, "consumer", "t/a?subscriptionType=Shared", 429, "maxConsumersPerSubscription").await;
    let mut reader = broker.reader("t").await;
    assert_refused(&broker, "consumer", "t/b", 429, "maxSubscriptionsPerTopic").await;
    assert_eq!(broker.request("PUT", "/admin/v2/persistent/public/default/t/subscription/b", Value::Null).await.0, 429);
    broker.policy("DELETE", "maxSubscriptionsPerTopic", Value::Null).await;
    assert_refused(&broker, "consumer", "t/b", 429, "maxConsumersPerTopic").await;

    broker.policy("POST", "subscriptionTypesEnabled", json!(["Failover"])).await;
    broker.policy("POST", "autoSubscriptionCreation", json!({"allowAutoSubscriptionCreation": false})).await;
    assert_refused(&broker, "consumer", "u/s", 405, "subscriptionTypesEnabled").await;
    assert_refused(&broker, "consumer", "u/s?subscriptionType=Failover", 404, "allowAutoSubscriptionCreation").await;
    broker.subscribe("u", "s").await;
    broker.consumer("u/s?subscriptionType=Failover").await;

    broker.topic("PUT", "t/unload", Value::Null).await;
    broker.publish("t", &["after a move"]).await;
    assert_eq!(first.payloads(1).await, reader.payloads(1).await);
}

#[tokio::test]
async fn topics_are_created_as_the_policy_says_and_only_so_many() {
    let broker = Broker::start(&[]).await;
    set(&broker, "allowAutoTopicCreation", "false").await;
    assert_refused(&broker, "producer", "t", 404, "allowAutoTopicCreation").await;
    assert_eq!(broker.admin("GET", "brokers/health", Value::Null).await, "ok");

    let partitioned = json!({"allowAutoTopicCreation": true, "topicType": "partitioned", "defaultNumPartitions": 2});
    broker.policy("POST", "autoTopicCreation", partitioned).await;
    broker.policy("POST", "maxTopicsPerNamespace", json!(5)).await;
    let names = numbers(0..8);
    let opened = futures_util::future::join_all(names.iter().map(|name| broker.try_open("producer", name))).await;
    assert_eq!(opened.iter().flatten().count(), 2);
    assert_refused(&broker, "producer", "t", 429, "maxTopicsPerNamespace").await;
    let one = &names[opened.iter().position(Result::is_ok).unwrap()];
    let grow = async |count| {
        broker.request("POST", &format!("/admin/v2/persistent/public/default/{one}/partitions"), json!(count)).await.0
    };
    assert_eq!([grow(4).await, grow(3).await], [429, 204]);
}

#[tokio::test]
async fn the_limits_on_unacknowledged_messages_change_under_a_consumer() {
    let broker = Broker::start(&[]).await;
    broker.policy("POST", "maxUnackedMessagesPerConsumer", json!(3)).await;
    broker.policy("POST", "maxUnackedMessagesPerSubscription", json!(5)).await;
    let mut consumer = broker.consumer("t/s?subscriptionType=Shared").await;
    broker.publish("t", &numbers(0..10)).await;
    assert_eq!(consumer.settled().await, numbers(0..3));
    broker.topic("POST", "t/maxUnackedMessagesOnConsumer", json!(9)).await;
    assert_eq!([consumer.payloads(2).await, consumer.settled().await].concat(), numbers(3..5));
}

#[tokio::test]
async fn size_and_delay_policies_hold_over_every_protocol() {
    let broker = Broker::start(&[]).await;
    let (mut socket, mut wire) = (broker.producer("t").await, Wire::producer(&broker, "t").await);
    broker.topic("POST", "t/maxMessageSize", json!(10)).await;
    broker.topic("POST", "t/delayedDelivery", json!({"active": true, "maxDeliveryDelayInMillis": 1000})).await;
    let (large, later) = ("x".repeat(11), Timestamp::now().0 + 3_600_000);
    let delayed = entry(&MessageMetadata { deliver_at: Some(later.cast_signed()), ..Default::default() }, b"binary");
    for (frame, entry, words) in [
        (json!({"payload": large}), &single(&large), "maxMessageSize is 10"),
        (json!({"payload": "", "deliverAt": later}), &delayed, "maxDeliveryDelayInMillis"),
    ] {
        socket.send(&frame);
        assert_says(socket.next().await, words);
        wire.send_entry(0, entry).await;
        assert_says(format!("{:?}", wire.next().await), words);
        assert_says(
            broker.request("POST", "/topics/persistent/public/default/t", json!({"messages": [frame]})).await.1,
            words,
        );
    }
    assert_eq!(broker.plain("POST", "t/messages", json!(large)).await.0, 413);
    assert_eq!(broker.plain("POST", "t/messages?deliverAfterMs=1001", Value::Null).await.0, 400);

    broker.topic("POST", "t/delayedDelivery", json!({"active": false})).await;
    socket.publish([json!({"payload": "socket", "deliverAt": later})]).await;
    wire.publish(&[delayed]).await;
    assert_eq!(broker.consumer("t/s").await.payloads(2).await, ["socket", "binary"]);
}

#[tokio::test]
async fn acks_are_saved_no_more_often_than_the_policy_says_unless_someone_waits() {
    let mut broker = Broker::start(&[]).await;
    let quorums = json!({"bookkeeperEnsemble": 1, "bookkeeperWriteQuorum": 1, "bookkeeperAckQuorum": 1, "managedLedgerMaxMarkDeleteRate": 0.01});
    broker.policy("POST", "persistence", quorums).await;
    broker.publish("t", &numbers(0..2)).await;
    let mut consumer = broker.consumer("t/s").await;
    let messages = consumer.take(2).await;
    consumer.send(&json!({"messageId": messages[0]["messageId"], "context": "c"}));
    consumer.next().await;
    consumer.acknowledge(&messages[1]);
    consumer.send(&json!({"type": "isEndOfTopic"}));
    consumer.next().await;
    broker.until_backlog_is("t", "s", 0).await;
    // Long enough for any other ack to be saved.
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    broker.crash_and_start().await;
    assert_eq!(broker.backlog("t", "s").await, 1);
}

#[tokio::test]
async fn strangers_that_say_nothing_make_way_for_a_client() {
    let broker = Broker::start(&["--memory=64MiB"]).await;
    let (mut old, mut strangers) = (broker.producer("t").await, Vec::new());
    for _ in 0..300 {
        strangers.push(TcpStream::connect(broker.url.trim_start_matches("http://")).await.unwrap());
    }
    broker.publish("t", &["from a new client"]).await;
    assert_eq!(soon("the oldest to be closed", strangers[0].read(&mut [0])).await.unwrap(), 0);
    let metrics = async || broker.request("GET", "/metrics", Value::Null).await.1.to_string();
    eventually("the rest to be counted", async || metrics().await.contains("unauthenticated_connections 25")).await;
    old.publish([json!({"payload": "from an old one"})]).await;
}

#[tokio::test]
async fn large_frames_beyond_the_tenant_s_memory_all_get_through_in_turn() {
    let broker = Broker::start(&["--memory=64MiB"]).await;
    let payload = "x".repeat(3 << 20);
    let send = async |index: usize| match index % 3 {
        0 => drop(broker.publish("t", &[&payload, &payload]).await),
        1 => Wire::producer(&broker, "t").await.publish(&[single(&payload), single(&payload)]).await,
        _ => assert_eq!(broker.plain("POST", "t/messages", json!(payload)).await.0, 200),
    };
    futures_util::future::join_all((0..9).map(send)).await;
    assert_eq!(broker.stats("t").await["msgInCounter"], 15);
}
