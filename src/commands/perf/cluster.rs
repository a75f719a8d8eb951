//! Starts a cluster at its default settings, does it harm, and measures how long publishing pauses.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    fmt::Write,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use clap::Args;
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use geminga_client::{Endpoint, Event, Outgoing, Producer};
use geminga_metadata::{Catalogue, Location, Role};
use geminga_protocol::TopicName;
use rustix::process::Signal;
use tokio::time::{Instant, sleep};

use super::{
    ScratchFlags,
    load::{Extent, Load},
};
use crate::{
    commands::cluster::local::{CLUSTER_NAME, LocalCluster, ServerUrls},
    process::{self, note},
};

const WARM_UP: Duration = Duration::from_secs(2);
/// Each of many topics is sent a message this often. A lone topic is sent one as soon as the last is answered.
const INTERVAL_AMONG_MANY: Duration = Duration::from_millis(500);
const MOVES: usize = 20;
const SATURATED_TIME: Duration = Duration::from_secs(20);
const BUSY_THREADS_PER_CORE: usize = 8;

#[derive(Args)]
pub(super) struct Flags {
    /// How many topics are active in the larger case
    #[arg(long, value_name = "COUNT", default_value = "1000")]
    topics: usize,
    #[command(flatten)]
    servers: ServerUrls,
    #[command(flatten)]
    scratch: ScratchFlags,
}

struct Bench {
    cluster: LocalCluster,
    catalogue: Catalogue,
    endpoint: Endpoint,
}

pub(super) async fn run(flags: Flags) -> anyhow::Result<String> {
    process::raise_open_file_limit();
    let folder = flags.scratch.create()?;
    let mut cluster = LocalCluster::prepare(folder.path(), &flags.servers).await?;
    cluster.start_all(3, 1, vec!["--http=127.0.0.1:0".into()]).await?;
    let endpoint = Endpoint::new(&cluster.processes.last().context("no gateway")?.address, None)?;
    let catalogue = Catalogue::open(&Location::Postgres(cluster.metadata.clone()), CLUSTER_NAME).await?;
    let mut bench = Bench { cluster, catalogue, endpoint };
    let report = bench.measure_all(flags.topics).await;
    bench.cluster.stop().await.and(report)
}

/// Publishes one message at a time, and keeps the longest wait for a receipt since `longest` was last cleared.
async fn publish_steadily(
    mut producer: Producer,
    interval: Duration,
    longest: &Cell<Duration>,
    last_sent: &Cell<Instant>,
) -> anyhow::Result<()> {
    sleep(interval.mul_f64(rand::random())).await;
    loop {
        let sent = Instant::now();
        producer.push(Outgoing { payload: &[7; 1024], ..Outgoing::default() });
        producer.next().await?.outcome.map_err(|reason| anyhow!("a publish failed: {reason}"))?;
        longest.set(longest.get().max(sent.elapsed()));
        last_sent.set(sent);
        if !interval.is_zero() {
            tokio::time::sleep_until(sent + interval).await;
        }
    }
}

fn in_millis(time: Duration) -> String {
    format!("{} ms", time.as_millis())
}

impl Bench {
    async fn measure_all(&mut self, many: usize) -> anyhow::Result<String> {
        let mut report = String::new();
        let mut line = |name: String, figure: String| {
            note(format_args!("measured: {name}"));
            writeln!(report, "{name:<56}{figure}")
        };
        for topics in [1, many] {
            for (harm, signal) in [("killed", Signal::KILL), ("frozen", Signal::STOP)] {
                let time = self.lose_owner(topics, signal).await?;
                line(format!("owner of {topics} topics {harm}: all publish again after"), in_millis(time))?;
            }
        }
        // A new owner lets go of the many topics, which would otherwise be measured with the rest.
        self.cluster.start("topic-owner", [Vec::new(), Vec::new()]).await?;
        let loaded = self.first("topic-owner")?;
        self.cluster.processes.remove(loaded).stop().await?;
        let (pause, repeats) = self.move_topic().await?;
        line(format!("{MOVES} planned moves: longest wait for a receipt"), in_millis(pause))?;
        line(format!("{MOVES} planned moves: messages delivered again"), repeats.to_string())?;
        line(format!("{SATURATED_TIME:?} of saturated CPU: takeovers"), self.saturate().await?.to_string())?;
        for (harm, signal) in [("frozen", Signal::STOP), ("killed", Signal::KILL)] {
            line(format!("storage node {harm}: longest wait for a receipt"), in_millis(self.lose_node(signal).await?))?;
        }
        Ok(report.trim_end().into())
    }

    fn first(&self, role: &str) -> anyhow::Result<usize> {
        self.cluster.processes.iter().position(|process| process.name == role).with_context(|| format!("no {role}"))
    }

