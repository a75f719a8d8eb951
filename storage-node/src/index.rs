//! The index on disk: where each block is, each ledger's marks, and how much of each file is still needed.
//!
//! It changes only in whole transactions, each of which names the journal position that it covers.

use std::{collections::BTreeMap, fmt, io, ops::RangeInclusive, sync::Arc};

use bytes::{Buf, BufMut};
use geminga_protocol::{BlockHeader, LedgerId, crc32c};
use parking_lot::RwLock;
use redb::{BackendError, Database, ReadableDatabase, ReadableTable, Table, TableDefinition, WriteTransaction};

use crate::{
    StoreError,
    disk::{Access, Disk, DiskFile},
    files::FileId,
    records::{BlockKey, Changes, JournalPosition, Located, Marks},
};

const NAME: &str = "index";
/// Checking every page takes time that grows with the index, so a larger one is checked row by row as it is read.
const CHECKED_AT_OPEN_BYTES_MAX: u64 = 256 << 20;

const ROW_BYTES: usize = BlockHeader::BYTES + 20;
type Row = [u8; ROW_BYTES];

const BLOCKS: TableDefinition<BlockKey, &Row> = TableDefinition::new("blocks");
/// Kept for good, or a paused writer could write into a ledger that has been collected.
const MARKS: TableDefinition<u64, (bool, u64)> = TableDefinition::new("marks");
/// By file: the bytes of its live blocks, and the number of their ledgers.
const FILES: TableDefinition<u64, (u64, u64)> = TableDefinition::new("files");
/// By file and ledger: live bytes, and the first and last block's end.
const SHARES: TableDefinition<(u64, u64), (u64, u64, u64)> = TableDefinition::new("shares");
const CHECKPOINT: TableDefinition<(), (u64, u64, u64)> = TableDefinition::new("checkpoint");

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct FileUse {
    pub(crate) live_bytes: u64,
    pub(crate) ledgers: u64,
}

pub(crate) struct Index {
    file: Arc<dyn DiskFile>,
    cache_bytes: usize,
    /// Closed after a failed write, and opened again at the next use.
    database: RwLock<Option<Database>>,
}

impl Index {
    pub(crate) fn create(disk: &dyn Disk, cache_bytes: usize) -> Result<Self, StoreError> {
        let index = Self { file: disk.create(NAME, Access::Cached)?, cache_bytes, database: RwLock::default() };
        index.checkpoint(&Changes::default())?;
        Ok(index)
    }

    pub(crate) fn open(disk: &dyn Disk, cache_bytes: usize) -> Result<Self, StoreError> {
        match disk.open(NAME, Access::Cached) {
            Ok(file) if file.size()? > 0 => Ok(Self { file, cache_bytes, database: RwLock::default() }),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Err(StoreError::Unreadable(NAME)),
        }
    }

    fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T, StoreError>) -> Result<T, StoreError> {
        if let Some(database) = &*self.database.read() {
            return work(database);
        }
        let mut slot = self.database.write();
        let database = match slot.take() {
            Some(database) => database,
            None => {
                self.file.sync()?;
                self.file.forget_cached()?;
                Database::builder()
                    .set_cache_size(self.cache_bytes)
                    .set_check_integrity_on_open(self.file.size()? <= CHECKED_AT_OPEN_BYTES_MAX)
                    .create_with_backend(Backend(self.file.clone()))?
            }
        };
        work(slot.insert(database))
    }

    fn change(&self, work: impl FnOnce(&WriteTransaction) -> Result<(), StoreError>) -> Result<(), StoreError> {
        let result = self.with(|database| {
            let mut transaction = database.begin_write()?;
            transaction.set_quick_repair(true);
            work(&transaction)?;
            Ok(transaction.commit()?)
        });
        if result.is_err() {
            *self.database.write() = None;
        }
        result
    }

    pub(crate) fn reach(&self) -> Result<JournalPosition, StoreError> {
        self.with(|database| {
            let table = database.begin_read()?.open_table(CHECKPOINT)?;
            let row = table.get(())?;
            let (segment, offset, sequence) = row.ok_or(StoreError::Unreadable(NAME))?.value();
            Ok(JournalPosition { segment, offset, sequence })
        })
    }

    pub(crate) fn marks(&self, ledger: LedgerId) -> Result<Marks, StoreError> {
        self.with(|database| read_marks(&database.begin_read()?.open_table(MARKS)?, ledger))
    }

    /// The blocks in `keys`, in order, while `wanted` says so.
    pub(crate) fn blocks(
        &self,
        keys: RangeInclusive<BlockKey>,
        mut wanted: impl FnMut(&Located) -> bool,
    ) -> Result<Vec<Located>, StoreError> {
        self.with(|database| {
            let table = database.begin_read()?.open_table(BLOCKS)?;
            let blocks = table.range(keys)?.map(|row| decode(row?.1.value()));
            blocks.take_while(|block| block.as_ref().map_or(true, &mut wanted)).collect()
        })
    }

    pub(crate) fn last_block(&self, keys: RangeInclusive<BlockKey>) -> Result<Option<Located>, StoreError> {
        self.with(|database| {
            let table = database.begin_read()?.open_table(BLOCKS)?;
            table.range(keys)?.next_back().map(|row| decode(row?.1.value())).transpose()
        })
    }

    pub(crate) fn highest_ledger(&self) -> Result<Option<LedgerId>, StoreError> {
        self.with(|database| {
            let transaction = database.begin_read()?;
            let stored = transaction.open_table(BLOCKS)?.last()?.map(|(key, _)| key.value().0);
            let marked = transaction.open_table(MARKS)?.last()?.map(|(key, _)| key.value());
            Ok(stored.max(marked).map(LedgerId))
        })
    }

    pub(crate) fn file_uses(&self) -> Result<BTreeMap<FileId, FileUse>, StoreError> {
        self.with(|database| {
            let mut uses = BTreeMap::new();
            for row in database.begin_read()?.open_table(FILES)?.iter()? {
                let (file, (live_bytes, ledgers)) = row.map(|(file, used)| (file.value(), used.value()))?;
                uses.insert(FileId::from_key(file), FileUse { live_bytes, ledgers });
            }
            Ok(uses)
        })
    }

    pub(crate) fn blocks_in(&self, file: FileId) -> Result<Vec<Located>, StoreError> {
        self.with(|database| {
            let transaction = database.begin_read()?;
            let (shares, blocks) = (transaction.open_table(SHARES)?, transaction.open_table(BLOCKS)?);
            let mut found = Vec::new();
            for share in shares.range((file.to_key(), 0)..=(file.to_key(), u64::MAX))? {
                let ((_, ledger), (_, first, last)) = share.map(|(key, share)| (key.value(), share.value()))?;
                for row in blocks.range((ledger, first)..=(ledger, last))? {
                    found.extend(Some(decode(row?.1.value())?).filter(|block| block.file == file));
                }
            }
            Ok(found)
        })
    }

    pub(crate) fn checkpoint(&self, changes: &Changes) -> Result<(), StoreError> {
        self.change(|transaction| {
            let (mut marks, mut blocks) = (transaction.open_table(MARKS)?, BlockWriter::new(transaction)?);
            for (&ledger, &new) in &changes.marks {
                let merged = read_marks(&marks, ledger)?.merged(new);
                marks.insert(ledger.0, (merged.fenced, merged.trimmed_to))?;
                blocks.remove((ledger.0, 0)..=(ledger.0, merged.trimmed_to))?;
            }
            let mut known: Option<(LedgerId, Marks)> = None;
            for block in changes.blocks.values() {
                let ledger = block.header.start.ledger;
                let (_, current) = match known {
                    Some(known) if known.0 == ledger => known,
                    _ => *known.insert((ledger, read_marks(&marks, ledger)?)),
                };
                if block.header.end_entry() > current.trimmed_to {
                    blocks.insert(block)?;
                }
            }
            let JournalPosition { segment, offset, sequence } = changes.reach;
            transaction.open_table(CHECKPOINT)?.insert((), (segment, offset, sequence))?;
            blocks.finish(transaction)
        })
    }

    /// Points live blocks at their new copies.
    pub(crate) fn relocate(&self, moved: &[Located]) -> Result<(), StoreError> {
        self.change(|transaction| {
            let mut blocks = BlockWriter::new(transaction)?;
            moved.iter().try_for_each(|block| blocks.insert(block))?;
            blocks.finish(transaction)
        })
    }
}

