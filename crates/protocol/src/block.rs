//! A block is a run of consecutive entries of one ledger. Its owner cuts it once, and every hop copies it unchanged,
//! so its checksums hold from end to end. After the entries come the owner's notes, which only owners read.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::{Entry, EntryRun, LedgerId, LedgerSize, Timestamp, crc32c};

const VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BlockError {
    #[error("the block is cut short")]
    Truncated,
    #[error("the block fails its checksum")]
    Checksum,
    #[error("the block's header has counts that no ledger reaches")]
    Impossible,
    #[error("the block has format version {0}, and this release reads version {VERSION}")]
    Version(u32),
}

/// What the writer knows of a ledger when it cuts the next block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockStart {
    pub ledger: LedgerId,
    pub first_entry: u64,
    /// How many of the ledger's entries had reached their ack quorum.
    pub confirmed_entries: u64,
    /// The size of the ledger's earlier entries.
    pub bytes_before: u64,
    /// The broker's time. It never falls within a topic.
    pub time: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Bytes", into = "Bytes")]
pub struct BlockHeader {
    pub start: BlockStart,
    pub entry_count: u32,
    /// The entries and the notes.
    body_bytes: u32,
    notes_bytes: u32,
    body_checksum: u32,
}

impl BlockHeader {
    pub const BYTES: usize = 64;

    /// The entry after the block's last.
    pub fn end_entry(&self) -> u64 {
        self.start.first_entry + u64::from(self.entry_count)
    }

    /// The size of the whole block, header included.
    pub fn block_bytes(&self) -> usize {
        Self::BYTES + self.body_bytes as usize
    }

    fn entry_bytes(&self) -> usize {
        self.body_bytes.saturating_sub(self.notes_bytes) as usize
    }

    /// The size of the ledger if this is its last block.
    pub fn ledger_size(&self) -> LedgerSize {
        let bytes = self.start.bytes_before + self.entry_bytes() as u64;
        LedgerSize { entries: self.end_entry(), bytes, last_time: self.start.time }
    }

    pub fn encode(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let (fields, checksum) = bytes.split_at_mut(Self::BYTES - 4);
        let mut rest = &mut *fields;
        rest.put_u32_le(VERSION);
        rest.put_u32_le(self.entry_count);
        rest.put_u64_le(self.start.ledger.0);
        rest.put_u64_le(self.start.first_entry);
        rest.put_u64_le(self.start.confirmed_entries);
        rest.put_u64_le(self.start.bytes_before);
        rest.put_u64_le(self.start.time.0);
        rest.put_u32_le(self.body_bytes);
        rest.put_u32_le(self.notes_bytes);
        rest.put_u32_le(self.body_checksum);
        checksum.copy_from_slice(&crc32c(fields).to_le_bytes());
        bytes
    }

    /// Covers the whole block, since the header holds the body's.
    pub fn checksum(&self) -> [u8; 4] {
        let [.., a, b, c, d] = self.encode();
        [a, b, c, d]
    }

    /// Reads the header at the start of `bytes`.
    pub fn decode(bytes: &[u8]) -> Result<Self, BlockError> {
        let (mut fields, mut checksum) =
            bytes.get(..Self::BYTES).ok_or(BlockError::Truncated)?.split_at(Self::BYTES - 4);
        if crc32c(fields) != checksum.get_u32_le() {
            return Err(BlockError::Checksum);
        }
        let version = fields.get_u32_le();
        if version != VERSION {
            return Err(BlockError::Version(version));
        }
        let header = Self {
            entry_count: fields.get_u32_le(),
            start: BlockStart {
                ledger: LedgerId(fields.get_u64_le()),
                first_entry: fields.get_u64_le(),
                confirmed_entries: fields.get_u64_le(),
                bytes_before: fields.get_u64_le(),
                time: Timestamp(fields.get_u64_le()),
            },
            body_bytes: fields.get_u32_le(),
            notes_bytes: fields.get_u32_le(),
            body_checksum: fields.get_u32_le(),
        };
        // Sums of these must not overflow.
        let is_possible = i64::try_from(header.start.first_entry.max(header.start.bytes_before)).is_ok();
        is_possible.then_some(header).ok_or(BlockError::Impossible)
    }
}

