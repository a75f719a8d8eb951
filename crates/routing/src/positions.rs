//! Compact sets of positions, for the messages that a client holds and for their timers.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use geminga_protocol::{LedgerId, Position};
use roaring::RoaringTreemap;
use tokio::time::Instant;

/// Timers are late by at most this share of their delay, which keeps their number small.
const TIMER_STEPS: u32 = 16;

#[derive(Debug, Default)]
pub(crate) struct PositionSet {
    /// By lane and ledger.
    entries: BTreeMap<(usize, LedgerId), RoaringTreemap>,
    len: u64,
}

impl PositionSet {
    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn insert(&mut self, lane: usize, position: Position) {
        self.len += u64::from(self.entries.entry((lane, position.ledger)).or_default().insert(position.entry));
    }

    pub(crate) fn contains(&self, lane: usize, position: Position) -> bool {
        self.entries.get(&(lane, position.ledger)).is_some_and(|entries| entries.contains(position.entry))
    }

    pub(crate) fn remove(&mut self, lane: usize, position: Position) -> bool {
        let key = (lane, position.ledger);
        let Some(entries) = self.entries.get_mut(&key) else { return false };
        let was_there = entries.remove(position.entry);
        if entries.is_empty() {
            self.entries.remove(&key);
        }
        self.len -= u64::from(was_there);
        was_there
    }

    pub(crate) fn remove_before(&mut self, lane: usize, end: Position, spared: &Self) {
        let len = &mut self.len;
        let emptied = self.entries.extract_if((lane, LedgerId(0))..=(lane, end.ledger), |key, entries| {
            let (before, kept) = (entries.len(), spared.entries.get(key).map(|spared| spared & &*entries));
            entries.remove_range(..if key.1 == end.ledger { end.entry } else { u64::MAX });
            *entries |= kept.unwrap_or_default();
            *len -= before - entries.len();
            entries.is_empty()
        });
        emptied.for_each(drop);
    }

    pub(crate) fn first(&self, lane: usize) -> Option<Position> {
        let ((_, ledger), entries) = self.entries.range((lane, LedgerId(0))..(lane + 1, LedgerId(0))).next()?;
        Some(Position { ledger: *ledger, entry: entries.min()? })
    }

    pub(crate) fn in_lane(&self, lane: usize) -> impl Iterator<Item = Position> {
        let ledgers = self.entries.range((lane, LedgerId(0))..(lane + 1, LedgerId(0)));
        ledgers.flat_map(|(&(_, ledger), entries)| entries.iter().map(move |entry| Position { ledger, entry }))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, Position)> {
        self.entries
            .iter()
            .flat_map(|(&(lane, ledger), entries)| entries.iter().map(move |entry| (lane, Position { ledger, entry })))
    }

    pub(crate) fn into_iter(self) -> impl Iterator<Item = (usize, Position)> {
        let of_ledger = |((lane, ledger), entries): (_, RoaringTreemap)| {
            entries.into_iter().map(move |entry| (lane, Position { ledger, entry }))
        };
        self.entries.into_iter().flat_map(of_ledger)
    }
}

/// Positions that each fall due a fixed time after they were added, and never sooner.
#[derive(Debug)]
pub(crate) struct Timers {
    delay: Duration,
    steps: VecDeque<(Instant, PositionSet)>,
}

impl Timers {
    pub(crate) fn new(delay: Duration) -> Self {
        Self { delay, steps: VecDeque::new() }
    }

    pub(crate) fn start(&mut self, lane: usize, position: Position) {
        let due = Instant::now() + self.delay;
        if self.steps.back().is_none_or(|(deadline, _)| *deadline < due) {
            self.steps.push_back((due + self.delay / TIMER_STEPS, PositionSet::default()));
        }
        if let Some((_, positions)) = self.steps.back_mut() {
            positions.insert(lane, position);
        }
    }

    pub(crate) fn sets(&mut self) -> impl Iterator<Item = &mut PositionSet> {
        self.steps.iter_mut().map(|(_, positions)| positions)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.steps.front().map(|(deadline, _)| *deadline)
    }

    pub(crate) fn take_due(&mut self, now: Instant) -> Option<PositionSet> {
        self.steps.pop_front_if(|(deadline, _)| *deadline <= now).map(|(_, positions)| positions)
    }
}
