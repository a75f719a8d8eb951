//! Objects in the tier that have been given up, as their collector sees them.

use geminga_protocol::{Object, Timestamp};
use sqlx::{query, query_scalar};

use crate::{Catalogue, catalogue::timed, error::Result};

impl Catalogue {
    /// A page of those that are due to be deleted. A catalogue that is halted has none.
    pub async fn dead_objects(&self, now: Timestamp) -> Result<Vec<Object>> {
        let sql = "SELECT description FROM objects, catalogue WHERE halted IS NULL AND delete_at <= $1 \
                   ORDER BY delete_at LIMIT 64";
        let select = query_scalar(sql).bind(now.0.cast_signed());
        let rows: Vec<String> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        rows.iter().map(|text| Ok(serde_json::from_str(text)?)).collect()
    }

    /// Forgets a dead object, or sets when it is deleted again.
    pub async fn settle_object(&self, object: &Object, again: Option<Timestamp>) -> Result<()> {
        let statement = match again {
            Some(time) => query("UPDATE objects SET delete_at = $2 WHERE name = $1 AND delete_at IS NOT NULL")
                .bind(object.key.clone())
                .bind(time.0.cast_signed()),
            None => query("DELETE FROM objects WHERE name = $1 AND delete_at IS NOT NULL").bind(object.key.clone()),
        };
        timed(async { Ok(statement.execute(&self.pool).await.map(drop)?) }).await
    }
}
