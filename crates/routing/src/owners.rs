//! Finds a topic's owner, and keeps the links to owners in step with the cluster.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use geminga_cluster::{AssignError, Assigner, ClusterMap, View};
use geminga_metadata::Member;
use geminga_protocol::{MemberId, TopicName};
use geminga_rpc::{Dial, OwnerError, OwnerService, Probe, TopicReply, TopicRequest};
use parking_lot::Mutex;

use crate::router::{CALL_TIMEOUT, RoutingError};

const SEARCH_INTERVAL: Duration = Duration::from_millis(100);
const MOVED_RETRY_DELAY: Duration = Duration::from_millis(10);
/// How long an owner has to let go of a topic that is no longer its own, before its attachments are cut.
const RELEASE_TIME_MAX: Duration = Duration::from_secs(3);
/// How long a call waits for there to be any owner.
const NO_OWNER_PATIENCE: u32 = 100;

/// Cheap to clone.
#[derive(Clone)]
pub struct Owners(Arc<Shared>);

struct Shared {
    map: ClusterMap,
    assigner: Arc<Assigner>,
    dial: Dial<MemberId, dyn OwnerService>,
    links: Mutex<BTreeMap<MemberId, Arc<dyn OwnerService>>>,
}

impl Owners {
    pub fn new(map: ClusterMap, assigner: Arc<Assigner>, dial: Dial<MemberId, dyn OwnerService>) -> Self {
        Self(Arc::new(Shared { map, assigner, dial, links: Mutex::default() }))
    }

    pub fn map(&self) -> &ClusterMap {
        &self.0.map
    }

    pub fn assigner(&self) -> &Assigner {
        &self.0.assigner
    }

    pub fn link(&self, owner: &Member) -> Arc<dyn OwnerService> {
        self.0.links.lock().entry(owner.id).or_insert_with(|| (self.0.dial)(owner.id, &owner.address)).clone()
    }

    /// Waits until the topic has an owner that answers.
    pub(crate) async fn find(&self, topic: &TopicName) -> Result<Arc<dyn OwnerService>, RoutingError> {
        let mut searches = 0;
        loop {
            let view = self.map().view();
            if let Some(owner) = view.owner_of(topic).and_then(|id| view.member(id)) {
                let link = self.link(owner);
                if link.probe().await == Probe::Alive {
                    return Ok(link);
                }
            } else {
                match self.assigner().assign_bundle_of(topic).await {
                    Err(AssignError::Catalogue(error)) => return Err(error.into()),
                    Err(error) if searches >= NO_OWNER_PATIENCE => {
                        return Err(OwnerError::Unavailable(error.to_string()).into());
                    }
                    Err(AssignError::NoOwner | AssignError::Isolated(_)) | Ok(()) => searches += 1,
                }
            }
            tokio::time::timeout(SEARCH_INTERVAL, self.map().changed(&view)).await.ok();
        }
    }

    /// An owner has said that a topic is moving, which the map may not show yet.
    pub(crate) async fn catch_up(&self) {
        // With the catalogue away, the routes that are known are the only ones.
        let map = self.map().clone();
        tokio::time::timeout(SEARCH_INTERVAL, tokio::spawn(async move { map.refresh().await })).await.ok();
    }

    /// Asks a plain topic or one partition, wherever it goes meanwhile.
    pub async fn request(&self, topic: &TopicName, request: TopicRequest) -> Result<TopicReply, RoutingError> {
        let ask = async {
            loop {
                match self.find(topic).await?.request(topic, request.clone()).await {
                    Err(OwnerError::Moved) => self.catch_up().await,
                    reply => return Ok(reply?),
                }
                tokio::time::sleep(MOVED_RETRY_DELAY).await;
            }
        };
        tokio::time::timeout(CALL_TIMEOUT, ask).await.map_err(|_| RoutingError::TimedOut)?
    }

    /// Cuts the links to owners that have left, so that nothing waits for one that is frozen.
    pub async fn follow_members(self) -> Infallible {
        let mut view = self.map().view();
        loop {
            view = self.map().changed(&view).await;
            self.0
                .links
                .lock()
                .extract_if(.., |id, _| view.member(*id).is_none())
                .for_each(|(_, link)| link.disconnect());
        }
    }

    /// Cuts the attachments that an owner keeps although their bundles have gone, as when it cannot see the catalogue.
    pub async fn follow_bundles(self) -> Infallible {
        let mut earlier = self.map().view();
        loop {
            earlier = self.map().changed(&earlier).await;
            tokio::time::sleep(RELEASE_TIME_MAX).await;
            let views: [&View; 2] = [&earlier, &self.map().view()];
            for (id, link) in self.0.links.lock().iter() {
                link.abandon(&|topic| views.iter().all(|view| view.owner_of(topic) != Some(*id)));
            }
        }
    }
}
