//! `geminga gateway`, `topic-owner`, `storage-node`, `controller` and `functions`. They start in any order.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use clap::Args;
use geminga_auth::Deputies;
use geminga_client::Endpoint;
use geminga_cluster::Lease;
use geminga_functions::WorkerConfig;
use geminga_gateway::Backend;
use geminga_metadata::{Catalogue, CatalogueError, Role};
use geminga_protocol::{MemberId, Persistence};
use geminga_rpc::socket::{self, Service};
use geminga_storage_node::{Disk, Folder, SplitFolder, StorageConfig, StorageNode, StoreError};
use geminga_tier::TierConfig;
use geminga_topic_owner::OwnerConfig;
use tokio_util::sync::CancellationToken;

use super::{
    health::HealthFlags,
    joining::{ClusterFlags, PortFlags, patiently},
};
use crate::{
    commands::{
        gateway_flags::{GatewayFlags, other_ports},
        serving::{OwnerFlags, announce, cannot_use, lock_folder},
        token::read_key,
    },
    memory::Shares,
    metrics::Metrics,
    services::{Services, reachable},
    values,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LEAVING_TIME_MAX: Duration = Duration::from_secs(2);

/// Waits for a step of the start, or ends the command if it is told to stop meanwhile.
macro_rules! unless_stopped {
    ($stopping:expr, $step:expr) => {
        match $stopping.run_until_cancelled($step).await {
            Some(outcome) => outcome?,
            None => return Ok(()),
        }
    };
}

#[derive(Args)]
pub(crate) struct Gateway {
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    gateway: GatewayFlags,
}

impl Gateway {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let serve = async |stopping: CancellationToken| {
            let (mut config, shares) =
                (self.gateway.config(Persistence::REPLICATED)?, Shares::of(self.cluster.server.memory()?));
            let (mut services, dialer) = unless_stopped!(stopping, self.cluster.services());
            let listeners = self.gateway.listen()?;
            let addresses = listeners.addresses()?;
            let owners = services.owners(dialer.owners());
            let (router, catalogue) = (services.router(owners, &shares), services.catalogue.clone());
            let url = format!("http://{}", reachable(addresses.http));
            unless_stopped!(stopping, patiently(async || catalogue.note_gateway(&url).await));
            announce(format_args!(
                "Geminga {VERSION} gateway is listening on http://{}{}",
                addresses.http,
                other_ports(&addresses)?
            ));
            let secret = read_key(&self.cluster.cluster_secret)?;
            let deputies = Deputies::new(&secret)?;
            config.secrets.extend(secret);
            let (id, board) = (MemberId(rand::random::<u64>() >> 1), services.board.clone());
            let (storage_nodes, process_metrics) =
                (dialer.storage_nodes(), services.metrics("gateway", &shares).for_gateway());
            let backend = Backend {
                id,
                board,
                memory: shares.gateway,
                catalogue,
                router,
                storage_nodes,
                process_metrics,
                deputies,
            };
            Ok(services.beside(geminga_gateway::serve(listeners, config, backend, stopping)).await??)
        };
        self.cluster.server.run(serve).await
    }
}

