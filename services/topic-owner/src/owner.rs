//! Finds or starts the task of a topic, and passes calls on to it.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use geminga_ledger::LedgerClient;
use geminga_metadata::{Catalogue, CatalogueError};
use geminga_protocol::{Position, Timestamp, TopicName};
use geminga_rpc::{
    Attachment, ConsumerAttached, ConsumerEvent, ConsumerSpec, EventSink, OwnerError, OwnerService, ProducerCommand,
    ProducerEvent, ProducerSpec, StartPosition, TopicReply, TopicRequest,
};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::{
    AttachmentId,
    buffer::BufferBudget,
    inbox::{Call, Link, Message, Reply},
    reader::Reader,
    topic::{self, Services, unavailable},
};

const INBOX_MESSAGES: usize = 1024;
const CONCURRENT_LOADS: usize = 16;
const CALL_ATTEMPTS: usize = 5;
const SWEEP_INTERVAL: Duration = Duration::from_mins(1);

#[derive(Debug, Clone, Copy)]
pub struct OwnerConfig {
    /// The size at which a topic moves on to a new ledger.
    pub ledger_bytes: u64,
    /// The memory for entries on their way to consumers.
    pub buffer_bytes: usize,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct TopicOwner {
    services: Arc<Services>,
    registry: Arc<Mutex<Registry>>,
    attachments: Arc<AtomicU64>,
}

#[derive(Default)]
struct Registry {
    topics: HashMap<TopicName, Handle>,
    is_stopping: bool,
}

#[derive(Clone)]
struct Handle {
    inbox: mpsc::Sender<Message>,
    ended: CancellationToken,
}

/// Takes a topic off the registry when its task ends, even by a panic.
struct Registration {
    registry: Arc<Mutex<Registry>>,
    topic: TopicName,
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(handle) = self.registry.lock().topics.remove(&self.topic) {
            handle.ended.cancel();
        }
    }
}

impl TopicOwner {
    pub fn new(catalogue: Catalogue, ledgers: LedgerClient, config: OwnerConfig) -> Self {
        let services = Services {
            catalogue,
            reader: Reader::new(ledgers.clone()),
            ledgers,
            buffers: BufferBudget::new(config.buffer_bytes),
            loads: Semaphore::new(CONCURRENT_LOADS),
            ledger_bytes: config.ledger_bytes,
        };
        Self { services: Arc::new(services), registry: Arc::default(), attachments: Arc::new(AtomicU64::new(1)) }
    }

