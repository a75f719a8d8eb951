//! Which topics a consumer of several reads, as they come and go.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use axum::http::StatusCode;
use futures_util::{StreamExt, stream, stream::BoxStream};
use geminga_auth::Need::Consume;
use geminga_metadata::CatalogueError;
use geminga_protocol::{NamespaceName, TenantName, TopicName, TopicPattern};
use geminga_rpc::ConsumerSpec;
use geminga_rules::{DeadLetters, Rules, keys};
use tokio::sync::watch;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

use super::{parameters::names_consumer, socket::Ending};
use crate::{
    Gateway,
    access::{Caller, Denial, Subject, decide, has_topic_grant, permit},
    error::{ApiError, ApiResult},
    extract::Query,
    tenants::Tenant,
    topic_lists::{List, follow, topics_of},
};

const LISTED_MAX: usize = 1000;
const PARTS_MAX: usize = 4096;
const LOOK_INTERVAL: Duration = Duration::from_millis(750);

/// Plain topics and partitions, each with what its subscription is asked.
pub(super) type Selection = Arc<BTreeMap<TopicName, ConsumerSpec>>;
pub(super) type Selections = BoxStream<'static, Result<Selection, Ending>>;

enum Choice {
    Listed(BTreeSet<TopicName>),
    Pattern(TopicPattern),
}

pub(super) struct TopicSet {
    gateway: Gateway,
    caller: Caller,
    spec: ConsumerSpec,
    is_named: bool,
    choice: Choice,
    selection: Selection,
    /// One for each of its tenants. They say when its rights must be checked again.
    access: Vec<(Arc<Tenant>, watch::Receiver<Option<i64>>)>,
}

pub(super) struct Opened {
    /// At least one.
    pub(super) tenants: Vec<TenantName>,
    pub(super) first: Vec<(TopicName, ConsumerSpec)>,
    /// Again and again, all that it should be reading.
    pub(super) later: Selections,
}

impl TopicSet {
    pub(super) async fn open(
        gateway: &Gateway,
        caller: &Caller,
        query: &Query,
        spec: ConsumerSpec,
    ) -> ApiResult<Opened> {
        let (gateway, caller, is_named) = (gateway.clone(), caller.clone(), names_consumer(query));
        let (choice, (selection, access)) = (Choice::Listed(BTreeSet::new()), Default::default());
        let mut set = Self { gateway, caller, spec, is_named, choice, selection, access };
        let given = |name| query.text(name).filter(|text| !text.is_empty());
        let namespaces = match (given("topics"), given("topicsPattern")) {
            (Some(names), None) => set.choose_listed(names).await?,
            (None, Some(pattern)) => [set.choose_matching(pattern).await?].into(),
            _ => return Err(ApiError::bad_request("give either topics or topicsPattern")),
        };
        let tenants = Vec::from_iter(BTreeSet::from_iter(namespaces.iter().map(NamespaceName::tenant)));
        for tenant in tenants.iter().map(|name| set.gateway.tenants.of(Some(name.clone()))) {
            set.access.push_mut((tenant.clone(), tenant.access_version.subscribe())).1.mark_changed();
        }
        let mut lists = Vec::from_iter(namespaces.into_iter().map(|namespace| follow(&set.gateway, namespace)));
        // One that others follow too may be newer than what was just read.
        lists.iter_mut().for_each(watch::Receiver::mark_changed);
        let first = Vec::from_iter((*set.selection).clone());
        let later =
            stream::unfold((set, lists), async |(mut set, mut lists)| Some((set.look(&mut lists).await, (set, lists))));
        Ok(Opened { tenants, first, later: later.boxed() })
    }

    async fn choose_listed(&mut self, names: &str) -> ApiResult<BTreeSet<NamespaceName>> {
        if names.split(',').count() > LISTED_MAX {
            return Err(ApiError::bad_request(format!("topics may name at most {LISTED_MAX}")));
        }
        let topics: Result<Vec<TopicName>, _> = names.split(',').map(|name| name.trim().parse()).collect();
        let topics = topics.map_err(|error| ApiError::bad_request(format!("topics: {error}")))?;
        // As in Pulsar, all share the dead-letter topic of the first.
        Rules::complete(&mut self.spec.properties, &topics[0], &self.spec.subscription);
        for topic in &topics {
            permit(&self.gateway, &self.caller.fork(), Consume, &self.subject(topic)).await.map_err(|denial| {
                let ApiError { status, reason } = denial.into();
                ApiError::new(status, format!("{topic}: {reason}"))
            })?;
            self.spec_for(topic).await?;
        }
        let mut parts = Vec::new();
        for topic in &topics {
            match self.gateway.router.count_partitions(topic, true).await? {
                0 => parts.push(topic.clone()),
                count => parts.extend((0..count).map(|index| topic.partition(index))),
            }
        }
        let namespaces = topics.iter().map(TopicName::namespace).collect();
        self.choice = Choice::Listed(topics.into_iter().collect());
        self.select(&parts).await.map(|()| namespaces)
    }

