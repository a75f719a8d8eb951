//! A client's consumer: paces deliveries, passes on acks, and times redeliveries.
//!
//! Invariant: the client's window is the size of the set `held`, so no ack, however often it comes, frees two places.

use std::{collections::VecDeque, sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::FutureExt;
use geminga_protocol::{Entry, LedgerId, MessageId, Position, SessionId, TopicName};
use geminga_rpc::{
    AckError, AckKind, ConsumerCommand, ConsumerEvent, ConsumerSpec, Delivery, EventSink, Holdings, StartPosition,
    TopicRequest,
};
use tokio::time::Instant;

use crate::{
    acks::{AckAnswer, AckRefusal, Acks},
    lanes::{Attach, Lanes, News, Role},
    positions::{PositionSet, Timers},
    router::{Router, RoutingError},
};

const PERMITS_MAX: u64 = 1000;
/// So that one busy partition among many idle ones still flows.
const LANE_PERMITS_MIN: u64 = 64;
const PREFETCH_BYTES_MAX: usize = 4 << 20;
const LANE_BYTES_MIN: usize = 16 << 10;
const UNANSWERED_ACKS_MAX: usize = 8192;
/// Room for an event for each permit of each lane, and for each ack.
const EVENTS_MAX: usize = 1 << 18;
const LAST_POSITION: Position = Position { ledger: LedgerId(u64::MAX), entry: u64::MAX };

/// What lets the client be sent a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pacing {
    /// It holds fewer than this many that it has not acknowledged, positively or negatively.
    Window(u32),
    /// It has granted a permit.
    Permits,
    /// It is a reader, and has been sent fewer than this many more than it has granted permits for.
    Reader(u32),
}

#[derive(Debug, Clone)]
pub struct ConsumerOptions {
    pub spec: ConsumerSpec,
    /// If set, `spec.start` is a place in this partition, and the others start at their earliest.
    pub start_partition: Option<u32>,
    pub pacing: Pacing,
    pub ack_timeout: Option<Duration>,
    pub nack_delay: Duration,
}

#[derive(Debug)]
pub struct Received<'a> {
    pub topic: &'a TopicName,
    pub id: MessageId,
    pub redeliveries: u32,
    /// `None` if every stored copy is damaged.
    pub entry: Option<Entry>,
}

struct Inflow<T> {
    /// Its start is where the next attachment would start.
    spec: ConsumerSpec,
    /// Granted to the owner, and not yet passed on to the client.
    permits: i64,
    bytes: i64,
    acks: Acks<T>,
    to_redeliver: Vec<Position>,
    /// After the last entry that the client was given, or for a reader the last that has arrived.
    reached: Option<Position>,
    /// After the last entry that ever arrived.
    furthest: Position,
    /// What the next attachment brings from the last.
    holdings: Option<Holdings>,
}

impl<T> Inflow<T> {
    fn spend(&mut self, delivery: &Delivery) {
        self.permits -= 1;
        self.bytes -= delivery.cost().cast_signed();
    }
}

impl<T> Role for Inflow<T> {
    type Command = ConsumerCommand;
    type Event = ConsumerEvent;

    fn attach(&mut self, session: SessionId, events: EventSink<ConsumerEvent>) -> Attach<ConsumerCommand> {
        let (spec, holdings) = (self.spec.clone(), self.holdings.clone());
        Box::new(move |owner, topic| {
            async move { owner.attach_consumer(&topic, session, spec, holdings, events).await }.boxed()
        })
    }
}

/// `T` is what the caller tags a command with to have it answered.
pub struct Consumer<T> {
    lanes: Lanes<Inflow<T>>,
    options: ConsumerOptions,
    is_open: bool,
    ready: VecDeque<(usize, Delivery)>,
    held: PositionSet,
    /// What the client may be sent, where no window decides that.
    permits: u64,
    ack_timers: Option<Timers>,
    nack_timers: Timers,
    unanswered_acks: usize,
    answers: VecDeque<AckAnswer<T>>,
}

impl<T> Consumer<T> {
    pub async fn open(router: &Router, topic: &TopicName, options: ConsumerOptions) -> Result<Self, RoutingError> {
        let mut consumer = Self {
            lanes: Lanes::new(router, topic, EVENTS_MAX).await?,
            is_open: false,
            ready: VecDeque::new(),
            held: PositionSet::default(),
            permits: if let Pacing::Reader(window) = options.pacing { window.into() } else { 0 },
            ack_timers: options.ack_timeout.map(Timers::new),
            nack_timers: Timers::new(options.nack_delay),
            unanswered_acks: 0,
            answers: VecDeque::new(),
            options,
        };
        router.shared.consumers.fetch_add(1, Relaxed);
        while !consumer.lanes.are_all_attached() {
            match consumer.lanes.next().await? {
                (_, News::Unreachable(error)) if consumer.lanes.fails_opening(&error) => return Err(error),
                (lane, news) => consumer.handle(lane, news),
            }
        }
        consumer.is_open = true;
        Ok(consumer)
    }

