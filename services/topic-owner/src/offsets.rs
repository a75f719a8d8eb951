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
    let mut rest = offsets.iter();
    std::iter::from_fn(move || {
        let start = rest.next()?;
        let end = first_absent(offsets, start);
        rest.advance_to(end);
        Some(start..end)
    })
}

/// The first offset at or after `from` that is not in the set.
pub(crate) fn first_absent(offsets: &RoaringTreemap, mut from: Offset) -> Offset {
    // Strides double along a run, so a long one costs its logarithm.
    let mut stride = 1;
    while offsets.contains(from) {
        while !offsets.contains_range(from..from + stride) {
            stride /= 2;
        }
        from += stride;
        stride *= 2;
    }
    from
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
