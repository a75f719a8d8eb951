//! What a subscription has acknowledged, and how its attempts at the rest have gone.
//!
//! Invariant: `mark` is unacknowledged, and nothing else here lies before it. No hole is ever dropped.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use geminga_protocol::BatchAcks;
use roaring::RoaringTreemap;

use crate::{Offset, offsets};

#[derive(Debug, Clone, Default)]
pub(crate) struct Cursor {
    mark: Offset,
    acked: RoaringTreemap,
    attempts: BTreeMap<Offset, Attempts>,
    /// Entries that a client held when it died.
    suspects: RoaringTreemap,
    /// Batches that are acknowledged in part.
    parts: BTreeMap<Offset, BatchAcks>,
    unsaved_acks: RoaringTreemap,
    unsaved_parts: BTreeSet<Offset>,
    unsaved_attempts: BTreeSet<Offset>,
    unsaved_suspects: RoaringTreemap,
    changed: bool,
}

/// It is stored as it is.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Attempts {
    #[prost(uint32, tag = "1")]
    pub(crate) failures: u32,
    /// It has been fatal on its own, so the failures include the death that made it a suspect.
    #[prost(bool, tag = "2")]
    pub(crate) is_proven: bool,
    /// The messages of a batch that failed last. Empty for all.
    #[prost(uint32, repeated, tag = "3")]
    pub(crate) culprits: Vec<u32>,
    /// It is not sent before this time. Zero if it is not resting.
    #[prost(uint64, tag = "4")]
    pub(crate) rests_until: u64,
    #[prost(message, optional, boxed, tag = "5")]
    pub(crate) loan: Option<Box<Loan>>,
    /// The earlier chunks of its message, if that has been lent.
    #[prost(uint64, repeated, tag = "6")]
    pub(crate) chunks: Vec<Offset>,
}

/// A client with no attachment has the entry for as long as it rests.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Loan {
    #[prost(bool, tag = "1")]
    pub(crate) is_alone: bool,
    /// The messages of a batch of which the client has said nothing yet.
    #[prost(uint32, repeated, tag = "2")]
    pub(crate) unsettled: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    pub(crate) rejected: Vec<u32>,
    /// What the client has asked for those.
    #[prost(uint64, optional, tag = "4")]
    pub(crate) rest_millis: Option<u64>,
}

/// A whole cursor, or what one has gained. Merging one twice changes nothing.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct CursorImage {
    pub(crate) mark: Offset,
    pub(crate) acked: RoaringTreemap,
    pub(crate) attempts: BTreeMap<Offset, Attempts>,
    pub(crate) suspects: RoaringTreemap,
    pub(crate) parts: BTreeMap<Offset, BatchAcks>,
}

impl Cursor {
    pub(crate) fn starting_at(mark: Offset) -> Self {
        Self { mark, ..Self::default() }
    }

    /// As [`Self::starting_at`], but it also has these earlier entries before it.
    pub(crate) fn starting_with(earlier: &RoaringTreemap, start: Offset) -> Self {
        let mark = earlier.min().map_or(start, |first| first.min(start));
        Self { mark, acked: offsets::spanning(mark..start) - earlier, ..Self::default() }
    }

    /// The first unacknowledged offset.
    pub(crate) fn mark(&self) -> Offset {
        self.mark
    }

    pub(crate) fn is_acked(&self, offset: Offset) -> bool {
        offset < self.mark || self.acked.contains(offset)
    }

    pub(crate) fn covers(&self, range: Range<Offset>) -> bool {
        let rest = range.start.max(self.mark)..range.end;
        rest.is_empty() || self.acked.contains_range(rest)
    }

    /// The first unacknowledged offset at or after `from`.
    pub(crate) fn next_unacked(&self, from: Offset) -> Offset {
        offsets::first_absent(&self.acked, from.max(self.mark))
    }

