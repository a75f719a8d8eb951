//! Topics' statistics.

use std::collections::BTreeMap;

use axum::{Json, extract::State, http::StatusCode};
use geminga_auth::Need::ProduceOrConsume;
use geminga_protocol::{
    TopicName,
    stats::{CursorStats, InternalStats, LedgerStats, TopicStats},
};
use geminga_rpc::{TopicReply, TopicRequest};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    TOPIC,
    partitions::{PartitionedTopic, partitioned},
    topics::require_plain,
    unexpected_reply,
};
use crate::{
    Gateway,
    access::Named,
    api::{Api, Route},
    error::ApiResult,
    extract::Query,
};

#[derive(Serialize, ToSchema)]
struct PartitionedStats {
    #[serde(flatten)]
    sums: TopicStats,
    metadata: PartitionedTopic,
    partitions: BTreeMap<String, TopicStats>,
}

#[derive(Serialize, ToSchema)]
struct PartitionedInternalStats {
    metadata: PartitionedTopic,
    partitions: BTreeMap<String, InternalStats>,
}

#[derive(Serialize, ToSchema)]
struct InternalInfo {
    ledgers: Vec<LedgerStats>,
    cursors: BTreeMap<String, CursorStats>,
}

pub(super) fn add_routes(api: &mut Api) {
    let exclusions = |route: &mut Route| {
        route.query::<bool>("excludePublishers", "Leave out producers.");
        route.query::<bool>("excludeConsumers", "Leave out consumers.");
    };
    api.group("statistics");
    exclusions(api.get(format!("{TOPIC}/stats"), ProduceOrConsume, "Show statistics", stats).gives::<TopicStats>());
    exclusions(
        api.get(format!("{TOPIC}/partitioned-stats"), ProduceOrConsume, "Sum statistics over partitions", summed_stats)
            .query::<bool>("perPartition", "Show each partition too. On by default.")
            .gives::<PartitionedStats>(),
    );
    api.get(format!("{TOPIC}/internalStats"), ProduceOrConsume, "Show storage statistics", internal_stats)
        .gives::<InternalStats>();
    let path = format!("{TOPIC}/partitioned-internalStats");
    api.get(path, ProduceOrConsume, "Show each partition's storage statistics", each_internal_stats)
        .gives::<PartitionedInternalStats>();
    api.get(format!("{TOPIC}/internal-info"), ProduceOrConsume, "Show ledgers and cursors", internal_info)
        .gives::<InternalInfo>();
}

fn shaped(reply: TopicReply, query: &Query) -> ApiResult<TopicStats> {
    let TopicReply::Stats(mut stats) = reply else { return Err(unexpected_reply()) };
    query.refuse("getEarliestTimeInBacklog", "the time of the oldest message in a backlog")?;
    if query.flag("excludePublishers")? {
        stats.publishers.clear();
    }
    if query.flag("excludeConsumers")? {
        stats.subscriptions.values_mut().for_each(|subscription| subscription.consumers.clear());
    }
    Ok(*stats)
}

fn internal(reply: TopicReply) -> ApiResult<InternalStats> {
    if let TopicReply::InternalStats(stats) = reply { Ok(*stats) } else { Err(unexpected_reply()) }
}

async fn stats(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
    query: Query,
) -> ApiResult<Json<TopicStats>> {
    require_plain(&gateway, &topic, StatusCode::NOT_FOUND, "ask for partitioned-stats").await?;
    Ok(Json(shaped(gateway.router.request(&topic, TopicRequest::Stats).await?, &query)?))
}

async fn summed_stats(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
    query: Query,
) -> ApiResult<Json<PartitionedStats>> {
    let metadata = partitioned(&gateway, &topic, StatusCode::NOT_FOUND).await?.into();
    let shows_each = query.text("perPartition").is_none() || query.flag("perPartition")?;
    let (parts, mut sums, mut partitions) =
        (gateway.router.parts(&topic).await?, TopicStats::default(), BTreeMap::new());
    for (part, reply) in parts.iter().zip(gateway.router.request_each(&parts, &TopicRequest::Stats).await) {
        let stats = shaped(reply?, &query)?;
        partitions.extend(shows_each.then(|| (part.to_string(), stats.clone())));
        sums.add(stats);
    }
    Ok(Json(PartitionedStats { sums, metadata, partitions }))
}

async fn internal_stats(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
) -> ApiResult<Json<InternalStats>> {
    require_plain(&gateway, &topic, StatusCode::NOT_FOUND, "ask for partitioned-internalStats").await?;
    Ok(Json(internal(gateway.router.request(&topic, TopicRequest::InternalStats).await?)?))
}

async fn each_internal_stats(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
) -> ApiResult<Json<PartitionedInternalStats>> {
    let metadata = partitioned(&gateway, &topic, StatusCode::NOT_FOUND).await?.into();
    let parts = gateway.router.parts(&topic).await?;
    let replies = parts.iter().zip(gateway.router.request_each(&parts, &TopicRequest::InternalStats).await);
    let partitions =
        replies.map(|(part, reply)| Ok((part.to_string(), internal(reply?)?))).collect::<ApiResult<_>>()?;
    Ok(Json(PartitionedInternalStats { metadata, partitions }))
}

async fn internal_info(state: State<Gateway>, topic: Named<TopicName>) -> ApiResult<Json<InternalInfo>> {
    let Json(InternalStats { ledgers, cursors, .. }) = internal_stats(state, topic).await?;
    Ok(Json(InternalInfo { ledgers, cursors }))
}
