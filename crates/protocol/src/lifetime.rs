//! The policies on how long messages, subscriptions and topics last, in the shapes of Pulsar's admin API.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Policies;

/// How long a ledger stays on its storage nodes after it is in the tier, unless a policy says otherwise.
pub const OFFLOAD_LAG_MILLIS: i64 = 4 * 3_600_000;

/// How much of what is acknowledged is kept. A message goes once it is past either limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Retention {
    /// -1 for no limit.
    #[serde(rename = "retentionTimeInMinutes")]
    pub minutes: i64,
    /// Of the whole topic, in MiB. -1 for no limit.
    #[serde(rename = "retentionSizeInMB")]
    pub mebibytes: i64,
}

impl Retention {
    pub fn time(self) -> Option<Duration> {
        Some(Duration::from_secs(u64::try_from(self.minutes).ok()?.saturating_mul(60)))
    }

    pub fn bytes(self) -> Option<u64> {
        Some(u64::try_from(self.mebibytes).ok()?.saturating_mul(1 << 20))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum QuotaAction {
    /// Producers wait.
    #[serde(rename = "producer_request_hold")]
    Hold,
    /// Publishes fail.
    #[serde(rename = "producer_exception")]
    Refuse,
    /// The oldest messages count as acknowledged.
    #[serde(rename = "consumer_backlog_eviction")]
    Evict,
}

/// A quota of one type heeds only that type's limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BacklogQuota {
    /// In bytes. Negative for no limit.
    pub limit_size: i64,
    /// In seconds. Zero or less for no limit.
    pub limit_time: i64,
    pub policy: QuotaAction,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum InactiveMode {
    #[default]
    #[serde(rename = "delete_when_no_subscriptions")]
    NoSubscriptions,
    #[serde(rename = "delete_when_subscriptions_caught_up")]
    CaughtUp,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct InactiveTopics {
    pub inactive_topic_delete_mode: InactiveMode,
    pub max_inactive_duration_seconds: u32,
    pub delete_while_inactive: bool,
}

fn above_zero(count: i64, unit_seconds: u64) -> Option<Duration> {
    u64::try_from(count).ok().filter(|count| *count > 0).map(|it| Duration::from_secs(it.saturating_mul(unit_seconds)))
}

/// Each of these is `None` where the policy is unset or switched off.
impl Policies {
    pub fn time_to_live(&self) -> Option<Duration> {
        above_zero(self.ttl_seconds?, 1)
    }

    pub fn subscription_life(&self) -> Option<Duration> {
        above_zero(self.subscription_minutes?, 60)
    }

    pub fn backlog_bytes_max(&self) -> Option<(u64, QuotaAction)> {
        self.size_quota.and_then(|quota| Some((quota.limit_size.try_into().ok()?, quota.policy)))
    }

    pub fn backlog_age_max(&self) -> Option<(Duration, QuotaAction)> {
        self.age_quota.and_then(|quota| Some((above_zero(quota.limit_time, 1)?, quota.policy)))
    }

    pub fn compaction_bytes(&self) -> Option<u64> {
        self.compaction_threshold?.try_into().ok().filter(|bytes| *bytes > 0)
    }

    pub fn offload_bytes(&self) -> Option<u64> {
        self.offload_threshold?.try_into().ok()
    }

    pub fn offload_age(&self) -> Option<Duration> {
        self.offload_seconds?.try_into().ok().map(Duration::from_secs)
    }

    /// `None` if the copies on storage nodes stay.
    pub fn offload_lag(&self) -> Option<Duration> {
        self.offload_lag_millis.unwrap_or(OFFLOAD_LAG_MILLIS).try_into().ok().map(Duration::from_millis)
    }
}
