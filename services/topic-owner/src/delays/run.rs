//! A run: due times and offsets, sorted by time, in a ledger of its own. Each entry of that is a chunk: a version
//! byte, then protobuf.

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Duration};

use geminga_protocol::{LedgerId, Placement, Timestamp};
use prost::Message;

use super::Item;
use crate::Offset;

const VERSION: u8 = 1;
const CHUNK_ITEMS: usize = 512;
/// How long before its first time a chunk is read.
const LEAD: Duration = Duration::from_secs(2);

/// Each number is what it adds to the one before.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Items {
    #[prost(sint64, repeated, tag = "1")]
    times: Vec<i64>,
    #[prost(sint64, repeated, tag = "2")]
    offsets: Vec<i64>,
}

impl Items {
    pub(super) fn new(items: impl IntoIterator<Item = Item>) -> Self {
        let step = |last: &mut (u64, u64), (Timestamp(time), offset): Item| {
            let (last_time, last_offset) = std::mem::replace(last, (time, offset));
            Some((time.wrapping_sub(last_time).cast_signed(), offset.wrapping_sub(last_offset).cast_signed()))
        };
        let (times, offsets) = items.into_iter().scan((0, 0), step).unzip();
        Self { times, offsets }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Item> {
        self.times.iter().zip(&self.offsets).scan((0u64, 0u64), |last, (time, offset)| {
            *last = (last.0.wrapping_add_signed(*time), last.1.wrapping_add_signed(*offset));
            Some((Timestamp(last.0), last.1))
        })
    }
}

#[derive(Clone, Message)]
pub(crate) struct Chunk {
    #[prost(message, required, tag = "1")]
    items: Items,
    /// The first time of the next chunk. Absent in the last.
    #[prost(uint64, optional, tag = "2")]
    next_due: Option<u64>,
}

impl Chunk {
    /// Stands for all that is left of a run.
    pub(crate) fn last_of(mut items: Vec<Item>) -> Self {
        items.sort_unstable();
        Self { items: Items::new(items), next_due: None }
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        [vec![VERSION], self.encode_to_vec()].concat()
    }

    /// `None` for one that this release cannot read. The topic's own entries say the same.
    pub(crate) fn read(bytes: &[u8]) -> Option<Self> {
        Self::decode(bytes.strip_prefix(&[VERSION])?).ok()
    }
}

/// How far a run has been released.
#[derive(Clone, PartialEq, Message)]
pub(super) struct RunRecord {
    #[prost(uint64, tag = "1")]
    pub(super) ledger: u64,
    #[prost(uint64, tag = "2")]
    first_offset: u64,
    #[prost(uint64, tag = "3")]
    end_offset: u64,
    #[prost(uint64, tag = "4")]
    first_due: u64,
    /// The first that has something left, and the time of that.
    #[prost(uint64, tag = "5")]
    chunk: u64,
    #[prost(uint64, tag = "6")]
    next_due: u64,
}

pub(crate) struct Run {
    pub(crate) ledger: LedgerId,
    /// `None` if the catalogue does not list the ledger.
    pub(crate) placement: Option<Arc<Placement>>,
    /// It holds the entries among these that are due no sooner than `first_due`.
    pub(crate) offsets: Range<Offset>,
    first_due: Timestamp,
    /// What is left of the chunks that have been read, of which none is empty.
    read: VecDeque<VecDeque<Item>>,
    next_chunk: u64,
    /// Of that chunk, if there is one.
    next_due: Option<Timestamp>,
    is_reading: bool,
}

impl Run {
    pub(super) fn cut(ledger: LedgerId, mut items: Vec<Item>) -> Option<(Self, Vec<Chunk>)> {
        items.sort_unstable();
        let (offsets, (Timestamp(first_due), _)) = (items.iter().map(|(_, offset)| *offset), *items.first()?);
        let (first_offset, end_offset) = (offsets.clone().min()?, offsets.max()? + 1);
        let chunks = items.chunks(CHUNK_ITEMS).zip(1..).map(|(own, number)| Chunk {
            items: Items::new(own.iter().copied()),
            next_due: items.get(number * CHUNK_ITEMS).map(|(due, _)| due.0),
        });
        let record = RunRecord { ledger: ledger.0, first_offset, end_offset, first_due, chunk: 0, next_due: first_due };
        Some((Self::restore(&record), chunks.collect()))
    }

    pub(super) fn restore(record: &RunRecord) -> Self {
        Self {
            ledger: LedgerId(record.ledger),
            placement: None,
            offsets: record.first_offset..record.end_offset,
            first_due: Timestamp(record.first_due),
            read: VecDeque::new(),
            next_chunk: record.chunk,
            next_due: Some(Timestamp(record.next_due)),
            is_reading: false,
        }
    }

    pub(super) fn record(&self) -> Option<RunRecord> {
        Some(RunRecord {
            ledger: self.ledger.0,
            first_offset: self.offsets.start,
            end_offset: self.offsets.end,
            first_due: self.first_due.0,
            chunk: self.next_chunk - self.read.len() as u64,
            next_due: self.next_due()?.0,
        })
    }

    pub(super) fn holds(&self, (due, offset): Item) -> bool {
        self.offsets.contains(&offset) && due >= self.first_due
    }

    fn first_read(&self) -> Option<Timestamp> {
        Some(self.read.front()?.front()?.0)
    }

    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.first_read().or(self.next_due)
    }

    fn read_at(&self) -> Option<Timestamp> {
        let due = self.next_due.filter(|_| !self.is_reading && self.read.len() < 2)?;
        Some(Timestamp(due.0.saturating_sub(LEAD.as_millis() as u64)))
    }

    pub(super) fn next_alarm(&self) -> Option<Timestamp> {
        self.first_read().into_iter().chain(self.read_at()).min()
    }

    pub(super) fn take_due(&mut self, now: Timestamp, due: &mut Vec<Offset>) {
        while let Some((_, offset)) =
            self.read.front_mut().and_then(|items| items.pop_front_if(|(time, _)| *time <= now))
        {
            due.push(offset);
            self.read.pop_front_if(|items| items.is_empty());
        }
    }

    /// The chunk to read, if it is time to. The caller answers with [`Self::finish_read`].
    pub(crate) fn start_read(&mut self, now: Timestamp) -> Option<u64> {
        self.read_at().filter(|time| *time <= now)?;
        self.is_reading = true;
        Some(self.next_chunk)
    }

    /// With no chunk, it asks again.
    pub(crate) fn finish_read(&mut self, chunk: Option<Chunk>) {
        self.is_reading = false;
        if let Some(Chunk { items, next_due }) = chunk {
            self.next_due = next_due.map(Timestamp);
            if !items.times.is_empty() {
                self.read.push_back(items.iter().collect());
                self.next_chunk += 1;
            }
        }
    }
}
