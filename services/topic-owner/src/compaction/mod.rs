//! Makes a topic's next compacted view from the last one and the log that follows it, reading both twice.

mod election;
mod sorter;
mod view;

use std::{collections::VecDeque, io, path::PathBuf, sync::Arc};

use geminga_protocol::{Block, Entry, Position};
use roaring::RoaringTreemap;
use tokio::{sync::mpsc, task::spawn_blocking};

use self::election::{Election, Standing};
pub(crate) use self::view::{Outline, Segment, View, ViewError};
use crate::{Offset, ledger_list::Extent, meter::Progress, reader::ReadError, topic::Services};

const SEGMENT_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CompactionError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("keys could not be sorted in {}: {}", .0.display(), .1)]
    Scratch(PathBuf, io::Error),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
}

pub(crate) struct Compaction {
    pub(crate) services: Arc<Services>,
    pub(crate) last_view: Option<Extent>,
    pub(crate) log: Vec<Extent>,
    /// Its numbering covers both sources, and it has no segments yet.
    pub(crate) outline: Outline,
    pub(crate) cancelled: RoaringTreemap,
    pub(crate) progress: Arc<Progress>,
}

/// What has yet to be read in one pass, each with whether it holds segments.
type Sources = VecDeque<(Extent, bool)>;

impl Compaction {
    fn sources(&self) -> Sources {
        let view = self.last_view.iter().map(|extent| (extent.clone(), true));
        view.chain(self.log.iter().map(|extent| (extent.clone(), false)))
            .filter(|it| !it.0.entries.is_empty())
            .collect()
    }

    async fn read(&self, sources: &mut Sources) -> Result<Option<Vec<(Offset, Entry)>>, ReadError> {
        let Some((extent, holds_segments)) = sources.front_mut() else { return Ok(None) };
        let (wanted, mut entries) = (extent.offsets(), Vec::new());
        for block in self.services.reader.take_blocks(extent).await? {
            let first = block.header().start.first_entry;
            let own = (extent.first_offset + first..).zip(Block::entries(&block)).filter(|(it, _)| wanted.contains(it));
            for (offset, entry) in own {
                match holds_segments {
                    true => entries.extend(
                        Segment::read(&entry)
                            .ok_or(ReadError::Damaged(Position { ledger: extent.ledger, entry: first }))?,
                    ),
                    false => entries.push((offset, entry)),
                }
            }
            // Each pass counts for half.
            self.progress.add((block.header().ledger_size().bytes - block.header().start.bytes_before) / 2);
        }
        sources.pop_front_if(|(extent, _)| extent.entries.is_empty());
        Ok(Some(entries))
    }

    fn standing(&self, offset: Offset) -> Standing {
        match (self.cancelled.contains(offset), self.outline.unsettled.contains(offset)) {
            (true, _) => Standing::Withdrawn,
            (_, true) => Standing::Waits,
            _ => Standing::Runs,
        }
    }

    /// Sends the new view's segments in order, and stops early if nobody takes them.
    pub(crate) async fn run(self, segments: mpsc::Sender<Vec<u8>>) -> Result<Outline, CompactionError> {
        let (config, turn) = (&self.services.config, self.services.compactions.acquire().await);
        let scratch = |error| CompactionError::Scratch(config.scratch_dir.clone(), error);
        let (mut election, mut sources) =
            (Election::new(config.sorting_bytes, config.scratch_dir.clone()), self.sources());
        while let Some(entries) = self.read(&mut sources).await? {
            let entries = Vec::from_iter(entries.into_iter().map(|(offset, entry)| (entry, self.standing(offset))));
            let enter =
                move || entries.iter().try_for_each(|(entry, it)| election.enter(entry, *it)).map(|()| election);
            election = spawn_blocking(enter).await?.map_err(scratch)?;
        }
        let wanted = segments.clone();
        let mut verdict = spawn_blocking(move || election.count(|| !wanted.is_closed())).await?.map_err(scratch)?;

        let (mut sources, mut packer) = (self.sources(), Packer::default());
        while let Some(entries) = self.read(&mut sources).await? {
            let apply = move || {
                entries.into_iter().for_each(|(offset, entry)| {
                    verdict.apply(entry).into_iter().for_each(|it| packer.add(offset, &it))
                });
                (verdict, packer)
            };
            (verdict, packer) = spawn_blocking(apply).await?;
            if sources.is_empty() {
                packer.cut();
            }
            for segment in std::mem::take(&mut packer.segments) {
                if segments.send(segment).await.is_err() {
                    sources.clear();
                }
            }
        }
        drop(turn);
        let Packer { segment_ends, bytes, offsets, .. } = packer;
        let mut outline = Outline { segment_ends, bytes, survivors: offsets.len(), ..self.outline };
        outline
            .numbering
            .0
            .retain(|(_, range)| offsets.range_cardinality(range.clone()) > 0 || range.end == outline.horizon);
        Ok(outline)
    }
}

#[derive(Default)]
struct Packer {
    survivors: Vec<(Offset, Entry)>,
    survivor_bytes: usize,
    /// Those that are not sent yet.
    segments: Vec<Vec<u8>>,
    segment_ends: Vec<Offset>,
    offsets: RoaringTreemap,
    bytes: u64,
}

impl Packer {
    fn add(&mut self, offset: Offset, entry: &Entry) {
        // Few may survive of each block, and must not keep it in memory.
        self.survivors.push((offset, entry.detached()));
        self.survivor_bytes += entry.bytes().len();
        self.offsets.insert(offset);
        if self.survivor_bytes >= SEGMENT_BYTES {
            self.cut();
        }
    }

    fn cut(&mut self) {
        if let Some((last, _)) = self.survivors.last() {
            self.segment_ends.push(last + 1);
            self.bytes += self.segments.push_mut(Segment::write(&self.survivors)).len() as u64;
            (self.survivors, self.survivor_bytes) = Default::default();
        }
    }
}
