//! Background work: checkpoints, giving up files that hold nothing live, and rewriting those that hold little.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use crate::{
    StoreError,
    disk::{Access, AlignedBuffer, DiskFile, PAGE},
    files::FileId,
    index::FileUse,
    journal::Spares,
    read::read_stored,
    records::{JournalPosition, Located},
    store::Store,
};

/// Most messages are consumed and trimmed sooner than this, and so are written only once.
const REWRITE_AFTER: Duration = Duration::from_secs(30);
/// Copying a few survivors costs next to nothing, so their segment is freed sooner.
const REWRITE_SPARSE_AFTER: Duration = Duration::from_secs(2);
/// A segment whose ledgers each have this much in it reads as well as a sorted file.
const SORTED_ENOUGH_BYTES: u64 = 512 << 10;
const SEGMENT_WORTH_ENDING_BYTES: u64 = 512 << 10;
const SMALL_FILES_MAX: usize = 8;
const BLOCKS_PER_REWRITE_MAX: usize = 100_000;
const CHUNK_BYTES: usize = 1 << 20;
/// A file system may tell the disk of each piece that it frees, and all writes wait for that: a millisecond for each
/// MiB on some. So a file is cut short in steps.
const FREED_BYTES_PER_STEP: u64 = 2 << 20;
/// Checkpoints go on between two such stretches.
const FREEING_TIME_MAX: Duration = Duration::from_millis(400);
/// A spare segment is freed at this age, or when the journal has been idle for that long.
const SPARE_AGE_MAX: Duration = Duration::from_secs(30);
const SPARE_IDLE_TIME_MAX: Duration = Duration::from_secs(2);
/// With less room than for this many segments, none is kept spare.
const SEGMENTS_FREE_FOR_SPARES: u64 = 16;

pub(crate) struct Maintenance {
    store: Arc<Store>,
    /// The files that the journal has left and the index covers.
    closed: BTreeMap<FileId, ClosedFile>,
    next_ledger_file: u64,
    /// With since when.
    last_reach: Option<(JournalPosition, Instant)>,
    /// Spares that are no longer wanted. Those of an earlier run are looked for once.
    withdrawn: Option<Vec<String>>,
}

struct ClosedFile {
    size: u64,
    since: Instant,
}

