//! Runs a whole cluster on one thread, in virtual time, through faults that a seed picks.
//!
//! Owners, controllers, routing, the ledger client and the transport are the real ones. The network, the catalogue
//! and the storage nodes' disks are models.
//!
//! `SEEDS=4711 cargo test --test simulator seeds -- --nocapture` replays one seed with its log, and
//! `SEEDS=0..100000` with `--release` runs many.
#![allow(clippy::unwrap_used)]

mod catalogue;
mod clients;
mod cluster;
mod faults;
mod hazards;
mod network;
mod storage;

use std::{
    cell::Cell,
    ops::Range,
    panic::catch_unwind,
    sync::{
        Mutex, Once,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use tokio::runtime::Builder;

const FAILURES_SHOWN: usize = 5;

thread_local! {
    static PANICS: Cell<usize> = const { Cell::new(0) };
}

/// Fails if any task panics, which the runtime would otherwise only print.
fn simulate<T>(scenario: impl Future<Output = T>) -> T {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICS.set(PANICS.get() + 1);
            print(panic);
        }));
    });
    PANICS.set(0);
    let outcome = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(scenario);
    assert_eq!(PANICS.get(), 0, "a task panicked");
    outcome
}

/// Answers with the seeds that fail, and stops after a few.
fn failing(seeds: Range<u64>, recovery_reads_fence: bool) -> Vec<u64> {
    let (next, failed) = (AtomicU64::new(seeds.start), Mutex::new(Vec::new()));
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(|seed| seeds.contains(seed)) {
            if catch_unwind(|| simulate(faults::run(seed, recovery_reads_fence))).is_err() {
                failed.lock().unwrap().push(seed);
            }
            if failed.lock().unwrap().len() >= FAILURES_SHOWN {
                return;
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work)))
    });
    failed.into_inner().unwrap()
}

#[test]
fn seeds_lose_repeat_and_reorder_nothing_and_end_in_progress() {
    let chosen = std::env::var("SEEDS").unwrap_or("0..100".into());
    let bounds: Vec<u64> = chosen.split("..").map(|bound| bound.parse().unwrap()).collect();
    if bounds.len() == 1 {
        tracing_subscriber::fmt().without_time().with_target(false).init();
    }
    let seeds = bounds[0]..bounds.get(1).map_or(bounds[0] + 1, |end| *end);
    let failed = failing(seeds, std::env::var("UNFENCED_RECOVERY_READS").is_err());
    assert!(failed.is_empty(), "replay each of these with SEEDS=N: {failed:?}");
}

#[test]
fn a_seed_replays_alike() {
    for seed in 0..5 {
        assert!(simulate(faults::run(seed, true)) == simulate(faults::run(seed, true)), "seed {seed}");
    }
}
