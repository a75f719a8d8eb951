//! Chooses storage nodes: healthy ones first, then of a primary group, across racks, and by lot in favour of the emptier.

use geminga_protocol::{Affinity, NodeId};
use geminga_rpc::AppendKind;
use rand::{Rng, RngExt};

use crate::{Health, NodeReport};

/// Disks that are all but empty count as equal.
const SLIGHT_BYTES: f64 = (1 << 20) as f64;

/// Answers with up to `count` nodes that are not among `kept`, in an order in which neighbours differ in rack.
pub(crate) fn choose(
    nodes: &[NodeReport],
    affinity: &Affinity,
    kept: &[NodeId],
    count: usize,
    kind: AppendKind,
    random: &mut impl Rng,
) -> Vec<(NodeId, Health)> {
    let fill = |node: &NodeReport| {
        (node.status.stored_bytes as f64 + SLIGHT_BYTES)
            / ((node.status.stored_bytes + node.status.free_bytes) as f64 + 1.0)
    };
    let up: Vec<f64> = nodes.iter().filter(|node| node.health == Health::Up).map(fill).collect();
    let mean = up.iter().sum::<f64>() / up.len().max(1) as f64;
    // The mean keeps a new node from being in every ensemble, which would make it the limit of the cluster's speed.
    let lot = |node: &NodeReport| -(1.0 - random.random::<f64>()).ln() * (fill(node) + mean).powi(4);
    let is_allowed = |node: &&NodeReport| node.is_active() && affinity.rank(&node.record.group).is_some();
    let candidates: Vec<_> = nodes.iter().filter(is_allowed).filter(|node| !kept.contains(&node.record.id)).collect();
    let lots: Vec<f64> = candidates.iter().copied().map(lot).collect();
    let mut candidates: Vec<_> = candidates.into_iter().zip(lots).collect();
    candidates.sort_by(|one, other| one.1.total_cmp(&other.1));

    let mut racks: Vec<&str> =
        nodes.iter().filter(|it| kept.contains(&it.record.id)).map(|it| &*it.record.rack).collect();
    let mut chosen = Vec::new();
    while chosen.len() < count {
        let rank = |index: &usize| {
            let (node, _) = candidates[*index];
            let sharing = racks.iter().filter(|rack| **rack == node.record.rack).count();
            (
                node.health_for(kind),
                affinity.rank(&node.record.group),
                sharing,
                racks.last() == Some(&&*node.record.rack),
            )
        };
        let Some(best) = (0..candidates.len()).min_by_key(rank) else { break };
        let (node, _) = candidates.remove(best);
        racks.push(&node.record.rack);
        chosen.push((node.record.id, node.health_for(kind)));
    }
    chosen
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use geminga_metadata::{NodeState, StorageNodeRecord};
    use geminga_rpc::NodeStatus;
    use rand::{SeedableRng, rngs::StdRng};

    use super::*;

    fn nodes(racks: &str) -> Vec<NodeReport> {
        let node = |(id, rack): (u64, char)| NodeReport {
            record: StorageNodeRecord {
                id: NodeId(id),
                address: id.to_string(),
                rack: rack.into(),
                group: geminga_protocol::DEFAULT_GROUP.into(),
                state: NodeState::Active,
            },
            health: Health::Up,
            down_for: Duration::ZERO,
            status: NodeStatus { free_bytes: 1 << 40, ..NodeStatus::default() },
        };
        (0..).zip(racks.chars()).map(node).collect()
    }

    fn three(nodes: &[NodeReport], random: &mut StdRng) -> Vec<usize> {
        choose(nodes, &Affinity::default(), &[], 3, AppendKind::Messages, random)
            .into_iter()
            .map(|(id, _)| id.0 as usize)
            .collect()
    }

    #[test]
    fn an_ensemble_spans_racks_unless_that_takes_a_node_that_is_down() {
        let (mut nodes, random) = (nodes("aaaabc"), &mut StdRng::seed_from_u64(1));
        assert!((0..50).all(|_| three(&nodes, random).iter().filter(|index| **index >= 4).count() == 2));
        nodes[5].health = Health::Down;
        nodes[0].record.state = NodeState::Leaving;
        assert!((0..50).all(|_| three(&nodes, random).iter().all(|index| ![0, 5].contains(index))));
    }

    #[test]
    fn a_secondary_group_stands_in_for_a_node_that_is_down_and_no_other_group_does() {
        let (mut nodes, random) = (nodes("aaaaaa"), &mut StdRng::seed_from_u64(1));
        nodes
            .iter_mut()
            .zip(["gold", "gold", "spare", "other"])
            .for_each(|(node, group)| node.record.group = group.into());
        let affinity = Affinity { primary: "gold".into(), secondary: "silver, spare".into() };
        let mut chosen = |nodes: &[NodeReport], affinity: &Affinity, count| {
            let ids = choose(nodes, affinity, &[], count, AppendKind::Messages, random).into_iter().map(|(id, _)| id.0);
            Vec::from_iter(std::collections::BTreeSet::from_iter(ids))
        };
        assert_eq!((chosen(&nodes, &affinity, 2), chosen(&nodes, &affinity, 5)), (vec![0, 1], vec![0, 1, 2]));
        assert_eq!(chosen(&nodes, &Affinity::default(), 5), [4, 5]);
        nodes[0].health = Health::Down;
        assert_eq!(chosen(&nodes, &affinity, 2), [1, 2]);
    }

    #[test]
    fn one_topic_fills_nodes_evenly_and_a_new_node_catches_up() {
        let (mut nodes, random) = (nodes("aaaaaaa"), &mut StdRng::seed_from_u64(1));
        for (present, ledgers) in [(6, 200), (7, 600)] {
            for _ in 0..ledgers {
                three(&nodes[..present], random)
                    .into_iter()
                    .for_each(|index| nodes[index].status.stored_bytes += 1 << 28);
            }
            let stored = || nodes[..present].iter().map(|node| node.status.stored_bytes as f64);
            assert!(stored().fold(0.0, f64::max) / stored().fold(f64::MAX, f64::min) < 1.2);
        }
    }
}
