//! The sandbox's own side: loads the program, and runs batches until its parent leaves.

use std::{
    cell::RefCell,
    io,
    os::fd::AsFd,
    rc::Rc,
    time::{Duration, Instant},
};

use crate::{
    Failure, Input, Outcome, Results,
    confinement::confine,
    host::{Host, Link},
    javascript::JavaScript,
    wire::{LOADING_TIME_MAX, Reply, Request},
};

const REASON_BYTES_MAX: usize = 2048;

/// Why a call has failed.
pub(crate) enum Fault {
    Thrown(String),
    OutOfMemory,
}

/// A language. It reaches the world through the [`Host`] that it was loaded with, and through nothing else.
pub(crate) trait Engine {
    fn call(&mut self, input: &Input) -> Result<(), Fault>;
}

/// Standard input is a socket to the parent.
pub fn serve() -> io::Result<()> {
    let mut link = Link(io::stdin().as_fd().try_clone_to_owned()?.into());
    let Request::Load(program) = link.receive()? else { return Err(io::ErrorKind::InvalidInput.into()) };
    let (confined, host) = (confine(), Rc::new(RefCell::new(Host::new(link))));
    let mut engine = None;
    let loaded = attempt(&host, (LOADING_TIME_MAX, program.heap_bytes), false, || {
        confined.map_err(|error| Fault::Thrown(format!("this system cannot confine a function: {error}")))?;
        JavaScript::load(&program, &host).map(|loaded| engine = Some(loaded))
    });
    let mut results = Results::default();
    add(&mut results, loaded);
    host.borrow_mut().link.send(&Reply::Done(results))?;
    let Some(mut engine) = engine else { return Ok(()) };
    loop {
        let Request::Run(batch) = host.borrow_mut().link.receive()? else { return Ok(()) };
        let (began, mut results) = (Instant::now(), Results::default());
        host.borrow_mut().begin_batch();
        for input in &batch {
            add(&mut results, attempt(&host, (program.timeout, program.heap_bytes), true, || engine.call(input)));
            if results.failure.is_some() || host.borrow().is_batch_full(began.elapsed()) {
                break;
            }
        }
        host.borrow_mut().link.send(&Reply::Done(results))?;
    }
}

fn add(results: &mut Results, outcome: Result<Outcome, Failure>) {
    match outcome {
        Ok(outcome) => results.outcomes.push(outcome),
        Err(failure) => results.failure = Some(failure),
    }
}

fn attempt(
    host: &RefCell<Host>,
    (time, heap_bytes): (Duration, u64),
    has_message: bool,
    call: impl FnOnce() -> Result<(), Fault>,
) -> Result<Outcome, Failure> {
    host.borrow_mut().begin_call(time, has_message);
    let called = call();
    let is_overdue = host.borrow().is_overdue();
    let outcome = host.borrow_mut().end_call();
    let (mut reason, is_fatal) = match called {
        _ if is_overdue => (format!("it ran for longer than its limit of {} ms", time.as_millis()), true),
        Ok(()) => return Ok(outcome),
        Err(Fault::Thrown(reason)) => (reason, false),
        Err(Fault::OutOfMemory) => (format!("it ran out of memory, of which it has {} MiB", heap_bytes >> 20), true),
    };
    reason.truncate(reason.floor_char_boundary(REASON_BYTES_MAX));
    Err(Failure { reason, is_fatal, logs: outcome.logs })
}
