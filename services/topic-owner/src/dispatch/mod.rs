//! Decides which consumer is sent which entry. Does no I/O: the caller lends an [`Outlet`].

mod backlog;
mod holds;
mod key_shared;
mod ring;
mod shared;
mod single_active;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, ops::Range};

use geminga_protocol::{
    ChunkedId, KeyRanges, KeySlot, SubscriptionType, UNACKED_PER_CONSUMER, UNACKED_PER_SUBSCRIPTION,
};
use roaring::RoaringTreemap;

pub(crate) use self::backlog::Backlog;
pub use self::ring::KeyAssignment;
use self::{key_shared::KeyShared, shared::Shared, single_active::SingleActive};
use crate::{AttachmentId, Offset, cursor::Cursor};

/// The topic's entries and the consumers' queues, as a dispatcher sees them.
///
/// `None` means that the entry is not in memory, or that a rate holds it back. The caller dispatches again later.
pub(crate) trait Outlet {
    fn key_slot(&mut self, offset: Offset) -> Option<KeySlot>;

    /// The message that the entry is a chunk of, if any.
    fn chunk_of(&mut self, offset: Offset) -> Option<Option<ChunkedId>>;

    fn send(&mut self, consumer: AttachmentId, offset: Offset) -> Option<Cost>;

    /// Tells a consumer that it no longer holds what it was sent.
    fn rewind(&mut self, consumer: AttachmentId);
}

/// What an entry takes from a consumer's balances.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cost {
    pub(crate) permits: u32,
    pub(crate) bytes: u64,
}

/// How many entries Shared and Key_Shared consumers may hold unacknowledged.
#[derive(Debug, Clone, Copy)]
pub(crate) struct UnackedLimits {
    pub(crate) per_consumer: u64,
    pub(crate) per_subscription: u64,
}

impl Default for UnackedLimits {
    fn default() -> Self {
        Self { per_consumer: UNACKED_PER_CONSUMER, per_subscription: UNACKED_PER_SUBSCRIPTION }
    }
}

struct Consumer {
    name: String,
    priority: u32,
    keys: Option<KeyRanges>,
    permits: i64,
    bytes: i64,
    rewound: bool,
}

impl Consumer {
    fn has_credit(&self) -> bool {
        self.permits > 0 && self.bytes > 0
    }

    fn spend(&mut self, cost: Cost) {
        self.permits -= i64::from(cost.permits);
        self.bytes = self.bytes.saturating_sub_unsigned(cost.bytes);
    }
}

/// Ids rise in the order of joining.
type Consumers = BTreeMap<AttachmentId, Consumer>;

/// What a consumer holds from an earlier attachment.
struct Legacy<'a> {
    offsets: RoaringTreemap,
    /// Those of them that keep the rest of a chunked message with it.
    chunks: BTreeMap<Offset, ChunkedId>,
    /// The entries that it may have been sent out of turn, or not yet.
    delayed: &'a RoaringTreemap,
}

/// What differs between subscription types.
trait Strategy: Send + Sync {
    /// A consumer has joined or left.
    fn regroup(&mut self, consumers: &mut Consumers);

