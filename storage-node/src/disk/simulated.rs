//! A disk in memory that loses power, fills up, fails a sync and rots on request.

use std::{collections::BTreeMap, io, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use rand::{Rng, RngExt};

use super::{Access, Capacity, Disk, DiskFile, PAGE};

/// The unit that a disk writes whole or not at all.
const SECTOR: usize = 512;

#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<Machine>>);

#[derive(Default)]
struct Machine {
    files: Vec<Contents>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    total: u64,
    taken_by_others: u64,
    /// The power goes when this many more changes have been made.
    changes_left: Option<u64>,
    failing_sync_prefix: Option<String>,
}

#[derive(Default)]
struct Contents {
    cached: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<std::ops::Range<usize>>,
}

impl SimulatedDisk {
    pub fn new(total: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine { total, ..Machine::default() })))
    }

    /// Makes every operation fail once this many more changes have been made, the last of them unsynced.
    pub fn lose_power_after(&self, changes: u64) {
        self.0.lock().changes_left = Some(changes);
    }

    pub fn has_power(&self) -> bool {
        self.0.lock().changes_left != Some(0)
    }

    /// Cuts the power, and returns the disk as it is found afterwards: each unsynced sector, size and name is either
    /// there or not.
    #[must_use]
    pub fn after_power_cut(&self, random: &mut impl Rng) -> Self {
        let mut old = self.0.lock();
        old.changes_left = Some(0);
        let mut new = Machine { total: old.total, taken_by_others: old.taken_by_others, ..Machine::default() };
        let survival = [0.0, 0.5, 0.95, 1.0][random.random_range(0..4)];
        for (name, &file) in if random.random() { &old.names } else { &old.synced_names } {
            let Contents { cached, synced, unsynced } = &old.files[file];
            let mut found = synced.clone();
            if random.random_bool(survival) {
                found.resize(cached.len(), 0);
            }
            for sector in unsynced.iter().flat_map(|range| range.start / SECTOR..range.end.div_ceil(SECTOR)) {
                let range = sector * SECTOR..((sector + 1) * SECTOR).min(found.len()).min(cached.len());
                if !range.is_empty() && random.random_bool(survival) {
                    found[range.clone()].copy_from_slice(&cached[range]);
                }
            }
            new.names.insert(name.clone(), new.files.len());
            new.files.push(Contents { cached: found.clone(), synced: found, unsynced: Vec::new() });
        }
        new.synced_names = new.names.clone();
        Self(Arc::new(Mutex::new(new)))
    }

    /// Fails the next sync of a file whose name starts so. As on Linux, its writes then stay readable but are never
    /// written, and the sync after it succeeds.
    pub fn fail_next_sync(&self, prefix: &str) {
        self.0.lock().failing_sync_prefix = Some(prefix.to_owned());
    }

    /// Lets another program take all the space that is free.
    pub fn fill(&self) {
        let mut machine = self.0.lock();
        machine.taken_by_others += machine.free();
    }

    pub fn used(&self) -> u64 {
        self.0.lock().used()
    }

    /// Flips a bit `distance` bytes from wherever `text` is stored, and returns how many places that was.
    pub fn damage_near(&self, text: &[u8], distance: isize) -> usize {
        let machine = &mut *self.0.lock();
        let mut places = 0;
        for &file in machine.names.values() {
            let contents = &mut machine.files[file];
            if let Some(found) = contents.synced.windows(text.len()).position(|window| window == text) {
                contents.synced[found.saturating_add_signed(distance)] ^= 1;
                contents.cached[found.saturating_add_signed(distance)] ^= 1;
                places += 1;
            }
        }
        places
    }

    fn powered(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.0.lock();
        if machine.changes_left == Some(0) { Err(io::Error::other("the power is off")) } else { Ok(machine) }
    }

    fn changing(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.powered()?;
        machine.changes_left = machine.changes_left.map(|left| left - 1);
        Ok(machine)
    }

    fn handle(&self, file: usize, name: &str, access: Access) -> Arc<dyn DiskFile> {
        Arc::new(SimulatedFile { disk: self.clone(), file, name: name.to_owned(), access })
    }
}

