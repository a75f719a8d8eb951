//! Has owners look at topics that nobody loads: those that a policy acts on, and those that a crash left open.

use std::{convert::Infallible, time::Duration};

use geminga_metadata::SweepChoice;
use geminga_protocol::{Timestamp, TopicName};
use geminga_routing::RoutingError;
use geminga_rpc::{OwnerError, TopicRequest};

use crate::{Complaint, Controller};

const DUE_INTERVAL: Duration = Duration::from_secs(1);
const CLAIMED_INTERVAL: Duration = Duration::from_mins(1);
/// After a restart, the topics that clients are waiting for go first.
const FIRST_DELAY: Duration = Duration::from_secs(5);

impl Controller {
    pub(crate) async fn sweep_claimed(&self) -> Infallible {
        let mut complaint = Complaint::default();
        tokio::time::sleep(FIRST_DELAY).await;
        loop {
            let mut view = self.map().view();
            let owners = view.active_owners();
            complaint.note("sweeping claimed topics", self.sweep_all(SweepChoice::Claimed).await);
            // The topics of an owner that has died may have replication to resume.
            let other_owners = async {
                while view.active_owners() == owners {
                    view = self.map().changed(&view).await;
                }
                tokio::time::sleep(FIRST_DELAY).await;
            };
            tokio::time::timeout(CLAIMED_INTERVAL, other_owners).await.ok();
        }
    }

    pub(crate) async fn sweep_due(&self) -> Infallible {
        let mut complaint = Complaint::default();
        loop {
            // Meanwhile, an owner that unloads a topic by the older policies has done so.
            let version = self.map().view().version;
            self.rest(DUE_INTERVAL).await;
            let reviewed = self.catalogue().review_topics(version).await.map_err(Into::into);
            let swept = self.sweep_all(SweepChoice::DueBy(Timestamp::now())).await;
            complaint.note("sweeping unloaded topics", reviewed.and(swept));
        }
    }

    async fn sweep_all(&self, choice: SweepChoice) -> Result<(), RoutingError> {
        let (mut after, mut outcome) = (None, Ok(()));
        loop {
            let mut due = self.catalogue().topics_to_sweep(choice, after.as_ref()).await?;
            for topic in due.iter().take_while(|_| !self.map().view().active_owners().is_empty()) {
                outcome = self.sweep_topic(topic).await.and(outcome);
            }
            let Some(last) = due.pop() else { return outcome };
            after = Some(last);
        }
    }

    pub(crate) async fn sweep_topic(&self, topic: &TopicName) -> Result<(), RoutingError> {
        match self.owners.request(topic, TopicRequest::Sweep).await {
            Ok(_) | Err(RoutingError::Owner(OwnerError::TopicNotFound(_))) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
