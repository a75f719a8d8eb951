//! Shares key slots out by consistent hashing, so that a consumer that joins or leaves moves only its own share.

use std::collections::{BTreeMap, BTreeSet};

use geminga_protocol::KeySlot;

use super::Consumers;
use crate::AttachmentId;

const POINTS_PER_CONSUMER: u32 = 100;

#[derive(Default)]
pub(super) struct Ring {
    points: BTreeSet<(KeySlot, AttachmentId)>,
    /// Tells apart consumers of one name. A consumer that comes back under its name so gets its keys back.
    ordinals: BTreeMap<AttachmentId, u32>,
}

impl Ring {
    pub(super) fn regroup(&mut self, consumers: &Consumers) {
        if self.ordinals.extract_if(.., |id, _| !consumers.contains_key(id)).count() > 0 {
            self.points.retain(|(_, id)| consumers.contains_key(id));
        }
        for (id, consumer) in consumers {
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
    }

    pub(super) fn owner(&self, slot: KeySlot) -> Option<AttachmentId> {
        self.points.range((slot, AttachmentId(0))..).next().or(self.points.first()).map(|(_, id)| *id)
    }
}
