//! Other clusters, and which of them a topic is replicated to.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::isolation::null_as_empty;

/// As the only cluster that a message names, it keeps the message where it is published.
pub const LOCAL_ONLY: &str = "__local__";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterData {
    /// Replication goes here, unless there is a `serviceUrlTls`.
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
    /// A token of one of its superusers, with `token:` in front or without. It is never shown. An update keeps it unless
    /// it gives another, or an empty one, or changes where replication goes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub authentication_parameters: Option<Secret>,
    /// PEM, in place of the authorities that the system trusts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trusted_certificates: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(String);

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("(hidden)")
    }
}

impl ClusterData {
    pub fn replication_url(&self) -> Option<&str> {
        [&self.service_url_tls, &self.service_url].into_iter().flatten().map(String::as_str).find(|url| !url.is_empty())
    }

    pub fn token(&self) -> Option<&str> {
        let Secret(text) = self.authentication_parameters.as_ref()?;
        Some(text.strip_prefix("token:").unwrap_or(text).trim()).filter(|token| !token.is_empty())
    }
}

/// The others of a list of clusters. One that a list leaves out has none.
pub fn peers_in<'a>(clusters: &'a BTreeSet<String>, own: &'a str) -> impl Iterator<Item = &'a String> {
    clusters.iter().filter(move |cluster| *cluster != own && clusters.contains(own))
}
