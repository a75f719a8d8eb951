//! The policies on how long messages, subscriptions and topics last, and on how large a backlog may grow.

use std::collections::BTreeMap;

use axum::{Json, extract::State, http::StatusCode};
use geminga_auth::Need::TenantAdmin;
use geminga_protocol::{BacklogQuota, InactiveTopics, Policies, Policy, QuotaAction, Retention};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    NAMESPACE, TOPIC,
    place::Place,
    policy_routes::{
        APPLIED, PolicyRoutes,
        Setter::{Own, Post, Put},
        any_value, not_negative, unfit,
    },
};
use crate::{
    Gateway,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query},
};

const QUOTAS: [&Policy<BacklogQuota>; 2] = [&Policies::SIZE_QUOTA, &Policies::AGE_QUOTA];
const TTL: PolicyRoutes<i64> = PolicyRoutes {
    policy: &Policies::TTL,
    noun: "message TTL",
    details: "In seconds, by the broker's clock and from when a message is due. 0 for none.",
    default: 0,
    check: not_negative,
};

pub(super) type QuotaMap = BTreeMap<String, BacklogQuota>;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct QuotaBody {
    /// In bytes.
    #[serde(default, deserialize_with = "number_or_text")]
    limit_size: Option<i64>,
    /// Its older name.
    #[serde(default, deserialize_with = "number_or_text")]
    limit: Option<i64>,
    /// In seconds.
    #[serde(default, deserialize_with = "number_or_text")]
    limit_time: Option<i64>,
    policy: QuotaAction,
}

/// Pulsar takes a number in quotes, and scripts rely on that.
fn number_or_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(text) => text.parse().map(Some).map_err(D::Error::custom),
        other => serde_json::from_value(other).map_err(D::Error::custom),
    }
}

impl From<QuotaBody> for BacklogQuota {
    fn from(QuotaBody { limit_size, limit, limit_time, policy }: QuotaBody) -> Self {
        Self { limit_size: limit_size.or(limit).unwrap_or(-1), limit_time: limit_time.unwrap_or(-1), policy }
    }
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("policies");
    let details = "A producer's repeats are left out, by its name and sequence ids.";
    PolicyRoutes { policy: &Policies::DEDUPLICATION, noun: "deduplication", details, default: false, check: any_value }
        .on_namespace(api, "deduplication", Post)
        .on_topic(api, "deduplicationEnabled", Post);
    let check = |retention: &Retention, others: &Policies| {
        check_together(&Policies { retention: Some(*retention), ..others.clone() })
    };
    let details = "What is acknowledged is kept until it is past either limit. Both 0 keep nothing.";
    PolicyRoutes { policy: &Policies::RETENTION, noun: "retention", details, default: Retention::default(), check }
        .on_namespace(api, "retention", Post)
        .on_topic(api, "retention", Post);
    TTL.on_namespace(api, "messageTTL", Post).on_topic(api, "messageTTL", Own);
    api.post(format!("{TOPIC}/messageTTL"), TenantAdmin, "Set a topic's message TTL", set_topic_ttl)
        .query::<u32>("messageTTL", TTL.details);
    let (policy, details) =
        (&Policies::SUBSCRIPTION_EXPIRY, "In minutes with no consumer, whatever its backlog. 0 for never.");
    PolicyRoutes { policy, noun: "subscription expiry", details, default: 0, check: not_negative }
        .on_namespace(api, "subscriptionExpirationTime", Post)
        .on_topic(api, "subscriptionExpirationTime", Post);
    let (policy, details) = (&Policies::INACTIVE_TOPICS, "A partition is emptied, and not deleted.");
    PolicyRoutes {
        policy,
        noun: "deletion when inactive",
        details,
        default: InactiveTopics::default(),
        check: any_value,
    }
    .on_namespace(api, "inactiveTopicPolicies", Post)
    .on_topic(api, "inactiveTopicPolicies", Post);
    let (policy, details) =
        (&Policies::COMPACTION_THRESHOLD, "The bytes that are published between compactions. 0 for none.");
    PolicyRoutes { policy, noun: "compaction threshold", details, default: 0, check: not_negative }
        .on_namespace(api, "compactionThreshold", Put)
        .on_topic(api, "compactionThreshold", Post);

