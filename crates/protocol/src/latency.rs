//! Counts how long something took, in buckets that double.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const FIRST_BOUND: Duration = Duration::from_micros(250);
const BOUNDS: usize = 14;

#[derive(Debug, Clone, Copy, Default)]
pub struct Latencies {
    /// The last is of those past every bound.
    pub counts: [u64; BOUNDS + 1],
    pub sum: Duration,
}

impl Latencies {
    pub fn bounds() -> impl Iterator<Item = Duration> {
        (0..BOUNDS).map(|index| FIRST_BOUND * (1 << index))
    }

    pub fn add(&mut self, time: Duration) {
        self.counts[Self::bounds().take_while(|bound| *bound < time).count()] += 1;
        self.sum += time;
    }
}

/// How long the writes to storage have taken since the topic was loaded. One write holds one message or many.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WriteLatency {
    pub bounds_millis: Vec<f64>,
    /// Those that took up to each bound and longer than the one before, and then all slower ones.
    pub counts: Vec<u64>,
}

impl WriteLatency {
    pub(crate) fn add(&mut self, mut other: Self) {
        other.counts.iter_mut().zip(&self.counts).for_each(|(count, own)| *count += own);
        *self = other;
    }
}

impl From<Latencies> for WriteLatency {
    fn from(latencies: Latencies) -> Self {
        let bounds_millis = Latencies::bounds().map(|bound| bound.as_micros() as f64 / 1000.0).collect();
        Self { bounds_millis, counts: latencies.counts.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_counts_under_the_first_bound_that_it_does_not_pass() {
        let mut latencies = Latencies::default();
        [0, 250, 251, 1000, 60_000_000].into_iter().for_each(|micros| latencies.add(Duration::from_micros(micros)));
        let mut sum = WriteLatency::default();
        (0..2).for_each(|_| sum.add(latencies.into()));
        assert_eq!(sum.bounds_millis[..3], [0.25, 0.5, 1.0]);
        assert_eq!((&sum.counts[..4], sum.counts[BOUNDS]), (&[4, 2, 2, 0][..], 2));
    }
}
