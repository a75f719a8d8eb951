//! Pulsar's admin API, and our additions to it.

mod audit;
mod backlogs;
mod brokers;
mod bundles;
mod clusters;
mod components;
mod entries;
mod isolation;
mod lifetimes;
mod limits;
mod lookup;
mod messages;
mod metrics;
mod namespace_policies;
mod namespaces;
mod offload_policies;
mod owners;
mod partitions;
mod pauses;
mod permissions;
mod persistence;
mod place;
mod policy_routes;
mod produce;
mod properties;
mod quotas;
mod replication;
mod schema_policies;
mod schemas;
mod search;
mod settings;
mod stats;
mod storage_nodes;
mod subscriptions;
mod tenants;
mod tokens;
mod topics;
mod unknown;
mod upkeep;

use axum::{
    extract::{FromRequestParts, RawPathParams},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
pub(crate) use unknown::answer_unknown_route;

use crate::{
    api::Api,
    error::{ApiError, ApiResult},
};

const OWN_TENANT: &str = "/api/v1/tenants/{tenant}";
const NAMESPACE: &str = "/admin/v2/namespaces/{tenant}/{namespace}";
const TOPIC: &str = "/admin/v2/persistent/{tenant}/{namespace}/{topic}";
const SUBSCRIPTION: &str = "/admin/v2/persistent/{tenant}/{namespace}/{topic}/subscription/{subscription}";

/// What a write answers with.
const DONE: ApiResult<StatusCode> = Ok(StatusCode::NO_CONTENT);

pub(crate) fn add_routes(api: &mut Api) {
    clusters::add_routes(api);
    brokers::add_routes(api);
    settings::add_routes(api);
    metrics::add_routes(api);
    lookup::add_routes(api);
    owners::add_routes(api);
    storage_nodes::add_routes(api);
    tenants::add_routes(api);
    quotas::add_routes(api);
    tokens::add_routes(api);
    audit::add_routes(api);
    isolation::add_routes(api);
    namespaces::add_routes(api);
    properties::add_routes(api);
    bundles::add_routes(api);
    persistence::add_routes(api);
    lifetimes::add_routes(api);
    limits::add_routes(api);
    offload_policies::add_routes(api);
    schema_policies::add_routes(api);
    permissions::add_routes(api);
    topics::add_routes(api);
    search::add_routes(api);
    partitions::add_routes(api);
    pauses::add_routes(api);
    stats::add_routes(api);
    subscriptions::add_routes(api);
    backlogs::add_routes(api);
    upkeep::add_routes(api);
    messages::add_routes(api);
    produce::add_routes(api);
    schemas::add_routes(api);
    replication::add_routes(api);
    components::add_routes(api);
}

/// The last parameter of the path, where that is no name that the guard has checked.
pub(crate) struct Last(pub(crate) String);

impl<S: Send + Sync> FromRequestParts<S> for Last {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
        let parameters = RawPathParams::from_request_parts(parts, state).await.map_err(ApiError::bad_request)?;
        Ok(Self(parameters.iter().last().map(|(_, text)| text.to_owned()).unwrap_or_default()))
    }
}

/// A parameter of the path that is no name that the guard has checked.
fn parameter(parameters: &RawPathParams, name: &str) -> String {
    parameters.iter().find(|(key, _)| *key == name).map(|(_, text)| text.to_owned()).unwrap_or_default()
}

/// An unset policy has no body, since clients would take any for a value.
fn if_set<T: serde::Serialize>(value: Option<T>) -> Response {
    value.map_or(StatusCode::NO_CONTENT.into_response(), |value| axum::Json(value).into_response())
}

fn texts<T: ToString>(names: impl IntoIterator<Item = T>) -> axum::Json<Vec<String>> {
    axum::Json(names.into_iter().map(|name| name.to_string()).collect())
}

pub(crate) fn unexpected_reply() -> ApiError {
    ApiError::internal("the topic's owner answered another question")
}
