//! Decides when a ledger's blocks are confirmed.
//!
//! Invariant: blocks are confirmed in order, each only after an ack quorum has synced it, and none after a failure.

use std::collections::VecDeque;

use geminga_protocol::{Block, BlockStart, EntryRun, LedgerId, LedgerSize, Placement, Timestamp};
use geminga_rpc::StorageError;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WriteProgress {
    Confirmed(Block),
    /// No block that is still unconfirmed will be confirmed by this writer.
    Failed(WriteFailure),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WriteFailure {
    pub cause: StorageError,
    /// Whether a recovery could still find unconfirmed blocks, and keep them.
    pub possibly_stored: bool,
}

pub(crate) struct Quorum {
    ledger: LedgerId,
    nodes: usize,
    ack_quorum: usize,
    written: LedgerSize,
    confirmed: LedgerSize,
    unconfirmed: VecDeque<Unconfirmed>,
    failed: bool,
}

struct Unconfirmed {
    block: Block,
    synced: usize,
    errors: Vec<StorageError>,
}

impl Quorum {
    pub(crate) fn new(ledger: LedgerId, placement: &Placement) -> Self {
        Self {
            ledger,
            nodes: placement.nodes.len(),
            ack_quorum: placement.ack_quorum,
            written: LedgerSize::default(),
            confirmed: LedgerSize::default(),
            unconfirmed: VecDeque::new(),
            failed: false,
        }
    }

    pub(crate) fn written(&self) -> LedgerSize {
        self.written
    }

    pub(crate) fn confirmed(&self) -> LedgerSize {
        self.confirmed
    }

    pub(crate) fn unconfirmed_blocks(&self) -> usize {
        self.unconfirmed.len()
    }

    /// The caller sends the block to every node, and reports each answer.
    pub(crate) fn cut(&mut self, runs: &[EntryRun], time: Timestamp) -> Block {
        let start = BlockStart {
            ledger: self.ledger,
            first_entry: self.written.entries,
            confirmed_entries: self.confirmed.entries,
            bytes_before: self.written.bytes,
            time,
        };
        let block = Block::cut(start, runs);
        self.written = block.header().ledger_size();
        self.unconfirmed.push_back(Unconfirmed { block: block.clone(), synced: 0, errors: Vec::new() });
        block
    }

    pub(crate) fn handle_answer(&mut self, first_entry: u64, answer: Result<(), StorageError>) {
        let waiting =
            self.unconfirmed.iter_mut().find(|waiting| waiting.block.header().start.first_entry == first_entry);
        match (waiting, answer) {
            (Some(waiting), Ok(())) => waiting.synced += 1,
            (Some(waiting), Err(error)) => waiting.errors.push(error),
            (None, _) => {}
        }
    }

    pub(crate) fn poll_progress(&mut self) -> Option<WriteProgress> {
        let oldest = self.unconfirmed.front().filter(|_| !self.failed)?;
        if oldest.synced >= self.ack_quorum {
            let block = self.unconfirmed.pop_front()?.block;
            self.confirmed = block.header().ledger_size();
            return Some(WriteProgress::Confirmed(block));
        }
        if self.nodes - oldest.errors.len() >= self.ack_quorum {
            return None;
        }
        self.failed = true;
        let fenced = oldest.errors.iter().find(|error| matches!(error, StorageError::Fenced(_)));
        // Recovery stops at the first block that no node holds, so then the later ones do not count either.
        let held_by_none = oldest.errors.len() == self.nodes && oldest.errors.iter().all(StorageError::is_refusal);
        let cause = fenced.or(oldest.errors.first())?.clone();
        Some(WriteProgress::Failed(WriteFailure { cause, possibly_stored: !held_by_none }))
    }
}

#[cfg(test)]
mod tests {
    use geminga_protocol::NodeId;

    use super::*;

    fn with_two_blocks(nodes: u64, ack_quorum: usize) -> (Quorum, [Block; 2]) {
        let mut quorum = Quorum::new(LedgerId(1), &Placement { nodes: (0..nodes).map(NodeId).collect(), ack_quorum });
        let blocks = [b"a", b"b"].map(|entry| quorum.cut(&[EntryRun::opaque(entry)], Timestamp(0)));
        (quorum, blocks)
    }

    #[test]
    fn blocks_are_confirmed_in_order_at_the_ack_quorum() {
        let (mut quorum, blocks) = with_two_blocks(3, 2);
        for (entry, answer) in [(1, Ok(())), (1, Ok(())), (0, Ok(())), (0, Err(StorageError::Full))] {
            quorum.handle_answer(entry, answer);
            assert_eq!(quorum.poll_progress(), None);
        }
        quorum.handle_answer(0, Ok(()));
        assert_eq!([quorum.poll_progress(), quorum.poll_progress()], blocks.map(|b| Some(WriteProgress::Confirmed(b))));
    }

    #[test]
    fn nothing_is_confirmed_behind_a_failure_and_only_a_refusal_by_all_means_not_stored() {
        let timeout = StorageError::Unavailable("timed out".into());
        for (nodes, cause, possibly_stored) in
            [(1, StorageError::Full, false), (1, timeout, true), (2, StorageError::Full, true)]
        {
            let (mut quorum, _) = with_two_blocks(nodes, nodes as usize);
            (0..nodes).for_each(|_| quorum.handle_answer(1, Ok(())));
            quorum.handle_answer(0, Err(cause.clone()));
            assert_eq!(quorum.poll_progress(), Some(WriteProgress::Failed(WriteFailure { cause, possibly_stored })));
            assert_eq!((quorum.poll_progress(), quorum.confirmed().entries), (None, 0));
        }
    }
}
