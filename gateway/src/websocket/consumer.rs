//! A consumer's or a reader's socket.

use std::{collections::BTreeSet, time::Duration};

use axum::response::Response;
use futures_util::{StreamExt, stream};
use geminga_protocol::{MessageId, SubscriptionName, TenantName, TopicName};
use geminga_routing::{AckAnswer, Consumer, MessageConsumer};
use geminga_rpc::StartPosition;
use serde::Deserialize;
use serde_json::json;

use super::{
    credentials::REFRESH,
    frames::{self, Context, Incoming, Scalar, for_each_frame},
    parameters::{self, Framing},
    socket::{Ending, Socket, SocketLimits},
    topic_set::{Opened, Selection, Selections, TopicSet},
    upgrade::Upgrade,
};
use crate::{
    access::Named,
    bookmarks::Bookmarks,
    error::ApiResult,
    extract::{quoted, time},
    json::{Code, PayloadEncoding, Presenter, Refusal, push_field},
};

const LIMITS: SocketLimits = SocketLimits { frame_bytes_max: 1 << 20, busy_read_bytes: 16 << 10 };
/// How much is taken from the socket before it is passed on.
const TURN_BYTES: usize = 64 << 10;
const UNSUBSCRIBE_PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn open_consumer(
    Named(topic): Named<TopicName>,
    Named(subscription): Named<SubscriptionName>,
    upgrade: Upgrade,
) -> ApiResult<Response> {
    let Upgrade { gateway, query, caller, address, .. } = &upgrade;
    let (mut options, presenter) = (parameters::consumer(query, subscription, address.clone())?, presenter(&upgrade)?);
    gateway.prepare(caller, &topic, &mut options.spec, parameters::names_consumer(query)).await?;
    let consumer = MessageConsumer::new(Consumer::open(&gateway.router, &topic, options).await?, None);
    let presenter = presenter.sharing(&upgrade.gateway.tenants.of(Some(topic.tenant())), &topic);
    accept(upgrade, topic.tenant(), consumer, presenter, Manner::default())
}

pub(super) async fn open_set(Named(subscription): Named<SubscriptionName>, upgrade: Upgrade) -> ApiResult<Response> {
    let Upgrade { gateway, query, caller, address, .. } = &upgrade;
    let (options, presenter) = (parameters::consumer(query, subscription, address.clone())?, presenter(&upgrade)?);
    let Opened { tenants, first, later } = TopicSet::open(gateway, caller, query, options.spec.clone()).await?;
    let consumer =
        MessageConsumer::new(Consumer::open_set(&gateway.router, tenants.clone(), first, options).await?, None);
    accept(upgrade, tenants[0].clone(), consumer, presenter, Manner { selections: Some(later), ..Manner::default() })
}

pub(super) async fn open_reader(Named(topic): Named<TopicName>, upgrade: Upgrade) -> ApiResult<Response> {
    let Upgrade { gateway, query, caller, .. } = &upgrade;
    let ((options, start_within), presenter) = (parameters::reader(caller, query, &topic)?, presenter(&upgrade)?);
    let (wants_bookmarks, pulls) = (query.flag("bookmarks")?, query.flag("pullMode")?);
    let (mut consumer, bookmarks) = Bookmarks::open_reader(&gateway.router, &topic, options, start_within).await?;
    if pulls {
        consumer.entries.withdraw_permits();
    }
    let presenter = presenter.sharing(&gateway.tenants.of(Some(topic.tenant())), &topic);
    let manner = Manner { selections: None, bookmarks: bookmarks.filter(|_| wants_bookmarks).map(Box::new), pulls };
    accept(upgrade, topic.tenant(), consumer, presenter, manner)
}

/// What a socket has beyond a plain consumer.
#[derive(Default)]
struct Manner {
    selections: Option<Selections>,
    bookmarks: Option<Box<Bookmarks>>,
    /// It is a reader that gives its permits as a consumer does.
    pulls: bool,
}

fn presenter(Upgrade { format, query, .. }: &Upgrade) -> ApiResult<Presenter> {
    let encoding = if format.framing == Framing::Binary { PayloadEncoding::Raw } else { format.encoding };
    Ok(Presenter::new(encoding, parameters::crypto_action(query)?))
}

