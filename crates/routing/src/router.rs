//! What a process's producers, consumers and requests share: the way to owners, and tenants' accounts.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream};
use geminga_metadata::{Arbiter, CatalogueError, Remembered};
use geminga_protocol::{LimitReached, SessionId, TenantName, TopicName};
use geminga_rpc::{DetachReason, OwnerError, PublishError, TopicReply, TopicRequest};
use geminga_sharing::{Pool, Registry, Windows};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Account, Owners};

pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const WINDOW_BYTES: std::ops::RangeInclusive<usize> = 128 << 10..=64 << 20;
const CONCURRENT_REQUESTS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum RoutingError {
    #[error(transparent)]
    Catalogue(#[from] CatalogueError),
    #[error(transparent)]
    Owner(#[from] OwnerError),
    #[error(transparent)]
    Ended(DetachReason),
    #[error(transparent)]
    Publish(#[from] PublishError),
    #[error("partition {0} was deleted; restore it with the admin route createMissedPartitions")]
    MissingPartition(TopicName),
    #[error("the topic's owner did not answer within {} s", CALL_TIMEOUT.as_secs())]
    TimedOut,
}

impl From<LimitReached> for RoutingError {
    fn from(limit: LimitReached) -> Self {
        Self::Owner(limit.into())
    }
}

#[derive(Debug, Clone, Copy)]
pub struct RouterConfig {
    /// The memory for sends that are not yet answered.
    pub publish_bytes: usize,
    /// The memory for entries that consumers have not yet been given.
    pub prefetch_bytes: usize,
    /// How many producers and consumers there is memory for.
    pub connections: usize,
    /// Random, so that no two routers' sessions share an id.
    pub first_session: SessionId,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Router {
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub(crate) owners: Owners,
    pub(crate) accounts: Registry<TenantName, Account>,
    pools: [Arc<Pool>; 3],
    windows: Arc<Windows>,
    sessions: AtomicU64,
    pub(crate) catalogue: Arc<dyn Arbiter>,
    pub(crate) known_counts: Remembered<TopicName, u32>,
    pub(crate) partition_counts: Mutex<HashMap<TopicName, watch::Sender<u32>>>,
}

impl Router {
    pub fn new(owners: Owners, config: RouterConfig) -> Self {
        let (accounts, known_counts, partition_counts) = Default::default();
        let pools = [config.publish_bytes, config.prefetch_bytes, config.connections].map(Pool::new);
        let (catalogue, sessions) = (owners.map().catalogue().clone(), AtomicU64::new(config.first_session.0));
        let shared = Shared {
            owners,
            accounts,
            pools,
            windows: Windows::new(WINDOW_BYTES),
            sessions,
            catalogue,
            known_counts,
            partition_counts,
        };
        Self { shared: Arc::new(shared) }
    }

    pub fn owners(&self) -> &Owners {
        &self.shared.owners
    }

    pub fn new_session(&self) -> SessionId {
        SessionId(self.shared.sessions.fetch_add(1, Relaxed))
    }

    pub fn account(&self, tenant: TenantName) -> Arc<Account> {
        let Shared { accounts, pools, windows, .. } = &*self.shared;
        accounts.get(tenant.clone(), || Account::new(tenant, pools.each_ref().map(Pool::stake), windows.window()))
    }

    pub fn accounts(&self) -> Vec<(TenantName, Arc<Account>)> {
        self.shared.accounts.all()
    }

    /// Asks a plain topic or one partition.
    pub async fn request(&self, topic: &TopicName, request: TopicRequest) -> Result<TopicReply, RoutingError> {
        self.owners().request(topic, request).await
    }

    /// Asks each of some topics, and answers in their order. One's failure does not keep the request from another.
    pub async fn request_each(
        &self,
        topics: &[TopicName],
        request: &TopicRequest,
    ) -> Vec<Result<TopicReply, RoutingError>> {
        let ask = |topic: TopicName| async move { self.request(&topic, request.clone()).await };
        stream::iter(topics.to_vec()).map(ask).buffered(CONCURRENT_REQUESTS).collect().await
    }
}
