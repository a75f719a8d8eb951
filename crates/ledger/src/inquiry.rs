//! Judges the answers of storage nodes while an open ledger is recovered.
//!
//! Invariant: a ledger is sealed only at an entry that provably never reached its ack quorum and, as every read
//! fences, never will. An error or a time-out proves nothing.

use geminga_protocol::{Block, BlockHeader, Placement};
use geminga_rpc::{ReadOutcome, StorageError};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// These may have been confirmed, so they are kept.
    Keep(Vec<Block>),
    /// So may this block, of which only damaged copies are left. It keeps its place, and reading it reports damage.
    KeepDamaged(BlockHeader),
    End,
    Unknown(StorageError),
}

/// The answers so far to one question: what is stored at this entry?
pub(crate) struct Inquiry {
    unanswered: usize,
    denials_needed: usize,
    damaged: Option<BlockHeader>,
    error: Option<StorageError>,
}

impl Inquiry {
    pub(crate) fn new(placement: &Placement) -> Self {
        Self {
            unanswered: placement.write_quorum,
            denials_needed: placement.blocking_quorum(),
            damaged: None,
            error: None,
        }
    }

    /// Gives a verdict as early as one is safe, and at the latest on the last answer.
    pub(crate) fn handle_answer(&mut self, answer: Result<ReadOutcome, StorageError>) -> Option<Verdict> {
        self.unanswered -= 1;
        match answer {
            Ok(ReadOutcome::Blocks(blocks)) => return Some(Verdict::Keep(blocks)),
            Ok(ReadOutcome::Absent) => self.denials_needed -= 1,
            Ok(ReadOutcome::Damaged(header)) => self.damaged = Some(header),
            Err(error) => self.error = Some(error),
        }
        if self.denials_needed == 0 {
            return Some(Verdict::End);
        }
        if self.unanswered > 0 {
            return None;
        }
        self.error.take().map(Verdict::Unknown).or(self.damaged.map(Verdict::KeepDamaged))
    }
}

#[cfg(test)]
mod tests {
    use geminga_protocol::{BlockStart, EntryRun, LedgerId, NodeId, Persistence, Timestamp};

    use super::*;

    #[test]
    fn only_explicit_denials_end_a_ledger() {
        let start = BlockStart {
            ledger: LedgerId(1),
            first_entry: 0,
            confirmed_entries: 0,
            bytes_before: 0,
            time: Timestamp(0),
        };
        let block = Block::cut(start, &[EntryRun::opaque(b"a")], &[]);
        let timeout = StorageError::Unavailable("timed out".into());
        let (absent, silent) = (Ok(ReadOutcome::Absent), Err(timeout.clone()));
        let (found, damaged) =
            (Ok(ReadOutcome::Blocks(vec![block.clone()])), Ok(ReadOutcome::Damaged(*block.header())));
        let cases = [
            (vec![&absent, &absent], Verdict::End),
            (vec![&absent, &silent, &found], Verdict::Keep(vec![block.clone()])),
            (vec![&absent, &silent, &silent], Verdict::Unknown(timeout.clone())),
            (vec![&absent, &damaged, &silent], Verdict::Unknown(timeout.clone())),
            (vec![&absent, &damaged, &damaged], Verdict::KeepDamaged(*block.header())),
        ];
        for (answers, expected) in cases {
            let mut inquiry = Inquiry::new(&Placement::new(Persistence::REPLICATED, 1, (0..3).map(NodeId).collect()));
            let verdicts: Vec<_> =
                answers.into_iter().filter_map(|answer| inquiry.handle_answer(answer.clone())).collect();
            assert_eq!(verdicts, [expected]);
        }
    }
}
