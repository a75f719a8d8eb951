//! What a store knows of blocks and ledgers, and the part of it that the index does not hold yet.

use std::collections::{BTreeMap, HashMap};

use geminga_protocol::{BlockHeader, LedgerId};

use crate::files::FileId;

/// A ledger, and the entry after a block's last.
pub(crate) type BlockKey = (u64, u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Located {
    pub(crate) header: BlockHeader,
    pub(crate) file: FileId,
    pub(crate) offset: u64,
}

impl Located {
    pub(crate) fn key(&self) -> BlockKey {
        (self.header.start.ledger.0, self.header.end_entry())
    }

    pub(crate) fn size(&self) -> u64 {
        self.header.block_bytes() as u64
    }
}

/// What has been decided about a ledger. Marks only ever rise, so they merge in any order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    pub(crate) fenced: bool,
    /// Blocks that end at or before this entry are gone.
    pub(crate) trimmed_to: u64,
}

impl Marks {
    pub(crate) const FENCED: Self = Self { fenced: true, trimmed_to: 0 };
    pub(crate) const DELETED: Self = Self { fenced: true, trimmed_to: u64::MAX };

    #[must_use]
    pub(crate) fn merged(self, other: Self) -> Self {
        Self { fenced: self.fenced || other.fenced, trimmed_to: self.trimmed_to.max(other.trimmed_to) }
    }
}

/// Where the next group of the journal goes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct JournalPosition {
    pub(crate) segment: u64,
    pub(crate) offset: u64,
    pub(crate) sequence: u64,
}

impl JournalPosition {
    #[must_use]
    pub(crate) fn in_next_segment(self) -> Self {
        Self { segment: self.segment + 1, offset: 0, sequence: self.sequence }
    }
}

/// Synced changes since some checkpoint.
#[derive(Debug, Default)]
pub(crate) struct Changes {
    pub(crate) blocks: BTreeMap<BlockKey, Located>,
    pub(crate) marks: HashMap<LedgerId, Marks>,
    pub(crate) reach: JournalPosition,
}

impl Changes {
    pub(crate) fn starting_at(reach: JournalPosition) -> Self {
        Self { reach, ..Self::default() }
    }

    pub(crate) fn add_block(&mut self, block: Located) {
        self.blocks.insert(block.key(), block);
    }

    pub(crate) fn add_marks(&mut self, ledger: LedgerId, marks: Marks) {
        let known = self.marks.entry(ledger).or_default();
        *known = known.merged(marks);
    }

    pub(crate) fn marks_of(&self, ledger: LedgerId) -> Marks {
        self.marks.get(&ledger).copied().unwrap_or_default()
    }
}
