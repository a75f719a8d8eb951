//! A client's consumer of entries: paces deliveries, passes on acks, and has entries sent again.

use std::{collections::VecDeque, sync::atomic::Ordering::Relaxed, time::Duration};

use geminga_protocol::{BatchAcks, MessageId, Position, Shape, TopicName};
use geminga_rpc::{
    AckError, AckKind, ConsumerCommand, ConsumerEvent, ConsumerSpec, Delivery, StartPosition, TopicRequest,
};
use tokio::time::Instant;

use crate::{
    acks::{AckAnswer, AckRefusal},
    held::{Held, Place},
    inflow::{Inflow, LAST_POSITION, Rewind},
    lanes::{Lanes, News},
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

impl ConsumerOptions {
    pub fn new(spec: ConsumerSpec, pacing: Pacing) -> Self {
        Self { spec, start_partition: None, pacing, ack_timeout: None, nack_delay: Duration::ZERO }
    }
}

/// `T` is what the caller tags a command with to have it answered.
pub struct Consumer<T> {
    lanes: Lanes<Inflow<T>>,
    options: ConsumerOptions,
    is_open: bool,
    is_contested: bool,
    ready: VecDeque<(usize, Delivery)>,
    pub(crate) held: Held,
    /// What the client may be sent, where no window decides that.
    permits: i64,
    unanswered_acks: usize,
    answers: VecDeque<AckAnswer<T>>,
}

impl<T> Consumer<T> {
    pub async fn open(router: &Router, topic: &TopicName, options: ConsumerOptions) -> Result<Self, RoutingError> {
        let mut consumer = Self {
            lanes: Lanes::new(router, topic, EVENTS_MAX).await?,
            is_open: false,
            is_contested: false,
            ready: VecDeque::new(),
            held: Held::new(options.ack_timeout, options.nack_delay),
            permits: if let Pacing::Reader(window) = options.pacing { window.into() } else { 0 },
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

    pub(crate) fn is_reader(&self) -> bool {
        matches!(self.options.pacing, Pacing::Reader(_))
    }

    /// How many more messages the client may be sent.
    pub(crate) fn room(&self) -> u64 {
        match self.options.pacing {
            Pacing::Window(window) => u64::from(window).saturating_sub(self.held.messages()),
            Pacing::Permits | Pacing::Reader(_) => self.permits.max(0).cast_unsigned(),
        }
    }

    /// Whether to take more commands from the client.
    pub fn has_room(&self) -> bool {
        self.unanswered_acks < UNANSWERED_ACKS_MAX
    }

    /// Waits for the answers to its acks, unless it ends first. Answers false if the time runs out.
    pub async fn drain(&mut self, patience: Duration) -> bool {
        let drain = async {
            while self.unanswered_acks > 0 {
                self.flush().await;
                if self.wait().await.is_err() {
                    break;
                }
            }
        };
        tokio::time::timeout(patience, drain).await.is_ok()
    }

    /// Whether a Failover consumer of a plain topic is the one that is sent messages, once that is known.
    pub fn is_active(&self) -> Option<bool> {
        self.lanes.all.first()?.role.is_active
    }

    /// Whether the topic is terminated, and nothing of it is left for this subscription.
    pub fn is_at_end(&self) -> bool {
        self.ready.is_empty() && self.lanes.all.iter().all(|lane| lane.role.is_at_end)
    }

    /// Whether a consumer of its name has wanted its place since this was last asked.
    pub fn take_contest(&mut self) -> bool {
        std::mem::take(&mut self.is_contested)
    }

    pub(crate) fn takes_cumulative(&self) -> bool {
        self.options.spec.kind.is_single_active()
    }

    pub(crate) fn id_at(&self, (lane, position): Place) -> (&TopicName, MessageId) {
        let lane = &self.lanes.all[lane];
        (&lane.topic, MessageId::new(position, lane.partition))
    }

    /// For a client that takes entries as they are stored.
    pub fn next_entry(&mut self) -> Option<(MessageId, Delivery)> {
        let (place, delivery) = self.take_entry()?;
        self.spend_permits(delivery.permits());
        if let Shape::Batch(_) = delivery.shape {
            self.hold_composite(place, &delivery);
            self.held.add_messages(place, delivery.permits());
        } else {
            self.hold(place);
        }
        Some((self.id_at(place).1, delivery))
    }

    /// The caller has it held, and spends the permits.
    pub(crate) fn take_entry(&mut self) -> Option<(Place, Delivery)> {
        loop {
            let (has_room, is_reader) = (self.room() > 0, self.is_reader());
            let (lane, delivery) = self.ready.pop_front_if(|_| has_room)?;
            let inflow = &mut self.lanes.all[lane].role;
            inflow.spend(&delivery);
            if !is_reader {
                inflow.note_given(lane, &delivery, &self.held);
            }
            if delivery.acked.as_ref().is_none_or(|acked| acked.remaining() > 0) {
                return Some(((lane, delivery.position), delivery));
            }
            // The owner learns a batch's size only when it reads the entry.
            self.acknowledge_at((lane, delivery.position), None, false, None);
        }
    }

    pub(crate) fn spend_permits(&mut self, count: u32) {
        self.permits = self.permits.saturating_sub(count.into());
    }

    pub(crate) fn hold(&mut self, place: Place) {
        if !self.is_reader() {
            self.held.hold(place);
        }
    }

    pub(crate) fn hold_composite(&mut self, place: Place, delivery: &Delivery) {
        if !self.is_reader() {
            let acked = delivery.acked.as_deref().cloned();
            self.held.hold_composite(place, acked.unwrap_or_else(|| BatchAcks::none_of(delivery.shape.messages())));
        }
    }

    /// Gives back the permits for an entry that the client was not sent after all.
    pub fn skip(&mut self, id: MessageId, delivery: &Delivery) {
        self.grant(delivery.permits());
        self.acknowledge(id, None, false, None);
    }

    /// A client that cannot open a batch gives back one permit for it, and not one for each message.
    pub fn refund_batch(&mut self, id: MessageId) {
        self.grant(self.place_of(id).and_then(|place| self.held.size_of(place)).unwrap_or(0).saturating_sub(1));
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

    /// Acknowledges an entry, or a part of it. A tagged ack is answered once it is durable.
    pub fn acknowledge(&mut self, id: MessageId, part: Option<BatchAcks>, is_cumulative: bool, tag: Option<T>) {
        match self.place_of(id) {
            Some(place) => self.acknowledge_at(place, part, is_cumulative, tag),
            None => self.refuse(id, tag),
        }
    }

    pub(crate) fn acknowledge_at(
        &mut self,
        place: Place,
        mut part: Option<BatchAcks>,
        is_cumulative: bool,
        tag: Option<T>,
    ) {
        if !is_cumulative || self.takes_cumulative() {
            part.take_if(|part| self.held.settle(place, part, false));
        }
        if !is_cumulative && part.is_none() {
            self.held.forget(place);
        }
        self.push_ack(place, if is_cumulative { AckKind::Cumulative } else { AckKind::Individual }, part, tag);
    }

    /// Has the entry sent again after the delay. Does nothing to one that the client does not hold.
    pub(crate) fn reject_at(&mut self, place: Place, part: Option<&BatchAcks>, tag: Option<T>) {
        if self.held.reject(place, part) {
            self.answers.extend(tag.map(|tag| AckAnswer { tag: Some(tag), result: Ok(()) }));
        } else {
            self.push_ack(place, AckKind::Check, None, tag);
        }
    }

    /// Has an entry that the client holds sent again at once.
    pub fn redeliver(&mut self, id: MessageId) {
        if let Some((lane, position)) = self.place_of(id).filter(|place| self.held.contains(*place)) {
            self.held.forget((lane, position));
            self.lanes.all[lane].role.to_redeliver.push(position);
        }
    }

    /// Does so for all of them. On Exclusive and Failover, the next entry is then the first that is unacknowledged.
    pub fn redeliver_all(&mut self) {
        for lane in 0..self.lanes.all.len() {
            if self.takes_cumulative() {
                self.forget_deliveries(lane);
                self.lanes.all[lane].role.rewind.get_or_insert(Rewind::Wanted);
            } else {
                self.lanes.all[lane].role.to_redeliver.extend(self.held.all_before(lane, LAST_POSITION).in_lane(lane));
                self.held.forget_before(lane, LAST_POSITION);
            }
        }
    }

    /// `None` if no lane could have given out the id.
    pub(crate) fn place_of(&self, id: MessageId) -> Option<Place> {
        let lane = if self.lanes.is_partitioned() { id.partition? as usize } else { 0 };
        (lane < self.lanes.all.len()).then_some((lane, id.position))
    }

    pub(crate) fn refuse(&mut self, id: MessageId, tag: Option<T>) {
        self.answers.push_back(AckAnswer { tag, result: Err(AckRefusal { id, cause: AckError::NoSuchMessage }) });
    }

    fn push_ack(&mut self, (lane, position): Place, kind: AckKind, part: Option<BatchAcks>, tag: Option<T>) {
        self.lanes.all[lane].role.acks.push(kind, position, part, tag);
        self.unanswered_acks += 1;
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
            if lane.role.rewind == Some(Rewind::Wanted) {
                lane.role.rewind = Some(Rewind::Sent);
                lane.send(ConsumerCommand::Rewind).await;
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
        let deadline = self.held.deadline();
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
            for (lane, position) in self.held.take_due(Instant::now()) {
                self.lanes.all[lane].role.to_redeliver.push(position);
            }
        }
        Ok(())
    }

    fn handle(&mut self, index: usize, news: News<Inflow<T>>) {
        match news {
            News::Wanted => self.add_lane(index),
            News::Attached(start) => self.lanes.all[index].role.spec.start = StartPosition::At(start),
            News::Event(ConsumerEvent::Deliver(deliveries)) if self.lanes.all[index].role.rewind.is_some() => {
                deliveries.iter().for_each(|delivery| self.lanes.all[index].role.spend(delivery));
            }
            News::Event(ConsumerEvent::Deliver(deliveries)) => {
                self.lanes.all[index].role.is_at_end = false;
                let furthest = &mut self.lanes.all[index].role.furthest;
                *furthest = deliveries.iter().map(|it| it.position.advanced(1)).fold(*furthest, Position::max);
                if let Some(last) = deliveries.last().filter(|_| self.is_reader()) {
                    self.lanes.all[index].role.reached = Some(last.position.advanced(1));
                    self.push_ack((index, last.position), AckKind::Cumulative, None, None);
                }
                self.ready.extend(deliveries.into_iter().map(|delivery| (index, delivery)));
            }
            News::Event(ConsumerEvent::Rewound) => {
                // On a shared subscription only a reset does this, and may have moved it anywhere.
                if !self.takes_cumulative() {
                    self.lanes.all[index].role.spec.start = StartPosition::Earliest;
                }
                self.lanes.all[index].role.rewind.take_if(|rewind| *rewind == Rewind::Sent);
                self.forget_deliveries(index);
            }
            News::Event(ConsumerEvent::Active(is_active)) => self.lanes.all[index].role.is_active = Some(is_active),
            News::Event(ConsumerEvent::EndOfTopic) => self.lanes.all[index].role.is_at_end = true,
            News::Event(ConsumerEvent::Acknowledged { id, refused, mark }) => {
                let spec = &mut self.lanes.all[index].role.spec;
                spec.start = mark.map_or(spec.start, StartPosition::At);
                self.handle_acknowledged(index, id, refused);
            }
            News::Event(ConsumerEvent::Contested) => self.is_contested = true,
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
        self.lanes.add(Inflow::new(spec));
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
        for (end, answer) in batch.answers(lane.partition, refused) {
            if kind == AckKind::Cumulative && answer.result.is_ok() {
                self.held.forget_before(index, end);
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
            let held = self.held.first(index);
            let inflow = &mut self.lanes.all[index].role;
            let known = inflow.to_redeliver.iter().copied().chain(held).chain(inflow.reached).min();
            inflow.spec.start = known.map_or(inflow.spec.start, StartPosition::At);
        }
        self.lanes.all[index].role.acks.resend();
        if !self.is_reader() {
            self.ready.retain(|(lane, _)| *lane != index);
            self.lanes.all[index].role.pack_holdings(index, &mut self.held);
        }
        let inflow = &mut self.lanes.all[index].role;
        (inflow.permits, inflow.bytes, inflow.rewind) = (0, 0, None);
        for (_, kept) in self.ready.iter().filter(|(lane, _)| *lane == index) {
            inflow.permits += i64::from(kept.permits());
            inflow.bytes += kept.cost().cast_signed();
        }
        self.lanes.attach(index);
    }

    /// The owner will send again whatever is unacknowledged.
    fn forget_deliveries(&mut self, index: usize) {
        let first_held = self.held.first(index);
        self.held.forget_before(index, LAST_POSITION);
        let inflow = &mut self.lanes.all[index].role;
        inflow.reached = inflow.to_redeliver.drain(..).chain(first_held).chain(inflow.reached).min();
        self.ready.retain(|(lane, delivery)| {
            if *lane == index {
                inflow.spend(delivery);
            }
            *lane != index
        });
    }

    /// Deletes the subscription, unless it has other consumers and is not forced to. Close the consumer after.
    pub fn unsubscribe(&self, force: bool) -> impl Future<Output = Result<(), RoutingError>> + use<T> {
        let request = TopicRequest::DeleteSubscription {
            name: self.options.spec.subscription.clone(),
            consumers_max: if force { usize::MAX } else { 1 },
        };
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
