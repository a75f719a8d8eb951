//! Holds every dispatcher against a model that knows only what was sent, and who holds it.

use std::collections::{BTreeMap, BTreeSet};

use geminga_protocol::SubscriptionType::{Exclusive, Failover, KeyShared, Shared};
use proptest::{prelude::*, sample::Index, strategy::Strategy};

use roaring::RoaringTreemap;

use super::{
    AttachmentId as Id, Backlog, ChunkedId, Cost, Cursor, Dispatcher, KeyAssignment, KeyRanges, KeySlot, Offset,
    Outlet, SubscriptionType, UnackedLimits,
};

/// Checks each delivery as it is made.
#[derive(Default)]
struct Model {
    kind: SubscriptionType,
    limits: UnackedLimits,
    keys: Vec<KeySlot>,
    chunks: BTreeMap<Offset, ChunkedId>,
    unacked: BTreeSet<Offset>,
    holders: BTreeMap<Offset, Id>,
    permits: BTreeMap<Id, u32>,
    withheld: BTreeSet<Offset>,
    /// Those that have been withheld may come out of turn.
    delayed: BTreeSet<Offset>,
    not_in_memory: BTreeSet<Offset>,
    wanted: Option<Offset>,
}

impl Model {
    fn held_by(&self, id: Id) -> Vec<Offset> {
        self.holders.iter().filter(|(_, holder)| **holder == id).map(|(offset, _)| *offset).collect()
    }

    fn unsent(&self) -> impl Iterator<Item = Offset> {
        self.unacked
            .iter()
            .copied()
            .filter(|offset| !self.holders.contains_key(offset) && !self.withheld.contains(offset))
    }

    fn end(&self) -> Offset {
        self.keys.len() as u64
    }

    fn has_room(&self, id: Id) -> bool {
        self.kind.is_single_active()
            || (self.held_by(id).len() as u64) < self.limits.per_consumer
                && (self.holders.len() as u64) < self.limits.per_subscription
    }

    /// Whether the subscription's type promises an order between the two.
    fn are_ordered(&self, one: Offset, other: Offset) -> bool {
        self.kind.is_single_active() || self.kind == KeyShared && self.keys[one as usize] == self.keys[other as usize]
    }
}

impl Outlet for Model {
    fn key_slot(&mut self, offset: Offset) -> Option<KeySlot> {
        if self.not_in_memory.contains(&offset) {
            self.wanted.get_or_insert(offset);
            return None;
        }
        Some(self.keys[offset as usize])
    }

    fn chunk_of(&mut self, offset: Offset) -> Option<Option<ChunkedId>> {
        self.key_slot(offset).map(|_| self.chunks.get(&offset).copied())
    }

    fn send(&mut self, id: Id, offset: Offset) -> Option<Cost> {
        let message = self.chunk_of(offset)?;
        let siblings = self.chunks.iter().filter(|(_, of)| Some(**of) == message);
        let pinned: Vec<Id> = siblings.filter_map(|(sibling, _)| self.holders.get(sibling).copied()).collect();
        assert!(pinned.iter().all(|holder| *holder == id), "{offset} is parted from the other chunks");
        assert!(self.unacked.contains(&offset), "{offset} is acknowledged");
        assert!(!self.withheld.contains(&offset), "{offset} is early");
        assert!(self.has_room(id), "{id:?} is past a limit");
        let overtaken = self
            .unsent()
            .take_while(|earlier| *earlier < offset)
            .find(|one| self.are_ordered(*one, offset) && !self.delayed.contains(one));
        assert!(overtaken.is_none() || !pinned.is_empty(), "{offset} overtakes");
        let rival = self.holders.iter().find(|(held, holder)| **holder != id && self.are_ordered(**held, offset));
        assert_eq!(rival, None, "{offset} goes to {id:?} while another holds its key");
        assert_eq!(self.holders.insert(offset, id), None, "{offset} is held already");
        let permits = self.permits.get_mut(&id).expect("the consumer has left");
        *permits = permits.checked_sub(1).expect("the consumer has no permit");
        Some(Cost { permits: 1, bytes: 1 })
    }

    fn rewind(&mut self, id: Id) {
        self.holders.retain(|_, holder| *holder != id);
    }
}

struct Bench {
    dispatcher: Dispatcher,
    cursor: Cursor,
    model: Model,
    joined: u64,
}

