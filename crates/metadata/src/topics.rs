//! Topics and their partitions, as administrators and gateways see them.

use std::ops::Range;

use geminga_protocol::{NamespaceName, PARTITIONS_MAX, Policies, Properties, Timestamp, TopicName};
use sqlx::{AnyConnection, AnyPool, query, query_as};

use crate::{
    Catalogue, Claim, Scope, TopicLimits,
    batch::with_batch,
    catalogue::{new_id, timed},
    error::{
        CatalogueError::{ClaimLost, Exists, Invalid, NotEmpty, NotFound},
        Result, changed_or, on_foreign_key,
    },
    grants::access_change,
    schemas::DELETE_SCHEMAS,
    shared_settings::UNAPPLY_SETTINGS,
};

const PROPERTIES_BYTES_MAX: usize = 64 << 10;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TopicRecord {
    /// Zero for a plain topic and for a partition.
    pub partitions: u32,
    pub properties: Properties,
}

impl Catalogue {
    pub async fn topic(&self, name: &TopicName) -> Result<TopicRecord> {
        self.shared.lookups.submit(name.clone()).await
    }

    /// Plain topics and partitions, or else partitioned topics.
    pub async fn topics(&self, namespace: &NamespaceName, partitioned: bool) -> Result<Vec<TopicName>> {
        self.check_namespace(namespace).await?;
        let sql = match partitioned {
            true => "SELECT name FROM topics WHERE namespace = $1 AND partitions > 0",
            false => "SELECT name FROM topics WHERE namespace = $1 AND partitions = 0",
        };
        self.names(sql, Some(namespace.as_str())).await?.iter().map(|name| Ok(name.parse()?)).collect()
    }

    /// The partitions that exist, which during a change are not those that the count promises.
    pub async fn partitions(&self, parent: &TopicName) -> Result<Vec<TopicName>> {
        let names = self.names("SELECT name FROM topics WHERE parent = $1", Some(parent.as_str())).await?;
        names.iter().map(|name| Ok(name.parse()?)).collect()
    }

