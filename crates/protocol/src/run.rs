//! Runs of entries, as producers send them and blocks hold them.

use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::{
    Entry, crc32c,
    entry::{CHECKSUM_END, CheckedEntry, MAGIC},
    proto::MessageMetadata,
};

const LARGE_ENTRY_BYTES: usize = 16 << 10;
const LENGTH_BYTES: usize = 4;

/// Consecutive entries in one buffer, each behind its length: the unit in which producers send.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryRun {
    pub(crate) bytes: Bytes,
    pub(crate) count: u32,
    /// If not, messages can be counted without looking at them.
    pub(crate) may_hold_batches: bool,
    pub(crate) may_hold_delays: bool,
}

impl EntryRun {
    /// A run of one entry that need not be a message, such as a record of a state ledger.
    pub fn opaque(entry: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(LENGTH_BYTES + entry.len());
        bytes.put_u32_le(entry.len() as u32);
        bytes.put_slice(entry);
        Self { bytes: bytes.into(), count: 1, may_hold_batches: false, may_hold_delays: false }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// If not, no entry names a time of delivery.
    pub fn may_hold_delays(&self) -> bool {
        self.may_hold_delays
    }

    pub fn messages(&self) -> u64 {
        match self.may_hold_batches {
            true => self.entries().map(|entry| u64::from(entry.shape().messages())).sum(),
            false => self.count.into(),
        }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Takes off the first entries: this many, or all that there are.
    #[must_use]
    pub fn split_off_front(&mut self, count: u64) -> Self {
        let (count, size) = match u32::try_from(count) {
            Ok(count) if count < self.count => {
                (count, self.entries().take(count as usize).map(|entry| LENGTH_BYTES + entry.bytes().len()).sum())
            }
            _ => (self.count, self.size()),
        };
        self.count -= count;
        Self { bytes: self.bytes.split_to(size), count, ..*self }
    }

    /// How many of the first entries it takes to reach either amount.
    pub fn entries_to_reach(&self, messages: u64, bytes: u64) -> u64 {
        if !self.may_hold_batches && self.size() as u64 <= bytes {
            return messages.min(self.count.into());
        }
        let mut reached = (0, 0);
        let is_short = |entry: &Entry| {
            let before = reached;
            reached = (before.0 + u64::from(entry.shape().messages()), before.1 + entry.bytes().len() as u64);
            before.0 < messages && before.1 < bytes
        };
        self.entries().take_while(is_short).count() as u64
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> + use<> {
        let mut rest = self.bytes.clone();
        std::iter::from_fn(move || {
            let length = rest.try_get_u32_le().ok()? as usize;
            (length <= rest.len()).then(|| Entry::from_bytes(rest.split_to(length)))
        })
    }
}

#[derive(Debug, Default)]
pub struct EntryRunBuilder {
    bytes: Vec<u8>,
    count: u32,
    holds_batches: bool,
    holds_delays: bool,
    /// A run is mostly as large as the last, and growing into that size would copy it.
    last_size: usize,
}

impl EntryRunBuilder {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Answers with where the checksum goes.
    fn begin_entry(&mut self, covered_bytes: usize, checksum: u32) -> usize {
        let entry_bytes = CHECKSUM_END + covered_bytes;
        // A small first entry is cheap to copy, and may well stay alone.
        let expects_more = self.count == u32::from(entry_bytes < LARGE_ENTRY_BYTES);
        let expected = if expects_more { self.last_size + self.last_size / 16 } else { 0 };
        self.bytes.reserve((LENGTH_BYTES + entry_bytes).max(expected));
        self.bytes.put_u32_le(entry_bytes as u32);
        self.bytes.put_u16(MAGIC);
        self.bytes.put_u32(checksum);
        self.count += 1;
        self.bytes.len() - size_of_val(&checksum)
    }

    pub fn push(&mut self, metadata: &MessageMetadata, payload: &[u8]) {
        let metadata_bytes = metadata.encoded_len();
        let checksum_at = self.begin_entry(LENGTH_BYTES + metadata_bytes + payload.len(), 0);
        self.bytes.put_u32(metadata_bytes as u32);
        metadata.encode_raw(&mut self.bytes);
        self.bytes.put_slice(payload);
        let (checksum, covered) = self.bytes[checksum_at..].split_at_mut(size_of::<u32>());
        checksum.copy_from_slice(&crc32c(covered).to_be_bytes());
        self.holds_batches |= metadata.batch_size.is_some();
        self.holds_delays |= metadata.deliver_at() > 0;
    }

    pub fn push_checked(&mut self, entry: &CheckedEntry<'_>) {
        self.begin_entry(entry.covered.len(), entry.checksum);
        self.bytes.put_slice(entry.covered);
        self.holds_batches |= entry.outline.batch_size.is_some();
        self.holds_delays |= entry.outline.deliver_at() > 0;
    }

    /// Takes what has been pushed, if anything.
    pub fn take(&mut self) -> Option<EntryRun> {
        if self.count == 0 {
            return None;
        }
        let Self { mut bytes, count, holds_batches, holds_delays, .. } =
            std::mem::replace(self, Self { last_size: self.size(), ..Self::default() });
        // Memory is accounted for by the size of a run.
        bytes.shrink_to(2 * bytes.len());
        Some(EntryRun { bytes: bytes.into(), count, may_hold_batches: holds_batches, may_hold_delays: holds_delays })
    }
}
