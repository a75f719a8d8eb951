//! Tenants' quotas, and what the catalogue knows of their use.

use std::time::Duration;

use geminga_protocol::{Limited, MemberId, TenantName, TenantQuota, Timestamp, TopicName};
use sqlx::{AnyConnection, query, query_scalar};

use crate::{Catalogue, catalogue::timed, error::Result};

/// A gateway that has not shown itself for this long is not counted.
const GATEWAY_LIFETIME: Duration = Duration::from_secs(6);
const TOPICS_OF_TENANT: &str = "SELECT count(*) FROM topics JOIN namespaces ON namespace = namespaces.name \
                                WHERE tenant = $1 AND partitions = 0";
const TOPICS_OF_NAMESPACE: &str = "SELECT count(*) FROM topics WHERE namespace = $1 AND partitions = 0";

/// How many plain topics and partitions there may be.
#[derive(Debug, Clone, Copy, Default)]
pub struct TopicLimits {
    pub tenant: Option<u64>,
    pub namespace: Option<u64>,
}

impl TopicLimits {
    /// Keeps others from adding topics to the tenant until the transaction ends.
    pub(crate) async fn take_turn(self, connection: &mut AnyConnection, topic: &TopicName) -> Result<()> {
        if self.tenant.or(self.namespace).is_some() {
            let lock = query("UPDATE tenants SET quota = quota WHERE name = $1");
            lock.bind(topic.namespace().tenant().as_str()).execute(connection).await?;
        }
        Ok(())
    }

    /// Call it once the topics are added.
    pub(crate) async fn check(self, connection: &mut AnyConnection, topic: &TopicName) -> Result<()> {
        let (namespace, tenant) = (topic.namespace(), topic.namespace().tenant());
        for (limit, sql, kind, place, name) in [
            (self.namespace, TOPICS_OF_NAMESPACE, "namespace", namespace.as_str(), "maxTopicsPerNamespace"),
            (self.tenant, TOPICS_OF_TENANT, "tenant", tenant.as_str(), "the quota topics"),
        ] {
            let Some(limit) = limit else { continue };
            let count: i64 = query_scalar(sql).bind(place).fetch_one(&mut *connection).await?;
            if count.cast_unsigned() > limit {
                return Err(Limited::Topics.reached(format_args!("{kind} {place}"), name, limit).into());
            }
        }
        Ok(())
    }
}

impl Catalogue {
    pub async fn set_quota(&self, name: &TenantName, quota: TenantQuota) -> Result<()> {
        self.edit_tenant(name, "UPDATE tenants SET quota = $2 WHERE name = $1", serde_json::to_string(&quota)?).await
    }

    async fn figure(&self, sql: &'static str, tenant: &TenantName) -> Result<i64> {
        timed(async { Ok(query_scalar(sql).bind(tenant.as_str()).fetch_one(&self.pool).await?) }).await
    }

    pub async fn count_topics(&self, tenant: &TenantName) -> Result<u64> {
        self.figure(TOPICS_OF_TENANT, tenant).await.map(i64::cast_unsigned)
    }

    /// Only owners know how much was written to open ledgers. What is trimmed from those counts here, as negative.
    pub async fn sealed_bytes(&self, tenant: &TenantName) -> Result<i64> {
        let sql = "SELECT CAST(coalesce(sum(bytes - trimmed_bytes), 0) AS BIGINT) \
                   FROM namespaces JOIN topics ON namespace = namespaces.name JOIN ledgers ON topic_id = topics.id \
                   WHERE tenant = $1 AND kind IN ('messages', 'compacted') AND status <> 'deleted'";
        self.figure(sql, tenant).await
    }

    /// Notes that this gateway is running, and answers with how many are.
    pub async fn count_gateways(&self, own: MemberId, now: Timestamp) -> Result<usize> {
        let show = query("INSERT INTO gateways VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET seen = $2");
        let forget = query("DELETE FROM gateways WHERE seen < $1").bind(now.before(GATEWAY_LIFETIME).0.cast_signed());
        timed(async {
            show.bind(own.0.cast_signed()).bind(now.0.cast_signed()).execute(&self.pool).await?;
            forget.execute(&self.pool).await?;
            let count: i64 = query_scalar("SELECT count(*) FROM gateways").fetch_one(&self.pool).await?;
            Ok(count as usize)
        })
        .await
    }
}
