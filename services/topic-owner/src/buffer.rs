//! The entries that a subscription has in memory.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use geminga_protocol::{Block, Entry, Position, Shape};

use crate::Offset;

const BUFFER_BYTES_MIN: usize = 16 << 10;
const BUFFER_BYTES_MAX: usize = 8 << 20;
/// What a page costs beside its entries.
const PAGE_OVERHEAD_BYTES: usize = 256;

/// Consecutive entries of one ledger. Subscriptions at a topic's tail share them.
#[derive(Debug)]
pub(crate) struct Page {
    pub(crate) offsets: Range<Offset>,
    first: Position,
    /// Empty if they are damaged.
    entries: Vec<(Entry, Shape)>,
    /// The memory that the entries keep alive.
    pub(crate) bytes: usize,
}

impl Page {
    /// `ledger_offset` is the offset of the ledger's entry zero.
    pub(crate) fn of_block(block: &Block, ledger_offset: Offset) -> Self {
        let header = block.header();
        let entries: Vec<_> =
            block.entries().map(|entry| (entry.shape(), entry)).map(|(shape, entry)| (entry, shape)).collect();
        Self {
            offsets: ledger_offset + header.start.first_entry..ledger_offset + header.end_entry(),
            first: Position { ledger: header.start.ledger, entry: header.start.first_entry },
            bytes: PAGE_OVERHEAD_BYTES + block.bytes().len() + size_of_val(entries.as_slice()),
            entries,
        }
    }

    pub(crate) fn damaged(offsets: Range<Offset>, first: Position) -> Self {
        Self { offsets, first, entries: Vec::new(), bytes: PAGE_OVERHEAD_BYTES }
    }

    /// The offset must be one of the page's.
    pub(crate) fn get(&self, offset: Offset) -> (Position, Option<&Entry>) {
        let index = offset - self.offsets.start;
        (self.first.advanced(index), self.entries.get(index as usize).map(|(entry, _)| entry))
    }

    pub(crate) fn shape(&self, offset: Offset) -> Shape {
        self.entries.get((offset - self.offsets.start) as usize).map_or(Shape::Single, |(_, shape)| *shape)
    }

    /// Copies out the entry at `from`, and as many after it as fit.
    pub(crate) fn narrowed(&self, from: Offset, bytes_max: usize) -> Self {
        let (mut entries, mut bytes) = (Vec::new(), PAGE_OVERHEAD_BYTES);
        for (entry, shape) in self.entries.iter().skip((from - self.offsets.start) as usize) {
            bytes += size_of::<(Entry, Shape)>() + entry.bytes().len();
            entries.push((entry.detached(), *shape));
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
    pages: BTreeMap<Offset, Arc<Page>>,
    bytes: usize,
}

impl Buffer {
    pub(crate) fn new(budget: &Arc<BufferBudget>) -> Self {
        budget.buffers.fetch_add(1, Relaxed);
        Self { budget: budget.clone(), pages: BTreeMap::new(), bytes: 0 }
    }

    pub(crate) fn capacity(&self) -> usize {
        (self.budget.bytes / self.budget.buffers.load(Relaxed).max(1)).clamp(BUFFER_BYTES_MIN, BUFFER_BYTES_MAX)
    }

    pub(crate) fn has_room(&self, bytes: usize) -> bool {
        self.bytes + bytes <= self.capacity()
    }

    pub(crate) fn find(&self, offset: Offset) -> Option<&Arc<Page>> {
        let (_, page) = self.pages.range(..=offset).next_back()?;
        page.offsets.contains(&offset).then_some(page)
    }

    /// Adds pages that dispatch is waiting for, at the cost of all others if there is no room.
    pub(crate) fn add(&mut self, pages: &[Arc<Page>]) {
        if !self.has_room(pages.iter().map(|page| page.bytes).sum()) {
            self.drop_before(Offset::MAX);
        }
        for page in pages {
            // A shorter page that started within this one would hide the rest of it.
            for (_, hidden) in self.pages.extract_if(page.offsets.clone(), |_, _| true) {
                self.bytes -= hidden.bytes;
            }
            self.bytes += page.bytes;
            self.pages.insert(page.offsets.start, page.clone());
        }
    }

    pub(crate) fn drop_before(&mut self, offset: Offset) {
        while let Some(oldest) = self.pages.first_entry().filter(|oldest| oldest.get().offsets.end <= offset) {
            self.bytes -= oldest.remove().bytes;
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.budget.buffers.fetch_sub(1, Relaxed);
    }
}
