//! Grants on namespaces, topics and subscriptions.

use std::collections::{BTreeMap, BTreeSet};

use axum::{
    Json,
    extract::{FromRequestParts, State},
    http::{StatusCode, request::Parts},
};
use geminga_auth::Need::TenantAdmin;
use geminga_metadata::Grants;
use geminga_protocol::{Action, SubscriptionName, check_label};

use super::{DONE, Last, NAMESPACE, TOPIC, place::Place};
use crate::{
    Gateway,
    access::Named,
    api::Api,
    error::{ApiError, ApiResult},
    extract::Body,
};

pub(super) fn add_routes(api: &mut Api) {
    api.group("permissions");
    let (namespace, topic) = (format!("{NAMESPACE}/permissions"), format!("{TOPIC}/permissions"));
    api.get(&namespace, TenantAdmin, "List grants on a namespace", list).gives::<Grants>();
    api.post(format!("{namespace}/{{role}}"), TenantAdmin, "Grant on a namespace", grant)
        .details("A role that starts or ends with `*` stands for all that match.")
        .takes::<Vec<Action>>();
    api.delete(format!("{namespace}/{{role}}"), TenantAdmin, "Revoke on a namespace", revoke);
    api.get(&topic, TenantAdmin, "List grants on a topic", list).details("Includes its namespace's.").gives::<Grants>();
    api.post(format!("{topic}/{{role}}"), TenantAdmin, "Grant on a topic", grant).takes::<Vec<Action>>();
    api.delete(format!("{topic}/{{role}}"), TenantAdmin, "Revoke on a topic", revoke);
    api.get(format!("{namespace}/subscription"), TenantAdmin, "List subscriptions' roles", list_kept)
        .gives::<BTreeMap<String, Vec<String>>>();
    api.post(format!("{namespace}/subscription/{{subscription}}"), TenantAdmin, "Keep a subscription for roles", keep)
        .details("The roles still need the consume permission.")
        .takes::<Vec<String>>();
    api.delete(
        format!("{namespace}/{{subscription}}/{{role}}"),
        TenantAdmin,
        "Take a role off a subscription",
        drop_role,
    )
    .details("A subscription with no role left is open to every consumer.");
    let path = format!("{namespace}/subscription/{{subscription}}");
    api.delete(path, TenantAdmin, "Take a role off the subscription named subscription", drop_role_of_namesake)
        .details("The route above, for the one name that it shares with another. The last segment is the role.");
}

pub(super) fn check_enforced(gateway: &Gateway) -> ApiResult<()> {
    let reason = "the broker has no token key, so no permission would be enforced; pass --token-secret-key";
    gateway.config.authenticates().then_some(()).ok_or_else(|| ApiError::new(StatusCode::NOT_IMPLEMENTED, reason))
}

/// Where a grant is to be changed, on a broker that would enforce it.
struct Enforced(Place);

impl FromRequestParts<Gateway> for Enforced {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Gateway) -> ApiResult<Self> {
        check_enforced(gateway)?;
        Place::from_request_parts(parts, gateway).await.map(Self)
    }
}

async fn list(State(gateway): State<Gateway>, place: Place) -> ApiResult<Json<Grants>> {
    Ok(Json(gateway.catalogue.grants(place.scope()).await?))
}

async fn grant(
    State(gateway): State<Gateway>,
    Enforced(place): Enforced,
    Last(role): Last,
    Body(actions): Body<BTreeSet<Action>>,
) -> ApiResult<StatusCode> {
    check_label("role", &role)?;
    gateway.catalogue.grant(place.scope(), &role, &actions).await?;
    DONE
}

async fn revoke(State(gateway): State<Gateway>, Enforced(place): Enforced, Last(role): Last) -> ApiResult<StatusCode> {
    check_label("role", &role)?;
    if !gateway.catalogue.revoke(place.scope(), &role).await? && place.topic.is_some() {
        let reason = format!("the role {role:?} has no grant on the topic itself");
        return Err(ApiError::new(StatusCode::PRECONDITION_FAILED, reason));
    }
    DONE
}

async fn list_kept(
    State(gateway): State<Gateway>,
    place: Place,
) -> ApiResult<Json<BTreeMap<String, BTreeSet<String>>>> {
    Ok(Json(gateway.catalogue.grants_in(&place.namespace).await?.subscriptions))
}

async fn keep(
    State(gateway): State<Gateway>,
    Enforced(place): Enforced,
    Named(subscription): Named<SubscriptionName>,
    Body(roles): Body<BTreeSet<String>>,
) -> ApiResult<StatusCode> {
    roles.iter().try_for_each(|role| check_label("role", role))?;
    gateway.catalogue.set_subscription_roles(&place.namespace, &subscription, &roles).await?;
    DONE
}

async fn drop_role(
    State(gateway): State<Gateway>,
    Enforced(place): Enforced,
    Named(subscription): Named<SubscriptionName>,
    Last(role): Last,
) -> ApiResult<StatusCode> {
    check_label("role", &role)?;
    gateway.catalogue.revoke_subscription_role(&place.namespace, &subscription, &role).await?;
    DONE
}

async fn drop_role_of_namesake(state: State<Gateway>, place: Enforced, role: Last) -> ApiResult<StatusCode> {
    drop_role(state, place, Named("subscription".parse()?), role).await
}
