//! Pairs the offsets of replicated entries here with those at their sources.
//!
//! A source's entries keep their order, so the nth of its offsets goes with the nth of ours. Two bitmaps are then
//! enough, at a few bits for each entry. They are read from the entries again whenever the topic is loaded.

use std::collections::BTreeMap;

use geminga_rpc::LogId;
use roaring::RoaringTreemap;

use crate::{Offset, offsets};

#[derive(Default)]
pub(crate) struct Origins(BTreeMap<LogId, Pairing>);

#[derive(Default)]
struct Pairing {
    here: RoaringTreemap,
    there: RoaringTreemap,
}

fn count_before(set: &RoaringTreemap, offset: Offset) -> u64 {
    offset.checked_sub(1).map_or(0, |last| set.rank(last))
}

fn translate(chosen: &RoaringTreemap, from: &RoaringTreemap, to: &RoaringTreemap) -> RoaringTreemap {
    let mut spans = RoaringTreemap::new();
    for run in offsets::runs(chosen) {
        let (start, end) = (count_before(from, run.start), count_before(from, run.end));
        if let Some((first, last)) = (start < end).then(|| to.select(start).zip(to.select(end - 1))).flatten() {
            spans.insert_range(first..=last);
        }
    }
    spans & to
}

impl Origins {
    pub(crate) fn add(&mut self, here: Offset, log: LogId, there: Offset) {
        let pairing = self.0.entry(log).or_default();
        pairing.here.insert(here);
        pairing.there.insert(there);
    }

    pub(crate) fn merge(&mut self, other: Self) {
        for (log, Pairing { here, there }) in other.0 {
            let pairing = self.0.entry(log).or_default();
            pairing.here |= here;
            pairing.there |= there;
        }
    }

    pub(crate) fn forget_before(&mut self, offset: Offset) {
        self.0.retain(|_, Pairing { here, there }| {
            let first_kept = there.select(count_before(here, offset));
            here.remove_range(..offset);
            first_kept.map(|first| there.remove_range(..first)).is_some()
        });
    }

    fn only_own(&self, offsets: RoaringTreemap) -> RoaringTreemap {
        self.0.values().fold(offsets, |offsets, pairing| offsets - &pairing.here)
    }

    /// Names entries as every cluster does. `own` is this topic's id.
    pub(crate) fn export(&self, own: LogId, offsets: &RoaringTreemap) -> BTreeMap<LogId, RoaringTreemap> {
        let others = self.0.iter().map(|(log, it)| (*log, translate(offsets, &it.here, &it.there)));
        others.chain([(own, self.only_own(offsets.clone()))]).filter(|(_, set)| !set.is_empty()).collect()
    }

    /// Finds those of a log's entries that are here.
    pub(crate) fn import(&self, own: LogId, log: LogId, offsets: &RoaringTreemap) -> RoaringTreemap {
        match self.0.get(&log) {
            _ if log == own => self.only_own(offsets.clone()),
            Some(pairing) => translate(offsets, &pairing.there, &pairing.here),
            None => RoaringTreemap::new(),
        }
    }

    /// The source's offset of the first of a log's entries from an offset here on.
    pub(crate) fn first_from(&self, log: LogId, offset: Offset) -> Option<Offset> {
        self.0.get(&log).and_then(|it| it.there.select(count_before(&it.here, offset)))
    }

    /// Those of a log's entries that have this offset at their source, or a later one.
    pub(crate) fn since(&self, log: LogId, there: Offset) -> RoaringTreemap {
        let Some(pairing) = self.0.get(&log) else { return RoaringTreemap::new() };
        let mut later = pairing.here.clone();
        later.remove_range(..pairing.here.select(count_before(&pairing.there, there)).unwrap_or(Offset::MAX));
        later
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// Each entry has its log, how many it skips there, and whether it is chosen.
        #[test]
        fn chosen_entries_keep_their_names_whatever_is_forgotten(
            entries in vec((0..3i64, 0..3u64, any::<bool>()), 0..200),
            forgotten in 0..50u64,
        ) {
            let (mut origins, mut earlier, mut next) = (Origins::default(), Origins::default(), [7; 3]);
            let (mut chosen, mut names) = (RoaringTreemap::new(), BTreeMap::<LogId, RoaringTreemap>::new());
            for (here, (log, skipped, is_chosen)) in (0..).zip(entries) {
                next[log as usize] += 1 + skipped;
                let there = if log == 0 { here } else { next[log as usize] };
                if log != 0 {
                    (if here < 80 { &mut earlier } else { &mut origins }).add(here, log, there);
                }
                if is_chosen && here >= forgotten {
                    chosen.insert(here);
                    names.entry(log).or_default().insert(there);
                }
            }
            origins.merge(earlier);
            origins.forget_before(forgotten);
            prop_assert_eq!(&origins.export(0, &chosen), &names);
            let found = names.iter().map(|(log, offsets)| origins.import(0, *log, offsets));
            prop_assert_eq!(found.fold(RoaringTreemap::new(), |all, more| all | more), chosen);
        }
    }
}
