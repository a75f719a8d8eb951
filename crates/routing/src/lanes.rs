//! Keeps one attachment alive for each partition of a topic, or for each of a changing set of plain topics.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use geminga_metadata::CatalogueError;
use geminga_protocol::{Limited, SessionId, TopicName};
use geminga_rpc::{
    Attached, Attachment, AttachmentTag, DetachReason, EventSink, Events, Greeting, OwnerError, OwnerService, Signal,
};
use tokio::{sync::watch, time::Instant};

use crate::router::{CALL_TIMEOUT, Router, RoutingError};

/// A client that reconnects at once may find that its last socket has not been cleared away yet.
const BUSY_ATTEMPTS: u32 = 7;
const RETRY_DELAY_FIRST: Duration = Duration::from_millis(5);
const RETRY_DELAY_MAX: Duration = Duration::from_millis(500);

/// Attaches to an owner, once one is found.
pub(crate) type Attach<C> =
    Box<dyn FnOnce(Arc<dyn OwnerService>, TopicName) -> BoxFuture<'static, Result<Attached<C>, OwnerError>> + Send>;

/// What a producer or a consumer keeps for one lane.
pub(crate) trait Role: Sized {
    type Command: Send + 'static;
    type Event: Send + 'static;

    fn attach(&mut self, session: SessionId, events: EventSink<Self::Event>) -> Attach<Self::Command>;
}

pub(crate) struct Lane<R: Role> {
    pub(crate) topic: TopicName,
    pub(crate) partition: Option<u32>,
    pub(crate) role: R,
    link: Option<Attachment<R::Command>>,
    generation: u32,
    failures: u32,
    refusals: u32,
    pub(crate) last_greeting: Option<Greeting>,
    /// The owner's last word, if it came before the answer to the attach.
    ended_early: Option<DetachReason>,
    /// Its topic, one of a set, was deleted. Another may take its place.
    pub(crate) is_gone: bool,
}

impl<R: Role> Lane<R> {
    pub(crate) fn is_attached(&self) -> bool {
        self.link.is_some()
    }

    /// Answers whether the owner took the command. If not, the lane is or will be reported as lost.
    pub(crate) async fn send(&mut self, command: R::Command) -> bool {
        match &self.link {
            Some(link) => link.send(command).await.is_ok(),
            None => false,
        }
    }
}

pub(crate) enum News<R: Role> {
    Event(R::Event),
    Attached(Greeting),
    /// The owner has forgotten the attachment. Call [`Lanes::attach`].
    Lost,
    /// An attempt to attach failed, and another follows.
    Unreachable(RoutingError),
    /// The topic now has this lane. Call [`Lanes::add`].
    Wanted,
    Gone,
}

pub(crate) struct Lanes<R: Role> {
    pub(crate) router: Router,
    pub(crate) all: Vec<Lane<R>>,
    /// `None` for a set.
    topic: Option<TopicName>,
    session: SessionId,
    created: Instant,
    wanted: usize,
    counts: Option<watch::Receiver<u32>>,
    events: Events<R::Event>,
    attaching: FuturesUnordered<BoxFuture<'static, Attempt<R>>>,
}

type Attempt<R> = (usize, Result<Attached<<R as Role>::Command>, RoutingError>);

fn is_subscribe_rate(error: &RoutingError) -> bool {
    matches!(error, RoutingError::Owner(OwnerError::Limit(limit)) if limit.what == Limited::Subscribes)
}

impl<R: Role> Lanes<R> {
    /// Creates the topic if need be. Each lane is then reported as wanted.
    pub(crate) async fn new(router: &Router, topic: &TopicName, events_max: usize) -> Result<Self, RoutingError> {
        let (count, counts) = router.resolve(topic).await?;
        Ok(Self {
            topic: Some(topic.clone()),
            wanted: count.max(1) as usize,
            all: Vec::with_capacity(count.max(1) as usize),
            counts,
            ..Self::for_set(router, events_max)
        })
    }

    pub(crate) fn for_set(router: &Router, events_max: usize) -> Self {
        Self {
            router: router.clone(),
            all: Vec::new(),
            topic: None,
            session: router.new_session(),
            created: Instant::now(),
            wanted: 0,
            counts: None,
            events: Events::with_capacity(events_max),
            attaching: FuturesUnordered::new(),
        }
    }

