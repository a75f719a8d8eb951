//! Reads confirmed entries, going round nodes that are slow, down, damaged or behind.

use std::{ops::Range, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use geminga_protocol::{Block, LedgerId, NodeId, Placement};
use geminga_rpc::{ReadOutcome, ReadRequest, StorageError};

use crate::{Health, LedgerClient, LedgerError};

/// After this long the next node is asked too.
const HEDGE_DELAY: Duration = Duration::from_millis(100);

/// What a ledger holds from some confirmed entry on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stretch {
    /// The first holds the entry asked for.
    Blocks(Vec<Block>),
    /// Every node has answered, and none has a sound copy of these entries.
    Damaged(Range<u64>),
}

impl LedgerClient {
    pub async fn read(
        &self,
        ledger: LedgerId,
        placement: &Placement,
        entries: Range<u64>,
        bytes_max: usize,
    ) -> Result<Stretch, LedgerError> {
        let write_set = placement.write_set(entries.start);
        let until_entry = entries.end.min(write_set.end_entry);
        let request = ReadRequest { ledger, from_entry: entries.start, until_entry, bytes_max, fence: false };
        let mut nodes = write_set.nodes;
        nodes.sort_by_cached_key(|node| matches!(self.health(*node), Health::Slow | Health::Down));

        let (mut unasked, mut answers) = (nodes.into_iter(), FuturesUnordered::new());
        let (mut damaged_to, mut error) = (entries.start + 1, None);
        loop {
            answers.extend(unasked.next().map(|node| self.read_from(node, request)));
            let answer = match unasked.len() {
                0 => Ok(answers.next().await),
                _ => tokio::time::timeout(HEDGE_DELAY, answers.next()).await,
            };
            match answer {
                Ok(Some(Ok(ReadOutcome::Blocks(blocks)))) => return Ok(Stretch::Blocks(blocks)),
                Ok(Some(Ok(ReadOutcome::Damaged(header)))) => damaged_to = header.end_entry(),
                Ok(Some(Ok(ReadOutcome::Absent))) | Err(_) => {}
                Ok(Some(Err(cause))) => error = Some(cause),
                Ok(None) => return error.map_or(Ok(Stretch::Damaged(entries.start..damaged_to)), |it| Err(it.into())),
            }
        }
    }

    pub(crate) async fn read_from(&self, node: NodeId, request: ReadRequest) -> Result<ReadOutcome, StorageError> {
        self.node(node)?.service.read(request).await
    }
}
