//! A producer's socket.

use axum::response::Response;
use geminga_protocol::{Position, Timestamp, TopicName};
use geminga_routing::{Deduplication, Producer, Receipt};
use serde_json::json;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

use super::{
    frames::{Context, Incoming, for_each_frame},
    parameters,
    publish::Publisher,
    socket::{Ending, Socket, SocketLimits},
    upgrade::Upgrade,
};
use crate::{
    Gateway,
    access::Named,
    error::{ApiError, ApiResult},
    json::{Code, Refusal, push_field},
    policies::NO_DEDUPLICATION,
};

const SEND_ERROR: &str = "send-error";
/// Beside twice the largest payload, so that one somewhat too large gets an answer and not a closed socket.
const FRAME_SLACK_BYTES: usize = 256 << 10;
const READ_BYTES: usize = 64 << 10;
/// How much is taken from the socket before it is passed on.
const TURN_BYTES: usize = 192 << 10;
const RECEIPT_BYTES: usize = 112;

pub(super) async fn open(Named(topic): Named<TopicName>, upgrade: Upgrade) -> ApiResult<Response> {
    let message_bytes_max = upgrade.gateway.config.message_bytes_max;
    let parameters = parameters::producer(&upgrade.query, upgrade.address.clone())?;
    let (gateway, closes_on_refusal) = (upgrade.gateway.clone(), upgrade.query.flag("closeOnRefusal")?);
    if parameters.encryption_keys.is_empty() {
        gateway.admit_unencrypted(&topic)?;
    }
    if parameters.options.deduplication == Deduplication::Always && !topic.is_persistent() {
        return Err(ApiError::bad_request(NO_DEDUPLICATION));
    }
    gateway.admit_without_schema(&topic).await?;
    let producer = Producer::open(&upgrade.gateway.router, &topic, parameters.options.clone()).await?;
    let publisher =
        Publisher::new(gateway.demands_of(&topic), &parameters, producer.last_sequence_id(), upgrade.format.encoding);
    let limits =
        SocketLimits { frame_bytes_max: 2 * message_bytes_max + FRAME_SLACK_BYTES, busy_read_bytes: READ_BYTES };
    let last_sequence_id = producer.last_sequence_id();
    upgrade.accept(
        topic.tenant(),
        limits,
        || json!({"lastSequenceId": last_sequence_id}),
        move |socket| {
            Box::pin(Box::new(Session { gateway, topic, socket, producer, publisher, closes_on_refusal }).run())
        },
    )
}

struct Session {
    gateway: Gateway,
    topic: TopicName,
    socket: Socket,
    producer: Producer<Option<Context>>,
    publisher: Publisher,
    closes_on_refusal: bool,
}

impl Session {
    /// The boxes keep an idle socket's task from holding copies of the session, and room for its end.
    async fn run(mut self: Box<Self>) {
        let ending = loop {
            if let Err(ending) = self.take_turn().await {
                break ending;
            }
        };
        Box::pin(self.end(ending)).await;
    }

    async fn end(mut self: Box<Self>, ending: Ending) {
        // What was read is stored even if the client did not wait to hear so.
        while tokio::time::timeout(ending.drain_time(), self.drain()).await.is_err() {
            if !(matches!(ending, Ending::Left) && self.producer.is_slowed()) || self.gateway.stopping.is_cancelled() {
                tracing::warn!("a producer closed with sends that were still unanswered");
                break;
            }
        }
        self.write_receipts();
        self.producer.close().await;
        self.socket.close(ending).await;
    }

    async fn take_turn(&mut self) -> Result<(), Ending> {
        let has_room = self.producer.has_room();
        let has_more = tokio::select! {
            biased;
            result = self.producer.wait() => result.map(|()| false)?,
            frame = self.socket.next(has_room) => self.take_frames(frame?)?,
        };
        self.producer.flush().await;
        self.write_receipts();
        if has_more {
            // The task that we have just woken waits for this thread, and the disk would idle through a whole burst.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn drain(&mut self) {
        loop {
            self.producer.flush().await;
            self.write_receipts();
            if self.producer.is_idle() || self.producer.wait().await.is_err() {
                return;
            }
        }
    }

    /// Answers whether it stopped before the socket was empty.
    fn take_frames(&mut self, mut next: Option<Incoming>) -> Result<bool, Ending> {
        self.publisher.demands.follow(&self.gateway, &self.topic);
        self.publisher.begin(Timestamp::now());
        let (mut bytes, room) = (0, self.producer.room().min(TURN_BYTES));
        while let Some(incoming) = next {
            let (Self { socket, producer, publisher, closes_on_refusal, .. }, mut is_over) = (&mut *self, false);
            let (Socket { outbox, credentials, .. }, raw) = (&mut *socket, incoming.payload.as_deref());
            let split = for_each_frame(&incoming, |frame| {
                if !is_over
                    && let Err((Refusal { code, reason }, context)) = publisher.publish(frame, raw, producer)
                    && !credentials.take(frame, outbox)
                {
                    outbox.push_error(SEND_ERROR, code, &reason, context.as_deref());
                    is_over = *closes_on_refusal;
                }
            });
            is_over |= split.is_err() && *closes_on_refusal;
            split.unwrap_or_else(|Refusal { code, reason }| outbox.push_error(SEND_ERROR, code, &reason, None));
            if is_over {
                return Err(Ending::Close(CloseCode::Away, "a message was refused, and closeOnRefusal is on".into()));
            }
            bytes += incoming.len();
            // The frame shares tungstenite's buffer, which can be used again only once the frame is gone.
            drop(incoming);
            next = if bytes < room { socket.try_next()? } else { None };
        }
        self.publisher.end();
        Ok(bytes >= TURN_BYTES)
    }

    fn write_receipts(&mut self) {
        while let Some(Receipt { tags, outcome }) = self.producer.next_receipt() {
            let outcome = outcome.map_err(|error| error.to_string());
            for (index, context) in (0..).zip(tags) {
                match &outcome {
                    Ok(first) => self.socket.outbox.push(RECEIPT_BYTES, |frame| {
                        frame.push_str("{\"result\":\"ok\",\"messageId\":\"");
                        first.advanced(index).write_to(frame);
                        frame.push_str("\",\"errorCode\":0,\"schemaVersion\":0");
                        frame.push_str(if first.position == Position::NOWHERE { ",\"duplicate\":true" } else { "" });
                        push_field(frame, "context", context.as_deref());
                        frame.push('}');
                    }),
                    Err(reason) => self.socket.outbox.push_error(SEND_ERROR, Code::Broker, reason, context.as_deref()),
                }
            }
        }
    }
}
