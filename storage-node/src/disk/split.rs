//! Two folders as one disk: the journal in one, and all else in the other.

use std::{io, sync::Arc};

use super::{Access, Capacity, Disk, DiskFile, folder::Folder};

pub struct SplitFolder {
    pub journal: Folder,
    pub data: Folder,
}

impl SplitFolder {
    fn folder_of(&self, name: &str) -> &Folder {
        if name.starts_with("journal") { &self.journal } else { &self.data }
    }
}

impl Disk for SplitFolder {
    fn create(&self, name: &str, access: Access) -> io::Result<Arc<dyn DiskFile>> {
        self.folder_of(name).create(name, access)
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Arc<dyn DiskFile>> {
        self.folder_of(name).open(name, access)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.folder_of(from).rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.folder_of(name).remove(name)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok([self.journal.list()?, self.data.list()?].concat())
    }

    fn sync(&self) -> io::Result<()> {
        self.journal.sync().and_then(|()| self.data.sync())
    }

    /// Of the one that fills first.
    fn capacity(&self) -> io::Result<Capacity> {
        Ok(std::cmp::min_by_key(self.journal.capacity()?, self.data.capacity()?, |capacity| capacity.free))
    }

    fn capacity_apart_from_journal(&self) -> io::Result<Option<Capacity>> {
        self.data.capacity().map(Some)
    }
}
