//! What a storage node offers to ledger clients.

use async_trait::async_trait;
use geminga_protocol::{Block, BlockHeader, LedgerId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AppendKind {
    /// Refused first when the disk fills.
    Messages,
    /// Subscription state. It may use the disk's headroom, because acknowledgements are what frees space.
    State,
    /// A copy made by recovery. It passes a fence.
    Recovery,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ReadOutcome {
    /// Consecutive blocks, of which the first holds the entry asked for.
    Blocks(Vec<Block>),
    /// The node stored the block that holds the entry, but its copy fails the checksum.
    Damaged(BlockHeader),
    /// The node knows that it has never stored the entry.
    Absent,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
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

/// Every change is synced to disk before it is answered.
#[async_trait]
pub trait StorageService: Send + Sync {
    /// Blocks may arrive in any order, and more than once.
    async fn append(&self, block: Block, kind: AppendKind) -> Result<(), StorageError>;

    async fn read(&self, request: ReadRequest) -> Result<ReadOutcome, StorageError>;

    /// Refuses the ledger's writer from now on. Answers with the last block that the node holds.
    async fn fence(&self, ledger: LedgerId) -> Result<Option<BlockHeader>, StorageError>;

    /// Frees the blocks that end at or before `entry`.
    async fn trim(&self, ledger: LedgerId, entry: u64) -> Result<(), StorageError>;

    /// Frees the ledger, and refuses its id for good.
    async fn delete(&self, ledger: LedgerId) -> Result<(), StorageError>;

    /// Why an append of this kind would be refused just now, if it would.
    fn check_writable(&self, kind: AppendKind) -> Result<(), StorageError>;
}
