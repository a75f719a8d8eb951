//! Why a store could not be opened or maintained.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("disk error: {0}")]
    Io(#[from] io::Error),
    #[error("the storage index cannot be used: {0}")]
    Index(#[from] redb::Error),
    #[error("the storage index holds a damaged row")]
    IndexRow,
    #[error("the storage file {0:?} is missing or damaged; restore the data folder from a backup")]
    Unreadable(&'static str),
    #[error("the {what} has format version {found}, and this release reads version {known}")]
    Version { what: &'static str, found: u32, known: u32 },
    #[error(
        "the stored messages belong to another catalogue: the catalogue was lost or replaced, or --metadata names a \
         different database than before"
    )]
    OtherCatalogue,
    #[error("the journal is missing or is another store's: its folder was emptied, or --journal-dir has changed")]
    OtherJournal,
    #[error(
        "the journal is damaged in {file} near byte {offset}, in a part that had been synced; in a cluster, empty this \
         node's folders, and it is filled again from the others; a standalone needs its backup, or one start with \
         --accept-journal-damage to go on without what was written there"
    )]
    JournalDamaged { file: String, offset: u64 },
}

macro_rules! from_index_error {
    ($($source:ident),*) => {$(
        impl From<redb::$source> for StoreError {
            fn from(error: redb::$source) -> Self {
                Self::Index(error.into())
            }
        }
    )*};
}

from_index_error!(DatabaseError, TransactionError, TableError, StorageError, CommitError);
