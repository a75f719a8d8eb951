//! What a consumer asks about its topic and itself.

use std::time::Duration;

use geminga_protocol::{
    BatchPlace, MessageId, Position, Shape, SubscriptionName, TopicName,
    proto::{ConsumerStatsResponse, ErrorCode, LastMessageIdResponse, MessageIdData, envelope::Command},
};
use geminga_routing::{Router, RoutingError};
use geminga_rpc::{OwnerError, TopicReply, TopicRequest};

use super::refusal::Refusal;

/// A reader's subscription goes with its owner, and is back once the reader has attached to the next.
const ATTEMPTS: u32 = 100;
const RETRY_DELAY: Duration = Duration::from_millis(50);

pub(super) struct Asker {
    pub(super) router: Router,
    pub(super) topic: TopicName,
    pub(super) subscription: SubscriptionName,
    pub(super) name: String,
}

pub(super) fn no_consumer() -> Refusal {
    Refusal::new(ErrorCode::ConsumerNotFound, "the consumer is not open")
}

pub(super) fn stats_refused(request_id: u64, refusal: Refusal) -> Command {
    let (code, reason) = Refusal::fields(Some(refusal));
    Command::ConsumerStatsResponse(ConsumerStatsResponse { request_id, code, reason, ..Default::default() }.into())
}

impl Asker {
    pub(super) async fn last_message_id(&self, request_id: u64) -> Command {
        let (request, mut attempts) = (TopicRequest::Last { subscription: Some(self.subscription.clone()) }, 1);
        let (entry, mark) = loop {
            match self.router.request(&self.topic, request.clone()).await {
                Ok(TopicReply::Last { entry, mark }) => break (entry, mark),
                Ok(_) => return no_consumer().answer(request_id),
                Err(RoutingError::Owner(OwnerError::SubscriptionNotFound(_))) if attempts < ATTEMPTS => attempts += 1,
                Err(error) => return Refusal::from(error).answer(request_id),
            }
            tokio::time::sleep(RETRY_DELAY).await;
        };
        let (position, shape) = entry.unwrap_or((Position::NOWHERE, Shape::Single));
        let batch = if let Shape::Batch(size) = shape { Some(BatchPlace { index: size - 1, size }) } else { None };
        let last =
            MessageId { position, partition: self.topic.as_partition().map(|(_, index)| index), batch }.to_data();
        let mark_delete =
            MessageIdData { ledger_id: mark.ledger.0, entry_id: mark.entry.wrapping_sub(1), ..Default::default() };
        Command::LastMessageIdResponse(LastMessageIdResponse { last, request_id, mark_delete })
    }

    pub(super) async fn stats(&self, request_id: u64) -> Command {
        let subscription = match self.router.request(&self.topic, TopicRequest::Stats).await {
            Ok(TopicReply::Stats(mut stats)) => {
                stats.subscriptions.remove(self.subscription.as_str()).unwrap_or_default()
            }
            other => return stats_refused(request_id, other.err().map_or_else(no_consumer, Into::into)),
        };
        let Some(own) = subscription.consumers.into_iter().find(|consumer| consumer.consumer_name == self.name) else {
            return stats_refused(request_id, no_consumer());
        };
        Command::ConsumerStatsResponse(Box::new(ConsumerStatsResponse {
            request_id,
            code: None,
            reason: None,
            message_rate: Some(own.outbound.msg_rate_out),
            byte_rate: Some(own.outbound.msg_throughput_out),
            redelivery_rate: Some(subscription.msg_rate_redeliver),
            name: Some(own.consumer_name),
            permits: Some(own.available_permits),
            unacknowledged: Some(own.unacked_messages),
            is_blocked: Some(own.blocked_consumer_on_unacked_msgs),
            address: Some(own.client.address),
            connected_since: Some(own.connected_since),
            kind: subscription.kind.map(|kind| kind.name().into()),
            backlog: Some(subscription.msg_backlog),
        }))
    }
}
