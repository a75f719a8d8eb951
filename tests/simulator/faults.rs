//! One seed's run: a cluster of some shape under load, a time of faults, and then calm, in which all must come right.

use std::sync::Arc;

use geminga_metadata::{NodeState, Role};
use geminga_protocol::{Persistence, SubscriptionType};
use geminga_rpc::TopicRequest;
use tokio::task::JoinSet;

use crate::{
    clients::{History, Topic},
    cluster::{Cluster, Slot},
    network::{CATALOGUE, World},
};

const FAULTS: usize = 10;
const QUORUMS: [[usize; 3]; 6] = [[3, 3, 2], [3, 3, 2], [3, 3, 2], [3, 2, 2], [2, 2, 2], [4, 3, 2]];

#[derive(Clone)]
struct Run {
    cluster: Arc<Cluster>,
    slots: Vec<Slot>,
    nodes: usize,
    topics: [Topic; 2],
}

/// Only node 0 loses data, and only in one way, since an ack quorum of two promises no more.
#[derive(Debug, Clone, Copy)]
enum Fault {
    Crash(Slot),
    Freeze(Slot),
    /// It falls silent, and later comes back as a new process.
    Vanish(Slot),
    Cut(Slot, Slot),
    CutFromCatalogue(Slot),
    Reset(Slot),
    CatalogueOutage,
    PowerCut,
    Drain(Slot),
    Move,
    Split,
    Damage,
    Wipe,
    Decommission,
}

pub(crate) async fn run(seed: u64, recovery_reads_fence: bool) -> Vec<History> {
    let world = World::new(seed);
    let [ensemble, write_quorum, ack_quorum] = world.choose(&QUORUMS);
    let nodes = ensemble.max(3) + world.choose(&[0, 0, 1]);
    let cluster = Cluster::new(world.clone(), Persistence { ensemble, write_quorum, ack_quorum }, recovery_reads_fence);
    let kinds = [SubscriptionType::Failover, SubscriptionType::Shared, SubscriptionType::KeyShared];
    let topics = ["orders", "refunds"].map(|name| Topic::new(name, world.choose(&kinds)));
    let controllers = (0..world.choose(&[1, 1, 2])).map(Slot::Controller);
    let others = [Slot::Owner(0), Slot::Owner(1), Slot::Gateway(0), Slot::Gateway(1)];
    let run =
        Run { cluster, slots: (0..nodes).map(Slot::Node).chain(controllers).chain(others).collect(), nodes, topics };
    run.cluster.note(format_args!(
        "{:?} on {nodes} nodes, {:?}",
        run.cluster.persistence,
        run.topics.each_ref().map(|it| it.kind)
    ));
    run.slots.iter().for_each(|slot| run.start(*slot));

    let roughness = world.choose(&[0.0, 0.05, 0.4]);
    world.change(|state| state.roughness = roughness);
    let (mut faults, mut loss) = (JoinSet::new(), world.choose(&[Some(Fault::Damage), Some(Fault::Wipe)]));
    for _ in 0..FAULTS {
        world.pause(1..1000).await;
        faults.spawn(run.clone().inflict(run.pick_fault(&mut loss)));
    }
    faults.join_all().await;
    world.change(|state| state.roughness = 0.0);
    run.cluster.note(format_args!("calm"));
    run.finish().await
}

impl Run {
    fn start(&self, slot: Slot) {
        let (process, run) = (self.cluster.start(slot), self.clone());
        let Slot::Gateway(index) = slot else { return };
        process.clone().spawn(async move {
            let router = run.cluster.router(&process).await;
            run.topics[..=index]
                .iter()
                .for_each(|topic| topic.start_producer(&run.cluster, &process, &router, u64::MAX));
            run.topics.iter().for_each(|topic| topic.start_consumer(&run.cluster, &process, &router));
        });
    }

    fn pick_fault(&self, loss: &mut Option<Fault>) -> Fault {
        let world = &self.cluster.world;
        let (any, owner) = (|| world.choose(&self.slots), || Slot::Owner(world.choose(&[0, 1])));
        match world.pick(0..22) {
            0..2 => Fault::Crash(any()),
            2 => Fault::Crash(owner()),
            3 => Fault::Freeze(any()),
            4 => Fault::Freeze(owner()),
            5 => Fault::Vanish(any()),
            6..9 => Fault::Cut(owner(), any()),
            9 => Fault::CutFromCatalogue(any()),
            10 => Fault::CutFromCatalogue(owner()),
            11 => Fault::Reset(any()),
            12 => world.choose(&[Fault::CatalogueOutage, Fault::PowerCut]),
            13 => Fault::Drain(owner()),
            14 => world.choose(&[Fault::Split, Fault::Decommission]),
            15..18 => loss.take_if(|it| matches!(it, Fault::Wipe)).or(*loss).unwrap_or(Fault::Move),
            _ => Fault::Move,
        }
    }