    for (path, kind) in [(NAMESPACE, "namespace"), (TOPIC, "topic")] {
        let (quota, types) = (format!("{path}/backlogQuota"), "destination_storage (the default) or message_age.");
        api.get(format!("{quota}Map"), TenantAdmin, format!("Show a {kind}'s backlog quotas"), show_quotas)
            .query::<bool>("applied", APPLIED)
            .gives::<QuotaMap>();
        api.post(&quota, TenantAdmin, format!("Set a {kind}'s backlog quota"), set_quota)
            .query::<String>("backlogQuotaType", types)
            .takes::<QuotaBody>();
        api.delete(&quota, TenantAdmin, format!("Clear a {kind}'s backlog quota"), clear_quota)
            .query::<String>("backlogQuotaType", types);
    }
}

/// As in Pulsar, a backlog must fit within what retention keeps.
pub(super) fn check_together(policies: &Policies) -> ApiResult<()> {
    let retention @ Retention { minutes, mebibytes } = policies.retention.unwrap_or_default();
    if minutes.min(mebibytes) < -1 || (minutes == 0) != (mebibytes == 0) {
        return Err(ApiError::bad_request(
            "a retention's time and size must both be 0, or else each be above 0 or -1 for no limit",
        ));
    }
    let sizes = policies.backlog_bytes_max().zip(retention.bytes()).is_some_and(|((quota, _), kept)| quota >= kept);
    let times = policies.backlog_age_max().zip(retention.time()).is_some_and(|((quota, _), kept)| quota >= kept);
    if minutes != 0 && (sizes || times) {
        return Err(unfit("the retention must be larger than the backlog quota; raise the one, or lower the other"));
    }
    [policies.ttl_seconds, policies.subscription_minutes, policies.compaction_threshold]
        .iter()
        .flatten()
        .try_for_each(|value| not_negative(value, policies))
}

async fn set_topic_ttl(State(gateway): State<Gateway>, place: Place, query: Query) -> ApiResult<StatusCode> {
    let seconds = query.number("messageTTL", i32::MIN.into()..=i32::MAX.into())?;
    TTL.set(&gateway, &place, Some(seconds.ok_or_else(|| ApiError::bad_request("give the seconds as ?messageTTL="))?))
        .await
}

pub(super) fn quota_map(policies: &Policies) -> QuotaMap {
    QUOTAS.into_iter().filter_map(|quota| Some((quota.name.into(), (quota.read)(policies)?))).collect()
}

async fn show_quotas(State(gateway): State<Gateway>, place: Place, query: Query) -> ApiResult<Json<QuotaMap>> {
    let policies =
        if query.flag("applied")? { place.applied(&gateway).await? } else { place.all_own(&gateway).await? };
    Ok(Json(quota_map(&policies)))
}

fn quota_type(query: &Query) -> ApiResult<&'static Policy<BacklogQuota>> {
    query.choice("backlogQuotaType", &QUOTAS.map(|quota| (quota.name, quota)))
}

async fn set_quota(
    State(gateway): State<Gateway>,
    place: Place,
    query: Query,
    Body(body): Body<QuotaBody>,
) -> ApiResult<StatusCode> {
    let (policy, quota, mut together) = (quota_type(&query)?, Some(body.into()), place.applied(&gateway).await?);
    (together.size_quota, together.age_quota) =
        if policy.name == QUOTAS[0].name { (quota, None) } else { (None, quota) };
    check_together(&together)?;
    place.set(&gateway, policy, quota).await
}

async fn clear_quota(State(gateway): State<Gateway>, place: Place, query: Query) -> ApiResult<StatusCode> {
    place.set(&gateway, quota_type(&query)?, None).await
}
