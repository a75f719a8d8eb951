//! Tiered storage, on a real S3 server and in a folder.

use geminga_protocol::{MessageId, Timestamp};
use serde_json::{Value, json};

use crate::support::{
    Broker, Bucket, Client, Cluster, Frames, assert_says, count_rows, eventually, kilobytes, numbers, until_rows,
};

pub(crate) async fn until_off_nodes(client: &Client, topic: &str) {
    let is_off = |ledger: &Value| ledger["entries"] == 0 || ledger["bookkeeperDeleted"] == true;
    eventually("the lag", async || {
        client.internal_stats(topic).await["ledgers"].as_array().unwrap().iter().all(is_off)
    })
    .await;
}

pub(crate) async fn assert_reads(frames: &mut Frames, payloads: &[String], ids: &[MessageId]) {
    for (payload, id) in payloads.iter().zip(ids) {
        let message = frames.consume(1).await.remove(0);
        assert!(message["payload"] == *payload && message["messageId"] == id.to_string(), "{message} is not {id}");
    }
}

#[tokio::test]
async fn a_consumer_goes_from_the_bucket_to_the_nodes_to_the_tail_with_the_same_ids() {
    let Some(bucket) = Bucket::create().await else { return };
    let (mut broker, payloads) = (bucket.broker(&["--ledger-size=9MiB"]).await, kilobytes(0..13_000));
    broker.subscribe("orders", "work").await;
    let mut ids = Vec::new();
    for thousand in payloads[..12_000].chunks(1000) {
        ids.extend(broker.publish("orders", thousand).await);
    }
    let status = broker.run_job("orders", "offload").await;
    assert!(status["doneBytes"].as_u64() > Some(12_000_000) && status["doneBytes"] == status["totalBytes"], "{status}");
    until_rows(&broker.catalogue_url(), "ledgers WHERE status = 'offloaded'", 2).await;
    ids.extend(broker.publish("orders", &payloads[12_000..12_900]).await);
    broker.crash_and_start().await;

    let mut consumer = broker.consumer("orders/work").await;
    assert_reads(&mut consumer, &payloads, &ids).await;
    let tail = broker.publish("orders", &payloads[12_900..]).await;
    assert_reads(&mut consumer, &payloads[12_900..], &tail).await;
    bucket.until_empty().await;
    until_rows(&broker.catalogue_url(), "objects", 0).await;

    let (parts, reads) = (bucket.relay.requests("PUT "), bucket.relay.requests("GET "));
    assert!(parts.len() == 3 && parts.iter().all(|head| head.contains("content-md5: ")), "{parts:?}");
    assert!(reads.iter().all(|head| head.contains("range: bytes=") || head.contains("uploads")), "{reads:?}");
    // What Google Cloud Storage would refuse.
    assert!(
        bucket
            .relay
            .requests("POST ")
            .iter()
            .all(|head| head.contains("content-length: ") && !head.contains("?delete"))
    );
    assert!(
        bucket
            .relay
            .requests("")
            .iter()
            .all(|head| !head.contains("x-amz-checksum") && !head.contains("x-amz-trailer"))
    );
}

#[tokio::test]
async fn a_time_is_found_without_reading_the_object_through() {
    let Some(bucket) = Bucket::create().await else { return };
    let (broker, large) = (bucket.broker(&[]).await, vec!["x".repeat(256 << 10); 40]);
    broker.publish_singly("orders", &large).await;
    let time = Timestamp(Timestamp::now().0 + 1);
    eventually("a later time", async || Timestamp::now() > time).await;
    let ids = broker.publish_singly("orders", &large).await;
    broker.run_job("orders", "offload").await;
    until_off_nodes(&broker, "orders").await;

    let found = broker.topic("GET", &format!("orders/messageid/{}", time.0), Value::Null).await;
    assert_eq!(found["entryId"], ids[0].position.entry);
    let span_of = |head: &String| {
        head.split_once("range: bytes=").unwrap().1.split('-').next().unwrap().parse::<u64>().unwrap() >> 21
    };
    let spans =
        Vec::from_iter(bucket.relay.requests("GET ").iter().filter(|head| !head.contains("uploads")).map(span_of));
    // Of ten spans, it takes the two around the time, and the one with the last message.
    assert!(spans.iter().filter(|span| **span < 10).count() <= 3, "{spans:?}");
}

#[tokio::test]
async fn while_the_store_is_away_the_tail_flows_and_old_reads_wait_with_a_cause() {
    let Some(bucket) = Bucket::create().await else { return };
    let broker = bucket.broker(&[]).await;
    broker.publish("orders", &numbers(0..5)).await;
    broker.run_job("orders", "offload").await;
    until_off_nodes(&broker, "orders").await;

    bucket.relay.go_silent();
    let (mut old, mut tail) = (broker.reader("orders?messageId=earliest").await, broker.reader("orders").await);
    broker.publish("orders", &numbers(5..8)).await;
    broker.topic("PUT", "orders/offload", Value::Null).await;
    assert_eq!(tail.payloads(3).await, numbers(5..8));
    assert_says(broker.until_status("orders", "offload", "ERROR").await, "the store did not answer within 10 s");
    bucket.relay.go_down();
    eventually("a cause", async || broker.stats("orders").await["readError"].is_string()).await;
    assert_says(&broker.stats("orders").await["readError"], "the tier failed to read s3://test-");
    assert_eq!(broker.internal_stats("orders").await["ledgers"][1]["offloaded"], false);
    broker.publish("orders", &numbers(8..9)).await;
    assert_eq!(tail.payloads(1).await, ["8"]);

    bucket.relay.come_back();
    assert_eq!(old.payloads(9).await, numbers(0..9));
    assert_eq!(broker.until_status("orders", "offload", "SUCCESS").await["lastError"], "");
    assert!(broker.stats("orders").await["readError"].is_null());
    broker.topic("DELETE", "orders?force=true", Value::Null).await;
    bucket.until_empty().await;
}

