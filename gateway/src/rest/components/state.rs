//! Reads and sets a key of a function's state.

use axum::{Json, http::StatusCode};
use geminga_auth::Need::Manage;
use geminga_protocol::{ComponentKind::Function, StateValue, check_label};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{DONE, Target, form::Form, path_of};
use crate::{
    api::Api,
    error::{ApiError, ApiResult},
    extract::quoted,
    rest::Last,
};

const TEXT_BYTES_MAX: usize = 1 << 20;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct FunctionState {
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    string_value: Option<String>,
    /// Its counter.
    #[serde(skip_serializing_if = "Option::is_none")]
    number_value: Option<i64>,
    /// Refused, since state is text.
    #[serde(skip_serializing_if = "Option::is_none")]
    byte_value: Option<String>,
}

/// Only describes the body.
#[derive(ToSchema)]
#[expect(dead_code)]
struct NewState {
    state: FunctionState,
}

pub(super) fn add_routes(api: &mut Api) {
    let path = format!("{}/state/{{key}}", path_of(Function));
    api.get(&path, Manage(Function), "Show a key of a function's state", show).gives::<FunctionState>();
    api.post(&path, Manage(Function), "Set a key of a function's state", set)
        .details("It replaces both the text and the counter. With neither, it deletes the key.")
        .takes_form::<NewState>();
}

async fn show(Target { gateway, id, .. }: Target, Last(key): Last) -> ApiResult<Json<FunctionState>> {
    check_label("key", &key).map_err(ApiError::bad_request)?;
    match gateway.catalogue.function_state(id, &key).await? {
        StateValue { text: None, counter: None } => {
            Err(ApiError::new(StatusCode::NOT_FOUND, format!("the function has no key {}", quoted(&key))))
        }
        value => Ok(Json(FunctionState {
            key: Some(key),
            string_value: value.text,
            number_value: value.counter,
            byte_value: None,
        })),
    }
}

async fn set(Target { gateway, id, .. }: Target, Last(key): Last, mut form: Form) -> ApiResult<StatusCode> {
    check_label("key", &key).map_err(ApiError::bad_request)?;
    let given: FunctionState = form.json("state")?.ok_or_else(|| ApiError::bad_request("the part state is missing"))?;
    form.finish()?;
    if given.byte_value.is_some() || given.string_value.as_ref().is_some_and(|text| text.len() > TEXT_BYTES_MAX) {
        return Err(ApiError::bad_request(format!(
            "state is a stringValue of up to {TEXT_BYTES_MAX} bytes, or a numberValue"
        )));
    }
    if given.key.is_some_and(|own| own != key) {
        return Err(ApiError::bad_request("the key differs from that in the path"));
    }
    gateway
        .catalogue
        .set_function_state(id, &key, StateValue { text: given.string_value, counter: given.number_value })
        .await?;
    DONE
}
