//! Checks the servers that a broker needs.

use std::time::Duration;

use geminga_metadata::{LoadBoard, LoadReport, RedisBoard, examine_postgres};
use geminga_protocol::MemberId;
use geminga_tier::{StoreUrl, Tier, TierConfig};

use super::{
    Findings,
    Verdict::{Failed, Skipped, Warning},
};

/// What the pools of a small cluster come to.
const SPARE_CONNECTIONS_MIN: i64 = 40;
const TIER_TIME_MAX: Duration = Duration::from_secs(20);

/// The remedy of the first row with a word that is in the cause. The last row is for any other.
fn remedy(cause: &str, rows: &[(&[&str], &'static str)]) -> &'static str {
    let cause = cause.to_lowercase();
    let row = rows.iter().find(|(words, _)| words.iter().any(|word| cause.contains(word)));
    row.or(rows.last()).map_or("", |(_, remedy)| remedy)
}

const POSTGRES_REMEDIES: &[(&[&str], &str)] = &[
    (
        &["url", "configuration"],
        "Write it as postgres://user:password@host:5432/database, with %-escapes in the password.",
    ),
    (&["pg_hba"], "Let this machine and this user in, in the server's pg_hba.conf."),
    (&["password", "role \""], "Correct the user and the password in --metadata, or run CREATE ROLE with LOGIN."),
    (&["database \""], "Run CREATE DATABASE for it, owned by this user. Geminga makes its own tables."),
    (&["too many", "slots"], "Raise max_connections."),
    (&["tls", "certificate"], "Set sslmode and sslrootcert in the URL to suit the server."),
    (&[], "Start Postgres, and check the host and port in --metadata, its listen_addresses and any firewall."),
];

pub(super) async fn postgres(url: Option<&str>, cluster: Option<&str>) -> Findings {
    let findings = Findings::about("Postgres");
    let Some(url) = url else { return findings.add(Skipped, "no --metadata is given; a standalone needs none", None) };
    let facts = match examine_postgres(url).await {
        Ok(facts) => facts,
        Err(error) => return findings.failed(&error, remedy(&error.to_string(), POSTGRES_REMEDIES)),
    };
    let (stored, halted) = facts.catalogue.unzip();
    let content = stored.as_ref().map_or("no catalogue yet".into(), |name| format!("the cluster {name:?}"));
    let (halted, spare) = (halted.flatten(), facts.spare_connections);
    findings
        .ok(format!("version {} answers, and holds {content}", facts.version))
        .unless(!facts.is_read_only, Failed, "it is read-only", "Point --metadata at the primary.")
        .unless(
            facts.may_create_tables,
            if stored.is_some() { Warning } else { Failed },
            "this user may not create tables, as a first start and an upgrade do",
            "Make it the database's owner, or run GRANT CREATE ON SCHEMA public.",
        )
        .unless(
            cluster.zip(stored.as_deref()).is_none_or(|(given, stored)| given == stored),
            Failed,
            "that is not the cluster in --cluster",
            "Pass that name, or give this cluster a database of its own.",
        )
        .unless(
            halted.is_none(),
            Failed,
            format!("the cluster is halted: {}", halted.unwrap_or_default()),
            "See \"A halted cluster\" in docs/operations.md.",
        )
        .unless(
            facts.survives_power_loss,
            Failed,
            "a loss of power could undo its commits",
            "Turn fsync and full_page_writes on.",
        )
        .unless(
            !facts.has_asynchronous_standbys,
            Warning,
            "its standbys are asynchronous, so a fail-over could undo commits and halt the cluster",
            "Name a standby in synchronous_standby_names.",
        )
        .unless(
            spare >= SPARE_CONNECTIONS_MIN,
            Warning,
            format!("it takes only {spare} more connections"),
            "Raise max_connections: each process opens up to 9.",
        )
}

const REDIS_REMEDIES: &[(&[&str], &str)] = &[
    (&["url"], "Write it as redis://host:6379, or rediss:// for TLS."),
    (&["auth", "password", "wrongpass"], "Put the password in the URL: redis://:password@host:6379."),
    (&["noperm"], "Let its user read and write the keys geminga:*."),
    (&["readonly", "read only"], "Point --redis at the primary."),
    (&["oom"], "Raise its maxmemory, or set a maxmemory-policy that evicts."),
    (&[], "Start Redis, and check the host and port in --redis, its bind setting and any firewall."),
];

pub(super) async fn redis(url: Option<&str>) -> Findings {
    let findings = Findings::about("Redis");
    let Some(url) = url else { return findings.add(Skipped, "no --redis is given; a standalone needs none", None) };
    let exchange = async {
        // No cluster can have this name, and the report expires.
        let board = RedisBoard::new(url, "(doctor)")?;
        board.post(MemberId(0), &LoadReport::default()).await?;
        board.read(&[MemberId(0)]).await
    };
    match exchange.await {
        Ok(_) => findings.ok("it takes writes and reads"),
        Err(error) => findings.failed(&error, remedy(&error.to_string(), REDIS_REMEDIES)),
    }
}

const TIER_REMEDIES: &[(&[&str], &str)] = &[
    (&["nosuchbucket"], "Create the bucket, or correct its name in --tier."),
    (&["credential", "accesskey", "signature"], "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY to a valid pair."),
    (&["accessdenied", "forbidden"], "Allow it to put, get and delete objects, and to list and abort uploads."),
    (&["region", "redirect"], "Set AWS_REGION to the bucket's."),
    (&[], "Check the network, and AWS_ENDPOINT_URL if the store is not Amazon's."),
];

pub(super) async fn tier(url: Option<StoreUrl>) -> Findings {
    let Some(url) = url else { return Findings::about("Tier").add(Skipped, "no --tier is given", None) };
    let (findings, is_folder) = (Findings::about(format_args!("Tier {url}")), matches!(url, StoreUrl::Folder(_)));
    let tier = Tier::new(TierConfig { url: Some(url), ..TierConfig::default() });
    let cause = match tokio::time::timeout(TIER_TIME_MAX, tier.probe()).await {
        Ok(Ok(())) => return findings.ok("an object was written, read and deleted"),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it does not answer".into(),
    };
    let remedy = if is_folder { "Make it a folder that this user may write." } else { remedy(&cause, TIER_REMEDIES) };
    findings.failed(cause, remedy)
}
