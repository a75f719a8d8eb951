//! The binary protocol where real clients cannot go: bad frames, and what must outlast a crash or a move.

use geminga_protocol::{
    Timestamp, compress,
    proto::{
        self, CompressionType, ErrorCode, MessageMetadata, envelope::Command, open_producer::Access, subscribe::Kind,
    },
};
use serde_json::{Value, json};

use crate::support::{Broker, Frames, Wire, assert_says, batch, chunk, entry, single};

fn code_of(answer: &Command) -> ErrorCode {
    match answer {
        Command::Failure(failure) => failure.code(),
        Command::PublishFailure(failure) => failure.code(),
        other => panic!("expected a failure, not {other:?}"),
    }
}

fn epoch_of(answer: &Command) -> Option<u64> {
    let Command::ProducerOpened(opened) = answer else { panic!("expected a producer, not {answer:?}") };
    assert_eq!(opened.ready(), opened.topic_epoch.is_some());
    opened.topic_epoch
}

#[tokio::test]
async fn a_malformed_frame_closes_only_its_own_connection_and_after_its_earlier_receipts() {
    let broker = Broker::start(&["--max-message-size=1KiB"]).await;
    let mut careful = Wire::producer(&broker, "t").await;
    let cases: [(&[u8], _); 6] = [
        (b"\xff\xff\xff\xff", "4294967295 bytes is too large"),
        (b"\0\0\0\0", "shorter than its command"),
        (b"\0\0\0\x04\xff\xff\xff\xff", "shorter than its command"),
        (b"\0\0\0\x06\0\0\0\x02\xff\xff", "malformed"),
        (b"\0\0\0\x06\0\0\0\x02\x08\x06", "type 6 is unknown, or lacks its fields"),
        (b"\0\0\0\x08\0\0\0\x04\x08\x02\x12\0", "does not send that command"),
    ];
    for (frame, cause) in cases {
        let mut careless = Wire::producer(&broker, "t").await;
        careless.send_entry(0, &single("before")).await;
        careless.write(frame).await;
        assert!(matches!(careless.next().await, Command::PublishReceipt(_)));
        assert_says(format!("{:?}", careless.next().await), cause);
        assert_eq!(careless.try_next().await, None);
        careful.publish(&[single("after")]).await;
    }
    for (opening, cause) in
        [(&b"GET / HTTP/1.1\r\n\r\n"[..], "too large"), (b"\0\0\0\x06\0\0\0\x02\x08\x12", "must be Connect")]
    {
        let mut stranger = Wire::dial(&broker).await;
        stranger.write(opening).await;
        assert_says(format!("{:?}", stranger.next().await), cause);
        assert_eq!(stranger.try_next().await, None);
    }
    assert_eq!(broker.reader("t?messageId=earliest").await.payloads(12).await, ["before", "after"].repeat(6));
}

#[tokio::test]
async fn a_bad_entry_is_refused_alone_and_in_its_turn() {
    let broker = Broker::start(&[]).await;
    let (mut producer, plain) = (Wire::producer(&broker, "t").await, MessageMetadata::default());
    let cases = [
        ([single("flipped"), vec![0]].concat(), ErrorCode::Checksum, "checksum"),
        (vec![0xff; 8], ErrorCode::NotAllowed, "malformed"),
        (
            entry(&MessageMetadata { batch_size: Some(i32::MAX), ..plain.clone() }, b"x"),
            ErrorCode::NotAllowed,
            "cannot hold a batch",
        ),
        (entry(&MessageMetadata { batch_size: Some(-1), ..plain }, b"x"), ErrorCode::NotAllowed, "cannot hold a batch"),
        (chunk("m", 2), ErrorCode::NotAllowed, "malformed"),
        (single(&"x".repeat((5 << 20) + (9 << 10))), ErrorCode::NotAllowed, "too large"),
    ];
    for (bad, code, cause) in cases {
        producer.send_entry(1, &single("good")).await;
        producer.send_entry(2, &bad).await;
        assert!(matches!(producer.next().await, Command::PublishReceipt(proto::PublishReceipt { sequence_id: 1, .. })));
        let refusal = producer.next().await;
        assert_eq!(code_of(&refusal), code);
        assert_says(format!("{refusal:?}"), cause);
    }
    assert_eq!(broker.topic("GET", "t/stats", Value::Null).await["msgInCounter"], 6);
}

