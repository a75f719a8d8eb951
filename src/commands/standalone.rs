//! `geminga standalone`

use std::{
    fs::{DirBuilder, File, TryLockError},
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail};
use clap::Args;
use geminga_gateway::GatewayConfig;
use geminga_metadata::Location;
use geminga_storage_node::Folder;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

use super::gateway_flags::GatewayFlags;
use crate::{
    Standalone, StandaloneConfig, memory,
    process::{self, StopSignals},
    values::{self, MIB},
};

/// Lets thousands of clients come back at once after a restart.
const ACCEPT_BACKLOG: u32 = 4096;

#[derive(Args)]
pub(super) struct Flags {
    /// Where messages are kept
    #[arg(long, value_name = "DIR", default_value = "./geminga-data")]
    data_dir: PathBuf,
    /// Keep the catalogue in Postgres (postgres://...), not in SQLite in the data folder
    #[arg(long, value_name = "URL")]
    metadata: Option<String>,
    /// The cluster's name, which is fixed at the first start
    #[arg(long, value_name = "NAME", default_value = "standalone", value_parser = values::cluster)]
    cluster: String,
    /// The memory for caches and queues [default: a quarter of the cgroup's or the machine's]
    #[arg(long, value_name = "SIZE", value_parser = values::size_in(memory::BUDGET_MIN..=u64::MAX))]
    memory: Option<u64>,
    /// The size at which a topic moves on to a new ledger
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = values::size_in(1024..=65_536 * MIB))]
    ledger_size: u64,
    /// Start even though a synced part of the journal is lost, and go on without its messages
    #[arg(long)]
    accept_journal_damage: bool,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
    #[command(flatten)]
    gateway: GatewayFlags,
}

pub(super) async fn run(flags: Flags) -> anyhow::Result<()> {
    process::start_logging(flags.log_level);
    process::raise_open_file_limit();
    let mut signals = StopSignals::new()?;
    let gateway = flags.gateway.config()?;
    let in_folder = || format!("cannot use the data folder {}", flags.data_dir.display());
    let _lock = lock_folder(&flags.data_dir).with_context(in_folder)?;
    let address = flags.gateway.http;
    let listener = listen(address).with_context(|| format!("cannot listen on {address} (set another with --http)"))?;
    let disk = Folder::open(&flags.data_dir.join("storage")).with_context(in_folder)?;
    let catalogue = flags.metadata.clone().map(Location::Postgres);
    let config = StandaloneConfig {
        catalogue: catalogue.unwrap_or_else(|| Location::Sqlite(flags.data_dir.join("catalogue.sqlite"))),
        cluster: flags.cluster.clone(),
        memory_bytes: flags.memory.map_or_else(memory::default_budget, Ok).context("pass --memory")?,
        ledger_bytes: flags.ledger_size,
        accept_journal_damage: flags.accept_journal_damage,
    };
    let broker = Standalone::open(Arc::new(disk), config).await.context("cannot start")?;

    if let Err(error) = io::stdout().write_all(banner(&flags, &gateway, listener.local_addr()?).as_bytes()) {
        tracing::warn!(%error, "standard output is closed");
    }
    let stopping = CancellationToken::new();
    let serving = broker.serve(listener, gateway, stopping.clone());
    let interrupted = async {
        signals.next().await;
        tracing::info!("stopping; a second signal ends the process at once, and loses nothing that was acknowledged");
        stopping.cancel();
        signals.next().await;
    };
    tokio::select! {
        result = serving => Ok(result?),
        () = interrupted => bail!("stopped before everything had finished"),
    }
}

/// The lock lasts as long as the file is open, so it cannot outlive the process.
fn lock_folder(folder: &Path) -> anyhow::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let lock = File::options().create(true).append(true).open(folder.join("lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => {
            bail!("it is in use by another process; stop that, or pass another --data-dir")
        }
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(ACCEPT_BACKLOG)
}

fn banner(flags: &Flags, gateway: &GatewayConfig, bound: SocketAddr) -> String {
    let loopback = SocketAddr::from((Ipv4Addr::LOCALHOST, bound.port()));
    let address = if bound.ip().is_unspecified() { loopback } else { bound };
    let url = if address.to_string() == "127.0.0.1:8080" { String::new() } else { format!(" --url http://{address}") };
    let (access, first_step) = match (&gateway.verifier, &flags.gateway.token_secret_key, gateway.superusers.first()) {
        (Some(_), Some(key), Some(role)) => (
            "by token",
            format!("export GEMINGA_TOKEN=$(geminga token create --secret-key {key:?} --subject {role:?})\n  "),
        ),
        (Some(_), ..) => ("by token", "export GEMINGA_TOKEN=...\n  ".into()),
        (None, ..) if bound.ip().is_loopback() => ("open to this machine, with no token", String::new()),
        (None, ..) => ("OPEN TO THE NETWORK, with no token", String::new()),
    };
    let catalogue = if flags.metadata.is_some() { "Postgres" } else { "SQLite" };
    format!(
        "Geminga {version} is listening on http://{bound}\n  \
           data    {data}, with the catalogue in {catalogue}\n  \
           access  {access}\n\n\
         Try:\n  \
           {first_step}geminga produce greetings -m hello{url}\n  \
           geminga consume greetings -n 1{url}\n\n\
         WebSocket  ws://{address}/ws/v2/producer/persistent/public/default/greetings\n\
         API docs   http://{address}/docs\n",
        version = env!("CARGO_PKG_VERSION"),
        data = flags.data_dir.display(),
    )
}
