//! One subscription of a loaded topic: its cursor and, while consumers are attached, what serves them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use geminga_protocol::{
    BatchAcks, ChunkedId, Properties, SessionId, SubscriptionName, SubscriptionType, Timestamp,
    stats::{Client, ConsumerStats, SubscriptionStats},
};
use geminga_rpc::{ConsumerEvent, ConsumerSpec, DetachReason, EventSink, OwnerError};
use tokio::time::Instant;

use crate::{
    AttachmentId, Offset,
    buffer::{Buffer, Page},
    cursor::Cursor,
    dispatch::{Dispatcher, UnackedLimits},
    meter::Meter,
    pass::Pass,
    topic::Services,
};

pub(crate) struct Subscription {
    pub(crate) cursor: Cursor,
    pub(crate) properties: Properties,
    pub(crate) durable: bool,
    /// The number of the first save that holds the subscription.
    pub(crate) first_save: u64,
    /// The consumers that are attached or, just after a load, expected back.
    pub(crate) roster: BTreeSet<SessionId>,
    pub(crate) has_new_roster: bool,
    /// Until then it outlasts its consumers even if it is not durable, since a reset has sent them away.
    pub(crate) kept_until: Option<Instant>,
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
    client: Client,
    ends_on_reset: bool,
    /// What it was last told.
    is_active: Option<bool>,
    is_at_end: bool,
    since: Timestamp,
    events: EventSink<ConsumerEvent>,
    delivered: Meter,
    last: Activity,
}

/// When a consumer last did each of these.
#[derive(Default)]
struct Activity {
    acked: Timestamp,
    consumed: Timestamp,
    granted: Timestamp,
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
            kept_until: None,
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

    pub(crate) fn admit(&mut self, spec: &ConsumerSpec) -> Result<(), OwnerError> {
        let name = &spec.subscription;
        let refusal = match self.kind() {
            _ if self.durable && !spec.durable => format!("subscription {name} is durable"),
            _ if !self.durable && spec.durable => format!("subscription {name} is not durable"),
            Some(kind) if kind != spec.kind => {
                format!("subscription {name} has {} consumers, so it takes no {} one", kind.name(), spec.kind.name())
            }
            Some(SubscriptionType::Exclusive) => {
                let mut holders = self.serving.iter_mut().flat_map(|serving| serving.consumers.values_mut());
                let contested = OwnerError::Contested(name.clone());
                if let Some(namesake) = holders.find(|holder| holder.name == spec.name) {
                    namesake.events.send(ConsumerEvent::Contested);
                    return Err(contested);
                }
                contested.to_string()
            }
            _ => return self.admit_keys(spec),
        };
        Err(OwnerError::Busy(refusal))
    }

    fn admit_keys(&self, spec: &ConsumerSpec) -> Result<(), OwnerError> {
        let mut chosen = self.serving.iter().flat_map(|serving| serving.dispatcher.chosen_keys());
        chosen.try_for_each(|theirs| match (theirs, &spec.keys) {
            (None, None) => Ok(()),
            (Some(theirs), Some(own)) => theirs.overlap(own).map_or(Ok(()), |slot| Err(OwnerError::KeysTaken(slot))),
            _ => Err(OwnerError::Busy(format!(
                "subscription {} cannot mix sticky consumers with others",
                spec.subscription
            ))),
        })
    }

    pub(crate) fn is_abandoned(&self, now: Instant) -> bool {
        !self.durable && self.consumer_count() == 0 && self.kept_until.is_none_or(|time| now >= time)
    }

