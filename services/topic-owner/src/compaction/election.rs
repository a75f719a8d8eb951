//! Chooses the messages that survive: the last of each key, unless that is a tombstone.
//!
//! Messages are numbered as they come. Memory holds a bit for each, and nothing of any key.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    io,
    path::PathBuf,
};

use geminga_protocol::{Entry, Keyed, Shape};
use roaring::RoaringTreemap;

use super::sorter::{Record, Sorter};

const VALUE: u64 = 0;
const TOMBSTONE: u64 = 1;
/// Any chunk of a message but its last.
const EARLY_CHUNK: u64 = 2;
/// It is not due yet.
const WAITING: u64 = 3;
const KIND_BITS: u32 = 2;
const KEY_BYTES: usize = 12;

/// Whether an entry takes part.
#[derive(Clone, Copy)]
pub(super) enum Standing {
    Runs,
    /// It can be replaced, but replaces nothing.
    Waits,
    Withdrawn,
}

pub(super) struct Election {
    /// Keyed at random, so that nobody can make two keys look alike.
    hashers: [RandomState; 2],
    sorter: Sorter,
    next: u64,
    elected: RoaringTreemap,
}

/// It is shown the same entries as the election, in the same order.
pub(super) struct Verdict {
    elected: RoaringTreemap,
    next: u64,
}

impl Election {
    pub(super) fn new(memory_bytes: usize, folder: PathBuf) -> Self {
        let (hashers, next, elected) = Default::default();
        Self { hashers, sorter: Sorter::new(memory_bytes, folder), next, elected }
    }

    /// A record is the key's hash, the message's number and kind, and what its chunks share. The last sorts first.
    pub(super) fn enter(&mut self, entry: &Entry, standing: Standing) -> io::Result<()> {
        let (shape, first, mut outcome) = (entry.shape(), self.next, Ok(()));
        self.next += u64::from(shape.messages());
        let note = |Keyed { index, key, is_tombstone }: Keyed<'_>| {
            let kind = match shape {
                _ if matches!(standing, Standing::Waits) => WAITING,
                Shape::Chunk { is_last: false, .. } => EARLY_CHUNK,
                Shape::Single | Shape::Batch(_) if is_tombstone => TOMBSTONE,
                _ => VALUE,
            };
            let (mut record, [one, other]) = (Record::default(), self.hashers.each_ref().map(|it| it.hash_one(key)));
            record[..16].copy_from_slice([one, other].map(u64::to_be_bytes).as_flattened());
            record[KEY_BYTES..20].copy_from_slice(&(!((first + u64::from(index)) << KIND_BITS | kind)).to_be_bytes());
            record[20..].copy_from_slice(&shape.chunk_of().map_or(0, |it| it.0 as u32 | 1).to_be_bytes());
            if outcome.is_ok() {
                outcome = self.sorter.push(record);
            }
        };
        let survives_whole = match standing {
            Standing::Runs | Standing::Waits => !entry.each_keyed(shape, note),
            Standing::Withdrawn => false,
        };
        if survives_whole {
            self.elected.insert_range(first..self.next);
        }
        outcome
    }

    /// It stops early, with a verdict that is of no use, once `goes_on` returns false.
    pub(super) fn count(self, goes_on: impl Fn() -> bool) -> io::Result<Verdict> {
        let (Self { sorter, mut elected, .. }, mut settled_key) = (self, None::<Record>);
        // The chunked messages of that key which have been replaced.
        let mut losers = BTreeSet::<[u8; 4]>::new();
        sorter.drain(|record| {
            let ((key, rest), message) = (record.split_at(KEY_BYTES), record.last_chunk().copied().unwrap_or_default());
            let packed = !u64::from_be_bytes(rest.first_chunk().copied().unwrap_or_default());
            let (number, kind) = (packed >> KIND_BITS, packed % (1 << KIND_BITS));
            let survives = match settled_key.is_some_and(|settled| settled.starts_with(key)) {
                // The rest of its message has won, or may yet come.
                is_settled if kind == EARLY_CHUNK => !is_settled || !losers.contains(&message),
                true => {
                    losers.insert(message);
                    false
                }
                false if kind == WAITING => true,
                false => {
                    settled_key = Some(*record);
                    losers.clear();
                    kind == VALUE
                }
            };
            if survives {
                elected.insert(number);
            }
            goes_on()
        })?;
        Ok(Verdict { elected, next: 0 })
    }
}

impl Verdict {
    /// What is left of the next entry.
    pub(super) fn apply(&mut self, entry: Entry) -> Option<Entry> {
        let (size, first) = (entry.shape().messages(), self.next);
        self.next += u64::from(size);
        match (first..self.next).filter(|number| self.elected.contains(*number)).count() {
            0 => None,
            count if count == size as usize => Some(entry),
            _ => entry.blanked(size, |index| self.elected.contains(first + u64::from(index))).or(Some(entry)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use geminga_protocol::{EntryRunBuilder, proto::MessageMetadata};
    use proptest::prelude::*;

    use super::*;

    /// A chunk is its message's name, and its index of two.
    fn entry(key: u8, payload: &[u8], chunk: Option<(&str, i32)>) -> Entry {
        let mut builder = EntryRunBuilder::default();
        let metadata = MessageMetadata {
            partition_key: Some(key.to_string()),
            chunked_message: chunk.map(|(name, _)| name.into()),
            chunk_index: chunk.map(|(_, index)| index),
            chunk_count: chunk.map(|_| 2),
            ..MessageMetadata::default()
        };
        builder.push(&metadata, payload);
        builder.take().unwrap().entries().next().unwrap()
    }

    fn survivors(entries: &[Entry], memory_bytes: usize) -> Vec<usize> {
        let mut election = Election::new(memory_bytes, std::env::temp_dir());
        entries.iter().for_each(|entry| election.enter(entry, Standing::Runs).unwrap());
        let mut verdict = election.count(|| true).unwrap();
        (0..entries.len()).filter(|index| verdict.apply(entries[*index].clone()).is_some()).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded(24))]

        #[test]
        fn the_last_value_of_each_key_survives_however_little_memory_there_is(
            messages in prop::collection::vec((0..200u8, any::<bool>()), 0..900),
            memory_bytes in 24..12_000usize,
        ) {
            let entries = Vec::from_iter(messages.iter().map(|(key, is_set)| entry(*key, &[1][..usize::from(*is_set)], None)));
            let last = BTreeMap::from_iter(messages.iter().enumerate().map(|(index, (key, _))| (key, index)));
            let mut expected = Vec::from_iter(last.into_values().filter(|index| messages[*index].1));
            expected.sort_unstable();
            prop_assert_eq!(survivors(&entries, memory_bytes), expected);
        }
    }

    #[test]
    fn a_chunked_message_survives_whole_and_replaces_nothing_until_it_is() {
        let chunks = [("old", 0), ("new", 0), ("old", 1), ("slow", 0), ("new", 1), ("unfinished", 0)];
        assert_eq!(survivors(&chunks.map(|chunk| entry(1, b"x", Some(chunk))), 1 << 20), [1, 3, 4, 5]);
    }
}
