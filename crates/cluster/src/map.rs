//! This process's copy of the cluster's state. It outlasts an outage of the catalogue.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use geminga_metadata::{
    Arbiter, Bundle, CatalogueError, ClusterState, Member, Revision, Role, StorageNodeRecord, TenantRecord, TopicLimits,
};
use geminga_protocol::{
    Affinity, ClusterData, MemberId, NamespaceName, NodeId, Pause, Policies, Policy, Properties, TenantName, TopicName,
    limit, peers_in,
};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::Isolation;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const WENT_BACKWARDS: &str = "the catalogue went backwards while the cluster ran, as after a fail-over to a standby \
                              that was behind";

#[derive(Debug)]
pub struct View {
    /// This cluster's name, and all that it knows of.
    pub name: String,
    pub clusters: BTreeMap<String, ClusterData>,
    pub version: i64,
    pub partitions_version: i64,
    /// Why no ledger may be opened or collected.
    pub halted: Option<String>,
    /// In the order of joining.
    pub members: Vec<Member>,
    pub nodes: Vec<StorageNodeRecord>,
    pub tenants: BTreeMap<TenantName, TenantRecord>,
    /// The broker's settings, and the policies that they come to.
    pub settings: Properties,
    pub defaults: Policies,
    /// A namespace is under the first that covers it.
    pub isolation: BTreeMap<String, Isolation>,
    /// Those that have an owner, in order.
    bundles: BTreeMap<NamespaceName, Vec<Bundle>>,
    policies: BTreeMap<String, Policies>,
}

impl View {
    fn new(revision: Revision, mut state: ClusterState) -> Result<Self, CatalogueError> {
        let mut bundles = BTreeMap::<_, Vec<_>>::new();
        state.bundles.sort_by_key(|bundle| bundle.name.range);
        for bundle in state.bundles {
            bundles.entry(bundle.name.namespace.clone()).or_default().push(bundle);
        }
        let Revision { version, partitions_version, halted, .. } = revision;
        let ClusterState { name, clusters, members, nodes, policies, tenants, settings, isolation, .. } = state;
        let compiled = isolation.into_iter().map(|(name, policy)| Isolation::new(policy).map(|it| (name, it)));
        let isolation = compiled.collect::<Result<_, _>>().map_err(|it| CatalogueError::Unreadable(it.to_string()))?;
        let defaults = Policies::of_settings(&settings);
        Ok(Self {
            name,
            clusters,
            version,
            partitions_version,
            halted,
            members,
            nodes,
            tenants,
            settings,
            defaults,
            isolation,
            bundles,
            policies,
        })
    }

    pub fn member(&self, id: MemberId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn members_in(&self, role: Role) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(move |member| member.role == role)
    }

    /// The owners that may be given bundles.
    pub fn active_owners(&self) -> Vec<MemberId> {
        self.members_in(Role::Owner).filter(|owner| !owner.is_draining).map(|owner| owner.id).collect()
    }

    pub fn isolation_of(&self, namespace: &NamespaceName) -> Option<(&String, &Isolation)> {
        self.isolation.iter().find(|(_, isolation)| isolation.covers(namespace))
    }

    /// Those of the active owners that isolation policies allow for a namespace.
    pub fn owners_for(&self, namespace: &NamespaceName) -> Vec<MemberId> {
        let mut owners = Vec::from_iter(self.members_in(Role::Owner).filter(|owner| !owner.is_draining));
        match self.isolation_of(namespace) {
            Some((_, isolation)) => owners = isolation.choose(&owners),
            None => owners.retain(|owner| !self.isolation.values().any(|it| it.has_primary(owner))),
        }
        owners.into_iter().map(|owner| owner.id).collect()
    }

    /// The namespaces with a bundle on an active owner that is not for them, each with the owners that are.
    pub(crate) fn misplaced(&self) -> BTreeMap<NamespaceName, Vec<MemberId>> {
        let active = self.active_owners();
        let misplaced = |(namespace, bundles): (&NamespaceName, &Vec<Bundle>)| {
            let allowed = self.owners_for(namespace);
            let is_wrong = |owner: MemberId| active.contains(&owner) && !allowed.contains(&owner);
            bundles.iter().filter_map(|it| it.owner).any(is_wrong).then(|| (namespace.clone(), allowed))
        };
        self.bundles.iter().take_while(|_| !self.isolation.is_empty()).filter_map(misplaced).collect()
    }

