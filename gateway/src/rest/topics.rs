//! Listing, creating and deleting topics.

use axum::{Json, extract::State, http::StatusCode};
use geminga_auth::Need::{Consume, TenantAdmin};
use geminga_metadata::TopicRecord;
use geminga_protocol::{Domain, NamespaceName, Properties, TopicName};
use geminga_routing::RoutingError;
use geminga_rpc::{OwnerError, TopicRequest};

use super::{DONE, TOPIC, texts};
use crate::{
    Gateway,
    access::Named,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query},
};

const PERSISTENT: &str = "/admin/v2/persistent/{tenant}/{namespace}";

pub(super) fn add_routes(api: &mut Api) {
    api.group("topics");
    api.get(PERSISTENT, Consume, "List topics", list::<false>)
        .details("Lists each partition, and no partitioned topic.")
        .gives::<Vec<String>>();
    api.get(format!("{PERSISTENT}/partitioned"), Consume, "List partitioned topics", list::<true>)
        .gives::<Vec<String>>();
    api.put(TOPIC, TenantAdmin, "Create a topic", create)
        .details("The body may hold properties.")
        .may_take::<Properties>();
    api.delete(TOPIC, TenantAdmin, "Delete a topic", delete).query::<bool>("force", "Disconnect its clients.");
    api.put(format!("{TOPIC}/unload"), TenantAdmin, "Unload a topic", unload)
        .details("Seals its ledger and frees its memory. Clients stay connected, and load it again.");
}

async fn list<const PARTITIONED: bool>(
    State(gateway): State<Gateway>,
    Named(domain): Named<Domain>,
    Named(namespace): Named<NamespaceName>,
) -> ApiResult<Json<Vec<String>>> {
    let topics = gateway.catalogue.topics(&namespace, PARTITIONED).await?;
    Ok(texts(topics.into_iter().filter(|topic| topic.domain() == domain)))
}

async fn create(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
    Body(properties): Body<Option<Properties>>,
) -> ApiResult<StatusCode> {
    let record = TopicRecord { partitions: 0, properties: properties.unwrap_or_default() };
    gateway.router.create(&topic, &record).await?;
    DONE
}

/// Fails with `status` if the topic is partitioned.
pub(super) async fn require_plain(
    gateway: &Gateway,
    topic: &TopicName,
    status: StatusCode,
    advice: &str,
) -> ApiResult<()> {
    match gateway.catalogue.topic(topic).await?.partitions {
        0 => Ok(()),
        _ => Err(ApiError::new(status, format!("{topic} is partitioned; {advice}"))),
    }
}

/// For what means something in one partition only.
pub(super) async fn require_one(gateway: &Gateway, topic: &TopicName) -> ApiResult<()> {
    require_plain(gateway, topic, StatusCode::METHOD_NOT_ALLOWED, "use the name of one partition").await
}

async fn delete(State(gateway): State<Gateway>, Named(topic): Named<TopicName>, query: Query) -> ApiResult<StatusCode> {
    require_plain(&gateway, &topic, StatusCode::CONFLICT, "delete it at .../partitions").await?;
    gateway.router.request(&topic, TopicRequest::Delete { force: query.flag("force")? }).await?;
    DONE
}

pub(super) async fn delete_each(gateway: &Gateway, topics: &[TopicName], force: bool) -> ApiResult<()> {
    let replies = gateway.router.request_each(topics, &TopicRequest::Delete { force }).await;
    replies.into_iter().try_for_each(|reply| match reply {
        Ok(_) | Err(RoutingError::Owner(OwnerError::TopicNotFound(_))) => Ok(()),
        Err(error) => Err(error.into()),
    })
}

async fn unload(State(gateway): State<Gateway>, Named(topic): Named<TopicName>) -> ApiResult<StatusCode> {
    let replies = gateway.router.request_each(&gateway.router.parts(&topic).await?, &TopicRequest::Unload).await;
    replies.into_iter().try_for_each(|reply| reply.map(drop))?;
    DONE
}
