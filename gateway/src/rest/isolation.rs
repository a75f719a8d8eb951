//! Keeps owners and storage nodes for certain namespaces, and namespaces apart from each other.

use std::collections::BTreeMap;

use axum::{
    Json,
    extract::{RawPathParams, Request, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use geminga_auth::Need::{Superuser, TenantAdmin};
use geminga_cluster::{Isolation, View};
use geminga_metadata::{Member, Role};
use geminga_protocol::{Affinity, IsolationPolicy, Policies, check_label, check_word};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    NAMESPACE, if_set,
    owners::{await_owners, check_cluster},
    parameter,
    place::Place,
    policy_routes::unfit,
};
use crate::{
    Gateway,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, quoted, read_body},
};

const POLICIES: &str = "/admin/v2/clusters/{cluster}/namespaceIsolationPolicies";
const GROUP_BYTES_MAX: usize = 1024;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct BrokerIsolation {
    broker_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy_name: Option<String>,
    is_primary: bool,
    namespace_regex: Vec<String>,
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("isolation");
    let one = format!("{POLICIES}/{{policy}}");
    api.get(POLICIES, Superuser, "List isolation policies", list).gives::<BTreeMap<String, IsolationPolicy>>();
    api.get(&one, Superuser, "Show an isolation policy", show).gives::<IsolationPolicy>();
    api.post(&one, Superuser, "Set an isolation policy", set)
        .details("Bundles move at once.")
        .takes::<IsolationPolicy>();
    api.delete(&one, Superuser, "Delete an isolation policy", delete);
    api.get(format!("{POLICIES}/brokers"), Superuser, "List brokers' isolation", list_brokers)
        .gives::<Vec<BrokerIsolation>>();
    api.get(format!("{POLICIES}/brokers/{{broker}}"), Superuser, "Show a broker's isolation", show_broker)
        .gives::<BrokerIsolation>();

    let path = format!("{NAMESPACE}/persistence/bookieAffinity");
    api.get(&path, Superuser, "Show a namespace's storage groups", show_affinity).may_be_unset().gives::<Affinity>();
    api.post(&path, Superuser, "Set a namespace's storage groups", set_affinity)
        .details("It holds for new ledgers, and topics leave their open ones within seconds.")
        .takes::<Affinity>();
    let clear =
        async |State(gateway): State<Gateway>, place: Place| place.set(&gateway, &Policies::AFFINITY, None).await;
    api.delete(&path, Superuser, "Clear a namespace's storage groups", clear);

    let path = format!("{NAMESPACE}/antiAffinity");
    api.get(&path, TenantAdmin, "Show a namespace's anti-affinity group", show_rivalry)
        .may_be_unset()
        .gives_raw("text/plain");
    api.post(&path, TenantAdmin, "Set a namespace's anti-affinity group", set_rivalry)
        .details(
            "A tenant's namespaces of one group go to different owners where they can, as bundles are next placed.",
        )
        .takes::<String>();
    let clear =
        async |State(gateway): State<Gateway>, place: Place| place.set(&gateway, &Policies::ANTI_AFFINITY, None).await;
    api.delete(&path, TenantAdmin, "Clear a namespace's anti-affinity group", clear);
}

async fn view_of(gateway: &Gateway, path: &RawPathParams) -> ApiResult<std::sync::Arc<View>> {
    check_cluster(gateway, &parameter(path, "cluster"))?;
    Ok(gateway.map().refresh().await?)
}

fn missing(name: &str) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, format!("there is no isolation policy {}", quoted(name)))
}

async fn list(
    State(gateway): State<Gateway>,
    path: RawPathParams,
) -> ApiResult<Json<BTreeMap<String, IsolationPolicy>>> {
    Ok(Json(
        view_of(&gateway, &path).await?.isolation.iter().map(|(name, it)| (name.clone(), it.policy.clone())).collect(),
    ))
}

async fn show(State(gateway): State<Gateway>, path: RawPathParams) -> ApiResult<Json<IsolationPolicy>> {
    let (view, name) = (view_of(&gateway, &path).await?, parameter(&path, "policy"));
    Ok(Json(view.isolation.get(&name).ok_or_else(|| missing(&name))?.policy.clone()))
}

