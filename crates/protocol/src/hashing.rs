//! The key hashes that choose a partition and a Key_Shared consumer.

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_match_java() {
        assert_eq!(HashingScheme::JavaString.hash("hello"), 99_162_322);
        assert_eq!(HashingScheme::JavaString.hash("😀"), 0xd83d * 31 + 0xde00);
        assert_eq!(HashingScheme::JavaString.hash("polygenelubricants"), 0);
        assert_eq!(HashingScheme::Murmur3.hash("hello"), 0x248b_fa47);
    }
}