impl Maintenance {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self { store, closed: BTreeMap::new(), next_ledger_file: 0, last_reach: None, withdrawn: None }
    }

    /// Returns whether there is more to do at once.
    pub(crate) fn run(&mut self, now: Instant) -> Result<bool, StoreError> {
        let store = self.store.clone();
        store.space.refresh()?;
        let reach = store.checkpoint()?;
        let uses = store.index.file_uses()?;
        store.stored_bytes.store(uses.values().map(|used| used.live_bytes).sum(), Relaxed);
        let dead = self.find_dead_files(reach, &uses, now)?;
        let idle_since = self.last_reach.filter(|(last, _)| *last == reach).map(|(_, since)| since);
        let (idle, idle_since) = (idle_since.is_some(), idle_since.unwrap_or(now));
        self.last_reach = Some((reach, idle_since));
        let has_freed_all = self.give_up(dead, now - idle_since, now)?;
        store.space.refresh()?;

        let live = uses.get(&FileId::Journal(reach.segment)).map_or(0, |used| used.live_bytes);
        if (idle || store.space.is_low()) && reach.offset >= SEGMENT_WORTH_ENDING_BYTES && live < reach.offset / 2 {
            store.end_segment();
            return Ok(self.store.checkpoint()? != reach || !has_freed_all);
        }
        let survivors = self.choose_survivors(&uses, now)?;
        if !survivors.is_empty() {
            self.rewrite(&survivors)?;
        }
        Ok(!survivors.is_empty() || !has_freed_all)
    }

    /// Whether nothing is likely to fall due soon.
    pub(crate) fn is_at_rest(&self, now: Instant) -> bool {
        let Some((reach, since)) = self.last_reach else { return false };
        let has_settled = reach.offset == 0 && self.closed.is_empty() || now - since > 2 * REWRITE_AFTER;
        has_settled && self.store.spares.is_empty() && !self.store.space.is_low()
    }

    fn find_dead_files(
        &mut self,
        reach: JournalPosition,
        uses: &BTreeMap<FileId, FileUse>,
        now: Instant,
    ) -> Result<Vec<FileId>, StoreError> {
        let (Store { disk, index, .. }, mut dead) = (&*self.store, Vec::new());
        for file in FileId::list(&**disk)? {
            match file {
                FileId::Journal(number) if number >= reach.segment => continue,
                FileId::Journal(_) => {}
                FileId::Ledgers(number) => self.next_ledger_file = self.next_ledger_file.max(number + 1),
            }
            if uses.contains_key(&file) {
                if let std::collections::btree_map::Entry::Vacant(entry) = self.closed.entry(file) {
                    entry
                        .insert(ClosedFile { size: disk.open(&file.to_string(), Access::Direct)?.size()?, since: now });
                }
            // Two tables must agree before data goes.
            } else if index.blocks_in(file)?.is_empty() {
                dead.push(file);
                self.closed.remove(&file);
            } else {
                return Err(StoreError::IndexRow);
            }
        }
        Ok(dead)
    }

    /// Keeps dead segments spare while the journal is busy, and frees the rest. Answers whether it had time for all.
    fn give_up(&mut self, dead: Vec<FileId>, idle_time: Duration, now: Instant) -> io::Result<bool> {
        let (Store { disk, space, spares, reading, .. }, end) = (&*self.store, Instant::now() + FREEING_TIME_MAX);
        if !dead.is_empty() {
            // Reads that began while these files were needed.
            drop(reading.write());
        }
        let withdrawn = match &mut self.withdrawn {
            Some(withdrawn) => withdrawn,
            None => self.withdrawn.insert(Spares::left_over(&**disk)?),
        };
        let wants_spares =
            idle_time < SPARE_IDLE_TIME_MAX && space.free() > SEGMENTS_FREE_FOR_SPARES * space.segment_bytes;
        withdrawn.extend(spares.withdraw(|since| !wants_spares || now - since > SPARE_AGE_MAX));
        let mut names = withdrawn.clone();
        for file in dead {
            let is_whole =
                || Ok::<_, io::Error>(disk.open(&file.to_string(), Access::Direct)?.size()? == space.segment_bytes);
            if !(wants_spares
                && matches!(file, FileId::Journal(_))
                && is_whole()?
                && spares.offer(&**disk, file, now)?)
            {
                names.push(file.to_string());
            }
        }
        let is_urgent = names.len() as u64 * space.segment_bytes > space.free() / 4;
        for name in names {
            if !is_urgent && !shrink(&*disk.open(&name, Access::Direct)?, end)? {
                return Ok(false);
            }
            disk.remove(&name)?;
            withdrawn.retain(|other| *other != name);
        }
        Ok(true)
    }

    /// The live blocks of the files that are worth rewriting, as many as make one new file, in ledger order.
    fn choose_survivors(&self, uses: &BTreeMap<FileId, FileUse>, now: Instant) -> Result<Vec<Located>, StoreError> {
        let Store { disk, index, space, .. } = &*self.store;
        let is_small = |file: &ClosedFile| file.size < space.segment_bytes / 16;
        let too_many_small = self.closed.values().filter(|file| is_small(file)).count() > SMALL_FILES_MAX;
        let (capacity, apart) = (disk.capacity()?, disk.capacity_apart_from_journal()?);
        let mut chosen: Vec<(u64, FileId)> = Vec::new();
        for (&id, file) in &self.closed {
            let FileUse { live_bytes, ledgers } = uses.get(&id).copied().unwrap_or_default();
            let age = now.saturating_duration_since(file.since);
            let mostly_dead = live_bytes + (PAGE as u64) < file.size / 2;
            let scattered = matches!(id, FileId::Journal(_)) && live_bytes < ledgers * SORTED_ENOUGH_BYTES;
            let must_leave_its_disk = matches!(id, FileId::Journal(_))
                && apart.is_some_and(|it| age >= REWRITE_AFTER || capacity.free < it.free.min(capacity.total / 2));
            let due = if must_leave_its_disk {
                true
            } else if space.is_low() {
                mostly_dead
            } else if mostly_dead && live_bytes < file.size / 16 {
                age >= REWRITE_SPARSE_AFTER
            } else {
                age >= REWRITE_AFTER && (mostly_dead || scattered || (too_many_small && is_small(file)))
            };
            if due {
                chosen.push((live_bytes, id));
            }
        }
        // The emptiest first: they free the most for the least room.
        chosen.sort();
        let mut room = (apart.unwrap_or(capacity).free / 2).min(space.segment_bytes);
        let mut survivors = Vec::new();
        for (live_bytes, file) in chosen {
            let alone_and_fits = survivors.is_empty() && live_bytes < space.spare()?;
            if (live_bytes > room && !alone_and_fits) || survivors.len() > BLOCKS_PER_REWRITE_MAX {
                break;
            }
            room = room.saturating_sub(live_bytes);
            survivors.extend(index.blocks_in(file)?);
        }
        survivors.sort_by_key(Located::key);
        Ok(survivors)
    }

    /// Copies bytes as they are, so a damaged block stays damaged, and known. The old files go in the next run, and
    /// so does the new one if this fails.
    fn rewrite(&mut self, survivors: &[Located]) -> Result<(), StoreError> {
        let Store { disk, index, .. } = &*self.store;
        let file = FileId::Ledgers(self.next_ledger_file);
        self.next_ledger_file += 1;
        let mut output = PacedWriter::new(disk.create(&file.to_string(), Access::Direct)?);
        let mut moved = Vec::with_capacity(survivors.len());
        read_stored(&**disk, survivors, |block, bytes| {
            moved.push(Located { header: block.header, file, offset: output.size() });
            output.write(&bytes)?;
            output.write(&vec![0; block.header.block_bytes() - bytes.len()])?;
            Ok(true)
        })?;
        output.finish()?;
        disk.sync()?;
        index.relocate(&moved)
    }
}

