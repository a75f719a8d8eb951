//! A model of the catalogue, reached over the simulated network. An answer can be lost after its change was made.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use geminga_metadata::{
    Arbiter, Bundle,
    CatalogueError::{self, ClaimLost, NotFound, Unavailable},
    Claim, ClaimedTopic, ClusterState, Garbage, LedgerChoice, LedgerRecord, Member, NodeState, Revision, Role, Seal,
    StorageNodeRecord, SweepChoice, TopicEdit, TopicLimits, TopicRecord, Trim,
};
use geminga_protocol::{
    BundleName, HashRange, LedgerId, MemberId, NamespaceName, NodeId, Object, Placement, Timestamp, TopicName,
};
use parking_lot::Mutex;

use crate::network::{CATALOGUE, Host, World};

type Result<T> = std::result::Result<T, CatalogueError>;

const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Ledger {
    pub(crate) record: LedgerRecord,
    pub(crate) is_deleted: bool,
    pub(crate) audit_at: Option<u64>,
    topic: TopicName,
}

/// The `bundles` of `state` are all of them, and the `ledgers` of a topic are unused.
#[derive(Default)]
pub(crate) struct Tables {
    pub(crate) state: ClusterState,
    pub(crate) version: i64,
    pub(crate) ledgers: BTreeMap<LedgerId, Ledger>,
    pub(crate) last_ledger: u64,
    pub(crate) halted: Option<String>,
    renewals: BTreeMap<MemberId, i64>,
    topics: BTreeMap<TopicName, ClaimedTopic>,
}

impl Tables {
    pub(crate) fn new() -> Self {
        let bundle = |range| Bundle {
            name: BundleName { namespace: "public/default".parse().unwrap(), range },
            owner: None,
            epoch: 0,
        };
        let bundles = HashRange::equal_parts(2).into_iter().map(bundle).collect();
        Self { state: ClusterState { bundles, ..ClusterState::default() }, ..Self::default() }
    }

    pub(crate) fn reconfigure(&mut self) -> &mut ClusterState {
        self.version += 1;
        &mut self.state
    }

    pub(crate) fn register_node(&mut self, id: NodeId, address: &str) {
        if self.state.nodes.iter().all(|node| node.id != id) {
            let nodes = &mut self.reconfigure().nodes;
            nodes.iter_mut().filter(|node| node.address == address).for_each(|node| node.state = NodeState::Replaced);
            nodes.push(StorageNodeRecord {
                id,
                address: address.into(),
                rack: String::new(),
                group: geminga_protocol::DEFAULT_GROUP.into(),
                state: NodeState::Active,
            });
        }
    }

    pub(crate) fn bundle_of(&self, topic: &TopicName) -> &Bundle {
        self.state.bundles.iter().find(|bundle| bundle.name.range.contains(topic.bundle_hash())).unwrap()
    }

    pub(crate) fn assign(&mut self, read: &Bundle, owner: Option<MemberId>) {
        if owner.is_none_or(|id| self.state.members.iter().any(|member| member.id == id && !member.is_draining))
            && let Some(bundle) =
                self.reconfigure().bundles.iter_mut().find(|it| it.name == read.name && it.epoch == read.epoch)
        {
            (bundle.owner, bundle.epoch) = (owner, bundle.epoch + 1);
        }
    }

    pub(crate) fn split(&mut self, read: &Bundle, hash: u32) -> bool {
        let bundles = &mut self.reconfigure().bundles;
        let Some(index) = bundles.iter().position(|it| it == read && it.name.range.can_split_at(hash)) else {
            return false;
        };
        bundles[index].epoch += 1;
        bundles.insert(index, bundles[index].clone());
        (bundles[index].name.range.upper, bundles[index + 1].name.range.lower) = (hash, hash);
        true
    }

    fn remove_members(&mut self, is_gone: impl Fn(&Member) -> bool) {
        let ClusterState { members, bundles, .. } = self.reconfigure();
        members.retain(|member| !is_gone(member));
        bundles.iter_mut().for_each(|bundle| _ = bundle.owner.take_if(|id| members.iter().all(|it| it.id != *id)));
    }

