//! An operator stops writes or reads, and starts them again.

use serde_json::{Value, json};

use crate::support::{Broker, Client, Cluster, Frames, assert_says};

async fn outcome(producer: &mut Frames, mut frame: Value) -> Result<(), String> {
    frame["payload"] = "m".into();
    producer.send(&frame);
    producer.next().await["errorMsg"].as_str().map_or(Ok(()), |reason| Err(reason.into()))
}

async fn switch(client: &Client, topic: &str, pause: Value) {
    let method = if pause.is_null() { "DELETE" } else { "PUT" };
    assert_eq!(client.plain(method, &format!("{topic}/pause"), pause).await.0, 204);
}

#[tokio::test]
async fn writes_stop_at_the_answer_and_stay_stopped_through_a_crash() {
    let mut broker = Broker::start(&[]).await;
    broker.topic("PUT", "t/partitions", json!(2)).await;
    let mut producer = broker.producer("t?messageRoutingMode=RoundRobinPartition").await;
    switch(&broker, "t-partition-0", json!({"writes": true})).await;
    assert_says(
        outcome(&mut producer, json!({"partition": 0})).await.unwrap_err(),
        "not stored: an operator has paused",
    );
    for _ in 0..4 {
        assert_eq!(outcome(&mut producer, json!({})).await, Ok(()), "a message with no key takes another partition");
    }
    switch(&broker, "t", json!({"writes": true})).await;
    broker.crash_and_start().await;
    assert_eq!(broker.plain("POST", "t/messages", json!(1)).await.0, 503);
    assert_eq!(
        broker.plain("GET", "t-partition-1/pause", Value::Null).await.1,
        json!({"writes": true, "reads": false})
    );
    assert_eq!(broker.consumer("t/s").await.drain(4).await, ["m"; 4]);
    switch(&broker, "t", Value::Null).await;
    let mut producer = broker.producer("t").await;
    assert_eq!(outcome(&mut producer, json!({"partition": 1})).await, Ok(()));
    assert!(outcome(&mut producer, json!({"partition": 0})).await.is_err());
}

#[tokio::test]
async fn consumers_stay_connected_and_acknowledge_while_reads_are_stopped() {
    let broker = Broker::start(&[]).await;
    let mut consumer = broker.consumer("t/s").await;
    broker.publish("t", &["before"]).await;
    let held = consumer.next().await;
    switch(&broker, "t", json!({"reads": true})).await;
    broker.publish("t", &["during"]).await;
    broker.topic("PUT", "t/unload", Value::Null).await;
    consumer.acknowledge(&held);
    assert!(consumer.settle().await.is_empty());
    assert_eq!(broker.backlog("t", "s").await, 1);
    switch(&broker, "t", Value::Null).await;
    assert_eq!(consumer.payloads(1).await, ["during"]);
    assert_eq!(broker.plain("PUT", "t/pause", json!({"write": true})).await.0, 400);
}

#[tokio::test]
async fn an_owners_pause_holds_for_its_topics_until_they_leave_it() {
    let Some(mut cluster) = Cluster::create().await else { return };
    let mut producer = cluster.producer("t").await;
    let owner = cluster.busiest_owner().await;
    let route = format!("owners/{}/pause", cluster.address(owner));
    for method in ["PUT", "DELETE", "PUT"] {
        cluster.call(method, &route).await;
        assert_eq!(cluster.call("GET", &route).await["reads"], method == "PUT");
        assert_eq!(outcome(&mut producer, json!({})).await.is_err(), method == "PUT");
    }
    cluster.stop(owner).await;
    assert_eq!(outcome(&mut producer, json!({})).await, Ok(()));
}
