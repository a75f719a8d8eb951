//! What compaction sees of an entry, and what it leaves of one.
//!
//! A batch keeps a blank with no key in the place of each message that goes, so that the others keep their ids.

use prost::Message;

use crate::{
    BatchAcks, EXPANDED_BYTES_MAX, Entry, Label, Shape, Sifted,
    batch::split_message,
    proto::{BatchedKey, CompressionType, MessageMetadata},
};

/// A length, an empty payload's size, and Pulsar's flag `compacted_out`.
const BLANK: &[u8] = b"\0\0\0\x04\x18\0\x20\x01";

/// A message that has a key.
pub struct Keyed<'a> {
    /// In its batch.
    pub index: u32,
    pub key: &'a [u8],
    /// Its value is null or empty, which deletes the key.
    pub is_tombstone: bool,
}

impl Entry {
    /// Answers whether it could be read. An encrypted batch cannot, and nothing is noted of it.
    pub fn each_keyed(&self, shape: Shape, mut note: impl FnMut(Keyed<'_>)) -> bool {
        let mut metadata = MessageMetadata::default();
        if let Shape::Batch(size) = shape {
            return self.each_keyed_in_batch(size, note).is_some();
        }
        let Ok(payload) = self.read(&mut metadata) else { return false };
        let is_wrapped = metadata.compression() != CompressionType::None || !metadata.encryption_keys.is_empty();
        let is_empty = payload.is_empty() || is_wrapped && metadata.uncompressed_size == Some(0);
        // A dead letter that was sent back is an old value, and for one subscription only.
        if let Some(key) = metadata.partition_key.as_ref().filter(|_| metadata.only_for.is_none()) {
            note(Keyed { index: 0, key: key.as_bytes(), is_tombstone: is_empty || metadata.null_value() });
        }
        true
    }

    fn each_keyed_in_batch(&self, size: u32, mut note: impl FnMut(Keyed<'_>)) -> Option<()> {
        let mut metadata = MessageMetadata::default();
        let payload =
            self.open(&mut metadata, EXPANDED_BYTES_MAX).ok().filter(|_| metadata.encryption_keys.is_empty())?;
        (0..size).try_fold(&payload[..], |rest, _| Some(split_message(rest)?.2))?;
        let (mut rest, mut own) = (&payload[..], BatchedKey::default());
        for index in 0..size {
            let (encoded, value, later) = split_message(rest)?;
            own.clear();
            if let (Ok(()), Some(key)) = (own.merge(encoded), &own.partition_key) {
                note(Keyed { index, key, is_tombstone: value.is_empty() || own.null_value() });
            }
            rest = later;
        }
        Some(())
    }

    /// The batch with blanks for all but some of its messages, and ending with the last of those.
    pub fn blanked(&self, size: u32, keeps: impl Fn(u32) -> bool) -> Option<Entry> {
        let (mut metadata, mut plain) = (MessageMetadata::default(), Vec::new());
        let payload = self.open(&mut metadata, EXPANDED_BYTES_MAX).ok()?;
        let (mut rest, size) = (&payload[..], (0..size).rfind(|index| keeps(*index))? + 1);
        for index in 0..size {
            let (.., later) = split_message(rest)?;
            plain.extend_from_slice(if keeps(index) { &rest[..rest.len() - later.len()] } else { BLANK });
            rest = later;
        }
        Self::batch_of(metadata, size as usize, plain)
    }

    /// The blanks of a compacted batch, if it has any.
    pub fn blanks(&self, shape: Shape) -> Option<BatchAcks> {
        let (Shape::Batch(size), mut keyed) = (shape, Vec::new()) else { return None };
        self.each_keyed_in_batch(size, |it| keyed.push(it.index)).filter(|()| keyed.len() < size as usize)?;
        Some(BatchAcks::of((0..size).filter(|index| keyed.binary_search(index).is_err()), size))
    }

    /// A compacted entry with its blanks taken out, which gives the other messages new indexes.
    #[must_use]
    pub fn without_blanks(self, shape: Shape) -> Self {
        let is_batch = matches!(shape, Shape::Batch(_));
        match is_batch.then(|| self.sift(shape, |mut labels| labels.any(|label| matches!(label, Label::Key(_))))) {
            Some(Sifted::Some(smaller)) => smaller,
            _ => self,
        }
    }
}
