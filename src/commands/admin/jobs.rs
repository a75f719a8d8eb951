//! Starts compactions and offloads, and follows them.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::bail;
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use geminga_client::{Admin, Method};
use geminga_protocol::{
    TopicName,
    stats::{InternalStats, JobState, JobStatus},
};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use crate::{commands::BrokerFlags, values};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Subcommand)]
pub(in crate::commands) enum Command {
    /// Start to keep only the latest message of each key, for those who read compacted
    Compact(Job),
    /// Show how the last compaction stands
    CompactionStatus(Job),
    /// Start to move ledgers to the tier
    Offload {
        #[command(flatten)]
        job: Job,
        /// Leave this much of the newest out [default: move everything]
        #[arg(short, long, value_name = "SIZE", value_parser = values::size_in(0..=u64::MAX))]
        size_threshold: Option<u64>,
    },
    /// Show how the last offload stands
    OffloadStatus(Job),
}

#[derive(Args)]
pub(in crate::commands) struct Job {
    topic: TopicName,
    /// Show its progress until it ends, and fail if it does
    #[arg(short, long)]
    wait_complete: bool,
    #[command(flatten)]
    broker: BrokerFlags,
}

pub(super) async fn run(command: Command) -> anyhow::Result<()> {
    let (job, route) = match &command {
        Command::Compact(job) | Command::CompactionStatus(job) => (job, "compaction"),
        Command::Offload { job, .. } | Command::OffloadStatus(job) => (job, "offload"),
    };
    let (admin, path) = (job.broker.endpoint()?.admin()?, Admin::topic_path(&job.topic, route));
    match command {
        Command::Compact(_) | Command::Offload { size_threshold: None, .. } => {
            admin.call(Method::PUT, &path, None).await?
        }
        Command::Offload { size_threshold: Some(bytes), .. } => {
            admin.call(Method::PUT, &path, Some(&start_of_newest(&admin, &job.topic, bytes).await?)).await?
        }
        Command::CompactionStatus(_) | Command::OffloadStatus(_) => {}
    }
    let status = if job.wait_complete { follow(&admin, &path).await? } else { admin.get(&path).await? };
    let (done, total) = (ByteSize(status.done_bytes), ByteSize(status.total_bytes));
    let standing = match status.status {
        JobState::NotRun if job.wait_complete => bail!("no {route} of {} has run since it was loaded", job.topic),
        JobState::NotRun => "has not run since the topic was loaded".into(),
        JobState::Running => format!("is running: {done} of {total}"),
        JobState::Success => format!("has succeeded: {total}"),
        JobState::Error => bail!("the {route} of {} has failed at {done} of {total}: {}", job.topic, status.last_error),
    };
    Ok(writeln!(io::stdout(), "The {route} of {} {standing}", job.topic)?)
}

/// The id at which the newest ledgers begin that together hold at least so many bytes.
async fn start_of_newest(admin: &Admin, topic: &TopicName, bytes: u64) -> anyhow::Result<Value> {
    let stats: InternalStats = admin.get(&Admin::topic_path(topic, "internalStats")).await?;
    let mut newer = 0;
    let kept = stats.ledgers.iter().rev().take_while(|ledger| {
        newer += ledger.size;
        newer - ledger.size < bytes
    });
    Ok(kept.last().map_or(Value::Null, |ledger| json!({"ledgerId": ledger.ledger_id, "entryId": 0})))
}

/// The bar shows only on a terminal.
pub(in crate::commands) async fn follow(admin: &Admin, path: &str) -> anyhow::Result<JobStatus> {
    let style = ProgressStyle::with_template("{wide_bar} {binary_bytes} of {binary_total_bytes}, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
    loop {
        let status: JobStatus = admin.get(path).await?;
        if status.status != JobState::Running {
            return Ok(status);
        }
        bar.set_length(status.total_bytes);
        bar.set_position(status.done_bytes);
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