#[tokio::test]
async fn an_entry_that_cannot_be_opened_reaches_a_socket_as_an_error_that_can_be_acknowledged() {
    let broker = Broker::start(&[]).await;
    let packed = |codec: CompressionType, size| {
        let metadata =
            MessageMetadata { compression: Some(codec.into()), uncompressed_size: Some(size), ..Default::default() };
        entry(&metadata, &compress(codec, &[0; 100_000]).unwrap())
    };
    let mut cases = vec![(
        entry(&MessageMetadata { batch_size: Some(2), ..Default::default() }, &[0xff; 12]),
        "cannot hold a batch of 2",
    )];
    for codec in [CompressionType::Lz4, CompressionType::Zlib, CompressionType::Zstd, CompressionType::Snappy] {
        cases.extend([
            (packed(codec, u32::MAX), "would expand to 4294967295 bytes"),
            (packed(codec, 100_001), "not the stated 100001"),
        ]);
    }
    let (mut producer, mut consumer) =
        (Wire::producer(&broker, "t").await, broker.consumer("t/s?receiverQueueSize=1").await);
    for (bad, cause) in cases {
        producer.publish(&[bad]).await;
        assert_says(&consumer.consume(1).await[0]["errorMsg"], cause);
    }
    producer.publish(&[single("good")]).await;
    assert_eq!(Frames::payload(&consumer.next().await), "good");
    consumer.settle().await;
    assert_eq!(broker.backlog("t", "s").await, 1);
}

#[tokio::test]
async fn acks_within_a_batch_outlast_a_crash_and_the_rest_costs_fewer_permits() {
    let mut broker = Broker::start(&[]).await;
    Wire::producer(&broker, "t").await.publish(&[batch(&["a", "b", "c"]), single("d")]).await;
    let mut consumer = Wire::consumer(&broker, "t", Kind::Shared, 2).await;
    let id = consumer.delivery().await.message_id;
    consumer.acknowledge(&id, &[0b110]).await;
    consumer.acknowledge(&id, &[0b011]).await;

    broker.crash_and_start().await;
    let mut consumer = Wire::consumer(&broker, "t", Kind::Shared, 2).await;
    assert_eq!(consumer.delivery().await.unacknowledged, [0b010]);
    assert_eq!(consumer.delivery().await.message_id.entry_id, id.entry_id + 1);
    consumer.acknowledge(&id, &[0b101]).await;
    assert_eq!(broker.backlog("t", "s").await, 1);
}

#[tokio::test]
async fn a_message_s_chunks_stay_with_one_shared_consumer_across_a_move() {
    let broker = Broker::start(&[]).await;
    let (mut producer, mut first) =
        (Wire::producer(&broker, "t").await, Wire::consumer(&broker, "t", Kind::Shared, 1).await);
    producer.publish(&[chunk("m", 0)]).await;
    first.delivery().await;
    let mut second = Wire::consumer(&broker, "t", Kind::Shared, 9).await;
    broker.topic("PUT", "t/unload", Value::Null).await;
    producer.publish(&[chunk("m", 1), single("next")]).await;
    assert_eq!(second.try_next().await.unwrap().entry, single("next"));
    first.grant(1).await;
    assert_eq!(first.try_next().await.unwrap().entry, chunk("m", 1));
}

#[tokio::test]
async fn an_exclusive_producer_keeps_its_topic_across_a_move_and_its_epoch_across_a_crash() {
    let mut broker = Broker::start(&[]).await;
    let (mut holder, answer) = Wire::try_producer(&broker, "t", Access::Exclusive, None).await;
    let (mut waiter, queued) = Wire::try_producer(&broker, "t", Access::WaitForExclusive, None).await;
    assert_eq!((epoch_of(&answer), epoch_of(&queued)), (Some(0), None));
    for _ in 0..3 {
        broker.topic("PUT", "t/unload", Value::Null).await;
        assert_eq!(
            code_of(&Wire::try_producer(&broker, "t", Access::Exclusive, None).await.1),
            ErrorCode::ProducerFenced
        );
        holder.publish(&[single("mine")]).await;
    }
    drop(holder);
    assert_eq!(epoch_of(&waiter.next().await), Some(1));

    broker.crash_and_start().await;
    let deposed = Wire::try_producer(&broker, "t", Access::ExclusiveWithFencing, Some(0)).await.1;
    assert_eq!(code_of(&deposed), ErrorCode::ProducerFenced);
    assert_eq!(epoch_of(&Wire::try_producer(&broker, "t", Access::WaitForExclusive, Some(1)).await.1), Some(1));
}

#[tokio::test]
async fn a_terminated_topic_ends_at_its_last_receipt_and_stays_so_after_a_crash() {
    let mut broker = Broker::start(&[]).await;
    let mut producer = broker.producer("t").await;
    let mut stored = producer.publish([json!({"payload": "first"})]).await.len();
    (0..2000).for_each(|_| producer.send(&json!({"payload": "racing"})));
    let (last, receipts) = tokio::join!(broker.topic("POST", "t/terminate", Value::Null), producer.take(2000));
    stored += receipts.iter().take_while(|receipt| receipt["result"] == "ok").count();
    receipts[stored - 1..].iter().for_each(|receipt| assert_says(&receipt["errorMsg"], "terminated"));
    assert_eq!(last["entryId"], stored - 1);

    broker.crash_and_start().await;
    assert_eq!(code_of(&Wire::try_producer(&broker, "t", Access::Shared, None).await.1), ErrorCode::TopicTerminated);
    let mut consumer = Wire::consumer(&broker, "t", Kind::Exclusive, 0).await;
    assert_eq!(broker.backlog("t", "s").await, stored as u64);
    broker.topic("POST", "t/subscription/s/skip_all", Value::Null).await;
    assert!(matches!(consumer.next().await, Command::EndOfTopic(_)));
}

