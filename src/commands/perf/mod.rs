//! `geminga perf`

mod backlog;
mod binary;
mod cluster;
mod delivery;
mod flood;
mod functions;
mod limits;
mod load;
mod replication;
mod servers;
mod sharing;
mod storage;
mod storage_free;

use std::{
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use geminga_protocol::{SubscriptionName, TopicName};

use self::load::{Extent, Load};
use super::BrokerFlags;
use crate::{
    process::{StopSignals, note},
    values::{self, MIB},
};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, after_help = HELP)]
pub(super) struct Flags {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    limits: limits::Flags,
}

const HELP: &str = "With no command, starts a broker of its own and a server that stores nothing, and compares them.";

#[derive(Subcommand)]
enum Command {
    /// Publish to a running broker as fast as it answers
    Produce {
        #[arg(default_value = "perf")]
        topic: TopicName,
        /// A parameter of the producer's socket, such as compressionType=LZ4 (repeatable)
        #[arg(long, value_name = "NAME=VALUE")]
        parameter: Vec<String>,
        #[command(flatten)]
        load: LoadFlags,
        #[command(flatten)]
        extent: ExtentFlags,
        #[command(flatten)]
        broker: BrokerFlags,
    },
    /// Consume and acknowledge from a running broker as fast as it delivers
    Consume {
        #[arg(default_value = "perf")]
        topic: TopicName,
        #[arg(short, long, default_value = "perf")]
        subscription: SubscriptionName,
        #[command(flatten)]
        extent: ExtentFlags,
        #[command(flatten)]
        broker: BrokerFlags,
    },
    /// Start a broker, write a backlog, read it back, and report the broker's peak memory
    Backlog(backlog::Flags),
    /// Start a cluster, kill and freeze its processes, and report how long publishing pauses
    Cluster(cluster::Flags),
    /// Start brokers, and measure delays, holes between acks and filters at scale
    Delivery(delivery::Flags),
    /// Start brokers, and measure the tier, compaction and disk use
    Storage(storage::Flags),
    /// Start a cluster, and measure quotas over two gateways, and what one tenant's flood costs another
    Sharing(sharing::Flags),
    /// Start two clusters, and measure replication between them with and without a delay
    Replication(replication::Flags),
    /// Start brokers, and compare a function that passes messages on with a client that does
    Functions(functions::Flags),
    #[command(hide = true)]
    Flood(flood::Flags),
    #[command(hide = true)]
    StorageFreeServer,
}

#[derive(Args)]
struct LoadFlags {
    /// The size of each payload
    #[arg(long, default_value = "1KiB", value_parser = values::size_in(load::PAYLOAD_BYTES_MIN..=5 * MIB))]
    size: u64,
    /// How many publishes may await their receipts
    #[arg(long, value_name = "COUNT", default_value = "1000", value_parser = clap::value_parser!(u64).range(1..=100_000))]
    in_flight: u64,
}

impl LoadFlags {
    fn load(&self) -> Load {
        Load::new(self.size as usize, self.in_flight)
    }
}

#[derive(Args)]
struct ExtentFlags {
    /// Stop after this many messages
    #[arg(short = 'n', long)]
    count: Option<u64>,
    /// Stop after this long [default: 10s, unless a count is given]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,
}

impl ExtentFlags {
    fn extent(&self) -> Extent {
        let usual = self.count.is_none().then_some(Duration::from_secs(10));
        Extent { messages: self.count.unwrap_or(u64::MAX), time: self.duration.or(usual) }
    }
}

#[derive(Args)]
struct ScratchFlags {
    /// A folder on the disk to measure. What is written there is removed again
    #[arg(long, value_name = "DIR", default_value = ".")]
    scratch_dir: PathBuf,
}

pub(super) async fn run(flags: Flags) -> anyhow::Result<()> {
    let mut signals = StopSignals::new()?;
    // Dropping the work ends its child processes and removes its files.
    tokio::select! {
        report = measure(flags) => Ok(writeln!(io::stdout(), "{}", report?)?),
        () = signals.next() => bail!("interrupted"),
    }
}

async fn measure(flags: Flags) -> anyhow::Result<String> {
    if cfg!(debug_assertions) {
        note("warning: this is a debug build, so its figures say nothing of a release");
    }
    match flags.command {
        None => limits::compare(flags.limits).await,
        Some(Command::Backlog(flags)) => backlog::run(flags).await,
        Some(Command::Cluster(flags)) => cluster::run(flags).await,
        Some(Command::Delivery(flags)) => delivery::run(flags).await,
        Some(Command::Storage(flags)) => storage::run(flags).await,
        Some(Command::Sharing(flags)) => sharing::run(flags).await,
        Some(Command::Replication(flags)) => replication::run(flags).await,
        Some(Command::Functions(flags)) => functions::run(flags).await,
        Some(Command::Flood(flags)) => flood::run(flags).await,
        Some(Command::StorageFreeServer) => storage_free::serve().await,
        Some(Command::Produce { topic, parameter, load, extent, broker }) => {
            let query: Option<Vec<_>> = parameter.iter().map(|it| it.split_once('=')).collect();
            let query = query.context("--parameter takes NAME=VALUE")?;
            let producer = broker.endpoint()?.producer(&topic, &query).await?;
            let (flow, latency) = load.load().publish(producer, extent.extent()).await?;
            Ok(format!("published  {flow}\nlatency    {latency}"))
        }
        Some(Command::Consume { topic, subscription, extent, broker }) => {
            let query = [("subscriptionInitialPosition", "Earliest")];
            let consumer = broker.endpoint()?.consumer(&topic, &subscription, &query).await?;
            Ok(format!("consumed  {}", load::consume(consumer, extent.extent(), |_, _| Ok(())).await?))
        }
    }
}