    fn live_ledgers(&self) -> impl Iterator<Item = &Ledger> {
        self.ledgers.values().filter(|ledger| !ledger.is_deleted)
    }

    fn apply(&mut self, name: &TopicName, edit: &TopicEdit) {
        let topic = self.topics.get_mut(name).unwrap();
        let mut change =
            |id, change: &dyn Fn(&mut Ledger)| self.ledgers.get_mut(id).filter(|it| !it.is_deleted).map(change);
        let seal = |ledger: &mut Ledger, seal| {
            assert_eq!(ledger.record.seal.replace(seal), None, "ledger {} was sealed twice", ledger.record.id);
            ledger.audit_at = Some(0);
        };
        match edit {
            TopicEdit::Open(id, kind, placement) => {
                let record = LedgerRecord {
                    id: *id,
                    kind: *kind,
                    placement: placement.clone(),
                    seal: None,
                    trim: Trim::default(),
                    object: None,
                    is_on_nodes: true,
                };
                self.ledgers.insert(*id, Ledger { record, is_deleted: false, audit_at: None, topic: name.clone() });
            }
            TopicEdit::Place(id, new) => {
                _ = change(id, &|it| {
                    if it.record.seal.is_none() {
                        it.record.placement = new.clone()
                    }
                })
            }
            TopicEdit::Seal(id, new) => {
                topic.end_offset = topic.end_offset.max(new.first_offset + new.size.entries);
                change(id, &|it| seal(it, *new));
            }
            TopicEdit::SealState(id, size) => _ = change(id, &|it| seal(it, Seal { first_offset: 0, size: *size })),
            TopicEdit::Trim(..) => unreachable!("no simulated ledger is large enough"),
            TopicEdit::Delete(id) => _ = change(id, &|it| it.is_deleted = true),
            TopicEdit::Snapshot(bytes) => topic.snapshot.clone_from(bytes),
            TopicEdit::Counters(bytes) => topic.counters.clone_from(bytes),
            TopicEdit::Admission(bytes) => topic.admission.clone_from(bytes),
            TopicEdit::SweepAt(_) => {}
            TopicEdit::Object(_) | TopicEdit::DeleteObject(_) | TopicEdit::LeaveNodes(_) | TopicEdit::Compacted(_) => {
                unreachable!("no simulated topic is offloaded or compacted")
            }
        }
    }
}

pub(crate) struct Connection {
    pub(crate) world: Arc<World>,
    pub(crate) host: Host,
    pub(crate) tables: Arc<Mutex<Tables>>,
}

impl Connection {
    async fn try_call<T>(&self, operation: impl FnOnce(&mut Tables) -> Result<T>) -> Result<T> {
        let call = async {
            self.world.carry(self.host, CATALOGUE).await;
            let outcome = operation(&mut self.tables.lock());
            self.world.carry(CATALOGUE, self.host).await;
            if self.world.is_unlucky(0.05) { Err(Unavailable("the answer was lost".into())) } else { outcome }
        };
        tokio::time::timeout(TIMEOUT, call).await.map_err(|_| Unavailable("timed out".into()))?
    }

    async fn call<T>(&self, operation: impl FnOnce(&mut Tables) -> T) -> Result<T> {
        self.try_call(|tables| Ok(operation(tables))).await
    }
}

#[async_trait]
impl Arbiter for Connection {
    async fn revision(&self) -> Result<Revision> {
        self.call(|tables| {
            let (version, next_ledger, halted) =
                (tables.version, LedgerId(tables.last_ledger + 1), tables.halted.clone());
            Revision { instance: 1, version, partitions_version: 0, next_ledger, halted }
        })
        .await
    }

    async fn cluster_state(&self) -> Result<ClusterState> {
        let mut state = self.call(|tables| tables.state.clone()).await?;
        state.bundles.retain(|bundle| bundle.owner.is_some());
        Ok(state)
    }

    async fn config_hint(&self) {
        std::future::pending().await
    }

    async fn halt(&self, reason: &str) -> Result<()> {
        self.call(|tables| tables.halted = Some(reason.into())).await
    }

