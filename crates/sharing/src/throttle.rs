//! Limits a flow of messages and bytes. Anything may be taken while there is credit, and the debt delays what follows.

use std::time::Duration;

use tokio::time::Instant;

/// Whoever waits looks again this often, since the rate may have risen.
const WAIT_MAX: Duration = Duration::from_millis(200);

/// For each second. `None` is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Rates {
    pub messages: Option<f64>,
    pub bytes: Option<f64>,
    /// Credit that goes unused gathers for this long.
    pub burst: Duration,
}

impl Rates {
    pub fn is_limited(&self) -> bool {
        self.messages.is_some() || self.bytes.is_some()
    }

    /// What passes in so long, and at least one of each.
    pub fn within(&self, time: Duration) -> Amount {
        let of = |rate: Option<f64>| rate.map_or(u64::MAX, |rate| (rate * time.as_secs_f64()).max(1.0) as u64);
        Amount { messages: of(self.messages), bytes: of(self.bytes) }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Amount {
    pub messages: u64,
    pub bytes: u64,
}

impl Amount {
    pub const UNLIMITED: Self = Self { messages: u64::MAX, bytes: u64::MAX };

    pub fn is_spent(self) -> bool {
        self.messages == 0 || self.bytes == 0
    }

    pub fn add(&mut self, messages: u64, bytes: u64) {
        (self.messages, self.bytes) = (self.messages + messages, self.bytes + bytes);
    }

    /// Whether both are below the other's.
    pub fn is_below(self, other: Self) -> bool {
        self.messages < other.messages && self.bytes < other.bytes
    }

    #[must_use]
    pub fn least(self, other: Self) -> Self {
        Self { messages: self.messages.min(other.messages), bytes: self.bytes.min(other.bytes) }
    }

    /// Rounded up.
    #[must_use]
    pub fn part(self, parts: usize) -> Self {
        let parts = parts.max(1) as u64;
        Self { messages: self.messages.div_ceil(parts), bytes: self.bytes.div_ceil(parts) }
    }
}

/// A place in the queue: all that was taken before it.
#[derive(Debug, Clone, Copy)]
pub struct Ticket([f64; 2]);

#[derive(Debug, Default)]
struct Bucket {
    rate: Option<f64>,
    burst: f64,
    /// Both only rise, and the credit is their difference.
    supplied: f64,
    taken: f64,
    had_to_wait: bool,
}

impl Bucket {
    fn follow(&mut self, rate: Option<f64>, burst: Duration) {
        self.burst = (rate.unwrap_or(0.0) * burst.as_secs_f64()).max(1.0);
        let full = self.taken + self.burst;
        self.supplied = if std::mem::replace(&mut self.rate, rate).is_none() { full } else { self.supplied.min(full) };
    }

    fn credit(&self) -> u64 {
        self.rate.map_or(u64::MAX, |_| (self.supplied - self.taken) as u64)
    }

    fn wait(&mut self, place: f64) -> Duration {
        let lack = place.min(self.taken) + 1.0 - self.supplied;
        let Some(rate) = self.rate.filter(|_| lack > 0.0) else { return Duration::ZERO };
        self.had_to_wait = true;
        Duration::try_from_secs_f64(lack / rate).unwrap_or(WAIT_MAX).clamp(Duration::from_micros(1), WAIT_MAX)
    }
}

#[derive(Debug, Default)]
pub struct Throttle {
    rates: Rates,
    /// Of messages and of bytes.
    buckets: [Bucket; 2],
    filled_at: Option<Instant>,
}

impl Throttle {
    pub fn rates(&self) -> Rates {
        self.rates
    }

    /// A limit that is new starts with its full credit.
    pub fn follow(&mut self, rates: Rates, now: Instant) {
        self.fill(now);
        if std::mem::replace(&mut self.rates, rates) != rates {
            self.buckets
                .iter_mut()
                .zip([rates.messages, rates.bytes])
                .for_each(|(it, rate)| it.follow(rate, rates.burst));
        }
    }

    fn fill(&mut self, now: Instant) {
        let seconds = self.filled_at.map_or(0.0, |time| now.saturating_duration_since(time).as_secs_f64());
        self.filled_at = self.filled_at.max(Some(now));
        for Bucket { rate, burst, supplied, taken, .. } in &mut self.buckets {
            *supplied = (*supplied + rate.unwrap_or(0.0) * seconds).min(*taken + *burst);
        }
    }

    pub fn credit(&mut self, now: Instant) -> Amount {
        self.fill(now);
        Amount { messages: self.buckets[0].credit(), bytes: self.buckets[1].credit() }
    }

    pub fn is_full(&mut self, now: Instant) -> bool {
        self.fill(now);
        self.buckets.iter().all(|it| it.rate.is_none() || it.supplied >= it.taken + it.burst)
    }

    /// Either take only while there is credit, or take first and wait for the ticket's turn.
    pub fn take(&mut self, Amount { messages, bytes }: Amount, now: Instant) -> Ticket {
        self.fill(now);
        let ticket = self.next_ticket();
        for (bucket, amount) in self.buckets.iter_mut().zip([messages as f64, bytes as f64]) {
            bucket.taken += amount;
        }
        ticket
    }

    /// For what was taken, and then not sent.
    pub fn give_back(&mut self, Amount { messages, bytes }: Amount) {
        self.buckets.iter_mut().zip([messages, bytes]).for_each(|(bucket, amount)| bucket.supplied += amount as f64);
    }

    pub fn next_ticket(&self) -> Ticket {
        Ticket(self.buckets.each_ref().map(|bucket| bucket.taken))
    }

    /// When to ask again, unless the ticket's turn has come.
    pub fn held_until(&mut self, Ticket(places): Ticket, now: Instant) -> Option<Instant> {
        self.fill(now);
        let wait = self.buckets.iter_mut().zip(places).map(|(bucket, place)| bucket.wait(place)).max();
        wait.filter(|wait| !wait.is_zero()).map(|wait| now + wait)
    }

    /// Whether anyone has waited for messages, and for bytes, since this was last asked.
    pub fn take_waits(&mut self) -> [bool; 2] {
        self.buckets.each_mut().map(|bucket| std::mem::take(&mut bucket.had_to_wait))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn sent_in_a_minute(rates: Rates, each: Amount) -> u64 {
        let (mut throttle, start, mut sent) = (Throttle::default(), Instant::now(), 0);
        throttle.follow(rates, start);
        let mut now = start;
        loop {
            let ticket = throttle.take(each, now);
            while let Some(later) = throttle.held_until(ticket, now) {
                now = later;
            }
            if now > start + 60 * SECOND + SECOND / 100 {
                return sent;
            }
            sent += 1;
        }
    }

    #[test]
    fn the_tighter_rate_holds_even_for_messages_larger_than_a_burst() {
        let rates = Rates { messages: Some(10.0), bytes: Some(1000.0), burst: SECOND };
        assert_eq!(sent_in_a_minute(rates, Amount { messages: 1, bytes: 10 }), 610);
        assert_eq!(sent_in_a_minute(rates, Amount { messages: 1, bytes: 10_000 }), 7);
        assert_eq!(sent_in_a_minute(rates, Amount { messages: 100, bytes: 10 }), 7);
    }

    #[test]
    fn tickets_come_due_in_order_and_at_once_when_the_limit_goes() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        throttle.follow(Rates { messages: Some(1.0), bytes: None, burst: SECOND }, now);
        let tickets = [0; 3].map(|_| throttle.take(Amount { messages: 1, bytes: 1 }, now));
        assert_eq!(tickets.map(|it| throttle.held_until(it, now + SECOND).is_none()), [true, true, false]);
        throttle.follow(Rates::default(), now + SECOND);
        assert_eq!(throttle.held_until(tickets[2], now + SECOND), None);
    }
}
