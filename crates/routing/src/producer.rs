//! A client's producer: routes messages to partitions, gathers them into runs and matches up the answers.

use std::{collections::VecDeque, time::Duration};

use futures_util::future::OptionFuture;
use geminga_protocol::{CheckedEntry, HashingScheme, MessageId, Policies, Position, TopicName, proto::MessageMetadata};
use geminga_rpc::{
    DetachReason, OwnerError, ProducerCommand, ProducerEvent, ProducerSpec, PublishError, is_replicator_name,
};
use geminga_sharing::{Loan, Place, Room};
use tokio::time::Instant;

use crate::{
    account::Seat,
    lanes::{Lanes, News},
    outflow::{Batch, Outflow},
    router::{Router, RoutingError},
};

const RUN_BYTES_MAX: usize = 256 << 10;
const UNANSWERED_BYTES_MAX: usize = 8 << 20;
const BYTES_PER_TAG: usize = 48;
const UNANSWERED_MESSAGES_MAX: usize = 16_384;
/// An owner forgets after ten minutes what it stored, and would store it again.
const RESEND_TIME_MAX: Duration = Duration::from_mins(8);
/// Each message is answered by at most one event. Past the limit on messages, one more frame's runs and last words must fit.
const EVENTS_MAX: usize = 2 * UNANSWERED_MESSAGES_MAX;

/// Where messages with no key go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RoutingMode {
    /// All to one partition, chosen at random.
    SinglePartition,
    RoundRobin,
}

/// When a message is left out for not raising the last sequence id that is stored under the producer's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deduplication {
    /// For a name that no client will use again.
    Never,
    ByPolicy,
    Always,
    /// For a replicator, whose entries count by their offsets at their source.
    BySource,
}

#[derive(Debug, Clone)]
pub struct ProducerOptions {
    pub spec: ProducerSpec,
    pub routing: RoutingMode,
    pub hashing: HashingScheme,
    pub send_timeout: Option<Duration>,
    pub deduplication: Deduplication,
}

impl ProducerOptions {
    pub fn new(spec: ProducerSpec) -> Self {
        Self {
            spec,
            routing: RoutingMode::SinglePartition,
            hashing: HashingScheme::default(),
            send_timeout: None,
            deduplication: Deduplication::Never,
        }
    }
}

/// The answer to consecutive messages of one partition. `T` is what the caller tagged each with.
#[derive(Debug)]
pub struct Receipt<T> {
    pub tags: Vec<T>,
    /// The id of the first. The others follow it.
    pub outcome: Result<MessageId, PublishError>,
}

/// Push messages, then flush. Every message gets one receipt, in order within its partition.
pub struct Producer<T> {
    lanes: Lanes<Outflow<T>>,
    options: ProducerOptions,
    /// The partition of the next message with no key.
    turn: usize,
    seat: Seat,
    window: Place,
    unanswered: Unanswered,
    /// When the tenant's quota may let more pass, or room in its window must be given up.
    paced_until: Option<Instant>,
    receipts: VecDeque<Receipt<T>>,
    timeout_check: Option<Instant>,
    /// Whether any lane does, and the version of the policies and the count of lanes for which that is known.
    deduplicates: (bool, Option<(i64, usize)>),
    /// A send has failed while it deduplicates, so it must send no later one.
    is_broken: bool,
}

/// What the gateway holds for owners on a producer's behalf.
struct Unanswered {
    loan: Loan,
    messages: usize,
    bytes: usize,
}

impl Unanswered {
    fn add<T>(&mut self, batch: &Batch<T>) {
        self.messages += batch.run.count() as usize;
        self.bytes += batch.run.size();
        self.loan.set(self.bytes + self.messages * BYTES_PER_TAG);
    }

    fn remove<T>(&mut self, batch: &Batch<T>) {
        self.messages -= batch.run.count() as usize;
        self.bytes -= batch.run.size();
        self.loan.set(self.bytes + self.messages * BYTES_PER_TAG);
    }
}