    pub(crate) fn attach(
        &mut self,
        id: AttachmentId,
        session: SessionId,
        spec: ConsumerSpec,
        events: EventSink<ConsumerEvent>,
        partition: Option<u32>,
        services: &Services,
    ) {
        let serving = self.serving.get_or_insert_with(|| Serving {
            dispatcher: Dispatcher::new(spec.kind, partition, UnackedLimits::default(), services.config.key_assignment),
            consumers: BTreeMap::new(),
            buffer: Buffer::new(&services.buffers),
            is_reading: false,
        });
        let ConsumerSpec { name, priority, client, keys, ends_on_reset, .. } = spec;
        serving.dispatcher.join(id, name.clone(), priority, keys);
        let (since, (delivered, last, is_active, is_at_end)) = (Timestamp::now(), Default::default());
        let consumer =
            Consumer { session, name, client, ends_on_reset, is_active, is_at_end, since, events, delivered, last };
        self.kept_until = None;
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
    pub(crate) fn inherit(&mut self, id: AttachmentId, runs: &[Range<Offset>], chunks: BTreeMap<Offset, ChunkedId>) {
        if let Some(serving) = &mut self.serving {
            serving.dispatcher.inherit(&self.cursor, id, runs, chunks);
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

    pub(crate) fn grant(&mut self, id: AttachmentId, permits: u32, bytes: u64, now: Timestamp) {
        if let Some(serving) = &mut self.serving {
            serving.consumers.entry(id).and_modify(|consumer| consumer.last.granted = now);
            serving.dispatcher.grant(id, permits, bytes);
        }
    }

    pub(crate) fn note_ack_by(&mut self, id: AttachmentId, now: Timestamp) {
        self.serving.iter_mut().filter_map(|serving| serving.consumers.get_mut(&id)).for_each(|it| it.last.acked = now);
    }

    pub(crate) fn acknowledge(&mut self, range: Range<Offset>, now: Timestamp) {
        match &mut self.serving {
            Some(serving) => serving.dispatcher.acknowledge(&mut self.cursor, range),
            None => self.cursor.acknowledge(range),
        }
        self.last_acked = now;
    }

    /// Acknowledges an entry, or a part of it.
    pub(crate) fn acknowledge_entry(&mut self, offset: Offset, part: Option<&BatchAcks>, now: Timestamp) {
        if part.is_none_or(|part| self.cursor.acknowledge_part(offset, part)) {
            self.acknowledge(offset..offset + 1, now);
        }
        self.last_acked = now;
    }

    pub(crate) fn rewind(&mut self, id: AttachmentId) {
        self.serving.iter_mut().for_each(|serving| serving.dispatcher.rewind(id));
    }

    pub(crate) fn redeliver(&mut self, id: AttachmentId, offsets: Vec<Offset>, now: Timestamp) {
        if let Some(serving) = &mut self.serving {
            let count = serving.dispatcher.redeliver(&mut self.cursor, id, offsets);
            self.redelivered.add(now, count as u64, 0);
        }
    }

    /// Answers with the consumers that this ends, which the caller detaches.
    pub(crate) fn reset(&mut self, cursor: Cursor) -> Vec<AttachmentId> {
        self.cursor = cursor;
        let Some(Serving { dispatcher, consumers, .. }) = &mut self.serving else { return Vec::new() };
        dispatcher.restart();
        let end = |(id, consumer): (&AttachmentId, &mut Consumer)| {
            consumer.events.close(DetachReason::SubscriptionReset);
            *id
        };
        consumers.iter_mut().filter(|(_, consumer)| consumer.ends_on_reset).map(end).collect()
    }

    /// Tells consumers which of them is active, and whether they are at the end of a terminated topic.
    pub(crate) fn announce(&mut self, final_end: Option<Offset>) {
        let Some(Serving { dispatcher, consumers, .. }) = &mut self.serving else { return };
        let takes_turns = dispatcher.kind() == SubscriptionType::Failover;
        let is_at_end = final_end.is_some_and(|end| self.cursor.mark() >= end);
        for (id, consumer) in consumers.iter_mut().take_while(|_| takes_turns || final_end.is_some()) {
            let is_active = dispatcher.active() == Some(*id);
            if takes_turns && consumer.is_active.replace(is_active) != Some(is_active) {
                consumer.events.send(ConsumerEvent::Active(is_active));
            }
            if !std::mem::replace(&mut consumer.is_at_end, is_at_end) && is_at_end {
                consumer.events.send(ConsumerEvent::EndOfTopic);
            }
        }
    }

    /// Keeps newly confirmed entries if dispatch will reach them without a read.
    pub(crate) fn offer(&mut self, page: &Arc<Page>) {
        let Some(Serving { dispatcher, buffer, .. }) = &mut self.serving else { return };
        let follows_on = || buffer.has_room(page.bytes) && buffer.find(page.offsets.start - 1).is_some();
        if dispatcher.reach(&self.cursor).end >= page.offsets.start || follows_on() {
            buffer.add(std::slice::from_ref(page));
        }
    }

    pub(crate) fn finish_read(&mut self, pages: &[Arc<Page>]) {
        if let Some(serving) = &mut self.serving {
            serving.is_reading = false;
            serving.buffer.add(pages);
        }
    }

    /// Sends what it can of the entries before `end`. The caller answers a `Wanted` with [`Self::finish_read`].
    pub(crate) fn dispatch(&mut self, end: Offset, now: Timestamp, topic_meter: &mut Meter) -> Option<Wanted> {
        let Serving { dispatcher, consumers, buffer, is_reading } = self.serving.as_mut()?;
        let mut pass = Pass::new(end, &self.cursor, buffer);
        dispatcher.dispatch(&self.cursor, &mut pass);
        let Pass { wanted, parcels, .. } = pass;
        for (id, parcel) in parcels {
            let Some(consumer) = consumers.get_mut(&id) else { continue };
            if parcel.rewound {
                consumer.events.send(ConsumerEvent::Rewound);
            }
            if !parcel.deliveries.is_empty() {
                for meter in [&mut consumer.delivered, &mut self.delivered, topic_meter] {
                    meter.add(now, parcel.messages, parcel.entry_bytes);
                }
                (self.last_consumed, consumer.last.consumed) = (now, now);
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
                client: consumer.client.clone(),
                connected_since: consumer.since.to_string(),
                available_permits: dispatcher.permits(*id),
                unacked_messages: unacked,
                blocked_consumer_on_unacked_msgs: dispatcher.limits().is_some_and(|max| unacked >= max.per_consumer),
                last_acked_timestamp: consumer.last.acked.0,
                last_consumed_timestamp: consumer.last.consumed.0,
                last_consumed_flow_timestamp: consumer.last.granted.0,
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
