//! The balancer against a model cluster whose topics have skewed loads and noisy reports.

use geminga_metadata::bundle_load;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

struct Model {
    random: StdRng,
    owners: u64,
    /// Each with its owner, and its topics' hashes and loads in order.
    bundles: BTreeMap<BundleName, (MemberId, Vec<(u32, f64)>)>,
    balancer: Balancer,
    allowed: Allowed,
}

impl Model {
    /// Loads follow a power law, and only a third of the owners start with any.
    fn skewed(seed: u64, owners: u64) -> Self {
        let (mut random, mut bundles) = (StdRng::seed_from_u64(seed), BTreeMap::new());
        for namespace in 0..owners.div_ceil(4) {
            for range in HashRange::equal_parts(16) {
                let count = random.random_range(1..20);
                let topic =
                    |_| (random.random_range(range.lower..range.upper), 100.0 / random.random::<f64>().powf(0.7));
                let mut topics: Vec<_> = (0..count).map(topic).collect();
                topics.sort_by_key(|(hash, _)| *hash);
                let name = BundleName { namespace: format!("t/n{namespace}").parse().unwrap(), range };
                bundles.insert(name, (MemberId(random.random_range(0..owners.div_ceil(3))), topics));
            }
        }
        Self { random, owners, bundles, balancer: Balancer::default(), allowed: Allowed { moves: true, splits: true } }
    }

    /// Answers with how many steps were taken.
    fn run(&mut self, rounds: usize) -> usize {
        (0..rounds).map(|_| self.round()).sum()
    }

    fn round(&mut self) -> usize {
        let mut reports: BTreeMap<_, _> = (0..self.owners).map(|owner| (MemberId(owner), Vec::new())).collect();
        for (name, (owner, topics)) in &self.bundles {
            let mut report = bundle_load(name.clone(), topics);
            report.load *= self.random.random_range(0.85..1.15);
            reports.get_mut(owner).unwrap().push(report);
        }
        let steps = self.balancer.plan(&reports, self.allowed);
        for step in &steps {
            match step {
                Step::Move(name, owner) => self.bundles.get_mut(name).unwrap().0 = *owner,
                Step::Split(name, hash) => {
                    let (owner, mut lower) = self.bundles.remove(name).unwrap();
                    let upper = lower.split_off(lower.partition_point(|(topic, _)| topic < hash));
                    let part = |range| BundleName { range, ..name.clone() };
                    self.bundles.insert(part(HashRange { upper: *hash, ..name.range }), (owner, lower));
                    self.bundles.insert(part(HashRange { lower: *hash, ..name.range }), (owner, upper));
                }
            }
        }
        steps.len()
    }

    /// The highest load as a share of the mean. An owner with one topic above the mean counts only for the rest.
    fn highest(&self) -> f64 {
        let mut loads = BTreeMap::<_, Vec<f64>>::new();
        for (owner, topics) in self.bundles.values() {
            loads.entry(owner).or_default().extend(topics.iter().map(|(_, load)| load));
        }
        let mean = loads.values().flatten().sum::<f64>() / self.owners as f64;
        let counted = |topics: &Vec<f64>| match topics.iter().copied().fold(0.0, f64::max) {
            hottest if hottest > mean => mean + topics.iter().sum::<f64>() - hottest,
            _ => topics.iter().sum(),
        };
        loads.values().map(counted).fold(0.0, f64::max) / mean
    }
}

#[test]
fn five_hundred_owners_with_skewed_load_settle_near_the_mean_and_stay() {
    let mut model = Model::skewed(1, 500);
    let before = model.highest();
    let steps = model.run(150);
    let (settled, later_steps) = (model.highest(), model.run(60));
    println!("from {before:.2} to {settled:.2} times the mean in {steps} steps, and {later_steps} more after");
    assert!(before > 5.0 && settled <= 1.25 && model.highest() <= 1.25);
    assert!(later_steps <= 10);
}

#[test]
fn a_new_owner_takes_its_share_and_then_nothing_moves() {
    for seed in 0..5 {
        let mut model = Model::skewed(seed, 12);
        model.run(150);
        model.owners += 1;
        model.run(100);
        assert!(model.bundles.values().any(|(owner, _)| *owner == MemberId(12)), "seed {seed}");
        assert!(model.run(200) <= 1, "seed {seed}");
    }
}

#[test]
fn a_short_burst_moves_nothing_and_a_crowded_bundle_is_split() {
    let mut model = Model::skewed(1, 2);
    for (index, (owner, topics)) in model.bundles.values_mut().enumerate() {
        (*owner, *topics) = (MemberId(index as u64 % 2), vec![(topics[0].0, 100.0)]);
    }
    model.run(5);
    let mut first = model.bundles.first_entry().unwrap();
    first.get_mut().1[0].1 = 1500.0;
    let mut steps = model.run(1);
    model.bundles.first_entry().unwrap().get_mut().1[0].1 = 100.0;
    steps += model.run(20);
    assert_eq!(steps, 0);

    model.bundles.first_entry().unwrap().get_mut().1 = (1..=1500).map(|hash| (hash, 100.0 / 1500.0)).collect();
    assert_eq!((model.run(20), model.bundles.len()), (1, 17));
}

#[test]
fn it_takes_only_the_steps_that_are_allowed() {
    for (moves, splits) in [(false, false), (false, true), (true, false)] {
        let mut model = Model { allowed: Allowed { moves, splits }, ..Model::skewed(1, 2) };
        model.bundles.first_entry().unwrap().get_mut().1 = (1..=1500).map(|hash| (hash, 1.0)).collect();
        model.run(20);
        let has_moved = model.bundles.values().any(|(owner, _)| *owner == MemberId(1));
        assert_eq!((has_moved, model.bundles.len() > 16), (moves, splits));
    }
}
