//! The catalogue: tenants, namespaces, topics, grants and ledger lists, on Postgres or SQLite.
//!
//! Each query is written once and runs on both. Publishing, dispatching and acknowledging never come here.

mod catalogue;
mod connect;
mod error;
mod grants;
mod ledgers;
mod tenants;
mod topics;

pub use catalogue::Catalogue;
pub use connect::Location;
pub use error::CatalogueError;
pub use grants::{GrantScope, Grants};
pub use ledgers::{Claim, ClaimedTopic, Garbage, LedgerKind, LedgerRecord, Seal, TopicEdit, Trim};
pub use topics::{PARTITIONS_MAX, TopicRecord};
