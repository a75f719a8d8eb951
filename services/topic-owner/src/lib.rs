//! The topic owner: writes a topic's ledgers, keeps its subscriptions and dispatches to their consumers.
//!
//! It stores nothing itself. One task owns each loaded topic, and drives state machines that do no I/O.

mod admission;
mod aging;
mod appender;
mod buffer;
mod committer;
mod compaction;
mod counters;
mod courier;
mod cursor;
mod delays;
mod dispatch;
mod duties;
mod fetching;
mod figures;
mod inbox;
mod ledger_list;
mod meter;
mod numbering;
mod offload;
mod offsets;
mod owner;
mod reader;
mod registry;
mod replication;
mod retention;
mod sequences;
mod share;
mod state;
mod subscription;
mod topic;

pub use dispatch::KeyAssignment;
pub use figures::{OwnerFigures, PeerFigures, TopicFigures};
pub use owner::{OwnerConfig, TopicOwner};

/// Counts a topic's entries from zero, across its ledgers and without gaps.
type Offset = u64;

/// Names a producer or a consumer within this process. A later attachment has a higher id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct AttachmentId(u64);

/// Property tests run the same cases each time, unless `PROPTEST_RNG_SEED` picks others.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random { Config { rng_seed: RngSeed::Fixed(1), ..config } } else { config }
}
