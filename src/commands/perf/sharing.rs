//! Shows that quotas hold over two gateways, and what one tenant's flood costs another.

use std::{cell::Cell, ffi::OsString, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use bytesize::ByteSize;
use clap::Args;
use futures_util::{FutureExt, future::try_join_all};
use geminga_client::{Endpoint, Method, Outgoing};
use geminga_protocol::{Timestamp, TopicName};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    ScratchFlags, flood,
    load::{self, Extent},
    servers::Server,
};
use crate::{
    commands::{
        child::{ChildServer, geminga},
        cluster::local::{CLUSTER_NAME, LocalCluster, ServerUrls},
        token::{read_key, write_key},
    },
    process::note,
    values,
};

const RATE: u64 = 5000;
const PAYLOAD_BYTES: usize = 1024;
/// Lets gateways hear from each other, or notice that they do not.
const WARM_UP: Duration = Duration::from_secs(4);

#[derive(Args)]
pub(super) struct Flags {
    /// How many sockets the noisy tenant opens
    #[arg(long, value_name = "COUNT", default_value = "3000")]
    sockets: usize,
    /// How long each measurement takes
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = values::duration)]
    duration: Duration,
    /// Measure only the flood, on a standalone
    #[arg(long)]
    standalone: bool,
    #[command(flatten)]
    servers: ServerUrls,
    #[command(flatten)]
    scratch: ScratchFlags,
}

struct Bench<'a> {
    flags: &'a Flags,
    key: Vec<u8>,
}

pub(super) async fn run(flags: Flags) -> anyhow::Result<String> {
    let folder = flags.scratch.create()?;
    let key_file = folder.path().join("key");
    write_key(&key_file)?;
    let (bench, key_flag) =
        (Bench { flags: &flags, key: read_key(&key_file)? }, format!("--token-secret-key={}", key_file.display()));
    if flags.standalone {
        let broker = Server::broker(&flags.scratch, &["--memory=512MiB", &key_flag]).await?;
        let report = bench.measure_flood(&broker.child.address, "standalone", [&broker.child]).await?;
        return broker.stop().await.map(|()| report);
    }
    let mut cluster = LocalCluster::prepare(folder.path(), &flags.servers).await?;
    let gateway = Vec::from_iter(["--http=127.0.0.1:0", "--pulsar=127.0.0.1:0", &key_flag].map(OsString::from));
    cluster.start_all(3, 1, gateway.clone()).await?;
    cluster.start("gateway", [gateway]).await?;
    let report = bench.measure_cluster(&mut cluster).await;
    cluster.stop().await.and(report)
}

/// Publishes as fast as it is let, or at a rate.
async fn publish(
    endpoint: &Endpoint,
    topic: &TopicName,
    rate: Option<u64>,
    answered: &Cell<u64>,
) -> anyhow::Result<()> {
    let (mut producer, began) = (endpoint.producer(topic, &[]).await?, Instant::now());
    loop {
        let due = rate.map_or(u64::MAX, |rate| (began.elapsed().as_secs_f64() * rate as f64) as u64);
        while producer.unanswered() < 1000 && producer.sent() < due {
            producer.push(Outgoing { payload: &[0; PAYLOAD_BYTES], ..Outgoing::default() });
        }
        if let Ok(receipt) = tokio::time::timeout(Duration::from_millis(10), producer.next()).await {
            receipt?.outcome.map_err(|reason| anyhow!("a publish failed: {reason}"))?;
            answered.update(|count| count + 1);
        }
    }
}

async fn read(endpoint: &Endpoint, topic: &TopicName, bytes: &Cell<u64>) -> anyhow::Result<()> {
    let reader = endpoint.reader(topic, &[("messageId", "earliest")]).await?;
    let count = |_, payload: &[u8]| {
        bytes.update(|sum| sum + payload.len() as u64);
        Ok(())
    };
    load::consume(reader, Extent::of(u64::MAX), count).await.map(drop)
}

