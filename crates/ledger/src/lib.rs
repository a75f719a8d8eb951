//! The ledger client: writes to a quorum of storage nodes, reads from any, and recovers what a lost owner left open.
//!
//! `quorum` and `recovery` hold the rules and do no I/O; the other modules drive them.

mod client;
mod quorum;
mod recovery;
mod writer;

pub use client::{LedgerClient, LedgerError, Stretch};
pub use quorum::{WriteFailure, WriteProgress};
pub use writer::LedgerWriter;