/// Cuts a file short in steps, and rests as long as each took. Answers whether it got there in time.
fn shrink(file: &dyn DiskFile, end: Instant) -> io::Result<bool> {
    let mut size = file.size()?;
    while size > FREED_BYTES_PER_STEP {
        let began = Instant::now();
        if began > end {
            return Ok(false);
        }
        size -= FREED_BYTES_PER_STEP;
        file.resize(size)?;
        std::thread::sleep(began.elapsed());
    }
    Ok(true)
}

/// Writes a file in small synced chunks, and rests as long as each took, so that the journal's syncs stay fast.
struct PacedWriter {
    file: Arc<dyn DiskFile>,
    chunk: AlignedBuffer,
    filled: usize,
    flushed: u64,
}

impl PacedWriter {
    fn new(file: Arc<dyn DiskFile>) -> Self {
        Self { file, chunk: AlignedBuffer::default(), filled: 0, flushed: 0 }
    }

    fn size(&self) -> u64 {
        self.flushed + self.filled as u64
    }

    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(CHUNK_BYTES - self.filled));
            self.chunk.slice(CHUNK_BYTES)[self.filled..][..now.len()].copy_from_slice(now);
            (self.filled, bytes) = (self.filled + now.len(), later);
            if self.filled == CHUNK_BYTES {
                let began = Instant::now();
                self.flush()?;
                std::thread::sleep(began.elapsed());
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let chunk = &mut self.chunk.slice(CHUNK_BYTES)[..self.filled.next_multiple_of(PAGE)];
        chunk[self.filled..].fill(0);
        self.file.write_at(self.flushed, chunk)?;
        (self.flushed, self.filled) = (self.flushed + chunk.len() as u64, 0);
        self.file.sync()
    }

    fn finish(mut self) -> io::Result<()> {
        self.flush()
    }
}
