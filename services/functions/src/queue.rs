//! Decides which of the messages that an instance holds come next. Does no I/O.
//!
//! A message that has failed rests, and those that must follow it wait behind it. All others pass.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::Duration,
};

use geminga_components::Ordering;
use geminga_sandbox::Input;
use tokio::time::Instant;

const OVERHEAD_BYTES: usize = 256;

pub(crate) struct Held {
    pub(crate) input: Input,
    /// Why the broker could not deliver its content.
    pub(crate) fault: Option<String>,
    pub(crate) failures: u32,
    /// At most once, it will not come again.
    pub(crate) is_acknowledged: bool,
    pub(crate) bytes: usize,
    arrived: Instant,
}

impl Held {
    pub(crate) fn new(input: Input, fault: Option<String>, arrived: Instant) -> Self {
        let texts = input.properties.iter().flat_map(|(name, value)| [name, value]);
        let texts = texts.chain(&input.key).chain(&input.ordering_key);
        let bytes = OVERHEAD_BYTES + input.payload.len() + texts.map(String::len).sum::<usize>();
        Self { input, fault, failures: 0, is_acknowledged: false, bytes, arrived }
    }
}

/// How large a batch may be, and how long its first message waits for it to fill.
#[derive(Clone, Copy)]
pub(crate) struct Appetite {
    pub(crate) messages: usize,
    pub(crate) bytes: usize,
    pub(crate) linger: Duration,
}

pub(crate) enum Next {
    Batch(Vec<Held>),
    /// Until then, or until more arrive.
    Wait(Option<Instant>),
}

pub(crate) struct Queue {
    ordering: Ordering,
    ready: VecDeque<Held>,
    ready_bytes: usize,
    /// By when each is due, and then by a count.
    resting: BTreeMap<(Instant, u64), Held>,
    rests: u64,
    /// Has an entry for the lane of each message that rests.
    blocked: HashMap<String, Vec<Held>>,
}

/// Messages of one lane keep their order. As on a `Key_Shared` subscription, those with no key count as one key.
fn lane(ordering: Ordering, Input { key, ordering_key, .. }: &Input) -> Option<&str> {
    match ordering {
        Ordering::None => None,
        Ordering::ByKey => Some(ordering_key.as_deref().or(key.as_deref()).unwrap_or_default()),
        Ordering::Whole => Some(""),
    }
}

impl Queue {
    pub(crate) fn new(ordering: Ordering) -> Self {
        let (ready, resting, blocked) = Default::default();
        Self { ordering, ready, ready_bytes: 0, resting, rests: 0, blocked }
    }

    pub(crate) fn add(&mut self, arrived: Vec<Held>) {
        self.ready_bytes += arrived.iter().map(|held| held.bytes).sum::<usize>();
        self.ready.extend(arrived);
    }

    /// For the end of a batch that was not reached.
    pub(crate) fn put_back(&mut self, unfinished: impl DoubleEndedIterator<Item = Held>) {
        for held in unfinished.rev() {
            self.ready_bytes += held.bytes;
            self.ready.push_front(held);
        }
    }

    /// Whether stopping now would lose a message.
    pub(crate) fn owes(&self) -> bool {
        self.ready.front().is_some_and(|held| held.is_acknowledged)
    }

    pub(crate) fn rest(&mut self, held: Held, until: Instant) {
        self.blocked.extend(lane(self.ordering, &held.input).map(|lane| (lane.into(), Vec::new())));
        self.rests += 1;
        self.resting.insert((until, self.rests), held);
    }

    pub(crate) fn next(&mut self, now: Instant, Appetite { messages, bytes, linger }: Appetite) -> Next {
        // It waits for what arrived before it came due, or failures that take long would starve the rest.
        if let Some(due) = self.resting.first_entry().filter(|due| due.key().0 <= now)
            && self.ready.front().is_none_or(|first| first.arrived >= due.key().0)
        {
            let held = due.remove();
            let followers = lane(self.ordering, &held.input).and_then(|lane| self.blocked.remove(lane));
            self.put_back([held].into_iter().chain(followers.unwrap_or_default()));
        }
        let next_due = self.resting.keys().next().map(|(due, _)| *due);
        let filled_at = self.ready.front().filter(|_| !self.owes()).map(|first| first.arrived + linger);
        if filled_at > Some(now) && self.ready.len() < messages && self.ready_bytes < bytes {
            return Next::Wait(filled_at);
        }
        let (mut batch, mut batch_bytes, owes) = (Vec::new(), 0, self.owes());
        while batch.len() < messages
            && batch_bytes < bytes
            && let Some(held) = self.ready.pop_front_if(|held| held.is_acknowledged || !owes)
        {
            self.ready_bytes -= held.bytes;
            match lane(self.ordering, &held.input).and_then(|lane| self.blocked.get_mut(lane)) {
                Some(followers) => followers.push(held),
                None => batch_bytes += batch.push_mut(held).bytes,
            }
        }
        if batch.is_empty() { Next::Wait(next_due) } else { Next::Batch(batch) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: Appetite = Appetite { messages: 100, bytes: 1 << 20, linger: Duration::ZERO };
    const SECOND: Duration = Duration::from_secs(1);

    /// An id's first letter is its key.
    fn messages(ids: &str, now: Instant) -> Vec<Held> {
        let input = |id: &str| Input { id: id.into(), key: Some(id[..1].into()), ..Input::default() };
        ids.split(' ').map(|id| Held::new(input(id), None, now)).collect()
    }

    fn take(queue: &mut Queue, now: Instant, appetite: Appetite) -> String {
        let Next::Batch(batch) = queue.next(now, appetite) else { return String::new() };
        Vec::from_iter(batch.into_iter().map(|held| held.input.id)).join(" ")
    }

    #[test]
    fn a_resting_message_holds_back_exactly_those_that_must_follow_it() {
        for (ordering, meanwhile, afterwards) in [
            (Ordering::None, "b1 a2 b2", "a1 a3"),
            (Ordering::ByKey, "b1 b2", "a1 a2 a3"),
            (Ordering::Whole, "", "a1 b1 a2 b2 a3"),
        ] {
            let (mut queue, now) = (Queue::new(ordering), Instant::now());
            queue.add(messages("b1 a2 b2", now));
            queue.rest(messages("a1", now).remove(0), now + SECOND);
            assert_eq!(take(&mut queue, now, ALL), meanwhile);
            assert!(matches!(queue.next(now, ALL), Next::Wait(Some(due)) if due == now + SECOND));
            queue.add(messages("a3", now + SECOND));
            assert_eq!(take(&mut queue, now + SECOND, ALL), afterwards);
        }
    }

    #[test]
    fn a_retry_waits_for_what_arrived_before_it_came_due() {
        let (mut queue, now) = (Queue::new(Ordering::None), Instant::now());
        queue.rest(messages("a1", now).remove(0), now + SECOND);
        queue.add(messages("b1", now));
        assert_eq!([(); 2].map(|()| take(&mut queue, now + 2 * SECOND, ALL)), ["b1", "a1"]);
    }

    #[test]
    fn a_batch_goes_when_it_is_full_or_its_first_message_has_lingered() {
        let (mut queue, now) = (Queue::new(Ordering::None), Instant::now());
        let appetite = Appetite { messages: 2, linger: SECOND, ..ALL };
        queue.add(messages("a1 a2 a3", now));
        assert_eq!([now, now, now + SECOND].map(|time| take(&mut queue, time, appetite)), ["a1 a2", "", "a3"]);
    }
}
