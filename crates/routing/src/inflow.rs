//! What a consumer keeps for one lane: its credit at the owner, and what it would bring to the next.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use futures_util::FutureExt;
use geminga_protocol::{ChunkedId, LedgerId, Position, SessionId, Shape, Timestamp};
use geminga_rpc::{ConsumerCommand, ConsumerEvent, ConsumerSpec, Delivery, EventSink, Holdings, Returned};
use geminga_sharing::Amount;

use crate::{
    Bookmark, Gate,
    acks::Acks,
    bookmark::Ahead,
    held::Held,
    lanes::{Attach, Role},
};

const UNFINISHED_MAX: usize = 1024;
/// Past this, a delayed entry needs an ack of its own.
const DELAYED_MAX: usize = 1 << 16;
pub(crate) const LAST_POSITION: Position = Position { ledger: LedgerId(u64::MAX), entry: u64::MAX };

pub(crate) enum Rewind {
    Wanted(Vec<Returned>),
    Sent,
}

pub(crate) struct Inflow<T> {
    /// Its start is where the next attachment would start.
    pub(crate) spec: ConsumerSpec,
    /// Granted to the owner, and not yet passed on to the client.
    pub(crate) permits: i64,
    pub(crate) bytes: i64,
    pub(crate) acks: Acks<T>,
    pub(crate) to_redeliver: Vec<Returned>,
    /// Until the owner answers it, whatever arrives is dropped.
    pub(crate) rewind: Option<Rewind>,
    /// After the last entry that the client was given in its turn.
    pub(crate) reached: Option<Position>,
    /// For a reader, how far entries have arrived.
    pub(crate) bookmark: Option<Bookmark>,
    ahead: Ahead,
    /// The last that the client was given and that was not delayed.
    last_undelayed: Option<Position>,
    /// The delayed entries that it was given, in that order, each with the last other one before it.
    delayed: VecDeque<(Position, Option<Position>)>,
    /// The highest that it has acknowledged or rejected.
    pub(crate) last_settled: Option<Position>,
    /// The highest that it was ever given, and the highest that it was given after a higher one.
    highest_given: Option<Position>,
    highest_out_of_turn: Option<Position>,
    /// Every delayed entry that was due by then has arrived.
    pub(crate) arrived_until: Option<Timestamp>,
    /// After the last entry that ever arrived.
    pub(crate) furthest: Position,
    /// A chunk of each message whose last chunk the client has not been given.
    unfinished: BTreeMap<ChunkedId, Position>,
    holdings: Option<Holdings>,
    pub(crate) is_active: Option<bool>,
    pub(crate) is_at_end: bool,
    pub(crate) has_gap: bool,
    /// Of the topic's tenant, and what has gone through it and is not yet counted there.
    pub(crate) gate: Arc<Gate>,
    pub(crate) passed: Amount,
}

impl<T> Inflow<T> {
    pub(crate) fn new(spec: ConsumerSpec, gate: Arc<Gate>) -> Self {
        let (permits, bytes, to_redeliver, rewind, reached, unfinished, holdings, is_active, is_at_end) =
            Default::default();
        let (bookmark, last_undelayed, delayed, last_settled, highest_given, highest_out_of_turn, arrived_until) =
            Default::default();
        let (acks, furthest) = (Acks::new(), Position::new(0, 0));
        Self {
            spec,
            permits,
            bytes,
            acks,
            to_redeliver,
            rewind,
            reached,
            bookmark,
            ahead: Ahead::default(),
            last_undelayed,
            delayed,
            last_settled,
            highest_given,
            highest_out_of_turn,
            arrived_until,
            furthest,
            unfinished,
            holdings,
            is_active,
            is_at_end,
            has_gap: false,
            gate,
            passed: Amount::default(),
        }
    }

    pub(crate) fn spend(&mut self, delivery: &Delivery) {
        self.permits -= i64::from(delivery.permits());
        self.bytes -= delivery.cost().cast_signed();
    }

    /// Moves a reader's bookmark. Answers false, and spends the credit, for an entry that has arrived before.
    pub(crate) fn note_arrival(&mut self, delivery: &Delivery) -> bool {
        let is_new = self.bookmark.as_mut().is_none_or(|it| self.ahead.pass(it, delivery.position, &delivery.history));
        if !is_new {
            self.spend(delivery);
        }
        is_new
    }

