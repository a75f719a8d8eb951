//! Reads a request's query and body, with errors that name what is wrong.

use std::{convert::Infallible, ops::RangeInclusive, sync::Arc, time::Duration};

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::{StatusCode, Uri, header::CONTENT_LENGTH, request::Parts},
};
use futures_util::StreamExt;
use geminga_protocol::Timestamp;
use serde::de::DeserializeOwned;

use crate::{
    arrival::Arrival,
    error::{ApiError, ApiResult},
    tenants::Tenant,
};

const BODY_BYTES_MAX: usize = 1 << 20;
/// Only other clusters send these.
const RAW_BODY_BYTES_MAX: usize = 32 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const QUOTED_CHARACTERS_MAX: usize = 60;

/// Quotes a client's text in an error, cut short if it is long.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(QUOTED_CHARACTERS_MAX) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// As in Pulsar, a repeated parameter keeps its first value, and unknown ones are ignored.
pub(crate) struct Query(Vec<(String, String)>);

impl Query {
    pub(crate) fn of(uri: &Uri) -> Self {
        Self(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect())
    }

    pub(crate) fn of_pair(name: String, value: String) -> Self {
        Self(vec![(name, value)])
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// For our own routes, where a misspelt name would pass unnoticed. A name that ends in a dot stands for a prefix.
    pub(crate) fn refuse_all_but(&self, known: &[&str]) -> ApiResult<()> {
        let is_known = |name: &str| known.iter().any(|it| *it == name || it.ends_with('.') && name.starts_with(it));
        self.pairs().find(|(name, _)| !is_known(name)).map_or(Ok(()), |(name, _)| {
            Err(ApiError::bad_request(format!("there is no parameter {}; use {}", quoted(name), known.join(", "))))
        })
    }

    pub(crate) fn millis(&self, name: &str, most: Duration) -> ApiResult<Option<Duration>> {
        Ok(self.number(name, 0..=most.as_millis() as i64)?.map(|millis| Duration::from_millis(millis.cast_unsigned())))
    }

    pub(crate) fn time(&self, name: &str) -> ApiResult<Option<Timestamp>> {
        self.text(name).map(|text| time(name, text).map_err(ApiError::bad_request)).transpose()
    }

    pub(crate) fn number(&self, name: &str, range: RangeInclusive<i64>) -> ApiResult<Option<i64>> {
        self.text(name).map(|text| number(name, text, range)).transpose()
    }

    pub(crate) fn flag(&self, name: &str) -> ApiResult<bool> {
        match self.text(name) {
            Some(text) if text.eq_ignore_ascii_case("true") => Ok(true),
            Some(text) if !text.eq_ignore_ascii_case("false") => {
                Err(ApiError::bad_request(format!("{name} must be true or false, not {}", quoted(text))))
            }
            _ => Ok(false),
        }
    }

    /// The first choice is the default.
    pub(crate) fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> ApiResult<T> {
        let text = self.text(name);
        let chosen = choices.iter().find(|(word, _)| text.is_none_or(|text| text == *word));
        chosen.map(|(_, value)| *value).ok_or_else(|| {
            let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
            let given = quoted(text.unwrap_or_default());
            ApiError::bad_request(format!("{name} must be one of {}, not {given}", words.join(", ")))
        })
    }

    /// Refuses a parameter that Pulsar would act on, and this release cannot.
    pub(crate) fn refuse(&self, name: &str, feature: &str) -> ApiResult<()> {
        match self.text(name) {
            None | Some("" | "false") => Ok(()),
            Some(_) => Err(ApiError::unbuilt(format_args!("{feature} ({name})"))),
        }
    }
}

pub(crate) fn number(name: &str, text: &str, range: RangeInclusive<i64>) -> ApiResult<i64> {
    text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        let (low, high) = range.into_inner();
        ApiError::bad_request(format!("{name} must be a whole number from {low} to {high}, not {}", quoted(text)))
    })
}

/// In milliseconds since 1970, or ISO 8601.
pub(crate) fn time(name: &str, text: &str) -> Result<Timestamp, String> {
    // A `+` in the offset that was not percent-encoded arrives as a space.
    let time = text.parse().map(Timestamp).or_else(|_| text.replace(' ', "+").parse());
    time.map_err(|error| format!("{name}: {error}"))
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::of(&parts.uri))
    }
}

/// A JSON body of any content type. An empty one reads as `null`, which Pulsar's clients send for nothing.
pub(crate) struct Body<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        Ok(Self::read(request, BODY_BYTES_MAX).await?.0)
    }
}

pub(crate) struct RawBody(pub(crate) Vec<u8>);

impl<S: Send + Sync> FromRequest<S> for RawBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        Ok(Self(read_body(request, RAW_BODY_BYTES_MAX).await?.0))
    }
}

/// The memory counts against the tenant until the arrival is dropped.
pub(crate) async fn read_body(request: Request, bytes_max: usize) -> ApiResult<(Vec<u8>, Arrival)> {
    let tenant =
        request.extensions().get::<Arc<Tenant>>().ok_or_else(|| ApiError::internal("the route has no guard"))?;
    let (mut arrival, mut bytes) = (Arrival::new(tenant.clone()), Vec::new());
    let too_large =
        || ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {bytes_max} bytes"));
    // A client that is still sending may miss the answer, so one that is only somewhat over is heard out further.
    let stated = request.headers().get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse::<usize>().ok());
    if stated > Some(2 * bytes_max) {
        return Err(too_large());
    }
    let read = async {
        let mut pieces = request.into_body().into_data_stream();
        while let Some(piece) = pieces.next().await.transpose().map_err(ApiError::bad_request)? {
            if bytes.len() + piece.len() > bytes_max {
                return Err(too_large());
            }
            bytes.extend_from_slice(&piece);
            arrival.room(bytes.len()).await;
        }
        Ok(())
    };
    match tokio::time::timeout(BODY_TIMEOUT, read).await {
        Ok(read) => read.map(|()| (bytes, arrival)),
        Err(_) if arrival.is_waiting() => Err(ApiError::new(
            StatusCode::TOO_MANY_REQUESTS,
            "the tenant's large requests are using all of its share of this gateway's --memory",
        )),
        Err(_) => Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time")),
    }
}

impl<T: DeserializeOwned> Body<T> {
    pub(crate) async fn read(request: Request, bytes_max: usize) -> ApiResult<(Self, Arrival)> {
        let (bytes, arrival) = read_body(request, bytes_max).await?;
        let parsed = match bytes.trim_ascii() {
            [] => serde_json::from_str("null").map_err(|_| "this request needs a JSON body".to_owned()),
            json => serde_json::from_slice(json).map_err(|error| format!("the body is not the JSON expected: {error}")),
        };
        parsed.map(|value| (Self(value), arrival)).map_err(ApiError::bad_request)
    }
}