fn accept(
    upgrade: Upgrade,
    tenant: TenantName,
    consumer: MessageConsumer<Context>,
    presenter: Presenter,
    Manner { selections, bookmarks, pulls }: Manner,
) -> ApiResult<Response> {
    let (selections, mut start) = (selections.unwrap_or_else(|| stream::pending().boxed()), None);
    bookmarks.iter().for_each(|bookmarks| bookmarks.write_to(start.insert(String::new())));
    upgrade.accept(
        tenant,
        LIMITS,
        || json!({"bookmark": start}),
        move |socket| {
            Box::pin(
                Box::new(Session { socket, consumer, presenter, selections, bookmarks, pulls, errand: None }).run(),
            )
        },
    )
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Command<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Scalar<'a>>,
    message_id: Option<Scalar<'a>>,
    permit_messages: Option<u32>,
    timestamp: Option<Scalar<'a>>,
    context: Option<Scalar<'a>>,
}

impl Command<'_> {
    fn id(&self) -> Result<MessageId, Refusal> {
        let Scalar(text) =
            self.message_id.as_ref().ok_or_else(|| Code::BadField.because("the frame has no messageId"))?;
        text.parse().map_err(|error| Code::BadField.because(format!("messageId {}: {error}", quoted(text))))
    }

    fn seek(&self) -> Result<Errand, Refusal> {
        Ok(match (self.message_id.as_ref().map(|Scalar(id)| id.as_ref()), &self.timestamp) {
            (Some("earliest"), None) => Errand::Seek(StartPosition::Earliest),
            (Some("latest"), None) => Errand::Seek(StartPosition::Latest),
            (Some(_), None) => Errand::SeekTo(self.id()?),
            (None, Some(Scalar(text))) => {
                Errand::Seek(StartPosition::Time(time("timestamp", text).map_err(|it| Code::BadField.because(it))?))
            }
            _ => return Err(Code::BadField.because("a seek needs either a messageId or a timestamp")),
        })
    }
}

/// A command that must be finished before another frame is read.
enum Errand {
    Seek(StartPosition),
    SeekTo(MessageId),
    Unsubscribe,
}

struct Session {
    socket: Socket,
    consumer: MessageConsumer<Context>,
    presenter: Presenter,
    selections: Selections,
    bookmarks: Option<Box<Bookmarks>>,
    pulls: bool,
    errand: Option<(Errand, Option<Context>)>,
}

impl Session {
    /// Boxed for the same reason as a producer's.
    async fn run(mut self: Box<Self>) {
        let ending = loop {
            if let Err(ending) = self.take_turn().await {
                break ending;
            }
        };
        Box::pin(self.end(ending)).await;
    }

    async fn end(mut self: Box<Self>, ending: Ending) {
        // An ack that was read counts even if the client closed right behind it.
        self.drain(ending.drain_time()).await;
        self.consumer.entries.note_departure(ending.is_death()).await;
        self.consumer.entries.close().await;
        self.socket.close(ending).await;
    }

    async fn take_turn(&mut self) -> Result<(), Ending> {
        self.write_answers();
        while self.socket.has_room()
            && let Some(message) = self.consumer.next_message()
        {
            self.bookmarks.iter_mut().for_each(|bookmarks| bookmarks.pass(&message));
            if self.presenter.discards(&message) {
                let id = message.id;
                self.consumer.discard(id);
            } else {
                let bytes = self.presenter.size_of(&message);
                self.socket.outbox.push_message(bytes, |frame| {
                    let payload = self.presenter.present(&message, frame);
                    if let Some(bookmarks) = &self.bookmarks {
                        frame.pop();
                        frame.push_str(",\"bookmark\":\"");
                        bookmarks.write_to(frame);
                        frame.push_str("\"}");
                    }
                    payload
                });
            }
        }
        self.consumer.entries.flush().await;
        let has_room = self.consumer.entries.has_room();
        tokio::select! {
            frame = self.socket.next(has_room) => self.take_frames(frame?)?,
            result = self.consumer.wait() => result?,
            Some(selection) = self.selections.next() => self.add_topics(&selection?),
        }
        let Some((errand, context)) = self.errand.take() else { return Ok(()) };
        let moved = match errand {
            Errand::Seek(start) => Box::pin(self.consumer.seek(start)).await,
            Errand::SeekTo(id) => Box::pin(self.consumer.seek_to(id)).await,
            Errand::Unsubscribe => return Box::pin(self.unsubscribe(context)).await,
        };
        self.write_answers();
        self.socket.outbox.answer(moved.map_err(|error| Code::Broker.because(error)), context.as_deref());
        Ok(())
    }

