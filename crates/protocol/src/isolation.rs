//! Which owners and which storage nodes are kept for which namespaces.

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::Properties;

/// The group of the storage nodes that were given none. They serve the namespaces that name none.
pub const DEFAULT_GROUP: &str = "default";

/// Go's admin client sends `null` for what is empty.
pub(crate) fn null_as_empty<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// The groups of storage nodes that a namespace's ledgers go to, with commas between.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Affinity {
    #[serde(rename = "bookkeeperAffinityGroupPrimary", deserialize_with = "null_as_empty")]
    pub primary: String,
    /// Used only where the primary groups have too few nodes that are up.
    #[serde(rename = "bookkeeperAffinityGroupSecondary", deserialize_with = "null_as_empty")]
    pub secondary: String,
}

impl Affinity {
    pub fn is_default(&self) -> bool {
        self.primary.is_empty() && self.secondary.is_empty()
    }

    /// 0 for a primary group and 1 for a secondary one. `None` if its nodes must not be used.
    pub fn rank(&self, group: &str) -> Option<usize> {
        let primary = if self.primary.is_empty() { DEFAULT_GROUP } else { &self.primary };
        [primary, &self.secondary].iter().position(|groups| groups.split(',').any(|it| it.trim() == group))
    }
}

/// Each pattern is a regular expression that must match a whole name. An owner's is its host, or its host and port.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct IsolationPolicy {
    pub namespaces: Vec<String>,
    /// These owners serve no namespace that is under no policy.
    pub primary: Vec<String>,
    /// These help out while fewer primary owners are running than `min_limit`.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub secondary: Vec<String>,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub auto_failover_policy: Failover,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Failover {
    pub policy_type: FailoverType,
    /// `min_limit` is 1 by default. `usage_threshold` can only be 100.
    #[serde(deserialize_with = "null_as_empty")]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub parameters: Properties,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum FailoverType {
    #[default]
    #[serde(rename = "min_available")]
    MinAvailable,
}
