//! Finds single messages without consuming them, and ends a topic at its last.

use std::collections::BTreeMap;

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
    response::Response,
};
use geminga_auth::Need::{Consume, TenantAdmin};
use geminga_protocol::{Position, Properties, Shape, Timestamp, TopicName};
use geminga_routing::RoutingError;
use geminga_rpc::{Locator, OwnerError, StartPosition, TopicReply, TopicRequest};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Last, SUBSCRIPTION, TOPIC, entries, partitions::partitioned, subscriptions::Target, topics::require_one,
    unexpected_reply,
};
use crate::{
    Gateway,
    access::Named,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Query, number},
};

const RAW: &str = "application/octet-stream";

/// A field is -1 where there is no such thing.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Id {
    ledger_id: i64,
    entry_id: i64,
    partition_index: i64,
    batch_index: i64,
    batch_size: u32,
}

impl Id {
    fn new(topic: &TopicName, position: Position) -> Self {
        let (ledger_id, entry_id) = (position.ledger.0.cast_signed(), position.entry.cast_signed());
        let partition_index = topic.as_partition().map_or(-1, |(_, index)| index.into());
        Self { ledger_id, entry_id, partition_index, batch_index: -1, batch_size: 0 }
    }
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("messages");
    api.get(format!("{SUBSCRIPTION}/position/{{position}}"), Consume, "Peek at a message", peek)
        .details(
            "Positions count the backlog's entries from 1. The body is the payload, and `X-Pulsar-` headers hold the \
             rest. As in Pulsar, a missing subscription is created, at the earliest message.",
        )
        .gives_raw(RAW);
    api.get(format!("{TOPIC}/ledger/{{ledger}}/entry/{{entry}}"), Consume, "Show a message by its id", by_id)
        .gives_raw(RAW);
    api.get(format!("{TOPIC}/examinemessage"), Consume, "Show a message by its place", examine)
        .query::<String>("initialPosition", "Count from latest (the default) or from earliest.")
        .query::<u64>("messagePosition", "From 1, the default.")
        .gives_raw(RAW);
    api.get(format!("{TOPIC}/messageid/{{timestamp}}"), Consume, "Find the first message since a time", by_time)
        .details("The time is in milliseconds since 1970. If there is none, the id follows the last.")
        .gives::<Id>();
    api.get(format!("{TOPIC}/lastMessageId"), Consume, "Show the last message's id", last).gives::<Id>();
    api.post(format!("{TOPIC}/terminate"), TenantAdmin, "Terminate a topic", terminate)
        .details("It takes no more messages, for good. The answer is the last one's id.")
        .gives::<Id>();
    api.post(format!("{TOPIC}/terminate/partitions"), TenantAdmin, "Terminate a partitioned topic", terminate_each)
        .gives::<BTreeMap<String, Id>>();
}

async fn show(gateway: &Gateway, topic: &TopicName, locator: Locator) -> ApiResult<Response> {
    match gateway.router.request(topic, TopicRequest::Fetch(locator)).await? {
        TopicReply::Entry(position, entry) => entries::show(position, &entry).await,
        _ => Err(unexpected_reply()),
    }
}

async fn peek(target: Target, Last(position): Last) -> ApiResult<Response> {
    let index = number("the position", &position, 1..=i64::MAX)?.cast_unsigned() - 1;
    target.require_plain().await?;
    let Target { gateway, topic, name } = target;
    let create = TopicRequest::CreateSubscription {
        name: name.clone(),
        start: StartPosition::Earliest,
        properties: Properties::new(),
    };
    match gateway.router.request(&topic, create).await {
        Ok(_) | Err(RoutingError::Owner(OwnerError::SubscriptionExists(_))) => {}
        Err(error) => return Err(error.into()),
    }
    show(&gateway, &topic, Locator::Unacked { subscription: name, index }).await
}

#[derive(Deserialize)]
struct IdInPath {
    ledger: String,
    entry: String,
}

