//! `geminga doctor`. It takes the servers' own settings, so one `--config` or environment serves both.

mod machine;
mod servers;

use std::{
    io::{self, Write},
    net::SocketAddr,
    path::PathBuf,
};

use anyhow::ensure;
use clap::Args;
use geminga_tier::StoreUrl;
use serde::Serialize;

use crate::values;

#[derive(Args)]
pub(super) struct Flags {
    /// The catalogue (postgres://...)
    #[arg(long, value_name = "URL")]
    metadata: Option<String>,
    /// The cluster that the catalogue must belong to
    #[arg(long, value_name = "NAME", value_parser = values::cluster)]
    cluster: Option<String>,
    /// The load board (redis://...)
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// The tier: s3://bucket/prefix, with the usual AWS_* variables, or file:///path
    #[arg(long, value_name = "URL")]
    tier: Option<StoreUrl>,
    /// Where messages are kept
    #[arg(long, value_name = "DIR", default_value = "./geminga-data")]
    data_dir: PathBuf,
    /// Where the journal is kept, if on a disk of its own
    #[arg(long, value_name = "DIR")]
    journal_dir: Option<PathBuf>,
    /// The port for WebSocket and REST
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = values::address)]
    http: SocketAddr,
    /// The port for Pulsar's clients
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:6650", value_parser = values::address)]
    pulsar: SocketAddr,
    /// The same as --http, with TLS
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    https: Option<SocketAddr>,
    /// The same as --pulsar, with TLS
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    pulsar_tls: Option<SocketAddr>,
    /// The port for a cluster's other processes
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    listen: Option<SocketAddr>,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Skipped,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    subject: String,
    verdict: Verdict,
    found: String,
    remedy: Option<String>,
}

/// What was found about one thing.
struct Findings {
    subject: String,
    all: Vec<Finding>,
}

impl Findings {
    fn about(subject: impl ToString) -> Self {
        Self { subject: subject.to_string(), all: Vec::new() }
    }

    fn add(mut self, verdict: Verdict, found: impl ToString, remedy: Option<&str>) -> Self {
        let (subject, found, remedy) = (self.subject.clone(), found.to_string(), remedy.map(Into::into));
        self.all.push(Finding { subject, verdict, found, remedy });
        self
    }

    fn ok(self, found: impl ToString) -> Self {
        self.add(Verdict::Ok, found, None)
    }

    fn failed(self, found: impl ToString, remedy: &str) -> Self {
        self.add(Verdict::Failed, found, Some(remedy))
    }

    fn unless(self, is_well: bool, verdict: Verdict, found: impl ToString, remedy: &str) -> Self {
        if is_well { self } else { self.add(verdict, found, Some(remedy)) }
    }
}

pub(super) async fn run(flags: Flags) -> anyhow::Result<()> {
    let servers = tokio::join!(
        servers::postgres(flags.metadata.as_deref(), flags.cluster.as_deref()),
        servers::redis(flags.redis.as_deref()),
        servers::tier(flags.tier)
    );
    let disks = [Some(flags.data_dir), flags.journal_dir].into_iter().flatten().map(|folder| machine::disk(&folder));
    let ports = [
        ("--http", Some(flags.http)),
        ("--pulsar", Some(flags.pulsar)),
        ("--https", flags.https),
        ("--pulsar-tls", flags.pulsar_tls),
        ("--listen", flags.listen),
    ];
    let ports = machine::ports(ports.into_iter().filter_map(|(flag, address)| Some((flag, address?))));
    let all = <[_; 3]>::from(servers).into_iter().chain(disks).chain(ports).chain([machine::open_files()]);
    let findings = Vec::from_iter(all.flat_map(|findings| findings.all));

    let printed = print(&findings, flags.json);
    let failures = findings.iter().filter(|finding| finding.verdict == Verdict::Failed).count();
    ensure!(failures == 0, "{failures} of the checks failed");
    printed
}

fn print(findings: &[Finding], as_json: bool) -> anyhow::Result<()> {
    let mut output = io::stdout().lock();
    if as_json {
        writeln!(output, "{}", serde_json::to_string_pretty(&findings)?)?;
    }
    for Finding { subject, verdict, found, remedy } in findings.iter().filter(|_| !as_json) {
        let verdict = match verdict {
            Verdict::Ok => "ok",
            Verdict::Skipped => "skipped",
            Verdict::Warning => "WARNING",
            Verdict::Failed => "FAILED",
        };
        writeln!(output, "{verdict:<8} {subject}: {found}")?;
        remedy.iter().try_for_each(|remedy| writeln!(output, "{:<8} {remedy}", ""))?;
    }
    Ok(())
}