    pub(crate) fn is_set(&self) -> bool {
        self.topic.is_none()
    }

    pub(crate) fn is_partitioned(&self) -> bool {
        self.counts.is_some()
    }

    pub(crate) fn are_all_attached(&self) -> bool {
        self.all.len() >= self.wanted && self.attaching.is_empty()
    }

    /// Whether a client that is still connecting should be told of this failure, and not be kept waiting.
    pub(crate) fn fails_opening(&self, error: &RoutingError) -> bool {
        !(matches!(error, RoutingError::Owner(OwnerError::Moved)) || is_subscribe_rate(error))
            || self.created.elapsed() > CALL_TIMEOUT
    }

    /// Whether the topic has a partition that has no lane yet.
    pub(crate) fn wants_more(&mut self) -> bool {
        if let Some(counts) = self.counts.as_mut().filter(|counts| counts.has_changed().unwrap_or(false)) {
            self.wanted = self.wanted.max(*counts.borrow_and_update() as usize);
        }
        self.all.len() < self.wanted
    }

    /// Adds the lane that is wanted.
    pub(crate) fn add(&mut self, role: R) {
        if let Some(topic) = &self.topic {
            self.add_topic(
                if self.is_partitioned() { topic.partition(self.all.len() as u32) } else { topic.clone() },
                role,
            );
        }
    }

    pub(crate) fn add_topic(&mut self, topic: TopicName, role: R) {
        let vacant = self.is_set().then(|| self.all.iter().position(|lane| lane.is_gone)).flatten();
        let (partition, generation) =
            (topic.as_partition().map(|it| it.1), vacant.map_or(0, |it| self.all[it].generation));
        let (link, failures, refusals, last_greeting, ended_early, is_gone) = Default::default();
        let lane =
            Lane { topic, partition, role, link, generation, failures, refusals, last_greeting, ended_early, is_gone };
        match vacant {
            Some(index) => self.all[index] = lane,
            None => self.all.push(lane),
        }
        self.attach(vacant.unwrap_or(self.all.len() - 1));
    }

    /// No attempt may be under way. An attachment that the lane still has keeps its place until the new one takes it.
    pub(crate) fn attach(&mut self, index: usize) {
        let lane = &mut self.all[index];
        let earlier = lane.link.take();
        lane.generation += 1;
        lane.ended_early = None;
        let delay = (lane.failures + lane.refusals)
            .checked_sub(2)
            .map(|n| RETRY_DELAY_MAX.min(RETRY_DELAY_FIRST * (1 << n.min(10))));
        let sink = self.events.sink(AttachmentTag { lane: index as u32, generation: lane.generation });
        let attach = sink.map(|sink| lane.role.attach(self.session, sink));
        let (owners, topic) = (self.router.owners().clone(), lane.topic.clone());
        let attempt = async move {
            if let Some(delay) = delay {
                tokio::time::sleep(delay).await;
            }
            let Some(attach) = attach else { return (index, Err(OwnerError::Moved.into())) };
            let attach = async { Ok(attach(owners.find(&topic).await?, topic).await?) };
            let result = tokio::time::timeout(CALL_TIMEOUT, attach).await.unwrap_or(Err(RoutingError::TimedOut));
            drop(earlier);
            if let Err(RoutingError::Owner(OwnerError::Moved)) = result {
                owners.catch_up().await;
            }
            (index, result)
        };
        self.attaching.push(attempt.boxed());
    }

    /// An error is final. Cancel safe.
    pub(crate) async fn next(&mut self) -> Result<(usize, News<R>), RoutingError> {
        loop {
            if self.wants_more() {
                return Ok((self.all.len(), News::Wanted));
            }
            let grown = async {
                let counts = self.counts.as_mut()?;
                counts.changed().await.ok().map(|()| *counts.borrow_and_update())
            };
            let news = tokio::select! {
                biased;
                Some((index, result)) = self.attaching.next() => self.handle_attempt(index, result).or_else(|error| self.survive(index, error))?,
                (tag, signal) = self.events.next() => self.handle_signal(tag, signal)?,
                Some(count) = grown => {
                    self.wanted = self.wanted.max(count as usize);
                    None
                }
            };
            if let Some(news) = news {
                return Ok(news);
            }
        }
    }

