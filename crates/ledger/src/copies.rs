//! What the controller does to one node's copy of a ledger.

use std::ops::Range;

use futures_util::future::try_join_all;
use geminga_protocol::{LedgerId, NodeId, Placement};
use geminga_rpc::{AppendKind, StorageError, Survey};

use crate::{LedgerClient, LedgerError, Stretch};

const COPY_BYTES: usize = 2 << 20;

impl LedgerClient {
    pub async fn survey(
        &self,
        node: NodeId,
        ledger: LedgerId,
        from_entry: u64,
        verify: bool,
    ) -> Result<Survey, StorageError> {
        self.node(node)?.service.survey(ledger, from_entry, verify).await
    }

    /// Copies entries from wherever the placement has them. Answers with how many have no sound copy anywhere.
    pub async fn copy(
        &self,
        ledger: LedgerId,
        placement: &Placement,
        mut entries: Range<u64>,
        target: NodeId,
    ) -> Result<u64, LedgerError> {
        let (node, mut lost) = (self.node(target)?, 0);
        while !entries.is_empty() {
            match self.read(ledger, placement, entries.clone(), COPY_BYTES).await? {
                Stretch::Blocks(blocks) => {
                    entries.start = blocks.last().map_or(entries.end, |block| block.header().end_entry());
                    try_join_all(blocks.into_iter().map(|block| node.append(block, AppendKind::Repair))).await?;
                }
                Stretch::Damaged(damaged) => (lost, entries.start) = (lost + damaged.end - damaged.start, damaged.end),
            }
        }
        Ok(lost)
    }

    /// Frees a ledger, or its entries before one.
    pub async fn free(&self, node: NodeId, ledger: LedgerId, before_entry: Option<u64>) -> Result<(), StorageError> {
        let service = &self.node(node)?.service;
        match before_entry {
            Some(entry) => service.trim(ledger, entry).await,
            None => service.delete(ledger).await,
        }
    }
}
