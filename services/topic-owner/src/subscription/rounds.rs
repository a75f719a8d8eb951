//! Hands entries that have come due to the dispatcher in rounds.
//!
//! They may lie all over the topic, each needing a read, and a dispatcher serves the oldest first. If they came faster
//! than that, it would never get to the later ones, or to new entries. So while one round is being read the next
//! gathers, and then new entries get as long as the round took. The longer a round, the more that each read serves.

use std::time::Duration;

use geminga_protocol::Timestamp;
use roaring::RoaringTreemap;

const PAUSE_MAX: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Rounds {
    /// Due, and still withheld from this subscription.
    pub(super) waiting: RoaringTreemap,
    began: Timestamp,
    pause_ends: Option<Timestamp>,
}

impl Rounds {
    /// Answers with the next round, if it is time for it.
    pub(super) fn next(&mut self, is_reading_round: bool, has_new: bool, now: Timestamp) -> Option<RoaringTreemap> {
        if is_reading_round {
            let length = now.since(self.began).min(PAUSE_MAX);
            self.pause_ends = Some(now.after(length)).filter(|_| !self.waiting.is_empty());
            return None;
        }
        if self.waiting.is_empty() || has_new && self.pause_ends.is_some_and(|end| now < end) {
            return None;
        }
        (self.began, self.pause_ends) = (now, None);
        Some(std::mem::take(&mut self.waiting))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_entries_get_as_long_as_a_round_took_but_only_if_there_are_any() {
        for (has_new, resumes) in [(true, 1600), (false, 1301)] {
            let mut rounds = Rounds { waiting: [1].into(), ..Rounds::default() };
            assert_eq!(rounds.next(false, true, Timestamp(1000)), Some([1].into()));
            rounds.waiting.insert(0);
            assert_eq!(rounds.next(true, has_new, Timestamp(1300)), None);
            let began = (1301..).find(|now| rounds.next(false, has_new, Timestamp(*now)).is_some());
            assert_eq!(began, Some(resumes));
        }
    }
}
