//! Every service in one process, joined by the same contracts that would cross a network.

use std::{convert::Infallible, io, sync::Arc};

use geminga_gateway::GatewayConfig;
use geminga_ledger::LedgerClient;
use geminga_metadata::{Catalogue, CatalogueError, Location};
use geminga_routing::{Router, RouterConfig};
use geminga_rpc::StorageService;
use geminga_storage_node::{Disk, StorageConfig, StorageNode, StoreError};
use geminga_topic_owner::{OwnerConfig, TopicOwner};
use tokio::{
    net::TcpListener,
    task::{JoinError, JoinSet},
};
use tokio_util::sync::CancellationToken;

use crate::memory::Shares;

pub struct StandaloneConfig {
    pub catalogue: Location,
    pub cluster: String,
    pub memory_bytes: u64,
    pub ledger_bytes: u64,
    pub accept_journal_damage: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum StandaloneError {
    #[error(transparent)]
    Catalogue(#[from] CatalogueError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the gateway failed: {0}")]
    Gateway(#[from] io::Error),
    #[error("a service failed: {0}")]
    Task(#[from] JoinError),
}

pub struct Standalone {
    catalogue: Catalogue,
    node: Arc<StorageNode>,
    owner: TopicOwner,
    router: Router,
    background: JoinSet<Infallible>,
}

impl Standalone {
    /// Opens the catalogue and the store, and recovers what a crash left.
    pub async fn open(disk: Arc<dyn Disk>, config: StandaloneConfig) -> Result<Self, StandaloneError> {
        let shares = Shares::of(config.memory_bytes);
        let catalogue = Catalogue::open(&config.catalogue, &config.cluster).await?;
        let storage = StorageConfig {
            catalogue: catalogue.instance(),
            cache_bytes: shares.index_cache,
            accept_journal_damage: config.accept_journal_damage,
        };
        let node = Arc::new(tokio::task::spawn_blocking(move || StorageNode::open(disk, &storage)).await??);
        catalogue.register_only_node(node.id(), node.highest_ledger()?).await?;

        let ledgers = LedgerClient::new([(node.id(), node.clone() as Arc<dyn StorageService>)]);
        let owning = OwnerConfig { ledger_bytes: config.ledger_bytes, buffer_bytes: shares.dispatch_buffers };
        let owner = TopicOwner::new(catalogue.clone(), ledgers.clone(), owning);
        let routing =
            RouterConfig { publish_bytes: shares.unanswered_publishes, prefetch_bytes: shares.prefetched_entries };
        let router = Router::new(catalogue.clone(), Arc::new(owner.clone()), routing);

        let mut background = JoinSet::new();
        background.spawn(geminga_controller::collect_garbage(catalogue.clone(), ledgers));
        background.spawn(owner.clone().sweep());
        background.spawn(router.clone().follow_growth());
        Ok(Self { catalogue, node, owner, router, background })
    }

    /// Serves until `stopping` is cancelled, and then stops each service after those that feed it.
    pub async fn serve(
        mut self,
        listener: TcpListener,
        gateway: GatewayConfig,
        stopping: CancellationToken,
    ) -> Result<(), StandaloneError> {
        let serving = geminga_gateway::serve(listener, gateway, self.catalogue.clone(), self.router, stopping);
        let served = tokio::select! {
            result = serving => result.map_err(StandaloneError::from),
            Some(Err(panic)) = self.background.join_next() => Err(panic.into()),
        };
        self.background.shutdown().await;
        self.owner.stop().await;
        let stopped = self.node.stop().await;
        self.catalogue.close().await;
        served.and(stopped.map_err(Into::into))
    }
}
