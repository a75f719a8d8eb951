//! The first frame of a socket that asks for one. It also tells of a refusal, whose status a browser hides from a page.

use std::time::Duration;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use futures_util::{SinkExt, StreamExt};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::protocol::{Role, WebSocketConfig},
};

use super::upgrade::Handshake;
use crate::{
    Gateway,
    error::{ApiResult, Failure},
    extract::Query,
    server::Peer,
};

pub(super) const GREETING: &str = "greeting";
const REFUSAL_TIME_MAX: Duration = Duration::from_secs(2);
const READ_BYTES: usize = 1024;

/// `fields` is an object, whose nulls are left out.
pub(super) fn opening(gateway: &Gateway, mut fields: Value) -> String {
    fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    (fields["type"], fields["maxMessageSize"]) = ("open".into(), gateway.config.message_bytes_max.into());
    fields.to_string()
}

pub(crate) async fn refuse_in_a_frame(
    State(gateway): State<Gateway>,
    request: Request,
    next: Next,
) -> ApiResult<Response> {
    let asks = request.uri().path().starts_with("/ws/") && Query::of(request.uri()).flag(GREETING)?;
    let (parts, body) = request.into_parts();
    // With its peer, a stranger's connection keeps its place in the lobby.
    let handshake = asks.then(|| Handshake::of(&parts).ok().zip(parts.extensions.get::<Peer>().cloned())).flatten();
    let response = next.run(Request::from_parts(parts, body)).await;
    let Some(((handshake, peer), Failure(reason))) = handshake.zip(response.extensions().get()) else {
        return Ok(response);
    };
    let frame = json!({"type": "refused", "status": response.status().as_u16(), "reason": reason}).to_string();
    let response = handshake.response(&gateway);
    let tell = async move {
        let (stream, config) = (TokioIo::new(handshake.upgraded.await.ok()?), WebSocketConfig::default());
        let config =
            config.read_buffer_size(READ_BYTES).max_frame_size(Some(READ_BYTES)).max_message_size(Some(READ_BYTES));
        let mut socket = WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await;
        socket.feed(frame.into()).await.ok()?;
        socket.close(None).await.ok()?;
        // Leaving bytes unread would reset the connection, and the client could lose the frame.
        while socket.next().await?.is_ok() {}
        Some(())
    };
    gateway.tasks.spawn(async move {
        peer.ticket.evicted.run_until_cancelled(tokio::time::timeout(REFUSAL_TIME_MAX, tell)).await
    });
    response
}
