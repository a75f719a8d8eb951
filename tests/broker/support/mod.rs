//! What the tests share: processes, clients and the checker of histories.

mod bucket;
mod client;
mod cluster;
mod features;
mod history;
mod postgres;
mod process;
mod relay;
mod servers;
pub(crate) mod tenants;
mod wire;

use std::time::Duration;

pub(crate) use bucket::Bucket;
pub(crate) use client::{Client, Frames};
pub(crate) use cluster::{Cluster, SECRET, Slot};
pub(crate) use history::Workload;
pub(crate) use postgres::{count_rows, new_database, until_rows};
pub(crate) use process::{Broker, geminga};
use rand::{SeedableRng, rngs::StdRng};
pub(crate) use relay::Relay;
pub(crate) use wire::{Wire, batch, batch_with, chunk, entry, single};

/// Long enough for a loaded machine. No passing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("waited in vain for {what}"))
}

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

/// For a test whose server `tests/run` has not provided. In CI that is a failure.
fn skip<T>(variable: &str) -> Option<T> {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{variable} is not set; use tests/run");
    eprintln!("skipped: {variable} is not set; tests/run sets it");
    None
}

/// The same numbers in each run, unless `TEST_SEED` picks others.
pub(crate) fn seeded() -> StdRng {
    StdRng::seed_from_u64(std::env::var("TEST_SEED").map_or(1, |seed| seed.parse().unwrap()))
}

pub(crate) fn numbers(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

/// Numbers, each filled up to a kilobyte.
pub(crate) fn kilobytes(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|number| format!("{number:-<1000}")).collect()
}

#[track_caller]
pub(crate) fn assert_says(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "expected {words:?} in {text:?}");
}
