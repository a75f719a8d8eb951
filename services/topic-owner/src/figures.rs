//! What an owner tells its monitoring. Each loaded topic posts its own whenever it tidies up.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

use geminga_protocol::{Latencies, NamespaceName};

use crate::TopicOwner;

/// Of one topic, or summed over many.
#[derive(Debug, Clone, Copy, Default)]
pub struct TopicFigures {
    pub topics: u64,
    pub producers: u64,
    pub consumers: u64,
    /// Over all durable subscriptions.
    pub backlog_entries: u64,
    pub backlog_bytes: u64,
    pub stored_bytes: u64,
    /// How many of the topics hold or refuse producers, and how many cannot read for consumers.
    pub over_quota: u64,
    pub unreadable: u64,
}

impl TopicFigures {
    pub fn add(&mut self, other: Self) {
        self.topics += other.topics;
        self.producers += other.producers;
        self.consumers += other.consumers;
        self.backlog_entries += other.backlog_entries;
        self.backlog_bytes += other.backlog_bytes;
        self.stored_bytes += other.stored_bytes;
        self.over_quota += other.over_quota;
        self.unreadable += other.unreadable;
    }
}

/// Of replication to one other cluster, by one topic or by many.
#[derive(Debug, Clone, Copy, Default)]
pub struct PeerFigures {
    pub backlog_entries: u64,
    /// The longest.
    pub lag_seconds: u64,
    pub failing_topics: u64,
}

pub struct OwnerFigures {
    pub peers: BTreeMap<String, PeerFigures>,
    pub bundles: usize,
    pub has_lease: bool,
    pub write_times: Latencies,
    pub write_failures: u64,
    pub namespaces: BTreeMap<NamespaceName, TopicFigures>,
}

impl TopicOwner {
    pub fn figures(&self) -> OwnerFigures {
        let (services, mut namespaces) = (&self.services, BTreeMap::<_, TopicFigures>::new());
        let mut peers = BTreeMap::<String, PeerFigures>::new();
        for (topic, handle) in self.handles() {
            for (cluster, posted) in handle.vitals.peers.lock().iter() {
                let sums = peers.entry(cluster.clone()).or_default();
                sums.backlog_entries += posted.backlog_entries;
                sums.lag_seconds = sums.lag_seconds.max(posted.lag_seconds);
                sums.failing_topics += posted.failing_topics;
            }
            let posted = *handle.vitals.figures.lock();
            namespaces.entry(topic.namespace()).or_default().add(TopicFigures { topics: 1, ..posted });
        }
        OwnerFigures {
            bundles: services.map.view().owned_bundles().filter(|bundle| bundle.owner == Some(services.id)).count(),
            has_lease: !self.lease.has_lapsed(),
            write_times: *services.write_times.lock(),
            write_failures: services.write_failures.load(Relaxed),
            namespaces,
            peers,
        }
    }
}
