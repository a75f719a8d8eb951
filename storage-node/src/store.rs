//! The store: admits changes, journals them in groups, and answers from recent changes and the index together.
//!
//! It has no threads of its own. Nothing is visible to a reader before it is synced.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use geminga_protocol::{Block, BlockHeader, LedgerId};
use geminga_rpc::{AppendKind, NodeStatus, ReadRequest, StorageError};
use parking_lot::{Mutex, RwLock};

use crate::{
    StorageConfig, StoreError,
    disk::{Disk, is_full},
    files::FileId,
    identity::Identity,
    index::Index,
    journal::{Group, Journal, Spares, replay},
    records::{BlockKey, Changes, JournalPosition, Located, Marks},
    space::Space,
};

/// Bounds memory and the next replay while the index cannot be written.
const UNINDEXED_BLOCKS_MAX: usize = 500_000;
const REMEMBERED_MARKS_MAX: usize = 65_536;
const BLOCKS_PER_READ_MAX: usize = 4096;
const HUNG_AFTER: Duration = Duration::from_secs(2);
const REPORTED_DAMAGE_MAX: usize = 64;

#[derive(Debug)]
pub(crate) enum Change {
    Append(Block, AppendKind),
    Mark(LedgerId, Marks),
}

impl Change {
    pub(crate) fn bytes(&self) -> usize {
        if let Self::Append(block, _) = self { block.bytes().len() } else { 0 }
    }
}

pub(crate) struct Store {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) identity: Identity,
    pub(crate) index: Index,
    pub(crate) space: Space,
    pub(crate) spares: Spares,
    /// The size of all live blocks, as of the last maintenance.
    pub(crate) stored_bytes: AtomicU64,
    /// Held from looking blocks up until they are read, so that their files are not freed meanwhile.
    pub(crate) reading: RwLock<()>,
    /// Blocks that failed their checksum, until they are written again or deleted.
    damaged: Mutex<BTreeSet<BlockKey>>,
    writing_since: Mutex<Option<Instant>>,
    writer: Mutex<Writer>,
    recent: Mutex<Recent>,
    /// Set for good by a failed write or sync: a retry could report success for data that never reached the disk.
    failure: OnceLock<String>,
}

struct Writer {
    journal: Journal,
    /// Spares appends a lookup in the index.
    marks: HashMap<LedgerId, Marks>,
}

/// A change leaves here only after the index has it, so readers look here first and in the index second.
struct Recent {
    active: Changes,
    being_indexed: Option<Arc<Changes>>,
}

impl Recent {
    fn layers(&self) -> impl Iterator<Item = &Changes> {
        self.being_indexed.as_deref().into_iter().chain([&self.active])
    }
}

impl Store {
    pub(crate) fn open(disk: Arc<dyn Disk>, config: &StorageConfig) -> Result<Self, StoreError> {
        let (identity, index) = match Identity::read(&*disk)? {
            Some(identity) if identity.catalogue != config.catalogue => return Err(StoreError::OtherCatalogue),
            Some(identity) => (identity, Index::open(&*disk, config.cache_bytes)?),
            None if !FileId::list(&*disk)?.is_empty() => return Err(StoreError::Unreadable("identity")),
            None => {
                let (identity, index) =
                    (Identity::generate(config.catalogue), Index::create(&*disk, config.cache_bytes)?);
                identity.write(&*disk)?;
                (identity, index)
            }
        };
        let space = Space::new(disk.clone())?;
        disk.sync()?;
        let replayed = replay(&*disk, identity.salt, index.reach()?, config.accept_journal_damage)?;
        // From here on nothing reads a torn tail again, so it cannot come to look like damage.
        index.checkpoint(&replayed)?;
        let journal = Journal::new(disk.clone(), identity.salt, space.segment_bytes, replayed.reach);
        Ok(Self {
            disk,
            identity,
            index,
            space,
            spares: Spares::default(),
            stored_bytes: AtomicU64::new(0),
            reading: RwLock::default(),
            damaged: Mutex::default(),
            writing_since: Mutex::default(),
            writer: Mutex::new(Writer { journal, marks: HashMap::new() }),
            recent: Mutex::new(Recent { active: Changes::starting_at(replayed.reach), being_indexed: None }),
            failure: OnceLock::new(),
        })
    }

