//! Reads back what the journal holds after the last checkpoint, and tells a torn tail from damage.
//!
//! A group is written only after the one before it was synced. So:
//!
//! | Found                                        | Means         | Action                                      |
//! |----------------------------------------------|---------------|---------------------------------------------|
//! | a faulty group, and none after it            | never synced  | cut it off                                  |
//! | a block's body is faulty, and a group after  | damage        | index it; reading it reports the damage     |
//! | a header or marks are faulty, a group after  | unknown loss  | refuse to start, unless the operator agrees |
//! | a gap in the sequence, or a missing file     | unknown loss  | the same                                    |

use std::sync::Arc;

use bytes::Bytes;
use geminga_protocol::{Block, BlockHeader, LedgerId};

use super::group::GroupHeader;
use crate::{
    StoreError,
    disk::{Access, Disk, DiskFile, PAGE, read_range},
    files::FileId,
    records::{Changes, JournalPosition, Located, Marks},
};

const WINDOW_BYTES: usize = 1 << 20;

/// The result reaches to the start of a segment that does not exist yet.
pub(crate) fn replay(
    disk: &dyn Disk,
    salt: u64,
    checkpoint: JournalPosition,
    accept_damage: bool,
) -> Result<Changes, StoreError> {
    let mut replay = Replay { changes: Changes::starting_at(checkpoint), last: None, accept_damage };
    let files = FileId::list(disk)?;
    if checkpoint.offset > 0 && !files.contains(&FileId::Journal(checkpoint.segment)) {
        replay.lost(FileId::Journal(checkpoint.segment), 0)?;
    }
    let mut last_segment = checkpoint.segment;
    for id in files {
        let FileId::Journal(number) = id else { continue };
        if number < checkpoint.segment {
            continue;
        }
        last_segment = number;
        let file = disk.open(&id.to_string(), Access::Direct)?;
        // What is read here will be relied on, so it must be on the disk and not merely in the cache.
        file.sync()?;
        file.forget_cached()?;
        let size = file.size()?;
        let mut window = Window { file, start: 0, bytes: Bytes::new() };
        let mut offset = if number == checkpoint.segment { checkpoint.offset } else { 0 };
        while offset < size {
            let Some(header) = GroupHeader::decode(&window.read(offset, PAGE)?, salt ^ number)? else {
                offset += PAGE as u64;
                continue;
            };
            let length = header.blocks_end().min((size - offset) as usize);
            replay.found(parse(header, &window.read(offset, length)?, id, offset))?;
            offset += header.padded_size() as u64;
        }
    }
    match replay.last.take() {
        Some(group) if group.fault.is_none() => replay.keep(group)?,
        Some(torn) => tracing::warn!(file = %torn.file, offset = torn.offset, "cut a torn write off the journal"),
        None => {}
    }
    replay.changes.reach = JournalPosition { segment: last_segment, ..replay.changes.reach }.in_next_segment();
    Ok(replay.changes)
}

struct Replay {
    changes: Changes,
    /// Not known to have been synced until another is found.
    last: Option<FoundGroup>,
    accept_damage: bool,
}

impl Replay {
    fn found(&mut self, group: FoundGroup) -> Result<(), StoreError> {
        if let Some(synced) = self.last.take() {
            self.keep(synced)?;
        }
        if group.sequence != self.changes.reach.sequence {
            self.lost(group.file, group.offset)?;
        }
        self.last = Some(group);
        Ok(())
    }

    fn keep(&mut self, group: FoundGroup) -> Result<(), StoreError> {
        match group.fault {
            Some(Fault::Structure) => self.lost(group.file, group.offset)?,
            Some(Fault::Body) => tracing::error!(file = %group.file, offset = group.offset, "a block is damaged"),
            None => {}
        }
        group.marks.into_iter().for_each(|(ledger, marks)| self.changes.add_marks(ledger, marks));
        group.blocks.into_iter().for_each(|block| self.changes.add_block(block));
        self.changes.reach.sequence = group.sequence.wrapping_add(1);
        Ok(())
    }

    fn lost(&self, file: FileId, offset: u64) -> Result<(), StoreError> {
        if !self.accept_damage {
            return Err(StoreError::JournalDamaged { file: file.to_string(), offset });
        }
        tracing::error!(%file, offset, "going on without a damaged part of the journal, as asked");
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Body,
    Structure,
}

struct FoundGroup {
    sequence: u64,
    file: FileId,
    offset: u64,
    marks: Vec<(LedgerId, Marks)>,
    blocks: Vec<Located>,
    fault: Option<Fault>,
}

fn parse(header: GroupHeader, bytes: &Bytes, file: FileId, offset: u64) -> FoundGroup {
    let marks = header.decode_marks(bytes);
    let mut fault = marks.is_none().then_some(Fault::Structure);
    let mut blocks = Vec::new();
    let mut next = header.blocks_start();
    while next < header.blocks_end() {
        let Some(Ok(block)) = bytes.get(next..).map(BlockHeader::decode) else {
            fault = Some(Fault::Structure);
            break;
        };
        if Block::decode(bytes.slice(next..)).is_err() {
            fault = fault.max(Some(Fault::Body));
        }
        blocks.push(Located { header: block, file, offset: offset + next as u64 });
        next += block.block_bytes();
    }
    if next >= header.blocks_end() && !header.was_written_with(bytes, blocks.iter().map(|block| &block.header)) {
        (fault, blocks) = (Some(Fault::Structure), Vec::new());
    }
    FoundGroup { sequence: header.sequence, file, offset, marks: marks.unwrap_or_default(), blocks, fault }
}

/// Reads a file front to back in large pieces.
struct Window {
    file: Arc<dyn DiskFile>,
    start: u64,
    bytes: Bytes,
}

impl Window {
    fn read(&mut self, offset: u64, length: usize) -> std::io::Result<Bytes> {
        if offset + length as u64 > self.start + self.bytes.len() as u64 {
            self.bytes = read_range(&*self.file, offset, length.max(WINDOW_BYTES))?;
            self.start = offset;
        }
        let from = (offset - self.start) as usize;
        Ok(self.bytes.slice(from..(from + length).min(self.bytes.len())))
    }
}

#[cfg(test)]
mod tests {
    use geminga_protocol::crc32c;

    use crate::{disk::PAGE, journal::replay_segment};

    /// A page with the stamp 0 and right checksums.
    fn group(sequence: u64, mark_count: u32, block_bytes: u32) -> Vec<u8> {
        let fields = [
            &[0; 8][..],
            &1u32.to_le_bytes(),
            &sequence.to_le_bytes(),
            &mark_count.to_le_bytes(),
            &block_bytes.to_le_bytes(),
        ];
        let mut page = fields.concat();
        page.extend(crc32c(&page).to_le_bytes());
        page.resize(PAGE, 0);
        page
    }

    #[test]
    fn a_group_that_claims_more_than_its_file_holds_is_cut_off_unread() {
        assert_eq!(replay_segment(&group(0, u32::MAX, u32::MAX)).unwrap(), 0);
    }

    #[test]
    fn the_last_sequence_number_overflows_nothing() {
        assert_eq!(replay_segment(&group(u64::MAX, 0, 0)).unwrap(), 0);
    }
}
