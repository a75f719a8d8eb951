//! Shows what delays, holes between acks and filters cost at scale. Each gets a broker of its own.

use std::{
    cell::RefCell,
    collections::HashMap,
    time::{Duration, SystemTime},
};

use anyhow::{Context, anyhow, bail, ensure};
use bytesize::ByteSize;
use clap::Args;
use geminga_client::{Event, Outgoing};
use geminga_protocol::{Properties, Timestamp};
use tokio::time::Instant;

use super::{
    ScratchFlags,
    load::{self, Extent, Latency, Load, spread},
    servers::Server,
};
use crate::process::note;

const BROKER_FLAGS: [&str; 1] = ["--memory=512MiB"];
const SMALL_BYTES: usize = 128;
const IN_FLIGHT: u64 = 5000;
const ROUNDS: usize = 5;
const DAY: Duration = Duration::from_hours(24);
const PROBES_MAX: u64 = 5000;
/// Probes are published among distant messages, so that their times go to storage with those.
const PROBE_STRIDE: u64 = 20;
const SHARED: (&str, &str) = ("subscriptionType", "Shared");

#[derive(Args)]
pub(super) struct Flags {
    /// How many delayed messages are pending; 0 leaves this part out
    #[arg(long, value_name = "COUNT", default_value = "10000000")]
    delayed: u64,
    /// How many unacknowledged messages lie between acknowledged ones; 0 leaves this part out
    #[arg(long, value_name = "COUNT", default_value = "5000000")]
    holes: u64,
    /// How many messages a filter is given; 0 leaves this part out
    #[arg(long, value_name = "COUNT", default_value = "1000000")]
    filtered: u64,
    #[command(flatten)]
    scratch: ScratchFlags,
}

pub(super) async fn run(Flags { delayed, holes, filtered, scratch }: Flags) -> anyhow::Result<String> {
    let (start, mut lines) = (|| Server::broker(&scratch, &BROKER_FLAGS), Vec::new());
    if delayed > 0 {
        lines.push(measure_delays(start().await?, delayed).await?);
    }
    if holes > 0 {
        lines.push(measure_holes(start().await?, holes).await?);
    }
    for size in [SMALL_BYTES, 1024].into_iter().filter(|_| filtered > 0) {
        lines.push(measure_filter(start().await?, filtered.next_multiple_of(100), size).await?);
    }
    Ok(lines.join("\n"))
}

impl Server {
    /// The rate from the first publish to the last delivery.
    async fn pass_through(&self, topic: &str, count: u64) -> anyhow::Result<f64> {
        let (producer, consumer) = (self.producer(topic).await?, self.consumer(topic, "perf", &[SHARED]).await?);
        let mut load = Load::new(SMALL_BYTES, IN_FLIGHT);
        let consume = load::consume(consumer, Extent::of(count), |_, _| Ok(()));
        Ok(tokio::try_join!(load.publish(producer, Extent::of(count)), consume)?.1.rate())
    }
}

fn distant() -> Outgoing<'static> {
    let due = Timestamp::now().after(DAY + (365 * DAY).mul_f64(rand::random()));
    Outgoing { deliver_at: Some(due), ..Outgoing::default() }
}

async fn measure_delays(broker: Server, count: u64) -> anyhow::Result<String> {
    let (undelayed, mut load) = (count.div_ceil(30), Load::new(SMALL_BYTES, IN_FLIGHT));
    for topic in ["plain", "delays"] {
        broker.pass_through(topic, undelayed).await?;
    }
    note(format_args!("delaying {count} messages"));
    let before = broker.child.memory();
    let (written, _) = load.publish_as(broker.producer("delays").await?, Extent::of(count), |_| distant()).await?;
    let added = |after: Option<u64>| Some(ByteSize(after?.saturating_sub(before?)));
    let memory = added(broker.child.memory()).zip(added(broker.child.peak_memory()));
    let memory =
        memory.map_or("not known on this system".into(), |(now, peak)| format!("{now}, and {peak} at the peak"));

    let (mut rates, mut shares) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let (plain, beside) =
            (broker.pass_through("plain", undelayed).await?, broker.pass_through("delays", undelayed).await?);
        rates.push(beside);
        shares.push(beside / plain);
    }
    let lateness = measure_lateness(&broker, PROBES_MAX.min(count.div_ceil(PROBE_STRIDE))).await?;
    let (broker, began) = (broker.kill_and_start(&BROKER_FLAGS).await?, Instant::now());
    broker.pass_through("delays", 1).await?;
    let recovery = began.elapsed().as_millis();
    broker.stop().await?;
    Ok(format!(
        "delayed      {written}\n  memory added          {memory}\n  undelayed beside them {} messages/s\n  \
         share of a plain rate {}\n  lateness of due ones  {lateness}\n  flowing after SIGKILL {recovery} ms",
        spread(rates, 0),
        spread(shares, 2),
    ))
}

