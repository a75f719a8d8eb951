//! An entry is Pulsar's: magic, checksum, metadata length, metadata, payload. It is stored and forwarded untouched.

use base64::Engine;
use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::{
    BASE64, CompressionError, KeySlot, compression, crc32c,
    proto::{CompressionType, MessageMetadata, RoutingKeys},
};

const MAGIC: u16 = 0x0e01;
const CHECKSUM_END: usize = 6;
const LENGTH_BYTES: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EntryError {
    #[error("the entry is malformed")]
    Malformed,
    #[error("the entry's payload would expand to {size} bytes; the limit is {size_max}")]
    TooLarge { size: usize, size_max: usize },
    #[error(transparent)]
    Compression(#[from] CompressionError),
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

    fn split(&self) -> Option<(&[u8], &[u8])> {
        let mut rest = &self.0[..];
        let (magic, _checksum) = (rest.try_get_u16().ok()?, rest.try_get_u32().ok()?);
        let metadata_bytes = rest.try_get_u32().ok()?;
        rest.split_at_checked(metadata_bytes as usize).filter(|_| magic == MAGIC)
    }

    /// Returns the decompressed payload, and fills `metadata`, whose allocations a caller can so reuse.
    pub fn open(&self, metadata: &mut MessageMetadata, size_max: usize) -> Result<Bytes, EntryError> {
        let (encoded, payload) = self.split().ok_or(EntryError::Malformed)?;
        metadata.clear();
        metadata.merge(encoded).map_err(|_| EntryError::Malformed)?;
        let size = metadata.uncompressed_size() as usize;
        match metadata.compression() {
            CompressionType::None => Ok(self.0.slice_ref(payload)),
            _ if size > size_max => Err(EntryError::TooLarge { size, size_max }),
            codec => Ok(compression::decompress(codec, payload, size)?.into()),
        }
    }

    /// The slot of the ordering key, or else of the key.
    pub fn key_slot(&self) -> KeySlot {
        let keys = self.split().and_then(|(metadata, _)| RoutingKeys::decode(self.0.slice_ref(metadata)).ok());
        match keys {
            Some(RoutingKeys { ordering_key: Some(key), .. }) => KeySlot::of(&key),
            Some(RoutingKeys { partition_key: Some(key), partition_key_b64_encoded: Some(true), .. }) => {
                KeySlot::of(BASE64.decode(&key).as_deref().unwrap_or(&key))
            }
            Some(RoutingKeys { partition_key: Some(key), .. }) => KeySlot::of(&key),
            _ => KeySlot::keyless(),
        }
    }
}

/// Consecutive entries in one buffer, each behind its length: the unit in which producers send.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryRun {
    pub(crate) bytes: Bytes,
    pub(crate) count: u32,
}

impl EntryRun {
    /// A run of one entry that need not be a message, such as a record of a state ledger.
    pub fn opaque(entry: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(LENGTH_BYTES + entry.len());
        bytes.put_u32_le(entry.len() as u32);
        bytes.put_slice(entry);
        Self { bytes: bytes.into(), count: 1 }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Takes off the first entries: this many, or all that there are.
    #[must_use]
    pub fn split_off_front(&mut self, count: u64) -> Self {
        let (count, size) = match u32::try_from(count) {
            Ok(count) if count < self.count => {
                (count, self.entries().take(count as usize).map(|entry| LENGTH_BYTES + entry.0.len()).sum())
            }
            _ => (self.count, self.size()),
        };
        self.count -= count;
        Self { bytes: self.bytes.split_to(size), count }
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> + use<> {
        let mut rest = self.bytes.clone();
        std::iter::from_fn(move || {
            let length = rest.try_get_u32_le().ok()? as usize;
            (length <= rest.len()).then(|| Entry(rest.split_to(length)))
        })
    }
}

#[derive(Debug, Default)]
pub struct EntryRunBuilder {
    bytes: Vec<u8>,
    count: u32,
    /// A run is mostly as large as the last, and growing into that size would copy it.
    last_size: usize,
}

impl EntryRunBuilder {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, metadata: &MessageMetadata, payload: &[u8]) {
        let metadata_bytes = metadata.encoded_len();
        let entry_bytes = CHECKSUM_END + LENGTH_BYTES + metadata_bytes + payload.len();
        self.bytes.reserve((LENGTH_BYTES + entry_bytes).max(if self.count == 1 { self.last_size } else { 0 }));
        self.bytes.put_u32_le(entry_bytes as u32);
        let start = self.bytes.len();
        self.bytes.put_u16(MAGIC);
        self.bytes.put_u32(0);
        self.bytes.put_u32(metadata_bytes as u32);
        metadata.encode_raw(&mut self.bytes);
        self.bytes.put_slice(payload);
        let (head, covered) = self.bytes[start..].split_at_mut(CHECKSUM_END);
        head[2..].copy_from_slice(&crc32c(covered).to_be_bytes());
        self.count += 1;
    }

    /// Takes what has been pushed, if anything.
    pub fn take(&mut self) -> Option<EntryRun> {
        if self.count == 0 {
            return None;
        }
        let Self { mut bytes, count, .. } = std::mem::replace(self, Self { last_size: self.size(), ..Self::default() });
        // Memory is accounted for by the size of a run.
        bytes.shrink_to(2 * bytes.len());
        Some(EntryRun { bytes: bytes.into(), count })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
