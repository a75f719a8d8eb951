//! A storage node keeps the blocks of many ledgers on one disk.
//!
//! Every change goes to one journal, with one sync per group, and reads are served from where it was written. An
//! index on disk follows a moment behind. What outlives its journal segment is rewritten, sorted by ledger.

mod disk;
mod error;
mod files;
mod identity;
mod index;
mod journal;
mod maintenance;
mod node;
mod queue;
mod read;
mod records;
mod space;
mod store;
mod survey;
#[cfg(test)]
mod tests;

#[cfg(any(test, feature = "simulation"))]
pub use disk::simulated::SimulatedDisk;
pub use disk::{Disk, folder::Folder, split::SplitFolder};
pub use error::StoreError;
pub use journal::measure_sync;
#[cfg(any(test, feature = "simulation"))]
pub use journal::replay_segment;
pub use node::{StorageConfig, StorageNode};