    fn dispatch(&mut self, consumers: &mut Consumers, backlog: &Backlog<'_>, outlet: &mut dyn Outlet);

    /// A consumer that has just joined holds these unacknowledged entries from an earlier attachment.
    fn inherit(&mut self, consumers: &mut Consumers, backlog: &Backlog<'_>, id: AttachmentId, legacy: Legacy<'_>);

    fn acknowledge(&mut self, range: Range<Offset>);

    /// These unacknowledged entries are no longer withheld. A consumer may hold some already, from an earlier owner.
    fn release(&mut self, offsets: RoaringTreemap);

    /// Takes entries back from a consumer, and keeps in `offsets` those that it did hold.
    fn take_back(&mut self, consumers: &mut Consumers, from: AttachmentId, offsets: &mut Vec<Offset>);

    /// Takes back all that a consumer holds, where it holds everything in order.
    fn take_back_all(&mut self, _from: AttachmentId) {}

    /// From the first entry that may still have to be sent, to the first that has not been looked at.
    fn reach(&self) -> Range<Offset>;

    fn unacked(&self, consumer: AttachmentId, backlog: &Backlog<'_>) -> u64;

    fn limit_unacked(&mut self, _: UnackedLimits) {}

    fn active(&self) -> Option<AttachmentId> {
        None
    }
}

pub(crate) struct Dispatcher {
    kind: SubscriptionType,
    partition: Option<u32>,
    limits: UnackedLimits,
    assignment: KeyAssignment,
    consumers: Consumers,
    strategy: Box<dyn Strategy>,
}

fn strategy(
    kind: SubscriptionType,
    partition: Option<u32>,
    limits: UnackedLimits,
    assignment: KeyAssignment,
) -> Box<dyn Strategy> {
    match kind {
        SubscriptionType::Exclusive | SubscriptionType::Failover | SubscriptionType::Broadcast => {
            Box::new(SingleActive::new(partition))
        }
        SubscriptionType::Shared => Box::new(Shared::new(limits)),
        SubscriptionType::KeyShared => Box::new(KeyShared::new(limits, assignment)),
    }
}

impl Dispatcher {
    pub(crate) fn new(
        kind: SubscriptionType,
        partition: Option<u32>,
        limits: UnackedLimits,
        assignment: KeyAssignment,
    ) -> Self {
        let strategy = strategy(kind, partition, limits, assignment);
        Self { kind, partition, limits, assignment, consumers: Consumers::new(), strategy }
    }

    pub(crate) fn has_credit(&self) -> bool {
        self.consumers.values().any(Consumer::has_credit)
    }

    pub(crate) fn kind(&self) -> SubscriptionType {
        self.kind
    }

    pub(crate) fn join(&mut self, id: AttachmentId, name: String, priority: u32, keys: Option<KeyRanges>) {
        self.consumers.insert(id, Consumer { name, priority, keys, permits: 0, bytes: 0, rewound: false });
        self.strategy.regroup(&mut self.consumers);
    }

    /// Call it after the consumer has joined, and before the next dispatch.
    pub(crate) fn inherit(
        &mut self,
        backlog: &Backlog<'_>,
        id: AttachmentId,
        runs: &[Range<Offset>],
        chunks: BTreeMap<Offset, ChunkedId>,
        delayed: &RoaringTreemap,
    ) {
        let mut offsets = RoaringTreemap::new();
        runs.iter().for_each(|run| _ = offsets.insert_range(run.clone()));
        if self.consumers.contains_key(&id) {
            self.strategy.inherit(
                &mut self.consumers,
                backlog,
                id,
                Legacy { offsets: backlog.cursor.unacked_among(offsets), chunks, delayed },
            );
        }
    }

    pub(crate) fn limit_unacked(&mut self, limits: UnackedLimits) {
        self.limits = limits;
        self.strategy.limit_unacked(limits);
    }

    pub(crate) fn leave(&mut self, id: AttachmentId) {
        self.consumers.remove(&id);
        self.strategy.regroup(&mut self.consumers);
    }

    pub(crate) fn grant(&mut self, id: AttachmentId, permits: u32, bytes: u64) {
        if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.permits = consumer.permits.saturating_add(permits.into());
            consumer.bytes = consumer.bytes.saturating_add_unsigned(bytes);
        }
    }

    pub(crate) fn acknowledge(&mut self, cursor: &mut Cursor, range: Range<Offset>) {
        cursor.acknowledge(range.clone());
        self.strategy.acknowledge(range);
    }

    pub(crate) fn release(&mut self, cursor: &Cursor, offsets: RoaringTreemap) {
        self.strategy.release(cursor.unacked_among(offsets));
    }

    /// None may be withheld. Answers with those that the consumer did hold, in order.
    pub(crate) fn take_back(&mut self, cursor: &Cursor, id: AttachmentId, mut offsets: Vec<Offset>) -> Vec<Offset> {
        offsets.sort_unstable();
        offsets.dedup();
        offsets.retain(|offset| !cursor.is_acked(*offset));
        self.strategy.take_back(&mut self.consumers, id, &mut offsets);
        offsets
    }

    pub(crate) fn rewind(&mut self, id: AttachmentId) {
        self.strategy.take_back_all(id);
        self.consumers.entry(id).and_modify(|consumer| consumer.rewound = true);
    }

    /// The keys that each consumer has chosen, if it has.
    pub(crate) fn chosen_keys(&self) -> impl Iterator<Item = Option<&KeyRanges>> {
        self.consumers.values().map(|consumer| consumer.keys.as_ref())
    }

    /// Forgets everything that was sent, because the cursor has been replaced.
    pub(crate) fn restart(&mut self) {
        self.strategy = strategy(self.kind, self.partition, self.limits, self.assignment);
        self.strategy.regroup(&mut self.consumers);
        self.consumers.values_mut().for_each(|consumer| consumer.rewound = true);
    }

    pub(crate) fn dispatch(&mut self, backlog: &Backlog<'_>, outlet: &mut dyn Outlet) {
        for (id, consumer) in &mut self.consumers {
            if std::mem::take(&mut consumer.rewound) {
                outlet.rewind(*id);
            }
        }
        self.strategy.dispatch(&mut self.consumers, backlog, outlet);
    }

    /// From the first entry that may still have to be sent, to the first that has not been looked at.
    pub(crate) fn reach(&self, cursor: &Cursor) -> Range<Offset> {
        let reach = self.strategy.reach();
        cursor.next_unacked(reach.start)..cursor.next_unacked(reach.end)
    }

    pub(crate) fn active(&self) -> Option<AttachmentId> {
        self.strategy.active()
    }

    pub(crate) fn permits(&self, id: AttachmentId) -> u64 {
        self.consumers.get(&id).map_or(0, |consumer| consumer.permits.max(0).cast_unsigned())
    }

    pub(crate) fn unacked(&self, id: AttachmentId, backlog: &Backlog<'_>) -> u64 {
        self.strategy.unacked(id, backlog)
    }

    /// `None` where no limit applies: a single active consumer costs no memory for what it holds.
    pub(crate) fn limits(&self) -> Option<UnackedLimits> {
        (!self.kind.is_single_active()).then_some(self.limits)
    }
}
