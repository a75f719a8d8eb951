//! The entries that a subscription has in memory.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use geminga_protocol::{Block, Entry, Position};

use crate::Offset;

const BUFFER_BYTES_MIN: usize = 16 << 10;
const BUFFER_BYTES_MAX: usize = 8 << 20;
/// What a chunk costs beside its entries.
const CHUNK_OVERHEAD_BYTES: usize = 256;

/// Consecutive entries of one ledger. Subscriptions at a topic's tail share them.
#[derive(Debug)]
pub(crate) struct Chunk {
    pub(crate) offsets: Range<Offset>,
    first: Position,
    /// Empty if they are damaged.
    entries: Vec<Entry>,
    /// The memory that the entries keep alive.
    pub(crate) bytes: usize,
}

impl Chunk {
    /// `ledger_offset` is the offset of the ledger's entry zero.
    pub(crate) fn of_block(block: &Block, ledger_offset: Offset) -> Self {
        let header = block.header();
        let entries: Vec<Entry> = block.entries().collect();
        Self {
            offsets: ledger_offset + header.start.first_entry..ledger_offset + header.end_entry(),
            first: Position { ledger: header.start.ledger, entry: header.start.first_entry },
            bytes: CHUNK_OVERHEAD_BYTES + block.bytes().len() + size_of_val(entries.as_slice()),
            entries,
        }
    }

    pub(crate) fn damaged(offsets: Range<Offset>, first: Position) -> Self {
        Self { offsets, first, entries: Vec::new(), bytes: CHUNK_OVERHEAD_BYTES }
    }

    /// The offset must be one of the chunk's.
    pub(crate) fn get(&self, offset: Offset) -> (Position, Option<&Entry>) {
        let index = offset - self.offsets.start;
        (self.first.advanced(index), self.entries.get(index as usize))
    }

    /// Copies out the entry at `from`, and as many after it as fit.
    pub(crate) fn narrowed(&self, from: Offset, bytes_max: usize) -> Self {
        let (mut entries, mut bytes) = (Vec::new(), CHUNK_OVERHEAD_BYTES);
        for entry in self.entries.iter().skip((from - self.offsets.start) as usize) {
            bytes += size_of::<Entry>() + entry.bytes().len();
            entries.push(entry.detached());
            if bytes >= bytes_max {
                break;
            }
        }
        Self { offsets: from..from + entries.len() as u64, first: self.get(from).0, entries, bytes }
    }
}

/// The memory that all buffers of an owner share, in equal parts.
#[derive(Debug)]
pub(crate) struct BufferBudget {
    bytes: usize,
    buffers: AtomicUsize,
}

impl BufferBudget {
    pub(crate) fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { bytes, buffers: AtomicUsize::new(0) })
    }
}

#[derive(Debug)]
pub(crate) struct Buffer {
    budget: Arc<BufferBudget>,
    /// By first offset.
    chunks: BTreeMap<Offset, Arc<Chunk>>,
    bytes: usize,
}

impl Buffer {
    pub(crate) fn new(budget: &Arc<BufferBudget>) -> Self {
        budget.buffers.fetch_add(1, Relaxed);
        Self { budget: budget.clone(), chunks: BTreeMap::new(), bytes: 0 }
    }

    pub(crate) fn capacity(&self) -> usize {
        (self.budget.bytes / self.budget.buffers.load(Relaxed).max(1)).clamp(BUFFER_BYTES_MIN, BUFFER_BYTES_MAX)
    }

    pub(crate) fn has_room(&self, bytes: usize) -> bool {
        self.bytes + bytes <= self.capacity()
    }

    pub(crate) fn find(&self, offset: Offset) -> Option<&Arc<Chunk>> {
        let (_, chunk) = self.chunks.range(..=offset).next_back()?;
        chunk.offsets.contains(&offset).then_some(chunk)
    }

    /// Adds chunks that dispatch is waiting for, at the cost of all others if there is no room.
    pub(crate) fn add(&mut self, chunks: &[Arc<Chunk>]) {
        if !self.has_room(chunks.iter().map(|chunk| chunk.bytes).sum()) {
            self.drop_before(Offset::MAX);
        }
        for chunk in chunks {
            // A shorter chunk that started within this one would hide the rest of it.
            for (_, hidden) in self.chunks.extract_if(chunk.offsets.clone(), |_, _| true) {
                self.bytes -= hidden.bytes;
            }
            self.bytes += chunk.bytes;
            self.chunks.insert(chunk.offsets.start, chunk.clone());
        }
    }

    pub(crate) fn drop_before(&mut self, offset: Offset) {
        while let Some(oldest) = self.chunks.first_entry().filter(|oldest| oldest.get().offsets.end <= offset) {
            self.bytes -= oldest.remove().bytes;
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.budget.buffers.fetch_sub(1, Relaxed);
    }
}
