//! Keeps one tenant's tasks from crowding out another's.
//!
//! The runtime runs tasks in the order in which they were woken, so thousands of busy ones would all come before a
//! quiet tenant's. Here only a few of a tenant's tasks are woken at a time, and the rest queue behind those.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use parking_lot::Mutex;

/// So that each thread has a next task at hand.
const TURNS_PER_THREAD: usize = 2;

/// One tenant's. Cheap to clone.
#[derive(Clone)]
pub struct Turns(Arc<Mutex<Queue>>);

struct Queue {
    free: usize,
    waiting: VecDeque<Arc<Task>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Asleep,
    Waiting,
    /// From here on it holds a turn.
    Woken,
    Running,
    RunningAndWoken,
    Ended,
}

struct Task {
    turns: Turns,
    /// With the runtime's waker. Locked after the queue.
    state: Mutex<(State, Waker)>,
}

impl Queue {
    /// Answers with whom to wake.
    fn pass_on(&mut self) -> Option<Waker> {
        while let Some(next) = self.waiting.pop_front() {
            if let (state @ State::Waiting, waker) = &mut *next.state.lock() {
                *state = State::Woken;
                return Some(waker.clone());
            }
        }
        self.free += 1;
        None
    }
}

impl Task {
    /// Answers whether it has got a turn.
    fn ask_for_turn(self: &Arc<Self>, queue: &mut Queue, state: &mut State) -> bool {
        match queue.free.checked_sub(1) {
            Some(free) => (queue.free, *state) = (free, State::Woken),
            None => {
                *state = State::Waiting;
                queue.waiting.push_back(self.clone());
            }
        }
        *state == State::Woken
    }

    fn begin(self: &Arc<Self>, waker: &Waker) -> bool {
        let mut queue = self.turns.0.lock();
        let (state, own_waker) = &mut *self.state.lock();
        own_waker.clone_from(waker);
        let may_run = *state == State::Woken || *state == State::Asleep && self.ask_for_turn(&mut queue, state);
        if may_run {
            *state = State::Running;
        }
        may_run
    }

    fn finish(self: &Arc<Self>, has_ended: bool) {
        let mut queue = self.turns.0.lock();
        let before = {
            let (state, _) = &mut *self.state.lock();
            let after = match *state {
                _ if has_ended => State::Ended,
                State::RunningAndWoken => State::Waiting,
                _ => State::Asleep,
            };
            queue.waiting.extend((after == State::Waiting).then(|| self.clone()));
            std::mem::replace(state, after)
        };
        let held_turn = matches!(before, State::Woken | State::Running | State::RunningAndWoken);
        let next = held_turn.then(|| queue.pass_on()).flatten();
        drop(queue);
        next.into_iter().for_each(Waker::wake);
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let granted = {
            let mut queue = self.turns.0.lock();
            match &mut *self.state.lock() {
                (state @ State::Asleep, waker) => self.ask_for_turn(&mut queue, state).then(|| waker.clone()),
                (state @ State::Running, _) => {
                    *state = State::RunningAndWoken;
                    None
                }
                _ => None,
            }
        };
        granted.into_iter().for_each(Waker::wake);
    }
}

/// Gives the turn back even if the work is dropped, or panics.
struct Ending(Arc<Task>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.finish(true);
    }
}

impl Default for Turns {
    fn default() -> Self {
        let threads = tokio::runtime::Handle::try_current().map_or(1, |runtime| runtime.metrics().num_workers());
        Self(Arc::new(Mutex::new(Queue { free: TURNS_PER_THREAD * threads, waiting: VecDeque::new() })))
    }
}

impl Turns {
    /// The caller must poll this whenever it is woken, as a task that only awaits it does. Otherwise a turn is lost.
    pub fn run<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let task = Arc::new(Task { turns: self.clone(), state: Mutex::new((State::Asleep, Waker::noop().clone())) });
        let (waker, ending, mut work) = (Waker::from(task.clone()), Ending(task), Box::pin(work));
        poll_fn(move |context| {
            let Ending(task) = &ending;
            if !task.begin(context.waker()) {
                return Poll::Pending;
            }
            let outcome = Pin::as_mut(&mut work).poll(&mut Context::from_waker(&waker));
            task.finish(outcome.is_ready());
            outcome
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use tokio::{sync::Notify, task::JoinSet};

    use super::*;

    async fn spin(polls: Arc<AtomicUsize>) {
        poll_fn(|context| {
            polls.fetch_add(1, Relaxed);
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    }

    #[tokio::test]
    async fn a_quiet_tenant_waits_for_a_few_of_another_s_tasks_and_not_for_all() {
        let (busy, polls, mut crowd) = (Turns::default(), Arc::new(AtomicUsize::new(0)), JoinSet::new());
        (0..1000).for_each(|_| _ = crowd.spawn(busy.run(spin(polls.clone()))));
        while polls.load(Relaxed) < 5000 {
            tokio::task::yield_now().await;
        }
        let before = polls.load(Relaxed);
        let quiet = tokio::spawn(Turns::default().run(async move { polls.load(Relaxed) - before }));
        assert!(quiet.await.unwrap() <= TURNS_PER_THREAD);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn no_turn_is_lost_to_tasks_that_are_dropped_or_panic() {
        let (turns, polls) = (Turns::default(), Arc::new(AtomicUsize::new(0)));
        for _ in 0..50 {
            let mut crowd = JoinSet::new();
            (0..20).for_each(|_| _ = crowd.spawn(turns.run(spin(polls.clone()))));
            let panicked = tokio::spawn(turns.run(async { std::panic::resume_unwind(Box::new(())) })).await;
            assert!(panicked.is_err());
            crowd.shutdown().await;
        }
        let signal = Arc::new(Notify::new());
        let waiter = tokio::spawn(turns.run(signal.clone().notified_owned()));
        signal.notify_one();
        waiter.await.unwrap();
        assert_eq!(turns.0.lock().free, 2 * TURNS_PER_THREAD);
    }
}
