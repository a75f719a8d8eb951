//! The noisy tenant of `perf sharing`. It is a process of its own, so that it does not hold up the measuring.

use std::time::Duration;

use clap::Args;
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use geminga_protocol::TopicName;

use super::load::{Extent, Load};
use crate::{
    commands::{BrokerFlags, serving::announce},
    process,
};

pub(super) const TENANT: &str = "noisy";
const TOPICS: usize = 20;
/// It stands for clients on other machines, which would take none of the broker's processor.
const NICENESS: i32 = 19;
const CONCURRENT_HANDSHAKES: usize = 200;

#[derive(Args)]
pub(super) struct Flags {
    #[arg(long)]
    sockets: usize,
    #[arg(long)]
    millis: u64,
    #[command(flatten)]
    broker: BrokerFlags,
}

/// One socket in ten publishes as fast as it is let. The others are readers of the same topics that never read.
pub(super) async fn run(Flags { sockets, millis, broker }: Flags) -> anyhow::Result<String> {
    process::raise_open_file_limit();
    rustix::process::nice(NICENESS)?;
    announce("flooding now");
    let (endpoint, producers) = (broker.endpoint()?, sockets.div_ceil(10));
    let topics = (0..TOPICS).map(|number| format!("{TENANT}/perf/{number}").parse());
    let topics = topics.collect::<Result<Vec<TopicName>, _>>()?;
    let each = |count| stream::iter(topics.iter().cycle().take(count));
    let readers =
        each(sockets - producers).map(|topic| endpoint.reader(topic, &[])).buffer_unordered(CONCURRENT_HANDSHAKES);
    let readers: Vec<_> = readers.try_collect().await?;
    let producers = each(producers).map(|topic| endpoint.producer(topic, &[])).buffer_unordered(CONCURRENT_HANDSHAKES);
    let extent = Extent { messages: u64::MAX, time: Some(Duration::from_millis(millis)) };
    let publish = async |producer| anyhow::Ok(Load::new(1024, 1000).publish(producer, extent).await?.0);
    let flows = try_join_all(producers.try_collect::<Vec<_>>().await?.into_iter().map(publish)).await?;
    let rate: f64 = flows.iter().map(|flow| flow.rate()).sum();
    Ok(format!("{} readers that never read, and {} producers at {rate:.0} messages/s", readers.len(), flows.len()))
}
