//! Spares a process that has the catalogue to itself from polling it.
//!
//! SQLite has one connection, and nothing changes unless someone takes that. So after each use, one query finds when
//! work is next due, and until then or the next use nobody needs to look.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use geminga_protocol::Timestamp;
use sqlx::query_scalar;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{Catalogue, catalogue::timed, error::Result};

/// Covers a clock that jumps, and work that the catalogue does not know of.
const WAIT_MAX: Duration = Duration::from_mins(1);
/// Lets many uses share one look.
const GATHERING_TIME: Duration = Duration::from_millis(200);

const NEXT_DUE: &str = "SELECT min(due) FROM (\
    SELECT CASE WHEN config_version = $1 THEN $2 ELSE 0 END AS due FROM catalogue \
    UNION ALL SELECT min(sweep_at) FROM topics WHERE sweep_at > 0 \
    UNION ALL SELECT min(audit_at) FROM ledgers WHERE audit_at IS NOT NULL \
    UNION ALL SELECT min(delete_at) FROM objects WHERE delete_at IS NOT NULL \
    UNION ALL SELECT 0 WHERE EXISTS (SELECT 1 FROM reviews) \
    OR EXISTS (SELECT 1 FROM ledgers WHERE status IN ('leaving', 'deleted') OR trimmed_to > collected_to))";

impl Catalogue {
    /// Returns when a poll might find something: a new revision, garbage, or a sweep, audit or deletion that is due.
    /// With other processes about, that is at once.
    pub async fn work_hint(&self) {
        let Some(uses) = &self.shared.uses else { return };
        let wait = async {
            let uses = &mut *uses.lock().await;
            // The caller's own poll will meet an error too, and report it.
            while let Ok(due) = self.next_due(uses).await
                && due > Timestamp::now()
            {
                timeout(due.since(Timestamp::now()).min(WAIT_MAX), uses.changed()).await.ok();
                sleep(GATHERING_TIME).await;
            }
        };
        timeout(WAIT_MAX, wait).await.ok();
    }

    async fn next_due(&self, uses: &mut watch::Receiver<()>) -> Result<Timestamp> {
        timed(async {
            let mut connection = self.pool.acquire().await?;
            uses.mark_unchanged();
            let select = query_scalar(NEXT_DUE).bind(self.shared.last_version.load(Relaxed)).bind(i64::MAX);
            Ok(Timestamp(i64::cast_unsigned(select.fetch_one(&mut *connection).await?)))
        })
        .await
    }
}
