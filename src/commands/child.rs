//! Servers that a command runs as processes of its own.

use std::{ffi::OsStr, process::Stdio, time::Duration};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, ChildStdout, Command},
};

const STOPPING_TIME_MAX: Duration = Duration::from_secs(30);

/// Dropping it kills the process.
pub(super) struct ChildServer {
    pub(super) name: String,
    pub(super) address: String,
    pub(super) process: Child,
    output: Option<BufReader<ChildStdout>>,
}

/// This program again, with none of the settings that were meant for this run of it.
pub(super) fn geminga(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> anyhow::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GEMINGA_")) {
        command.env_remove(name);
    }
    command.args(words);
    Ok(command)
}

impl ChildServer {
    /// Ctrl-C does not reach it, so that its parent decides the order of stopping.
    pub(super) fn spawn(name: &str, address: String, command: &mut Command) -> anyhow::Result<Self> {
        let process = command.stdin(Stdio::null()).process_group(0).kill_on_drop(true).spawn();
        Ok(Self {
            name: name.into(),
            address,
            process: process.with_context(|| format!("cannot start {name}"))?,
            output: None,
        })
    }

    /// Waits for one of this program's servers, whose first line ends with its address.
    pub(super) async fn start(name: &str, mut command: Command) -> anyhow::Result<Self> {
        let mut server = Self::spawn(name, String::new(), command.stdout(Stdio::piped()))?;
        let (mut output, mut line) =
            (BufReader::new(server.process.stdout.take().context("no output")?), String::new());
        output.read_line(&mut line).await?;
        let address = line.split_whitespace().last().with_context(|| format!("{name} did not start"))?.to_owned();
        Ok(Self { address, output: Some(output), ..server })
    }

    /// What follows the first line.
    pub(super) async fn next_line(&mut self) -> anyhow::Result<String> {
        let mut line = String::new();
        self.output.as_mut().context("no output")?.read_line(&mut line).await?;
        Ok(line)
    }

    pub(super) fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        let pid = self.process.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Ok(pid.map_or(Ok(()), |pid| kill_process(pid, signal))?)
    }

    /// SIGINT stops this program, Redis and Postgres alike, without waiting for their clients.
    pub(super) async fn stop(mut self) -> anyhow::Result<()> {
        self.signal(Signal::INT)?;
        if tokio::time::timeout(STOPPING_TIME_MAX, self.process.wait()).await.is_err() {
            self.process.kill().await?;
        }
        Ok(())
    }

    /// The most that it has had resident, where the system keeps that.
    pub(super) fn peak_memory(&self) -> Option<u64> {
        self.size_in_status("VmHWM:")
    }

    pub(super) fn memory(&self) -> Option<u64> {
        self.size_in_status("VmRSS:")
    }

    fn size_in_status(&self, name: &str) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()?)).ok()?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"))?;
        kibibytes.trim().parse().ok().map(|kibibytes: u64| kibibytes << 10)
    }
}
