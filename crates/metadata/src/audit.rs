//! The recent part of the audit log.

use geminga_protocol::{TenantName, Timestamp};
use serde::{Deserialize, Serialize};
use sqlx::{query, query_scalar};
use utoipa::ToSchema;

use crate::{
    Catalogue,
    batch::{BATCH_MAX, Statement, with_batch},
    catalogue::timed,
    error::Result,
};

/// Of each tenant's changes, and as many of its refusals, so that a flood of those pushes out no change.
const EVENTS_KEPT: i64 = 10_000;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditEvent {
    /// In milliseconds since 1970.
    pub time: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// Absent if the caller was not recognized, or the broker asks for no token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    pub address: String,
    /// A method and a path, or a command of the binary protocol.
    pub action: String,
    /// The start of the request's body.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// Why it was refused. Absent for a change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// Why a change may not have been made, or only in part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

impl AuditEvent {
    /// The events of one list are kept and dropped together.
    pub fn list(&self) -> (String, bool) {
        (self.tenant.clone().unwrap_or_default(), self.refusal.is_some())
    }
}

impl Catalogue {
    pub async fn add_audit_events(&self, events: &[AuditEvent]) -> Result<()> {
        let row = |(number, event)| Ok((number, event, serde_json::to_string(event)?));
        let rows: Vec<(i64, &AuditEvent, String)> = (0..).zip(events).map(row).collect::<Result<_>>()?;
        timed(async {
            let mut transaction = self.pool.begin().await?;
            let sql = "INSERT INTO audit SELECT its_tenant, refused, its_time, text \
                       FROM (SELECT DISTINCT * FROM batch) AS events ORDER BY number";
            for rows in rows.chunks(BATCH_MAX) {
                let batch = ("number, its_tenant, refused, its_time, text", rows);
                with_batch(&mut transaction, batch, sql, |insert: Statement<()>, (number, event, text)| {
                    let (tenant, is_refusal) = event.list();
                    let insert = insert.bind(*number).bind(tenant).bind(i64::from(is_refusal));
                    insert.bind(event.time.cast_signed()).bind(text.clone())
                })
                .await?;
            }
            Ok(transaction.commit().await?)
        })
        .await
    }

    pub async fn trim_audit_list(&self, (tenant, is_refusal): &(String, bool)) -> Result<()> {
        let sql = "DELETE FROM audit WHERE tenant = $1 AND is_refusal = $2 AND time < (SELECT time FROM audit \
                   WHERE tenant = $1 AND is_refusal = $2 ORDER BY time DESC LIMIT 1 OFFSET $3)";
        let delete = query(sql).bind(tenant.as_str()).bind(i64::from(*is_refusal)).bind(EVENTS_KEPT - 1);
        timed(async { Ok(delete.execute(&self.pool).await.map(drop)?) }).await
    }

    /// Newest first. Those of an earlier tenant of the same name are not a tenant's.
    pub async fn audit_events(
        &self,
        tenant: Option<&TenantName>,
        until: Timestamp,
        count: u32,
    ) -> Result<Vec<AuditEvent>> {
        let sql = match tenant {
            None => "SELECT event FROM audit WHERE time <= $1 ORDER BY time DESC LIMIT $2",
            Some(_) => {
                "SELECT event FROM audit WHERE tenant = $3 AND time <= $1 \
                 AND time >= (SELECT created FROM tenants WHERE name = $3) ORDER BY time DESC LIMIT $2"
            }
        };
        let select = query_scalar(sql).bind(i64::try_from(until.0).unwrap_or(i64::MAX)).bind(i64::from(count));
        let select = tenant.into_iter().fold(select, |select, tenant| select.bind(tenant.as_str()));
        let events: Vec<String> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        events.iter().map(|event| Ok(serde_json::from_str(event)?)).collect()
    }
}
