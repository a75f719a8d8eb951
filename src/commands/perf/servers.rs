//! Runs the servers under measurement as processes of their own, as they would run in use.

use std::time::Duration;

use anyhow::{Context, ensure};
use geminga_client::{Consumer, Endpoint, Producer};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::ScratchFlags;
use crate::commands::child::{ChildServer, geminga};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const STALL_TIME_MAX: Duration = Duration::from_secs(30);

impl ScratchFlags {
    pub(super) fn create(&self) -> anyhow::Result<TempDir> {
        let folder = TempDir::with_prefix_in("geminga-perf-", &self.scratch_dir);
        folder.with_context(|| format!("cannot write in {}", self.scratch_dir.display()))
    }
}

pub(super) struct Server {
    pub(super) endpoint: Endpoint,
    pub(super) child: ChildServer,
    /// Where a broker takes the binary protocol.
    pub(super) binary: String,
    data: Option<TempDir>,
}

impl Server {
    pub(super) async fn broker(scratch: &ScratchFlags, flags: &[&str]) -> anyhow::Result<Self> {
        Self::broker_on(scratch.create()?, flags).await
    }

    async fn broker_on(data: TempDir, flags: &[&str]) -> anyhow::Result<Self> {
        let mut command = geminga(["standalone", "--http=127.0.0.1:0", "--pulsar=127.0.0.1:0", "--log-level=warn"])?;
        command.args(flags).arg("--data-dir").arg(data.path());
        let mut child = ChildServer::start("the broker", command).await?;
        let binary = child.next_line().await?.split_once("pulsar://").context("no binary port")?.1.trim().into();
        Ok(Self { binary, ..Self::of(child, Some(data))? })
    }

    pub(super) async fn kill_and_start(mut self, flags: &[&str]) -> anyhow::Result<Self> {
        self.child.process.kill().await?;
        Self::broker_on(self.data.context("the server keeps no data")?, flags).await
    }

    pub(super) async fn storage_free() -> anyhow::Result<Self> {
        Self::of(ChildServer::start("the storage-free server", geminga(["perf", "storage-free-server"])?).await?, None)
    }

    fn of(child: ChildServer, data: Option<TempDir>) -> anyhow::Result<Self> {
        Ok(Self { endpoint: Endpoint::new(&child.address, None)?, child, binary: String::new(), data })
    }

    pub(super) async fn producer(&self, topic: &str) -> anyhow::Result<Producer> {
        Ok(self.endpoint.producer(&topic.parse()?, &[]).await?)
    }

    pub(super) async fn consumer(
        &self,
        topic: &str,
        subscription: &str,
        query: &[(&str, &str)],
    ) -> anyhow::Result<Consumer> {
        let query = [query, &[("subscriptionInitialPosition", "Earliest")]].concat();
        Ok(self.endpoint.consumer(&topic.parse()?, &subscription.parse()?, &query).await?)
    }

    pub(super) fn data_dir(&self) -> Option<&std::path::Path> {
        self.data.as_ref().map(TempDir::path)
    }

    /// Waits for the process to end before its files are removed.
    pub(super) async fn stop(mut self) -> anyhow::Result<()> {
        Ok(self.child.process.kill().await?)
    }
}

/// Fails if `progress` stays the same for long.
pub(super) async fn wait_until(
    is_done: impl AsyncFn() -> anyhow::Result<bool>,
    progress: impl Fn() -> u64,
) -> anyhow::Result<()> {
    let mut last = (progress(), Instant::now());
    while !is_done().await? {
        last = if last.0 == progress() { last } else { (progress(), Instant::now()) };
        ensure!(last.1.elapsed() < STALL_TIME_MAX, "the work has stalled");
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