    fn is_reader(&self) -> bool {
        matches!(self.options.pacing, Pacing::Reader(_))
    }

    /// How many more messages the client may be sent.
    fn room(&self) -> u64 {
        match self.options.pacing {
            Pacing::Window(window) => u64::from(window).saturating_sub(self.held.len()),
            Pacing::Permits | Pacing::Reader(_) => self.permits,
        }
    }

    /// Whether to take more commands from the client.
    pub fn has_room(&self) -> bool {
        self.unanswered_acks < UNANSWERED_ACKS_MAX
    }

    pub fn is_idle(&self) -> bool {
        self.unanswered_acks == 0
    }

    pub fn next_message(&mut self) -> Option<Received<'_>> {
        let has_room = self.room() > 0;
        let (index, delivery) = self.ready.pop_front_if(|_| has_room)?;
        let position = delivery.position;
        self.permits = self.permits.saturating_sub(1);
        if !self.is_reader() {
            self.held.insert(index, position);
            self.ack_timers.iter_mut().for_each(|timers| timers.start(index, position));
            self.lanes.all[index].role.reached = Some(position.advanced(1));
        }
        let lane = &mut self.lanes.all[index];
        lane.role.spend(&delivery);
        let (id, Delivery { redeliveries, entry, .. }) = (MessageId::new(position, lane.partition), delivery);
        Some(Received { topic: &lane.topic, id, redeliveries, entry })
    }

    pub fn next_answer(&mut self) -> Option<AckAnswer<T>> {
        self.answers.pop_front()
    }

    pub fn grant(&mut self, permits: u32) {
        self.permits = self.permits.saturating_add(permits.into());
        if let Pacing::Reader(window) = self.options.pacing {
            self.permits = self.permits.min(window.into());
        }
    }

    /// A tagged ack is answered once it is durable.
    pub fn acknowledge(&mut self, id: MessageId, is_cumulative: bool, tag: Option<T>) {
        let Some((lane, tag)) = self.lane_of(id, tag) else { return };
        if is_cumulative {
            return self.push_ack(lane, AckKind::Cumulative, id.position, tag);
        }
        self.sets().for_each(|set| _ = set.remove(lane, id.position));
        self.push_ack(lane, AckKind::Individual, id.position, tag);
    }

    /// Has the message sent again after the delay. Does nothing to one that the client does not hold.
    pub fn reject(&mut self, id: MessageId, tag: Option<T>) {
        let Some((lane, tag)) = self.lane_of(id, tag) else { return };
        if self.held.remove(lane, id.position) {
            self.ack_timers.iter_mut().flat_map(Timers::sets).for_each(|set| _ = set.remove(lane, id.position));
            self.nack_timers.start(lane, id.position);
            self.answers.extend(tag.map(|tag| AckAnswer { tag: Some(tag), result: Ok(()) }));
        } else {
            self.push_ack(lane, AckKind::Check, id.position, tag);
        }
    }

    /// Refuses the command if no lane could have given out the id.
    fn lane_of(&mut self, id: MessageId, tag: Option<T>) -> Option<(usize, Option<T>)> {
        let lane = if self.lanes.is_partitioned() { id.partition.map(|index| index as usize) } else { Some(0) };
        match lane.filter(|lane| *lane < self.lanes.all.len() && id.batch_index.is_none_or(|index| index == 0)) {
            Some(lane) => Some((lane, tag)),
            None => {
                self.answers
                    .push_back(AckAnswer { tag, result: Err(AckRefusal { id, cause: AckError::NoSuchMessage }) });
                None
            }
        }
    }

    fn push_ack(&mut self, lane: usize, kind: AckKind, position: Position, tag: Option<T>) {
        self.lanes.all[lane].role.acks.push(kind, position, tag);
        self.unanswered_acks += 1;
    }

    /// Every set that can hold a message that the client was given.
    fn sets(&mut self) -> impl Iterator<Item = &mut PositionSet> {
        let timers = self.ack_timers.iter_mut().chain([&mut self.nack_timers]);
        timers.flat_map(Timers::sets).chain([&mut self.held])
    }

    /// Sends acks and tops up the owners' credit. Call it after commands, and after taking messages.
    pub async fn flush(&mut self) {
        let (room, lanes) = (self.room().min(PERMITS_MAX), self.lanes.all.len());
        let permits_wanted = room.div_ceil(lanes as u64).max(room.min(LANE_PERMITS_MIN)).cast_signed();
        let shared = &self.lanes.router.shared;
        let share = PREFETCH_BYTES_MAX.min(shared.config.prefetch_bytes / shared.consumers.load(Relaxed).max(1));
        let bytes_wanted = (share / lanes).max(LANE_BYTES_MIN) as i64;
        // A command that an owner does not take is made up for when the lane is reported lost.
        for lane in self.lanes.all.iter_mut().filter(|lane| lane.is_attached()) {
            while let Some(acknowledgement) = lane.role.acks.next_to_send() {
                lane.send(ConsumerCommand::Acknowledge(acknowledgement)).await;
            }
            if !lane.role.to_redeliver.is_empty() {
                let positions = std::mem::take(&mut lane.role.to_redeliver);
                lane.send(ConsumerCommand::Redeliver(positions)).await;
            }
            let (permits, bytes) =
                ((permits_wanted - lane.role.permits).max(0), (bytes_wanted - lane.role.bytes).max(0));
            if permits * 4 > permits_wanted || bytes * 4 > bytes_wanted {
                lane.role.permits += permits;
                lane.role.bytes += bytes;
                lane.send(ConsumerCommand::Flow { permits: permits as u32, bytes: bytes.cast_unsigned() }).await;
            }
        }
    }

    /// Returns when there may be messages or answers, or more to flush. An error is final. Cancel safe.
    pub async fn wait(&mut self) -> Result<(), RoutingError> {
        let deadline = self.ack_timers.iter().chain([&self.nack_timers]).filter_map(Timers::deadline).min();
        let first = match deadline {
            Some(deadline) => tokio::time::timeout_at(deadline, self.lanes.next()).await.ok(),
            None => Some(self.lanes.next().await),
        };
        let mut next = first.transpose()?;
        while let Some((lane, news)) = next {
            self.handle(lane, news);
            next = self.lanes.try_next()?;
        }
        if deadline.is_some() {
            self.redeliver_due(Instant::now());
        }
        Ok(())
    }

    fn redeliver_due(&mut self, now: Instant) {
        for timers in self.ack_timers.iter_mut().chain([&mut self.nack_timers]) {
            for (lane, position) in std::iter::from_fn(|| timers.take_due(now)).flat_map(PositionSet::into_iter) {
                self.held.remove(lane, position);
                self.lanes.all[lane].role.to_redeliver.push(position);
            }
        }
    }

    fn handle(&mut self, index: usize, news: News<Inflow<T>>) {
        match news {
            News::Wanted => self.add_lane(index),
            News::Attached(start) => self.lanes.all[index].role.spec.start = StartPosition::At(start),
            News::Event(ConsumerEvent::Deliver(deliveries)) => {
                let furthest = &mut self.lanes.all[index].role.furthest;
                *furthest = deliveries.iter().map(|it| it.position.advanced(1)).fold(*furthest, Position::max);
                if let Some(last) = deliveries.last().filter(|_| self.is_reader()) {
                    self.lanes.all[index].role.reached = Some(last.position.advanced(1));
                    self.push_ack(index, AckKind::Cumulative, last.position, None);
                }
                self.ready.extend(deliveries.into_iter().map(|delivery| (index, delivery)));
            }
            News::Event(ConsumerEvent::Rewound) => self.forget_deliveries(index),
            News::Event(ConsumerEvent::Acknowledged { id, refused }) => self.handle_acknowledged(index, id, refused),
            News::Event(ConsumerEvent::Saved { through }) => self.lanes.all[index].role.acks.forget_saved(through),
            News::Lost => self.handle_lost(index),
            News::Unreachable(error) => tracing::debug!(%error, "a consumer will attach later"),
        }
    }

    fn add_lane(&mut self, index: usize) {
        let mut spec = self.options.spec.clone();
        let is_elsewhere =
            self.lanes.is_partitioned() && self.options.start_partition.is_some_and(|it| it as usize != index);
        if self.is_open || is_elsewhere {
            spec.start = StartPosition::Earliest;
        }
        self.lanes.add(Inflow {
            spec,
            permits: 0,
            bytes: 0,
            acks: Acks::new(),
            to_redeliver: Vec::new(),
            reached: None,
            furthest: Position::new(0, 0),
            holdings: None,
        });
    }

    fn handle_acknowledged(&mut self, index: usize, id: u64, mut refused: Vec<(usize, AckError)>) {
        let lane = &mut self.lanes.all[index];
        let batch = lane.role.acks.take_answered(id, self.options.spec.durable, &refused);
        let Some(batch) = batch.filter(|batch| !batch.is_answered) else { return };
        // A cumulative ack also covers messages that may still be there.
        let may_be_done = batch.is_resent && batch.kind != AckKind::Cumulative;
        let was_delivered = |index: usize| batch.positions.get(index).is_some_and(|it| *it < lane.role.furthest);
        refused.retain(|(index, cause)| !(may_be_done && *cause == AckError::NoSuchMessage && was_delivered(*index)));
        self.unanswered_acks -= batch.positions.len();
        let kind = batch.kind;
        for (position, answer) in batch.answers(lane.partition, refused) {
            if kind == AckKind::Cumulative && answer.result.is_ok() {
                self.sets().for_each(|set| set.remove_through(index, position));
            }
            if !self.is_reader() && (answer.tag.is_some() || answer.result.is_err()) {
                self.answers.push_back(answer);
            }
        }
    }

    fn handle_lost(&mut self, index: usize) {
        // A subscription that is not durable went with its owner, and starts anew at the first unacknowledged entry.
        // Only a lone consumer knows which that is.
        if self.options.spec.kind.is_single_active() {
            let held = self.sets().filter_map(|set| set.first(index)).min();
            let inflow = &mut self.lanes.all[index].role;
            let known = inflow.to_redeliver.iter().copied().chain(held).chain(inflow.reached).min();
            inflow.spec.start = known.map_or(inflow.spec.start, StartPosition::At);
        }
        self.lanes.all[index].role.acks.resend();
        if !self.is_reader() {
            self.ready.retain(|(lane, _)| *lane != index);
            self.lanes.all[index].role.holdings = Some(self.holdings(index));
        }
        let inflow = &mut self.lanes.all[index].role;
        let kept = self.ready.iter().filter(|(lane, _)| *lane == index).map(|(_, delivery)| delivery.cost());
        (inflow.permits, inflow.bytes) = kept.fold((0, 0), |(count, bytes), cost| (count + 1, bytes + cost as i64));
        self.lanes.attach(index);
    }

    /// All that the client was given and that the next owner would otherwise send again.
    fn holdings(&mut self, index: usize) -> Holdings {
        let mut all = PositionSet::default();
        self.sets().flat_map(|set| set.in_lane(index)).for_each(|position| all.insert(index, position));
        let Inflow { acks, to_redeliver, furthest, spec, .. } = &self.lanes.all[index].role;
        let acknowledged = acks.unsent(AckKind::Individual).filter(|position| position < furthest);
        acknowledged.chain(to_redeliver.iter().copied()).for_each(|position| all.insert(index, position));
        let mut runs: Vec<(Position, u64)> = Vec::new();
        for position in all.in_lane(index) {
            match runs.last_mut() {
                Some((first, count)) if first.advanced(*count) == position => *count += 1,
                _ => runs.push((position, 1)),
            }
        }
        let cumulative = acks.unsent(AckKind::Cumulative).filter(|it| it < furthest && spec.kind.is_single_active());
        Holdings { runs, acknowledged_through: cumulative.max() }
    }

    /// The owner will send again whatever is unacknowledged.
    fn forget_deliveries(&mut self, index: usize) {
        let first_held = self.sets().filter_map(|set| set.first(index)).min();
        self.sets().for_each(|set| set.remove_through(index, LAST_POSITION));
        let inflow = &mut self.lanes.all[index].role;
        inflow.reached = inflow.to_redeliver.drain(..).chain(first_held).chain(inflow.reached).min();
        self.ready.retain(|(lane, delivery)| {
            if *lane == index {
                inflow.spend(delivery);
            }
            *lane != index
        });
    }

    /// Deletes the subscription, unless it has other consumers. Close the consumer after.
    pub fn unsubscribe(&self) -> impl Future<Output = Result<(), RoutingError>> + use<T> {
        let request =
            TopicRequest::DeleteSubscription { name: self.options.spec.subscription.clone(), consumers_max: 1 };
        let (router, topics) =
            (self.lanes.router.clone(), Vec::from_iter(self.lanes.all.iter().map(|it| it.topic.clone())));
        async move { router.request_each(&topics, &request).await.into_iter().try_for_each(|reply| reply.map(drop)) }
    }

    pub async fn close(&mut self) {
        self.lanes.close().await;
    }
}

impl<T> Drop for Consumer<T> {
    fn drop(&mut self) {
        self.lanes.router.shared.consumers.fetch_sub(1, Relaxed);
    }
}
