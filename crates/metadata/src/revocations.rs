//! The tokens that are no longer accepted.

use geminga_protocol::Timestamp;
use sqlx::{query, query_as};

use crate::{Catalogue, catalogue::timed, error::Result};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Revoked {
    /// One token, by its `jti`.
    Token(String),
    /// A role's tokens that were issued by the time, or do not say when.
    Subject(String),
}

impl Revoked {
    fn key(&self) -> (&'static str, &str) {
        match self {
            Self::Token(id) => ("jti", id),
            Self::Subject(role) => ("subject", role),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Revocation {
    pub what: Revoked,
    /// `None` if it was undone.
    pub time: Option<Timestamp>,
    pub version: i64,
}

impl Catalogue {
    pub async fn revoke_tokens(&self, what: &Revoked, time: Timestamp) -> Result<()> {
        let sql = "INSERT INTO revocations SELECT $1, $2, $3, config_version FROM catalogue WHERE true \
                   ON CONFLICT (kind, name) DO UPDATE SET time = $3, version = excluded.version";
        let (kind, name) = what.key();
        self.reconfigure(vec![query(sql).bind(kind).bind(name).bind(time.0.cast_signed())]).await.map(drop)
    }

    /// Answers whether they were revoked.
    pub async fn restore_tokens(&self, what: &Revoked) -> Result<bool> {
        let sql = "UPDATE revocations SET time = NULL, version = (SELECT config_version FROM catalogue) \
                   WHERE kind = $1 AND name = $2 AND time IS NOT NULL";
        let (kind, name) = what.key();
        Ok(self.reconfigure(vec![query(sql).bind(kind).bind(name)]).await? > 0)
    }

    /// What has changed since a version.
    pub async fn revocations(&self, after: i64) -> Result<Vec<Revocation>> {
        let select = query_as("SELECT kind, name, time, version FROM revocations WHERE version > $1").bind(after);
        let rows: Vec<(String, String, Option<i64>, i64)> =
            timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        let read = |(kind, name, time, version): (String, String, Option<i64>, i64)| Revocation {
            what: if kind == "jti" { Revoked::Token(name) } else { Revoked::Subject(name) },
            time: time.map(|time| Timestamp(time.cast_unsigned())),
            version,
        };
        Ok(rows.into_iter().map(read).collect())
    }
}