    /// An event that has already arrived.
    pub(crate) fn try_next(&mut self) -> Result<Option<(usize, News<R>)>, RoutingError> {
        while let Some((tag, signal)) = self.events.try_next() {
            if let Some(news) = self.handle_signal(tag, signal)? {
                return Ok(Some(news));
            }
        }
        Ok(None)
    }

    fn handle_signal(
        &mut self,
        tag: AttachmentTag,
        signal: Signal<R::Event>,
    ) -> Result<Option<(usize, News<R>)>, RoutingError> {
        let index = tag.lane as usize;
        let Some(lane) = self.all.get_mut(index).filter(|lane| lane.generation == tag.generation) else {
            return Ok(None);
        };
        match signal {
            Signal::Event(event) => Ok(Some((index, News::Event(event)))),
            Signal::Detached(reason) if lane.link.is_none() => {
                lane.ended_early = Some(reason);
                Ok(None)
            }
            Signal::Detached(DetachReason::Moved) => {
                lane.link = None;
                Ok(Some((index, News::Lost)))
            }
            Signal::Detached(reason) => self.survive(index, RoutingError::Ended(reason)),
        }
    }

    /// A set goes on without a topic that is deleted.
    fn survive(&mut self, index: usize, error: RoutingError) -> Result<Option<(usize, News<R>)>, RoutingError> {
        let is_deleted = matches!(
            error,
            RoutingError::Ended(DetachReason::TopicDeleted)
                | RoutingError::Owner(OwnerError::TopicNotFound(_))
                | RoutingError::Catalogue(CatalogueError::NotFound(_))
        );
        if !is_deleted || !self.is_set() {
            return Err(error);
        }
        let lane = &mut self.all[index];
        (lane.link, lane.is_gone, lane.generation) = (None, true, lane.generation + 1);
        Ok(Some((index, News::Gone)))
    }

    fn handle_attempt(
        &mut self,
        index: usize,
        result: Result<Attached<R::Command>, RoutingError>,
    ) -> Result<Option<(usize, News<R>)>, RoutingError> {
        let is_partitioned = self.is_partitioned();
        let lane = &mut self.all[index];
        let news = match (result, lane.ended_early.take()) {
            (Ok(new), _) if lane.last_greeting.is_some_and(|last| last.topic_id != new.greeting.topic_id) => {
                return Err(RoutingError::Ended(DetachReason::TopicDeleted));
            }
            (Ok(new), _) if lane.last_greeting.is_some_and(|last| last.epoch > new.greeting.epoch) => None,
            (Ok(Attached { commands, greeting }), None) => {
                (lane.link, lane.last_greeting, lane.failures, lane.refusals) = (Some(commands), Some(greeting), 0, 0);
                return Ok(Some((index, News::Attached(greeting))));
            }
            (Ok(_), Some(DetachReason::Moved)) => None,
            (Ok(_), Some(reason)) => return Err(RoutingError::Ended(reason)),
            (Err(RoutingError::Owner(OwnerError::Busy(_) | OwnerError::Contested(_))), _)
                if lane.refusals < BUSY_ATTEMPTS =>
            {
                lane.refusals += 1;
                self.attach(index);
                return Ok(None);
            }
            (Err(RoutingError::Owner(OwnerError::TopicNotFound(topic))), _) if is_partitioned => {
                return Err(RoutingError::MissingPartition(topic));
            }
            (
                Err(
                    error @ (RoutingError::TimedOut
                    | RoutingError::Catalogue(CatalogueError::Unavailable(_) | CatalogueError::Invalid(_))
                    | RoutingError::Owner(OwnerError::Moved | OwnerError::Unavailable(_) | OwnerError::Held(_))),
                ),
                _,
            ) => Some((index, News::Unreachable(error))),
            (Err(error), _) if is_subscribe_rate(&error) => Some((index, News::Unreachable(error))),
            (Err(error), _) => return Err(error),
        };
        lane.failures += 1;
        self.attach(index);
        Ok(news)
    }

    /// Detaches, ahead of any attachment that is asked for after this returns.
    pub(crate) async fn close(&mut self) {
        self.attaching.clear();
        futures_util::future::join_all(self.all.iter_mut().filter_map(|lane| Some(lane.link.take()?.detach()))).await;
    }
}
