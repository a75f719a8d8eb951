//! One subscription of a loaded topic: its cursor and, while consumers are attached, what serves them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use geminga_protocol::{
    KeySlot, Properties, SessionId, SubscriptionName, SubscriptionType, Timestamp,
    stats::{ConsumerStats, SubscriptionStats},
};
use geminga_rpc::{ConsumerEvent, ConsumerSpec, Delivery, DetachReason, EventSink, OwnerError};

use crate::{
    AttachmentId, Offset,
    buffer::{Buffer, BufferBudget, Chunk},
    cursor::Cursor,
    dispatch::{Dispatcher, Outlet, UnackedLimits},
    meter::Meter,
};

/// Deliveries are copied out of their blocks if those are this many times their size. A slow consumer would
/// otherwise keep far more memory alive than its credit.
const SPARSE_RATIO: u64 = 4;

pub(crate) struct Subscription {
    pub(crate) cursor: Cursor,
    pub(crate) properties: Properties,
    pub(crate) durable: bool,
    /// The number of the first save that holds the subscription.
    pub(crate) first_save: u64,
    /// The consumers that are attached or, just after a load, expected back.
    pub(crate) roster: BTreeSet<SessionId>,
    pub(crate) has_new_roster: bool,
    serving: Option<Serving>,
    delivered: Meter,
    redelivered: Meter,
    last_acked: Timestamp,
    last_consumed: Timestamp,
}

struct Serving {
    dispatcher: Dispatcher,
    consumers: BTreeMap<AttachmentId, Consumer>,
    buffer: Buffer,
    is_reading: bool,
}

struct Consumer {
    session: SessionId,
    name: String,
    address: String,
    since: Timestamp,
    events: EventSink<ConsumerEvent>,
    delivered: Meter,
}

/// What a subscription needs read before it can go on.
pub(crate) struct Wanted {
    pub(crate) offset: Offset,
    pub(crate) capacity: usize,
}

impl Subscription {
    pub(crate) fn new(cursor: Cursor, properties: Properties, durable: bool) -> Self {
        let (delivered, redelivered, last_acked, last_consumed) = Default::default();
        Self {
            cursor,
            properties,
            durable,
            first_save: 0,
            roster: BTreeSet::new(),
            has_new_roster: false,
            serving: None,
            delivered,
            redelivered,
            last_acked,
            last_consumed,
        }
    }

    pub(crate) fn kind(&self) -> Option<SubscriptionType> {
        self.serving.as_ref().map(|serving| serving.dispatcher.kind())
    }

    pub(crate) fn consumer_count(&self) -> usize {
        self.serving.as_ref().map_or(0, |serving| serving.consumers.len())
    }

    pub(crate) fn admit(&self, spec: &ConsumerSpec) -> Result<(), OwnerError> {
        let name = &spec.subscription;
        let refusal = match self.kind() {
            _ if self.durable && !spec.durable => format!("subscription {name} is durable"),
            _ if !self.durable && spec.durable => format!("subscription {name} is not durable"),
            Some(kind) if kind != spec.kind => {
                format!("subscription {name} has {} consumers, so it takes no {} one", kind.name(), spec.kind.name())
            }
            Some(SubscriptionType::Exclusive) => format!("subscription {name} already has its Exclusive consumer"),
            _ => return Ok(()),
        };
        Err(OwnerError::Busy(refusal))
    }

    pub(crate) fn attach(
        &mut self,
        id: AttachmentId,
        session: SessionId,
        spec: ConsumerSpec,
        events: EventSink<ConsumerEvent>,
        partition: Option<u32>,
        budget: &Arc<BufferBudget>,
    ) {
        let serving = self.serving.get_or_insert_with(|| Serving {
            dispatcher: Dispatcher::new(spec.kind, partition, UnackedLimits::default()),
            consumers: BTreeMap::new(),
            buffer: Buffer::new(budget),
            is_reading: false,
        });
        let ConsumerSpec { name, priority, address, .. } = spec;
        serving.dispatcher.join(id, name.clone(), priority);
        let consumer =
            Consumer { session, name, address, since: Timestamp::now(), events, delivered: Meter::default() };
        serving.consumers.insert(id, consumer);
        self.has_new_roster |= self.roster.insert(session);
    }

    pub(crate) fn attachment_of(&self, session: SessionId) -> Option<AttachmentId> {
        let mut consumers = self.serving.as_ref().filter(|_| self.roster.contains(&session))?.consumers.iter();
        consumers.find(|(_, consumer)| consumer.session == session).map(|(id, _)| *id)
    }

