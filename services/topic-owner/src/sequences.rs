//! The last sequence id that is stored under each producer's name, by which a client's repeats are left out.
//!
//! Invariant: a mark that a block has moved is put back if that block fails. Whatever was called a duplicate because
//! of it is answered only with that block, and so fails too.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use geminga_protocol::{EntryRun, Position, Timestamp};
use geminga_rpc::{LogId, ONCE_PREFIX, is_replicator_name, source_of_replicator};
use prost::Message;

const SILENCE_MAX: Duration = Duration::from_hours(6);
const NAMES_MAX: usize = 10_000;
/// Counted apart, so that a flood of them cannot push out a producer's mark.
const ONCE_NAMES_MAX: usize = 20_000;

pub(crate) type Name = Arc<str>;

#[derive(Clone, Copy)]
struct Mark {
    sequence_id: u64,
    time: Timestamp,
    /// Only for a name that is used once.
    position: Option<Position>,
}

/// A mark as blocks' notes hold it.
#[derive(Message)]
pub(crate) struct StoredMark {
    #[prost(string, tag = "1")]
    name: String,
    /// Absent if the mark is gone.
    #[prost(uint64, optional, tag = "2")]
    sequence_id: Option<u64>,
    #[prost(uint64, tag = "3")]
    time: u64,
    /// A ledger and an entry, or nothing.
    #[prost(uint64, repeated, tag = "4")]
    position: Vec<u64>,
}

/// What the marks that one block moves were before.
type Undo = BTreeMap<Name, Option<Mark>>;

#[derive(Default)]
pub(crate) struct Sequences {
    marks: BTreeMap<Name, Mark>,
    /// Of the block that is being cut.
    moved: Undo,
    /// Of those in flight, oldest first.
    unconfirmed: VecDeque<Undo>,
}

impl Sequences {
    pub(crate) fn len(&self) -> usize {
        self.marks.len()
    }

    pub(crate) fn last_confirmed(&self, name: &str) -> Option<(u64, Option<Position>)> {
        let before = self.unconfirmed.iter().find_map(|undo| undo.get(name).copied());
        before.unwrap_or_else(|| self.marks.get(name).copied()).map(|mark| (mark.sequence_id, mark.position))
    }

    /// Each log of another cluster that has entries here, with its cluster and the offset after the last of those.
    pub(crate) fn replicated(&self) -> impl Iterator<Item = (&str, LogId, u64)> {
        self.marks.keys().filter_map(|name| {
            let (cluster, log) = source_of_replicator(name)?;
            Some((cluster, log, self.last_confirmed(name)?.0 + 1))
        })
    }

    fn put(&mut self, name: Name, mark: Option<Mark>) -> Option<Mark> {
        match mark {
            Some(mark) => self.marks.insert(name, mark),
            None => self.marks.remove(&name),
        }
    }

    fn shift(&mut self, name: &Name, mark: Option<Mark>) {
        let before = self.put(name.clone(), mark);
        self.moved.entry(name.clone()).or_insert(before);
    }

    /// How many of the run's first entries are duplicates.
    pub(crate) fn count_duplicates(&self, name: &str, run: &EntryRun) -> u64 {
        let Some(mark) = self.marks.get(name) else { return 0 };
        run.entries().take_while(|entry| entry.sequence().is_some_and(|(id, _)| id <= mark.sequence_id)).count() as u64
    }

    /// Counts the run's first entries up to the next duplicate, and at most `room`. They must then be written,
    /// from `first` on.
    pub(crate) fn admit(&mut self, name: &Name, run: &EntryRun, room: u64, first: Position, time: Timestamp) -> u64 {
        let (mut last, mut count) = (self.marks.get(name).map(|mark| mark.sequence_id), 0);
        for entry in run.entries().take(room.try_into().unwrap_or(usize::MAX)) {
            match entry.sequence() {
                Some((id, _)) if Some(id) <= last => break,
                Some((id, true)) => last = Some(id),
                _ => {}
            }
            count += 1;
        }
        if let Some(sequence_id) = last {
            self.shift(
                name,
                Some(Mark { sequence_id, time, position: name.starts_with(ONCE_PREFIX).then_some(first) }),
            );
        }
        count
    }

    /// The name is writing unchecked. It may count from anywhere, and its mark would later hide new messages.
    pub(crate) fn clear(&mut self, name: &Name) {
        if self.marks.contains_key(name) {
            self.shift(name, None);
        }
    }

    fn stored(&self, name: &Name) -> StoredMark {
        let mark = self.marks.get(name);
        StoredMark {
            name: name.to_string(),
            sequence_id: mark.map(|it| it.sequence_id),
            time: mark.map_or(0, |it| it.time.0),
            position: mark.and_then(|it| it.position).map(|it| vec![it.ledger.0, it.entry]).unwrap_or_default(),
        }
    }

