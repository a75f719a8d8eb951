//! The task that owns one topic. Each turn takes in whatever is ready, then acts on all of it at once.

mod broadcasts;
mod closing;
mod compacted_reads;
mod compacting;
mod consuming;
mod dead_letters;
mod delaying;
mod door;
mod expiring;
mod gathering;
mod keeping;
mod ledgers;
mod limits;
mod loading;
mod offloading;
mod publishing;
mod quotas;
mod rates;
mod reading;
mod replicating;
mod requests;
mod reviews;
mod saving;
mod shipping;
mod stats;
mod subscribing;
mod surveying;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use geminga_cluster::ClusterMap;
use geminga_ledger::LedgerClient;
use geminga_protocol::{
    Latencies, MemberId, Pause, Policies, Position, QuotaAction, SubscriptionName, Timestamp, TopicName, limit,
};
use geminga_replication::Peers;
use geminga_routing::Router;
use geminga_rpc::{Greeting, OwnerError, PublishError, TopicRequest};
use geminga_tier::Tier;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, mpsc},
    time::Instant,
};

pub(crate) use self::compacted_reads::read_segment;
use self::{
    closing::Closing,
    compacting::Compactor,
    dead_letters::Errand,
    delaying::Runs,
    door::Door,
    gathering::Gathering,
    keeping::Chore,
    limits::Subscribers,
    offloading::Offloader,
    publishing::Producers,
    quotas::Quota,
    rates::Paces,
    reading::Reads,
    replicating::Replication,
    reviews::Reviews,
    saving::{UnsavedAcks, Waiter},
};
use crate::{
    AttachmentId, Offset, OwnerConfig, PeerFigures, TopicFigures,
    aging::Aging,
    appender::Appender,
    committer::Committer,
    delays::Delays,
    inbox::{Call, Message, answer},
    ledger_list::LedgerList,
    meter::Meter,
    reader::Reader,
    replication::refuse_internal,
    share::{Share, Shares},
    state::Saver,
    subscription::Subscriptions,
};

/// Dispatch gets its turn after this many messages, however many producers are sending.
const MESSAGES_PER_TURN: usize = 256;
const READERS_RETURN_TIME: Duration = Duration::from_secs(3);
const TIDY_INTERVAL_BUSY: Duration = Duration::from_millis(500);
const TIDY_INTERVAL_QUIET: Duration = Duration::from_secs(10);

/// What all topics of an owner share.
pub(crate) struct Services {
    pub(crate) id: MemberId,
    pub(crate) map: ClusterMap,
    pub(crate) ledgers: LedgerClient,
    pub(crate) reader: Reader,
    pub(crate) shares: Shares,
    pub(crate) tier: Arc<Tier>,
    pub(crate) loads: Semaphore,
    pub(crate) uploads: Semaphore,
    pub(crate) compactions: Semaphore,
    pub(crate) router: Mutex<Weak<Router>>,
    pub(crate) peers: Peers,
    pub(crate) write_times: Mutex<Latencies>,
    pub(crate) write_failures: AtomicU64,
    pub(crate) config: OwnerConfig,
}

/// What a topic's task and its owner both reach.
pub(crate) struct Vitals {
    /// All that the topic has taken in and sent out since it was loaded.
    pub(crate) work: AtomicU64,
    /// In its open ledger of messages.
    pub(crate) open_bytes: AtomicU64,
    /// When it was last used, while it could be unloaded with no harm.
    pub(crate) idle_since: Mutex<Option<Instant>>,
    pub(crate) figures: Mutex<TopicFigures>,
    pub(crate) peers: Mutex<Vec<(String, PeerFigures)>>,
    pub(crate) share: Arc<Share>,
    /// Replaced only by other ones.
    pub(crate) policies: Mutex<Arc<Policies>>,
}

/// Borrows no more of a topic than it must, so that a subscription can be changed meanwhile.
macro_rules! log {
    ($topic:ident) => {
        crate::subscription::Log {
            end: $topic.list.end(),
            delays: &$topic.delays,
            is_persistent: $topic.is_persistent,
            time: $topic.time,
        }
    };
}
use log;

pub(crate) fn unavailable(cause: impl ToString) -> OwnerError {
    OwnerError::Unavailable(cause.to_string())
}

