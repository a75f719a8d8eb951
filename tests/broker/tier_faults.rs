//! At each step of an offload, a compaction and a deletion, the broker is killed, or loses the answer and goes on.
//!
//! A relay before Postgres and one before S3 let the step take effect, and withhold the answer.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use geminga_protocol::MessageId;
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};

use self::Server::{Catalogue, Store};
use crate::{
    support::{Broker, Bucket, Client, Frames, Relay, count_rows, eventually, kilobytes, new_database, until_rows},
    tier::{assert_reads, until_off_nodes},
};

#[derive(Debug, Clone, Copy)]
enum Server {
    Catalogue,
    Store,
}

type Step = (Server, &'static [&'static str]);

const LISTED: &str = r#""layout":null"#;
const WHOLE: &str = r#""layout":{"#;
const OFFLOAD: [Step; 8] = [
    (Catalogue, &[LISTED, "COMMIT"]),
    (Store, &["?uploads"]),
    (Store, &["partNumber=1"]),
    (Store, &["<CompleteMultipartUpload"]),
    (Store, &["range: bytes="]),
    (Catalogue, &[WHOLE]),
    (Catalogue, &[WHOLE, "COMMIT"]),
    (Catalogue, &[r#""fragments":[]"#]),
];
/// A value follows its length.
const OPENED: &str = "\0\0\0\tcompacted";
/// The record of a view, which starts with its version and its ledger's tag.
const SWITCHED: &str = "\x01\x08";
const COMPACTION: [Step; 3] =
    [(Catalogue, &[OPENED, "COMMIT"]), (Catalogue, &[SWITCHED]), (Catalogue, &[SWITCHED, "COMMIT"])];
const DELETION: [Step; 4] = [
    (Catalogue, &["UPDATE objects"]),
    (Catalogue, &["UPDATE objects", "COMMIT"]),
    (Store, &["uploads"]),
    (Store, &["DELETE /"]),
];

struct Rig {
    broker: Broker,
    bucket: Bucket,
    catalogue: Relay,
    database: String,
    kills: bool,
}

impl Rig {
    async fn create(kills: bool) -> Option<Self> {
        let (bucket, database) = (Bucket::create().await?, new_database().await?);
        let server = database.split(['@', '/']).nth(3).unwrap();
        let catalogue = Relay::to(server).await;
        // With no cache of statements, each one's text passes the relay.
        let url = format!("{}?statement-cache-capacity=0", database.replace(server, &catalogue.address));
        Some(Self { broker: bucket.broker(&["--metadata", &url]).await, bucket, catalogue, database, kills })
    }

    async fn interrupt(&mut self, (server, patterns): Step, method: &'static str, route: String) {
        let withheld = if let Store = server { &self.bucket.relay } else { &self.catalogue }.withhold(patterns);
        let url = format!("{}/admin/v2/persistent/public/default/{route}", self.broker.url);
        let request = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap()
            .request(method.parse().unwrap(), url);
        let _request = tokio::spawn(request.send());
        let connection = withheld.await;
        if self.kills {
            self.broker.kill().await;
            drop(connection);
            self.broker.start_again().await;
        }
    }

    /// Every object and every ledger is one that a topic lists.
    async fn until_nothing_is_stray(&self, objects: usize, ledgers: i64) {
        let is_tidy = async || self.bucket.keys().await.len() == objects && self.bucket.open_uploads().await == 0;
        eventually("strays to be deleted", is_tidy).await;
        until_rows(&self.database, "objects WHERE delete_at IS NULL", objects as i64).await;
        until_rows(&self.database, "ledgers WHERE kind <> 'state'", ledgers).await;
    }
}

/// Starts it again if it was lost with its broker.
async fn finish(client: &Client, topic: &str, job: &str) {
    if client.topic("GET", &format!("{topic}/{job}"), Value::Null).await["status"] == "NOT_RUN" {
        client.topic("PUT", &format!("{topic}/{job}"), Value::Null).await;
    }
    client.until_status(topic, job, "SUCCESS").await;
}

/// Seven keys take turns.
async fn publish(client: &Client, topic: &str, payloads: &[String]) -> Vec<MessageId> {
    let frames =
        payloads.iter().enumerate().map(|(index, payload)| json!({"payload": payload, "key": (index % 7).to_string()}));
    let ids = client.producer(topic).await.publish(frames).await;
    client.topic("PUT", &format!("{topic}/unload"), Value::Null).await;
    ids
}

async fn offload_and_delete(kills: bool) {
    let Some(mut rig) = Rig::create(kills).await else { return };
    let (payloads, mut topics) = (kilobytes(0..20), Vec::new());
    for (index, step) in OFFLOAD.into_iter().enumerate() {
        let topic = format!("topic-{index}");
        let ids = publish(&rig.broker, &topic, &payloads).await;
        rig.interrupt(step, "PUT", format!("{topic}/offload")).await;
        if step.1 == [WHOLE] && kills {
            let ledger = &rig.broker.internal_stats(&topic).await["ledgers"][0];
            assert!(ledger["offloaded"] == false && ledger["bookkeeperDeleted"] == false, "{ledger}");
        }
        finish(&rig.broker, &topic, "offload").await;
        until_off_nodes(&rig.broker, &topic).await;
        until_rows(&rig.database, "ledgers WHERE status = 'leaving'", 0).await;
        topics.push((topic, ids));
    }
    until_rows(&rig.database, "ledgers WHERE status = 'offloaded'", OFFLOAD.len() as i64).await;
    rig.until_nothing_is_stray(OFFLOAD.len(), OFFLOAD.len() as i64).await;
    let read_all = async |broker: &Broker, topics: &[(String, Vec<MessageId>)]| {
        let read = async |(topic, ids): &(String, Vec<MessageId>)| {
            assert_reads(&mut broker.reader(&format!("{topic}?messageId=earliest")).await, &payloads, ids).await
        };
        join_all(topics.iter().map(read)).await;
    };
    read_all(&rig.broker, &topics).await;

    // The keys of abandoned uploads are deleted again and again, which would spring the traps.
    let forgotten = "DELETE FROM objects WHERE delete_at IS NOT NULL";
    let mut connection = PgConnection::connect(&rig.database).await.unwrap();
    sqlx::raw_sql(forgotten).execute(&mut connection).await.unwrap();
    for (step, whole) in DELETION.into_iter().flat_map(|step| [(step, false), (step, true)]).take(6) {
        let (topic, ids) = topics.pop().unwrap();
        rig.interrupt(step, "DELETE", if whole { format!("{topic}?force=true") } else { format!("{topic}/truncate") })
            .await;
        let is_listed = count_rows(&rig.database, &format!("topics WHERE name LIKE '%/{topic}'")).await == 1;
        if is_listed && kills && rig.broker.entries(&topic).await > 0 {
            read_all(&rig.broker, &[(topic.clone(), ids)]).await;
        }
        if is_listed {
            rig.broker.topic("DELETE", &format!("{topic}?force=true"), Value::Null).await;
        }
        rig.until_nothing_is_stray(topics.len(), topics.len() as i64).await;
    }
    let (topic, _) = topics.pop().unwrap();
    rig.interrupt(DELETION[3], "DELETE", format!("{topic}/truncate")).await;
    rig.until_nothing_is_stray(topics.len(), topics.len() as i64).await;
    read_all(&rig.broker, &topics).await;
}

async fn compact(kills: bool) {
    let Some(mut rig) = Rig::create(kills).await else { return };
    let read_from = async |broker: &Broker, payloads: &[String], ids: &[MessageId]| {
        assert_reads(&mut broker.reader("prices?messageId=earliest&readCompacted=true").await, payloads, ids).await;
    };
    let mut payloads = kilobytes(0..21);
    let mut ids = publish(&rig.broker, "prices", &payloads).await;
    rig.broker.run_job("prices", "compaction").await;
    rig.broker.policy("POST", "retention", json!({"retentionTimeInMinutes": 0, "retentionSizeInMB": 0})).await;
    for (round, step) in (1..).zip(COMPACTION) {
        (payloads, ids) = (payloads.split_off(payloads.len() - 7), ids.split_off(ids.len() - 7));
        payloads.extend(kilobytes(100 * round..100 * round + 21));
        ids.extend(publish(&rig.broker, "prices", &payloads[7..]).await);
        rig.interrupt(step, "PUT", "prices/compaction".into()).await;
        // Whichever view is in force, a table that is built from it ends with the latest values.
        let (mut reader, mut table) =
            (rig.broker.reader("prices?messageId=earliest&readCompacted=true").await, BTreeMap::new());
        while table.get("6") != payloads.last() {
            let message = reader.consume(1).await.remove(0);
            table.insert(message["key"].as_str().unwrap().to_owned(), Frames::payload(&message));
        }
        assert!(table.values().eq(&payloads[21..]));
        reader.close().await;
        finish(&rig.broker, "prices", "compaction").await;
        read_from(&rig.broker, &payloads[21..], &ids[21..]).await;
    }
    rig.until_nothing_is_stray(0, 1).await;
    read_from(&rig.broker, &payloads[21..], &ids[21..]).await;
}

#[tokio::test]
async fn a_kill_at_any_step_of_an_offload_or_a_deletion_loses_nothing_and_leaves_nothing() {
    offload_and_delete(true).await;
}

#[tokio::test]
async fn a_lost_answer_at_any_step_of_an_offload_or_a_deletion_loses_nothing_and_leaves_nothing() {
    offload_and_delete(false).await;
}

#[tokio::test]
async fn a_kill_at_any_step_of_a_compaction_leaves_the_old_view_or_the_new() {
    compact(true).await;
}

#[tokio::test]
async fn a_lost_answer_at_any_step_of_a_compaction_leaves_the_new_view() {
    compact(false).await;
}

#[tokio::test]
async fn a_compaction_that_is_killed_or_unloaded_halfway_keeps_its_log_and_is_made_again() {
    let Some(mut rig) = Rig::create(true).await else { return };
    let payloads = kilobytes(0..20);
    let ids = publish(&rig.broker, "prices", &payloads).await;
    rig.broker.run_job("prices", "offload").await;
    until_off_nodes(&rig.broker, "prices").await;
    // It cannot end while its source is out of reach.
    rig.bucket.relay.go_silent();
    rig.broker.topic("PUT", "prices/compaction", Value::Null).await;
    rig.broker.policy("POST", "retention", json!({"retentionTimeInMinutes": 0, "retentionSizeInMB": 0})).await;
    for is_killed in [false, true] {
        until_rows(&rig.database, "ledgers WHERE kind = 'compacted' AND status = 'open'", 1).await;
        match is_killed {
            true => rig.broker.crash_and_start().await,
            false => drop(rig.broker.topic("PUT", "prices/unload", Value::Null).await),
        }
        rig.broker.topic("POST", "prices/trim", Value::Null).await;
        assert_eq!(rig.broker.entries("prices").await, 20);
    }
    rig.bucket.relay.come_back();
    rig.broker.until_status("prices", "compaction", "SUCCESS").await;
    rig.until_nothing_is_stray(0, 1).await;
    let mut reader = rig.broker.reader("prices?messageId=earliest&readCompacted=true").await;
    assert_reads(&mut reader, &payloads[13..], &ids[13..]).await;
}
