//! Recovers an open ledger: fences it, walks to the first proven gap, and gives what it found an ack quorum.
//!
//! Only the last fragment is in doubt, since a fragment starts at the first entry that was unconfirmed.

use std::collections::BTreeSet;

use futures_util::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use geminga_protocol::{Block, LedgerId, LedgerSize, NodeId, Placement};
use geminga_rpc::{AppendKind, ReadRequest, StorageError};

use crate::{
    LedgerClient, LedgerError, Stretch,
    inquiry::{Inquiry, Verdict},
};

const READ_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Recovered {
    /// Where to seal it: after every entry that may have been confirmed.
    pub size: LedgerSize,
    /// To be committed with the seal, if nodes had to be replaced.
    pub placement: Placement,
    /// `None` if it has none, or no sound copy of it.
    pub last_block: Option<Block>,
}

impl LedgerClient {
    /// `trimmed` is the size of its deleted start.
    pub async fn recover(
        &self,
        ledger: LedgerId,
        placement: &Placement,
        trimmed: LedgerSize,
    ) -> Result<Recovered, LedgerError> {
        let mut size = self.fence(ledger, placement, trimmed).await?;
        size.entries = size.entries.max(placement.last_fragment_start());
        let (start, mut kept) = (size.entries, Vec::new());
        loop {
            match self.inquire(ledger, placement, size.entries).await {
                Verdict::End => break,
                Verdict::Unknown(cause) => return Err(cause.into()),
                Verdict::KeepDamaged(header) => size = header.ledger_size(),
                Verdict::Keep(blocks) => {
                    size = blocks.last().map_or(size, |block| block.header().ledger_size());
                    kept.extend(blocks);
                }
            }
        }
        let placement = self.write_back(placement.clone(), start, &kept).await?;
        let last_block = match kept.pop() {
            None if start == size.entries && start > trimmed.entries => {
                match self.read(ledger, &placement, start - 1..start, 0).await? {
                    Stretch::Blocks(mut blocks) => blocks.pop(),
                    Stretch::Damaged(_) => None,
                }
            }
            last => last.filter(|block| block.header().end_entry() == size.entries),
        };
        Ok(Recovered { size: last_block.as_ref().map_or(size, |it| it.header().ledger_size()), placement, last_block })
    }

    /// Waits until no write set has an ack quorum left, and for no node beyond that.
    /// Answers with the most that is known to be confirmed; its bytes and time are only bounds.
    async fn fence(
        &self,
        ledger: LedgerId,
        placement: &Placement,
        mut size: LedgerSize,
    ) -> Result<LedgerSize, StorageError> {
        let fence = async |node: NodeId| self.node(node)?.service.fence(ledger).await;
        let mut answers: FuturesUnordered<_> = placement.ensemble().iter().copied().map(fence).collect();
        let (mut needed, mut error) = ((placement.ensemble().len() + 1).saturating_sub(placement.ack_quorum), None);
        while needed > 0 {
            match answers.next().await {
                Some(Ok(last)) => {
                    needed -= 1;
                    if let Some(start) = last.map(|it| it.start).filter(|it| it.confirmed_entries > size.entries) {
                        size = LedgerSize {
                            entries: start.confirmed_entries,
                            bytes: start.bytes_before,
                            last_time: start.time,
                        };
                    }
                }
                Some(Err(cause)) => error = Some(cause),
                None => return Err(error.unwrap_or_else(no_nodes)),
            }
        }
        Ok(size)
    }

    async fn inquire(&self, ledger: LedgerId, placement: &Placement, from_entry: u64) -> Verdict {
        let write_set = placement.write_set(from_entry);
        // A node that missed the fence would otherwise deny the entry, and then take it from the old writer.
        #[cfg(not(feature = "simulation"))]
        let fence = true;
        #[cfg(feature = "simulation")]
        let fence = self.config().recovery_reads_fence;
        let request =
            ReadRequest { ledger, from_entry, until_entry: write_set.end_entry, bytes_max: READ_BYTES, fence };
        let mut answers: FuturesUnordered<_> =
            write_set.nodes.iter().map(|node| self.read_from(*node, request)).collect();
        let mut inquiry = Inquiry::new(placement);
        while let Some(answer) = answers.next().await {
            if let Some(verdict) = inquiry.handle_answer(answer) {
                return verdict;
            }
        }
        Verdict::Unknown(no_nodes())
    }

    /// Replaces nodes, from `start` on, only where the ack quorum cannot be had without.
    async fn write_back(
        &self,
        mut placement: Placement,
        start: u64,
        blocks: &[Block],
    ) -> Result<Placement, StorageError> {
        // The node that answered is an ack quorum of one.
        if placement.ack_quorum == 1 {
            return Ok(placement);
        }
        let mut failed = BTreeSet::new();
        while let Err((old, cause)) = self.copy_to_quorums(&placement, blocks).await {
            let spare = self.spare(&placement.affinity, placement.ensemble(), old, AppendKind::Recovery);
            let new = spare.filter(|new| failed.insert(old) && !failed.contains(new)).ok_or(cause)?;
            placement.replace_from(start, old, new);
        }
        Ok(placement)
    }

    async fn copy_to_quorums(&self, placement: &Placement, blocks: &[Block]) -> Result<(), (NodeId, StorageError)> {
        let copy_to_quorum = async |block: &Block| {
            let copy = async |node: NodeId| {
                let append = async { self.node(node)?.append(block.clone(), AppendKind::Recovery).await };
                append.await.map_err(|cause| (node, cause))
            };
            let nodes = placement.write_set(block.header().start.first_entry).nodes;
            let mut answers: FuturesUnordered<_> = nodes.into_iter().map(copy).collect();
            let (mut synced, mut failure) = (0, Ok(()));
            while let Some(answer) = answers.next().await {
                synced += usize::from(answer.is_ok());
                if synced == placement.ack_quorum {
                    return Ok(());
                }
                failure = answer.and(failure);
            }
            failure
        };
        try_join_all(blocks.iter().map(copy_to_quorum)).await.map(drop)
    }

    /// Whether any node says that another owner has fenced the ledger.
    pub async fn is_fenced(&self, ledger: LedgerId, placement: &Placement) -> bool {
        let ask = async |node: NodeId| self.node(node)?.service.is_fenced(ledger).await;
        let answers: FuturesUnordered<_> = placement.ensemble().iter().copied().map(ask).collect();
        answers.any(|answer| std::future::ready(answer == Ok(true))).await
    }
}

fn no_nodes() -> StorageError {
    StorageError::Unavailable("the ledger has too few nodes".into())
}
