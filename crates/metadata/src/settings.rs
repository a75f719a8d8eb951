//! What is set for the whole cluster: a broker's settings, and isolation policies.

use std::collections::BTreeMap;

use geminga_protocol::{IsolationPolicy, Properties};
use sqlx::{query, query_as};

use crate::{Catalogue, error::Result};

const BROKER: &str = "broker";
const ISOLATION: &str = "isolation";

impl Catalogue {
    pub(crate) async fn settings(&self) -> Result<(Properties, BTreeMap<String, IsolationPolicy>)> {
        let rows: Vec<(String, String, String)> =
            query_as("SELECT kind, name, value FROM settings").fetch_all(&self.pool).await?;
        let (mut settings, mut isolation) = (Properties::new(), BTreeMap::new());
        for (kind, name, value) in rows {
            match kind.as_str() {
                BROKER => _ = settings.insert(name, value),
                ISOLATION => _ = isolation.insert(name, serde_json::from_str(&value)?),
                _ => {}
            }
        }
        Ok((settings, isolation))
    }

    async fn set(&self, kind: &str, name: &str, value: Option<&str>) -> Result<bool> {
        let sql = match value {
            Some(_) => "INSERT INTO settings VALUES ($1, $2, $3) ON CONFLICT (kind, name) DO UPDATE SET value = $3",
            None => "DELETE FROM settings WHERE kind = $1 AND name = $2",
        };
        let statement = [kind, name].into_iter().chain(value).fold(query(sql), |statement, it| statement.bind(it));
        Ok(self.reconfigure(vec![statement]).await? > 0)
    }

    pub async fn set_setting(&self, name: &str, value: Option<&str>) -> Result<()> {
        self.set(BROKER, name, value).await.map(drop)
    }

    /// Answers whether that changed anything.
    pub async fn set_isolation(&self, name: &str, policy: Option<&IsolationPolicy>) -> Result<bool> {
        self.set(ISOLATION, name, policy.map(serde_json::to_string).transpose()?.as_deref()).await
    }
}
