//! What can be asked of a topic without an attachment.

use std::time::Duration;

use geminga_protocol::{
    BatchAcks, Entry, MessageId, Position, Properties, Shape, SubscriptionName, Timestamp,
    stats::{InternalStats, JobStatus, TopicStats},
};
use serde::{Deserialize, Serialize};

use crate::{Shipment, ShipmentReceipt, StartPosition};

/// Names one entry. Counts start at zero, and take in only what the topic still holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Locator {
    Unacked {
        subscription: SubscriptionName,
        index: u64,
    },
    At(Position),
    /// This one or, if the topic does not hold it, the next that it does.
    From(Position),
    /// A count past the other end names the entry there.
    FromStart(u64),
    FromEnd(u64),
    Time(Timestamp),
}

/// What a client with no attachment says of messages that it was lent.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Settlement {
    Acknowledge,
    /// They rest this long, or else as the subscription's back-off has it.
    Reject(Option<Duration>),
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
    Fetch(Locator),
    /// Asks for the bytes from a place to the end, as estimated from the ledgers' mean entry size.
    SizeFrom(StartPosition),
    /// Asks for the last entry, and for how far a subscription is from it.
    Last {
        subscription: Option<SubscriptionName>,
    },
    Skip {
        name: SubscriptionName,
        count: u64,
    },
    /// Acknowledges everything before a place.
    Expire {
        name: SubscriptionName,
        until: StartPosition,
    },
    /// `acked` is for the batch at the start.
    Reset {
        name: SubscriptionName,
        start: StartPosition,
        acked: Option<BatchAcks>,
    },
    /// Answers with the indexes of the ids that name no message. The others are settled.
    Settle {
        name: SubscriptionName,
        ids: Vec<MessageId>,
        settlement: Settlement,
    },
    /// From another cluster.
    Ship(Vec<Shipment>),
    /// No subscription gets this delayed message.
    Cancel(Position),
    /// The topic takes no more messages, for good.
    Terminate,
    /// Every subscription acknowledges all that the topic holds, and that is deleted whatever the retention.
    Truncate,
    /// Deletes now what would be deleted soon.
    Trim,
    /// These two only begin the work.
    Compact,
    /// The ledgers that end before a place.
    Offload(StartPosition),
    CompactionStatus,
    OffloadStatus,
    Unload,
    /// Lets go of what has expired, and seals what a crash left open. A topic that is not in use is unloaded after.
    Sweep,
    Delete {
        force: bool,
    },
}

impl TopicRequest {
    /// The subscription that it changes or shows.
    pub fn subscription(&self) -> Option<&SubscriptionName> {
        match self {
            Self::CreateSubscription { name, .. }
            | Self::DeleteSubscription { name, .. }
            | Self::SetSubscriptionProperties { name, .. }
            | Self::Skip { name, .. }
            | Self::Expire { name, .. }
            | Self::Reset { name, .. }
            | Self::Settle { name, .. } => Some(name),
            _ => None,
        }
    }

    /// Whether it may be made again when its outcome is unknown.
    pub(crate) fn is_repeatable(&self) -> bool {
        use TopicRequest::{Cancel, Fetch, InternalStats, Last, Settle, SizeFrom, Stats, Subscriptions};
        matches!(self, Stats | InternalStats | Subscriptions | Fetch(_) | SizeFrom(_) | Last { .. } | Cancel(_))
            || matches!(self, Self::Terminate | Self::Unload | Self::Sweep | Self::Trim)
            || matches!(self, Self::CompactionStatus | Self::OffloadStatus | Self::Ship(_))
            || matches!(self, Settle { settlement: Settlement::Acknowledge, .. })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum TopicReply {
    Done,
    Stats(Box<TopicStats>),
    InternalStats(Box<InternalStats>),
    Subscriptions(Vec<(SubscriptionName, Properties)>),
    Entry(Position, Entry),
    Size(u64),
    OpenBytes(std::collections::BTreeMap<geminga_protocol::TenantName, u64>),
    /// For an offload, with the first entry that is not in the tier.
    Status(JobStatus, Option<Position>),
    Unknown(Vec<usize>),
    Shipped(ShipmentReceipt),
    Last {
        /// `None` if the topic holds nothing.
        entry: Option<(Position, Shape)>,
        /// Everything before this is acknowledged.
        mark: Position,
    },
}
