//! The broker's settings that change at run time. They hold for the whole cluster.

use axum::{
    Json,
    extract::{RawPathParams, State},
    http::StatusCode,
};
use geminga_auth::Need::Superuser;
use geminga_metadata::Role;
use geminga_protocol::{Policies, Properties, SETTINGS, Setting};

use super::{Last, limits::check_message_size, owners::await_owners, parameter, policy_routes::unfit, texts};
use crate::{Gateway, api::Api, error::ApiResult, extract::quoted};

const PATH: &str = "/admin/v2/brokers/configuration";

pub(super) fn add_routes(api: &mut Api) {
    api.group("brokers");
    let names = async || texts(SETTINGS.iter().map(|setting| setting.name));
    api.get(PATH, Superuser, "List the settings that can be changed", names).gives::<Vec<String>>();
    api.get(format!("{PATH}/values"), Superuser, "Show the settings that were changed", changed).gives::<Properties>();
    api.get(format!("{PATH}/runtime"), Superuser, "Show the settings in force", in_force).gives::<Properties>();
    api.post(format!("{PATH}/{{name}}/{{value}}"), Superuser, "Change a setting", set)
        .details("It holds wherever no namespace or topic has its own policy.")
        .status(StatusCode::OK);
    api.delete(format!("{PATH}/{{name}}"), Superuser, "Restore a setting's default", clear);
}

async fn changed(State(gateway): State<Gateway>) -> ApiResult<Json<Properties>> {
    Ok(Json(gateway.map().refresh().await?.settings.clone()))
}

async fn in_force(state: State<Gateway>) -> ApiResult<Json<Properties>> {
    let defaults = SETTINGS.iter().map(|setting| (setting.name.into(), setting.default.into()));
    let cluster = ("clusterName".into(), state.catalogue.cluster().into());
    Ok(Json(defaults.chain([cluster]).chain(changed(state).await?.0).collect()))
}

fn named(name: &str) -> ApiResult<&'static Setting> {
    let unknown = || unfit(format!("{} is no setting that can be changed; GET {PATH} lists them", quoted(name)));
    SETTINGS.iter().find(|setting| setting.name == name).ok_or_else(unknown)
}

async fn store(gateway: &Gateway, setting: &Setting, value: Option<&str>) -> ApiResult<StatusCode> {
    gateway.catalogue.set_setting(setting.name, value).await?;
    await_owners(gateway, Vec::from_iter(gateway.map().view().members_in(Role::Owner).map(|owner| owner.id))).await
}

async fn set(State(gateway): State<Gateway>, path: RawPathParams) -> ApiResult<()> {
    let (setting, value, mut policies) =
        (named(&parameter(&path, "name"))?, parameter(&path, "value"), Policies::default());
    let refusal = || unfit(format!("{} takes {}, not {}", setting.name, setting.takes, quoted(&value)));
    (setting.apply)(&mut policies, &value).ok_or_else(refusal)?;
    check_message_size(&gateway, policies.message_bytes_max)?;
    store(&gateway, setting, Some(&value)).await.map(drop)
}

async fn clear(State(gateway): State<Gateway>, Last(name): Last) -> ApiResult<StatusCode> {
    store(&gateway, named(&name)?, None).await
}
