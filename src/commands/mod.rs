//! The commands, each in a module with its flags.

mod admin;
mod child;
mod cluster;
mod consume;
mod doctor;
mod gateway_flags;
mod lines;
mod perf;
mod produce;
mod serving;
mod standalone;
mod token;

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Context;
use clap::{Args, Parser, Subcommand};
use geminga_client::Endpoint;
use tokio::runtime::Builder;

/// How many tasks a busy thread runs before it looks for others that have become ready. At tokio's 61, a quiet tenant's
/// message would go unnoticed for as many turns of a busy one.
const TASKS_BETWEEN_POLLS: u32 = 2;

#[derive(Parser)]
#[command(name = "geminga", version, about, after_help = SETTINGS_HELP)]
pub(crate) struct Program {
    #[command(subcommand)]
    command: Command,
}

const SETTINGS_HELP: &str = "Each flag is also a variable (--data-dir is GEMINGA_DATA_DIR) and a key of the file in \
                             --config (data-dir). A flag wins over a variable, and a variable over the file.";

#[derive(Subcommand)]
enum Command {
    /// Run a whole broker in this process
    #[command(after_help = SETTINGS_HELP)]
    Standalone(standalone::Flags),
    /// Run a whole cluster on this machine, for trying it out
    Cluster(cluster::local::Flags),
    /// Run a cluster's gateway, which clients connect to
    #[command(after_help = SETTINGS_HELP)]
    Gateway(cluster::roles::Gateway),
    /// Run one of a cluster's topic owners
    #[command(after_help = SETTINGS_HELP)]
    TopicOwner(cluster::roles::TopicOwner),
    /// Run one of a cluster's storage nodes
    #[command(after_help = SETTINGS_HELP)]
    StorageNode(cluster::roles::Storage),
    /// Run a cluster's controller, which places bundles and repairs ledgers
    #[command(after_help = SETTINGS_HELP)]
    Controller(cluster::roles::Controller),
    /// Run one of a cluster's workers for functions and connectors
    #[command(after_help = SETTINGS_HELP)]
    Functions(cluster::roles::Functions),
    /// Publish messages: each line of a file or of standard input, or each -m
    Produce(produce::Flags),
    /// Print a topic's messages
    Consume(consume::Flags),
    /// Administer a running broker
    Admin(admin::Flags),
    /// Check Postgres, Redis, the tier, disks and ports, and say how to mend what is wrong
    #[command(after_help = SETTINGS_HELP)]
    Doctor(doctor::Flags),
    /// Make keys and tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Measure a broker against this machine's limits, or put load on a running one
    Perf(perf::Flags),
    /// Print the OpenAPI document of the HTTP routes
    Openapi,
    /// Print a script that completes commands and flags in this shell
    Completions { shell: clap_complete::Shell },
}

impl Program {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let is_broker = matches!(
            self.command,
            Command::Standalone(_)
                | Command::Gateway(_)
                | Command::TopicOwner(_)
                | Command::StorageNode(_)
                | Command::Functions(_)
        );
        let mut builder = if is_broker { Builder::new_multi_thread() } else { Builder::new_current_thread() };
        let runtime = builder
            .event_interval(TASKS_BETWEEN_POLLS)
            .global_queue_interval(TASKS_BETWEEN_POLLS)
            .on_thread_park(crate::memory::release_unused)
            .enable_all()
            .build()?;
        let outcome = runtime.block_on(async {
            match self.command {
                Command::Standalone(flags) => standalone::run(flags).await,
                Command::Cluster(flags) => cluster::local::run(flags).await,
                Command::Gateway(role) => role.run().await,
                Command::TopicOwner(role) => role.run().await,
                Command::StorageNode(role) => role.run().await,
                Command::Controller(role) => role.run().await,
                Command::Functions(role) => role.run().await,
                Command::Produce(flags) => produce::run(flags).await,
                Command::Consume(flags) => consume::run(flags).await,
                Command::Admin(flags) => admin::run(flags).await,
                Command::Doctor(flags) => doctor::run(flags).await,
                Command::Completions { shell } => print_completions(shell),
                Command::Token(command) => token::run(command),
                Command::Perf(flags) => perf::run(flags).await,
                Command::Openapi => Ok(writeln!(io::stdout(), "{}", geminga_gateway::openapi_json()?)?),
            }
        });
        runtime.shutdown_background();
        outcome
    }
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::settings::command::<Program>(), "geminga", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

/// How a client command reaches its broker.
#[derive(Args)]
struct BrokerFlags {
    /// The broker's address
    #[arg(long, default_value = "http://127.0.0.1:8080")]
    url: String,
    /// A token, if the broker asks for one. GEMINGA_TOKEN keeps it out of the list of processes
    #[arg(long)]
    token: Option<String>,
    /// A file that holds the token
    #[arg(long, value_name = "FILE", conflicts_with = "token")]
    token_file: Option<PathBuf>,
}

impl BrokerFlags {
    fn endpoint(&self) -> anyhow::Result<Endpoint> {
        let read =
            |path| token::read_token(path).with_context(|| format!("cannot use the token in {}", path.display()));
        let token = self.token_file.as_deref().map(read).transpose()?.or_else(|| self.token.clone());
        Ok(Endpoint::new(&self.url, token.as_deref())?)
    }
}
