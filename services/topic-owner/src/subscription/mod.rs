//! One subscription of a loaded topic: its cursor and, while consumers are attached, what serves them.

mod feeding;
mod pass;
mod rounds;
mod setbacks;
mod stats;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use geminga_protocol::{
    BatchAcks, ChunkedId, Entry, Properties, SessionId, SubscriptionName, SubscriptionType, Timestamp, stats::Client,
};
use geminga_rpc::{ConsumerEvent, ConsumerSpec, DetachReason, EventSink, OwnerError};
use geminga_rules::Rules;
use geminga_sharing::{Stake, Throttle};
use roaring::RoaringTreemap;
use tokio::time::Instant;

pub(crate) use self::{
    feeding::{Log, Wanted},
    pass::Outflow,
    setbacks::Comeback,
};
use self::{rounds::Rounds, setbacks::Retries};
use crate::{
    AttachmentId, KeyAssignment, Offset,
    buffer::Buffer,
    cursor::Cursor,
    delays::Delays,
    dispatch::{Backlog, Dispatcher, UnackedLimits},
    meter::Meter,
    offsets,
};

pub(crate) struct Subscription {
    pub(crate) cursor: Cursor,
    properties: Properties,
    /// What the properties ask for.
    rules: Rules,
    pub(crate) durable: bool,
    /// The number of the first save that holds the subscription.
    pub(crate) first_save: u64,
    /// The consumers that are attached or, just after a load, expected back.
    pub(crate) roster: BTreeSet<SessionId>,
    pub(crate) has_new_roster: bool,
    /// Until then it outlasts its consumers even if it is not durable, since a reset has sent them away.
    pub(crate) kept_until: Option<Instant>,
    /// When it was made, or last lost a consumer.
    pub(crate) left_at: Timestamp,
    /// If it reads compacted: before this offset it is served from the view, and from there on from the log.
    pub(crate) compacted_until: Option<Offset>,
    /// Of the delayed entries before this offset, it wants those that are due after this time.
    looks_back: Option<(Offset, Timestamp)>,
    obeys_delays: bool,
    /// Every entry before this is acknowledged, unless a cumulative ack would spare it.
    cumulated: Offset,
    pub(crate) retries: Retries,
    /// For its dispatch rate, once the topic has had any rate.
    pub(crate) throttle: Option<Box<Throttle>>,
    rounds: Rounds,
    serving: Option<Serving>,
    dropped: Meter,
    filtered: u64,
    expired: Meter,
    evicted: u64,
    delivered: Meter,
    redelivered: Meter,
    last_acked: Timestamp,
    last_consumed: Timestamp,
}

/// Why the broker acknowledges entries itself.
#[derive(Clone, Copy)]
pub(crate) enum Removal {
    Expired,
    Evicted,
}

