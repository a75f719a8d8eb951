//! What a topic owner offers to gateways. A topic here is a plain topic or one partition.

use async_trait::async_trait;
use geminga_protocol::{
    Entry, EntryRun, Position, Properties, SubscriptionName, SubscriptionType, Timestamp, TopicName,
    stats::{InternalStats, TopicStats},
};

use crate::{Attachment, EventSink};

/// An owner loads a topic when it is first asked for. It creates none.
#[async_trait]
pub trait OwnerService: Send + Sync {
    async fn attach_producer(
        &self,
        topic: &TopicName,
        spec: ProducerSpec,
        events: EventSink<ProducerEvent>,
    ) -> Result<Attachment<ProducerCommand>, OwnerError>;

    /// A durable subscription that this creates is saved before the answer.
    async fn attach_consumer(
        &self,
        topic: &TopicName,
        spec: ConsumerSpec,
        events: EventSink<ConsumerEvent>,
    ) -> Result<ConsumerAttached, OwnerError>;

    /// A change is durable when it is answered.
    async fn request(&self, topic: &TopicName, request: TopicRequest) -> Result<TopicReply, OwnerError>;
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum OwnerError {
    #[error("topic {0} does not exist")]
    TopicNotFound(TopicName),
    #[error("subscription {0} does not exist")]
    SubscriptionNotFound(SubscriptionName),
    #[error("subscription {0} already exists")]
    SubscriptionExists(SubscriptionName),
    /// Another producer or consumer is in the way.
    #[error("{0}")]
    Busy(String),
    /// Deleting needs `force`.
    #[error("{0}")]
    InUse(String),
    #[error("the backlog has no message at that position")]
    NoSuchMessage,
    #[error("message {0} is damaged in storage")]
    Damaged(Position),
    /// The topic is being unloaded, and nothing was done. Ask again.
    #[error("the topic is moving; try again")]
    Moved,
    #[error("{0}")]
    Unavailable(String),
}

#[derive(Debug, Clone)]
pub struct ProducerSpec {
    pub name: String,
    pub address: String,
}

#[derive(Debug, Clone)]
pub enum ProducerCommand {
    /// Each is answered once, in order. Its entries are stored together or not at all.
    Send(EntryRun),
}

#[derive(Debug)]
pub enum ProducerEvent {
    /// The oldest unanswered send is synced on an ack quorum, at consecutive positions.
    Stored {
        first: Position,
    },
    Failed(PublishError),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PublishError {
    #[error("not stored: {0}")]
    NotStored(String),
    #[error("possibly stored: {0}")]
    PossiblyStored(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StartPosition {
    Earliest,
    Latest,
    /// At this entry or, if the topic does not hold it, at the next that it does.
    At(Position),
    /// At the first entry that the broker stored at or after this time.
    Time(Timestamp),
}

#[derive(Debug, Clone)]
pub struct ConsumerSpec {
    pub subscription: SubscriptionName,
    pub kind: SubscriptionType,
    /// A subscription that is not durable ends with its last consumer.
    pub durable: bool,
    /// Applies only if the subscription is new.
    pub start: StartPosition,
    pub name: String,
    /// Lower is served first.
    pub priority: u32,
    pub address: String,
}

pub struct ConsumerAttached {
    pub commands: Attachment<ConsumerCommand>,
    /// Everything before this was acknowledged when the consumer attached.
    pub start: Position,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AckKind {
    Individual,
    /// Also acknowledges everything before each position.
    Cumulative,
    /// Changes nothing, and only reports the positions that name no message.
    Check,
}

#[derive(Debug, Clone)]
pub struct Acknowledgement {
    /// Comes back in [`ConsumerEvent::Acknowledged`].
    pub id: u64,
    pub kind: AckKind,
    pub positions: Vec<Position>,
    /// Answer only once it is durable.
    pub confirm: bool,
}

#[derive(Debug, Clone)]
pub enum ConsumerCommand {
    /// Entries are sent while both balances are above zero; the one in bytes may then go below.
    Flow {
        permits: u32,
        bytes: u64,
    },
    Acknowledge(Acknowledgement),
    /// Sends these again and counts the attempt. On Exclusive and Failover it rewinds the consumer.
    Redeliver(Vec<Position>),
}

#[derive(Debug, Clone)]
pub struct Delivery {
    pub position: Position,
    pub redeliveries: u32,
    /// `None` if every stored copy is damaged.
    pub entry: Option<Entry>,
}

impl Delivery {
    /// What it costs of a consumer's balance in bytes.
    pub fn cost(&self) -> u64 {
        (size_of::<Self>() + self.entry.as_ref().map_or(0, |entry| entry.bytes().len())) as u64
    }
}

#[derive(Debug)]
pub enum ConsumerEvent {
    Deliver(Vec<Delivery>),
    /// The consumer no longer holds what it was sent; whatever is unacknowledged will be delivered again.
    Rewound,
    /// `refused` lists failures by their index among the positions.
    Acknowledged {
        id: u64,
        refused: Vec<(usize, AckError)>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum AckError {
    #[error("the topic holds no such message: the id is another topic's, was never given out, or was deleted")]
    NoSuchMessage,
    #[error("a cumulative acknowledgement needs an Exclusive or Failover subscription")]
    CumulativeOnShared,
    #[error("the acknowledgement could not be saved yet, so the message may come again: {0}")]
    NotSaved(String),
}

#[derive(Debug, Clone)]
pub enum TopicRequest {
    Stats,
    InternalStats,
    /// Answers with the durable subscriptions' names and properties.
    Subscriptions,
    CreateSubscription {
        name: SubscriptionName,
        start: StartPosition,
        properties: Properties,
    },
    /// Fails unless at most `consumers_max` are attached.
    DeleteSubscription {
        name: SubscriptionName,
        consumers_max: usize,
    },
    SetSubscriptionProperties {
        name: SubscriptionName,
        properties: Properties,
    },
    /// `index` counts unacknowledged entries from zero.
    Peek {
        name: SubscriptionName,
        index: u64,
    },
    Skip {
        name: SubscriptionName,
        count: u64,
    },
    Reset {
        name: SubscriptionName,
        start: StartPosition,
    },
    Unload,
    Delete {
        force: bool,
    },
}

#[derive(Debug)]
pub enum TopicReply {
    Done,
    Stats(Box<TopicStats>),
    InternalStats(Box<InternalStats>),
    Subscriptions(Vec<(SubscriptionName, Properties)>),
    Entry(Position, Entry),
}
