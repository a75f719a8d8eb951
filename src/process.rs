//! What the operating system sees of the process: its signals, limits, log and standard error.

use std::{
    fmt::Display,
    io::{self, Write},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

/// Writes a line to standard error. If that is closed, there is nobody left to tell.
pub(crate) fn note(text: impl Display) {
    writeln!(io::stderr(), "{text}").ok();
}

/// Libraries log only warnings, since below that they would print URLs and headers, and so tokens.
pub(crate) fn start_logging(level: Level) {
    let targets = Targets::new().with_target("geminga", level).with_default(level.min(Level::WARN));
    let format = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    tracing_subscriber::registry().with(format).with(targets).init();
}

/// Each client is an open file, and the usual soft limit is 1,024.
pub(crate) fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "the limit on open files stays as it is");
    }
}

/// SIGTERM and SIGINT. From its creation on, neither ends the process.
pub(crate) struct StopSignals([Signal; 2]);

impl StopSignals {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    /// Cancel safe.
    pub(crate) async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
