//! Resolves topic names, and manages what spans a topic's partitions.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use geminga_metadata::{CatalogueError, TopicRecord};
use geminga_protocol::{Policies, Properties, SubscriptionName, TopicName};
use geminga_rpc::{OwnerError, StartPosition, TopicReply, TopicRequest};
use tokio::sync::watch;

use crate::{Router, RoutingError};

const GROWTH_RETRY_INTERVAL: Duration = Duration::from_secs(1);

impl Router {
    /// How many partitions a topic that does not exist would get at its first use.
    pub fn partitions_at_first_use(&self, topic: &TopicName) -> Result<u32, CatalogueError> {
        let policy = self.owners().map().view().policy_of(topic, &Policies::AUTO_TOPICS).unwrap_or_default();
        match policy.partitions() {
            _ if topic.as_partition().is_some() => Err(CatalogueError::NotFound(format!("topic {topic}"))),
            None => Err(CatalogueError::NotFound(format!("allowAutoTopicCreation is off, and topic {topic}"))),
            Some(count) => Ok(if topic.can_be_partitioned() { count } else { 0 }),
        }
    }

    /// Creates the topic if there is none of that name, as its policy says.
    pub async fn find_or_create(&self, topic: &TopicName) -> Result<TopicRecord, CatalogueError> {
        let catalogue = &self.shared.catalogue;
        let record = match catalogue.topic(topic).await {
            Err(CatalogueError::NotFound(_)) => {
                TopicRecord { partitions: self.partitions_at_first_use(topic)?, ..TopicRecord::default() }
            }
            found => return found,
        };
        match self.create(topic, &record).await {
            Err(CatalogueError::Exists(_)) => catalogue.topic(topic).await,
            created => created.map(|()| record),
        }
    }

    pub async fn create(&self, topic: &TopicName, record: &TopicRecord) -> Result<(), CatalogueError> {
        self.shared.catalogue.create_topic(topic, record, self.owners().map().view().topic_limits(topic)).await
    }

    /// Makes a topic as another cluster has it, with at least its partitions, whatever the policy on first use.
    pub async fn provide(&self, topic: &TopicName, partitions: u32) -> Result<(), RoutingError> {
        match self.match_partitions(topic, partitions).await {
            Err(RoutingError::Catalogue(CatalogueError::NotFound(_))) => {}
            outcome => return outcome,
        }
        match self.create(topic, &TopicRecord { partitions, ..TopicRecord::default() }).await {
            Err(CatalogueError::Exists(_)) => self.match_partitions(topic, partitions).await,
            created => Ok(created?),
        }
    }

    /// The same, but it never creates the topic.
    pub async fn match_partitions(&self, topic: &TopicName, partitions: u32) -> Result<(), RoutingError> {
        let known = self.shared.catalogue.topic(topic).await?.partitions;
        if (known == 0) != (partitions == 0) {
            let reason =
                format!("{topic} is partitioned in one cluster and not in the other; delete it in one of them");
            return Err(OwnerError::Conflict(reason).into());
        }
        if known < partitions { self.grow(topic, partitions).await } else { Ok(()) }
    }

    /// Zero for a plain topic. While the catalogue is away, it answers as it last did.
    pub async fn count_partitions(&self, topic: &TopicName, may_create: bool) -> Result<u32, CatalogueError> {
        let count = async {
            let account = self.account(topic.tenant());
            let _turn = account.lookups.acquire().await;
            let record =
                if may_create { self.find_or_create(topic).await } else { self.shared.catalogue.topic(topic).await };
            Ok(record?.partitions)
        };
        self.shared.known_counts.ask(topic.clone(), count).await
    }

    /// A partitioned topic's partitions, in order, or else the topic itself.
    pub async fn parts(&self, topic: &TopicName) -> Result<Vec<TopicName>, RoutingError> {
        let count = self.shared.catalogue.topic(topic).await?.partitions;
        if count == 0 {
            return Ok(vec![topic.clone()]);
        }
        let existing = self.shared.catalogue.partitions(topic).await?;
        Ok((0..count).map(|index| topic.partition(index)).filter(|part| existing.binary_search(part).is_ok()).collect())
    }

