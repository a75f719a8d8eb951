//! The policies on what messages hold: which schemas a topic takes, and whether it needs encryption.

use axum::{
    Json,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use geminga_auth::Need::TenantAdmin;
use geminga_protocol::{AutoUpdateStrategy, CompatibilityStrategy, Policies, Policy};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use utoipa::ToSchema;

use super::{NAMESPACE, TOPIC, if_set, place::Place, policy_routes::APPLIED};
use crate::{
    Gateway,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query},
};

const UNDEFINED: &str = "UNDEFINED";

/// Go's admin client sends some as strings.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected true or false")]
enum Flag {
    Plain(bool),
    Quoted(QuotedFlag),
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum QuotedFlag {
    True,
    False,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum StrategyOrNone {
    Set(CompatibilityStrategy),
    Unset(Undefined),
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
enum Undefined {
    Undefined,
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("policies");
    let summaries = ["Show whether a namespace needs encryption", "Set whether a namespace needs encryption"];
    add_flag(api, format!("{NAMESPACE}/encryptionRequired"), &Policies::ENCRYPTION_REQUIRED, false, summaries);
    let summaries = ["Show whether clients may add schemas", "Set whether clients may add schemas"];
    add_flag(api, format!("{NAMESPACE}/isAllowAutoUpdateSchema"), &Policies::SCHEMA_AUTO_UPDATE, true, summaries);
    let summaries =
        ["Show whether a namespace's producers need a schema", "Set whether a namespace's producers need a schema"];
    add_flag(api, format!("{NAMESPACE}/schemaValidationEnforced"), &Policies::SCHEMA_REQUIRED, false, summaries);
    let summaries = ["Show whether a topic's producers need a schema", "Set whether a topic's producers need a schema"];
    add_flag(api, format!("{TOPIC}/schemaValidationEnforced"), &Policies::SCHEMA_REQUIRED, false, summaries);

    let set = async |State(gateway): State<Gateway>, place: Place, Body(name): Body<Value>| {
        place.set(&gateway, &Policies::SCHEMA_STRATEGY, strategy(name)?).await
    };
    let path = format!("{NAMESPACE}/schemaCompatibilityStrategy");
    api.get(&path, TenantAdmin, "Show a namespace's schema strategy", show_strategy).gives::<StrategyOrNone>();
    api.put(&path, TenantAdmin, "Set a namespace's schema strategy", set).takes::<StrategyOrNone>();
    let path = format!("{TOPIC}/schemaCompatibilityStrategy");
    api.get(&path, TenantAdmin, "Show a topic's schema strategy", show_strategy)
        .may_be_unset()
        .query::<bool>("applied", APPLIED)
        .gives::<CompatibilityStrategy>();
    api.put(&path, TenantAdmin, "Set a topic's schema strategy", set).takes::<CompatibilityStrategy>();
    api.delete(&path, TenantAdmin, "Clear a topic's schema strategy", clear_strategy);
    let path = format!("{NAMESPACE}/schemaAutoUpdateCompatibilityStrategy");
    let note = "Pulsar's older form. It holds where schemaCompatibilityStrategy is unset.";
    api.get(&path, TenantAdmin, "Show a namespace's older schema strategy", show_old_strategy)
        .may_be_unset()
        .details(note)
        .gives::<AutoUpdateStrategy>();
    api.put(&path, TenantAdmin, "Set a namespace's older schema strategy", set_old_strategy)
        .details(note)
        .takes::<AutoUpdateStrategy>();
}

fn add_flag(api: &mut Api, path: String, policy: &'static Policy<bool>, default: bool, summaries: [&'static str; 2]) {
    let show = move |State(gateway): State<Gateway>, place: Place, query: Query| async move {
        ApiResult::Ok(Json(place.shown(&gateway, &query, policy, default).await?.unwrap_or(default)))
    };
    let set = move |State(gateway): State<Gateway>, place: Place, Body(flag): Body<Flag>| async move {
        let is_on = match flag {
            Flag::Plain(is_on) => is_on,
            Flag::Quoted(word) => word == QuotedFlag::True,
        };
        place.set(&gateway, policy, Some(is_on)).await
    };
    let shown = api.get(&path, TenantAdmin, summaries[0], show).gives::<bool>();
    if path.starts_with(TOPIC) {
        shown.query::<bool>("applied", APPLIED);
    }
    api.post(&path, TenantAdmin, summaries[1], set).takes::<bool>();
}

/// Pulsar takes a misspelt name for none, and so clears the policy. We refuse it.
fn strategy<T: DeserializeOwned>(name: Value) -> ApiResult<Option<T>> {
    let name = if name == UNDEFINED || name == "" { Value::Null } else { name };
    serde_json::from_value(name)
        .map_err(|error| ApiError::bad_request(format!("the body names no strategy: {:.300}", error.to_string())))
}

async fn show_strategy(State(gateway): State<Gateway>, place: Place, query: Query) -> ApiResult<Response> {
    Ok(match (place.own(&gateway, &Policies::SCHEMA_STRATEGY).await?, &place.topic) {
        (_, Some(topic)) if query.flag("applied")? => Json(gateway.schema_rules(topic).strategy).into_response(),
        (own, None) => {
            Json(own.map_or(StrategyOrNone::Unset(Undefined::Undefined), StrategyOrNone::Set)).into_response()
        }
        (own, _) => if_set(own),
    })
}

async fn clear_strategy(State(gateway): State<Gateway>, place: Place) -> ApiResult<StatusCode> {
    place.set(&gateway, &Policies::SCHEMA_STRATEGY, None).await
}

async fn show_old_strategy(State(gateway): State<Gateway>, place: Place) -> ApiResult<Response> {
    place.own(&gateway, &Policies::SCHEMA_OLD_STRATEGY).await.map(if_set)
}

async fn set_old_strategy(
    State(gateway): State<Gateway>,
    place: Place,
    Body(name): Body<Value>,
) -> ApiResult<StatusCode> {
    place.set(&gateway, &Policies::SCHEMA_OLD_STRATEGY, strategy(name)?).await
}
