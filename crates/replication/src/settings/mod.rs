//! Keeps the settings of replicated namespaces alike in all their clusters. For each setting, the latest change wins.

mod comparison;
mod deletions;
mod key;
mod local;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use geminga_cluster::{ClusterMap, View};
use geminga_metadata::{Catalogue, CatalogueError, Role, SharedSetting, Stamp};
use geminga_protocol::MemberId;
use geminga_routing::Router;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use self::{
    comparison::{Comparison, clusters_in},
    key::Key,
    local::Local,
};
use crate::{PeerError, Peers};

/// Creating a topic or changing a namespace's properties does not raise the catalogue's version.
const ROUND_INTERVAL: Duration = Duration::from_secs(1);
const PAUSE_MIN: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Everything is sent again this often, for a peer that has been restored from a backup.
const REPEAT_INTERVAL: Duration = Duration::from_mins(5);
const PAGE_BYTES: usize = 64 << 10;

type Outgoing = Arc<Vec<SharedSetting>>;

pub struct SettingsExchange {
    local: Local,
    peers: Arc<Peers>,
    /// One for each peer, so that none waits for another.
    senders: BTreeMap<String, (watch::Sender<Outgoing>, AbortOnDropHandle<()>)>,
    obstacles: BTreeMap<Key, String>,
}

impl SettingsExchange {
    pub fn new(catalogue: Catalogue, router: Router) -> Self {
        let (peers, senders, obstacles) = Default::default();
        Self { local: Local { catalogue, router }, peers, senders, obstacles }
    }

    /// Works while this controller is the one that acts.
    pub async fn run(mut self, id: MemberId) -> Infallible {
        let (map, mut was_failing) = (self.local.router.owners().map().clone(), false);
        loop {
            let view = map.view();
            let acts = view.members_in(Role::Controller).next().is_some_and(|first| first.id == id);
            let has_work = if acts && view.halted.is_none() {
                self.compare(&view).await
            } else {
                self.senders.clear();
                Ok(false)
            };
            if let (Err(error), false) = (&has_work, std::mem::replace(&mut was_failing, has_work.is_err())) {
                tracing::warn!(%error, "settings are not shared with other clusters until the catalogue answers");
            }
            sleep(PAUSE_MIN).await;
            timeout(if has_work.unwrap_or(true) { ROUND_INTERVAL } else { Duration::MAX }, map.changed(&view))
                .await
                .ok();
        }
    }

    /// Answers whether another round is due even if the catalogue stays at its version.
    async fn compare(&mut self, view: &View) -> Result<bool, CatalogueError> {
        let Comparison { records, audiences, obstacles, deleted, .. } = Comparison::run(&self.local).await?;
        for (setting, cause) in obstacles.iter().filter(|(key, cause)| self.obstacles.get(key) != Some(cause)) {
            tracing::warn!(?setting, cause, "another cluster's setting cannot be applied, and will be tried again");
        }
        self.obstacles = obstacles;
        let mut outgoing = BTreeMap::<String, Vec<_>>::new();
        for (key, record) in &records {
            let peers = audiences.of(key).into_iter().chain(&record.owed);
            let peers = BTreeSet::from_iter(peers.filter(|peer| view.clusters.contains_key(*peer)));
            peers.into_iter().for_each(|peer| outgoing.entry(peer.clone()).or_default().push(record.setting.clone()));
        }
        self.senders.retain(|peer, _| outgoing.contains_key(peer));
        for (peer, settings) in outgoing {
            let (sender, _) = self.senders.entry(peer.clone()).or_insert_with(|| {
                let ((sender, latest), map) = (watch::channel(Outgoing::default()), self.local.router.owners().map());
                (
                    sender,
                    AbortOnDropHandle::new(tokio::spawn(keep_sending(map.clone(), self.peers.clone(), peer, latest))),
                )
            });
            sender.send_replace(settings.into());
        }
        Ok(!audiences.all.is_empty() || !deleted.is_empty())
    }
}

async fn keep_sending(map: ClusterMap, peers: Arc<Peers>, cluster: String, mut latest: watch::Receiver<Outgoing>) {
    let (mut sent, mut since, mut obstacle) = (HashMap::<String, Stamp>::new(), Instant::now(), None);
    loop {
        let settings = latest.borrow_and_update().clone();
        // A peer that was off a list may have forgotten what belongs to it.
        let is_new_list = |it: &SharedSetting| {
            sent.get(&it.name).is_some_and(|stamp| *stamp != it.stamp)
                && matches!(serde_json::from_str(&it.name), Ok(Key::Clusters(_)))
        };
        if since.elapsed() > REPEAT_INTERVAL || settings.iter().any(is_new_list) {
            (sent, since) = (HashMap::new(), Instant::now());
        }
        let mut unsent = Vec::from_iter(settings.iter().filter(|it| sent.get(&it.name) != Some(&it.stamp)).cloned());
        let send = async {
            let mut first_refused = None;
            while !unsent.is_empty() {
                let mut bytes = 0;
                let has_room = |it: &&SharedSetting| {
                    let before = bytes;
                    bytes += it.name.len() + it.value.to_string().len();
                    before < PAGE_BYTES
                };
                let count = unsent.iter().take_while(has_room).count();
                let mut refused =
                    peers.get(&map.view(), &cluster)?.share(&unsent[..count], count < unsent.len()).await?;
                sent.extend(
                    unsent.drain(..count).filter(|it| !refused.contains(&it.name)).map(|it| (it.name, it.stamp)),
                );
                first_refused = first_refused.or(refused.pop_first());
            }
            Ok::<_, PeerError>(first_refused.map(|name| format!("its tenant of {name} does not allow this cluster")))
        };
        let cause = send.await.unwrap_or_else(|error| Some(error.to_string()));
        if let Some(cause) = cause.as_ref().filter(|_| cause != obstacle) {
            tracing::warn!(cluster, cause, "settings wait to be sent to another cluster");
        }
        obstacle = cause;
        if obstacle.is_some() {
            sleep(RETRY_DELAY).await;
        } else if latest.changed().await.is_err() {
            return;
        }
    }
}

/// Leaves them for the controller to apply. Answers with the names of those whose tenant does not allow their source:
/// it may be somebody else's, of the same name.
pub async fn receive_settings(
    catalogue: &Catalogue,
    view: &View,
    source: &str,
    mut settings: Vec<SharedSetting>,
    has_more: bool,
) -> Result<BTreeSet<String>, CatalogueError> {
    let tenant_of = |setting: &SharedSetting| serde_json::from_str::<Key>(&setting.name).ok()?.tenant();
    let mut closed = BTreeSet::new();
    for tenant in BTreeSet::from_iter(settings.iter().filter_map(tenant_of)) {
        if view.tenants.contains_key(&tenant) && !catalogue.tenant(&tenant).await?.allowed_clusters.contains(source) {
            closed.insert(tenant);
        }
    }
    let refused = settings.extract_if(.., |it| tenant_of(it).is_some_and(|tenant| closed.contains(&tenant)));
    let refused = BTreeSet::from_iter(refused.map(|it| it.name));
    // A cluster that has parted from this one may have a list of its own, which is none of our concern.
    settings.retain(|setting| {
        let Ok(Key::Clusters(place)) = serde_json::from_str(&setting.name) else { return true };
        let own_list = view.policies_set_on(place.scope().name()).and_then(|it| it.replication.as_ref());
        clusters_in(&setting.value).contains(&view.name) || own_list.is_none_or(|list| list.contains(source))
    });
    catalogue.receive_settings(source, &settings, has_more).await?;
    Ok(refused)
}
