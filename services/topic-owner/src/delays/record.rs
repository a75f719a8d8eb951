//! The stored form of the index, within the record of the topic's state. Applying one twice changes nothing.

use std::{cmp::Reverse, collections::BTreeMap};

use geminga_protocol::Timestamp;
use prost::Message;

use super::{
    Changes, Delays, Run,
    run::{Items, RunRecord},
};
use crate::offsets::{from_bytes, to_bytes};

/// The whole index, or what has changed in it. Sets are in Roaring's portable format.
#[derive(Message)]
pub(crate) struct DelaysRecord {
    #[prost(uint64, tag = "1")]
    covered: u64,
    /// All that are in no run, or else the new ones.
    #[prost(message, required, tag = "2")]
    items: Items,
    #[prost(bytes, tag = "3")]
    released: Vec<u8>,
    #[prost(bytes, tag = "4")]
    cancelled: Vec<u8>,
    /// Absent if they are the same ones.
    #[prost(message, optional, tag = "5")]
    runs: Option<Runs>,
    /// These two are only in the whole index.
    #[prost(bytes, tag = "6")]
    all: Vec<u8>,
    #[prost(btree_map = "uint64, uint64", tag = "7")]
    latest: BTreeMap<u64, u64>,
}

#[derive(Message)]
struct Runs {
    #[prost(message, repeated, tag = "1")]
    runs: Vec<RunRecord>,
}

impl Delays {
    /// Whether it has a change that could not be made again if its record were lost.
    pub(crate) fn is_changed(&self) -> bool {
        !self.unsaved.added.is_empty() || !self.unsaved.cancelled.is_empty() || self.unsaved.has_other_runs
    }

    fn run_records(&self) -> Runs {
        Runs { runs: self.runs.iter().filter_map(Run::record).collect() }
    }

    pub(crate) fn take_changes(&mut self) -> Option<DelaysRecord> {
        let is_changed = self.is_changed() || !self.unsaved.released.is_empty();
        let Changes { added, released, cancelled, has_other_runs } = std::mem::take(&mut self.unsaved);
        is_changed.then(|| DelaysRecord {
            covered: self.covered,
            items: Items::new(added),
            released: to_bytes(&released),
            cancelled: to_bytes(&cancelled),
            runs: has_other_runs.then(|| self.run_records()),
            ..DelaysRecord::default()
        })
    }

    pub(crate) fn take_whole(&mut self) -> Option<DelaysRecord> {
        self.unsaved = Changes::default();
        if self.is_empty() {
            return None;
        }
        let mut released = &self.all - &self.pending;
        [&mut self.all, &mut self.pending, &mut released].into_iter().for_each(|set| _ = set.optimize());
        Some(DelaysRecord {
            covered: self.covered,
            items: Items::new(
                self.fresh.iter().map(|Reverse(item)| *item).filter(|(_, it)| self.pending.contains(*it)),
            ),
            released: to_bytes(&released),
            cancelled: to_bytes(&self.cancelled),
            runs: Some(self.run_records()),
            all: to_bytes(&self.all),
            latest: self.latest.iter().map(|(span, due)| (*span, due.0)).collect(),
        })
    }

    pub(crate) fn restore(&mut self, record: DelaysRecord, is_whole: bool) -> std::io::Result<()> {
        if is_whole {
            let (all, fresh) = (from_bytes(&record.all)?, record.items.iter().map(Reverse).collect());
            let latest = record.latest.into_iter().map(|(span, due)| (span, Timestamp(due))).collect();
            *self = Self { pending: all.clone(), all, fresh, latest, ..Self::default() };
        } else {
            record.items.iter().for_each(|item| self.add(item, Timestamp(0)));
        }
        self.cancelled |= from_bytes(&record.cancelled)?;
        self.pending -= from_bytes(&record.released)? | &self.cancelled;
        if let Some(Runs { runs }) = record.runs {
            let newest = self.runs.last().map(|run| run.ledger);
            self.runs = runs.iter().map(Run::restore).collect();
            let new = Vec::from_iter(self.runs.iter().filter(|run| !is_whole && Some(run.ledger) > newest));
            self.fresh.retain(|Reverse(item)| self.pending.contains(item.1) && !new.iter().any(|run| run.holds(*item)));
        }
        (self.covered, self.distant, self.unsaved) =
            (self.covered.max(record.covered), self.fresh.len(), Changes::default());
        Ok(())
    }
}
