//! What passes between a producer and its topic's owner.

use geminga_protocol::{AccessMode, EntryRun, LimitReached, Position, stats::Client};
use serde::{Deserialize, Serialize};

/// Begins the name of a producer that stands for one message, so that the message is stored once.
pub const ONCE_PREFIX: &str = "idempotency-key:";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProducerSpec {
    pub name: String,
    pub client: Client,
    pub access: AccessMode,
    /// Under which it last had the topic for itself.
    pub epoch: Option<u64>,
    /// The session was attached before, so even a terminated topic may owe it answers.
    pub is_returning: bool,
}

impl ProducerSpec {
    pub fn shared(name: String, client: Client) -> Self {
        Self { name, client, access: AccessMode::Shared, epoch: None, is_returning: false }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ProducerCommand {
    /// A session numbers its messages. One that is sent again under its number, to any owner, is stored once.
    Send {
        first: u64,
        /// The owner may forget the numbers before this.
        oldest_unanswered: u64,
        run: EntryRun,
        /// Leave out what does not raise the last sequence id that is stored under the producer's name.
        deduplicates: bool,
    },
}

/// `Stored` and `Failed` answer the oldest `count` entries that this attachment has sent and that have no
/// answer, all of one send.
#[derive(Debug, Serialize, Deserialize)]
pub enum ProducerEvent {
    /// They are synced on an ack quorum, at consecutive positions. Duplicates are at [`Position::NOWHERE`].
    Stored {
        first: Position,
        count: u32,
    },
    Failed {
        error: PublishError,
        count: u32,
    },
    /// It wants the topic for itself, and waits for others to leave.
    Queued,
    /// A backlog quota holds it back, for this reason. None of its unanswered sends is stored, and the attachment ends.
    Held(String),
    /// Whether its sends are waiting for the topic's publish rate.
    Slowed(bool),
    /// It has the topic for itself, and may send. The epoch rises with each producer that does.
    Granted {
        epoch: u64,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum PublishError {
    #[error("not stored: {0}")]
    NotStored(String),
    #[error("possibly stored: {0}")]
    PossiblyStored(String),
    #[error("not stored: the topic is terminated")]
    Terminated,
    #[error("not stored: an operator has paused writes to the topic")]
    Paused,
    #[error("not stored: {0}")]
    OverQuota(String),
    #[error("not stored: {0}")]
    Limit(LimitReached),
}
