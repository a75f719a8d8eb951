//! Keeps some of the processor idle for tenants that use little of it.
//!
//! A message passes several threads, and on a full machine it waits at each for the system's scheduler, however fair
//! the turns within this process are. So while a light tenant has traffic, heavy ones rest between their turns.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

/// What heavy tenants leave of the threads' time. It also has to do for the work that they cause in other services.
const THREADS_KEPT: f64 = 1.5;
const THREADS_ALLOWED_MIN: f64 = 0.5;
/// A tenant never rests for using this part of a thread, over the time that follows.
const FREE_PART: f64 = 0.125;
const FREE_PERIOD: Duration = Duration::from_millis(100);
/// One that uses less of a thread is light.
const LIGHT_PART: f64 = 0.25;
const PROTECTION_TIME: Duration = Duration::from_secs(10);
/// Makes up for timers that ring late.
const SLACK: Duration = Duration::from_millis(2);

/// Of all tenants.
pub struct Headroom {
    threads_allowed: f64,
    /// How many are protected.
    protected: AtomicUsize,
    /// When the heavy ones will have paid for what they have used.
    paid_at: Mutex<Instant>,
}

impl Headroom {
    pub fn new(threads: usize) -> Arc<Self> {
        let threads_allowed = (threads as f64 - THREADS_KEPT).max(THREADS_ALLOWED_MIN);
        Arc::new(Self { threads_allowed, protected: AtomicUsize::new(0), paid_at: Instant::now().into() })
    }
}

/// One tenant's use of the processor.
pub(crate) struct Spending {
    all: Arc<Headroom>,
    free_paid_at: Instant,
    rest_until: Option<Instant>,
    protected_until: Option<Instant>,
    /// The last two are since the first.
    reviewed_at: Instant,
    used: Duration,
    has_rested: bool,
}

/// A payment may be ahead by no more than `credit`.
fn pay(paid_at: Instant, now: Instant, credit: Duration, time: Duration) -> Instant {
    paid_at.max(now.checked_sub(credit).unwrap_or(now)) + time
}

impl Spending {
    pub(crate) fn new(all: Arc<Headroom>) -> Self {
        let now = Instant::now();
        let (rest_until, protected_until, used, has_rested) = Default::default();
        Self { all, free_paid_at: now, rest_until, protected_until, reviewed_at: now, used, has_rested }
    }

    pub(crate) fn charge(&mut self, time: Duration, now: Instant) {
        self.used += time;
        if self.all.protected.load(Relaxed) <= self.protected_until.is_some().into() {
            return;
        }
        let free_paid_at = pay(self.free_paid_at, now, FREE_PERIOD, time.div_f64(FREE_PART));
        if free_paid_at <= now {
            self.free_paid_at = free_paid_at;
        } else {
            let paid_at = &mut *self.all.paid_at.lock();
            *paid_at = pay(*paid_at, now, SLACK, time.div_f64(self.all.threads_allowed));
            self.rest_until = Some(*paid_at);
        }
    }

    /// When its next turn may begin, unless that is now.
    pub(crate) fn rest(&mut self, now: Instant) -> Option<Instant> {
        self.rest_until.take_if(|time| *time <= now);
        self.has_rested |= self.rest_until.is_some();
        self.rest_until
    }

    pub(crate) fn review(&mut self, has_traffic: bool, now: Instant) {
        let light_use = (now - std::mem::replace(&mut self.reviewed_at, now)).mul_f64(LIGHT_PART);
        let is_light = std::mem::take(&mut self.used) < light_use;
        // Heavy tenants that each get little would otherwise be protected from one another for good.
        let until = (!std::mem::take(&mut self.has_rested) && has_traffic).then(|| now + PROTECTION_TIME);
        self.protect(until.or(self.protected_until).filter(|time| is_light && *time > now));
    }

    fn protect(&mut self, until: Option<Instant>) {
        match (std::mem::replace(&mut self.protected_until, until), until) {
            (None, Some(_)) => _ = self.all.protected.fetch_add(1, Relaxed),
            (Some(_), None) => _ = self.all.protected.fetch_sub(1, Relaxed),
            _ => {}
        }
    }
}

impl Drop for Spending {
    fn drop(&mut self) {
        self.protect(None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TURN: Duration = Duration::from_micros(500);
    const SECOND: Duration = Duration::from_secs(1);

    /// Takes turns for a second, with a pause after each. Answers with the part of a thread that it got.
    fn work(tenant: &mut Spending, now: &mut Instant, pause: Duration) -> f64 {
        let (end, mut used) = (*now + SECOND, Duration::ZERO);
        while *now < end {
            *now = tenant.rest(*now).unwrap_or(*now) + TURN;
            tenant.charge(TURN, *now);
            (used, *now) = (used + TURN, *now + pause);
        }
        tenant.review(true, *now);
        used.as_secs_f64()
    }

    #[test]
    fn a_heavy_tenant_rests_only_while_a_light_one_has_traffic() {
        let all = Headroom::new(2);
        let ([mut heavy, mut light], mut now) = ([(); 2].map(|()| Spending::new(all.clone())), Instant::now());
        assert_eq!(work(&mut heavy, &mut now, Duration::ZERO), 1.0);
        light.review(false, now);
        assert_eq!(work(&mut heavy, &mut now, Duration::ZERO), 1.0);

        light.review(true, now);
        let part = work(&mut heavy, &mut now, Duration::ZERO);
        assert!((0.6..0.66).contains(&part), "{part}");

        now += PROTECTION_TIME;
        light.review(false, now);
        assert_eq!(work(&mut heavy, &mut now, Duration::ZERO), 1.0);
    }

    #[test]
    fn light_tenants_never_rest_and_none_is_protected_from_itself() {
        let all = Headroom::new(2);
        let ([mut first, mut second], mut now) = ([(); 2].map(|()| Spending::new(all.clone())), Instant::now());
        work(&mut first, &mut now, 9 * TURN);
        assert_eq!(work(&mut second, &mut now, 9 * TURN), 0.1);
        drop(first);
        assert_eq!(work(&mut second, &mut now, Duration::ZERO), 1.0);
    }
}
