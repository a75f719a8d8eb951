//! Decides when a ledger's blocks are confirmed, which are sent again, and when the ledger cannot go on.
//!
//! Invariant: blocks are confirmed in order, and none after a failure. Each is first synced by an ack quorum of nodes
//! that are in its write set both as the catalogue is known to have it and as it may have it.

use std::{collections::VecDeque, time::Duration};

use geminga_protocol::{Block, BlockStart, EntryRun, LedgerId, LedgerSize, NodeId, Placement, Timestamp};
use geminga_rpc::StorageError;
use tokio::time::Instant;

const RETRY_DELAY: Duration = Duration::from_millis(100);
/// How long a block may go without its quorum.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WriteProgress {
    Confirmed(Block),
    /// The ensemble should change. Commit this to the catalogue, and then say so.
    Proposed(Placement),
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
    /// Includes a change that is proposed.
    placement: Placement,
    /// The node that a proposed change brings in. It is sent nothing, and so counts for nothing, until that stands.
    newcomer: Option<NodeId>,
    written: LedgerSize,
    confirmed: LedgerSize,
    unconfirmed: VecDeque<Unconfirmed>,
    has_gaps: bool,
    failed: bool,
}

struct Unconfirmed {
    block: Block,
    since: Instant,
    /// One for each node of its write set.
    copies: Vec<(NodeId, Copy)>,
    may_be_stored: bool,
}

#[derive(PartialEq)]
enum Copy {
    Unsent,
    Sent,
    Synced,
    Failed(StorageError, Instant),
}

impl Quorum {
    pub(crate) fn new(ledger: LedgerId, placement: Placement) -> Self {
        let (written, confirmed, unconfirmed) = Default::default();
        Self { ledger, placement, newcomer: None, written, confirmed, unconfirmed, has_gaps: false, failed: false }
    }

    pub(crate) fn placement(&self) -> &Placement {
        &self.placement
    }

    pub(crate) fn written(&self) -> LedgerSize {
        self.written
    }

    pub(crate) fn unconfirmed_blocks(&self) -> usize {
        self.unconfirmed.len()
    }

    /// Whether some node is known to have missed a block.
    pub(crate) fn has_gaps(&self) -> bool {
        self.has_gaps
    }

    /// The most entries that the next block may hold.
    pub(crate) fn entries_left_in_stripe(&self) -> u64 {
        self.placement.write_set(self.written.entries).end_entry - self.written.entries
    }

    pub(crate) fn cut(&mut self, runs: &[EntryRun], notes: &[u8], time: Timestamp, now: Instant) {
        let start = BlockStart {
            ledger: self.ledger,
            first_entry: self.written.entries,
            confirmed_entries: self.confirmed.entries,
            bytes_before: self.written.bytes,
            time,
        };
        let block = Block::cut(start, runs, notes);
        self.written = block.header().ledger_size();
        let copies = self.placement.write_set(start.first_entry).nodes.into_iter().map(|node| (node, Copy::Unsent));
        self.unconfirmed.push_back(Unconfirmed { block, since: now, copies: copies.collect(), may_be_stored: false });
    }

    /// The caller sends these, and reports each answer.
    pub(crate) fn take_sends(&mut self, now: Instant) -> Vec<(NodeId, Block)> {
        let mut sends = Vec::new();
        for waiting in self.unconfirmed.iter_mut().filter(|_| !self.failed) {
            for (node, copy) in waiting.copies.iter_mut().filter(|(node, _)| Some(*node) != self.newcomer) {
                if *copy == Copy::Unsent || matches!(copy, Copy::Failed(_, time) if now >= *time + RETRY_DELAY) {
                    *copy = Copy::Sent;
                    sends.push((*node, waiting.block.clone()));
                }
            }
        }
        sends
    }

    pub(crate) fn handle_answer(
        &mut self,
        first_entry: u64,
        node: NodeId,
        answer: Result<(), StorageError>,
        now: Instant,
    ) {
        let Some(waiting) = self.unconfirmed.iter_mut().find(|it| it.block.header().start.first_entry == first_entry)
        else {
            self.has_gaps |= answer.is_err();
            return;
        };
        waiting.may_be_stored |= !answer.as_ref().is_err_and(StorageError::is_refusal);
        if let Some((_, copy)) = waiting.copies.iter_mut().find(|(id, copy)| *id == node && *copy == Copy::Sent) {
            *copy = answer.map_or_else(|error| Copy::Failed(error, now), |()| Copy::Synced);
        }
    }

    /// The nodes that have missed a block, or that keep one waiting.
    pub(crate) fn laggards(&self) -> impl Iterator<Item = NodeId> {
        let is_open_to_change = self.newcomer.is_none() && !self.failed;
        let copies = self.unconfirmed.iter().filter(move |_| is_open_to_change).flat_map(|waiting| &waiting.copies);
        copies.filter(|(_, copy)| *copy != Copy::Synced).map(|(node, _)| *node)
    }

    /// What `old` has synced of the unconfirmed blocks stops counting at once, as the catalogue may drop it any time.
    pub(crate) fn propose(&mut self, old: NodeId, new: NodeId) -> Placement {
        self.placement.replace_from(self.confirmed.entries, old, new);
        self.newcomer = Some(new);
        let copies = self.unconfirmed.iter_mut().flat_map(|waiting| &mut waiting.copies);
        copies.filter(|(node, _)| *node == old).for_each(|copy| *copy = (new, Copy::Unsent));
        self.placement.clone()
    }

