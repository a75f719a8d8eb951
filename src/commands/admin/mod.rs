//! `geminga admin`, with the nouns and verbs of Pulsar's `pulsar-admin`.

mod jobs;

use clap::Subcommand;

pub(super) use self::jobs::follow;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Work on a topic's stored messages
    #[command(subcommand)]
    Topics(jobs::Command),
}

pub(super) async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Topics(command) => jobs::run(command).await,
    }
}
