//! Reads an object's blocks by span, and ahead of a reader that goes on.

use std::{ops::Range, sync::Arc};

use bytes::{Buf, Bytes};
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use geminga_protocol::{Block, BlockHeader, Object, ObjectLayout};

use crate::{
    Tier, TierError,
    cache::Cache,
    index::{Index, SPAN_BYTES},
    store::{Result, Store},
};

const SPANS_AHEAD_MAX: usize = 8;
/// Where there is memory to read that far ahead. A store spends less on each byte of a larger request.
const SPANS_PER_REQUEST: usize = 4;
const CACHE_BYTES_MIN: usize = 4 * SPAN_BYTES as usize;

/// What an object holds from some entry on.
#[derive(Debug, PartialEq, Eq)]
pub enum Found {
    /// The first holds the entry asked for.
    Blocks(Vec<Block>),
    Damaged(Range<u64>),
}

/// The blocks that are sound, in order.
struct Span {
    blocks: Vec<Block>,
    is_whole: bool,
}

pub(crate) struct Caches {
    indexes: Cache<String, Index>,
    spans: Cache<(String, usize), Span>,
    spans_ahead: usize,
}

impl Caches {
    pub(crate) fn new(bytes: usize) -> Self {
        let bytes = bytes.max(CACHE_BYTES_MIN);
        let spans_ahead = (bytes / CACHE_BYTES_MIN).min(SPANS_AHEAD_MAX);
        Self { indexes: Cache::new(bytes / 16), spans: Cache::new(bytes - bytes / 16), spans_ahead }
    }
}

pub(crate) async fn read_index(store: &dyn Store, object: &Object) -> Result<Index> {
    let ObjectLayout { block_bytes, index_bytes } = object.layout.ok_or(TierError::DamagedIndex(object.key.clone()))?;
    let bytes = store.read(&object.key, block_bytes..block_bytes + 2 * index_bytes).await?;
    let (first, second) = bytes.split_at(bytes.len().min(index_bytes as usize));
    Index::read(first, object, block_bytes).or_else(|error| {
        tracing::error!(key = object.key, %error, "the second copy of an index is tried");
        Index::read(second, object, block_bytes)
    })
}

impl Span {
    /// A damaged header hides where the next block starts, so the rest of the span is lost with it.
    fn read(mut bytes: Bytes, length: usize, first: &BlockHeader) -> Self {
        let (mut span, mut next) =
            (Self { blocks: Vec::new(), is_whole: bytes.len() == length }, first.start.first_entry);
        while !bytes.is_empty() {
            let follows = |it: &BlockHeader| (it.start.ledger, it.start.first_entry) == (first.start.ledger, next);
            let Some(header) = BlockHeader::decode(&bytes).ok().filter(follows) else { break };
            match Block::decode(bytes.clone()) {
                Ok(block) => span.blocks.push(block),
                Err(_) => span.is_whole = false,
            }
            bytes.advance(header.block_bytes().min(bytes.len()));
            next = header.end_entry();
        }
        Self { is_whole: span.is_whole && bytes.is_empty(), ..span }
    }
}

/// Some spans that are asked for together, with the place of the first.
type Download = (u64, Shared<BoxFuture<'static, Result<Bytes>>>);

fn download(store: &Arc<dyn Store>, key: &str, index: &Index, spans: Range<usize>) -> Download {
    let (store, key, range) =
        (store.clone(), key.to_owned(), index.bytes_of(spans.start).start..index.bytes_of(spans.end - 1).end);
    (range.start, async move { store.read(&key, range).await }.boxed().shared())
}

fn fetch_span(
    store: &Arc<dyn Store>,
    key: &str,
    index: &Index,
    number: usize,
    (place, download): Download,
) -> BoxFuture<'static, Result<Span>> {
    let (store, key, range, first) = (store.clone(), key.to_owned(), index.bytes_of(number), index.spans[number].1);
    let fetch = async move {
        let (length, mut bytes) = ((range.end - range.start) as usize, download.await?);
        bytes.advance(bytes.len().min((range.start - place) as usize));
        bytes.truncate(length);
        let span = Span::read(bytes, length, &first);
        if span.is_whole {
            return Ok(span);
        }
        // It may have been damaged on the way.
        let span = Span::read(store.read(&key, range.clone()).await?, length, &first);
        if !span.is_whole {
            tracing::error!(key, bytes = ?range, "an object in the tier is damaged");
        }
        Ok(span)
    };
    fetch.boxed()
}