    pub(crate) fn unacked_in(&self, range: Range<Offset>) -> u64 {
        let rest = range.start.max(self.mark)..range.end;
        if rest.is_empty() { 0 } else { rest.end - rest.start - self.acked.range_cardinality(rest) }
    }

    pub(crate) fn unacked_among(&self, mut offsets: RoaringTreemap) -> RoaringTreemap {
        offsets.remove_range(..self.mark);
        offsets - &self.acked
    }

    /// The unacknowledged offset that has `index` others before it, or `end` if there are too few.
    pub(crate) fn nth_unacked(&self, index: u64, end: Offset) -> Offset {
        let (mut low, mut high) = (self.mark.min(end), end);
        while low < high {
            let middle = low + (high - low) / 2;
            if self.unacked_in(0..middle + 1) > index { high = middle } else { low = middle + 1 }
        }
        low
    }

    /// The runs of acknowledged offsets after the mark.
    pub(crate) fn acked_runs(&self) -> impl Iterator<Item = Range<Offset>> {
        offsets::runs(&self.acked)
    }

    pub(crate) fn acknowledge(&mut self, range: Range<Offset>) {
        if self.covers(range.clone()) {
            return;
        }
        self.changed = true;
        for (offset, _) in self.attempts.extract_if(range.clone(), |_, _| true) {
            self.unsaved_attempts.remove(&offset);
        }
        if !self.suspects.is_empty() {
            self.suspects.remove_range(range.clone());
            self.unsaved_suspects.remove_range(range.clone());
        }
        for (offset, _) in self.parts.extract_if(range.clone(), |_, _| true) {
            self.unsaved_parts.remove(&offset);
        }
        if range.start > self.mark {
            self.acked.insert_range(range.clone());
            self.unsaved_acks.insert_range(range);
        } else {
            self.advance_to(range.end);
        }
    }

    /// Answers whether that leaves nothing of the batch, which the caller then acknowledges whole.
    pub(crate) fn acknowledge_part(&mut self, offset: Offset, part: &BatchAcks) -> bool {
        if self.is_acked(offset) {
            return false;
        }
        self.changed = true;
        self.unsaved_parts.insert(offset);
        self.parts.entry(offset).and_modify(|acked| acked.merge(part)).or_insert_with(|| part.clone()).remaining() == 0
    }

