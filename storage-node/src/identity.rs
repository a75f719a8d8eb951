//! The file that says whose data a folder holds. It is written last, so it also says that the store is complete.

use std::io;

use bytes::{Buf, BufMut};
use geminga_protocol::{NodeId, crc32c};

use crate::{
    StoreError,
    disk::{Access, Disk},
};

const NAME: &str = "identity";
const DRAFT_NAME: &str = "identity.new";
/// Goes wherever the journal does, so that a journal on a disk of its own cannot be lost unnoticed.
const JOURNAL_NAME: &str = "journal.identity";
const MAGIC: u32 = u32::from_le_bytes(*b"GMGS");
/// Covers the folder's layout, the index and the ledger files.
const VERSION: u32 = 1;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Identity {
    pub(crate) node: NodeId,
    pub(crate) catalogue: u64,
    /// A secret in every journal group's header, so that no payload can pass for one.
    pub(crate) salt: u64,
}

impl Identity {
    pub(crate) fn generate(catalogue: u64) -> Self {
        Self { node: NodeId(rand::random::<u64>() >> 1), catalogue, salt: rand::random() }
    }

    pub(crate) fn read(disk: &dyn Disk) -> Result<Option<Self>, StoreError> {
        let mut bytes = [0; 256];
        let length = match disk.open(NAME, Access::Cached) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?.read_at(0, &mut bytes)?,
        };
        let damaged = || StoreError::Unreadable(NAME);
        let (mut fields, checksum) = bytes[..length].split_last_chunk().ok_or_else(damaged)?;
        if crc32c(fields) != u32::from_le_bytes(*checksum) || fields.try_get_u32_le() != Ok(MAGIC) {
            return Err(damaged());
        }
        let found = fields.try_get_u32_le().map_err(|_| damaged())?;
        if found != VERSION {
            return Err(StoreError::Version { what: "storage folder", found, known: VERSION });
        }
        let mut field = || fields.try_get_u64_le().map_err(|_| damaged());
        let identity = Self { node: NodeId(field()?), catalogue: field()?, salt: field()? };
        let mut journals = [0; 8];
        match disk.open(JOURNAL_NAME, Access::Cached).and_then(|file| file.read_at(0, &mut journals)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ if journals == identity.node.0.to_le_bytes() => Ok(Some(identity)),
            _ => Err(StoreError::OtherJournal),
        }
    }

    pub(crate) fn write(&self, disk: &dyn Disk) -> io::Result<()> {
        let mut bytes = Vec::new();
        bytes.put_u32_le(MAGIC);
        bytes.put_u32_le(VERSION);
        for field in [self.node.0, self.catalogue, self.salt] {
            bytes.put_u64_le(field);
        }
        bytes.put_u32_le(crc32c(&bytes));
        for (name, contents) in [(JOURNAL_NAME, &self.node.0.to_le_bytes()[..]), (DRAFT_NAME, &bytes)] {
            let file = disk.create(name, Access::Cached)?;
            file.write_at(0, contents)?;
            file.sync()?;
        }
        disk.sync()?;
        disk.rename(DRAFT_NAME, NAME)?;
        disk.sync()
    }
}
