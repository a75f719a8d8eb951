//! Keeps one tenant's tasks from crowding out another's.
//!
//! The runtime runs tasks in the order in which they were woken, so thousands of busy ones would all come before a
//! quiet tenant's. Here only a few of a tenant's tasks are woken at a time, and the rest queue behind those.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker, ready},
};

use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::headroom::{Headroom, Spending};

/// So that each thread has a next task at hand.
const TURNS_PER_THREAD: usize = 2;

/// One tenant's. Cheap to clone.
#[derive(Clone)]
pub struct Turns(Arc<Mutex<Queue>>);

struct Queue {
    free: usize,
    waiting: VecDeque<Arc<Task>>,
    spending: Option<Spending>,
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

enum Start {
    /// With the time, if it is charged for.
    Now(Option<Instant>),
    /// It keeps its turn meanwhile, so the tenant's other tasks wait too.
    After(Instant),
    InTurn,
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

    fn begin(self: &Arc<Self>, waker: &Waker, has_rested: bool) -> Start {
        let mut queue = self.turns.0.lock();
        let (state, own_waker) = &mut *self.state.lock();
        own_waker.clone_from(waker);
        if !(*state == State::Woken || *state == State::Asleep && self.ask_for_turn(&mut queue, state)) {
            return Start::InTurn;
        }
        let Some(spending) = &mut queue.spending else {
            *state = State::Running;
            return Start::Now(None);
        };
        let now = Instant::now();
        if let Some(until) = spending.rest(now).filter(|_| !has_rested) {
            return Start::After(until);
        }
        *state = State::Running;
        Start::Now(Some(now))
    }

    fn finish(self: &Arc<Self>, began: Option<Instant>, has_ended: bool) {
        let mut queue = self.turns.0.lock();
        if let Some((spending, began)) = queue.spending.as_mut().zip(began) {
            let now = Instant::now();
            spending.charge(now - began, now);
        }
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
        self.0.finish(None, true);
    }
}

impl Default for Turns {
    fn default() -> Self {
        let threads = tokio::runtime::Handle::try_current().map_or(1, |runtime| runtime.metrics().num_workers());
        Self(Arc::new(Mutex::new(Queue { free: TURNS_PER_THREAD * threads, waiting: VecDeque::new(), spending: None })))
    }
}

impl Turns {
    /// Turns that are far apart while the tenant is heavy and a light one has traffic.
    pub fn leaving(headroom: Arc<Headroom>) -> Self {
        let turns = Self::default();
        turns.0.lock().spending = Some(Spending::new(headroom));
        turns
    }

    /// Call it every second or so, with whether the tenant has sent or received messages since.
    pub fn review(&self, has_traffic: bool) {
        self.0.lock().spending.iter_mut().for_each(|spending| spending.review(has_traffic, Instant::now()));
    }

    /// The caller must poll this whenever it is woken, as a task that only awaits it does. Otherwise a turn is lost.
    pub fn run<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let task = Arc::new(Task { turns: self.clone(), state: Mutex::new((State::Asleep, Waker::noop().clone())) });
        let (waker, ending, mut work) = (Waker::from(task.clone()), Ending(task), Box::pin(work));
        let mut rest: Option<Pin<Box<Sleep>>> = None;
        poll_fn(move |context| {
            let Ending(task) = &ending;
            let began = loop {
                if let Some(rest) = &mut rest {
                    ready!(rest.as_mut().poll(context));
                }
                match task.begin(context.waker(), rest.take().is_some()) {
                    Start::Now(began) => break began,
                    Start::After(time) => rest = Some(Box::pin(sleep_until(time))),
                    Start::InTurn => return Poll::Pending,
                }
            };
            let outcome = Pin::as_mut(&mut work).poll(&mut Context::from_waker(&waker));
            task.finish(began, outcome.is_ready());
            outcome
        })
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::atomic::{AtomicUsize, Ordering::Relaxed},
        time::Duration,
    };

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

    #[tokio::test(start_paused = true)]
    async fn a_task_sits_out_its_tenant_s_rest_and_then_goes_on() {
        let headroom = Headroom::new(2);
        let [heavy, light] = [(); 2].map(|()| Turns::leaving(headroom.clone()));
        tokio::time::advance(Duration::from_secs(1)).await;
        light.review(true);
        let began = Instant::now();
        heavy.0.lock().spending.as_mut().unwrap().charge(Duration::from_millis(100), began);
        assert_eq!(light.run(async { began.elapsed() }).await, Duration::ZERO);
        let crowd = JoinSet::from_iter((0..10).map(|_| heavy.run(async move { began.elapsed().as_millis() })));
        assert!(crowd.join_all().await.iter().all(|millis| (198..=200).contains(millis)));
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
