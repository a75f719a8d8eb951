//! Gives entries back to their owners, and says how far each is to blame.

use std::time::Duration;

use geminga_protocol::{BatchPlace, MessageId, Position};
use geminga_rpc::{AckKind, ConsumerCommand, Returned, Setback};
use tokio::time::Instant;

use super::Consumer;
use crate::{acks::AckAnswer, held::Place, inflow::Rewind};

/// Of more than this, the rest become suspects when the client next dies.
const BLAMED_MAX: usize = 20_000;

impl<T> Consumer<T> {
    /// Whether all that the client holds is one thing to it.
    fn holds_one(&self) -> bool {
        self.only_chunks_of.is_some()
            || self.held.entry_count() == 1 && (self.takes_entries || self.held.messages() == 1)
    }

    fn blame(&self, place: Place, setback: Setback) -> Returned {
        let messages = self.held.unsettled(place).filter(|_| !self.takes_entries);
        // The client has not yet seen any of what is left of this batch.
        let setback = if messages.as_ref().is_some_and(Vec::is_empty) { Setback::Overdue } else { setback };
        Returned { position: place.1, messages: messages.unwrap_or_default(), setback }
    }

    fn give_back(&mut self, lane: usize, returned: Returned) {
        self.held.forget((lane, returned.position));
        let inflow = &mut self.lanes.all[lane].role;
        inflow.to_redeliver.push(returned);
        inflow.arrived_until = None;
    }

    /// For entries that the client has failed at without naming one.
    fn unnamed_setback(&self) -> Setback {
        match (self.holds_one(), self.is_isolating) {
            (true, true) => Setback::Fatal,
            (true, false) => Setback::Rejected,
            (false, _) => Setback::Overdue,
        }
    }

    /// Has the entry sent again after the delay. Does nothing to one that the client does not hold.
    pub(crate) fn reject_at(&mut self, place: Place, within: Option<BatchPlace>, tag: Option<T>) {
        if self.held.reject(place, within) {
            self.note_settled(place);
            self.answers.extend(tag.map(|tag| AckAnswer { tag: Some(tag), result: Ok(()) }));
        } else {
            self.push_ack(place, AckKind::Check, None, tag);
        }
    }

    fn return_rejected(&mut self, until: Option<Instant>) -> bool {
        let rejected = self.held.take_rejected(until);
        let has_any = !rejected.is_empty();
        for ((lane, position), messages) in rejected {
            self.give_back(lane, Returned { position, messages, setback: Setback::Rejected });
        }
        has_any
    }

    pub(super) fn return_due(&mut self, now: Instant) {
        let (has_rejected, unnamed) = (self.return_rejected(Some(now)), self.unnamed_setback());
        let timed_out = self.held.take_timed_out(now);
        for &place @ (lane, position) in &timed_out {
            let is_passed_over = self.lanes.all[lane].role.has_passed_over(position) && unnamed != Setback::Fatal;
            self.give_back(lane, self.blame(place, if is_passed_over { Setback::Rejected } else { unnamed.clone() }));
        }
        // The owner is about to send everything again, so the rejections that still wait must count now.
        if (has_rejected || !timed_out.is_empty()) && self.takes_cumulative() && self.lanes.all.len() == 1 {
            self.return_rejected(None);
        }
    }

    /// Has these entries sent again at once or, with none, all that the client holds. On Exclusive and Failover, the
    /// next entry is then the first that is unacknowledged.
    pub fn redeliver(&mut self, ids: &[MessageId]) {
        let named = ids.iter().filter_map(|id| self.place_of(*id)).filter(|place| self.held.contains(*place));
        let rewinds = self.takes_cumulative();
        let most = if rewinds { BLAMED_MAX } else { usize::MAX };
        let (places, setback): (Vec<_>, _) = match ids {
            [] => (self.held.places().take(most).collect(), self.unnamed_setback()),
            _ => (named.collect(), Setback::Rejected),
        };
        places.into_iter().for_each(|place| self.give_back(place.0, self.blame(place, setback.clone())));
        for lane in (0..self.lanes.all.len()).take_while(|_| rewinds) {
            let returned = self.lanes.all[lane].role.to_redeliver.clone();
            self.forget_deliveries(lane);
            self.lanes.all[lane].role.rewind.get_or_insert(Rewind::Wanted(returned));
        }
    }

    /// Call it before closing, once acks are drained. A client that closed cleanly is charged nothing that it holds.
    pub async fn note_departure(&mut self, has_died: bool) {
        self.return_rejected(None);
        if has_died && self.held.messages() > 0 {
            let setback = if self.holds_one() { Setback::Fatal } else { Setback::Doubtful };
            let places = Vec::from_iter(self.held.places().take(BLAMED_MAX));
            for place in places {
                self.give_back(place.0, Returned { setback: setback.clone(), ..self.blame(place, Setback::Doubtful) });
            }
        }
        self.send_returns().await;
    }

    /// Leaves these entries with a client that will settle them through [`geminga_rpc::TopicRequest::Settle`]. Each
    /// comes with the other chunks of its message. Close the consumer after.
    pub(crate) async fn lend(&mut self, entries: Vec<(Place, Vec<Position>)>, time: Duration) {
        let is_alone = self.held.messages() == 1;
        for (place @ (lane, _), chunks) in entries {
            for position in chunks.iter().copied() {
                let setback = Setback::Lent { time, is_alone, chunks: Vec::new() };
                self.give_back(lane, Returned { position, messages: Vec::new(), setback });
            }
            self.give_back(lane, self.blame(place, Setback::Lent { time, is_alone, chunks }));
        }
        self.send_returns().await;
    }

    /// Grants no more credit.
    async fn send_returns(&mut self) {
        for lane in self.lanes.all.iter_mut().filter(|lane| !lane.role.to_redeliver.is_empty()) {
            let returned = std::mem::take(&mut lane.role.to_redeliver);
            lane.send(ConsumerCommand::Redeliver(returned)).await;
        }
    }
}
