//! The properties of namespaces and topics. They mean nothing to the broker.

use axum::{
    Json,
    extract::{RawPathParams, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use geminga_auth::Need::{ProduceOrConsume, TenantAdmin};
use geminga_protocol::Properties;

use super::{DONE, Last, NAMESPACE, TOPIC, parameter, place::Place};
use crate::{
    Gateway,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query},
};

pub(super) fn add_routes(api: &mut Api) {
    api.group("namespaces");
    let (all, one) = (format!("{NAMESPACE}/properties"), format!("{NAMESPACE}/property/{{key}}"));
    api.get(&all, TenantAdmin, "Show a namespace's properties", show).gives::<Properties>();
    api.put(&all, TenantAdmin, "Add to a namespace's properties", add).takes::<Properties>();
    api.delete(&all, TenantAdmin, "Clear a namespace's properties", clear);
    api.get(&one, TenantAdmin, "Show a namespace's property", show_one).may_be_unset().gives_raw("text/plain");
    api.put(format!("{one}/{{value}}"), TenantAdmin, "Set a namespace's property", set_one);
    api.delete(&one, TenantAdmin, "Remove a namespace's property", take_one).may_be_unset().gives_raw("text/plain");

    api.group("topics");
    let all = format!("{TOPIC}/properties");
    api.get(&all, ProduceOrConsume, "Show a topic's properties", show).gives::<Properties>();
    api.put(&all, TenantAdmin, "Add to a topic's properties", add).takes::<Properties>();
    api.delete(&all, TenantAdmin, "Remove a topic's property", remove).query::<String>("key", "Its key.");
}

async fn edit(gateway: &Gateway, place: &Place, edit: impl Fn(&mut Properties)) -> ApiResult<StatusCode> {
    gateway.catalogue.edit_properties(place.scope(), edit).await?;
    DONE
}

fn as_text(value: Option<String>) -> Response {
    value.map_or(StatusCode::NO_CONTENT.into_response(), IntoResponse::into_response)
}

async fn show(State(gateway): State<Gateway>, place: Place) -> ApiResult<Json<Properties>> {
    Ok(Json(gateway.catalogue.properties(place.scope()).await?))
}

async fn add(State(gateway): State<Gateway>, place: Place, Body(added): Body<Properties>) -> ApiResult<StatusCode> {
    edit(&gateway, &place, |properties| properties.extend(added.clone())).await
}

async fn clear(State(gateway): State<Gateway>, place: Place) -> ApiResult<StatusCode> {
    edit(&gateway, &place, Properties::clear).await
}

async fn remove(State(gateway): State<Gateway>, place: Place, query: Query) -> ApiResult<StatusCode> {
    let key = query.text("key").ok_or_else(|| ApiError::bad_request("name the property to remove with ?key="))?;
    edit(&gateway, &place, |properties| drop(properties.remove(key))).await
}

async fn show_one(state: State<Gateway>, place: Place, Last(key): Last) -> ApiResult<Response> {
    Ok(as_text(show(state, place).await?.0.remove(&key)))
}

async fn set_one(state: State<Gateway>, place: Place, path: RawPathParams) -> ApiResult<StatusCode> {
    add(state, place, Body([(parameter(&path, "key"), parameter(&path, "value"))].into())).await
}

async fn take_one(State(gateway): State<Gateway>, place: Place, Last(key): Last) -> ApiResult<Response> {
    Ok(as_text(gateway.catalogue.edit_properties(place.scope(), |it| drop(it.remove(&key))).await?.remove(&key)))
}
