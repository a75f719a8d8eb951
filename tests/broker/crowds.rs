//! More topics than fit in memory, and many sockets on one topic.

use futures_util::{StreamExt, future::join_all, stream};
use serde_json::{Value, json};

use crate::support::{Broker, Frames, count_rows, eventually, numbers};

#[tokio::test]
async fn idle_topics_make_way_for_others_and_lose_nothing() {
    // This memory is for 256.
    const TOPICS: usize = 400;
    let mut broker = Broker::start(&["--memory=64MiB"]).await;
    let (mut producer, mut consumer) = (broker.producer("busy").await, broker.consumer("busy/s").await);
    let fill = async |number| {
        broker.subscribe(&format!("t{number}"), "s").await;
        assert_eq!(broker.plain("POST", &format!("t{number}/messages"), json!(number)).await.0, 200);
    };
    stream::iter(0..TOPICS).for_each_concurrent(16, fill).await;

    let catalogue = broker.catalogue_url();
    eventually("topics to be unloaded", async || count_rows(&catalogue, "topics WHERE sweep_at = 0").await < 300).await;
    assert_eq!(count_rows(&catalogue, "topics WHERE name LIKE '%/busy' AND epoch = 1 AND sweep_at = 0").await, 1);
    producer.publish([json!({"payload": "still here"})]).await;
    assert_eq!(consumer.drain(1).await, ["still here"]);

    broker.crash_and_start().await;
    let check = async |number: usize| {
        assert_eq!(broker.consumer(&format!("t{number}/s")).await.payloads(1).await, [number.to_string()]);
    };
    stream::iter(0..TOPICS).for_each_concurrent(16, check).await;
}

#[tokio::test]
async fn of_many_that_create_a_topic_at_once_one_succeeds() {
    let broker = Broker::start(&[]).await;
    let paths = ["default/a", "default/b", "missing/a"].map(|name| format!("/admin/v2/persistent/public/{name}"));
    let create = async |index: usize| (index % 3, broker.request("PUT", &paths[index % 3], Value::Null).await.0);
    let outcomes = join_all((0..30).map(create)).await;
    let count = |outcome| outcomes.iter().filter(|it| **it == outcome).count();
    assert_eq!([(0, 204), (0, 409), (1, 204), (1, 409), (2, 404)].map(count), [1, 9, 1, 9, 10], "{outcomes:?}");
}

#[tokio::test]
async fn sockets_that_share_a_message_s_encoding_each_get_what_is_theirs() {
    let broker = Broker::start(&[]).await;
    let open = async |index| broker.consumer(&format!("t/s{index}?negativeAckRedeliveryDelay=1")).await;
    let mut consumers = join_all((0..12).map(open)).await;
    let mut other_encoding = broker.reader("t?payloadEncoding=json").await;
    let ids = broker.publish("t", &numbers(0..20)).await;

    let first = consumers[0].take(20).await;
    assert_eq!(Vec::from_iter(first.iter().map(Frames::payload)), numbers(0..20));
    assert!(first.iter().zip(&ids).all(|(message, id)| message["messageId"] == id.to_string()));
    for consumer in &mut consumers[1..] {
        assert_eq!(consumer.take(20).await, first);
    }
    assert_eq!(other_encoding.next().await["payload"], json!(0));

    first[1..].iter().for_each(|message| consumers[0].acknowledge(message));
    consumers[0].settle().await;
    consumers[0].reject(&first[0]);
    let again = consumers[0].next().await;
    assert_eq!((&again["messageId"], &again["redeliveryCount"]), (&first[0]["messageId"], &json!(1)));
}
