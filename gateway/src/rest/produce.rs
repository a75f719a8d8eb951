//! Pulsar's REST producer: messages as text, encoded by a schema.

use axum::{
    Extension, Json,
    extract::{RawPathParams, Request, State},
    http::StatusCode,
};
use base64::Engine;
use geminga_auth::Need::Produce;
use geminga_protocol::{
    BASE64, MessageId, Policies, Position, Properties, Schema, SchemaType, SchemaVersion, Timestamp, TopicName,
    check_label,
    proto::{KeyValue, MessageMetadata},
    stats::Client,
};
use geminga_routing::{Deduplication, Producer, ProducerOptions, Receipt, RoutingError, RoutingMode};
use geminga_rpc::{OwnerError, ProducerSpec};
use geminga_schema::{Encoder, SchemaError, join_halves, split_halves};
use prost::Message;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::schemas::SchemaBody;
use crate::{
    Gateway,
    access::Named,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, number, time},
    policies::replicate_to,
    policies::{Demands, SEND_TIMEOUT},
    server::Peer,
};

const PATH: &str = "/topics/persistent/{tenant}/{namespace}/{topic}";
const MESSAGES_MAX: usize = 10_000;
/// Beside twice the largest payload.
const BODY_SLACK_BYTES: usize = 1 << 20;
const FAILED: u32 = 2;
const ENCODING: &str = "kv.encoding.type";
const SEPARATED: &str = "SEPARATED";

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ProducerMessages {
    producer_name: Option<String>,
    /// Of one that the topic has. It counts only if no schema is given.
    schema_version: Option<i64>,
    /// JSON with a `type`, and a `schema` in base64. With it, keys are encoded too.
    key_schema: Option<String>,
    /// The same for payloads; STRING by default. It is added to the topic's schemas.
    value_schema: Option<String>,
    messages: Vec<ProducerMessage>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ProducerMessage {
    payload: Option<String>,
    key: Option<String>,
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    properties: Option<Properties>,
    /// Milliseconds since 1970, or ISO 8601.
    #[schema(value_type = Option<String>)]
    event_time: Option<serde_json::Value>,
    sequence_id: Option<i64>,
    replication_clusters: Option<Vec<String>>,
    disable_replication: Option<bool>,
    deliver_at: Option<i64>,
    deliver_after_ms: Option<i64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ProducerAcks {
    message_publish_results: Vec<ProducerAck>,
    schema_version: i64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ProducerAck {
    /// As ledger:entry:partition. A duplicate has -1 for the first two.
    #[serde(skip_serializing_if = "Option::is_none")]
    message_id: Option<String>,
    /// 0, or 2 if it failed.
    error_code: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    error_msg: Option<String>,
    schema_version: i64,
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("messages");
    let details = "The topic must exist. The answer is 200 even if some messages fail, so look at each `errorCode`.";
    api.post(PATH, Produce, "Publish messages", publish)
        .carries_messages()
        .details(details)
        .takes::<ProducerMessages>()
        .gives::<ProducerAcks>();
    api.post(format!("{PATH}/partitions/{{partition}}"), Produce, "Publish messages to a partition", publish)
        .carries_messages()
        .takes::<ProducerMessages>()
        .gives::<ProducerAcks>();
}

fn schema_in(text: &str) -> Result<Schema, SchemaError> {
    let invalid = |cause: &dyn ToString| SchemaError::Invalid(cause.to_string());
    let mut body: SchemaBody = serde_json::from_str(text).map_err(|error| invalid(&error))?;
    let definition = BASE64.decode(body.schema.take().unwrap_or_default()).map_err(|error| invalid(&error))?;
    body.with_definition(definition)
}

/// How a request's texts become bytes.
struct Codec {
    version: SchemaVersion,
    key: Option<Encoder>,
    value: Encoder,
}

impl Codec {
    async fn of(gateway: &Gateway, topic: &TopicName, request: &ProducerMessages) -> ApiResult<Self> {
        let given = |text: &Option<String>| text.as_deref().filter(|text| !text.is_empty()).map(schema_in).transpose();
        let text = || Schema {
            kind: SchemaType::String,
            definition: Vec::new(),
            properties: [("__charset".into(), "UTF-8".into())].into(),
        };
        let known = request.schema_version.filter(|version| *version >= 0).map(SchemaVersion);
        let (schema, known) = match (given(&request.key_schema)?, given(&request.value_schema)?, known) {
            (Some(key), value, _) => {
                (join_halves([key, value.unwrap_or_else(text)], [(ENCODING.into(), SEPARATED.into())].into()), None)
            }
            (None, None, Some(version)) => {
                let history = gateway.schemas.history(topic).await?;
                match history.records.iter().find(|record| record.version == version) {
                    Some(record) => (record.schema.clone(), known),
                    // Pulsar's class for this request has 0 for none.
                    None if version.0 == 0 => (text(), None),
                    None => {
                        return Err(ApiError::new(
                            StatusCode::NOT_FOUND,
                            format!("{topic} has no schema of version {}", version.0),
                        ));
                    }
                }
            }
            (None, value, _) => (value.unwrap_or_else(text), None),
        };
        let is_separated =
            schema.kind == SchemaType::KeyValue && schema.properties.get(ENCODING).is_some_and(|it| it == SEPARATED);
        let (key, value) = match is_separated.then(|| split_halves(&schema)).transpose()? {
            Some([key, value]) => (Some(Encoder::new(&key)?), Encoder::new(&value)?),
            None => (None, Encoder::new(&schema)?),
        };
        let version = match known {
            Some(version) => version,
            None => gateway.schemas.register(topic, schema, gateway.schema_rules(topic)).await?,
        };
        Ok(Self { version, key, value })
    }

    /// Each message on its own succeeds or fails. Together they may take `bytes_left`.
    fn encode_all(
        &self,
        demands: &Demands,
        messages: Vec<ProducerMessage>,
        shared: &MessageMetadata,
        mut bytes_left: usize,
    ) -> Result<Vec<Encoded>, SchemaError> {
        let (key, value) = (self.key.as_ref().map(Encoder::prepare).transpose()?, self.value.prepare()?);
        let encode = |message: ProducerMessage| {
            let too_much = || "the request's messages are too large together, once encoded".to_owned();
            let mut metadata = (bytes_left > 0).then(|| shared.clone()).ok_or_else(too_much)?;
            metadata.deliver_at =
                demands.due_time(message.deliver_at, message.deliver_after_ms, Timestamp(shared.publish_time))?;
            let payload = encode_one(message, key.as_ref(), &value, &mut metadata)?;
            let bytes = metadata.encoded_len() + payload.len();
            bytes_left = bytes_left.saturating_sub(bytes);
            demands.check_policy_size(payload.len()).and(demands.check_entry_size(bytes)).map(|()| (metadata, payload))
        };
        Ok(messages.into_iter().map(encode).collect())
    }
}

type Encoded = Result<(MessageMetadata, Vec<u8>), String>;

/// Answers with the payload, and fills in the metadata.
fn encode_one<E: Fn(&str) -> Result<Vec<u8>, String>>(
    message: ProducerMessage,
    encode_key: Option<&E>,
    encode_value: &E,
    metadata: &mut MessageMetadata,
) -> Result<Vec<u8>, String> {
    let payload =
        encode_value(&message.payload.ok_or("the message has no payload")?).map_err(|it| format!("payload: {it}"))?;
    (metadata.partition_key, metadata.partition_key_b64_encoded) = match (encode_key, message.key) {
        (Some(encode), Some(key)) => {
            (Some(BASE64.encode(encode(&key).map_err(|it| format!("key: {it}"))?)), Some(true))
        }
        (_, key) => (key, None),
    };
    let event_time = message.event_time.map(|time| time.as_str().map_or_else(|| time.to_string(), str::to_owned));
    metadata.event_time = event_time.map(|text| time("eventTime", &text)).transpose()?.map(|time| time.0);
    metadata.sequence_id = message.sequence_id.unwrap_or(0).max(0).cast_unsigned();
    metadata.properties =
        message.properties.into_iter().flatten().map(|(key, value)| KeyValue { key, value }).collect();
    metadata.replicate_to = replicate_to(message.replication_clusters, message.disable_replication);
    Ok(payload)
}

async fn publish(
    State(gateway): State<Gateway>,
    Extension(peer): Extension<Peer>,
    Named(topic): Named<TopicName>,
    parameters: RawPathParams,
    body: Request,
) -> ApiResult<Json<ProducerAcks>> {
    let partition = parameters.iter().find(|(name, _)| *name == "partition");
    let partition = partition.map(|(_, text)| number("the partition", text, 0..=i32::MAX.into())).transpose()?;
    let message_bytes_max = gateway.config.message_bytes_max;
    let bytes_max = 2 * message_bytes_max + BODY_SLACK_BYTES;
    let (Body::<ProducerMessages>(request), _arrival) = Body::read(body, bytes_max).await?;
    if request.messages.len() > MESSAGES_MAX {
        return Err(ApiError::bad_request(format!("a request holds at most {MESSAGES_MAX} messages")));
    }
    let name = request.producer_name.clone().filter(|name| !name.is_empty()).unwrap_or_else(|| "RestProducer".into());
    check_label("producer", &name)?;
    gateway.router.count_partitions(&topic, false).await?;
    gateway.admit_unencrypted(&topic)?;
    let codec = Codec::of(&gateway, &topic, &request).await?;
    // Requests run side by side under one name, so each attaches under its own, unless the name is to find repeats.
    let is_numbered =
        request.producer_name.as_ref() == Some(&name) && request.messages.iter().all(|it| it.sequence_id >= Some(0));
    let (attached_name, deduplication) = match gateway.map().view().policy_of(&topic, &Policies::DEDUPLICATION) {
        Some(true) if is_numbered => (name.clone(), Deduplication::ByPolicy),
        _ => (format!("rest-{:016x}", rand::random::<u64>()), Deduplication::Never),
    };
    let spec = ProducerSpec::shared(attached_name, Client::at(peer.address));
    let options = ProducerOptions {
        routing: RoutingMode::RoundRobin,
        deduplication,
        send_timeout: Some(SEND_TIMEOUT),
        ..ProducerOptions::new(spec)
    };
    let metadata = MessageMetadata {
        producer_name: name,
        publish_time: Timestamp::now().0,
        schema_version: Some(codec.version.to_bytes()),
        ..MessageMetadata::default()
    };
    let (schema_version, demands) = (codec.version.0, gateway.demands_of(&topic));
    let encode = move || codec.encode_all(&demands, request.messages, &metadata, 2 * bytes_max);
    let messages = tokio::task::spawn_blocking(encode).await.map_err(ApiError::internal)??;
    let outcomes = match Producer::open(&gateway.router, &topic, options).await {
        Ok(producer) => send(producer, partition.map(|it| it as u32), messages).await,
        Err(error @ RoutingError::Owner(OwnerError::Terminated(_))) => vec![Err(error.to_string()); messages.len()],
        Err(error) => return Err(error.into()),
    };
    let ack = |outcome: Result<MessageId, String>| ProducerAck {
        message_id: outcome.as_ref().ok().map(
            |MessageId { position: Position { ledger, entry }, partition, .. }| {
                format!("{}:{}:{}", ledger.0.cast_signed(), entry.cast_signed(), partition.map_or(-1, i64::from))
            },
        ),
        error_code: if outcome.is_ok() { 0 } else { FAILED },
        error_msg: outcome.err(),
        schema_version,
    };
    Ok(Json(ProducerAcks { message_publish_results: outcomes.into_iter().map(ack).collect(), schema_version }))
}

async fn send(
    mut producer: Producer<usize>,
    partition: Option<u32>,
    messages: Vec<Encoded>,
) -> Vec<Result<MessageId, String>> {
    let mut outcomes = vec![Err("possibly stored: no answer came".to_owned()); messages.len()];
    let mut unanswered = 0;
    for (index, message) in messages.into_iter().enumerate() {
        let pushed = message.and_then(|(metadata, payload)| {
            let lane = producer.route(None, partition, metadata.sequence_id).map_err(|error| error.to_string())?;
            producer.push(lane, &metadata, &payload, index);
            unanswered += 1;
            Ok(())
        });
        pushed.unwrap_or_else(|reason| outcomes[index] = Err(reason));
    }
    let sending = async {
        producer.flush().await;
        while unanswered > 0 {
            let waited = producer.wait().await;
            while let Some(Receipt { tags, outcome }) = producer.next_receipt() {
                unanswered -= tags.len();
                for (later, index) in (0..).zip(tags) {
                    outcomes[index] =
                        outcome.clone().map(|first| first.advanced(later)).map_err(|error| error.to_string());
                }
            }
            waited?;
            producer.flush().await;
        }
        Ok::<_, RoutingError>(())
    };
    // Each message has its own outcome whichever way this ends.
    sending.await.ok();
    producer.close().await;
    outcomes
}
