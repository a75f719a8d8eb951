//! Opens the database with settings that lose nothing, and migrates it.

use std::{path::PathBuf, time::Duration};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::{
    AnyPool, SqlStr,
    any::AnyPoolOptions,
    migrate::{Migration, MigrationType, Migrator},
};
use tokio::sync::watch;

use crate::error::{CatalogueError, Result};

/// Description, Postgres and SQLite, in order. A released migration is never edited.
const MIGRATIONS: &[(&str, &str, &str)] = &[(
    "catalogue",
    include_str!("../../../migrations/postgres/0001_catalogue.sql"),
    include_str!("../../../migrations/sqlite/0001_catalogue.sql"),
)];

/// A frozen process must hold no lock for long.
const POSTGRES_SESSION: &str = "SET statement_timeout = '10s'; SET lock_timeout = '5s'; \
     SET idle_in_transaction_session_timeout = '2s'; SET client_min_messages = warning; \
     SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') IN ('off', 'local')";
/// Anything less can lose a commit with the power.
const SQLITE_SESSION: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; \
     PRAGMA foreign_keys = ON; PRAGMA wal_autocheckpoint = 256; PRAGMA cache_size = -8192";

/// Has no `Debug`, because a URL may hold a password.
#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(String),
}

pub(crate) fn check_postgres_url(url: &str) -> Result<()> {
    let is_postgres = url.starts_with("postgres://") || url.starts_with("postgresql://");
    is_postgres
        .then_some(())
        .ok_or_else(|| CatalogueError::Invalid("the catalogue's URL must start with postgres://".into()))
}

/// `uses` is told each time that a connection is taken.
pub(crate) async fn connect(location: &Location, uses: watch::Sender<()>) -> Result<AnyPool> {
    sqlx::any::install_default_drivers();
    let (url, session, connections) = match location {
        Location::Postgres(url) => check_postgres_url(url).map(|()| (url.clone(), POSTGRES_SESSION, 8))?,
        Location::Sqlite(path) => {
            let path = path.to_str().ok_or_else(|| CatalogueError::Invalid(format!("{path:?} is not UTF-8")))?;
            // SQLite has one writer at a time, and one connection never finds it busy.
            (format!("sqlite://{}?mode=rwc", utf8_percent_encode(path, NON_ALPHANUMERIC)), SQLITE_SESSION, 1)
        }
    };
    // A pool hides why it cannot connect behind its own time-out.
    let first = <sqlx::AnyConnection as sqlx::Connection>::connect(&url);
    sqlx::Connection::close(crate::catalogue::timed(async { Ok(first.await?) }).await?).await?;
    let first_uses = uses.clone();
    let pool = AnyPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(Duration::from_secs(10))
        .test_before_acquire(false)
        .before_acquire(move |connection, about| {
            uses.send_replace(());
            Box::pin(async move {
                let may_be_stale = about.idle_for > Duration::from_secs(1);
                if may_be_stale { sqlx::Connection::ping(connection).await.map(|()| true) } else { Ok(true) }
            })
        })
        .after_connect(move |connection, _| {
            first_uses.send_replace(());
            Box::pin(async move { sqlx::raw_sql(session).execute(connection).await.map(drop) })
        })
        .connect(&url)
        .await?;

    let migrations = MIGRATIONS.iter().zip(1..).map(|(&(description, postgres, sqlite), version)| {
        let sql = if matches!(location, Location::Postgres(_)) { postgres } else { sqlite };
        Migration::new(version, description.into(), MigrationType::Simple, SqlStr::from_static(sql), false)
    });
    let mut migrator = Migrator::with_migrations(migrations.collect());
    // The next release's migrations only add, so that the two can run side by side.
    migrator.set_ignore_missing(true).run(&pool).await?;
    Ok(pool)
}
