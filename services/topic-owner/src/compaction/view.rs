//! A topic's compacted view: the entries that survive, in a ledger of their own, and a record in the topic's row.
//!
//! Each entry of that ledger is a *segment* of survivors with their offsets. Both formats are a version byte, then
//! protobuf.

use std::sync::Arc;

use bytes::Bytes;
use geminga_protocol::{Entry, LedgerId, Placement};
use prost::Message;
use roaring::RoaringTreemap;

use crate::{
    Offset,
    cursor::Cursor,
    ledger_list::{Extent, Home},
    numbering::Numbering,
    offsets,
};

const VERSION: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ViewError {
    #[error("its compacted view is stored in format version {0}, and this release reads version {VERSION}")]
    Version(u8),
    #[error("the record of its compacted view is malformed: {0}")]
    Malformed(String),
}

/// What a compaction comes to, apart from the ledger.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Outline {
    /// The view stands for every entry before this.
    pub(crate) horizon: Offset,
    /// The offset after the last survivor of each segment.
    pub(crate) segment_ends: Vec<Offset>,
    pub(crate) numbering: Numbering,
    /// The entries that were not yet due, and so have replaced no other.
    pub(crate) unsettled: RoaringTreemap,
    pub(crate) bytes: u64,
    pub(crate) survivors: u64,
}

pub(crate) struct View {
    pub(crate) ledger: LedgerId,
    placement: Arc<Placement>,
    pub(crate) outline: Outline,
    /// Has yet to acknowledge what the next compaction needs of the log.
    pub(crate) cursor: Cursor,
}

/// With no ledger, it says that there is no view.
#[derive(Message)]
struct ViewRecord {
    #[prost(uint64, optional, tag = "1")]
    ledger: Option<u64>,
    #[prost(uint64, tag = "2")]
    horizon: u64,
    #[prost(uint64, repeated, tag = "3")]
    segment_ends: Vec<u64>,
    /// A ledger's id, first offset and end, for one after another.
    #[prost(uint64, repeated, tag = "4")]
    numbering: Vec<u64>,
    /// In Roaring's portable format.
    #[prost(bytes, tag = "5")]
    unsettled: Vec<u8>,
    #[prost(uint64, tag = "6")]
    bytes: u64,
    #[prost(uint64, tag = "7")]
    survivors: u64,
}

impl View {
    pub(crate) fn new(ledger: LedgerId, placement: Placement, outline: Outline) -> Self {
        let cursor = Cursor::starting_with(&outline.unsettled, outline.horizon);
        Self { ledger, placement: placement.into(), outline, cursor }
    }

    pub(crate) fn record(view: Option<&Self>) -> Vec<u8> {
        let describe = |Self { ledger, outline, .. }: &Self| ViewRecord {
            ledger: Some(ledger.0),
            horizon: outline.horizon,
            segment_ends: outline.segment_ends.clone(),
            numbering: outline.numbering.0.iter().flat_map(|(id, it)| [id.0, it.start, it.end]).collect(),
            unsettled: if outline.unsettled.is_empty() { Vec::new() } else { offsets::to_bytes(&outline.unsettled) },
            bytes: outline.bytes,
            survivors: outline.survivors,
        };
        [vec![VERSION], view.map(describe).unwrap_or_default().encode_to_vec()].concat()
    }

    pub(crate) fn read(bytes: &[u8]) -> Result<Option<(LedgerId, Outline)>, ViewError> {
        let malformed = |cause: &dyn ToString| ViewError::Malformed(cause.to_string());
        let ViewRecord { ledger, horizon, segment_ends, numbering: numbers, unsettled, bytes, survivors } = match bytes
        {
            [] => return Ok(None),
            [VERSION, rest @ ..] => ViewRecord::decode(rest).map_err(|error| malformed(&error))?,
            [version, ..] => return Err(ViewError::Version(*version)),
        };
        let (unsettled, mut numbering) =
            (offsets::from_bytes(&unsettled).map_err(|it| malformed(&it))?, Numbering::default());
        numbering.extend(numbers.as_chunks().0.iter().map(|[id, start, end]| (LedgerId(*id), *start..*end)));
        Ok(ledger.map(|id| (LedgerId(id), Outline { horizon, segment_ends, numbering, unsettled, bytes, survivors })))
    }

    /// The segments from the one with the first survivor at or after an offset.
    pub(crate) fn segments_from(&self, offset: Offset) -> Extent {
        let ends = &self.outline.segment_ends;
        let entries = ends.partition_point(|end| *end <= offset) as u64..ends.len() as u64;
        Extent { ledger: self.ledger, home: Home::Nodes(self.placement.clone()), entries, first_offset: 0 }
    }
}

#[derive(Message)]
pub(crate) struct Segment {
    #[prost(uint64, repeated, tag = "1")]
    offsets: Vec<Offset>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    entries: Vec<Bytes>,
}

impl Segment {
    pub(crate) fn write(survivors: &[(Offset, Entry)]) -> Vec<u8> {
        let (offsets, entries) = survivors.iter().map(|(offset, entry)| (*offset, entry.bytes().clone())).unzip();
        let (segment, mut bytes) = (Self { offsets, entries }, vec![VERSION]);
        bytes.reserve(segment.encoded_len());
        segment.encode_raw(&mut bytes);
        bytes
    }

    /// `None` for one that this release cannot read.
    pub(crate) fn read(stored: &Entry) -> Option<impl Iterator<Item = (Offset, Entry)> + use<>> {
        let Self { offsets, entries } =
            Self::decode(stored.bytes().slice_ref(stored.bytes().strip_prefix(&[VERSION])?)).ok()?;
        Some(offsets.into_iter().zip(entries.into_iter().map(Entry::from_bytes)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_one_still_opens_and_a_later_one_is_refused_by_name() {
        let stored = b"\x01\x08\x09\x10\x07\x1a\x02\x02\x06\x22\x03\x04\0\x07\x30\x63";
        let numbering = Numbering(vec![(LedgerId(4), 0..7)]);
        let outline = Outline { horizon: 7, segment_ends: vec![2, 6], numbering, bytes: 99, ..Outline::default() };
        let (ledger, found) = View::read(stored).unwrap().unwrap();
        assert_eq!((ledger, &found), (LedgerId(9), &outline));
        let nowhere = Placement::new(geminga_protocol::Persistence::SINGLE, 1, Vec::new());
        assert_eq!(View::record(Some(&View::new(ledger, nowhere, found))), stored);
        assert!(View::read(&View::record(None)).unwrap().is_none());
        assert!(View::read(b"\x02").unwrap_err().to_string().contains("format version 2"));

        let (stored, survivors) = (&b"\x01\x0a\x01\x05\x12\x02ab"[..], [(5, Entry::from_bytes("ab".into()))]);
        assert_eq!(Segment::write(&survivors), stored);
        assert!(Segment::read(&Entry::from_bytes(stored.into())).unwrap().eq(survivors));
    }
}