    pub(crate) fn status(&self) -> Result<NodeStatus, StorageError> {
        if self.writing_since.lock().is_some_and(|time| time.elapsed() > HUNG_AFTER) {
            return Err(StorageError::Unavailable("its disk does not answer".into()));
        }
        let mut damaged_ledgers: Vec<_> = self.damaged.lock().iter().map(|(ledger, _)| LedgerId(*ledger)).collect();
        damaged_ledgers.dedup();
        Ok(NodeStatus {
            refusal: self.check_writable(AppendKind::Messages).err(),
            stored_bytes: self.stored_bytes.load(Relaxed),
            free_bytes: self.space.free(),
            damaged_ledgers,
        })
    }

    pub(crate) fn report_damage(&self, block: &Located) {
        let mut damaged = self.damaged.lock();
        if damaged.len() == REPORTED_DAMAGE_MAX {
            damaged.pop_first();
        }
        if damaged.insert(block.key()) {
            tracing::error!(ledger = %block.header.start.ledger, file = %block.file, block.offset, "a block is damaged");
        }
    }

    /// No write is taken after this.
    pub(crate) fn fail(&self, cause: String) -> StorageError {
        StorageError::Failed(self.failure.get_or_init(|| cause).clone())
    }

    pub(crate) fn check_writable(&self, kind: AppendKind) -> Result<(), StorageError> {
        if let Some(cause) = self.failure.get() {
            return Err(StorageError::Failed(cause.clone()));
        }
        if !may_use_headroom(kind) && self.space.is_low() {
            return Err(StorageError::Full);
        }
        if self.recent.lock().active.blocks.len() > UNINDEXED_BLOCKS_MAX {
            return Err(StorageError::Unavailable("its index cannot be written; see its log".into()));
        }
        Ok(())
    }

    /// Journals the changes that are allowed with one sync, and answers each.
    pub(crate) fn commit(&self, changes: impl Iterator<Item = Change>) -> Vec<Result<(), StorageError>> {
        let writer = &mut *self.writer.lock();
        *self.writing_since.lock() = Some(Instant::now());
        let mut group = Group::default();
        let mut message_bytes = 0;
        let admit = |change| self.admit(writer, &mut group, &mut message_bytes, change);
        let mut results: Vec<_> = changes.map(admit).collect();
        if !group.is_empty()
            && let Err(error) = self.write(&mut writer.journal, &group)
        {
            writer.marks.clear();
            results.iter_mut().filter(|result| result.is_ok()).for_each(|result| *result = Err(error.clone()));
        }
        *self.writing_since.lock() = None;
        // Only between groups: within one, these are the only record of its own marks.
        if writer.marks.len() > REMEMBERED_MARKS_MAX {
            writer.marks.clear();
        }
        results
    }

    fn admit(
        &self,
        writer: &mut Writer,
        group: &mut Group,
        message_bytes: &mut u64,
        change: Change,
    ) -> Result<(), StorageError> {
        let (ledger, kind) = match &change {
            Change::Append(block, kind) => (block.header().start.ledger, *kind),
            Change::Mark(ledger, _) => (*ledger, AppendKind::State),
        };
        self.check_writable(kind)?;
        let known = match writer.marks.get(&ledger) {
            Some(known) => *known,
            None => *writer.marks.entry(ledger).or_insert(self.marks(ledger)?),
        };
        match change {
            Change::Append(..) if known == Marks::DELETED => return Err(StorageError::Deleted(ledger)),
            Change::Append(..) if known.fenced && matches!(kind, AppendKind::Messages | AppendKind::State) => {
                return Err(StorageError::Fenced(ledger));
            }
            Change::Append(block, _) => {
                if !may_use_headroom(kind) {
                    *message_bytes += block.bytes().len() as u64;
                    // On a small disk, one large group could use up the headroom before the next look at free space.
                    if *message_bytes > self.space.segment_bytes
                        && *message_bytes > self.space.spare().map_err(|error| unavailable(error.into()))?
                    {
                        return Err(StorageError::Full);
                    }
                }
                group.blocks.push(block);
            }
            Change::Mark(_, marks) => {
                writer.marks.insert(ledger, known.merged(marks));
                group.marks.push((ledger, marks));
            }
        }
        Ok(())
    }

