//! Every consumer of a broadcast gets every message, and each name keeps its own place.

use serde_json::{Value, json};

use crate::support::{Broker, Client, Frames, eventually, numbers};

async fn member(client: &Client, name: &str) -> Frames {
    client.consumer(&format!("t/all?subscriptionType=Broadcast&consumerName={name}")).await
}

async fn names(client: &Client) -> Vec<String> {
    let stats = client.subscription_stats("t", "all").await;
    stats["broadcastConsumers"].as_object().into_iter().flat_map(|members| members.keys().cloned()).collect()
}

#[tokio::test]
async fn each_name_goes_on_from_its_own_place_after_a_crash_and_in_new_partitions() {
    let mut broker = Broker::start(&[]).await;
    broker.topic("PUT", "t/partitions", json!(2)).await;
    let (mut ahead, mut behind, mut nameless) =
        (member(&broker, "a").await, member(&broker, "b").await, member(&broker, "").await);
    broker.publish("t", &numbers(0..3)).await;
    for (consumer, count) in [(&mut ahead, 3), (&mut behind, 1), (&mut nameless, 3)] {
        assert_eq!(consumer.drain(count as usize).await, numbers(0..count));
        consumer.settle().await;
    }
    assert_eq!(broker.refusal("consumer", "t/all?subscriptionType=Broadcast&consumerName=a").await.0, 409);
    assert_eq!(broker.refusal("consumer", "t/all?subscriptionType=Shared").await.0, 409);
    broker.crash_and_start().await;
    assert_eq!(names(&broker).await, ["a", "b"]);

    let mut behind = member(&broker, "b").await;
    assert_eq!(behind.drain(2).await, numbers(1..3));
    broker.topic("POST", "t/partitions", json!(3)).await;
    broker.publish("t-partition-2", &["new"]).await;
    assert_eq!(behind.drain(1).await, ["new"]);
    assert_eq!(member(&broker, "a").await.drain(1).await, ["new"]);
    broker.topic("DELETE", "t/subscription/all?force=true", Value::Null).await;
    assert_eq!(broker.topic("GET", "t/subscriptions", Value::Null).await, json!([]));
}

#[tokio::test]
async fn one_read_of_a_backlog_serves_all_consumers() {
    let broker = Broker::start(&[]).await;
    let mut consumers = Vec::new();
    for name in numbers(0..20) {
        consumers.push(member(&broker, &name).await);
    }
    assert_eq!(broker.plain("PUT", "t/pause", json!({"reads": true})).await.0, 204);
    broker.publish("t", &vec!["x".repeat(1000); 300]).await;
    broker.topic("PUT", "t/unload", Value::Null).await;
    eventually("all to be back", async || broker.subscription_stats("t", "all").await["consumers"][19].is_object())
        .await;
    assert_eq!(broker.plain("DELETE", "t/pause", Value::Null).await.0, 204);
    futures_util::future::join_all(consumers.iter_mut().map(|consumer| consumer.consume(300))).await;
    let read = broker.topic("GET", "t/stats", Value::Null).await["bytesReadCounter"].as_u64().unwrap();
    assert!((300_000..700_000).contains(&read), "{read} bytes were read");
}

#[tokio::test]
async fn a_consumer_that_never_returns_expires_and_one_that_stays_does_not() {
    let mut broker = Broker::start(&[]).await;
    let briefly = async |broker: &Broker, name: &str| member(broker, &format!("{name}&broadcastExpirySeconds=1")).await;
    let (_stays, leaves) = (briefly(&broker, "stays").await, briefly(&broker, "leaves").await);
    member(&broker, "patient").await.close().await;
    broker.publish("t", &["a"]).await;
    leaves.close().await;
    eventually("one to expire", async || names(&broker).await.len() == 2).await;
    assert_eq!(names(&broker).await, ["patient", "stays"]);
    broker.crash_and_start().await;
    eventually("the other to expire", async || names(&broker).await == ["patient"]).await;
}
