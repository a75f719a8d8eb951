//! A cluster of real processes rides through each fault under load, and its whole history is checked.

use std::{fs, os::unix::fs::FileExt, path::Path, time::Duration};

use rustix::process::Signal;
use serde_json::Value;
use tokio::time::Instant;

use crate::support::{
    Cluster,
    Slot::{Controller, Gateway, Node, Owner},
    Workload, eventually,
};

const OUTAGE: Duration = Duration::from_secs(30);
/// More than can be in flight, so that some were sent after the wait began.
const SOME: usize = 300;
const TAKEOVER: &str = "taking over";

/// No socket may close, and no publish or ack may fail.
async fn ride_through(faults: impl AsyncFnOnce(&mut Cluster, &Workload)) {
    let Some(cluster) = Cluster::create().await else { return };
    ride_through_in(cluster, faults).await;
}

async fn ride_through_in(mut cluster: Cluster, faults: impl AsyncFnOnce(&mut Cluster, &Workload)) {
    let (workload, client) = (Workload::prepare(&cluster).await.gentle(), cluster.clone());
    let faults = async {
        workload.until_more_is_confirmed(SOME).await;
        faults(&mut cluster, &workload).await;
        workload.until_more_is_confirmed(SOME).await;
    };
    workload.run_unharmed(&client, faults).await;
    workload.check(&cluster).await;
}

#[tokio::test]
async fn owners_are_killed() {
    ride_through(async |cluster, workload| {
        for _ in 0..4 {
            let owner = cluster.busiest_owner().await;
            cluster.kill(&[owner]).await;
            workload.until_more_is_confirmed(SOME).await;
            cluster.start(owner).await;
        }
    })
    .await;
}

#[tokio::test]
async fn owners_are_frozen_past_their_lease_and_thawed() {
    ride_through(async |cluster, workload| {
        for round in 0..2 {
            let owner = cluster.busiest_owner().await;
            cluster.signal(owner, Signal::STOP);
            eventually("a takeover", async || cluster.log(Controller).matches(TAKEOVER).count() > round).await;
            workload.until_more_is_confirmed(SOME).await;
            cluster.signal(owner, Signal::CONT);
            eventually("the owner to join again", async || cluster.bundles().await.contains_key(&owner)).await;
            workload.until_more_is_confirmed(SOME).await;
        }
    })
    .await;
}

#[tokio::test]
async fn each_storage_node_is_killed_and_gets_its_missing_copies() {
    ride_through(async |cluster, workload| {
        for node in [Node(0), Node(1), Node(2)] {
            cluster.kill(&[node]).await;
            // Enough to fill a ledger, so that a new one is opened on two nodes.
            workload.until_more_is_confirmed(800).await;
            cluster.start(node).await;
            cluster.until_repaired(3).await;
        }
    })
    .await;
}

/// What was published first is left only on disks that repair has filled.
#[tokio::test]
async fn each_disk_is_wiped_in_turn() {
    ride_through(async |cluster, workload| {
        for node in [Node(0), Node(1), Node(2)] {
            cluster.kill(&[node]).await;
            fs::remove_dir_all(cluster.data_dir(node)).unwrap();
            cluster.start(node).await;
            workload.until_more_is_confirmed(SOME).await;
            cluster.until_repaired(3).await;
        }
        restart_owners(cluster).await;
    })
    .await;
}

/// Also empties their caches, so that what is read next comes from the disks.
async fn restart_owners(cluster: &mut Cluster) {
    for owner in [Owner(0), Owner(1)] {
        cluster.stop(owner).await;
        cluster.start(owner).await;
    }
}

/// Alters a byte of one early message of each topic, wherever it is stored. Answers with how many it found.
fn flip_bytes(folder: &Path) -> usize {
    const MARK: &str = "0 97 xxxx";
    let flip_in = |path: &Path| {
        let (Ok(bytes), Ok(file)) = (fs::read(path), fs::File::options().write(true).open(path)) else { return 0 };
        let flip = |offset: usize| file.write_all_at(b"y", (offset + MARK.len()) as u64).unwrap();
        memchr::memmem::find_iter(&bytes, MARK).map(flip).count()
    };
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| if path.is_dir() { flip_bytes(&path) } else { flip_in(&path) }).sum()
}

/// In the end the only sound copy is the one that the scrub made.
#[tokio::test]
async fn a_flipped_byte_is_found_mended_and_never_served() {
    ride_through(async |cluster, workload| {
        workload.until_more_is_confirmed(1500).await;
        assert!(flip_bytes(&cluster.data_dir(Node(0))) >= 2);
        cluster.call("POST", "storage/scrub").await;
        cluster.until_repaired(3).await;
        for node in [Node(1), Node(2)] {
            assert!(flip_bytes(&cluster.data_dir(node)) >= 2);
        }
        restart_owners(cluster).await;
    })
    .await;
}

