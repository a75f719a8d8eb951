//! Routing to partitions, and their growth under live clients.

use std::collections::BTreeSet;

use geminga_protocol::{HashingScheme, MessageId};
use serde_json::{Value, json};

use crate::support::{Broker, Frames, numbers};

fn partitions(ids: &[MessageId]) -> Vec<u32> {
    ids.iter().map(|id| id.partition.unwrap()).collect()
}

fn plain(payloads: std::ops::Range<u32>) -> impl Iterator<Item = Value> {
    payloads.map(|number| json!({"payload": number.to_string()}))
}

#[tokio::test]
async fn each_routing_mode_picks_its_partitions() {
    let broker = Broker::start(&[]).await;
    broker.topic("PUT", "t/partitions", json!(4)).await;
    let route = async |query: &str, frames: Vec<Value>| {
        partitions(&broker.producer(&format!("t?{query}")).await.publish(frames).await)
    };

    assert_eq!(BTreeSet::from_iter(route("", plain(0..8).collect()).await).len(), 1);
    let turns = route("messageRoutingMode=RoundRobinPartition", plain(0..8).collect()).await;
    assert!(turns.windows(2).all(|pair| pair[1] == (pair[0] + 1) % 4), "{turns:?}");
    let explicit = [3, 0, 2].map(|index| json!({"payload": "", "key": "k", "partition": index}));
    assert_eq!(route("", explicit.into()).await, [3, 0, 2]);
    for (query, scheme) in [("", HashingScheme::JavaString), ("hashingScheme=Murmur3_32Hash", HashingScheme::Murmur3)] {
        let keyed = numbers(0..20).into_iter().map(|key| json!({"payload": "", "key": key})).collect();
        assert_eq!(route(query, keyed).await, Vec::from_iter(numbers(0..20).iter().map(|key| scheme.hash(key) % 4)));
    }
}

#[tokio::test]
async fn new_partitions_reach_live_clients_and_subscriptions_that_are_away() {
    let broker = Broker::start(&[]).await;
    broker.topic("PUT", "t/partitions", json!(2)).await;
    broker.topic("PUT", "t/subscription/away", Value::Null).await;
    let mut producer = broker.producer("t?messageRoutingMode=RoundRobinPartition").await;
    let mut live = broker.consumer("t/live?subscriptionInitialPosition=Latest").await;
    let mut reader = broker.reader("t").await;

    let mut used = BTreeSet::new();
    let (mut sent, is_grown) = (0, std::cell::Cell::new(false));
    let publish = async {
        while !is_grown.get() || used.len() < 5 {
            used.extend(partitions(&producer.publish(plain(sent..sent + 10)).await));
            sent += 10;
        }
    };
    let grow = async {
        broker.topic("POST", "t/partitions", json!(5)).await;
        is_grown.set(true);
    };
    tokio::join!(publish, grow);

    let mut away = broker.consumer("t/away?subscriptionInitialPosition=Latest").await;
    for consumer in [&mut live, &mut reader, &mut away] {
        let received = BTreeSet::from_iter(consumer.consume(sent as usize).await.iter().map(Frames::payload));
        assert_eq!(received, BTreeSet::from_iter(numbers(0..sent)));
    }
    live.close().await;
    assert_eq!(broker.backlog("t", "live").await, 0);
}

#[tokio::test]
async fn failover_consumers_share_the_partitions() {
    let broker = Broker::start(&[]).await;
    broker.topic("PUT", "t/partitions", json!(2)).await;
    let mut one = broker.consumer("t/s?subscriptionType=Failover&consumerName=a").await;
    let mut other = broker.consumer("t/s?subscriptionType=Failover&consumerName=b").await;
    let frames = [0, 1].map(|index| json!({"payload": index.to_string(), "partition": index}));
    broker.producer("t").await.publish(frames).await;
    assert_eq!(one.next().await["topic"], "persistent://public/default/t-partition-0");
    assert_eq!(other.payloads(1).await, ["1"]);
    drop(other);
    assert_eq!(one.payloads(1).await, ["1"]);
}
