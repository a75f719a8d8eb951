//! Bad input gets an error that names its cause, disturbs no other client, and moves no cursor.

use geminga_client::ClientError;
use geminga_protocol::{MessageId, Position};
use rand::{RngExt, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::support::{Broker, assert_says, seeded};

#[tokio::test]
async fn a_bad_publish_is_refused_alone_and_the_socket_goes_on() {
    let broker = Broker::start(&["--max-message-size=1KiB"]).await;
    let mut producer = broker.producer("t?payloadEncoding=base64").await;
    let with = |name: &str, value: Value| json!({"payload": "", name: value}).to_string();
    let cases = [
        ("{".into(), 3, "not the JSON expected"),
        ("null".into(), 3, "must be a JSON object"),
        ("[".repeat(100_000), 3, "not the JSON expected"),
        (format!("[{}0]", "0,".repeat(10_000)), 3, "at most 10000 frames"),
        ("{}".into(), 7, "no payload"),
        (with("payload", json!("no base64!")), 7, "not base64"),
        (with("payload", json!(5)), 3, "invalid type"),
        (with("payload", json!("AAAA".repeat(342))), 8, "too large: 1026 bytes"),
        (with("eventTime", json!("yesterday")), 7, "eventTime"),
        (with("properties", json!({"a": {}})), 3, "invalid type"),
        (with("key", json!("k".repeat(70_000))), 8, "keys and properties"),
        (with("context", json!("c".repeat(2000))), 7, "context is longer"),
        (with("partition", json!(3)), 7, "no partition 3"),
    ];
    for (frame, code, cause) in cases {
        producer.0.push(frame);
        let answer = producer.next().await;
        assert_says(&answer["errorMsg"], cause);
        assert_eq!(answer["result"], format!("send-error:{code}"), "{answer}");
    }
    producer.publish([json!({"payload": "Z29vZA=="})]).await;
    assert_eq!(broker.reader("t?messageId=earliest").await.payloads(1).await, ["good"]);
}

#[tokio::test]
async fn an_oversized_frame_closes_only_its_own_socket_and_after_its_earlier_receipts() {
    let broker = Broker::start(&["--max-message-size=1KiB"]).await;
    let (mut careless, mut careful) = (broker.producer("t").await, broker.producer("t").await);
    careless.send(&json!({"payload": "small"}));
    careless.send(&json!({"payload": "x".repeat(2 << 20)}));
    assert_eq!(careless.next().await["result"], "ok");
    let closed = careless.try_next().await.unwrap_err();
    assert!(matches!(&closed, ClientError::Closed { code: 1009, reason } if reason.contains("too large")), "{closed}");
    careful.publish([json!({"payload": "fine"})]).await;
    assert_eq!(broker.reader("t?messageId=earliest").await.payloads(2).await, ["small", "fine"]);
}

#[tokio::test]
async fn the_largest_message_passes_whole() {
    let (broker, largest) = (Broker::start(&[]).await, "é".repeat(5 << 19));
    broker.publish("t", &[&largest, "next"]).await;
    assert!(broker.consumer("t/s").await.payloads(2).await == [&largest, "next"]);
}

#[tokio::test]
async fn a_bad_ack_is_answered_and_moves_no_cursor() {
    let broker = Broker::start(&[]).await;
    let (own, foreign) = (broker.publish("t", &["a", "b"]).await[1], broker.publish("other", &["c"]).await[0]);
    let mut consumer = broker.consumer("t/s").await;
    consumer.take(2).await;
    let at = |position| MessageId::new(position, None).to_string();
    let cases = [
        (json!(null), "no messageId"),
        (json!("not base64!"), "not base64"),
        (json!("aGVsbG8="), "not of a message id"),
        (json!(foreign.to_string()), "no such message"),
        (json!(at(own.position.advanced(1))), "no such message"),
        (json!(at(Position::new(u64::MAX, u64::MAX))), "no such message"),
        (
            json!(MessageId { batch: Some(geminga_protocol::BatchPlace { index: 4, size: 0 }), ..own }.to_string()),
            "no such message",
        ),
    ];
    for kind in ["acknowledge", "cumulativeAcknowledge", "negativeAcknowledge"] {
        for (id, cause) in &cases {
            consumer.send(&json!({"type": kind, "messageId": id}));
            assert_says(&consumer.next().await["errorMsg"], cause);
        }
    }
    consumer.0.push("{\"messageId\":");
    assert_eq!(consumer.next().await["result"], "error:3");

    broker.publish("t", &["what the ack ahead of its time named"]).await;
    assert_eq!(consumer.payloads(1).await, ["what the ack ahead of its time named"]);
    assert_eq!(broker.backlog("t", "s").await, 3);
}

#[tokio::test]
async fn bad_names_and_parameters_are_refused_at_the_handshake_and_create_nothing() {
    let broker = Broker::start(&[]).await;
    let cases = [
        ("producer/persistent/public/default/a%0Ab", 400, "contains '\\n'"),
        ("producer/persistent/public/default/a%2Fb", 400, "contains '/'"),
        ("producer/persistent/public/default/%FF", 400, "not UTF-8"),
        ("producer/persistent/a%20b/default/t", 400, "tenant name"),
        ("producer/persistent/public/missing/t", 404, "namespace public/missing does not exist"),
        (&format!("producer/persistent/public/default/{}", "t".repeat(256)), 400, "the limit is 255"),
        ("producer/persistent/public/default/t?sendTimeoutMillis=soon", 400, "sendTimeoutMillis"),
        ("consumer/persistent/public/default/t/%00", 400, "subscription name"),
        ("consumer/persistent/public/default/t/s?subscriptionType=shared", 400, "Key_Shared"),
        ("reader/persistent/public/default/t?messageId=first", 400, "message id"),
    ];
    for (target, expected, cause) in cases {
        let Err(ClientError::Refused { status, reason }) = broker.endpoint.socket(&format!("/ws/v2/{target}")).await
        else {
            panic!("{target} was not refused");
        };
        assert_says(&reason, cause);
        assert_eq!(status, expected, "{reason}");
    }
    assert_eq!(broker.admin("GET", "persistent/public/default", Value::Null).await, json!([]));
}

#[tokio::test]
async fn frames_with_random_values_in_every_field_are_each_answered() {
    let (broker, mut random) = (Broker::start(&[]).await, seeded());
    let names = "payload key orderingKey properties eventTime sequenceId partition replicationClusters deliverAt \
                 type messageId permitMessages";
    let values = json!([null, true, -1, 0, i64::MAX, u64::MAX, 1e308, "", "\0\"\\", "😀", "CAEQAA==", "permit",
        "9999-12-31T23:59:59+23:59", "1969-01-01T00:00:00Z", [], [[]], ["a"], {}, {"": 1}]);
    let mut sockets = [broker.producer("t").await, broker.consumer("u/s").await, broker.reader("u").await];
    for number in 0..1500 {
        let mut frame = json!({"payload": "p", "context": number});
        for name in names.split(' ') {
            if random.random_ratio(1, 5) {
                frame[name] = values.as_array().unwrap().choose(&mut random).unwrap().clone();
            }
        }
        let socket = &mut sockets[number % 3];
        socket.send(&frame);
        assert_eq!(socket.next().await["context"], number.to_string(), "{frame}");
    }
}