    async fn join(&self, member: &Member) -> Result<()> {
        self.call(|tables| {
            tables.remove_members(|it| it.role == Role::Owner && it.address == member.address && it.id != member.id);
            match tables.state.members.iter_mut().find(|known| known.id == member.id) {
                Some(known) => known.is_draining = member.is_draining,
                None => tables.state.members.push(member.clone()),
            }
        })
        .await
    }

    async fn remove_member(&self, member: MemberId) -> Result<()> {
        self.call(|tables| tables.remove_members(|it| it.id == member)).await
    }

    async fn renew_lease(&self, member: MemberId) -> Result<bool> {
        self.call(|tables| {
            *tables.renewals.entry(member).or_default() += 1;
            tables.state.members.iter().any(|it| it.id == member)
        })
        .await
    }

    async fn leases(&self) -> Result<Vec<(MemberId, i64)>> {
        self.call(|it| {
            it.state.members.iter().map(|member| (member.id, *it.renewals.get(&member.id).unwrap_or(&0))).collect()
        })
        .await
    }

    async fn retire_node(&self, node: NodeId) -> Result<()> {
        self.call(|tables| tables.reconfigure().nodes.retain(|it| it.id != node || it.state == NodeState::Active)).await
    }

    async fn bundles(&self, _: &NamespaceName) -> Result<Vec<Bundle>> {
        self.call(|tables| tables.state.bundles.clone()).await
    }

    async fn assign_bundles(&self, moves: &[(Bundle, Option<MemberId>)]) -> Result<()> {
        self.call(|tables| moves.iter().for_each(|(bundle, owner)| tables.assign(bundle, *owner))).await
    }

    async fn split_bundle(&self, bundle: &Bundle, hash: u32) -> Result<bool> {
        self.call(|tables| tables.split(bundle, hash)).await
    }

    async fn topic(&self, name: &TopicName) -> Result<TopicRecord> {
        self.try_call(|tables| {
            tables.topics.get(name).map(|_| TopicRecord::default()).ok_or(NotFound(name.to_string()))
        })
        .await
    }

    async fn create_topic(&self, name: &TopicName, _: &TopicRecord, _: TopicLimits) -> Result<()> {
        let (claim, (snapshot, counters, admission, compacted, ledgers)) =
            (Claim { topic_id: name.bundle_hash().into(), epoch: 0, version: 0 }, Default::default());
        let new = ClaimedTopic {
            claim,
            created: Default::default(),
            end_offset: 0,
            snapshot,
            counters,
            admission,
            compacted,
            ledgers,
        };
        self.call(|tables| _ = tables.topics.entry(name.clone()).or_insert(new)).await
    }

    async fn delete_topic(&self, _: &TopicName, _: Option<Claim>) -> Result<()> {
        unreachable!("no simulated topic is deleted")
    }

    async fn partitions(&self, _: &TopicName) -> Result<Vec<TopicName>> {
        unreachable!("no simulated topic is partitioned")
    }

    async fn create_partitions(&self, _: &TopicName, _: u32, _: TopicLimits) -> Result<()> {
        unreachable!("no simulated topic is partitioned")
    }

    async fn raise_partition_count(&self, _: &TopicName, _: u32) -> Result<()> {
        unreachable!("no simulated topic is partitioned")
    }

    async fn topics_to_sweep(&self, choice: SweepChoice, after: Option<&TopicName>) -> Result<Vec<TopicName>> {
        let is_chosen = |name: &&TopicName| choice == SweepChoice::Claimed && Some(*name) > after;
        self.call(|tables| tables.topics.keys().filter(is_chosen).cloned().collect()).await
    }

    async fn review_topics(&self, _: i64) -> Result<()> {
        Ok(())
    }

    async fn schemas(&self, _: &TopicName) -> Result<geminga_metadata::SchemaHistory> {
        unreachable!("no simulated topic is replicated")
    }

    async fn dead_objects(&self, _: Timestamp) -> Result<Vec<Object>> {
        unreachable!("no simulated owner collects objects")
    }

    async fn settle_object(&self, _: &Object, _: Option<Timestamp>) -> Result<()> {
        unreachable!("no simulated owner collects objects")
    }

