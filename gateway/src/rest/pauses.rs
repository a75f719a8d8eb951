//! The switch that stops writes or reads on a topic, a partition or an owner.

use axum::{Json, extract::State, http::StatusCode};
use geminga_auth::Need::{Superuser, TenantAdmin};
use geminga_metadata::Role;
use geminga_protocol::{MemberId, Pause, Policies};

use super::{Last, owners::await_owners, place::Place};
use crate::{
    Gateway,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, quoted},
    plain,
};

const OWNER: &str = "/api/v1/owners/{owner}/pause";
const EVERYTHING: Pause = Pause { writes: true, reads: true };

pub(super) fn add_routes(api: &mut Api) {
    let topic = format!("{}/pause", plain::TOPIC);
    api.group("topics");
    api.get(&topic, TenantAdmin, "Show what is paused on a topic", show)
        .details("It includes what is paused on its partitioned topic and on its owner.")
        .gives::<Pause>();
    api.put(&topic, TenantAdmin, "Pause a topic", pause)
        .details("Or one partition. With no body, both writes and reads stop.")
        .may_take::<Pause>();
    api.delete(&topic, TenantAdmin, "Resume a topic", resume);
    api.group("brokers");
    api.get(OWNER, Superuser, "Show what is paused on an owner", show_owner).gives::<Pause>();
    api.put(OWNER, Superuser, "Pause an owner", pause_owner)
        .details("Name it by its id or its address. It holds for the topics that the owner has at any moment.")
        .may_take::<Pause>();
    api.delete(OWNER, Superuser, "Resume an owner", resume_owner);
}

async fn show(State(gateway): State<Gateway>, place: Place) -> ApiResult<Json<Pause>> {
    let view = gateway.map().refresh().await?;
    Ok(Json(place.topic.map(|topic| view.pause_of(&topic)).unwrap_or_default()))
}

async fn pause(
    State(gateway): State<Gateway>,
    place: Place,
    Body(pause): Body<Option<Pause>>,
) -> ApiResult<StatusCode> {
    place.set(&gateway, &Policies::PAUSE, pause.or(Some(EVERYTHING))).await
}

async fn resume(State(gateway): State<Gateway>, place: Place) -> ApiResult<StatusCode> {
    place.set(&gateway, &Policies::PAUSE, None).await
}

async fn find_owner(gateway: &Gateway, name: &str) -> ApiResult<MemberId> {
    let view = gateway.map().refresh().await?;
    let owner = view.members_in(Role::Owner).find(|owner| owner.id.to_string() == name || owner.address == name);
    let unknown = || ApiError::new(StatusCode::NOT_FOUND, format!("there is no owner {}", quoted(name)));
    owner.map(|owner| owner.id).ok_or_else(unknown)
}

async fn show_owner(State(gateway): State<Gateway>, Last(name): Last) -> ApiResult<Json<Pause>> {
    let (owner, view) = (find_owner(&gateway, &name).await?, gateway.map().view());
    Ok(Json(view.policies_set_on(&owner.to_string()).and_then(|it| it.pause).unwrap_or_default()))
}

async fn pause_owner(
    State(gateway): State<Gateway>,
    Last(name): Last,
    Body(pause): Body<Option<Pause>>,
) -> ApiResult<StatusCode> {
    switch_owner(&gateway, &name, pause.or(Some(EVERYTHING))).await
}

async fn resume_owner(State(gateway): State<Gateway>, Last(name): Last) -> ApiResult<StatusCode> {
    switch_owner(&gateway, &name, None).await
}

async fn switch_owner(gateway: &Gateway, name: &str, pause: Option<Pause>) -> ApiResult<StatusCode> {
    let owner = find_owner(gateway, name).await?;
    gateway.catalogue.set_owner_policy(owner, &Policies::PAUSE, pause).await?;
    await_owners(gateway, [owner]).await
}
