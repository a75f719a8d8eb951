//! A client's consumer of entries: paces deliveries, and passes on acks.

mod news;
mod returns;
mod steering;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use geminga_protocol::{BatchAcks, ChunkedId, LedgerId, MessageId, Shape, TenantName, TopicName};
use geminga_rpc::{AckError, AckKind, ConsumerCommand, ConsumerSpec, Delivery};
use geminga_sharing::{Amount, Loan};
use tokio::time::Instant;

use crate::{
    Bookmark,
    account::{Seat, Turn},
    acks::{AckAnswer, AckRefusal},
    held::{Held, Place},
    inflow::{Inflow, Rewind},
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
    /// If there are any, a reader goes on from one for each partition, and from the earliest in further ones.
    pub bookmarks: Vec<Bookmark>,
    pub pacing: Pacing,
    pub ack_timeout: Option<Duration>,
    pub nack_delay: Duration,
}

impl ConsumerOptions {
    pub fn new(spec: ConsumerSpec, pacing: Pacing) -> Self {
        Self {
            spec,
            start_partition: None,
            bookmarks: Vec::new(),
            pacing,
            ack_timeout: None,
            nack_delay: Duration::ZERO,
        }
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
    /// The client takes entries as they are stored, as official ones do.
    takes_entries: bool,
    /// What it was last given is a suspect.
    is_isolating: bool,
    /// All that it holds are chunks of this message.
    only_chunks_of: Option<ChunkedId>,
    /// For a set of topics, the lane that each ledger is in, since an id does not say.
    ledgers: BTreeMap<LedgerId, usize>,
    /// The lane that is given credit first. A consumer that takes one message and leaves must not starve the others.
    first_lane: usize,
    /// One for each tenant, and at least one. The first lends the memory.
    seats: Vec<Seat>,
    prefetch: Loan,
    /// For the first entry that is ready, and when its tenant's quota may let that pass.
    turn: Option<Turn>,
    paced_until: Option<Instant>,
}

impl<T> Consumer<T> {
    pub async fn open(router: &Router, topic: &TopicName, options: ConsumerOptions) -> Result<Self, RoutingError> {
        let seat = router.account(topic.tenant()).take_seat()?;
        Self::new(Lanes::new(router, topic, EVENTS_MAX).await?, options, vec![seat]).attached().await
    }

    /// For plain topics and partitions that exist, each with what its subscription is asked. More can be added.
    /// `tenants` are all that any of them will belong to, and must not be empty.
    pub async fn open_set(
        router: &Router,
        tenants: impl IntoIterator<Item = TenantName>,
        topics: Vec<(TopicName, ConsumerSpec)>,
        options: ConsumerOptions,
    ) -> Result<Self, RoutingError> {
        let seats = tenants.into_iter().map(|tenant| router.account(tenant).take_seat()).collect::<Result<_, _>>()?;
        let mut consumer = Self::new(Lanes::for_set(router, EVENTS_MAX), options, seats);
        topics.into_iter().for_each(|(topic, spec)| consumer.add_topic(topic, spec));
        consumer.attached().await
    }

    fn new(lanes: Lanes<Inflow<T>>, options: ConsumerOptions, seats: Vec<Seat>) -> Self {
        Self {
            lanes,
            is_open: false,
            is_contested: false,
            ready: VecDeque::new(),
            held: Held::new(options.ack_timeout, options.nack_delay),
            permits: if let Pacing::Reader(window) = options.pacing { window.into() } else { 0 },
            unanswered_acks: 0,
            answers: VecDeque::new(),
            takes_entries: false,
            is_isolating: false,
            only_chunks_of: None,
            ledgers: BTreeMap::new(),
            first_lane: rand::random::<u16>().into(),
            options,
            prefetch: seats[0].account.prefetch.lend(1),
            seats,
            turn: None,
            paced_until: None,
        }
    }