impl<T> Producer<T> {
    pub async fn open(router: &Router, topic: &TopicName, options: ProducerOptions) -> Result<Self, RoutingError> {
        if is_replicator_name(&options.spec.name) && options.deduplication != Deduplication::BySource {
            return Err(OwnerError::NotAllowed("producer names that begin so are kept for replication".into()).into());
        }
        let seat = router.account(topic.tenant()).take_seat()?;
        if let Some(refusal) = seat.account.storage_refusal().filter(|_| topic.is_persistent()) {
            return Err(refusal.into());
        }
        let mut producer = Self {
            lanes: Lanes::new(router, topic, EVENTS_MAX).await?,
            options,
            turn: 0,
            unanswered: Unanswered { loan: seat.account.unanswered.lend(0), messages: 0, bytes: 0 },
            window: Place::new(seat.account.window.clone()),
            seat,
            paced_until: None,
            receipts: VecDeque::new(),
            timeout_check: None,
            deduplicates: (false, None),
            is_broken: false,
        };
        while !producer.lanes.are_all_attached()
            || producer.lanes.all.iter().any(|it| !it.role.may_send && !it.role.is_queued)
        {
            match producer.lanes.next().await? {
                (_, News::Unreachable(error)) if producer.lanes.fails_opening(&error) => return Err(error),
                (lane, news) => producer.handle(lane, news),
            }
        }
        producer.follow_policy();
        producer.turn = rand::random_range(0..producer.lanes.all.len());
        Ok(producer)
    }

    fn follow_policy(&mut self) {
        let (wish, view) = (self.options.deduplication, self.lanes.router.owners().map().view());
        let known_for = Some((view.version, self.lanes.all.len()));
        if self.deduplicates.1 != known_for {
            for lane in &mut self.lanes.all {
                let is_policy =
                    lane.topic.is_persistent() && view.policy_of(&lane.topic, &Policies::DEDUPLICATION) == Some(true);
                lane.role.deduplicates = matches!(wish, Deduplication::Always | Deduplication::BySource)
                    || wish == Deduplication::ByPolicy && is_policy;
                lane.role.is_paused = view.pause_of(&lane.topic).writes;
            }
            self.deduplicates = (self.lanes.all.iter().any(|lane| lane.role.deduplicates), known_for);
        }
    }

    /// The highest that deduplication knew to be stored under its name when it attached.
    pub fn last_sequence_id(&self) -> Option<u64> {
        self.lanes.all.iter().filter_map(|lane| lane.last_greeting?.last_sequence_id).max()
    }

    /// The message that was stored under its name when it attached, for a name that is used once.
    pub fn last_id(&self) -> Option<MessageId> {
        self.lanes.all.iter().find_map(|lane| Some(MessageId::new(lane.last_greeting?.last_position?, lane.partition)))
    }

    /// Whether it still waits for other producers to leave.
    pub fn is_queued(&self) -> bool {
        self.lanes.all.iter().any(|lane| lane.role.is_queued)
    }

    /// Whether it waits for a backlog to shrink.
    pub fn is_held(&self) -> bool {
        self.lanes.all.iter().any(|lane| lane.role.is_held)
    }

    /// Under which it has a plain topic for itself.
    pub fn epoch(&self) -> Option<u64> {
        self.lanes.all.first()?.role.spec.epoch
    }

    /// Whether it waits for a rate: its topic's, or its tenant's.
    pub fn is_slowed(&self) -> bool {
        self.lanes.all.iter().any(|lane| lane.role.is_slowed())
    }

    /// How many more bytes to take from the client. One with nothing unanswered may always send a message, so that
    /// none waits for another.
    pub fn room(&self) -> usize {
        let Unanswered { loan, messages, bytes } = &self.unanswered;
        let own = if *messages < UNANSWERED_MESSAGES_MAX { UNANSWERED_BYTES_MAX.saturating_sub(*bytes) } else { 0 };
        own.min(loan.stake().room()).max((*messages == 0).into())
    }

    pub fn has_room(&self) -> bool {
        self.room() > 0
    }

    pub fn is_idle(&self) -> bool {
        self.unanswered.messages == 0 && self.receipts.is_empty()
    }