impl Bench {
    fn new(kind: SubscriptionType) -> Self {
        Self::with(kind, None, UnackedLimits::default())
    }

    fn with(kind: SubscriptionType, partition: Option<u32>, limits: UnackedLimits) -> Self {
        let model = Model { kind, limits, ..Model::default() };
        Self {
            dispatcher: Dispatcher::new(kind, partition, limits, KeyAssignment::Ring),
            cursor: Cursor::default(),
            model,
            joined: 0,
        }
    }

    fn publish(&mut self, keys: impl IntoIterator<Item = u32>) {
        for key in keys {
            self.model.unacked.insert(self.model.end());
            self.model.keys.push(KeySlot::of(&key.to_le_bytes()));
        }
    }

    fn publish_chunk(&mut self, message: u32) {
        self.model.chunks.insert(self.model.end(), ChunkedId(message.into()));
        self.publish([message]);
    }

    fn join(&mut self, name: &str, priority: u32, permits: u32) -> Id {
        self.join_for(None, name, priority, permits)
    }

    fn join_for(&mut self, keys: Option<KeyRanges>, name: &str, priority: u32, permits: u32) -> Id {
        self.joined += 1;
        let id = Id(self.joined);
        self.dispatcher.join(id, name.into(), priority, keys);
        self.model.permits.insert(id, 0);
        self.grant(id, permits);
        id
    }

    fn leave(&mut self, id: Id) {
        self.dispatcher.leave(id);
        self.model.permits.remove(&id);
        self.model.rewind(id);
    }

    fn grant(&mut self, id: Id, permits: u32) {
        self.dispatcher.grant(id, permits, permits.into());
        *self.model.permits.get_mut(&id).unwrap() += permits;
    }

    fn acknowledge(&mut self, offsets: impl IntoIterator<Item = Offset>) {
        for offset in offsets {
            self.dispatcher.acknowledge(&mut self.cursor, offset..offset + 1);
            self.model.unacked.remove(&offset);
            self.model.holders.remove(&offset);
        }
    }

    fn redeliver(&mut self, id: Id, offset: Offset) {
        let holds_it = self.model.holders.get(&offset) == Some(&id);
        assert_eq!(self.dispatcher.take_back(&self.cursor, id, vec![offset, offset]).len(), usize::from(holds_it));
        if holds_it {
            self.model.holders.remove(&offset);
        }
    }

    fn withhold(&mut self, offset: Offset) {
        self.model.withheld.insert(offset);
        self.model.delayed.insert(offset);
    }

    fn release(&mut self, offset: Offset) {
        self.model.withheld.remove(&offset);
        self.dispatcher.release(&self.cursor, [offset].into());
    }

    fn dispatch(&mut self) {
        let withheld = RoaringTreemap::from_iter(&self.model.withheld);
        let backlog = Backlog { cursor: &self.cursor, withheld: &[&withheld], end: self.model.end() };
        self.dispatcher.dispatch(&backlog, &mut self.model);
        for id in self.model.permits.keys() {
            assert_eq!(self.dispatcher.unacked(*id, &backlog), self.model.held_by(*id).len() as u64);
        }
    }

    fn finish_read(&mut self) -> bool {
        self.model.wanted.take().map(|offset| self.model.not_in_memory.remove(&offset)).is_some()
    }

    fn settle(&mut self) {
        self.dispatch();
        while self.finish_read() {
            self.dispatch();
        }
    }

    /// With credit and acks, everything must come out.
    fn drain(&mut self) {
        self.model.withheld.clone().into_iter().for_each(|offset| self.release(offset));
        while !self.model.unacked.is_empty() {
            for id in self.model.permits.keys().copied().collect::<Vec<_>>() {
                self.grant(id, 10);
            }
            self.settle();
            assert!(!self.model.holders.is_empty(), "stalled with {:?} left", self.model.unacked);
            self.acknowledge(self.model.holders.keys().copied().collect::<Vec<_>>());
        }
    }
}

#[derive(Debug, Clone)]
enum Step {
    Publish(Vec<u32>),
    PublishChunk(u32),
    PublishDelayed(Vec<u32>),
    Release(Index),
    RestHeld(Index),
    Join(u8, u32),
    Leave(Index),
    Grant(Index, u32),
    AcknowledgeHeld(Index),
    AcknowledgeAny(Index),
    RedeliverHeld(Index),
    RedeliverAny(Index, Index),
    Skip(Index),
    Reset(Index),
    Evict,
    FinishRead,
}

