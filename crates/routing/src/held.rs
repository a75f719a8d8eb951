//! The entries that a client was given and has not acknowledged, and when each is due to be sent again.
//!
//! Invariant: the client's window is computed from these sets, so no ack, however often it comes, frees two places.

use std::{collections::BTreeMap, time::Duration};

use geminga_protocol::{BatchAcks, BatchPlace, Position};
use tokio::time::Instant;

use crate::{
    inflow::LAST_POSITION,
    positions::{PositionSet, Timers},
};

/// A lane, and a position in it.
pub(crate) type Place = (usize, Position);

pub(crate) struct Held {
    entries: PositionSet,
    /// Those of the entries that are not just one message to the client.
    composites: BTreeMap<Place, Composite>,
    composite_messages: u64,
    /// Those that were delayed, which a cumulative ack spares.
    delayed: PositionSet,
    /// The messages that were rejected, of each batch that waits to be sent again.
    rejected: BTreeMap<Place, Vec<u32>>,
    ack_timers: Option<Timers>,
    nack_timers: Timers,
}

struct Composite {
    /// How many of its messages the client holds.
    messages: u32,
    /// Those that it has acknowledged or rejected.
    settled: BatchAcks,
    has_rejected: bool,
    is_batch: bool,
}

impl Held {
    pub(crate) fn new(ack_timeout: Option<Duration>, nack_delay: Duration) -> Self {
        let (entries, composites, composite_messages, delayed, rejected) = Default::default();
        Self {
            entries,
            composites,
            composite_messages,
            delayed,
            rejected,
            ack_timers: ack_timeout.map(Timers::new),
            nack_timers: Timers::new(nack_delay),
        }
    }

    pub(crate) fn messages(&self) -> u64 {
        self.entries.len() - self.composites.len() as u64 + self.composite_messages
    }

    pub(crate) fn contains(&self, (lane, position): Place) -> bool {
        self.entries.contains(lane, position)
    }