    pub(crate) fn note_given(&mut self, lane: usize, delivery: &Delivery, held: &Held, takes_entries: bool) {
        let (position, next) = (delivery.position, Some(delivery.position.advanced(1)));
        let is_in_turn = Some(position) > self.highest_given;
        let highest = if is_in_turn { &mut self.highest_given } else { &mut self.highest_out_of_turn };
        *highest = Some(position).max(*highest);
        if delivery.history.due.is_none() {
            (self.reached, self.last_undelayed) = (next, Some(position));
        } else if self.spec.kind.is_single_active() {
            self.reached = self.reached.max(next);
            if self.delayed.len() == self.delayed.capacity() && self.delayed.len() < DELAYED_MAX {
                self.delayed.retain(|(position, _)| held.contains((lane, *position)));
                self.delayed.reserve(self.delayed.len());
            }
            while self.delayed.pop_front_if(|(position, _)| !held.contains((lane, *position))).is_some() {}
            // Official clients silently drop what lies before their last cumulative ack, so theirs must not cover it.
            let is_coverable = self.delayed.len() < DELAYED_MAX && (is_in_turn || !takes_entries);
            self.delayed.extend(is_coverable.then_some((position, self.last_undelayed)));
        }
        let Shape::Chunk { of, is_last } = delivery.shape else { return };
        self.unfinished.remove(&of);
        if self.unfinished.len() == UNFINISHED_MAX {
            self.unfinished.retain(|_, position| held.contains((lane, *position)));
        }
        if !is_last && self.unfinished.len() < UNFINISHED_MAX {
            self.unfinished.insert(of, delivery.position);
        }
    }

    /// Whether the client has settled an entry that it was given after this one.
    pub(crate) fn has_passed_over(&self, position: Position) -> bool {
        self.highest_out_of_turn < Some(position) && Some(position) < self.last_settled
    }

    /// Whether the client holds a chunk of a message that it has not had all of.
    pub(crate) fn awaits_chunks(&self, lane: usize, held: &Held) -> bool {
        self.unfinished.values().any(|position| held.contains((lane, *position)))
    }

    /// What the client was given before an entry, and an owner would not know that a cumulative ack covers: delayed
    /// entries, and for one that came late, the last of the others.
    pub(crate) fn take_given_before(
        &mut self,
        position: Position,
        is_delayed: bool,
    ) -> (Vec<Position>, Option<Position>) {
        let (count, undelayed) = match is_delayed {
            true => {
                self.delayed.iter().position(|(it, _)| *it == position).map_or((0, None), |at| (at, self.delayed[at].1))
            }
            false => (self.delayed.partition_point(|(_, after)| *after < Some(position)), None),
        };
        (self.delayed.drain(..count).map(|(it, _)| it).collect(), undelayed.filter(|it| *it > position))
    }

    pub(crate) fn forget_order(&mut self) {
        (self.delayed, self.last_undelayed, self.last_settled, self.arrived_until, self.ahead) = Default::default();
    }

    /// Lists for the next attachment all that the client was given, and that its owner would otherwise send again.
    pub(crate) fn pack_holdings(&mut self, lane: usize, held: &mut Held) {
        let mut all = held.all_before(lane, LAST_POSITION);
        let acknowledged = self.acks.unsent_whole().filter(|position| *position < self.furthest);
        acknowledged
            .chain(self.to_redeliver.iter().map(|it| it.position))
            .for_each(|position| all.insert(lane, position));
        let mut runs: Vec<(Position, u64)> = Vec::new();
        for position in all.in_lane(lane) {
            match runs.last_mut() {
                Some((first, count)) if first.advanced(*count) == position => *count += 1,
                _ => runs.push((position, 1)),
            }
        }
        let ends = self.acks.unsent_ends().filter(|end| *end <= self.furthest && self.spec.kind.is_single_active());
        let chunks = self.unfinished.iter().map(|(of, position)| (*position, *of)).collect();
        self.holdings = Some(Holdings { runs, acknowledged_before: ends.max(), chunks });
    }
}

impl<T> Role for Inflow<T> {
    type Command = ConsumerCommand;
    type Event = ConsumerEvent;

    fn attach(&mut self, session: SessionId, events: EventSink<ConsumerEvent>) -> Attach<ConsumerCommand> {
        let (mut spec, holdings) = (self.spec.clone(), self.holdings.clone());
        Box::new(move |owner, topic| {
            spec.durable &= topic.is_persistent();
            async move { owner.attach_consumer(&topic, session, spec, holdings, events).await }.boxed()
        })
    }
}