#[tokio::test]
async fn redis_is_stopped_and_comes_back_empty() {
    async fn until_load_is_reported(cluster: &Cluster) {
        let has_load = |bundle: &Value| bundle["load"].as_f64().is_some_and(|load| load > 0.0);
        eventually("a load report", async || cluster.bundles().await.values().flatten().any(has_load)).await;
    }
    ride_through(async |cluster, workload| {
        until_load_is_reported(cluster).await;
        cluster.redis.kill().await;
        workload.until_more_is_confirmed(SOME).await;
        cluster.kill(&[cluster.busiest_owner().await]).await;
        workload.until_more_is_confirmed(SOME).await;
        cluster.redis.start().await;
        until_load_is_reported(cluster).await;
    })
    .await;
}

/// Postgres comes back only once messages have flowed to the end of the outage. No bundle is taken over for it.
async fn ride_through_an_outage(begin: impl AsyncFnOnce(&mut Cluster), end: impl AsyncFnOnce(&mut Cluster)) {
    let Some(cluster) = Cluster::create().await else { return };
    // A topic that the outage catches between two owners has to wait for its end.
    cluster.set_balancing(false).await;
    ride_through_in(cluster, async |cluster, workload| {
        begin(cluster).await;
        let began = Instant::now();
        let (status, answer) = cluster.request("PUT", "/admin/v2/namespaces/public/new", Value::Null).await;
        assert_eq!(status, 503, "{answer}");
        while began.elapsed() < OUTAGE {
            workload.until_more_is_confirmed(SOME).await;
        }
        workload.until_more_is_confirmed(SOME).await;
        end(cluster).await;
        eventually("the gateway to be ready", async || cluster.request("GET", "/readyz", Value::Null).await.0 == 200)
            .await;
        workload.until_more_is_confirmed(2000).await;
        assert!(!cluster.log(Controller).contains(TAKEOVER));
    })
    .await;
}

#[tokio::test]
async fn postgres_is_stopped_for_thirty_seconds() {
    ride_through_an_outage(async |it| it.postgres.stop().await, async |it| it.postgres.start().await).await;
}

#[tokio::test]
async fn postgres_is_frozen_for_thirty_seconds() {
    ride_through_an_outage(async |it| it.postgres.signal(Signal::STOP), async |it| it.postgres.signal(Signal::CONT))
        .await;
}

#[tokio::test]
async fn everything_behind_the_gateway_is_restarted_in_turn() {
    ride_through(async |cluster, workload| {
        for slot in Cluster::SLOTS.into_iter().filter(|slot| *slot != Gateway(0)) {
            cluster.stop(slot).await;
            cluster.start(slot).await;
            workload.until_more_is_confirmed(SOME).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_node_is_decommissioned_and_its_successor_holds_its_copies() {
    ride_through(async |cluster, _| {
        for (old, new) in [(Node(0), Node(3)), (Node(1), Node(4)), (Node(2), Node(5))] {
            cluster.start(new).await;
            cluster.call("PUT", &format!("storage/nodes/{}/decommission", cluster.address(old))).await;
            cluster.until_repaired(3).await;
            cluster.stop(old).await;
        }
        restart_owners(cluster).await;
    })
    .await;
}

#[tokio::test]
async fn clients_of_a_killed_gateway_carry_on_through_another() {
    let Some(mut cluster) = Cluster::create().await else { return };
    let (workload, first) = (Workload::prepare(&cluster).await.gentle(), cluster.clone());
    cluster.start(Gateway(1)).await;
    let kill = async {
        workload.until_more_is_confirmed(SOME).await;
        cluster.kill(&[Gateway(0)]).await;
    };
    tokio::join!(workload.run(&first), kill);
    workload.until_consumers_are_gone(&cluster).await;
    workload.run_unharmed(&cluster, workload.until_more_is_confirmed(SOME)).await;
    workload.check(&cluster).await;
}

#[tokio::test]
async fn everything_is_killed_at_once() {
    let Some(mut cluster) = Cluster::create().await else { return };
    let workload = Workload::prepare(&cluster).await;
    for _ in 0..3 {
        let client = cluster.clone();
        let kill = async {
            workload.until_more_is_confirmed(SOME).await;
            cluster.kill(&Cluster::SLOTS).await;
            tokio::join!(cluster.postgres.stop(), cluster.redis.kill());
        };
        tokio::join!(workload.run(&client), kill);
        tokio::join!(cluster.postgres.start(), cluster.redis.start());
        for slot in Cluster::SLOTS {
            cluster.start(slot).await;
        }
    }
    workload.check(&cluster).await;
}
