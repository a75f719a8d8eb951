//! A whole broker on a simulated disk, which drops and tears unsynced writes, fills up and fails.

use std::{path::Path, sync::Arc, time::Duration};

use geminga::{Standalone, StandaloneConfig};
use geminga_gateway::{GatewayConfig, Listeners};
use geminga_metadata::{Location, MemoryBoard};
use geminga_protocol::Persistence;
use geminga_storage_node::SimulatedDisk;
use rand::RngExt;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{net::TcpListener, runtime::Builder, sync::oneshot};
use tokio_util::sync::CancellationToken;

use crate::support::{Client, Frames, Workload, assert_says, eventually, seeded};

/// A broker in this process, on a runtime of its own, so that all its tasks can be ended at a stroke.
struct Machine {
    client: Client,
    switch: oneshot::Sender<()>,
    thread: std::thread::JoinHandle<()>,
}

impl Machine {
    async fn boot(disk: &SimulatedDisk, folder: &Path) -> Self {
        let config = StandaloneConfig {
            tier: None,
            data_dir: std::env::temp_dir(),
            catalogue: Location::Sqlite(folder.join("catalogue")),
            board: Arc::new(MemoryBoard::default()),
            cluster: "standalone".into(),
            memory_bytes: 128 << 20,
            ledger_bytes: 256 << 10,
            key_assignment: Default::default(),
            accept_journal_damage: false,
        };
        let gateway = GatewayConfig {
            verifier: None,
            provider: None,
            secrets: Vec::new(),
            tls: None,
            advertised: [None, None],
            superusers: [].into(),
            anonymous_role: None,
            allowed_origins: Vec::new(),
            loopback_hosts_only: true,
            message_bytes_max: 1 << 20,
            persistence: Persistence::SINGLE,
        };
        let (disk, (switch, switched_off), (announce, address)) =
            (disk.clone(), oneshot::channel(), oneshot::channel());
        let thread = std::thread::spawn(move || {
            Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
                let address = listener.local_addr().unwrap();
                let listeners = Listeners { http: listener, https: None, pulsar: None, pulsar_tls: None };
                let broker = Standalone::open(Arc::new(disk), listeners, config).await.unwrap();
                announce.send(address).unwrap();
                tokio::spawn(broker.serve(gateway, CancellationToken::new()));
                switched_off.await.ok();
            });
        });
        Self { client: Client::new(&format!("http://{}", address.await.unwrap()), None), switch, thread }
    }

    fn halt(self) {
        drop(self.switch);
        self.thread.join().unwrap();
    }
}

#[tokio::test]
async fn twenty_power_cuts_under_load_lose_and_repeat_nothing() {
    let (mut disk, folder, mut random) = (SimulatedDisk::new(256 << 20), TempDir::new().unwrap(), seeded());
    let mut machine = Machine::boot(&disk, folder.path()).await;
    // A fast machine would otherwise fill the disk.
    let workload = Workload::prepare(&machine.client).await.without_features().pausing(Duration::from_millis(8));
    for round in 0..20 {
        let (client, changes) = (machine.client.clone(), random.random_range(1..60));
        let cut = async {
            if round % 4 != 3 {
                workload.until_more_is_confirmed(50).await;
            }
            disk.lose_power_after(changes);
            eventually("the power to go", async || !disk.has_power()).await;
            machine.halt();
        };
        tokio::join!(workload.run(&client), cut);
        disk = disk.after_power_cut(&mut random);
        machine = Machine::boot(&disk, folder.path()).await;
    }
    workload.check(&machine.client).await;
}

async fn try_publish(producer: &mut Frames, payload: &str) -> Result<(), Value> {
    producer.send(&json!({"payload": payload}));
    let mut receipt = producer.next().await;
    if receipt["result"] == "ok" { Ok(()) } else { Err(receipt["errorMsg"].take()) }
}

