//! The links to storage nodes, and what is known of each one's health.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use geminga_metadata::{NodeState, StorageNodeRecord};
use geminga_protocol::Block;
use geminga_rpc::{AppendKind, NodeStatus, StorageError, StorageService};
use parking_lot::Mutex;
use tokio::time::Instant;

/// A node that takes this long over its status is gone round where another can serve.
const SLOW_AFTER: Duration = Duration::from_millis(400);
/// What all of this process's ledgers may have unanswered at one node. Past it, the node misses blocks.
const BACKLOG_BYTES_MAX: usize = 48 << 20;

/// From best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Up,
    Slow,
    /// It answers, but its disk is full or has failed.
    Refusing,
    Down,
}

#[derive(Debug, Clone)]
pub struct NodeReport {
    pub record: StorageNodeRecord,
    /// For appending messages.
    pub health: Health,
    pub down_for: Duration,
    /// The last that it gave.
    pub status: NodeStatus,
}

impl NodeReport {
    pub fn is_active(&self) -> bool {
        self.record.state == NodeState::Active
    }

    pub(crate) fn health_for(&self, kind: AppendKind) -> Health {
        let has_headroom = matches!(kind, AppendKind::State | AppendKind::Recovery);
        match (self.health, &self.status.refusal) {
            (Health::Refusing, Some(StorageError::Full)) if has_headroom => Health::Up,
            (health, _) => health,
        }
    }
}

pub(crate) struct Node {
    pub(crate) address: String,
    pub(crate) service: Arc<dyn StorageService>,
    backlog_bytes: AtomicUsize,
    known: Mutex<Known>,
}

struct Known {
    status: NodeStatus,
    asked: Option<Instant>,
    /// A node counts as down until it first answers.
    down_since: Option<Instant>,
}

/// Counts against a node's backlog until it is dropped.
struct Backlog(Arc<Node>, usize);

impl Drop for Backlog {
    fn drop(&mut self) {
        self.0.backlog_bytes.fetch_sub(self.1, Relaxed);
    }
}

impl Node {
    pub(crate) fn new(address: String, service: Arc<dyn StorageService>) -> Arc<Self> {
        let known = Mutex::new(Known { status: NodeStatus::default(), asked: None, down_since: Some(Instant::now()) });
        Arc::new(Self { address, service, backlog_bytes: AtomicUsize::new(0), known })
    }

    pub(crate) fn health(&self) -> Health {
        match &*self.known.lock() {
            Known { down_since: Some(_), .. } => Health::Down,
            Known { status: NodeStatus { refusal: Some(_), .. }, .. } => Health::Refusing,
            Known { asked: Some(time), .. } if time.elapsed() > SLOW_AFTER => Health::Slow,
            _ => Health::Up,
        }
    }

    pub(crate) fn report(&self, record: &StorageNodeRecord) -> NodeReport {
        let (health, known) = (self.health(), self.known.lock());
        let down_for = known.down_since.map(|time| time.elapsed()).unwrap_or_default();
        NodeReport { record: record.clone(), health, down_for, status: known.status.clone() }
    }

    /// `None` while the last question is unanswered.
    pub(crate) fn ask_status(self: Arc<Self>) -> Option<impl Future<Output = ()>> {
        if self.known.lock().asked.is_some() {
            return None;
        }
        self.known.lock().asked = Some(Instant::now());
        Some(async move {
            let answer = self.service.status().await;
            let known = &mut *self.known.lock();
            known.asked = None;
            match answer {
                Ok(status) => (known.status, known.down_since) = (status, None),
                Err(_) => _ = known.down_since.get_or_insert_with(Instant::now),
            }
        })
    }

    pub(crate) fn append(
        self: &Arc<Self>,
        block: Block,
        kind: AppendKind,
    ) -> impl Future<Output = Result<(), StorageError>> + use<> {
        let backlog = Backlog(self.clone(), block.bytes().len());
        let is_behind = self.backlog_bytes.fetch_add(backlog.1, Relaxed) > BACKLOG_BYTES_MAX;
        async move {
            let Backlog(node, _) = &backlog;
            if is_behind {
                return Err(StorageError::Unavailable(format!("{} is too far behind", node.address)));
            }
            let answer = node.service.append(block, kind).await;
            match &answer {
                Err(StorageError::Unavailable(_)) => _ = node.known.lock().down_since.get_or_insert_with(Instant::now),
                Err(refusal @ (StorageError::Full | StorageError::Failed(_))) => {
                    node.known.lock().status.refusal = Some(refusal.clone());
                }
                _ => {}
            }
            answer
        }
    }
}
