//! Tenants.

use axum::{Json, extract::State, http::StatusCode};
use geminga_auth::Need::Superuser;
use geminga_protocol::{TenantInfo, TenantName, check_label};

use super::{DONE, brokers::SYSTEM_TENANT, namespaces, texts};
use crate::{
    Gateway,
    access::Named,
    api::Api,
    error::ApiResult,
    extract::{Body, Query},
};

const TENANT: &str = "/admin/v2/tenants/{tenant}";

pub(super) fn add_routes(api: &mut Api) {
    api.group("tenants");
    api.get("/admin/v2/tenants", Superuser, "List tenants", list).gives::<Vec<String>>();
    api.get(TENANT, Superuser, "Show a tenant", show).gives::<TenantInfo>();
    api.put(TENANT, Superuser, "Create a tenant", create).takes::<TenantInfo>();
    api.post(TENANT, Superuser, "Replace a tenant's admins and clusters", update).takes::<TenantInfo>();
    api.delete(TENANT, Superuser, "Delete a tenant", delete)
        .query::<bool>("force", "Delete its namespaces and their topics too.");
}

async fn list(State(gateway): State<Gateway>) -> ApiResult<Json<Vec<String>>> {
    Ok(texts(gateway.catalogue.tenants().await?.into_iter().filter(|tenant| tenant != SYSTEM_TENANT)))
}

async fn show(State(gateway): State<Gateway>, Named(tenant): Named<TenantName>) -> ApiResult<Json<TenantInfo>> {
    Ok(Json(gateway.catalogue.tenant(&tenant).await?))
}

fn checked(info: TenantInfo) -> ApiResult<TenantInfo> {
    info.admin_roles.iter().try_for_each(|role| check_label("role", role))?;
    Ok(info)
}

async fn create(
    State(gateway): State<Gateway>,
    Named(tenant): Named<TenantName>,
    Body(info): Body<Option<TenantInfo>>,
) -> ApiResult<StatusCode> {
    gateway.catalogue.create_tenant(&tenant, &checked(info.unwrap_or_default())?).await?;
    DONE
}

async fn update(
    State(gateway): State<Gateway>,
    Named(tenant): Named<TenantName>,
    Body(info): Body<TenantInfo>,
) -> ApiResult<StatusCode> {
    gateway.catalogue.update_tenant(&tenant, &checked(info)?).await?;
    DONE
}

async fn delete(
    State(gateway): State<Gateway>,
    Named(tenant): Named<TenantName>,
    query: Query,
) -> ApiResult<StatusCode> {
    if query.flag("force")? {
        for namespace in gateway.catalogue.namespaces(&tenant).await? {
            namespaces::delete_with_topics(&gateway, &namespace).await?;
        }
    }
    gateway.catalogue.delete_tenant(&tenant).await?;
    DONE
}
