//! Reads a topic's entries back from storage.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use geminga_ledger::{LedgerClient, LedgerError, Stretch};
use geminga_metadata::{Arbiter, LedgerChoice};
use geminga_protocol::{Block, BlockHeader, Entry, LedgerId, Object, Placement, Position, Timestamp};
use geminga_rpc::StorageError;
use geminga_tier::{Found, Tier, TierError};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::{
    buffer::Page,
    delays::{self, Item},
    ledger_list::{Extent, Home},
};

pub(crate) const READ_BYTES_MAX: usize = 1 << 20;
/// Bounds the memory of reads in flight, across topics.
const CONCURRENT_READS: usize = 16;
const READS_PAST_STORED_TIME: usize = 16;
const SKEW_MAX: Duration = Duration::from_secs(30);
const MOVED_LEDGERS_MAX: usize = 4096;
const CATALOGUE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    Tier(#[from] TierError),
    #[error("message {0} is damaged in storage")]
    Damaged(Position),
}

pub(crate) struct Reader {
    ledgers: LedgerClient,
    tier: Arc<Tier>,
    catalogue: Arc<dyn Arbiter>,
    turns: Semaphore,
    /// Ledgers that the controller has moved since their topics were loaded.
    moved: Mutex<BTreeMap<LedgerId, Arc<Placement>>>,
}

impl Reader {
    pub(crate) fn new(ledgers: LedgerClient, tier: Arc<Tier>, catalogue: Arc<dyn Arbiter>) -> Self {
        Self { ledgers, tier, catalogue, turns: Semaphore::new(CONCURRENT_READS), moved: Mutex::default() }
    }

    async fn read_object(&self, object: &Object, entries: Range<u64>, bytes_max: usize) -> Result<Stretch, ReadError> {
        Ok(match self.tier.read(object, entries, bytes_max).await? {
            Found::Blocks(blocks) => Stretch::Blocks(blocks),
            Found::Damaged(entries) => Stretch::Damaged(entries),
        })
    }

    async fn read(&self, extent: &Extent, from: u64, bytes_max: usize) -> Result<Stretch, ReadError> {
        let entries = from..extent.entries.end;
        let placement = match &extent.home {
            Home::Tier(object) => return self.read_object(object, entries, bytes_max).await,
            Home::Nodes(placement) => placement,
        };
        let read = async |placement: &Placement| {
            let _turn = self.turns.acquire().await;
            self.ledgers.read(extent.ledger, placement, entries.clone(), bytes_max).await
        };
        let known = self.moved.lock().get(&extent.ledger).unwrap_or(placement).clone();
        let mut outcome = read(&known).await;
        if let Ok(Stretch::Blocks(_)) = outcome {
            return Ok(outcome?);
        }
        let lookup = self.catalogue.ledgers(LedgerChoice::One(extent.ledger), LedgerId(0));
        let Ok(Ok(mut found)) = tokio::time::timeout(CATALOGUE_PATIENCE, lookup).await else {
            // A sound copy may be somewhere that only the catalogue knows of.
            return Ok(outcome.and(Err(StorageError::Unavailable("the catalogue does not answer".into()).into()))?);
        };
        let Some((_, ledger)) = found.pop().filter(|(_, it)| it.seal.is_some()) else { return Ok(outcome?) };
        if ledger.is_on_nodes && ledger.placement != *known {
            let placement = Arc::new(ledger.placement);
            self.note_move(extent.ledger, placement.clone());
            outcome = read(&placement).await;
        }
        match ledger.object.filter(|object| object.layout.is_some() && !matches!(outcome, Ok(Stretch::Blocks(_)))) {
            Some(object) => self.read_object(&object, entries, bytes_max).await,
            None => Ok(outcome?),
        }
    }

    fn note_move(&self, ledger: LedgerId, placement: Arc<Placement>) {
        let mut moved = self.moved.lock();
        if moved.len() == MOVED_LEDGERS_MAX {
            moved.pop_first();
        }
        moved.insert(ledger, placement);
    }

