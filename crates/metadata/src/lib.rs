//! The catalogue, on Postgres or SQLite, and the load board, on Redis or in memory.
//!
//! Each query is written once and runs on both databases. Publishing, dispatching and acknowledging never come here.

mod agenda;
mod arbiter;
mod audit;
mod batch;
mod bundles;
mod catalogue;
mod claims;
mod commits;
mod components;
mod connect;
mod error;
mod examination;
mod function_state;
mod grants;
mod instances;
mod intents;
mod ledgers;
mod listing;
mod load_board;
mod members;
mod objects;
mod policies;
mod quotas;
mod remembered;
mod revocations;
mod schemas;
mod settings;
mod shared_settings;
mod state;
mod sweeps;
mod tenants;
mod topics;

pub use arbiter::Arbiter;
pub use audit::AuditEvent;
pub use bundles::{BUNDLES_AT_FIRST, BUNDLES_MAX, Bundle};
pub use catalogue::Catalogue;
pub use claims::{Claim, ClaimedTopic};
pub use commits::TopicEdit;
pub use components::{Component, ComponentId, Definition, Deployer};
pub use connect::Location;
pub use error::CatalogueError;
pub use examination::{PostgresFacts, examine_postgres};
pub use grants::{Grants, NamespaceGrants, Scope};
pub use instances::{InstanceId, InstanceRecord, InstanceReport, Order};
pub use intents::{Intent, Run};
pub use ledgers::{Garbage, LedgerChoice, LedgerKind, LedgerRecord, Seal, Trim};
pub use listing::{TopicPage, TopicSearch};
pub use load_board::{
    BundleLoad, LoadBoard, LoadBoardError, LoadReport, MemoryBoard, RedisBoard, TenantUse, UsageReport, bundle_load,
};
pub use members::{Member, NodeState, Role, StorageNodeRecord};
pub use quotas::TopicLimits;
pub use remembered::Remembered;
pub use revocations::{Revocation, Revoked};
pub use schemas::{SchemaHistory, SchemaRecord};
pub use shared_settings::{SharedRecord, SharedSetting, Stamp};
pub use state::{ClusterState, Revision, TenantRecord};
pub use sweeps::SweepChoice;
pub use topics::TopicRecord;
