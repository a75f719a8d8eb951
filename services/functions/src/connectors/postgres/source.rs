//! Publishes the changes of a publication, each once.
//!
//! It looks into the slot, publishes, commits a checkpoint, and only then moves the slot on. Changes are numbered on
//! from the checkpoint, so the topic knows those that come again after a crash of the worker. Those that come again
//! after a crash of Postgres, whose slot may go back, are from before the checkpoint.

use std::{collections::BTreeMap, time::Duration};

use futures_util::TryStreamExt;
use geminga_components::PostgresSource;
use geminga_protocol::TopicName;
use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, query, query_as, query_scalar};
use tokio::time::{Instant, sleep};

use super::{
    changes::{Change, lsn_text},
    connect,
    pgoutput::{self, Malformed, Message, Relation},
    quoted,
};
use crate::{
    connectors::within,
    effects::{decode, encode},
    error::{InstanceError, Result},
    instance::Session,
    outlet::{Outlet, Publication},
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How often the slot moves past a log that holds nothing for us.
const IDLE_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);
/// Postgres goes on to the end of a transaction.
const CHANGES_PER_LOOK: i32 = 10_000;
const PUBLISH_BYTES: usize = 1 << 20;
/// Making a slot waits for every open transaction, and a look decodes all of a large one before it answers.
const SILENCE_MAX: Duration = Duration::from_mins(30);

/// It is kept as the instance's intent, and never forgotten.
#[derive(Serialize, Deserialize)]
struct Checkpoint {
    /// The database and the slot.
    origin: String,
    publication: String,
    /// Every transaction that committed before this is published.
    lsn: u64,
    /// A new one whenever the numbers might not mean the same changes.
    producer: String,
    next_sequence: u64,
}

impl From<Malformed> for InstanceError {
    fn from(error: Malformed) -> Self {
        Self::Connector(error.to_string())
    }
}

async fn end_of_log(connection: &mut PgConnection) -> Result<u64> {
    let end: i64 = query_scalar("SELECT (pg_current_wal_flush_lsn() - '0/0')::bigint").fetch_one(connection).await?;
    Ok(end.cast_unsigned())
}

/// Makes the slot, unless there was one before.
async fn resume(connection: &mut PgConnection, spec: &PostgresSource, last: Option<Checkpoint>) -> Result<Checkpoint> {
    let PostgresSource { database, slot, publication } = spec;
    let (origin, unfit) = (format!("{} {slot}", database.place()), |reason| Err(InstanceError::Connector(reason)));
    let last = last.filter(|last| last.origin == origin);
    let find = query("SELECT 1 FROM pg_publication WHERE pubname = $1").bind(publication);
    if find.fetch_optional(&mut *connection).await?.is_none() {
        return unfit(format!("the database has no publication {publication:?}; make it with CREATE PUBLICATION"));
    }
    let sql = "SELECT (confirmed_flush_lsn - '0/0')::bigint FROM pg_replication_slots WHERE slot_name = $1";
    let confirmed = match query_scalar::<_, i64>(sql).bind(slot).fetch_optional(&mut *connection).await? {
        Some(confirmed) => confirmed,
        None if last.is_some() => {
            return unfit(format!("the slot {slot} is gone, so changes may be lost; to go on from now, name another"));
        }
        None => {
            let sql = "SELECT (lsn - '0/0')::bigint FROM pg_create_logical_replication_slot($1, 'pgoutput')";
            query_scalar(sql).bind(slot).fetch_one(&mut *connection).await?
        }
    };
    let (confirmed, end) = (confirmed.cast_unsigned(), end_of_log(connection).await?);
    // Otherwise someone else has moved the slot, or the database was restored.
    let last = last.filter(|last| (confirmed..=end).contains(&last.lsn));
    let lsn = last.as_ref().map_or(confirmed, |last| last.lsn);
    let producer = format!("source-{:016x}", rand::random::<u64>());
    let fresh = Checkpoint { origin, publication: publication.clone(), lsn, producer, next_sequence: 0 };
    Ok(last.filter(|last| last.publication == *publication).unwrap_or(fresh))
}

pub(crate) async fn capture(session: &Session, topic: &TopicName, spec: &PostgresSource) -> Result<()> {
    let Session { catalogue, run, endpoint, meter, stopping, .. } = session;
    let last = catalogue.open_intents(run).await?.first().map(|stored| decode(&stored.body)).transpose()?;
    let mut connection = within(Duration::from_secs(30), connect(&spec.database)).await??;
    let checkpoint = within(SILENCE_MAX, resume(&mut connection, spec, last)).await??;
    let outlet = Outlet::new(endpoint, Some(checkpoint.producer.clone()));
    let mut capture = Capture { session, topic, spec, outlet, checkpoint, unsent: Vec::new(), unsent_bytes: 0 };
    capture.save().await?;
    meter.started();
    let (mut seen, mut saved_at) = (0, Instant::now());
    while !stopping.is_cancelled() {
        let (end, sequence) =
            (within(SILENCE_MAX, end_of_log(&mut connection)).await??, capture.checkpoint.next_sequence);
        let is_due = saved_at.elapsed() > IDLE_CHECKPOINT_INTERVAL && end > capture.checkpoint.lsn;
        if end == seen && !is_due {
            stopping.run_until_cancelled(sleep(POLL_INTERVAL)).await;
            continue;
        }
        let (reached, has_more) = capture.look(&mut connection, end).await?;
        if is_due || has_more || capture.checkpoint.next_sequence > sequence {
            capture.checkpoint.lsn = reached;
            capture.save().await?;
            let advance = query("SELECT pg_replication_slot_advance($1, $2::pg_lsn)").bind(&spec.slot);
            within(SILENCE_MAX, advance.bind(lsn_text(reached)).execute(&mut connection)).await??;
            saved_at = Instant::now();
        }
        if !has_more {
            seen = end;
            stopping.run_until_cancelled(sleep(POLL_INTERVAL)).await;
        }
    }
    capture.outlet.close().await;
    Ok(())
}