/// The probes fall due at one a millisecond, when the topic has gone silent.
async fn measure_lateness(broker: &Server, probes: u64) -> anyhow::Result<Latency> {
    let (producer, consumer) = (broker.producer("delays").await?, broker.consumer("delays", "perf", &[SHARED]).await?);
    let first = Timestamp::now().after(Duration::from_millis(500 + probes * 3 / 2));
    let (times, mut lateness) = (RefCell::new(HashMap::new()), Vec::new());
    let describe = |number: u64| {
        if !number.is_multiple_of(PROBE_STRIDE) {
            return distant();
        }
        let due = first.after(Duration::from_millis(rand::random_range(0..probes)));
        times.borrow_mut().insert(number, due);
        Outgoing { deliver_at: Some(due), ..Outgoing::default() }
    };
    let check = |_, payload: &[u8]| {
        let due = times.borrow_mut().remove(&Load::number_in(payload)?).context("a message came that is not due")?;
        let due = SystemTime::UNIX_EPOCH + Duration::from_millis(due.0);
        lateness.push(due.elapsed().map_err(|early| anyhow!("a message came {:?} early", early.duration()))?);
        Ok(())
    };
    let mut load = Load::new(SMALL_BYTES, IN_FLIGHT);
    let publish = load.publish_as(producer, Extent::of(probes * PROBE_STRIDE), describe);
    tokio::try_join!(publish, load::consume(consumer, Extent::of(probes), check))?;
    Latency::of(lateness)
}

async fn measure_holes(broker: Server, holes: u64) -> anyhow::Result<String> {
    note(format_args!("leaving {holes} holes"));
    let mut consumer = broker.consumer("holes", "perf", &[("pullMode", "true")]).await?;
    // The last is not acknowledged either, so any that comes again in error comes before it.
    Load::new(SMALL_BYTES, IN_FLIGHT).publish(broker.producer("holes").await?, Extent::of(2 * holes + 1)).await?;
    let (began, mut confirmed) = (Instant::now(), 0);
    consumer.permit(IN_FLIGHT as u32);
    while confirmed < holes {
        match consumer.next().await? {
            Event::Message(message) if Load::number_in(&message.payload)? % 2 == 1 => {
                consumer.acknowledge(message.id, Some(0))
            }
            Event::Message(_) => {}
            Event::Answer { result: Ok(()), .. } => {
                confirmed += 1;
                consumer.permit(2);
            }
            other => bail!("the broker sent {other:?}"),
        }
    }
    let (acking, peak) = (began.elapsed(), broker.child.peak_memory());
    let (broker, began) = (broker.kill_and_start(&BROKER_FLAGS).await?, Instant::now());
    let consumer = broker.consumer("holes", "perf", &[]).await?;
    let recovery = began.elapsed().as_millis();
    let check = |index, payload: &[u8]| {
        let number = Load::number_in(payload)?;
        ensure!(number == 2 * index, "message {number} came where {} should have", 2 * index);
        Ok(())
    };
    let read = load::consume(consumer, Extent::of(holes + 1), check).await?;
    broker.stop().await?;
    Ok(format!(
        "holes        {holes}, left by {:.0} confirmed acks/s\n  peak memory           {}\n  \
         attached after SIGKILL {recovery} ms\n  read back, none twice {read}",
        holes as f64 / acking.as_secs_f64(),
        peak.map_or("not known on this system".into(), |bytes| ByteSize(bytes).to_string()),
    ))
}

async fn measure_filter(broker: Server, count: u64, size: usize) -> anyhow::Result<String> {
    note(format_args!("filtering {count} messages of {size} bytes"));
    let properties =
        Vec::from_iter((0..100).map(|amount: u32| {
            Properties::from([("region".into(), "eu".into()), ("amount".into(), amount.to_string())])
        }));
    let describe = |number| Outgoing { properties: Some(&properties[number as usize % 100]), ..Outgoing::default() };
    broker.consumer("filter", "keeper", &[]).await?.close().await?;
    Load::new(size, IN_FLIGHT).publish_as(broker.producer("filter").await?, Extent::of(count), describe).await?;
    let (mut times, mut ratios) = ([Vec::new(), Vec::new()], Vec::new());
    for round in 0..ROUNDS {
        for (times, (filter, stride)) in times.iter_mut().zip([("", 1), ("region = 'eu' AND amount > 98", 100)]) {
            let consumer = broker.consumer("filter", &format!("{round}-{stride}"), &[("filter", filter)]).await?;
            let check = |index: u64, payload: &[u8]| {
                ensure!(Load::number_in(payload)? + 1 == (index + 1) * stride, "the filter let the wrong message by");
                Ok(())
            };
            times.push(load::consume(consumer, Extent::of(count / stride), check).await?.time.as_secs_f64());
        }
        ratios.push(times[0][round] / times[1][round]);
    }
    broker.stop().await?;
    let [all, some] = times.map(|times| spread(times, 2));
    Ok(format!(
        "filter       {count} messages of {size} bytes\n  drained with none     {all} s\n  \
         with one that passes 1% {some} s\n  times as fast         {}",
        spread(ratios, 1)
    ))
}