    pub(crate) fn clear_roster(&mut self) {
        self.roster.clear();
        self.has_new_roster = true;
    }

    /// The consumer has just attached, and holds these from before.
    pub(crate) fn inherit(&mut self, id: AttachmentId, runs: &[Range<Offset>]) {
        if let Some(serving) = &mut self.serving {
            serving.dispatcher.inherit(&self.cursor, id, runs);
        }
    }

    pub(crate) fn detach(&mut self, id: AttachmentId) {
        if let Some(serving) = &mut self.serving {
            self.has_new_roster |= serving.consumers.remove(&id).is_some_and(|it| self.roster.remove(&it.session));
            serving.dispatcher.leave(id);
        }
        self.serving.take_if(|serving| serving.consumers.is_empty());
    }

    pub(crate) fn detach_all(&mut self, reason: &DetachReason) {
        for mut consumer in self.serving.take().into_iter().flat_map(|serving| serving.consumers.into_values()) {
            consumer.events.close(reason.clone());
        }
    }

    pub(crate) fn tell(&mut self, id: AttachmentId, event: ConsumerEvent) {
        if let Some(consumer) = self.serving.as_mut().and_then(|serving| serving.consumers.get_mut(&id)) {
            consumer.events.send(event);
        }
    }

    pub(crate) fn grant(&mut self, id: AttachmentId, permits: u32, bytes: u64) {
        if let Some(serving) = &mut self.serving {
            serving.dispatcher.grant(id, permits, bytes);
        }
    }

    pub(crate) fn acknowledge(&mut self, range: Range<Offset>, now: Timestamp) {
        match &mut self.serving {
            Some(serving) => serving.dispatcher.acknowledge(&mut self.cursor, range),
            None => self.cursor.acknowledge(range),
        }
        self.last_acked = now;
    }

    pub(crate) fn redeliver(&mut self, id: AttachmentId, offsets: Vec<Offset>, now: Timestamp) {
        if let Some(serving) = &mut self.serving {
            let count = serving.dispatcher.redeliver(&mut self.cursor, id, offsets);
            self.redelivered.add(now, count as u64, 0);
        }
    }

    pub(crate) fn reset(&mut self, cursor: Cursor) {
        self.cursor = cursor;
        if let Some(serving) = &mut self.serving {
            serving.dispatcher.restart();
        }
    }

    /// Keeps newly confirmed entries if dispatch will reach them without a read.
    pub(crate) fn offer(&mut self, chunk: &Arc<Chunk>) {
        let Some(Serving { dispatcher, buffer, .. }) = &mut self.serving else { return };
        let follows_on = || buffer.has_room(chunk.bytes) && buffer.find(chunk.offsets.start - 1).is_some();
        if dispatcher.reach(&self.cursor).end >= chunk.offsets.start || follows_on() {
            buffer.add(std::slice::from_ref(chunk));
        }
    }

    pub(crate) fn finish_read(&mut self, chunks: &[Arc<Chunk>]) {
        if let Some(serving) = &mut self.serving {
            serving.is_reading = false;
            serving.buffer.add(chunks);
        }
    }

    /// Sends what it can of the entries before `end`. The caller answers a `Wanted` with [`Self::finish_read`].
    pub(crate) fn dispatch(&mut self, end: Offset, now: Timestamp, topic_meter: &mut Meter) -> Option<Wanted> {
        let Serving { dispatcher, consumers, buffer, is_reading } = self.serving.as_mut()?;
        let mut pass = Pass { end, cursor: &self.cursor, buffer, chunk: None, wanted: None, parcels: BTreeMap::new() };
        dispatcher.dispatch(&self.cursor, &mut pass);
        let Pass { wanted, parcels, .. } = pass;
        for (id, parcel) in parcels {
            let Some(consumer) = consumers.get_mut(&id) else { continue };
            if parcel.rewound {
                consumer.events.send(ConsumerEvent::Rewound);
            }
            if !parcel.deliveries.is_empty() {
                for meter in [&mut consumer.delivered, &mut self.delivered, topic_meter] {
                    meter.add(now, parcel.deliveries.len() as u64, parcel.entry_bytes);
                }
                self.last_consumed = now;
                consumer.events.send(ConsumerEvent::Deliver(parcel.into_deliveries()));
            }
        }
        buffer.drop_before(dispatcher.reach(&self.cursor).start);
        let offset = wanted.filter(|_| !*is_reading)?;
        *is_reading = true;
        Some(Wanted { offset, capacity: buffer.capacity() })
    }

    /// The first entry that dispatch has not looked at.
    pub(crate) fn read_offset(&self) -> Offset {
        self.serving.as_ref().map_or(self.cursor.mark(), |serving| serving.dispatcher.reach(&self.cursor).end)
    }

