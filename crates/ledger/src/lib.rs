//! The ledger client: places ledgers on storage nodes, writes to a quorum, reads from any, recovers what a lost owner
//! left open, and copies what a node lacks.
//!
//! `choice`, `quorum` and `inquiry` hold the rules and do no I/O; the other modules drive them.

mod choice;
mod client;
mod copies;
mod inquiry;
mod nodes;
mod quorum;
mod read;
mod recovery;
mod writer;

pub use client::{LedgerClient, LedgerConfig, LedgerError};
pub use nodes::{Health, NodeReport};
pub use quorum::{WriteFailure, WriteProgress};
pub use read::Stretch;
pub use recovery::Recovered;
pub use writer::LedgerWriter;
