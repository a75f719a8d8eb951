//! The WebSocket handshake. We take the upgraded stream ourselves, since axum's socket cannot give memory back.

use axum::{
    Extension,
    body::Body,
    extract::FromRequestParts,
    http::{HeaderName, StatusCode, header, request::Parts},
    response::Response,
};
use futures_util::future::BoxFuture;
use geminga_protocol::TenantName;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::{
    credentials::Credentials,
    greeting::{GREETING, opening},
    parameters::{self, Format},
    socket::{Socket, SocketLimits},
};
use crate::{
    Gateway,
    access::{BEARER_PROTOCOL, Caller, offered_protocols},
    error::{ApiError, ApiResult},
    extract::Query,
};

const PROTOCOL: &str = "geminga";

pub(super) struct Upgrade {
    pub(super) gateway: Gateway,
    pub(super) query: Query,
    pub(super) format: Format,
    pub(super) address: String,
    pub(super) caller: Caller,
    greets: bool,
    handshake: Handshake,
}

pub(crate) struct Handshake {
    accept_key: String,
    names_protocol: bool,
    pub(crate) upgraded: OnUpgrade,
}

impl FromRequestParts<Gateway> for Upgrade {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Gateway) -> ApiResult<Self> {
        let Extension::<Caller>(caller) =
            Extension::from_request_parts(parts, gateway).await.map_err(ApiError::internal)?;
        let (handshake, gateway, query) = (Handshake::of(parts)?, gateway.clone(), Query::of(&parts.uri));
        let (format, address, greets) =
            (parameters::format(&query)?, caller.address.to_string(), query.flag(GREETING)?);
        Ok(Self { gateway, query, format, address, caller, greets, handshake })
    }
}

impl Upgrade {
    pub(super) fn accept(
        self,
        tenant: TenantName,
        limits: SocketLimits,
        greeting: impl FnOnce() -> Value,
        serve: impl FnOnce(Socket) -> BoxFuture<'static, ()> + Send + 'static,
    ) -> ApiResult<Response> {
        let Self { gateway, format, caller, greets, handshake, .. } = self;
        let (response, greeting) = (handshake.response(&gateway), greets.then(|| opening(&gateway, greeting())));
        let (stopping, tenant) = (gateway.stopping.child_token(), gateway.tenants.of(Some(tenant)));
        let (credentials, turns) = (Credentials::new(gateway.clone(), caller), tenant.turns.clone());
        // Boxed, so that the task does not keep room for what has moved on into the session.
        let start = Box::pin(async move {
            let stream = TokioIo::new(handshake.upgraded.await?);
            let mut socket = Socket::new(stream, limits, format.framing, credentials, tenant, stopping);
            greeting.into_iter().for_each(|text| socket.outbox.push(text.len(), |frame| frame.push_str(&text)));
            hyper::Result::Ok(serve(socket))
        });
        gateway.tasks.spawn(turns.run(async move {
            let started = start.await;
            match started {
                Ok(session) => session.await,
                Err(error) => tracing::debug!(%error, "a client left during its handshake"),
            }
        }));
        response
    }
}

impl Handshake {
    pub(crate) fn of(parts: &Parts) -> ApiResult<Self> {
        let (headers, upgraded) = (&parts.headers, parts.extensions.get().cloned());
        let says = |name: HeaderName, word: &str| {
            headers.get(name).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(word.as_bytes()))
        };
        let is_handshake = says(header::UPGRADE, "websocket") && says(header::SEC_WEBSOCKET_VERSION, "13");
        let (true, Some(key), Some(upgraded)) = (is_handshake, headers.get(header::SEC_WEBSOCKET_KEY), upgraded) else {
            let status = if headers.contains_key(header::UPGRADE) {
                StatusCode::BAD_REQUEST
            } else {
                StatusCode::METHOD_NOT_ALLOWED
            };
            return Err(ApiError::new(status, "this route takes only a WebSocket handshake, of version 13"));
        };
        let names_protocol = offered_protocols(headers).any(|protocol| protocol == PROTOCOL);
        if !names_protocol && offered_protocols(headers).any(|protocol| protocol.starts_with(BEARER_PROTOCOL)) {
            return Err(ApiError::bad_request("offer the subprotocol geminga beside the one that holds the token"));
        }
        Ok(Self { accept_key: derive_accept_key(key.as_bytes()), names_protocol, upgraded })
    }

    pub(crate) fn response(&self, gateway: &Gateway) -> ApiResult<Response> {
        let mut response = Response::builder()
            .status(StatusCode::SWITCHING_PROTOCOLS)
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_ACCEPT, &self.accept_key)
            .header("geminga-max-message-size", gateway.config.message_bytes_max);
        if self.names_protocol {
            response = response.header(header::SEC_WEBSOCKET_PROTOCOL, PROTOCOL);
        }
        response.body(Body::empty()).map_err(ApiError::internal)
    }
}
