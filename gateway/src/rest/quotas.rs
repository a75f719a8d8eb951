//! Tenants' quotas, and what they use.

use axum::{Json, extract::State, http::StatusCode};
use geminga_auth::Need::{Superuser, TenantAdmin};
use geminga_metadata::TenantUse;
use geminga_protocol::{TenantName, TenantQuota};
use serde::Serialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::{DONE, OWN_TENANT, tenants::record_of};
use crate::{
    Gateway,
    access::Named,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, quoted},
};

/// Over all gateways, under the names of the quotas.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Usage {
    publish_messages_per_second: f64,
    publish_bytes_per_second: f64,
    dispatch_bytes_per_second: f64,
    storage_bytes: u64,
    connections: u64,
    topics: u64,
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("tenants");
    let path = format!("{OWN_TENANT}/quota");
    api.get(&path, TenantAdmin, "Show a tenant's quota", show).gives::<TenantQuota>();
    api.put(&path, Superuser, "Set a tenant's quota", set)
        .details("It replaces the whole quota.")
        .takes::<TenantQuota>();
    api.delete(&path, Superuser, "Clear a tenant's quota", clear);
    api.get(format!("{OWN_TENANT}/usage"), TenantAdmin, "Show what a tenant uses", usage).gives::<Usage>();
}

async fn show(State(gateway): State<Gateway>, Named(tenant): Named<TenantName>) -> ApiResult<Json<TenantQuota>> {
    Ok(Json(record_of(&gateway, &tenant).await?.quota))
}

async fn set(
    State(gateway): State<Gateway>,
    Named(tenant): Named<TenantName>,
    Body(fields): Body<Map<String, Value>>,
) -> ApiResult<StatusCode> {
    for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        let alone = serde_json::from_value::<TenantQuota>(json!({name: value}));
        let reason = match alone {
            Err(_) => format!("{name} must be a whole number that is not negative"),
            Ok(alone) if alone == TenantQuota::default() => format!("there is no quota {}", quoted(name)),
            Ok(alone) if alone.rates().contains(&Some(0)) => {
                format!("{name} must be above 0; leave it out for no limit")
            }
            Ok(_) => continue,
        };
        return Err(ApiError::bad_request(reason));
    }
    store(&gateway, &tenant, serde_json::from_value(fields.into()).map_err(ApiError::bad_request)?).await
}

async fn clear(State(gateway): State<Gateway>, Named(tenant): Named<TenantName>) -> ApiResult<StatusCode> {
    store(&gateway, &tenant, TenantQuota::default()).await
}

/// It holds here from the answer on, and at other gateways a moment later.
async fn store(gateway: &Gateway, tenant: &TenantName, quota: TenantQuota) -> ApiResult<StatusCode> {
    gateway.catalogue.set_quota(tenant, quota).await?;
    gateway.map().refresh().await?;
    gateway.survey().await?;
    gateway.apply_quotas();
    DONE
}

async fn usage(State(gateway): State<Gateway>, Named(tenant): Named<TenantName>) -> ApiResult<Json<Usage>> {
    record_of(&gateway, &tenant).await?;
    let TenantUse { connections, rates: [messages, bytes, dispatched], .. } = gateway.use_by(&tenant);
    Ok(Json(Usage {
        publish_messages_per_second: messages,
        publish_bytes_per_second: bytes,
        dispatch_bytes_per_second: dispatched,
        connections,
        topics: gateway.catalogue.count_topics(&tenant).await?,
        storage_bytes: gateway.stored_bytes(vec![tenant]).await?.into_values().sum(),
    }))
}