    /// The durable subscriptions that any of these topics has.
    pub async fn subscriptions(
        &self,
        parts: &[TopicName],
    ) -> Result<BTreeMap<SubscriptionName, Properties>, RoutingError> {
        let mut all = BTreeMap::new();
        for reply in self.request_each(parts, &TopicRequest::Subscriptions).await {
            if let TopicReply::Subscriptions(subscriptions) = reply? {
                all.extend(subscriptions);
            }
        }
        Ok(all)
    }

    /// Brings a partitioned topic to `count` partitions, and restores any that are missing.
    ///
    /// New partitions get the durable subscriptions before any producer sees them, so that none misses a message,
    /// and again after, for a subscription that was made meanwhile.
    pub async fn grow(&self, topic: &TopicName, count: u32) -> Result<(), RoutingError> {
        let old = self.parts(topic).await?;
        let new: Vec<_> = (0..count).map(|index| topic.partition(index)).filter(|part| !old.contains(part)).collect();
        self.shared.catalogue.create_partitions(topic, count, self.owners().map().view().topic_limits(topic)).await?;
        self.copy_subscriptions(&old, &new).await?;
        self.shared.catalogue.raise_partition_count(topic, count).await?;
        self.announce_count(topic).await?;
        self.copy_subscriptions(&old, &new).await
    }

    async fn copy_subscriptions(&self, from: &[TopicName], to: &[TopicName]) -> Result<(), RoutingError> {
        let copy = |(name, properties)| self.subscribe_each(to, name, properties);
        stream::iter(self.subscriptions(from).await?).map(Ok).try_for_each(copy).await
    }

    /// Makes the topic and the subscription where they are missing, so that what is published there is kept.
    pub async fn keep_for(&self, topic: &TopicName, subscription: &SubscriptionName) -> Result<(), RoutingError> {
        let parts = match self.count_partitions(topic, true).await? {
            0 => vec![topic.clone()],
            count => (0..count).map(|index| topic.partition(index)).collect(),
        };
        self.subscribe_each(&parts, subscription.clone(), Properties::new()).await
    }

    /// From their earliest messages, where the subscription is missing.
    pub async fn subscribe_each(
        &self,
        parts: &[TopicName],
        name: SubscriptionName,
        properties: Properties,
    ) -> Result<(), RoutingError> {
        let request = TopicRequest::CreateSubscription { name, start: StartPosition::Earliest, properties };
        self.request_each(parts, &request).await.into_iter().try_for_each(|reply| match reply {
            Ok(_) | Err(RoutingError::Owner(OwnerError::SubscriptionExists(_))) => Ok(()),
            Err(error) => Err(error),
        })
    }

    /// Answers with the topic's count of partitions and, if it has any, with news of later counts.
    pub(crate) async fn resolve(&self, topic: &TopicName) -> Result<(u32, Option<watch::Receiver<u32>>), RoutingError> {
        // Listening comes first, so that no growth falls between the two.
        let counts = self.shared.partition_counts.lock().entry(topic.clone()).or_default().subscribe();
        let count = self.count_partitions(topic, true).await?;
        Ok((count, (count > 0).then_some(counts)))
    }

    async fn announce_count(&self, topic: &TopicName) -> Result<(), CatalogueError> {
        match self.shared.catalogue.topic(topic).await {
            Ok(record) => {
                if let Some(counts) = self.shared.partition_counts.lock().get(topic) {
                    counts.send_replace(record.partitions);
                }
                Ok(())
            }
            Err(CatalogueError::NotFound(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Tells live producers and consumers when their topics gain partitions.
    pub async fn follow_growth(self) -> Infallible {
        let (map, mut announced) = (self.owners().map(), None);
        loop {
            let view = map.view();
            self.shared.partition_counts.lock().retain(|_, counts| counts.receiver_count() > 0);
            self.shared.accounts.prune(|tenant| view.tenants.contains_key(tenant));
            if announced != Some(view.partitions_version) {
                match self.announce_counts().await {
                    Ok(()) => announced = Some(view.partitions_version),
                    Err(error) => tracing::warn!(%error, "new partitions will be noticed once the catalogue answers"),
                }
            }
            tokio::time::timeout(GROWTH_RETRY_INTERVAL, map.changed(&view)).await.ok();
        }
    }

    async fn announce_counts(&self) -> Result<(), CatalogueError> {
        let topics: Vec<TopicName> = self.shared.partition_counts.lock().keys().cloned().collect();
        for topic in &topics {
            self.announce_count(topic).await?;
        }
        Ok(())
    }
}
