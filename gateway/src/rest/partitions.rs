//! Partitioned topics.

use axum::{Json, extract::State, http::StatusCode};
use geminga_auth::Need::{ProduceOrConsume, TenantAdmin};
use geminga_metadata::{CatalogueError, TopicRecord};
use geminga_protocol::{PARTITIONS_MAX, Properties, TopicName};
use geminga_rpc::{TopicReply, TopicRequest};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{DONE, TOPIC, topics::delete_each};
use crate::{
    Gateway,
    access::Named,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query},
};

#[derive(Serialize, ToSchema)]
pub(super) struct PartitionedTopic {
    /// Zero for a plain topic.
    partitions: u32,
    #[serde(skip_serializing_if = "Properties::is_empty")]
    #[schema(value_type = std::collections::BTreeMap<String, String>, required = false)]
    properties: Properties,
    /// Always false: a topic that is deleted is not found.
    deleted: bool,
}

impl From<TopicRecord> for PartitionedTopic {
    fn from(TopicRecord { partitions, properties }: TopicRecord) -> Self {
        Self { partitions, properties, deleted: false }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a whole number, or an object with partitions and properties")]
enum NewPartitions {
    Count(i64),
    Whole {
        partitions: i64,
        #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
        properties: Option<Properties>,
    },
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("topics");
    let path = format!("{TOPIC}/partitions");
    api.get(&path, ProduceOrConsume, "Count a topic's partitions", show)
        .query::<bool>("checkAllowAutoCreation", "Answer for a topic that would be created on first use.")
        .gives::<PartitionedTopic>();
    api.put(&path, TenantAdmin, "Create a partitioned topic", create).takes::<NewPartitions>();
    api.post(&path, TenantAdmin, "Add partitions", grow)
        .details("The body is the new count. Connected clients start to use the new partitions, and keys move.")
        .takes::<u32>();
    api.delete(&path, TenantAdmin, "Delete a partitioned topic", delete)
        .query::<bool>("force", "Disconnect its clients.");
    api.post(format!("{TOPIC}/createMissedPartitions"), TenantAdmin, "Restore deleted partitions", restore);
}

async fn show(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
    query: Query,
) -> ApiResult<Json<PartitionedTopic>> {
    let would_be_created = query.flag("checkAllowAutoCreation")?;
    let record = match gateway.catalogue.topic(&topic).await {
        Err(CatalogueError::NotFound(_)) if would_be_created => gateway.partitions_to_expect(&topic).await?,
        found => found?,
    };
    Ok(Json(record.into()))
}

fn check_count(count: i64, least: u32, refusal: StatusCode) -> ApiResult<u32> {
    u32::try_from(count).ok().filter(|count| (least..=PARTITIONS_MAX).contains(count)).ok_or_else(|| {
        ApiError::new(refusal, format!("the topic can have from {least} to {PARTITIONS_MAX} partitions, not {count}"))
    })
}

async fn create(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
    Body(new): Body<NewPartitions>,
) -> ApiResult<StatusCode> {
    let (count, properties) = match new {
        NewPartitions::Count(count) => (count, Properties::new()),
        NewPartitions::Whole { partitions, properties } => (partitions, properties.unwrap_or_default()),
    };
    let partitions = check_count(count, 1, StatusCode::NOT_ACCEPTABLE)?;
    gateway.router.create(&topic, &TopicRecord { partitions, properties }).await?;
    DONE
}

/// Fails with `status` if the topic is not partitioned.
pub(super) async fn partitioned(gateway: &Gateway, topic: &TopicName, status: StatusCode) -> ApiResult<TopicRecord> {
    let record = gateway.catalogue.topic(topic).await?;
    if record.partitions > 0 { Ok(record) } else { Err(ApiError::new(status, format!("{topic} is not partitioned"))) }
}

async fn grow(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
    Body(count): Body<i64>,
) -> ApiResult<StatusCode> {
    let now = partitioned(&gateway, &topic, StatusCode::CONFLICT).await?.partitions;
    gateway.router.grow(&topic, check_count(count, now, StatusCode::UNPROCESSABLE_ENTITY)?).await?;
    DONE
}

async fn restore(State(gateway): State<Gateway>, Named(topic): Named<TopicName>) -> ApiResult<StatusCode> {
    gateway.router.grow(&topic, partitioned(&gateway, &topic, StatusCode::CONFLICT).await?.partitions).await?;
    DONE
}

async fn delete(State(gateway): State<Gateway>, Named(topic): Named<TopicName>, query: Query) -> ApiResult<StatusCode> {
    partitioned(&gateway, &topic, StatusCode::CONFLICT).await?;
    delete_with_partitions(&gateway, &topic, query.flag("force")?).await?;
    DONE
}

pub(super) async fn delete_with_partitions(gateway: &Gateway, topic: &TopicName, force: bool) -> ApiResult<()> {
    let partitions = gateway.catalogue.partitions(topic).await?;
    if !force {
        // All are asked first, or a refusal would come after the idle partitions were gone.
        for reply in gateway.router.request_each(&partitions, &TopicRequest::Stats).await {
            if let TopicReply::Stats(stats) = reply?
                && (!stats.publishers.is_empty() || stats.subscriptions.values().any(|it| !it.consumers.is_empty()))
            {
                let reason =
                    format!("topic {topic} has connected producers or consumers; close them, or pass force=true");
                return Err(ApiError::new(StatusCode::PRECONDITION_FAILED, reason));
            }
        }
    }
    delete_each(gateway, &partitions, force).await?;
    Ok(gateway.catalogue.delete_partitioned_topic(topic).await?)
}
