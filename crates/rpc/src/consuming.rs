//! What passes between a consumer and its topic's owner.

use std::{collections::BTreeMap, time::Duration};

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
    /// The broker's own are added to the subscription's. The others are for one that has none yet.
    pub properties: Properties,
    /// One that is not durable also takes the delayed entries before its start that are due after this, or after now.
    pub due_after: Option<Timestamp>,
    /// Only one that is not durable may decline to.
    pub obeys_delays: bool,
    /// Its client keeps a queue, and empties it only when the consumer is closed.
    pub ends_on_reset: bool,
    /// Of what has been compacted, it is sent only the latest message of each key. The first consumer decides.
    pub reads_compacted: bool,
    /// From its last greeting, so that one that is not durable leaves the view where it would have.
    pub compacted_until: Option<u64>,
    /// It was attached before, so no limit keeps it out.
    pub is_returning: bool,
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
            due_after: None,
            obeys_delays: true,
            ends_on_reset: false,
            reads_compacted: false,
            compacted_until: None,
            is_returning: false,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum AckKind {
    Individual,
    /// Also acknowledges everything before each position, except what is delayed, which may have come later.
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

/// Why an entry comes back unacknowledged.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Setback {
    /// The client has said so, or has passed it over until its time ran out.
    Rejected,
    /// The client has died or stalled while it held nothing else.
    Fatal,
    /// The client has died while it held others too.
    Doubtful,
    /// Its time has run out, but the client may not have got to it.
    Overdue,
    /// A client with no attachment has it for a time, and is done with the message's other chunks when it is with it.
    Lent { time: Duration, is_alone: bool, chunks: Vec<Position> },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Returned {
    pub position: Position,
    /// The messages of a batch that it concerns. Empty for all that are unacknowledged.
    pub messages: Vec<u32>,
    pub setback: Setback,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ConsumerCommand {
    /// Entries are sent while both balances are above zero, and may take either below. A permit is for a message.
    Flow {
        permits: u32,
        bytes: u64,
    },
    Acknowledge(Acknowledgement),
    /// Sends these again, in time, and counts the attempts. On Exclusive and Failover it rewinds the consumer.
    Redeliver(Vec<Returned>),
    /// Takes back all that an Exclusive or Failover consumer holds. It is always answered. The attempts count only
    /// where there are dead letters or a back-off, since official clients expect none on these types.
    Rewind(Vec<Returned>),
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
    pub history: History,
}

/// What sets an entry apart from most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// Of one that was delayed.
    pub due: Option<Timestamp>,
    /// Every entry that is due no later has now been sent.
    pub is_last_due: bool,
    /// It was also delivered to a client that died, for which it is not blamed.
    pub is_doubted: bool,
    /// A client should be given it alone, to show whether it is the cause.
    pub is_suspect: bool,
}

/// Deliveries are too many to carry their fields' names.
type DeliveryFields = (Position, u32, Option<Entry>, Option<Shape>, Option<Box<BatchAcks>>, Option<History>);

impl From<DeliveryFields> for Delivery {
    fn from((position, redeliveries, entry, shape, acked, history): DeliveryFields) -> Self {
        Self {
            position,
            redeliveries,
            entry,
            shape: shape.unwrap_or_default(),
            acked,
            history: history.unwrap_or_default(),
        }
    }
}

impl From<Delivery> for DeliveryFields {
    fn from(Delivery { position, redeliveries, entry, shape, acked, history }: Delivery) -> Self {
        let (shape, history) =
            (Some(shape).filter(|it| *it != Shape::Single), Some(history).filter(|it| *it != History::default()));
        (position, redeliveries, entry, shape, acked, history)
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
        /// For a subscription that is not durable: everything before this is acknowledged or delayed.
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
