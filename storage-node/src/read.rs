//! Reads blocks from their files, and checks each before anyone sees it.

use std::io;

use bytes::Bytes;
use geminga_protocol::Block;
use geminga_rpc::{ReadOutcome, ReadRequest, StorageError};

use crate::{
    disk::{Access, Disk, read_range},
    records::Located,
    store::{Store, unavailable},
};

/// Reading through a gap this small is cheaper than a second read.
const GAP_BYTES_MAX: u64 = 16 << 10;
const SPAN_BYTES_MAX: u64 = 2 << 20;

pub(crate) fn read(store: &Store, request: &ReadRequest) -> Result<ReadOutcome, StorageError> {
    let _reading = store.reading.read();
    let mut next = request.from_entry;
    let follows_on =
        |block: &Located| block.header.start.first_entry <= std::mem::replace(&mut next, block.header.end_entry());
    let located: Vec<_> = store.locate(request)?.into_iter().take_while(follows_on).collect();
    // Asked second: a block that was missed because it has just been trimmed must not count as absent.
    if store.marks(request.ledger)?.trimmed_to > request.from_entry {
        return Err(StorageError::Deleted(request.ledger));
    }
    let Some(&first) = located.first() else { return Ok(ReadOutcome::Absent) };
    let mut blocks = Vec::with_capacity(located.len());
    let result = read_stored(&*store.disk, &located, |place, bytes| {
        let block = Block::decode(bytes).ok().filter(|block| *block.header() == place.header);
        Ok(block.map(|block| blocks.push(block)).is_some())
    });
    match result {
        _ if !blocks.is_empty() => Ok(ReadOutcome::Blocks(blocks)),
        Err(error) => Err(unavailable(io::Error::other(format!("{}: {error}", first.file)).into())),
        Ok(()) => {
            store.report_damage(&first);
            Ok(ReadOutcome::Damaged(first.header))
        }
    }
}

/// Passes each block's bytes, unchecked and short where the file is, for as long as `take` returns true.
pub(crate) fn read_stored(
    disk: &dyn Disk,
    mut blocks: &[Located],
    mut take: impl FnMut(&Located, Bytes) -> io::Result<bool>,
) -> io::Result<()> {
    let mut open = None;
    while let Some(first) = blocks.first() {
        let mut end = first.offset + first.size();
        let joins = |block: &&Located| {
            let near = block.file == first.file && (end..=end + GAP_BYTES_MAX).contains(&block.offset);
            let joins = near && block.offset + block.size() - first.offset <= SPAN_BYTES_MAX;
            if joins {
                end = block.offset + block.size();
            }
            joins
        };
        let (span, rest) = blocks.split_at(1 + blocks[1..].iter().take_while(joins).count());
        let (_, file) = match open.take() {
            Some((id, file)) if id == first.file => open.insert((id, file)),
            _ => open.insert((first.file, disk.open(&first.file.to_string(), Access::Direct)?)),
        };
        let bytes = read_range(&**file, first.offset, (end - first.offset) as usize)?;
        // A slice keeps the whole buffer alive, padding and all.
        let wanted: u64 = span.iter().map(Located::size).sum();
        let sparse = wanted < (end - first.offset + GAP_BYTES_MAX) * 3 / 4;
        for block in span {
            let from = (block.offset - first.offset) as usize;
            let slice = bytes.slice(from.min(bytes.len())..(from + block.size() as usize).min(bytes.len()));
            if !take(block, if sparse { Bytes::copy_from_slice(&slice) } else { slice })? {
                return Ok(());
            }
        }
        blocks = rest;
    }
    Ok(())
}
