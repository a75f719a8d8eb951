//! Puts services together. A standalone and a cluster's roles are made of the same parts, joined in other ways.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use geminga_cluster::{Assigner, ClusterMap, Lease};
use geminga_controller::Controller;
use geminga_functions::{Worker, WorkerConfig};
use geminga_ledger::{LedgerClient, LedgerConfig};
use geminga_metadata::{Catalogue, CatalogueError, LoadBoard};
use geminga_protocol::{MemberId, NodeId, SessionId};
use geminga_replication::SettingsExchange;
use geminga_routing::{Owners, Router, RouterConfig};
use geminga_rpc::{Dial, OwnerService, StorageService};
use geminga_topic_owner::{OwnerConfig, TopicOwner};
use tokio::task::{JoinError, JoinSet};

use crate::{memory::Shares, metrics::Metrics};

/// Dropping it ends the work in the background.
pub(crate) struct Services {
    pub(crate) catalogue: Catalogue,
    pub(crate) assigner: Arc<Assigner>,
    map: ClusterMap,
    pub(crate) board: Arc<dyn LoadBoard>,
    background: JoinSet<Infallible>,
}

impl Services {
    pub(crate) async fn new(catalogue: Catalogue, board: Arc<dyn LoadBoard>) -> Result<Self, CatalogueError> {
        let map = ClusterMap::load(Arc::new(catalogue.clone())).await?;
        let (assigner, mut background) = (Arc::new(Assigner::new(map.clone(), board.clone())), JoinSet::new());
        background.spawn(map.clone().follow());
        Ok(Self { catalogue, assigner, map, board, background })
    }

    pub(crate) fn metrics(&self, role: &'static str, shares: &Shares) -> Metrics {
        let cluster = Some((self.map.clone(), self.board.clone()));
        Metrics { role, memory_budget: shares.whole, cluster, ..Metrics::default() }
    }

    pub(crate) fn spawn(&mut self, work: impl Future<Output = Infallible> + Send + 'static) {
        self.background.spawn(work);
    }

    pub(crate) fn ledgers(&mut self, dial: Dial<NodeId, dyn StorageService>) -> LedgerClient {
        let ledgers = LedgerClient::new(self.map.clone(), dial, LedgerConfig::default());
        self.spawn(ledgers.clone().watch_nodes());
        ledgers
    }

    pub(crate) fn owners(&mut self, dial: Dial<MemberId, dyn OwnerService>) -> Owners {
        let owners = Owners::new(self.map.clone(), self.assigner.clone(), dial);
        self.spawn(owners.clone().follow_members());
        self.spawn(owners.clone().follow_bundles());
        owners
    }

    pub(crate) fn router(&mut self, owners: Owners, shares: &Shares) -> Router {
        let (publish_bytes, prefetch_bytes) = (shares.unanswered_publishes, shares.prefetched_entries);
        let router = Router::new(
            owners,
            RouterConfig {
                publish_bytes,
                prefetch_bytes,
                connections: shares.clients,
                first_session: SessionId(rand::random()),
            },
        );
        self.spawn(router.clone().follow_growth());
        router
    }

    pub(crate) fn topic_owner(&mut self, lease: Lease, ledgers: LedgerClient, config: OwnerConfig) -> TopicOwner {
        let owner = TopicOwner::new(self.map.clone(), lease, ledgers, config);
        self.spawn(owner.clone().follow_bundles());
        self.spawn(owner.clone().collect_objects());
        self.spawn(owner.clone().report_load(self.board.clone()));
        owner
    }

    pub(crate) fn share_settings(&mut self, controller: MemberId, router: Router) {
        self.spawn(SettingsExchange::new(self.catalogue.clone(), router).run(controller));
    }

    pub(crate) fn worker(&self, config: WorkerConfig) -> Arc<Worker> {
        Worker::new(self.catalogue.clone(), self.map.clone(), config)
    }

    pub(crate) fn controller(owners: Owners, ledgers: LedgerClient) -> Controller {
        Controller { owners, ledgers, repair_delay: Duration::from_mins(1) }
    }

    /// Runs `work`, unless something in the background panics first.
    pub(crate) async fn beside<T>(&mut self, work: impl Future<Output = T>) -> Result<T, JoinError> {
        tokio::select! {
            outcome = work => Ok(outcome),
            Some(Err(panic)) = self.background.join_next() => Err(panic),
        }
    }
}

/// Where a process on this machine reaches a listener.
pub(crate) fn reachable(bound: SocketAddr) -> SocketAddr {
    match bound {
        _ if !bound.ip().is_unspecified() => bound,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, bound.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, bound.port()).into(),
    }
}
