//! What each tenant gets of an owner: turns on the processor, buffers, loads and room in the journals.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use geminga_protocol::{TenantName, Timestamp};
use geminga_sharing::{Pool, Registry, Stake, Turns};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Below the owner's own limit, so that one tenant's topics cannot keep another's from loading.
const CONCURRENT_LOADS: usize = 96;
/// How much of a tenant's may be on its way to the journals while others write too. Their syncs wait for no more.
const WINDOW_BYTES: usize = 2 << 20;
const BLOCK_COST_MIN: usize = 2 << 10;
/// How long windows apply after two tenants have written.
const CONTEST_TIME: Duration = Duration::from_mins(1);

pub(crate) struct Shares {
    tenants: Registry<TenantName, Share>,
    buffers: Arc<Pool>,
    numbers: AtomicU64,
    contest: Arc<Contest>,
}

#[derive(Default)]
struct Contest {
    /// The number of its share, or zero.
    last_writer: AtomicU64,
    until: AtomicU64,
}

pub(crate) struct Share {
    pub(crate) turns: Turns,
    /// Counts buffers.
    pub(crate) buffers: Stake,
    pub(crate) loads: Semaphore,
    window: Arc<Semaphore>,
    number: u64,
    contest: Arc<Contest>,
}

impl Shares {
    pub(crate) fn new(buffer_bytes: usize) -> Self {
        let (tenants, contest) = Default::default();
        Self { tenants, buffers: Pool::new(buffer_bytes), numbers: AtomicU64::new(1), contest }
    }

    pub(crate) fn of(&self, tenant: TenantName) -> Arc<Share> {
        self.tenants.get(tenant, || Share {
            turns: Turns::default(),
            buffers: self.buffers.stake(),
            loads: Semaphore::new(CONCURRENT_LOADS),
            window: Arc::new(Semaphore::new(WINDOW_BYTES)),
            number: self.numbers.fetch_add(1, Relaxed),
            contest: self.contest.clone(),
        })
    }

    pub(crate) fn forget_idle(&self) {
        self.tenants.prune(|_| false);
    }
}

impl Share {
    fn is_contested(&self, now: Timestamp) -> bool {
        if ![0, self.number].contains(&self.contest.last_writer.swap(self.number, Relaxed)) {
            self.contest.until.store(now.after(CONTEST_TIME).0, Relaxed);
        }
        now.0 < self.contest.until.load(Relaxed)
    }
}

/// Room for one block, until it is dropped.
#[derive(Default)]
pub(crate) struct Room(Option<OwnedSemaphorePermit>);

impl Room {
    pub(crate) fn bytes(&self) -> usize {
        self.0.as_ref().map_or(usize::MAX, OwnedSemaphorePermit::num_permits)
    }
}

/// One topic's place in the queue for its tenant's window.
pub(crate) struct Window {
    share: Arc<Share>,
    asked: Option<BoxFuture<'static, Room>>,
    granted: Option<Room>,
}

impl Window {
    pub(crate) fn new(share: Arc<Share>) -> Self {
        Self { share, asked: None, granted: None }
    }

    /// If there is none now, [`Self::poll_granted`] says when to ask again.
    pub(crate) fn take(&mut self, now: Timestamp, bytes: impl FnOnce() -> usize) -> Option<Room> {
        if self.granted.is_some() || self.asked.is_some() {
            return self.granted.take();
        }
        if !self.share.is_contested(now) {
            return Some(Room(None));
        }
        let (window, cost) = (self.share.window.clone(), bytes().clamp(BLOCK_COST_MIN, WINDOW_BYTES) as u32);
        let room = window.clone().try_acquire_many_owned(cost).ok();
        self.asked = room.is_none().then(|| window.acquire_many_owned(cost).map(|room| Room(room.ok())).boxed());
        room.map(|room| Room(Some(room)))
    }

    pub(crate) fn poll_granted(&mut self, context: &mut Context<'_>) -> bool {
        let Some(Poll::Ready(room)) = self.asked.as_mut().map(|asked| asked.poll_unpin(context)) else { return false };
        (self.asked, self.granted) = (None, Some(room));
        true
    }

    /// A topic that cannot write must not keep the tenant's others waiting.
    pub(crate) fn give_up_unused(&mut self) {
        self.granted = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_s_writes_are_limited_only_while_another_writes_too() {
        let (shares, now) = (Shares::new(0), Timestamp(1));
        let [mut busy, mut quiet] = ["busy", "quiet"].map(|it| Window::new(shares.of(it.parse().unwrap())));
        let alone = [(); 3].map(|()| busy.take(now, || WINDOW_BYTES));
        assert!(alone.iter().all(Option::is_some) && quiet.take(now, || 1).is_some());

        let whole = busy.take(now, || WINDOW_BYTES);
        assert!(whole.is_some() && busy.take(now, || 1).is_none() && quiet.take(now, || 1).is_some());
        drop(whole);
        assert!(busy.poll_granted(&mut Context::from_waker(std::task::Waker::noop())));
        assert!(busy.take(now, || 1).is_some());
    }
}
