//! Shows an entry as Pulsar's admin API does: the payload as the body, and the metadata in headers.

use std::{convert::Infallible, fmt::Write, io::Cursor};

use axum::{
    body::Body,
    http::{Extensions, HeaderValue, Request, Response},
};
use base64::Engine;
use geminga_protocol::{BASE64, EXPANDED_BYTES_MAX, Entry, Position, Properties, Timestamp, proto::MessageMetadata};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use percent_encoding::{CONTROLS, utf8_percent_encode};
use prost::Message;
use tokio::sync::OnceCell;

use crate::error::{ApiError, ApiResult};

const PROPERTIES: &str = "X-Pulsar-PROPERTY";
/// How often one header is given at most.
const REPEATS_MAX: usize = 64;

pub(super) async fn show(position: Position, entry: &Entry) -> ApiResult<Response<Body>> {
    let mut metadata = MessageMetadata::default();
    let payload = entry.open(&mut metadata, EXPANDED_BYTES_MAX).map_err(ApiError::internal)?;
    let mut response = Response::builder().header("content-type", "application/octet-stream");
    for (name, value) in headers(position, &metadata, payload.len())? {
        if let Some(text) = value.map(|text| utf8_percent_encode(&text, CONTROLS).to_string()) {
            response =
                response.header(format!("x-pulsar-{name}"), HeaderValue::try_from(text).map_err(ApiError::internal)?);
        }
    }
    let mut response = response.body(payload.into()).map_err(ApiError::internal)?;
    response.extensions_mut().extend(spelling().await.clone());
    Ok(response)
}

fn headers(
    position: Position,
    metadata: &MessageMetadata,
    bytes: usize,
) -> ApiResult<Vec<(&'static str, Option<String>)>> {
    fn text(value: Option<impl ToString>) -> Option<String> {
        value.map(|value| value.to_string())
    }
    let base64 = |bytes: &Option<Vec<u8>>| bytes.as_ref().map(|bytes| BASE64.encode(bytes));
    let properties: Properties =
        metadata.properties.iter().map(|pair| (pair.key.clone(), pair.value.clone())).collect();
    let properties = serde_json::to_string(&properties).map_err(ApiError::internal)?;
    let is_encrypted = !metadata.encryption_keys.is_empty();
    let mut headers = vec![
        ("message-id", Some(position.to_string())),
        ("property", Some(ascii_json(&properties)?)),
        ("publish-time", text(Some(Timestamp(metadata.publish_time)))),
        ("event-time", text(metadata.event_time.map(Timestamp))),
        ("producer-name", text(Some(&metadata.producer_name))),
        ("replicated-from", metadata.replicated_from.clone()),
        ("sequence-id", text(Some(metadata.sequence_id))),
        ("highest-sequence-id", text(metadata.highest_sequence_id)),
        ("partition-key", metadata.partition_key.clone()),
        ("partition-key-b64-encoded", text(metadata.partition_key_b64_encoded)),
        ("base64-ordering-key", base64(&metadata.ordering_key)),
        ("base64-schema-version", base64(&metadata.schema_version)),
        ("null-value", text(metadata.null_value)),
        ("null-partition-key", text(metadata.null_partition_key)),
        ("compression", text(metadata.compression.map(|_| metadata.compression().as_str_name()))),
        ("uncompressed-size", text(metadata.compression.and(metadata.uncompressed_size))),
        ("num-batch-message", text(metadata.batch_size)),
        ("batch-size", text(metadata.batch_size.map(|_| bytes))),
        ("uuid", metadata.chunked_message.clone()),
        ("num-chunks-from-msg", text(metadata.chunk_count)),
        ("total-chunk-msg-size", text(metadata.chunked_size)),
        ("chunk-id", text(metadata.chunk_index)),
        ("is-encrypted", text(Some(is_encrypted))),
        ("encryption-algo", metadata.encryption_algorithm.clone()),
        ("base64-encryption-param", base64(&metadata.encryption_nonce)),
        ("txn-uncommitted", text(Some(false))),
    ];
    headers
        .extend(metadata.replicate_to.iter().take(REPEATS_MAX).map(|cluster| ("replicated-to", Some(cluster.clone()))));
    let keys = metadata.encryption_keys.iter().take(REPEATS_MAX);
    headers.extend(keys.map(|key| ("base64-encryption-keys", Some(BASE64.encode(key.encode_to_vec())))));
    Ok(headers)
}

/// Java's admin client finds the properties only under Pulsar's very spelling, and hyper writes names in lower case.
/// It does keep the spelling of a request that it has parsed, in an extension that it honours on a response too.
async fn spelling() -> &'static Extensions {
    static SPELLING: OnceCell<Extensions> = OnceCell::const_new();
    let learn = async || {
        let (request, learnt) =
            (Cursor::new(format!("GET / HTTP/1.0\r\n{PROPERTIES}: 0\r\n\r\n")), Mutex::new(Extensions::new()));
        let service = service_fn(|request: Request<_>| {
            *learnt.lock() = request.into_parts().0.extensions;
            std::future::ready(Ok::<_, Infallible>(Response::new(String::new())))
        });
        let stream = TokioIo::new(tokio::io::join(request, tokio::io::sink()));
        if let Err(error) =
            http1::Builder::new().preserve_header_case(true).half_close(true).serve_connection(stream, service).await
        {
            tracing::warn!(%error, "Java's admin client may not see the properties of messages");
        }
        learnt.into_inner()
    };
    SPELLING.get_or_init(learn).await
}

/// The same JSON in the characters that a header can carry.
fn ascii_json(json: &str) -> ApiResult<String> {
    let mut ascii = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte.into()),
            _ => write!(ascii, "\\u{unit:04x}").map_err(ApiError::internal)?,
        }
    }
    Ok(ascii)
}
