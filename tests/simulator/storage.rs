//! A storage node over a model disk. The real store has tests of its own on a disk that tears writes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use geminga_protocol::{Block, BlockHeader, LedgerId, NodeId};
use geminga_rpc::{AppendKind, NodeStatus, ReadOutcome, ReadRequest, StorageError, StorageService, Survey};
use parking_lot::Mutex;

use crate::network::World;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Operation {
    Append,
    Fence,
    Read,
}

/// What has been synced. It outlives the process.
#[derive(Default)]
pub(crate) struct Disk {
    /// By ledger and end, with whether each is damaged.
    pub(crate) blocks: BTreeMap<(LedgerId, u64), (Block, bool)>,
    fenced: BTreeSet<LedgerId>,
    trimmed_to: BTreeMap<LedgerId, u64>,
    damage_seen: BTreeSet<(LedgerId, u64)>,
    /// These wait until they are taken out.
    pub(crate) stalled: BTreeSet<Operation>,
}

impl Disk {
    fn from(&self, ledger: LedgerId, entry: u64) -> impl DoubleEndedIterator<Item = &(Block, bool)> {
        self.blocks.range((ledger, entry + 1)..=(ledger, u64::MAX)).map(|(_, stored)| stored)
    }

    pub(crate) fn has_sound(&self, ledger: LedgerId, entry: u64) -> bool {
        self.from(ledger, entry)
            .next()
            .is_some_and(|(block, damaged)| block.header().start.first_entry <= entry && !damaged)
    }

    fn trim(&mut self, ledger: LedgerId, entry: u64) {
        self.trimmed_to.entry(ledger).and_modify(|known| *known = entry.max(*known)).or_insert(entry);
        self.blocks.extract_if((ledger, 0)..=(ledger, entry), |_, _| true).for_each(drop);
    }
}

pub(crate) struct Node {
    pub(crate) id: NodeId,
    pub(crate) disk: Arc<Mutex<Disk>>,
    world: Arc<World>,
    journal: tokio::sync::Mutex<()>,
}

/// A change that is written but not synced. If the process or its call ends there, it may or may not last.
struct Unsynced<'a, F: FnOnce(&mut Disk)>(&'a Node, Option<F>);

impl<F: FnOnce(&mut Disk)> Drop for Unsynced<'_, F> {
    fn drop(&mut self) {
        if let Some(change) = self.1.take().filter(|_| self.0.world.pick(0..2) == 0) {
            change(&mut self.0.disk.lock());
        }
    }
}

impl Node {
    pub(crate) fn new(world: &Arc<World>, id: NodeId, disk: Arc<Mutex<Disk>>) -> Arc<Self> {
        Arc::new(Self { id, disk, world: world.clone(), journal: tokio::sync::Mutex::new(()) })
    }

    /// Calls overtake each other on their way to the disk.
    async fn arrive(&self, operation: Operation) {
        self.world.delay(1.0).await;
        self.world.until(|_| !self.disk.lock().stalled.contains(&operation)).await;
    }

    async fn write(
        &self,
        allows: impl FnOnce(&Disk) -> Result<(), StorageError>,
        change: impl FnOnce(&mut Disk),
    ) -> Result<(), StorageError> {
        let _turn = self.journal.lock().await;
        allows(&self.disk.lock())?;
        let mut unsynced = Unsynced(self, Some(change));
        self.world.pause(1..4).await;
        unsynced.1.take().into_iter().for_each(|change| change(&mut self.disk.lock()));
        Ok(())
    }

    async fn ensure_fenced(&self, ledger: LedgerId) -> Result<(), StorageError> {
        let is_fenced = self.disk.lock().fenced.contains(&ledger);
        if is_fenced { Ok(()) } else { self.write(|_| Ok(()), |disk| _ = disk.fenced.insert(ledger)).await }
    }
}

