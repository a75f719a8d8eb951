//! Bundles: the ranges of topic hashes in which a namespace's topics are given to owners.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{NamespaceName, TopicName};

/// 2^32 over the golden ratio. Any number of steps of this size lie evenly round the range of hashes.
const PARTITION_STEP: u32 = 0x9e37_79b9;

impl TopicName {
    /// Decides the topic's bundle, so it never changes between releases.
    pub fn bundle_hash(&self) -> u32 {
        let (whole, index) = self.as_partition().unwrap_or_else(|| (self.clone(), 0));
        mur3::murmurhash3_x86_32(whole.as_str().as_bytes(), 0).wrapping_add(index.wrapping_mul(PARTITION_STEP))
    }
}

/// As in Pulsar, the upper bound is left out, except that of the last range.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HashRange {
    pub lower: u32,
    pub upper: u32,
}

impl HashRange {
    pub fn contains(self, hash: u32) -> bool {
        self.lower <= hash && (hash < self.upper || self.upper == u32::MAX)
    }

    /// Cuts the whole range into equal parts.
    pub fn equal_parts(count: u32) -> Vec<Self> {
        let bound = |index: u32| u32::try_from((u64::from(index) << 32) / u64::from(count)).unwrap_or(u32::MAX);
        (0..count).map(|index| Self { lower: bound(index), upper: bound(index + 1) }).collect()
    }

    pub fn can_split_at(self, hash: u32) -> bool {
        self.lower < hash && hash < self.upper
    }
}

impl fmt::Display for HashRange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#010x}_{:#010x}", self.lower, self.upper)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a bundle is named by its bounds, such as 0x00000000_0x40000000")]
pub struct HashRangeError;

impl FromStr for HashRange {
    type Err = HashRangeError;

    fn from_str(text: &str) -> Result<Self, HashRangeError> {
        let bound = |text: &str| u32::from_str_radix(text.strip_prefix("0x")?, 16).ok();
        let range = text.split_once('_').and_then(|(lower, upper)| bound(lower).zip(bound(upper)));
        range.map(|(lower, upper)| Self { lower, upper }).filter(|it| it.lower < it.upper).ok_or(HashRangeError)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BundleName {
    pub namespace: NamespaceName,
    pub range: HashRange,
}

impl fmt::Display for BundleName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.range)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_few_partitions_each_get_a_bundle_of_their_own() {
        let bundles = HashRange::equal_parts(16);
        assert_eq!(bundles[15].to_string(), "0xf0000000_0xffffffff");
        for name in ["a", "orders", "shop/eu/payments"] {
            let topic: TopicName = name.parse().unwrap();
            let bundle = |index| bundles.iter().position(|it| it.contains(topic.partition(index).bundle_hash()));
            assert_eq!((0..8).filter_map(bundle).collect::<BTreeSet<_>>().len(), 8);
        }
    }
}
