//! Compares a broker with the limits of its machine, in interleaved rounds, so that both meet the same noise.

use std::{fmt::Write, sync::Arc, time::Duration};

use bytesize::ByteSize;
use clap::Args;
use geminga_protocol::TopicName;
use geminga_storage_node::{Folder, measure_sync};

use super::{
    LoadFlags, ScratchFlags,
    load::{Extent, Flow, Latency, Load},
    servers::Server,
};
use crate::{process::note, values};

const LATENCY_SAMPLES: u64 = 3000;

#[derive(Args)]
#[group(id = "limits")]
pub(super) struct Flags {
    #[command(flatten)]
    load: LoadFlags,
    /// How often to measure each thing
    #[arg(long, value_name = "COUNT", default_value = "5", value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// How long each pipelined run lasts
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = values::duration)]
    duration: Duration,
    #[command(flatten)]
    scratch: ScratchFlags,
}

/// Rates are in messages a second, and times are medians in microseconds.
struct Round {
    storage_free_rate: f64,
    broker_rate: f64,
    round_trip: f64,
    journal_sync: f64,
    broker_latency: f64,
}

type Row = (&'static str, usize, fn(&Round) -> f64);

const ROWS: [Row; 7] = [
    ("pipelined, storage-free server (messages/s)", 0, |round| round.storage_free_rate),
    ("pipelined, Geminga (messages/s)", 0, |round| round.broker_rate),
    ("  Geminga's share (%)", 0, |round| 100.0 * round.broker_rate / round.storage_free_rate),
    ("one at a time, WebSocket round trip (p50 µs)", 0, |round| round.round_trip),
    ("one at a time, journal sync (p50 µs)", 0, |round| round.journal_sync),
    ("one at a time, Geminga (p50 µs)", 0, |round| round.broker_latency),
    ("  Geminga over round trip plus sync", 2, |round| round.broker_latency / (round.round_trip + round.journal_sync)),
];

pub(super) async fn compare(flags: Flags) -> anyhow::Result<String> {
    let mut rounds = Vec::new();
    for number in 1..=flags.rounds {
        note(format_args!("round {number} of {}", flags.rounds));
        rounds.push(measure_round(&flags).await?);
    }
    let (size, in_flight) = (ByteSize(flags.load.size), flags.load.in_flight);
    let mut report = format!("{size} payloads, {in_flight} in flight, each synced before its receipt\n\n");
    write!(report, "{:<46}{:>10}{:>10}{:>10}", "", "median", "lowest", "highest")?;
    for (name, digits, figure) in ROWS {
        let mut figures: Vec<f64> = rounds.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        let last = figures.len() - 1;
        let (median, lowest, highest) =
            (figures[last / 2].midpoint(figures[last.div_ceil(2)]), figures[0], figures[last]);
        write!(report, "\n{name:<46}{median:>10.digits$}{lowest:>10.digits$}{highest:>10.digits$}")?;
    }
    Ok(report)
}

async fn measure_round(flags: &Flags) -> anyhow::Result<Round> {
    let (round_trip, storage_free) = measure_server(Server::storage_free().await?, flags).await?;
    let scratch = flags.scratch.create()?;
    let syncs =
        measure_sync(Arc::new(Folder::open(scratch.path())?), flags.load.size as usize, samples(flags) as usize);
    let (broker_latency, broker) = measure_server(Server::broker(&flags.scratch, &[]).await?, flags).await?;
    Ok(Round {
        storage_free_rate: storage_free.rate(),
        broker_rate: broker.rate(),
        round_trip: round_trip.micros(0.5),
        journal_sync: Latency::of(syncs?)?.micros(0.5),
        broker_latency: broker_latency.micros(0.5),
    })
}

/// Fewer for large payloads, to write at most 256 MiB.
fn samples(flags: &Flags) -> u64 {
    LATENCY_SAMPLES.min((256 << 20) / flags.load.size)
}

async fn measure_server(server: Server, flags: &Flags) -> anyhow::Result<(Latency, Flow)> {
    let topic: TopicName = "perf".parse()?;
    let (counted, producer) = (Extent::of(samples(flags)), || server.endpoint.producer(&topic, &[]));
    let (_, latency) = Load::new(flags.load.size as usize, 1).publish(producer().await?, counted).await?;
    let timed = Extent { messages: u64::MAX, time: Some(flags.duration) };
    let (flow, _) = flags.load.load().publish(producer().await?, timed).await?;
    server.stop().await?;
    Ok((latency, flow))
}
