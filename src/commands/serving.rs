//! What every command that runs a server needs: its common flags, its port, its folder and its way of stopping.

use std::{
    fmt::Display,
    fs::{DirBuilder, File, TryLockError},
    io::{self, Write},
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, bail};
use clap::Args;
use geminga_metadata::{LoadBoard, MemoryBoard, RedisBoard};
use geminga_tier::StoreUrl;
use geminga_topic_owner::KeyAssignment;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

use crate::{
    memory,
    process::{self, LogFormat, StopSignals},
    values::{self, MIB},
};

/// Lets thousands of clients come back at once after a restart.
const ACCEPT_BACKLOG: u32 = 4096;

#[derive(Args)]
pub(super) struct ServerFlags {
    /// Where owners post their load, and gateways what tenants use (redis://...). Without it, bundles do not move by
    /// load, and each gateway has an equal part of each quota
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// The memory for caches and queues [default: a quarter of the cgroup's or the machine's]
    #[arg(long, value_name = "SIZE", value_parser = values::size_in(memory::BUDGET_MIN..=u64::MAX))]
    memory: Option<u64>,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
    /// How the log on standard error is written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Args)]
pub(super) struct OwnerFlags {
    /// The size at which a topic moves on to a new ledger
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = values::size_in(1024..=65_536 * MIB))]
    pub(super) ledger_size: u64,
    /// How Key_Shared consumers get their keys: by a hash `ring`, or in equal `ranges`
    #[arg(long, value_name = "WAY", default_value = "ring", value_parser = values::key_assignment)]
    pub(super) key_assignment: KeyAssignment,
    /// Where offloaded ledgers go: s3://bucket/prefix, with the usual AWS_* variables, or file:///path [default for a
    /// standalone: a folder in its data folder]
    #[arg(long, value_name = "URL")]
    pub(super) tier: Option<StoreUrl>,
}

impl ServerFlags {
    pub(super) fn memory(&self) -> anyhow::Result<u64> {
        self.memory.map_or_else(memory::default_budget, Ok).context("pass --memory")
    }

    pub(super) fn board(&self, cluster: &str) -> anyhow::Result<Arc<dyn LoadBoard>> {
        Ok(match &self.redis {
            Some(url) => Arc::new(RedisBoard::new(url, cluster)?),
            None => Arc::new(MemoryBoard::default()),
        })
    }

    /// The first signal cancels the token that `serve` is given, and a second ends it at once.
    pub(super) async fn run(
        &self,
        serve: impl AsyncFnOnce(CancellationToken) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        process::start_logging(self.log_level, self.log_format);
        process::raise_open_file_limit();
        let (mut signals, stopping) = (StopSignals::new()?, CancellationToken::new());
        let interrupted = async {
            signals.next().await;
            tracing::info!(
                "stopping; a second signal ends the process at once, and loses nothing that was acknowledged"
            );
            stopping.cancel();
            signals.next().await;
        };
        tokio::select! {
            result = serve(stopping.clone()) => result,
            () = interrupted => bail!("stopped before everything had finished"),
        }
    }
}

/// Says on standard output that the server is ready. The first line ends with its address.
pub(super) fn announce(text: impl Display) {
    if let Err(error) = writeln!(io::stdout(), "{text}") {
        tracing::warn!(%error, "standard output is closed");
    }
}

/// The lock lasts as long as the file is open, so it cannot outlive the process.
pub(super) fn lock_folder(folder: &Path, lock_name: &str) -> anyhow::Result<File> {
    let lock = || {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let lock = File::options().create(true).append(true).open(folder.join(lock_name))?;
        match lock.try_lock() {
            Ok(()) => Ok(lock),
            Err(TryLockError::WouldBlock) => {
                bail!("it is in use by another process; stop that, or pass another --data-dir")
            }
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    };
    lock().with_context(|| cannot_use(folder))
}

pub(super) fn cannot_use(folder: &Path) -> String {
    format!("cannot use the data folder {}", folder.display())
}

pub(super) fn listen(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(ACCEPT_BACKLOG)
    };
    listen().with_context(|| format!("cannot listen on {address} (set another with {flag})"))
}