async fn by_id(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
    Path(id): Path<IdInPath>,
) -> ApiResult<Response> {
    let part = |name, text| number(name, text, -1..=i64::MAX).map(i64::cast_unsigned);
    let position = Position::new(part("the ledger", &id.ledger)?, part("the entry", &id.entry)?);
    require_one(&gateway, &topic).await?;
    show(&gateway, &topic, Locator::At(position)).await
}

async fn examine(State(gateway): State<Gateway>, Named(topic): Named<TopicName>, query: Query) -> ApiResult<Response> {
    let index = query.number("messagePosition", i64::MIN..=i64::MAX)?.unwrap_or(1).max(1).cast_unsigned() - 1;
    let is_from_end = query.choice("initialPosition", &[("latest", true), ("earliest", false)])?;
    require_one(&gateway, &topic).await?;
    let shown =
        show(&gateway, &topic, if is_from_end { Locator::FromEnd(index) } else { Locator::FromStart(index) }).await;
    shown.map_err(|error| match error.status {
        StatusCode::NOT_FOUND => ApiError::new(StatusCode::PRECONDITION_FAILED, format!("{topic} holds no message")),
        _ => error,
    })
}

async fn last_entry(gateway: &Gateway, topic: &TopicName) -> ApiResult<(Position, Shape)> {
    match gateway.router.request(topic, TopicRequest::Last { subscription: None }).await? {
        TopicReply::Last { entry, mark } => Ok(entry.unwrap_or((Position { entry: u64::MAX, ..mark }, Shape::Single))),
        _ => Err(unexpected_reply()),
    }
}

async fn by_time(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
    Last(time): Last,
) -> ApiResult<Json<Id>> {
    let time = Timestamp(number("the time", &time, 0..=i64::MAX)?.cast_unsigned());
    require_one(&gateway, &topic).await?;
    // Asked first, so that the id past the end passes over no message that comes meanwhile.
    let (last, _) = last_entry(&gateway, &topic).await?;
    let position = match gateway.router.request(&topic, TopicRequest::Fetch(Locator::Time(time))).await {
        Ok(TopicReply::Entry(position, _)) | Err(RoutingError::Owner(OwnerError::Damaged(position))) => position,
        Err(RoutingError::Owner(OwnerError::NoSuchMessage)) => Position { entry: last.entry.wrapping_add(1), ..last },
        other => return Err(other.err().map_or_else(unexpected_reply, Into::into)),
    };
    Ok(Json(Id::new(&topic, position)))
}

async fn last(State(gateway): State<Gateway>, Named(topic): Named<TopicName>) -> ApiResult<Json<Id>> {
    super::topics::require_plain(&gateway, &topic, StatusCode::NOT_FOUND, "ask each partition").await?;
    let (position, shape) = last_entry(&gateway, &topic).await?;
    let batch_index = if let Shape::Batch(size) = shape { i64::from(size) - 1 } else { -1 };
    Ok(Json(Id { batch_index, ..Id::new(&topic, position) }))
}

async fn terminate(State(gateway): State<Gateway>, Named(topic): Named<TopicName>) -> ApiResult<Json<Id>> {
    require_one(&gateway, &topic).await?;
    gateway.router.request(&topic, TopicRequest::Terminate).await?;
    Ok(Json(Id::new(&topic, last_entry(&gateway, &topic).await?.0)))
}

async fn terminate_each(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
) -> ApiResult<Json<BTreeMap<u32, Id>>> {
    partitioned(&gateway, &topic, StatusCode::METHOD_NOT_ALLOWED).await?;
    let (parts, mut ids) = (gateway.router.parts(&topic).await?, BTreeMap::new());
    for (part, reply) in parts.iter().zip(gateway.router.request_each(&parts, &TopicRequest::Terminate).await) {
        reply?;
        let id = Id::new(&topic, last_entry(&gateway, part).await?.0);
        ids.extend(part.as_partition().map(|(_, index)| (index, id)));
    }
    Ok(Json(ids))
}
