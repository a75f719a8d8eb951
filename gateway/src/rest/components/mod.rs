//! Pulsar's routes for functions, sources and sinks. They change the catalogue, and workers follow that.

mod deploy;
mod form;
mod state;
mod status;
mod subscriptions;
mod trigger;

use axum::{
    Extension, Json,
    extract::{FromRequestParts, RawPathParams, State},
    http::{StatusCode, request::Parts},
};
use geminga_auth::Need::{AnyRole, Manage};
use geminga_components::{ALL_CONNECTORS, Config, Spec};
use geminga_metadata::{Component, ComponentId, Order};
use geminga_protocol::{ComponentKind, ComponentName, NamespaceName, check_word};
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{DONE, parameter};
use crate::{
    Gateway,
    access::{Caller, Named},
    api::Api,
    audit::HIDDEN,
    error::{ApiError, ApiResult},
    extract::number,
};

#[derive(Serialize, ToSchema)]
struct ConnectorDefinition {
    name: &'static str,
    description: &'static str,
}

fn path_of(kind: ComponentKind) -> String {
    format!("/admin/v3/{}s/{{tenant}}/{{namespace}}/{{name}}", kind.name())
}

pub(super) fn add_routes(api: &mut Api) {
    for (kind, group) in ComponentKind::ALL.into_iter().zip(["functions", "sources", "sinks"]) {
        let (path, need, noun) = (path_of(kind), Manage(kind), kind.name());
        api.group(group);
        let list = move |State(gateway): State<Gateway>, Named(namespace): Named<NamespaceName>| async move {
            ApiResult::Ok(Json(gateway.catalogue.components(kind, &namespace).await?))
        };
        api.get(path.trim_end_matches("/{name}"), need, format!("List {group}"), list).gives::<Vec<String>>();
        api.get(&path, need, format!("Show a {noun}'s config"), show).gives::<Config>();
        deploy::add_routes(api, kind);
        api.delete(&path, need, format!("Delete a {noun}"), delete);
        status::add_routes(api, kind);
        for (order, verb) in [(Order::Start, "Start"), (Order::Stop, "Stop"), (Order::Restart, "Restart")] {
            let obey = move |Target { gateway, id, instance, .. }: Target| async move {
                gateway.catalogue.order_instances(id, instance, order).await?;
                DONE
            };
            let word = verb.to_lowercase();
            api.post(format!("{path}/{word}"), need, format!("{verb} a {noun}"), obey);
            api.post(format!("{path}/{{instance}}/{word}"), need, format!("{verb} an instance of a {noun}"), obey);
        }
        if kind == ComponentKind::Function {
            api.get(format!("{path}/download"), need, "Download a function's code", download).gives_raw("text/plain");
            trigger::add_routes(api);
            state::add_routes(api);
        } else {
            let built_in = move || async move {
                let own = ALL_CONNECTORS.into_iter().filter(|(of, ..)| *of == kind);
                Json(Vec::from_iter(own.map(|(_, name, description)| ConnectorDefinition { name, description })))
            };
            api.get(
                format!("/admin/v3/{group}/builtin{group}"),
                AnyRole,
                format!("List the types of {group}"),
                built_in,
            )
            .gives::<Vec<ConnectorDefinition>>();
        }
    }
}

/// The name in the path, which need not be taken.
struct InPath(ComponentName);

impl FromRequestParts<Gateway> for InPath {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Gateway) -> ApiResult<Self> {
        let Named(namespace) = Named::from_request_parts(parts, gateway).await?;
        let local =
            parameter(&RawPathParams::from_request_parts(parts, gateway).await.map_err(ApiError::bad_request)?, "name");
        let plural = parts.uri.path().split('/').nth(3).unwrap_or_default();
        let kind = ComponentKind::ALL.into_iter().find(|kind| plural.starts_with(kind.name()));
        let kind = kind.ok_or_else(|| ApiError::internal("the route is no component's"))?;
        check_word(kind.name(), &local).map_err(ApiError::bad_request)?;
        Ok(Self(ComponentName { kind, namespace, local }))
    }
}

/// The component in the path, which exists, and the instance if the path names one.
struct Target {
    gateway: Gateway,
    id: ComponentId,
    name: ComponentName,
    instance: Option<u32>,
}

impl FromRequestParts<Gateway> for Target {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Gateway) -> ApiResult<Self> {
        let InPath(name) = InPath::from_request_parts(parts, gateway).await?;
        let parameters = RawPathParams::from_request_parts(parts, gateway).await.map_err(ApiError::bad_request)?;
        let instance = parameters.iter().find(|(key, _)| *key == "instance");
        let instance = instance.map(|(key, text)| number(key, text, 0..=i32::MAX.into())).transpose()?;
        let id = gateway.catalogue.component_id(&name).await?;
        Ok(Self { gateway: gateway.clone(), id, name, instance: instance.map(|number| number as u32) })
    }
}

impl Target {
    async fn load(&self) -> ApiResult<Component> {
        Ok(self.gateway.catalogue.component(self.id).await?)
    }
}

fn spec_of(Component { name, definition, .. }: &Component) -> ApiResult<Spec> {
    Ok(Spec::read(name, &definition.config, &definition.secrets)?)
}

async fn show(target: Target) -> ApiResult<Json<Map<String, Value>>> {
    let (Component { definition, .. }, path) = (target.load().await?, target.name.path());
    let mut config = definition.config;
    config.extend(
        ["tenant", "namespace", "name"].into_iter().zip(path.split('/')).map(|(field, it)| (field.into(), it.into())),
    );
    config.entry("parallelism").or_insert(1.into());
    if !definition.secrets.is_empty() {
        config.insert("secrets".into(), definition.secrets.into_keys().map(|name| (name, HIDDEN)).collect());
    }
    Ok(Json(config))
}

async fn download(target: Target) -> ApiResult<String> {
    Ok(target.load().await?.definition.code)
}

async fn delete(target: Target, Extension(caller): Extension<Caller>) -> ApiResult<StatusCode> {
    let spec = spec_of(&target.load().await?)?;
    target.gateway.catalogue.delete_component(&target.name).await?;
    if let Some(intake) = spec.intake().filter(|intake| intake.cleans_up) {
        subscriptions::delete(&target.gateway, &caller, intake).await?;
    }
    DONE
}
