//! The simulated cluster's processes, put together as the program does it.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use geminga_cluster::{Assigner, ClusterMap, Lease};
use geminga_controller::Controller;
use geminga_ledger::{LedgerClient, LedgerConfig};
use geminga_metadata::{Arbiter, CatalogueError, Member, MemoryBoard, Role};
use geminga_protocol::{MemberId, NodeId, Persistence, SessionId};
use geminga_routing::{Owners, Router, RouterConfig};
use geminga_rpc::socket::{Dialer, Service};
use geminga_topic_owner::{OwnerConfig, TopicOwner};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    catalogue::{Connection, Tables},
    network::{Host, HostNetwork, World},
    storage::{Disk, Node},
};

/// Virtual time. Every timeout of the real code fits into it.
const PATIENCE: Duration = Duration::from_mins(2);

/// A place in the cluster, which one process after another fills.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Slot {
    Node(usize),
    Owner(usize),
    Controller(usize),
    Gateway(usize),
}

type NamedDisk = (NodeId, Arc<Mutex<Disk>>);

pub(crate) struct Cluster {
    pub(crate) world: Arc<World>,
    pub(crate) tables: Arc<Mutex<Tables>>,
    pub(crate) persistence: Persistence,
    pub(crate) began: Instant,
    recovery_reads_fence: bool,
    running: Mutex<BTreeMap<Slot, Process>>,
    disks: Mutex<BTreeMap<usize, NamedDisk>>,
    board: Arc<MemoryBoard>,
}

#[derive(Clone)]
pub(crate) struct Process {
    pub(crate) host: Host,
    pub(crate) killed: CancellationToken,
    /// Asks an owner to drain.
    pub(crate) stopping: CancellationToken,
}

impl Process {
    pub(crate) fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) {
        tokio::spawn(self.killed.clone().run_until_cancelled_owned(work));
    }
}

async fn patiently<T, F: Future<Output = Result<T, CatalogueError>>>(step: impl Fn() -> F) -> T {
    loop {
        if let Ok(outcome) = step().await {
            return outcome;
        }
    }
}

impl Cluster {
    pub(crate) fn new(world: Arc<World>, persistence: Persistence, recovery_reads_fence: bool) -> Arc<Self> {
        let (tables, began, (running, disks, board)) =
            (Arc::new(Tables::new().into()), Instant::now(), Default::default());
        Arc::new(Self { world, tables, persistence, began, recovery_reads_fence, running, disks, board })
    }

    pub(crate) fn note(&self, event: std::fmt::Arguments<'_>) {
        tracing::info!("== {:?}: {event}", self.began.elapsed());
    }

