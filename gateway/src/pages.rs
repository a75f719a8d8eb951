//! Serves the console and the SDK, which are inside the program. A debug build reads them from their folders.

use axum::{
    extract::Path,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use base64::Engine;
use geminga_protocol::BASE64;
use rust_embed::Embed;

use crate::{
    Gateway,
    error::{ApiError, ApiResult},
    extract::quoted,
};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const TYPES: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".svg", "image/svg+xml"),
];

#[derive(Embed)]
#[folder = "console"]
struct Console;

#[derive(Embed)]
#[folder = "../sdk/src"]
struct Sdk;

pub(crate) fn routes() -> axum::Router<Gateway> {
    axum::Router::new()
        .route("/", get(async |headers: HeaderMap| serve::<Console>("index.html", &headers)))
        .route("/console/{*name}", get(async |Path(name): Path<String>, headers| serve::<Console>(&name, &headers)))
        .route("/sdk/{*name}", get(async |Path(name): Path<String>, headers| serve::<Sdk>(&name, &headers)))
}

/// Browsers ask each time whether their copy still holds, so that an upgrade leaves none with a mix of old and new.
fn serve<Folder: Embed>(name: &str, headers: &HeaderMap) -> ApiResult<Response> {
    let kind = TYPES.iter().find(|(ending, _)| name.ends_with(ending));
    let file = Folder::iter().find(|listed| listed == name).and_then(|listed| Folder::get(&listed));
    let Some(((_, kind), file)) = kind.zip(file) else {
        return Err(ApiError::new(StatusCode::NOT_FOUND, format!("there is no file {}", quoted(name))));
    };
    let tag = format!("\"{}\"", BASE64.encode(file.metadata.sha256_hash()));
    let about = [
        (header::CONTENT_TYPE, *kind),
        (header::ETAG, tag.as_str()),
        (header::CACHE_CONTROL, "no-cache"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    Ok(match headers.get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag) {
        true => (StatusCode::NOT_MODIFIED, about).into_response(),
        false => (about, file.data).into_response(),
    })
}