#[async_trait]
impl StorageService for Node {
    async fn append(&self, block: Block, kind: AppendKind) -> Result<(), StorageError> {
        self.arrive(Operation::Append).await;
        let key @ (ledger, _) = (block.header().start.ledger, block.header().end_entry());
        let allows = |disk: &Disk| match kind {
            _ if disk.trimmed_to.get(&ledger) == Some(&u64::MAX) => Err(StorageError::Deleted(ledger)),
            AppendKind::Messages | AppendKind::State if disk.fenced.contains(&ledger) => {
                Err(StorageError::Fenced(ledger))
            }
            _ => Ok(()),
        };
        self.write(allows, |disk| drop(disk.blocks.insert(key, (block, false)))).await
    }

    async fn read(&self, request: ReadRequest) -> Result<ReadOutcome, StorageError> {
        let ReadRequest { ledger, from_entry, until_entry, .. } = request;
        self.arrive(Operation::Read).await;
        if request.fence {
            self.ensure_fenced(ledger).await?;
        }
        let (mut disk, mut next) = (self.disk.lock(), from_entry);
        if disk.trimmed_to.get(&ledger) > Some(&from_entry) {
            return Err(StorageError::Deleted(ledger));
        }
        let follows = |(block, _): &&(Block, bool)| {
            let first = block.header().start.first_entry;
            first < until_entry && first <= std::mem::replace(&mut next, block.header().end_entry())
        };
        let most = if request.bytes_max == 0 { 1 } else { self.world.pick(1..8) as usize };
        let found: Vec<_> = disk.from(ledger, from_entry).take_while(follows).take(most).cloned().collect();
        Ok(match found.first() {
            None => ReadOutcome::Absent,
            Some((block, true)) => {
                disk.damage_seen.insert((ledger, block.header().end_entry()));
                ReadOutcome::Damaged(*block.header())
            }
            Some(_) => ReadOutcome::Blocks(
                found.into_iter().map_while(|(block, damaged)| (!damaged).then_some(block)).collect(),
            ),
        })
    }

    async fn fence(&self, ledger: LedgerId) -> Result<Option<BlockHeader>, StorageError> {
        self.arrive(Operation::Fence).await;
        self.ensure_fenced(ledger).await?;
        Ok(self.disk.lock().from(ledger, 0).next_back().map(|(block, _)| *block.header()))
    }

    async fn trim(&self, ledger: LedgerId, entry: u64) -> Result<(), StorageError> {
        self.write(|_| Ok(()), |disk| disk.trim(ledger, entry)).await
    }

    async fn delete(&self, ledger: LedgerId) -> Result<(), StorageError> {
        let delete = |disk: &mut Disk| {
            disk.fenced.insert(ledger);
            disk.trim(ledger, u64::MAX);
        };
        self.write(|_| Ok(()), delete).await
    }

    async fn is_fenced(&self, ledger: LedgerId) -> Result<bool, StorageError> {
        Ok(self.disk.lock().fenced.contains(&ledger))
    }

    async fn survey(&self, ledger: LedgerId, from_entry: u64, verify: bool) -> Result<Survey, StorageError> {
        let (disk, mut survey) = (self.disk.lock(), Survey::default());
        survey.held.extend(disk.trimmed_to.get(&ledger).map(|end| from_entry..*end));
        for (block, damaged) in disk.from(ledger, from_entry) {
            let ranges = if verify && *damaged { &mut survey.damaged } else { &mut survey.held };
            ranges.push(block.header().start.first_entry..block.header().end_entry());
        }
        Ok(survey)
    }

    async fn status(&self) -> Result<NodeStatus, StorageError> {
        let disk = self.disk.lock();
        let unmended = disk.damage_seen.iter().filter(|key| disk.blocks.get(key).is_some_and(|(_, damaged)| *damaged));
        Ok(NodeStatus {
            free_bytes: 1 << 30,
            damaged_ledgers: unmended.map(|key| key.0).collect(),
            ..NodeStatus::default()
        })
    }
}
