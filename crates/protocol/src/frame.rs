//! The frames of the binary protocol: a length, a command behind its own length, and perhaps an entry.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;

use crate::{
    entry::split_sized,
    proto::{Envelope, Nothing, envelope::Command},
};

const LENGTH_BYTES: usize = 4;
/// Decoding a command can take some forty times its size.
const COMMAND_BYTES_MAX: usize = 2 << 20;
const PING: u32 = 18;
const PONG: u32 = 19;
/// By how much clients let a frame exceed the largest message.
pub const FRAME_SLACK_BYTES: usize = 10 << 10;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a {what} of {size} bytes is too large; the limit is {size_max}")]
    TooLarge { what: &'static str, size: usize, size_max: usize },
    #[error("a frame is shorter than its command")]
    Truncated,
    #[error("a command is malformed: {0}")]
    Malformed(#[from] prost::DecodeError),
    #[error("a command of type {0} is unknown, or lacks its fields")]
    Unknown(u32),
}

#[derive(Debug, PartialEq)]
pub struct Frame {
    pub command: Command,
    pub entry: Bytes,
    pub size: usize,
}

impl Frame {
    /// Takes the first frame, if all of it has arrived. It reserves nothing for one that has not.
    pub fn take(buffer: &mut BytesMut, size_max: usize) -> Result<Option<Self>, FrameError> {
        let Ok(size) = (&buffer[..]).try_get_u32().map(|size| size as usize) else { return Ok(None) };
        if size > size_max {
            return Err(FrameError::TooLarge { what: "frame", size, size_max });
        }
        let Some(body) = buffer.get(LENGTH_BYTES..LENGTH_BYTES + size) else { return Ok(None) };
        let (command, entry) = split_sized(body).ok_or(FrameError::Truncated)?;
        if command.len() > COMMAND_BYTES_MAX {
            return Err(FrameError::TooLarge { what: "command", size: command.len(), size_max: COMMAND_BYTES_MAX });
        }
        let command = match Envelope::decode(command)? {
            Envelope { kind, command: Some(command) } if kind == kind_of(&command) => command,
            Envelope { kind: PING, .. } => Command::Ping(Nothing {}),
            Envelope { kind: PONG, .. } => Command::Pong(Nothing {}),
            Envelope { kind, .. } => return Err(FrameError::Unknown(kind)),
        };
        let entry_bytes = entry.len();
        buffer.advance(LENGTH_BYTES + size - entry_bytes);
        let entry = if entry_bytes == 0 { Bytes::new() } else { buffer.split_to(entry_bytes).freeze() };
        Ok(Some(Self { command, entry, size }))
    }

    pub fn write(output: &mut Vec<u8>, command: Command, entry: &[u8]) {
        Self::write_head(output, command, entry.len());
        output.put_slice(entry);
    }

    /// All but the entry, which must follow.
    pub fn write_head(output: &mut Vec<u8>, command: Command, entry_bytes: usize) {
        let (start, envelope) = (output.len(), Envelope { kind: kind_of(&command), command: Some(command) });
        output.put_u64(0);
        envelope.encode_raw(output);
        let command_bytes = output.len() - start - 2 * LENGTH_BYTES;
        let mut lengths = &mut output[start..];
        lengths.put_u32((LENGTH_BYTES + command_bytes + entry_bytes) as u32);
        lengths.put_u32(command_bytes as u32);
    }
}

fn kind_of(command: &Command) -> u32 {
    match command {
        Command::Connect(_) => 2,
        Command::Connected(_) => 3,
        Command::Subscribe(_) => 4,
        Command::Producer(_) => 5,
        Command::Publish(_) => 6,
        Command::PublishReceipt(_) => 7,
        Command::PublishFailure(_) => 8,
        Command::Deliver(_) => 9,
        Command::Ack(_) => 10,
        Command::Flow(_) => 11,
        Command::Unsubscribe(_) => 12,
        Command::Success(_) => 13,
        Command::Failure(_) => 14,
        Command::CloseProducer(_) => 15,
        Command::CloseConsumer(_) => 16,
        Command::ProducerOpened(_) => 17,
        Command::Ping(_) => PING,
        Command::Pong(_) => PONG,
        Command::Redeliver(_) => 20,
        Command::CountPartitions(_) => 21,
        Command::PartitionCount(_) => 22,
        Command::Lookup(_) => 23,
        Command::LookupResponse(_) => 24,
        Command::ConsumerStats(_) => 25,
        Command::ConsumerStatsResponse(_) => 26,
        Command::EndOfTopic(_) => 27,
        Command::Seek(_) => 28,
        Command::LastMessageId(_) => 29,
        Command::LastMessageIdResponse(_) => 30,
        Command::ActiveConsumerChange(_) => 31,
        Command::ListTopics(_) => 32,
        Command::TopicList(_) => 33,
        Command::GetSchema(_) => 34,
        Command::GetSchemaResponse(_) => 35,
        Command::AuthChallenge(_) => 36,
        Command::AuthResponse(_) => 37,
        Command::AckResponse(_) => 38,
        Command::RegisterSchema(_) => 39,
        Command::RegisterSchemaResponse(_) => 40,
        Command::NewTransaction(_) => 50,
        Command::NewTransactionResponse(_) => 51,
        Command::FindCoordinator(_) => 62,
        Command::FindCoordinatorResponse(_) => 63,
        Command::WatchTopics(_) => 64,
        Command::WatchStarted(_) => 65,
        Command::WatchUpdate(_) => 66,
        Command::StopWatching(_) => 67,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::Publish;

    fn take(bytes: &[u8]) -> Result<Option<Frame>, FrameError> {
        Frame::take(&mut bytes.into(), 100)
    }

    #[test]
    fn a_frame_is_taken_once_it_is_whole() {
        let command = Command::Publish(Publish { producer_id: 1, sequence_id: 2, ..Publish::default() });
        let mut bytes = Vec::new();
        Frame::write(&mut bytes, command.clone(), b"entry");
        assert_eq!(bytes, b"\0\0\0\x11\0\0\0\x08\x08\x06\x32\x04\x08\x01\x10\x02entry");
        assert!((0..bytes.len()).all(|length| take(&bytes[..length]) == Ok(None)));
        assert_eq!(take(&bytes), Ok(Some(Frame { command, entry: "entry".into(), size: 17 })));
    }

    #[test]
    fn claims_are_checked_first() {
        assert!(matches!(take(b"\0\0\0\x65"), Err(FrameError::TooLarge { size: 101, .. })));
        assert_eq!(take(b"\0\0\0\0"), Err(FrameError::Truncated));
        assert_eq!(take(b"\0\0\0\x04\xff\xff\xff\xff"), Err(FrameError::Truncated));
        assert_eq!(take(b"\0\0\0\x06\0\0\0\x02\x08\x06"), Err(FrameError::Unknown(6)));
    }
}