struct Capture<'a> {
    session: &'a Session,
    topic: &'a TopicName,
    spec: &'a PostgresSource,
    outlet: Outlet,
    checkpoint: Checkpoint,
    unsent: Vec<Publication>,
    unsent_bytes: usize,
}

/// With REPLICA IDENTITY FULL, the slot calls every column a key.
async fn primary_keys(connection: &mut PgConnection) -> Result<BTreeMap<i64, Vec<String>>> {
    let sql = "SELECT indrelid::bigint, array_agg(attname::text) FROM pg_index JOIN pg_class ON pg_class.oid = indrelid \
               JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]) \
               WHERE indisprimary AND relreplident = 'f' GROUP BY indrelid";
    Ok(within(SILENCE_MAX, query_as(sql).fetch_all(connection)).await??.into_iter().collect())
}

impl Capture<'_> {
    async fn save(&self) -> Result<()> {
        let Session { catalogue, run, .. } = self.session;
        Ok(catalogue.commit_run(run, &BTreeMap::new(), Some(encode(&self.checkpoint)?)).await.map(drop)?)
    }

    /// Publishes some of what committed up to `end`. Answers with how far that is, and whether there is more.
    async fn look(&mut self, connection: &mut PgConnection, end: u64) -> Result<(u64, bool)> {
        let (keys, mut relations) = (primary_keys(connection).await?, BTreeMap::<u32, Relation>::new());
        let sql = "SELECT data FROM pg_logical_slot_peek_binary_changes($1, $2::pg_lsn, $3, \
                   'proto_version', '1', 'publication_names', $4)";
        let peek = query_scalar::<_, Vec<u8>>(sql).bind(&self.spec.slot).bind(lsn_text(end)).bind(CHANGES_PER_LOOK);
        let mut rows = peek.bind(quoted(&self.spec.publication)).fetch(connection);
        let (mut count, mut commit, mut reached) = (0, 0, 0);
        while let Some(row) = within(SILENCE_MAX, rows.try_next()).await?? {
            count = CHANGES_PER_LOOK.min(count + 1);
            let relation = |id: &u32| relations.get(id).ok_or(Malformed::Relation);
            match pgoutput::read(&row)? {
                Message::Begin(lsn) => commit = lsn,
                Message::Commit(lsn) => reached = lsn,
                Message::Relation(mut table) => {
                    if let Some(names) = keys.get(&table.id.into()) {
                        table.columns.iter_mut().for_each(|column| column.is_key &= names.contains(&column.name));
                    }
                    relations.insert(table.id, table);
                }
                _ if commit < self.checkpoint.lsn => {}
                Message::Row(change) => self.add(&Change::of_row(&change, relation(&change.relation)?, commit)?)?,
                Message::Truncate(ids) => {
                    ids.iter().try_for_each(|id| self.add(&Change::of_table("truncate", relation(id)?, commit)))?;
                }
                Message::Other => {}
            }
            if self.unsent_bytes >= PUBLISH_BYTES {
                self.publish().await?;
            }
        }
        self.publish().await?;
        let has_more = count == CHANGES_PER_LOOK;
        Ok((reached.max(self.checkpoint.lsn).max(if has_more { 0 } else { end }), has_more))
    }

    fn add(&mut self, change: &Change) -> Result<()> {
        let unwritable = |error: serde_json::Error| InstanceError::Connector(error.to_string());
        let (table, payload) =
            (format!("{}.{}", change.schema, change.table), serde_json::to_vec(change).map_err(unwritable)?);
        self.unsent_bytes += payload.len();
        self.unsent.push(Publication {
            key: Some(format!("{table}{}", serde_json::to_string(&change.key).map_err(unwritable)?)),
            properties: [("op".into(), change.op.clone()), ("table".into(), table)].into(),
            ..Publication::new(self.topic, payload.into())
        });
        Ok(())
    }

    async fn publish(&mut self) -> Result<()> {
        let (began, count) = (Instant::now(), self.unsent.len());
        if count > 0 {
            self.session.meter.received(count);
            self.outlet.publish(&self.unsent, self.checkpoint.next_sequence).await?;
            self.checkpoint.next_sequence += count as u64;
            self.session.meter.processed(count, began.elapsed());
            (self.unsent, self.unsent_bytes) = (Vec::new(), 0);
        }
        Ok(())
    }
}
