//! Settings that administrators and clients choose, and the facts that the catalogue keeps of a ledger.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::Timestamp;

pub type Properties = BTreeMap<String, String>;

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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum SubscriptionType {
    #[default]
    Exclusive,
    Failover,
    Shared,
    #[serde(rename = "Key_Shared")]
    KeyShared,
}

impl SubscriptionType {
    pub const ALL: [Self; 4] = [Self::Exclusive, Self::Failover, Self::Shared, Self::KeyShared];

    pub fn name(self) -> &'static str {
        match self {
            Self::Exclusive => "Exclusive",
            Self::Failover => "Failover",
            Self::Shared => "Shared",
            Self::KeyShared => "Key_Shared",
        }
    }

    /// Whether one consumer at a time receives everything, in order.
    pub fn is_single_active(self) -> bool {
        matches!(self, Self::Exclusive | Self::Failover)
    }
}

/// Go's admin client sends `null` for an empty list.
fn null_as_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeSet<String>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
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

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterData {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_url_tls: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker_service_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker_service_url_tls: Option<String>,
    #[serde(deserialize_with = "null_as_empty", skip_serializing_if = "BTreeSet::is_empty")]
    pub peer_cluster_names: BTreeSet<String>,
}

/// How far a ledger reaches.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LedgerSize {
    pub entries: u64,
    pub bytes: u64,
    /// The broker's time at the last entry.
    pub last_time: Timestamp,
}