fn read_marks(table: &impl ReadableTable<u64, (bool, u64)>, ledger: LedgerId) -> Result<Marks, StoreError> {
    let (fenced, trimmed_to) = table.get(ledger.0)?.map(|row| row.value()).unwrap_or_default();
    Ok(Marks { fenced, trimmed_to })
}

/// Changes blocks, and keeps the accounts of their files in step.
struct BlockWriter<'t> {
    blocks: Table<'t, BlockKey, &'static Row>,
    shares: BTreeMap<(u64, u64), ShareChange>,
}

struct ShareChange {
    bytes: i64,
    first: u64,
    last: u64,
}

impl<'t> BlockWriter<'t> {
    fn new(transaction: &'t WriteTransaction) -> Result<Self, StoreError> {
        Ok(Self { blocks: transaction.open_table(BLOCKS)?, shares: BTreeMap::new() })
    }

    fn account(shares: &mut BTreeMap<(u64, u64), ShareChange>, block: &Located, sign: i64) {
        let (ledger, end) = block.key();
        let share = shares.entry((block.file.to_key(), ledger));
        let share = share.or_insert(ShareChange { bytes: 0, first: end, last: end });
        share.bytes += sign * block.size().cast_signed();
        (share.first, share.last) = (share.first.min(end), share.last.max(end));
    }

    fn insert(&mut self, block: &Located) -> Result<(), StoreError> {
        if let Some(replaced) = self.blocks.insert(block.key(), &encode(block))? {
            Self::account(&mut self.shares, &decode(replaced.value())?, -1);
        }
        Self::account(&mut self.shares, block, 1);
        Ok(())
    }

    fn remove(&mut self, keys: RangeInclusive<BlockKey>) -> Result<(), StoreError> {
        for row in self.blocks.extract_if(keys, |_, _| true)? {
            Self::account(&mut self.shares, &decode(row?.1.value())?, -1);
        }
        Ok(())
    }

    fn finish(self, transaction: &WriteTransaction) -> Result<(), StoreError> {
        let (mut files, mut shares) = (transaction.open_table(FILES)?, transaction.open_table(SHARES)?);
        for (key @ (file, _), change) in self.shares {
            let (before, first, last) = shares.remove(key)?.map_or((0, u64::MAX, 0), |share| share.value());
            let after = before.checked_add_signed(change.bytes).ok_or(StoreError::IndexRow)?;
            if after > 0 {
                shares.insert(key, (after, first.min(change.first), last.max(change.last)))?;
            }
            let (bytes, ledgers) = files.remove(file)?.map(|used| used.value()).unwrap_or_default();
            let bytes = bytes.checked_add_signed(change.bytes).ok_or(StoreError::IndexRow)?;
            if bytes > 0 {
                files.insert(file, (bytes, (ledgers + u64::from(after > 0)).saturating_sub((before > 0).into())))?;
            }
        }
        Ok(())
    }
}

fn encode(block: &Located) -> Row {
    let mut row = [0; ROW_BYTES];
    let (fields, checksum) = row.split_at_mut(ROW_BYTES - 4);
    let mut rest = &mut *fields;
    rest.put_u64_le(block.file.to_key());
    rest.put_u64_le(block.offset);
    rest.put_slice(&block.header.encode());
    checksum.copy_from_slice(&crc32c(fields).to_le_bytes());
    row
}

fn decode(row: &Row) -> Result<Located, StoreError> {
    let (mut fields, mut checksum) = row.split_at(ROW_BYTES - 4);
    if crc32c(fields) != checksum.get_u32_le() {
        return Err(StoreError::IndexRow);
    }
    let (file, offset) = (FileId::from_key(fields.get_u64_le()), fields.get_u64_le());
    Ok(Located { header: BlockHeader::decode(fields).map_err(|_| StoreError::IndexRow)?, file, offset })
}

/// Lets redb use a [`DiskFile`].
struct Backend(Arc<dyn DiskFile>);

impl fmt::Debug for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(NAME)
    }
}

impl redb::StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.size()?)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), BackendError> {
        if self.0.read_at(offset, buffer)? < buffer.len() {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        Ok(())
    }

    fn set_len(&self, size: u64) -> Result<(), BackendError> {
        Ok(self.0.resize(size)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync()?)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_at(offset, bytes)?)
    }
}
