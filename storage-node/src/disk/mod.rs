//! The few file operations that a store needs, so that tests can put a simulated disk under it.

pub(crate) mod folder;
#[cfg(any(test, feature = "simulation"))]
pub(crate) mod simulated;
pub(crate) mod split;

use std::{io, ops::RangeInclusive, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;

/// Direct I/O moves whole pages, to and from aligned memory.
pub(crate) const PAGE: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Around the page cache where the file system allows it. Offsets, lengths and buffers are page-aligned.
    Direct,
    Cached,
}

#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    pub total: u64,
    pub free: u64,
}

/// A folder of files. Creating, renaming and removing are durable only after [`Disk::sync`].
pub trait Disk: Send + Sync {
    /// Empties the file if it exists.
    fn create(&self, name: &str, access: Access) -> io::Result<Arc<dyn DiskFile>>;
    fn open(&self, name: &str, access: Access) -> io::Result<Arc<dyn DiskFile>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn list(&self) -> io::Result<Vec<String>>;
    fn sync(&self) -> io::Result<()>;
    fn capacity(&self) -> io::Result<Capacity>;

    /// `None` unless the journal has a disk of its own.
    fn capacity_apart_from_journal(&self) -> io::Result<Option<Capacity>> {
        Ok(None)
    }
}

pub trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn resize(&self, size: u64) -> io::Result<()>;
    /// Grows the file by zeros whose space is reserved, so that writing over them cannot find the disk full.
    fn extend(&self, from: u64, size: u64) -> io::Result<()>;
    /// Fills less than the buffer only at the end of the file.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Makes later reads come from the disk. After a failed sync the cache may hold what the disk does not.
    fn forget_cached(&self) -> io::Result<()>;
}

pub(crate) fn is_full(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

/// Memory for direct I/O. A plain vector with a page to spare needs no `unsafe`.
#[derive(Default)]
pub(crate) struct AlignedBuffer(Vec<u8>);

impl AlignedBuffer {
    /// The contents are whatever the last user left, or zeros if the buffer had to grow.
    pub(crate) fn slice(&mut self, length: usize) -> &mut [u8] {
        if self.0.len() < length + PAGE {
            self.0 = vec![0; length + PAGE];
        }
        let start = self.start();
        &mut self.0[start..start + length]
    }

    pub(crate) fn size(&self) -> usize {
        self.0.len()
    }

    fn start(&self) -> usize {
        self.0.as_ptr().addr().wrapping_neg() % PAGE
    }
}

/// Buffers of large reads that are done with. A new one must be cleared, and its pages found, which costs as much as the
/// checksums do.
static SPENT_BUFFERS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
const SPENT_BUFFERS_MAX: usize = 4;
const REUSED_BYTES: RangeInclusive<usize> = 256 << 10..=2 << 20;

struct ReadBuffer(AlignedBuffer);

impl ReadBuffer {
    /// Memory is accounted for by what was read, so it takes none that is much larger.
    fn of(length: usize) -> Self {
        let fits = |spent: &mut Vec<u8>| (length + PAGE..=length + length / 4).contains(&spent.len());
        Self(AlignedBuffer(SPENT_BUFFERS.lock().extract_if(.., fits).next().unwrap_or_default()))
    }
}

impl AsRef<[u8]> for ReadBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.0.0
    }
}

impl Drop for ReadBuffer {
    fn drop(&mut self) {
        if REUSED_BYTES.contains(&self.0.size()) {
            let mut spent = SPENT_BUFFERS.lock();
            spent.insert(0, std::mem::take(&mut self.0.0));
            spent.truncate(SPENT_BUFFERS_MAX);
        }
    }
}

/// Reads any range of a direct file. The result is shorter where the file ends.
pub(crate) fn read_range(file: &dyn DiskFile, offset: u64, length: usize) -> io::Result<Bytes> {
    let lead = offset as usize % PAGE;
    let padded = (lead + length).next_multiple_of(PAGE);
    let mut buffer = ReadBuffer::of(padded);
    let filled = file.read_at(offset - lead as u64, buffer.0.slice(padded))?;
    let start = buffer.0.start();
    Ok(Bytes::from_owner(buffer).slice(start + lead.min(filled)..start + (lead + length).min(filled)))
}
