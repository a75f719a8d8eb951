//! What a topic's task can be told, and the attachments through which gateways tell it.

use async_trait::async_trait;
use geminga_protocol::{Position, SessionId, SubscriptionName, Timestamp};
use geminga_rpc::{
    CommandSink, ConsumerCommand, ConsumerEvent, ConsumerSpec, EventSink, Greeting, Holdings, Locator, OwnerError,
    ProducerCommand, ProducerEvent, ProducerSpec, TopicReply, TopicRequest, Undelivered,
};
use tokio::sync::{mpsc, oneshot};

use crate::{AttachmentId, ledger_list::Extent};

pub(crate) type Reply<T> = oneshot::Sender<Result<T, OwnerError>>;

/// A caller that has stopped waiting needs no answer.
pub(crate) fn answer<T>(reply: Reply<T>, result: Result<T, OwnerError>) {
    reply.send(result).ok();
}

pub(crate) enum Message {
    Produce(AttachmentId, ProducerCommand),
    Consume(AttachmentId, ConsumerCommand),
    Detach {
        id: AttachmentId,
        ends_session: bool,
    },
    CheckFences,
    /// Its policies have changed.
    Nudge,
    /// Another topic needs its memory.
    MakeWay,
    Call(Box<Call>),
}

/// A message that is answered.
pub(crate) enum Call {
    AttachProducer(ProducerArrival),
    AttachConsumer(Arrival),
    /// Holds nothing that takes a read: the caller does those, after one of the calls below.
    Request(TopicRequest, Reply<TopicReply>),
    /// With the time at which the entry says that it is due.
    Cancel(Position, Timestamp, Reply<TopicReply>),
    /// Answers with the ledger to search for a time, or else with the position of the topic's end.
    LocateTime(Timestamp, Reply<Result<Extent, Position>>),
    LocateBefore(Position, Reply<Option<Extent>>),
    /// Holds no time either.
    Locate(Locator, Reply<Extent>),
    LocateLast(Option<SubscriptionName>, Reply<Last>),
}

/// The last entry that a subscription can be sent.
pub(crate) struct Last {
    pub(crate) in_log: Option<Extent>,
    /// It counts if the log has none: its segment, its position, and whether it is sent with its blanks.
    pub(crate) in_view: Option<(Extent, Position, bool)>,
    /// The first position that the subscription has not acknowledged.
    pub(crate) mark: Position,
}

/// A producer that asks to attach.
pub(crate) struct ProducerArrival {
    pub(crate) id: AttachmentId,
    pub(crate) session: SessionId,
    pub(crate) spec: ProducerSpec,
    pub(crate) sink: Sink<ProducerEvent>,
    pub(crate) reply: Reply<Greeting>,
}

/// A consumer that asks to attach.
pub(crate) struct Arrival {
    pub(crate) id: AttachmentId,
    pub(crate) session: SessionId,
    pub(crate) spec: ConsumerSpec,
    pub(crate) holdings: Option<Holdings>,
    pub(crate) sink: Sink<ConsumerEvent>,
    pub(crate) reply: Reply<Greeting>,
}

/// Holds an event sink until a topic accepts the attachment, so that the call can be made again if it is moving.
pub(crate) type Sink<E> = std::sync::Arc<parking_lot::Mutex<Option<EventSink<E>>>>;

impl Call {
    /// The subscription that it would attach to, or change.
    pub(crate) fn subscription(&self) -> Option<&SubscriptionName> {
        match self {
            Self::AttachConsumer(arrival) => Some(&arrival.spec.subscription),
            Self::Request(request, _) => request.subscription(),
            _ => None,
        }
    }

    pub(crate) fn refuse(self, error: OwnerError) {
        match self {
            Self::AttachProducer(arrival) => answer(arrival.reply, Err(error)),
            Self::AttachConsumer(arrival) => answer(arrival.reply, Err(error)),
            Self::Request(_, reply) | Self::Cancel(.., reply) => answer(reply, Err(error)),
            Self::LocateTime(_, reply) => answer(reply, Err(error)),
            Self::LocateBefore(_, reply) => answer(reply, Err(error)),
            Self::Locate(_, reply) => answer(reply, Err(error)),
            Self::LocateLast(_, reply) => answer(reply, Err(error)),
        }
    }
}

/// The gateway's end of a producer or a consumer.
pub(crate) struct Link {
    id: AttachmentId,
    inbox: mpsc::Sender<Message>,
    is_detached: bool,
}

impl Link {
    pub(crate) fn new(id: AttachmentId, inbox: mpsc::Sender<Message>) -> Self {
        Self { id, inbox, is_detached: false }
    }
}

pub(crate) trait Command: Send + 'static {
    fn into_message(self, id: AttachmentId) -> Message;
}

impl Command for ProducerCommand {
    fn into_message(self, id: AttachmentId) -> Message {
        Message::Produce(id, self)
    }
}

impl Command for ConsumerCommand {
    fn into_message(self, id: AttachmentId) -> Message {
        Message::Consume(id, self)
    }
}

#[async_trait]
impl<C: Command> CommandSink<C> for Link {
    async fn send(&self, command: C) -> Result<(), Undelivered> {
        self.inbox.send(command.into_message(self.id)).await.map_err(|_| Undelivered)
    }

    async fn detach(mut self: Box<Self>) {
        // A topic that has closed its inbox detaches everyone itself.
        self.inbox.send(Message::Detach { id: self.id, ends_session: true }).await.ok();
        self.is_detached = true;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if !self.is_detached
            && let Err(mpsc::error::TrySendError::Full(message)) =
                self.inbox.try_send(Message::Detach { id: self.id, ends_session: false })
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let inbox = self.inbox.clone();
            runtime.spawn(async move { inbox.send(message).await.ok() });
        }
    }
}
