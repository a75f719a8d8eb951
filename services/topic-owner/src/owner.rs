//! Finds or starts the task of a topic, and passes calls on to it.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use async_trait::async_trait;
use futures_util::{StreamExt, future::OptionFuture, stream};
use geminga_cluster::{ClusterMap, Lease, View};
use geminga_ledger::LedgerClient;
use geminga_protocol::{Persistence, SessionId, TenantName, TopicName};
use geminga_rpc::{
    Attached, ConsumerCommand, ConsumerEvent, ConsumerSpec, EventSink, Greeting, Holdings, OwnerError, OwnerService,
    ProducerCommand, ProducerEvent, ProducerSpec, TopicReply, TopicRequest,
};
use geminga_tier::{Tier, TierConfig};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::{
    AttachmentId, KeyAssignment,
    inbox::{Arrival, Call, Command, Link, Message, ProducerArrival, Reply},
    reader::Reader,
    registry::{Handle, Registration, Registry},
    share::Shares,
    topic::{self, Services, Vitals, unavailable},
};

const INBOX_MESSAGES: usize = 1024;
const CONCURRENT_LOADS: usize = 128;
/// A topic pauses from its unload until its next load, so few go at a time.
const CONCURRENT_UNLOADS: usize = 16;
/// Each holds a part in memory.
const CONCURRENT_UPLOADS: usize = 2;
const CONCURRENT_COMPACTIONS: usize = 2;
const CALL_ATTEMPTS: usize = 5;

#[derive(Debug, Clone)]
pub struct OwnerConfig {
    /// The size at which a topic moves on to a new ledger.
    pub ledger_bytes: u64,
    /// The memory for entries on their way to consumers.
    pub buffer_bytes: usize,
    /// With more loaded, those that have no clients make way.
    pub topics_max: usize,
    /// For topics with no policy.
    pub persistence: Persistence,
    pub key_assignment: KeyAssignment,
    pub tier: TierConfig,
    /// The memory in which each compaction sorts keys.
    pub sorting_bytes: usize,
    /// Where it sorts those that do not fit.
    pub scratch_dir: PathBuf,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct TopicOwner {
    pub(crate) services: Arc<Services>,
    pub(crate) lease: Lease,
    registry: Arc<Mutex<Registry>>,
    attachments: Arc<AtomicU64>,
}

impl TopicOwner {
    pub fn new(map: ClusterMap, lease: Lease, ledgers: LedgerClient, config: OwnerConfig) -> Self {
        let tier = Arc::new(Tier::new(config.tier.clone()));
        let services = Arc::new(Services {
            id: lease.member().id,
            reader: Reader::new(ledgers.clone(), tier.clone(), map.catalogue().clone()),
            map,
            ledgers,
            shares: Shares::new(config.buffer_bytes),
            loads: Semaphore::new(CONCURRENT_LOADS),
            uploads: Semaphore::new(CONCURRENT_UPLOADS),
            compactions: Semaphore::new(CONCURRENT_COMPACTIONS),
            tier,
            router: Mutex::default(),
            peers: Default::default(),
            write_times: Mutex::default(),
            write_failures: AtomicU64::new(0),
            config,
        });
        Self { services, lease, registry: Arc::default(), attachments: Arc::new(AtomicU64::new(1)) }
    }

    /// Finishes what every topic has taken on, saves it and unloads it. Loads none after.
    pub async fn stop(&self) {
        self.registry.lock().is_stopping = true;
        self.unload_where(|_, _| true).await;
    }

    pub(crate) fn handles(&self) -> Vec<(TopicName, Handle)> {
        self.registry.lock().topics.iter().map(|(topic, handle)| (topic.clone(), handle.clone())).collect()
    }

    /// A bundle that is this owner's at a later epoch may have been another's meanwhile.
    pub(crate) async fn unload_moved(&self, view: &View) {
        let own_epoch = |topic: &TopicName| {
            view.bundle_of(topic).filter(|it| it.owner == Some(self.services.id)).map(|it| it.epoch)
        };
        self.unload_where(|topic, handle| own_epoch(topic).is_none_or(|epoch| Some(epoch) > handle.bundle_epoch)).await;
    }

