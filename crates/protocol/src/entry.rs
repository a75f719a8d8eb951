//! An entry is Pulsar's: magic, checksum, metadata length, metadata, payload. It is stored and forwarded untouched.

use base64::Engine;
use bytes::{Buf, Bytes};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::{
    BASE64, CompressionError, KeySlot, Timestamp,
    batch::{BATCH_SIZE_MAX, BATCHED_BYTES_MIN},
    compression, crc32c,
    proto::{ChunkOrigin, CompressionType, MessageMetadata, Outline, Provenance, RoutingKeys},
};

pub(crate) const MAGIC: u16 = 0x0e01;
pub(crate) const CHECKSUM_END: usize = 6;
const METADATA_BYTES_MAX: usize = 1 << 20;
/// What replication may add to that.
const PROVENANCE_BYTES_MAX: usize = 1024;
/// The most that the broker expands a payload to, or joins chunks into, for a client that cannot.
pub const EXPANDED_BYTES_MAX: usize = 64 << 20;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EntryError {
    #[error("the entry is malformed, or has over {METADATA_BYTES_MAX} bytes of keys and properties")]
    Malformed,
    #[error("the entry fails its checksum")]
    Checksum,
    #[error("the entry cannot hold a batch of {0} messages; a batch has from 1 to {BATCH_SIZE_MAX}")]
    BatchSize(i32),
    #[error("the entry's payload would expand to {size} bytes; the limit is {size_max}")]
    TooLarge { size: usize, size_max: usize },
    #[error(transparent)]
    Compression(#[from] CompressionError),
}

/// The same for all chunks of one message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChunkedId(pub u64);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    #[default]
    Single,
    Batch(u32),
    Chunk {
        of: ChunkedId,
        is_last: bool,
    },
}

impl Shape {
    /// What it costs a consumer in permits.
    pub fn messages(self) -> u32 {
        if let Self::Batch(size) = self { size } else { 1 }
    }

