//! Every service in one process, joined by the same contracts that would cross a network.

use std::{io, path::PathBuf, sync::Arc};

use geminga_auth::{Deputies, KeyError};
use geminga_cluster::Lease;
use geminga_functions::{Worker, WorkerConfig};
use geminga_gateway::{Backend, GatewayConfig, Listeners};
use geminga_metadata::{Catalogue, CatalogueError, LoadBoard, Location, Member, Role};
use geminga_protocol::{MemberId, NodeId, Persistence};
use geminga_rpc::{Dial, StorageService};
use geminga_storage_node::{Disk, StorageConfig, StorageNode, StoreError};
use geminga_tier::{StoreUrl, TierConfig};
use geminga_topic_owner::{KeyAssignment, OwnerConfig, TopicOwner};
use tokio::task::JoinError;
use tokio_util::sync::CancellationToken;

use crate::{
    memory::Shares,
    metrics::Metrics,
    services::{Services, reachable},
};

pub struct StandaloneConfig {
    pub catalogue: Location,
    pub board: Arc<dyn LoadBoard>,
    pub cluster: String,
    pub memory_bytes: u64,
    pub ledger_bytes: u64,
    pub key_assignment: KeyAssignment,
    pub accept_journal_damage: bool,
    pub tier: Option<StoreUrl>,
    /// For the tier if there is no other, and for compactions' scratch files.
    pub data_dir: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum StandaloneError {
    #[error(transparent)]
    Catalogue(#[from] CatalogueError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("the gateway failed: {0}")]
    Gateway(#[from] io::Error),
    #[error("a service failed: {0}")]
    Task(#[from] JoinError),
}

pub struct Standalone {
    services: Services,
    node: Arc<StorageNode>,
    owner: TopicOwner,
    worker: Arc<Worker>,
    backend: Backend,
    listeners: Listeners,
}

impl Standalone {
    /// Opens the catalogue and the store, and recovers what a crash left.
    pub async fn open(
        disk: Arc<dyn Disk>,
        listeners: Listeners,
        config: StandaloneConfig,
    ) -> Result<Self, StandaloneError> {
        let (shares, address) = (Shares::of(config.memory_bytes), listeners.http.local_addr()?.to_string());
        let catalogue = Catalogue::open(&config.catalogue, &config.cluster).await?;
        let storage = StorageConfig {
            catalogue: catalogue.instance(),
            cache_bytes: shares.index_cache,
            accept_journal_damage: config.accept_journal_damage,
        };
        let node = Arc::new(tokio::task::spawn_blocking(move || StorageNode::open(disk, &storage)).await??);
        catalogue.check_not_older(node.highest_ledger()?).await?;
        catalogue.check_only_node(node.id()).await?;
        catalogue.register_node(node.id(), &address, None, None).await?;
        // The ids are the same in each run, so that bundles keep their owner.
        let member = |id, role| Member { id: MemberId(id), role, address: address.clone(), is_draining: false };
        let lease = Lease::join(&catalogue, member(1, Role::Owner)).await?;
        catalogue.join(&member(2, Role::Controller)).await?;

        let mut services = Services::new(catalogue.clone(), config.board).await?;
        let local_node = node.clone();
        let storage_nodes: Dial<NodeId, dyn StorageService> = Arc::new(move |_, _| local_node.clone());
        let ledgers = services.ledgers(storage_nodes.clone());
        let (ledger_bytes, buffer_bytes) = (config.ledger_bytes, shares.dispatch_buffers);
        let owning = OwnerConfig {
            ledger_bytes,
            buffer_bytes,
            topics_max: shares.topics,
            persistence: Persistence::SINGLE,
            key_assignment: config.key_assignment,
            tier: TierConfig {
                url: config.tier,
                own_folder: Some(config.data_dir.join("tier")),
                cache_bytes: shares.tier_cache,
            },
            sorting_bytes: shares.sorted_keys,
            scratch_dir: config.data_dir,
        };
        let owner = services.topic_owner(lease, ledgers.clone(), owning);
        let local_owner = Arc::new(owner.clone());
        let owners = services.owners(Arc::new(move |_, _| local_owner.clone()));
        // Dead letters have a router of their own, as in a cluster, so that no quota holds them back.
        let [router, for_dead_letters] = [(); 2].map(|()| services.router(owners.clone(), &shares));
        let secret = rand::random::<[u8; 32]>();
        let worker = services.worker(WorkerConfig {
            member: member(4, Role::Worker),
            memory_bytes: shares.function_instances,
            gateway_urls: vec![format!("http://{}", reachable(listeners.http.local_addr()?))],
            deputies: Deputies::new(&secret)?,
        });
        let metrics = Metrics {
            worker: Some(worker.clone()),
            owner: Some(owner.clone()),
            node: Some(node.clone()),
            controller: Some((MemberId(2), catalogue.clone(), ledgers.clone())),
            ..services.metrics("standalone", &shares)
        };
        let controller = Services::controller(owners, ledgers);
        services.share_settings(MemberId(2), for_dead_letters.clone());
        services.spawn(owner.clone().publish_through(for_dead_letters));
        services.spawn(async move { controller.act().await });
        let backend = Backend {
            id: MemberId(3),
            board: services.board.clone(),
            memory: shares.gateway,
            catalogue,
            router,
            storage_nodes,
            process_metrics: metrics.for_gateway(),
            deputies: Deputies::new(&secret)?,
        };
        Ok(Self { services, node, owner, worker, backend, listeners })
    }

    /// Serves until `stopping` is cancelled, and then stops each service after those that feed it.
    pub async fn serve(self, gateway: GatewayConfig, stopping: CancellationToken) -> Result<(), StandaloneError> {
        let Self { mut services, node, owner, worker, backend, listeners } = self;
        let worker_stopped = CancellationToken::new();
        let (stops_gateway, stopping) = (worker_stopped.clone().drop_guard(), stopping.child_token());
        let working = async {
            worker.run(stopping.clone()).await;
            drop(stops_gateway);
        };
        let serving = async {
            let _stops_worker = stopping.drop_guard_ref();
            geminga_gateway::serve(listeners, gateway, backend, worker_stopped).await
        };
        let served = services.beside(async { tokio::join!(serving, working).0 }).await;
        owner.stop().await;
        let catalogue = services.catalogue.clone();
        drop(services);
        let stopped = node.stop().await;
        catalogue.close().await;
        served??;
        Ok(stopped?)
    }
}
