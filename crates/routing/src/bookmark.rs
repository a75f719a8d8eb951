//! How far a reader has got in one partition, where delayed messages come out of turn.

use geminga_protocol::{Position, Timestamp};
use geminga_rpc::History;

/// The reader has had every entry before `next`, except the delayed ones that are due after `due_until`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bookmark {
    pub next: Position,
    /// How many messages it has had of the batch there.
    pub within: u32,
    pub due_until: Timestamp,
    /// Of the entries that it has had, while some that are due sooner may be still to come.
    latest_due: Timestamp,
}

impl Bookmark {
    pub fn new(next: Position, within: u32, due_until: Timestamp) -> Self {
        Self { next, within, due_until, latest_due: due_until }
    }

    /// It has had an entry, or just this many messages of it.
    pub fn pass(&mut self, position: Position, history: &History, part: Option<u32>) {
        let is_in_turn = history.due.is_none() || position >= self.next;
        if is_in_turn {
            (self.next, self.within) = (position.advanced(part.is_none().into()), part.unwrap_or(0));
        }
        if part.is_none() {
            self.latest_due = self.latest_due.max(history.due.unwrap_or_default());
            // An owner sends what is late before anything new.
            if is_in_turn || history.is_last_due {
                self.due_until = self.latest_due;
            }
        }
    }
}
