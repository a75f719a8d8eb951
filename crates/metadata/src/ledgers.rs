//! Ledgers, as the controller audits, moves and collects them.

use std::{collections::HashSet, ops::RangeInclusive};

use geminga_protocol::{LedgerId, LedgerSize, NodeId, Object, Placement, Timestamp, TopicName};
use sqlx::{AnyPool, query, query_as, query_scalar};

use crate::{
    Catalogue,
    batch::{BATCH_MAX, Statement, with_batch},
    catalogue::timed,
    error::{CatalogueError::Unreadable, Result},
};

const PAGE_ROWS: i64 = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LedgerKind {
    Messages,
    State,
    /// One sorted run of the index of delayed messages.
    Delays,
    /// The latest message of each key.
    Compacted,
}

impl LedgerKind {
    pub const ALL: [Self; 4] = [Self::Messages, Self::State, Self::Delays, Self::Compacted];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Messages => "messages",
            Self::State => "state",
            Self::Delays => "delays",
            Self::Compacted => "compacted",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LedgerRecord {
    pub id: LedgerId,
    pub kind: LedgerKind,
    pub placement: Placement,
    pub seal: Option<Seal>,
    pub trim: Trim,
    pub object: Option<Object>,
    /// If not, its object is its only copy, and its placement means nothing.
    pub is_on_nodes: bool,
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

/// Bytes that the catalogue has given up and storage nodes may still hold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Garbage {
    pub ledger: LedgerId,
    pub placement: Placement,
    /// `None` for the whole ledger.
    pub before_entry: Option<u64>,
}

/// Which of the ledgers that are not deleted. Only the first finds one that has left its storage nodes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LedgerChoice {
    One(LedgerId),
    /// May also find some that only seem to name the node.
    On(NodeId),
    /// Sealed, and not yet found to have all their copies.
    Unaudited,
    ScrubDue(Timestamp),
}

/// `K` is whatever names the ledger's topic.
pub(crate) type LedgerRow<K> = (K, i64, String, String, String, i64, i64, i64, i64, i64, i64, Option<String>);

pub(crate) fn ledger_record<K>(row: LedgerRow<K>) -> Result<(K, LedgerRecord)> {
    let (
        topic,
        id,
        kind,
        status,
        placement,
        first_offset,
        entries,
        bytes,
        last_time,
        trimmed_to,
        trimmed_bytes,
        object,
    ) = row;
    let [id, first_offset, entries, bytes, last_time, trimmed_to, trimmed_bytes] =
        [id, first_offset, entries, bytes, last_time, trimmed_to, trimmed_bytes].map(i64::cast_unsigned);
    let size = LedgerSize { entries, bytes, last_time: Timestamp(last_time) };
    let known = LedgerKind::ALL.into_iter().find(|known| known.name() == kind);
    let record = LedgerRecord {
        id: LedgerId(id),
        kind: known.ok_or_else(|| Unreadable(format!("a ledger of kind {kind:?}")))?,
        placement: serde_json::from_str(&placement)?,
        seal: (status != "open").then_some(Seal { first_offset, size }),
        trim: Trim { entries: trimmed_to, bytes: trimmed_bytes },
        object: object.map(|text| serde_json::from_str(&text)).transpose()?,
        is_on_nodes: matches!(status.as_str(), "open" | "sealed"),
    };
    Ok((topic, record))
}

macro_rules! select_ledgers {
    ($condition:literal) => {
        query_as(concat!(
            "SELECT topics.name, ledgers.id, kind, status, placement, first_offset, entries, bytes, last_time, \
             trimmed_to, trimmed_bytes, description FROM ledgers JOIN topics ON topics.id = ledgers.topic_id \
             LEFT JOIN objects ON ledger_id = ledgers.id AND delete_at IS NULL WHERE status <> 'deleted' AND ",
            $condition,
            " AND ledgers.id > $1 ORDER BY ledgers.id LIMIT 256"
        ))
    };
}

impl Catalogue {
    /// A page of ledgers with their topics, by id.
    pub async fn ledgers(&self, choice: LedgerChoice, after: LedgerId) -> Result<Vec<(TopicName, LedgerRecord)>> {
        let after = after.0.cast_signed();
        let due = |times: RangeInclusive<u64>| {
            let select = select_ledgers!("audit_at BETWEEN $2 AND $3").bind(after);
            select.bind(times.start().cast_signed()).bind(times.end().cast_signed())
        };
        let select = match choice {
            LedgerChoice::One(id) => select_ledgers!("ledgers.id = $2").bind(after).bind(id.0.cast_signed()),
            LedgerChoice::On(node) => {
                select_ledgers!("status <> 'leaving' AND placement LIKE $2").bind(after).bind(format!("%{}%", node.0))
            }
            LedgerChoice::Unaudited => due(0..=0),
            LedgerChoice::ScrubDue(now) => due(1..=now.0),
        };
        let rows: Vec<LedgerRow<String>> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        rows.into_iter()
            .map(|row| ledger_record(row).and_then(|(topic, ledger)| Ok((topic.parse()?, ledger))))
            .collect()
    }

    /// Gives a sealed ledger a new placement, unless it was deleted or moved meanwhile. Answers whether it did.
    pub async fn move_ledger(&self, ledger: LedgerId, from: &Placement, to: &Placement) -> Result<bool> {
        timed(async {
            // Compared as values first, since another release may have written the same placement in other words.
            let select = query_scalar("SELECT placement FROM ledgers WHERE id = $1").bind(ledger.0.cast_signed());
            let is_expected = |text: &String| serde_json::from_str::<Placement>(text).is_ok_and(|it| it == *from);
            let Some(from) = select.fetch_optional(&self.pool).await?.filter(is_expected) else { return Ok(false) };
            let update =
                query("UPDATE ledgers SET placement = $3 WHERE id = $1 AND placement = $2 AND status = 'sealed'");
            let update = update.bind(ledger.0.cast_signed()).bind(from).bind(serde_json::to_string(to)?);
            Ok(update.execute(&self.pool).await?.rows_affected() > 0)
        })
        .await
    }

