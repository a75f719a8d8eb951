//! Tenants' quotas, at one gateway and over two.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Broker, Client, Cluster, Slot, assert_says, eventually, kilobytes};

async fn set_quota(client: &Client, quota: Value) {
    client.api("PUT", "tenants/public/quota", quota).await;
}

async fn usage(client: &Client, name: &str) -> f64 {
    client.api("GET", "tenants/public/usage", Value::Null).await[name].as_f64().unwrap()
}

#[tokio::test]
async fn a_quota_reads_back_and_a_misspelt_or_impossible_one_is_refused() {
    let broker = Broker::start(&[]).await;
    set_quota(&broker, json!({"topics": 2, "connections": null})).await;
    for (unfit, words) in [
        (json!({"topic": 1}), "no quota"),
        (json!({"storageBytes": -1}), "storageBytes must be"),
        (json!({"publishBytesPerSecond": 0}), "above 0"),
    ] {
        assert_says(broker.request("PUT", "/api/v1/tenants/public/quota", unfit).await.1, words);
    }
    assert_eq!(broker.api("GET", "tenants/public/quota", Value::Null).await, json!({"topics": 2}));
    assert_eq!(broker.request("PUT", "/api/v1/tenants/nobody/quota", json!({})).await.0, 404);

    broker.admin("PUT", "namespaces/public/other", Value::Null).await;
    broker.admin("PUT", "persistent/public/other/t/partitions", json!(2)).await;
    assert_eq!(
        broker.refusal("producer", "t").await,
        (429, "tenant public has reached its limit of 2 (the quota topics)".into())
    );
    assert_eq!(usage(&broker, "topics").await, 2.0);
}

#[tokio::test]
async fn a_tenant_over_its_storage_publishes_again_once_it_has_deleted() {
    let broker = Broker::start(&[]).await;
    set_quota(&broker, json!({"storageBytes": 50_000})).await;
    let mut producer = broker.producer("small").await;
    broker.publish("large", &kilobytes(0..100)).await;
    eventually("the quota to be reached", async || broker.try_open("producer", "small").await.is_err()).await;
    assert_eq!(broker.plain("POST", "small/messages", Value::Null).await.0, 429);
    producer.send(&json!({"payload": ""}));
    assert_says(producer.next().await, "storageBytes");

    let in_open_ledger = usage(&broker, "storageBytes").await;
    broker.topic("PUT", "large/unload", Value::Null).await;
    assert!((100_000.0..130_000.0).contains(&in_open_ledger) && usage(&broker, "storageBytes").await == in_open_ledger);
    assert_eq!(broker.reader("large?messageId=earliest").await.payloads(100).await, kilobytes(0..100));
    broker.topic("DELETE", "large?force=true", Value::Null).await;
    eventually("room", async || broker.try_open("producer", "small").await.is_ok()).await;
    producer.publish([json!({"payload": ""})]).await;
}

#[tokio::test]
async fn quotas_hold_over_two_gateways_with_redis_and_without() {
    let Some(mut cluster) = Cluster::create().await else { return };
    let first = Client::clone(&cluster);
    cluster.start(Slot::Gateway(1)).await;
    let gateways = [first, Client::clone(&cluster)];

    set_quota(&gateways[0], json!({"connections": 4})).await;
    let mut readers = Vec::new();
    while readers.len() < 4 {
        eventually("a seat", async || gateways[0].try_open("reader", "t").await.map(|it| readers.push(it)).is_ok())
            .await;
    }
    eventually("the other gateway to refuse", async || gateways[1].try_open("producer", "t").await.is_err()).await;
    assert_says(gateways[1].refusal("producer", "t").await.1, "the quota connections");
    eventually("the count", async || usage(&gateways[1], "connections").await == 4.0).await;
    drop(readers);

    set_quota(&gateways[0], json!({"publishMessagesPerSecond": 100, "dispatchBytesPerSecond": 100_000})).await;
    for topic in ["with-redis", "without-redis"] {
        // Until then a gateway may still go by the last quota, or by the other's last report.
        tokio::time::sleep(Duration::from_secs(4)).await;
        let (payloads, began) = (kilobytes(0..200), Instant::now());
        futures_util::future::join_all(gateways.iter().map(|it| it.publish(topic, &payloads))).await;
        assert!(began.elapsed() >= Duration::from_secs(3), "{topic}: {:?}", began.elapsed());

        let read = async |(index, gateway): (usize, &Client)| {
            gateway.consumer(&format!("{topic}/{index}")).await.drain(200).await
        };
        let began = Instant::now();
        futures_util::future::join_all(gateways.iter().enumerate().map(read)).await;
        assert!(began.elapsed() >= Duration::from_secs(3), "{topic}: {:?}", began.elapsed());
        if topic == "with-redis" {
            cluster.redis.kill().await;
        }
    }
}