struct Serving {
    dispatcher: Dispatcher,
    consumers: BTreeMap<AttachmentId, Box<Consumer>>,
    buffer: Buffer,
    reading: Option<Reading>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    Ahead,
    /// For an entry whose turn has passed.
    Back,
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

impl Subscription {
    pub(crate) fn new(cursor: Cursor, properties: Properties, rules: Rules, durable: bool) -> Self {
        let (looks_back, cumulated, retries, dropped, filtered) = Default::default();
        let (delivered, redelivered, last_acked, last_consumed) = Default::default();
        Self {
            cursor,
            properties,
            rules,
            left_at: Timestamp::now(),
            compacted_until: None,
            expired: Meter::default(),
            evicted: 0,
            looks_back,
            obeys_delays: true,
            cumulated,
            retries,
            throttle: None,
            rounds: Rounds::default(),
            dropped,
            filtered,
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

    /// For one that is new and not durable, and whose cursor may have delayed entries before its start.
    pub(crate) fn note_start(&mut self, start: Offset, spec: &ConsumerSpec) {
        (self.cumulated, self.obeys_delays) = (start, spec.obeys_delays);
        self.looks_back = spec.due_after.map(|time| (start, time));
    }

    pub(crate) fn properties(&self) -> &Properties {
        &self.properties
    }

    pub(crate) fn rules(&self) -> &Rules {
        &self.rules
    }

    /// Whether these would choose other messages than its own rules do.
    pub(crate) fn filters_unlike(&self, rules: &Rules) -> bool {
        self.rules.filter.as_ref().map(|it| it.as_str()) != rules.filter.as_ref().map(|it| it.as_str())
    }

    /// The filter may change only while there are no consumers. The subscription must then be saved whole.
    pub(crate) fn set_properties(&mut self, properties: Properties, rules: Rules) {
        if self.filters_unlike(&rules) {
            self.cursor.forget_parts();
        }
        (self.properties, self.rules) = (properties, rules);
        self.review_attempts();
    }

    /// When the subscription of a broadcast's consumer that is away goes.
    pub(crate) fn expires(&self) -> Option<Timestamp> {
        Some(self.left_at.after(self.rules.expiry().filter(|_| self.roster.is_empty())?))
    }

    /// Whether the topic keeps messages for it.
    pub(crate) fn has_position(&self) -> bool {
        !self.rules.heads_broadcast()
    }

    /// Whether the TTL and backlog quotas hold for it.
    pub(crate) fn has_backlog(&self) -> bool {
        self.durable && self.has_position()
    }

    pub(crate) fn is_in_view(&self) -> bool {
        self.compacted_until.is_some_and(|until| self.cursor.mark() < until)
    }

    /// A reader resumes by a message's index in its batch, so that must not change. A consumer must be able to
    /// acknowledge a whole batch, which clients cannot if they have skipped a part.
    pub(crate) fn keeps_blanks(&self) -> bool {
        !self.durable && self.rules.filter.is_none()
    }

    /// Answers with a compacted entry as this subscription is sent it.
    pub(crate) fn hide_blanks(&mut self, offset: Offset, entry: Entry) -> Entry {
        let shape = entry.shape();
        if !self.keeps_blanks() {
            // Indexes that were acknowledged may have been those of an earlier view.
            self.cursor.forget_part(offset);
            return entry.without_blanks(shape);
        }
        entry.blanks(shape).inspect(|blanks| self.acknowledge_entry(offset, Some(blanks)));
        entry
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
            Some(kind) if kind == SubscriptionType::Exclusive || self.rules.is_broadcast => {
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
        (keys, buffers): (KeyAssignment, &Stake),
    ) {
        let serving = self.serving.get_or_insert_with(|| Serving {
            dispatcher: Dispatcher::new(spec.kind, partition, UnackedLimits::default(), keys),
            consumers: BTreeMap::new(),
            buffer: Buffer::new(buffers),
            reading: None,
        });
        let ConsumerSpec { name, priority, client, keys, ends_on_reset, .. } = spec;
        serving.dispatcher.join(id, name.clone(), priority, keys);
        let (since, (delivered, last, is_active, is_at_end)) = (Timestamp::now(), Default::default());
        let consumer =
            Consumer { session, name, client, ends_on_reset, is_active, is_at_end, since, events, delivered, last };
        self.kept_until = None;
        serving.consumers.insert(id, consumer.into());
        self.has_new_roster |= self.roster.insert(session);
    }

    pub(crate) fn limit_unacked(&mut self, limits: UnackedLimits) {
        self.serving.iter_mut().for_each(|serving| serving.dispatcher.limit_unacked(limits));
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
    pub(crate) fn inherit(
        &mut self,
        id: AttachmentId,
        runs: &[Range<Offset>],
        chunks: BTreeMap<Offset, ChunkedId>,
        log: &Log<'_>,
    ) {
        if let Some(serving) = &mut self.serving {
            let delays = log.delays.seen(self.obeys_delays);
            let withheld = &[&delays.pending, &self.retries.withheld, &self.rounds.waiting];
            let backlog = Backlog { cursor: &self.cursor, withheld, end: log.end };
            serving.dispatcher.inherit(&backlog, id, runs, chunks, &delays.all);
        }
    }

    pub(crate) fn detach(&mut self, id: AttachmentId, now: Timestamp) {
        if let Some(serving) = &mut self.serving {
            self.has_new_roster |= serving.consumers.remove(&id).is_some_and(|it| self.roster.remove(&it.session));
            self.left_at = now;
            serving.dispatcher.leave(id);
        }
        if self.serving.take_if(|serving| serving.consumers.is_empty()).is_some() {
            self.rounds = Rounds::default();
        }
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
        self.last_acked = now;
    }

    pub(crate) fn acknowledge(&mut self, range: Range<Offset>) {
        self.retries.forget(&self.cursor, &range);
        match &mut self.serving {
            Some(serving) => serving.dispatcher.acknowledge(&mut self.cursor, range),
            None => self.cursor.acknowledge(range),
        }
    }

    /// Spares the compacted view, whose values do not age.
    pub(crate) fn remove(&mut self, range: Range<Offset>, removal: Removal, now: Timestamp) {
        let range = range.start.max(self.compacted_until.unwrap_or(0))..range.end;
        let entries = self.cursor.unacked_in(range.clone());
        match removal {
            Removal::Expired => self.expired.add(now, entries, 0),
            Removal::Evicted => self.evicted += entries,
        }
        self.acknowledge(range);
    }

    /// Acknowledges an entry, or a part of it.
    pub(crate) fn acknowledge_entry(&mut self, offset: Offset, part: Option<&BatchAcks>) {
        if part.is_none_or(|part| self.cursor.acknowledge_part(offset, part)) {
            self.acknowledge(offset..offset + 1);
        }
    }

    /// Spares the entries that the consumer may not have been sent in their turn.
    pub(crate) fn acknowledge_cumulatively(&mut self, end: Offset, delays: &Delays) {
        let range = self.cumulated.max(self.cursor.mark()).min(end)..end;
        // One that rests is sent again in its turn, and a later ack must reach it.
        self.cumulated = self.cumulated.max(self.retries.withheld.min().map_or(end, |first| first.min(end)));
        let withheld = &[&delays.seen(self.obeys_delays).all, &self.retries.withheld];
        if withheld.iter().all(|spared| spared.range_cardinality(range.clone()) == 0) {
            return self.acknowledge(range);
        }
        let covered = Backlog { cursor: &self.cursor, withheld, end }.within(range);
        offsets::runs(&covered).for_each(|run| self.acknowledge(run));
    }

    /// Each entry before this is acknowledged, or has been passed over for not being due.
    pub(crate) fn undelayed_mark(&mut self, log: &Log<'_>) -> Offset {
        let backlog =
            Backlog { cursor: &self.cursor, withheld: &[&log.delays.seen(self.obeys_delays).pending], end: log.end };
        self.cumulated = backlog.next(self.cumulated);
        self.cumulated
    }

    /// These delayed entries have come due. Answers whether it has consumers to send them to.
    pub(crate) fn note_due(&mut self, offsets: &RoaringTreemap) -> bool {
        let is_concerned = self.serving.is_some() && self.obeys_delays;
        if is_concerned {
            self.rounds.waiting |= offsets;
        }
        is_concerned
    }

    fn release(&mut self, offsets: RoaringTreemap) {
        if let Some(serving) = &mut self.serving {
            serving.dispatcher.release(&self.cursor, offsets);
        }
    }

    pub(crate) fn rewind(&mut self, id: AttachmentId) {
        self.serving.iter_mut().for_each(|serving| serving.dispatcher.rewind(id));
    }

    /// Answers with the consumers that this ends, which the caller detaches.
    pub(crate) fn reset(&mut self, cursor: Cursor) -> Vec<AttachmentId> {
        (self.cursor, self.cumulated, self.looks_back) = (cursor, 0, None);
        self.review_attempts();
        let Some(Serving { dispatcher, consumers, buffer, .. }) = &mut self.serving else { return Vec::new() };
        // What is in it was screened for the last cursor.
        buffer.drop_before(Offset::MAX);
        dispatcher.restart();
        let end = |(id, consumer): (&AttachmentId, &mut Box<Consumer>)| {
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
}

/// Boxed, since even a map of one has room for eleven.
pub(crate) type Subscriptions = BTreeMap<SubscriptionName, Box<Subscription>>;
