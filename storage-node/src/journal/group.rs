//! The format of a group: a header, marks, their checksum, the blocks' checksum, blocks, and zeros to a page's end.
//!
//! Each block has its own checksums. The group's is over those, so that no older block at the same place passes for
//! one of its own. No two groups share a page, so a torn write cannot harm an earlier group.

use bytes::{Buf, BufMut};
use geminga_protocol::{Block, BlockHeader, LedgerId, crc32c};

use crate::{StoreError, disk::PAGE, records::Marks};

const VERSION: u32 = 1;
const HEADER_BYTES: usize = 32;
const MARK_BYTES: usize = 17;
const CHECKSUM_BYTES: usize = 4;

#[derive(Debug, Default)]
pub(crate) struct Group {
    pub(crate) marks: Vec<(LedgerId, Marks)>,
    pub(crate) blocks: Vec<Block>,
}

impl Group {
    pub(crate) fn is_empty(&self) -> bool {
        self.marks.is_empty() && self.blocks.is_empty()
    }

    pub(super) fn header(&self, sequence: u64) -> GroupHeader {
        let block_bytes = self.blocks.iter().map(|block| block.bytes().len()).sum();
        GroupHeader { sequence, mark_count: self.marks.len(), block_bytes }
    }

    /// Fills all of `buffer`, which is at least as long as the group.
    pub(super) fn encode(&self, stamp: u64, header: GroupHeader, buffer: &mut [u8]) {
        let (head, rest) = buffer.split_at_mut(HEADER_BYTES);
        seal(head, |mut fields| {
            fields.put_u64_le(stamp);
            fields.put_u32_le(VERSION);
            fields.put_u64_le(header.sequence);
            fields.put_u32_le(header.mark_count as u32);
            fields.put_u32_le(header.block_bytes as u32);
        });
        let (marks, mut rest) = rest.split_at_mut(header.marks_end() - HEADER_BYTES);
        seal(marks, |mut fields| {
            for (ledger, marks) in &self.marks {
                fields.put_u64_le(ledger.0);
                fields.put_u64_le(marks.trimmed_to);
                fields.put_u8(marks.fenced.into());
            }
        });
        rest.put_slice(&checksum_of(self.blocks.iter().map(Block::header)));
        for block in &self.blocks {
            rest.put_slice(block.bytes());
        }
        rest.fill(0);
    }
}

fn checksum_of<'a>(blocks: impl Iterator<Item = &'a BlockHeader>) -> [u8; CHECKSUM_BYTES] {
    crc32c(&Vec::from_iter(blocks.flat_map(BlockHeader::checksum))).to_le_bytes()
}

fn seal(bytes: &mut [u8], write: impl FnOnce(&mut [u8])) {
    let (fields, checksum) = bytes.split_at_mut(bytes.len() - CHECKSUM_BYTES);
    write(fields);
    checksum.copy_from_slice(&crc32c(fields).to_le_bytes());
}

fn unseal(bytes: &[u8]) -> Option<&[u8]> {
    let (fields, checksum) = bytes.split_last_chunk()?;
    (crc32c(fields) == u32::from_le_bytes(*checksum)).then_some(fields)
}

#[derive(Debug, Clone, Copy)]
pub(super) struct GroupHeader {
    /// Counts groups without a gap, across segments and restarts.
    pub(super) sequence: u64,
    mark_count: usize,
    block_bytes: usize,
}

impl GroupHeader {
    /// `None` if no group of the segment with this stamp starts at `page`.
    pub(super) fn decode(page: &[u8], stamp: u64) -> Result<Option<Self>, StoreError> {
        let head = page.get(..HEADER_BYTES).filter(|head| head.starts_with(&stamp.to_le_bytes()));
        let Some(mut fields) = head.and_then(unseal) else { return Ok(None) };
        fields.advance(size_of_val(&stamp));
        let found = fields.get_u32_le();
        if found != VERSION {
            return Err(StoreError::Version { what: "journal", found, known: VERSION });
        }
        Ok(Some(Self {
            sequence: fields.get_u64_le(),
            mark_count: fields.get_u32_le() as usize,
            block_bytes: fields.get_u32_le() as usize,
        }))
    }

    fn marks_end(&self) -> usize {
        HEADER_BYTES + self.mark_count * MARK_BYTES + CHECKSUM_BYTES
    }

    pub(super) fn was_written_with<'a>(&self, group: &[u8], blocks: impl Iterator<Item = &'a BlockHeader>) -> bool {
        group.get(self.marks_end()..self.blocks_start()) == Some(&checksum_of(blocks))
    }

    pub(super) fn blocks_start(&self) -> usize {
        self.marks_end() + CHECKSUM_BYTES
    }

    pub(super) fn blocks_end(&self) -> usize {
        self.blocks_start() + self.block_bytes
    }

    pub(super) fn padded_size(&self) -> usize {
        self.blocks_end().next_multiple_of(PAGE)
    }

    pub(super) fn decode_marks(&self, group: &[u8]) -> Option<Vec<(LedgerId, Marks)>> {
        let decode = |mut mark: &[u8]| {
            (LedgerId(mark.get_u64_le()), Marks { trimmed_to: mark.get_u64_le(), fenced: mark.get_u8() != 0 })
        };
        Some(unseal(group.get(HEADER_BYTES..self.marks_end())?)?.chunks_exact(MARK_BYTES).map(decode).collect())
    }
}
