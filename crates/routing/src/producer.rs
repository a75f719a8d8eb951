//! A client's producer: routes messages to partitions, gathers them into runs and matches up the answers.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use geminga_protocol::{EntryRun, EntryRunBuilder, HashingScheme, MessageId, TopicName, proto::MessageMetadata};
use geminga_rpc::{Attachment, EventSink, OwnerError, ProducerCommand, ProducerEvent, ProducerSpec, PublishError};
use tokio::time::Instant;

use crate::{
    lanes::{Lanes, News, Role},
    router::{Router, RoutingError},
};

const RUN_BYTES_MAX: usize = 256 << 10;
const UNANSWERED_BYTES_MAX: usize = 8 << 20;
const UNANSWERED_MESSAGES_MAX: usize = 16_384;
/// Each run is answered by one event. Past the limit on messages, one more frame's runs and last words must fit.
const EVENTS_MAX: usize = 2 * UNANSWERED_MESSAGES_MAX;

/// Where messages with no key go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RoutingMode {
    /// All to one partition, chosen at random.
    SinglePartition,
    RoundRobin,
}

#[derive(Debug, Clone)]
pub struct ProducerOptions {
    pub spec: ProducerSpec,
    pub routing: RoutingMode,
    pub hashing: HashingScheme,
    pub send_timeout: Option<Duration>,
}

/// The answer to consecutive messages of one partition. `T` is what the caller tagged each with.
#[derive(Debug)]
pub struct Receipt<T> {
    pub tags: Vec<T>,
    /// The id of the first. The others follow it.
    pub outcome: Result<MessageId, PublishError>,
}

struct Batch<T> {
    /// Empty once it has been answered as timed out.
    tags: Vec<T>,
    count: usize,
    bytes: usize,
    since: Instant,
}

struct Outflow<T> {
    spec: Arc<ProducerSpec>,
    builder: EntryRunBuilder,
    tags: Vec<T>,
    unsent: VecDeque<(Batch<T>, EntryRun)>,
    sent: VecDeque<Batch<T>>,
}

impl<T> Role for Outflow<T> {
    type Command = ProducerCommand;
    type Event = ProducerEvent;
    type Greeting = ();

    fn attach(
        &self,
        router: &Router,
        topic: TopicName,
        events: EventSink<ProducerEvent>,
    ) -> BoxFuture<'static, Result<(Attachment<ProducerCommand>, ()), OwnerError>> {
        let (owner, spec) = (router.shared.owner.clone(), ProducerSpec::clone(&self.spec));
        async move { Ok((owner.attach_producer(&topic, spec, events).await?, ())) }.boxed()
    }
}

/// Push messages, then flush. Every message gets one receipt, in order within its partition.
pub struct Producer<T> {
    lanes: Lanes<Outflow<T>>,
    spec: Arc<ProducerSpec>,
    options: ProducerOptions,
    /// The partition of the next message with no key.
    turn: usize,
    unanswered: Unanswered,
    receipts: VecDeque<Receipt<T>>,
    timeout_check: Option<Instant>,
}

/// A producer's share of what the gateway holds for owners.
struct Unanswered {
    router: Router,
    messages: usize,
    bytes: usize,
}

impl Unanswered {
    fn add<T>(&mut self, batch: &Batch<T>) {
        self.messages += batch.count;
        self.bytes += batch.bytes;
        self.router.shared.unanswered_bytes.fetch_add(batch.bytes, Relaxed);
    }

