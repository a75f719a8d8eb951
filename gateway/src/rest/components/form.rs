//! A body of `multipart/form-data`.

use std::{collections::BTreeMap, convert::Infallible};

use axum::{
    extract::{FromRequest, Request},
    http::{StatusCode, header::CONTENT_TYPE},
};
use bytes::Bytes;
use serde::de::DeserializeOwned;

use crate::{
    arrival::Arrival,
    error::{ApiError, ApiResult},
    extract::{quoted, read_body},
};

const FORM_BYTES_MAX: usize = 4 << 20;
const PARTS_MAX: usize = 16;

pub(super) struct Part {
    pub(super) file_name: String,
    pub(super) bytes: Bytes,
}

pub(super) struct Form {
    parts: BTreeMap<String, Part>,
    _arrival: Arrival,
}

impl<S: Send + Sync> FromRequest<S> for Form {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        let kind = request.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
        let boundary = multer::parse_boundary(kind).map_err(|_| {
            ApiError::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "this route takes multipart/form-data, as `curl -F` sends",
            )
        })?;
        let (body, arrival) = read_body(request, FORM_BYTES_MAX).await?;
        let mut form = multer::Multipart::new(futures_util::stream::iter([Ok::<_, Infallible>(body)]), boundary);
        let (malformed, mut parts) =
            (|error| ApiError::bad_request(format!("the form is malformed: {error}")), BTreeMap::new());
        while let Some(field) = form.next_field().await.map_err(malformed)? {
            let [name, file_name] = [field.name(), field.file_name()].map(|it| it.unwrap_or_default().to_owned());
            let part = Part { file_name, bytes: field.bytes().await.map_err(malformed)? };
            if parts.len() == PARTS_MAX || parts.insert(name, part).is_some() {
                return Err(ApiError::bad_request(format!("a form has up to {PARTS_MAX} parts, with different names")));
            }
        }
        Ok(Self { parts, _arrival: arrival })
    }
}

impl Part {
    /// As editors save it: with a byte-order mark or without, as UTF-8 or as UTF-16.
    pub(super) fn text(&self, name: &str) -> ApiResult<String> {
        let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        let text = std::io::read_to_string(decoder.utf8_passthru(true).strip_bom(true).build(&self.bytes[..]));
        let reason = format!("the part {name} is neither UTF-8 nor UTF-16 with a byte-order mark");
        text.ok().filter(|text| !text.contains('\0')).ok_or_else(|| ApiError::bad_request(reason))
    }
}

impl Form {
    pub(super) fn take(&mut self, name: &str) -> Option<Part> {
        self.parts.remove(name)
    }

    pub(super) fn text(&mut self, name: &str) -> ApiResult<Option<String>> {
        self.take(name).map(|part| part.text(name)).transpose()
    }

    pub(super) fn json<T: DeserializeOwned>(&mut self, name: &str) -> ApiResult<Option<T>> {
        let read = |text: String| serde_json::from_str(&text);
        let malformed = |error| ApiError::bad_request(format!("the part {name} is not the JSON expected: {error}"));
        self.text(name)?.map(read).transpose().map_err(malformed)
    }

    /// Refuses a part that has not been taken.
    pub(super) fn finish(&self) -> ApiResult<()> {
        let unknown = |name: &String| Err(ApiError::bad_request(format!("this route takes no part {}", quoted(name))));
        self.parts.keys().next().map_or(Ok(()), unknown)
    }
}
