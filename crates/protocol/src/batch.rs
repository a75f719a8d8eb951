//! Batches: the messages in one, and which of them are acknowledged.

use bytes::{Buf, Bytes};
use prost::Message;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use crate::{
    EntryError,
    entry::split_metadata,
    proto::{BatchedMetadata, BatchedSize, MessageMetadata},
};

pub(crate) const BATCH_SIZE_MAX: u32 = 1 << 20;
/// A length, and metadata that gives only the size of an empty payload.
pub(crate) const BATCHED_BYTES_MIN: usize = 6;

/// The messages of a decompressed batch, one after another.
#[derive(Debug)]
pub struct Batch {
    rest: Bytes,
    size: u32,
    next: u32,
    first_sequence_id: u64,
}

/// The metadata, the payload, and what follows them.
pub(crate) fn split_message(bytes: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let (metadata, rest) = split_metadata(bytes)?;
    let (payload, rest) = rest.split_at_checked(BatchedSize::decode(metadata).ok()?.payload_size?.try_into().ok()?)?;
    Some((metadata, payload, rest))
}

impl Batch {
    /// Fails unless the payload holds as many messages as the entry's metadata says.
    pub fn new(metadata: &MessageMetadata, payload: Bytes) -> Result<Self, EntryError> {
        let size = u32::try_from(metadata.batch_size()).ok().filter(|size| (1..=BATCH_SIZE_MAX).contains(size));
        let is_there = |size: &u32| (0..*size).try_fold(&payload[..], |rest, _| Some(split_message(rest)?.2)).is_some();
        let size = size.filter(is_there).ok_or(EntryError::BatchSize(metadata.batch_size()))?;
        Ok(Self { rest: payload, size, next: 0, first_sequence_id: metadata.sequence_id })
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn is_spent(&self) -> bool {
        self.next == self.size
    }

    /// Gives the next message's index and payload, and writes what is its own over the entry's `metadata`.
    pub fn next_message(&mut self, metadata: &mut MessageMetadata) -> Option<(u32, Result<Bytes, EntryError>)> {
        let (own, payload, rest) = split_message(&self.rest).filter(|_| !self.is_spent())?;
        let (index, own, payload) = (self.next, BatchedMetadata::decode(own), self.rest.slice_ref(payload));
        self.rest.advance(self.rest.len() - rest.len());
        self.next += 1;
        let Ok(own) = own else { return Some((index, Err(EntryError::Malformed))) };
        metadata.sequence_id = own.sequence_id.unwrap_or(self.first_sequence_id.wrapping_add(index.into()));
        (metadata.properties, metadata.event_time) = (own.properties, own.event_time);
        (metadata.partition_key, metadata.ordering_key) = (own.partition_key, own.ordering_key);
        metadata.partition_key_b64_encoded = own.partition_key_b64_encoded;
        (metadata.null_value, metadata.null_partition_key) = (own.null_value, own.null_partition_key);
        Some((index, Ok(payload)))
    }
}

/// Which messages of a batch are acknowledged. Those from `size` on count as such, since a client's bits stop at the
/// last that it has not acknowledged.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BatchAcks {
    size: u32,
    acked: RoaringBitmap,
}

impl BatchAcks {
    pub fn none_of(size: u32) -> Self {
        Self { size: size.min(BATCH_SIZE_MAX), acked: RoaringBitmap::new() }
    }

    pub fn one(index: u32, size: u32) -> Self {
        Self::of([index], size)
    }

    pub fn of(indexes: impl IntoIterator<Item = u32>, size: u32) -> Self {
        Self { acked: indexes.into_iter().collect(), ..Self::none_of(size) }
    }

    /// Those before `index`, in a batch of any size.
    pub fn before(index: u32) -> Self {
        let mut acks = Self::none_of(BATCH_SIZE_MAX);
        acks.acked.insert_range(0..index.min(BATCH_SIZE_MAX));
        acks
    }

