//! What a topic owner offers to gateways. A topic here is a plain topic or one partition.

use async_trait::async_trait;
use geminga_protocol::{
    Entry, EntryRun, Position, Properties, SessionId, SubscriptionName, SubscriptionType, Timestamp, TopicName,
    stats::{InternalStats, TopicStats},
};
use serde::{Deserialize, Serialize};

use crate::{Attachment, EventSink};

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

    /// Unloads the topics whose bundles are no longer this owner's. It would do so by itself a moment later.
    async fn release(&self) -> Result<(), OwnerError>;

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
    /// For a consumer, everything before this was acknowledged when it attached.
    pub start: Position,
}

/// What a consumer that attaches again has from its last attachment, and so must not be sent again.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Holdings {
    /// Each is a first position and a count. They include entries whose acks are not known to be saved.
    pub runs: Vec<(Position, u64)>,
    /// Its last cumulative ack, if that is not known to be saved.
    pub acknowledged_through: Option<Position>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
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
    /// The topic is being unloaded or is another owner's, and nothing was done. Ask again.
    #[error("the topic is moving; try again")]
    Moved,
    #[error("{0}")]
    Unavailable(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProducerSpec {
    pub name: String,
    pub address: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ProducerCommand {
    /// A session numbers its messages. One that is sent again under its number, to any owner, is stored once.
    Send {
        first: u64,
        /// The owner may forget the numbers before this.
        oldest_unanswered: u64,
        run: EntryRun,
    },
}

/// Answers the oldest `count` messages that this attachment has sent and that have no answer, all of one send.
#[derive(Debug, Serialize, Deserialize)]
pub enum ProducerEvent {
    /// They are synced on an ack quorum, at consecutive positions.
    Stored {
        first: Position,
        count: u32,
    },
    Failed {
        error: PublishError,
        count: u32,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum PublishError {
    #[error("not stored: {0}")]
    NotStored(String),
    #[error("possibly stored: {0}")]
    PossiblyStored(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartPosition {
    Earliest,
    Latest,
    /// At this entry or, if the topic does not hold it, at the next that it does.
    At(Position),
    /// At the first entry that the broker stored at or after this time.
    Time(Timestamp),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum AckKind {
    Individual,
    /// Also acknowledges everything before each position.
    Cumulative,
    /// Changes nothing, and only reports the positions that name no message.
    Check,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Acknowledgement {
    /// Comes back in [`ConsumerEvent::Acknowledged`].
    pub id: u64,
    pub kind: AckKind,
    pub positions: Vec<Position>,
    /// Answer only once it is durable.
    pub confirm: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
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

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "DeliveryFields", into = "DeliveryFields")]
pub struct Delivery {
    pub position: Position,
    pub redeliveries: u32,
    /// `None` if every stored copy is damaged.
    pub entry: Option<Entry>,
}

/// Deliveries are too many to carry their fields' names.
type DeliveryFields = (Position, u32, Option<Entry>);

impl From<DeliveryFields> for Delivery {
    fn from((position, redeliveries, entry): DeliveryFields) -> Self {
        Self { position, redeliveries, entry }
    }
}

impl From<Delivery> for DeliveryFields {
    fn from(delivery: Delivery) -> Self {
        (delivery.position, delivery.redeliveries, delivery.entry)
    }
}

impl Delivery {
    /// What it costs of a consumer's balance in bytes.
    pub fn cost(&self) -> u64 {
        (size_of::<Self>() + self.entry.as_ref().map_or(0, |entry| entry.bytes().len())) as u64
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ConsumerEvent {
    Deliver(Vec<Delivery>),
    /// The consumer no longer holds what it was sent; whatever is unacknowledged will be delivered again.
    Rewound,
    /// `refused` lists failures by their index among the positions.
    Acknowledged {
        id: u64,
        refused: Vec<(usize, AckError)>,
    },
    /// The acknowledgements up to this id are durable, and the next owner need not be told of them.
    Saved {
        through: u64,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum AckError {
    #[error("the topic holds no such message: the id is another topic's, was never given out, or was deleted")]
    NoSuchMessage,
    #[error("a cumulative acknowledgement needs an Exclusive or Failover subscription")]
    CumulativeOnShared,
    #[error("the acknowledgement could not be saved yet, so the message may come again: {0}")]
    NotSaved(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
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
    /// Lets go of what has expired, and seals what a crash left open. A topic that is not in use is unloaded after.
    Sweep,
    Delete {
        force: bool,
    },
}

impl TopicRequest {
    /// Whether it may be made again when its outcome is unknown.
    pub(crate) fn is_repeatable(&self) -> bool {
        use TopicRequest::{InternalStats, Peek, Stats, Subscriptions, Sweep, Unload};
        matches!(self, Stats | InternalStats | Subscriptions | Peek { .. } | Unload | Sweep)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum TopicReply {
    Done,
    Stats(Box<TopicStats>),
    InternalStats(Box<InternalStats>),
    Subscriptions(Vec<(SubscriptionName, Properties)>),
    Entry(Position, Entry),
}