    fn remove<T>(&mut self, batch: &Batch<T>) {
        self.messages -= batch.count;
        self.bytes -= batch.bytes;
        self.router.shared.unanswered_bytes.fetch_sub(batch.bytes, Relaxed);
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        self.router.shared.unanswered_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

impl<T> Producer<T> {
    pub async fn open(router: &Router, topic: &TopicName, options: ProducerOptions) -> Result<Self, RoutingError> {
        let mut producer = Self {
            lanes: Lanes::new(router, topic, EVENTS_MAX).await?,
            spec: Arc::new(options.spec.clone()),
            options,
            turn: 0,
            unanswered: Unanswered { router: router.clone(), messages: 0, bytes: 0 },
            receipts: VecDeque::new(),
            timeout_check: None,
        };
        while !producer.lanes.are_all_attached() {
            match producer.lanes.next().await? {
                (_, News::Unreachable(error)) => return Err(error),
                (lane, news) => producer.handle(lane, news),
            }
        }
        producer.turn = rand::random_range(0..producer.lanes.all.len());
        Ok(producer)
    }

    /// Whether to take more from the client. One with nothing unanswered always may, so none waits for another.
    pub fn has_room(&self) -> bool {
        let Unanswered { router, messages, bytes } = &self.unanswered;
        *messages == 0
            || *messages < UNANSWERED_MESSAGES_MAX
                && *bytes < UNANSWERED_BYTES_MAX
                && router.shared.unanswered_bytes.load(Relaxed) < router.shared.config.publish_bytes
    }

    pub fn is_idle(&self) -> bool {
        self.unanswered.messages == 0 && self.receipts.is_empty()
    }

    /// Chooses a lane for [`Self::push`].
    pub fn route(&mut self, key: Option<&str>, partition: Option<u32>) -> Result<usize, PublishError> {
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
            (_, None) if self.options.routing == RoutingMode::SinglePartition => Ok(self.turn),
            (_, None) => {
                self.turn = (self.turn + 1) % count;
                Ok(self.turn)
            }
        }
    }

    pub fn push(&mut self, lane: usize, metadata: &MessageMetadata, payload: &[u8], tag: T) {
        let outflow = &mut self.lanes.all[lane].role;
        outflow.builder.push(metadata, payload);
        outflow.tags.push(tag);
        if outflow.builder.size() >= RUN_BYTES_MAX {
            self.cut_run(lane);
        }
    }

    fn cut_run(&mut self, lane: usize) {
        let outflow = &mut self.lanes.all[lane].role;
        let Some(run) = outflow.builder.take() else { return };
        let tags = std::mem::take(&mut outflow.tags);
        let batch = Batch { count: tags.len(), tags, bytes: run.size(), since: Instant::now() };
        self.timeout_check = self.timeout_check.or(self.options.send_timeout.map(|timeout| batch.since + timeout));
        self.unanswered.add(&batch);
        outflow.unsent.push_back((batch, run));
    }

    /// Sends what has been pushed, on the lanes that are attached. Call it after each [`Self::wait`] too.
    pub async fn flush(&mut self) {
        for index in 0..self.lanes.all.len() {
            self.cut_run(index);
            let lane = &mut self.lanes.all[index];
            while let Some(run) = lane.role.unsent.front().map(|(_, run)| run.clone())
                && lane.send(ProducerCommand::Send(run)).await
            {
                lane.role.sent.extend(lane.role.unsent.pop_front().map(|(batch, _)| batch));
            }
        }
    }

    pub fn next_receipt(&mut self) -> Option<Receipt<T>> {
        self.receipts.pop_front()
    }

    /// Returns when there may be receipts, or more to flush. After an error, all have their receipts. Cancel safe.
    pub async fn wait(&mut self) -> Result<(), RoutingError> {
        let result = self.take_news().await;
        if let Err(error) = &result {
            for lane in 0..self.lanes.all.len() {
                self.fail_sent(lane, &error.to_string());
                self.fail_unsent(lane, &error.to_string());
            }
        }
        result
    }

    async fn take_news(&mut self) -> Result<(), RoutingError> {
        let first = match self.timeout_check {
            Some(deadline) => tokio::time::timeout_at(deadline, self.lanes.next()).await.ok(),
            None => Some(self.lanes.next().await),
        };
        let mut next = first.transpose()?;
        while let Some((lane, news)) = next {
            self.handle(lane, news);
            next = self.lanes.try_next()?;
        }
        self.time_out();
        Ok(())
    }

    fn handle(&mut self, index: usize, news: News<Outflow<T>>) {
        match news {
            News::Wanted => {
                let (builder, tags, unsent, sent) = Default::default();
                self.lanes.add(Outflow { spec: self.spec.clone(), builder, tags, unsent, sent });
            }
            News::Attached(()) => {}
            News::Event(event) => {
                let lane = &mut self.lanes.all[index];
                let outcome = match event {
                    ProducerEvent::Stored { first } => Ok(MessageId::new(first, lane.partition)),
                    ProducerEvent::Failed(error) => Err(error),
                };
                if let Some(batch) = lane.role.sent.pop_front() {
                    self.answer(batch, outcome);
                }
            }
            News::Lost => {
                self.fail_sent(index, "the topic's owner went away");
                self.lanes.attach(index);
            }
            News::Unreachable(error) => self.fail_unsent(index, &error.to_string()),
        }
    }

    fn answer(&mut self, batch: Batch<T>, outcome: Result<MessageId, PublishError>) {
        self.unanswered.remove(&batch);
        self.receipts.push_back(Receipt { tags: batch.tags, outcome });
    }

    fn fail_sent(&mut self, lane: usize, cause: &str) {
        while let Some(batch) = self.lanes.all[lane].role.sent.pop_front() {
            self.answer(batch, Err(PublishError::PossiblyStored(cause.into())));
        }
    }

    fn fail_unsent(&mut self, lane: usize, cause: &str) {
        while let Some((batch, _)) = self.lanes.all[lane].role.unsent.pop_front() {
            self.answer(batch, Err(PublishError::NotStored(cause.into())));
        }
    }

    /// What the owner still has stays accounted for until it answers, so a stalled owner is sent no more.
    fn time_out(&mut self) {
        let Some(timeout) = self.options.send_timeout else { return };
        let now = Instant::now();
        if self.timeout_check.is_none_or(|check| now < check) {
            return;
        }
        let cause = format!("no answer within the send timeout of {} ms", timeout.as_millis());
        let is_late = |batch: &Batch<T>| batch.since + timeout <= now;
        for index in 0..self.lanes.all.len() {
            for batch in self.lanes.all[index].role.sent.iter_mut().take_while(|batch| is_late(batch)) {
                let outcome = Err(PublishError::PossiblyStored(cause.clone()));
                self.receipts.push_back(Receipt { tags: std::mem::take(&mut batch.tags), outcome });
            }
            while let Some((batch, _)) = self.lanes.all[index].role.unsent.pop_front_if(|(batch, _)| is_late(batch)) {
                self.answer(batch, Err(PublishError::NotStored(cause.clone())));
            }
        }
        let oldest = |outflow: &Outflow<T>| {
            let mut batches = outflow.sent.iter().chain(outflow.unsent.iter().map(|(batch, _)| batch));
            batches.find(|batch| !is_late(batch)).map(|batch| batch.since + timeout)
        };
        self.timeout_check = self.lanes.all.iter().filter_map(|lane| oldest(&lane.role)).min();
    }

    /// What is still unanswered may or may not be stored.
    pub async fn close(mut self) {
        self.lanes.close().await;
    }
}