    /// Gives back the space of topics that nobody loads: those whose messages expire, and those left by a crash.
    pub async fn sweep(self) -> Infallible {
        loop {
            if let Err(error) = self.sweep_once().await {
                tracing::warn!(%error, "unloaded topics will be swept later");
            }
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }

    async fn sweep_once(&self) -> Result<(), CatalogueError> {
        let mut after = None;
        loop {
            let mut due = self.services.catalogue.topics_to_sweep(Timestamp::now(), after.as_ref()).await?;
            for topic in &due {
                let is_loaded = self.registry.lock().topics.contains_key(topic);
                if !is_loaded && let Err(error) = self.call(topic, Call::Sweep).await {
                    tracing::warn!(%topic, %error, "the topic will be swept later");
                }
            }
            let Some(last) = due.pop() else { return Ok(()) };
            after = Some(last);
        }
    }

    /// Finishes what every topic has taken on, saves it and unloads it. Loads none after.
    pub async fn stop(&self) {
        let handles: Vec<Handle> = {
            let mut registry = self.registry.lock();
            registry.is_stopping = true;
            registry.topics.values().cloned().collect()
        };
        let unload = |handle: Handle| async move {
            // The topic logs a failure itself, and is recovered when it is next loaded.
            ask(&handle, |reply| Call::Request(TopicRequest::Unload, reply)).await.ok();
            handle.ended.cancelled().await;
        };
        stream::iter(handles).for_each_concurrent(None, unload).await;
    }

    fn handle(&self, topic: &TopicName) -> Result<Handle, OwnerError> {
        let (handle, messages) = {
            let mut registry = self.registry.lock();
            if registry.is_stopping {
                return Err(unavailable("the broker is stopping"));
            }
            if let Some(handle) = registry.topics.get(topic) {
                return Ok(handle.clone());
            }
            let (inbox, messages) = mpsc::channel(INBOX_MESSAGES);
            let handle = Handle { inbox, ended: CancellationToken::new() };
            registry.topics.insert(topic.clone(), handle.clone());
            (handle, messages)
        };
        let registration = Registration { registry: self.registry.clone(), topic: topic.clone() };
        let services = self.services.clone();
        tokio::spawn(async move {
            let registration = registration;
            topic::run(registration.topic.clone(), services, messages).await;
        });
        Ok(handle)
    }

    /// Makes an attempt, and makes it again on the topic's next task if this one is ending.
    async fn attempt<T, F>(&self, topic: &TopicName, attempt: impl Fn(Handle) -> F) -> Result<T, OwnerError>
    where
        F: Future<Output = Result<T, OwnerError>>,
    {
        for _ in 0..CALL_ATTEMPTS {
            let handle = self.handle(topic)?;
            match attempt(handle.clone()).await {
                Err(OwnerError::Moved) => handle.ended.cancelled().await,
                result => return result,
            }
        }
        Err(OwnerError::Moved)
    }

    async fn call<T>(&self, topic: &TopicName, call: impl Fn(Reply<T>) -> Call) -> Result<T, OwnerError> {
        let call = &call;
        self.attempt(topic, |handle| async move { ask(&handle, call).await }).await
    }

    /// The link exists before the call, so that a caller that gives up is detached again.
    async fn attach<T>(
        &self,
        topic: &TopicName,
        call: impl Fn(AttachmentId, Reply<T>) -> Call,
    ) -> Result<(Box<Link>, T), OwnerError> {
        let call = &call;
        self.attempt(topic, |handle| async move {
            let id = AttachmentId(self.attachments.fetch_add(1, Relaxed));
            let link = Box::new(Link::new(id, handle.inbox.clone()));
            Ok((link, ask(&handle, |reply| call(id, reply)).await?))
        })
        .await
    }

    async fn replace_time(&self, topic: &TopicName, start: &mut StartPosition) -> Result<(), OwnerError> {
        if let StartPosition::Time(time) = *start {
            *start = StartPosition::At(match self.call(topic, |reply| Call::LocateTime(time, reply)).await? {
                Ok(extent) => self.services.reader.seek(&extent, time).await.map_err(unavailable)?,
                Err(end) => end,
            });
        }
        Ok(())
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
        spec: ProducerSpec,
        events: EventSink<ProducerEvent>,
    ) -> Result<Attachment<ProducerCommand>, OwnerError> {
        let sink = Arc::new(Mutex::new(Some(events)));
        let (link, ()) =
            self.attach(topic, |id, reply| Call::AttachProducer(id, spec.clone(), sink.clone(), reply)).await?;
        Ok(link)
    }

    async fn attach_consumer(
        &self,
        topic: &TopicName,
        mut spec: ConsumerSpec,
        events: EventSink<ConsumerEvent>,
    ) -> Result<ConsumerAttached, OwnerError> {
        self.replace_time(topic, &mut spec.start).await?;
        let sink = Arc::new(Mutex::new(Some(events)));
        let (link, start) =
            self.attach(topic, |id, reply| Call::AttachConsumer(id, spec.clone(), sink.clone(), reply)).await?;
        Ok(ConsumerAttached { commands: link, start })
    }

    async fn request(&self, topic: &TopicName, mut request: TopicRequest) -> Result<TopicReply, OwnerError> {
        match &mut request {
            TopicRequest::CreateSubscription { start, .. } | TopicRequest::Reset { start, .. } => {
                self.replace_time(topic, start).await?;
            }
            TopicRequest::Peek { name, index } => {
                let extent = self.call(topic, |reply| Call::LocateUnacked(name.clone(), *index, reply)).await?;
                let position = Position { ledger: extent.ledger, entry: extent.entries.start };
                let entry = self.services.reader.first_entry(&extent).await.map_err(unavailable)?;
                return Ok(TopicReply::Entry(position, entry.ok_or(OwnerError::Damaged(position))?));
            }
            _ => {}
        }
        self.call(topic, |reply| Call::Request(request.clone(), reply)).await
    }
}