    /// Sets when the ledger is next scrubbed, unless it was sealed since it was read.
    pub async fn finish_audit(&self, ledger: &LedgerRecord, next: Timestamp) -> Result<()> {
        let status = if ledger.seal.is_some() { "sealed" } else { "open" };
        self.shared.audits.submit((ledger.id, status, next)).await
    }

    /// Makes every ledger due for a scrub.
    pub async fn request_scrub(&self) -> Result<()> {
        Ok(self.execute("UPDATE ledgers SET audit_at = 1 WHERE status IN ('open', 'sealed')", &[]).await.map(drop)?)
    }

    /// How many ledgers await an audit of their copies, and how many a scrub.
    pub async fn audits_due(&self, now: Timestamp) -> Result<(u64, u64)> {
        let sql = "SELECT count(CASE WHEN audit_at = 0 THEN 1 END), count(CASE WHEN audit_at > 0 THEN 1 END) \
                   FROM ledgers WHERE status <> 'deleted' AND audit_at <= $1";
        let select = query_as(sql).bind(now.0.cast_signed());
        let (audits, scrubs): (i64, i64) = timed(async { Ok(select.fetch_one(&self.pool).await?) }).await?;
        Ok((audits.cast_unsigned(), scrubs.cast_unsigned()))
    }

    /// Returns when this process has made garbage. Only a hint: other processes' is found by polling.
    pub async fn garbage_hint(&self) {
        self.shared.garbage_made.notified().await;
    }

    /// A page of garbage, by ledger id. A catalogue that is halted has none.
    pub async fn garbage(&self, after: LedgerId) -> Result<Vec<Garbage>> {
        let sql = "SELECT id, status, placement, trimmed_to FROM ledgers, catalogue WHERE halted IS NULL \
                   AND (status IN ('leaving', 'deleted') OR trimmed_to > collected_to) AND id > $1 ORDER BY id LIMIT $2";
        let select = query_as(sql).bind(after.0.cast_signed()).bind(PAGE_ROWS);
        let rows: Vec<(i64, String, String, i64)> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        let garbage = |(id, status, placement, trimmed_to): (i64, String, String, i64)| {
            Ok(Garbage {
                ledger: LedgerId(id.cast_unsigned()),
                placement: serde_json::from_str(&placement)?,
                before_entry: (status != "deleted" && status != "leaving").then_some(trimmed_to.cast_unsigned()),
            })
        };
        rows.into_iter().map(garbage).collect()
    }

    /// Records that these were freed, each on all its nodes but the ones listed.
    ///
    /// A tombstone stays for those. A trim does not, since the ledger's deletion will cover it.
    pub async fn forget_garbage(&self, collected: &[(Garbage, Vec<NodeId>)]) -> Result<()> {
        timed(async {
            let mut transaction = self.pool.begin().await?;
            let is_freed =
                |(garbage, left): &&(Garbage, Vec<NodeId>)| garbage.before_entry.is_none() && left.is_empty();
            let freed = Vec::from_iter(collected.iter().filter(is_freed).map(|it| it.0.ledger.0.cast_signed()));
            let mut deleted: HashSet<(i64,)> = HashSet::new();
            for ids in freed.chunks(BATCH_MAX) {
                let sql =
                    "DELETE FROM ledgers WHERE id IN (SELECT freed FROM batch) AND status = 'deleted' RETURNING id";
                deleted.extend(
                    with_batch::<_, (i64,)>(&mut transaction, ("freed", ids), sql, |delete, id| delete.bind(*id))
                        .await?,
                );
            }
            for (garbage, left) in collected {
                let id = garbage.ledger.0.cast_signed();
                if let Some(entry) = garbage.before_entry {
                    let update = query("UPDATE ledgers SET collected_to = $2 WHERE id = $1");
                    update.bind(id).bind(entry.cast_signed()).execute(&mut *transaction).await?;
                    continue;
                }
                if deleted.contains(&(id,)) {
                    continue;
                }
                let strays = left.iter().copied().collect();
                let placement =
                    serde_json::to_string(&Placement { fragments: Vec::new(), strays, ..garbage.placement.clone() })?;
                let sql = "UPDATE ledgers SET placement = $2, \
                           status = CASE WHEN status = 'leaving' AND $3 = 0 THEN 'offloaded' ELSE status END \
                           WHERE id = $1 AND status IN ('leaving', 'deleted')";
                query(sql).bind(id).bind(placement).bind(left.len() as i64).execute(&mut *transaction).await?;
            }
            Ok(transaction.commit().await?)
        })
        .await
    }
}

/// A ledger, its status when it was read, and the time of its next scrub.
pub(crate) type Audited = (LedgerId, &'static str, Timestamp);

pub(crate) async fn finish_audits(pool: AnyPool, audits: Vec<Audited>) -> Result<Vec<Result<()>>> {
    let sql = "UPDATE ledgers SET audit_at = next_time FROM batch WHERE id = ledger AND status = old_status";
    let bind = |update: Statement<()>, (id, status, next): &Audited| {
        update.bind(id.0.cast_signed()).bind(*status).bind(next.0.cast_signed())
    };
    with_batch(&mut *pool.acquire().await?, ("ledger, old_status, next_time", &audits), sql, bind).await?;
    Ok(vec![Ok(()); audits.len()])
}
