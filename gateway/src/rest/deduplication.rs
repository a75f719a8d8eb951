//! The policy that leaves out a producer's repeats.

use axum::{extract::State, http::StatusCode, response::Response};
use geminga_auth::Need::TenantAdmin;
use geminga_protocol::Policies;

use super::{NAMESPACE, TOPIC, if_set, place::Place};
use crate::{
    Gateway,
    api::Api,
    error::ApiResult,
    extract::{Body, Query},
};

pub(super) fn add_routes(api: &mut Api) {
    let (namespace, topic) = (format!("{NAMESPACE}/deduplication"), format!("{TOPIC}/deduplicationEnabled"));
    api.group("policies");
    api.get(&namespace, TenantAdmin, "Show a namespace's deduplication", show).details("204 if unset.").gives::<bool>();
    api.post(&namespace, TenantAdmin, "Set a namespace's deduplication", set).takes::<bool>();
    api.delete(&namespace, TenantAdmin, "Clear a namespace's deduplication", clear);
    api.get(&topic, TenantAdmin, "Show a topic's deduplication", show)
        .query::<bool>("applied", "Fall back on its namespace's, and then on the default.")
        .gives::<bool>();
    api.post(&topic, TenantAdmin, "Set a topic's deduplication", set).takes::<bool>();
    api.delete(&topic, TenantAdmin, "Clear a topic's deduplication", clear);
}

async fn show(State(gateway): State<Gateway>, place: Place, query: Query) -> ApiResult<Response> {
    place.shown(&gateway, &query, &Policies::DEDUPLICATION, false).await.map(if_set)
}

async fn set(State(gateway): State<Gateway>, place: Place, Body(is_on): Body<Option<bool>>) -> ApiResult<StatusCode> {
    place.set(&gateway, &Policies::DEDUPLICATION, is_on).await
}

async fn clear(State(gateway): State<Gateway>, place: Place) -> ApiResult<StatusCode> {
    place.set(&gateway, &Policies::DEDUPLICATION, None).await
}
