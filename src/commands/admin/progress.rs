//! Starts long work, and follows it. A bar shows only on a terminal.

use std::time::Duration;

use anyhow::{Context, bail};
use bytesize::ByteSize;
use clap::ArgMatches;
use geminga_client::{Admin, Method};
use geminga_protocol::{
    TopicName,
    stats::{InternalStats, JobState, JobStatus},
};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use super::request::Request;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const WAIT: &str = "wait-complete";
const STORAGE: &str = "/api/v1/storage";

fn bar(template: &str) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template(&format!("{{wide_bar}} {template}"))?;
    Ok(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear))
}

/// A compaction or an offload. One that has failed is an error.
pub(super) async fn job(admin: &Admin, request: &Request, given: &ArgMatches) -> anyhow::Result<Value> {
    if request.method != Method::GET {
        request.send(admin).await?;
    }
    let (path, waits) = (&request.path, given.get_flag(WAIT));
    let (topic, noun) = (given.get_one::<TopicName>("topic").context("name a topic")?, path.rsplit('/').next());
    let (noun, status) =
        (noun.unwrap_or_default(), if waits { follow(admin, path).await? } else { admin.get(path).await? });
    let (done, total) = (ByteSize(status.done_bytes), ByteSize(status.total_bytes));
    let standing = match status.status {
        JobState::NotRun if waits => bail!("no {noun} of {topic} has run since it was loaded"),
        JobState::NotRun => "has not run since the topic was loaded".into(),
        JobState::Running => format!("is running: {done} of {total}"),
        JobState::Success => format!("has succeeded: {total}"),
        JobState::Error => bail!("the {noun} of {topic} has failed at {done} of {total}: {}", status.last_error),
    };
    Ok(if given.get_flag(super::JSON) { json!(status) } else { format!("The {noun} of {topic} {standing}").into() })
}

/// The id at which the newest ledgers begin that together hold the size that is to stay.
pub(super) async fn start_of_newest(admin: &Admin, given: &ArgMatches) -> anyhow::Result<Option<Value>> {
    let bytes = given.get_one::<Value>("size-threshold").and_then(Value::as_u64);
    let Some((topic, bytes)) = given.get_one::<TopicName>("topic").zip(bytes) else { return Ok(None) };
    let stats: InternalStats = admin.get(&Admin::topic_path(topic, "internalStats")).await?;
    let mut newer = 0;
    let kept = stats.ledgers.iter().rev().take_while(|ledger| {
        newer += ledger.size;
        newer - ledger.size < bytes
    });
    Ok(kept.last().map(|ledger| json!({"ledgerId": ledger.ledger_id, "entryId": 0})))
}

pub(in crate::commands) async fn follow(admin: &Admin, path: &str) -> anyhow::Result<JobStatus> {
    let bar = bar("{binary_bytes} of {binary_total_bytes}, {eta} left")?;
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

pub(super) async fn decommission(admin: &Admin, request: &Request, given: &ArgMatches) -> anyhow::Result<Value> {
    let name = given.get_one::<String>("node").context("name a node")?;
    let left = |storage: &Value| {
        let mut nodes = storage["nodes"].as_array().into_iter().flatten().filter(|node| node["state"] != "replaced");
        match nodes.find(|node| node["address"] == *name || node["id"] == *name) {
            Some(node) if node["state"] != "leaving" => bail!("the decommission was called off"),
            node => Ok(node.and(storage["ledgersToAudit"].as_u64())),
        }
    };
    count_down(admin, request, given, left).await
}

pub(super) async fn scrub(admin: &Admin, request: &Request, given: &ArgMatches) -> anyhow::Result<Value> {
    count_down(admin, request, given, |storage| Ok(storage["ledgersToScrub"].as_u64().filter(|left| *left > 0))).await
}

/// `left` gives the ledgers that remain, or `None` at the end.
async fn count_down(
    admin: &Admin,
    request: &Request,
    given: &ArgMatches,
    left: impl Fn(&Value) -> anyhow::Result<Option<u64>>,
) -> anyhow::Result<Value> {
    let answer = request.send(admin).await?;
    if given.get_flag(WAIT) {
        let (bar, mut most) = (bar("{pos} of {len} ledgers")?, 0);
        while let Some(left) = left(&admin.get(STORAGE).await?)? {
            most = most.max(left);
            bar.set_length(most);
            bar.set_position(most - left);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
    Ok(answer)
}
