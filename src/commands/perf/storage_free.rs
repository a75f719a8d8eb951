//! The limit that the broker is compared with: an axum server that parses each publish, decodes its payload and
//! answers it, but stores nothing. It is tuned as the broker is: same allocator and base64, and one write for many.

use std::io::{self, Write};

use axum::{
    extract::ws::{Message, WebSocket, WebSocketUpgrade},
    routing::get,
    serve::ListenerExt,
};
use base64::Engine;
use futures_util::{FutureExt, SinkExt};
use geminga_protocol::{BASE64, MessageId, Position};
use serde::Deserialize;
use tokio::net::TcpListener;

use crate::process::note;

const ANSWERS_PER_WRITE_MAX: u64 = 256;
const READ_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
struct Publish<'a> {
    payload: &'a str,
    context: &'a str,
}

pub(super) async fn serve() -> anyhow::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    writeln!(io::stdout(), "listening on http://{}", listener.local_addr()?)?;
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap_or_else(note));
    let upgrade = async |upgrade: WebSocketUpgrade| {
        upgrade.read_buffer_size(READ_BYTES).on_upgrade(async |socket| answer_all(socket).await.unwrap_or_else(note))
    };
    axum::serve(listener, axum::Router::new().fallback(get(upgrade))).await?;
    Ok(String::new())
}

async fn answer_all(mut socket: WebSocket) -> anyhow::Result<()> {
    let (mut payload, mut answered) = (Vec::new(), 0);
    while let Some(first) = socket.recv().await {
        let (mut next, end) = (Some(first), answered + ANSWERS_PER_WRITE_MAX);
        while let Some(Message::Text(frame)) = next.transpose()? {
            let publish: Publish<'_> = serde_json::from_str(&frame)?;
            payload.clear();
            BASE64.decode_vec(publish.payload, &mut payload)?;
            std::hint::black_box(&payload);
            let mut answer = String::with_capacity(112);
            answer.push_str("{\"result\":\"ok\",\"messageId\":\"");
            MessageId::new(Position::new(1, answered), None).write_to(&mut answer);
            answer.extend(["\",\"errorCode\":0,\"schemaVersion\":0,\"context\":\"", publish.context, "\"}"]);
            drop(frame);
            socket.feed(Message::text(answer)).await?;
            answered += 1;
            next = if answered < end { socket.recv().now_or_never().flatten() } else { None };
        }
        socket.flush().await?;
    }
    Ok(())
}