    async fn attached(mut self) -> Result<Self, RoutingError> {
        while !self.lanes.are_all_attached() {
            match self.lanes.next().await? {
                (_, News::Unreachable(error)) if self.lanes.fails_opening(&error) => return Err(error),
                (lane, news) => self.handle(lane, news),
            }
        }
        self.is_open = true;
        Ok(self)
    }

    pub fn is_reader(&self) -> bool {
        matches!(self.options.pacing, Pacing::Reader(_))
    }

    /// How many more messages the client may be sent.
    pub(crate) fn room(&self) -> u64 {
        match self.options.pacing {
            _ if self.is_isolating && self.is_occupied() => 0,
            Pacing::Window(window) => u64::from(window).saturating_sub(self.held.messages()),
            Pacing::Permits | Pacing::Reader(_) => self.permits.max(0).cast_unsigned(),
        }
    }

    /// Whether the client has something to finish, and all that it needs for that.
    fn is_occupied(&self) -> bool {
        let mut lanes = self.lanes.all.iter().enumerate();
        self.held.messages() > 0
            && !(self.takes_entries && lanes.any(|(index, lane)| lane.role.awaits_chunks(index, &self.held)))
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
        self.ready.is_empty() && !self.lanes.all.is_empty() && self.lanes.all.iter().all(|lane| lane.role.is_at_end)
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

    /// Whether any have arrived that the client has not been given.
    pub fn has_entries(&self) -> bool {
        !self.ready.is_empty()
    }

    /// For a client that takes entries as they are stored.
    pub fn next_entry(&mut self) -> Option<(MessageId, Delivery)> {
        self.takes_entries = true;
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
            let (is_suspect, is_reader) = (self.ready.front()?.1.history.is_suspect, self.is_reader());
            let may_take = self.room() > 0 && !(is_suspect && self.is_occupied());
            let (lane, delivery) = self.ready.front().filter(|_| may_take)?;
            let (inflow, bytes) =
                (&mut self.lanes.all[*lane].role, delivery.entry.as_ref().map_or(0, |it| it.bytes().len() as u64));
            self.paced_until = inflow.gate.wait(&mut self.turn, |_| Amount { messages: 0, bytes });
            let (lane, delivery) = self.ready.pop_front_if(|_| self.paced_until.is_none())?;
            inflow.passed.add(delivery.permits().into(), bytes);
            inflow.spend(&delivery);
            if !is_reader {
                inflow.note_given(lane, &delivery, &self.held, self.takes_entries);
                let is_alone = |of: &ChunkedId| self.held.entry_count() == 0 || self.only_chunks_of == Some(*of);
                (self.is_isolating, self.only_chunks_of) = (is_suspect, delivery.shape.chunk_of().filter(is_alone));
                if delivery.history.due.is_some() {
                    self.held.note_delayed((lane, delivery.position));
                }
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
            let acked = acked.unwrap_or_else(|| BatchAcks::none_of(delivery.shape.messages()));
            self.held.hold_composite(place, acked, matches!(delivery.shape, Shape::Batch(_)));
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

    pub fn withdraw_permits(&mut self) {
        self.permits = 0;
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
        let is_taken = !is_cumulative || self.takes_cumulative();
        if is_cumulative && is_taken {
            self.acknowledge_given_before(place);
            // A new owner may not know yet that it is due, and would spare it.
            if self.held.is_delayed(place) {
                self.push_ack(place, AckKind::Individual, part.clone(), None);
            }
        }
        if is_taken {
            self.note_settled(place);
            part.take_if(|part| self.held.settle(place, part, false));
        }
        if is_taken && part.is_none() && (!is_cumulative || self.held.is_delayed(place)) {
            self.held.forget(place);
        }
        self.push_ack(place, if is_cumulative { AckKind::Cumulative } else { AckKind::Individual }, part, tag);
    }

    fn acknowledge_given_before(&mut self, place @ (lane, position): Place) {
        if !self.held.contains(place) {
            return;
        }
        let inflow = &mut self.lanes.all[lane].role;
        let (delayed, undelayed) = inflow.take_given_before(position, self.held.is_delayed(place));
        if let Some(last) = undelayed.filter(|_| !inflow.awaits_chunks(lane, &self.held)) {
            self.push_ack((lane, last), AckKind::Cumulative, None, None);
        }
        for earlier in delayed {
            if self.held.contains((lane, earlier)) {
                self.acknowledge_at((lane, earlier), None, false, None);
            }
        }
    }

    fn note_settled(&mut self, (lane, position): Place) {
        let last = &mut self.lanes.all[lane].role.last_settled;
        *last = Some(position).max(*last);
    }

    /// `None` if no lane could have given out the id.
    pub(crate) fn place_of(&self, id: MessageId) -> Option<Place> {
        let lane = match (self.lanes.is_set(), self.lanes.is_partitioned()) {
            (true, _) => *self.ledgers.get(&id.position.ledger)?,
            (_, true) => id.partition? as usize,
            _ => 0,
        };
        (lane < self.lanes.all.len()).then_some((lane, id.position))
    }

    pub(crate) fn refuse(&mut self, id: MessageId, tag: Option<T>) {
        self.answers.push_back(AckAnswer { tag, result: Err(AckRefusal { id, cause: AckError::NoSuchMessage }) });
    }

    fn push_ack(&mut self, (lane, position): Place, kind: AckKind, part: Option<BatchAcks>, tag: Option<T>) {
        self.lanes.all[lane].role.acks.push(kind, position, part, tag);
        self.unanswered_acks += 1;
    }

    /// The memory for what is read ahead. It shrinks as its tenant's consumers grow in number.
    fn allowance(&self) -> usize {
        self.prefetch.stake().bytes_for_each().min(PREFETCH_BYTES_MAX)
    }

    pub(crate) fn is_slowed(&self) -> bool {
        self.turn.is_some() && !self.ready.is_empty()
    }

    fn count_passed(&mut self) {
        for Inflow { gate, passed, .. } in self.lanes.all.iter_mut().map(|lane| &mut lane.role) {
            if passed.bytes > 0 {
                gate.count(std::mem::take(passed));
            }
        }
    }

    /// Sends acks and tops up the owners' credit. Call it after commands, and after taking messages.
    pub async fn flush(&mut self) {
        self.count_passed();
        let (room, lanes) = (self.room().min(PERMITS_MAX), self.lanes.all.len().max(1));
        let permits_wanted = room.div_ceil(lanes as u64).max(room.min(LANE_PERMITS_MIN)).cast_signed();
        let bytes_wanted = (self.allowance() / lanes).max(LANE_BYTES_MIN) as i64;
        // A command that an owner does not take is made up for when the lane is reported lost.
        let (last, first) = self.lanes.all.split_at_mut(self.first_lane % lanes);
        for lane in first.iter_mut().chain(last).filter(|lane| lane.is_attached()) {
            while let Some(acknowledgement) = lane.role.acks.next_to_send() {
                lane.send(ConsumerCommand::Acknowledge(acknowledgement)).await;
            }
            if !lane.role.to_redeliver.is_empty() {
                let returned = std::mem::take(&mut lane.role.to_redeliver);
                lane.send(ConsumerCommand::Redeliver(returned)).await;
            }
            if let Some(Rewind::Wanted(returned)) =
                lane.role.rewind.as_mut().map(|it| std::mem::replace(it, Rewind::Sent))
            {
                lane.send(ConsumerCommand::Rewind(returned)).await;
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
        let deadline = self.held.deadline().into_iter().chain(self.paced_until).min();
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
            self.paced_until.take_if(|time| *time <= Instant::now());
            self.return_due(Instant::now());
        }
        Ok(())
    }

    pub async fn close(&mut self) {
        self.lanes.close().await;
    }
}

impl<T> Drop for Consumer<T> {
    fn drop(&mut self) {
        self.count_passed();
    }
}
