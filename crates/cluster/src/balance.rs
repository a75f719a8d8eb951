//! Decides which bundles to move and split, so that owners carry like loads. Does no I/O.
//!
//! Against flapping: loads are smoothed, an imbalance must last, a move must close a good part of the gap that it
//! answers, and a bundle that has moved stays for a while.

use std::collections::BTreeMap;

use geminga_metadata::{BundleLoad, LoadReport};
use geminga_protocol::{BundleName, HashRange, MemberId};

const SMOOTHING: f64 = 0.3;
/// These three are shares of the mean. Shedding starts above the first, or for an owner below the second.
const HEAVY: f64 = 1.15;
const LIGHT: f64 = 0.6;
const RELIEVED: f64 = 1.05;
/// A bundle moves only if it is at most this share of the gap, so that it would not be wanted back.
const GAP_SHARE_MAX: f64 = 0.8;
/// In the units of a report. A few idle topics are not worth a move.
const GAP_MIN: f64 = 25.0;
const LASTING_ROUNDS: u32 = 3;
/// Reports of a bundle that has just changed are not believed for this long.
const SETTLING_ROUNDS: u64 = 3;
const RESTING_ROUNDS: u64 = 30;
const MOVES_PER_OWNER_MAX: usize = 8;
const TOPICS_PER_BUNDLE_MAX: u32 = 1000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Move(BundleName, MemberId),
    Split(BundleName, u32),
}

/// Which steps the operator wants.
#[derive(Clone, Copy, Default)]
pub struct Allowed {
    pub moves: bool,
    pub splits: bool,
}

#[derive(Clone, Copy, Default)]
struct Memory {
    load: f64,
    believed_from: u64,
    movable_from: u64,
}

#[derive(Default)]
pub struct Balancer {
    round: u64,
    allowed: Allowed,
    bundles: BTreeMap<BundleName, Memory>,
    /// For how many rounds each owner has had too much.
    streaks: BTreeMap<MemberId, u32>,
}

impl Balancer {
    /// Call it once a round, with every bundle under the owner that now has it.
    pub fn plan(&mut self, owners: &BTreeMap<MemberId, LoadReport>, allowed: Allowed) -> Vec<Step> {
        (self.round, self.allowed) = (self.round + 1, allowed);
        self.smooth(owners);
        let sum = |report: &LoadReport| report.iter().map(|bundle| self.bundles[&bundle.name].load).sum();
        let mut loads: BTreeMap<MemberId, f64> = owners.iter().map(|(owner, report)| (*owner, sum(report))).collect();
        let mean = loads.values().sum::<f64>() / loads.len() as f64;
        let limit = if loads.values().any(|load| *load < LIGHT * mean) { RELIEVED * mean } else { HEAVY * mean };
        let streak = |owner| self.streaks.get(owner).unwrap_or(&0) + 1;
        self.streaks =
            loads.iter().filter(|(_, load)| **load > limit).map(|(owner, _)| (*owner, streak(owner))).collect();

        let mut heavy: Vec<_> =
            self.streaks.iter().filter(|(_, it)| **it >= LASTING_ROUNDS).map(|(id, _)| *id).collect();
        heavy.sort_by(|one, other| loads[other].total_cmp(&loads[one]));
        let mut steps = Vec::new();
        for owner in heavy.into_iter().filter(|_| allowed.moves) {
            self.relieve(owner, &owners[&owner], &mut loads, mean, &mut steps);
        }
        for crowded in owners.values().flatten().filter(|bundle| bundle.topics > TOPICS_PER_BUNDLE_MAX) {
            steps.extend(self.split(crowded));
        }
        steps
    }

    fn smooth(&mut self, owners: &BTreeMap<MemberId, LoadReport>) {
        let smoothed = |bundle: &BundleLoad| match self.bundles.get(&bundle.name) {
            None => Memory { load: bundle.load, ..Memory::default() },
            Some(known) if self.round < known.believed_from => *known,
            Some(known) => Memory { load: known.load + SMOOTHING * (bundle.load - known.load), ..*known },
        };
        self.bundles = owners.values().flatten().map(|bundle| (bundle.name.clone(), smoothed(bundle))).collect();
    }

    fn relieve(
        &mut self,
        owner: MemberId,
        report: &LoadReport,
        loads: &mut BTreeMap<MemberId, f64>,
        mean: f64,
        steps: &mut Vec<Step>,
    ) {
        for moves in 0..MOVES_PER_OWNER_MAX {
            let Some((&target, &least)) = loads.iter().min_by(|one, other| one.1.total_cmp(other.1)) else { return };
            let gap = loads[&owner] - least;
            if loads[&owner] <= RELIEVED * mean || gap < GAP_MIN {
                return;
            }
            let wanted = (gap / 2.0).min(loads[&owner] - mean);
            let known = report.iter().map(|bundle| (bundle, self.bundles[&bundle.name]));
            let fitting = known.clone().filter(|(_, it)| {
                self.round >= it.movable_from && it.load > wanted / 100.0 && it.load <= GAP_SHARE_MAX * gap
            });
            let Some((bundle, Memory { load, .. })) = fitting.min_by_key(|(_, it)| (it.load - wanted).abs() as u64)
            else {
                let too_large = known.filter(|(bundle, it)| bundle.split_at.is_some() && it.load > GAP_SHARE_MAX * gap);
                let largest = too_large.max_by_key(|(_, it)| it.load as u64).map(|(bundle, _)| bundle);
                steps.extend(
                    largest.filter(|_| moves == 0 && loads[&owner] > HEAVY * mean).and_then(|it| self.split(it)),
                );
                return;
            };
            let (believed_from, movable_from) = (self.round + SETTLING_ROUNDS, self.round + RESTING_ROUNDS);
            self.bundles.insert(bundle.name.clone(), Memory { load, believed_from, movable_from });
            loads.entry(owner).and_modify(|sum| *sum -= load);
            loads.entry(target).and_modify(|sum| *sum += load);
            steps.push(Step::Move(bundle.name.clone(), target));
        }
    }

    fn split(&mut self, bundle: &BundleLoad) -> Option<Step> {
        let (hash, BundleName { namespace, range }) = (bundle.split_at.filter(|_| self.allowed.splits)?, &bundle.name);
        let whole = self.bundles.get_mut(&bundle.name).filter(|whole| self.round >= whole.believed_from)?;
        whole.believed_from = self.round + SETTLING_ROUNDS;
        // A half may move once reports have shown what it really carries.
        let half = Memory { load: whole.load / 2.0, movable_from: whole.believed_from + 2 * SETTLING_ROUNDS, ..*whole };
        for range in [HashRange { upper: hash, ..*range }, HashRange { lower: hash, ..*range }] {
            self.bundles.insert(BundleName { namespace: namespace.clone(), range }, half);
        }
        Some(Step::Split(bundle.name.clone(), hash))
    }
}

#[cfg(test)]
mod tests;
