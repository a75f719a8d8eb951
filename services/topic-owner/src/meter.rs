//! Counts messages and bytes, and gives their recent rates without a timer.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use geminga_protocol::{
    Timestamp,
    stats::{Dropped, Inbound, Outbound},
};
use parking_lot::Mutex;

const PERIOD_MILLIS: u64 = 5_000;
const BYTES_PER_UNIT_OF_WORK: u64 = 1024;

/// How far a task has got, for its topic to show.
#[derive(Default)]
pub(crate) struct Progress {
    bytes: AtomicU64,
    obstacle: Mutex<Option<String>>,
}

impl Progress {
    pub(crate) fn add(&self, bytes: u64) {
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub(crate) fn note_obstacle(&self, cause: impl ToString) {
        *self.obstacle.lock() = Some(cause.to_string());
    }

    pub(crate) fn obstacle(&self) -> Option<String> {
        self.obstacle.lock().clone()
    }

    pub(crate) fn begin_again(&self) {
        self.bytes.store(0, Relaxed);
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    messages: u64,
    bytes: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Meter {
    total: Tally,
    period: u64,
    current: Tally,
    previous: Tally,
}

impl Meter {
    pub(crate) fn add(&mut self, now: Timestamp, messages: u64, bytes: u64) {
        self.turn_to(now);
        for tally in [&mut self.total, &mut self.current] {
            tally.messages += messages;
            tally.bytes += bytes;
        }
    }

    /// All that it has counted, in messages of the cost of a small one.
    pub(crate) fn work(&self) -> u64 {
        self.total.messages + self.total.bytes / BYTES_PER_UNIT_OF_WORK
    }

    fn turn_to(&mut self, now: Timestamp) {
        let period = now.0 / PERIOD_MILLIS;
        if period != self.period {
            self.previous = if period == self.period + 1 { self.current } else { Tally::default() };
            self.current = Tally::default();
            self.period = period;
        }
    }

    /// Rates cover the last whole period and the current one.
    pub(crate) fn outbound(mut self, now: Timestamp) -> Outbound {
        self.turn_to(now);
        let seconds = (PERIOD_MILLIS + now.0 % PERIOD_MILLIS) as f64 / 1000.0;
        Outbound {
            msg_rate_out: (self.previous.messages + self.current.messages) as f64 / seconds,
            msg_throughput_out: (self.previous.bytes + self.current.bytes) as f64 / seconds,
            msg_out_counter: self.total.messages,
            bytes_out_counter: self.total.bytes,
        }
    }

    pub(crate) fn dropped(self, now: Timestamp) -> Dropped {
        let Outbound { msg_rate_out, msg_out_counter, .. } = self.outbound(now);
        Dropped { msg_drop_rate: msg_rate_out, msg_drop_counter: msg_out_counter }
    }

    pub(crate) fn inbound(self, now: Timestamp) -> Inbound {
        let rates = self.outbound(now);
        Inbound {
            msg_rate_in: rates.msg_rate_out,
            msg_throughput_in: rates.msg_throughput_out,
            msg_in_counter: self.total.messages,
            bytes_in_counter: self.total.bytes,
            average_msg_size: self.total.bytes as f64 / self.total.messages.max(1) as f64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_flow_shows_its_rate_and_then_fades() {
        let mut meter = Meter::default();
        (0..120).for_each(|tenth| meter.add(Timestamp(tenth * 100), 1, 20));
        let flowing = meter.outbound(Timestamp(12_000));
        assert_eq!((flowing.msg_rate_out, flowing.msg_throughput_out), (10.0, 200.0));
        let later = meter.outbound(Timestamp(20_000));
        assert_eq!((later.msg_rate_out, later.msg_out_counter), (0.0, 120));
    }
}