    /// Chooses a lane for [`Self::push`]. Each partition deduplicates on its own, so a repeat must get the same. A
    /// message that may go anywhere avoids those that are paused.
    pub fn route(
        &mut self,
        key: Option<&str>,
        partition: Option<u32>,
        sequence_id: u64,
    ) -> Result<usize, PublishError> {
        while self.lanes.wants_more() {
            self.handle(self.lanes.all.len(), News::Wanted);
        }
        let count = self.lanes.all.len();
        match (partition, key) {
            (Some(index), _) if self.lanes.is_partitioned() && (index as usize) < count => Ok(index as usize),
            (Some(index), _) if self.lanes.is_partitioned() => {
                Err(PublishError::NotStored(format!("there is no partition {index}; the last is {}", count - 1)))
            }
            (Some(index), _) if self.lanes.all[0].partition != Some(index) => {
                Err(PublishError::NotStored(format!("there is no partition {index}; the topic is not partitioned")))
            }
            _ if count == 1 => Ok(0),
            (_, Some(key)) => Ok(self.options.hashing.hash(key) as usize % count),
            (_, None) if self.deduplicates.0 => Ok(match self.options.routing {
                RoutingMode::SinglePartition => HashingScheme::Murmur3.hash(&self.options.spec.name) as usize % count,
                RoutingMode::RoundRobin => (sequence_id % count as u64) as usize,
            }),
            (_, None) => {
                let first = self.turn + usize::from(self.options.routing == RoutingMode::RoundRobin);
                let open = (first..first + count).find(|index| !self.lanes.all[index % count].role.is_paused);
                self.turn = open.unwrap_or(first) % count;
                Ok(self.turn)
            }
        }
    }

    pub fn push(&mut self, lane: usize, metadata: &MessageMetadata, payload: &[u8], tag: T) {
        self.lanes.all[lane].role.builder.push(metadata, payload);
        self.tag_last(lane, tag);
    }

    /// Pushes an entry as a client made it.
    pub fn push_entry(&mut self, lane: usize, entry: &CheckedEntry<'_>, tag: T) {
        self.lanes.all[lane].role.builder.push_checked(entry);
        self.tag_last(lane, tag);
    }

    fn tag_last(&mut self, lane: usize, tag: T) {
        let outflow = &mut self.lanes.all[lane].role;
        outflow.tags.push(tag);
        if outflow.builder.size() >= RUN_BYTES_MAX {
            self.cut_run(lane);
        }
    }

    fn cut_run(&mut self, lane: usize) {
        let outflow = &mut self.lanes.all[lane].role;
        let Some(run) = outflow.builder.take() else { return };
        let tags = std::mem::take(&mut outflow.tags);
        let number = outflow.next_number;
        outflow.next_number += u64::from(run.count());
        let batch = Batch {
            tags,
            number,
            run,
            since: Instant::now(),
            has_passed: false,
            room: Room::default(),
            is_resent: false,
        };
        self.timeout_check = self.timeout_check.or(self.options.send_timeout.map(|timeout| batch.since + timeout));
        self.unanswered.add(&batch);
        outflow.batches.push_back(batch);
    }

    /// Sends what has been pushed, on the lanes that are attached. Call it after each [`Self::wait`] too.
    pub async fn flush(&mut self) {
        self.follow_policy();
        self.paced_until = None;
        for index in 0..self.lanes.all.len() {
            self.cut_run(index);
            while let Some(send) = self.next_send(index)
                && self.lanes.all[index].send(send).await
            {
                self.lanes.all[index].role.sent += 1;
            }
            self.paced_until = self.paced_until.into_iter().chain(self.lanes.all[index].role.give_up_old_rooms()).min();
        }
        self.window.give_up_unused();
    }

    fn next_send(&mut self, index: usize) -> Option<ProducerCommand> {
        let (lane, account) = (&mut self.lanes.all[index], &self.seat.account);
        let may_send = lane.role.may_send && lane.is_attached() && !self.is_broken;
        if !lane.role.batches.get(lane.role.sent).filter(|_| may_send)?.has_passed {
            if let Some(refusal) = account.storage_refusal().filter(|_| lane.topic.is_persistent()) {
                // Receipts keep their order.
                let is_next = lane.role.sent == 0;
                self.fail_unsent(index, &PublishError::Limit(refusal), |_| is_next);
                return None;
            }
            if let Some(until) = lane.role.pass(&account.publishing) {
                self.paced_until = self.paced_until.into_iter().chain([until]).min();
                return None;
            }
        }
        let bytes = lane.role.batches[lane.role.sent].run.size();
        lane.role.take_room(self.window.take(|| bytes)?);
        let Outflow { batches, sent, deduplicates, .. } = &lane.role;
        let (Batch { number, run, .. }, oldest_unanswered) = (&batches[*sent], batches[0].number);
        Some(ProducerCommand::Send { first: *number, oldest_unanswered, run: run.clone(), deduplicates: *deduplicates })
    }