    async fn inflict(self, fault: Fault) {
        let (cluster, world) = (&self.cluster, &self.cluster.world);
        cluster.note(format_args!("{fault:?}"));
        let host = |slot| cluster.process(slot).map_or(usize::MAX, |process| process.host);
        let a_while = || world.pause(1..world.choose(&[100, 1000, 4000]));
        let freeze = async |host| {
            world.change(|state| _ = state.frozen.insert(host));
            a_while().await;
            move || world.change(|state| _ = state.frozen.remove(&host))
        };
        let cut = async |link| {
            world.change(|state| _ = state.cuts.insert(link));
            a_while().await;
            world.change(|state| _ = state.cuts.remove(&link));
        };
        let restart = async |slots: &[Slot]| {
            slots.iter().for_each(|slot| cluster.kill(*slot));
            a_while().await;
            slots.iter().for_each(|slot| self.start(*slot));
        };
        match fault {
            Fault::Crash(slot) => restart(&[slot]).await,
            Fault::Freeze(slot) => (freeze(host(slot)).await)(),
            Fault::Vanish(slot) => {
                let thaw = freeze(host(slot)).await;
                self.start(slot);
                thaw();
            }
            Fault::Cut(one, other) => cut((host(one), host(other))).await,
            Fault::CutFromCatalogue(slot) => cut((host(slot), CATALOGUE)).await,
            Fault::Reset(slot) => world.reset(host(slot)),
            Fault::CatalogueOutage => (freeze(CATALOGUE).await)(),
            Fault::PowerCut => restart(&self.slots).await,
            Fault::Drain(slot) => {
                if let Some(process) = cluster.process(slot) {
                    process.stopping.cancel();
                    process.killed.cancelled().await;
                }
                restart(&[slot]).await;
            }
            Fault::Move => self.move_bundle().await,
            Fault::Split => {
                let (mut tables, topic) = (cluster.tables.lock(), &world.choose(&self.topics).name);
                let bundle = tables.bundle_of(topic).clone();
                tables.split(&bundle, topic.bundle_hash());
            }
            Fault::Damage => cluster.disk(0).1.lock().blocks.values_mut().for_each(|it| it.1 |= world.pick(0..2) == 0),
            Fault::Wipe => {
                cluster.wipe(0);
                restart(&[Slot::Node(0)]).await;
            }
            Fault::Decommission if self.nodes > cluster.persistence.ensemble => {
                let (leaving, mut tables) = (cluster.disk(1).0, cluster.tables.lock());
                tables
                    .reconfigure()
                    .nodes
                    .iter_mut()
                    .filter(|it| it.id == leaving)
                    .for_each(|it| it.state = NodeState::Leaving);
            }
            Fault::Decommission => {}
        }
        cluster.note(format_args!("end of {fault:?}"));
    }

    /// The new owner is asked for the topic at once, so that it often finds the old one still writing.
    async fn move_bundle(&self) {
        let (cluster, topic) = (&self.cluster, self.cluster.world.choose(&self.topics).name);
        {
            let mut tables = cluster.tables.lock();
            let bundle = tables.bundle_of(&topic).clone();
            let other = tables.state.members.iter().find(|it| it.role == Role::Owner && Some(it.id) != bundle.owner);
            let other = other.map(|member| member.id);
            tables.assign(&bundle, other);
        }
        if cluster.world.pick(0..2) == 0 {
            let slot = Slot::Gateway(cluster.world.new_host());
            let (process, cluster) = (cluster.start(slot), cluster.clone());
            process.clone().spawn(async move {
                cluster.router(&process).await.request(&topic, TopicRequest::Stats).await.ok();
                cluster.kill(slot);
            });
        }
    }

    async fn finish(&self) -> Vec<History> {
        let cluster = &self.cluster;
        cluster.request_scrub();
        for topic in &self.topics {
            let stored = || topic.history.lock().receipts.values().filter(|receipt| receipt.is_ok()).count();
            let before = stored();
            cluster
                .eventually("publishing to go on", || stored() > before || !topic.history.lock().faults.is_empty())
                .await;
        }
        self.topics.iter().for_each(|topic| topic.history.lock().is_ending = true);
        let router = cluster.router(&cluster.start(Slot::Gateway(2))).await;
        for topic in &self.topics {
            topic.finish(cluster, &router).await;
        }
        cluster
            .eventually("every copy to be made", || {
                let is_waiting = cluster
                    .tables
                    .lock()
                    .ledgers
                    .values()
                    .any(|it| !it.is_deleted && it.audit_at.is_some_and(|time| time <= 1));
                let is_replicated = cluster.is_fully_replicated();
                // Damage that nobody reads is found only by a scrub, and a ledger may have been sealed since the last.
                if !is_replicated && !is_waiting {
                    assert!(
                        cluster.disk(0).1.lock().blocks.values().any(|(_, damaged)| *damaged)
                            || cluster.tables.lock().state.nodes.iter().any(|it| it.state != NodeState::Active),
                        "an audit passed a ledger that lacks copies"
                    );
                    cluster.request_scrub();
                }
                is_replicated
            })
            .await;
        self.topics.iter().map(|topic| topic.history.lock().clone()).collect()
    }
}
