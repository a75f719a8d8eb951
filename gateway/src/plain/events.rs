//! A reader as server-sent events. An event's id says how far the reader has got in every partition.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures_util::stream;
use geminga_auth::Need::Consume;
use geminga_protocol::{Position, Timestamp, TopicName, crc32c};
use geminga_routing::{Bookmark, Consumer, ConsumerOptions, MessageConsumer, Pacing};
use geminga_rpc::StartPosition;
use geminga_sharing::Loan;
use prost::Message;
use serde_json::json;
use tokio::{sync::mpsc, time::Instant};

use super::{Call, ENCODINGS, TOPIC, random_name};
use crate::{
    access::Lapse,
    api::Api,
    error::{ApiError, ApiResult},
    extract::time,
    json::{CryptoAction, PayloadEncoding, Presenter},
    subscribing::{FILTER_HELP, reader_spec},
};

const LAST_EVENT_ID: &str = "Last-Event-ID";
const EVENT_STREAM: &str = "text/event-stream";
const ID_VERSION: &str = "1.";
const WINDOW: u32 = 1000;
const PIECE_BYTES: usize = 64 << 10;
/// Proxies close a connection that stays silent.
const SILENCE_MAX: Duration = Duration::from_secs(15);

pub(super) fn add_routes(api: &mut Api) {
    api.get(format!("{TOPIC}/events"), Consume, "Read a topic as server-sent events", open)
        .carries_messages()
        .header(LAST_EVENT_ID, "Go on after the event with this id.")
        .query::<String>("lastEventId", "The same, for a first connection from a browser.")
        .query::<String>("from", "latest (the default), earliest, or a time in ISO 8601 or milliseconds since 1970.")
        .query::<String>("filter", FILTER_HELP)
        .query::<String>("payloadEncoding", ENCODINGS)
        .query::<String>("token", "For clients that cannot set a header.")
        .gives_raw(EVENT_STREAM);
}

#[derive(Message)]
struct EventId {
    /// A checksum of its name.
    #[prost(fixed32, tag = "1")]
    topic: u32,
    /// The fields of each partition's bookmark.
    #[prost(uint64, repeated, tag = "2")]
    numbers: Vec<u64>,
}

fn write_id(topic: &TopicName, bookmarks: &[Bookmark], text: &mut String) {
    let numbers = bookmarks.iter().flat_map(|it| [it.next.ledger.0, it.next.entry, it.within.into(), it.due_until.0]);
    let id = EventId { topic: crc32c(topic.as_str().as_bytes()), numbers: numbers.collect() };
    text.extend(["id: ", ID_VERSION]);
    URL_SAFE_NO_PAD.encode_string(id.encode_to_vec(), text);
    text.push('\n');
}

fn read_id(topic: &TopicName, text: &[u8]) -> ApiResult<Vec<Bookmark>> {
    let bytes = text.strip_prefix(ID_VERSION.as_bytes()).and_then(|text| URL_SAFE_NO_PAD.decode(text).ok());
    let id = bytes.and_then(|bytes| EventId::decode(bytes.as_slice()).ok());
    match id.as_ref().filter(|id| id.topic == crc32c(topic.as_str().as_bytes())).map(|id| id.numbers.as_chunks()) {
        Some((bookmarks @ [_, ..], [])) => {
            let read = |&[ledger, entry, within, due]: &[u64; 4]| {
                Bookmark::new(Position::new(ledger, entry), within as u32, Timestamp(due))
            };
            Ok(bookmarks.iter().map(read).collect())
        }
        _ => Err(ApiError::bad_request(format!("the {LAST_EVENT_ID} is not the id of an event of {topic}"))),
    }
}

