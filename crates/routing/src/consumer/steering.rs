//! What a consumer says of its place, and does to its subscription as a whole.

use std::time::Duration;

use geminga_protocol::{BatchAcks, MessageId, TopicName};
use geminga_rpc::{OwnerError, StartPosition, TopicRequest};

use super::Consumer;
use crate::{Bookmark, RoutingError, inflow::Inflow};

const SETTLING_TIME_MAX: Duration = Duration::from_secs(10);

impl<T> Consumer<T> {
    /// The plain topics and partitions that it reads.
    pub fn topics(&self) -> impl Iterator<Item = &TopicName> {
        self.lanes.all.iter().filter(|lane| !lane.is_gone).map(|lane| &lane.topic)
    }

    /// Where a reader that has just been opened is in each partition.
    pub fn bookmarks(&self) -> Vec<Bookmark> {
        self.lanes.all.iter().filter_map(|lane| lane.role.bookmark).collect()
    }

    /// Says once that some of what follows the place that a reader asked for may have been deleted.
    pub(crate) fn take_gap(&mut self, lane: usize) -> bool {
        std::mem::take(&mut self.lanes.all[lane].role.has_gap)
    }

    /// Moves every lane, or else the one that gave out an id. Nothing from before is given out after.
    pub(crate) async fn seek(
        &mut self,
        start: StartPosition,
        only: Option<MessageId>,
        acked: Option<BatchAcks>,
    ) -> Result<(), RoutingError> {
        let settle = async {
            while self.unanswered_acks > 0 || !self.lanes.are_all_attached() {
                self.flush().await;
                self.wait().await?;
            }
            Ok::<_, RoutingError>(())
        };
        tokio::time::timeout(SETTLING_TIME_MAX, settle).await.map_err(|_| RoutingError::TimedOut)??;
        let only =
            only.map(|id| self.place_of(id).map(|(lane, _)| lane).ok_or(OwnerError::NoSuchMessage)).transpose()?;
        for index in (0..self.lanes.all.len()).filter(|index| only.is_none_or(|only| only == *index)) {
            let lane = &self.lanes.all[index];
            let (topic, mut spec) = (lane.topic.clone(), lane.role.spec.clone());
            if lane.is_gone {
                continue;
            }
            if !self.is_reader() || !topic.is_persistent() {
                let (router, name) = (self.lanes.router.clone(), spec.subscription.clone());
                router.request(&topic, TopicRequest::Reset { name, start, acked: acked.clone() }).await?;
            }
            // A new attachment brings no acks from before, and its events cannot be taken for the last one's.
            self.forget_deliveries(index);
            (spec.start, spec.due_after) = (start, None);
            self.lanes.all[index].role = Inflow::new(spec, self.lanes.all[index].role.gate.clone());
            self.lanes.attach(index);
        }
        Ok(())
    }

    /// Deletes the subscription, unless it has other consumers and is not forced to. Close the consumer after.
    pub fn unsubscribe(&self, force: bool) -> impl Future<Output = Result<(), RoutingError>> + use<T> {
        let (router, lanes) = (self.lanes.router.clone(), self.lanes.all.iter().filter(|lane| !lane.is_gone));
        let request = lanes.clone().next().map(|lane| TopicRequest::DeleteSubscription {
            name: lane.role.spec.subscription.clone(),
            consumers_max: if force { usize::MAX } else { 1 },
        });
        let topics = Vec::from_iter(lanes.map(|lane| lane.topic.clone()));
        async move {
            let Some(request) = request else { return Ok(()) };
            router.request_each(&topics, &request).await.into_iter().try_for_each(|reply| reply.map(drop))
        }
    }
}
