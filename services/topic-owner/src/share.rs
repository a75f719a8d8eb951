//! What each tenant gets of an owner: turns on the processor, buffers, loads and room in the journals.

use std::{ops::RangeInclusive, sync::Arc};

use geminga_protocol::TenantName;
use geminga_sharing::{Pool, Registry, Stake, Turns, Window, Windows};
use tokio::sync::Semaphore;

/// Below the owner's own limit, so that one tenant's topics cannot keep another's from loading.
const CONCURRENT_LOADS: usize = 96;
const WINDOW_BYTES: RangeInclusive<usize> = 512 << 10..=64 << 20;

pub(crate) struct Shares {
    tenants: Registry<TenantName, Share>,
    buffers: Arc<Pool>,
    windows: Arc<Windows>,
}

pub(crate) struct Share {
    pub(crate) turns: Turns,
    /// Counts buffers.
    pub(crate) buffers: Stake,
    pub(crate) loads: Semaphore,
    pub(crate) window: Arc<Window>,
}

impl Shares {
    pub(crate) fn new(buffer_bytes: usize) -> Self {
        Self { tenants: Registry::default(), buffers: Pool::new(buffer_bytes), windows: Windows::new(WINDOW_BYTES) }
    }

    pub(crate) fn of(&self, tenant: TenantName) -> Arc<Share> {
        self.tenants.get(tenant, || Share {
            turns: Turns::default(),
            buffers: self.buffers.stake(),
            loads: Semaphore::new(CONCURRENT_LOADS),
            window: self.windows.window(),
        })
    }

    pub(crate) fn forget_idle(&self) {
        self.tenants.prune(|_| false);
    }
}