/// A block whose checksums are known to be right.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Bytes", into = "Bytes")]
pub struct Block {
    header: BlockHeader,
    bytes: Bytes,
}

impl Block {
    pub fn cut(start: BlockStart, runs: &[EntryRun], notes: &[u8]) -> Self {
        let body_bytes = runs.iter().map(EntryRun::size).sum::<usize>() + notes.len();
        let mut bytes = Vec::with_capacity(BlockHeader::BYTES + body_bytes);
        bytes.resize(BlockHeader::BYTES, 0);
        for run in runs {
            bytes.put_slice(&run.bytes);
        }
        bytes.put_slice(notes);
        let (head, body) = bytes.split_at_mut(BlockHeader::BYTES);
        let entry_count = runs.iter().map(EntryRun::count).sum();
        let (body_bytes, notes_bytes) = (body_bytes as u32, notes.len() as u32);
        let header = BlockHeader { start, entry_count, body_bytes, notes_bytes, body_checksum: crc32c(body) };
        head.copy_from_slice(&header.encode());
        Self { header, bytes: bytes.into() }
    }

    /// Checks and takes the block at the start of `bytes`.
    pub fn decode(mut bytes: Bytes) -> Result<Self, BlockError> {
        let header = BlockHeader::decode(&bytes)?;
        let body = bytes.get(BlockHeader::BYTES..header.block_bytes()).ok_or(BlockError::Truncated)?;
        if crc32c(body) != header.body_checksum {
            return Err(BlockError::Checksum);
        }
        bytes.truncate(header.block_bytes());
        Ok(Self { header, bytes })
    }

    pub fn header(&self) -> &BlockHeader {
        &self.header
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// A copy that keeps nothing else in memory.
    #[must_use]
    pub fn detached(&self) -> Self {
        Self { header: self.header, bytes: Bytes::copy_from_slice(&self.bytes) }
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> + use<> {
        let bytes = self.bytes.slice(BlockHeader::BYTES..BlockHeader::BYTES + self.header.entry_bytes());
        EntryRun { bytes, count: self.header.entry_count, may_hold_batches: true, may_hold_delays: true }.entries()
    }

    pub fn notes(&self) -> &[u8] {
        &self.bytes[BlockHeader::BYTES + self.header.entry_bytes()..]
    }
}

impl TryFrom<Bytes> for Block {
    type Error = BlockError;

    fn try_from(bytes: Bytes) -> Result<Self, BlockError> {
        Self::decode(bytes)
    }
}

impl From<Block> for Bytes {
    fn from(block: Block) -> Self {
        block.bytes
    }
}

impl TryFrom<Bytes> for BlockHeader {
    type Error = BlockError;

    fn try_from(bytes: Bytes) -> Result<Self, BlockError> {
        Self::decode(&bytes)
    }
}

impl From<BlockHeader> for Bytes {
    fn from(header: BlockHeader) -> Self {
        Self::copy_from_slice(&header.encode())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        let start = BlockStart {
            ledger: LedgerId(7),
            first_entry: 3,
            confirmed_entries: 2,
            bytes_before: 9,
            time: Timestamp(5),
        };
        let block = Block::cut(start, &[EntryRun::opaque(b"paid"), EntryRun::opaque(b"")], b"notes");
        assert_eq!(block.notes(), b"notes");
        assert_eq!(Block::decode(block.bytes().clone()).as_ref(), Ok(&block));
        assert_eq!(block.entries().map(|entry| entry.bytes().to_vec()).collect::<Vec<_>>(), [&b"paid"[..], b""]);

        for bit in 0..block.bytes().len() * 8 {
            let mut bytes = block.bytes().to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(Block::decode(bytes.into()), Err(BlockError::Checksum));
            assert_eq!(Block::decode(block.bytes().slice(..bit / 8)), Err(BlockError::Truncated));
        }
    }

    #[test]
    fn a_header_whose_sums_would_overflow_is_refused() {
        for (first_entry, bytes_before) in [(u64::MAX, 0), (0, u64::MAX)] {
            let start =
                BlockStart { ledger: LedgerId(1), first_entry, confirmed_entries: 0, bytes_before, time: Timestamp(0) };
            let block = Block::cut(start, &[EntryRun::opaque(b"x")], b"");
            assert_eq!(BlockHeader::decode(block.bytes()), Err(BlockError::Impossible));
        }
    }
}
