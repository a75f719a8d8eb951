//! A consumer's or a reader's socket.

use std::time::Duration;

use axum::response::Response;
use geminga_protocol::{MessageId, Position, SubscriptionName, TopicName};
use geminga_routing::{AckAnswer, Consumer, ConsumerOptions, MessageConsumer, Pacing};
use serde::Deserialize;
use tokio_tungstenite::tungstenite::Utf8Bytes;

use super::{
    delivery::Presenter,
    frames::{self, Code, Context, Refusal, Scalar, for_each_frame, push_field},
    outbox::Outbox,
    parameters,
    socket::{Ending, Socket, SocketLimits},
    upgrade::Upgrade,
};
use crate::{
    access::Named,
    error::{ApiResult, unbuilt},
    extract::quoted,
};

const LIMITS: SocketLimits = SocketLimits { frame_bytes_max: 1 << 20, busy_read_bytes: 16 << 10 };
/// How much is taken from the socket before it is passed on.
const TURN_BYTES: usize = 64 << 10;
const DRAIN_TIME_MAX: Duration = Duration::from_secs(5);

pub(super) async fn open_consumer(
    Named(topic): Named<TopicName>,
    Named(subscription): Named<SubscriptionName>,
    upgrade: Upgrade,
) -> ApiResult<Response> {
    let options = parameters::consumer(&upgrade.query, subscription, upgrade.address.clone())?;
    open(&topic, options, None, upgrade).await
}

pub(super) async fn open_reader(Named(topic): Named<TopicName>, upgrade: Upgrade) -> ApiResult<Response> {
    let (options, start_within) = parameters::reader(&upgrade.query, upgrade.address.clone())?;
    open(&topic, options, start_within, upgrade).await
}

async fn open(
    topic: &TopicName,
    options: ConsumerOptions,
    start_within: Option<(Position, u32)>,
    upgrade: Upgrade,
) -> ApiResult<Response> {
    let is_reader = matches!(options.pacing, Pacing::Reader(_));
    let presenter = Presenter::new(upgrade.format.encoding, parameters::crypto_action(&upgrade.query)?);
    let consumer = MessageConsumer::new(Consumer::open(&upgrade.gateway.router, topic, options).await?, start_within);
    upgrade.accept(LIMITS, move |socket| Session { socket, consumer, presenter, is_reader, unsubscribe: None }.run())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Command<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Scalar<'a>>,
    message_id: Option<Scalar<'a>>,
    permit_messages: Option<u32>,
    context: Option<Scalar<'a>>,
}

impl Command<'_> {
    fn id(&self) -> Result<MessageId, Refusal> {
        let Scalar(text) =
            self.message_id.as_ref().ok_or_else(|| Code::BadField.because("the frame has no messageId"))?;
        text.parse().map_err(|error| Code::BadField.because(format!("messageId {}: {error}", quoted(text))))
    }
}

struct Session {
    socket: Socket,
    consumer: MessageConsumer<Context>,
    presenter: Presenter,
    is_reader: bool,
    /// The client has asked to unsubscribe, with this context.
    unsubscribe: Option<Option<Context>>,
}

impl Session {
    async fn run(mut self) {
        let ending = loop {
            if let Err(ending) = self.take_turn().await {
                break ending;
            }
        };
        // An ack that was read counts even if the client closed right behind it.
        self.drain().await;
        self.consumer.entries.close().await;
        self.socket.close(ending).await;
    }

    async fn take_turn(&mut self) -> Result<(), Ending> {
        self.write_answers();
        while self.socket.has_room()
            && let Some(message) = self.consumer.next_message()
        {
            if self.presenter.discards(&message) {
                let id = message.id;
                self.consumer.discard(id);
            } else {
                self.presenter.present(&message, &mut self.socket.outbox);
            }
        }
        self.consumer.entries.flush().await;
        let has_room = self.consumer.entries.has_room();
        tokio::select! {
            frame = self.socket.next(has_room) => self.take_frames(frame?)?,
            result = self.consumer.wait() => result?,
        }
        match self.unsubscribe.take() {
            Some(context) => self.unsubscribe(context).await,
            None => Ok(()),
        }
    }

