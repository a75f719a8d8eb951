//! The handle on the catalogue, and what is true of it as a whole.

use std::{ops::Range, sync::Arc, time::Duration};

use geminga_protocol::{LedgerId, NodeId, TenantInfo};
use sqlx::{AnyPool, query, query_as, query_scalar};
use tokio::sync::{Mutex, Notify};

use crate::{
    Location,
    connect::connect,
    error::{CatalogueError, Result},
};

const OPERATION_TIMEOUT: Duration = Duration::from_secs(15);
const LEDGER_IDS_PER_FETCH: i64 = 32;

/// Cheap to clone.
#[derive(Clone)]
pub struct Catalogue {
    pub(crate) pool: AnyPool,
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    cluster: String,
    instance: u64,
    ledger_ids: Mutex<Range<u64>>,
    pub(crate) config_changed: Notify,
    pub(crate) garbage_made: Notify,
}

/// sqlx has no time-out of its own, so a hung database would hang its callers.
pub(crate) async fn timed<T>(operation: impl Future<Output = Result<T>>) -> Result<T> {
    let timed_out = |_| sqlx::Error::Io(std::io::ErrorKind::TimedOut.into());
    tokio::time::timeout(OPERATION_TIMEOUT, operation).await.map_err(timed_out)?
}

pub(crate) fn random_id() -> i64 {
    rand::random_range(1..i64::MAX)
}

impl Catalogue {
    /// A new catalogue gets the cluster, the tenant `public` and the namespace `public/default`.
    pub async fn open(location: &Location, cluster: &str) -> Result<Self> {
        let pool = connect(location).await?;
        let (stored_cluster, instance) = timed(seed(&pool, cluster)).await?;
        if stored_cluster != cluster {
            let reason = format!("the catalogue belongs to the cluster {stored_cluster:?}, not to {cluster:?}");
            return Err(CatalogueError::Invalid(reason));
        }
        let shared = Shared {
            cluster: stored_cluster,
            instance: instance.cast_unsigned(),
            ledger_ids: Mutex::new(0..0),
            config_changed: Notify::new(),
            garbage_made: Notify::new(),
        };
        Ok(Self { pool, shared: Arc::new(shared) })
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }

    pub fn cluster(&self) -> &str {
        &self.shared.cluster
    }

    /// Tells this catalogue from any other, and from itself made anew.
    pub fn instance(&self) -> u64 {
        self.shared.instance
    }

    /// Rises whenever a topic gains partitions.
    pub async fn config_version(&self) -> Result<i64> {
        timed(async { Ok(query_scalar("SELECT config_version FROM catalogue").fetch_one(&self.pool).await?) }).await
    }

    /// Returns when this process has raised the version. Only a hint: other processes' changes are found by polling.
    pub async fn config_hint(&self) {
        self.shared.config_changed.notified().await;
    }

    /// An id that was never given out, and is greater than `above`.
    pub async fn new_ledger_id(&self, above: LedgerId) -> Result<LedgerId> {
        let mut ids = self.shared.ledger_ids.lock().await;
        if ids.is_empty() || ids.start <= above.0 {
            let fetch = query_scalar("UPDATE catalogue SET next_ledger = next_ledger + $1 RETURNING next_ledger");
            // All rows, because SQLite commits only when the statement has run to its end.
            let ends: Vec<i64> =
                timed(async { Ok(fetch.bind(LEDGER_IDS_PER_FETCH).fetch_all(&self.pool).await?) }).await?;
            let end = *ends.first().ok_or(sqlx::Error::RowNotFound)?;
            *ids = (end - LEDGER_IDS_PER_FETCH).cast_unsigned()..end.cast_unsigned();
        }
        ids.next().filter(|&id| id > above.0).map(LedgerId).ok_or_else(gone_backwards)
    }

    /// Admits a standalone's one storage node, unless its disk and the catalogue do not belong together.
    pub async fn register_only_node(&self, node: NodeId, highest_ledger: Option<LedgerId>) -> Result<()> {
        timed(async {
            let next: i64 = query_scalar("SELECT next_ledger FROM catalogue").fetch_one(&self.pool).await?;
            if highest_ledger >= Some(LedgerId(next.cast_unsigned())) {
                return Err(gone_backwards());
            }
            let first = "INSERT INTO storage_nodes (id) SELECT $1 WHERE NOT EXISTS (SELECT 1 FROM storage_nodes)";
            query(first).bind(node.0.cast_signed()).execute(&self.pool).await?;
            let known: Vec<i64> = query_scalar("SELECT id FROM storage_nodes").fetch_all(&self.pool).await?;
            if known != [node.0.cast_signed()] {
                let reason = "the catalogue lists messages in another storage folder: this one was emptied or \
                              replaced, or another broker uses the same catalogue";
                return Err(CatalogueError::Invalid(reason.into()));
            }
            Ok(())
        })
        .await
    }
}

fn gone_backwards() -> CatalogueError {
    let reason = "the catalogue is older than the stored messages; restore both from the same backup";
    CatalogueError::Invalid(reason.into())
}

async fn seed(pool: &AnyPool, cluster: &str) -> Result<(String, i64)> {
    let read = || query_as("SELECT cluster, instance FROM catalogue");
    if let Some(found) = read().fetch_optional(pool).await? {
        return Ok(found);
    }
    let mut transaction = pool.begin().await?;
    let first = query("INSERT INTO catalogue VALUES (1, $1, $2, 0, 1) ON CONFLICT DO NOTHING");
    if first.bind(cluster).bind(random_id()).execute(&mut *transaction).await?.rows_affected() > 0 {
        let public = TenantInfo { allowed_clusters: [cluster.to_owned()].into(), ..TenantInfo::default() };
        query("INSERT INTO clusters VALUES ($1, '{}')").bind(cluster).execute(&mut *transaction).await?;
        let tenant = query("INSERT INTO tenants VALUES ('public', $1)").bind(serde_json::to_string(&public)?);
        tenant.execute(&mut *transaction).await?;
        query("INSERT INTO namespaces VALUES ('public/default', 'public')").execute(&mut *transaction).await?;
    }
    transaction.commit().await?;
    Ok(read().fetch_one(pool).await?)
}
