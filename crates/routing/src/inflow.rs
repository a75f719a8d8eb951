//! What a consumer keeps for one lane: its credit at the owner, and what it would bring to the next.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use geminga_protocol::{ChunkedId, LedgerId, Position, SessionId, Shape};
use geminga_rpc::{ConsumerCommand, ConsumerEvent, ConsumerSpec, Delivery, EventSink, Holdings};

use crate::{
    acks::Acks,
    held::Held,
    lanes::{Attach, Role},
};

const UNFINISHED_MAX: usize = 1024;
pub(crate) const LAST_POSITION: Position = Position { ledger: LedgerId(u64::MAX), entry: u64::MAX };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rewind {
    Wanted,
    Sent,
}

pub(crate) struct Inflow<T> {
    /// Its start is where the next attachment would start.
    pub(crate) spec: ConsumerSpec,
    /// Granted to the owner, and not yet passed on to the client.
    pub(crate) permits: i64,
    pub(crate) bytes: i64,
    pub(crate) acks: Acks<T>,
    pub(crate) to_redeliver: Vec<Position>,
    /// Until the owner answers it, whatever arrives is dropped.
    pub(crate) rewind: Option<Rewind>,
    /// After the last entry that the client was given, or for a reader the last that has arrived.
    pub(crate) reached: Option<Position>,
    /// After the last entry that ever arrived.
    pub(crate) furthest: Position,
    /// A chunk of each message whose last chunk the client has not been given.
    unfinished: BTreeMap<ChunkedId, Position>,
    holdings: Option<Holdings>,
    pub(crate) is_active: Option<bool>,
    pub(crate) is_at_end: bool,
}

impl<T> Inflow<T> {
    pub(crate) fn new(spec: ConsumerSpec) -> Self {
        let (permits, bytes, to_redeliver, rewind, reached, unfinished, holdings, is_active, is_at_end) =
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
            furthest,
            unfinished,
            holdings,
            is_active,
            is_at_end,
        }
    }

    pub(crate) fn spend(&mut self, delivery: &Delivery) {
        self.permits -= i64::from(delivery.permits());
        self.bytes -= delivery.cost().cast_signed();
    }

    pub(crate) fn note_given(&mut self, lane: usize, delivery: &Delivery, held: &Held) {
        self.reached = Some(delivery.position.advanced(1));
        let Shape::Chunk { of, is_last } = delivery.shape else { return };
        self.unfinished.remove(&of);
        if self.unfinished.len() == UNFINISHED_MAX {
            self.unfinished.retain(|_, position| held.contains((lane, *position)));
        }
        if !is_last && self.unfinished.len() < UNFINISHED_MAX {
            self.unfinished.insert(of, delivery.position);
        }
    }

    /// Lists for the next attachment all that the client was given, and that its owner would otherwise send again.
    pub(crate) fn pack_holdings(&mut self, lane: usize, held: &mut Held) {
        let mut all = held.all_before(lane, LAST_POSITION);
        let acknowledged = self.acks.unsent_whole().filter(|position| *position < self.furthest);
        acknowledged.chain(self.to_redeliver.iter().copied()).for_each(|position| all.insert(lane, position));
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
        let (spec, holdings) = (self.spec.clone(), self.holdings.clone());
        Box::new(move |owner, topic| {
            async move { owner.attach_consumer(&topic, session, spec, holdings, events).await }.boxed()
        })
    }
}
