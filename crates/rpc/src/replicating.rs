//! What one cluster tells another of its replicated subscriptions. It crosses between releases, so fields are only added.

use std::collections::BTreeMap;

use geminga_protocol::{BatchAcks, Properties, SubscriptionName};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

/// The id of a topic in the cluster where it takes publishes. With an offset there, it names an entry in every cluster.
pub type LogId = i64;

const REPLICATOR_PREFIX: &str = "geminga.replicator:";

/// The name of the producer that stores one log's entries in another cluster.
pub fn replicator_name(cluster: &str, log: LogId) -> String {
    format!("{REPLICATOR_PREFIX}{cluster}:{log}")
}

pub fn is_replicator_name(name: &str) -> bool {
    name.starts_with(REPLICATOR_PREFIX)
}

pub fn source_of_replicator(name: &str) -> Option<(&str, LogId)> {
    let (cluster, log) = name.strip_prefix(REPLICATOR_PREFIX)?.rsplit_once(':')?;
    Some((cluster, log.parse().ok()?))
}

/// What one subscription has acknowledged since it was last shipped. Applying it twice changes nothing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Shipment {
    pub subscription: SubscriptionName,
    /// A cluster that has the subscription only compares the filter.
    pub properties: Properties,
    /// Only for a cluster that lacks the subscription. It has passed all before these offsets.
    pub starts: BTreeMap<LogId, u64>,
    pub acked: BTreeMap<LogId, RoaringTreemap>,
    pub parts: Vec<(LogId, u64, BatchAcks)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ShipmentReceipt {
    /// For each shipment, whether it is applied and saved. One that is not is sent again.
    pub applied: Vec<bool>,
    /// Why one of them is not, unless that will pass by itself.
    pub obstacle: Option<String>,
    /// Where each other cluster's entries end here. Acknowledgements from there on could not be applied yet.
    pub reach: BTreeMap<LogId, u64>,
}
