//! Which topics an owner should load although no client asks for them.

use std::ops::RangeInclusive;

use geminga_protocol::{Timestamp, TopicName};
use sqlx::{query, query_as, query_scalar};

use crate::{
    Catalogue,
    catalogue::{Statement, timed},
    error::Result,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SweepChoice {
    /// Those that are loaded, or were when their owner died.
    Claimed,
    DueBy(Timestamp),
}

/// Goes with a change of policies, in its transaction.
pub(crate) fn review_of(scope: &str) -> Statement {
    let sql = "INSERT INTO reviews (scope, version) SELECT $1, config_version FROM catalogue WHERE singleton = 1 \
               ON CONFLICT (scope) DO UPDATE SET version = excluded.version";
    query(sql).bind(scope.to_owned())
}

impl Catalogue {
    /// A page of topics, in an order that `after` continues.
    pub async fn topics_to_sweep(&self, choice: SweepChoice, after: Option<&TopicName>) -> Result<Vec<TopicName>> {
        let times: RangeInclusive<u64> = if let SweepChoice::DueBy(now) = choice { 1..=now.0 } else { 0..=0 };
        // The inner query keeps to the index of times, where the order of names would scan all topics.
        let sql = "WITH due AS MATERIALIZED (SELECT name FROM topics WHERE sweep_at BETWEEN $1 AND $2) \
                   SELECT name FROM due WHERE name > $3 ORDER BY name LIMIT 1024";
        let select = query_scalar(sql).bind(times.start().cast_signed()).bind(times.end().cast_signed());
        let select = select.bind(after.map_or("", TopicName::as_str));
        let names: Vec<String> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        names.iter().map(|name| Ok(name.parse()?)).collect()
    }

    /// Makes due the unloaded topics whose policies have changed, up to a version that all owners should know by now.
    pub async fn review_topics(&self, version: i64) -> Result<()> {
        let select = query_as("SELECT scope, version FROM reviews WHERE version <= $1").bind(version);
        let reviews: Vec<(String, i64)> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        for (scope, version) in reviews {
            let sql = "UPDATE topics SET sweep_at = 1 WHERE (name = $1 OR parent = $1) AND partitions = 0 \
                       AND coalesce(sweep_at, 2) > 1";
            self.execute(sql, &[&scope]).await?;
            self.review_namespace(&scope).await?;
            let delete = query("DELETE FROM reviews WHERE scope = $1 AND version = $2").bind(scope).bind(version);
            timed(async { Ok(delete.execute(&self.pool).await?) }).await?;
        }
        Ok(())
    }

    /// Page by page, so that no statement locks many rows for long.
    async fn review_namespace(&self, namespace: &str) -> Result<()> {
        let mut after = String::new();
        loop {
            let sql = "SELECT name FROM topics WHERE namespace = $1 AND name > $2 ORDER BY name LIMIT 256";
            let select = query_scalar(sql).bind(namespace).bind(after.as_str());
            let mut page: Vec<String> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
            let Some(last) = page.pop() else { return Ok(()) };
            let sql = "UPDATE topics SET sweep_at = 1 WHERE namespace = $1 AND name > $2 AND name <= $3 \
                       AND partitions = 0 AND coalesce(sweep_at, 2) > 1";
            self.execute(sql, &[namespace, &after, &last]).await?;
            after = last;
        }
    }
}
