//! Work on a topic's stored messages: truncating, trimming, compacting and offloading.

use axum::{Json, extract::State, http::StatusCode};
use geminga_auth::Need::TenantAdmin;
use geminga_protocol::{Position, TopicName, stats::JobStatus};
use geminga_routing::RoutingError;
use geminga_rpc::{OwnerError, StartPosition, TopicReply, TopicRequest};
use serde::Serialize;
use utoipa::ToSchema;

use super::{DONE, TOPIC, subscriptions::CursorPlace, topics::require_one, unexpected_reply};
use crate::{Gateway, access::Named, api::Api, error::ApiResult, extract::Body};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct OffloadStatus {
    #[serde(flatten)]
    job: JobStatus,
    /// -1 in each field for a partitioned topic.
    first_unoffloaded_message: FirstMessage,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct FirstMessage {
    ledger_id: i64,
    entry_id: i64,
    partition_index: i32,
}

pub(super) fn add_routes(api: &mut Api) {
    let asking = |request: TopicRequest| {
        move |State(gateway): State<Gateway>, Named(topic): Named<TopicName>| async move {
            ask_each(&gateway, &topic, request).await
        }
    };
    api.group("storage");
    api.delete(format!("{TOPIC}/truncate"), TenantAdmin, "Truncate a topic", asking(TopicRequest::Truncate))
        .details("Deletes every message and the compacted view, whatever the backlogs and the retention.");
    api.post(format!("{TOPIC}/trim"), TenantAdmin, "Trim a topic", asking(TopicRequest::Trim))
        .details("Deletes now the ledgers that no subscription and no retention needs.");
    let (compaction, offload_path) = (format!("{TOPIC}/compaction"), format!("{TOPIC}/offload"));
    api.put(&compaction, TenantAdmin, "Start a compaction", asking(TopicRequest::Compact))
        .details("409 if one is running.");
    api.get(&compaction, TenantAdmin, "Show how a compaction stands", compaction_status).gives::<JobStatus>();
    api.put(&offload_path, TenantAdmin, "Start an offload", offload)
        .details("Of the ledgers before a message's, or with no body of all. 409 if one is running.")
        .may_take::<CursorPlace>();
    api.get(&offload_path, TenantAdmin, "Show how an offload stands", offload_status).gives::<OffloadStatus>();
}

/// Work that is under way on some partitions does not keep it from the others, and is no error then.
async fn ask_each(gateway: &Gateway, topic: &TopicName, request: TopicRequest) -> ApiResult<StatusCode> {
    let replies = gateway.router.request_each(&gateway.router.parts(topic).await?, &request).await;
    let has_begun = replies.iter().any(Result::is_ok);
    replies.into_iter().try_for_each(|reply| match reply {
        Err(RoutingError::Owner(OwnerError::Conflict(_))) if has_begun => Ok(()),
        reply => reply.map(drop),
    })?;
    DONE
}

async fn offload(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
    Body(place): Body<Option<CursorPlace>>,
) -> ApiResult<StatusCode> {
    let until = place.map_or(Ok(StartPosition::Latest), |place| place.place(false))?;
    if let StartPosition::At(_) = until {
        require_one(&gateway, &topic).await?;
    }
    ask_each(&gateway, &topic, TopicRequest::Offload(until)).await
}

async fn status(
    gateway: &Gateway,
    topic: &TopicName,
    request: TopicRequest,
) -> ApiResult<(JobStatus, Option<Position>)> {
    let (parts, mut sum, mut position) = (gateway.router.parts(topic).await?, JobStatus::default(), None);
    for (part, reply) in parts.iter().zip(gateway.router.request_each(&parts, &request).await) {
        let TopicReply::Status(status, first) = reply? else { return Err(unexpected_reply()) };
        sum.add(status);
        position = first.filter(|_| part == topic);
    }
    Ok((sum, position))
}

async fn compaction_status(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
) -> ApiResult<Json<JobStatus>> {
    Ok(Json(status(&gateway, &topic, TopicRequest::CompactionStatus).await?.0))
}

async fn offload_status(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
) -> ApiResult<Json<OffloadStatus>> {
    let (job, first) = status(&gateway, &topic, TopicRequest::OffloadStatus).await?;
    let Position { ledger, entry } = first.unwrap_or(Position::NOWHERE);
    let partition_index = topic.as_partition().map_or(-1, |(_, index)| index.cast_signed());
    let first = FirstMessage { ledger_id: ledger.0.cast_signed(), entry_id: entry.cast_signed(), partition_index };
    Ok(Json(OffloadStatus { job, first_unoffloaded_message: first }))
}