impl Machine {
    fn used(&self) -> u64 {
        self.names.values().map(|&file| self.files[file].cached.len() as u64).sum()
    }

    fn free(&self) -> u64 {
        self.total.saturating_sub(self.used() + self.taken_by_others)
    }

    fn resize(&mut self, file: usize, size: usize) -> io::Result<()> {
        if size.saturating_sub(self.files[file].cached.len()) as u64 > self.free() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let contents = &mut self.files[file];
        if size < contents.cached.len() {
            contents.unsynced.push(size..contents.cached.len());
            contents.cached.truncate(size);
        }
        grow(&mut contents.cached, size);
        Ok(())
    }
}

/// `Vec::resize` goes byte by byte in a debug build.
fn grow(bytes: &mut Vec<u8>, size: usize) {
    bytes.extend_from_slice(&vec![0; size.saturating_sub(bytes.len())]);
}

impl Disk for SimulatedDisk {
    fn create(&self, name: &str, access: Access) -> io::Result<Arc<dyn DiskFile>> {
        let mut machine = self.changing()?;
        let file = machine.files.len();
        machine.files.push(Contents::default());
        machine.names.insert(name.to_owned(), file);
        Ok(self.handle(file, name, access))
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Arc<dyn DiskFile>> {
        let file = *self.powered()?.names.get(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(self.handle(file, name, access))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut machine = self.changing()?;
        let file = machine.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        machine.names.insert(to.to_owned(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.changing()?.names.remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.powered()?.names.keys().cloned().collect())
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.changing()?;
        machine.synced_names = machine.names.clone();
        Ok(())
    }

    fn capacity(&self) -> io::Result<Capacity> {
        let machine = self.powered()?;
        Ok(Capacity { total: machine.total, free: machine.free() })
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    file: usize,
    name: String,
    access: Access,
}

impl SimulatedFile {
    fn check_aligned(&self, offset: u64, buffer: &[u8]) -> io::Result<()> {
        let aligned = (offset as usize | buffer.len() | buffer.as_ptr().addr()).is_multiple_of(PAGE);
        if aligned || self.access == Access::Cached { Ok(()) } else { Err(io::ErrorKind::InvalidInput.into()) }
    }
}

impl DiskFile for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.powered()?.files[self.file].cached.len() as u64)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.disk.changing()?.resize(self.file, size as usize)
    }

    fn extend(&self, _from: u64, size: u64) -> io::Result<()> {
        self.resize(size)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.check_aligned(offset, buffer)?;
        let machine = self.disk.powered()?;
        let rest = machine.files[self.file].cached.get(offset as usize..).unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        Ok(length)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.check_aligned(offset, bytes)?;
        let mut machine = self.disk.changing()?;
        let range = offset as usize..offset as usize + bytes.len();
        let size = range.end.max(machine.files[self.file].cached.len());
        machine.resize(self.file, size)?;
        let contents = &mut machine.files[self.file];
        contents.cached[range.clone()].copy_from_slice(bytes);
        contents.unsynced.push(range);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.disk.changing()?;
        let fails = machine.failing_sync_prefix.take_if(|prefix| self.name.starts_with(&*prefix)).is_some();
        let Contents { cached, synced, unsynced } = &mut machine.files[self.file];
        let written = std::mem::take(unsynced);
        if fails {
            return Err(io::Error::other("input/output error"));
        }
        synced.truncate(cached.len());
        grow(synced, cached.len());
        for range in written {
            let range = range.start.min(cached.len())..range.end.min(cached.len());
            synced[range.clone()].copy_from_slice(&cached[range]);
        }
        Ok(())
    }

    fn forget_cached(&self) -> io::Result<()> {
        let mut machine = self.disk.powered()?;
        let contents = &mut machine.files[self.file];
        if contents.unsynced.is_empty() && contents.cached.len() == contents.synced.len() {
            contents.cached.copy_from_slice(&contents.synced);
        }
        Ok(())
    }
}
