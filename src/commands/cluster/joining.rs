//! What every role does to join its cluster: waits for the catalogue, reads the secret, and keeps a lease.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use clap::Args;
use geminga_cluster::Lease;
use geminga_metadata::{Catalogue, CatalogueError, Location, Member, Role};
use geminga_protocol::MemberId;
use geminga_rpc::socket::{Credentials, Dialer, Tcp};
use tokio::net::TcpListener;

use crate::{
    commands::{
        serving::{ServerFlags, listen},
        token::read_key,
    },
    services::Services,
    values,
};

const RETRY_DELAY: Duration = Duration::from_millis(300);

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub(super) struct ClusterFlags {
    /// The catalogue (postgres://...). GEMINGA_METADATA keeps its password out of the list of processes
    #[arg(long, value_name = "URL")]
    metadata: String,
    /// The cluster's name, which is fixed at the first start
    #[arg(long, value_name = "NAME", default_value = "default", value_parser = values::cluster)]
    cluster: String,
    /// What the cluster's processes prove to each other: 32 bytes or more, as from `geminga token keygen`
    #[arg(long, value_name = "FILE")]
    pub(super) cluster_secret: PathBuf,
    /// Encrypt the traffic between the cluster's processes, with keys that come from the secret. Set it on all
    #[arg(long)]
    cluster_tls: bool,
    #[command(flatten)]
    pub(super) server: ServerFlags,
}

/// Repeats a step for as long as the catalogue is unavailable.
pub(super) async fn patiently<T>(step: impl AsyncFn() -> Result<T, CatalogueError>) -> Result<T, CatalogueError> {
    let mut last_cause = None;
    loop {
        match step().await {
            Err(CatalogueError::Unavailable(cause)) => {
                if last_cause.as_ref() != Some(&cause) {
                    tracing::warn!(%cause, "waiting for the catalogue");
                }
                last_cause = Some(cause);
            }
            outcome => return outcome,
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

impl ClusterFlags {
    pub(super) async fn connect(&self) -> anyhow::Result<(Catalogue, Dialer)> {
        let secret = read_key(&self.cluster_secret)?;
        let credentials = |catalogue| {
            Credentials::new(&secret, catalogue, self.cluster_tls)
                .with_context(|| format!("in {}", self.cluster_secret.display()))
        };
        // A bad secret is reported before any waiting.
        credentials(0)?;
        self.server.board(&self.cluster)?;
        let location = Location::Postgres(self.metadata.clone());
        let catalogue = patiently(async || Catalogue::open(&location, &self.cluster).await).await?;
        if let Some(risk) = patiently(async || catalogue.replication_risk().await).await? {
            tracing::warn!("a fail-over of Postgres could undo commits, which halts the cluster: {risk}");
        }
        let dialer = Dialer { network: Arc::new(Tcp), credentials: Arc::new(credentials(catalogue.instance())?) };
        Ok((catalogue, dialer))
    }

    pub(super) async fn services(&self) -> anyhow::Result<(Services, Dialer)> {
        let ((catalogue, dialer), board) = (self.connect().await?, self.server.board(&self.cluster)?);
        Ok((patiently(async || Services::new(catalogue.clone(), board.clone()).await).await?, dialer))
    }

    /// Renews on a thread and a connection of their own, until the process ends.
    pub(super) async fn join(&self, catalogue: &Catalogue, role: Role, address: String) -> anyhow::Result<Lease> {
        let member = Member { id: MemberId(rand::random::<u64>() >> 1), role, address, is_draining: false };
        let (location, cluster) = (Location::Postgres(self.metadata.clone()), self.cluster.clone());
        let (runtime, (joined, lease)) =
            (tokio::runtime::Builder::new_current_thread().enable_all().build()?, tokio::sync::oneshot::channel());
        let instance = catalogue.instance();
        let join = async move || {
            let own = patiently(async || Catalogue::open(&location, &cluster).await).await?;
            ensure!(own.instance() == instance, "the catalogue was replaced during the start");
            let lease = patiently(async || Lease::join(&own, member.clone()).await).await?;
            anyhow::Ok((own, lease))
        };
        std::thread::Builder::new().name("lease".into()).spawn(move || {
            let (outcome, own) = match runtime.block_on(join()) {
                Ok((own, lease)) => (Ok(lease.clone()), Some((own, lease))),
                Err(error) => (Err(error), None),
            };
            if let (Ok(()), Some((own, lease))) = (joined.send(outcome), own) {
                runtime.block_on(lease.keep(Arc::new(own)));
            }
        })?;
        lease.await?
    }
}

#[derive(Args)]
pub(super) struct PortFlags {
    /// Where to listen for the cluster's other processes; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = values::address)]
    listen: SocketAddr,
    /// The host and port at which they reach this process, and no other [default: as --listen]
    #[arg(long, value_name = "ADDR", value_parser = values::advertised)]
    advertise: Option<String>,
}

impl PortFlags {
    /// Answers with the address to advertise too.
    pub(super) fn open(&self) -> anyhow::Result<(TcpListener, String)> {
        let is_vague = self.listen.ip().is_unspecified() && self.advertise.is_none();
        ensure!(!is_vague, "others cannot connect to {}; pass --advertise with this machine's name", self.listen);
        let listener = listen(self.listen, "--listen")?;
        let address = self.advertise.clone().unwrap_or(listener.local_addr()?.to_string());
        Ok((listener, address))
    }
}
