//! Publishes a request's body as one message, and cancels one that is delayed.

use aws_lc_rs::digest::{self, SHA256};
use axum::{
    Json,
    extract::Request,
    http::{HeaderValue, StatusCode},
};
use geminga_auth::Need::Produce;
use geminga_protocol::{
    MessageId, Position, Properties, Timestamp, TopicName,
    proto::{KeyValue, MessageMetadata},
    stats::Client,
};
use geminga_routing::{Deduplication, Producer, ProducerOptions, RoutingError};
use geminga_rpc::{ONCE_PREFIX, OwnerError, ProducerSpec, TopicRequest};
use prost::Message;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Call, TOPIC, part_with, random_name};
use crate::{
    Gateway,
    access::Caller,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Query, quoted, read_body},
    policies::{Demands, NO_DEDUPLICATION, SEND_TIMEOUT, replicate_to},
    rest::Last,
};

const PROPERTY: &str = "property.";
const PARAMETERS: [&str; 10] = [
    "key",
    "orderingKey",
    PROPERTY,
    "properties",
    "eventTime",
    "deliverAt",
    "deliverAfterMs",
    "partition",
    "replicationClusters",
    "disableReplication",
];
const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
const KEY_BYTES_MAX: usize = 255;
const TIME: &str = "ISO 8601, or milliseconds since 1970.";

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Published {
    message_id: String,
    /// An earlier request with the same Idempotency-Key stored it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    duplicate: bool,
}

pub(super) fn add_routes(api: &mut Api) {
    api.post(format!("{TOPIC}/messages"), Produce, "Publish a message", publish)
        .carries_messages()
        .details("The body is the payload. The answer comes once it is synced to disk.")
        .header(IDEMPOTENCY_KEY, "A repeat of the request under the same key gets the first one's id.")
        .query::<String>("key", "It decides the partition and the Key_Shared consumer.")
        .query::<String>("orderingKey", "It decides the Key_Shared consumer, in place of the key.")
        .query::<String>("properties", "A JSON object of strings. Or give each as `property.NAME=VALUE`.")
        .query::<String>("eventTime", TIME)
        .query::<String>("deliverAt", TIME)
        .query::<u64>("deliverAfterMs", "A delay.")
        .query::<u32>("partition", "In place of the one that the key decides.")
        .query::<String>("replicationClusters", "The only other clusters that get it, with commas between.")
        .query::<bool>("disableReplication", "No other cluster gets it.")
        .takes_raw("application/octet-stream")
        .gives::<Published>();
    api.delete(format!("{TOPIC}/messages/{{*id}}"), Produce, "Cancel a delayed message", cancel)
        .details("409 if it is due already. The id may also be written ledger:entry:partition.");
}

/// No two lists of parts give the same input.
fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u128 {
    let mut context = digest::Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    context.finish().as_ref().first_chunk().copied().map_or(0, u128::from_be_bytes)
}

impl Call {
    fn describe(&self, demands: &Demands) -> ApiResult<MessageMetadata> {
        let (query, now) = (&self.query, Timestamp::now());
        let malformed = |error| ApiError::bad_request(format!("properties must be a JSON object of strings: {error}"));
        let mut properties: Properties =
            serde_json::from_str(query.text("properties").unwrap_or("{}")).map_err(malformed)?;
        properties.extend(
            query.pairs().filter_map(|(name, value)| Some((name.strip_prefix(PROPERTY)?.into(), value.into()))),
        );
        let at = query.time("deliverAt")?.map(|time| time.0.try_into().unwrap_or(i64::MAX));
        let due = demands.due_time(at, query.number("deliverAfterMs", 0..=i64::MAX)?, now);
        let clusters = query
            .text("replicationClusters")
            .filter(|it| !it.is_empty())
            .map(|it| it.split(',').map(|name| name.trim().into()).collect());
        Ok(MessageMetadata {
            replicate_to: replicate_to(clusters, Some(query.flag("disableReplication")?)),
            producer_name: "http".into(),
            publish_time: now.0,
            partition_key: query.text("key").map(Into::into),
            ordering_key: query.text("orderingKey").map(Into::into),
            properties: properties.into_iter().map(|(key, value)| KeyValue { key, value }).collect(),
            event_time: query.time("eventTime")?.map(|time| time.0),
            deliver_at: due.map_err(ApiError::bad_request)?,
            ..MessageMetadata::default()
        })
    }

