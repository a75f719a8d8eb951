//! Ways in which other brokers have lost, repeated or stalled messages, each staged on purpose.

use std::{sync::Arc, time::Duration};

use geminga_ledger::{Health, LedgerClient, LedgerWriter, Stretch, WriteProgress};
use geminga_metadata::{LedgerKind, NodeState};
use geminga_protocol::{EntryRun, LedgerId, LedgerSize, NodeId, Persistence, Placement, SubscriptionType, Timestamp};
use geminga_routing::Router;
use geminga_rpc::{AppendKind, PublishError, StorageError};
use tokio::time::{sleep, timeout};

use crate::{
    clients::Topic,
    cluster::{Cluster, Process, Slot},
    network::{CATALOGUE, World},
    simulate,
    storage::Operation::{self, Append, Fence, Read},
};

const LEDGER: LedgerId = LedgerId(1);
const MOMENT: Duration = Duration::from_secs(1);

struct Stage {
    cluster: Arc<Cluster>,
    gateway: Process,
    router: Router,
    topic: Topic,
}

impl Stage {
    async fn new(nodes: usize) -> Self {
        Self::with(nodes, true).await
    }

    async fn with(nodes: usize, recovery_reads_fence: bool) -> Self {
        let cluster = Cluster::new(World::new(1), Persistence::REPLICATED, recovery_reads_fence);
        (0..nodes)
            .map(Slot::Node)
            .chain([Slot::Controller(0), Slot::Owner(0)])
            .for_each(|slot| drop(cluster.start(slot)));
        let gateway = cluster.start(Slot::Gateway(0));
        let router = cluster.router(&gateway).await;
        Self { cluster, gateway, router, topic: Topic::new("orders", SubscriptionType::Shared) }
    }

    fn node(&self, index: usize) -> NodeId {
        self.cluster.disk(index).0
    }

    fn stall(&self, index: usize, operations: &[Operation]) {
        self.cluster.world.change(|_| self.cluster.disk(index).1.lock().stalled = operations.iter().copied().collect());
    }

    fn damage(&self, index: usize) {
        self.cluster.disk(index).1.lock().blocks.values_mut().for_each(|(_, damaged)| *damaged = true);
    }

    /// A ledger client in a process of its own.
    async fn ledgers(&self) -> LedgerClient {
        let process = self.cluster.start(Slot::Gateway(self.cluster.world.new_host()));
        let ledgers = self.cluster.ledgers(&process, &self.cluster.map(&process).await);
        self.cluster.eventually("a node", || ledgers.reports().iter().any(|node| node.health == Health::Up)).await;
        ledgers
    }

    /// On the first nodes.
    async fn writer(&self, ensemble: usize, ack_quorum: usize) -> LedgerWriter {
        let persistence = Persistence { ensemble, write_quorum: ensemble, ack_quorum };
        let placement = Placement::new(persistence, 4, (0..ensemble).map(|index| self.node(index)).collect());
        self.ledgers().await.writer(LEDGER, placement, AppendKind::Messages)
    }

    /// One entry, confirmed by nodes 0 and 1 and missed by node 2.
    async fn confirmed_by_two(&self) -> Placement {
        let mut writer = self.writer(3, 2).await;
        self.stall(2, &[Append]);
        assert!(matches!(write(&mut writer).await, Some(WriteProgress::Confirmed(_))));
        self.cluster.start(Slot::Node(2));
        self.stall(2, &[]);
        writer.placement().clone()
    }

    /// `None` if it waits for a node.
    async fn recovered_entries(&self, placement: &Placement) -> Option<u64> {
        let recovery = timeout(MOMENT, self.ledgers().await.recover(LEDGER, placement, LedgerSize::default())).await;
        Some(recovery.ok()?.ok()?.size.entries)
    }

    fn start_publishing(&self, count: u64) {
        self.topic.start_producer(&self.cluster, &self.gateway, &self.router, count);
    }

    async fn until_stored(&self, count: usize) {
        let stored = || self.topic.history.lock().receipts.values().filter(|receipt| receipt.is_ok()).count();
        self.cluster.eventually("receipts", || stored() == count).await;
    }

