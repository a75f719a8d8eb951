//! The schemas that clients bring, and those that they ask for.

use std::sync::Arc;

use geminga_auth::Need::{Produce, ProduceOrConsume};
use geminga_protocol::{
    CompatibilityStrategy, Schema, SchemaType, SchemaVersion, TopicName,
    proto::{
        ErrorCode, GetSchema, GetSchemaResponse, KeyValue, RegisterSchema, RegisterSchemaResponse, SchemaData,
        envelope::Command,
    },
};
use geminga_rpc::{TopicReply, TopicRequest};
use geminga_schema::SchemaError;

use super::{client::Client, refusal::Refusal};
use crate::Context;

/// The type of a consumer that reads whatever the topic has.
const AUTO_CONSUME: i32 = 21;

/// `None` for plain bytes.
fn schema_of(data: Option<SchemaData>) -> Result<Option<Schema>, Refusal> {
    let Some(SchemaData { kind, definition, properties, .. }) =
        data.filter(|it| it.kind > 0 && it.kind != AUTO_CONSUME)
    else {
        return Ok(None);
    };
    let kind =
        SchemaType::from_number(kind.into()).ok_or_else(|| Refusal::unbuilt(&format!("schemas of type {kind}")))?;
    Ok(Some(Schema {
        kind,
        definition,
        properties: properties.into_iter().map(|pair| (pair.key, pair.value)).collect(),
    }))
}

/// Answers with the version for its messages to carry, which is empty if it has no schema.
pub(super) async fn admit_producer(
    gateway: &Context,
    topic: &TopicName,
    data: Option<SchemaData>,
) -> Result<Vec<u8>, Refusal> {
    Ok(match schema_of(data)? {
        Some(schema) => gateway.schemas.register(topic, schema, gateway.schema_rules(topic)).await?.to_bytes(),
        None => gateway.admit_without_schema(topic).await.map(|()| Vec::new())?,
    })
}

/// A consumer gives its schema to a topic that has none and is unused.
pub(super) async fn admit_consumer(
    gateway: &Context,
    topic: &TopicName,
    data: Option<SchemaData>,
) -> Result<(), Refusal> {
    let (Some(schema), rules) = (schema_of(data)?, gateway.schema_rules(topic)) else { return Ok(()) };
    let has_schema = async || gateway.schemas.history(topic).await.map(|history| !history.records.is_empty());
    if !has_schema().await? {
        if let TopicReply::Stats(stats) = gateway.router.request(topic, TopicRequest::Stats).await?
            && stats.storage_size == 0
            && stats.publishers.is_empty()
            && stats.subscriptions.values().all(|subscription| subscription.consumers.is_empty())
        {
            return Ok(gateway.schemas.register(topic, schema, rules).await.map(drop)?);
        }
        // Its user may have come just now, with a schema.
        if rules.strategy != CompatibilityStrategy::AlwaysCompatible && !has_schema().await? {
            return Err(SchemaError::Incompatible("the topic is in use with no schema".into()).into());
        }
    }
    Ok(gateway.schemas.check_reader(topic, &schema, rules.strategy).await?)
}

pub(super) async fn register(
    client: Arc<Client>,
    RegisterSchema { request_id, topic, schema }: RegisterSchema,
) -> Command {
    let version =
        async { admit_producer(&client.gateway, &client.topic(&topic, Produce).await?, Some(schema)).await }.await;
    let (code, reason) = Refusal::fields(version.as_ref().err().cloned());
    Command::RegisterSchemaResponse(RegisterSchemaResponse { request_id, code, reason, version: version.ok() })
}

pub(super) async fn get(client: Arc<Client>, asked: GetSchema) -> Command {
    let found = async {
        let topic = client.topic(&asked.topic, ProduceOrConsume).await?;
        // Go's client stamps messages with the empty version that plain bytes get, and then asks what that is.
        if asked.version.as_ref().is_some_and(Vec::is_empty) {
            return Ok((SchemaData::default(), Vec::new()));
        }
        let history = client.gateway.schemas.history(&topic).await?;
        let record = match SchemaVersion::from_bytes(asked.version()) {
            Some(version) => history.records.iter().find(|record| record.version == version),
            None => history.records.last().filter(|_| asked.version().is_empty()),
        };
        let missing = || Refusal::new(ErrorCode::TopicNotFound, format_args!("{topic} has no such schema"));
        let (version, Schema { kind, definition, properties }) =
            record.map(|it| (it.version, it.schema.clone())).ok_or_else(missing)?;
        let properties = properties.into_iter().map(|(key, value)| KeyValue { key, value }).collect();
        let name =
            format!("{}/{}", topic.namespace(), topic.as_partition().as_ref().map_or(&topic, |it| &it.0).local());
        Ok::<_, Refusal>((SchemaData { name, definition, kind: kind as i32, properties }, version.to_bytes()))
    };
    let found = found.await;
    let ((code, reason), (schema, version)) = (Refusal::fields(found.as_ref().err().cloned()), found.ok().unzip());
    Command::GetSchemaResponse(GetSchemaResponse { request_id: asked.request_id, code, reason, schema, version })
}