    pub fn next_receipt(&mut self) -> Option<Receipt<T>> {
        self.receipts.pop_front()
    }

    /// Returns when there may be receipts, or more to flush. After an error, all have their receipts. Cancel safe.
    pub async fn wait(&mut self) -> Result<(), RoutingError> {
        let result = self.take_news().await;
        if let Err(error) = &result {
            for lane in 0..self.lanes.all.len() {
                self.take_back(lane);
                self.fail_unsent(lane, &PublishError::NotStored(error.to_string()), |_| true);
            }
        }
        result
    }

    /// Sends all that has been pushed, and waits until it is stored. Answers with the id in the last receipt.
    pub async fn settle(&mut self) -> Result<Option<MessageId>, RoutingError> {
        let (mut last, mut waited) = (None, Ok(()));
        loop {
            while let Some(receipt) = self.next_receipt() {
                last = Some(receipt.outcome?);
            }
            waited?;
            self.flush().await;
            if self.is_idle() {
                return Ok(last);
            }
            waited = self.wait().await;
        }
    }

    async fn take_news(&mut self) -> Result<(), RoutingError> {
        let (deadline, has_news) =
            (self.timeout_check.into_iter().chain(self.paced_until).min(), self.is_broken || !self.receipts.is_empty());
        let first = tokio::select! {
            biased;
            () = std::future::ready(()), if has_news => None,
            news = self.lanes.next() => Some(news),
            () = std::future::poll_fn(|context| self.window.poll_granted(context)) => None,
            Some(()) = OptionFuture::from(deadline.map(tokio::time::sleep_until)) => None,
        };
        let mut next = first.transpose()?;
        while let Some((lane, news)) = next {
            self.handle(lane, news);
            next = self.lanes.try_next()?;
        }
        self.time_out();
        if self.is_broken { Err(RoutingError::Ended(DetachReason::SendFailed)) } else { Ok(()) }
    }

    fn handle(&mut self, index: usize, news: News<Outflow<T>>) {
        match news {
            News::Wanted => self.lanes.add(Outflow::new(self.options.spec.clone())),
            News::Attached(_) => {
                let outflow = &mut self.lanes.all[index].role;
                (outflow.obstacle, outflow.is_held, outflow.spec.is_returning) = (None, false, true);
                let start = outflow.clock_start(Instant::now());
                let age = |batch: &Batch<T>| start.map_or(batch.since, |it| it.max(batch.since)).elapsed();
                let is_stale = |batch: &Batch<T>| batch.is_resent && age(batch) > RESEND_TIME_MAX;
                self.fail_unsent(
                    index,
                    &PublishError::NotStored("the topic had no owner for too long".into()),
                    is_stale,
                );
            }
            News::Event(ProducerEvent::Stored { first, count }) => self.answer_sent(index, count, Ok(first)),
            News::Event(ProducerEvent::Failed { error, count }) => self.answer_sent(index, count, Err(error)),
            News::Event(ProducerEvent::Slowed(is_slowed)) => self.lanes.all[index].role.note_slowed(is_slowed),
            News::Event(ProducerEvent::Queued) => self.lanes.all[index].role.is_queued = true,
            News::Event(ProducerEvent::Held(reason)) => {
                let outflow = &mut self.lanes.all[index].role;
                (outflow.sent, outflow.may_send, outflow.is_held, outflow.obstacle) = (0, false, true, Some(reason));
            }
            News::Event(ProducerEvent::Granted { epoch }) => {
                let outflow = &mut self.lanes.all[index].role;
                (outflow.may_send, outflow.is_queued, outflow.spec.epoch) = (true, false, Some(epoch));
            }
            News::Lost => {
                self.take_back(index);
                self.lanes.attach(index);
            }
            News::Gone => {}
            News::Unreachable(error) => {
                let (outflow, is_held) =
                    (&mut self.lanes.all[index].role, matches!(error, RoutingError::Owner(OwnerError::Held(_))));
                (outflow.obstacle, outflow.is_held) = (Some(error.to_string()), is_held);
            }
        }
    }

