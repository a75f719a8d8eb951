//! Publishes and consumes as fast as the other side allows, and checks every answer.

use std::{collections::VecDeque, fmt, time::Duration};

use anyhow::{anyhow, bail, ensure};
use bytesize::ByteSize;
use geminga_client::{Consumer, Event, Outgoing, Producer};
use hdrhistogram::Histogram;
use tokio::time::{Instant, MissedTickBehavior};

/// A payload starts with its number.
pub(super) const PAYLOAD_BYTES_MIN: u64 = size_of::<u64>() as u64;
const UNANSWERED_BYTES_MAX: usize = 256 << 20;
const SILENCE_MAX: Duration = Duration::from_mins(1);
const PROBE_INTERVAL: Duration = Duration::from_millis(2);
const ACKS_PER_WRITE: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) messages: u64,
    pub(super) time: Option<Duration>,
}

impl Extent {
    pub(super) fn of(messages: u64) -> Self {
        Self { messages, time: None }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Flow {
    messages: u64,
    bytes: u64,
    pub(super) time: Duration,
}

impl Flow {
    pub(super) fn rate(&self) -> f64 {
        self.messages as f64 / self.time.as_secs_f64().max(f64::EPSILON)
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, size) = (self.time.as_secs_f64().max(f64::EPSILON), ByteSize(self.bytes));
        write!(formatter, "{} messages ({size}) in {seconds:.1} s: ", self.messages)?;
        write!(formatter, "{:.0} messages/s, {}/s", self.rate(), ByteSize((self.bytes as f64 / seconds) as u64))
    }
}

/// The median, and the range.
pub(super) fn spread(mut figures: Vec<f64>, digits: usize) -> String {
    figures.sort_by(f64::total_cmp);
    let [low, median, high] = [0, figures.len() / 2, figures.len() - 1].map(|index| figures[index]);
    format!("{median:.digits$} ({low:.digits$} to {high:.digits$})")
}

pub(super) struct Latency(Histogram<u64>);

impl Latency {
    pub(super) fn of(times: impl IntoIterator<Item = Duration>) -> anyhow::Result<Self> {
        let mut latency = Self(Histogram::new(3)?);
        times.into_iter().try_for_each(|time| latency.record(time))?;
        Ok(latency)
    }

    fn record(&mut self, time: Duration) -> anyhow::Result<()> {
        Ok(self.0.record(time.as_nanos() as u64)?)
    }

    pub(super) fn micros(&self, quantile: f64) -> f64 {
        self.0.value_at_quantile(quantile) as f64 / 1000.0
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, high, highest] = [0.5, 0.99, 1.0].map(|quantile| self.micros(quantile));
        write!(formatter, "p50 {median:.0} µs, p99 {high:.0} µs, max {highest:.0} µs")
    }
}

#[derive(Clone)]
pub(super) struct Load {
    payload: Vec<u8>,
    in_flight: u64,
}

impl Load {
    pub(super) fn new(size: usize, in_flight: u64) -> Self {
        let payload = std::iter::repeat_with(rand::random).take(size).collect();
        Self { payload, in_flight: in_flight.min((UNANSWERED_BYTES_MAX / size) as u64) }
    }

    pub(super) fn payload(&mut self, number: u64) -> &[u8] {
        self.payload[..size_of_val(&number)].copy_from_slice(&number.to_le_bytes());
        &self.payload
    }

    pub(super) fn number_in(payload: &[u8]) -> anyhow::Result<u64> {
        payload.first_chunk().copied().map(u64::from_le_bytes).ok_or_else(|| anyhow!("a payload has no number"))
    }

    /// Latency runs from queueing a message to reading its receipt.
    pub(super) async fn publish(&mut self, producer: Producer, extent: Extent) -> anyhow::Result<(Flow, Latency)> {
        self.publish_as(producer, extent, |_| Outgoing::default()).await
    }

    /// `describe` gives all but the payload of the message with a number.
    pub(super) async fn publish_as<'a>(
        &mut self,
        mut producer: Producer,
        extent: Extent,
        mut describe: impl FnMut(u64) -> Outgoing<'a>,
    ) -> anyhow::Result<(Flow, Latency)> {
        let (began, mut latency, mut send_times) = (Instant::now(), Latency::of([])?, VecDeque::new());
        loop {
            let now = Instant::now();
            let has_time = extent.time.is_none_or(|time| now < began + time);
            while has_time && producer.unanswered() < self.in_flight && producer.sent() < extent.messages {
                send_times.push_back((producer.sent(), now));
                producer.push(Outgoing { payload: self.payload(producer.sent()), ..describe(producer.sent()) });
            }
            if producer.unanswered() == 0 {
                break;
            }
            let mut next = Some(producer.next().await?);
            let now = Instant::now();
            while let Some(receipt) = next {
                receipt.outcome.map_err(|reason| anyhow!("a publish failed: {reason}"))?;
                let sent = send_times.pop_front().filter(|(number, _)| *number == receipt.number);
                latency.record(now - sent.ok_or_else(|| anyhow!("a receipt came out of order"))?.1)?;
                next = if producer.unanswered() > 0 { producer.try_next()? } else { None };
            }
        }
        let (messages, time) = (producer.sent(), began.elapsed());
        producer.close().await?;
        Ok((Flow { messages, bytes: messages * self.payload.len() as u64, time }, latency))
    }
}

/// Acknowledges each message that `check` passes. It is given the message's number and payload.
pub(super) async fn consume(
    mut consumer: Consumer,
    extent: Extent,
    mut check: impl FnMut(u64, &[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<Flow> {
    let (began, mut flow) = (Instant::now(), Flow::default());
    while flow.messages < extent.messages && extent.time.is_none_or(|time| flow.time < time) {
        let deadline = extent.time.map_or(Instant::now() + SILENCE_MAX, |time| began + time);
        let Ok(first) = tokio::time::timeout_at(deadline, consumer.next()).await else {
            ensure!(extent.time.is_some(), "no message came for a minute, after {}", flow.messages);
            break;
        };
        let (mut next, end) = (Some(first?), extent.messages.min(flow.messages + ACKS_PER_WRITE as u64));
        while let Some(event) = next {
            let Event::Message(message) = event else { bail!("the broker sent no message but {event:?}") };
            check(flow.messages, &message.payload)?;
            consumer.acknowledge(message.id, None);
            flow.messages += 1;
            flow.bytes += message.payload.len() as u64;
            next = if flow.messages < end { consumer.try_next()? } else { None };
        }
        flow.time = began.elapsed();
    }
    consumer.close().await?;
    Ok(flow)
}

/// Publishes at a fixed rate while `work` runs. Latency counts from when each was meant to be sent.
pub(super) async fn probe(
    mut producer: Producer,
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<Latency> {
    let (mut ticks, mut times) = (tokio::time::interval(PROBE_INTERVAL), Vec::new());
    let (mut latencies, mut work, mut is_done) = (Vec::new(), std::pin::pin!(work), false);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Burst);
    while !is_done || latencies.len() < times.len() {
        tokio::select! {
            biased;
            receipt = producer.next(), if latencies.len() < times.len() => {
                receipt?.outcome.map_err(|reason| anyhow!("a publish failed: {reason}"))?;
                latencies.push(Instant::elapsed(&times[latencies.len()]));
            }
            time = ticks.tick(), if !is_done => {
                times.push(time);
                producer.push(Outgoing { payload: &[0; 1024], ..Outgoing::default() });
            }
            outcome = &mut work, if !is_done => is_done = outcome.map(|()| true)?,
        }
    }
    Latency::of(latencies)
}