fn step() -> impl Strategy<Value = Step> {
    let index = any::<Index>;
    prop_oneof![
        8 => prop::collection::vec(0..9u32, 1..6).prop_map(Step::Publish),
        5 => (0..3u32).prop_map(Step::PublishChunk),
        3 => prop::collection::vec(0..9u32, 1..24).prop_map(Step::PublishDelayed),
        12 => index().prop_map(Step::Release),
        3 => index().prop_map(Step::RestHeld),
        5 => (0..4u8, 0..2u32).prop_map(|(name, priority)| Step::Join(name, priority)),
        3 => index().prop_map(Step::Leave),
        16 => (index(), 1..4u32).prop_map(|(consumer, permits)| Step::Grant(consumer, permits)),
        12 => index().prop_map(Step::AcknowledgeHeld),
        3 => index().prop_map(Step::AcknowledgeAny),
        5 => index().prop_map(Step::RedeliverHeld),
        2 => (index(), index()).prop_map(|(consumer, offset)| Step::RedeliverAny(consumer, offset)),
        1 => index().prop_map(Step::Skip),
        1 => index().prop_map(Step::Reset),
        2 => Just(Step::Evict),
        16 => Just(Step::FinishRead),
    ]
}

fn pick<T: Copy>(index: Index, mut items: impl ExactSizeIterator<Item = T>) -> Option<T> {
    items.nth(index.index(items.len().max(1)))
}

fn take_step(bench: &mut Bench, step: Step) -> Option<()> {
    let consumer = |bench: &Bench, index| pick(index, bench.model.permits.keys().copied());
    let held = |bench: &Bench, index| pick(index, bench.model.holders.iter().map(|(offset, id)| (*offset, *id)));
    let any_offset = |bench: &Bench, index| pick(index, 0..bench.model.keys.len()).map(|offset| offset as u64);
    match step {
        Step::Publish(keys) => bench.publish(keys),
        Step::PublishChunk(message) => bench.publish_chunk(message),
        Step::PublishDelayed(keys) => {
            (bench.model.end()..).take(keys.len()).for_each(|offset| bench.withhold(offset));
            bench.publish(keys);
        }
        Step::Release(index) => bench.release(pick(index, bench.model.withheld.iter().copied())?),
        Step::RestHeld(index) => {
            let (offset, id) = held(bench, index)?;
            bench.redeliver(id, offset);
            bench.withhold(offset);
        }
        Step::Join(..) if bench.model.kind == Exclusive && !bench.model.permits.is_empty() => {}
        Step::Join(name, priority) => _ = bench.join(&name.to_string(), priority, 0),
        Step::Leave(index) => bench.leave(consumer(bench, index)?),
        Step::Grant(index, permits) => bench.grant(consumer(bench, index)?, permits),
        Step::AcknowledgeHeld(index) => bench.acknowledge([held(bench, index)?.0]),
        Step::AcknowledgeAny(index) => bench.acknowledge([any_offset(bench, index)?]),
        Step::RedeliverHeld(index) => held(bench, index).map(|(offset, id)| bench.redeliver(id, offset))?,
        Step::RedeliverAny(id, offset) => {
            let offset = any_offset(bench, offset).filter(|offset| !bench.model.withheld.contains(offset))?;
            bench.redeliver(consumer(bench, id)?, offset);
        }
        Step::Skip(index) => {
            let end = any_offset(bench, index)?;
            bench.dispatcher.acknowledge(&mut bench.cursor, 0..end);
            bench.model.unacked.retain(|offset| *offset >= end);
            bench.model.holders.retain(|offset, _| *offset >= end);
        }
        Step::Reset(index) => {
            let start = any_offset(bench, index)?;
            bench.cursor = Cursor::starting_at(start);
            bench.dispatcher.restart();
            bench.model.unacked = (start..bench.model.end()).collect();
        }
        Step::Evict => bench.model.not_in_memory = (0..bench.model.end()).step_by(3).collect(),
        Step::FinishRead => _ = bench.finish_read(),
    }
    Some(())
}

