//! Names the files that hold blocks.

use std::{fmt, io};

use crate::disk::Disk;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum FileId {
    /// A segment of the journal.
    Journal(u64),
    /// Rewritten blocks, one after another, sorted by ledger.
    Ledgers(u64),
}

impl FileId {
    pub(crate) fn list(disk: &dyn Disk) -> io::Result<Vec<Self>> {
        let parse = |name: &String| match name.split_once('-')? {
            ("journal", number) => number.parse().ok().map(Self::Journal),
            ("ledgers", number) => number.parse().ok().map(Self::Ledgers),
            _ => None,
        };
        let named = |name: &String| parse(name).filter(|file| file.to_string() == *name);
        let mut files: Vec<Self> = disk.list()?.iter().filter_map(named).collect();
        files.sort();
        Ok(files)
    }

    pub(crate) fn to_key(self) -> u64 {
        match self {
            Self::Journal(number) => number << 1,
            Self::Ledgers(number) => number << 1 | 1,
        }
    }

    pub(crate) fn from_key(key: u64) -> Self {
        if key & 1 == 0 { Self::Journal(key >> 1) } else { Self::Ledgers(key >> 1) }
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Journal(number) => write!(formatter, "journal-{number:010}"),
            Self::Ledgers(number) => write!(formatter, "ledgers-{number:010}"),
        }
    }
}