struct Topic {
    name: TopicName,
    is_persistent: bool,
    created: Timestamp,
    services: Arc<Services>,
    inbox: mpsc::Receiver<Message>,
    list: LedgerList,
    appender: Appender,
    committer: Committer,
    saver: Saver<Waiter>,
    producers: Producers,
    door: Door,
    subscriptions: Subscriptions,
    consumers: HashMap<AttachmentId, SubscriptionName>,
    gatherings: BTreeMap<SubscriptionName, Gathering>,
    acks: UnsavedAcks,
    /// The subscriptions that may have something to send.
    stirred: BTreeSet<SubscriptionName>,
    reads: Reads,
    delays: Delays,
    runs: Runs,
    compactor: Compactor,
    offloader: Offloader,
    /// By [`expiring::Limit`].
    agings: [Option<Box<Aging>>; 2],
    quota: Quota,
    paces: Option<Box<Paces>>,
    replication: Option<Box<Replication>>,
    /// A subscription has come or gone, or has other properties.
    is_replication_stale: bool,
    subscribers: Subscribers,
    reviews: Reviews,
    /// Bounded by their callers' patience.
    chores: Vec<Chore>,
    /// No subscription has a rest that ends sooner.
    next_alarm: Option<Timestamp>,
    /// At most one for each subscription.
    errands: FuturesUnordered<BoxFuture<'static, Errand>>,
    fence_check: Option<BoxFuture<'static, bool>>,
    end_at_load: Offset,
    published: Meter,
    delivered: Meter,
    dropped: Meter,
    vitals: Arc<Vitals>,
    policies: Arc<Policies>,
    /// Both are read once a turn.
    now: Instant,
    time: Timestamp,
    last_used: Option<Instant>,
    next_tidy: Instant,
    unplaced_since: Option<Instant>,
    /// Until then nothing is deleted, since readers may be on their way back, and no cursor here speaks for them.
    readers_due_by: Instant,
    closing: Option<Closing>,
    /// Why the topic is no longer this owner's.
    lost: Option<String>,
}

pub(crate) async fn run(name: TopicName, services: Arc<Services>, inbox: mpsc::Receiver<Message>, vitals: Arc<Vitals>) {
    // Boxed, so that a topic does not keep the memory of these two steps while it serves.
    if let Some(mut topic) = Box::pin(loading::load(name, services, inbox, vitals)).await {
        topic.serve().await;
        Box::pin(topic.close()).await;
    }
}

impl Topic {
    async fn serve(&mut self) {
        let mut alarm = pin!(tokio::time::sleep_until(self.now));
        let mut messages = Vec::new();
        self.apply_policies();
        self.expire_known();
        self.compact_if_due();
        while !self.is_ready_to_close() {
            let gathering = self.gatherings.values().next().filter(|_| self.closing.is_none()).map(|it| it.deadline);
            let by_clock =
                self.delays.next_alarm().into_iter().chain(self.next_alarm).min().filter(|_| self.closing.is_none());
            let deadline = self
                .saver
                .deadline()
                .into_iter()
                .chain(gathering)
                .chain(by_clock.map(|time| self.now + time.since(self.time).min(TIDY_INTERVAL_QUIET)))
                .chain(self.door.holder_due_by)
                .chain(self.peers().filter_map(|(_, peer)| peer.shipping.due).filter(|_| self.closing.is_none()))
                .chain(self.paces.as_ref().and_then(|it| it.alarm).filter(|_| self.closing.is_none()))
                .fold(self.next_tidy, Instant::min);
            // An alarm that rings early costs one idle turn, which is less than setting it anew for each ack.
            if deadline < alarm.deadline() || alarm.is_elapsed() {
                alarm.as_mut().reset(deadline);
            }
            std::future::poll_fn(|context| {
                let took_any = self.take_in(context, &mut messages);
                if took_any { Poll::Ready(()) } else { alarm.as_mut().poll(context) }
            })
            .await;
            if self.lost.is_none() {
                self.act();
            }
        }
    }