#[derive(Args)]
pub(crate) struct TopicOwner {
    #[command(flatten)]
    port: PortFlags,
    #[command(flatten)]
    health: HealthFlags,
    #[command(flatten)]
    owner: OwnerFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl TopicOwner {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let serve = async |stopping: CancellationToken| {
            let (health, (listener, address)) = (self.health.serve(&stopping)?, self.port.open()?);
            let shares = Shares::of(self.cluster.server.memory()?);
            let (mut services, dialer) = unless_stopped!(stopping, self.cluster.services());
            let ledgers = services.ledgers(dialer.storage_nodes());
            let lease = unless_stopped!(stopping, self.cluster.join(&services.catalogue, Role::Owner, address.clone()));
            let config = OwnerConfig {
                ledger_bytes: self.owner.ledger_size,
                key_assignment: self.owner.key_assignment,
                buffer_bytes: shares.dispatch_buffers,
                topics_max: shares.topics,
                persistence: Persistence::REPLICATED,
                tier: TierConfig { url: self.owner.tier.clone(), own_folder: None, cache_bytes: shares.tier_cache },
                sorting_bytes: shares.sorted_keys,
                scratch_dir: std::env::temp_dir(),
            };
            let (id, owner) = (lease.member().id, services.topic_owner(lease, ledgers, config));
            let owners = services.owners(dialer.owners());
            let router = services.router(owners, &shares);
            services.spawn(owner.clone().watch_fences());
            services.spawn(owner.clone().publish_through(router));
            services.spawn(socket::serve(listener, Service::Owner(id, Arc::new(owner.clone())), dialer.credentials));
            health.set_ready(Metrics { owner: Some(owner.clone()), ..services.metrics("topic-owner", &shares) });
            announce(format_args!("Geminga {VERSION} topic-owner {id} is listening on {address}"));
            let assigner = services.assigner.clone();
            let drain = async {
                stopping.cancelled().await;
                owner.drain(&assigner).await;
            };
            Ok(services.beside(drain).await?)
        };
        self.cluster.server.run(serve).await
    }
}

#[derive(Args)]
pub(crate) struct Controller {
    #[command(flatten)]
    health: HealthFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Controller {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let serve = async |stopping: CancellationToken| {
            let health = self.health.serve(&stopping)?;
            let (mut services, dialer) = unless_stopped!(stopping, self.cluster.services());
            let catalogue = services.catalogue.clone();
            let lease =
                unless_stopped!(stopping, self.cluster.join(&catalogue, Role::Controller, health.shown_address()));
            let (id, owners) = (lease.member().id, services.owners(dialer.owners()));
            let (ledgers, shares) =
                (services.ledgers(dialer.storage_nodes()), Shares::of(self.cluster.server.memory()?));
            let router = services.router(owners.clone(), &shares);
            services.share_settings(id, router);
            services.spawn(Services::controller(owners, ledgers.clone()).run(id));
            let controller = Some((id, catalogue.clone(), ledgers));
            health.set_ready(Metrics { controller, ..services.metrics("controller", &shares) });
            announce(format_args!("Geminga {VERSION} controller is running as {id}"));
            services.beside(stopping.cancelled()).await?;
            drop(services);
            leave(&catalogue, &lease).await;
            Ok(())
        };
        self.cluster.server.run(serve).await
    }
}

#[derive(Args)]
pub(crate) struct Functions {
    /// A gateway's HTTP address; repeatable [default: those at which the cluster's gateways have listened]
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    gateway: Vec<String>,
    #[command(flatten)]
    health: HealthFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Functions {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let serve = async |stopping: CancellationToken| {
            self.gateway.iter().try_for_each(|url| Endpoint::new(url, None).map(drop)).context("in --gateway")?;
            let (health, shares) = (self.health.serve(&stopping)?, Shares::of(self.cluster.server.memory()?));
            let (mut services, _) = unless_stopped!(stopping, self.cluster.services());
            let catalogue = services.catalogue.clone();
            let lease = unless_stopped!(stopping, self.cluster.join(&catalogue, Role::Worker, health.shown_address()));
            let worker = services.worker(WorkerConfig {
                member: lease.member(),
                memory_bytes: shares.whole,
                gateway_urls: self.gateway.clone(),
                deputies: Deputies::new(&read_key(&self.cluster.cluster_secret)?)?,
            });
            health.set_ready(Metrics { worker: Some(worker.clone()), ..services.metrics("functions", &shares) });
            announce(format_args!("Geminga {VERSION} functions worker is running as {}", lease.member().id));
            services.beside(worker.run(stopping)).await?;
            drop(services);
            leave(&catalogue, &lease).await;
            Ok(())
        };
        self.cluster.server.run(serve).await
    }
}

