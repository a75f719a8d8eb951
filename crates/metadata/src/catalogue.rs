//! The handle on the catalogue, and what is true of it as a whole.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use geminga_protocol::{HashRange, LedgerId, TenantInfo, TopicName};
use sqlx::{Any, AnyPool, any::AnyArguments, query, query::Query, query_as, query_scalar};
use tokio::sync::{Mutex, Notify, watch};

use crate::{
    BUNDLES_AT_FIRST, ClaimedTopic, Location, TopicRecord,
    batch::Batcher,
    bundles::insert_bundle,
    claims::{Claimant, claim_all},
    commits::{Commit, commit_all},
    connect::connect,
    error::{CatalogueError, Result, on_foreign_key},
    ledgers::{Audited, finish_audits},
    topics::{create_all, look_up_all},
};

const OPERATION_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) type Statement = Query<'static, Any, AnyArguments>;

/// Cheap to clone.
#[derive(Clone)]
pub struct Catalogue {
    pub(crate) pool: AnyPool,
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    cluster: String,
    instance: u64,
    /// The highest id that this process knows to have been given out.
    pub(crate) highest_ledger: AtomicU64,
    ledger_ids: Batcher<(), LedgerId>,
    pub(crate) claims: Batcher<Claimant, ClaimedTopic>,
    pub(crate) commits: Batcher<Commit, ()>,
    pub(crate) lookups: Batcher<TopicName, TopicRecord>,
    pub(crate) creations: Batcher<(TopicName, String), bool>,
    pub(crate) audits: Batcher<Audited, ()>,
    pub(crate) config_changed: Notify,
    pub(crate) garbage_made: Notify,
    /// Of the last revision that was read.
    pub(crate) last_version: AtomicI64,
    /// Changes with each use of a catalogue that no other process has.
    pub(crate) uses: Option<Mutex<watch::Receiver<()>>>,
}

/// sqlx has no time-out of its own, so a hung database would hang its callers.
pub(crate) async fn timed<T>(operation: impl Future<Output = Result<T>>) -> Result<T> {
    let timed_out = |_| CatalogueError::Unavailable("it did not answer in time".into());
    tokio::time::timeout(OPERATION_TIMEOUT, operation).await.map_err(timed_out)?
}

/// A process counts on from a random start, so that its new rows lie together in an index.
pub(crate) fn new_id() -> i64 {
    static NEXT: LazyLock<AtomicI64> = LazyLock::new(|| rand::random_range(1..i64::MAX - (1 << 48)).into());
    NEXT.fetch_add(1, Relaxed)
}