    /// Handles what is ready, and answers whether anything was.
    fn take_in(&mut self, context: &mut Context<'_>, messages: &mut Vec<Message>) -> bool {
        (self.now, self.time) = (Instant::now(), Timestamp::now());
        let mut took_any = false;
        while let Poll::Ready(outcome) = self.appender.poll_outcome(context) {
            self.handle_append(outcome);
            took_any = true;
        }
        if let Poll::Ready(outcome) = self.saver.poll_saved(context) {
            self.handle_save(outcome);
            took_any = true;
        }
        if let Poll::Ready(outcome) = self.committer.poll_committed(context) {
            self.handle_commit(outcome);
            took_any = true;
        }
        took_any |= self.take_in_reads(context) | self.take_in_runs(context) | self.take_in_findings(context);
        took_any |= self.take_in_compaction(context)
            | self.take_in_upload(context)
            | self.appender.window.poll_granted(context).is_ready();
        took_any |= self.take_in_reports(context) | self.take_in_survey(context) | self.take_in_receipts(context);
        while let Poll::Ready(Some(errand)) = self.errands.poll_next_unpin(context) {
            self.handle_errand(errand);
            took_any = true;
        }
        if let Some(Poll::Ready(is_fenced)) = self.fence_check.as_mut().map(|check| check.poll_unpin(context)) {
            self.fence_check = None;
            if is_fenced {
                self.lost = Some("another owner has fenced it".into());
                took_any = true;
            }
        }
        if !self.closing.as_ref().is_some_and(|closing| closing.is_inbox_empty)
            && let Poll::Ready(count) = self.inbox.poll_recv_many(context, messages, MESSAGES_PER_TURN)
        {
            if count == 0 {
                self.note_inbox_empty();
            }
            self.follow_policies();
            messages.drain(..).for_each(|message| self.handle(message));
            took_any = true;
        }
        if took_any {
            self.next_tidy = self.next_tidy.min(self.now + TIDY_INTERVAL_BUSY);
            self.plan_shipments();
        }
        took_any
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Produce(id, command) => self.handle_producer_command(id, command),
            Message::Consume(id, command) => self.handle_consumer_command(id, command),
            Message::Detach { id, ends_session } => {
                if !ends_session && self.is_reader(id) {
                    self.readers_due_by = self.now + READERS_RETURN_TIME;
                }
                self.detach_producer(id, ends_session);
                self.detach_consumer(id);
                self.forget_arrival(id);
            }
            Message::Nudge => return,
            Message::MakeWay => return self.close_if_dispensable(),
            Message::CheckFences => return self.check_fences(),
            Message::Call(call) if self.closing.is_some() || self.lost.is_some() => call.refuse(OwnerError::Moved),
            Message::Call(call) if let Err(refusal) = refuse_internal(call.subscription()) => call.refuse(refusal),
            Message::Call(call) => match *call {
                Call::AttachProducer(arrival) => self.attach_producer(arrival),
                Call::AttachConsumer(arrival) => self.attach_consumer(arrival),
                Call::Request(TopicRequest::Sweep, reply) => return self.sweep(reply),
                Call::Request(request, reply) => self.handle_request(request, reply),
                Call::Cancel(position, due, reply) => self.cancel(position, due, reply),
                Call::LocateTime(time, reply) => self.locate_time(time, reply),
                Call::LocateBefore(position, reply) => answer(reply, Ok(self.list.extent_before(position))),
                Call::Locate(locator, reply) => answer(reply, self.locate(&locator)),
                Call::LocateLast(name, reply) => answer(reply, self.locate_last(name.as_ref())),
            },
        }
        self.last_used = Some(self.now);
    }

    fn follow_policies(&mut self) {
        let policies = self.vitals.policies.lock().clone();
        if !Arc::ptr_eq(&std::mem::replace(&mut self.policies, policies), &self.policies) {
            self.stirred.extend(self.subscriptions.keys().cloned());
            (self.next_tidy, self.quota.room) = (self.now, 0);
            self.apply_policies();
        }
    }

    fn apply_policies(&mut self) {
        self.appender.snapshot_interval = limit(self.policies.snapshot_seconds).map(Duration::from_secs);
        self.saver.ack_delay = self.policies.persistence.and_then(|it| it.save_interval()).unwrap_or_default();
        self.follow_rates();
        self.follow_replication();
    }

    fn pause(&self) -> Pause {
        self.policies.pause.unwrap_or_default()
    }

    fn awaits_readers(&self) -> bool {
        self.now < self.readers_due_by
    }

    fn greeting(&self, start: Position) -> Greeting {
        let claim = self.committer.claim();
        let (has_gap, compacted_until, last_sequence_id, last_position) = Default::default();
        Greeting {
            topic_id: claim.topic_id,
            epoch: claim.epoch,
            start,
            has_gap,
            compacted_until,
            due_until: self.delays.current_until(self.time),
            last_sequence_id,
            last_position,
        }
    }

    fn act(&mut self) {
        if self.is_replication_stale {
            self.follow_replication();
        }
        self.committer.queue(self.appender.switch_ledger(&mut self.list, self.now));
        if self.now >= self.next_tidy {
            self.next_tidy = match self.closing {
                Some(_) => self.now + TIDY_INTERVAL_BUSY,
                None if self.awaits_readers() => self.readers_due_by,
                None => self.now + TIDY_INTERVAL_QUIET,
            };
            self.tidy();
            self.survey();
            self.follow_replication_rate();
            self.post_figures();
            self.close_if_unused();
        }
        self.tend_chores();
        if self.closing.is_none() {
            self.keep_pace();
        }
        self.check_quotas();
        self.write();
        self.appender.window.give_up_unused();
        self.tend_door();
        if self.closing.is_none() {
            self.end_gatherings();
            self.release_due();
            self.dispatch();
            self.feed_forwarders();
            self.ship();
        } else {
            self.saver.hurry(self.now);
        }
        self.save();
        self.vitals.work.store(self.published.work() + self.delivered.work(), Relaxed);
        let open = self.list.ledgers().last().filter(|ledger| ledger.is_open && self.is_persistent);
        self.vitals.open_bytes.store(open.map_or(0, |ledger| ledger.size.bytes), Relaxed);
        self.start_commit();
        *self.vitals.idle_since.lock() = self.is_dispensable().then(|| self.last_used.unwrap_or(self.now));
    }

    fn write(&mut self) {
        let refusal = match &self.quota.breach {
            _ if self.pause().writes => Some(PublishError::Paused),
            Some((QuotaAction::Hold, reason)) => return self.hold_producers(&reason.clone()),
            Some((_, reason)) => Some(PublishError::OverQuota(reason.clone())),
            None => None,
        };
        self.appender.set_refusals(refusal, self.delays.is_full());
        let answers = self.appender.write_queued(self.time);
        self.answer_producers(answers);
    }
}
