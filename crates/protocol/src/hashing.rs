//! The key hashes that choose a partition and a Key_Shared consumer.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// How a producer maps keys to partitions. Both agree with Pulsar's Java client.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum HashingScheme {
    #[default]
    JavaString,
    Murmur3,
}

const SIGN_CLEARED: u32 = 0x7fff_ffff;

impl HashingScheme {
    pub fn hash(self, key: &str) -> u32 {
        SIGN_CLEARED
            & match self {
                Self::JavaString => {
                    key.encode_utf16().fold(0u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
                }
                Self::Murmur3 => mur3::murmurhash3_x86_32(key.as_bytes(), 0),
            }
    }
}

/// One of the 65,535 groups of keys that a Key_Shared subscription keeps in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct KeySlot(pub u16);

impl KeySlot {
    pub fn of(key: &[u8]) -> Self {
        Self((mur3::murmurhash3_x86_32(key, 0) as u16).max(1))
    }

    /// The slot of entries that have no key.
    pub fn keyless() -> Self {
        Self::of(b"NONE_KEY")
    }
}

/// The slots that a consumer has chosen: ranges in order, of which none overlaps another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRanges(Vec<RangeInclusive<u16>>);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum KeyRangesError {
    #[error("a sticky consumer needs at least one range of key hashes")]
    Empty,
    #[error("[{0}, {1}] is not a range of key hashes within [0, 65535]")]
    NotARange(i32, i32),
    #[error("two ranges of key hashes both hold {0}")]
    Overlap(u16),
}

impl KeyRanges {
    pub fn new(bounds: impl IntoIterator<Item = (i32, i32)>) -> Result<Self, KeyRangesError> {
        let range = |(first, last): (i32, i32)| match (first.try_into(), last.try_into()) {
            (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
            _ => Err(KeyRangesError::NotARange(first, last)),
        };
        let mut ranges = bounds.into_iter().map(range).collect::<Result<Vec<RangeInclusive<u16>>, _>>()?;
        ranges.sort_by_key(|range| *range.start());
        match ranges.windows(2).find(|pair| pair[0].end() >= pair[1].start()) {
            Some(pair) => Err(KeyRangesError::Overlap(*pair[1].start())),
            None if ranges.is_empty() => Err(KeyRangesError::Empty),
            None => Ok(Self(ranges)),
        }
    }

    pub fn ranges(&self) -> &[RangeInclusive<u16>] {
        &self.0
    }

    /// The first of these slots that is chosen.
    fn first_in(&self, slots: &RangeInclusive<u16>) -> Option<u16> {
        let range = self.0.get(self.0.partition_point(|range| range.end() < slots.start()))?;
        Some(*range.start().max(slots.start())).filter(|slot| slots.contains(slot))
    }

    pub fn contains(&self, slot: KeySlot) -> bool {
        self.first_in(&(slot.0..=slot.0)).is_some()
    }

    /// A slot that both have chosen.
    pub fn overlap(&self, other: &Self) -> Option<u16> {
        self.0.iter().find_map(|range| other.first_in(range))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_include_both_ends() {
        let ranges = KeyRanges::new([(30, 65_535), (10, 20)]).unwrap();
        assert_eq!(
            [9, 10, 20, 21, 65_535].map(|slot| ranges.contains(KeySlot(slot))),
            [false, true, true, false, true]
        );
        assert_eq!(ranges.overlap(&KeyRanges::new([(0, 9), (21, 29)]).unwrap()), None);
        assert_eq!(ranges.overlap(&KeyRanges::new([(21, 30)]).unwrap()), Some(30));
        assert_eq!(KeyRanges::new([(0, 5), (5, 9)]), Err(KeyRangesError::Overlap(5)));
        assert_eq!(KeyRanges::new([(0, 65_536)]), Err(KeyRangesError::NotARange(0, 65_536)));
    }

    #[test]
    fn hashes_match_java() {
        assert_eq!(HashingScheme::JavaString.hash("hello"), 99_162_322);
        assert_eq!(HashingScheme::JavaString.hash("😀"), 0xd83d * 31 + 0xde00);
        assert_eq!(HashingScheme::JavaString.hash("polygenelubricants"), 0);
        assert_eq!(HashingScheme::Murmur3.hash("hello"), 0x248b_fa47);
    }
}