    async fn publish(&self, count: u64) {
        self.start_publishing(count);
        self.until_stored(count as usize).await;
    }

    async fn consume_and_check(&self) {
        self.topic.start_consumer(&self.cluster, &self.gateway, &self.router);
        self.topic.finish(&self.cluster, &self.router).await;
    }

    fn blocks_on(&self, index: usize) -> usize {
        self.cluster.disk(index).1.lock().blocks.len()
    }
}

async fn progress(writer: &mut LedgerWriter) -> Option<WriteProgress> {
    timeout(MOMENT, std::future::poll_fn(|context| writer.poll_progress(context))).await.ok()
}

async fn write(writer: &mut LedgerWriter) -> Option<WriteProgress> {
    writer.append(&[EntryRun::opaque(b"paid")], &[], Timestamp(0));
    progress(writer).await
}

/// Node 2 misses the fence, denies the entry, and is then sent it. Answers whether it was confirmed past the seal.
async fn loses_an_entry_to_a_missed_fence(recovery_reads_fence: bool) -> bool {
    let stage = Stage::with(3, recovery_reads_fence).await;
    let mut writer = stage.writer(3, 2).await;
    [&[Read][..], &[Append], &[Append, Fence]].into_iter().enumerate().for_each(|(node, it)| stage.stall(node, it));
    assert_eq!(write(&mut writer).await, None);
    assert_eq!(stage.recovered_entries(writer.placement()).await, Some(0));
    stage.stall(2, &[Fence]);
    matches!(progress(&mut writer).await.unwrap(), WriteProgress::Confirmed(_))
}

#[test]
fn a_recovery_read_fences_and_without_that_an_entry_is_lost() {
    assert!(!simulate(loses_an_entry_to_a_missed_fence(true)));
    assert!(simulate(loses_an_entry_to_a_missed_fence(false)));
}

#[test]
fn recovery_starts_in_the_last_fragment_and_changes_only_that() {
    simulate(async {
        let stage = Stage::new(4).await;
        let mut writer = stage.writer(2, 2).await;
        write(&mut writer).await.unwrap();
        stage.cluster.kill(Slot::Node(0));
        let Some(WriteProgress::Proposed(changed)) = write(&mut writer).await else { panic!("no change") };
        assert_eq!(progress(&mut writer).await, None, "node 1 alone has the entry");
        let newcomer = (2..4).find(|index| changed.ensemble().contains(&stage.node(*index))).unwrap();
        stage.cluster.kill(Slot::Node(newcomer));

        let recovered = stage.ledgers().await.recover(LEDGER, &changed, LedgerSize::default()).await.unwrap();
        let (fragments, last) = (&recovered.placement.fragments, 5 - newcomer);
        assert_eq!((recovered.size.entries, fragments.len(), &fragments[0]), (2, 2, &changed.fragments[0]));
        assert_eq!((&fragments[1].nodes, stage.blocks_on(last)), (&vec![stage.node(last), stage.node(1)], 1));
    });
}

#[test]
fn one_hung_node_does_not_block_recovery_and_silence_is_no_denial() {
    simulate(async {
        let stage = Stage::new(3).await;
        let placement = stage.confirmed_by_two().await;
        [0, 1].into_iter().for_each(|node| stage.stall(node, &[Read]));
        assert_eq!(stage.recovered_entries(&placement).await, None);
        stage.stall(0, &[Append, Fence, Read]);
        stage.stall(1, &[]);
        assert_eq!(stage.recovered_entries(&placement).await, Some(1));
    });
}

async fn is_no_denial(lose_copy: impl Fn(&Stage)) {
    let stage = Stage::new(3).await;
    let placement = stage.confirmed_by_two().await;
    lose_copy(&stage);
    stage.stall(1, &[Read]);
    assert_eq!(stage.recovered_entries(&placement).await, None);
    stage.stall(1, &[]);
    assert_eq!(stage.recovered_entries(&placement).await, Some(1));
}

#[test]
fn damage_is_no_denial() {
    simulate(is_no_denial(|stage| stage.damage(0)));
}