impl Tier {
    async fn index(&self, object: &Object) -> Result<Arc<Index>> {
        let (store, bytes) = (self.store(object)?, object.layout.map_or(0, |it| it.index_bytes as usize));
        let fetch = || {
            let object = object.clone();
            async move { read_index(&*store, &object).await }.boxed()
        };
        self.caches.indexes.get(object.key.clone(), bytes, fetch).await.await
    }

    /// Reads one block, and more as far as they take no more than `bytes_max`. With none, it does not read ahead.
    pub async fn read(&self, object: &Object, entries: Range<u64>, bytes_max: usize) -> Result<Found> {
        let (store, index, Caches { spans, spans_ahead, .. }) =
            (self.store(object)?, self.index(object).await?, &self.caches);
        let following = index.spans.partition_point(|(_, header)| header.start.first_entry <= entries.start);
        let number = following.checked_sub(1).ok_or_else(|| TierError::DamagedIndex(object.key.clone()))?;
        let (key, size) = (|number| (object.key.clone(), number), |number| index.bytes_of(number).count());
        let download = |spans| download(&store, &object.key, &index, spans);
        let fetch = |number, download| fetch_span(&store, &object.key, &index, number, download);
        let span = spans.get(key(number), size(number), || fetch(number, download(number..following))).await;
        let step = if *spans_ahead == SPANS_AHEAD_MAX { SPANS_PER_REQUEST } else { 1 };
        let mut start = following;
        while start < index.spans.len().min(following + spans_ahead) && bytes_max > 0 {
            let (end, mut shared) = ((start + 1).next_multiple_of(step).min(index.spans.len()), None);
            for later in start..end {
                spans.prefetch(key(later), size(later), || {
                    fetch(later, shared.get_or_insert_with(|| download(later..end)).clone())
                });
            }
            start = end;
        }

        let span = span.await?;
        if !span.is_whole {
            // An operator may put a sound copy back.
            spans.remove(&key(number));
        }
        let rest = &span.blocks[span.blocks.partition_point(|block| block.header().end_entry() <= entries.start)..];
        let next_sound = rest.first().map(|block| block.header().start.first_entry).or(index.end_of(number));
        if next_sound.is_none_or(|first| first > entries.start) {
            return Ok(Found::Damaged(entries.start..next_sound.unwrap_or(entries.end)));
        }
        Ok(Found::Blocks(take_blocks(rest, entries, bytes_max)))
    }

    /// Narrows down, by the index alone, where the first block that is not passed starts. Blocks that are passed must
    /// all come before the others. Also answers with the block at the range's end, if there is one.
    pub async fn narrow(
        &self,
        object: &Object,
        is_passed: impl Fn(&BlockHeader) -> bool,
    ) -> Result<(Range<u64>, Option<BlockHeader>)> {
        let index = self.index(object).await?;
        let (passed, others) = index.spans.split_at(index.spans.partition_point(|(_, header)| is_passed(header)));
        let (start, last) = (passed.last().map_or(0, |(_, it)| it.end_entry()), others.first().map(|(_, it)| *it));
        Ok((start..last.map_or(u64::MAX, |it| it.start.first_entry), last))
    }
}

fn take_blocks(sound: &[Block], entries: Range<u64>, bytes_max: usize) -> Vec<Block> {
    let (mut blocks, mut bytes, mut next) = (Vec::new(), 0, entries.start);
    for block in sound {
        bytes += block.bytes().len();
        if block.header().start.first_entry > next || !blocks.is_empty() && (bytes > bytes_max || next >= entries.end) {
            break;
        }
        next = block.header().end_entry();
        // A caller with little memory must not keep the whole span alive.
        blocks.push(if (bytes_max as u64) < SPAN_BYTES / 4 { block.detached() } else { block.clone() });
    }
    blocks
}
