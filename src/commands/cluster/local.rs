//! `geminga cluster`

use std::{
    ffi::OsString,
    fmt::Write,
    fs::File,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use clap::Args;
use futures_util::future::{select_all, try_join_all};

use super::local_servers;
use crate::{
    commands::{
        child::{ChildServer, geminga},
        serving::{announce, lock_folder},
        token::write_key,
    },
    process::{StopSignals, note},
    values,
};

pub(crate) const CLUSTER_NAME: &str = "default";

#[derive(Args)]
pub(crate) struct Flags {
    /// Where every process keeps its data and its log
    #[arg(long, value_name = "DIR", default_value = "./geminga-cluster")]
    data_dir: PathBuf,
    /// Where the gateway listens; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = values::address)]
    http: SocketAddr,
    /// Where it listens for Pulsar's clients [default: 127.0.0.1:6650, or a free port if that is taken]
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    pulsar: Option<SocketAddr>,
    /// Ask for tokens signed with this HS256 key
    #[arg(long, value_name = "FILE")]
    token_secret_key: Option<PathBuf>,
    #[arg(long, value_name = "COUNT", default_value = "2", value_parser = clap::value_parser!(u8).range(1..=8))]
    owners: u8,
    #[arg(long, value_name = "COUNT", default_value = "3", value_parser = clap::value_parser!(u8).range(3..=16))]
    storage_nodes: u8,
    #[command(flatten)]
    servers: ServerUrls,
}

#[derive(Args)]
pub(crate) struct ServerUrls {
    /// An empty database (postgres://...) [default: start the Postgres that is installed here]
    #[arg(long, value_name = "URL")]
    metadata: Option<String>,
    /// redis://... [default: start the Redis that is installed here]
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
}

pub(crate) struct LocalCluster {
    /// In the order of starting.
    pub(in crate::commands) processes: Vec<ChildServer>,
    pub(crate) metadata: String,
    redis: Option<String>,
    folder: PathBuf,
    started: usize,
    _lock: File,
}

impl LocalCluster {
    /// Starts only Postgres and Redis.
    pub(crate) async fn prepare(folder: &Path, urls: &ServerUrls) -> anyhow::Result<Self> {
        let (lock, mut processes) = (lock_folder(folder, "lock")?, Vec::new());
        for key in ["secret", "password"].map(|name| folder.join(name)).iter().filter(|key| !key.exists()) {
            write_key(key)?;
        }
        let password: String = std::fs::read(folder.join("password"))?.iter().map(|it| format!("{it:02x}")).collect();
        let metadata = match &urls.metadata {
            Some(url) => url.clone(),
            None => format!(
                "postgres://geminga:{password}@{}/postgres",
                processes.push_mut(local_servers::postgres(folder, &password).await?).address
            ),
        };
        let mut redis = urls.redis.clone();
        if redis.is_none() {
            let server = local_servers::redis(folder, &password).await?;
            redis = server.map(|it| format!("redis://:{password}@{}", processes.push_mut(it).address));
        }
        if redis.is_none() {
            note("warning: Redis is not installed and --redis is not given, so bundles will not move by load");
        }
        Ok(Self { processes, metadata, redis, folder: folder.into(), started: 0, _lock: lock })
    }

    /// Starts one process of a role for each list of flags, and waits until they are ready.
    pub(crate) async fn start(
        &mut self,
        role: &str,
        each: impl IntoIterator<Item = Vec<OsString>>,
    ) -> anyhow::Result<()> {
        let mut starting = Vec::new();
        for flags in each {
            self.started += 1;
            let log = self.folder.join(format!("{role}-{}.log", self.started));
            let mut command = geminga([role, "--cluster", CLUSTER_NAME, "--memory=512MiB"])?;
            command.arg("--cluster-secret").arg(self.folder.join("secret")).args(flags).stderr(File::create(&log)?);
            command.env("GEMINGA_METADATA", &self.metadata).envs(self.redis.iter().map(|url| ("GEMINGA_REDIS", url)));
            starting.push(async move {
                let started = ChildServer::start(role, command).await;
                started.with_context(|| {
                    std::fs::read_to_string(&log).unwrap_or_default().lines().last().unwrap_or_default().to_owned()
                })
            });
        }
        self.processes.extend(try_join_all(starting).await?);
        Ok(())
    }

    pub(crate) async fn start_all(
        &mut self,
        storage_nodes: u8,
        owners: u8,
        gateway: Vec<OsString>,
    ) -> anyhow::Result<()> {
        let folders = (1..=storage_nodes)
            .map(|number| vec!["--data-dir".into(), self.folder.join(format!("node-{number}")).into()]);
        self.start("storage-node", Vec::from_iter(folders)).await?;
        self.start("controller", [Vec::new()]).await?;
        let tier = format!("--tier=file://{}", std::path::absolute(self.folder.join("tier"))?.display());
        self.start("topic-owner", vec![vec![tier.into()]; owners.into()]).await?;
        self.start("gateway", [gateway]).await
    }

    /// Each stops before those that it relies on.
    pub(crate) async fn stop(&mut self) -> anyhow::Result<()> {
        while let Some(process) = self.processes.pop() {
            process.stop().await?;
        }
        Ok(())
    }
}

pub(crate) async fn run(flags: Flags) -> anyhow::Result<()> {
    let mut signals = StopSignals::new()?;
    let mut cluster = LocalCluster::prepare(&flags.data_dir, &flags.servers).await?;
    let outcome = tokio::select! {
        outcome = serve(&mut cluster, &flags) => outcome,
        () = signals.next() => Ok(()),
    };
    cluster.stop().await.and(outcome)
}

async fn serve(cluster: &mut LocalCluster, flags: &Flags) -> anyhow::Result<()> {
    let mut gateway = vec![format!("--http={}", flags.http).into()];
    gateway.extend(flags.pulsar.map(|address| format!("--pulsar={address}").into()));
    gateway.extend(flags.token_secret_key.iter().flat_map(|key| ["--token-secret-key".into(), key.into()]));
    note(format_args!("Starting, with the data and the logs in {}", flags.data_dir.display()));
    cluster.start_all(flags.storage_nodes, flags.owners, gateway).await?;

    let gateway = cluster.processes.last_mut().context("no gateway was started")?;
    let (url, binary_port) = (gateway.address.clone(), gateway.next_line().await?);
    cluster.start("functions", [vec![format!("--gateway={url}").into()]]).await?;
    let mut banner = format!(
        "Geminga {} cluster is listening on {url}\n{binary_port}\n  {:<14}{:<9}address\n",
        env!("CARGO_PKG_VERSION"),
        "role",
        "pid"
    );
    for ChildServer { name, address, process, .. } in cluster.processes.iter().rev() {
        let address = if name == "controller" || name == "functions" { "-" } else { address };
        writeln!(banner, "  {name:<14}{:<9}{address}", process.id().unwrap_or_default())?;
    }
    announce(format_args!(
        "{banner}\nTry:\n  geminga perf produce --url {url} --duration 30s\n  \
         kill -9 PID    # of an owner or a storage node, meanwhile\n\nCtrl-C stops them all."
    ));
    while !cluster.processes.is_empty() {
        let (status, index, _) = select_all(cluster.processes.iter_mut().map(|it| Box::pin(it.process.wait()))).await;
        let ended = cluster.processes.remove(index);
        note(format_args!("{} at {} has ended ({}); the others go on", ended.name, ended.address, status?));
    }
    bail!("every process has ended")
}
