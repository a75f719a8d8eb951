//! Keeps links to the cluster's storage nodes, and places ledgers on them.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use geminga_cluster::ClusterMap;
use geminga_protocol::{Affinity, LedgerId, NodeId, Persistence, Placement};
use geminga_rpc::{AppendKind, Dial, StorageError, StorageService};
use parking_lot::Mutex;
use rand::{SeedableRng, rngs::SmallRng};

use crate::{Health, LedgerWriter, NodeReport, choice::choose, nodes::Node};

const STATUS_INTERVAL: Duration = Duration::from_millis(300);
/// With no other node to turn to, nothing is gained by knowing early.
const STATUS_INTERVAL_OF_ONE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LedgerError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("the persistence policy needs {needed} storage nodes, and the namespace's groups have {active}")]
    TooFewNodes { needed: usize, active: usize },
    #[error("too few storage nodes are up for an ack quorum of {0}")]
    TooFewUp(usize),
}

#[derive(Debug, Clone, Copy)]
pub struct LedgerConfig {
    pub stripe_entries: u64,
    /// For the lots by which nodes are chosen.
    pub seed: u64,
    /// Switches off what keeps recovery safe, for the simulator to show that it finds the loss.
    #[cfg(feature = "simulation")]
    pub recovery_reads_fence: bool,
}

impl Default for LedgerConfig {
    fn default() -> Self {
        Self {
            stripe_entries: 1024,
            seed: rand::random(),
            #[cfg(feature = "simulation")]
            recovery_reads_fence: true,
        }
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct LedgerClient(Arc<Shared>);

struct Shared {
    map: ClusterMap,
    dial: Dial<NodeId, dyn StorageService>,
    config: LedgerConfig,
    nodes: Mutex<BTreeMap<NodeId, Arc<Node>>>,
    random: Mutex<SmallRng>,
}

impl LedgerClient {
    pub fn new(map: ClusterMap, dial: Dial<NodeId, dyn StorageService>, config: LedgerConfig) -> Self {
        let random = Mutex::new(SmallRng::seed_from_u64(config.seed));
        Self(Arc::new(Shared { map, dial, config, nodes: Mutex::default(), random }))
    }

    #[cfg(feature = "simulation")]
    pub(crate) fn config(&self) -> &LedgerConfig {
        &self.0.config
    }

    /// Follows the cluster's nodes, and keeps asking each how it is. Nothing can be placed or read without it.
    pub async fn watch_nodes(self) -> Infallible {
        let (mut questions, mut view) = (FuturesUnordered::new(), self.0.map.view());
        loop {
            let link = |id, address: &String, known: Option<&Arc<Node>>| match known {
                Some(node) if node.address == *address => node.clone(),
                _ => Node::new(address.clone(), (self.0.dial)(id, address)),
            };
            {
                let mut nodes = self.0.nodes.lock();
                *nodes = view.nodes.iter().map(|it| (it.id, link(it.id, &it.address, nodes.get(&it.id)))).collect();
                questions.extend(nodes.values().cloned().filter_map(Node::ask_status));
            }
            let answers = async {
                while questions.next().await.is_some() {}
                std::future::pending().await
            };
            let interval = if view.nodes.len() == 1 { STATUS_INTERVAL_OF_ONE } else { STATUS_INTERVAL };
            tokio::select! {
                biased;
                new = self.0.map.changed(&view) => view = new,
                () = tokio::time::sleep(interval) => {}
                () = answers => {}
            }
        }
    }

    pub(crate) fn node(&self, id: NodeId) -> Result<Arc<Node>, StorageError> {
        let known = self.0.nodes.lock().get(&id).cloned();
        known.ok_or_else(|| StorageError::Unavailable(format!("storage node {id} is unknown")))
    }

    pub fn health(&self, id: NodeId) -> Health {
        self.node(id).map_or(Health::Down, |node| node.health())
    }

    pub fn reports(&self) -> Vec<NodeReport> {
        let (view, nodes) = (self.0.map.view(), self.0.nodes.lock());
        view.nodes.iter().filter_map(|record| Some(nodes.get(&record.id)?.report(record))).collect()
    }

    /// Chooses nodes for a new ledger. It may name some that are down, as long as the rest make its ack quorums.
    pub fn place(
        &self,
        persistence: Persistence,
        affinity: &Affinity,
        kind: AppendKind,
    ) -> Result<Placement, LedgerError> {
        let reports = self.reports();
        let chosen = choose(&reports, affinity, &[], persistence.ensemble, kind, &mut *self.0.random.lock());
        if chosen.len() < persistence.ensemble {
            return Err(LedgerError::TooFewNodes { needed: persistence.ensemble, active: chosen.len() });
        }
        let nodes = chosen.iter().map(|it| it.0).collect();
        let placement = Placement {
            affinity: affinity.clone(),
            ..Placement::new(persistence, self.0.config.stripe_entries, nodes)
        };
        let is = |node, is_fine: fn(Health) -> bool| chosen.iter().any(|(id, health)| *id == node && is_fine(*health));
        if placement.has_ack_quorums(|node| is(node, |health| health <= Health::Slow)) {
            return Ok(placement);
        }
        let is_hopeless = !placement.has_ack_quorums(|node| is(node, |health| health != Health::Refusing));
        let mut refusals = reports.into_iter().filter_map(|node| node.status.refusal.filter(|_| is_hopeless));
        Err(refusals.next().map_or(LedgerError::TooFewUp(persistence.ack_quorum), Into::into))
    }

    /// A node that is up and could take the place of `old` in an ensemble.
    pub fn spare(&self, affinity: &Affinity, ensemble: &[NodeId], old: NodeId, kind: AppendKind) -> Option<NodeId> {
        let mut reports = self.reports();
        reports.retain(|node| node.record.id != old);
        let chosen = choose(&reports, affinity, ensemble, 1, kind, &mut *self.0.random.lock());
        chosen.first().filter(|(_, health)| *health == Health::Up).map(|(id, _)| *id)
    }

    /// The catalogue must list the ledger before anything is written.
    pub fn writer(&self, id: LedgerId, placement: Placement, kind: AppendKind) -> LedgerWriter {
        LedgerWriter::new(self.clone(), id, placement, kind)
    }
}
