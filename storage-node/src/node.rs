//! Runs a store: one thread for the journal, one for maintenance, and a bounded number of reads.

use std::{
    sync::{Arc, mpsc as sync_mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use geminga_protocol::{Block, BlockHeader, Latencies, LedgerId, NodeId};
use geminga_rpc::{AppendKind, NodeStatus, ReadOutcome, ReadRequest, StorageError, StorageService, Survey};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::{
    StoreError,
    disk::Disk,
    maintenance::Maintenance,
    queue::{Queue, stopping},
    read::read,
    records::Marks,
    store::{Change, Store},
    survey::survey,
};

const CONCURRENT_READS_MAX: usize = 8;
const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(500);
const MAINTENANCE_INTERVAL_AT_REST: Duration = Duration::from_secs(2);

#[derive(Debug, Clone)]
pub struct StorageConfig {
    /// The id of the catalogue that lists this node's ledgers. A store refuses to serve any other.
    pub catalogue: u64,
    /// Memory for the index.
    pub cache_bytes: usize,
    /// Start even though synced parts of the journal cannot be read.
    pub accept_journal_damage: bool,
}

pub struct StorageNode {
    store: Arc<Store>,
    queue: Arc<Queue>,
    reads: Arc<Semaphore>,
    threads: Mutex<Option<Threads>>,
}

struct Threads {
    journal: JoinHandle<()>,
    maintenance: JoinHandle<()>,
    /// Dropping it ends maintenance.
    keep_maintaining: sync_mpsc::SyncSender<()>,
}

impl StorageNode {
    /// Opens or creates a store, and replays its journal. Blocks while it does.
    pub fn open(disk: Arc<dyn Disk>, config: &StorageConfig) -> Result<Self, StoreError> {
        let store = Arc::new(Store::open(disk, config)?);
        let queue = Queue::new(store.clone());
        let (keep_maintaining, stopped) = sync_mpsc::sync_channel(0);
        let journal = thread::Builder::new().name("journal".into()).spawn({
            let queue = queue.clone();
            move || queue.run()
        })?;
        let maintenance = Maintenance::new(store.clone());
        let maintenance =
            thread::Builder::new().name("maintenance".into()).spawn(move || maintain(maintenance, &stopped))?;
        let threads = Mutex::new(Some(Threads { journal, maintenance, keep_maintaining }));
        Ok(Self { store, queue, reads: Arc::new(Semaphore::new(CONCURRENT_READS_MAX)), threads })
    }

    pub fn id(&self) -> NodeId {
        self.store.identity.node
    }

    /// As of the last checkpoint. A catalogue that has not given this id out yet has gone backwards.
    pub fn highest_ledger(&self) -> Result<Option<LedgerId>, StoreError> {
        self.store.index.highest_ledger()
    }

    /// How long the journal's groups have taken to write and sync.
    pub fn sync_times(&self) -> Latencies {
        self.queue.times()
    }

    /// Finishes what is queued, and checkpoints, so that the next start has nothing to replay.
    pub async fn stop(&self) -> Result<(), StoreError> {
        let Some(Threads { journal, maintenance, keep_maintaining }) = self.threads.lock().take() else {
            return Ok(());
        };
        let store = self.store.clone();
        self.queue.close();
        let finish = move || {
            drop(keep_maintaining);
            let stopped = journal.join().is_ok() & maintenance.join().is_ok();
            if !stopped {
                return Err(std::io::Error::other("a storage thread had panicked").into());
            }
            store.checkpoint().map(drop)
        };
        tokio::task::spawn_blocking(finish).await.map_err(std::io::Error::from)?
    }

    async fn reading<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, StorageError> + Send + 'static,
    ) -> Result<T, StorageError> {
        let permit = self.reads.clone().acquire_owned().await.map_err(|_| stopping())?;
        let store = self.store.clone();
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work(&store)
        });
        task.await.map_err(|error| StorageError::Unavailable(error.to_string()))?
    }

    /// Does `work` only once the fence is durable. It mostly is already, and one trip to a reading thread is enough.
    async fn reading_fenced<T: Send + 'static>(
        &self,
        ledger: LedgerId,
        work: impl Fn(&Store) -> Result<T, StorageError> + Copy + Send + 'static,
    ) -> Result<T, StorageError> {
        let if_fenced = move |store: &Store| store.marks(ledger)?.fenced.then(|| work(store)).transpose();
        if let Some(outcome) = self.reading(if_fenced).await? {
            return Ok(outcome);
        }
        self.queue.commit(Change::Mark(ledger, Marks::FENCED)).await?;
        self.reading(work).await
    }
}

impl Drop for StorageNode {
    fn drop(&mut self) {
        self.queue.close();
    }
}

fn maintain(mut maintenance: Maintenance, stopped: &sync_mpsc::Receiver<()>) {
    let (mut pause, mut last_error) = (MAINTENANCE_INTERVAL, None);
    while stopped.recv_timeout(pause) == Err(sync_mpsc::RecvTimeoutError::Timeout) {
        let result = maintenance.run(Instant::now()).map_err(|error| error.to_string());
        pause = match result {
            Ok(true) => Duration::ZERO,
            Ok(false) if maintenance.is_at_rest(Instant::now()) => MAINTENANCE_INTERVAL_AT_REST,
            _ => MAINTENANCE_INTERVAL,
        };
        if let Err(error) = &result
            && last_error.as_ref() != Some(error)
        {
            tracing::error!(error, "storage maintenance failed, and will be tried again");
        }
        last_error = result.err();
    }
}

#[async_trait]
impl StorageService for StorageNode {
    async fn append(&self, block: Block, kind: AppendKind) -> Result<(), StorageError> {
        self.queue.commit(Change::Append(block, kind)).await
    }

    async fn read(&self, request: ReadRequest) -> Result<ReadOutcome, StorageError> {
        let work = move |store: &Store| read(store, &request);
        if request.fence { self.reading_fenced(request.ledger, work).await } else { self.reading(work).await }
    }

    async fn fence(&self, ledger: LedgerId) -> Result<Option<BlockHeader>, StorageError> {
        self.reading_fenced(ledger, move |store| store.last_block(ledger)).await
    }

    async fn trim(&self, ledger: LedgerId, entry: u64) -> Result<(), StorageError> {
        self.queue.commit(Change::Mark(ledger, Marks { fenced: false, trimmed_to: entry })).await
    }

    async fn delete(&self, ledger: LedgerId) -> Result<(), StorageError> {
        self.queue.commit(Change::Mark(ledger, Marks::DELETED)).await
    }

    async fn is_fenced(&self, ledger: LedgerId) -> Result<bool, StorageError> {
        Ok(self.reading(move |store| store.marks(ledger)).await?.fenced)
    }

    async fn survey(&self, ledger: LedgerId, from_entry: u64, verify: bool) -> Result<Survey, StorageError> {
        self.reading(move |store| survey(store, ledger, from_entry, verify)).await
    }

    async fn status(&self) -> Result<NodeStatus, StorageError> {
        self.store.status()
    }
}