    fn write(&self, journal: &mut Journal, group: &Group) -> Result<(), StorageError> {
        let refusal = |error| if is_full(&error) { StorageError::Full } else { unavailable(error.into()) };
        let took_space = match journal.reserve(group, &self.spares, self.space.is_low()) {
            Err(error) if is_full(&error) => {
                self.space.refresh().and_then(|()| journal.reserve(group, &self.spares, true))
            }
            result => result,
        };
        if took_space.map_err(refusal)? {
            self.space.refresh().map_err(refusal)?;
        }
        let blocks: Vec<Located> = match journal.write(group) {
            Ok(blocks) => blocks.collect(),
            Err(error) => {
                tracing::error!(%error, "the journal could not be written; no more writes are taken until a restart");
                return Err(self.fail(error.to_string()));
            }
        };
        self.damaged.lock().retain(|key @ (ledger, end)| {
            let is_trimmed = group.marks.iter().any(|(id, marks)| id.0 == *ledger && marks.trimmed_to >= *end);
            !is_trimmed && blocks.iter().all(|block| block.key() != *key)
        });
        let active = &mut self.recent.lock().active;
        blocks.into_iter().for_each(|block| active.add_block(block));
        group.marks.iter().for_each(|&(ledger, marks)| active.add_marks(ledger, marks));
        active.reach = journal.position();
        Ok(())
    }

    pub(crate) fn marks(&self, ledger: LedgerId) -> Result<Marks, StorageError> {
        let recent = self.recent.lock().layers().map(|layer| layer.marks_of(ledger)).reduce(Marks::merged);
        Ok(self.index.marks(ledger).map_err(unavailable)?.merged(recent.unwrap_or_default()))
    }

    /// The blocks that the request asks for, with gaps where some are not here.
    pub(crate) fn locate(&self, request: &ReadRequest) -> Result<Vec<Located>, StorageError> {
        let keys = (request.ledger.0, request.from_entry.saturating_add(1))..=(request.ledger.0, u64::MAX);
        let limit = || {
            let (mut count, mut bytes) = (0, 0);
            move |block: &Located| {
                (count, bytes) = (count + 1, bytes + block.header.block_bytes());
                let fits = count == 1 || (count <= BLOCKS_PER_READ_MAX && bytes <= request.bytes_max);
                fits && block.header.start.first_entry < request.until_entry
            }
        };
        let mut recent = Vec::new();
        for layer in self.recent.lock().layers() {
            recent.extend(layer.blocks.range(keys.clone()).map(|(_, block)| *block).take_while(limit()));
        }
        let indexed = self.index.blocks(keys, limit()).map_err(unavailable)?;
        let merged: BTreeMap<_, _> = indexed.into_iter().chain(recent).map(|block| (block.key(), block)).collect();
        Ok(merged.into_values().take_while(limit()).collect())
    }

    pub(crate) fn last_block(&self, ledger: LedgerId) -> Result<Option<BlockHeader>, StorageError> {
        let keys = (ledger.0, 0)..=(ledger.0, u64::MAX);
        let last_of = |layer: &Changes| layer.blocks.range(keys.clone()).next_back().map(|(_, block)| *block);
        let recent = self.recent.lock().layers().filter_map(last_of).max_by_key(Located::key);
        let indexed = self.index.last_block(keys).map_err(unavailable)?;
        Ok(recent.into_iter().chain(indexed).max_by_key(Located::key).map(|block| block.header))
    }

    /// Moves recent changes into the index, and returns the position that it then covers. One caller at a time.
    pub(crate) fn checkpoint(&self) -> Result<JournalPosition, StoreError> {
        let changes = {
            let Recent { active, being_indexed } = &mut *self.recent.lock();
            let fresh = Changes::starting_at(active.reach);
            being_indexed.get_or_insert_with(|| Arc::new(std::mem::replace(active, fresh))).clone()
        };
        if changes.reach != self.index.reach()? {
            self.index.checkpoint(&changes)?;
        }
        self.recent.lock().being_indexed = None;
        Ok(changes.reach)
    }

    /// Ends the journal's current segment, so that it can be freed.
    pub(crate) fn end_segment(&self) {
        let journal = &mut self.writer.lock().journal;
        if self.failure.get().is_none() {
            journal.end_segment();
            self.recent.lock().active.reach = journal.position();
        }
    }
}

pub(crate) fn unavailable(error: StoreError) -> StorageError {
    StorageError::Unavailable(error.to_string())
}

fn may_use_headroom(kind: AppendKind) -> bool {
    matches!(kind, AppendKind::State | AppendKind::Recovery)
}
