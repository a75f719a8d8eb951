//! Sorts more records than memory holds, through a file that has no name and so outlives no process.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs::File,
    io::{self, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::PathBuf,
};

const RECORD_BYTES: usize = 24;
const READ_RECORDS_MIN: usize = 128;

pub(super) type Record = [u8; RECORD_BYTES];

pub(super) struct Sorter {
    capacity: usize,
    records: Vec<Record>,
    folder: PathBuf,
    file: Option<File>,
    /// The bytes of the file that each sorted run takes.
    runs: Vec<Range<u64>>,
}

struct RunReader<'a> {
    file: &'a File,
    unread: Range<u64>,
    /// Backwards.
    records: Vec<Record>,
}

impl RunReader<'_> {
    fn next(&mut self, records_per_read: usize) -> io::Result<Option<Record>> {
        if self.records.is_empty() {
            let left = (self.unread.end - self.unread.start) as usize / RECORD_BYTES;
            self.records.resize(left.min(records_per_read), [0; RECORD_BYTES]);
            self.file.read_exact_at(self.records.as_flattened_mut(), self.unread.start)?;
            self.unread.start += size_of_val(self.records.as_slice()) as u64;
            self.records.reverse();
        }
        Ok(self.records.pop())
    }
}

/// The order of the bytes, but compared in two words.
fn order(record: &Record) -> (u128, u64) {
    let (high, low) =
        (record.first_chunk().copied().unwrap_or_default(), record.last_chunk().copied().unwrap_or_default());
    (u128::from_be_bytes(high), u64::from_be_bytes(low))
}

impl Sorter {
    pub(super) fn new(memory_bytes: usize, folder: PathBuf) -> Self {
        Self { capacity: memory_bytes / RECORD_BYTES, records: Vec::new(), folder, file: None, runs: Vec::new() }
    }

    pub(super) fn push(&mut self, record: Record) -> io::Result<()> {
        self.records.push(record);
        if self.records.len() >= self.capacity { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.folder)?),
        };
        self.records.sort_unstable_by_key(order);
        file.write_all(self.records.as_flattened())?;
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + size_of_val(self.records.as_slice()) as u64);
        self.records.clear();
        Ok(())
    }

    /// Passes on the records in order, for as long as `take` returns true.
    pub(super) fn drain(mut self, mut take: impl FnMut(&Record) -> bool) -> io::Result<()> {
        if self.file.is_some() {
            self.spill()?;
            self.records = Vec::new();
        }
        let Some(file) = &self.file else {
            self.records.sort_unstable_by_key(order);
            self.records.iter().all(take);
            return Ok(());
        };
        let per_read = (self.capacity / self.runs.len()).max(READ_RECORDS_MIN);
        let mut readers =
            Vec::from_iter(self.runs.iter().map(|run| RunReader { file, unread: run.clone(), records: Vec::new() }));
        let mut heads = BinaryHeap::new();
        for (index, reader) in readers.iter_mut().enumerate() {
            heads.extend(reader.next(per_read)?.map(|record| Reverse((order(&record), index, record))));
        }
        while let Some(Reverse((_, index, _))) = heads.pop().filter(|Reverse((.., record))| take(record)) {
            heads.extend(readers[index].next(per_read)?.map(|record| Reverse((order(&record), index, record))));
        }
        Ok(())
    }
}