impl Bench<'_> {
    fn token(&self, role: &str) -> anyhow::Result<String> {
        Ok(geminga_auth::create_token(&self.key, role, Timestamp::now(), None)?)
    }

    async fn put(&self, url: &str, path: &str, body: Value) -> anyhow::Result<()> {
        Ok(Endpoint::new(url, Some(&self.token("admin")?))?.admin()?.call(Method::PUT, path, Some(&body)).await?)
    }

    /// Its admin has its name, and it has the namespace `perf`.
    async fn add_tenant(&self, url: &str, cluster: &str, name: &str) -> anyhow::Result<()> {
        self.put(
            url,
            &format!("/admin/v2/tenants/{name}"),
            json!({"adminRoles": [name], "allowedClusters": [cluster]}),
        )
        .await?;
        self.put(url, &format!("/admin/v2/namespaces/{name}/perf"), Value::Null).await
    }

    /// How fast a count rises under a load, in percent of a quota.
    async fn share_of<F: Future<Output = anyhow::Result<()>>>(
        &self,
        quota: u64,
        count: &Cell<u64>,
        load: impl IntoIterator<Item = F>,
    ) -> anyhow::Result<String> {
        let watch = async {
            sleep(WARM_UP).await;
            let (before, began) = (count.get(), Instant::now());
            sleep(self.flags.duration).await;
            (count.get() - before) as f64 / began.elapsed().as_secs_f64()
        };
        tokio::select! {
            ended = try_join_all(load) => ended.and_then(|_| bail!("the load ended early")),
            rate = watch => Ok(format!("{:.1} % of the quota", 100.0 * rate / quota as f64)),
        }
    }

    async fn measure_cluster(&self, cluster: &mut LocalCluster) -> anyhow::Result<String> {
        let urls =
            Vec::from_iter(cluster.processes.iter().filter(|it| it.name == "gateway").map(|it| it.address.clone()));
        let (token, topic, count) = (self.token("capped")?, "capped/perf/t".parse()?, Cell::new(0));
        let gateways = [Endpoint::new(&urls[0], Some(&token))?, Endpoint::new(&urls[1], Some(&token))?];
        // What is published first must last the readers.
        let bytes = RATE * PAYLOAD_BYTES as u64;
        self.add_tenant(&urls[0], CLUSTER_NAME, "capped").await?;
        self.put(
            &urls[0],
            "/api/v1/tenants/capped/quota",
            json!({"publishMessagesPerSecond": RATE, "dispatchBytesPerSecond": bytes}),
        )
        .await?;

        note("measuring quotas");
        let publishing = async |rates: [Option<u64>; 2]| {
            self.share_of(RATE, &count, gateways.iter().zip(rates).map(|(it, rate)| publish(it, &topic, rate, &count)))
                .await
        };
        let mut lines = vec![
            format!("publishing flat out at both gateways   {}", publishing([None, None]).await?),
            format!("  at one, and not at the other         {}", publishing([None, Some(0)]).await?),
            format!("  at one, and a fifth at the other     {}", publishing([None, Some(RATE / 5)]).await?),
            format!(
                "reading flat out at both               {}",
                self.share_of(bytes, &count, gateways.iter().map(|it| read(it, &topic, &count))).await?
            ),
        ];
        let own = cluster.processes.iter().filter(|it| !["postgres", "redis"].contains(&it.name.as_str()));
        let flood = self.measure_flood(&urls[0], CLUSTER_NAME, own).await?;
        if let Some(index) = cluster.processes.iter().position(|it| it.name == "redis") {
            cluster.processes.remove(index).stop().await?;
            lines.push(format!("publishing at both, with Redis down    {}", publishing([None, None]).await?));
        }
        Ok(format!("{}\n{flood}", lines.join("\n")))
    }

    async fn measure_flood<'a>(
        &self,
        url: &str,
        cluster: &str,
        processes: impl IntoIterator<Item = &'a ChildServer>,
    ) -> anyhow::Result<String> {
        note("measuring a flood");
        for tenant in ["quiet", flood::TENANT] {
            self.add_tenant(url, cluster, tenant).await?;
        }
        let (quiet, topic) = (Endpoint::new(url, Some(&self.token("quiet")?))?, "quiet/perf/t".parse()?);
        let alone = load::probe(quiet.producer(&topic, &[]).await?, sleep(self.flags.duration).map(Ok)).await?;

        let mut command = geminga(["perf", "flood", "--url", url, &format!("--sockets={}", self.flags.sockets)])?;
        command
            .arg(format!("--millis={}", self.flags.duration.as_millis()))
            .env("GEMINGA_TOKEN", self.token(flood::TENANT)?);
        let (producer, mut summary) = (quiet.producer(&topic, &[]).await?, String::new());
        let mut flood = ChildServer::start("the flood", command).await?;
        let flooding = async {
            summary = flood.next_line().await?;
            ensure!(flood.process.wait().await?.success(), "the flood failed");
            Ok(())
        };
        let beside = load::probe(producer, flooding).await?;
        let peak = |it: &ChildServer| Some(format!("{} {}", it.name, ByteSize(it.peak_memory()?)));
        let peaks =
            processes.into_iter().map(peak).collect::<Option<Vec<_>>>().context("memory is not known on this system");
        Ok(format!(
            "flood        {}\n  another's publish     {beside}\n  the same, alone       {alone}\n  p99 rises by          {:.1} ms\n  peak memory           {}",
            summary.trim(),
            (beside.micros(0.99) - alone.micros(0.99)) / 1000.0,
            peaks.map_or_else(|error| error.to_string(), |peaks| peaks.join(", ")),
        ))
    }
}