    fn answer_sent(&mut self, index: usize, count: u32, outcome: Result<Position, PublishError>) {
        let lane = &mut self.lanes.all[index];
        let Some(oldest) = lane.role.batches.front_mut().filter(|_| lane.role.sent > 0) else { return };
        let answered = oldest.split_off_front(count);
        if let Some(mut whole) = lane.role.batches.pop_front_if(|batch| batch.run.count() == 0) {
            lane.role.sent -= 1;
            whole.room.note_answer();
        }
        let outcome = outcome.map(|first| MessageId::new(first, lane.partition));
        self.answer(answered, outcome);
    }

    fn answer(&mut self, batch: Batch<T>, outcome: Result<MessageId, PublishError>) {
        self.unanswered.remove(&batch);
        self.is_broken |= outcome.is_err() && self.deduplicates.0;
        let outcome = outcome.map_err(|error| match error {
            PublishError::NotStored(cause) if batch.is_resent => PublishError::PossiblyStored(cause),
            error => error,
        });
        self.receipts.push_back(Receipt { tags: batch.tags, outcome });
    }

    /// The attachment will answer no more. What it was sent is sent again, unless its client has had an answer.
    fn take_back(&mut self, lane: usize) {
        let outflow = &mut self.lanes.all[lane].role;
        outflow.batches.iter_mut().take(std::mem::take(&mut outflow.sent)).for_each(|batch| batch.is_resent = true);
        outflow.note_detached();
        self.fail_unsent(lane, &PublishError::NotStored(String::new()), |batch| batch.tags.is_empty());
    }

    /// Fails the oldest batches that the present attachment has not been sent, for as long as they are chosen.
    fn fail_unsent(&mut self, lane: usize, error: &PublishError, is_chosen: impl Fn(&Batch<T>) -> bool) {
        loop {
            let Outflow { batches, sent, .. } = &mut self.lanes.all[lane].role;
            let Some(batch) = batches.get(*sent).is_some_and(&is_chosen).then(|| batches.remove(*sent)).flatten()
            else {
                return;
            };
            self.answer(batch, Err(error.clone()));
        }
    }

    /// What the owner still has stays accounted for until it answers, so a stalled owner is sent no more.
    fn time_out(&mut self) {
        let Some(timeout) = self.options.send_timeout else { return };
        let now = Instant::now();
        if self.timeout_check.is_none_or(|check| now < check) {
            return;
        }
        self.timeout_check = None;
        for index in 0..self.lanes.all.len() {
            let start = self.lanes.all[index].role.clock_start(now);
            let deadline = |batch: &Batch<T>| start.map_or(batch.since, |it| it.max(batch.since)) + timeout;
            let is_late = |batch: &Batch<T>| deadline(batch) <= now;
            let Outflow { batches, sent, obstacle, .. } = &mut self.lanes.all[index].role;
            let obstacle = obstacle.as_ref().map(|obstacle| format!(": {obstacle}")).unwrap_or_default();
            let cause = format!("no answer within the send timeout of {} ms{obstacle}", timeout.as_millis());
            for batch in batches.iter_mut().take(*sent).take_while(|batch| is_late(batch)) {
                self.is_broken |= self.deduplicates.0;
                let outcome = Err(PublishError::PossiblyStored(cause.clone()));
                self.receipts.push_back(Receipt { tags: std::mem::take(&mut batch.tags), outcome });
            }
            let next = batches.iter().map(deadline).find(|deadline| *deadline > now);
            self.timeout_check = self.timeout_check.into_iter().chain(next).min();
            self.fail_unsent(index, &PublishError::NotStored(cause), is_late);
        }
    }

    /// What is still unanswered may or may not be stored.
    pub async fn close(mut self) {
        self.lanes.close().await;
    }
}
