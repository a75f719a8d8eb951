//! Shares out `--memory`.

use sysinfo::System;

use crate::values::MIB;

pub(crate) const BUDGET_MIN: u64 = 64 * MIB;
/// More would not sort faster.
const SORTED_KEYS_BYTES_MAX: usize = 32 << 20;

/// A quarter of the cgroup's limit, or else of the machine's memory.
pub(crate) fn default_budget() -> Result<u64, sysinfo::Error> {
    let mut system = System::new()?;
    system.refresh_memory();
    let limit = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    Ok((limit / 4).max(BUDGET_MIN))
}

/// The shares come to about two thirds of the budget. The rest is for what they cause: an unanswered publish is also in
/// its block and in the journal's buffer, and sockets and the allocator hold some too.
pub(crate) struct Shares {
    pub(crate) index_cache: usize,
    pub(crate) dispatch_buffers: usize,
    pub(crate) unanswered_publishes: usize,
    pub(crate) prefetched_entries: usize,
    pub(crate) tier_cache: usize,
    /// For each compaction.
    pub(crate) sorted_keys: usize,
}

impl Shares {
    pub(crate) fn of(budget: u64) -> Self {
        let budget = usize::try_from(budget).unwrap_or(usize::MAX);
        Self {
            index_cache: budget / 16,
            dispatch_buffers: budget / 4,
            unanswered_publishes: budget / 8,
            prefetched_entries: budget / 8,
            tier_cache: budget / 8,
            sorted_keys: (budget / 32).min(SORTED_KEYS_BYTES_MAX),
        }
    }
}
