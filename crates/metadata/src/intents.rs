//! What a running instance commits: changes of its state, and with them its intent for the messages that caused them.

use std::collections::BTreeMap;

use geminga_protocol::StateChange;
use sqlx::{query, query_as, query_scalar};

use crate::{
    Catalogue, InstanceId, InstanceRecord,
    catalogue::{new_id, timed},
    error::{CatalogueError, Result, changed_or},
    function_state::{change_state, lock_component},
};

/// One attempt to run an instance. Beginning the next, anywhere, takes away its right to commit.
#[derive(Debug, Clone, Copy)]
pub struct Run {
    pub instance: InstanceId,
    pub revision: i64,
    /// Rises within a revision.
    pub number: i64,
}

pub struct Intent {
    pub id: i64,
    pub body: Vec<u8>,
}

fn superseded() -> CatalogueError {
    CatalogueError::Invalid("the instance was moved, updated or deleted".into())
}

impl Catalogue {
    pub async fn begin_run(&self, InstanceRecord { id, epoch, .. }: &InstanceRecord, revision: i64) -> Result<Run> {
        let sql =
            "UPDATE instances SET run = run + 1 WHERE component = $1 AND number = $2 AND epoch = $3 RETURNING run";
        let update = query_scalar(sql).bind(id.component.0).bind(i64::from(id.number)).bind(*epoch);
        // All rows, because SQLite commits only when the statement has run to its end.
        let runs: Vec<i64> = timed(async { Ok(update.fetch_all(&self.pool).await?) }).await?;
        Ok(Run { instance: *id, revision, number: *runs.first().ok_or_else(superseded)? })
    }

    /// The instance's own, and those of earlier revisions, whose messages may now be any instance's.
    pub async fn open_intents(&self, Run { instance, revision, .. }: &Run) -> Result<Vec<Intent>> {
        let select = query_as("SELECT id, body FROM intents WHERE component = $1 AND (instance = $2 OR revision < $3)");
        let select = select.bind(instance.component.0).bind(i64::from(instance.number)).bind(*revision);
        let rows: Vec<(i64, Vec<u8>)> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        Ok(rows.into_iter().map(|(id, body)| Intent { id, body }).collect())
    }

    /// The intent takes the place of the instance's last. Answers with its id.
    pub async fn commit_run(
        &self,
        Run { instance, revision, number }: &Run,
        changes: &BTreeMap<String, StateChange>,
        intent: Option<Vec<u8>>,
    ) -> Result<i64> {
        let (component, index, id) = (instance.component.0, i64::from(instance.number), new_id());
        timed(async {
            let mut transaction = self.pool.begin().await?;
            changed_or(
                (lock_component(&mut transaction, instance.component).await? == *revision).into(),
                superseded(),
            )?;
            let hold = query("UPDATE instances SET run = run WHERE component = $1 AND number = $2 AND run = $3");
            let held = hold.bind(component).bind(index).bind(*number).execute(&mut *transaction).await?;
            changed_or(held.rows_affected(), superseded())?;
            change_state(&mut transaction, instance.component, changes).await?;
            if let Some(body) = intent {
                let sql = "INSERT INTO intents VALUES ($1, $2, $3, $4, $5) ON CONFLICT (component, instance) \
                           DO UPDATE SET revision = $3, id = $4, body = excluded.body";
                let insert = query(sql).bind(component).bind(index).bind(*revision).bind(id).bind(body);
                insert.execute(&mut *transaction).await?;
            }
            Ok(transaction.commit().await.map(|()| id)?)
        })
        .await
    }

    pub async fn forget_intent(&self, run: &Run, id: i64) -> Result<()> {
        let delete = query("DELETE FROM intents WHERE component = $1 AND id = $2").bind(run.instance.component.0);
        timed(async { Ok(delete.bind(id).execute(&self.pool).await.map(drop)?) }).await
    }
}
