//! What a cluster does when nothing fails: it spreads load, moves topics unseen, and keeps strangers out.

use std::sync::Arc;

use geminga_metadata::{Catalogue, Location, Role};
use geminga_rpc::{
    TopicRequest,
    socket::{Credentials, Dialer, Tcp},
};
use serde_json::{Value, json};

use crate::support::{
    Cluster, SECRET,
    Slot::{Node, Owner},
    Workload, assert_says, eventually, numbers,
};

#[tokio::test]
async fn a_new_owner_takes_load_by_itself_unless_balancing_is_off() {
    let Some(mut cluster) = Cluster::create().await else { return };
    cluster.set_balancing(false).await;
    cluster.stop(Owner(1)).await;
    let (workload, client) = (Workload::prepare(&cluster).await.gentle(), cluster.clone());
    let grow = async {
        workload.until_more_is_confirmed(300).await;
        cluster.start(Owner(1)).await;
        // At this pace that takes longer than the balancer would.
        workload.until_more_is_confirmed(2000).await;
        assert_eq!(cluster.bundles().await[&Owner(1)], [] as [Value; 0]);
        cluster.set_balancing(true).await;
        let has_load = |bundle: &Value| bundle["load"].as_f64().is_some_and(|load| load > 0.0);
        eventually("the new owner to have load", async || cluster.bundles().await[&Owner(1)].iter().any(has_load))
            .await;
    };
    workload.run_unharmed(&client, grow).await;
    workload.check(&cluster).await;
}

#[tokio::test]
async fn one_topic_fills_all_storage_nodes_evenly() {
    let Some(mut cluster) = Cluster::create().await else { return };
    for number in 3..6 {
        cluster.start(Node(number)).await;
    }
    cluster.topic("PUT", "hot/subscription/s", Value::Null).await;
    let (mut producer, payload) = (cluster.producer("hot").await, "x".repeat(32 << 10));
    for _ in 0..800 {
        producer.publish([json!({"payload": payload})]).await;
    }
    let storage = cluster.call("GET", "storage").await;
    let stored =
        Vec::from_iter(storage["nodes"].as_array().unwrap().iter().map(|it| it["storedBytes"].as_f64().unwrap()));
    let mean = stored.iter().sum::<f64>() / 6.0;
    assert!(stored.iter().all(|bytes| (0.6..1.4).contains(&(bytes / mean))), "{stored:?}");
}

#[tokio::test]
async fn a_reader_and_a_consumer_get_each_message_once_through_moves() {
    let Some(cluster) = Cluster::create().await else { return };
    let (mut producer, mut consumer) = (cluster.producer("t").await, cluster.consumer("t/s").await);
    let mut reader = cluster.reader("t?messageId=earliest&receiverQueueSize=10").await;
    for round in 0..8 {
        let batch = numbers(round * 100..(round + 1) * 100);
        producer.publish(batch.iter().map(|payload| json!({"payload": payload}))).await;
        let mut held = consumer.take(100).await;
        cluster.admin("PUT", "namespaces/public/default/unload", Value::Null).await;
        held.iter().for_each(|message| consumer.acknowledge(message));
        assert_eq!(consumer.settle().await, Vec::<Value>::new());
        held.extend(reader.consume(100).await);
        assert!(held.iter().map(|message| &message["payload"]).eq(batch.iter().chain(&batch)));
    }
}

#[tokio::test]
async fn the_internal_ports_serve_only_those_who_have_the_secret() {
    let Some(cluster) = Cluster::create().await else { return };
    cluster.topic("PUT", "t/subscription/s", Value::Null).await;
    let ledger = cluster.publish("t", &["private"]).await[0].position.ledger;
    let catalogue = Catalogue::open(&Location::Postgres(cluster.postgres.url()), "default").await.unwrap();
    let (state, topic) = (catalogue.cluster_state().await.unwrap(), "t".parse().unwrap());
    let dialer = |secret: &[u8]| {
        let credentials = Arc::new(Credentials::new(secret, catalogue.instance(), false).unwrap());
        Dialer { network: Arc::new(Tcp), credentials }
    };
    let (stranger, member) = (dialer(b"this is not the secret of the cluster"), dialer(SECRET));

    assert_eq!(state.nodes.len(), 3);
    for node in &state.nodes {
        let link = stranger.storage_nodes()(node.id, &node.address);
        assert_says(link.survey(ledger, 0, true).await.err().unwrap(), "secret");
        assert_says(link.delete(ledger).await.unwrap_err(), "secret");
        assert!(!member.storage_nodes()(node.id, &node.address).is_fenced(ledger).await.unwrap());
    }
    let mut answers = 0;
    for owner in state.members.iter().filter(|member| member.role == Role::Owner) {
        let ask = async |dialer: &Dialer| {
            dialer.owners()(owner.id, &owner.address).request(&topic, TopicRequest::Stats).await
        };
        assert!(ask(&stranger).await.is_err());
        answers += u32::from(ask(&member).await.is_ok());
    }
    assert_eq!(answers, 1);
    for slot in [Node(0), Node(1), Node(2), Owner(0), Owner(1)] {
        eventually("the server to refuse", async || cluster.log(slot).contains("different cluster secrets")).await;
    }
    assert_eq!(cluster.consumer("t/s").await.payloads(1).await, ["private"]);
}