    /// Takes blocks off the start of an extent, for work that must not pass over any.
    pub(crate) async fn take_blocks(&self, extent: &mut Extent) -> Result<Vec<Block>, ReadError> {
        match self.read(extent, extent.entries.start, READ_BYTES_MAX).await? {
            Stretch::Blocks(blocks) => {
                extent.entries.start = blocks.last().map_or(extent.entries.end, |block| block.header().end_entry());
                Ok(blocks)
            }
            Stretch::Damaged(_) => Err(ReadError::Damaged(extent.start())),
        }
    }

    /// The same for work that must go on. It passes over what is damaged everywhere, and then gives no blocks.
    pub(crate) async fn take_sound_blocks(&self, extent: &mut Extent) -> Result<Vec<Block>, ReadError> {
        let (end, blocks) = match self.read(extent, extent.entries.start, READ_BYTES_MAX).await? {
            Stretch::Blocks(blocks) => (blocks.last().map_or(extent.entries.end, |it| it.header().end_entry()), blocks),
            Stretch::Damaged(entries) => {
                tracing::error!(ledger = %extent.ledger, ?entries, "every copy of these entries is damaged");
                (entries.end, Vec::new())
            }
        };
        extent.entries.start = end.min(extent.entries.end);
        Ok(blocks)
    }

    /// Reads the start of an extent, for a buffer of this capacity.
    pub(crate) async fn pages(&self, extent: &Extent, capacity: usize) -> Result<Vec<Arc<Page>>, ReadError> {
        self.pages_within(extent, capacity, READ_BYTES_MAX).await
    }

    /// Reads one block, and more only as far as they take no more than `bytes_max`.
    pub(crate) async fn pages_within(
        &self,
        extent: &Extent,
        capacity: usize,
        bytes_max: usize,
    ) -> Result<Vec<Arc<Page>>, ReadError> {
        let from = extent.first_offset + extent.entries.start;
        Ok(match self.read(extent, extent.entries.start, bytes_max.min(capacity / 2)).await? {
            Stretch::Blocks(blocks) => {
                let pages = blocks.iter().map(|block| Page::of_block(block, extent.first_offset));
                let fit = |page: Page| match page.bytes > capacity && page.offsets.end - page.offsets.start > 1 {
                    true => page.narrowed(from.max(page.offsets.start), capacity),
                    false => page,
                };
                pages.map(fit).map(Arc::new).collect()
            }
            Stretch::Damaged(entries) => {
                tracing::error!(ledger = %extent.ledger, ?entries, "every copy of these entries is damaged");
                let first = extent.start();
                vec![Arc::new(Page::damaged(from..extent.first_offset + entries.end, first))]
            }
        })
    }

    /// The extent's first entry, or `None` if it is damaged.
    pub(crate) async fn first_entry(&self, extent: &Extent) -> Result<Option<Entry>, ReadError> {
        let pages = self.pages(extent, 0).await?;
        Ok(pages.first().and_then(|page| page.get(extent.first_offset + extent.entries.start).1.cloned()))
    }

    /// Reads whole extents, to find their delayed entries. One that is damaged counts as due long ago.
    pub(crate) async fn delayed(&self, extents: &[Extent], mut note: impl FnMut(Item)) -> Result<(), ReadError> {
        for extent in extents {
            let (mut next, offset_of) = (extent.entries.start, |entry| extent.first_offset + entry);
            let offsets = offset_of(next)..offset_of(extent.entries.end);
            while next < extent.entries.end {
                next = match self.read(extent, next, READ_BYTES_MAX).await? {
                    Stretch::Blocks(blocks) => {
                        let items = blocks.iter().flat_map(|block| delays::delayed_in(block, extent.first_offset));
                        items.filter(|(_, offset)| offsets.contains(offset)).for_each(&mut note);
                        blocks.last().map_or(extent.entries.end, |block| block.header().end_entry())
                    }
                    Stretch::Damaged(entries) => {
                        (next..entries.end.min(extent.entries.end))
                            .for_each(|entry| note((Timestamp(0), offset_of(entry))));
                        entries.end
                    }
                };
            }
        }
        Ok(())
    }

