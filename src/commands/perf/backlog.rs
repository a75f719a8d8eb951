//! Shows that a backlog far larger than the broker's memory is written and read back whole.

use anyhow::ensure;
use bytesize::ByteSize;
use clap::Args;
use geminga_protocol::{SubscriptionName, TopicName};

use super::{
    LoadFlags, ScratchFlags,
    load::{self, Extent},
    servers::Server,
};
use crate::{memory, process::note, values};

#[derive(Args)]
pub(super) struct Flags {
    /// How much to write before reading any of it
    #[arg(long, value_name = "SIZE", default_value = "10GiB", value_parser = values::size_in(1..=u64::MAX))]
    total: u64,
    /// The broker's --memory
    #[arg(long, value_name = "SIZE", default_value = "512MiB")]
    #[arg(value_parser = values::size_in(memory::BUDGET_MIN..=u64::MAX))]
    memory: u64,
    #[command(flatten)]
    load: LoadFlags,
    #[command(flatten)]
    scratch: ScratchFlags,
}

pub(super) async fn run(flags: Flags) -> anyhow::Result<String> {
    let broker = Server::broker(&flags.scratch, &[&format!("--memory={}", flags.memory)]).await?;
    let (topic, subscription): (TopicName, SubscriptionName) = ("backlog".parse()?, "perf".parse()?);
    let consumer = || broker.endpoint.consumer(&topic, &subscription, &[]);
    consumer().await?.close().await?;

    let (mut load, extent) = (flags.load.load(), Extent::of(flags.total.div_ceil(flags.load.size)));
    note(format_args!("writing {}", ByteSize(flags.total)));
    let (written, _) = load.publish(broker.endpoint.producer(&topic, &[]).await?, extent).await?;
    note("reading it back");
    let read = load::consume(consumer().await?, extent, |number, payload| {
        ensure!(payload == load.payload(number), "message {number} did not come back as it was sent");
        Ok(())
    });
    let read = read.await?;

    let peak =
        broker.child.peak_memory().map_or("not known on this system".into(), |bytes| ByteSize(bytes).to_string());
    broker.stop().await?;
    let budget = ByteSize(flags.memory);
    Ok(format!("written      {written}\nread back    {read}\npeak memory  {peak}, with --memory {budget}"))
}