    /// Holds from the next command that any topic takes.
    pub(crate) fn apply_policies(&self) {
        let registry = self.registry.lock();
        let view = self.services.map.view();
        for (topic, handle) in &registry.topics {
            let (policies, mut known) = (view.policies_of(topic), handle.vitals.policies.lock());
            if **known != policies {
                *known = Arc::new(policies);
                // A topic whose inbox is full is awake.
                handle.inbox.try_send(Message::Nudge).ok();
            }
        }
    }

    async fn unload_where(&self, is_chosen: impl Fn(&TopicName, &Handle) -> bool) {
        let chosen: Vec<Handle> =
            self.handles().into_iter().filter(|(topic, handle)| is_chosen(topic, handle)).map(|it| it.1).collect();
        let unload = |handle: Handle| async move {
            // The topic logs a failure itself, and is recovered when it is next loaded.
            ask(&handle, |reply| Call::Request(TopicRequest::Unload, reply)).await.ok();
            handle.ended.cancelled().await;
        };
        stream::iter(chosen).for_each_concurrent(CONCURRENT_UNLOADS, unload).await;
    }

    /// Spares the catalogue a claim that it would refuse. The claim itself decides.
    async fn check_ownership(&self, topic: &TopicName, is_doubted: bool) -> Result<(), OwnerError> {
        let (map, id) = (&self.services.map, Some(self.services.id));
        let is_loaded = self.registry.lock().topics.contains_key(topic);
        let is_own = !is_doubted && (is_loaded || map.view().owner_of(topic) == id)
            || map.refresh().await.map_err(unavailable)?.owner_of(topic) == id;
        is_own.then_some(()).ok_or(OwnerError::Moved)
    }

    fn handle(&self, topic: &TopicName) -> Result<Handle, OwnerError> {
        let (handle, messages, room) = {
            let mut registry = self.registry.lock();
            if let Some(handle) = registry.topics.get(topic) {
                return Ok(handle.clone());
            }
            if registry.is_stopping {
                return Err(OwnerError::Moved);
            }
            let room = (registry.topics.len() >= self.services.config.topics_max)
                .then(|| registry.make_room())
                .flatten()
                .map(Box::pin);
            let (inbox, messages) = mpsc::channel(INBOX_MESSAGES);
            let view = self.services.map.view();
            let bundle_epoch = view.bundle_of(topic).map(|bundle| bundle.epoch);
            let vitals = Arc::new(Vitals {
                policies: Arc::new(view.policies_of(topic)).into(),
                work: AtomicU64::new(0),
                idle_since: Mutex::default(),
                figures: Mutex::default(),
                peers: Mutex::default(),
                open_bytes: AtomicU64::new(0),
                share: self.services.shares.of(topic.tenant()),
            });
            let handle = Handle { inbox, bundle_epoch, vitals, ended: CancellationToken::new() };
            registry.topics.insert(topic.clone(), handle.clone());
            (handle, messages, room)
        };
        let registration = Registration { registry: self.registry.clone(), topic: topic.clone() };
        let (services, vitals) = (self.services.clone(), handle.vitals.clone());
        tokio::spawn(handle.vitals.share.turns.run(async move {
            let registration = registration;
            OptionFuture::from(room).await;
            topic::run(registration.topic.clone(), services, messages, vitals).await;
        }));
        Ok(handle)
    }

    /// Makes an attempt, and makes it again on the topic's next task if this one is ending.
    async fn attempt<T, F>(&self, topic: &TopicName, attempt: impl Fn(Handle) -> F) -> Result<T, OwnerError>
    where
        F: Future<Output = Result<T, OwnerError>>,
    {
        for number in 0..CALL_ATTEMPTS {
            self.check_ownership(topic, number > 0).await?;
            let handle = self.handle(topic)?;
            match attempt(handle.clone()).await {
                Err(OwnerError::Moved) => handle.ended.cancelled().await,
                result => return result,
            }
        }
        Err(OwnerError::Moved)
    }

