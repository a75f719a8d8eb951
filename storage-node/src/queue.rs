//! Gathers changes into groups, and has one thread at a time write them. No timer waits for a group to fill.
//!
//! The writer is mostly the journal's own thread. But waking it, and then waking the runtime again, takes as long as a
//! quick sync. So while changes come one by one and syncs are quick, a task of the runtime writes them. The journal's
//! thread then keeps watch, and rouses another of the runtime's threads if the disk holds that one up.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use geminga_protocol::Latencies;
use geminga_rpc::StorageError;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
};

use crate::store::{Change, Store};

const QUEUED_CHANGES_MAX: usize = 4096;
const GROUP_BYTES_TARGET: usize = 4 << 20;
const SMALL_BYTES: usize = 16 << 10;
const QUICK: Duration = Duration::from_micros(500);
/// After so many groups in a row that were one small change and quick, the next is expected to be so too.
const CALM_GROUPS: u32 = 4;
const WATCH_INTERVAL: Duration = Duration::from_millis(2);

type Answer = oneshot::Sender<Result<(), StorageError>>;

pub(crate) struct Queue {
    store: Arc<Store>,
    room: Arc<Semaphore>,
    state: Mutex<State>,
    stirred: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<(Change, Answer, OwnedSemaphorePermit)>,
    is_writing: bool,
    is_watched: bool,
    is_closed: bool,
    groups_begun: u64,
    calm_groups: u32,
    runtime: Option<Handle>,
    times: Latencies,
}

impl State {
    fn has_work(&self) -> bool {
        !self.is_writing && !self.waiting.is_empty()
    }

    fn suits_the_runtime(&self) -> bool {
        let is_lone = self.waiting.len() == 1 && self.waiting[0].0.bytes() <= SMALL_BYTES;
        is_lone && self.is_watched && !self.is_writing && self.calm_groups >= CALM_GROUPS
    }
}

pub(crate) fn stopping() -> StorageError {
    StorageError::Unavailable("it is stopping".into())
}

impl Queue {
    pub(crate) fn new(store: Arc<Store>) -> Arc<Self> {
        let room = Arc::new(Semaphore::new(QUEUED_CHANGES_MAX));
        Arc::new(Self { store, room, state: Mutex::default(), stirred: Condvar::new() })
    }

    /// How long groups have taken to write and sync.
    pub(crate) fn times(&self) -> Latencies {
        self.state.lock().times
    }

    pub(crate) async fn commit(self: &Arc<Self>, change: Change) -> Result<(), StorageError> {
        let place = self.room.clone().acquire_owned().await.map_err(|_| stopping())?;
        let (answer, answered) = oneshot::channel();
        {
            let mut state = self.state.lock();
            if state.is_closed {
                return Err(stopping());
            }
            state.waiting.push_back((change, answer, place));
            let runtime = state.suits_the_runtime().then(Handle::current);
            if let Some(runtime) = runtime.filter(|runtime| runtime.metrics().num_workers() > 1) {
                // A task of its own, so that a disk which hangs keeps no other from running.
                let queue = self.clone();
                state.runtime.insert(runtime).spawn(async move { queue.write_on_runtime() });
            } else if state.has_work() {
                drop(state);
                self.stirred.notify_one();
            }
        }
        answered.await.map_err(|_| stopping())?
    }

    /// What is queued is still written.
    pub(crate) fn close(&self) {
        self.state.lock().is_closed = true;
        self.stirred.notify_one();
    }

    /// The journal's thread. It ends once the queue is closed and empty.
    pub(crate) fn run(&self) {
        let (mut state, mut last_seen) = (self.state.lock(), 0);
        while !state.is_closed || state.is_writing || !state.waiting.is_empty() {
            if state.has_work() {
                self.write_group(&mut state);
                continue;
            }
            let is_flowing = std::mem::replace(&mut last_seen, state.groups_begun) != last_seen;
            state.is_watched = state.is_writing || is_flowing && state.calm_groups >= CALM_GROUPS;
            if !state.is_watched {
                self.stirred.wait(&mut state);
                continue;
            }
            self.stirred.wait_for(&mut state, WATCH_INTERVAL);
            // The runtime's other threads may all be asleep, and then nobody attends to its sockets and timers.
            if let Some(runtime) =
                state.runtime.as_ref().filter(|_| state.is_writing && state.groups_begun == last_seen)
            {
                runtime.spawn(async {});
            }
        }
    }

    fn write_on_runtime(&self) {
        let mut state = self.state.lock();
        if state.suits_the_runtime() {
            self.write_group(&mut state);
        }
        if state.has_work() {
            self.stirred.notify_one();
        }
    }

    fn write_group(&self, state: &mut MutexGuard<'_, State>) {
        let (mut changes, mut answers, mut bytes) = (Vec::new(), Vec::new(), 0);
        while let Some((change, answer, _)) = state.waiting.pop_front_if(|_| bytes < GROUP_BYTES_TARGET) {
            bytes += change.bytes();
            changes.push(change);
            answers.push(answer);
        }
        (state.is_writing, state.groups_begun) = (true, state.groups_begun + 1);
        let began = Instant::now();
        // A panic must not leave every later change waiting for this writer.
        let write = AssertUnwindSafe(|| self.store.commit(changes.into_iter()));
        let results = MutexGuard::unlocked(state, || catch_unwind(write))
            .unwrap_or_else(|_| vec![Err(self.store.fail("a write has panicked".into())); answers.len()]);
        let time = began.elapsed();
        let is_calm = answers.len() == 1 && bytes <= SMALL_BYTES && time <= QUICK && state.waiting.is_empty();
        (state.is_writing, state.calm_groups) = (false, if is_calm { state.calm_groups.saturating_add(1) } else { 0 });
        state.times.add(time);
        // A caller may have stopped waiting.
        MutexGuard::unlocked(state, || answers.into_iter().zip(results).for_each(|(it, result)| _ = it.send(result)));
    }
}
