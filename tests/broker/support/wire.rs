//! A client of the binary protocol that sends whatever it is told to, for what real clients will not do.

use bytes::{BufMut, BytesMut};
use geminga_protocol::{
    EntryRunBuilder, Frame,
    proto::{self, MessageIdData, MessageMetadata, envelope::Command, open_producer::Access, subscribe::Kind},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{Broker, soon};

/// Its one producer and its one consumer have the id 0.
pub(crate) struct Wire {
    stream: TcpStream,
    read: BytesMut,
}

pub(crate) fn entry(metadata: &MessageMetadata, payload: &[u8]) -> Vec<u8> {
    let mut builder = EntryRunBuilder::default();
    builder.push(metadata, payload);
    builder.take().unwrap().entries().next().unwrap().bytes().to_vec()
}

pub(crate) fn single(text: &str) -> Vec<u8> {
    entry(&MessageMetadata::default(), text.as_bytes())
}

pub(crate) fn batch(texts: &[&str]) -> Vec<u8> {
    batch_with(&Vec::from_iter(texts.iter().map(|text| (*text, ""))))
}

/// Each is a payload and a key, both short.
pub(crate) fn batch_with(messages: &[(&str, &str)]) -> Vec<u8> {
    let mut payload = Vec::new();
    for (text, key) in messages {
        let key = if key.is_empty() { Vec::new() } else { [&[0x12, key.len() as u8], key.as_bytes()].concat() };
        payload.put_u32(key.len() as u32 + 2);
        payload.put_slice(&[&key[..], &[0x18, text.len() as u8], text.as_bytes()].concat());
    }
    entry(&MessageMetadata { batch_size: Some(messages.len() as i32), ..MessageMetadata::default() }, &payload)
}

/// One of two.
pub(crate) fn chunk(message: &str, index: i32) -> Vec<u8> {
    let (chunked_message, chunk_index) = (Some(message.into()), Some(index));
    let metadata = MessageMetadata { chunked_message, chunk_index, chunk_count: Some(2), ..MessageMetadata::default() };
    entry(&metadata, format!("{message}{index}").as_bytes())
}

impl Wire {
    pub(crate) async fn dial(broker: &Broker) -> Self {
        Self { stream: TcpStream::connect(&broker.binary).await.unwrap(), read: BytesMut::new() }
    }

    pub(crate) async fn connect(broker: &Broker) -> Self {
        let mut wire = Self::dial(broker).await;
        let answer = wire.ask(Command::Connect(proto::Connect::default().into())).await;
        assert!(matches!(answer, Command::Connected(_)), "{answer:?}");
        wire
    }

    /// `None` if the broker does not recognize the caller.
    pub(crate) async fn connect_as(broker: &Broker, token: Option<&str>) -> Option<Self> {
        let (auth_method, credentials) = token.map(|token| ("token".into(), token.into())).unzip();
        let mut wire = Self::dial(broker).await;
        match wire.ask(Command::Connect(proto::Connect { auth_method, credentials, ..Default::default() }.into())).await
        {
            Command::Connected(_) => Some(wire),
            Command::Failure(failure) if failure.code() == proto::ErrorCode::Authentication => None,
            other => panic!("{other:?}"),
        }
    }

    /// Also answers with what the broker said.
    pub(crate) async fn try_producer(
        broker: &Broker,
        topic: &str,
        access: Access,
        topic_epoch: Option<u64>,
    ) -> (Self, Command) {
        let mut wire = Self::connect(broker).await;
        let open =
            proto::OpenProducer { topic: topic.into(), access: Some(access.into()), topic_epoch, ..Default::default() };
        let answer = wire.ask(Command::Producer(open.into())).await;
        (wire, answer)
    }

    pub(crate) async fn producer(broker: &Broker, topic: &str) -> Self {
        let (wire, answer) = Self::try_producer(broker, topic, Access::Shared, None).await;
        assert!(matches!(answer, Command::ProducerOpened(_)), "{answer:?}");
        wire
    }

    /// Asks for the Exclusive subscription `s`, from the earliest message.
    pub(crate) fn subscription(topic: &str) -> proto::Subscribe {
        proto::Subscribe {
            topic: topic.into(),
            subscription: "s".into(),
            from_earliest: Some(true),
            ..Default::default()
        }
    }

    pub(crate) async fn subscriber(broker: &Broker, subscribe: proto::Subscribe) -> Self {
        let mut wire = Self::connect(broker).await;
        let answer = wire.ask(Command::Subscribe(subscribe.into())).await;
        assert!(matches!(answer, Command::Success(_)), "{answer:?}");
        wire
    }

    pub(crate) async fn consumer(broker: &Broker, topic: &str, kind: Kind, permits: u32) -> Self {
        let mut wire =
            Self::subscriber(broker, proto::Subscribe { kind: kind.into(), ..Self::subscription(topic) }).await;
        wire.grant(permits).await;
        wire
    }

    pub(crate) async fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).await.unwrap();
    }

    pub(crate) async fn send(&mut self, command: Command, entry: &[u8]) {
        let mut frame = Vec::new();
        Frame::write(&mut frame, command, entry);
        self.write(&frame).await;
    }

    /// `None` once the broker has closed the connection.
    pub(crate) async fn try_next(&mut self) -> Option<Frame> {
        loop {
            match Frame::take(&mut self.read, usize::MAX).unwrap() {
                Some(Frame { command: Command::Ping(_), .. }) => {
                    let mut pong = Vec::new();
                    Frame::write(&mut pong, Command::Pong(proto::Nothing {}), &[]);
                    self.stream.write_all(&pong).await.ok()?;
                }
                Some(frame) => return Some(frame),
                None => {
                    _ = soon("a frame", self.stream.read_buf(&mut self.read)).await.ok().filter(|count| *count > 0)?
                }
            }
        }
    }

    pub(crate) async fn next(&mut self) -> Command {
        self.try_next().await.expect("the connection is closed").command
    }

    pub(crate) async fn ask(&mut self, command: Command) -> Command {
        self.send(command, &[]).await;
        self.next().await
    }

    pub(crate) async fn send_entry(&mut self, sequence_id: u64, entry: &[u8]) {
        self.send(Command::Publish(proto::Publish { sequence_id, ..Default::default() }), entry).await;
    }

    pub(crate) async fn publish(&mut self, entries: &[Vec<u8>]) {
        for entry in entries {
            self.send_entry(0, entry).await;
            let answer = self.next().await;
            assert!(matches!(answer, Command::PublishReceipt(_)), "{answer:?}");
        }
    }

    pub(crate) async fn grant(&mut self, permits: u32) {
        self.send(Command::Flow(proto::Flow { consumer_id: 0, permits }), &[]).await;
    }

    pub(crate) async fn delivery(&mut self) -> proto::Deliver {
        match self.next().await {
            Command::Deliver(delivery) => delivery,
            other => panic!("expected a delivery, not {other:?}"),
        }
    }

    /// Waits for the receipt, which must be the next frame.
    pub(crate) async fn acknowledge(&mut self, id: &MessageIdData, unacknowledged: &[i64]) {
        let message_ids = vec![MessageIdData { unacknowledged: unacknowledged.into(), ..*id }];
        let answer =
            self.ask(Command::Ack(proto::Ack { message_ids, request_id: Some(0), ..Default::default() })).await;
        assert!(matches!(answer, Command::AckResponse(proto::AckResponse { code: None, .. })), "{answer:?}");
    }
}
