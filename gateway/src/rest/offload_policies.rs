//! The policies on when ledgers go to the tier. Where they go is the operator's choice alone.

use std::collections::BTreeMap;

use axum::{Json, extract::State, http::StatusCode, response::Response};
use geminga_auth::Need::TenantAdmin;
use geminga_protocol::{OFFLOAD_LAG_MILLIS, Policies, Policy};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    NAMESPACE, TOPIC, if_set,
    place::Place,
    policy_routes::{APPLIED, PolicyRoutes, Setter, any_value},
};
use crate::{
    Gateway,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query, quoted},
};

const SIZE_HELP: &str = "The bytes that a topic keeps out of the tier. Negative for no limit.";
const AGE_HELP: &str = "The seconds after its last message at which a ledger goes to the tier. Negative for never.";

#[derive(Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub(super) struct OffloadPolicies {
    #[serde(rename = "managedLedgerOffloadThresholdInBytes", skip_serializing_if = "Option::is_none")]
    bytes: Option<i64>,
    #[serde(rename = "managedLedgerOffloadThresholdInSeconds", skip_serializing_if = "Option::is_none")]
    seconds: Option<i64>,
    #[serde(rename = "managedLedgerOffloadDeletionLagInMillis", skip_serializing_if = "Option::is_none")]
    lag_millis: Option<i64>,
    #[serde(flatten, skip_serializing)]
    #[schema(ignore)]
    others: BTreeMap<String, Value>,
}

impl OffloadPolicies {
    /// Clients send the sizes of Pulsar's buffers and its folder of drivers unasked, and those mean nothing here.
    pub(super) fn checked(self) -> ApiResult<Policies> {
        let chooses = |(name, value): &(&String, &Value)| {
            *name != "offloadersDirectory"
                && value.as_str().is_some_and(|text| !text.is_empty() && !text.to_lowercase().starts_with("bookkeeper"))
        };
        if let Some((name, _)) = self.others.iter().find(chooses) {
            let field = quoted(name);
            return Err(ApiError::unbuilt(format_args!(
                "{field} in a policy; the owners' --tier names the store, and reads prefer storage nodes"
            )));
        }
        let Self { bytes, seconds, lag_millis, .. } = self;
        Ok(Policies {
            offload_threshold: bytes,
            offload_seconds: seconds,
            offload_lag_millis: lag_millis,
            ..Policies::default()
        })
    }

    pub(super) fn of(policies: &Policies) -> Option<Self> {
        let (bytes, seconds, lag_millis) =
            (policies.offload_threshold, policies.offload_seconds, policies.offload_lag_millis);
        Some(Self { bytes, seconds, lag_millis, others: BTreeMap::new() }).filter(|it| *it != Self::default())
    }
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("policies");
    add_threshold(api, "offloadThreshold", &Policies::OFFLOAD_THRESHOLD, "offload size", SIZE_HELP);
    add_threshold(api, "offloadThresholdInSeconds", &Policies::OFFLOAD_SECONDS, "offload age", AGE_HELP);
    let details =
        "How long a ledger stays on storage nodes once it is in the tier, in milliseconds. Negative for ever.";
    PolicyRoutes {
        policy: &Policies::OFFLOAD_LAG,
        noun: "offload lag",
        details,
        default: OFFLOAD_LAG_MILLIS,
        check: any_value,
    }
    .on_namespace(api, "offloadDeletionLagMs", Setter::Put);
    for (place, kind, removal) in
        [(NAMESPACE, "namespace", "removeOffloadPolicies"), (TOPIC, "topic", "offloadPolicies")]
    {
        let path = format!("{place}/offloadPolicies");
        api.get(&path, TenantAdmin, format!("Show a {kind}'s offload policies"), show)
            .details("204 if none is set.")
            .query::<bool>("applied", APPLIED)
            .may_be_unset()
            .gives::<OffloadPolicies>();
        api.post(&path, TenantAdmin, format!("Set a {kind}'s offload policies"), set)
            .details("It sets or clears all three. A driver, a bucket or an endpoint gets 501.")
            .takes::<OffloadPolicies>();
        api.delete(format!("{place}/{removal}"), TenantAdmin, format!("Clear a {kind}'s offload policies"), clear);
    }
}

fn add_threshold(api: &mut Api, suffix: &str, policy: &'static Policy<i64>, noun: &str, details: &'static str) {
    let show = move |State(gateway): State<Gateway>, place: Place| async move {
        ApiResult::Ok(Json(place.own(&gateway, policy).await?.unwrap_or(-1)))
    };
    let set = move |State(gateway): State<Gateway>, place: Place, Body(value): Body<i64>| async move {
        place.set(&gateway, policy, Some(value).filter(|it| *it >= 0)).await
    };
    let path = format!("{NAMESPACE}/{suffix}");
    api.get(&path, TenantAdmin, format!("Show a namespace's {noun}"), show).details("-1 if unset.").gives::<i64>();
    api.put(&path, TenantAdmin, format!("Set a namespace's {noun}"), set).details(details).takes::<i64>();
}

async fn show(State(gateway): State<Gateway>, place: Place, query: Query) -> ApiResult<Response> {
    let policies =
        if query.flag("applied")? { place.applied(&gateway).await? } else { place.all_own(&gateway).await? };
    Ok(if_set(OffloadPolicies::of(&policies)))
}

async fn set(State(gateway): State<Gateway>, place: Place, Body(body): Body<OffloadPolicies>) -> ApiResult<StatusCode> {
    let policies = body.checked()?;
    let all = [&Policies::OFFLOAD_THRESHOLD, &Policies::OFFLOAD_SECONDS, &Policies::OFFLOAD_LAG];
    gateway.catalogue.set_policies(place.scope(), all.map(|policy| (policy, (policy.read)(&policies)))).await?;
    place.announce(&gateway).await
}

async fn clear(state: State<Gateway>, place: Place) -> ApiResult<StatusCode> {
    set(state, place, Body(OffloadPolicies::default())).await
}
