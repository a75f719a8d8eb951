//! The versions of each topic's schema.

use geminga_protocol::{Schema, SchemaType, SchemaVersion, Timestamp, TopicName};
use sqlx::{query, query_as};

use crate::{
    Catalogue,
    catalogue::timed,
    error::{
        CatalogueError::{NotFound, Unreadable},
        Result, on_foreign_key,
    },
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SchemaRecord {
    pub version: SchemaVersion,
    pub schema: Schema,
    pub created: Timestamp,
}

#[derive(Debug, Clone, Default)]
pub struct SchemaHistory {
    /// Oldest first.
    pub records: Vec<SchemaRecord>,
    next: i64,
}

impl SchemaHistory {
    pub fn next_version(&self) -> SchemaVersion {
        SchemaVersion(self.next)
    }
}

type Row = (i64, Option<i64>, Vec<u8>, String, i64);

impl Catalogue {
    pub async fn schemas(&self, topic: &TopicName) -> Result<SchemaHistory> {
        let sql =
            "SELECT version, kind, definition, properties, created FROM schemas WHERE topic = $1 ORDER BY version";
        let rows: Vec<Row> =
            timed(async { Ok(query_as(sql).bind(topic.as_str()).fetch_all(&self.pool).await?) }).await?;
        let mut history = SchemaHistory::default();
        for (version, kind, definition, properties, created) in rows {
            history.next = version + 1;
            let Some(number) = kind else {
                history.records.clear();
                continue;
            };
            let kind =
                SchemaType::from_number(number).ok_or_else(|| Unreadable(format!("a schema of type {number}")))?;
            let schema = Schema { kind, definition, properties: serde_json::from_str(&properties)? };
            history.records.push(SchemaRecord {
                version: SchemaVersion(version),
                schema,
                created: Timestamp(created.cast_unsigned()),
            });
        }
        Ok(history)
    }

    /// Adds a schema or, given none, deletes those so far. Answers false if another change took the version first.
    pub async fn add_schema(&self, topic: &TopicName, version: SchemaVersion, schema: Option<&Schema>) -> Result<bool> {
        let sql = "INSERT INTO schemas (topic, namespace, version, kind, definition, properties, created) \
                   VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (topic, version) DO NOTHING";
        let (namespace, properties) = (topic.namespace(), serde_json::to_string(&schema.map(|it| &it.properties))?);
        let insert = query(sql).bind(topic.as_str()).bind(namespace.as_str()).bind(version.0);
        let insert = insert
            .bind(schema.map(|it| it.kind as i64))
            .bind(schema.map(|it| it.definition.clone()).unwrap_or_default());
        let insert = insert.bind(properties).bind(Timestamp::now().0.cast_signed());
        let no_namespace = on_foreign_key(NotFound(format!("namespace {namespace}")));
        timed(async {
            let is_added = insert.execute(&self.pool).await.map_err(no_namespace)?.rows_affected() > 0;
            if is_added && schema.is_none() {
                let clear = query("DELETE FROM schemas WHERE topic = $1 AND version < $2");
                clear.bind(topic.as_str()).bind(version.0).execute(&self.pool).await?;
            }
            Ok(is_added)
        })
        .await
    }

    /// Leaves no trace of them, so that versions count from zero again.
    pub async fn purge_schemas(&self, topic: &TopicName) -> Result<()> {
        timed(async { Ok(self.execute(DELETE_SCHEMAS, &[topic.as_str()]).await.map(drop)?) }).await
    }
}

pub(crate) const DELETE_SCHEMAS: &str = "DELETE FROM schemas WHERE topic = $1";
