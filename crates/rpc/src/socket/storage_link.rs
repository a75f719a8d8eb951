//! A storage node in another process.

use std::time::Duration;

use async_trait::async_trait;
use geminga_protocol::{Block, BlockHeader, LedgerId};

use super::{
    frames::{Answer, Call},
    link::Link,
};
use crate::{AppendKind, NodeStatus, ReadOutcome, ReadRequest, StorageError, StorageService, Survey};

/// A node whose disk hangs still answers pings.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// Makes a call, and takes the one answer that fits it.
macro_rules! ask {
    ($link:expr, $call:expr, $fitting:pat => $value:expr) => {{
        let connection = $link.connection().await.map_err(|failure| StorageError::Unavailable(failure.cause))?;
        let answer = tokio::time::timeout(CALL_TIMEOUT, connection.call(connection.new_id(), $call, None)).await;
        match answer.map_err(|_| StorageError::Unavailable(format!("{} did not answer in time", $link.address)))? {
            Some($fitting) => Ok($value),
            Some(Answer::StorageError(error)) => Err(error),
            Some(_) => Err(StorageError::Unavailable(format!("{} answered another question", $link.address))),
            None => Err(StorageError::Unavailable(format!("the connection to {} ended", $link.address))),
        }
    }};
}

#[async_trait]
impl StorageService for Link {
    async fn append(&self, block: Block, kind: AppendKind) -> Result<(), StorageError> {
        ask!(self, Call::Append(block, kind), Answer::Done => ())
    }

    async fn read(&self, request: ReadRequest) -> Result<ReadOutcome, StorageError> {
        ask!(self, Call::Read(request), Answer::Read(outcome) => outcome)
    }

    async fn fence(&self, ledger: LedgerId) -> Result<Option<BlockHeader>, StorageError> {
        ask!(self, Call::Fence(ledger), Answer::LastBlock(header) => header)
    }

    async fn trim(&self, ledger: LedgerId, entry: u64) -> Result<(), StorageError> {
        ask!(self, Call::Trim(ledger, entry), Answer::Done => ())
    }

    async fn delete(&self, ledger: LedgerId) -> Result<(), StorageError> {
        ask!(self, Call::Delete(ledger), Answer::Done => ())
    }

    async fn is_fenced(&self, ledger: LedgerId) -> Result<bool, StorageError> {
        ask!(self, Call::IsFenced(ledger), Answer::IsFenced(is_fenced) => is_fenced)
    }

    async fn survey(&self, ledger: LedgerId, from_entry: u64, verify: bool) -> Result<Survey, StorageError> {
        ask!(self, Call::Survey { ledger, from_entry, verify }, Answer::Survey(survey) => survey)
    }

    async fn status(&self) -> Result<NodeStatus, StorageError> {
        ask!(self, Call::Status, Answer::Status(status) => status)
    }
}
