//! Has owners look at topics that nobody loads: those whose messages expire, and those that a crash left open.

use std::{convert::Infallible, time::Duration};

use geminga_protocol::{Timestamp, TopicName};
use geminga_routing::RoutingError;
use geminga_rpc::{OwnerError, TopicRequest};

use crate::{Complaint, Controller};

const INTERVAL: Duration = Duration::from_mins(1);
/// After a restart, the topics that clients are waiting for go first.
const FIRST_DELAY: Duration = Duration::from_secs(5);

impl Controller {
    pub(crate) async fn sweep(&self) -> Infallible {
        let mut complaint = Complaint::default();
        tokio::time::sleep(FIRST_DELAY).await;
        loop {
            complaint.note("sweeping unloaded topics", self.sweep_all().await);
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn sweep_all(&self) -> Result<(), RoutingError> {
        let (mut after, mut outcome) = (None, Ok(()));
        loop {
            let mut due = self.catalogue().topics_to_sweep(Timestamp::now(), after.as_ref()).await?;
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