#[test]
fn a_wiped_disk_at_the_same_address_is_no_denial() {
    simulate(is_no_denial(|stage| {
        stage.cluster.wipe(0);
        stage.cluster.start(Slot::Node(0));
    }));
}

#[test]
fn nodes_that_crash_keep_their_entries_and_their_fences() {
    simulate(async {
        let stage = Stage::new(3).await;
        let mut writer = stage.writer(3, 2).await;
        write(&mut writer).await.unwrap();
        assert_eq!(stage.recovered_entries(writer.placement()).await, Some(1));
        (0..3).for_each(|node| drop(stage.cluster.start(Slot::Node(node))));
        let Some(WriteProgress::Failed(failure)) = write(&mut writer).await else { panic!("the old writer went on") };
        assert_eq!(failure.cause, StorageError::Fenced(LEDGER));
        let read = stage.ledgers().await.read(LEDGER, writer.placement(), 0..1, 0).await;
        assert!(matches!(read, Ok(Stretch::Blocks(_))));
    });
}

#[test]
fn a_new_owner_seals_the_open_ledger_before_it_serves_its_tail() {
    simulate(async {
        let stage = Stage::new(3).await;
        stage.publish(3).await;
        stage.cluster.kill(Slot::Owner(0));
        stage.cluster.start(Slot::Owner(1));
        stage.topic.start_consumer(&stage.cluster, &stage.gateway, &stage.router);
        stage.cluster.eventually("a delivery", || stage.topic.history.lock().deliveries > 0).await;
        let seal = stage.cluster.tables.lock().ledgers[&LEDGER].record.seal;
        assert_eq!(seal.map(|seal| seal.size.entries), Some(3));
        stage.consume_and_check().await;
    });
}

#[test]
fn repair_passes_a_fence_and_a_deletion_during_it_leaves_no_copy() {
    for is_deleted in [false, true] {
        simulate(async {
            let stage = Stage::new(3).await;
            stage.stall(2, &[Append]);
            stage.publish(3).await;
            [Slot::Node(2), Slot::Owner(0), Slot::Node(3)].into_iter().for_each(|slot| drop(stage.cluster.start(slot)));
            stage.stall(3, &[Append]);
            stage.cluster.tables.lock().reconfigure().nodes[0].state = NodeState::Leaving;
            let placement = || stage.cluster.tables.lock().ledgers[&LEDGER].record.placement.clone();
            stage.cluster.eventually("the copying to begin", || placement().strays.contains(&stage.node(3))).await;
            if is_deleted {
                stage.cluster.tables.lock().ledgers.get_mut(&LEDGER).unwrap().is_deleted = true;
                stage
                    .cluster
                    .eventually("its collection", || !stage.cluster.tables.lock().ledgers.contains_key(&LEDGER))
                    .await;
            }
            [2, 3].into_iter().for_each(|node| stage.stall(node, &[]));
            sleep(5 * MOMENT).await;
            assert_eq!([2, 3].map(|node| stage.cluster.disk(node).1.lock().has_sound(LEDGER, 2)), [!is_deleted; 2]);
        });
    }
}

#[test]
fn a_power_cut_of_the_whole_cluster_keeps_what_was_acknowledged() {
    for millis in (500..3000).step_by(101) {
        simulate(async {
            let stage = Stage::new(3).await;
            (0..5).for_each(|_| stage.start_publishing(30));
            sleep(Duration::from_millis(millis)).await;
            let slots = (0..3).map(Slot::Node).chain([Slot::Owner(0), Slot::Controller(0)]);
            slots.for_each(|slot| drop(stage.cluster.start(slot)));
            stage.consume_and_check().await;
            assert!(!stage.topic.history.lock().delivered.is_empty());
        });
    }
}

#[test]
fn a_damaged_minority_is_mended_from_the_others() {
    simulate(async {
        let stage = Stage::new(3).await;
        stage.publish(60).await;
        stage.cluster.eventually("all copies", || stage.cluster.is_fully_replicated()).await;
        stage.damage(0);
        assert!(!stage.cluster.is_fully_replicated());
        stage.cluster.request_scrub();
        stage.cluster.eventually("the repair", || stage.cluster.disk(0).1.lock().blocks.values().all(|it| !it.1)).await;
        [1, 2].into_iter().for_each(|node| stage.damage(node));
        stage.consume_and_check().await;
    });
}

