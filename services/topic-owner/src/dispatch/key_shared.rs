//! Key_Shared: each key goes to one consumer at a time, in order.
//!
//! Invariant: each unacknowledged entry before `next` is withheld, released, held or set aside. A slot's entries are
//! set aside in `moving` while a consumer other than its owner holds any of them, and otherwise in its owner's
//! `waiting`. Both are served oldest first, and before anything new, so nothing overtakes an earlier entry of its key.
//!
//! The exception is the rest of a chunked message. Its holder cannot let go of the slot until it has that too.

use std::{
    collections::{BTreeMap, HashMap, hash_map},
    ops::Range,
};

use geminga_protocol::{ChunkedId, KeySlot};
use roaring::RoaringTreemap;

use super::{
    Backlog, Consumer, Consumers, KeyAssignment, Legacy, Outlet, Strategy, UnackedLimits, holds::Holds, ring::Ring,
};
use crate::{AttachmentId, Offset};

/// Only offsets are set aside, at about two bytes each, so dispatch can run far ahead of a slow key.
const SET_ASIDE_MAX: u64 = 4_000_000;

pub(super) struct KeyShared {
    ring: Ring,
    holds: Holds<KeySlot>,
    /// Who holds a slot's entries, and how many.
    slot_holders: foldhash::HashMap<KeySlot, (AttachmentId, u32)>,
    waiting: BTreeMap<AttachmentId, RoaringTreemap>,
    moving: HashMap<KeySlot, RoaringTreemap>,
    set_aside: u64,
    /// No longer withheld, and not yet looked at.
    released: RoaringTreemap,
    /// Held since before the consumer joined. Nothing is sent until the keys of these have been read.
    inherited: BTreeMap<Offset, AttachmentId>,
    next: Offset,
}

impl KeyShared {
    pub(super) fn new(limits: UnackedLimits, assignment: KeyAssignment) -> Self {
        Self {
            ring: Ring::new(assignment),
            holds: Holds::new(limits),
            slot_holders: Default::default(),
            waiting: BTreeMap::new(),
            moving: HashMap::new(),
            set_aside: 0,
            released: RoaringTreemap::new(),
            inherited: BTreeMap::new(),
            next: 0,
        }
    }

    /// The slot's owner, unless another consumer still holds some of its entries.
    fn receiver(&self, slot: KeySlot) -> Option<AttachmentId> {
        self.ring.owner(slot).filter(|owner| self.slot_holders.get(&slot).is_none_or(|(holder, _)| holder == owner))
    }

    fn set_aside(&mut self, offset: Offset, slot: KeySlot) {
        let is_new = match self.receiver(slot) {
            Some(owner) => self.waiting.entry(owner).or_default().insert(offset),
            None => self.moving.entry(slot).or_default().insert(offset),
        };
        self.set_aside += u64::from(is_new);
    }

    fn hold(&mut self, offset: Offset, slot: KeySlot, consumer: AttachmentId, chunk_of: Option<ChunkedId>) {
        self.holds.hold(offset, consumer, slot, chunk_of);
        self.slot_holders.entry(slot).or_insert((consumer, 0)).1 += 1;
    }

    fn release_from(&mut self, slot: KeySlot) {
        let hash_map::Entry::Occupied(mut holder) = self.slot_holders.entry(slot) else { return };
        holder.get_mut().1 -= 1;
        if holder.get().1 == 0 {
            holder.remove();
            if self.moving.contains_key(&slot)
                && let Some(owner) = self.ring.owner(slot)
                && let Some(offsets) = self.moving.remove(&slot)
            {
                let waiting = self.waiting.entry(owner).or_default();
                self.set_aside -= waiting.intersection_len(&offsets);
                *waiting |= offsets;
            }
        }
    }

    /// Answers whether it got through them.
    fn hold_inherited(&mut self, outlet: &mut dyn Outlet) -> bool {
        while let Some((&offset, &consumer)) = self.inherited.first_key_value() {
            let Some((slot, chunk_of)) = look_at(offset, outlet) else { return false };
            self.inherited.remove(&offset);
            // A latecomer's key may have gone to another consumer meanwhile.
            if self.slot_holders.get(&slot).is_none_or(|(holder, _)| *holder == consumer) {
                self.hold(offset, slot, consumer, chunk_of);
            }
        }
        true
    }

    fn can_take(&self, id: AttachmentId, consumer: &Consumer) -> bool {
        consumer.has_credit() && self.holds.has_room(id)
    }

    fn wants_new(&self, id: AttachmentId, consumer: &Consumer) -> bool {
        self.can_take(id, consumer) && !self.waiting.contains_key(&id)
    }

    fn send_waiting(
        &mut self,
        id: AttachmentId,
        consumer: &mut Consumer,
        backlog: &Backlog<'_>,
        outlet: &mut dyn Outlet,
    ) {
        let Some(mut offsets) = self.waiting.remove(&id) else { return };
        let mut served_until = 0;
        for offset in &offsets {
            if backlog.has(offset) && self.holds.holder(offset).is_none() {
                if !self.can_take(id, consumer) {
                    break;
                }
                let Some((slot, chunk_of)) = look_at(offset, outlet) else { break };
                let Some(cost) = outlet.send(id, offset) else { break };
                consumer.spend(cost);
                self.hold(offset, slot, id, chunk_of);
            }
            served_until = offset + 1;
        }
        self.set_aside -= offsets.remove_range(..served_until);
        if !offsets.is_empty() {
            self.waiting.insert(id, offsets);
        }
    }

