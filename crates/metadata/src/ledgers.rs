//! A topic's ledger list, as its owner and the collector see it.

use geminga_protocol::{LedgerId, LedgerSize, Placement, Timestamp, TopicName};
use sqlx::{AnyConnection, query, query_as, query_scalar};

use crate::{
    Catalogue,
    catalogue::timed,
    error::{
        CatalogueError::{ClaimLost, NotFound, Unreadable},
        Result,
    },
};

const PAGE_ROWS: i64 = 256;

/// The right to change a topic's ledgers, until another owner claims the topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Claim {
    topic_id: i64,
    epoch: i64,
    version: i64,
}

#[derive(Debug)]
pub struct ClaimedTopic {
    pub claim: Claim,
    /// The offset after the last entry of the last ledger that was sealed, even if that has been deleted.
    pub end_offset: u64,
    pub snapshot: Option<Vec<u8>>,
    /// Oldest first.
    pub ledgers: Vec<LedgerRecord>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LedgerKind {
    Messages,
    State,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LedgerRecord {
    pub id: LedgerId,
    pub kind: LedgerKind,
    pub placement: Placement,
    pub seal: Option<Seal>,
    pub trim: Trim,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Seal {
    /// How many entries the topic's earlier ledgers have held.
    pub first_offset: u64,
    pub size: LedgerSize,
}

/// The deleted start of a ledger.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Trim {
    pub entries: u64,
    pub bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TopicEdit {
    Open(LedgerId, LedgerKind, Placement),
    /// Ledgers of messages are sealed in order.
    Seal(LedgerId, Seal),
    Trim(LedgerId, Trim),
    Delete(LedgerId),
    Snapshot(Option<Vec<u8>>),
    SweepAt(Option<Timestamp>),
}

/// Bytes that the catalogue has given up and storage nodes may still hold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Garbage {
    pub ledger: LedgerId,
    pub placement: Placement,
    /// `None` for the whole ledger.
    pub before_entry: Option<u64>,
}

type ClaimRow = (i64, i64, i64, i64, Option<Vec<u8>>);
type LedgerRow = (i64, String, String, String, i64, i64, i64, i64, i64, i64);

impl Catalogue {
    /// Ends every earlier claim. The topic is due for a sweep until its owner says otherwise, in case the owner dies.
    pub async fn claim_topic(&self, name: &TopicName) -> Result<ClaimedTopic> {
        timed(async {
            let sql = "UPDATE topics SET epoch = epoch + 1, version = version + 1, sweep_at = 0 \
                       WHERE name = $1 AND partitions = 0 RETURNING id, epoch, version, end_offset, snapshot";
            let mut rows: Vec<ClaimRow> = query_as(sql).bind(name.as_str()).fetch_all(&self.pool).await?;
            let (topic_id, epoch, version, end_offset, snapshot) =
                rows.pop().ok_or(NotFound(format!("topic {name}")))?;
            let sql = "SELECT id, kind, status, placement, first_offset, entries, bytes, last_time, trimmed_to, \
                       trimmed_bytes FROM ledgers WHERE topic_id = $1 AND status <> 'deleted' ORDER BY id";
            let rows: Vec<LedgerRow> = query_as(sql).bind(topic_id).fetch_all(&self.pool).await?;
            Ok(ClaimedTopic {
                claim: Claim { topic_id, epoch, version },
                end_offset: end_offset.cast_unsigned(),
                snapshot,
                ledgers: rows.into_iter().map(ledger_record).collect::<Result<_>>()?,
            })
        })
        .await
    }

    /// Makes all the edits or none, and returns the claim for the next commit. After an unknown outcome, call it
    /// again with the same claim and edits: they are made once.
    pub async fn commit(&self, claim: Claim, edits: &[TopicEdit]) -> Result<Claim> {
        let next = Claim { version: claim.version + 1, ..claim };
        timed(async {
            let mut transaction = self.pool.begin().await?;
            let advance = query("UPDATE topics SET version = $3 + 1 WHERE id = $1 AND epoch = $2 AND version = $3");
            let advance = advance.bind(claim.topic_id).bind(claim.epoch).bind(claim.version);
            if advance.execute(&mut *transaction).await?.rows_affected() == 0 {
                let select = query_as("SELECT epoch, version FROM topics WHERE id = $1").bind(claim.topic_id);
                let found: Option<(i64, i64)> = select.fetch_optional(&mut *transaction).await?;
                return if found == Some((next.epoch, next.version)) { Ok(()) } else { Err(ClaimLost) };
            }
            for edit in edits {
                apply(&mut transaction, claim.topic_id, edit).await?;
            }
            Ok(transaction.commit().await?)
        })
        .await?;
        if edits.iter().any(|edit| matches!(edit, TopicEdit::Delete(_) | TopicEdit::Trim(..))) {
            self.shared.garbage_made.notify_one();
        }
        Ok(next)
    }

    /// Deletes a plain topic or a partition, and leaves tombstones of its ledgers. Only its owner may call this.
    pub async fn delete_topic(&self, name: &TopicName) -> Result<()> {
        timed(async {
            let mut transaction = self.pool.begin().await?;
            let delete = query_scalar("DELETE FROM topics WHERE name = $1 AND partitions = 0 RETURNING id");
            let ids: Vec<i64> = delete.bind(name.as_str()).fetch_all(&mut *transaction).await?;
            let id = *ids.first().ok_or(NotFound(format!("topic {name}")))?;
            query("UPDATE ledgers SET status = 'deleted' WHERE topic_id = $1")
                .bind(id)
                .execute(&mut *transaction)
                .await?;
            Ok(transaction.commit().await?)
        })
        .await?;
        self.shared.garbage_made.notify_one();
        Ok(())
    }

    /// A page of the topics whose sweep is due, in an order that `after` continues.
    pub async fn topics_to_sweep(&self, now: Timestamp, after: Option<&TopicName>) -> Result<Vec<TopicName>> {
        let select = query_scalar("SELECT name FROM topics WHERE sweep_at <= $1 AND name > $2 ORDER BY name LIMIT $3");
        let select = select.bind(now.0.cast_signed()).bind(after.map_or("", TopicName::as_str)).bind(PAGE_ROWS);
        let names: Vec<String> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        names.iter().map(|name| Ok(name.parse()?)).collect()
    }

    /// Returns when this process has made garbage. Only a hint: other processes' is found by polling.
    pub async fn garbage_hint(&self) {
        self.shared.garbage_made.notified().await;
    }

    /// A page of garbage, by ledger id.
    pub async fn garbage(&self, after: LedgerId) -> Result<Vec<Garbage>> {
        let sql = "SELECT id, status, placement, trimmed_to FROM ledgers \
                   WHERE (status = 'deleted' OR trimmed_to > collected_to) AND id > $1 ORDER BY id LIMIT $2";
        let select = query_as(sql).bind(after.0.cast_signed()).bind(PAGE_ROWS);
        let rows: Vec<(i64, String, String, i64)> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        let garbage = |(id, status, placement, trimmed_to): (i64, String, String, i64)| {
            Ok(Garbage {
                ledger: LedgerId(id.cast_unsigned()),
                placement: serde_json::from_str(&placement)?,
                before_entry: (status != "deleted").then_some(trimmed_to.cast_unsigned()),
            })
        };
        rows.into_iter().map(garbage).collect()
    }

    /// Records that every storage node has freed these.
    pub async fn forget_garbage(&self, collected: &[Garbage]) -> Result<()> {
        timed(async {
            let mut transaction = self.pool.begin().await?;
            for garbage in collected {
                let id = garbage.ledger.0.cast_signed();
                let statement = match garbage.before_entry {
                    None => query("DELETE FROM ledgers WHERE id = $1 AND status = 'deleted'").bind(id),
                    Some(entry) => {
                        query("UPDATE ledgers SET collected_to = $2 WHERE id = $1").bind(id).bind(entry.cast_signed())
                    }
                };
                statement.execute(&mut *transaction).await?;
            }
            Ok(transaction.commit().await?)
        })
        .await
    }
}

fn ledger_record(row: LedgerRow) -> Result<LedgerRecord> {
    let (id, kind, status, placement, first_offset, entries, bytes, last_time, trimmed_to, trimmed_bytes) = row;
    let [id, first_offset, entries, bytes, last_time, trimmed_to, trimmed_bytes] =
        [id, first_offset, entries, bytes, last_time, trimmed_to, trimmed_bytes].map(i64::cast_unsigned);
    let size = LedgerSize { entries, bytes, last_time: Timestamp(last_time) };
    Ok(LedgerRecord {
        id: LedgerId(id),
        kind: match kind.as_str() {
            "messages" => LedgerKind::Messages,
            "state" => LedgerKind::State,
            _ => return Err(Unreadable(format!("a ledger of kind {kind:?}"))),
        },
        placement: serde_json::from_str(&placement)?,
        seal: (status == "sealed").then_some(Seal { first_offset, size }),
        trim: Trim { entries: trimmed_to, bytes: trimmed_bytes },
    })
}

async fn apply(connection: &mut AnyConnection, topic_id: i64, edit: &TopicEdit) -> Result<()> {
    let with = |sql: &'static str, numbers: &[u64]| {
        numbers.iter().fold(query(sql).bind(topic_id), |statement, number| statement.bind(number.cast_signed()))
    };
    let statement = match edit {
        TopicEdit::Open(id, kind, placement) => {
            let sql = "INSERT INTO ledgers (topic_id, id, kind, placement, status) VALUES ($1, $2, $3, $4, 'open')";
            let kind = if *kind == LedgerKind::Messages { "messages" } else { "state" };
            with(sql, &[id.0]).bind(kind).bind(serde_json::to_string(placement)?)
        }
        TopicEdit::Seal(id, Seal { first_offset, size }) => {
            let end = with("UPDATE topics SET end_offset = $2 WHERE id = $1", &[first_offset + size.entries]);
            end.execute(&mut *connection).await?;
            let sql = "UPDATE ledgers SET status = 'sealed', first_offset = $3, entries = $4, bytes = $5, \
                       last_time = $6 WHERE topic_id = $1 AND id = $2 AND status = 'open'";
            with(sql, &[id.0, *first_offset, size.entries, size.bytes, size.last_time.0])
        }
        TopicEdit::Trim(id, trim) => {
            let sql = "UPDATE ledgers SET trimmed_to = $3, trimmed_bytes = $4 WHERE topic_id = $1 AND id = $2";
            with(sql, &[id.0, trim.entries, trim.bytes])
        }
        TopicEdit::Delete(id) => with("UPDATE ledgers SET status = 'deleted' WHERE topic_id = $1 AND id = $2", &[id.0]),
        TopicEdit::Snapshot(Some(bytes)) => {
            with("UPDATE topics SET snapshot = $2 WHERE id = $1", &[]).bind(bytes.clone())
        }
        TopicEdit::Snapshot(None) => with("UPDATE topics SET snapshot = NULL WHERE id = $1", &[]),
        TopicEdit::SweepAt(Some(time)) => with("UPDATE topics SET sweep_at = $2 WHERE id = $1", &[time.0]),
        TopicEdit::SweepAt(None) => with("UPDATE topics SET sweep_at = NULL WHERE id = $1", &[]),
    };
    statement.execute(connection).await?;
    Ok(())
}