    /// A key stands for a producer of one message, whose sequence id is that message's fingerprint.
    fn once(&self, key: &[u8], payload: &[u8]) -> ApiResult<(String, u64)> {
        if !self.topic.is_persistent() {
            return Err(ApiError::bad_request(NO_DEDUPLICATION));
        }
        if !(1..=KEY_BYTES_MAX).contains(&key.len()) {
            return Err(ApiError::bad_request(format!("an {IDEMPOTENCY_KEY} has from 1 to {KEY_BYTES_MAX} bytes")));
        }
        let role = self.caller.role().unwrap_or_default();
        let mut parameters = Vec::from_iter(self.query.pairs());
        parameters.sort_unstable();
        let parameters = parameters.into_iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
        // So many bits stay exact as a number in JavaScript.
        let fingerprint = (hash(parameters.chain([payload])) >> (u128::BITS - 52)) as u64;
        Ok((format!("{ONCE_PREFIX}{:032x}", hash([role.as_bytes(), key])), fingerprint))
    }
}

async fn publish(call: Call, request: Request) -> ApiResult<Json<Published>> {
    call.query.refuse_all_but(&PARAMETERS)?;
    let key = request.headers().get(IDEMPOTENCY_KEY).cloned();
    let (payload, _arrival) = read_body(request, call.gateway.config.message_bytes_max).await?;
    send(&call, &payload, key).await
}

/// For another route, which has checked the caller's right.
pub(crate) async fn publish_marked(
    gateway: &Gateway,
    caller: &Caller,
    topic: &TopicName,
    payload: &[u8],
    (property, value): (&str, &str),
) -> ApiResult<()> {
    let (address, query) = (caller.address.to_string(), Query::of_pair(format!("{PROPERTY}{property}"), value.into()));
    let call = Call { gateway: gateway.clone(), caller: caller.clone(), address, topic: topic.clone(), query };
    send(&call, payload, None).await.map(drop)
}

async fn send(call: &Call, payload: &[u8], key: Option<HeaderValue>) -> ApiResult<Json<Published>> {
    let Call { gateway, topic, query, .. } = call;
    let partition = query.number("partition", 0..=i32::MAX.into())?.map(|index| index as u32);
    let demands = gateway.demands_of(topic);
    let mut metadata = MessageMetadata { uncompressed_size: Some(payload.len() as u32), ..call.describe(&demands)? };
    let (name, deduplication) = match key {
        Some(key) => {
            let (name, fingerprint) = call.once(key.as_bytes(), payload)?;
            metadata.sequence_id = fingerprint;
            (name, Deduplication::Always)
        }
        None => (random_name("http"), Deduplication::Never),
    };
    demands
        .check_payload_size(payload.len())
        .and(demands.check_entry_size(metadata.encoded_len() + payload.len()))
        .map_err(|reason| ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, reason))?;
    gateway.admit_unencrypted(topic)?;
    gateway.admit_without_schema(topic).await?;
    let spec = ProducerSpec::shared(name, Client::at(&call.address));
    let options = ProducerOptions { deduplication, send_timeout: Some(SEND_TIMEOUT), ..ProducerOptions::new(spec) };
    // An earlier request's message may have been on its way to storage. Its id is known at the next attachment.
    for _ in 0..2 {
        let mut producer = Producer::open(&gateway.router, topic, options.clone()).await?;
        let stored = store(&mut producer, partition, &metadata, payload).await;
        producer.close().await;
        if let Some(published) = stored? {
            return Ok(Json(published));
        }
    }
    Err(ApiError::new(StatusCode::CONFLICT, format!("a request with this {IDEMPOTENCY_KEY} is under way; try again")))
}

async fn store(
    producer: &mut Producer<()>,
    partition: Option<u32>,
    metadata: &MessageMetadata,
    payload: &[u8],
) -> ApiResult<Option<Published>> {
    if let Some(id) = producer.last_id() {
        if producer.last_sequence_id() != Some(metadata.sequence_id) {
            let reason = format!("this {IDEMPOTENCY_KEY} was used for another message");
            return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, reason));
        }
        return Ok(Some(Published { message_id: id.to_string(), duplicate: true }));
    }
    let lane = producer.route(metadata.partition_key.as_deref(), partition, 0).map_err(ApiError::bad_request)?;
    producer.push(lane, metadata, payload, ());
    let id = producer.settle().await?.filter(|id| id.position != Position::NOWHERE);
    Ok(id.map(|id| Published { message_id: id.to_string(), duplicate: false }))
}

async fn cancel(Call { gateway, topic, .. }: Call, Last(text): Last) -> ApiResult<StatusCode> {
    let id = MessageId::from_numbers(&text).map_or_else(|| text.parse(), Ok);
    let id = id.map_err(|error| ApiError::bad_request(format!("{}: {error}", quoted(&text))))?;
    if id.batch.is_some_and(|place| place.size > 1) {
        return Err(ApiError::new(StatusCode::CONFLICT, "a message in a batch cannot be cancelled"));
    }
    let part = part_with(&topic, gateway.router.count_partitions(&topic, false).await?, id);
    let part = part.ok_or(RoutingError::Owner(OwnerError::NoSuchMessage))?;
    gateway.router.request(&part, TopicRequest::Cancel(id.position)).await?;
    Ok(StatusCode::NO_CONTENT)
}
