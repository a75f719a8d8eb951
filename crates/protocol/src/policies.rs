//! Settings that administrators and clients choose, and the facts that the catalogue keeps of a ledger.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Affinity, AutoSubscriptionCreation, AutoTopicCreation, AutoUpdateStrategy, BacklogQuota, CompatibilityStrategy,
    DelayedDelivery, DispatchRate, InactiveTopics, PersistencePolicy, PublishRate, Retention, SubscribeRate,
    SubscriptionAuthMode, Timestamp, isolation::null_as_empty,
};

pub type Properties = BTreeMap<String, String>;

/// One setting of a namespace or a topic.
pub struct Policy<T> {
    /// As it is stored, and as Pulsar shows it among a namespace's policies.
    pub name: &'static str,
    pub read: fn(&Policies) -> Option<T>,
}

macro_rules! policies {
    ($($constant:ident, $field:ident: $kind:ty = $name:literal;)*) => {
        /// What is set on one namespace or topic.
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
        pub struct Policies {
            $(#[serde(rename = $name, skip_serializing_if = "Option::is_none")] pub $field: Option<$kind>,)*
        }

        impl Policies {
            $(pub const $constant: Policy<$kind> = Policy { name: $name, read: |policies| Clone::clone(&policies.$field) };)*

            /// Takes from `wider` what is not set here.
            #[must_use]
            pub fn or(self, wider: &Self) -> Self {
                Self { $($field: self.$field.or_else(|| Clone::clone(&wider.$field)),)* }
            }
        }
    };
}

policies! {
    PERSISTENCE, persistence: PersistencePolicy = "persistence";
    DEDUPLICATION, deduplication: bool = "deduplicationEnabled";
    ENCRYPTION_REQUIRED, encryption_required: bool = "encryption_required";
    SCHEMA_STRATEGY, schema_strategy: CompatibilityStrategy = "schema_compatibility_strategy";
    SCHEMA_OLD_STRATEGY, schema_old_strategy: AutoUpdateStrategy = "schema_auto_update_compatibility_strategy";
    SCHEMA_AUTO_UPDATE, schema_auto_update: bool = "is_allow_auto_update_schema";
    SCHEMA_REQUIRED, schema_required: bool = "schema_validation_enforced";
    PAUSE, pause: Pause = "pause";
    RETENTION, retention: Retention = "retention_policies";
    TTL, ttl_seconds: i64 = "message_ttl_in_seconds";
    SUBSCRIPTION_EXPIRY, subscription_minutes: i64 = "subscription_expiration_time_minutes";
    INACTIVE_TOPICS, inactive_topics: InactiveTopics = "inactive_topic_policies";
    SIZE_QUOTA, size_quota: BacklogQuota = "destination_storage";
    AGE_QUOTA, age_quota: BacklogQuota = "message_age";
    COMPACTION_THRESHOLD, compaction_threshold: i64 = "compaction_threshold";
    OFFLOAD_THRESHOLD, offload_threshold: i64 = "offload_threshold";
    OFFLOAD_SECONDS, offload_seconds: i64 = "offload_threshold_in_seconds";
    OFFLOAD_LAG, offload_lag_millis: i64 = "offload_deletion_lag_ms";
    PUBLISH_RATE, publish_rate: PublishRate = "publishMaxMessageRate";
    DISPATCH_RATE, dispatch_rate: DispatchRate = "topicDispatchRate";
    SUBSCRIPTION_DISPATCH_RATE, subscription_dispatch_rate: DispatchRate = "subscriptionDispatchRate";
    SUBSCRIBE_RATE, subscribe_rate: SubscribeRate = "clusterSubscribeRate";
    PRODUCERS_MAX, producers_max: i64 = "max_producers_per_topic";
    CONSUMERS_MAX, consumers_max: i64 = "max_consumers_per_topic";
    CONSUMERS_PER_SUBSCRIPTION, consumers_per_subscription: i64 = "max_consumers_per_subscription";
    SUBSCRIPTIONS_MAX, subscriptions_max: i64 = "max_subscriptions_per_topic";
    TOPICS_MAX, topics_max: i64 = "max_topics_per_namespace";
    UNACKED_PER_CONSUMER, unacked_per_consumer: i64 = "max_unacked_messages_per_consumer";
    UNACKED_PER_SUBSCRIPTION, unacked_per_subscription: i64 = "max_unacked_messages_per_subscription";
    MESSAGE_BYTES_MAX, message_bytes_max: i64 = "max_message_size";
    DELAYS, delays: DelayedDelivery = "delayed_delivery_policies";
    SNAPSHOT_INTERVAL, snapshot_seconds: i64 = "deduplicationSnapshotIntervalSeconds";
    AUTO_TOPICS, auto_topics: AutoTopicCreation = "autoTopicCreationOverride";
    AUTO_SUBSCRIPTIONS, auto_subscriptions: AutoSubscriptionCreation = "autoSubscriptionCreationOverride";
    SUBSCRIPTION_TYPES, subscription_types: BTreeSet<SubscriptionType> = "subscription_types_enabled";
    SUBSCRIPTION_AUTH_MODE, subscription_auth_mode: SubscriptionAuthMode = "subscription_auth_mode";
    AFFINITY, affinity: Affinity = "bookieAffinityGroup";
    ANTI_AFFINITY, anti_affinity: String = "antiAffinityGroup";
    REPLICATION, replication: BTreeSet<String> = "replication_clusters";
    REPLICATOR_DISPATCH_RATE, replicator_dispatch_rate: DispatchRate = "replicatorDispatchRate";
}

impl Policies {
    /// The names of those that act on a topic even while it is not loaded.
    pub const ON_IDLE_TOPICS: [&str; 11] = [
        Self::REPLICATION.name,
        Self::RETENTION.name,
        Self::TTL.name,
        Self::SUBSCRIPTION_EXPIRY.name,
        Self::INACTIVE_TOPICS.name,
        Self::SIZE_QUOTA.name,
        Self::AGE_QUOTA.name,
        Self::COMPACTION_THRESHOLD.name,
        Self::OFFLOAD_THRESHOLD.name,
        Self::OFFLOAD_SECONDS.name,
        Self::OFFLOAD_LAG.name,
    ];

    /// The names of those that rest on one cluster's machines, and so are not replicated.
    pub const LOCAL: [&str; 7] = [
        Self::PERSISTENCE.name,
        Self::AFFINITY.name,
        Self::ANTI_AFFINITY.name,
        Self::PAUSE.name,
        Self::OFFLOAD_THRESHOLD.name,
        Self::OFFLOAD_SECONDS.name,
        Self::OFFLOAD_LAG.name,
    ];
}

/// What an operator has stopped for the time being.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Pause {
    /// Publishes are refused.
    pub writes: bool,
    /// Consumers stay connected, and are sent nothing.
    pub reads: bool,
}

