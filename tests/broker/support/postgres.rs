//! Databases on the Postgres that `tests/run` starts, and a look into any catalogue.

use sqlx::{AnyConnection, AssertSqlSafe, Connection, PgConnection};

/// `None`, and the test is skipped, if there is no Postgres and this is not CI.
pub(crate) async fn new_database() -> Option<String> {
    let server = std::env::var("TEST_POSTGRES_URL").ok().or_else(|| super::skip("TEST_POSTGRES_URL"))?;
    let name = format!("test_{:016x}", rand::random::<u64>());
    let mut connection = PgConnection::connect(&server).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut connection).await.unwrap();
    Some(format!("{}/{name}", server.rsplit_once('/').unwrap().0))
}

/// `rows` follows FROM. Unlike a request, this does not load a topic.
pub(crate) async fn count_rows(url: &str, rows: &str) -> i64 {
    sqlx::any::install_default_drivers();
    let mut connection = AnyConnection::connect(url).await.unwrap();
    let counts =
        sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {rows}"))).fetch_all(&mut connection).await;
    connection.close().await.unwrap();
    counts.unwrap()[0]
}

pub(crate) async fn until_rows(url: &str, rows: &str, count: i64) {
    super::eventually(&format!("{count} of {rows}"), async || count_rows(url, rows).await == count).await;
}