    pub fn chunk_of(self) -> Option<ChunkedId> {
        if let Self::Chunk { of, .. } = self { Some(of) } else { None }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry(Bytes);

impl Entry {
    /// Wraps bytes without looking at them.
    pub fn from_bytes(bytes: Bytes) -> Self {
        Self(bytes)
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// A copy that does not keep the rest of its block in memory.
    #[must_use]
    pub fn detached(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }

    /// Stands for an entry that is lost. Clients discard it, and acknowledge it, since it fails its checksum.
    pub fn damaged() -> Self {
        Self(Bytes::from_static(b"\x0e\x01\0\0\0\0\0\0\0\x06\x0a\0\x10\0\x18\0"))
    }

    pub(crate) fn split(&self) -> Option<(&[u8], &[u8])> {
        split_sized(self.0.get(CHECKSUM_END..).filter(|_| self.0.starts_with(&MAGIC.to_be_bytes()))?)
    }

    /// Returns the payload as it is stored, and fills `metadata`, whose allocations a caller can so reuse.
    pub fn read(&self, metadata: &mut MessageMetadata) -> Result<Bytes, EntryError> {
        let (encoded, payload) = self.split().ok_or(EntryError::Malformed)?;
        metadata.clear();
        metadata.merge(encoded).map_err(|_| EntryError::Malformed)?;
        Ok(self.0.slice_ref(payload))
    }

    /// Like [`Self::read`], but decompresses the payload unless it is a chunk or encrypted.
    pub fn open(&self, metadata: &mut MessageMetadata, size_max: usize) -> Result<Bytes, EntryError> {
        let stored = self.read(metadata)?;
        let is_opaque = metadata.chunk_count() > 1 || !metadata.encryption_keys.is_empty();
        if is_opaque { Ok(stored) } else { expand(metadata, stored, size_max) }
    }

    /// Empty if the entry is malformed.
    pub fn outline(&self) -> Outline {
        self.split().and_then(|(metadata, _)| Outline::decode(metadata).ok()).unwrap_or_default()
    }

    pub fn shape(&self) -> Shape {
        self.shape_by(&self.outline())
    }

    /// For a caller that has the entry's outline.
    pub fn shape_by(&self, outline: &Outline) -> Shape {
        match (outline.batch_size, outline.chunk_count) {
            (Some(size @ 1..), _) => Shape::Batch(size.cast_unsigned().min(BATCH_SIZE_MAX)),
            (_, Some(count @ 2..)) => {
                let origin = self.part::<ChunkOrigin>().and_then(|origin| origin.chunked_message);
                let of = ChunkedId(mur3::murmurhash3_x64_128(&origin.unwrap_or_default(), 0).0);
                Shape::Chunk { of, is_last: outline.chunk_index() == count - 1 }
            }
            _ => Shape::Single,
        }
    }

    /// When its producer wants it delivered. Zero unless that is later than at once.
    pub fn due(&self) -> Timestamp {
        Timestamp(self.outline().deliver_at().max(0).cast_unsigned())
    }

    /// Its highest sequence id, and whether it completes that message, as all but a message's earlier chunks do.
    /// One that was replicated counts by its offset at its source, since its run mixes many producers' ids.
    pub fn sequence(&self) -> Option<(u64, bool)> {
        let numbering = self.outline();
        if let Some(offset) = numbering.source_offset {
            return Some((offset, true));
        }
        let highest = numbering.sequence_id.max(numbering.highest_sequence_id)?.try_into().ok()?;
        Some((highest, numbering.chunk_index() >= numbering.chunk_count().saturating_sub(1)))
    }

    /// Empty if the entry is malformed.
    pub fn provenance(&self) -> Provenance {
        self.split().and_then(|(metadata, _)| Provenance::decode(metadata).ok()).unwrap_or_default()
    }

    fn part<M: Message + Default>(&self) -> Option<M> {
        M::decode(self.0.slice_ref(self.split()?.0)).ok()
    }

    /// The slot of the ordering key, or else of the key.
    pub fn key_slot(&self) -> KeySlot {
        match self.part() {
            Some(RoutingKeys { ordering_key: Some(key), .. }) => KeySlot::of(&key),
            Some(RoutingKeys { partition_key: Some(key), partition_key_b64_encoded: Some(true), .. }) => {
                KeySlot::of(BASE64.decode(&key).as_deref().unwrap_or(&key))
            }
            Some(RoutingKeys { partition_key: Some(key), .. }) => KeySlot::of(&key),
            _ => KeySlot::keyless(),
        }
    }
}

/// Undoes the compression that `metadata` names.
pub fn expand(metadata: &MessageMetadata, stored: Bytes, size_max: usize) -> Result<Bytes, EntryError> {
    let size = metadata.uncompressed_size() as usize;
    match CompressionType::try_from(metadata.compression.unwrap_or_default()).map_err(|_| EntryError::Malformed)? {
        CompressionType::None => Ok(stored),
        _ if size > size_max => Err(EntryError::TooLarge { size, size_max }),
        codec => Ok(compression::decompress(codec, &stored, size)?.into()),
    }
}

/// An entry as a client sent it, whose checksum is right and whose counts are possible.
#[derive(Debug)]
pub struct CheckedEntry<'a> {
    /// All that follows the checksum.
    pub(crate) covered: &'a [u8],
    pub(crate) checksum: u32,
    pub outline: Outline,
}

impl<'a> CheckedEntry<'a> {
    /// As it is stored, and so perhaps compressed.
    pub fn payload_bytes(&self) -> usize {
        let metadata_bytes = self.covered.first_chunk().map_or(0, |length| u32::from_be_bytes(*length) as usize);
        self.covered.len().saturating_sub(size_of::<u32>() + metadata_bytes)
    }

    /// The same as a client would send it with no delay.
    pub fn undelayed(&self) -> Vec<u8> {
        self.amended(&Outline { deliver_at: Some(0), ..Outline::default() })
    }

    /// The same as a client would send it with these fields. In protobuf, the last value of a field counts.
    pub fn amended(&self, fields: &impl Message) -> Vec<u8> {
        let ((metadata, payload), fields) = (split_sized(self.covered).unwrap_or_default(), fields.encode_to_vec());
        [&((metadata.len() + fields.len()) as u32).to_be_bytes(), metadata, &fields, payload].concat()
    }

    /// Old clients leave out the magic and the checksum.
    pub fn check(sent: &'a [u8]) -> Result<Self, EntryError> {
        let (claimed, covered) = match sent.strip_prefix(&MAGIC.to_be_bytes()) {
            Some(mut rest) => (Some(rest.try_get_u32().map_err(|_| EntryError::Malformed)?), rest),
            None => (None, sent),
        };
        let checksum = crc32c(covered);
        if claimed.is_some_and(|claimed| claimed != checksum) {
            return Err(EntryError::Checksum);
        }
        let (metadata, payload) = split_sized(covered).ok_or(EntryError::Malformed)?;
        let fits = |slack| (metadata.len() <= METADATA_BYTES_MAX + slack).then_some(()).ok_or(EntryError::Malformed);
        let outline =
            fits(PROVENANCE_BYTES_MAX).and_then(|()| Outline::decode(metadata).map_err(|_| EntryError::Malformed))?;
        if outline.source_offset.is_none() {
            fits(0)?;
        }
        // Or another cluster could not see that a copy is one, and would send it back.
        Provenance::decode(metadata).map_err(|_| EntryError::Malformed)?;
        let plain_bytes = if outline.compression() == 0 { payload.len() } else { outline.uncompressed_size() as usize };
        let possible = 1..=(plain_bytes / BATCHED_BYTES_MIN).min(BATCH_SIZE_MAX as usize) as i32;
        match (outline.batch_size, outline.chunk_count) {
            (Some(size), _) if !possible.contains(&size) => Err(EntryError::BatchSize(size)),
            (Some(_), Some(2..)) => Err(EntryError::Malformed),
            (_, Some(count @ 2..)) if !(0..count).contains(&outline.chunk_index()) => Err(EntryError::Malformed),
            _ => Ok(Self { covered, checksum, outline }),
        }
    }
}

/// Splits off metadata that stands behind its length. Decoding it can take some forty times its size.
pub(crate) fn split_metadata(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    split_sized(bytes).filter(|(metadata, _)| metadata.len() <= METADATA_BYTES_MAX)
}

/// Splits off a part that stands behind its length.
pub(crate) fn split_sized(mut bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = bytes.try_get_u32().ok()?;
    bytes.split_at_checked(length as usize)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::EntryRunBuilder;

    fn entry(metadata: &MessageMetadata, payload: &[u8]) -> Entry {
        let mut builder = EntryRunBuilder::default();
        builder.push(metadata, payload);
        builder.take().unwrap().entries().next().unwrap()
    }

    #[test]
    fn every_codec_opens_again_within_its_stated_size() {
        use CompressionType::{Lz4, Snappy, Zlib, Zstd};
        for codec in [Lz4, Zlib, Zstd, Snappy] {
            for plain in [vec![], b"orders ".repeat(100)] {
                let packed = compression::compress(codec, &plain).unwrap();
                let mut metadata = MessageMetadata { compression: Some(codec.into()), ..Default::default() };
                metadata.uncompressed_size = Some(plain.len() as u32);
                assert_eq!(entry(&metadata, &packed).open(&mut MessageMetadata::default(), 700).unwrap(), plain);

                metadata.uncompressed_size = Some(701);
                let lying = entry(&metadata, &packed);
                assert!(matches!(lying.open(&mut metadata, 700), Err(EntryError::TooLarge { .. })));
                assert!(matches!(lying.open(&mut metadata, 701), Err(EntryError::Compression(_))), "{codec:?}");
            }
        }
    }

    #[test]
    fn a_sent_entry_is_checked_before_anything_believes_it() {
        let batch =
            |size, payload: &[u8]| entry(&MessageMetadata { batch_size: Some(size), ..Default::default() }, payload);
        let sound = batch(2, &[0; 12]);
        for sent in [&sound.0[..], &sound.0[CHECKSUM_END..]] {
            let mut builder = EntryRunBuilder::default();
            builder.push_checked(&CheckedEntry::check(sent).unwrap());
            let run = builder.take().unwrap();
            assert_eq!((run.messages(), run.entries().next()), (2, Some(sound.clone())));
        }
        for size in [-1, 0, 3, i32::MAX] {
            assert_eq!(CheckedEntry::check(&batch(size, &[0; 12]).0).unwrap_err(), EntryError::BatchSize(size));
        }
        assert_eq!(CheckedEntry::check(&Entry::damaged().0).unwrap_err(), EntryError::Checksum);
    }

    #[test]
    fn an_entry_is_refused_if_replication_could_not_read_its_source_or_its_number() {
        let sent = |field: &[u8]| [&(field.len() as u32).to_be_bytes(), field].concat();
        assert!(CheckedEntry::check(&sent(b"\x2a\x01a")).is_ok());
        // Fields 5 and 7 with no UTF-8; fields 16, 1001, 2 and 24 of another type.
        for field in [&b"\x2a\x01\xff"[..], b"\x3a\x01\xff", b"\x80\x01\0", b"\xc8\x3e\0", b"\x12\0", b"\xc2\x01\0"] {
            assert_eq!(CheckedEntry::check(&sent(field)).unwrap_err(), EntryError::Malformed, "{field:?}");
        }
    }

    #[test]
    fn the_ordering_key_wins_over_the_key() {
        let mut metadata = MessageMetadata::default();
        assert_eq!(entry(&metadata, b"").key_slot(), KeySlot::keyless());
        metadata.partition_key = Some("a".into());
        assert_eq!(entry(&metadata, b"").key_slot(), KeySlot::of(b"a"));
        metadata.ordering_key = Some(b"b".into());
        assert_eq!(entry(&metadata, b"").key_slot(), KeySlot::of(b"b"));
    }

    #[test]
    fn a_cut_entry_is_malformed() {
        let whole = entry(&MessageMetadata { producer_name: "p".into(), ..Default::default() }, b"");
        for length in 0..whole.0.len() {
            let cut = Entry(whole.0.slice(..length));
            assert_eq!(cut.open(&mut MessageMetadata::default(), 0), Err(EntryError::Malformed));
        }
    }
}
