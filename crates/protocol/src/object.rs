//! A ledger's copy in the tier.

use serde::{Deserialize, Serialize};

use crate::{LedgerId, Timestamp};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub ledger: LedgerId,
    /// The URL of the store, or nothing for a standalone's own folder, which moves with its data.
    pub store: String,
    /// Never used twice.
    pub key: String,
    /// `None` until all of it is in the store.
    pub layout: Option<ObjectLayout>,
    /// When its upload ended, or else when that began.
    pub since: Timestamp,
}

/// An object holds the ledger's blocks, and then its index twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectLayout {
    pub block_bytes: u64,
    pub index_bytes: u64,
}
