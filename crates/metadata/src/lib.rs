//! The catalogue, on Postgres or SQLite, and the load board, on Redis or in memory.
//!
//! Each query is written once and runs on both databases. Publishing, dispatching and acknowledging never come here.

mod arbiter;
mod batch;
mod bundles;
mod catalogue;
mod claims;
mod commits;
mod connect;
mod error;
mod grants;
mod ledgers;
mod load_board;
mod members;
mod objects;
mod policies;
mod remembered;
mod schemas;
mod state;
mod sweeps;
mod tenants;
mod topics;

pub use arbiter::Arbiter;
pub use bundles::{BUNDLES_AT_FIRST, BUNDLES_MAX, Bundle};
pub use catalogue::Catalogue;
pub use claims::{Claim, ClaimedTopic};
pub use commits::TopicEdit;
pub use connect::Location;
pub use error::CatalogueError;
pub use grants::{Grants, Scope};
pub use ledgers::{Garbage, LedgerChoice, LedgerKind, LedgerRecord, Seal, Trim};
pub use load_board::{BundleLoad, LoadBoard, LoadBoardError, LoadReport, MemoryBoard, RedisBoard, bundle_load};
pub use members::{Member, NodeState, Role, StorageNodeRecord};
pub use remembered::Remembered;
pub use schemas::{SchemaHistory, SchemaRecord};
pub use state::{ClusterState, Revision};
pub use sweeps::SweepChoice;
pub use topics::{PARTITIONS_MAX, TopicRecord};
