//! An owner's changes to its topic's ledger list. Each compares and sets the version of the topic's row.

use std::collections::{BTreeMap, HashSet};

use geminga_protocol::{LedgerId, LedgerSize, Object, Placement, Timestamp};
use sqlx::{AnyConnection, AnyPool, query, query_as};

use crate::{
    Catalogue, Claim, LedgerKind, Seal, Trim,
    batch::{BATCH_MAX, Statement, with_batch},
    error::{CatalogueError::ClaimLost, Result},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TopicEdit {
    Open(LedgerId, LedgerKind, Placement),
    /// Changes the ensemble of a ledger that is open.
    Place(LedgerId, Placement),
    /// Ledgers of messages are sealed in order.
    Seal(LedgerId, Seal),
    /// For a ledger of any other kind.
    SealState(LedgerId, LedgerSize),
    Trim(LedgerId, Trim),
    Delete(LedgerId),
    /// Lists an object before its upload, and again with its layout after. A ledger has one at most.
    Object(Object),
    DeleteObject(Object),
    /// Gives up the copies on storage nodes of a ledger whose object is whole.
    LeaveNodes(LedgerId),
    Snapshot(Vec<u8>),
    Counters(Vec<u8>),
    Admission(Vec<u8>),
    Compacted(Vec<u8>),
    SweepAt(Option<Timestamp>),
}

/// A number that stays as it is. So does an empty text or string of bytes.
const KEPT: i64 = -1;
const NO_SWEEP: i64 = -2;

/// What a commit's edits come to.
pub(crate) struct Commit {
    claim: Claim,
    end_offset: i64,
    sweep_at: i64,
    snapshot: Vec<u8>,
    counters: Vec<u8>,
    admission: Vec<u8>,
    compacted: Vec<u8>,
    /// With its description, or none if it is deleted.
    objects: Vec<(LedgerId, String, Option<String>)>,
    opened: Vec<(LedgerId, &'static str, String)>,
    changed: BTreeMap<LedgerId, LedgerChange>,
}

#[derive(Default)]
struct LedgerChange {
    placement: String,
    seal: Option<Seal>,
    trim: Option<Trim>,
    leaves_nodes: bool,
    is_deleted: bool,
}

impl Catalogue {
    /// Makes all the edits or none, and returns the claim for the next commit. After an unknown outcome, call it
    /// again with the same claim and edits: they are made once.
    pub async fn commit(&self, claim: Claim, edits: &[TopicEdit]) -> Result<Claim> {
        let (snapshot, counters, admission, compacted, objects, opened, changed) = Default::default();
        let mut commit = Commit {
            claim,
            end_offset: KEPT,
            sweep_at: KEPT,
            snapshot,
            counters,
            admission,
            compacted,
            objects,
            opened,
            changed,
        };
        edits.iter().try_for_each(|edit| commit.add(edit))?;
        self.shared.commits.submit(commit).await?;
        if edits
            .iter()
            .any(|edit| matches!(edit, TopicEdit::Delete(_) | TopicEdit::Trim(..) | TopicEdit::LeaveNodes(_)))
        {
            self.shared.garbage_made.notify_one();
        }
        Ok(Claim { version: claim.version + 1, ..claim })
    }
}

impl Commit {
    fn add(&mut self, edit: &TopicEdit) -> Result<()> {
        match edit {
            TopicEdit::Open(id, kind, placement) => {
                self.opened.push((*id, kind.name(), serde_json::to_string(placement)?))
            }
            TopicEdit::Place(id, placement) => self.change(*id).placement = serde_json::to_string(placement)?,
            TopicEdit::Seal(id, seal) => {
                self.end_offset = self.end_offset.max((seal.first_offset + seal.size.entries).cast_signed());
                self.change(*id).seal = Some(*seal);
            }
            TopicEdit::SealState(id, size) => self.change(*id).seal = Some(Seal { first_offset: 0, size: *size }),
            TopicEdit::Trim(id, trim) => self.change(*id).trim = Some(*trim),
            TopicEdit::Delete(id) => self.change(*id).is_deleted = true,
            TopicEdit::Object(it) => self.objects.push((it.ledger, it.key.clone(), Some(serde_json::to_string(it)?))),
            TopicEdit::DeleteObject(it) => self.objects.push((it.ledger, it.key.clone(), None)),
            TopicEdit::LeaveNodes(id) => self.change(*id).leaves_nodes = true,
            TopicEdit::Compacted(bytes) => self.compacted.clone_from(bytes),
            TopicEdit::Snapshot(bytes) => self.snapshot.clone_from(bytes),
            TopicEdit::Counters(bytes) => self.counters.clone_from(bytes),
            TopicEdit::Admission(bytes) => self.admission.clone_from(bytes),
            TopicEdit::SweepAt(time) => {
                self.sweep_at = time.map_or(NO_SWEEP, |time| time.0.max(1).try_into().unwrap_or(i64::MAX))
            }
        }
        Ok(())
    }

    fn change(&mut self, ledger: LedgerId) -> &mut LedgerChange {
        self.changed.entry(ledger).or_default()
    }
}

pub(crate) async fn commit_all(pool: AnyPool, commits: Vec<Commit>) -> Result<Vec<Result<()>>> {
    let mut transaction = pool.begin().await?;
    let advanced = advance_topics(&mut transaction, &commits).await?;
    let (mut outcomes, mut winners) = (Vec::new(), Vec::new());
    for commit in &commits {
        let Claim { topic_id, epoch, version } = commit.claim;
        if advanced.contains(&(topic_id, epoch, version + 1)) {
            winners.push(commit);
            outcomes.push(Ok(()));
        } else {
            let select = query_as("SELECT epoch, version FROM topics WHERE id = $1").bind(topic_id);
            let was_made_before = select.fetch_optional(&mut *transaction).await? == Some((epoch, version + 1));
            outcomes.push(if was_made_before { Ok(()) } else { Err(ClaimLost) });
        }
    }
    open_ledgers(&mut transaction, &winners).await?;
    change_ledgers(&mut transaction, &winners).await?;
    change_objects(&mut transaction, &winners).await?;
    transaction.commit().await?;
    Ok(outcomes)
}

async fn advance_topics(connection: &mut AnyConnection, commits: &[Commit]) -> Result<HashSet<(i64, i64, i64)>> {
    let columns =
        "topic, old_epoch, old_version, new_end, new_sweep, new_snapshot, new_counters, new_admission, new_compacted";
    let sql = "UPDATE topics SET version = version + 1, \
               end_offset = CASE WHEN new_end > end_offset THEN new_end ELSE end_offset END, \
               sweep_at = CASE new_sweep WHEN -1 THEN sweep_at WHEN -2 THEN NULL ELSE new_sweep END, \
               snapshot = CASE WHEN length(new_snapshot) > 0 THEN new_snapshot ELSE snapshot END, \
               counters = CASE WHEN length(new_counters) > 0 THEN new_counters ELSE counters END, \
               admission = CASE WHEN length(new_admission) > 0 THEN new_admission ELSE admission END, \
               compacted = CASE WHEN length(new_compacted) > 0 THEN new_compacted ELSE compacted END \
               FROM batch WHERE id = topic AND epoch = old_epoch AND version = old_version RETURNING id, epoch, version";
    let update = with_batch(connection, (columns, commits), sql, |update, commit| {
        let Claim { topic_id, epoch, version } = commit.claim;
        let numbers = [topic_id, epoch, version, commit.end_offset, commit.sweep_at];
        let records = [&commit.snapshot, &commit.counters, &commit.admission, &commit.compacted];
        records.into_iter().cloned().fold(numbers.into_iter().fold(update, Statement::bind), Statement::bind)
    });
    Ok(update.await?.into_iter().collect())
}

async fn open_ledgers(connection: &mut AnyConnection, commits: &[&Commit]) -> Result<()> {
    let opened: Vec<_> = commits.iter().flat_map(|it| it.opened.iter().map(|new| (it.claim.topic_id, new))).collect();
    let sql = "INSERT INTO ledgers (topic_id, id, kind, placement, status) SELECT DISTINCT batch.*, 'open' FROM batch";
    for rows in opened.chunks(BATCH_MAX) {
        let insert = with_batch(
            connection,
            ("topic, ledger, its_kind, its_placement", rows),
            sql,
            |insert: Statement<()>, row| {
                let (topic_id, (id, kind, placement)) = row;
                insert.bind(*topic_id).bind(id.0.cast_signed()).bind(kind.to_string()).bind(placement.clone())
            },
        );
        insert.await?;
    }
    Ok(())
}

/// A ledger that is sealed is due for an audit of its copies.
async fn change_ledgers(connection: &mut AnyConnection, commits: &[&Commit]) -> Result<()> {
    let changed: Vec<_> = commits.iter().flat_map(|it| it.changed.iter().map(|new| (it.claim.topic_id, new))).collect();
    let columns = "topic, ledger, goes, leaves, new_first, new_entries, new_bytes, new_time, new_trim, new_trim_bytes, new_placement";
    let sql = "UPDATE ledgers SET \
               status = CASE WHEN goes = 1 THEN 'deleted' WHEN leaves = 1 AND status = 'sealed' THEN 'leaving' \
               WHEN new_entries >= 0 THEN 'sealed' ELSE status END, \
               audit_at = CASE WHEN leaves = 1 THEN NULL WHEN new_entries >= 0 THEN 0 ELSE audit_at END, \
               first_offset = CASE WHEN new_entries >= 0 THEN new_first ELSE first_offset END, \
               entries = CASE WHEN new_entries >= 0 THEN new_entries ELSE entries END, \
               bytes = CASE WHEN new_entries >= 0 THEN new_bytes ELSE bytes END, \
               last_time = CASE WHEN new_entries >= 0 THEN new_time ELSE last_time END, \
               trimmed_to = CASE WHEN new_trim >= 0 THEN new_trim ELSE trimmed_to END, \
               trimmed_bytes = CASE WHEN new_trim >= 0 THEN new_trim_bytes ELSE trimmed_bytes END, \
               placement = CASE WHEN new_placement <> '' AND status = 'open' THEN new_placement ELSE placement END \
               FROM batch WHERE id = ledger AND topic_id = topic AND status <> 'deleted'";
    for rows in changed.chunks(BATCH_MAX) {
        let update = with_batch(connection, (columns, rows), sql, |update: Statement<()>, (topic_id, (id, change))| {
            let seal = change.seal.map(|it| [it.first_offset, it.size.entries, it.size.bytes, it.size.last_time.0]);
            let seal = seal.map_or([KEPT; 4], |numbers| numbers.map(u64::cast_signed));
            let trim = change.trim.map_or([KEPT; 2], |trim| [trim.entries, trim.bytes].map(u64::cast_signed));
            let numbers = [*topic_id, id.0.cast_signed(), change.is_deleted.into(), change.leaves_nodes.into()]
                .into_iter()
                .chain(seal)
                .chain(trim);
            numbers.fold(update, Statement::bind).bind(change.placement.clone())
        });
        update.await?;
    }
    Ok(())
}

async fn change_objects(connection: &mut AnyConnection, commits: &[&Commit]) -> Result<()> {
    let put = "INSERT INTO objects (name, topic_id, ledger_id, description) VALUES ($1, $2, $3, $4) \
               ON CONFLICT (name) DO UPDATE SET description = $4";
    for commit in commits {
        for (ledger, key, description) in commit.objects.iter().cloned() {
            let statement = match description {
                Some(text) => query(put).bind(key).bind(commit.claim.topic_id).bind(ledger.0.cast_signed()).bind(text),
                None => query("UPDATE objects SET delete_at = 0 WHERE name = $1").bind(key),
            };
            statement.execute(&mut *connection).await?;
        }
    }
    Ok(())
}
