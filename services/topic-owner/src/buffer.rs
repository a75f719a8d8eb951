//! The entries that a subscription has in memory.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use geminga_protocol::{Block, Entry, Position, Shape, Timestamp};
use geminga_sharing::{Loan, Stake};

use crate::Offset;

const BUFFER_BYTES_MIN: usize = 16 << 10;
pub(crate) const BUFFER_BYTES_MAX: usize = 8 << 20;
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
    /// If not, every entry is for every subscription.
    pub(crate) may_name_recipients: bool,
    /// When its entries were stored, if they come from a block.
    pub(crate) time: Option<Timestamp>,
}

impl Page {
    /// `ledger_offset` is the offset of the ledger's entry zero.
    pub(crate) fn of_block(block: &Block, ledger_offset: Offset) -> Self {
        let start = block.header().start;
        let first = Position { ledger: start.ledger, entry: start.first_entry };
        let page = Self::of_entries(block.entries(), block.bytes().len(), first, ledger_offset + start.first_entry);
        Self { time: Some(start.time), ..page }
    }

    pub(crate) fn of_entries(
        entries: impl Iterator<Item = Entry>,
        bytes: usize,
        first: Position,
        offset: Offset,
    ) -> Self {
        let mut may_name_recipients = false;
        let with_shape = |entry: Entry| {
            let outline = entry.outline();
            may_name_recipients |= outline.only_for.is_some();
            let shape = entry.shape_by(&outline);
            (entry, shape)
        };
        let entries: Vec<_> = entries.map(with_shape).collect();
        let bytes = PAGE_OVERHEAD_BYTES + bytes + size_of_val(entries.as_slice());
        Self { offsets: offset..offset + entries.len() as u64, first, entries, bytes, may_name_recipients, time: None }
    }

    pub(crate) fn damaged(offsets: Range<Offset>, first: Position) -> Self {
        Self { offsets, first, entries: Vec::new(), bytes: PAGE_OVERHEAD_BYTES, may_name_recipients: false, time: None }
    }

    /// The offset must be one of the page's.
    pub(crate) fn get(&self, offset: Offset) -> (Position, Option<&Entry>) {
        let index = offset - self.offsets.start;
        (self.first.advanced(index), self.entries.get(index as usize).map(|(entry, _)| entry))
    }

    pub(crate) fn shape(&self, offset: Offset) -> Shape {
        self.entries.get((offset - self.offsets.start) as usize).map_or(Shape::Single, |(_, shape)| *shape)
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (Offset, &Entry, Shape)> {
        self.offsets.clone().zip(&self.entries).map(|(offset, (entry, shape))| (offset, entry, *shape))
    }

    /// A copy in which other entries stand at some offsets.
    pub(crate) fn replacing(&self, others: Vec<(Offset, Entry)>) -> Self {
        let mut page = Self { offsets: self.offsets.clone(), entries: self.entries.clone(), ..*self };
        for (offset, entry) in others {
            page.bytes += entry.bytes().len();
            page.entries[(offset - self.offsets.start) as usize] = (entry.clone(), entry.shape());
        }
        page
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
        Self { offsets: from..from + entries.len() as u64, first: self.get(from).0, entries, bytes, ..*self }
    }
}

/// A tenant's buffers have equal parts of its share.
pub(crate) fn capacity_of(buffers: &Stake) -> usize {
    buffers.bytes_for_each().clamp(BUFFER_BYTES_MIN, BUFFER_BYTES_MAX)
}

#[derive(Debug)]
pub(crate) struct Buffer {
    part: Loan,
    /// By first offset.
    pages: BTreeMap<Offset, Arc<Page>>,
    bytes: usize,
}

impl Buffer {
    pub(crate) fn new(buffers: &Stake) -> Self {
        Self { part: buffers.lend(1), pages: BTreeMap::new(), bytes: 0 }
    }

    pub(crate) fn capacity(&self) -> usize {
        capacity_of(self.part.stake())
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
        self.keep(pages);
    }

    /// Adds pages, however full it is.
    pub(crate) fn keep(&mut self, pages: &[Arc<Page>]) {
        for page in pages {
            // A shorter page that started within this one would hide the rest of it.
            for (_, hidden) in self.pages.extract_if(page.offsets.clone(), |_, _| true) {
                self.bytes -= hidden.bytes;
            }
            self.bytes += page.bytes;
            self.pages.insert(page.offsets.start, page.clone());
        }
    }

    /// Gives up the oldest page if it holds more than this, unless that is the only one.
    pub(crate) fn pop_excess(&mut self, bytes_max: usize) -> Option<Arc<Page>> {
        let (_, oldest) = (self.bytes > bytes_max && self.pages.len() > 1).then(|| self.pages.pop_first())??;
        self.bytes -= oldest.bytes;
        Some(oldest)
    }

    pub(crate) fn drop_before(&mut self, offset: Offset) {
        while let Some(oldest) = self.pages.first_entry().filter(|oldest| oldest.get().offsets.end <= offset) {
            self.bytes -= oldest.remove().bytes;
        }
    }
}
