//! Databases on the Postgres that `tests/run` starts.

use sqlx::{AssertSqlSafe, Connection, PgConnection};

/// `None`, and the test is skipped, if there is no Postgres and this is not CI.
pub(crate) async fn new_database() -> Option<String> {
    let server = std::env::var("TEST_POSTGRES_URL").ok().or_else(|| super::skip("TEST_POSTGRES_URL"))?;
    let name = format!("test_{:016x}", rand::random::<u64>());
    let mut connection = PgConnection::connect(&server).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut connection).await.unwrap();
    Some(format!("{}/{name}", server.rsplit_once('/').unwrap().0))
}
