//! Finds out who sent a request.

use axum::http::{
    HeaderMap, StatusCode, Uri,
    header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL},
};
use geminga_auth::Identity;
use geminga_protocol::Timestamp;

use super::site;
use crate::{
    GatewayConfig,
    error::{ApiError, ApiResult},
    extract::Query,
};

pub(crate) const BEARER_PROTOCOL: &str = "bearer.";

/// `None` if the broker has no token key, and so trusts everyone.
#[derive(Clone)]
pub(crate) struct Caller(pub(crate) Option<Identity>);

pub(crate) fn offered_protocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lists = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim)
}

fn without_scheme(credentials: &str) -> Option<&str> {
    credentials.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, it)| it.trim())
}

pub(crate) fn authenticate(config: &GatewayConfig, headers: &HeaderMap, uri: &Uri) -> ApiResult<Caller> {
    let Some(verifier) = &config.verifier else { return Ok(Caller(None)) };
    let refuse = |reason: &str| ApiError::new(StatusCode::UNAUTHORIZED, reason);
    // A browser cannot set a header on a WebSocket, so only there may the token travel otherwise.
    let query = uri.path().starts_with("/ws/").then(|| Query::of(uri));
    let token = match (headers.get(AUTHORIZATION), &query) {
        (Some(header), _) => {
            let token = header.to_str().ok().and_then(without_scheme);
            Some(token.ok_or_else(|| refuse("the Authorization header must be Bearer and a token"))?)
        }
        (None, Some(query)) => offered_protocols(headers)
            .find_map(|protocol| protocol.strip_prefix(BEARER_PROTOCOL))
            .or(query.text("token").map(|token| without_scheme(token).unwrap_or(token))),
        (None, None) => None,
    };
    let identity = match (token, &config.anonymous_role) {
        (Some(token), _) => verifier.verify(token, Timestamp::now()).map_err(|error| refuse(&error.to_string()))?,
        (None, Some(role)) => {
            site::refuse_foreign_origin(config, headers)?;
            Identity { role: role.clone(), expires: None }
        }
        (None, None) => return Err(refuse("a token is needed; send it as Authorization: Bearer TOKEN")),
    };
    Ok(Caller(Some(identity)))
}