    /// How many other namespaces of this one's tenant and anti-affinity group have bundles on each owner.
    pub fn rivals_of(&self, namespace: &NamespaceName) -> BTreeMap<MemberId, usize> {
        let group_of =
            |it: &NamespaceName| Some((self.policies.get(it.as_str())?.anti_affinity.as_ref()?, it.tenant()));
        let (group, mut counts) = (group_of(namespace), BTreeMap::new());
        let others = self.bundles.iter().take_while(|_| group.is_some()).filter(|(other, _)| *other != namespace);
        for (_, bundles) in others.filter(|(other, _)| group_of(other) == group) {
            let owners = BTreeSet::from_iter(bundles.iter().filter_map(|it| it.owner));
            owners.into_iter().for_each(|owner| *counts.entry(owner).or_default() += 1);
        }
        counts
    }

    pub fn node(&self, id: NodeId) -> Option<&StorageNodeRecord> {
        self.nodes.iter().find(|node| node.id == id)
    }

    pub fn owned_bundles(&self) -> impl Iterator<Item = &Bundle> {
        self.bundles.values().flatten()
    }

    /// `None` if the topic's bundle has no owner.
    pub fn bundle_of(&self, topic: &TopicName) -> Option<&Bundle> {
        let (bundles, hash) = (self.bundles.get(&topic.namespace())?, topic.bundle_hash());
        let candidate = bundles[..bundles.partition_point(|bundle| bundle.name.range.lower <= hash)].last();
        candidate.filter(|bundle| bundle.name.range.contains(hash))
    }

    pub fn owner_of(&self, topic: &TopicName) -> Option<MemberId> {
        self.bundle_of(topic)?.owner
    }

    /// What was set on this very namespace, topic or owner.
    pub fn policies_set_on(&self, name: &str) -> Option<&Policies> {
        self.policies.get(name)
    }

    /// Each list of replication clusters, with the name of the namespace or topic that it is set on.
    pub fn replication_lists(&self) -> impl Iterator<Item = (&str, &BTreeSet<String>)> {
        self.policies.iter().filter_map(|(scope, own)| Some((scope.as_str(), own.replication.as_ref()?)))
    }

    pub fn replicates_with(&self, topic: &TopicName, cluster: &str) -> bool {
        let clusters = self.policy_of(topic, &Policies::REPLICATION).filter(|_| topic.is_persistent());
        peers_in(&clusters.unwrap_or_default(), &self.name).any(|peer| peer == cluster)
    }

    /// Each set of groups that ledgers may go to, with the largest ensemble that a policy asks for there.
    pub fn largest_ensembles(&self) -> Vec<(Affinity, usize)> {
        let mut largest = vec![(Affinity::default(), 0)];
        for (scope, own) in &self.policies {
            let namespace =
                scope.contains("://").then(|| scope.parse::<TopicName>().ok()).flatten().map(|it| it.namespace());
            let placed = namespace.map_or(Some(own), |namespace| self.policies.get(namespace.as_str()));
            let affinity = placed.and_then(|it| it.affinity.clone()).unwrap_or_default();
            let ensemble = own.persistence.map_or(0, |it| it.quorums.ensemble);
            match largest.iter_mut().find(|(known, _)| *known == affinity) {
                Some((_, most)) => *most = ensemble.max(*most),
                None => largest.push((affinity, ensemble)),
            }
        }
        largest
    }

    pub fn topic_limits(&self, topic: &TopicName) -> TopicLimits {
        let tenant = self.tenants.get(&topic.namespace().tenant()).and_then(|tenant| tenant.quota.topics);
        TopicLimits { tenant, namespace: limit(self.policy_of(topic, &Policies::TOPICS_MAX)) }
    }

    fn defaults_for(&self, topic: &TopicName) -> Option<&Policies> {
        (!topic.is_system()).then_some(&self.defaults)
    }

    /// The topic's own policy, or else its partitioned topic's, its namespace's or the broker's.
    pub fn policy_of<T>(&self, topic: &TopicName, policy: &Policy<T>) -> Option<T> {
        let set_on = |name: &str| (policy.read)(self.policies.get(name)?);
        let of_whole = || set_on(topic.as_partition()?.0.as_str());
        set_on(topic.as_str())
            .or_else(of_whole)
            .or_else(|| set_on(topic.namespace().as_str()))
            .or_else(|| (policy.read)(self.defaults_for(topic)?))
    }