    pub(crate) fn handle_placed(&mut self) {
        self.newcomer = None;
    }

    pub(crate) fn poll_progress(&mut self, now: Instant) -> Option<WriteProgress> {
        let oldest = self.unconfirmed.front().filter(|_| !self.failed)?;
        let count = |counts: fn(&Copy) -> bool| oldest.copies.iter().filter(|(_, copy)| counts(copy)).count();
        if count(|copy| *copy == Copy::Synced) >= self.placement.ack_quorum {
            self.has_gaps |= count(|copy| matches!(copy, Copy::Unsent | Copy::Failed(..))) > 0;
            let block = self.unconfirmed.pop_front()?.block;
            self.confirmed = block.header().ledger_size();
            return Some(WriteProgress::Confirmed(block));
        }
        let errors = oldest
            .copies
            .iter()
            .filter_map(|(_, copy)| if let Copy::Failed(error, _) = copy { Some(error) } else { None });
        let mut refusals = errors.clone().filter(|error| !matches!(error, StorageError::Unavailable(_)));
        let cause = match errors.clone().find(|it| matches!(it, StorageError::Fenced(_) | StorageError::Deleted(_))) {
            Some(_) => StorageError::Fenced(self.ledger),
            None if now >= oldest.since + PATIENCE => {
                StorageError::Unavailable("too few storage nodes answered".into())
            }
            None => refusals.nth(self.placement.blocking_quorum() - 1)?.clone(),
        };
        self.failed = true;
        // Recovery stops at the first block that no node holds, so then the later ones do not count either.
        let possibly_stored = oldest.may_be_stored
            || count(|copy| *copy == Copy::Sent) > 0
            || self.placement.fragments.len() + self.placement.strays.len() > 1;
        Some(WriteProgress::Failed(WriteFailure { cause, possibly_stored }))
    }
}

#[cfg(test)]
mod tests {
    use geminga_protocol::Persistence;

    use super::*;

    fn with_two_blocks(persistence: Persistence, now: Instant) -> Quorum {
        let nodes = (0..persistence.ensemble as u64).map(NodeId).collect();
        let mut quorum = Quorum::new(LedgerId(1), Placement::new(persistence, 10, nodes));
        [b"a", b"b"].into_iter().for_each(|entry| quorum.cut(&[EntryRun::opaque(entry)], &[], Timestamp(0), now));
        assert_eq!(quorum.take_sends(now).len(), 2 * persistence.write_quorum);
        quorum
    }

    fn confirmed(quorum: &mut Quorum, now: Instant) -> usize {
        std::iter::from_fn(|| quorum.poll_progress(now))
            .inspect(|it| assert!(matches!(it, WriteProgress::Confirmed(_))))
            .count()
    }

    #[test]
    fn blocks_are_confirmed_in_order_at_the_ack_quorum() {
        let now = Instant::now();
        let mut quorum = with_two_blocks(Persistence::REPLICATED, now);
        for (entry, node, answer) in
            [(1, 0, Ok(())), (1, 1, Ok(())), (0, 0, Ok(())), (0, 0, Ok(())), (0, 1, Err(StorageError::Full))]
        {
            quorum.handle_answer(entry, NodeId(node), answer, now);
            assert_eq!(confirmed(&mut quorum, now), 0);
        }
        quorum.handle_answer(0, NodeId(2), Ok(()), now);
        assert_eq!((confirmed(&mut quorum, now), quorum.has_gaps()), (2, true));
    }

    #[test]
    fn between_a_proposal_and_its_commit_neither_the_old_node_nor_the_new_counts() {
        let now = Instant::now();
        let mut quorum = with_two_blocks(Persistence::REPLICATED, now);
        quorum.handle_answer(0, NodeId(0), Ok(()), now);
        quorum.propose(NodeId(0), NodeId(7));
        quorum.handle_answer(0, NodeId(1), Ok(()), now);
        assert_eq!((confirmed(&mut quorum, now), quorum.take_sends(now).len()), (0, 0));

        quorum.handle_placed();
        assert!(quorum.take_sends(now).iter().map(|(node, _)| node.0).eq([7, 7]));
        quorum.handle_answer(0, NodeId(7), Ok(()), now);
        assert_eq!(confirmed(&mut quorum, now), 1);
    }

    #[test]
    fn a_silent_node_is_asked_again_and_only_a_refusal_by_all_means_not_stored() {
        let (now, silent) = (Instant::now(), StorageError::Unavailable("timed out".into()));
        let failure =
            |possibly_stored| Some(WriteProgress::Failed(WriteFailure { cause: StorageError::Full, possibly_stored }));
        for was_silent in [false, true] {
            let mut quorum = with_two_blocks(Persistence::SINGLE, now);
            quorum.handle_answer(1, NodeId(0), Ok(()), now);
            if was_silent {
                quorum.handle_answer(0, NodeId(0), Err(silent.clone()), now);
                assert_eq!((quorum.poll_progress(now), quorum.take_sends(now + RETRY_DELAY).len()), (None, 1));
            }
            quorum.handle_answer(0, NodeId(0), Err(StorageError::Full), now);
            assert_eq!([quorum.poll_progress(now), quorum.poll_progress(now)], [failure(was_silent), None]);
        }
    }
}