fn run_against_the_model(kind: SubscriptionType, assignment: KeyAssignment, steps: Vec<Step>) {
    let limits = UnackedLimits { per_consumer: 6, per_subscription: 14 };
    let mut bench =
        Bench { dispatcher: Dispatcher::new(kind, Some(1), limits, assignment), ..Bench::with(kind, Some(1), limits) };
    for step in steps {
        take_step(&mut bench, step);
        bench.dispatch();
        let Bench { model, dispatcher, .. } = &bench;
        let eligible = |id: Id| kind == Shared || dispatcher.active() == Some(id);
        let idle = model.permits.iter().any(|(id, permits)| *permits > 0 && eligible(*id) && model.has_room(*id));
        let is_anyones = |offset: Offset| kind != Shared || !model.chunks.contains_key(&offset);
        assert!(!idle || model.wanted.is_some() || !model.unsent().any(is_anyones), "a consumer idles by a backlog");
    }
    if bench.model.permits.is_empty() {
        bench.join("last", 0, 0);
    }
    bench.drain();
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn exclusive_matches_the_model(steps in prop::collection::vec(step(), 0..200)) {
        run_against_the_model(Exclusive, KeyAssignment::Ring, steps);
    }

    #[test]
    fn failover_matches_the_model(steps in prop::collection::vec(step(), 0..200)) {
        run_against_the_model(Failover, KeyAssignment::Ring, steps);
    }

    #[test]
    fn shared_matches_the_model(steps in prop::collection::vec(step(), 0..200)) {
        run_against_the_model(Shared, KeyAssignment::Ring, steps);
    }

    #[test]
    fn key_shared_matches_the_model(steps in prop::collection::vec(step(), 0..200)) {
        run_against_the_model(KeyShared, KeyAssignment::Ring, steps.clone());
        run_against_the_model(KeyShared, KeyAssignment::Ranges, steps);
    }
}

const KEYS: u32 = 40;

/// The keys below `KEYS` that go to "b" while "a" and "b" are attached, and those that go to "a".
fn keys_of_b_and_a() -> (Vec<u32>, Vec<u32>) {
    let mut bench = Bench::new(KeyShared);
    let (_, b) = (bench.join("a", 0, KEYS), bench.join("b", 0, KEYS));
    bench.publish(0..KEYS);
    bench.settle();
    let (of_b, of_a): (Vec<u32>, Vec<u32>) = (0..KEYS).partition(|key| bench.model.holders[&u64::from(*key)] == b);
    assert!(of_b.len() > 5 && of_a.len() > 5, "{of_b:?}");
    (of_b, of_a)
}

#[test]
fn a_newcomer_waits_only_for_moved_keys_that_are_still_out() {
    let (of_b, of_a) = keys_of_b_and_a();
    let mut bench = Bench::new(KeyShared);
    let a = bench.join("a", 0, 100);
    bench.publish([of_b[0], of_a[0]]);
    bench.settle();

    let b = bench.join("b", 0, 100);
    bench.publish([of_b[0], of_b[1], of_a[0], of_b[0]]);
    bench.settle();
    assert_eq!((bench.model.held_by(a), bench.model.held_by(b)), (vec![0, 1, 4], vec![3]));

    bench.acknowledge([0]);
    bench.settle();
    assert_eq!(bench.model.held_by(b), [2, 3, 5]);
}

#[test]
fn keys_keep_their_order_with_one_permit_at_a_time_and_a_join_during_a_read() {
    let mut bench = Bench::new(KeyShared);
    let a = bench.join("a", 0, 1);
    bench.publish((0..KEYS).cycle().take(200));
    bench.model.not_in_memory = (1..200).collect();
    let mut consumers = vec![a];
    for round in 0..2_000 {
        bench.dispatch();
        if round % 50 == 1 && consumers.len() < 4 {
            assert!(bench.model.wanted.is_some(), "no read is in flight");
            consumers.push(bench.join(&format!("joiner {round}"), 0, 1));
        }
        if round % 2 == 1 {
            bench.finish_read();
        }
        for id in consumers.iter().filter(|id| round % id.0 == 0) {
            let held = bench.model.held_by(*id);
            bench.grant(*id, held.len() as u32);
            bench.acknowledge(held);
        }
    }
    assert_eq!((consumers.len(), bench.cursor.mark()), (4, 200));
}