async fn leave(catalogue: &Catalogue, lease: &Lease) {
    let leave = async { lease.start_draining(catalogue).await.and(catalogue.remove_member(lease.member().id).await) };
    if !matches!(tokio::time::timeout(LEAVING_TIME_MAX, leave).await, Ok(Ok(()))) {
        tracing::warn!("others will take over once this process's lease has lapsed");
    }
}

#[derive(Args)]
pub(crate) struct Storage {
    /// Where messages are kept
    #[arg(long, value_name = "DIR", default_value = "./geminga-data")]
    data_dir: PathBuf,
    /// Keep the journal on another disk, from which lasting messages move to the data folder
    #[arg(long, value_name = "DIR")]
    journal_dir: Option<PathBuf>,
    /// A ledger's copies go to different racks where they can
    #[arg(long, value_name = "NAME", value_parser = values::rack)]
    rack: Option<String>,
    /// Keep it for the namespaces whose bookieAffinity names this group [default: the group that it had, or `default`]
    #[arg(long, value_name = "NAME", value_parser = values::group)]
    group: Option<String>,
    #[command(flatten)]
    port: PortFlags,
    #[command(flatten)]
    health: HealthFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Storage {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let serve = async |stopping: CancellationToken| {
            let journal_lock =
                self.journal_dir.as_ref().map(|folder| lock_folder(folder, "journal.lock")).transpose()?;
            let _locks = (lock_folder(&self.data_dir, "lock")?, journal_lock);
            let (health, (listener, address)) = (self.health.serve(&stopping)?, self.port.open()?);
            let (disk, memory_budget) = (self.disk()?, self.cluster.server.memory()?);
            let cache_bytes = Shares::of(memory_budget).index_cache;
            let (catalogue, dialer) = unless_stopped!(stopping, self.cluster.connect());
            let config = StorageConfig { catalogue: catalogue.instance(), cache_bytes, accept_journal_damage: false };
            let node = tokio::task::spawn_blocking(move || StorageNode::open(disk, &config)).await?;
            if let Err(error @ StoreError::OtherCatalogue) = &node {
                unless_stopped!(stopping, patiently(async || halt_if_new(&catalogue, error).await));
            }
            let node = Arc::new(node.context("cannot start")?);
            let (id, highest) = (node.id(), node.highest_ledger()?);
            let register = async || {
                if let Err(CatalogueError::Invalid(reason)) = catalogue.check_not_older(highest).await {
                    // Other nodes may not see it, and the ids that this one holds must not be given out again.
                    catalogue.halt(&reason).await?;
                }
                catalogue.check_not_older(highest).await?;
                catalogue.register_node(id, &address, self.rack.as_deref(), self.group.as_deref()).await
            };
            unless_stopped!(stopping, patiently(register));
            catalogue.close().await;
            health.set_ready(Metrics {
                role: "storage-node",
                memory_budget,
                node: Some(node.clone()),
                ..Metrics::default()
            });
            announce(format_args!("Geminga {VERSION} storage-node {id} is listening on {address}"));
            stopping
                .run_until_cancelled(socket::serve(listener, Service::Storage(id, node.clone()), dialer.credentials))
                .await;
            Ok(node.stop().await?)
        };
        self.cluster.server.run(serve).await
    }

    fn disk(&self) -> anyhow::Result<Arc<dyn Disk>> {
        let open = |folder: &PathBuf, name| Folder::open(&folder.join(name)).with_context(|| cannot_use(folder));
        let data = open(&self.data_dir, "storage")?;
        Ok(match &self.journal_dir {
            Some(folder) => Arc::new(SplitFolder { journal: open(folder, "journal")?, data }),
            None => Arc::new(data),
        })
    }
}

/// A catalogue that knows no node has taken the place of a lost one. A stray node must not halt a working cluster.
async fn halt_if_new(catalogue: &Catalogue, cause: &StoreError) -> Result<(), CatalogueError> {
    if catalogue.cluster_state().await?.nodes.is_empty() {
        catalogue.halt(&format!("a storage node says: {cause}")).await?;
    }
    Ok(())
}