    /// From the binary protocol's words, in which a set bit is an unacknowledged message.
    pub fn from_words(words: &[i64]) -> Self {
        let words = &words[..words.len().min(BATCH_SIZE_MAX as usize / 64)];
        let last = words.iter().rposition(|word| *word != 0);
        let size = last.map_or(0, |index| (index as u32 + 1) * 64 - words[index].leading_zeros());
        let bytes: Vec<u8> = words.iter().flat_map(|word| (!word).to_le_bytes()).collect();
        let mut acked = RoaringBitmap::from_lsb0_bytes(0, &bytes);
        acked.remove_range(size..);
        Self { size, acked }
    }

    pub fn to_words(&self) -> Vec<i64> {
        let mut words = vec![-1; self.size.div_ceil(64) as usize];
        for index in self.acked.range(..self.size).chain(self.size..self.size.next_multiple_of(64)) {
            words[index as usize / 64] &= !(1 << (index % 64));
        }
        words
    }

    pub fn merge(&mut self, other: &Self) {
        self.size = self.size.min(other.size);
        self.acked |= &other.acked;
    }

    /// The batch is known to have this many messages.
    #[must_use]
    pub fn within(&self, size: u32) -> Self {
        Self { size: self.size.min(size), acked: self.acked.clone() }
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn contains(&self, index: u32) -> bool {
        index >= self.size || self.acked.contains(index)
    }

    pub fn remaining(&self) -> u32 {
        self.size - self.acked.range_cardinality(..self.size) as u32
    }

    /// The size as four bytes, lowest first, and then a bitmap in Roaring's portable format.
    pub fn to_stored(&self) -> Vec<u8> {
        let mut bytes = self.size.to_le_bytes().to_vec();
        if let Err(error) = self.acked.serialize_into(&mut bytes) {
            unreachable!("writing to memory failed: {error}");
        }
        bytes
    }

    pub fn from_stored(mut bytes: &[u8]) -> std::io::Result<Self> {
        Ok(Self { size: bytes.try_get_u32_le()?.min(BATCH_SIZE_MAX), acked: RoaringBitmap::deserialize_from(bytes)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_combine_as_a_bitwise_and() {
        let cases: [(&[i64], &[i64], &[i64]); 4] = [
            (&[0b1110], &[0b0111], &[0b0110]),
            (&[-1, -1, 1], &[-2, i64::MIN], &[-2, i64::MIN]),
            (&[0, 5], &[-1, 6, 0], &[0, 4]),
            (&[1], &[0, 0], &[]),
        ];
        for (one, other, both) in cases {
            let mut acks = BatchAcks::from_words(one);
            acks.merge(&BatchAcks::from_stored(&BatchAcks::from_words(other).to_stored()).unwrap());
            assert_eq!(acks.to_words(), both);
            assert_eq!(acks.remaining(), both.iter().map(|word| word.count_ones()).sum::<u32>());
        }
        assert_eq!(BatchAcks::before(2).within(5).to_words(), [0b11100]);
    }

    #[test]
    fn a_batch_must_hold_what_it_claims() {
        let two = Bytes::from_static(b"\0\0\0\x02\x18\x01a\0\0\0\x05\x12\x01k\x18\x02bc");
        let claiming = |size| MessageMetadata { batch_size: Some(size), sequence_id: 7, ..Default::default() };
        let mut metadata = claiming(2);
        let mut batch = Batch::new(&metadata, two.clone()).unwrap();
        assert_eq!(batch.next_message(&mut metadata), Some((0, Ok("a".into()))));
        assert_eq!(batch.next_message(&mut metadata), Some((1, Ok("bc".into()))));
        assert_eq!((metadata.partition_key(), metadata.sequence_id), ("k", 8));
        assert_eq!(batch.next_message(&mut metadata), None);

        for size in [-1, 0, 3, i32::MAX] {
            assert!(Batch::new(&claiming(size), two.clone()).is_err(), "{size}");
        }
        assert!((0..two.len()).all(|length| Batch::new(&claiming(2), two.slice(..length)).is_err()));
    }
}