/// Whom a producer shares its topic with.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum AccessMode {
    #[default]
    Shared,
    /// Nobody, and it fails if another is there.
    Exclusive,
    WaitForExclusive,
    /// Nobody, and it evicts those that are there.
    ExclusiveWithFencing,
}

/// What a grant lets a role do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Produce,
    Consume,
    Functions,
    Sources,
    Sinks,
    Packages,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub enum SubscriptionType {
    #[default]
    Exclusive,
    Failover,
    Shared,
    #[serde(rename = "Key_Shared")]
    KeyShared,
    /// Each consumer has a subscription of its own, under its name.
    Broadcast,
}

impl SubscriptionType {
    pub const ALL: [Self; 5] = [Self::Exclusive, Self::Failover, Self::Shared, Self::KeyShared, Self::Broadcast];

    pub fn name(self) -> &'static str {
        match self {
            Self::Exclusive => "Exclusive",
            Self::Failover => "Failover",
            Self::Shared => "Shared",
            Self::KeyShared => "Key_Shared",
            Self::Broadcast => "Broadcast",
        }
    }

    /// Whether one consumer at a time receives everything, in order.
    pub fn is_single_active(self) -> bool {
        matches!(self, Self::Exclusive | Self::Failover | Self::Broadcast)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TenantInfo {
    /// Roles that may do everything within the tenant.
    #[serde(deserialize_with = "null_as_empty")]
    pub admin_roles: BTreeSet<String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub allowed_clusters: BTreeSet<String>,
}

/// How far a ledger reaches.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LedgerSize {
    pub entries: u64,
    pub bytes: u64,
    /// The broker's time at the last entry.
    pub last_time: Timestamp,
}