    /// Runs `harm` under steady load. It is given, for each topic, when its last answered message was sent.
    async fn under_load<T>(
        endpoint: &Endpoint,
        topics: Vec<TopicName>,
        harm: impl AsyncFnOnce(&[Cell<Instant>]) -> anyhow::Result<T>,
    ) -> anyhow::Result<(T, Duration)> {
        let interval = if topics.len() > 1 { INTERVAL_AMONG_MANY } else { Duration::ZERO };
        let producers: Vec<_> =
            stream::iter(&topics).map(|topic| endpoint.producer(topic, &[])).buffered(50).try_collect().await?;
        let (longest, answered) = (Cell::default(), vec![Cell::new(Instant::now()); topics.len()]);
        let publish =
            producers.into_iter().zip(&answered).map(|(it, last)| publish_steadily(it, interval, &longest, last));
        let harm = async {
            sleep(WARM_UP).await;
            longest.take();
            anyhow::Ok((harm(&answered).await?, longest.get()))
        };
        tokio::select! {
            failure = try_join_all(publish) => Err(failure.err().context("no topics")?),
            outcome = harm => outcome,
        }
    }

    /// The owner has every topic, since the one that takes over has only just started.
    async fn lose_owner(&mut self, topics: usize, signal: Signal) -> anyhow::Result<Duration> {
        let names = (0..topics).map(|number| format!("topic-{number}").parse()).collect::<Result<_, _>>()?;
        let (victim, cluster) = (self.first("topic-owner")?, &mut self.cluster);
        let harm = async |answered: &[Cell<Instant>]| {
            cluster.start("topic-owner", [Vec::new()]).await?;
            sleep(Duration::from_secs(1)).await;
            let mut victim = cluster.processes.remove(victim);
            victim.signal(signal)?;
            let (harmed, mut waiting) = (Instant::now(), Vec::from_iter(answered));
            while !waiting.is_empty() {
                sleep(Duration::from_millis(5)).await;
                // What was sent a moment later cannot have been answered by the old owner.
                waiting.retain(|sent| sent.get() < harmed + Duration::from_millis(5));
            }
            let time = harmed.elapsed();
            victim.process.kill().await?;
            Ok(time)
        };
        Ok(Self::under_load(&self.endpoint, names, harm).await?.0)
    }

    async fn bundle_of(&self, topic: &TopicName) -> anyhow::Result<geminga_metadata::Bundle> {
        let bundles = self.catalogue.bundles(&topic.namespace()).await?;
        bundles.into_iter().find(|bundle| bundle.name.range.contains(topic.bundle_hash())).context("no bundle")
    }

    /// A consumer holds one message in fifty unacknowledged throughout.
    async fn move_topic(&self) -> anyhow::Result<(Duration, usize)> {
        let (topic, query): (TopicName, _) =
            ("moving".parse()?, [("subscriptionType", "Shared"), ("pullMode", "true")]);
        let mut consumer = self.endpoint.consumer(&topic, &"perf".parse()?, &query).await?;
        let (seen, repeats) = (RefCell::new(HashSet::new()), Cell::new(0));
        let consume = async {
            consumer.permit(u32::MAX);
            loop {
                let Event::Message(message) = consumer.next().await? else { bail!("an acknowledgement failed") };
                repeats.set(repeats.get() + usize::from(!seen.borrow_mut().insert(message.id)));
                if !seen.borrow().len().is_multiple_of(50) {
                    consumer.acknowledge(message.id, None);
                }
            }
        };
        let moves = async |_: &[Cell<Instant>]| {
            for _ in 0..MOVES {
                let (bundle, members) = (self.bundle_of(&topic).await?, self.catalogue.cluster_state().await?.members);
                let other = members.iter().find(|it| it.role == Role::Owner && Some(it.id) != bundle.owner);
                self.catalogue.assign_bundles(&[(bundle, Some(other.context("no second owner")?.id))]).await?;
                sleep(Duration::from_millis(600)).await;
            }
            Ok(())
        };
        tokio::select! {
            failure = consume => failure,
            outcome = Self::under_load(&self.endpoint, vec![topic.clone()], moves) => Ok((outcome?.1, repeats.get())),
        }
    }

    /// A takeover would raise the epoch of the one bundle that is in use.
    async fn saturate(&self) -> anyhow::Result<i64> {
        let topic: TopicName = "moving".parse()?;
        let (producer, before) = (self.endpoint.producer(&topic, &[]).await?, self.bundle_of(&topic).await?.epoch);
        let is_over = Arc::new(AtomicBool::new(false));
        for _ in 0..BUSY_THREADS_PER_CORE * std::thread::available_parallelism()?.get() {
            let is_over = is_over.clone();
            std::thread::spawn(move || while !std::hint::black_box(is_over.load(Relaxed)) {});
        }
        let published =
            Load::new(1024, 1000).publish(producer, Extent { messages: u64::MAX, time: Some(SATURATED_TIME) }).await;
        is_over.store(true, Relaxed);
        published?;
        Ok(self.bundle_of(&topic).await?.epoch - before)
    }

    async fn lose_node(&self, signal: Signal) -> anyhow::Result<Duration> {
        let victim = &self.cluster.processes[self.first("storage-node")?];
        let harm = async |_: &[Cell<Instant>]| {
            victim.signal(signal)?;
            sleep(Duration::from_secs(8)).await;
            victim.signal(Signal::CONT)
        };
        Ok(Self::under_load(&self.endpoint, vec!["steady".parse()?], harm).await?.1)
    }
}
