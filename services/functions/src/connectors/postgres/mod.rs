//! The Postgres source and sink.

mod changes;
mod pgoutput;
mod sink;
mod source;
mod steps;

use geminga_components::Database;
use sqlx::{Connection, PgConnection, postgres::PgConnectOptions};

pub(super) use self::sink::Table;
pub(crate) use self::source::capture;
use crate::error::{InstanceError, Result};

/// A worker that freezes must hold no lock for long, and what is acknowledged must have been synced.
const SESSION: &str = "SET idle_in_transaction_session_timeout = '30s'; SET client_min_messages = error; \
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

impl From<sqlx::Error> for InstanceError {
    fn from(error: sqlx::Error) -> Self {
        Self::Connector(format!("Postgres: {error}"))
    }
}

async fn connect(Database { host, port, name, user, password, ssl_mode, .. }: &Database) -> Result<PgConnection> {
    // sqlx starts from the environment, and all of that but a client's key can be replaced.
    if std::env::var_os("PGSSLKEY").is_some() {
        return Err(InstanceError::Connector("the worker has PGSSLKEY, which a tenant must not use; unset it".into()));
    }
    let options = PgConnectOptions::new_without_pgpass().host(host).port(*port).database(name);
    let options = options.username(user).password(password).ssl_mode(ssl_mode.parse()?).application_name("geminga");
    let mut connection = PgConnection::connect_with(&options).await?;
    sqlx::raw_sql(SESSION).execute(&mut connection).await?;
    Ok(connection)
}

fn quoted(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}
