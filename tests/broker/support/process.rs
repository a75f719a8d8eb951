//! Runs the real program.

use std::{fs::File, ops::Deref, path::PathBuf, process::Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::{Client, soon};

pub(crate) fn geminga() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_geminga"));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("GEMINGA_") || name.starts_with("AWS_")) {
        command.env_remove(name);
    }
    command.env("AWS_EC2_METADATA_DISABLED", "true").kill_on_drop(true).stdin(Stdio::null());
    command
}

pub(super) fn signal(pid: u32, kind: Signal) -> rustix::io::Result<()> {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), kind)
}

/// A standalone broker with a folder of its own. It stands for a client with no token.
pub(crate) struct Broker {
    process: Option<Child>,
    folder: TempDir,
    flags: Vec<String>,
    variables: Vec<(&'static str, String)>,
    client: Client,
    /// Kept for the next start.
    pub(super) key_file: Option<NamedTempFile>,
    /// The `host:port` of the binary protocol.
    pub(super) binary: String,
}

impl Broker {
    pub(crate) async fn start(flags: &[&str]) -> Self {
        Self::start_with(flags, Vec::new()).await
    }

    pub(crate) async fn start_with(flags: &[&str], variables: Vec<(&'static str, String)>) -> Self {
        let (folder, flags) = (TempDir::new().unwrap(), flags.iter().map(ToString::to_string).collect());
        let mut broker = Self {
            process: None,
            folder,
            flags,
            variables,
            key_file: None,
            binary: String::new(),
            client: Client::new("http://127.0.0.1:0", None),
        };
        broker.start_again().await;
        broker
    }

    pub(crate) async fn start_again(&mut self) {
        assert!(self.try_start().await, "the broker did not start");
    }

    /// On a new port, so that it cannot meet another test's.
    pub(crate) async fn try_start(&mut self) -> bool {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut command = geminga();
        command
            .args(["standalone", "--http=127.0.0.1:0", "--pulsar=127.0.0.1:0", "--data-dir"])
            .arg(self.path("data"))
            .args(&self.flags)
            .envs(self.variables.clone());
        let process = self.process.insert(command.stdout(Stdio::piped()).stderr(log).spawn().unwrap());
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        let Some(banner) = soon("the broker to start", lines.next_line()).await.unwrap() else {
            assert!(!process.wait().await.unwrap().success());
            return false;
        };
        self.client = Client::new(banner.split(' ').next_back().unwrap(), None);
        self.binary = lines.next_line().await.unwrap().unwrap().split_once("pulsar://").unwrap().1.into();
        true
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Its own SQLite file.
    pub(crate) fn catalogue_url(&self) -> String {
        format!("sqlite://{}", self.path("data/catalogue.sqlite").display())
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(self.path("log")).unwrap()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id().expect("the broker has ended")
    }

    pub(crate) async fn kill(&mut self) {
        let mut process = self.process.take().unwrap();
        assert_eq!(process.try_wait().unwrap(), None, "the broker had ended by itself");
        process.kill().await.unwrap();
    }

    pub(crate) async fn stop(&mut self) {
        signal(self.pid(), Signal::TERM).unwrap();
        let status = soon("the broker to stop", self.process.take().unwrap().wait()).await.unwrap();
        assert_eq!(status.code(), Some(0));
    }

    pub(crate) async fn crash_and_start(&mut self) {
        self.kill().await;
        self.start_again().await;
    }
}

impl Deref for Broker {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the broker's log:\n{}", self.log());
        } else {
            assert!(!self.log().contains("panicked"), "{}", self.log());
        }
    }
}
