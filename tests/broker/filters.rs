//! A subscription's filter decides what it gets, and what it skips counts as acknowledged.

use serde_json::{Value, json};

use crate::support::{Broker, Wire, assert_says, batch_with};

fn query(filter: &str) -> String {
    format!("filter={}", filter.replace('%', "%25").replace(' ', "%20").replace('>', "%3E").replace('<', "%3C"))
}

fn order(amount: u32) -> Value {
    let region = if amount.is_multiple_of(2) { "eu" } else { "us" };
    json!({"payload": amount.to_string(), "key": "k", "properties": {"region": region, "amount": amount}})
}

#[tokio::test]
async fn it_stays_with_the_subscription_and_acknowledges_what_it_skips() {
    let mut broker = Broker::start(&[]).await;
    broker.topic("PUT", "t/partitions", json!(2)).await;
    let filter = query("region = 'eu' AND amount > 2995");
    for kind in ["Exclusive", "Failover", "Shared", "Key_Shared"] {
        broker.consumer(&format!("t/{kind}?subscriptionType={kind}&{filter}")).await.close().await;
    }
    broker.producer("t").await.publish((0..3002).map(order)).await;
    broker.crash_and_start().await;
    assert_eq!(broker.reader(&format!("t?messageId=earliest&{filter}")).await.drain(3).await, ["2996", "2998", "3000"]);
    for kind in ["Exclusive", "Failover", "Shared", "Key_Shared"] {
        let mut consumer = broker.consumer(&format!("t/{kind}?subscriptionType={kind}")).await;
        assert_eq!(consumer.payloads(3).await, ["2996", "2998", "3000"], "{kind}");
        broker.until_backlog_is("t", kind, 3).await;
    }
}

#[tokio::test]
async fn it_is_exact_within_a_batch_whose_parts_are_acknowledged_across_a_crash() {
    let mut broker = Broker::start(&[]).await;
    let mut consumer = broker.consumer(&format!("t/s?{}", query("key LIKE 'y%'"))).await;
    let batches = [
        batch_with(&[("a", "no"), ("b", "yes"), ("c", ""), ("d", "yes"), ("e", "yes")]),
        batch_with(&[("f", "no")]),
        batch_with(&[("g", "y")]),
    ];
    Wire::producer(&broker, "t").await.publish(&batches).await;
    let messages = consumer.take(4).await;
    assert_eq!(json!(Vec::from_iter(messages.iter().map(|it| &it["payload"]))), json!(["b", "d", "e", "g"]));
    consumer.acknowledge(&messages[1]);
    consumer.settle().await;
    broker.crash_and_start().await;
    let mut consumer = broker.consumer("t/s").await;
    assert_eq!(consumer.drain(3).await, ["b", "e", "g"]);
    assert!(consumer.settle().await.is_empty());
    assert_eq!(broker.backlog("t", "s").await, 0);
}

#[tokio::test]
async fn it_is_replaced_only_on_purpose_and_with_no_consumer() {
    let broker = Broker::start(&[]).await;
    let consumer = broker.consumer(&format!("t/s?subscriptionType=Shared&{}", query("region = 'eu'"))).await;
    let (status, reason) =
        broker.refusal("consumer", &format!("t/s?subscriptionType=Shared&{}", query("amount = 1"))).await;
    assert_eq!(status, 409);
    assert_says(reason, "region = 'eu'");
    let (route, rules) =
        ("/admin/v2/persistent/public/default/t/subscription/s/properties", json!({"geminga.filter": "amount = 1"}));
    assert_eq!(broker.request("PUT", route, rules.clone()).await.0, 412);
    consumer.close().await;
    assert_eq!(broker.request("PUT", route, rules).await.0, 204);
    broker.producer("t").await.publish((0..3).map(order)).await;
    assert_eq!(broker.consumer("t/s").await.payloads(1).await, ["1"]);
}

#[tokio::test]
async fn a_bad_one_is_refused_with_the_place_of_its_fault() {
    let broker = Broker::start(&[]).await;
    for (filter, cause) in [
        ("region = 'eu' AND AND".to_owned(), "position 19"),
        (format!("{}a = 1{}", "(".repeat(500), ")".repeat(500)), "position"),
        ("a".repeat(5000), "too long"),
    ] {
        for (role, target) in [("consumer", "t/s"), ("reader", "t")] {
            let (status, reason) = broker.refusal(role, &format!("{target}?{}", query(&filter))).await;
            assert_eq!(status, 400);
            assert_says(reason, cause);
        }
    }
}