    pub(crate) fn table(&self) -> Vec<StoredMark> {
        self.marks.keys().map(|name| self.stored(name)).collect()
    }

    /// Answers with the marks that the block moves.
    pub(crate) fn cut_block(&mut self) -> Vec<StoredMark> {
        let moved = self.moved.keys().map(|name| self.stored(name)).collect();
        self.unconfirmed.push_back(std::mem::take(&mut self.moved));
        moved
    }

    pub(crate) fn confirm_block(&mut self) {
        self.unconfirmed.pop_front();
    }

    /// The blocks in flight have failed.
    pub(crate) fn roll_back(&mut self) {
        for (name, before) in std::mem::take(&mut self.unconfirmed).into_iter().rev().flatten() {
            self.put(name, before);
        }
    }

    pub(crate) fn replay(&mut self, marks: Vec<StoredMark>) {
        for StoredMark { name, sequence_id, time, position } in marks {
            let position = position.first_chunk().map(|[ledger, entry]| Position::new(*ledger, *entry));
            self.put(name.into(), sequence_id.map(|sequence_id| Mark { sequence_id, time: Timestamp(time), position }));
        }
    }

    /// Forgets the names that have long been silent, and the most silent of too many. A replicator is never
    /// forgotten, since it may send again after any outage.
    pub(crate) fn forget_silent(&mut self, now: Timestamp) {
        self.marks.retain(|name, mark| is_replicator_name(name) || now.since(mark.time) <= SILENCE_MAX);
        for (is_once, most) in [(false, NAMES_MAX), (true, ONCE_NAMES_MAX)] {
            let alike = || {
                self.marks.iter().filter(|(name, mark)| mark.position.is_some() == is_once && !is_replicator_name(name))
            };
            if let Some(surplus @ 1..) = alike().count().checked_sub(most) {
                let mut names = Vec::from_iter(alike().map(|(name, mark)| (mark.time, name.clone())));
                names.select_nth_unstable(surplus).0.iter().for_each(|(_, name)| _ = self.marks.remove(name));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use geminga_protocol::{EntryRunBuilder, proto::MessageMetadata};

    use super::*;

    fn run(sequence_ids: &[u64]) -> EntryRun {
        let mut builder = EntryRunBuilder::default();
        sequence_ids
            .iter()
            .for_each(|&sequence_id| builder.push(&MessageMetadata { sequence_id, ..Default::default() }, b""));
        builder.take().unwrap()
    }

    #[test]
    fn only_what_is_stored_makes_a_later_message_a_duplicate() {
        let (mut sequences, name) = (Sequences::default(), Name::from("p"));
        for (ids, admitted) in [(&[0, 2, 2][..], 2), (&[3], 1), (&[5, 4], 1)] {
            assert_eq!(sequences.admit(&name, &run(ids), u64::MAX, Position::NOWHERE, Timestamp(0)), admitted);
            sequences.cut_block();
        }
        sequences.confirm_block();
        assert_eq!(
            (sequences.last_confirmed("p"), sequences.count_duplicates("p", &run(&[2, 3, 5, 6]))),
            (Some((2, None)), 3)
        );
        sequences.roll_back();
        assert_eq!(sequences.count_duplicates("p", &run(&[2, 3, 5, 6])), 1);
    }

    #[test]
    fn a_replicator_s_mark_outlasts_any_silence_and_any_crowd() {
        let (mut sequences, name) = (Sequences::default(), Name::from(geminga_rpc::replicator_name("east", -5)));
        sequences.admit(&name, &run(&[7]), 1, Position::NOWHERE, Timestamp(0));
        (0..=NAMES_MAX)
            .for_each(|n| _ = sequences.admit(&n.to_string().into(), &run(&[7]), 1, Position::NOWHERE, Timestamp(1)));
        sequences.forget_silent(Timestamp(1));
        sequences.forget_silent(Timestamp(0).after(1000 * SILENCE_MAX));
        assert_eq!(Vec::from_iter(sequences.replicated()), [("east", -5, 8)]);
    }

    #[test]
    fn the_most_silent_names_are_forgotten_first() {
        let mut sequences = Sequences::default();
        (0..=NAMES_MAX as u64)
            .for_each(|n| _ = sequences.admit(&n.to_string().into(), &run(&[7]), 1, Position::NOWHERE, Timestamp(n)));
        sequences.forget_silent(Timestamp(0));
        assert_eq!((sequences.last_confirmed("0"), sequences.last_confirmed("1")), (None, Some((7, None))));
        sequences.forget_silent(Timestamp(0).after(2 * SILENCE_MAX));
        assert_eq!(sequences.len(), 0);
    }
}