    fn add_topics(&mut self, selection: &Selection) {
        let known = BTreeSet::from_iter(self.consumer.entries.topics().cloned());
        for (topic, spec) in selection.iter().filter(|(topic, _)| !known.contains(*topic)) {
            self.consumer.entries.add_topic(topic.clone(), spec.clone());
        }
    }

    async fn drain(&mut self, patience: Duration) {
        if !self.consumer.entries.drain(patience).await {
            tracing::warn!("a consumer has acks that are still unanswered");
        }
        self.write_answers();
    }

    fn take_frames(&mut self, mut next: Option<Incoming>) -> Result<(), Ending> {
        let mut bytes = 0;
        while let Some(incoming) = next {
            if let Err(refusal) = for_each_frame(&incoming, |frame| self.take_frame(frame)) {
                self.socket.outbox.answer(Err(refusal), None);
            }
            bytes += incoming.len();
            drop(incoming);
            next = if bytes < TURN_BYTES && self.errand.is_none() { self.socket.try_next()? } else { None };
        }
        Ok(())
    }

    fn take_frame(&mut self, frame: &str) {
        let (result, context) = match frames::parse::<Command<'_>>(frame) {
            Ok(Command { kind: Some(Scalar(kind)), .. })
                if kind == REFRESH && self.socket.credentials.take(frame, &mut self.socket.outbox) =>
            {
                return;
            }
            Ok(mut command) => match frames::checked_context(command.context.take()) {
                Ok(mut context) => (self.obey(&command, &mut context), context),
                Err(refusal) => (Err(refusal), None),
            },
            Err((refusal, context)) => (Err(refusal), context),
        };
        self.socket.outbox.answer(result, context.as_deref());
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
            Some("seek" | "unsubscribe") if self.errand.is_some() => {
                return Err(Code::BadField.because("an array may hold only one seek or unsubscribe"));
            }
            Some("seek") if self.bookmarks.is_some() => {
                return Err(
                    Code::BadField.because("a reader with bookmarks cannot seek; open another where it should be")
                );
            }
            Some("seek") => self.errand = Some((command.seek()?, context.take())),
            kind if self.pulls && kind != Some("permit") => {}
            _ if self.consumer.entries.is_reader() && !self.pulls => self.consumer.entries.grant(1),
            Some("permit") => {
                let missing = || Code::BadField.because("a permit needs permitMessages");
                self.consumer.entries.grant(command.permit_messages.ok_or_else(missing)?);
            }
            Some("unsubscribe") => self.errand = Some((Errand::Unsubscribe, context.take())),
            Some("negativeAcknowledge") => self.consumer.reject(command.id()?, context.take()),
            // As in Pulsar, any other type is an ack.
            kind => self.consumer.acknowledge(command.id()?, kind == Some("cumulativeAcknowledge"), context.take()),
        }
        Ok(())
    }

    fn write_answers(&mut self) {
        while let Some(AckAnswer { tag, result }) = self.consumer.entries.next_answer() {
            self.socket.outbox.answer(result.map_err(|refusal| Code::Broker.because(refusal)), tag.as_deref());
        }
    }

    /// As in Pulsar, the socket stays open after.
    async fn unsubscribe(&mut self, context: Option<Context>) -> Result<(), Ending> {
        self.drain(UNSUBSCRIBE_PATIENCE).await;
        let result = self.consumer.entries.unsubscribe(false).await.map_err(|error| Code::Broker.because(error));
        let is_done = result.is_ok();
        self.socket.outbox.answer(result, context.as_deref());
        if !is_done {
            return Ok(());
        }
        self.consumer.entries.close().await;
        loop {
            if self.socket.next(true).await?.is_some() {
                self.socket.outbox.answer(Err(Code::Broker.because("the subscription was deleted")), None);
            }
        }
    }
}