#[tokio::test]
async fn a_damaged_object_is_reported_and_a_sound_copy_put_back_is_served() {
    let Some(bucket) = Bucket::create().await else { return };
    let (broker, payloads) = (bucket.broker(&[]).await, kilobytes(0..3));
    let ids = broker.publish_singly("orders", &payloads).await;
    broker.run_job("orders", "offload").await;
    until_off_nodes(&broker, "orders").await;
    let key = bucket.keys().await.remove(0);
    let sound = bucket.get(&key).await;
    let mut damaged = sound.clone();
    damaged[memchr::memmem::find(&sound, payloads[1].as_bytes()).unwrap()] ^= 1;
    bucket.put(&key, damaged).await;

    let read = broker.reader("orders?messageId=earliest").await.take(3).await;
    assert!(read[0]["payload"] == payloads[0] && read[2]["payload"] == payloads[2] && read[1]["payload"].is_null());
    assert_eq!(read[1]["messageId"], ids[1].to_string());
    assert_says(&read[1], "damaged");
    assert_says(broker.log(), "an object in the tier is damaged");
    bucket.put(&key, sound).await;
    assert_eq!(broker.reader("orders?messageId=earliest").await.payloads(3).await, payloads);
}

#[tokio::test]
async fn size_and_age_send_ledgers_to_the_folder_and_they_stay_on_the_node_for_the_lag() {
    let (broker, payloads) = (Broker::start(&["--ledger-size=10KB"]).await, kilobytes(0..60));
    let ids = broker.publish_singly("large", &payloads).await;
    broker.publish("old", &["a"]).await;
    broker.topic("POST", "old/offloadPolicies", json!({"managedLedgerOffloadThresholdInSeconds": 1})).await;
    broker.topic("PUT", "old/unload", Value::Null).await;
    broker.policy("PUT", "offloadThreshold", 30_000.into()).await;
    broker.until_status("large", "offload", "SUCCESS").await;
    let stats = broker.stats("large").await;
    let (all, offloaded) = (stats["storageSize"].as_u64().unwrap(), stats["offloadedStorageSize"].as_u64().unwrap());
    assert!((15_000..=30_000).contains(&(all - offloaded)), "{stats}");
    let of_old = "objects JOIN topics ON topics.id = topic_id WHERE topics.name LIKE '%old' AND description LIKE '%index_bytes%'";
    until_rows(&broker.catalogue_url(), of_old, 1).await;
    assert_eq!(count_rows(&broker.catalogue_url(), "ledgers WHERE status IN ('leaving', 'offloaded')").await, 0);

    broker.policy("PUT", "offloadDeletionLagMs", 1000.into()).await;
    let objects = std::fs::read_dir(broker.path("data/tier")).unwrap().count() as i64;
    until_rows(&broker.catalogue_url(), "ledgers WHERE status = 'offloaded'", objects).await;
    assert_reads(&mut broker.reader("large?messageId=earliest").await, &payloads, &ids).await;
    broker.policy("POST", "retention", json!({"retentionTimeInMinutes": 0, "retentionSizeInMB": 0})).await;
    eventually("an empty folder", async || std::fs::read_dir(broker.path("data/tier")).unwrap().count() == 0).await;
}

#[tokio::test]
async fn another_owner_reads_what_a_dead_one_has_offloaded_and_compacted() {
    let Some(mut cluster) = Cluster::create().await else { return };
    let payloads = kilobytes(0..600);
    cluster.policy("PUT", "offloadDeletionLagMs", 0.into()).await;
    let frames = payloads
        .iter()
        .enumerate()
        .map(|(index, payload)| json!({"payload": payload, "key": format!("{}", index % 7)}));
    let ids = cluster.producer("orders").await.publish(frames).await;
    cluster.run_job("orders", "offload").await;
    until_off_nodes(&cluster, "orders").await;
    until_rows(&cluster.postgres.url(), "ledgers WHERE status = 'leaving'", 0).await;
    cluster.run_job("orders", "compaction").await;
    let owner = cluster.busiest_owner().await;
    cluster.kill(&[owner]).await;

    assert_reads(&mut cluster.reader("orders?messageId=earliest").await, &payloads, &ids).await;
    let mut compacted = cluster.reader("orders?messageId=earliest&readCompacted=true").await;
    assert_reads(&mut compacted, &payloads[593..], &ids[593..]).await;
    cluster.until_repaired(3).await;
    cluster.topic("DELETE", "orders?force=true", Value::Null).await;
    until_rows(&cluster.postgres.url(), "objects", 0).await;
}
