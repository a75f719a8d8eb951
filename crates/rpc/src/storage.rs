//! What a storage node offers to ledger clients.

use std::ops::Range;

use async_trait::async_trait;
use geminga_protocol::{Block, BlockHeader, LedgerId};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum AppendKind {
    /// Refused first when the disk fills.
    Messages,
    /// Subscription state. It may use the disk's headroom, because acknowledgements are what frees space.
    State,
    /// A copy made by recovery. It passes a fence, and may use the headroom.
    Recovery,
    /// A copy made by repair. It passes a fence.
    Repair,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadRequest {
    pub ledger: LedgerId,
    pub from_entry: u64,
    /// No block that starts here or later is returned.
    pub until_entry: u64,
    /// Exceeded only to return the first block.
    pub bytes_max: usize,
    /// Fence the ledger, durably, before answering.
    pub fence: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReadOutcome {
    /// Consecutive blocks, of which the first holds the entry asked for.
    Blocks(Vec<Block>),
    /// The node stored the block that holds the entry, but its copy fails the checksum.
    Damaged(BlockHeader),
    /// The node knows that it has never stored the entry.
    Absent,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum StorageError {
    #[error("ledger {0} was fenced by another owner")]
    Fenced(LedgerId),
    #[error("that part of ledger {0} was deleted")]
    Deleted(LedgerId),
    #[error("the storage node's disk is full; consume or delete messages, or add space")]
    Full,
    #[error("the storage node stopped writing after a disk error ({0}); check the disk, then restart it")]
    Failed(String),
    /// Says nothing of what the node holds.
    #[error("the storage node could not answer: {0}")]
    Unavailable(String),
}

impl StorageError {
    /// Whether an append that failed this way is known not to be on the disk.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Fenced(_) | Self::Deleted(_) | Self::Full)
    }
}

/// What a node holds of a ledger, from some entry on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Survey {
    /// In order. Entries that were trimmed count as held.
    pub held: Vec<Range<u64>>,
    /// Blocks that are here but fail their checksum. They are not among `held`.
    pub damaged: Vec<Range<u64>>,
    /// Where the next survey goes on, unless this one reached the end.
    pub rest: Option<u64>,
    pub bytes_read: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeStatus {
    /// Why messages would be refused just now, if they would.
    pub refusal: Option<StorageError>,
    pub stored_bytes: u64,
    pub free_bytes: u64,
    /// Some ledgers in which a read has met damage that is not yet mended.
    pub damaged_ledgers: Vec<LedgerId>,
}

/// Every change is synced to disk before it is answered.
#[async_trait]
pub trait StorageService: Send + Sync {
    /// Blocks may arrive in any order, and more than once. The last copy stands.
    async fn append(&self, block: Block, kind: AppendKind) -> Result<(), StorageError>;

    async fn read(&self, request: ReadRequest) -> Result<ReadOutcome, StorageError>;

    /// Refuses the ledger's writer from now on. Answers with the last block that the node holds.
    async fn fence(&self, ledger: LedgerId) -> Result<Option<BlockHeader>, StorageError>;

    /// Frees the blocks that end at or before `entry`.
    async fn trim(&self, ledger: LedgerId, entry: u64) -> Result<(), StorageError>;

    /// Frees the ledger, and refuses its id for good.
    async fn delete(&self, ledger: LedgerId) -> Result<(), StorageError>;

    async fn is_fenced(&self, ledger: LedgerId) -> Result<bool, StorageError>;

    /// Unless `verify` is set, it consults only the index, and finds no damage.
    async fn survey(&self, ledger: LedgerId, from_entry: u64, verify: bool) -> Result<Survey, StorageError>;

    async fn status(&self) -> Result<NodeStatus, StorageError>;
}
