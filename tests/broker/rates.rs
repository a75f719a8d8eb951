//! Publish, dispatch and subscribe rates. Only how slow things are at least is judged, which no load can spoil.

use std::time::{Duration, Instant};

use geminga_protocol::proto::{envelope::Command, subscribe::Kind};
use serde_json::{Value, json};

use crate::support::{Broker, Wire, eventually, kilobytes, numbers, single};

/// Each rate starts with a second's worth of credit.
const AT_LEAST: Duration = Duration::from_millis(1900);

#[tokio::test]
async fn a_publish_rate_slows_producers_beyond_their_time_out_and_across_a_move_and_drops_nothing() {
    let broker = Broker::start(&[]).await;
    for (topic, rate) in [
        ("messages", json!({"publishThrottlingRateInMsg": 50})),
        ("bytes", json!({"publishThrottlingRateInByte": 50_000})),
    ] {
        let mut consumer = broker.consumer(&format!("{topic}/s")).await;
        broker.topic("POST", &format!("{topic}/publishRate"), rate).await;
        let (mut producer, began) = (broker.producer(&format!("{topic}?sendTimeoutMillis=1500")).await, Instant::now());
        let publish = producer.publish(kilobytes(0..200).into_iter().map(|payload| json!({"payload": payload})));
        let consume = async {
            let first = consumer.drain(60).await;
            broker.topic("PUT", &format!("{topic}/unload"), Value::Null).await;
            [first, consumer.drain(140).await].concat()
        };
        assert_eq!(tokio::join!(publish, consume).1, kilobytes(0..200));
        assert!(began.elapsed() >= AT_LEAST, "{topic}");
    }
}

#[tokio::test]
async fn a_producer_does_not_wait_behind_all_that_another_has_sent() {
    let broker = Broker::start(&[]).await;
    broker.policy("POST", "publishRate", json!({"publishThrottlingRateInMsg": 20})).await;
    let mut greedy = broker.producer("t").await;
    (0..10_000).for_each(|_| greedy.send(&json!({"payload": ""})));
    greedy.take(21).await;
    broker.publish("t", &["modest"]).await;
    broker.policy("DELETE", "publishRate", Value::Null).await;
    assert!(greedy.take(9979).await.iter().all(|receipt| receipt["result"] == "ok"));
}

#[tokio::test]
async fn dispatch_rates_slow_a_subscription_or_all_of_a_topic_s_and_starve_none() {
    let broker = Broker::start(&[]).await;
    for (topic, messages) in [("dispatchRate", 80), ("subscriptionDispatchRate", 20)] {
        broker.publish(topic, &numbers(0..60)).await;
        broker
            .topic(
                "POST",
                &format!("{topic}/{topic}"),
                json!({"dispatchThrottlingRateInMsg": messages, "ratePeriodInSecond": 1}),
            )
            .await;
        let consume = async |kind| {
            let mut consumer = broker.consumer(&format!("{topic}/{kind}?subscriptionType={kind}")).await;
            assert_eq!(consumer.drain(60).await, numbers(0..60));
        };
        let began = Instant::now();
        futures_util::future::join_all(["Exclusive", "Failover", "Shared", "Key_Shared"].map(consume)).await;
        assert!(began.elapsed() >= AT_LEAST, "{topic}");
    }

    broker.publish("t", &numbers(0..10_000)).await;
    broker.topic("POST", "t/dispatchRate", json!({"dispatchThrottlingRateInMsg": 20})).await;
    let mut first = broker.consumer("t/a").await;
    first.take(21).await;
    assert_eq!(broker.consumer("t/z").await.payloads(5).await, numbers(0..5));
}

#[tokio::test]
async fn a_consumer_that_subscribes_too_often_waits() {
    let broker = Broker::start(&[]).await;
    broker
        .policy("POST", "subscribeRate", json!({"subscribeThrottlingRatePerConsumer": 1, "ratePeriodInSecond": 1}))
        .await;
    let began = Instant::now();
    for _ in 0..3 {
        broker.consumer("t/s?consumerName=restless").await.close().await;
    }
    assert!(began.elapsed() >= AT_LEAST);
}

#[tokio::test]
async fn an_ack_gets_past_the_sends_of_a_producer_that_is_held_back_on_its_connection() {
    let broker = Broker::start(&[]).await;
    broker.publish("other", &["to be acknowledged"]).await;
    let mut wire = Wire::producer(&broker, "t").await;
    broker.topic("POST", "t/publishRate", json!({"publishThrottlingRateInMsg": 1})).await;
    wire.ask(Command::Subscribe(
        geminga_protocol::proto::Subscribe { kind: Kind::Shared.into(), ..Wire::subscription("other") }.into(),
    ))
    .await;
    wire.grant(1).await;
    let message_ids = vec![wire.delivery().await.message_id];

    // Far more than the broker and the kernel hold.
    let entry = single(&"x".repeat(16 << 10));
    for sequence_id in 0..2000 {
        wire.send_entry(sequence_id, &entry).await;
    }
    wire.send(Command::Ack(geminga_protocol::proto::Ack { message_ids, ..Default::default() }), &[]).await;
    eventually("the ack", async || broker.backlog("other", "s").await == 0).await;

    broker.topic("DELETE", "t/publishRate", Value::Null).await;
    let mut answered = 0;
    loop {
        match wire.next().await {
            Command::PublishReceipt(receipt) => {
                assert_eq!(receipt.sequence_id, std::mem::replace(&mut answered, receipt.sequence_id + 1))
            }
            Command::Pong(_) => {}
            Command::CloseProducer(_) => break,
            other => panic!("{other:?}"),
        }
    }
    assert_eq!(broker.stats("t").await["msgInCounter"], answered, "the client sends the rest again");
}

#[tokio::test]
async fn what_waits_for_a_rate_is_still_stored_when_its_client_closes() {
    let broker = Broker::start(&[]).await;
    broker.policy("POST", "publishRate", json!({"publishThrottlingRateInMsg": 1})).await;
    let mut producer = broker.producer("t").await;
    numbers(0..8).iter().for_each(|payload| producer.send(&json!({"payload": payload})));
    let (mut consumer, _closing) = (broker.consumer("t/s").await, tokio::spawn(producer.0.close()));
    assert_eq!(consumer.drain(8).await, numbers(0..8));
}
