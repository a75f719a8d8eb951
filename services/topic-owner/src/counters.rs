//! Where each producer's latest messages are, so that one that is sent again is answered and not stored again.
//!
//! It is derived from the log. Each block's notes say whose messages it holds, and name the last block that holds the
//! whole table; the topic's row has the table as of its last sealed ledger. [`Sequences`] are kept the same way.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    time::Duration,
};

use geminga_protocol::{Block, Position, SessionId, Timestamp};
use prost::Message;

use crate::{
    Offset,
    sequences::{Sequences, StoredMark},
};

const VERSION: u8 = 1;
/// A gateway sends nothing again after this long.
const AWAY_TIME_MAX: Duration = Duration::from_mins(10);
/// The table is written into a block once the ledger has grown by this many times its size.
const CHECKPOINT_RATIO: usize = 16;
const BYTES_PER_RUN: usize = 32;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CountersError {
    #[error("its producers' counters are stored in format version {0}, and this release reads version {VERSION}")]
    Version(u8),
    #[error("its producers' counters are malformed: {0}")]
    Malformed(#[from] prost::DecodeError),
}

/// Consecutive messages of a session at consecutive positions.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Run {
    #[prost(fixed64, tag = "1")]
    session: u64,
    #[prost(uint64, tag = "2")]
    number: u64,
    #[prost(uint64, tag = "3")]
    count: u64,
    #[prost(uint64, tag = "4")]
    ledger: u64,
    #[prost(uint64, tag = "5")]
    entry: u64,
    /// When the session last sent. Set only in a table.
    #[prost(uint64, tag = "6")]
    time: u64,
}

impl Run {
    pub(crate) fn new(session: SessionId, number: u64, count: u32, first: Position) -> Self {
        Self { session: session.0, number, count: count.into(), ledger: first.ledger.0, entry: first.entry, time: 0 }
    }

    fn first(&self) -> Position {
        Position::new(self.ledger, self.entry)
    }
}

#[derive(Message)]
struct Notes {
    /// The first entry of the ledger's last block that holds the table, if one does.
    #[prost(uint64, optional, tag = "1")]
    checkpoint: Option<u64>,
    /// Whether `runs` is the table, with this block's messages. Otherwise it is those alone.
    #[prost(bool, tag = "2")]
    is_table: bool,
    #[prost(message, repeated, tag = "3")]
    runs: Vec<Run>,
    /// Likewise all of them, or those that this block moves.
    #[prost(message, repeated, tag = "4")]
    marks: Vec<StoredMark>,
    /// Delayed entries from this offset on may be missing from the saved index.
    #[prost(uint64, optional, tag = "5")]
    unindexed_from: Option<Offset>,
}

impl Notes {
    fn read(bytes: &[u8]) -> Result<Self, CountersError> {
        match bytes {
            [] => Ok(Self::default()),
            [VERSION, rest @ ..] => Ok(Self::decode(rest)?),
            [version, ..] => Err(CountersError::Version(*version)),
        }
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(1 + self.encoded_len());
        bytes.push(VERSION);
        self.encode_raw(&mut bytes);
        bytes
    }
}

/// What is known of the next messages of a send.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Known {
    New,
    Stored {
        first: Position,
        count: u64,
    },
    /// They failed, and later ones were stored. Storing them now would put them out of order.
    Overtaken {
        count: u64,
    },
}

#[derive(Default)]
pub(crate) struct Counters {
    /// With when each last sent.
    sessions: BTreeMap<SessionId, (Timestamp, VecDeque<Run>)>,
    runs: usize,
    pub(crate) sequences: Sequences,
    /// Spans the delayed entries that the saved index is not known to have.
    pub(crate) unindexed: Range<Offset>,
    checkpoint: Option<u64>,
    bytes_since_checkpoint: usize,
}

impl Counters {
    /// Where the replay of an open ledger starts.
    pub(crate) fn checkpoint_before(last: &Block) -> Result<u64, CountersError> {
        Ok(Notes::read(last.notes())?.checkpoint.unwrap_or(0))
    }

    /// Takes a table from the topic's row, or a block's notes.
    pub(crate) fn replay(&mut self, notes: &[u8], time: Timestamp) -> Result<(), CountersError> {
        let Notes { is_table, runs, marks, unindexed_from, .. } = Notes::read(notes)?;
        if is_table {
            *self = Self::default();
        }
        self.sequences.replay(marks);
        self.unindexed = unindexed_from.map_or(0..0, |from| from..Offset::MAX);
        runs.into_iter().for_each(|run| self.add(run, if is_table { Timestamp(run.time) } else { time }));
        Ok(())
    }

    pub(crate) fn table(&self) -> Vec<u8> {
        self.table_notes(None)
    }

    fn table_notes(&self, checkpoint: Option<u64>) -> Vec<u8> {
        let runs = self.sessions.values().flat_map(|(time, runs)| runs.iter().map(|run| Run { time: time.0, ..*run }));
        Notes {
            checkpoint,
            is_table: true,
            runs: runs.collect(),
            marks: self.sequences.table(),
            unindexed_from: self.unindexed.clone().next(),
        }
        .to_bytes()
    }

    pub(crate) fn note_delayed(&mut self, offsets: Range<Offset>) {
        self.unindexed =
            self.unindexed.clone().next().map_or(offsets.start, |start| start.min(offsets.start))..offsets.end;
    }

