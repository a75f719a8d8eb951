//! Writes a batch into a table in one transaction. Postgres can say later whether that has committed.

use std::time::Duration;

use async_trait::async_trait;
use geminga_components::PostgresSink;
use sqlx::{AssertSqlSafe, PgConnection, query, query_as, query_scalar, raw_sql};

use super::{
    connect,
    steps::{Shape, Step, Steps},
};
use crate::{
    connectors::within,
    effects::{Effects, Proof},
    error::{InstanceError, Result},
    processing::{Processor, Progress},
    queue::{Appetite, Held},
};

/// The classes of errors that a row causes: too many matches, bad data, a constraint, a size, and a trigger's own.
const FAULTS_OF_ROWS: [&str; 5] = ["21", "22", "23", "54", "P0"];

pub(crate) struct Table<'a> {
    spec: &'a PostgresSink,
    connection: PgConnection,
    timeout: Duration,
}

impl<'a> Table<'a> {
    pub(crate) async fn open(spec: &'a PostgresSink, timeout: Duration) -> Result<Self> {
        let mut table = Self { spec, connection: connect(&spec.database).await?, timeout };
        table.shape().await?;
        Ok(table)
    }

    /// Read for each batch, so that a new column can be used at once.
    async fn shape(&mut self) -> Result<Shape> {
        let sql = "SELECT attrelid::regclass::text, attname::text, attgenerated <> '', EXISTS (SELECT FROM pg_index \
                   WHERE indrelid = attrelid AND indisprimary AND attnum = ANY (indkey)) \
                   FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
        let PostgresSink { table, keys, .. } = self.spec;
        let rows: Vec<(String, String, bool, bool)> = query_as(sql).bind(table).fetch_all(&mut self.connection).await?;
        let unfit = |reason| InstanceError::Connector(reason);
        let name = rows.first().ok_or_else(|| unfit(format!("the database has no table {table}")))?.0.clone();
        let columns = |is_wanted: fn(&(_, _, bool, bool)) -> bool| {
            rows.iter().filter(move |row| is_wanted(row)).map(|row| row.1.clone())
        };
        let keys = if keys.is_empty() { columns(|row| row.3).collect() } else { keys.clone() };
        let shape =
            Shape { name, columns: columns(|row| !row.2).collect(), generated: columns(|row| row.2).collect(), keys };
        match shape.keys.iter().find(|key| !shape.columns.contains(*key)) {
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
        let (mut steps, mut progress) = (Steps::new(&shape), Progress::default());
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
