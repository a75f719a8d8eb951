//! Keeps other sites' web pages away from a broker that asks for no token, and lets allowed pages read its answers.

use std::{net::IpAddr, str::FromStr};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

use crate::{
    Gateway, GatewayConfig,
    error::{ApiError, ApiResult},
    extract::quoted,
};

/// A page's scheme, host and port; `null`; or `*` for every page.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AllowedOrigin(pub(crate) String);

#[derive(Debug, thiserror::Error)]
#[error("an origin is a scheme and a host with no path, such as https://shop.example or http://10.0.0.5:3000")]
pub struct OriginError;

impl FromStr for AllowedOrigin {
    type Err = OriginError;

    fn from_str(text: &str) -> Result<Self, OriginError> {
        let origin = text.trim_end_matches('/').to_ascii_lowercase();
        let is_origin = matches!(origin.as_str(), "*" | "null") || authority_of(&origin).is_some();
        is_origin.then_some(Self(origin)).ok_or(OriginError)
    }
}

fn authority_of(origin: &str) -> Option<Authority> {
    let uri: Uri = origin.parse().ok()?;
    let authority = uri.authority().filter(|authority| !authority.as_str().contains('@'))?;
    (origin.len() == uri.scheme_str()?.len() + "://".len() + authority.as_str().len()).then(|| authority.clone())
}

pub(super) fn is_loopback(authority: &Authority) -> bool {
    let host = authority.host();
    host.eq_ignore_ascii_case("localhost")
        || host.ends_with(".localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn host_of(headers: &HeaderMap) -> Option<Authority> {
    headers.get(header::HOST)?.to_str().ok()?.parse().ok()
}

fn forbidden(what: &str, value: &HeaderValue) -> ApiError {
    let value = quoted(&String::from_utf8_lossy(value.as_bytes()));
    let reason = format!("the {what} {value} is foreign; start the broker with --allow-origin to let it in");
    ApiError::new(StatusCode::FORBIDDEN, reason)
}

/// In lower case. `None` for no page, for one on loopback, and for one that this gateway has served.
pub(super) fn foreign_origin(headers: &HeaderMap) -> Option<String> {
    let origin = String::from_utf8_lossy(headers.get(header::ORIGIN)?.as_bytes()).to_ascii_lowercase();
    let is_own = authority_of(&origin).is_some_and(|page| is_loopback(&page) || Some(page) == host_of(headers));
    (!is_own).then_some(origin)
}

pub(super) fn refuse_foreign_origin(config: &GatewayConfig, headers: &HeaderMap) -> ApiResult<()> {
    let is_listed = |origin: &String| config.allowed_origins.iter().any(|it| it.0 == "*" || it.0 == *origin);
    let refused = foreign_origin(headers).filter(|origin| !is_listed(origin)).and(headers.get(header::ORIGIN));
    refused.map_or(Ok(()), |value| Err(forbidden("origin", value)))
}

/// Such a page still needs a token, and gets no further than the tenants that allow it.
fn is_any_tenant_s(gateway: &Gateway, headers: &HeaderMap) -> bool {
    let (origin, view) = (foreign_origin(headers).unwrap_or_default(), gateway.map().view());
    gateway.config.authenticates() && view.tenants.values().any(|tenant| tenant.origins.contains(&origin))
}

fn refuse_foreign_host(config: &GatewayConfig, headers: &HeaderMap) -> ApiResult<()> {
    let Some(value) = headers.get(header::HOST) else { return Ok(()) };
    let is_listed = |host: &Authority| {
        let names_it = |origin| authority_of(origin).is_some_and(|page| page.host().eq_ignore_ascii_case(host.host()));
        config.allowed_origins.iter().any(|allowed| allowed.0 == "*" || names_it(&allowed.0))
    };
    let is_known = host_of(headers).is_some_and(|host| is_loopback(&host) || is_listed(&host));
    if is_known { Ok(()) } else { Err(forbidden("host", value)) }
}

pub(crate) async fn check_site(State(gateway): State<Gateway>, request: Request, next: Next) -> ApiResult<Response> {
    let (config, headers) = (&gateway.config, request.headers());
    if config.loopback_hosts_only {
        refuse_foreign_host(config, headers)?;
    }
    let is_preflight =
        request.method() == Method::OPTIONS && headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD);
    let allowed_origin = match refuse_foreign_origin(config, headers) {
        Ok(()) => headers.get(header::ORIGIN).cloned(),
        Err(_) if is_any_tenant_s(&gateway, headers) => headers.get(header::ORIGIN).cloned(),
        Err(refusal) if !config.authenticates() || is_preflight => return Err(refusal),
        // A page that holds a token has been trusted by someone who could give it one.
        Err(_) => None,
    };
    let mut response = if is_preflight { preflight() } else { next.run(request).await };
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.append(header::VARY, HeaderValue::from_static("origin"));
    if let Some(origin) = allowed_origin {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
    }
    Ok(response)
}

fn preflight() -> Response {
    let allowed = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, PUT, POST, DELETE"),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, content-type, idempotency-key, last-event-id"),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
    ];
    (StatusCode::NO_CONTENT, allowed).into_response()
}
