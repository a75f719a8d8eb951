//! Shares out `--memory`, and gives back what is no longer used.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use geminga_gateway::Memory;
use sysinfo::System;

use crate::values::MIB;

pub(crate) const BUDGET_MIN: u64 = 64 * MIB;
/// More would not sort faster.
const SORTED_KEYS_BYTES_MAX: usize = 32 << 20;
/// What is reckoned for a producer or a consumer with its socket, and for a connection that may be sending headers.
const BYTES_PER_CLIENT: usize = 64 << 10;
const BYTES_PER_STRANGER: usize = 256 << 10;
const BYTES_PER_TOPIC: usize = 32 << 10;

const RELEASE_INTERVAL: Duration = Duration::from_secs(1);

/// For a thread that runs out of work. The allocator would keep what a burst has freed until the next burst.
pub(crate) fn release_unused() {
    thread_local! {
        static LAST: Cell<Instant> = Instant::now().into();
    }
    if LAST.get().elapsed() >= RELEASE_INTERVAL {
        LAST.set(Instant::now());
        mimalloc::collect(false);
    }
}

/// A quarter of the cgroup's limit, or else of the machine's memory.
pub(crate) fn default_budget() -> Result<u64, sysinfo::Error> {
    let mut system = System::new()?;
    system.refresh_memory();
    let limit = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    Ok((limit / 4).max(BUDGET_MIN))
}

/// The shares are limits, and are seldom all reached. The rest is for what they cause: an unanswered publish is also in
/// its block and in the journal's buffer, and the allocator holds some too.
pub(crate) struct Shares {
    pub(crate) whole: u64,
    pub(crate) index_cache: usize,
    pub(crate) dispatch_buffers: usize,
    pub(crate) unanswered_publishes: usize,
    pub(crate) prefetched_entries: usize,
    pub(crate) tier_cache: usize,
    /// For each compaction.
    pub(crate) sorted_keys: usize,
    pub(crate) clients: usize,
    pub(crate) topics: usize,
    /// In a standalone. A worker of its own has the whole.
    pub(crate) function_instances: u64,
    pub(crate) gateway: Memory,
}

impl Shares {
    pub(crate) fn of(whole: u64) -> Self {
        let budget = usize::try_from(whole).unwrap_or(usize::MAX);
        Self {
            whole,
            index_cache: budget / 16,
            dispatch_buffers: budget / 4,
            unanswered_publishes: budget / 8,
            prefetched_entries: budget / 8,
            tier_cache: budget / 8,
            sorted_keys: (budget / 32).min(SORTED_KEYS_BYTES_MAX),
            clients: budget / BYTES_PER_CLIENT,
            topics: budget / 8 / BYTES_PER_TOPIC,
            function_instances: whole / 4,
            gateway: Memory {
                socket_bytes: budget / 8,
                arriving_bytes: budget / 32,
                unauthenticated_connections: budget / BYTES_PER_STRANGER,
            },
        }
    }
}
