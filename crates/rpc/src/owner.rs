//! What a topic owner offers to gateways. A topic here is a plain topic or one partition.

use std::collections::BTreeMap;

use async_trait::async_trait;
use geminga_protocol::{LimitReached, Position, SessionId, SubscriptionName, TenantName, Timestamp, TopicName};
use serde::{Deserialize, Serialize};

use crate::{
    Attachment, ConsumerCommand, ConsumerEvent, ConsumerSpec, EventSink, Holdings, ProducerCommand, ProducerEvent,
    ProducerSpec, TopicReply, TopicRequest,
};

/// An owner loads a topic when it is first asked for. It creates none.
///
/// Attaching a session ends any attachment that the session has.
#[async_trait]
pub trait OwnerService: Send + Sync {
    async fn attach_producer(
        &self,
        topic: &TopicName,
        session: SessionId,
        spec: ProducerSpec,
        events: EventSink<ProducerEvent>,
    ) -> Result<Attached<ProducerCommand>, OwnerError>;

    /// A durable subscription that this creates is saved before the answer.
    async fn attach_consumer(
        &self,
        topic: &TopicName,
        session: SessionId,
        spec: ConsumerSpec,
        holdings: Option<Holdings>,
        events: EventSink<ConsumerEvent>,
    ) -> Result<Attached<ConsumerCommand>, OwnerError>;

    /// A change is durable when it is answered.
    async fn request(&self, topic: &TopicName, request: TopicRequest) -> Result<TopicReply, OwnerError>;

    /// Unloads the topics whose bundles are no longer this owner's, and gives the others the policies that the
    /// catalogue has. It would do so by itself a moment later.
    async fn release(&self) -> Result<(), OwnerError>;

    /// How much each tenant's topics have written to their open ledgers, which the catalogue does not know yet.
    async fn open_bytes(&self) -> Result<BTreeMap<TenantName, u64>, OwnerError>;

    // The rest concern the connection, and an owner in the same process has none.

    async fn probe(&self) -> Probe {
        Probe::Alive
    }

    /// Ends the attachments to some topics, without waiting for the owner.
    fn abandon(&self, _is_affected: &dyn Fn(&TopicName) -> bool) {}

    /// Ends every attachment and call, for good.
    fn disconnect(&self) {}
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Probe {
    Alive,
    /// It may be dead, frozen or out of reach.
    Silent,
    /// Its address refuses connections, or another process answers there.
    Gone,
}

pub struct Attached<C> {
    pub commands: Attachment<C>,
    pub greeting: Greeting,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Greeting {
    /// Differs for a topic that was deleted and made anew.
    pub topic_id: i64,
    /// Rises with each load of the topic. Whatever comes from a lower one is a deposed owner's.
    pub epoch: i64,
    /// For a consumer, everything before this was acknowledged when it attached, or is delayed.
    pub start: Position,
    /// For a consumer, some of what follows the place that it asked for may have been deleted.
    pub has_gap: bool,
    /// For a consumer that reads compacted, to bring to the next owner.
    pub compacted_until: Option<u64>,
    /// What is passed over for being delayed is due after this.
    pub due_until: Timestamp,
    /// For a producer, the last that was stored under its name, if that was deduplicated.
    pub last_sequence_id: Option<u64>,
    /// Where that is, for a name that is used once.
    pub last_position: Option<Position>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum OwnerError {
    #[error("topic {0} does not exist")]
    TopicNotFound(TopicName),
    #[error("subscription {0} does not exist")]
    SubscriptionNotFound(SubscriptionName),
    #[error("subscription {0} does not exist, and consumers may not create it (allowAutoSubscriptionCreation)")]
    NotCreated(SubscriptionName),
    #[error("subscription {0} already exists")]
    SubscriptionExists(SubscriptionName),
    /// Another producer or consumer is in the way.
    #[error("{0}")]
    Busy(String),
    /// A consumer of the same name is in the way, and has been asked to show that it is alive.
    #[error("subscription {0} already has its Exclusive consumer")]
    Contested(SubscriptionName),
    /// The producer cannot have the topic for itself, and must not ask again.
    #[error("{0}")]
    Fenced(String),
    #[error("another consumer of the subscription has chosen the key hash {0}")]
    KeysTaken(u16),
    #[error("topic {0} is terminated, and takes no more messages")]
    Terminated(TopicName),
    /// A backlog quota wants producers to wait.
    #[error("{0}")]
    Held(String),
    /// A backlog quota wants producers to fail.
    #[error("{0}")]
    OverQuota(String),
    #[error(transparent)]
    Limit(#[from] LimitReached),
    /// Deleting needs `force`.
    #[error("{0}")]
    InUse(String),
    /// The topic's or the subscription's kind does not allow it.
    #[error("{0}")]
    NotAllowed(String),
    /// It does not fit the state that the message or the subscription is in.
    #[error("{0}")]
    Conflict(String),
    #[error("there is no message at that position")]
    NoSuchMessage,
    #[error("message {0} is damaged in storage")]
    Damaged(Position),
    /// The topic is being unloaded or is another owner's, and nothing was done. Ask again.
    #[error("the topic is moving; try again")]
    Moved,
    #[error("{0}")]
    Unavailable(String),
}