    /// The first entry that was stored at or after a time, and also published then.
    ///
    /// Clients seek to the publish times that they saw, which are a little earlier than the broker's. A producer whose
    /// clock is far behind must not hide its messages, so the second condition holds only near the first.
    pub(crate) async fn seek(&self, extent: &Extent, time: Timestamp) -> Result<Position, ReadError> {
        let stored = self.first_block(extent, |block| block.start.time < time).await?.0;
        let mut entry = stored;
        for _ in 0..READS_PAST_STORED_TIME {
            if entry == extent.entries.end {
                return Ok(Position { ledger: extent.ledger, entry });
            }
            // The first block mostly settles it.
            let bytes_max = if entry == stored { 0 } else { READ_BYTES_MAX };
            let Stretch::Blocks(blocks) = self.read(extent, entry, bytes_max).await? else { break };
            for block in blocks {
                let start = block.header().start;
                let is_earlier = |it: &Entry| {
                    let published = Timestamp(it.outline().publish_time());
                    published < time && start.time.since(published) < SKEW_MAX
                };
                entry +=
                    block.entries().skip((entry - start.first_entry) as usize).take_while(is_earlier).count() as u64;
                if entry < block.header().end_entry() {
                    return Ok(Position { ledger: extent.ledger, entry });
                }
            }
            entry = entry.min(extent.entries.end);
        }
        Ok(Position { ledger: extent.ledger, entry: stored })
    }

    /// The first of the extent's last entries that were published at or after a time, though stored before it, because
    /// their producer's clock is a little ahead. Without any, the extent's end.
    pub(crate) async fn seek_back(&self, extent: &Extent, time: Timestamp) -> Result<u64, ReadError> {
        let (mut low, mut high) = (extent.entries.start, extent.entries.end);
        // Mostly the last is not one, which settles it.
        let mut middle = high.saturating_sub(1);
        while low < high {
            let is_later = |block: &Block| {
                let (start, mut entries) = (block.header().start, block.entries());
                let published =
                    entries.nth((middle - start.first_entry) as usize).map(|it| it.outline().publish_time());
                published.map(Timestamp).is_some_and(|it| it >= time && it.since(start.time) < SKEW_MAX)
            };
            match self.read(extent, middle, 0).await? {
                Stretch::Blocks(blocks) if blocks.first().is_some_and(is_later) => high = middle,
                _ => low = middle + 1,
            }
            middle = low + (high - low) / 2;
        }
        Ok(low)
    }

    /// The first entry whose block is not passed, and that block unless it is damaged or the extent has none such.
    ///
    /// Those that are passed must come first. Steps grow from the start, where the answer mostly is, and then halve.
    pub(crate) async fn first_block(
        &self,
        extent: &Extent,
        is_passed: impl Fn(&BlockHeader) -> bool,
    ) -> Result<(u64, Option<BlockHeader>), ReadError> {
        let (mut low, mut high, mut found, mut step) = (extent.entries.start, extent.entries.end, None, 0u64);
        if let Home::Tier(object) = &extent.home {
            let (entries, last) = self.tier.narrow(object, &is_passed).await?;
            found = last.filter(|it| (low..high).contains(&it.start.first_entry));
            (low, high) = (low.max(entries.start), high.min(entries.end.max(low + 1)));
        }
        while low < high {
            let middle = low + step.min((high - low) / 2);
            let header = match self.read(extent, middle, 0).await? {
                Stretch::Blocks(blocks) => blocks.first().map(|block| *block.header()),
                Stretch::Damaged(_) => None,
            };
            match header {
                Some(header) if is_passed(&header) => low = header.end_entry(),
                _ => (high, found) = (header.map_or(middle, |it| it.start.first_entry), header),
            }
            step = step.saturating_add(16).saturating_mul(16);
        }
        Ok((low.min(extent.entries.end), found))
    }
}