#[test]
fn a_catalogue_that_is_away_or_has_forgotten_ledgers_deletes_nothing() {
    simulate(async {
        let stage = Stage::new(3).await;
        stage.publish(60).await;
        sleep(MOMENT).await;
        let before = [0, 1, 2].map(|node| stage.blocks_on(node));
        stage.cluster.world.change(|state| _ = state.frozen.insert(CATALOGUE));
        sleep(30 * MOMENT).await;
        {
            let mut tables = stage.cluster.tables.lock();
            tables.last_ledger = 0;
            tables.ledgers.clear();
        }
        stage.cluster.world.change(|state| state.frozen.clear());
        [Slot::Owner(0), Slot::Node(1)].into_iter().for_each(|slot| drop(stage.cluster.start(slot)));
        sleep(120 * MOMENT).await;
        assert_eq!([0, 1, 2].map(|node| stage.blocks_on(node)), before);
        assert!(stage.cluster.tables.lock().halted.is_some());
    });
}

#[test]
fn a_resend_after_a_lost_answer_gets_its_first_id_from_the_next_owner() {
    simulate(async {
        let stage = Stage::new(3).await;
        (0..3).for_each(|node| stage.stall(node, &[Append]));
        stage.start_publishing(1);
        sleep(MOMENT / 2).await;
        let owner = stage.cluster.process(Slot::Owner(0)).unwrap().host;
        stage.cluster.world.change(|state| _ = state.cuts.insert((owner, stage.gateway.host)));
        (0..3).for_each(|node| stage.stall(node, &[]));
        stage.cluster.eventually("the write", || stage.blocks_on(0) == 1).await;
        stage.cluster.start(Slot::Owner(0));
        stage.until_stored(1).await;
        stage.consume_and_check().await;
        let history = stage.topic.history.lock();
        assert_eq!((history.deliveries, history.receipts.values().flatten().next().unwrap().ledger), (1, LEDGER));
    });
}

#[test]
fn an_entry_without_its_quorum_is_not_delivered_and_its_outcome_is_called_unknown() {
    simulate(async {
        let stage = Stage::new(3).await;
        stage.topic.start_consumer(&stage.cluster, &stage.gateway, &stage.router);
        sleep(MOMENT).await;
        [1, 2].into_iter().for_each(|node| stage.stall(node, &[Append]));
        stage.start_publishing(1);
        stage.cluster.eventually("an answer", || !stage.topic.history.lock().receipts.is_empty()).await;
        let is_message = |(ledger, _): &(LedgerId, u64)| {
            stage.cluster.tables.lock().ledgers[ledger].record.kind == LedgerKind::Messages
        };
        assert!(stage.cluster.disk(0).1.lock().blocks.keys().any(is_message));
        let history = stage.topic.history.lock();
        assert!(matches!(history.receipts.values().next(), Some(Err(PublishError::PossiblyStored(_)))));
        assert_eq!(history.deliveries, 0);
    });
}

#[test]
fn with_no_fault_but_planned_moves_every_message_is_stored_and_delivered_just_once() {
    for kind in [SubscriptionType::Failover, SubscriptionType::Shared, SubscriptionType::KeyShared] {
        simulate(async {
            let stage = Stage { topic: Topic::new("orders", kind), ..Stage::new(3).await };
            stage.cluster.start(Slot::Owner(1));
            (0..3).for_each(|_| stage.topic.start_consumer(&stage.cluster, &stage.gateway, &stage.router));
            sleep(MOMENT).await;
            stage.start_publishing(200);
            for _ in 0..25 {
                sleep(MOMENT * 7 / 10).await;
                stage.router.owners().assigner().move_away(|_| true).await.unwrap();
            }
            stage.until_stored(200).await;
            stage.topic.finish(&stage.cluster, &stage.router).await;
            assert_eq!(stage.topic.history.lock().deliveries, 200, "{kind:?}");
        });
    }
}
