//! How far a reader has got in one partition, where delayed messages come out of turn.

use std::collections::BTreeSet;

use geminga_protocol::{Position, Timestamp};
use geminga_rpc::History;

/// Past this, a reader may get a delayed entry again when its topic moves.
const AHEAD_MAX: usize = 1 << 16;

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

/// The delayed entries that a reader has had and its bookmark does not cover yet. A new owner sends them again.
#[derive(Default)]
pub(crate) struct Ahead(BTreeSet<Position>);

impl Ahead {
    /// Moves the bookmark past an entry, and answers whether that is new to the reader.
    pub(crate) fn pass(&mut self, bookmark: &mut Bookmark, position: Position, history: &History) -> bool {
        let is_new = !self.0.contains(&position);
        bookmark.pass(position, history, None);
        if bookmark.due_until == bookmark.latest_due {
            self.0.clear();
        } else if self.0.len() < AHEAD_MAX {
            self.0.insert(position);
        }
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_came_before_a_move_in_mid_round_is_not_new_after_it() {
        let (mut bookmark, mut ahead) = (Bookmark::new(Position::new(1, 9), 0, Timestamp(100)), Ahead::default());
        let mut pass = |(entry, due, is_last_due)| {
            let history = History { due: Some(Timestamp(due)), is_last_due, ..History::default() };
            (ahead.pass(&mut bookmark, Position::new(1, entry), &history), bookmark.due_until.0)
        };
        assert_eq!([(2, 120, false), (5, 110, false)].map(&mut pass), [(true, 100); 2]);
        let after = [(2, 120, false), (3, 130, false), (5, 110, true)].map(&mut pass);
        assert_eq!(after, [(false, 100), (true, 100), (false, 130)]);
        assert!(ahead.0.is_empty());
    }
}
