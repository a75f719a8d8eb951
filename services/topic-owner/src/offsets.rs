//! Sets of offsets.

use std::ops::Range;

use roaring::RoaringTreemap;

use crate::Offset;

pub(crate) fn spanning(range: Range<Offset>) -> RoaringTreemap {
    let mut offsets = RoaringTreemap::new();
    offsets.insert_range(range);
    offsets
}

pub(crate) fn runs(offsets: &RoaringTreemap) -> impl Iterator<Item = Range<Offset>> {
    let mut offsets = offsets.iter().peekable();
    std::iter::from_fn(move || {
        let mut run = offsets.next().map(|first| first..first + 1)?;
        while offsets.next_if_eq(&run.end).is_some() {
            run.end += 1;
        }
        Some(run)
    })
}

/// In Roaring's portable format.
pub(crate) fn to_bytes(offsets: &RoaringTreemap) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(offsets.serialized_size());
    if let Err(error) = offsets.serialize_into(&mut bytes) {
        unreachable!("writing to memory failed: {error}");
    }
    bytes
}

/// No bytes are no offsets.
pub(crate) fn from_bytes(bytes: &[u8]) -> std::io::Result<RoaringTreemap> {
    if bytes.is_empty() { Ok(RoaringTreemap::new()) } else { RoaringTreemap::deserialize_from(bytes) }
}
