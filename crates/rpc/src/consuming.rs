//! What passes between a consumer and its topic's owner.

use std::collections::BTreeMap;

use geminga_protocol::{
    BatchAcks, ChunkedId, Entry, KeyRanges, Position, Properties, Shape, SubscriptionName, SubscriptionType, Timestamp,
    stats::Client,
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartPosition {
    Earliest,
    Latest,
    /// At this entry or, if the topic does not hold it, at the next that it does.
    At(Position),
    /// At the first entry published at or after this time, by its producer's clock unless that is far off.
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
    pub client: Client,
    /// The keys that a Key_Shared consumer has chosen. Either all of a subscription's consumers choose, or none.
    pub keys: Option<KeyRanges>,
    /// For a subscription that has none yet.
    pub properties: Properties,
    /// Its client keeps a queue, and empties it only when the consumer is closed.
    pub ends_on_reset: bool,
}

impl ConsumerSpec {
    pub fn new(subscription: SubscriptionName, kind: SubscriptionType, name: String, client: Client) -> Self {
        let (durable, start, properties) = (true, StartPosition::Latest, Properties::new());
        Self {
            subscription,
            kind,
            durable,
            start,
            name,
            priority: 0,
            client,
            keys: None,
            properties,
            ends_on_reset: false,
        }
    }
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
    /// For batches that are acknowledged only in part, by their index among the positions.
    pub parts: BTreeMap<usize, BatchAcks>,
    /// Answer only once it is durable.
    pub confirm: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ConsumerCommand {
    /// Entries are sent while both balances are above zero, and may take either below. A permit is for a message.
    Flow {
        permits: u32,
        bytes: u64,
    },
    Acknowledge(Acknowledgement),
    /// Sends these again and counts the attempt. On Exclusive and Failover it rewinds the consumer.
    Redeliver(Vec<Position>),
    /// Takes back all that an Exclusive or Failover consumer holds, and counts no attempt. It is always answered.
    Rewind,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "DeliveryFields", into = "DeliveryFields")]
pub struct Delivery {
    pub position: Position,
    pub redeliveries: u32,
    /// `None` if every stored copy is damaged.
    pub entry: Option<Entry>,
    pub shape: Shape,
    /// The messages of a batch that are acknowledged already.
    pub acked: Option<Box<BatchAcks>>,
}

/// Deliveries are too many to carry their fields' names.
type DeliveryFields = (Position, u32, Option<Entry>, Option<Shape>, Option<Box<BatchAcks>>);

impl From<DeliveryFields> for Delivery {
    fn from((position, redeliveries, entry, shape, acked): DeliveryFields) -> Self {
        Self { position, redeliveries, entry, shape: shape.unwrap_or_default(), acked }
    }
}

impl From<Delivery> for DeliveryFields {
    fn from(Delivery { position, redeliveries, entry, shape, acked }: Delivery) -> Self {
        (position, redeliveries, entry, Some(shape).filter(|shape| *shape != Shape::Single), acked)
    }
}

impl Delivery {
    /// What it costs of a consumer's permits.
    pub fn permits(&self) -> u32 {
        self.acked.as_ref().map_or(self.shape.messages(), |acked| acked.remaining().max(1))
    }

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
        /// For a subscription that is not durable: everything before this is acknowledged.
        mark: Option<Position>,
    },
    /// The acknowledgements up to this id are durable, and the next owner need not be told of them.
    Saved {
        through: u64,
    },
    /// Whether this Failover consumer is the one that is sent messages.
    Active(bool),
    /// The topic is terminated, and the subscription has acknowledged all of it.
    EndOfTopic,
    /// A consumer of its name wants its Exclusive place. That may be its own client, whose connection has died.
    Contested,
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

/// What a consumer that attaches again has from its last attachment, and so must not be sent again.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Holdings {
    /// Each is a first position and a count. They include entries whose acks are not known to be saved.
    pub runs: Vec<(Position, u64)>,
    /// How far its last cumulative ack reaches, if that is not known to be saved.
    pub acknowledged_before: Option<Position>,
    /// For each message of which it awaits more chunks, one that it holds.
    pub chunks: Vec<(Position, ChunkedId)>,
}