    pub(crate) fn stats(&self, end: Offset, backlog_size: u64, now: Timestamp) -> SubscriptionStats {
        let backlog = self.cursor.unacked_in(0..end);
        let mut stats = SubscriptionStats {
            kind: self.kind(),
            msg_backlog: backlog,
            msg_backlog_no_delayed: backlog,
            backlog_size,
            outbound: self.delivered.outbound(now),
            msg_rate_redeliver: self.redelivered.outbound(now).msg_rate_out,
            last_acked_timestamp: self.last_acked.0,
            last_consumed_timestamp: self.last_consumed.0,
            subscription_properties: self.properties.clone(),
            is_durable: self.durable,
            durable: self.durable,
            ..SubscriptionStats::default()
        };
        let Some(Serving { dispatcher, consumers, .. }) = &self.serving else { return stats };
        for (id, consumer) in consumers {
            let unacked = dispatcher.unacked(*id, &self.cursor);
            stats.unacked_messages += unacked;
            stats.consumers.push(ConsumerStats {
                consumer_name: consumer.name.clone(),
                address: consumer.address.clone(),
                connected_since: consumer.since.to_string(),
                available_permits: dispatcher.permits(*id),
                unacked_messages: unacked,
                blocked_consumer_on_unacked_msgs: dispatcher.limits().is_some_and(|max| unacked >= max.per_consumer),
                outbound: consumer.delivered.outbound(now),
            });
        }
        stats.blocked_subscription_on_unacked_msgs =
            dispatcher.limits().is_some_and(|max| stats.unacked_messages >= max.per_subscription);
        stats.active_consumer_name = dispatcher.active().and_then(|id| Some(consumers.get(&id)?.name.clone()));
        stats
    }
}

pub(crate) type Subscriptions = BTreeMap<SubscriptionName, Subscription>;

/// One run of the dispatcher over the buffer.
struct Pass<'a> {
    end: Offset,
    cursor: &'a Cursor,
    buffer: &'a Buffer,
    /// The chunk last used, which nearly always holds the next entry too.
    chunk: Option<&'a Chunk>,
    wanted: Option<Offset>,
    parcels: BTreeMap<AttachmentId, Parcel>,
}

/// What one pass has for one consumer.
#[derive(Default)]
struct Parcel {
    rewound: bool,
    deliveries: Vec<Delivery>,
    entry_bytes: u64,
    chunk_bytes: u64,
    last_chunk: Option<Offset>,
}

impl Parcel {
    fn into_deliveries(mut self) -> Vec<Delivery> {
        if self.chunk_bytes > SPARSE_RATIO * self.entry_bytes {
            for entry in self.deliveries.iter_mut().filter_map(|delivery| delivery.entry.as_mut()) {
                *entry = entry.detached();
            }
        }
        self.deliveries
    }
}

impl<'a> Pass<'a> {
    fn chunk(&mut self, offset: Offset) -> Option<&'a Chunk> {
        if !self.chunk.is_some_and(|chunk| chunk.offsets.contains(&offset)) {
            self.chunk = self.buffer.find(offset).map(Arc::as_ref);
        }
        if self.chunk.is_none() {
            self.wanted = Some(self.wanted.map_or(offset, |wanted| wanted.min(offset)));
        }
        self.chunk
    }
}

impl Outlet for Pass<'_> {
    fn end(&self) -> Offset {
        self.end
    }

    fn key_slot(&mut self, offset: Offset) -> Option<KeySlot> {
        Some(self.chunk(offset)?.get(offset).1.map_or_else(KeySlot::keyless, |entry| entry.key_slot()))
    }

    fn send(&mut self, consumer: AttachmentId, offset: Offset) -> Option<u64> {
        let chunk = self.chunk(offset)?;
        let (position, entry) = chunk.get(offset);
        let delivery = Delivery { position, redeliveries: self.cursor.redeliveries(offset), entry: entry.cloned() };
        let cost = delivery.cost();
        let parcel = self.parcels.entry(consumer).or_default();
        parcel.deliveries.push(delivery);
        parcel.entry_bytes += entry.map_or(0, |entry| entry.bytes().len() as u64);
        if parcel.last_chunk.replace(chunk.offsets.start) != Some(chunk.offsets.start) {
            parcel.chunk_bytes += chunk.bytes as u64;
        }
        Some(cost)
    }

    fn rewind(&mut self, consumer: AttachmentId) {
        self.parcels.entry(consumer).or_default().rewound = true;
    }
}
