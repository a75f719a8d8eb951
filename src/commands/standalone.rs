//! `geminga standalone`

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::Context;
use clap::Args;
use geminga_gateway::GatewayConfig;
use geminga_metadata::Location;
use geminga_protocol::Persistence;
use geminga_storage_node::Folder;

use super::{
    gateway_flags::{GatewayFlags, other_ports},
    serving::{OwnerFlags, ServerFlags, announce, cannot_use, lock_folder},
};
use crate::{Standalone, StandaloneConfig, services::reachable, values};

#[derive(Args)]
pub(super) struct Flags {
    /// Where messages are kept
    #[arg(long, value_name = "DIR", default_value = "./geminga-data")]
    data_dir: PathBuf,
    /// Keep the catalogue in Postgres (postgres://...), not in SQLite in the data folder
    #[arg(long, value_name = "URL")]
    metadata: Option<String>,
    /// The cluster's name, which is fixed at the first start
    #[arg(long, value_name = "NAME", default_value = "standalone", value_parser = values::cluster)]
    cluster: String,
    /// Start even though a synced part of the journal is lost, and go on without its messages
    #[arg(long)]
    accept_journal_damage: bool,
    #[command(flatten)]
    owner: OwnerFlags,
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    gateway: GatewayFlags,
}

pub(super) async fn run(flags: Flags) -> anyhow::Result<()> {
    let serve = async |stopping| {
        let gateway = flags.gateway.config(Persistence::SINGLE)?;
        let (_lock, listeners) = (lock_folder(&flags.data_dir, "lock")?, flags.gateway.listen()?);
        let disk = Folder::open(&flags.data_dir.join("storage")).with_context(|| cannot_use(&flags.data_dir))?;
        let (catalogue, addresses) = (flags.metadata.clone().map(Location::Postgres), listeners.addresses()?);
        let config = StandaloneConfig {
            catalogue: catalogue.unwrap_or_else(|| Location::Sqlite(flags.data_dir.join("catalogue.sqlite"))),
            board: flags.server.board(&flags.cluster)?,
            cluster: flags.cluster.clone(),
            memory_bytes: flags.server.memory()?,
            ledger_bytes: flags.owner.ledger_size,
            key_assignment: flags.owner.key_assignment,
            accept_journal_damage: flags.accept_journal_damage,
            tier: flags.owner.tier.clone(),
            data_dir: flags.data_dir.clone(),
        };
        let broker = Standalone::open(Arc::new(disk), listeners, config).await.context("cannot start")?;
        announce(banner(&flags, &gateway, addresses.http, &other_ports(&addresses)?));
        Ok(broker.serve(gateway, stopping).await?)
    };
    flags.server.run(serve).await
}

fn banner(flags: &Flags, gateway: &GatewayConfig, bound: SocketAddr, ports: &str) -> String {
    let address = reachable(bound);
    let url = if address.to_string() == "127.0.0.1:8080" { String::new() } else { format!(" --url http://{address}") };
    let (access, first_step) = match (&gateway.verifier, &flags.gateway.token_secret_key, gateway.superusers.first()) {
        (Some(_), Some(key), Some(role)) => (
            "by token",
            format!("export GEMINGA_TOKEN=$(geminga token create --secret-key {key:?} --subject {role:?})\n  "),
        ),
        (Some(_), ..) => ("by token", "export GEMINGA_TOKEN=...\n  ".into()),
        (None, ..) if gateway.authenticates() => ("by client certificate", String::new()),
        (None, ..) if flags.gateway.exposed_address().is_none() => {
            ("open to this machine, with no token", String::new())
        }
        (None, ..) => ("OPEN TO THE NETWORK, with no token", String::new()),
    };
    let catalogue = if flags.metadata.is_some() { "Postgres" } else { "SQLite" };
    format!(
        "Geminga {version} is listening on http://{bound}{ports}\n  \
           data    {data}, with the catalogue in {catalogue}\n  \
           access  {access}\n\n\
         Try:\n  \
           {first_step}geminga produce greetings -m hello{url}\n  \
           geminga consume greetings -n 1{url}\n\n\
         Console    http://{address}/\n\
         WebSocket  ws://{address}/ws/v2/producer/persistent/public/default/greetings\n\
         API docs   http://{address}/docs",
        version = env!("CARGO_PKG_VERSION"),
        data = flags.data_dir.display(),
    )
}
