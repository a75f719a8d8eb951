//! Owners and storage nodes that are kept for certain namespaces.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Cluster, Slot, eventually, kilobytes, numbers};

async fn owners_of(cluster: &Cluster, namespace: &str) -> Vec<Slot> {
    let has_it = |bundles: &Vec<Value>| bundles.iter().any(|it| it["name"].as_str().unwrap().starts_with(namespace));
    cluster.bundles().await.into_iter().filter(|(_, bundles)| has_it(bundles)).map(|(slot, _)| slot).collect()
}

async fn use_topics(cluster: &Cluster, namespace: &str) {
    for topic in numbers(0..12) {
        cluster.api("POST", &format!("topics/persistent/{namespace}/{topic}/messages"), Value::Null).await;
    }
}

#[tokio::test]
async fn a_namespace_keeps_to_its_primary_owner_which_serves_no_other_and_a_secondary_stands_in() {
    let Some(mut cluster) = Cluster::create().await else { return };
    for namespace in ["public/gold", "public/a", "public/b"] {
        cluster
            .admin(
                "PUT",
                &format!("namespaces/{namespace}"),
                json!({"antiAffinityGroup": (namespace != "public/gold").then_some("apart")}),
            )
            .await;
        use_topics(&cluster, namespace).await;
    }
    let apart = BTreeSet::from([owners_of(&cluster, "public/a").await, owners_of(&cluster, "public/b").await]);
    assert_eq!(apart, [vec![Slot::Owner(0)], vec![Slot::Owner(1)]].into());

    let [primary, secondary] = [0, 1].map(|number| cluster.address(Slot::Owner(number)));
    let policy = json!({"namespaces": ["public/go.*"], "primary": [primary], "secondary": [secondary]});
    cluster.admin("POST", "clusters/default/namespaceIsolationPolicies/gold", policy).await;
    assert_eq!(owners_of(&cluster, "public/gold").await, [Slot::Owner(0)]);
    for other in ["public/a", "public/b"] {
        assert_eq!(owners_of(&cluster, other).await, [Slot::Owner(1)]);
    }

    cluster.kill(&[Slot::Owner(0)]).await;
    use_topics(&cluster, "public/gold").await;
    cluster.start(Slot::Owner(0)).await;
    eventually("the primary to take over again", async || owners_of(&cluster, "public/gold").await == [Slot::Owner(0)])
        .await;
}

#[tokio::test]
async fn ledgers_go_only_to_the_nodes_of_their_namespace_s_groups() {
    let Some(mut cluster) = Cluster::create().await else { return };
    cluster.start(Slot::Node(3)).await;
    let gold = cluster.address(Slot::Node(3));
    cluster.admin("POST", &format!("bookies/racks-info/{gold}?group=gold"), json!({"rack": "r"})).await;
    let stored = async || {
        let storage = cluster.call("GET", "storage").await;
        let of = |group| {
            storage["nodes"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|it| it["group"] == group)
                .map(|it| it["storedBytes"].as_u64().unwrap())
                .sum::<u64>()
        };
        [of("default"), of("gold")]
    };
    cluster.publish("common", &kilobytes(0..600)).await;
    eventually("three copies", async || stored().await[0] > 1_800_000).await;
    assert_eq!(stored().await[1], 0);

    cluster.policy("POST", "persistence/bookieAffinity", json!({"bookkeeperAffinityGroupPrimary": "gold"})).await;
    cluster
        .policy(
            "POST",
            "persistence",
            json!({"bookkeeperEnsemble": 1, "bookkeeperWriteQuorum": 1, "bookkeeperAckQuorum": 1}),
        )
        .await;
    cluster.publish("precious", &kilobytes(0..2000)).await;
    eventually("all of it to be on the one node", async || stored().await[1] > 2_000_000).await;
    assert_eq!(cluster.request("PUT", &format!("/api/v1/storage/nodes/{gold}/decommission"), Value::Null).await.0, 412);
}
