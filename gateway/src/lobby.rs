//! Bounds the connections that have not yet shown who they are. The oldest makes way, so that strangers who only sit
//! there keep nobody out.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// Each has at least this long, however many come after it.
const GRACE: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// With the number of the next.
type Waiting = Arc<Mutex<(BTreeMap<u64, (Instant, CancellationToken)>, u64)>>;

pub(crate) struct Lobby {
    capacity: usize,
    waiting: Waiting,
}

pub(crate) struct Ticket {
    number: u64,
    waiting: Waiting,
    pub(crate) evicted: CancellationToken,
}

impl Lobby {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, waiting: Waiting::default() }
    }

    pub(crate) fn len(&self) -> usize {
        self.waiting.lock().0.len()
    }

    pub(crate) async fn enter(&self) -> Ticket {
        loop {
            if let Some(ticket) = self.try_enter() {
                return ticket;
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    fn try_enter(&self) -> Option<Ticket> {
        let ((waiting, next), now) = (&mut *self.waiting.lock(), Instant::now());
        if waiting.len() >= self.capacity {
            waiting.first_entry().filter(|oldest| now >= oldest.get().0 + GRACE)?.remove().1.cancel();
        }
        let ticket = Ticket { number: *next, waiting: self.waiting.clone(), evicted: CancellationToken::new() };
        waiting.insert(*next, (now, ticket.evicted.clone()));
        *next += 1;
        Some(ticket)
    }
}

impl Ticket {
    pub(crate) fn admit(&self) {
        self.waiting.lock().0.remove(&self.number);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.admit();
    }
}
