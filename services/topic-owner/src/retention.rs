//! How much a topic keeps of what no cursor needs.

use std::{ops::Range, time::Duration};

use geminga_protocol::{LedgerId, Retention, Timestamp};

use crate::{Offset, aging::slack, cursor::Cursor, delays::Delays};

/// Entries go once they are past either limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Keep {
    pub(crate) time: Option<Duration>,
    /// Of the whole topic.
    bytes: Option<u64>,
}

impl Keep {
    pub(crate) const NOTHING: Self = Self { time: None, bytes: Some(0) };
    /// For a topic with no durable subscription and no policy.
    pub(crate) const A_DAY: Self = Self { time: Some(Duration::from_hours(24)), bytes: None };

    pub(crate) fn of(policy: Option<Retention>, has_durable: bool) -> Self {
        match policy.map(|it| Self { time: it.time(), bytes: it.bytes() }) {
            Some(keep) if keep.bytes != Some(0) => keep,
            None if !has_durable => Self::A_DAY,
            _ => Self::NOTHING,
        }
    }

    /// `bytes_after` is what the topic holds after the entries in question, of which `time` is the latest.
    pub(crate) fn lets_go(self, time: Timestamp, bytes_after: u64, now: Timestamp) -> bool {
        self.bytes.is_some_and(|limit| bytes_after >= limit) || self.time.is_some_and(|limit| time.after(limit) <= now)
    }

    /// A little more. Waiting for this makes each trim worth its commit.
    #[must_use]
    pub(crate) fn with_slack(self) -> Self {
        Self {
            time: self.time.map(|time| time.saturating_add(slack(time))),
            bytes: self.bytes.map(|bytes| bytes.saturating_add(bytes / 100)),
        }
    }
}

/// All that keeps a topic's entries from being deleted.
pub(crate) struct Holds<'a> {
    pub(crate) cursors: Vec<&'a Cursor>,
    pub(crate) keep: Keep,
    pub(crate) delays: &'a Delays,
    /// It may go whole, but its start must not change.
    pub(crate) uploading: Option<LedgerId>,
    pub(crate) now: Timestamp,
}

impl Holds<'_> {
    pub(crate) fn are_done_with(&self, offsets: Range<Offset>) -> bool {
        self.cursors.iter().all(|cursor| cursor.covers(offsets.clone()))
    }

    /// The first offset from this one on that some cursor needs.
    pub(crate) fn first_needed(&self, from: Offset) -> Offset {
        self.cursors.iter().map(|cursor| cursor.next_unacked(from)).min().unwrap_or(Offset::MAX)
    }

    /// The time from which retention counts for entries that were stored by `stored`.
    pub(crate) fn age_from(&self, offsets: Range<Offset>, stored: Timestamp) -> Timestamp {
        stored.max(self.delays.latest_in(offsets).unwrap_or_default())
    }

    pub(crate) fn let_go(&self, keep: Keep, offsets: Range<Offset>, stored: Timestamp, bytes_after: u64) -> bool {
        // The first test is the cheapest.
        keep.lets_go(stored, bytes_after, self.now)
            && self.are_done_with(offsets.clone())
            && keep.lets_go(self.age_from(offsets, stored), bytes_after, self.now)
    }
}