    async fn claim_topic(&self, name: &TopicName, owner: MemberId) -> Result<ClaimedTopic> {
        self.try_call(|tables| {
            if tables.bundle_of(name).owner != Some(owner) {
                return Err(ClaimLost);
            }
            let ledgers = tables.live_ledgers().filter(|it| it.topic == *name).map(|it| it.record.clone()).collect();
            let topic = tables.topics.get_mut(name).ok_or(NotFound(name.to_string()))?;
            topic.claim = Claim { epoch: topic.claim.epoch + 1, version: topic.claim.version + 1, ..topic.claim };
            Ok(ClaimedTopic { ledgers, ..topic.clone() })
        })
        .await
    }

    async fn new_ledger_id(&self, _: LedgerId) -> Result<LedgerId> {
        self.call(|tables| {
            tables.last_ledger += 1;
            LedgerId(tables.last_ledger)
        })
        .await
    }

    async fn commit(&self, claim: Claim, edits: &[TopicEdit]) -> Result<Claim> {
        let next = Claim { version: claim.version + 1, ..claim };
        self.try_call(|tables| {
            let (name, topic) = tables.topics.iter_mut().find(|(_, it)| it.claim.topic_id == claim.topic_id).unwrap();
            if topic.claim != claim {
                return if topic.claim == next { Ok(next) } else { Err(ClaimLost) };
            }
            let name = name.clone();
            topic.claim = next;
            edits.iter().for_each(|edit| tables.apply(&name, edit));
            Ok(next)
        })
        .await
    }

    async fn ledgers(&self, choice: LedgerChoice, after: LedgerId) -> Result<Vec<(TopicName, LedgerRecord)>> {
        let is_chosen = |ledger: &&Ledger| match choice {
            _ if ledger.record.id <= after => false,
            LedgerChoice::One(id) => ledger.record.id == id,
            LedgerChoice::On(node) => ledger.record.placement.members().contains(&node),
            LedgerChoice::Unaudited => ledger.audit_at == Some(0),
            LedgerChoice::ScrubDue(now) => ledger.audit_at.is_some_and(|time| (1..=now.0).contains(&time)),
        };
        self.call(|tables| {
            tables.live_ledgers().filter(is_chosen).map(|it| (it.topic.clone(), it.record.clone())).collect()
        })
        .await
    }

    async fn move_ledger(&self, ledger: LedgerId, from: &Placement, to: &Placement) -> Result<bool> {
        self.call(|tables| {
            let found = tables.ledgers.get_mut(&ledger).filter(|it| !it.is_deleted && it.record.seal.is_some());
            found.filter(|it| it.record.placement == *from).map(|it| it.record.placement = to.clone()).is_some()
        })
        .await
    }

    async fn finish_audit(&self, ledger: &LedgerRecord, next: Timestamp) -> Result<()> {
        self.call(|tables| {
            let found = tables.ledgers.get_mut(&ledger.id).filter(|it| it.record.seal == ledger.seal);
            found.into_iter().for_each(|it| it.audit_at = Some(next.0));
        })
        .await
    }

    async fn garbage(&self, after: LedgerId) -> Result<Vec<Garbage>> {
        let garbage =
            |it: &Ledger| Garbage { ledger: it.record.id, placement: it.record.placement.clone(), before_entry: None };
        self.call(|tables| {
            tables.ledgers.values().filter(|it| it.is_deleted && it.record.id > after).map(garbage).collect()
        })
        .await
    }

    async fn work_hint(&self) {}

    async fn garbage_hint(&self) {
        std::future::pending().await
    }

    async fn forget_garbage(&self, collected: &[(Garbage, Vec<NodeId>)]) -> Result<()> {
        self.call(|tables| {
            for (garbage, left) in collected {
                let Some(mut ledger) = tables.ledgers.remove(&garbage.ledger).filter(|_| !left.is_empty()) else {
                    continue;
                };
                (ledger.record.placement.fragments, ledger.record.placement.strays) =
                    (Vec::new(), left.iter().copied().collect());
                tables.ledgers.insert(garbage.ledger, ledger);
            }
        })
        .await
    }
}