    /// Reads on for as long as some consumer could take what turns up.
    fn send_new(&mut self, consumers: &mut Consumers, backlog: &Backlog<'_>, outlet: &mut dyn Outlet) {
        let mut hungry = consumers.iter().filter(|(id, consumer)| self.wants_new(**id, consumer)).count();
        self.released.remove_range(self.next..);
        while hungry > 0 && self.set_aside < SET_ASIDE_MAX && !self.holds.is_full() {
            let released = self.released.min();
            let offset = released.unwrap_or_else(|| backlog.next(self.next));
            self.next = self.next.max(offset);
            if offset >= backlog.end {
                return;
            }
            if released.is_none_or(|offset| backlog.has(offset)) && self.holds.holder(offset).is_none() {
                let Some((slot, chunk_of)) = look_at(offset, outlet) else { return };
                let (by_key, by_pin) = (self.receiver(slot), self.holds.pinned_to(chunk_of));
                match by_pin.or(by_key).and_then(|id| Some((id, consumers.get_mut(&id)?))) {
                    Some((id, consumer)) if self.wants_new(id, consumer) => {
                        let Some(cost) = outlet.send(id, offset) else { return };
                        consumer.spend(cost);
                        self.hold(offset, slot, id, chunk_of);
                        hungry -= usize::from(!self.can_take(id, consumer));
                    }
                    Some((id, _)) if by_key != Some(id) => {
                        self.holds.await_pin(chunk_of);
                        self.set_aside += u64::from(self.waiting.entry(id).or_default().insert(offset));
                    }
                    _ => self.set_aside(offset, slot),
                }
            }
            self.released.remove(offset);
            self.next = self.next.max(offset + 1);
        }
    }

    /// What is set aside may no longer be with its receiver, so it is sorted again from the oldest entry on.
    fn sort_again(&mut self) {
        let moving = self.moving.drain().filter_map(|(_, offsets)| offsets.min()).min();
        self.next = moving.unwrap_or(self.next).min(self.reach().start);
        self.waiting.clear();
        self.set_aside = 0;
    }
}

fn look_at(offset: Offset, outlet: &mut dyn Outlet) -> Option<(KeySlot, Option<ChunkedId>)> {
    Some((outlet.key_slot(offset)?, outlet.chunk_of(offset)?))
}

impl Strategy for KeyShared {
    fn regroup(&mut self, consumers: &mut Consumers) {
        self.sort_again();
        self.ring.regroup(consumers);
        self.inherited.retain(|_, holder| consumers.contains_key(holder));
        for (offset, slot) in self.holds.release_orphans(consumers) {
            self.release_from(slot);
            self.next = self.next.min(offset);
        }
    }

    fn dispatch(&mut self, consumers: &mut Consumers, backlog: &Backlog<'_>, outlet: &mut dyn Outlet) {
        if self.holds.take_strays() {
            self.sort_again();
        }
        if !self.hold_inherited(outlet) {
            return;
        }
        for (id, consumer) in consumers.iter_mut() {
            self.send_waiting(*id, consumer, backlog, outlet);
        }
        self.send_new(consumers, backlog, outlet);
    }

    fn inherit(&mut self, _: &mut Consumers, _: &Backlog<'_>, id: AttachmentId, Legacy { offsets, .. }: Legacy<'_>) {
        for offset in offsets.iter().filter(|offset| self.holds.holder(*offset).is_none()) {
            self.inherited.entry(offset).or_insert(id);
            // If it turns out not to be held, it must be looked at again.
            self.next = self.next.min(offset);
        }
    }

    fn acknowledge(&mut self, range: Range<Offset>) {
        if !self.inherited.is_empty() {
            self.inherited.extract_if(range.clone(), |_, _| true).for_each(drop);
        }
        for _ in range.clone() {
            let Some(slot) = self.holds.release_first(range.clone()) else { break };
            self.release_from(slot);
        }
    }

    fn release(&mut self, offsets: RoaringTreemap) {
        self.released |= offsets;
    }

    fn take_back(&mut self, _: &mut Consumers, from: AttachmentId, offsets: &mut Vec<Offset>) {
        offsets.retain(|offset| self.holds.holder(*offset).or(self.inherited.get(offset).copied()) == Some(from));
        for offset in offsets.iter().copied() {
            self.inherited.remove(&offset);
            let Some(slot) = self.holds.release_first(offset..offset + 1) else { continue };
            self.release_from(slot);
            if offset < self.next {
                self.set_aside(offset, slot);
            }
        }
    }

    /// Leaves out moving slots, which can be many, and whose entries may wait long.
    fn reach(&self) -> Range<Offset> {
        self.waiting.values().chain([&self.released]).filter_map(RoaringTreemap::min).fold(self.next, Offset::min)
            ..self.next
    }

    fn limit_unacked(&mut self, limits: UnackedLimits) {
        self.holds.limits = limits;
    }

    fn unacked(&self, consumer: AttachmentId, _: &Backlog<'_>) -> u64 {
        self.holds.count(consumer) + self.inherited.values().filter(|holder| **holder == consumer).count() as u64
    }
}