#[tokio::test]
async fn a_batch_that_its_client_discards_costs_one_permit() {
    let broker = Broker::start(&[]).await;
    Wire::producer(&broker, "t").await.publish(&[batch(&["x"; 50]), single("next")]).await;
    let mut consumer = Wire::consumer(&broker, "t", Kind::Exclusive, 2).await;
    let message_ids = vec![consumer.delivery().await.message_id];
    consumer.send(Command::Ack(proto::Ack { message_ids, fault: Some(1), ..Default::default() }), &[]).await;
    assert_eq!(consumer.try_next().await.unwrap().entry, single("next"));
}

#[tokio::test]
async fn key_ranges_never_make_a_durable_subscription_pass_over_messages() {
    let broker = Broker::start(&[]).await;
    broker.publish("t", &["of another key"]).await;
    let keys = Some(proto::subscribe::Keys { is_sticky: true, ranges: vec![Default::default()] });
    let mut consumer = Wire::subscriber(&broker, proto::Subscribe { keys, ..Wire::subscription("t") }).await;
    consumer.grant(1).await;
    assert_eq!(consumer.delivery().await.message_id.entry_id, 0);
}

#[tokio::test]
async fn a_shared_subscription_that_is_not_durable_keeps_its_place_across_a_move() {
    let broker = Broker::start(&[]).await;
    let (durable, kind) = (Some(false), Kind::Shared.into());
    let mut consumer = Wire::subscriber(&broker, proto::Subscribe { durable, kind, ..Wire::subscription("t") }).await;
    consumer.grant(9).await;
    for text in ["before", "after"] {
        Wire::producer(&broker, "t").await.publish(&[single(text)]).await;
        let frame = consumer.try_next().await.unwrap();
        let Command::Deliver(delivery) = frame.command else { panic!("{frame:?}") };
        assert_eq!(frame.entry, single(text));
        consumer.acknowledge(&delivery.message_id, &[]).await;
        broker.topic("PUT", "t/unload", Value::Null).await;
    }
}

#[tokio::test]
async fn a_consumer_that_comes_back_replaces_its_own_silent_connection() {
    let broker = Broker::start(&[]).await;
    let subscribe = proto::Subscribe { name: Some("same".into()), ..Wire::subscription("t") };
    let mut silent = Wire::subscriber(&broker, subscribe.clone()).await;
    let mut back = Wire::subscriber(&broker, subscribe.clone()).await;
    assert_eq!(silent.try_next().await, None);

    let mut rival = Wire::connect(&broker).await;
    tokio::select! {
        answer = rival.ask(Command::Subscribe(subscribe.into())) => assert_eq!(code_of(&answer), ErrorCode::ConsumerBusy),
        frame = back.try_next() => panic!("a consumer that answers pings was sent {frame:?}"),
    }
}

#[tokio::test]
async fn an_epoch_of_a_deleted_topic_does_not_evict_the_holder_of_its_namesake() {
    let broker = Broker::start(&[]).await;
    let (mut holder, answer) = Wire::try_producer(&broker, "t", Access::Exclusive, None).await;
    let stranger = Wire::try_producer(&broker, "t", Access::Exclusive, epoch_of(&answer)).await.1;
    assert_eq!(code_of(&stranger), ErrorCode::ProducerFenced);
    holder.publish(&[single("still mine")]).await;
}

#[tokio::test]
async fn a_publish_time_finds_its_message_whether_the_producer_s_clock_is_ahead_or_behind() {
    let broker = Broker::start(&[]).await;
    for (topic, first) in [("ahead", Timestamp::now().0 + 20_000), ("behind", Timestamp::now().0 - 2_000)] {
        let at = |index| entry(&MessageMetadata { publish_time: first + index, ..Default::default() }, b"");
        let mut producer = Wire::producer(&broker, topic).await;
        producer.publish(&[at(0), at(1), at(2)]).await;
        broker.topic("PUT", &format!("{topic}/unload"), Value::Null).await;
        producer.publish(&[at(3), at(4)]).await;
        for (index, entry) in (0..).zip([0, 1, 2, 0, 1]) {
            let id = broker.topic("GET", &format!("{topic}/messageid/{}", first + index), Value::Null).await;
            assert_eq!(id["entryId"], entry, "{topic} {index}");
        }
    }
}
