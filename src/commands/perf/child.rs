//! Runs the servers under measurement as processes of their own, as they would run in use.

use std::{ffi::OsStr, process::Stdio};

use anyhow::Context;
use geminga_client::Endpoint;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, ChildStdout, Command},
};

use super::ScratchFlags;

impl ScratchFlags {
    pub(super) fn create(&self) -> anyhow::Result<TempDir> {
        let folder = TempDir::with_prefix_in("geminga-perf-", &self.scratch_dir);
        folder.with_context(|| format!("cannot write in {}", self.scratch_dir.display()))
    }
}

/// Dropping it kills the process.
pub(super) struct Server {
    pub(super) endpoint: Endpoint,
    process: Child,
    _output: BufReader<ChildStdout>,
    _data: Option<TempDir>,
}

impl Server {
    pub(super) async fn broker(scratch: &ScratchFlags, flags: &[&str]) -> anyhow::Result<Self> {
        let data = scratch.create()?;
        let fixed = ["standalone", "--http=127.0.0.1:0", "--log-level=warn"];
        let words = fixed.iter().chain(flags).map(OsStr::new).chain(["--data-dir".as_ref(), data.path().as_os_str()]);
        let server = Self::start(words).await?;
        Ok(Self { _data: Some(data), ..server })
    }

    pub(super) async fn storage_free() -> anyhow::Result<Self> {
        Self::start(["perf", "storage-free-server"].map(OsStr::new)).await
    }

    /// A server's first line ends with its URL.
    async fn start(words: impl IntoIterator<Item = &OsStr>) -> anyhow::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GEMINGA_")) {
            command.env_remove(name);
        }
        let mut process = command.args(words).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let (mut output, mut line) = (BufReader::new(process.stdout.take().context("no output")?), String::new());
        output.read_line(&mut line).await?;
        let url = line.split_whitespace().last().context("a server did not start")?;
        Ok(Self { endpoint: Endpoint::new(url, None)?, process, _output: output, _data: None })
    }

    /// The most that it has had resident, where the system keeps that.
    pub(super) fn peak_memory(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()?)).ok()?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
        kibibytes.trim().parse().ok().map(|kibibytes: u64| kibibytes << 10)
    }

    /// Waits for the process to end before its files are removed.
    pub(super) async fn stop(mut self) -> anyhow::Result<()> {
        Ok(self.process.kill().await?)
    }
}