#[tokio::test]
async fn a_full_disk_refuses_publishes_and_is_drained_by_consuming() {
    let (disk, folder) = (SimulatedDisk::new(24 << 20), TempDir::new().unwrap());
    let mut machine = Machine::boot(&disk, folder.path()).await;
    machine.client.topic("PUT", "t/subscription/s", Value::Null).await;
    let (mut producer, mut stored) = (machine.client.producer("t").await, 0);
    let payload = |number: usize| format!("{number}{}", "x".repeat(50_000));
    let refusal = loop {
        match try_publish(&mut producer, &payload(stored)).await {
            Ok(()) => stored += 1,
            Err(refusal) => break refusal,
        }
    };
    assert_says(&refusal, "not stored: the storage node's disk is full");
    assert!(stored > 200, "only {stored} messages fitted");

    // Another program takes the headroom too, and the broker must still start.
    disk.fill();
    machine.halt();
    let disk = disk.after_power_cut(&mut seeded());
    machine = Machine::boot(&disk, folder.path()).await;
    let mut consumer = machine.client.consumer("t/s").await;
    assert!(consumer.consume(stored).await.iter().map(Frames::payload).eq((0..stored).map(payload)));

    let mut producer = machine.client.producer("t").await;
    eventually("room on the disk", async || try_publish(&mut producer, "again").await.is_ok()).await;
    assert_eq!(consumer.payloads(1).await, ["again"]);
    eventually("the space to come back", async || disk.used() < 6 << 20).await;
}

#[tokio::test]
async fn a_failed_sync_stops_publishes_until_a_restart_and_loses_nothing() {
    let (disk, folder) = (SimulatedDisk::new(64 << 20), TempDir::new().unwrap());
    let machine = Machine::boot(&disk, folder.path()).await;
    let mut producer = machine.client.producer("t").await;
    try_publish(&mut producer, "before").await.unwrap();
    disk.fail_next_sync("journal");
    assert_says(try_publish(&mut producer, "during").await.unwrap_err(), "possibly stored");
    assert_says(try_publish(&mut producer, "after").await.unwrap_err(), "not stored: the storage node stopped writing");
    assert_eq!(machine.client.reader("t?messageId=earliest").await.payloads(1).await, ["before"]);

    machine.halt();
    let machine = Machine::boot(&disk.after_power_cut(&mut seeded()), folder.path()).await;
    machine.client.publish("t", &["restarted"]).await;
    assert_eq!(machine.client.reader("t?messageId=earliest").await.payloads(2).await, ["before", "restarted"]);
}

#[tokio::test]
async fn a_damaged_message_comes_as_an_error_that_can_be_acknowledged() {
    let (disk, folder) = (SimulatedDisk::new(64 << 20), TempDir::new().unwrap());
    let Machine { client, switch: _on, .. } = Machine::boot(&disk, folder.path()).await;
    let mut ids = Vec::new();
    for payload in ["first", "the one that rots", "last"] {
        ids.extend(client.publish("t", &[payload]).await);
    }
    assert_eq!(disk.damage_near(b"the one that rots", 3), 1);

    let mut consumer = client.consumer("t/s").await;
    let frames = consumer.consume(3).await;
    assert_eq!(
        [&frames[0]["payload"], &frames[1]["payload"], &frames[2]["payload"]],
        [&json!("first"), &Value::Null, &json!("last")]
    );
    assert_eq!(frames[1]["messageId"], ids[1].to_string());
    assert_says(&frames[1]["errorMsg"], "damaged");
    consumer.settle().await;
    assert_eq!(client.backlog("t", "s").await, 0);
}

#[tokio::test]
async fn a_message_that_failed_is_no_duplicate_when_it_is_sent_again() {
    const COUNT: usize = 600;
    let (disk, folder) = (SimulatedDisk::new(24 << 20), TempDir::new().unwrap());
    let machine = Machine::boot(&disk, folder.path()).await;
    machine.client.topic("PUT", "t/subscription/s", Value::Null).await;
    let (mut answered, mut consumed, mut failures) = (0, 0, 0);
    while answered < COUNT {
        let mut producer = machine.client.producer("t?producerName=p&deduplicate=true").await;
        for id in answered..COUNT.min(answered + 100) {
            producer.send(&json!({"payload": "x".repeat(50_000), "sequenceId": id}));
        }
        let end = COUNT.min(answered + 100);
        while answered < end && producer.next().await["result"] == "ok" {
            answered += 1;
        }
        if answered < end {
            failures += 1;
            while let Ok(receipt) = producer.try_next().await {
                assert_ne!(receipt["result"], "ok", "a message was stored behind one that failed");
            }
        }
        // Only then does it make room, so the disk does fill.
        if failures > 0 {
            let mut consumer = machine.client.consumer("t/s").await;
            for message in consumer.consume(answered - consumed).await {
                assert_eq!(message["sequenceId"], consumed);
                consumed += 1;
            }
            consumer.settle().await;
        }
    }
    assert!(failures > 0 && consumed == COUNT, "{failures} failures, {consumed} consumed");
}