    /// A partitioned topic is created together with its partitions.
    pub async fn create_topic(&self, name: &TopicName, record: &TopicRecord, limits: TopicLimits) -> Result<()> {
        if name.as_partition().is_some() || (record.partitions > 0 && !name.can_be_partitioned()) {
            return Err(Invalid(format!(
                "{name} has the name of a partition, which only its partitioned topic creates"
            )));
        }
        check_count(record.partitions)?;
        let properties = encode_properties(&record.properties)?;
        let is_simple = record.partitions == 0 && limits.tenant.or(limits.namespace).is_none();
        if is_simple && self.shared.creations.submit((name.clone(), properties.clone())).await? {
            return Ok(());
        }
        timed(async {
            let mut transaction = self.pool.begin().await?;
            limits.take_turn(&mut transaction, name).await?;
            // One that is never used is inactive too.
            let sql = "INSERT INTO topics (name, id, namespace, partitions, properties, created, sweep_at) \
                       VALUES ($1, $2, $3, $4, $5, $6, (SELECT 1 FROM policies WHERE scope = $3 AND name = $7 AND $4 = 0)) \
                       ON CONFLICT (name) DO NOTHING";
            let namespace = name.namespace();
            let insert = query(sql).bind(name.as_str()).bind(new_id()).bind(namespace.as_str());
            let inserted = insert
                .bind(i64::from(record.partitions))
                .bind(properties)
                .bind(Timestamp::now().0.cast_signed())
                .bind(Policies::INACTIVE_TOPICS.name)
                .execute(&mut *transaction)
                .await;
            let no_namespace = NotFound(format!("namespace {namespace}"));
            changed_or(
                inserted.map_err(on_foreign_key(no_namespace))?.rows_affected(),
                Exists(format!("topic {name}")),
            )?;
            insert_partitions(&mut transaction, name, 0..record.partitions).await?;
            limits.check(&mut transaction, name).await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Creates whichever of the first `count` partitions are missing. No client uses one beyond the topic's count.
    pub async fn create_partitions(&self, parent: &TopicName, count: u32, limits: TopicLimits) -> Result<()> {
        check_count(count)?;
        timed(async {
            let mut transaction = self.pool.begin().await?;
            limits.take_turn(&mut transaction, parent).await?;
            insert_partitions(&mut transaction, parent, 0..count).await?;
            limits.check(&mut transaction, parent).await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Never lowers the count.
    pub async fn raise_partition_count(&self, parent: &TopicName, count: u32) -> Result<()> {
        let raise = query("UPDATE topics SET partitions = $2 WHERE name = $1 AND partitions BETWEEN 1 AND $2");
        let announce = query("UPDATE catalogue SET partitions_version = partitions_version + 1");
        self.reconfigure(vec![raise.bind(parent.as_str()).bind(i64::from(count)), announce]).await.map(drop)
    }

    /// Its partitions go first, each through its owner.
    pub async fn delete_partitioned_topic(&self, name: &TopicName) -> Result<()> {
        let delete = query("DELETE FROM topics WHERE name = $1 AND partitions > 0").bind(name.as_str());
        let in_use = NotEmpty(format!("{name} gained partitions while it was being deleted"));
        let [schemas, settings] = [DELETE_SCHEMAS, UNAPPLY_SETTINGS].map(|sql| query(sql).bind(name.as_str()));
        changed_or(
            self.change_access(&name.namespace().tenant(), vec![delete, schemas, settings], in_use).await?,
            NotFound(format!("partitioned topic {name}")),
        )
    }

    /// Deletes a plain topic or a partition, and leaves tombstones of its ledgers and objects. Only its owner may call
    /// this, with its claim unless it could not load the topic.
    pub async fn delete_topic(&self, name: &TopicName, claim: Option<Claim>) -> Result<()> {
        timed(async {
            let mut transaction = self.pool.begin().await?;
            // A topic made anew under the name must not inherit the policies and grants that processes have copies of.
            let sql = "UPDATE catalogue SET config_version = config_version + 1 \
                       WHERE EXISTS (SELECT 1 FROM policies WHERE scope = $1) \
                       OR EXISTS (SELECT 1 FROM topic_grants WHERE topic = $1)";
            if query(sql).bind(name.as_str()).execute(&mut *transaction).await?.rows_affected() > 0 {
                access_change(&name.namespace().tenant()).execute(&mut *transaction).await?;
            }
            let delete = query_as("DELETE FROM topics WHERE name = $1 AND partitions = 0 RETURNING id, epoch");
            let rows: Vec<(i64, i64)> = delete.bind(name.as_str()).fetch_all(&mut *transaction).await?;
            let (id, epoch) = *rows.first().ok_or(NotFound(format!("topic {name}")))?;
            if claim.is_some_and(|claim| (claim.topic_id, claim.epoch) != (id, epoch)) {
                transaction.rollback().await?;
                return Err(ClaimLost);
            }
            for bury in [
                "UPDATE ledgers SET status = 'deleted' WHERE topic_id = $1",
                "UPDATE objects SET delete_at = 0 WHERE topic_id = $1 AND delete_at IS NULL",
            ] {
                query(bury).bind(id).execute(&mut *transaction).await?;
            }
            for sql in [DELETE_SCHEMAS, UNAPPLY_SETTINGS] {
                query(sql).bind(name.as_str()).execute(&mut *transaction).await?;
            }
            Ok(transaction.commit().await?)
        })
        .await?;
        self.shared.config_changed.notify_one();
        self.shared.garbage_made.notify_one();
        Ok(())
    }

    pub async fn properties(&self, scope: Scope<'_>) -> Result<Properties> {
        Ok(serde_json::from_str(&self.stored_properties(scope).await?)?)
    }

    async fn stored_properties(&self, scope: Scope<'_>) -> Result<String> {
        let sql = scope.choose(
            "SELECT properties FROM namespaces WHERE name = $1",
            "SELECT properties FROM topics WHERE name = $1",
        );
        self.names(sql, Some(scope.name())).await?.pop().ok_or_else(|| scope.missing())
    }

    /// `edit` runs again if another change gets there first. Answers with the properties as they were.
    pub async fn edit_properties(&self, scope: Scope<'_>, edit: impl Fn(&mut Properties)) -> Result<Properties> {
        let sql = scope.choose(
            "UPDATE namespaces SET properties = $3 WHERE name = $1 AND properties = $2",
            "UPDATE topics SET properties = $3 WHERE name = $1 AND properties = $2",
        );
        timed(async {
            loop {
                let before = self.stored_properties(scope).await?;
                let mut properties = serde_json::from_str(&before)?;
                edit(&mut properties);
                if self.execute(sql, &[scope.name(), &before, &encode_properties(&properties)?]).await? > 0 {
                    return Ok(serde_json::from_str(&before)?);
                }
            }
        })
        .await
    }
}

pub(crate) async fn look_up_all(pool: AnyPool, names: Vec<TopicName>) -> Result<Vec<Result<TopicRecord>>> {
    let (sql, mut connection) = (
        "SELECT name, partitions, properties FROM topics WHERE name IN (SELECT wanted FROM batch)",
        pool.acquire().await?,
    );
    let rows: Vec<(String, i64, String)> =
        with_batch(&mut connection, ("wanted", &names), sql, |select, name| select.bind(name.to_string())).await?;
    let record = |name: &TopicName| {
        let (_, partitions, properties) =
            rows.iter().find(|row| row.0 == name.as_str()).ok_or_else(|| NotFound(format!("topic {name}")))?;
        Ok(TopicRecord { partitions: *partitions as u32, properties: serde_json::from_str(properties)? })
    };
    Ok(names.iter().map(record).collect())
}

/// Answers whether it has created each of some plain topics. Trying one alone tells why not.
pub(crate) async fn create_all(pool: AnyPool, topics: Vec<(TopicName, String)>) -> Result<Vec<Result<bool>>> {
    let rows = Vec::from_iter(topics.into_iter().map(|(name, properties)| (name, properties, new_id())));
    // In order, so that two of these cannot wait for each other.
    let sql = "INSERT INTO topics (name, id, namespace, partitions, properties, created, sweep_at) \
               SELECT topic, its_id, space, 0, its_properties, its_time, \
               (SELECT 1 FROM policies WHERE scope = space AND name = inactivity) FROM batch \
               WHERE space IN (SELECT name FROM namespaces) ORDER BY topic ON CONFLICT DO NOTHING RETURNING id";
    let (columns, now) =
        ("topic, its_id, space, its_properties, its_time, inactivity", Timestamp::now().0.cast_signed());
    let inserted = with_batch(&mut *pool.acquire().await?, (columns, &rows), sql, |insert, (name, properties, id)| {
        let insert = insert.bind(name.to_string()).bind(*id).bind(name.namespace().to_string());
        insert.bind(properties.clone()).bind(now).bind(Policies::INACTIVE_TOPICS.name)
    })
    .await;
    let created: Vec<(i64,)> = match inserted {
        Err(sqlx::Error::Database(error)) if error.is_foreign_key_violation() => Vec::new(),
        inserted => inserted?,
    };
    Ok(rows.iter().map(|(.., id)| Ok(created.contains(&(*id,)))).collect())
}

fn check_count(partitions: u32) -> Result<()> {
    if partitions > PARTITIONS_MAX {
        return Err(Invalid(format!("a topic has at most {PARTITIONS_MAX} partitions")));
    }
    Ok(())
}

fn encode_properties(properties: &Properties) -> Result<String> {
    let encoded = serde_json::to_string(properties)?;
    if encoded.len() > PROPERTIES_BYTES_MAX {
        return Err(Invalid(format!("properties may take at most {PROPERTIES_BYTES_MAX} bytes as JSON")));
    }
    Ok(encoded)
}

async fn insert_partitions(connection: &mut AnyConnection, parent: &TopicName, indexes: Range<u32>) -> Result<()> {
    let sql = "INSERT INTO topics (name, id, namespace, partitions, parent, properties, created) \
               VALUES ($1, $2, $3, 0, $4, '{}', $5) ON CONFLICT (name) DO NOTHING";
    let namespace = parent.namespace();
    for index in indexes {
        let insert = query(sql).bind(parent.partition(index).to_string()).bind(new_id());
        let inserted = insert
            .bind(namespace.as_str())
            .bind(parent.as_str())
            .bind(Timestamp::now().0.cast_signed())
            .execute(&mut *connection)
            .await;
        inserted.map_err(on_foreign_key(NotFound(format!("topic {parent}"))))?;
    }
    Ok(())
}