    pub(crate) async fn eventually(&self, what: &str, holds: impl Fn() -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !holds() {
            assert!(Instant::now() < deadline, "waited in vain for {what}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub(crate) fn process(&self, slot: Slot) -> Option<Process> {
        self.running.lock().get(&slot).cloned()
    }

    pub(crate) fn kill(&self, slot: Slot) {
        if let Some(process) = self.running.lock().remove(&slot) {
            process.killed.cancel();
            self.world.kill(process.host);
        }
    }

    /// Gives the disk that a slot has, which is a new one after a wipe.
    pub(crate) fn disk(&self, index: usize) -> (NodeId, Arc<Mutex<Disk>>) {
        self.disks.lock().entry(index).or_insert_with(|| (NodeId(self.world.new_host() as u64), Arc::default())).clone()
    }

    pub(crate) fn disk_of(&self, node: NodeId) -> Option<Arc<Mutex<Disk>>> {
        self.disks.lock().values().find(|(id, _)| *id == node).map(|(_, disk)| disk.clone())
    }

    pub(crate) fn wipe(&self, index: usize) {
        self.kill(Slot::Node(index));
        self.disks.lock().remove(&index);
    }

    /// Ends the process that the slot had. The caller runs a gateway's work itself.
    pub(crate) fn start(self: &Arc<Self>, slot: Slot) -> Process {
        self.kill(slot);
        let (killed, stopping) = Default::default();
        let (process, address) = (Process { host: self.world.new_host(), killed, stopping }, format!("{slot:?}"));
        self.running.lock().insert(slot, process.clone());
        match slot {
            Slot::Node(index) => {
                let (id, disk) = self.disk(index);
                let node = Node::new(&self.world, id, disk);
                self.tables.lock().register_node(id, &address);
                self.world.listen(&address, process.host, Service::Storage(node.id, node));
            }
            Slot::Owner(_) => process.spawn(self.clone().run_owner(process.clone(), slot)),
            Slot::Controller(_) => process.spawn(self.clone().run_controller(process.clone())),
            Slot::Gateway(_) => {}
        }
        process
    }

    fn dialer(&self, process: &Process) -> Dialer {
        Dialer {
            network: Arc::new(HostNetwork(self.world.clone(), process.host)),
            credentials: self.world.credentials.clone(),
        }
    }

    pub(crate) async fn map(&self, process: &Process) -> ClusterMap {
        let catalogue: Arc<dyn Arbiter> =
            Arc::new(Connection { world: self.world.clone(), host: process.host, tables: self.tables.clone() });
        let map = patiently(|| ClusterMap::load(catalogue.clone())).await;
        process.spawn(map.clone().follow());
        map
    }

    pub(crate) fn ledgers(&self, process: &Process, map: &ClusterMap) -> LedgerClient {
        let config = LedgerConfig {
            stripe_entries: 4,
            seed: self.world.pick(0..u64::MAX),
            recovery_reads_fence: self.recovery_reads_fence,
        };
        let ledgers = LedgerClient::new(map.clone(), self.dialer(process).storage_nodes(), config);
        process.spawn(ledgers.clone().watch_nodes());
        ledgers
    }

    fn owners(&self, process: &Process, map: ClusterMap) -> Owners {
        let assigner = Arc::new(Assigner::new(map.clone(), self.board.clone()));
        let owners = Owners::new(map, assigner, self.dialer(process).owners());
        process.spawn(owners.clone().follow_members());
        process.spawn(owners.clone().follow_bundles());
        owners
    }

    pub(crate) async fn router(&self, process: &Process) -> Router {
        let first_session = SessionId(process.host as u64 * 1_000_000);
        Router::new(
            self.owners(process, self.map(process).await),
            RouterConfig { publish_bytes: 1 << 20, prefetch_bytes: 1 << 20, connections: usize::MAX, first_session },
        )
    }

    async fn join(process: &Process, map: &ClusterMap, role: Role, address: String) -> Lease {
        let member = Member { id: MemberId(process.host as u64), role, address, is_draining: false };
        let lease = patiently(|| Lease::join(&**map.catalogue(), member.clone())).await;
        process.spawn(lease.clone().keep(map.catalogue().clone()));
        lease
    }

    async fn run_owner(self: Arc<Self>, process: Process, slot: Slot) {
        let (map, address) = (self.map(&process).await, format!("{slot:?}"));
        let lease = Self::join(&process, &map, Role::Owner, address.clone()).await;
        let config = OwnerConfig {
            tier: Default::default(),
            sorting_bytes: 0,
            topics_max: 1,
            scratch_dir: Default::default(),
            ledger_bytes: 1024,
            buffer_bytes: 1 << 20,
            persistence: self.persistence,
            key_assignment: Default::default(),
        };
        let (id, owner) =
            (lease.member().id, TopicOwner::new(map.clone(), lease, self.ledgers(&process, &map), config));
        process.spawn(owner.clone().follow_bundles());
        process.spawn(owner.clone().watch_fences());
        process.spawn(owner.clone().report_load(self.board.clone()));
        self.world.listen(&address, process.host, Service::Owner(id, Arc::new(owner.clone())));
        process.stopping.cancelled().await;
        owner.drain(&Assigner::new(map, self.board.clone())).await;
        self.kill(slot);
    }

    async fn run_controller(self: Arc<Self>, process: Process) -> Infallible {
        let map = self.map(&process).await;
        let id = Self::join(&process, &map, Role::Controller, String::new()).await.member().id;
        let ledgers = self.ledgers(&process, &map);
        Controller { owners: self.owners(&process, map), ledgers, repair_delay: Duration::from_secs(2) }.run(id).await
    }

    /// Whether every entry of every sealed ledger has a sound copy on each node of its write set.
    pub(crate) fn is_fully_replicated(&self) -> bool {
        let tables = self.tables.lock();
        tables.ledgers.values().filter(|ledger| !ledger.is_deleted).map(|ledger| &ledger.record).all(|ledger| {
            let has = |node, entry| self.disk_of(node).is_some_and(|disk| disk.lock().has_sound(ledger.id, entry));
            let mut entries = 0..ledger.seal.map_or(0, |seal| seal.size.entries);
            entries.all(|entry| ledger.placement.write_set(entry).nodes.into_iter().all(|node| has(node, entry)))
        })
    }

    pub(crate) fn request_scrub(&self) {
        self.tables.lock().ledgers.values_mut().for_each(|ledger| ledger.audit_at = Some(1));
    }
}
