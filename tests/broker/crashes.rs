//! What was confirmed survives the death of the process.

use std::time::Duration;

use rand::RngExt;
use serde_json::{Value, json};

use crate::support::{Broker, Frames, Workload, assert_says, new_database, numbers, seeded};

async fn kill_under_load(mut broker: Broker, kills: usize) {
    let (workload, mut random) = (Workload::prepare(&broker).await.pausing(Duration::from_millis(20)), seeded());
    for round in 0..kills {
        let (client, delay) = ((*broker).clone(), Duration::from_micros(random.random_range(0..150_000)));
        let kill = async {
            // Every fourth kill falls while topics are being recovered.
            if round % 4 != 3 {
                workload.until_more_is_confirmed(100).await;
            }
            tokio::time::sleep(delay).await;
            broker.kill().await;
        };
        tokio::join!(workload.run(&client), kill);
        broker.start_again().await;
    }
    workload.check(&broker).await;
}

#[tokio::test]
async fn twenty_kills_under_load_lose_and_repeat_nothing() {
    kill_under_load(Broker::start(&["--ledger-size=128KiB"]).await, 20).await;
}

#[tokio::test]
async fn kills_lose_nothing_with_the_catalogue_in_postgres() {
    let Some(database) = new_database().await else { return };
    kill_under_load(Broker::start(&["--ledger-size=128KiB", "--metadata", &database]).await, 5).await;
}

#[tokio::test]
async fn a_stop_under_load_loses_nothing() {
    let mut broker = Broker::start(&["--ledger-size=128KiB"]).await;
    let (workload, client) = (Workload::prepare(&broker).await, (*broker).clone());
    let stop = async {
        workload.until_more_is_confirmed(500).await;
        broker.stop().await;
    };
    tokio::join!(workload.run(&client), stop);
    broker.start_again().await;
    workload.check(&broker).await;
}

#[tokio::test]
async fn every_one_of_many_ack_holes_survives_a_crash_an_unload_and_a_stop() {
    const HOLES: usize = 15_000;
    let mut broker = Broker::start(&[]).await;
    let ids = broker.publish("holes", &numbers(0..2 * HOLES as u32)).await;
    let mut consumer = broker.consumer("holes/s?subscriptionType=Shared&pullMode=true").await;
    for id in ids.iter().skip(1).step_by(2) {
        consumer.send(&json!({"messageId": id.to_string(), "context": "c"}));
    }
    assert!(consumer.take(HOLES).await.iter().all(|answer| answer["result"] == "ok"));

    broker.crash_and_start().await;
    assert_eq!(broker.backlog("holes", "s").await, HOLES as u64);
    broker.topic("PUT", "holes/unload", Value::Null).await;
    broker.stop().await;
    broker.start_again().await;

    let again: Vec<_> = broker.consumer("holes/s").await.consume(HOLES).await.iter().map(Frames::payload).collect();
    assert!(again == numbers(0..2 * HOLES as u32).into_iter().step_by(2).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_lost_or_older_catalogue_is_refused_and_nothing_is_deleted() {
    let mut broker = Broker::start(&[]).await;
    let (catalogue, old, new) = (broker.path("data/catalogue.sqlite"), broker.path("old"), broker.path("new"));
    broker.stop().await;
    std::fs::copy(&catalogue, &old).unwrap();
    broker.start_again().await;
    broker.publish("orders", &["paid"]).await;
    broker.stop().await;
    std::fs::rename(&catalogue, &new).unwrap();

    let mut start_with = async |source: Option<&std::path::Path>| {
        for leftover in ["data/catalogue.sqlite-wal", "data/catalogue.sqlite-shm"] {
            std::fs::remove_file(broker.path(leftover)).ok();
        }
        source.map(|source| std::fs::copy(source, &catalogue).unwrap());
        broker.try_start().await
    };
    assert_eq!([start_with(None).await, start_with(Some(&old)).await], [false, false]);
    assert!(start_with(Some(&new)).await);
    assert_says(broker.log(), "belong to another catalogue");
    assert_says(broker.log(), "older than the stored messages");
    assert_eq!(broker.reader("orders?messageId=earliest").await.payloads(1).await, ["paid"]);
}