    /// A caller with no right on the namespace learns nothing of it, unless it may read a topic that matches.
    async fn choose_matching(&mut self, pattern: &str) -> ApiResult<NamespaceName> {
        let pattern: TopicPattern =
            pattern.parse().map_err(|error| ApiError::bad_request(format!("topicsPattern: {error}")))?;
        let (example, namespace) = (pattern.example().clone(), pattern.example().namespace());
        self.choice = Choice::Pattern(pattern);
        let subject =
            Subject { subscription: Some(self.spec.subscription.clone()), ..Subject::namespace(namespace.clone()) };
        let of_namespace = decide(&self.gateway, &self.caller, Consume, &subject).await;
        let is_narrowed_here =
            self.caller.narrowing().is_some_and(|it| it.topics.iter().any(|it| it.namespace() == namespace));
        if of_namespace.is_err()
            && !is_narrowed_here
            && !has_topic_grant(&self.gateway, &self.caller, &namespace).await?
        {
            permit(&self.gateway, &self.caller.fork(), Consume, &subject).await?;
        }
        self.select(&topics_of(&self.gateway, &namespace).await?).await?;
        if self.selection.is_empty() {
            permit(&self.gateway, &self.caller.fork(), Consume, &subject).await?;
            self.gateway.catalogue.check_namespace(&namespace).await?;
            self.spec_for(&example).await?;
        }
        Ok(namespace)
    }

    fn subject(&self, topic: &TopicName) -> Subject {
        Subject::topic(topic, Some(&self.spec.subscription))
    }

    async fn spec_for(&self, topic: &TopicName) -> ApiResult<ConsumerSpec> {
        let mut spec = self.spec.clone();
        self.gateway.prepare(&self.caller.fork(), topic, &mut spec, self.is_named).await?;
        Ok(spec)
    }

    fn is_chosen(&self, topic: &TopicName) -> bool {
        let whole = topic.whole();
        match &self.choice {
            Choice::Listed(topics) => topics.contains(topic) || topics.contains(&whole),
            Choice::Pattern(pattern) => pattern.matches(topic) && !self.gets_dead_letters(&whole),
        }
    }

    /// A pattern must not feed a consumer its own dead letters.
    fn gets_dead_letters(&self, topic: &TopicName) -> bool {
        let named = self.spec.properties.get(keys::DEAD_LETTER_TOPIC).and_then(|name| name.parse::<TopicName>().ok());
        named.is_some_and(|named| named.whole() == *topic)
            || DeadLetters::is_default_topic(topic, &self.spec.subscription)
    }

    /// `topics` are all that there are now.
    async fn select(&mut self, topics: &[TopicName]) -> ApiResult<()> {
        let chosen = BTreeSet::from_iter(topics.iter().filter(|topic| self.is_chosen(topic)));
        Arc::make_mut(&mut self.selection).retain(|topic, _| chosen.contains(topic));
        for topic in chosen {
            if self.selection.contains_key(topic) {
                continue;
            }
            if let Err(denial) = decide(&self.gateway, &self.caller, Consume, &self.subject(topic)).await {
                let Denial::Refused { .. } = denial else { return Err(denial.into()) };
            } else if self.selection.len() < PARTS_MAX {
                let spec = self.spec_for(topic).await?;
                Arc::make_mut(&mut self.selection).insert(topic.clone(), spec);
            } else {
                return Err(ApiError::bad_request(format!(
                    "a consumer reads at most {PARTS_MAX} topics and partitions"
                )));
            }
        }
        Ok(())
    }

    /// A topic that is deleted takes its grants with it, which is no reason to close.
    async fn check_rights(&self) -> ApiResult<()> {
        for topic in self.selection.keys() {
            let check = async {
                permit(&self.gateway, &self.caller.fork(), Consume, &self.subject(topic)).await?;
                self.spec_for(topic).await
            };
            if let Err(refusal) = check.await
                && !matches!(self.gateway.catalogue.topic(topic).await, Err(CatalogueError::NotFound(_)))
            {
                return Err(refusal);
            }
        }
        Ok(())
    }

    /// Answers even when no list has changed, since a topic may have been deleted and made anew between two polls.
    async fn look(&mut self, lists: &mut [watch::Receiver<List>]) -> Result<Selection, Ending> {
        tokio::time::sleep(LOOK_INTERVAL).await;
        let has_news = lists.iter().any(|list| list.has_changed().unwrap_or(false));
        let doubts = self.access.iter_mut().map(|(_, version)| version.borrow_and_update().has_changed());
        let is_doubted = doubts.filter(|has_changed| *has_changed).count() > 0 && self.caller.role().is_some();
        if has_news || is_doubted {
            let topics: Option<Vec<_>> = lists.iter_mut().map(|list| list.borrow_and_update().clone()).collect();
            let checked = if is_doubted { self.check_rights().await } else { Ok(()) };
            let selected = match topics {
                Some(topics) => self.select(&topics.concat()).await,
                None => Ok(()),
            };
            match checked.and(selected) {
                Ok(()) => {}
                Err(error) if error.status == StatusCode::SERVICE_UNAVAILABLE => {
                    self.access.iter_mut().for_each(|(_, version)| version.mark_changed());
                    lists.iter_mut().for_each(watch::Receiver::mark_changed);
                }
                Err(error) => return Err(Ending::Close(CloseCode::Policy, error.reason)),
            }
        }
        Ok(self.selection.clone())
    }
}