async fn store(gateway: &Gateway, path: &RawPathParams, policy: Option<&IsolationPolicy>) -> ApiResult<StatusCode> {
    let name = parameter(path, "policy");
    check_cluster(gateway, &parameter(path, "cluster"))?;
    check_label("policy", &name)?;
    if !gateway.catalogue.set_isolation(&name, policy).await? {
        return Err(missing(&name));
    }
    gateway.map().refresh().await?;
    let moved = gateway.router.owners().assigner().isolate().await?;
    await_owners(gateway, Vec::from_iter(moved.iter().filter_map(|bundle| bundle.owner))).await
}

async fn set(
    State(gateway): State<Gateway>,
    path: RawPathParams,
    Body(policy): Body<IsolationPolicy>,
) -> ApiResult<StatusCode> {
    if policy.auto_failover_policy.parameters.get("usage_threshold").is_some_and(|percent| percent != "100") {
        return Err(ApiError::unbuilt(
            "a usage_threshold below 100; secondary owners help only while primary ones are missing",
        ));
    }
    store(&gateway, &path, Some(&Isolation::new(policy).map_err(ApiError::bad_request)?.policy)).await
}

async fn delete(State(gateway): State<Gateway>, path: RawPathParams) -> ApiResult<StatusCode> {
    store(&gateway, &path, None).await
}

fn isolation_of(view: &View, owner: &Member) -> BrokerIsolation {
    let own = Vec::from_iter(view.isolation.iter().filter(|(_, it)| it.has_primary(owner) || it.has_secondary(owner)));
    BrokerIsolation {
        broker_name: owner.address.clone(),
        policy_name: own.first().map(|(name, _)| (*name).clone()),
        is_primary: own.iter().any(|(_, it)| it.has_primary(owner)),
        namespace_regex: own.iter().flat_map(|(_, it)| it.policy.namespaces.clone()).collect(),
    }
}

async fn list_brokers(State(gateway): State<Gateway>, path: RawPathParams) -> ApiResult<Json<Vec<BrokerIsolation>>> {
    let view = view_of(&gateway, &path).await?;
    Ok(Json(view.members_in(Role::Owner).map(|owner| isolation_of(&view, owner)).collect()))
}

async fn show_broker(state: State<Gateway>, path: RawPathParams) -> ApiResult<Json<BrokerIsolation>> {
    let address = parameter(&path, "broker");
    let found = list_brokers(state, path).await?.0.into_iter().find(|broker| broker.broker_name == address);
    found.map(Json).ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("no owner is at {}", quoted(&address))))
}

async fn show_affinity(State(gateway): State<Gateway>, place: Place) -> ApiResult<Response> {
    place.own(&gateway, &Policies::AFFINITY).await.map(if_set)
}

async fn set_affinity(
    State(gateway): State<Gateway>,
    place: Place,
    Body(affinity): Body<Affinity>,
) -> ApiResult<StatusCode> {
    for groups in [&affinity.primary, &affinity.secondary].into_iter().filter(|groups| !groups.is_empty()) {
        check_label("group", groups)?;
        groups.split(',').try_for_each(|group| check_word("group", group.trim()))?;
    }
    place.set(&gateway, &Policies::AFFINITY, Some(affinity).filter(|it| !it.is_default())).await
}

async fn show_rivalry(State(gateway): State<Gateway>, place: Place) -> ApiResult<Response> {
    let group = place.own(&gateway, &Policies::ANTI_AFFINITY).await?;
    Ok(group.map_or(StatusCode::NO_CONTENT.into_response(), IntoResponse::into_response))
}

/// Some clients send the name as JSON, and others bare.
async fn set_rivalry(State(gateway): State<Gateway>, place: Place, request: Request) -> ApiResult<StatusCode> {
    let (body, _) = read_body(request, GROUP_BYTES_MAX).await?;
    let group = serde_json::from_slice(&body).or_else(|_| String::from_utf8(body)).map_err(unfit)?;
    check_label("group", &group)?;
    place.set(&gateway, &Policies::ANTI_AFFINITY, Some(group)).await
}
