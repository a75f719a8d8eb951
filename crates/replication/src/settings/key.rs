//! Names each setting that clusters share, and says which clusters it concerns.

use std::collections::{BTreeMap, BTreeSet};

use geminga_protocol::{NamespaceName, Policies, SubscriptionName, TenantName, TopicName, peers_in};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Place {
    Namespace(NamespaceName),
    Topic(TopicName),
}

/// Its JSON is its name in the catalogue and between clusters. They are applied in this order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Key {
    Tenant(TenantName),
    Quota(TenantName),
    Origins(TenantName),
    RevokedToken(String),
    RevokedSubject(String),
    /// True while that cluster has deleted a topic that has settings. Only it says so.
    Deleted(TopicName, String),
    /// Zero for a plain topic. It only ever rises.
    Partitions(TopicName),
    SubscriptionRoles(NamespaceName, SubscriptionName),
    Properties(NamespaceName),
    Policy(Place, String),
    Grant(Place, String),
    /// The list of clusters comes last, so that no message arrives ahead of the rest.
    Clusters(Place),
}

impl Place {
    pub(super) fn parse(name: &str) -> Option<Self> {
        if name.contains("://") { name.parse().ok().map(Self::Topic) } else { name.parse().ok().map(Self::Namespace) }
    }

    pub(super) fn namespace(&self) -> NamespaceName {
        match self {
            Self::Namespace(name) => name.clone(),
            Self::Topic(name) => name.namespace(),
        }
    }

    pub(super) fn scope(&self) -> geminga_metadata::Scope<'_> {
        match self {
            Self::Namespace(name) => geminga_metadata::Scope::Namespace(name),
            Self::Topic(name) => geminga_metadata::Scope::Topic(name),
        }
    }
}

impl Key {
    /// `None` for a policy that each cluster has on its own.
    pub(super) fn of_policy(place: Place, name: String) -> Option<Self> {
        match name.as_str() {
            name if Policies::LOCAL.contains(&name) => None,
            name if name == Policies::REPLICATION.name => Some(Self::Clusters(place)),
            _ => Some(Self::Policy(place, name)),
        }
    }

    pub(super) fn place(&self) -> Option<Place> {
        match self {
            Self::Partitions(topic) | Self::Deleted(topic, _) => Some(Place::Topic(topic.clone())),
            Self::SubscriptionRoles(name, _) | Self::Properties(name) => Some(Place::Namespace(name.clone())),
            Self::Policy(place, _) | Self::Grant(place, _) | Self::Clusters(place) => Some(place.clone()),
            _ => None,
        }
    }

    /// `None` unless it is a list of clusters.
    pub(super) fn listed_namespace(&self) -> Option<NamespaceName> {
        if let Self::Clusters(place) = self { Some(place.namespace()) } else { None }
    }

    pub(super) fn is_in(&self, namespaces: &BTreeSet<NamespaceName>) -> bool {
        !namespaces.is_empty() && self.place().is_some_and(|place| namespaces.contains(&place.namespace()))
    }

    pub(super) fn topic(&self) -> Option<TopicName> {
        if let Place::Topic(topic) = self.place()? { Some(topic) } else { None }
    }

    /// `None` for a revocation.
    pub(super) fn tenant(&self) -> Option<TenantName> {
        match self {
            Self::Tenant(name) | Self::Quota(name) | Self::Origins(name) => Some(name.clone()),
            _ => Some(self.place()?.namespace().tenant()),
        }
    }
}

type Clusters = BTreeSet<String>;

/// The other clusters that this one shares settings with.
#[derive(Default)]
pub(super) struct Audiences {
    /// By the lists that are set there.
    named: BTreeMap<Place, Clusters>,
    /// These also count the lists that are set further down.
    namespaces: BTreeMap<NamespaceName, Clusters>,
    tenants: BTreeMap<TenantName, Clusters>,
    pub(super) all: Clusters,
}

impl Audiences {
    pub(super) fn add(&mut self, place: &Place, list: &Clusters, own: &str) {
        for peer in peers_in(list, own) {
            let namespace = place.namespace();
            self.all.insert(peer.clone());
            self.tenants.entry(namespace.tenant()).or_default().insert(peer.clone());
            self.namespaces.entry(namespace).or_default().insert(peer.clone());
            self.named.entry(place.clone()).or_default().insert(peer.clone());
        }
    }

    pub(super) fn of(&self, key: &Key) -> BTreeSet<&String> {
        let lists = match (key, key.place()) {
            (Key::Tenant(name) | Key::Quota(name) | Key::Origins(name), _) => [self.tenants.get(name), None],
            (_, Some(Place::Namespace(name))) => [self.namespaces.get(&name), None],
            (_, Some(Place::Topic(topic))) => {
                [Place::Topic(topic.whole()), Place::Namespace(topic.namespace())].map(|place| self.named.get(&place))
            }
            (_, None) => [Some(&self.all), None],
        };
        lists.into_iter().flatten().flatten().collect()
    }
}
