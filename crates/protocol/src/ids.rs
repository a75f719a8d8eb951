//! Ids of ledgers, processes, sessions and messages.

use std::{fmt, str::FromStr};

use base64::Engine;
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::{BASE64, proto::MessageIdData};

/// Unique across topics, never used twice, and rising within a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LedgerId(pub u64);

impl fmt::Display for LedgerId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Names a storage node's disk. A wiped disk gets a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeId(pub u64);

impl fmt::Display for NodeId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

/// Names one run of a topic owner or a controller.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MemberId(pub u64);

impl fmt::Display for MemberId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

/// Names a client's producer or consumer, whichever owner it is attached to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SessionId(pub u64);

/// Where an entry is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(u64, u64)", into = "(u64, u64)")]
pub struct Position {
    pub ledger: LedgerId,
    pub entry: u64,
}

impl Position {
    /// Clients write it as -1:-1. A duplicate's receipt has it, since that is stored nowhere.
    pub const NOWHERE: Self = Self { ledger: LedgerId(u64::MAX), entry: u64::MAX };

    pub fn new(ledger: u64, entry: u64) -> Self {
        Self { ledger: LedgerId(ledger), entry }
    }

    #[must_use]
    pub fn advanced(self, entries: u64) -> Self {
        Self { ledger: self.ledger, entry: self.entry.saturating_add(entries) }
    }
}

impl From<(u64, u64)> for Position {
    fn from((ledger, entry): (u64, u64)) -> Self {
        Self::new(ledger, entry)
    }
}

impl From<Position> for (u64, u64) {
    fn from(position: Position) -> Self {
        (position.ledger.0, position.entry)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.ledger, self.entry)
    }
}

/// A message's id as clients see it: base64 of Pulsar's `MessageIdData`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MessageId {
    pub position: Position,
    pub partition: Option<u32>,
    pub batch: Option<BatchPlace>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BatchPlace {
    pub index: u32,
    /// Zero in the ids of clients that leave it out.
    pub size: u32,
}

const ID_BYTES_MAX: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum MessageIdError {
    #[error("the message id is longer than {ID_BYTES_MAX} bytes")]
    TooLong,
    #[error("the message id is not base64: {0}")]
    Base64(#[from] base64::DecodeError),
    #[error("the message id is base64, but not of a message id; pass one back exactly as it was received")]
    Protobuf,
}

impl MessageId {
    pub fn new(position: Position, partition: Option<u32>) -> Self {
        Self { position, partition, batch: None }
    }

    /// Of the entry so many later in its ledger.
    #[must_use]
    pub fn advanced(self, entries: u64) -> Self {
        Self { position: self.position.advanced(entries), ..self }
    }

    pub fn to_data(&self) -> MessageIdData {
        MessageIdData {
            ledger_id: self.position.ledger.0,
            entry_id: self.position.entry,
            partition: self.partition.map(u32::cast_signed),
            batch_index: self.batch.map(|place| place.index.cast_signed()),
            batch_size: self.batch.map(|place| place.size.cast_signed()),
            unacknowledged: Vec::new(),
        }
    }

    /// As Pulsar's clients print it: ledger:entry:partition, and then any index in a batch.
    pub fn to_numbers(&self) -> String {
        let (Position { ledger, entry }, partition) = (self.position, self.partition.map_or(-1, i64::from));
        let index = self.batch.map(|place| format!(":{}", place.index)).unwrap_or_default();
        format!("{}:{}:{partition}{index}", ledger.0.cast_signed(), entry.cast_signed())
    }

    /// Reads ledger:entry, with or without a partition.
    pub fn from_numbers(text: &str) -> Option<Self> {
        let (ledger, rest) = text.split_once(':')?;
        let (entry, partition) = rest.split_once(':').unwrap_or((rest, "-1"));
        let position = Position::new(ledger.parse().ok()?, entry.parse().ok()?);
        Some(Self::new(position, partition.parse::<i32>().ok()?.try_into().ok()))
    }

    /// Appends the id's text, which needs no escaping in JSON.
    pub fn write_to(&self, text: &mut String) {
        let mut data = self.to_data();
        data.batch_size.get_or_insert(0);
        let mut buffer = [0; 64];
        data.encode_raw(&mut buffer.as_mut_slice());
        BASE64.encode_string(&buffer[..data.encoded_len()], text);
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write_to(&mut text);
        formatter.write_str(&text)
    }
}

impl FromStr for MessageId {
    type Err = MessageIdError;

    fn from_str(text: &str) -> Result<Self, MessageIdError> {
        if text.len() > ID_BYTES_MAX {
            return Err(MessageIdError::TooLong);
        }
        // A `+` that was not percent-encoded in a URL arrives as a space.
        let bytes = if text.contains(' ') { BASE64.decode(text.replace(' ', "+"))? } else { BASE64.decode(text)? };
        // prost lets required fields be absent. No real id has this entry, so finding it again shows that it was.
        const ABSENT: u64 = u64::MAX - 2;
        let mut data = MessageIdData { ledger_id: ABSENT, entry_id: ABSENT, ..MessageIdData::default() };
        data.merge(bytes.as_slice()).map_err(|_| MessageIdError::Protobuf)?;
        if data.ledger_id == ABSENT || data.entry_id == ABSENT {
            return Err(MessageIdError::Protobuf);
        }
        Ok(Self::from(&data))
    }
}

impl From<&MessageIdData> for MessageId {
    fn from(data: &MessageIdData) -> Self {
        let unsigned = |number: Option<i32>| u32::try_from(number?).ok();
        let size = unsigned(data.batch_size).unwrap_or(0);
        Self {
            position: Position::new(data.ledger_id, data.entry_id),
            partition: unsigned(data.partition),
            batch: unsigned(data.batch_index).map(|index| BatchPlace { index, size }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_pulsars() {
        let id = |ledger, entry| MessageId::new(Position::new(ledger, entry), None);
        assert_eq!(id(3, 0).to_string(), "CAMQADAA");
        assert_eq!(id(3_821_968, 8825).to_string(), "CJCj6QEQ+UQwAA==");
        assert_eq!("CAAQAw==".parse(), Ok(id(0, 3)));
        assert_eq!("CJCj6QEQ UQwAA==".parse(), Ok(id(3_821_968, 8825)));
    }

    #[test]
    fn the_widest_id_survives_a_round_trip() {
        let batch = Some(BatchPlace { index: 7, size: 8 });
        let id = MessageId { position: Position::new(u64::MAX, u64::MAX), partition: Some(9), batch };
        assert_eq!(id.to_string().parse(), Ok(id));
    }

    #[test]
    fn an_id_without_a_position_is_refused() {
        for text in ["", "CAM=", "aGVsbG8="] {
            assert_eq!(text.parse::<MessageId>(), Err(MessageIdError::Protobuf), "{text}");
        }
    }
}
