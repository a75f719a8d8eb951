//! Shows what the tier and compaction cost, and that disk use levels off. Each gets a broker of its own.

use std::{io::BufRead, os::unix::fs::MetadataExt, path::Path, time::Duration};

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use clap::Args;
use futures_util::FutureExt;
use geminga_client::{Admin, Event, Method, Outgoing};
use geminga_protocol::stats::{InternalStats, JobState};
use geminga_tier::{StoreUrl, s3_client};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    ScratchFlags, binary,
    load::{self, Extent, Load, spread},
    servers::Server,
};
use crate::{commands::admin::follow, process::note, values};

const MEMORY: &str = "--memory=512MiB";
/// As large as an official client's batch.
const BATCH_BYTES: usize = 128 << 10;
const ROUNDS: usize = 3;
const DISK_SAMPLES: u64 = 8;

#[derive(Args)]
pub(super) struct Flags {
    /// A bucket to write under (s3://...), with the usual AWS_* variables [default: a folder]
    #[arg(long, value_name = "URL")]
    tier: Option<StoreUrl>,
    /// How much is offloaded and read back; 0 leaves this part out
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = values::size_in(0..=1 << 40))]
    offloaded: u64,
    /// How many keys are compacted; 0 leaves this part out
    #[arg(long, value_name = "COUNT", default_value = "10000000")]
    keys: u64,
    /// How much passes through while disk use is watched; 0 leaves this part out
    #[arg(long, value_name = "SIZE", default_value = "8GiB", value_parser = values::size_in(0..=1 << 40))]
    steady: u64,
    #[command(flatten)]
    scratch: ScratchFlags,
}

pub(super) async fn run(Flags { tier, offloaded, keys, steady, scratch }: Flags) -> anyhow::Result<String> {
    let mut lines = Vec::new();
    if offloaded > 0 {
        let folder = scratch.create()?;
        let tier = match tier {
            Some(StoreUrl::Bucket { name, prefix }) => {
                StoreUrl::Bucket { name, prefix: format!("{prefix}perf-{:x}/", rand::random::<u64>()) }
            }
            Some(StoreUrl::Folder(_)) => bail!("--tier takes a bucket; --scratch-dir chooses the folder"),
            None => StoreUrl::Folder(std::path::absolute(folder.path())?),
        };
        let broker = Server::broker(&scratch, &[MEMORY, &format!("--tier={tier}")]).await?;
        lines.push(measure_tier(broker, &tier, offloaded.div_ceil(BATCH_BYTES as u64) as u32).await?);
    }
    if keys > 0 {
        lines.push(measure_compaction(Server::broker(&scratch, &[MEMORY]).await?, keys).await?);
    }
    for leaves_one in [false, true].into_iter().filter(|_| steady > 0) {
        lines.push(measure_disk(Server::broker(&scratch, &[MEMORY]).await?, steady, leaves_one).await?);
    }
    Ok(lines.join("\n"))
}

impl Server {
    async fn call(&self, method: Method, topic: &str, route: &str, body: Option<Value>) -> anyhow::Result<Value> {
        Ok(self.endpoint.admin()?.call(method, &Admin::topic_path(&topic.parse()?, route), body.as_ref()).await?)
    }

    async fn run_job(&self, topic: &str, job: &str) -> anyhow::Result<()> {
        self.call(Method::PUT, topic, job, None).await?;
        let status = follow(&self.endpoint.admin()?, &Admin::topic_path(&topic.parse()?, job)).await?;
        ensure!(status.status == JobState::Success, "the {job} failed: {}", status.last_error);
        Ok(())
    }

    /// The probes go to the topic that the job is on, and then as many with no job.
    async fn publish_beside(&self, topic: &str, job: &str) -> anyhow::Result<String> {
        let began = Instant::now();
        let beside = load::probe(self.producer(topic).await?, self.run_job(topic, job)).await?;
        let time = began.elapsed();
        let alone = load::probe(self.producer(topic).await?, tokio::time::sleep(time).map(Ok)).await?;
        Ok(format!(
            "in {:.1} s\n  publish beside it     {beside}\n  publish alone         {alone}\n  p99 rises by          {:.1} ms",
            time.as_secs_f64(),
            (beside.micros(0.99) - alone.micros(0.99)) / 1000.0
        ))
    }
}

/// Each object whole, one after another, and with nothing done to its bytes.
async fn download(tier: &StoreUrl) -> anyhow::Result<u64> {
    let mut bytes = 0;
    match tier {
        StoreUrl::Folder(path) => {
            for file in std::fs::read_dir(path)? {
                let mut file = std::io::BufReader::with_capacity(BATCH_BYTES, std::fs::File::open(file?.path())?);
                while let count @ 1.. = file.fill_buf()?.len() {
                    file.consume(count);
                    bytes += count as u64;
                }
            }
        }
        StoreUrl::Bucket { name, prefix } => {
            let client = s3_client().await;
            for object in
                client.list_objects_v2().bucket(name).prefix(prefix).send().await?.contents.unwrap_or_default()
            {
                let mut body = client.get_object().bucket(name).set_key(object.key).send().await?.body;
                while let Some(piece) = body.try_next().await? {
                    bytes += piece.len() as u64;
                }
            }
        }
    }
    Ok(bytes)
}

