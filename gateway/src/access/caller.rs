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
    server::Peer,
};

pub(crate) const BEARER_PROTOCOL: &str = "bearer.";

/// `None` if the broker has no token key and no authority for certificates, and so trusts everyone.
#[derive(Clone)]
pub(crate) struct Caller(pub(crate) Option<Identity>);

impl Caller {
    pub(crate) fn expires(&self) -> Option<Timestamp> {
        self.0.as_ref()?.expires
    }
}

pub(crate) fn offered_protocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lists = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim)
}

fn without_scheme(credentials: &str) -> Option<&str> {
    credentials.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, it)| it.trim())
}

/// A token counts before a certificate, and that before the anonymous role. Answers with why nobody is recognized.
pub(crate) fn identify(config: &GatewayConfig, peer: &Peer, token: Option<&str>) -> Result<Caller, String> {
    let now = Timestamp::now();
    let identity = match (token.zip(config.verifier.as_ref()), &peer.certified, &config.anonymous_role) {
        _ if !config.authenticates() => return Ok(Caller(None)),
        (Some((token, verifier)), ..) => verifier.verify(token, now).map_err(|error| error.to_string())?,
        (_, Some(certified), _) if certified.expires > Some(now) => certified.clone(),
        (_, Some(_), _) => return Err("the client certificate has expired".into()),
        (.., Some(role)) if token.is_none() => Identity { role: role.clone(), expires: None },
        _ if config.verifier.is_some() => return Err("a token is needed".into()),
        _ => return Err("a client certificate with a common name is needed".into()),
    };
    Ok(Caller(Some(identity)))
}

pub(crate) fn authenticate(config: &GatewayConfig, peer: &Peer, headers: &HeaderMap, uri: &Uri) -> ApiResult<Caller> {
    if !config.authenticates() {
        return Ok(Caller(None));
    }
    let refuse = |reason: &str| ApiError::new(StatusCode::UNAUTHORIZED, reason);
    // A browser cannot set a header on a WebSocket or an EventSource, so only there may the token travel otherwise.
    let is_stream = match uri.path().split('/').collect::<Vec<_>>()[..] {
        [_, "api", "v1", "topics", _, _, _, _, last] => last == "events",
        _ => uri.path().starts_with("/ws/"),
    };
    let query = is_stream.then(|| Query::of(uri));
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
    let has_token = token.is_some() && config.verifier.is_some();
    let advice = if has_token || config.verifier.is_none() { "" } else { "; send it as Authorization: Bearer TOKEN" };
    let caller = identify(config, peer, token).map_err(|reason| refuse(&format!("{reason}{advice}")))?;
    // A browser would present its certificate for any page.
    if !has_token {
        site::refuse_foreign_origin(config, headers)?;
    }
    Ok(caller)
}
