//! An object is read in *spans* of whole blocks. Its index has the place and the first block header of each.
//!
//! The format is a version byte; for each span its place as eight bytes, lowest first, and the header; and a CRC-32C.

use std::ops::Range;

use bytes::{Buf, BufMut};
use geminga_protocol::{BlockHeader, Object, crc32c};

use crate::{TierError, store::Result};

const VERSION: u8 = 1;
/// A span ends with the block that brings it to this size.
pub(crate) const SPAN_BYTES: u64 = 2 << 20;
const ROW_BYTES: usize = size_of::<u64>() + BlockHeader::BYTES;

#[derive(Debug, Default)]
pub(crate) struct Index {
    pub(crate) spans: Vec<(u64, BlockHeader)>,
    pub(crate) block_bytes: u64,
}

impl Index {
    pub(crate) fn add(&mut self, header: &BlockHeader) {
        if self.spans.last().is_none_or(|(place, _)| self.block_bytes >= place + SPAN_BYTES) {
            self.spans.push((self.block_bytes, *header));
        }
        self.block_bytes += header.block_bytes() as u64;
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![VERSION];
        for (place, header) in &self.spans {
            bytes.put_u64_le(*place);
            bytes.put_slice(&header.encode());
        }
        bytes.put_u32_le(crc32c(&bytes));
        bytes
    }

    pub(crate) fn read(bytes: &[u8], object: &Object, block_bytes: u64) -> Result<Self> {
        let damaged = || TierError::DamagedIndex(object.key.clone());
        let sound = bytes.split_last_chunk().filter(|(rest, checksum)| crc32c(rest).to_le_bytes() == **checksum);
        let rows = match sound.and_then(|(rest, _)| rest.split_first()).ok_or_else(damaged)? {
            (&VERSION, rows) => rows,
            (&found, _) => return Err(TierError::Version { key: object.key.clone(), found, known: VERSION }),
        };
        let span = |mut row: &[u8]| Some((row.try_get_u64_le().ok()?, BlockHeader::decode(row).ok()?));
        let spans: Vec<_> = rows.chunks(ROW_BYTES).map(span).collect::<Option<_>>().ok_or_else(damaged)?;
        let is_own = spans.iter().all(|(_, header)| header.start.ledger == object.ledger)
            && spans.iter().map(|(place, _)| *place).chain([block_bytes]).is_sorted_by(|one, next| one < next);
        is_own.then_some(Self { spans, block_bytes }).ok_or_else(damaged)
    }

    pub(crate) fn bytes_of(&self, span: usize) -> Range<u64> {
        self.spans[span].0..self.spans.get(span + 1).map_or(self.block_bytes, |(place, _)| *place)
    }

    /// The entry after a span's last, if another span follows.
    pub(crate) fn end_of(&self, span: usize) -> Option<u64> {
        self.spans.get(span + 1).map(|(_, header)| header.start.first_entry)
    }
}
