//! What the operating system sees of the process: its signals, limits, log and standard error.

use std::{
    fmt::Display,
    io::{self, Write},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
    util::SubscriberInitExt,
};

/// Writes a line to standard error. If that is closed, there is nobody left to tell.
pub(crate) fn note(text: impl Display) {
    writeln!(io::stderr(), "{}", Vec::from_iter(text.to_string().split('\n').map(plain)).join("\n")).ok();
}

/// Users' text must not steer the terminal, or forge a row.
pub(crate) fn plain(text: &str) -> String {
    text.chars().map(|it| if it.is_control() { it.escape_default().to_string() } else { it.into() }).collect()
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    /// One object on each line
    Json,
}

static LOGGED_EVENTS: [(Level, AtomicU64); 2] = [(Level::WARN, AtomicU64::new(0)), (Level::ERROR, AtomicU64::new(0))];

struct EventCounter;

impl<S: Subscriber> Layer<S> for EventCounter {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let counts = LOGGED_EVENTS.iter().filter(|(level, _)| level == event.metadata().level());
        counts.for_each(|(_, count)| _ = count.fetch_add(1, Relaxed));
    }
}

pub(crate) fn logged_events() -> impl Iterator<Item = (String, u64)> {
    LOGGED_EVENTS.iter().map(|(level, count)| (level.as_str().to_lowercase(), count.load(Relaxed)))
}

/// Libraries log only warnings, since below that they would print URLs and headers, and so tokens.
pub(crate) fn start_logging(level: Level, format: LogFormat) {
    let targets = Targets::new().with_target("geminga", level).with_default(level.min(Level::WARN));
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(EventCounter).with(targets).init();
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
