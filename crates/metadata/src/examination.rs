//! Looks at a Postgres that is to hold a catalogue, and changes nothing in it.

use sqlx::{AnyConnection, Connection, query_as};

use crate::{catalogue::timed, connect::check_postgres_url, error::Result};

pub struct PostgresFacts {
    pub version: String,
    /// `fsync` and `full_page_writes` are both on.
    pub survives_power_loss: bool,
    pub is_read_only: bool,
    pub may_create_tables: bool,
    pub has_asynchronous_standbys: bool,
    pub spare_connections: i64,
    /// If it holds a catalogue: its cluster, and why that is halted.
    pub catalogue: Option<(String, Option<String>)>,
}

const FACTS: &str = "SELECT current_setting('server_version'), \
     current_setting('fsync') = 'on' AND current_setting('full_page_writes') = 'on', \
     current_setting('transaction_read_only') = 'on', \
     coalesce(has_schema_privilege(current_schema(), 'CREATE'), false), \
     EXISTS (SELECT FROM pg_stat_replication) AND current_setting('synchronous_standby_names') = '', \
     current_setting('max_connections')::bigint - (SELECT sum(numbackends)::bigint FROM pg_stat_database), \
     to_regclass('catalogue') IS NOT NULL";

pub async fn examine_postgres(url: &str) -> Result<PostgresFacts> {
    check_postgres_url(url)?;
    sqlx::any::install_default_drivers();
    timed(async {
        let mut connection = AnyConnection::connect(url).await?;
        let (
            version,
            survives_power_loss,
            is_read_only,
            may_create_tables,
            has_asynchronous_standbys,
            spare_connections,
            has_catalogue,
        ) = query_as(FACTS).fetch_one(&mut connection).await?;
        let catalogue = match has_catalogue {
            true => query_as("SELECT cluster, halted FROM catalogue").fetch_optional(&mut connection).await?,
            false => None,
        };
        connection.close().await?;
        Ok(PostgresFacts {
            version,
            survives_power_loss,
            is_read_only,
            may_create_tables,
            has_asynchronous_standbys,
            spare_connections,
            catalogue,
        })
    })
    .await
}
