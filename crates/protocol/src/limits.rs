//! The policies that limit clients, in the shapes of Pulsar's admin API, and tenants' quotas.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::{Policies, SubscriptionType};

/// What a limit on unacknowledged entries can be at most, and what 0 stands for. Each takes memory at its owner.
pub const UNACKED_MAX: u64 = 1_000_000;
pub const UNACKED_PER_CONSUMER: u64 = 50_000;
pub const UNACKED_PER_SUBSCRIPTION: u64 = 200_000;

/// As in Pulsar, a limit of zero or less is none.
pub fn limit(value: Option<i64>) -> Option<u64> {
    value?.try_into().ok().filter(|limit| *limit > 0)
}

/// For each second, on a topic or on each partition. Zero or less is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct PublishRate {
    #[serde(rename = "publishThrottlingRateInMsg")]
    pub messages: i64,
    #[serde(rename = "publishThrottlingRateInByte")]
    pub bytes: i64,
}

/// For each period. Zero or less is no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct DispatchRate {
    #[serde(rename = "dispatchThrottlingRateInMsg")]
    pub messages: i64,
    #[serde(rename = "dispatchThrottlingRateInByte")]
    pub bytes: i64,
    /// The limits are on top of the rate at which the topic is being published to.
    #[serde(rename = "relativeToPublishRate")]
    pub is_relative: bool,
    #[serde(rename = "ratePeriodInSecond")]
    pub period_seconds: i32,
}

impl Default for DispatchRate {
    fn default() -> Self {
        Self { messages: -1, bytes: -1, is_relative: false, period_seconds: 1 }
    }
}

/// How often a consumer of one name and host may subscribe in each period. Zero or less is no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct SubscribeRate {
    #[serde(rename = "subscribeThrottlingRatePerConsumer")]
    pub count: i64,
    #[serde(rename = "ratePeriodInSecond")]
    pub period_seconds: i32,
}

impl Default for SubscribeRate {
    fn default() -> Self {
        Self { count: -1, period_seconds: 30 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DelayedDelivery {
    /// If not, messages that are published from now on are delivered at once.
    pub active: bool,
    /// The lateness in milliseconds that would do. Messages are sent as soon as they are due, whatever it is.
    #[serde(serialize_with = "whole")]
    pub tick_time: f64,
    /// A longer delay is refused. 0 for no limit.
    #[serde(alias = "maxDelayInMillis")]
    pub max_delivery_delay_in_millis: i64,
}

/// Go's admin client sends a float, and Java's reads an integer.
fn whole<S: serde::Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_i64(*value as i64)
}

impl Default for DelayedDelivery {
    fn default() -> Self {
        Self { active: true, tick_time: 1000.0, max_delivery_delay_in_millis: 0 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TopicType {
    NonPartitioned,
    Partitioned,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AutoTopicCreation {
    #[serde(default)]
    pub allow_auto_topic_creation: bool,
    #[serde(default, deserialize_with = "empty_as_none", skip_serializing_if = "Option::is_none")]
    pub topic_type: Option<TopicType>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_num_partitions: Option<i64>,
}

/// Go's admin client sends an empty string for none.
fn empty_as_none<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<TopicType>, D::Error> {
    let name = Option::<String>::deserialize(deserializer)?.filter(|name| !name.is_empty());
    name.map(|name| TopicType::deserialize(serde::de::value::StringDeserializer::new(name))).transpose()
}

impl Default for AutoTopicCreation {
    fn default() -> Self {
        Self {
            allow_auto_topic_creation: true,
            topic_type: Some(TopicType::NonPartitioned),
            default_num_partitions: None,
        }
    }
}

impl AutoTopicCreation {
    /// How many partitions a topic gets at its first use, if it is created at all.
    pub fn partitions(self) -> Option<u32> {
        let count = self.default_num_partitions.and_then(|count| count.try_into().ok()).unwrap_or(1);
        let count = if self.topic_type == Some(TopicType::Partitioned) { count } else { 0 };
        self.allow_auto_topic_creation.then_some(count)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AutoSubscriptionCreation {
    #[serde(default)]
    pub allow_auto_subscription_creation: bool,
}

/// Empty for all.
pub type SubscriptionTypes = BTreeSet<SubscriptionType>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum SubscriptionAuthMode {
    #[default]
    None,
    /// A role that is no admin may use only subscriptions whose names begin with its own.
    Prefix,
}

impl Policies {
    pub fn creates_subscriptions(&self) -> bool {
        self.auto_subscriptions.is_none_or(|policy| policy.allow_auto_subscription_creation)
    }

    pub fn delay_max(&self) -> Option<Duration> {
        limit(self.delays.filter(|it| it.active).map(|it| it.max_delivery_delay_in_millis)).map(Duration::from_millis)
    }

    /// For one consumer, and for its subscription.
    pub fn unacked_max(&self) -> (u64, u64) {
        let of = |set: Option<i64>, usual| set.map_or(usual, |_| limit(set).unwrap_or(UNACKED_MAX).min(UNACKED_MAX));
        (
            of(self.unacked_per_consumer, UNACKED_PER_CONSUMER),
            of(self.unacked_per_subscription, UNACKED_PER_SUBSCRIPTION),
        )
    }
}

/// What a tenant may use, over all gateways together. What is left out has no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TenantQuota {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub publish_messages_per_second: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub publish_bytes_per_second: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispatch_bytes_per_second: Option<u64>,
    /// Of one copy of its messages, on storage nodes or in the tier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_bytes: Option<u64>,
    /// Open producers, consumers and readers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<u64>,
    /// Each partition counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topics: Option<u64>,
}

impl TenantQuota {
    /// Messages published, bytes published and bytes dispatched.
    pub fn rates(&self) -> [Option<u64>; 3] {
        [self.publish_messages_per_second, self.publish_bytes_per_second, self.dispatch_bytes_per_second]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limited {
    Producers,
    Consumers,
    Subscriptions,
    Subscribes,
    Topics,
    Connections,
    Storage,
}

/// The reason names the policy or the quota.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{reason}")]
pub struct LimitReached {
    pub what: Limited,
    pub reason: String,
}

impl Limited {
    pub fn reached(self, place: impl std::fmt::Display, name: &str, limit: u64) -> LimitReached {
        LimitReached { what: self, reason: format!("{place} has reached its limit of {limit} ({name})") }
    }

    /// Fails if `count` is as many as there may be.
    pub fn check(
        self,
        place: impl std::fmt::Display,
        name: &str,
        policy: Option<i64>,
        count: impl FnOnce() -> usize,
    ) -> Result<(), LimitReached> {
        limit(policy).filter(|limit| count() as u64 >= *limit).map_or(Ok(()), |it| Err(self.reached(place, name, it)))
    }
}