impl Catalogue {
    /// A new catalogue gets the cluster, the tenant `public` and the namespace `public/default`.
    pub async fn open(location: &Location, cluster: &str) -> Result<Self> {
        let (used, uses) = watch::channel(());
        let pool = connect(location, used).await?;
        let (stored_cluster, instance) = timed(seed(&pool, cluster)).await?;
        if stored_cluster != cluster {
            let reason = format!("the catalogue belongs to the cluster {stored_cluster:?}, not to {cluster:?}");
            return Err(CatalogueError::Invalid(reason));
        }
        let shared = Shared {
            cluster: stored_cluster,
            instance: instance.cast_unsigned(),
            highest_ledger: AtomicU64::new(0),
            ledger_ids: Batcher::start(pool.clone(), take_ledger_ids),
            claims: Batcher::start(pool.clone(), claim_all),
            commits: Batcher::start(pool.clone(), commit_all),
            lookups: Batcher::start(pool.clone(), look_up_all),
            creations: Batcher::start(pool.clone(), create_all),
            audits: Batcher::start(pool.clone(), finish_audits),
            config_changed: Notify::new(),
            garbage_made: Notify::new(),
            last_version: AtomicI64::new(0),
            uses: matches!(location, Location::Sqlite(_)).then(|| uses.into()),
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

    pub async fn token_seed(&self) -> Result<String> {
        timed(async { Ok(query_scalar("SELECT token_seed FROM catalogue").fetch_one(&self.pool).await?) }).await
    }

    /// An id that was never given out, and is greater than `above`.
    pub async fn new_ledger_id(&self, above: LedgerId) -> Result<LedgerId> {
        let known = self.shared.highest_ledger.load(Relaxed).max(above.0);
        let id = self.shared.ledger_ids.submit(()).await?;
        if id.0 <= known {
            self.halt(&gone_backwards().to_string()).await?;
            return Err(gone_backwards());
        }
        self.shared.highest_ledger.fetch_max(id.0, Relaxed);
        Ok(id)
    }

    /// Changes what running processes must notice. Answers with how many rows that changed.
    pub(crate) async fn reconfigure(&self, statements: Vec<Statement>) -> Result<u64> {
        self.reconfigure_or(statements, CatalogueError::NotFound("what it is for".into())).await
    }

    /// Fails with `broken_key` if a foreign key forbids it. The version goes first, and so puts such changes in turn.
    pub(crate) async fn reconfigure_or(&self, statements: Vec<Statement>, broken_key: CatalogueError) -> Result<u64> {
        timed(async {
            let (mut transaction, mut rows) = (self.pool.begin().await?, 0);
            query("UPDATE catalogue SET config_version = config_version + 1").execute(&mut *transaction).await?;
            for statement in statements {
                let done = statement.execute(&mut *transaction).await;
                rows += done.map_err(on_foreign_key(broken_key.clone()))?.rows_affected();
            }
            if rows == 0 {
                return Ok(transaction.rollback().await.map(|()| 0)?);
            }
            transaction.commit().await?;
            self.shared.config_changed.notify_one();
            Ok(rows)
        })
        .await
    }

    /// What would let a fail-over of Postgres undo a commit, if it has standbys.
    pub async fn replication_risk(&self) -> Result<Option<&'static str>> {
        let sql = "SELECT count(*), current_setting('synchronous_standby_names') FROM pg_stat_replication";
        let (standbys, names): (i64, String) = timed(async { Ok(query_as(sql).fetch_one(&self.pool).await?) }).await?;
        Ok((standbys > 0 && names.is_empty()).then_some("its standbys are asynchronous"))
    }
}

/// Takes no more ids than are wanted now, so that the next one shows whether a disk is newer than the catalogue.
async fn take_ledger_ids(pool: AnyPool, wanted: Vec<()>) -> Result<Vec<Result<LedgerId>>> {
    let sql = "UPDATE ledger_ids SET next_ledger = next_ledger + $1 \
               WHERE (SELECT halted FROM catalogue) IS NULL RETURNING next_ledger";
    // All rows, because SQLite commits only when the statement has run to its end.
    let ends: Vec<i64> = query_scalar(sql).bind(wanted.len() as i64).fetch_all(&pool).await?;
    let end = ends.first().ok_or_else(gone_backwards)?.cast_unsigned();
    Ok((end - wanted.len() as u64..end).map(|id| Ok(LedgerId(id))).collect())
}

pub(crate) fn gone_backwards() -> CatalogueError {
    let reason = "the catalogue is older than the stored messages; restore both from the same backup";
    CatalogueError::Invalid(reason.into())
}

async fn seed(pool: &AnyPool, cluster: &str) -> Result<(String, i64)> {
    let read = || query_as("SELECT cluster, instance FROM catalogue");
    if let Some(found) = read().fetch_optional(pool).await? {
        return Ok(found);
    }
    let mut transaction = pool.begin().await?;
    let first = query("INSERT INTO catalogue VALUES (1, $1, $2, 0, 0, NULL, $3) ON CONFLICT DO NOTHING");
    let token_seed = format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>());
    if first.bind(cluster).bind(new_id()).bind(token_seed).execute(&mut *transaction).await?.rows_affected() > 0 {
        let public = TenantInfo { allowed_clusters: [cluster.to_owned()].into(), ..TenantInfo::default() };
        query("INSERT INTO clusters VALUES ($1, '{}')").bind(cluster).execute(&mut *transaction).await?;
        let tenant =
            query("INSERT INTO tenants (name, info) VALUES ('public', $1)").bind(serde_json::to_string(&public)?);
        tenant.execute(&mut *transaction).await?;
        query("INSERT INTO namespaces (name, id, tenant) VALUES ('public/default', $1, 'public')")
            .bind(new_id())
            .execute(&mut *transaction)
            .await?;
        query("INSERT INTO ledger_ids VALUES (1)").execute(&mut *transaction).await?;
        for range in HashRange::equal_parts(BUNDLES_AT_FIRST) {
            insert_bundle("public/default", range).execute(&mut *transaction).await?;
        }
    }
    transaction.commit().await?;
    Ok(read().fetch_one(pool).await?)
}
