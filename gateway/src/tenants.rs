//! What each tenant gets of a gateway, beside its account at the router.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use geminga_cluster::ClusterMap;
use geminga_protocol::{TenantName, TopicName};
use geminga_routing::Router;
use geminga_sharing::{Headroom, Loan, Pool, Registry, Stake, Turns};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::{
    Memory,
    access::GrantCache,
    json::{PayloadEncoding, Presented},
    server::next_beat,
};

const CONCURRENT_ADMIN_REQUESTS: usize = 32;
const ROOM_CHECK_INTERVAL: Duration = Duration::from_millis(250);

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
    arrivals: Stake,
    /// When that is used up, one at a time may still finish.
    overdraft: Arc<Semaphore>,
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

/// The memory of one frame or body, from when it proves large until it is dropped.
pub(crate) struct Arrival {
    tenant: Arc<Tenant>,
    loan: Loan,
    overdraft: Option<OwnedSemaphorePermit>,
    waiting: Option<BoxFuture<'static, Option<OwnedSemaphorePermit>>>,
}

impl Arrival {
    /// Up to this size nothing waits.
    pub(crate) const FREE_BYTES: usize = 16 << 10;

    pub(crate) fn new(tenant: Arc<Tenant>) -> Self {
        Self { loan: tenant.arrivals.lend(0), tenant, overdraft: None, waiting: None }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// Notes that so many bytes have come, and is ready when more may be read.
    pub(crate) fn poll_room(&mut self, context: &mut Context<'_>, bytes: usize) -> Poll<()> {
        if bytes > Self::FREE_BYTES {
            self.loan.set(bytes);
            if self.overdraft.is_none() && self.loan.stake().room() == 0 {
                self.overdraft =
                    ready!(self.waiting.get_or_insert_with(|| room(self.tenant.clone()).boxed()).poll_unpin(context));
            }
        }
        self.waiting = None;
        Poll::Ready(())
    }

    pub(crate) async fn room(&mut self, bytes: usize) {
        std::future::poll_fn(|context| self.poll_room(context, bytes)).await;
    }
}

async fn room(tenant: Arc<Tenant>) -> Option<OwnedSemaphorePermit> {
    let mut overdraft = std::pin::pin!(tenant.overdraft.clone().acquire_owned());
    while tenant.arrivals.room() == 0 {
        if let Ok(permit) = tokio::time::timeout(ROOM_CHECK_INTERVAL, &mut overdraft).await {
            return permit.ok();
        }
    }
    None
}