    /// All that apply to a topic.
    pub fn policies_of(&self, topic: &TopicName) -> Policies {
        let (whole, namespace) = (topic.whole(), topic.namespace());
        let scopes = [topic.as_str(), whole.as_str(), namespace.as_str()].into_iter();
        let paused = Policies { pause: Some(self.pause_of(topic)), ..Policies::default() };
        scopes.filter_map(|scope| self.policies.get(scope)).chain(self.defaults_for(topic)).fold(paused, Policies::or)
    }

    /// All that is stopped on the topic, on its partitioned topic and on its owner.
    pub fn pause_of(&self, topic: &TopicName) -> Pause {
        let scopes =
            [Some(topic.to_string()), Some(topic.whole().to_string()), self.owner_of(topic).map(|it| it.to_string())];
        let pauses = scopes.into_iter().filter_map(|scope| self.policies.get(&scope?)?.pause);
        pauses.fold(Pause::default(), |all, it| Pause { writes: all.writes | it.writes, reads: all.reads | it.reads })
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct ClusterMap(Arc<Shared>);

struct Shared {
    catalogue: Arc<dyn Arbiter>,
    view: Mutex<Arc<View>>,
    changed: Notify,
    last_poll: tokio::sync::Mutex<Poll>,
}

struct Poll {
    began: Instant,
    revision: Revision,
    outcome: Result<(), CatalogueError>,
}

impl ClusterMap {
    pub async fn load(catalogue: Arc<dyn Arbiter>) -> Result<Self, CatalogueError> {
        let (began, revision) = (Instant::now(), catalogue.revision().await?);
        let view = Mutex::new(Arc::new(View::new(revision.clone(), catalogue.cluster_state().await?)?));
        let last_poll = Poll { began, revision, outcome: Ok(()) }.into();
        Ok(Self(Arc::new(Shared { catalogue, view, changed: Notify::new(), last_poll })))
    }

    pub fn catalogue(&self) -> &Arc<dyn Arbiter> {
        &self.0.catalogue
    }

    pub fn view(&self) -> Arc<View> {
        self.0.view.lock().clone()
    }

    /// Waits for a view other than this one.
    pub async fn changed(&self, known: &Arc<View>) -> Arc<View> {
        loop {
            let changed = pin!(self.0.changed.notified());
            let view = self.view();
            if !Arc::ptr_eq(&view, known) {
                return view;
            }
            changed.await;
        }
    }

    /// A view that is at least as new as this call. Callers that come together share one poll.
    pub async fn refresh(&self) -> Result<Arc<View>, CatalogueError> {
        let asked = Instant::now();
        let mut last = self.0.last_poll.lock().await;
        if last.began <= asked {
            let began = Instant::now();
            last.outcome = self.poll(&mut last.revision).await;
            last.began = began;
        }
        last.outcome.clone().map(|()| self.view())
    }

    async fn poll(&self, known: &mut Revision) -> Result<(), CatalogueError> {
        let catalogue = self.catalogue();
        let mut revision = catalogue.revision().await?;
        if revision.instance != known.instance {
            return Err(CatalogueError::Invalid("the catalogue was replaced by another while this process ran".into()));
        }
        if revision.version < known.version || revision.next_ledger < known.next_ledger {
            catalogue.halt(WENT_BACKWARDS).await?;
            revision = catalogue.revision().await?;
        }
        if (revision.version, &revision.halted) != (known.version, &known.halted) {
            let view = View::new(revision.clone(), catalogue.cluster_state().await?)?;
            *self.0.view.lock() = Arc::new(view);
            self.0.changed.notify_waiters();
        }
        *known = revision;
        Ok(())
    }

    /// Keeps the map current.
    pub async fn follow(self) -> Infallible {
        let mut last_trouble = None;
        loop {
            let trouble = match self.refresh().await {
                Ok(view) => view.halted.as_ref().map(|reason| format!("the cluster is halted: {reason}")),
                Err(error) => Some(format!("{error}; active topics go on, and nothing changes hands")),
            };
            match (&trouble, &last_trouble) {
                (Some(trouble), last) if last.as_ref() != Some(trouble) => tracing::error!("{trouble}"),
                (None, Some(_)) => tracing::info!("the catalogue is in order again"),
                _ => {}
            }
            last_trouble = trouble;
            let in_time = async {
                tokio::time::sleep(POLL_INTERVAL).await;
                if last_trouble.is_none() {
                    self.catalogue().work_hint().await;
                }
            };
            tokio::select! {
                biased;
                () = self.catalogue().config_hint() => {}
                () = in_time => {}
            }
        }
    }
}
