//! The schema registry's routes. The topic need not exist.

use axum::{Json, extract::State, http::StatusCode};
use geminga_auth::Need::{Produce, ProduceOrConsume, TenantAdmin};
use geminga_metadata::SchemaRecord;
use geminga_protocol::{CompatibilityStrategy, Properties, Schema, SchemaType, TopicName};
use geminga_schema::{Rules, SchemaError, join_halves, split_halves};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::Last;
use crate::{
    Gateway,
    access::Named,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query, number, quoted},
};

const SCHEMAS: &str = "/admin/v2/schemas/{tenant}/{namespace}/{topic}";

#[derive(Deserialize, ToSchema)]
pub(super) struct SchemaBody {
    #[serde(rename = "type")]
    #[schema(value_type = SchemaType)]
    kind: String,
    /// The definition. That of a key-value schema is JSON with a `key` and a `value`.
    pub(super) schema: Option<String>,
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    properties: Option<Properties>,
}

impl SchemaBody {
    pub(super) fn with_definition(self, definition: Vec<u8>) -> Result<Schema, SchemaError> {
        let unknown = || SchemaError::Invalid(format!("a topic cannot have the type {}", quoted(&self.kind)));
        let kind = SchemaType::from_name(&self.kind).ok_or_else(unknown)?;
        Ok(Schema { kind, definition, properties: self.properties.unwrap_or_default() })
    }

    fn read(mut self) -> Result<Schema, SchemaError> {
        let text = self.schema.take().unwrap_or_default();
        let schema = self.with_definition(text.into())?;
        if schema.kind != SchemaType::KeyValue {
            return Ok(schema);
        }
        let halves = serde_json::from_slice::<Halves>(&schema.definition);
        let Halves { key, value } =
            halves.map_err(|error| SchemaError::Invalid(format!("it needs a key and a value: {error}")))?;
        let half = |json: Box<RawValue>| {
            let text = serde_json::from_str::<Option<String>>(json.get())
                .map_or_else(|_| json.get().into(), Option::unwrap_or_default);
            Schema { kind: SchemaType::Bytes, definition: text.into(), properties: Properties::new() }
        };
        Ok(join_halves([half(key), half(value)], schema.properties))
    }
}

#[derive(Deserialize)]
struct Halves {
    key: Box<RawValue>,
    value: Box<RawValue>,
}

#[derive(Serialize, ToSchema)]
struct StoredSchema {
    version: i64,
    #[serde(rename = "type")]
    kind: SchemaType,
    timestamp: u64,
    data: String,
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    properties: Properties,
}

impl From<&SchemaRecord> for StoredSchema {
    fn from(SchemaRecord { version, schema, created }: &SchemaRecord) -> Self {
        let half = |half: &Schema| match serde_json::from_slice::<&RawValue>(&half.definition) {
            Ok(json) if json.get() != "null" => json.get().to_owned(),
            _ => r#""""#.to_owned(),
        };
        let data = match split_halves(schema) {
            Ok([key, value]) if schema.kind == SchemaType::KeyValue => {
                format!(r#"{{"key":{},"value":{}}}"#, half(&key), half(&value))
            }
            _ => String::from_utf8_lossy(&schema.definition).into(),
        };
        Self {
            version: version.0,
            kind: schema.kind,
            timestamp: created.0,
            data,
            properties: schema.properties.clone(),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct StoredSchemas {
    get_schema_responses: Vec<StoredSchema>,
}

#[derive(Serialize, ToSchema)]
struct Version {
    version: i64,
}

#[derive(Serialize, ToSchema)]
struct Uploaded {
    version: Version,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Verdict {
    compatibility: bool,
    schema_compatibility_strategy: CompatibilityStrategy,
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("schemas");
    let path = format!("{SCHEMAS}/schema");
    api.get(&path, ProduceOrConsume, "Show the latest schema", latest).gives::<StoredSchema>();
    api.get(format!("{path}/{{version}}"), ProduceOrConsume, "Show a version of the schema", one)
        .gives::<StoredSchema>();
    api.get(format!("{SCHEMAS}/schemas"), ProduceOrConsume, "List the schema's versions", all).gives::<StoredSchemas>();
    api.post(&path, TenantAdmin, "Add a schema", add)
        .details("409 if the topic's strategy does not take it, and 422 if it is invalid.")
        .takes::<SchemaBody>()
        .gives::<Uploaded>();
    api.delete(&path, TenantAdmin, "Delete the schema", delete)
        .query::<bool>("force", "Also count versions from 0 again.")
        .gives::<Version>();
    api.post(format!("{SCHEMAS}/compatibility"), Produce, "Test a schema", test)
        .takes::<SchemaBody>()
        .gives::<Verdict>()
        .status(StatusCode::ACCEPTED);
    api.post(format!("{SCHEMAS}/version"), ProduceOrConsume, "Find a schema's version", find)
        .details("-1 if it has none.")
        .takes::<SchemaBody>()
        .gives::<Version>();
}

fn found(topic: &TopicName, record: Option<&SchemaRecord>) -> ApiResult<Json<StoredSchema>> {
    record
        .map(|it| Json(it.into()))
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("{topic} has no such schema")))
}

async fn latest(State(gateway): State<Gateway>, Named(topic): Named<TopicName>) -> ApiResult<Json<StoredSchema>> {
    found(&topic, gateway.schemas.history(&topic).await?.records.last())
}

async fn one(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
    Last(version): Last,
) -> ApiResult<Json<StoredSchema>> {
    let version = number("the version", &version, i64::MIN..=i64::MAX)?;
    found(&topic, gateway.schemas.history(&topic).await?.records.iter().find(|record| record.version.0 == version))
}

async fn all(State(gateway): State<Gateway>, Named(topic): Named<TopicName>) -> ApiResult<Json<StoredSchemas>> {
    let get_schema_responses = gateway.schemas.history(&topic).await?.records.iter().map(Into::into).collect();
    Ok(Json(StoredSchemas { get_schema_responses }))
}

async fn add(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
    Body(body): Body<SchemaBody>,
) -> ApiResult<Json<Uploaded>> {
    let rules = Rules { may_add: true, ..gateway.schema_rules(&topic) };
    Ok(Json(Uploaded { version: Version { version: gateway.schemas.register(&topic, body.read()?, rules).await?.0 } }))
}

async fn delete(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
    query: Query,
) -> ApiResult<Json<Version>> {
    let version = match query.flag("force")? {
        true => gateway.schemas.purge(&topic).await.map(|()| -1)?,
        false => gateway.schemas.delete(&topic).await?.0,
    };
    Ok(Json(Version { version }))
}

async fn test(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
    Body(body): Body<SchemaBody>,
) -> ApiResult<(StatusCode, Json<Verdict>)> {
    let strategy = gateway.schema_rules(&topic).strategy;
    let compatibility = match gateway.schemas.check(&topic, &body.read()?, strategy).await {
        Err(SchemaError::Incompatible(_)) => false,
        checked => checked.map(|()| true)?,
    };
    Ok((StatusCode::ACCEPTED, Json(Verdict { compatibility, schema_compatibility_strategy: strategy })))
}

async fn find(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
    Body(body): Body<SchemaBody>,
) -> ApiResult<Json<Version>> {
    let version = match gateway.schemas.find(&topic, &body.read()?).await {
        Err(SchemaError::Invalid(_)) => None,
        found => found?,
    };
    Ok(Json(Version { version: version.map_or(-1, |version| version.0) }))
}
