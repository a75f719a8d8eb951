//! Gathers the like operations of many topics into one transaction, with one statement for all of them.

use std::fmt::Write;

use sqlx::{
    Any, AnyConnection, AnyPool, AssertSqlSafe, FromRow,
    any::{AnyArguments, AnyRow},
    query::QueryAs,
};
use tokio::sync::{mpsc, oneshot};

use crate::{
    catalogue::timed,
    error::{CatalogueError, Result},
};

pub(crate) const BATCH_MAX: usize = 64;
const QUEUED_MAX: usize = 4096;

pub(crate) struct Batcher<In, Out>(mpsc::Sender<(In, oneshot::Sender<Result<Out>>)>);

impl<In: Send + 'static, Out: Send + 'static> Batcher<In, Out> {
    /// `run` is given whatever has queued during its last run, and answers each in order.
    pub(crate) fn start<F>(pool: AnyPool, run: impl Fn(AnyPool, Vec<In>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Vec<Result<Out>>>> + Send,
    {
        let (sender, mut queue) = mpsc::channel::<(In, oneshot::Sender<_>)>(QUEUED_MAX);
        tokio::spawn(async move {
            let mut jobs = Vec::new();
            while queue.recv_many(&mut jobs, BATCH_MAX).await > 0 {
                let (inputs, replies): (Vec<_>, Vec<_>) =
                    jobs.drain(..).filter(|(_, reply)| !reply.is_closed()).unzip();
                if inputs.is_empty() {
                    continue;
                }
                let outcomes = match timed(run(pool.clone(), inputs)).await {
                    Ok(outcomes) => outcomes,
                    Err(error) => replies.iter().map(|_| Err(error.clone())).collect(),
                };
                // A caller may have stopped waiting.
                replies.into_iter().zip(outcomes).for_each(|(reply, outcome)| _ = reply.send(outcome));
            }
        });
        Self(sender)
    }

    pub(crate) async fn submit(&self, input: In) -> Result<Out> {
        let (reply, outcome) = oneshot::channel();
        let stopped = || CatalogueError::Unavailable("the process is stopping".into());
        timed(async {
            self.0.send((input, reply)).await.map_err(|_| stopped())?;
            outcome.await.map_err(|_| stopped())?
        })
        .await
    }
}

pub(crate) type Statement<O> = QueryAs<'static, Any, O, AnyArguments>;

/// Lets `sql` read `rows` as the table `batch`, of these columns. `bind` binds one row.
///
/// The last row is repeated up to one of a few lengths, so that each connection prepares only a few statements.
pub(crate) async fn with_batch<R, O>(
    connection: &mut AnyConnection,
    (columns, rows): (&'static str, &[R]),
    sql: &'static str,
    bind: impl Fn(Statement<O>, &R) -> Statement<O>,
) -> sqlx::Result<Vec<O>>
where
    O: for<'r> FromRow<'r, AnyRow> + Send + Unpin,
{
    let (length, width) =
        ([1, 4, 16].into_iter().find(|it| rows.len() <= *it).unwrap_or(BATCH_MAX), columns.split(',').count());
    // SQLite searches all of a statement's numbered parameters for each that is bound.
    let is_numbered = connection.backend_name() != "SQLite";
    let mut values = String::new();
    for index in 0..length * width {
        let joint = if index % width > 0 {
            ", "
        } else if index > 0 {
            "), ("
        } else {
            ""
        };
        // Writing to a string cannot fail.
        if is_numbered { write!(values, "{joint}${}", index + 1) } else { write!(values, "{joint}?") }.ok();
    }
    let statement = sqlx::query_as(AssertSqlSafe(format!("WITH batch ({columns}) AS (VALUES ({values})) {sql}")));
    let statement = rows.iter().chain(rows.last().into_iter().cycle()).take(length).fold(statement, bind);
    statement.fetch_all(connection).await
}