/// In MiB a second.
async fn rate_of(bytes: impl Future<Output = anyhow::Result<u64>>) -> anyhow::Result<f64> {
    let began = Instant::now();
    Ok(bytes.await? as f64 / f64::from(1 << 20) / began.elapsed().as_secs_f64())
}

async fn measure_tier(broker: Server, tier: &StoreUrl, entries: u32) -> anyhow::Result<String> {
    let size = ByteSize(u64::from(entries) * BATCH_BYTES as u64);
    note(format_args!("offloading {size}"));
    Load::new(BATCH_BYTES, 64).publish(broker.producer("history").await?, Extent::of(entries.into())).await?;
    let from_nodes = rate_of(binary::read(&broker.binary, "history", entries)).await?;
    let offload = broker.publish_beside("history", "offload").await?;
    broker
        .call(Method::POST, "history", "offloadPolicies", Some(json!({"managedLedgerOffloadDeletionLagInMillis": 0})))
        .await?;
    let stats: InternalStats =
        serde_json::from_value(broker.call(Method::GET, "history", "internalStats", None).await?)?;
    ensure!(
        stats.ledgers.iter().all(|it| it.offloaded == it.bookkeeper_deleted),
        "ledgers are still read from the node"
    );

    let [mut plain, mut read, mut shares] = [const { Vec::new() }; 3];
    for round in 0..ROUNDS {
        plain.push(rate_of(download(tier)).await?);
        read.push(rate_of(binary::read(&broker.binary, "history", entries)).await?);
        shares.push(100.0 * read[round] / plain[round]);
    }
    broker.call(Method::DELETE, "history", "truncate", None).await?;
    while download(tier).await.is_ok_and(|bytes| bytes > 0) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    broker.stop().await?;
    Ok(format!(
        "offload      {size} {offload}\n  plain download        {} MiB/s\n  consumer, from tier   {} MiB/s\n  \
         its share             {} %\n  consumer, from node   {from_nodes:.0} MiB/s",
        spread(plain, 0),
        spread(read, 0),
        spread(shares, 0),
    ))
}

/// The first tenth of the keys is written twice.
async fn measure_compaction(broker: Server, keys: u64) -> anyhow::Result<String> {
    const KEY_BYTES: usize = 12;
    note(format_args!("compacting {keys} keys"));
    let (names, stale) = (String::from_iter((0..keys).map(|key| format!("{key:0KEY_BYTES$}"))), keys / 10);
    let describe = |number: u64| Outgoing {
        key: names[(number % keys) as usize * KEY_BYTES..].get(..KEY_BYTES),
        ..Outgoing::default()
    };
    Load::new(64, 5000).publish_as(broker.producer("table").await?, Extent::of(keys + stale), describe).await?;
    let before = broker.child.memory();
    let compaction = broker.publish_beside("table", "compaction").await?;
    let reader =
        broker.endpoint.reader(&"table".parse()?, &[("messageId", "earliest"), ("readCompacted", "true")]).await?;
    let read = load::consume(reader, Extent::of(keys), |index, payload| {
        ensure!(Load::number_in(payload)? == stale + index, "a wrong message has survived");
        Ok(())
    });
    let read = read.await?;
    let [before, peak] =
        [before, broker.child.peak_memory()].map(|it| it.map_or("not known".into(), |it| ByteSize(it).to_string()));
    broker.stop().await?;
    Ok(format!(
        "compaction   {keys} keys {compaction}\n  memory                {before} before, and {peak} at the peak\n  read back             {read}"
    ))
}

fn bytes_on_disk(path: &Path) -> u64 {
    // The broker removes files meanwhile.
    let inner = std::fs::read_dir(path).into_iter().flatten().flatten().map(|entry| bytes_on_disk(&entry.path()));
    inner.sum::<u64>() + path.metadata().map_or(0, |metadata| metadata.blocks() * 512)
}

/// The producer waits for the consumer at each sample, so that no backlog builds up.
async fn measure_disk(broker: Server, total: u64, leaves_one: bool) -> anyhow::Result<String> {
    const SIZE: usize = 16 << 10;
    const STEPS_PER_SAMPLE: u64 = 16;
    note(format_args!("passing {} through", ByteSize(total)));
    let step = total.div_ceil(DISK_SAMPLES * STEPS_PER_SAMPLE * SIZE as u64);
    let (mut consumer, mut load, mut skips) =
        (broker.consumer("steady", "perf", &[]).await?, Load::new(SIZE, 256), leaves_one);
    let mut samples = Vec::new();
    for _ in 0..DISK_SAMPLES {
        let mut most = 0;
        for _ in 0..STEPS_PER_SAMPLE {
            let consume = async {
                for _ in 0..step {
                    let Event::Message(message) = consumer.next().await? else { bail!("the broker sent no message") };
                    if !std::mem::take(&mut skips) {
                        consumer.acknowledge(message.id, None);
                    }
                }
                Ok(())
            };
            tokio::try_join!(load.publish(broker.producer("steady").await?, Extent::of(step)), consume)?;
            most = most.max(bytes_on_disk(broker.data_dir().context("the broker keeps no data")?));
        }
        samples.push((most >> 20).to_string());
    }
    consumer.close().await?;
    broker.stop().await?;
    let left = if leaves_one { "the first message unacknowledged" } else { "all acknowledged" };
    Ok(format!(
        "disk         the most in each eighth of {}, with {left}\n  MiB                   {}",
        ByteSize(total),
        samples.join(", ")
    ))
}
