//! Shows a message of a backlog without consuming it.

use std::fmt::Write;

use axum::{
    body::Bytes,
    http::{HeaderMap, HeaderValue},
};
use geminga_auth::Need::Consume;
use geminga_protocol::{Position, Properties, Timestamp, proto::MessageMetadata};
use geminga_routing::RoutingError;
use geminga_rpc::{OwnerError, StartPosition, TopicReply, TopicRequest};
use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::{Last, SUBSCRIPTION, subscriptions::Target, unexpected_reply};
use crate::{
    api::Api,
    error::{ApiError, ApiResult},
    extract::number,
};

pub(super) fn add_routes(api: &mut Api) {
    api.group("subscriptions");
    api.get(format!("{SUBSCRIPTION}/position/{{position}}"), Consume, "Peek at a message", peek)
        .details(
            "Positions count the backlog from 1. The body is the payload, and `X-Pulsar-` headers hold the rest. \
             As in Pulsar, a missing subscription is created, at the earliest message.",
        )
        .gives_raw("application/octet-stream");
}

async fn peek(target: Target, Last(position): Last) -> ApiResult<(HeaderMap, Bytes)> {
    let index = number("the position", &position, 1..=i64::MAX)?.cast_unsigned() - 1;
    target.require_plain().await?;
    let Target { gateway, topic, name } = target;
    let (start, properties) = (StartPosition::Earliest, Properties::new());
    match gateway
        .router
        .request(&topic, TopicRequest::CreateSubscription { name: name.clone(), start, properties })
        .await
    {
        Ok(_) | Err(RoutingError::Owner(OwnerError::SubscriptionExists(_))) => {}
        Err(error) => return Err(error.into()),
    }
    let TopicReply::Entry(position, entry) = gateway.router.request(&topic, TopicRequest::Peek { name, index }).await?
    else {
        return Err(unexpected_reply());
    };
    let mut metadata = MessageMetadata::default();
    let payload = entry.open(&mut metadata, gateway.config.message_bytes_max).map_err(ApiError::internal)?;
    Ok((headers(position, metadata)?, payload))
}

fn headers(position: Position, metadata: MessageMetadata) -> ApiResult<HeaderMap> {
    let properties: Properties = metadata.properties.into_iter().map(|pair| (pair.key, pair.value)).collect();
    let properties = serde_json::to_string(&properties).map_err(ApiError::internal)?;
    let values = [
        ("x-pulsar-message-id", Some(position.to_string())),
        ("x-pulsar-publish-time", Some(Timestamp(metadata.publish_time).to_string())),
        ("x-pulsar-event-time", metadata.event_time.map(|time| Timestamp(time).to_string())),
        ("x-pulsar-partition-key", metadata.partition_key),
        ("x-pulsar-producer-name", Some(metadata.producer_name)),
        ("x-pulsar-sequence-id", Some(metadata.sequence_id.to_string())),
        ("x-pulsar-property", Some(ascii_json(&properties)?)),
    ];
    let mut headers = HeaderMap::new();
    for (name, value) in values {
        if let Some(text) = value.map(|text| utf8_percent_encode(&text, CONTROLS).to_string()) {
            headers.insert(name, HeaderValue::try_from(text).map_err(ApiError::internal)?);
        }
    }
    Ok(headers)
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
