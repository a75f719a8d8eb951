//! Shares key slots out among consumers. Those that choose their slots get just those.

use std::collections::{BTreeMap, BTreeSet};

use geminga_protocol::KeySlot;

use super::Consumers;
use crate::AttachmentId;

const POINTS_PER_CONSUMER: u32 = 100;

/// Both go by consumers' names, so keys stay where they are when the topic moves.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum KeyAssignment {
    /// By consistent hashing: a consumer that joins or leaves moves only its own share, and shares differ by chance.
    #[default]
    Ring,
    /// In equal ranges, of which each shifts when a consumer joins or leaves.
    Ranges,
}

#[derive(Default)]
pub(super) struct Ring {
    assignment: KeyAssignment,
    /// In order.
    points: Vec<(KeySlot, AttachmentId)>,
    /// Tells apart consumers of one name. A consumer that comes back under its name so gets its keys back.
    ordinals: BTreeMap<AttachmentId, u32>,
    /// By the first slot of each range, with the last.
    chosen: BTreeMap<u16, (u16, AttachmentId)>,
}

impl Ring {
    pub(super) fn new(assignment: KeyAssignment) -> Self {
        Self { assignment, ..Self::default() }
    }

    fn split_evenly(&mut self, consumers: &Consumers) {
        let in_order = BTreeSet::from_iter(consumers.iter().map(|(id, consumer)| (&consumer.name, *id)));
        let bound = |index: usize| (index << u16::BITS) / in_order.len();
        let shares = in_order.iter().enumerate().filter(|(index, _)| bound(*index) < bound(index + 1));
        self.chosen =
            shares.map(|(index, (_, id))| (bound(index) as u16, ((bound(index + 1) - 1) as u16, *id))).collect();
    }

    pub(super) fn regroup(&mut self, consumers: &Consumers) {
        if self.assignment == KeyAssignment::Ranges && consumers.values().all(|consumer| consumer.keys.is_none()) {
            return self.split_evenly(consumers);
        }
        if self.ordinals.extract_if(.., |id, _| !consumers.contains_key(id)).count() > 0 {
            self.points.retain(|(_, id)| consumers.contains_key(id));
        }
        self.chosen.clear();
        for (id, consumer) in consumers {
            if let Some(keys) = &consumer.keys {
                self.chosen.extend(keys.ranges().iter().map(|range| (*range.start(), (*range.end(), *id))));
                continue;
            }
            if self.ordinals.contains_key(id) {
                continue;
            }
            let namesakes = consumers.iter().filter(|(_, other)| other.name == consumer.name);
            let taken: BTreeSet<u32> = namesakes.filter_map(|(other, _)| self.ordinals.get(other).copied()).collect();
            let ordinal = (0..).zip(&taken).take_while(|(free, used)| free == *used).count() as u32;
            self.ordinals.insert(*id, ordinal);
            let point = |index| (KeySlot::of(format!("{}\0{ordinal}\0{index}", consumer.name).as_bytes()), *id);
            self.points.extend((0..POINTS_PER_CONSUMER).map(point));
        }
        self.points.sort_unstable();
    }

    pub(super) fn owner(&self, slot: KeySlot) -> Option<AttachmentId> {
        if let Some((_, (last, id))) = self.chosen.range(..=slot.0).next_back() {
            return (slot.0 <= *last).then_some(*id);
        }
        let next = self.points.partition_point(|(point, _)| *point < slot);
        self.points.get(next).or(self.points.first()).map(|(_, id)| *id)
    }
}
