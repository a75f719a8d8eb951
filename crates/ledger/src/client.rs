//! Reaches the storage nodes that a ledger's placement names.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use futures_util::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use geminga_protocol::{Block, BlockHeader, LedgerId, LedgerSize, NodeId, Placement};
use geminga_rpc::{AppendKind, ReadOutcome, ReadRequest, StorageError, StorageService};

use crate::{
    LedgerWriter,
    recovery::{Inquiry, Verdict},
};

const RECOVERY_READ_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LedgerError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("storage node {0} is unknown")]
    UnknownNode(NodeId),
}

/// What a ledger holds from some confirmed entry on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stretch {
    /// The first holds the entry asked for.
    Blocks(Vec<Block>),
    /// No node has a sound copy of these entries.
    Damaged(Range<u64>),
}

/// Cheap to clone.
#[derive(Clone)]
pub struct LedgerClient {
    nodes: Arc<BTreeMap<NodeId, Arc<dyn StorageService>>>,
}

impl LedgerClient {
    pub fn new(nodes: impl IntoIterator<Item = (NodeId, Arc<dyn StorageService>)>) -> Self {
        Self { nodes: Arc::new(nodes.into_iter().collect()) }
    }

    fn members(&self, placement: &Placement) -> Result<Vec<Arc<dyn StorageService>>, LedgerError> {
        placement.nodes.iter().map(|id| self.nodes.get(id).cloned().ok_or(LedgerError::UnknownNode(*id))).collect()
    }

    /// Chooses nodes for a new ledger: all of them, with a majority as the ack quorum. Fails if too few would write.
    pub fn place(&self, kind: AppendKind) -> Result<Placement, LedgerError> {
        let placement = Placement { nodes: self.nodes.keys().copied().collect(), ack_quorum: self.nodes.len() / 2 + 1 };
        let mut refusals = self.nodes.values().filter_map(|node| node.check_writable(kind).err());
        match refusals.nth(placement.blocking_quorum().saturating_sub(1)) {
            Some(refusal) => Err(refusal.into()),
            None => Ok(placement),
        }
    }

    /// The catalogue must list the ledger before anything is written.
    pub fn writer(&self, id: LedgerId, placement: &Placement, kind: AppendKind) -> Result<LedgerWriter, LedgerError> {
        Ok(LedgerWriter::new(id, placement, self.members(placement)?, kind))
    }

    /// Reads confirmed entries from the first node that has them whole.
    pub async fn read(
        &self,
        ledger: LedgerId,
        placement: &Placement,
        entries: Range<u64>,
        bytes_max: usize,
    ) -> Result<Stretch, LedgerError> {
        let request =
            ReadRequest { ledger, from_entry: entries.start, until_entry: entries.end, bytes_max, fence: false };
        let (mut damaged_to, mut error) = (entries.start + 1, None);
        for node in self.members(placement)? {
            match node.read(request).await {
                Ok(ReadOutcome::Blocks(blocks)) => return Ok(Stretch::Blocks(blocks)),
                Ok(ReadOutcome::Damaged(header)) => damaged_to = header.end_entry(),
                Ok(ReadOutcome::Absent) => {}
                Err(cause) => error = Some(cause),
            }
        }
        error.map_or(Ok(Stretch::Damaged(entries.start..damaged_to)), |cause| Err(cause.into()))
    }

    /// Fences an open ledger, and finds where to seal it: after every entry that may have been confirmed.
    /// `known` is a size that it is known to have reached, such as that of its trimmed start.
    pub async fn recover(
        &self,
        ledger: LedgerId,
        placement: &Placement,
        known: LedgerSize,
    ) -> Result<LedgerSize, LedgerError> {
        let nodes = self.members(placement)?;
        let fences = nodes.iter().map(|node| node.fence(ledger));
        let last_blocks: Vec<BlockHeader> =
            first_successes(fences, placement.blocking_quorum()).await?.into_iter().flatten().collect();
        let mut size = known;
        if let Some(latest) = last_blocks.iter().map(|header| header.start).max_by_key(|start| start.confirmed_entries)
            && latest.confirmed_entries > size.entries
        {
            // Bytes and time are only bounds until a block is read.
            size = LedgerSize { entries: latest.confirmed_entries, bytes: latest.bytes_before, last_time: latest.time };
        }
        loop {
            let request = ReadRequest {
                ledger,
                from_entry: size.entries,
                until_entry: u64::MAX,
                bytes_max: RECOVERY_READ_BYTES,
                fence: true,
            };
            match inquire(&nodes, placement, request).await {
                Verdict::End => return Ok(size),
                Verdict::Unknown(cause) => return Err(cause.into()),
                Verdict::KeepDamaged(header) => size = header.ledger_size(),
                Verdict::Keep(blocks) => {
                    // The node that answered is an ack quorum of one.
                    if placement.ack_quorum > 1 {
                        let copies = nodes.iter().map(|node| {
                            try_join_all(blocks.iter().map(|block| node.append(block.clone(), AppendKind::Recovery)))
                        });
                        first_successes(copies, placement.ack_quorum).await?;
                    }
                    size = blocks.last().map_or(size, |block| block.header().ledger_size());
                }
            }
        }
    }

    /// Frees a ledger, or its entries before one, on every node.
    pub async fn free(
        &self,
        ledger: LedgerId,
        placement: &Placement,
        before_entry: Option<u64>,
    ) -> Result<(), LedgerError> {
        let nodes = self.members(placement)?;
        let free = nodes.iter().map(|node| match before_entry {
            Some(entry) => node.trim(ledger, entry),
            None => node.delete(ledger),
        });
        Ok(try_join_all(free).await.map(drop)?)
    }
}

async fn inquire(nodes: &[Arc<dyn StorageService>], placement: &Placement, request: ReadRequest) -> Verdict {
    let mut inquiry = Inquiry::new(placement);
    let mut answers: FuturesUnordered<_> = nodes.iter().map(|node| node.read(request)).collect();
    while let Some(answer) = answers.next().await {
        if let Some(verdict) = inquiry.handle_answer(answer) {
            return verdict;
        }
    }
    Verdict::Unknown(no_nodes())
}

/// Does not wait for the rest, so that one hung node holds nothing up.
async fn first_successes<T>(
    calls: impl Iterator<Item = impl Future<Output = Result<T, StorageError>>>,
    needed: usize,
) -> Result<Vec<T>, StorageError> {
    let mut answers: FuturesUnordered<_> = calls.collect();
    let (mut successes, mut error) = (Vec::new(), no_nodes());
    while successes.len() < needed {
        match answers.next().await {
            Some(Ok(success)) => successes.push(success),
            Some(Err(cause)) => error = cause,
            None => return Err(error),
        }
    }
    Ok(successes)
}

fn no_nodes() -> StorageError {
    StorageError::Unavailable("the ledger has too few nodes".into())
}
