//! Claiming a topic: what an owner does to load it.

use std::collections::{HashMap, HashSet};

use geminga_protocol::{MemberId, Timestamp, TopicName};
use sqlx::AnyPool;

use crate::{
    Catalogue,
    batch::{Statement, with_batch},
    error::{
        CatalogueError::{ClaimLost, NotFound},
        Result,
    },
    ledgers::{LedgerRecord, LedgerRow, ledger_record},
};

/// The right to change a topic's ledgers, until another owner claims the topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Claim {
    pub topic_id: i64,
    pub epoch: i64,
    pub version: i64,
}

impl Claim {
    /// No owner has served the topic before.
    pub fn is_first(&self) -> bool {
        self.epoch == 1
    }
}

#[derive(Debug, Clone)]
pub struct ClaimedTopic {
    pub claim: Claim,
    pub created: Timestamp,
    /// The offset after the last entry of the last ledger that was sealed, even if that has been deleted.
    pub end_offset: u64,
    /// Empty, like the next three, if none was ever committed.
    pub snapshot: Vec<u8>,
    pub counters: Vec<u8>,
    pub admission: Vec<u8>,
    pub compacted: Vec<u8>,
    /// Oldest first.
    pub ledgers: Vec<LedgerRecord>,
}

pub(crate) type Claimant = (TopicName, MemberId);
type TopicRow = (String, i64, i64, i64, i64, i64, Record, Record, Record, Record);
type Record = Option<Vec<u8>>;

const CLAIMANTS: &str = "topic, space, hash, claimant";

macro_rules! is_owner {
    () => {
        "EXISTS (SELECT 1 FROM bundles WHERE bundles.namespace = space AND owner = claimant \
         AND lower_bound <= hash AND (hash < upper_bound OR upper_bound = 4294967295))"
    };
}

fn bind<O>(statement: Statement<O>, (topic, owner): &&Claimant) -> Statement<O> {
    let statement = statement.bind(topic.to_string()).bind(topic.namespace().to_string());
    statement.bind(i64::from(topic.bundle_hash())).bind(owner.0.cast_signed())
}

impl Catalogue {
    /// Ends every earlier claim, if the topic's bundle is this owner's. The topic is due for a sweep until its owner
    /// says otherwise, in case the owner dies.
    pub async fn claim_topic(&self, name: &TopicName, owner: MemberId) -> Result<ClaimedTopic> {
        self.shared.claims.submit((name.clone(), owner)).await
    }
}

pub(crate) async fn claim_all(pool: AnyPool, claimants: Vec<Claimant>) -> Result<Vec<Result<ClaimedTopic>>> {
    let mut owners: Vec<&Claimant> = claimants.iter().collect();
    let mut topics: HashMap<String, ClaimedTopic> = HashMap::new();
    while !owners.is_empty() {
        let mut transaction = pool.begin().await?;
        let sql = concat!(
            "UPDATE topics SET epoch = epoch + 1, version = version + 1, sweep_at = 0 FROM batch \
             WHERE name = topic AND partitions = 0 AND ",
            is_owner!(),
            " RETURNING name, created, id, epoch, version, end_offset, snapshot, counters, admission, compacted"
        );
        let rows: Vec<TopicRow> = with_batch(&mut transaction, (CLAIMANTS, &owners), sql, bind).await?;
        // Asked again now that the rows are locked: the update may have waited for the claim of a bundle's next owner.
        let sql = concat!("SELECT topic, claimant FROM batch WHERE ", is_owner!());
        let confirmed: HashSet<(String, i64)> =
            with_batch(&mut transaction, (CLAIMANTS, &owners), sql, bind).await?.into_iter().collect();
        let asked = owners.len();
        owners.retain(|(topic, owner)| confirmed.contains(&(topic.to_string(), owner.0.cast_signed())));
        if owners.len() < asked {
            transaction.rollback().await?;
            continue;
        }
        transaction.commit().await?;
        topics = rows.into_iter().map(claimed_topic).collect();
        break;
    }
    add_ledgers(&pool, &mut topics).await?;

    // Of two claims of one topic, only the later can stand.
    let mut taken = HashSet::new();
    let outcome = |claimant: &Claimant| match owners.contains(&claimant) && taken.insert(claimant.0.clone()) {
        true => topics.remove(claimant.0.as_str()).ok_or_else(|| NotFound(format!("topic {}", claimant.0))),
        false => Err(ClaimLost),
    };
    let mut outcomes: Vec<_> = claimants.iter().rev().map(outcome).collect();
    outcomes.reverse();
    Ok(outcomes)
}

fn claimed_topic(row: TopicRow) -> (String, ClaimedTopic) {
    let (name, created, topic_id, epoch, version, end_offset, snapshot, counters, admission, compacted) = row;
    let (claim, end_offset) = (Claim { topic_id, epoch, version }, end_offset.cast_unsigned());
    let [snapshot, counters, admission, compacted] =
        [snapshot, counters, admission, compacted].map(Option::unwrap_or_default);
    (
        name,
        ClaimedTopic {
            claim,
            created: Timestamp(created.cast_unsigned()),
            end_offset,
            snapshot,
            counters,
            admission,
            compacted,
            ledgers: Vec::new(),
        },
    )
}

async fn add_ledgers(pool: &AnyPool, topics: &mut HashMap<String, ClaimedTopic>) -> Result<()> {
    let mut by_id: HashMap<i64, &mut ClaimedTopic> =
        topics.values_mut().filter(|it| !it.claim.is_first()).map(|it| (it.claim.topic_id, it)).collect();
    let ids: Vec<i64> = by_id.keys().copied().collect();
    if ids.is_empty() {
        return Ok(());
    }
    let sql = "SELECT ledgers.topic_id, id, kind, status, placement, first_offset, entries, bytes, last_time, \
               trimmed_to, trimmed_bytes, description FROM ledgers \
               LEFT JOIN objects ON ledger_id = id AND delete_at IS NULL \
               WHERE ledgers.topic_id IN (SELECT wanted FROM batch) AND status <> 'deleted' ORDER BY id";
    let rows: Vec<LedgerRow<i64>> =
        with_batch(&mut *pool.acquire().await?, ("wanted", &ids), sql, |select, id| select.bind(*id)).await?;
    for row in rows {
        let (topic_id, ledger) = ledger_record(row)?;
        by_id.entry(topic_id).and_modify(|topic| topic.ledgers.push(ledger));
    }
    Ok(())
}