    pub(crate) fn entry_count(&self) -> u64 {
        self.entries.len()
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = Place> {
        self.entries.iter()
    }

    /// The messages of a batch that the client has been given, and has said nothing of. `None` for any other entry.
    pub(crate) fn unsettled(&self, place: Place) -> Option<Vec<u32>> {
        let Composite { messages, settled, .. } = self.composites.get(&place).filter(|it| it.is_batch)?;
        Some((0..settled.size()).filter(|index| !settled.contains(*index)).take(*messages as usize).collect())
    }

    pub(crate) fn note_delayed(&mut self, (lane, position): Place) {
        self.delayed.insert(lane, position);
    }

    pub(crate) fn is_delayed(&self, (lane, position): Place) -> bool {
        self.delayed.contains(lane, position)
    }

    pub(crate) fn has_delayed(&self, lane: usize) -> bool {
        self.delayed.first(lane).is_some()
    }

    /// How many messages an entry has, if it is held.
    pub(crate) fn size_of(&self, place: Place) -> Option<u32> {
        self.contains(place).then(|| self.composites.get(&place).map_or(1, |composite| composite.settled.size()))
    }

    /// As one message.
    pub(crate) fn hold(&mut self, (lane, position): Place) {
        self.entries.insert(lane, position);
        self.ack_timers.iter_mut().for_each(|timers| timers.start(lane, position));
    }

    /// As no message yet.
    pub(crate) fn hold_composite(&mut self, place: Place, acked: BatchAcks, is_batch: bool) {
        self.release(place);
        self.entries.insert(place.0, place.1);
        self.composites.insert(place, Composite { messages: 0, settled: acked, has_rejected: false, is_batch });
    }

    /// The client is given messages of a composite, and its time to acknowledge starts anew.
    pub(crate) fn add_messages(&mut self, place: Place, count: u32) {
        let Some(composite) = self.composites.get_mut(&place) else { return };
        composite.messages += count;
        self.composite_messages += u64::from(count);
        self.stop_ack_timer(place);
        self.ack_timers.iter_mut().for_each(|timers| timers.start(place.0, place.1));
    }

    fn stop_ack_timer(&mut self, (lane, position): Place) {
        self.ack_timers.iter_mut().flat_map(Timers::sets).for_each(|set| _ = set.remove(lane, position));
    }

    fn release(&mut self, place: Place) -> bool {
        self.composite_messages -= self.composites.remove(&place).map_or(0, |composite| composite.messages.into());
        self.stop_ack_timer(place);
        self.entries.remove(place.0, place.1)
    }

    /// Answers whether the client has now acknowledged every message of the entry.
    pub(crate) fn settle(&mut self, place: Place, part: &BatchAcks, is_rejection: bool) -> bool {
        let Some(composite) = self.composites.get_mut(&place) else { return part.remaining() == 0 };
        let before = composite.settled.remaining();
        composite.settled.merge(part);
        let count = composite.messages.min(before - composite.settled.remaining());
        composite.messages -= count;
        composite.has_rejected |= is_rejection;
        self.composite_messages -= u64::from(count);
        let has_rejected = composite.has_rejected;
        composite.settled.remaining() == 0 && self.release(place) && !has_rejected
    }

    /// Answers whether the client held it.
    pub(crate) fn reject(&mut self, place: Place, within: Option<BatchPlace>) -> bool {
        let is_held = self.contains(place);
        match within.zip(self.composites.get(&place)) {
            Some((BatchPlace { index, size }, composite)) => {
                self.rejected.entry(place).or_default().extend((!composite.settled.contains(index)).then_some(index));
                self.settle(place, &BatchAcks::one(index, size), true)
            }
            None => self.release(place),
        };
        if is_held {
            self.nack_timers.start(place.0, place.1);
        }
        is_held
    }

    pub(crate) fn forget(&mut self, place: Place) {
        self.release(place);
        self.nack_timers.sets().chain([&mut self.delayed]).for_each(|set| _ = set.remove(place.0, place.1));
        self.rejected.remove(&place);
    }

    pub(crate) fn forget_lane(&mut self, lane: usize) {
        self.delayed.remove_before(lane, LAST_POSITION, &PositionSet::default());
        self.forget_covered(lane, LAST_POSITION);
    }

    /// Forgets what a cumulative ack covers.
    pub(crate) fn forget_covered(&mut self, lane: usize, end: Position) {
        let (range, spared) = ((lane, Position::new(0, 0))..(lane, end), std::mem::take(&mut self.delayed));
        self.rejected.extract_if(range.clone(), |(_, position), _| !spared.contains(lane, *position)).for_each(drop);
        let forgotten = self.composites.extract_if(range, |(_, position), _| !spared.contains(lane, *position));
        self.composite_messages -= forgotten.map(|(_, composite)| u64::from(composite.messages)).sum::<u64>();
        self.sets().for_each(|set| set.remove_before(lane, end, &spared));
        self.delayed = spared;
    }

    fn sets(&mut self) -> impl Iterator<Item = &mut PositionSet> {
        let timers = self.ack_timers.iter_mut().chain([&mut self.nack_timers]);
        timers.flat_map(Timers::sets).chain([&mut self.entries])
    }

    /// Counts those that wait to be sent again, as does the next.
    pub(crate) fn first(&mut self, lane: usize) -> Option<Position> {
        self.sets().filter_map(|set| set.first(lane)).min()
    }

    pub(crate) fn all_before(&mut self, lane: usize, end: Position) -> PositionSet {
        let mut all = PositionSet::default();
        self.sets().flat_map(|set| set.in_lane(lane).take_while(|it| *it < end)).for_each(|it| all.insert(lane, it));
        all
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.ack_timers.iter().chain([&self.nack_timers]).filter_map(Timers::deadline).min()
    }

    /// Those whose time to be acknowledged has run out. The caller forgets them, as it does the next.
    pub(crate) fn take_timed_out(&mut self, now: Instant) -> Vec<Place> {
        std::iter::from_fn(|| self.ack_timers.as_mut()?.take_due(now)).flat_map(PositionSet::into_iter).collect()
    }

    /// Those that were rejected and have waited until a time, or all of them, with the messages of batches.
    pub(crate) fn take_rejected(&mut self, until: Option<Instant>) -> Vec<(Place, Vec<u32>)> {
        let due = std::iter::from_fn(|| self.nack_timers.take_due(until.or(self.nack_timers.deadline())?));
        due.flat_map(PositionSet::into_iter)
            .map(|place| (place, self.rejected.remove(&place).unwrap_or_default()))
            .collect()
    }
}
