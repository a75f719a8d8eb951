//! The journal: numbered segment files that hold groups, each written and synced as a whole.

mod group;
mod replay;
mod spares;
mod writer;

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use geminga_protocol::{Block, BlockStart, EntryRun, LedgerId, Timestamp};
pub(crate) use group::Group;
pub(crate) use replay::replay;
pub(crate) use spares::Spares;
pub(crate) use writer::Journal;

use crate::{disk::Disk, records::JournalPosition};

/// Times `count` journal writes of one entry of `entry_bytes`, each with its sync, in an empty scratch folder.
pub fn measure_sync(scratch: Arc<dyn Disk>, entry_bytes: usize, count: usize) -> io::Result<Vec<Duration>> {
    let start =
        BlockStart { ledger: LedgerId(0), first_entry: 0, confirmed_entries: 0, bytes_before: 0, time: Timestamp(0) };
    let block = Block::cut(start, &[EntryRun::opaque(&vec![1; entry_bytes])], &[]);
    let group = Group { marks: Vec::new(), blocks: vec![block] };
    let mut journal = Journal::new(scratch, 0, crate::space::SEGMENT_BYTES_MAX, JournalPosition::default());
    let write = |_| {
        let began = Instant::now();
        journal.reserve(&group, &Spares::default(), false)?;
        drop(journal.write(&group)?);
        Ok(began.elapsed())
    };
    (0..count).map(write).collect()
}

/// Recovers from a journal of one segment, whose groups are stamped 0. Answers with how many blocks it has.
#[cfg(any(test, feature = "simulation"))]
pub fn replay_segment(segment: &[u8]) -> Result<usize, crate::StoreError> {
    let disk = crate::SimulatedDisk::new(u64::MAX);
    disk.create(&crate::files::FileId::Journal(0).to_string(), crate::disk::Access::Cached)?.write_at(0, segment)?;
    Ok(replay(&disk, 0, JournalPosition::default(), true)?.blocks.len())
}