    async fn drain(&mut self) {
        if !self.consumer.entries.drain(DRAIN_TIME_MAX).await {
            tracing::warn!("a consumer has acks that are still unanswered");
        }
        self.write_answers();
    }

    fn take_frames(&mut self, mut next: Option<Utf8Bytes>) -> Result<(), Ending> {
        let mut bytes = 0;
        while let Some(text) = next {
            if let Err(refusal) = for_each_frame(&text, |frame| self.take_frame(frame)) {
                answer(&mut self.socket.outbox, Err(refusal), None);
            }
            bytes += text.len();
            drop(text);
            next = if bytes < TURN_BYTES && self.unsubscribe.is_none() { self.socket.try_next()? } else { None };
        }
        Ok(())
    }

    fn take_frame(&mut self, frame: &str) {
        let (result, context) = match frames::parse::<Command<'_>>(frame) {
            Ok(mut command) => match frames::checked_context(command.context.take()) {
                Ok(mut context) => (self.obey(&command, &mut context), context),
                Err(refusal) => (Err(refusal), None),
            },
            Err((refusal, context)) => (Err(refusal), context),
        };
        answer(&mut self.socket.outbox, result, context.as_deref());
    }

    /// Takes the context if the command is answered elsewhere.
    fn obey(&mut self, command: &Command<'_>, context: &mut Option<Context>) -> Result<(), Refusal> {
        match command.kind.as_ref().map(|Scalar(kind)| kind.as_ref()) {
            Some("isEndOfTopic") => self.socket.outbox.push(0, |frame| {
                frame.extend(["{\"endOfTopic\":", if self.consumer.is_at_end() { "true" } else { "false" }]);
                push_field(frame, "result", context.as_ref().map(|_| "ok"));
                push_field(frame, "context", context.take().as_deref());
                frame.push('}');
            }),
            Some("seek") => return Err(Code::Broker.because(unbuilt("seek; use the admin route resetcursor"))),
            _ if self.is_reader => self.consumer.entries.grant(1),
            Some("permit") => {
                let missing = || Code::BadField.because("a permit needs permitMessages");
                self.consumer.entries.grant(command.permit_messages.ok_or_else(missing)?);
            }
            Some("unsubscribe") => self.unsubscribe = Some(context.take()),
            Some("negativeAcknowledge") => self.consumer.reject(command.id()?, context.take()),
            // As in Pulsar, any other type is an ack.
            kind => self.consumer.acknowledge(command.id()?, kind == Some("cumulativeAcknowledge"), context.take()),
        }
        Ok(())
    }

    fn write_answers(&mut self) {
        while let Some(AckAnswer { tag, result }) = self.consumer.entries.next_answer() {
            answer(&mut self.socket.outbox, result.map_err(|refusal| Code::Broker.because(refusal)), tag.as_deref());
        }
    }

    /// As in Pulsar, the socket stays open after.
    async fn unsubscribe(&mut self, context: Option<Context>) -> Result<(), Ending> {
        self.drain().await;
        let result = self.consumer.entries.unsubscribe(false).await.map_err(|error| Code::Broker.because(error));
        let is_done = result.is_ok();
        answer(&mut self.socket.outbox, result, context.as_deref());
        if !is_done {
            return Ok(());
        }
        self.consumer.entries.close().await;
        loop {
            if self.socket.next(true).await?.is_some() {
                answer(&mut self.socket.outbox, Err(Code::Broker.because("the subscription was deleted")), None);
            }
        }
    }
}

/// An error has no `messageId` field, or a client that acknowledges whatever it is sent would never stop.
fn answer(outbox: &mut Outbox, result: Result<(), Refusal>, context: Option<&str>) {
    match result {
        Ok(()) if context.is_none() => {}
        Ok(()) => outbox.push(0, |frame| {
            frame.push_str("{\"result\":\"ok\"");
            push_field(frame, "context", context);
            frame.push('}');
        }),
        Err(Refusal { code, reason }) => outbox.push_error("error", code, &reason, context),
    }
}