#[test]
fn what_was_read_for_a_consumer_that_left_is_still_sent() {
    let mut bench = Bench::new(KeyShared);
    let (a, b) = (bench.join("a", 0, KEYS), bench.join("b", 0, 0));
    bench.publish(0..KEYS);
    bench.settle();
    assert_eq!(bench.dispatcher.reach(&bench.cursor).end, u64::from(KEYS), "everything was read");
    bench.acknowledge(bench.model.held_by(a));
    bench.leave(a);
    bench.leave(b);

    let back = bench.join("b", 0, KEYS);
    bench.settle();
    assert_eq!(bench.model.held_by(back), keys_of_b_and_a().0.into_iter().map(u64::from).collect::<Vec<_>>());
}

#[test]
fn a_slow_key_does_not_stop_the_others() {
    let (of_b, of_a) = keys_of_b_and_a();
    let mut bench = Bench::new(KeyShared);
    let (a, _stuck) = (bench.join("a", 0, 10), bench.join("b", 0, 1));
    bench.publish(std::iter::repeat_n(of_b[0], 300_000));
    bench.publish([of_a[0], of_a[1]]);
    bench.settle();
    assert_eq!(bench.model.held_by(a), [300_000, 300_001]);
}

#[test]
fn a_repeated_ack_changes_no_count() {
    for kind in SubscriptionType::ALL {
        let mut bench = Bench::with(kind, None, UnackedLimits { per_consumer: 3, per_subscription: 3 });
        let id = bench.join("a", 0, 3);
        bench.publish(0..10);
        bench.settle();
        bench.acknowledge([1, 1, 1, 1, 1]);
        bench.dispatch();
        assert_eq!(bench.model.held_by(id), [0, 2], "{kind:?}");
        bench.grant(id, 1);
        bench.settle();
        assert_eq!(bench.model.held_by(id), [0, 2, 3], "{kind:?}");
    }
}

#[test]
fn shared_takes_turns_and_falls_back_on_lower_priorities() {
    let mut bench = Bench::new(Shared);
    let (spare, a, b) = (bench.join("spare", 1, 9), bench.join("a", 0, 2), bench.join("b", 0, 3));
    for key in 0..6 {
        bench.publish([key]);
        bench.settle();
    }
    assert_eq!([a, b, spare].map(|id| bench.model.held_by(id)), [vec![0, 2], vec![1, 3, 4], vec![5]]);
}

#[test]
fn failover_spreads_partitions_by_name_and_otherwise_keeps_the_first() {
    for (partition, expected) in [(None, 1), (Some(0), 2), (Some(1), 1), (Some(2), 2)] {
        let mut bench = Bench::with(Failover, partition, UnackedLimits::default());
        for (name, priority) in [("b", 0), ("a", 0), ("0", 1)] {
            bench.join(name, priority, 0);
        }
        assert_eq!(bench.dispatcher.active(), Some(Id(expected)), "{partition:?}");
    }
}

#[test]
fn a_key_that_moves_in_mid_message_leaves_the_chunks_together() {
    let key = keys_of_b_and_a().0[0];
    let mut bench = Bench::new(KeyShared);
    let a = bench.join("a", 0, 9);
    bench.publish_chunk(key);
    bench.settle();
    let b = bench.join("b", 0, 9);
    bench.publish_chunk(key);
    bench.publish([key]);
    bench.settle();
    assert_eq!((bench.model.held_by(a), bench.model.held_by(b)), (vec![0, 1], vec![]));
    bench.acknowledge([0, 1]);
    bench.settle();
    assert_eq!(bench.model.held_by(b), [2]);
}

#[test]
fn keys_that_nobody_has_chosen_wait_for_whoever_does() {
    let half = |first, last| Some(KeyRanges::new([(first, last)]).unwrap());
    let mut bench = Bench::new(KeyShared);
    let low = bench.join_for(half(0, 32_767), "low", 0, KEYS);
    bench.publish(0..KEYS);
    bench.settle();
    let (of_low, of_high): (Vec<_>, Vec<_>) =
        (0..KEYS.into()).partition(|it| bench.model.keys[*it as usize].0 < 32_768);
    assert_eq!(bench.model.held_by(low), of_low);
    let high = bench.join_for(half(32_768, 65_535), "high", 0, KEYS);
    bench.settle();
    assert_eq!(bench.model.held_by(high), of_high);
}
