//! What crosses a connection: a length, then MessagePack with names, so that a release can add fields.

use std::io;

use bytes::BytesMut;
use futures_util::StreamExt;
use geminga_protocol::{Block, BlockHeader, LedgerId, SessionId, TopicName};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use crate::{
    AppendKind, ConsumerCommand, ConsumerEvent, ConsumerSpec, Greeting, Holdings, NodeStatus, OwnerError,
    ProducerCommand, ProducerEvent, ProducerSpec, ReadOutcome, ReadRequest, Signal, StorageError, Survey, TopicReply,
    TopicRequest,
};

/// A client keeps within these, so that a server can always take its next frame.
pub(super) const CALLS_MAX: usize = 4096;
pub(super) const COMMAND_CREDIT: usize = 64;

pub(super) const QUEUED_FRAMES_MAX: usize = 1024;
const FRAME_BYTES_MAX: usize = 512 << 20;
const BUFFER_BYTES: usize = 128 << 10;
const KEPT_BUFFER_BYTES_MAX: usize = 4 << 20;

/// From the client. An attachment goes by the id of the call that made it.
#[derive(Serialize, Deserialize)]
pub(super) enum Up {
    Call(u64, Call),
    Command(u64, Command),
    /// Answered by a [`Signal::Detached`].
    Detach {
        id: u64,
        ends_session: bool,
    },
    Ping,
}

/// From the server.
#[derive(Serialize, Deserialize)]
pub(super) enum Down {
    Answer(u64, Answer),
    Signal(u64, Signal<Event>),
    Credit(u64, usize),
    Pong,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    AttachProducer(TopicName, SessionId, ProducerSpec),
    AttachConsumer(TopicName, SessionId, Box<ConsumerSpec>, Option<Holdings>),
    Request(TopicName, TopicRequest),
    Release,
    OpenBytes,
    Append(Block, AppendKind),
    Read(ReadRequest),
    Fence(LedgerId),
    IsFenced(LedgerId),
    Trim(LedgerId, u64),
    Delete(LedgerId),
    Survey { ledger: LedgerId, from_entry: u64, verify: bool },
    Status,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Done,
    Attached(Greeting),
    Reply(TopicReply),
    OwnerError(OwnerError),
    Read(ReadOutcome),
    LastBlock(Option<BlockHeader>),
    IsFenced(bool),
    Survey(Survey),
    Status(NodeStatus),
    StorageError(StorageError),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Command {
    Produce(ProducerCommand),
    Consume(ConsumerCommand),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Event {
    Produce(ProducerEvent),
    Consume(ConsumerEvent),
}

/// What differs between the commands of producers and of consumers.
pub(super) trait Side: Sized + Send + 'static {
    type Event: Send + 'static;

    fn wrap(self) -> Command;
    fn unwrap(command: Command) -> Option<Self>;
    fn wrap_event(event: Self::Event) -> Event;
}

macro_rules! side {
    ($command:ty, $event:ty, $variant:ident) => {
        impl Side for $command {
            type Event = $event;

            fn wrap(self) -> Command {
                Command::$variant(self)
            }

            fn unwrap(command: Command) -> Option<Self> {
                if let Command::$variant(own) = command { Some(own) } else { None }
            }

            fn wrap_event(event: $event) -> Event {
                Event::$variant(event)
            }
        }
    };
}

side!(ProducerCommand, ProducerEvent, Produce);
side!(ConsumerCommand, ConsumerEvent, Consume);

pub(super) struct FrameReader<R>(FramedRead<R, LengthDelimitedCodec>);

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub(super) fn new(stream: R) -> Self {
        Self(FramedRead::new(stream, LengthDelimitedCodec::builder().max_frame_length(FRAME_BYTES_MAX).new_codec()))
    }

    /// Cancel safe.
    pub(super) async fn next<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let bytes = self.0.next().await.ok_or_else(|| io::Error::other("the peer closed it"))??;
        if bytes.len() > KEPT_BUFFER_BYTES_MAX {
            *self.0.read_buffer_mut() = BytesMut::from(&self.0.read_buffer()[..]);
        }
        rmp_serde::from_slice(&bytes).map_err(io::Error::other)
    }

    /// Grows while a large frame arrives.
    pub(super) fn buffered_bytes(&self) -> usize {
        self.0.read_buffer().len()
    }
}

/// Writes whatever has queued with one system call, and waits for no more.
pub(super) async fn write_frames<T: Serialize>(
    mut stream: impl AsyncWrite + Unpin,
    mut frames: mpsc::Receiver<T>,
) -> io::Result<()> {
    let mut buffer = Vec::new();
    while let Some(first) = frames.recv().await {
        let mut next = Some(first);
        while let Some(frame) = next {
            let start = buffer.len();
            buffer.extend([0; 4]);
            rmp_serde::encode::write_named(&mut buffer, &frame).map_err(io::Error::other)?;
            let length = u32::try_from(buffer.len() - start - 4).map_err(io::Error::other)?;
            buffer[start..start + 4].copy_from_slice(&length.to_be_bytes());
            next = (buffer.len() < BUFFER_BYTES).then(|| frames.try_recv().ok()).flatten();
        }
        stream.write_all(&buffer).await?;
        stream.flush().await?;
        buffer.clear();
        buffer.shrink_to(KEPT_BUFFER_BYTES_MAX);
    }
    Ok(())
}
