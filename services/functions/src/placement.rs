//! Decides which worker runs which instance. Does no I/O.

use std::{cmp::Reverse, collections::BTreeMap};

use geminga_metadata::InstanceRecord;
use geminga_protocol::MemberId;

struct Load {
    id: MemberId,
    free_bytes: u64,
    instances: Vec<InstanceRecord>,
}

impl Load {
    fn add(&mut self, instance: InstanceRecord) {
        self.free_bytes = self.free_bytes.saturating_sub(instance.bytes);
        self.instances.push(instance);
    }

    fn siblings_of(&self, instance: &InstanceRecord) -> usize {
        self.instances.iter().filter(|other| other.id.component == instance.id.component).count()
    }
}

/// Gives each instance with no worker one that has room, apart from its siblings if it can. If all are placed that can
/// be, it moves one instance towards even counts. `workers` has the memory of each.
pub(crate) fn plan(instances: &[InstanceRecord], workers: &BTreeMap<MemberId, u64>) -> Vec<(InstanceRecord, MemberId)> {
    let mut loads =
        Vec::from_iter(workers.iter().map(|(&id, &free_bytes)| Load { id, free_bytes, instances: Vec::new() }));
    for instance in instances {
        loads.iter_mut().filter(|load| Some(load.id) == instance.worker).for_each(|load| load.add(*instance));
    }
    let mut moves = Vec::new();
    for instance in instances.iter().filter(|instance| instance.worker.is_none()) {
        let with_room = loads.iter_mut().filter(|load| load.free_bytes >= instance.bytes);
        if let Some(load) = with_room.min_by_key(|load| (load.siblings_of(instance), load.instances.len())) {
            load.add(*instance);
            moves.push((*instance, load.id));
        }
    }
    if moves.is_empty() {
        moves.extend(evening_move(&loads));
    }
    moves
}

fn evening_move(loads: &[Load]) -> Option<(InstanceRecord, MemberId)> {
    let busiest = loads.iter().max_by_key(|load| load.instances.len())?;
    let lighter = loads.iter().filter(|load| load.instances.len() + 1 < busiest.instances.len());
    let pairs = lighter.flat_map(|load| busiest.instances.iter().map(move |instance| (instance, load)));
    let best = pairs
        .filter(|(instance, load)| load.free_bytes >= instance.bytes)
        .min_by_key(|(it, load)| (load.instances.len(), load.siblings_of(it), Reverse(busiest.siblings_of(it))));
    best.map(|(instance, load)| (*instance, load.id))
}

#[cfg(test)]
mod tests {
    use geminga_metadata::{ComponentId, InstanceId};

    use super::*;

    /// Follows the plans until there is none, and gives each instance's worker, or 0.
    fn settle(instances: &mut [InstanceRecord], memories: &[u64]) -> Vec<u64> {
        let workers = (1..).map(MemberId).zip(memories.iter().copied()).collect();
        for _ in 0..=instances.len() {
            for (moved, worker) in plan(instances, &workers) {
                instances.iter_mut().find(|it| it.id == moved.id).unwrap().worker = Some(worker);
            }
        }
        assert_eq!(plan(instances, &workers), []);
        instances.iter().map(|it| it.worker.map_or(0, |worker| worker.0)).collect()
    }

    #[test]
    fn instances_take_only_room_that_there_is_and_spread_over_a_worker_that_joins() {
        let mut instances = [(1, 0), (1, 1), (2, 0), (2, 1)].map(|(component, number)| InstanceRecord {
            id: InstanceId { component: ComponentId(component), number },
            epoch: 0,
            worker: None,
            bytes: 10,
        });
        assert_eq!(settle(&mut instances, &[35]), [1, 1, 1, 0]);
        assert_eq!(settle(&mut instances, &[40, 9]), [1; 4]);
        assert_eq!(settle(&mut instances, &[40, 9, 100]), [3, 1, 3, 1]);
    }
}
