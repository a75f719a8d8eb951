//! What one tenant's producers and consumers use at a router, and may use.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use geminga_protocol::{LimitReached, Limited, TenantName};
use geminga_sharing::{Amount, Loan, Rates, Stake, Throttle, Ticket, Window};
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};

/// A ticket is for what passes in this time, so that producers take turns.
const TURN_TIME: Duration = Duration::from_millis(10);
const CONCURRENT_LOOKUPS: usize = 32;

pub struct Account {
    tenant: TenantName,
    pub publishing: Arc<Gate>,
    pub dispatching: Arc<Gate>,
    /// Counts bytes.
    pub(crate) unanswered: Stake,
    /// Counts consumers.
    pub(crate) prefetch: Stake,
    /// Counts producers and consumers.
    seats: Stake,
    pub(crate) window: Arc<Window>,
    limits: Mutex<Limits>,
    /// So that a crowd of its clients does not queue before everyone else at the catalogue.
    pub(crate) lookups: Semaphore,
}

#[derive(Debug, Clone, Default)]
pub struct Limits {
    /// How many may be open here, and the quota that this is a part of.
    pub connections: Option<(u64, u64)>,
    /// Why nothing can be published.
    pub storage: Option<LimitReached>,
}

/// Keeps a producer or a consumer counted.
pub(crate) struct Seat {
    pub(crate) account: Arc<Account>,
    _loan: Loan,
}

impl Account {
    pub(crate) fn new(tenant: TenantName, [unanswered, prefetch, seats]: [Stake; 3], window: Arc<Window>) -> Self {
        let (publishing, dispatching, limits) = Default::default();
        Self {
            tenant,
            publishing,
            dispatching,
            unanswered,
            prefetch,
            seats,
            window,
            limits,
            lookups: Semaphore::new(CONCURRENT_LOOKUPS),
        }
    }

    pub fn set_limits(&self, limits: Limits) {
        *self.limits.lock() = limits;
    }

    pub fn connections(&self) -> u64 {
        self.seats.held() as u64
    }

    pub(crate) fn storage_refusal(&self) -> Option<LimitReached> {
        self.limits.lock().storage.clone()
    }

    pub(crate) fn take_seat(self: Arc<Self>) -> Result<Seat, LimitReached> {
        let (limits, place) = (self.limits.lock(), format_args!("tenant {}", self.tenant));
        match limits.connections {
            Some((most, quota)) if self.connections() >= most => {
                Err(Limited::Connections.reached(place, "the quota connections", quota))
            }
            _ if self.seats.room() == 0 => {
                let name = "its share of the connections that this gateway's --memory allows";
                Err(Limited::Connections.reached(place, name, self.connections()))
            }
            _ => Ok(Seat { _loan: self.seats.lend(1), account: self.clone() }),
        }
    }
}

/// Counts a flow, and holds it to a rate. Those who wait for it go in the order in which they came.
#[derive(Default)]
pub struct Gate {
    is_limited: AtomicBool,
    throttle: Mutex<Throttle>,
    /// Messages and bytes.
    passed: [AtomicU64; 2],
}

impl Gate {
    pub fn follow(&self, rates: Rates) {
        self.throttle.lock().follow(rates, Instant::now());
        self.is_limited.store(rates.is_limited(), Relaxed);
    }

    pub fn passed(&self) -> Amount {
        Amount { messages: self.passed[0].load(Relaxed), bytes: self.passed[1].load(Relaxed) }
    }

    /// Whether anyone has waited for messages, and for bytes, since this was last asked.
    pub fn take_waits(&self) -> [bool; 2] {
        self.throttle.lock().take_waits()
    }

    pub(crate) fn count(&self, Amount { messages, bytes }: Amount) {
        self.passed[0].fetch_add(messages, Relaxed);
        self.passed[1].fetch_add(bytes, Relaxed);
    }

    /// Answers with when to ask again, unless it may pass now. `measure` is told what one turn is worth.
    pub(crate) fn wait(
        self: &Arc<Self>,
        turn: &mut Option<Turn>,
        measure: impl FnOnce(Amount) -> Amount,
    ) -> Option<Instant> {
        if turn.is_none() && !self.is_limited.load(Relaxed) {
            return None;
        }
        let now = Instant::now();
        let own = turn.get_or_insert_with(|| {
            let worth = self.throttle.lock().rates().within(TURN_TIME);
            let amount = measure(worth);
            Turn { gate: self.clone(), ticket: self.throttle.lock().take(amount, now), unused: amount }
        });
        let until = own.gate.throttle.lock().held_until(own.ticket, now);
        if until.is_none() {
            own.unused = Amount::default();
            *turn = None;
        }
        until
    }
}

/// A place in a gate's queue. One that is given up costs the others nothing.
pub(crate) struct Turn {
    gate: Arc<Gate>,
    ticket: Ticket,
    unused: Amount,
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.gate.throttle.lock().give_back(self.unused);
    }
}