    pub(crate) fn note_indexed(&mut self, end: Offset) {
        self.unindexed.start = self.unindexed.start.max(end);
    }

    pub(crate) fn start_ledger(&mut self) {
        (self.checkpoint, self.bytes_since_checkpoint) = (None, 0);
    }

    /// The notes of the next block, whose runs have been added, and whether they hold the table.
    pub(crate) fn notes(
        &mut self,
        first_entry: u64,
        runs: Vec<Run>,
        block_bytes: usize,
        needs_table: bool,
    ) -> (Vec<u8>, bool) {
        self.bytes_since_checkpoint += block_bytes;
        let marks = self.sequences.cut_block();
        let other_rows = (self.runs + self.sequences.len()).saturating_sub(runs.len() + marks.len());
        if !needs_table && self.bytes_since_checkpoint < CHECKPOINT_RATIO * BYTES_PER_RUN * other_rows {
            let unindexed_from = self.unindexed.clone().next();
            return (
                Notes { checkpoint: self.checkpoint, is_table: false, runs, marks, unindexed_from }.to_bytes(),
                false,
            );
        }
        (self.checkpoint, self.bytes_since_checkpoint) = (Some(first_entry), 0);
        (self.table_notes(self.checkpoint), true)
    }

    pub(crate) fn look_up(&self, session: SessionId, number: u64) -> Known {
        let Some((_, runs)) = self.sessions.get(&session) else { return Known::New };
        match runs.get(runs.partition_point(|run| run.number + run.count <= number)) {
            None => Known::New,
            Some(run) if run.number > number => Known::Overtaken { count: run.number - number },
            Some(run) => {
                let skipped = number - run.number;
                Known::Stored { first: run.first().advanced(skipped), count: run.count - skipped }
            }
        }
    }

    pub(crate) fn add(&mut self, run: Run, time: Timestamp) {
        let (last_sent, runs) = self.sessions.entry(SessionId(run.session)).or_default();
        *last_sent = time;
        match runs.back_mut() {
            Some(last)
                if last.number + last.count == run.number && last.first().advanced(last.count) == run.first() =>
            {
                last.count += run.count;
            }
            _ => {
                runs.push_back(run);
                self.runs += 1;
            }
        }
    }

    pub(crate) fn forget_answered(&mut self, session: SessionId, oldest_unanswered: u64) {
        let Some((_, runs)) = self.sessions.get_mut(&session) else { return };
        while runs.pop_front_if(|run| run.number + run.count <= oldest_unanswered).is_some() {
            self.runs -= 1;
        }
    }

    /// The ledger ends here after all.
    pub(crate) fn forget_from(&mut self, end: Position) {
        self.sequences.roll_back();
        for (_, runs) in self.sessions.values_mut() {
            while runs.pop_back_if(|run| run.first() >= end).is_some() {
                self.runs -= 1;
            }
            if let Some(last) = runs.back_mut().filter(|last| last.ledger == end.ledger.0) {
                last.count = last.count.min(end.entry - last.entry);
            }
        }
    }

    pub(crate) fn forget_session(&mut self, session: SessionId) {
        self.runs -= self.sessions.remove(&session).map_or(0, |(_, runs)| runs.len());
    }

    pub(crate) fn forget_silent(&mut self, now: Timestamp) {
        self.sequences.forget_silent(now);
        let silent = self.sessions.extract_if(.., |_, (last_sent, _)| now.since(*last_sent) > AWAY_TIME_MAX);
        self.runs -= silent.map(|(_, (_, runs))| runs.len()).sum::<usize>();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SESSION: SessionId = SessionId(9);

    #[test]
    fn a_resend_is_found_where_it_was_stored_and_never_overtakes() {
        let mut counters = Counters::default();
        counters.add(Run::new(SESSION, 0, 3, Position::new(1, 10)), Timestamp(0));
        counters.add(Run::new(SESSION, 5, 4, Position::new(1, 13)), Timestamp(0));
        counters.forget_from(Position::new(1, 15));
        let stored = |entry, count| Known::Stored { first: Position::new(1, entry), count };
        assert_eq!(
            [1, 3, 6, 7].map(|number| counters.look_up(SESSION, number)),
            [stored(11, 2), Known::Overtaken { count: 2 }, stored(14, 1), Known::New]
        );
        counters.forget_silent(Timestamp(0).after(AWAY_TIME_MAX * 2));
        assert_eq!((counters.look_up(SESSION, 1), counters.runs), (Known::New, 0));
    }

    #[test]
    fn version_one_still_opens() {
        let mut counters = Counters::default();
        counters
            .replay(b"\x01\x10\x01\x1a\x11\x09\x09\0\0\0\0\0\0\0\x10\x05\x18\x02\x20\x01\x28\x07", Timestamp(0))
            .unwrap();
        assert_eq!(counters.look_up(SESSION, 6), Known::Stored { first: Position::new(1, 8), count: 1 });
        counters.replay(b"\x01\x22\x07\x0a\x01p\x10\x05\x18\x01", Timestamp(0)).unwrap();
        assert_eq!(counters.sequences.last_confirmed("p"), Some((5, None)));
        assert!(counters.replay(b"\x02", Timestamp(0)).unwrap_err().to_string().contains("version 2"));
    }
}
