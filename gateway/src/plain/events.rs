//! A reader as server-sent events. An event's id says how far the reader has got in every partition.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use futures_util::stream;
use geminga_auth::Need::Consume;
use geminga_routing::{ConsumerOptions, MessageConsumer, Pacing};
use geminga_rpc::StartPosition;
use geminga_sharing::Loan;
use serde_json::json;
use tokio::{sync::mpsc, time::Instant};

use super::{Call, ENCODINGS, TOPIC, random_name};
use crate::{
    access::Lapse,
    api::Api,
    bookmarks::Bookmarks,
    error::{ApiError, ApiResult},
    extract::time,
    json::{CryptoAction, PayloadEncoding, Presenter},
    subscribing::{FILTER_HELP, reader_spec},
};

const LAST_EVENT_ID: &str = "Last-Event-ID";
const EVENT_STREAM: &str = "text/event-stream";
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

fn write_id(bookmarks: &Bookmarks, text: &mut String) {
    text.push_str("id: ");
    bookmarks.write_to(text);
    text.push('\n');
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
    let given =
        last.filter(|id| !id.is_empty()).map_or(Ok(Vec::new()), |id| Bookmarks::read(&topic, LAST_EVENT_ID, id))?;
    let spec = reader_spec(&caller, &query, random_name("events"), start)?;
    let options = ConsumerOptions { bookmarks: given, ..ConsumerOptions::new(spec, Pacing::Reader(WINDOW)) };
    let (consumer, bookmarks) = Bookmarks::open_reader(&gateway.router, &topic, options, None).await?;
    // With this id, a client that connects again before its first event misses nothing.
    let mut greeting = String::from(": open\n");
    bookmarks.iter().for_each(|bookmarks| write_id(bookmarks, &mut greeting));
    let (tenant, lapse) = (gateway.tenants.of(Some(topic.tenant())), Lapse::of(&gateway, &caller));
    let mut events = Events { consumer, presenter, bookmarks, part: tenant.sockets.lend(1), text: greeting + "\n" };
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
    consumer: MessageConsumer<()>,
    presenter: Presenter,
    bookmarks: Option<Bookmarks>,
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
        if let Some(bookmarks) = &mut self.bookmarks {
            bookmarks.pass(&message);
            write_id(bookmarks, &mut self.text);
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
