//! Appends groups to the journal.

use std::{io, sync::Arc};

use super::{Group, Spares};
use crate::{
    disk::{Access, AlignedBuffer, Disk, DiskFile, PAGE},
    files::FileId,
    records::{JournalPosition, Located},
};

/// A sync is more than twice as fast over pages that were written before, as the file's metadata does not change.
/// So while groups are small, one writes this many zeros behind itself, for those that follow.
const ZEROS_AHEAD: usize = 1 << 20;
/// For larger ones, writing each page twice would cost more than it saves.
const SMALL_GROUP: usize = 16 << 10;
const STEPS_PER_SEGMENT: u64 = 8;
const BUFFER_KEPT_MAX: usize = 8 << 20;

pub(crate) struct Journal {
    disk: Arc<dyn Disk>,
    salt: u64,
    segment_bytes: u64,
    position: JournalPosition,
    /// Opened when there is something to write.
    segment: Option<Segment>,
    buffer: AlignedBuffer,
    /// A moving average.
    group_bytes: usize,
}

struct Segment {
    file: Arc<dyn DiskFile>,
    reserved_to: u64,
    written_to: u64,
}

impl Journal {
    /// `position` is the start of a segment.
    pub(crate) fn new(disk: Arc<dyn Disk>, salt: u64, segment_bytes: u64, position: JournalPosition) -> Self {
        Self { disk, salt, segment_bytes, position, segment: None, buffer: AlignedBuffer::default(), group_bytes: 0 }
    }

    pub(crate) fn position(&self) -> JournalPosition {
        self.position
    }

    pub(crate) fn end_segment(&mut self) {
        if self.position.offset > 0 {
            self.segment = None;
            self.position = self.position.in_next_segment();
        }
    }

    /// Makes room for the group, and says whether that took disk space. A failure leaves the journal usable.
    pub(crate) fn reserve(&mut self, group: &Group, spares: &Spares, thrifty: bool) -> io::Result<bool> {
        let size = group.header(0).padded_size() as u64;
        if self.position.offset + size > self.segment_bytes {
            self.end_segment();
        }
        let segment = match &mut self.segment {
            Some(segment) => segment,
            None => {
                let name = FileId::Journal(self.position.segment).to_string();
                let file = if spares.take(&*self.disk, &name)? {
                    self.disk.open(&name, Access::Direct)?
                } else {
                    self.disk.create(&name, Access::Direct)?
                };
                self.disk.sync()?;
                let size = file.size()?;
                self.segment.insert(Segment { file, reserved_to: size, written_to: size })
            }
        };
        let end = self.position.offset + size;
        if end <= segment.reserved_to {
            return Ok(false);
        }
        let step = if thrifty { PAGE as u64 } else { self.segment_bytes / STEPS_PER_SEGMENT };
        let reserved_to = end.next_multiple_of(step);
        segment.file.extend(segment.reserved_to, reserved_to)?;
        segment.reserved_to = reserved_to;
        Ok(true)
    }

    /// Writes and syncs a group that has room. After a failure nothing is known of it, and the journal must not be
    /// used again.
    pub(crate) fn write(&mut self, group: &Group) -> io::Result<impl Iterator<Item = Located>> {
        let segment = self.segment.as_mut().ok_or_else(|| io::Error::other("no room was reserved"))?;
        let JournalPosition { segment: number, offset, sequence } = self.position;
        let header = group.header(sequence);
        let size = header.padded_size();
        self.group_bytes = (7 * self.group_bytes + size) / 8;
        let zeros_ahead = size.max(self.group_bytes) <= SMALL_GROUP && offset + size as u64 > segment.written_to;
        let length = if zeros_ahead { ZEROS_AHEAD.min((segment.reserved_to - offset) as usize) } else { size };

        let buffer = self.buffer.slice(length);
        group.encode(self.salt ^ number, header, buffer);
        segment.file.write_at(offset, buffer)?;
        segment.file.sync()?;

        segment.written_to = segment.written_to.max(offset + length as u64);
        self.position = JournalPosition { segment: number, offset: offset + size as u64, sequence: sequence + 1 };
        if self.buffer.size() > BUFFER_KEPT_MAX {
            self.buffer = AlignedBuffer::default();
        }
        let mut next = offset + header.blocks_start() as u64;
        Ok(group.blocks.iter().map(move |block| {
            let located = Located { header: *block.header(), file: FileId::Journal(number), offset: next };
            next += located.size();
            located
        }))
    }
}
