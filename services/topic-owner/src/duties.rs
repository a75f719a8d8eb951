//! What an owner does for the cluster: gives up what is no longer its own, reports its load, and drains.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, sync::atomic::Ordering::Relaxed, time::Duration};

use geminga_cluster::Assigner;
use geminga_metadata::{CatalogueError, LoadBoard, bundle_load};
use geminga_protocol::TopicName;
use geminga_routing::Router;
use tokio::time::Instant;

use crate::{TopicOwner, inbox::Message};

const FENCE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const REPORT_INTERVAL: Duration = Duration::from_secs(2);
/// What a loaded topic counts for beside its traffic, in messages a second.
const TOPIC_LOAD: f64 = 10.0;
const DRAIN_TIME_MAX: Duration = Duration::from_secs(10);

impl TopicOwner {
    /// Lets topics publish their dead letters, for as long as it runs. The router may lead back to this owner.
    pub async fn publish_through(self, router: Router) -> Infallible {
        let router = Arc::new(router);
        *self.services.router.lock() = Arc::downgrade(&router);
        std::future::pending().await
    }

    /// Unloads topics as their bundles go to others, and tells them of their policies.
    pub async fn follow_bundles(self) -> Infallible {
        let mut view = self.services.map.view();
        loop {
            view = self.services.map.changed(&view).await;
            self.apply_policies();
            self.unload_moved(&view).await;
        }
    }

    /// While the lease has lapsed, finds the topics that others have taken, even with the catalogue out of reach.
    pub async fn watch_fences(self) -> Infallible {
        loop {
            tokio::time::sleep(FENCE_CHECK_INTERVAL).await;
            if self.lease.has_lapsed() {
                // A topic whose inbox is full is writing, and will meet its fence that way.
                self.handles().into_iter().for_each(|(_, handle)| _ = handle.inbox.try_send(Message::CheckFences));
            }
        }
    }

    pub async fn report_load(self, board: Arc<dyn LoadBoard>) -> Infallible {
        let (mut totals, mut since, mut was_failing) = (BTreeMap::<TopicName, u64>::new(), Instant::now(), false);
        loop {
            tokio::time::sleep(REPORT_INTERVAL).await;
            self.services.shares.forget_idle();
            let (view, seconds) =
                (self.services.map.view(), std::mem::replace(&mut since, Instant::now()).elapsed().as_secs_f64());
            let now =
                self.handles().into_iter().map(|(topic, handle)| (topic, handle.vitals.work.load(Relaxed))).collect();
            let (before, mut bundles) = (std::mem::replace(&mut totals, now), BTreeMap::<_, Vec<_>>::new());
            for (topic, total) in &totals {
                let work = total - before.get(topic).filter(|before| *before <= total).unwrap_or(&0);
                if let Some(bundle) = view.bundle_of(topic) {
                    bundles
                        .entry(&bundle.name)
                        .or_default()
                        .push((topic.bundle_hash(), TOPIC_LOAD + work as f64 / seconds));
                }
            }
            bundles.values_mut().for_each(|topics| topics.sort_by_key(|(hash, _)| *hash));
            let report = bundles.into_iter().map(|(name, topics)| bundle_load(name.clone(), &topics)).collect();
            let posted = board.post(self.services.id, &report).await;
            if let (Err(error), false) = (&posted, was_failing) {
                tracing::warn!(%error, "bundles are not moved by load until it is back");
            }
            was_failing = posted.is_err();
        }
    }

    /// Hands every bundle to another owner, if there is one, and leaves the cluster.
    pub async fn drain(&self, assigner: &Assigner) {
        let (catalogue, id) = (self.services.map.catalogue(), self.services.id);
        let hand_over = async {
            self.lease.start_draining(&**catalogue).await?;
            assigner.move_away(|bundle| bundle.owner == Some(id)).await?;
            self.stop().await;
            catalogue.remove_member(id).await
        };
        let timed_out = |_| Err(CatalogueError::Unavailable("it did not answer in time".into()));
        if let Err(error) = tokio::time::timeout(DRAIN_TIME_MAX, hand_over).await.unwrap_or_else(timed_out) {
            tracing::warn!(%error, "the controller will find owners for what this one leaves");
        }
    }
}
