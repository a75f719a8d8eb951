//! The settings that replicating clusters agree on, and raw access to those that they are compared with.

use std::collections::BTreeSet;

use geminga_protocol::{NamespaceName, TopicName};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::{query, query_as};

use crate::{Catalogue, catalogue::timed, error::Result};

/// The later wins. The author is a number, which both databases order alike.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub time: i64,
    pub author: i64,
}

/// One version of a setting, as it passes between clusters.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SharedSetting {
    pub name: String,
    /// Null for what is not set.
    pub value: Value,
    pub stamp: Stamp,
}

/// The migration explains the fields.
#[derive(Debug, Clone)]
pub struct SharedRecord {
    pub setting: SharedSetting,
    pub applied: Option<Value>,
    pub is_fresh: bool,
    pub owed: BTreeSet<String>,
    pub held_by: Option<i64>,
    pub awaits_more: bool,
}

pub(crate) const UNAPPLY_SETTINGS: &str = "UPDATE shared_settings SET applied = NULL WHERE topic = $1";

type Row = (String, String, i64, i64, Option<String>, i64, String, Option<i64>, Option<String>);

impl Catalogue {
    pub async fn shared_settings(&self) -> Result<Vec<SharedRecord>> {
        let select =
            query_as("SELECT name, value, time, author, applied, is_fresh, owed, held_by, awaits FROM shared_settings");
        let rows: Vec<Row> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        let read = |(name, value, time, author, applied, is_fresh, owed, held_by, awaits): Row| {
            Ok(SharedRecord {
                setting: SharedSetting { name, value: serde_json::from_str(&value)?, stamp: Stamp { time, author } },
                applied: applied.as_deref().map(serde_json::from_str).transpose()?,
                is_fresh: is_fresh != 0,
                owed: serde_json::from_str(&owed)?,
                held_by,
                awaits_more: awaits.is_some(),
            })
        };
        rows.into_iter().map(read).collect()
    }

    /// Keeps those that are later than what is known. `has_more` says that `source` will send another page.
    pub async fn receive_settings(&self, source: &str, settings: &[SharedSetting], has_more: bool) -> Result<()> {
        let sql = "INSERT INTO shared_settings VALUES ($1, $2, $3, $4, NULL, NULL, 1, '[]', NULL, $5) \
                   ON CONFLICT (name) DO UPDATE SET value = $2, time = $3, author = $4, is_fresh = 1, awaits = $5 \
                   WHERE (shared_settings.time, shared_settings.author) < ($3, $4)";
        let inserts = settings.iter().map(|SharedSetting { name, value, stamp }| {
            let insert = query(sql).bind(name.clone()).bind(value.to_string());
            insert.bind(stamp.time).bind(stamp.author).bind(source.to_owned())
        });
        let end = query("UPDATE shared_settings SET awaits = NULL WHERE awaits = $1").bind(source.to_owned());
        self.reconfigure(inserts.chain((!has_more).then_some(end)).collect()).await.map(drop)
    }

    /// Saves what comparing found. A version that has arrived since the one with the stamp `seen` stays, and stays fresh.
    pub async fn settle_setting(&self, record: &SharedRecord, topic: Option<&TopicName>, seen: Stamp) -> Result<()> {
        let sql = "INSERT INTO shared_settings VALUES ($1, $2, $3, $4, NULL, NULL, 0, $5, NULL, NULL) \
                   ON CONFLICT (name) DO UPDATE SET value = $2, time = $3, author = $4, is_fresh = 0, owed = $5 \
                   WHERE (shared_settings.time, shared_settings.author) = ($6, $7) \
                   OR (shared_settings.time, shared_settings.author) < ($3, $4)";
        let SharedSetting { name, value, stamp } = &record.setting;
        let agreed = query(sql).bind(name.as_str()).bind(value.to_string()).bind(stamp.time).bind(stamp.author);
        let agreed = agreed.bind(serde_json::to_string(&record.owed)?).bind(seen.time).bind(seen.author);
        let applied = query(
            "UPDATE shared_settings SET applied = nullif($2, ''), topic = $3, held_by = $4 WHERE name = $1 \
             AND ($2 = '' OR $3 = '' OR EXISTS (SELECT 1 FROM topics WHERE name = $3))",
        );
        let applied =
            applied.bind(name.as_str()).bind(record.applied.as_ref().map(Value::to_string).unwrap_or_default());
        let applied = applied.bind(topic.map_or("", TopicName::as_str)).bind(record.held_by);
        timed(async {
            let mut transaction = self.pool.begin().await?;
            agreed.execute(&mut *transaction).await?;
            applied.execute(&mut *transaction).await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    pub async fn unapply_setting(&self, name: &str) -> Result<()> {
        let update = query("UPDATE shared_settings SET applied = NULL WHERE name = $1").bind(name);
        timed(async { Ok(update.execute(&self.pool).await.map(drop)?) }).await
    }

    pub async fn is_setting_applied(&self, name: &str) -> Result<bool> {
        let sql = "SELECT name FROM shared_settings WHERE name = $1 AND applied IS NOT NULL";
        Ok(!self.names(sql, Some(name)).await?.is_empty())
    }

    /// Unless a later version has arrived.
    pub async fn forget_setting(&self, SharedSetting { name, stamp, .. }: &SharedSetting) -> Result<()> {
        let delete =
            query("DELETE FROM shared_settings WHERE name = $1 AND time = $2").bind(name.as_str()).bind(stamp.time);
        timed(async { Ok(delete.execute(&self.pool).await.map(drop)?) }).await
    }

    /// Each with its namespace or topic and its name, including those that only a later release knows.
    pub async fn policy_values(&self) -> Result<Vec<(String, String, Value)>> {
        let select = query_as("SELECT scope, name, value FROM policies WHERE owner IS NULL");
        let rows: Vec<(String, String, String)> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        rows.into_iter().map(|(scope, name, value)| Ok((scope, name, serde_json::from_str(&value)?))).collect()
    }

    pub async fn partition_counts(&self, namespace: &NamespaceName) -> Result<Vec<(TopicName, u32)>> {
        let sql = "SELECT name, partitions FROM topics WHERE namespace = $1 AND partitions > 0";
        let select = query_as(sql).bind(namespace.as_str());
        let rows: Vec<(String, i64)> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        rows.into_iter().map(|(name, count)| Ok((name.parse()?, count as u32))).collect()
    }
}