async fn open(Call { gateway, caller, topic, query, .. }: Call, headers: HeaderMap) -> ApiResult<Response> {
    let presenter = Presenter::new(PayloadEncoding::of(&query)?, CryptoAction::Consume);
    let start = match query.text("from") {
        None | Some("latest") => StartPosition::Latest,
        Some("earliest") => StartPosition::Earliest,
        Some(text) => {
            let time = time("from is latest, earliest or a time", text);
            StartPosition::Time(time.map_err(ApiError::bad_request)?)
        }
    };
    let last = headers.get(LAST_EVENT_ID).map(|it| it.as_bytes()).or(query.text("lastEventId").map(str::as_bytes));
    let given = last.filter(|id| !id.is_empty()).map_or(Ok(Vec::new()), |id| read_id(&topic, id))?;
    let spec = reader_spec(&caller, &query, random_name("events"), start)?;
    let options = ConsumerOptions { bookmarks: given.clone(), ..ConsumerOptions::new(spec, Pacing::Reader(WINDOW)) };
    let entries = Consumer::open(&gateway.router, &topic, options).await?;
    let mut bookmarks = entries.bookmarks();
    bookmarks.iter_mut().zip(&given).for_each(|(own, given)| *own = *given);
    // With this id, a client that connects again before its first event misses nothing.
    let mut greeting = String::from(": open\n");
    if topic.is_persistent() {
        write_id(&topic, &bookmarks, &mut greeting);
    }
    let consumer =
        MessageConsumer::new(entries, given.iter().filter(|it| it.within > 0).map(|it| (it.next, it.within)));
    let (tenant, lapse) = (gateway.tenants.of(Some(topic.tenant())), Lapse::of(&gateway, &caller));
    let mut events =
        Events { topic, consumer, presenter, bookmarks, part: tenant.sockets.lend(1), text: greeting + "\n" };
    let ((output, mut pieces), stopping) = (mpsc::channel(2), gateway.stopping.child_token());
    // On a task of its own, it ends in time even if the client has stopped reading.
    gateway.tasks.spawn(tenant.turns.run(async move {
        let Ok(last_word) = output.reserve().await else { return };
        let reason = tokio::select! {
            biased;
            reason = lapse => reason,
            () = stopping.cancelled() => "the broker is stopping".into(),
            () = output.closed() => return,
            Err(reason) = events.write_to(&output) => reason,
        };
        last_word.send(format!("event: closed\ndata: {}\n\n", json!({"reason": reason})));
    }));
    let pieces = stream::poll_fn(move |context| pieces.poll_recv(context).map(|piece| piece.map(Ok::<_, Infallible>)));
    let headers = [(header::CONTENT_TYPE, EVENT_STREAM), (header::CACHE_CONTROL, "no-store")];
    Ok((headers, [("x-accel-buffering", "no")], Body::from_stream(pieces)).into_response())
}

struct Events {
    topic: TopicName,
    consumer: MessageConsumer<()>,
    presenter: Presenter,
    bookmarks: Vec<Bookmark>,
    /// Of the tenant's memory.
    part: Loan,
    text: String,
}

impl Events {
    /// An error says why the stream ends.
    async fn write_to(&mut self, output: &mpsc::Sender<String>) -> Result<(), String> {
        while let Ok(room) = output.reserve().await {
            room.send(self.next_piece().await?);
        }
        Ok(())
    }

    async fn next_piece(&mut self) -> Result<String, String> {
        let silent_until = Instant::now() + SILENCE_MAX;
        loop {
            let bytes = (self.part.stake().bytes_for_each() / 4).clamp(1, PIECE_BYTES);
            while self.text.len() < bytes && self.write_event() {}
            self.consumer.entries.flush().await;
            if self.text.is_empty() && Instant::now() >= silent_until {
                self.text.push_str(":\n\n");
            }
            if !self.text.is_empty() {
                return Ok(std::mem::take(&mut self.text));
            }
            tokio::select! {
                result = self.consumer.wait() => result.map_err(|error| error.to_string())?,
                () = tokio::time::sleep_until(silent_until) => {}
            }
        }
    }

    fn write_event(&mut self) -> bool {
        let Some(message) = self.consumer.next_message() else { return false };
        if self.topic.is_persistent() {
            let lane = message.id.partition.filter(|_| *message.topic != self.topic).unwrap_or(0) as usize;
            if lane >= self.bookmarks.len() {
                self.bookmarks.resize(lane + 1, Bookmark::new(Position::new(0, 0), 0, Timestamp(0)));
            }
            let part = message.id.batch.filter(|it| it.index + 1 < it.size).map(|it| it.index + 1);
            self.bookmarks[lane].pass(message.id.position, &message.history, part);
            write_id(&self.topic, &self.bookmarks, &mut self.text);
        }
        self.text.push_str("data: ");
        let start = self.text.len();
        self.presenter.present(&message, &mut self.text);
        // A payload that is JSON may have line breaks between its tokens, and they would end the field.
        if self.text[start..].contains(['\n', '\r']) {
            let object = self.text.split_off(start).replace(['\n', '\r'], " ");
            self.text.push_str(&object);
        }
        self.text.push_str("\n\n");
        self.consumer.entries.grant(1);
        true
    }
}
