//! What each tenant gets of a gateway, beside its account at the router.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use geminga_cluster::ClusterMap;
use geminga_protocol::{TenantName, TopicName};
use geminga_routing::Router;
use geminga_sharing::{Headroom, Pool, Registry, Stake, Turns};
use tokio::sync::{Semaphore, watch};

use crate::{
    Memory,
    access::GrantCache,
    json::{PayloadEncoding, Presented},
    server::next_beat,
};

const CONCURRENT_ADMIN_REQUESTS: usize = 32;

pub(crate) struct Tenants {
    /// `None` stands for whatever is no tenant's.
    all: Registry<Option<TenantName>, Tenant>,
    sockets: Arc<Pool>,
    arrivals: Arc<Pool>,
    headroom: Arc<Headroom>,
}

pub(crate) struct Tenant {
    pub(crate) turns: Turns,
    /// The bytes that it had published and been sent, at the last review.
    traffic: AtomicU64,
    pub(crate) presented: Registry<(TopicName, PayloadEncoding), Presented>,
    /// Counts sockets, which have equal parts of it for their buffers.
    pub(crate) sockets: Stake,
    /// Counts the bytes of large frames and bodies that are arriving.
    pub(crate) arrivals: Stake,
    /// When that is used up, one at a time may still finish.
    pub(crate) overdraft: Arc<Semaphore>,
    pub(crate) admin_requests: Arc<Semaphore>,
    pub(crate) grants: GrantCache,
    /// Changes when what is open must be checked again.
    pub(crate) access_version: watch::Sender<Option<i64>>,
    pub(crate) refusals: AtomicU64,
}

impl Tenants {
    pub(crate) fn new(memory: &Memory) -> Self {
        Self {
            all: Registry::default(),
            sockets: Pool::new(memory.socket_bytes),
            arrivals: Pool::new(memory.arriving_bytes),
            headroom: Headroom::new(tokio::runtime::Handle::current().metrics().num_workers()),
        }
    }

    pub(crate) fn of(&self, name: Option<TenantName>) -> Arc<Tenant> {
        let is_tenant = name.is_some();
        self.all.get(name, || Tenant {
            turns: if is_tenant { Turns::leaving(self.headroom.clone()) } else { Turns::default() },
            traffic: AtomicU64::new(0),
            presented: Registry::default(),
            sockets: self.sockets.stake(),
            arrivals: self.arrivals.stake(),
            overdraft: Arc::new(Semaphore::new(1)),
            admin_requests: Arc::new(Semaphore::new(CONCURRENT_ADMIN_REQUESTS)),
            grants: GrantCache::default(),
            // No version is this, so the next review tells whoever has come meanwhile.
            access_version: watch::Sender::new(Some(-1)),
            refusals: AtomicU64::new(0),
        })
    }

    /// Tells light tenants from heavy ones.
    pub(crate) async fn review_use(&self, router: &Router) -> Infallible {
        loop {
            tokio::time::sleep_until(next_beat()).await;
            for (name, tenant) in self.all.all() {
                let Some(account) = name.map(|name| router.account(name)) else { continue };
                let traffic = account.publishing.passed().bytes + account.dispatching.passed().bytes;
                tenant.turns.review(tenant.traffic.swap(traffic, Relaxed) < traffic);
                tenant.presented.prune(|_| false);
            }
        }
    }

    pub(crate) async fn follow(&self, map: &ClusterMap) -> Infallible {
        loop {
            let view = map.view();
            self.all.prune(|name| name.as_ref().is_none_or(|name| view.tenants.contains_key(name)));
            for (name, tenant) in self.all.all() {
                let version = name.and_then(|name| view.tenants.get(&name)).map(|it| it.access_version);
                let is_doubted = tenant.grants.take_doubt();
                tenant
                    .access_version
                    .send_if_modified(|known| std::mem::replace(known, version) != version || is_doubted);
            }
            tokio::time::timeout_at(next_beat(), map.changed(&view)).await.ok();
        }
    }
}
