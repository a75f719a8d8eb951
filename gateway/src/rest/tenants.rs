//! Tenants.

use std::collections::BTreeSet;

use axum::{Extension, Json, extract::State, http::StatusCode};
use geminga_auth::Need::{AnyRole, Superuser, TenantAdmin};
use geminga_metadata::{CatalogueError, TenantRecord};
use geminga_protocol::{SYSTEM_TENANT, TenantInfo, TenantName, check_label};

use super::{DONE, OWN_TENANT, namespaces, permissions::check_enforced, texts};
use crate::{
    AllowedOrigin, Gateway,
    access::{Caller, Named, Subject, decide},
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query, quoted},
};

const TENANT: &str = "/admin/v2/tenants/{tenant}";
const ORIGINS_MAX: usize = 100;

pub(super) fn add_routes(api: &mut Api) {
    api.group("tenants");
    api.get("/admin/v2/tenants", Superuser, "List tenants", list).gives::<Vec<String>>();
    api.get(TENANT, Superuser, "Show a tenant", show).gives::<TenantInfo>();
    api.put(TENANT, Superuser, "Create a tenant", create).takes::<TenantInfo>();
    api.post(TENANT, Superuser, "Replace a tenant's admins and clusters", update).takes::<TenantInfo>();
    api.delete(TENANT, Superuser, "Delete a tenant", delete)
        .query::<bool>("force", "Delete its namespaces and their topics too.");
    api.get("/api/v1/tenants", AnyRole, "List the caller's tenants", list_own)
        .details("Those of which it is an admin.")
        .gives::<Vec<String>>();
    let origins = format!("{OWN_TENANT}/origins");
    api.get(&origins, TenantAdmin, "List a tenant's origins", show_origins).gives::<Vec<String>>();
    api.put(&origins, TenantAdmin, "Set a tenant's origins", set_origins)
        .details("The only foreign web pages that may reach it, with a token. An empty list lets any.")
        .takes::<Vec<String>>();
}

pub(super) async fn record_of(gateway: &Gateway, tenant: &TenantName) -> ApiResult<TenantRecord> {
    let record = gateway.map().refresh().await?.tenants.get(tenant).cloned();
    Ok(record.ok_or_else(|| CatalogueError::NotFound(format!("tenant {tenant}")))?)
}

pub(super) async fn administered_by(gateway: &Gateway, caller: &Caller) -> Vec<TenantName> {
    let mut own = Vec::new();
    for tenant in gateway.map().view().tenants.keys().filter(|tenant| tenant.as_str() != SYSTEM_TENANT) {
        let subject = Subject { tenant: Some(tenant.clone()), ..Subject::default() };
        own.extend(decide(gateway, caller, TenantAdmin, &subject).await.ok().and(subject.tenant));
    }
    own
}

async fn list_own(
    State(gateway): State<Gateway>,
    Extension(caller): Extension<Caller>,
) -> ApiResult<Json<Vec<String>>> {
    gateway.map().refresh().await?;
    Ok(texts(administered_by(&gateway, &caller).await))
}

async fn show_origins(
    State(gateway): State<Gateway>,
    Named(tenant): Named<TenantName>,
) -> ApiResult<Json<Vec<String>>> {
    Ok(texts(record_of(&gateway, &tenant).await?.origins))
}

async fn set_origins(
    State(gateway): State<Gateway>,
    Named(tenant): Named<TenantName>,
    Body(given): Body<BTreeSet<String>>,
) -> ApiResult<StatusCode> {
    check_enforced(&gateway)?;
    if given.len() > ORIGINS_MAX {
        return Err(ApiError::bad_request(format!("a tenant has at most {ORIGINS_MAX} origins")));
    }
    let read = |text: &String| match text.parse() {
        Ok(AllowedOrigin(origin)) if origin == "*" => {
            Err(ApiError::bad_request("to let any page in, send an empty list"))
        }
        Ok(AllowedOrigin(origin)) => Ok(check_label("origin", &origin).map(|()| origin)?),
        Err(error) => Err(ApiError::bad_request(format!("{}: {error}", quoted(text)))),
    };
    gateway.catalogue.set_origins(&tenant, &given.iter().map(read).collect::<ApiResult<_>>()?).await?;
    DONE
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
    super::replication::check_allowed(&gateway, &tenant, &info).await?;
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