    pub(crate) fn acked_part(&self, offset: Offset) -> Option<&BatchAcks> {
        self.parts.get(&offset)
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = (Offset, &BatchAcks)> {
        self.parts.iter().map(|(offset, part)| (*offset, part))
    }

    /// What this has acknowledged, and the other has not.
    pub(crate) fn ahead_of(&self, other: &Self) -> RoaringTreemap {
        other.unacked_among(offsets::spanning(other.mark.min(self.mark)..self.mark) | &self.acked)
    }

    pub(crate) fn forget_part(&mut self, offset: Offset) {
        self.parts.remove(&offset);
    }

    /// The indexes of batches are about to mean other messages. The cursor must then be saved whole.
    pub(crate) fn forget_parts(&mut self) {
        self.parts.clear();
        self.attempts
            .retain(|_, it| it.culprits.is_empty() && it.loan.as_ref().is_none_or(|it| it.unsettled.is_empty()));
    }

    fn advance_to(&mut self, offset: Offset) {
        self.mark = self.next_unacked(offset);
        for offsets in [&mut self.acked, &mut self.unsaved_acks] {
            if offsets.min().is_some_and(|lowest| lowest < self.mark) {
                offsets.remove_range(..self.mark);
            }
        }
    }

    pub(crate) fn attempts(&self, offset: Offset) -> Option<&Attempts> {
        self.attempts.get(&offset)
    }

    pub(crate) fn attempts_in(&self, range: Range<Offset>) -> impl Iterator<Item = (Offset, &Attempts)> {
        self.attempts.range(range).map(|(offset, attempts)| (*offset, attempts))
    }

    /// `None` if the entry is acknowledged.
    pub(crate) fn edit_attempts(&mut self, offset: Offset) -> Option<&mut Attempts> {
        (!self.is_acked(offset)).then(|| {
            self.changed = true;
            self.unsaved_attempts.insert(offset);
            self.attempts.entry(offset).or_default()
        })
    }

    pub(crate) fn is_suspect(&self, offset: Offset) -> bool {
        self.suspects.contains(offset)
    }

    pub(crate) fn suspect(&mut self, offset: Offset) {
        if !self.is_acked(offset) && self.suspects.insert(offset) {
            self.unsaved_suspects.insert(offset);
            self.changed = true;
        }
    }

    /// Takes back whatever claims to lie past the topic's end, which would hide later messages.
    pub(crate) fn clamp(&mut self, end: Offset) -> bool {
        self.attempts.retain(|offset, _| *offset < end);
        let had_parts = !self.parts.split_off(&end).is_empty();
        let was_past = self.acked.remove_range(end..) > 0 || self.mark > end || had_parts;
        if self.mark > end {
            *self = Self::starting_at(end);
        }
        was_past
    }

    pub(crate) fn is_changed(&self) -> bool {
        self.changed
    }

    /// What has changed since an image was last taken.
    pub(crate) fn take_changes(&mut self) -> CursorImage {
        self.changed = false;
        let counted = std::mem::take(&mut self.unsaved_attempts).into_iter();
        let parts = std::mem::take(&mut self.unsaved_parts).into_iter();
        CursorImage {
            mark: self.mark,
            parts: parts.filter_map(|offset| Some((offset, self.parts.get(&offset)?.clone()))).collect(),
            acked: std::mem::take(&mut self.unsaved_acks),
            attempts: counted.filter_map(|offset| Some((offset, self.attempts(offset)?.clone()))).collect(),
            suspects: std::mem::take(&mut self.unsaved_suspects),
        }
    }

    pub(crate) fn take_whole(&mut self) -> CursorImage {
        self.take_changes();
        self.acked.optimize();
        CursorImage {
            mark: self.mark,
            acked: self.acked.clone(),
            attempts: self.attempts.clone(),
            suspects: self.suspects.clone(),
            parts: self.parts.clone(),
        }
    }

    pub(crate) fn merge(&mut self, image: CursorImage) {
        if !self.attempts.is_empty() || !self.parts.is_empty() {
            for offset in &image.acked {
                self.attempts.remove(&offset);
                self.parts.remove(&offset);
            }
        }
        self.acked |= image.acked;
        self.advance_to(image.mark);
        self.attempts = self.attempts.split_off(&self.mark);
        self.attempts.extend(image.attempts);
        self.parts = self.parts.split_off(&self.mark);
        self.parts.extend(image.parts);
        let suspects = std::mem::take(&mut self.suspects) | image.suspects;
        self.suspects = self.unacked_among(suspects);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const END: u64 = 120;

    #[derive(Debug, Clone)]
    enum Step {
        Acknowledge(Range<u64>),
        Redeliver(u64),
        SaveChanges,
        SaveWhole,
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            8 => (0..END).prop_map(|offset| Step::Acknowledge(offset..offset + 1)),
            2 => (0..END, 0..20u64).prop_map(|(start, length)| Step::Acknowledge(start..END.min(start + length))),
            1 => (0..END / 2).prop_map(|end| Step::Acknowledge(0..end)),
            3 => (0..END).prop_map(Step::Redeliver),
            2 => Just(Step::SaveChanges),
            1 => Just(Step::SaveWhole),
        ]
    }

    /// `model` maps each unacknowledged offset to its redeliveries. `base` shifts the cursor's offsets.
    fn assert_matches(cursor: &Cursor, base: u64, model: &BTreeMap<u64, u32>) {
        let next = |from| model.range(from..).next().map_or(END, |(offset, _)| *offset);
        assert_eq!(cursor.mark(), base + next(0));
        for offset in 0..END {
            assert_eq!(cursor.is_acked(base + offset), !model.contains_key(&offset));
            assert_eq!(cursor.next_unacked(base + offset), base + next(offset));
            let failures = model.get(&offset).copied().unwrap_or(0);
            assert_eq!(cursor.attempts(base + offset).map_or(0, |it| it.failures), failures);
            assert_eq!(cursor.is_suspect(base + offset), failures > 0);
            assert_eq!(cursor.unacked_in(base + offset..base + END), model.range(offset..).count() as u64);
            assert_eq!(cursor.covers(base + offset..base + offset + 3), next(offset) >= offset + 3);
            let nth = model.keys().nth(offset as usize).unwrap_or(&END);
            assert_eq!(cursor.nth_unacked(offset, base + END), base + nth);
        }
        let in_runs: Vec<u64> = cursor.acked_runs().flatten().map(|offset| offset - base).collect();
        assert_eq!(in_runs, (next(0)..END).filter(|offset| !model.contains_key(offset)).collect::<Vec<_>>());
    }

    proptest! {
        #![proptest_config(crate::seeded(48))]

        #[test]
        fn a_cursor_and_its_saved_copy_match_a_plain_set(
            // The later two straddle the bitmap's inner boundaries.
            base in prop::sample::select(vec![0, (1 << 16) - END / 2, (1 << 32) - END / 2]),
            steps in prop::collection::vec(step(), 0..120),
        ) {
            let mut model: BTreeMap<u64, u32> = (0..END).map(|offset| (offset, 0)).collect();
            let mut cursor = Cursor::starting_at(base);
            let mut saved = cursor.clone();
            for step in steps {
                match step {
                    Step::Acknowledge(range) => {
                        model.retain(|offset, _| !range.contains(offset));
                        cursor.acknowledge(base + range.start..base + range.end);
                    }
                    Step::Redeliver(offset) => {
                        model.entry(offset).and_modify(|count| *count += 1);
                        cursor.edit_attempts(base + offset).into_iter().for_each(|it| it.failures += 1);
                        cursor.suspect(base + offset);
                    }
                    Step::SaveChanges => {
                        if cursor.is_changed() {
                            saved.merge(cursor.take_changes());
                        }
                        assert_matches(&saved, base, &model);
                    }
                    Step::SaveWhole => {
                        saved = Cursor::default();
                        saved.merge(cursor.take_whole());
                        assert_matches(&saved, base, &model);
                        assert_matches(&cursor, base, &model);
                    }
                }
            }
            assert_matches(&cursor, base, &model);
        }
    }

    #[test]
    fn parts_of_a_batch_add_up_and_are_saved_until_it_is_whole() {
        let (mut cursor, mut saved) = (Cursor::default(), Cursor::default());
        for index in [2, 2, 0] {
            assert!(!cursor.acknowledge_part(4, &BatchAcks::one(index, 3)));
            saved.merge(cursor.take_changes());
        }
        assert_eq!(saved.acked_part(4).unwrap().to_words(), [0b010]);
        assert!(cursor.acknowledge_part(4, &BatchAcks::one(1, 3)));
        cursor.acknowledge(4..5);
        saved.merge(cursor.take_changes());
        assert_eq!((saved.is_acked(4), saved.acked_part(4)), (true, None));
    }

    #[test]
    fn a_cursor_past_the_end_is_taken_back() {
        let mut cursor = Cursor::starting_at(5);
        cursor.acknowledge(8..12);
        assert!(!cursor.clamp(12));
        assert!(cursor.clamp(10));
        assert_eq!((cursor.is_acked(9), cursor.is_acked(10)), (true, false));
        assert!(cursor.clamp(3));
        assert_eq!((cursor.mark(), cursor.is_acked(9)), (3, false));
    }
}
