//! Declares the routes that show, set and clear one policy, on namespaces and on topics.

use axum::{extract::State, http::StatusCode};
use geminga_auth::Need::TenantAdmin;
use geminga_protocol::{Policies, Policy};
use serde::{Serialize, de::DeserializeOwned};
use utoipa::ToSchema;

use super::{NAMESPACE, TOPIC, if_set, place::Place};
use crate::{
    Gateway,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query},
};

pub(super) const APPLIED: &str = "Fall back on its namespace's, and then on the default.";

/// Clients expect a namespace to show the default of these.
const NEVER_UNSET: [&str; 3] =
    [Policies::TOPICS_MAX.name, Policies::SUBSCRIPTION_TYPES.name, Policies::SUBSCRIPTION_AUTH_MODE.name];

/// Is given the value, and the policies that apply where it is being set.
pub(super) type Check<T> = fn(&T, &Policies) -> ApiResult<()>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Setter {
    Post,
    Put,
    /// Declared by the caller.
    Own,
}

#[derive(Clone)]
pub(super) struct PolicyRoutes<T: 'static> {
    pub(super) policy: &'static Policy<T>,
    /// As in "Set a topic's ...".
    pub(super) noun: &'static str,
    pub(super) details: &'static str,
    pub(super) default: T,
    pub(super) check: Check<T>,
}

pub(super) fn unfit(reason: impl ToString) -> ApiError {
    ApiError::new(StatusCode::PRECONDITION_FAILED, reason)
}

pub(super) fn not_negative(value: &i64, _: &Policies) -> ApiResult<()> {
    if *value < 0 { Err(unfit(format!("the value must not be negative, and is {value}"))) } else { Ok(()) }
}

pub(super) fn any_value<T>(_: &T, _: &Policies) -> ApiResult<()> {
    Ok(())
}

impl<T: Clone + Send + Sync + Serialize + DeserializeOwned + ToSchema> PolicyRoutes<T> {
    pub(super) fn on_namespace(self, api: &mut Api, suffix: &str, setter: Setter) -> Self {
        self.add(api, format!("{NAMESPACE}/{suffix}"), "namespace", setter)
    }

    pub(super) fn on_topic(self, api: &mut Api, suffix: &str, setter: Setter) -> Self {
        self.add(api, format!("{TOPIC}/{suffix}"), "topic", setter)
    }

    pub(super) async fn set(&self, gateway: &Gateway, place: &Place, value: Option<T>) -> ApiResult<StatusCode> {
        if let Some(value) = &value {
            (self.check)(value, &place.applied(gateway).await?)?;
        }
        place.set(gateway, self.policy, value).await
    }

    fn add(self, api: &mut Api, path: String, kind: &str, setter: Setter) -> Self {
        let summary = |verb: &str| format!("{verb} a {kind}'s {}", self.noun);
        let (shown, setting, clearing) = (self.clone(), self.clone(), self.clone());
        let show = move |State(gateway): State<Gateway>, place: Place, query: Query| async move {
            let is_never_unset = place.topic.is_none() && NEVER_UNSET.contains(&shown.policy.name);
            let value = place.shown(&gateway, &query, shown.policy, shown.default.clone()).await?;
            ApiResult::Ok(if_set(value.or(is_never_unset.then_some(shown.default))))
        };
        let set = move |State(gateway): State<Gateway>, place: Place, Body(value): Body<Option<T>>| async move {
            setting.set(&gateway, &place, value).await
        };
        let clear = move |State(gateway): State<Gateway>, place: Place| async move {
            clearing.set(&gateway, &place, None).await
        };
        let shown = api.get(&path, TenantAdmin, summary("Show"), show).may_be_unset().gives::<T>();
        if path.starts_with(TOPIC) {
            shown.query::<bool>("applied", APPLIED);
        }
        match setter {
            Setter::Post => _ = api.post(&path, TenantAdmin, summary("Set"), set).details(self.details).takes::<T>(),
            Setter::Put => _ = api.put(&path, TenantAdmin, summary("Set"), set).details(self.details).takes::<T>(),
            Setter::Own => {}
        }
        api.delete(&path, TenantAdmin, summary("Clear"), clear);
        self
    }
}
