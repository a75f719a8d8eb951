//! Bounds how much of a tenant's is on its way to storage while others write too.
//!
//! Whatever is on its way waits in queues that all tenants share: for a link, a processor or a sync. So a window
//! shrinks while answers take much longer than they can, and grows while they do not.

use std::{
    ops::RangeInclusive,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{AcquireError, OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

const COST_MIN: usize = 512;
/// How long windows apply after two tenants have written.
const CONTEST_SECONDS: u64 = 60;
/// How long an answer may take beyond twice the quickest.
const QUEUEING_MAX: Duration = Duration::from_millis(2);
/// The quickest is that of this period and the last.
const PERIOD: Duration = Duration::from_secs(5);

/// Of all tenants.
pub struct Windows {
    sizes: RangeInclusive<usize>,
    began: Instant,
    numbers: AtomicU64,
    /// The number of its window, or zero.
    last_writer: AtomicU64,
    /// In seconds since `began`.
    contested_until: AtomicU64,
}

impl Windows {
    /// No single write costs more than the smallest size.
    pub fn new(sizes: RangeInclusive<usize>) -> Arc<Self> {
        let (last_writer, contested_until) = Default::default();
        Arc::new(Self { sizes, began: Instant::now(), numbers: AtomicU64::new(1), last_writer, contested_until })
    }

    pub fn window(self: &Arc<Self>) -> Arc<Window> {
        let (size, number) = (*self.sizes.start(), self.numbers.fetch_add(1, Relaxed));
        let pace = Pace { size, quickest: [Duration::MAX; 2], period_began: Instant::now() };
        Arc::new(Window { all: self.clone(), number, free: Arc::new(Semaphore::new(size)), pace: pace.into() })
    }
}

/// One tenant's.
pub struct Window {
    all: Arc<Windows>,
    number: u64,
    free: Arc<Semaphore>,
    pace: Mutex<Pace>,
}

struct Pace {
    size: usize,
    quickest: [Duration; 2],
    period_began: Instant,
}

impl Window {
    fn is_contested(&self, now: Instant) -> bool {
        let Windows { began, last_writer, contested_until, .. } = &*self.all;
        let (second, last) = (now.saturating_duration_since(*began).as_secs(), last_writer.load(Relaxed));
        if last != self.number {
            last_writer.store(self.number, Relaxed);
            contested_until.store(if last == 0 { 0 } else { second + CONTEST_SECONDS }, Relaxed);
        }
        second < contested_until.load(Relaxed)
    }

    /// Over one window's worth of answers, it shrinks by a third or grows by an eighth.
    fn adapt(&self, mut permit: OwnedSemaphorePermit, time: Duration, now: Instant) {
        let (pace, sizes, bytes) = (&mut *self.pace.lock(), &self.all.sizes, permit.num_permits());
        if now >= pace.period_began + PERIOD {
            (pace.quickest, pace.period_began) = ([Duration::MAX, pace.quickest[0]], now);
        }
        pace.quickest[0] = pace.quickest[0].min(time);
        if time > 2 * pace.quickest[0].min(pace.quickest[1]) + QUEUEING_MAX {
            let less = (bytes / 3).min(pace.size - sizes.start());
            permit.split(less).into_iter().for_each(OwnedSemaphorePermit::forget);
            pace.size -= less;
        } else if self.free.available_permits() < pace.size / 2 {
            let more = (bytes / 8).min(sizes.end() - pace.size);
            self.free.add_permits(more);
            pace.size += more;
        }
    }
}

/// Room for one write, until it is answered or dropped.
#[derive(Default)]
pub struct Room(Option<(OwnedSemaphorePermit, Arc<Window>, Instant)>);

impl Room {
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(usize::MAX, |(permit, ..)| permit.num_permits())
    }

    /// `None` if it is no part of a window.
    pub fn taken_at(&self) -> Option<Instant> {
        self.0.as_ref().map(|(.., time)| *time)
    }

    pub fn note_answer(&mut self) {
        if let Some((permit, window, taken_at)) = self.0.take() {
            let now = Instant::now();
            window.adapt(permit, now - taken_at, now);
        }
    }
}

type Asking = Pin<Box<dyn Future<Output = Result<OwnedSemaphorePermit, AcquireError>> + Send + Sync>>;

/// One writer's place in the queue for its tenant's window.
pub struct Place {
    window: Arc<Window>,
    asked: Option<Asking>,
    granted: Option<OwnedSemaphorePermit>,
}

impl Place {
    pub fn new(window: Arc<Window>) -> Self {
        Self { window, asked: None, granted: None }
    }

    /// It may be less than was asked for. If there is none now, [`Self::poll_granted`] says when to ask again.
    pub fn take(&mut self, bytes: impl FnOnce() -> usize) -> Option<Room> {
        let now = Instant::now();
        if self.granted.is_none() && self.asked.is_none() {
            if !self.window.is_contested(now) {
                return Some(Room(None));
            }
            let (free, cost) =
                (self.window.free.clone(), bytes().clamp(COST_MIN, *self.window.all.sizes.start()) as u32);
            self.granted = free.clone().try_acquire_many_owned(cost).ok();
            self.asked = self.granted.is_none().then(|| Box::pin(free.acquire_many_owned(cost)) as Asking);
        }
        Some(Room(Some((self.granted.take()?, self.window.clone(), now))))
    }

    pub fn poll_granted(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Some(Poll::Ready(permit)) = self.asked.as_mut().map(|asked| asked.as_mut().poll(context)) else {
            return Poll::Pending;
        };
        (self.asked, self.granted) = (None, permit.ok());
        Poll::Ready(())
    }

    /// A writer that cannot write must not keep the tenant's others waiting.
    pub fn give_up_unused(&mut self) {
        self.granted = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAST: usize = 8000;

    fn places() -> [Place; 2] {
        let windows = Windows::new(LEAST..=100 * LEAST);
        [(); 2].map(|()| Place::new(windows.window()))
    }

    #[tokio::test]
    async fn a_tenant_s_writes_are_limited_only_while_another_writes_too() {
        let [mut busy, mut quiet] = places();
        let alone = [(); 3].map(|()| busy.take(|| LEAST));
        assert!(alone.iter().all(Option::is_some) && quiet.take(|| 1).is_some());

        let whole = busy.take(|| LEAST);
        assert!(whole.is_some() && busy.take(|| 1).is_none() && quiet.take(|| 1).is_some());
        drop(whole);
        std::future::poll_fn(|context| busy.poll_granted(context)).await;
        assert!(busy.take(|| 1).is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_window_fills_a_slow_path_and_shrinks_when_writes_queue() {
        let [mut busy, mut quiet] = places();
        quiet.take(|| 1);
        for (millis, expected) in [(20, 100), (60, 1)] {
            let mut most = 0;
            for _ in 0..90 {
                let mut rooms = Vec::from_iter(std::iter::from_fn(|| busy.take(|| LEAST)));
                tokio::time::sleep(Duration::from_millis(millis)).await;
                rooms.iter_mut().for_each(Room::note_answer);
                (most, busy.asked) = (rooms.len(), None);
            }
            assert!(most.abs_diff(expected) <= expected / 2, "{most} at {millis} ms");
        }
    }
}
