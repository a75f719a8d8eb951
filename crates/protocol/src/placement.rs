//! Which storage nodes hold which entries of a ledger.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Affinity, NodeId};

const ENSEMBLE_MAX: usize = 5;

/// How a new ledger is replicated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Persistence {
    /// The nodes that a ledger is spread over.
    #[serde(rename = "bookkeeperEnsemble")]
    pub ensemble: usize,
    /// The copies of each entry.
    #[serde(rename = "bookkeeperWriteQuorum")]
    pub write_quorum: usize,
    /// The copies that are synced before a publish is acknowledged.
    #[serde(rename = "bookkeeperAckQuorum")]
    pub ack_quorum: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PersistencePolicy {
    #[serde(flatten)]
    pub quorums: Persistence,
    /// How many times a second the acks that nobody waits for are saved at most. 0 or less saves each within 100 ms.
    #[serde(rename = "managedLedgerMaxMarkDeleteRate", default, deserialize_with = "crate::isolation::null_as_empty")]
    pub save_rate: f64,
}

impl PersistencePolicy {
    pub fn save_interval(self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.save_rate.recip()).ok()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the quorums must be such that {ENSEMBLE_MAX} >= ensemble >= write quorum >= ack quorum > 0")]
pub struct PersistenceError;

impl Persistence {
    pub const SINGLE: Self = Self { ensemble: 1, write_quorum: 1, ack_quorum: 1 };
    pub const REPLICATED: Self = Self { ensemble: 3, write_quorum: 3, ack_quorum: 2 };

    pub fn check(self) -> Result<Self, PersistenceError> {
        let is_sound = [1, self.ack_quorum, self.write_quorum, self.ensemble, ENSEMBLE_MAX].is_sorted();
        is_sound.then_some(self).ok_or(PersistenceError)
    }
}

/// The ensemble that holds a ledger from one entry on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fragment {
    pub first_entry: u64,
    pub nodes: Vec<NodeId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub write_quorum: usize,
    pub ack_quorum: usize,
    /// Where the ensemble is larger than the write quorum, the write set moves on after this many entries.
    pub stripe_entries: u64,
    /// In order, from entry zero.
    pub fragments: Vec<Fragment>,
    /// Nodes in no fragment that may hold copies. They count for nothing, but are told when the ledger is deleted.
    pub strays: BTreeSet<NodeId>,
    /// Where a node's replacement may come from.
    #[serde(default, skip_serializing_if = "Affinity::is_default")]
    pub affinity: Affinity,
}

/// The nodes that are sent some entries.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WriteSet {
    pub nodes: Vec<NodeId>,
    /// The first entry that it is not for. No block crosses this.
    pub end_entry: u64,
}

impl Placement {
    pub fn new(persistence: Persistence, stripe_entries: u64, nodes: Vec<NodeId>) -> Self {
        let Persistence { write_quorum, ack_quorum, .. } = persistence;
        let fragments = vec![Fragment { first_entry: 0, nodes }];
        Self {
            write_quorum,
            ack_quorum,
            stripe_entries,
            fragments,
            strays: BTreeSet::new(),
            affinity: Affinity::default(),
        }
    }

    pub fn persistence(&self) -> Persistence {
        Persistence { ensemble: self.ensemble().len(), write_quorum: self.write_quorum, ack_quorum: self.ack_quorum }
    }

    /// The nodes of the last fragment.
    pub fn ensemble(&self) -> &[NodeId] {
        self.fragments.last().map_or(&[], |fragment| &fragment.nodes)
    }

    pub fn last_fragment_start(&self) -> u64 {
        self.fragments.last().map_or(0, |fragment| fragment.first_entry)
    }

    /// The nodes of all fragments.
    pub fn members(&self) -> BTreeSet<NodeId> {
        self.fragments.iter().flat_map(|fragment| &fragment.nodes).copied().collect()
    }

    /// The fewest nodes of a write set that share a member with each of its ack quorums.
    pub fn blocking_quorum(&self) -> usize {
        (self.write_quorum + 1).saturating_sub(self.ack_quorum)
    }

    pub fn write_set(&self, entry: u64) -> WriteSet {
        let next = self.fragments.partition_point(|fragment| fragment.first_entry <= entry);
        let end_entry = self.fragments.get(next).map_or(u64::MAX, |fragment| fragment.first_entry);
        let ensemble = self.fragments[..next].last().map_or(&[][..], |fragment| &fragment.nodes);
        if ensemble.len() <= self.write_quorum {
            return WriteSet { nodes: ensemble.to_vec(), end_entry };
        }
        let stripe = entry / self.stripe_entries.max(1);
        let nodes = ensemble.iter().cycle().skip((stripe % ensemble.len() as u64) as usize).take(self.write_quorum);
        WriteSet {
            nodes: nodes.copied().collect(),
            end_entry: end_entry.min((stripe + 1) * self.stripe_entries.max(1)),
        }
    }

    /// Whether every write set of the last fragment has an ack quorum of nodes for which `counts` holds.
    pub fn has_ack_quorums(&self, counts: impl Fn(NodeId) -> bool) -> bool {
        let ensemble = self.ensemble();
        let write_set = |start| ensemble.iter().cycle().skip(start).take(self.write_quorum);
        (0..ensemble.len()).all(|start| write_set(start).filter(|node| counts(**node)).count() >= self.ack_quorum)
    }

    /// Puts one node in another's place for the entries from `first_entry` on, which is in the last fragment.
    pub fn replace_from(&mut self, first_entry: u64, old: NodeId, new: NodeId) {
        if first_entry > self.last_fragment_start() {
            self.fragments.push(Fragment { first_entry, nodes: self.ensemble().to_vec() });
        }
        self.replace_in(self.fragments.len().saturating_sub(1), old, new);
    }

    pub fn replace_in(&mut self, fragment: usize, old: NodeId, new: NodeId) {
        let nodes = self.fragments.get_mut(fragment).into_iter().flat_map(|fragment| &mut fragment.nodes);
        nodes.filter(|node| **node == old).for_each(|node| *node = new);
        self.strays.insert(old);
        self.strays = &self.strays - &self.members();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn write_sets_move_round_the_ensemble_and_end_at_stripes_and_fragments() {
        let persistence = Persistence { ensemble: 3, write_quorum: 2, ack_quorum: 2 };
        let mut placement = Placement::new(persistence, 10, [1, 2, 3].map(NodeId).into());
        placement.replace_from(25, NodeId(1), NodeId(4));
        for (entry, nodes, end_entry) in [(0, [1, 2], 10), (19, [2, 3], 20), (20, [3, 1], 25), (25, [3, 4], 30)] {
            assert_eq!(placement.write_set(entry), WriteSet { nodes: nodes.map(NodeId).into(), end_entry });
        }
        assert!(!placement.has_ack_quorums(|node| node != NodeId(2)));

        placement.replace_from(25, NodeId(4), NodeId(5));
        assert_eq!((placement.fragments.len(), placement.strays), (2, [NodeId(4)].into()));
    }
}
