//! Writes a batch into a table in one transaction. Postgres can say later whether that has committed.

use std::time::Duration;

use async_trait::async_trait;
use geminga_components::PostgresSink;
use sqlx::{AssertSqlSafe, PgConnection, Row, query, query_scalar, raw_sql};

use super::{
    connect,
    steps::{Column, Shape, Step, Steps},
};
use crate::{
    connectors::within,
    effects::{Effects, Proof},
    error::{InstanceError, Result},
    processing::{Processor, Progress},
    queue::{Appetite, Held},
};

/// The classes of errors that a row causes: too many matches, bad data, a constraint, a new value for an
/// identity, a size, and a trigger's own.
const FAULTS_OF_ROWS: [&str; 6] = ["21", "22", "23", "428C9", "54", "P0"];

pub(crate) struct Table<'a> {
    spec: &'a PostgresSink,
    connection: PgConnection,
    /// See [`Self::secure_ids`].
    second: Option<PgConnection>,
    timeout: Duration,
}

impl<'a> Table<'a> {
    pub(crate) async fn open(spec: &'a PostgresSink, timeout: Duration) -> Result<Self> {
        let mut table = Self { spec, connection: connect(&spec.database).await?, second: None, timeout };
        table.shape().await?;
        Ok(table)
    }

    /// Read for each batch, so that a new column can be used at once.
    async fn shape(&mut self) -> Result<Shape> {
        let sql = "SELECT attrelid::regclass::text AS table, relname::text AS own_name, attname::text AS name, \
                   format_type(atttypid, atttypmod) AS type_name, attgenerated <> '' AS is_generated, \
                   attidentity = 'a' AS is_identity, EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid \
                   AND indisprimary AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])) AS is_key \
                   FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid \
                   WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
        let (PostgresSink { table, keys, .. }, unfit) = (self.spec, InstanceError::Connector);
        let mut shape = Shape { keys: keys.clone(), ..Shape::default() };
        for row in query(sql).bind(table).fetch_all(&mut self.connection).await? {
            (shape.name, shape.own_name) = (row.try_get("table")?, row.try_get("own_name")?);
            let (name, type_name): (String, _) = (row.try_get("name")?, row.try_get("type_name")?);
            let (is_generated, is_identity) = (row.try_get("is_generated")?, row.try_get("is_identity")?);
            shape.keys.extend((keys.is_empty() && row.try_get("is_key")?).then(|| name.clone()));
            shape.columns.insert(name, Column { type_name, is_generated, is_identity });
        }
        match shape.keys.iter().find(|key| shape.columns.get(*key).is_none_or(|column| column.is_generated)) {
            _ if shape.columns.is_empty() => Err(unfit(format!("the database has no table {table}"))),
            Some(unknown) => Err(unfit(format!("{table} has no column {unknown:?} that could be a key"))),
            None if shape.keys.is_empty() => {
                Err(unfit(format!("{table} has no primary key; name columns in configs.keys")))
            }
            None => Ok(shape),
        }
    }

    /// Leaves the transaction open, and answers with its id.
    async fn write(&mut self, shape: &Shape, steps: &[Step]) -> sqlx::Result<i64> {
        raw_sql("BEGIN").execute(&mut self.connection).await?;
        for step in steps {
            let rows = serde_json::to_string(&step.rows).map_err(|error| sqlx::Error::Encode(error.into()))?;
            for sql in step.statements(shape) {
                query(AssertSqlSafe(sql)).bind(&rows).execute(&mut self.connection).await?;
            }
        }
        raw_sql("SET CONSTRAINTS ALL IMMEDIATE").execute(&mut self.connection).await?;
        query_scalar("SELECT txid_current()").fetch_one(&mut self.connection).await
    }

    /// After a crash, Postgres gives out again the ids that its synced log does not reach, and another's commit would
    /// then pass for ours. A later transaction that writes nothing but a mark in the log prevents that.
    async fn secure_ids(&mut self) -> Result<()> {
        let second = match &mut self.second {
            Some(second) => second,
            none => none.insert(connect(&self.spec.database).await?),
        };
        Ok(query("SELECT pg_logical_emit_message(true, 'geminga', '')").execute(second).await.map(drop)?)
    }

    async fn end(&mut self, how: &'static str) -> Result<()> {
        Ok(within(self.timeout, raw_sql(how).execute(&mut self.connection)).await?.map(drop)?)
    }
}

#[async_trait]
impl Processor for Table<'_> {
    fn appetite(&self) -> Appetite {
        Appetite { messages: 1000, bytes: 1 << 20, linger: Duration::ZERO }
    }

    async fn process(&mut self, batch: &[Held], effects: &mut Effects<'_>) -> Result<Progress> {
        let shape = within(self.timeout, self.shape()).await??;
        let (mut steps, mut progress) = (Steps::new(&shape, self.spec.source_table.as_deref()), Progress::default());
        while progress.done < batch.len() && progress.failure.is_none() {
            progress.failure = steps.add(self.spec.format, &batch[progress.done].input.payload).err();
            progress.done += usize::from(progress.failure.is_none());
        }
        let written @ [_, ..] = &batch[..progress.done] else { return Ok(progress) };
        let transaction = match within(self.timeout, self.write(&shape, &steps.all)).await? {
            Err(sqlx::Error::Database(error))
                if error.code().is_some_and(|code| FAULTS_OF_ROWS.iter().any(|class| code.starts_with(class))) =>
            {
                return self.end("ROLLBACK").await.map(|()| Progress::blame(written, error.message()));
            }
            outcome => outcome?,
        };
        if effects.is_once() {
            within(self.timeout, self.secure_ids()).await??;
        }
        effects.announce(written, Proof { place: self.spec.database.place(), write: transaction.to_string() }).await?;
        self.end("COMMIT").await?;
        effects.finish(written).await.map(|()| progress)
    }

    async fn has_written(&mut self, Proof { place, write }: &Proof) -> Result<bool> {
        if *place != self.spec.database.place() {
            return Ok(false);
        }
        // After a restore the id may lie in the future, which txid_status refuses.
        let sql = "SELECT CASE WHEN $1::bigint < txid_current() THEN txid_status($1::bigint) END";
        let status: Option<String> =
            within(self.timeout, query_scalar(sql).bind(write).fetch_one(&mut self.connection)).await??;
        match status.as_deref() {
            Some("in progress") => Err(InstanceError::Connector("the last run's transaction is still open".into())),
            status => Ok(status == Some("committed")),
        }
    }
}