    pub(crate) async fn call<T>(&self, topic: &TopicName, call: impl Fn(Reply<T>) -> Call) -> Result<T, OwnerError> {
        let call = &call;
        self.attempt(topic, |handle| async move { ask(&handle, call).await }).await
    }

    /// The link exists before the call, so that a caller that gives up is detached again.
    async fn attach<C: Command>(
        &self,
        topic: &TopicName,
        call: impl Fn(AttachmentId, Reply<Greeting>) -> Call,
    ) -> Result<Attached<C>, OwnerError> {
        let call = &call;
        self.attempt(topic, |handle| async move {
            let id = AttachmentId(self.attachments.fetch_add(1, Relaxed));
            let link = Box::new(Link::new(id, handle.inbox.clone()));
            Ok(Attached { greeting: ask(&handle, |reply| call(id, reply)).await?, commands: link })
        })
        .await
    }
}

async fn ask<T>(handle: &Handle, call: impl FnOnce(Reply<T>) -> Call) -> Result<T, OwnerError> {
    let (reply, answer) = oneshot::channel();
    handle.inbox.send(Message::Call(Box::new(call(reply)))).await.map_err(|_| OwnerError::Moved)?;
    answer.await.unwrap_or_else(|_| Err(unavailable("the topic closed before it could answer; try again")))
}

#[async_trait]
impl OwnerService for TopicOwner {
    async fn attach_producer(
        &self,
        topic: &TopicName,
        session: SessionId,
        spec: ProducerSpec,
        events: EventSink<ProducerEvent>,
    ) -> Result<Attached<ProducerCommand>, OwnerError> {
        let sink = Arc::new(Mutex::new(Some(events)));
        self.attach(topic, |id, reply| {
            Call::AttachProducer(ProducerArrival { id, session, spec: spec.clone(), sink: sink.clone(), reply })
        })
        .await
    }

    async fn attach_consumer(
        &self,
        topic: &TopicName,
        session: SessionId,
        mut spec: ConsumerSpec,
        holdings: Option<Holdings>,
        events: EventSink<ConsumerEvent>,
    ) -> Result<Attached<ConsumerCommand>, OwnerError> {
        self.replace_time(topic, &mut spec.start).await?;
        let sink = Arc::new(Mutex::new(Some(events)));
        self.attach(topic, |id, reply| {
            let (spec, holdings, sink) = (spec.clone(), holdings.clone(), sink.clone());
            Call::AttachConsumer(Arrival { id, session, spec, holdings, sink, reply })
        })
        .await
    }

    async fn release(&self) -> Result<(), OwnerError> {
        let view = self.services.map.refresh().await.map_err(unavailable)?;
        self.apply_policies();
        self.unload_moved(&view).await;
        Ok(())
    }

    async fn open_bytes(&self) -> Result<BTreeMap<TenantName, u64>, OwnerError> {
        let mut sums = BTreeMap::new();
        for (topic, handle) in self.handles() {
            *sums.entry(topic.tenant()).or_default() += handle.vitals.open_bytes.load(Relaxed);
        }
        Ok(sums)
    }

    async fn request(&self, topic: &TopicName, mut request: TopicRequest) -> Result<TopicReply, OwnerError> {
        match &mut request {
            TopicRequest::SizeFrom(start)
            | TopicRequest::CreateSubscription { start, .. }
            | TopicRequest::Reset { start, .. }
            | TopicRequest::Expire { until: start, .. } => {
                self.replace_time(topic, start).await?;
            }
            TopicRequest::Fetch(locator) => return self.fetch(topic, locator.clone()).await,
            TopicRequest::Cancel(position) => return self.cancel(topic, *position).await,
            TopicRequest::Last { subscription } => return self.last(topic, subscription.take()).await,
            _ => {}
        }
        self.call(topic, |reply| Call::Request(request.clone(), reply)).await
    }
}
