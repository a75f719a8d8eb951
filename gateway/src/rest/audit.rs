//! Shows the audit log.

use axum::{Extension, Json, extract::State};
use geminga_auth::Need::{Superuser, TenantAdmin};
use geminga_metadata::AuditEvent;
use geminga_protocol::{TenantName, Timestamp};

use super::{OWN_TENANT, tenants::record_of};
use crate::{Gateway, access::Named, api::Api, error::ApiResult, extract::Query};

const COUNT: i64 = 100;
const COUNT_MAX: i64 = 1000;

pub(super) fn add_routes(api: &mut Api) {
    api.group("audit");
    for (path, need, summary) in [
        ("/api/v1/audit".to_owned(), Superuser, "Show the audit log"),
        (format!("{OWN_TENANT}/audit"), TenantAdmin, "Show a tenant's audit log"),
    ] {
        api.get(path, need, summary, show)
            .details("Admin changes and refusals, newest first.")
            .query::<u32>("limit", "100 by default, and at most 1000.")
            .query::<String>("until", "The latest time to show, in ISO 8601 or milliseconds since 1970.")
            .gives::<Vec<AuditEvent>>();
    }
}

async fn show(
    State(gateway): State<Gateway>,
    tenant: Option<Extension<Named<TenantName>>>,
    query: Query,
) -> ApiResult<Json<Vec<AuditEvent>>> {
    query.refuse_all_but(&["limit", "until"])?;
    let (count, until) = (query.number("limit", 1..=COUNT_MAX)?.unwrap_or(COUNT), query.time("until")?);
    let tenant = tenant.map(|Extension(Named(tenant))| tenant);
    if let Some(tenant) = &tenant {
        record_of(&gateway, tenant).await?;
    }
    gateway.audit.settle().await;
    Ok(Json(gateway.catalogue.audit_events(tenant.as_ref(), until.unwrap_or(Timestamp(u64::MAX)), count as u32).await?))
}
