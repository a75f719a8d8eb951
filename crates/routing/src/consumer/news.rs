//! What a consumer does with news from its lanes.

use geminga_protocol::{Position, TopicName};
use geminga_rpc::{AckError, AckKind, ConsumerEvent, ConsumerSpec, Delivery, Greeting, StartPosition};

use super::Consumer;
use crate::{
    Bookmark,
    inflow::{Inflow, Rewind},
    lanes::News,
};

const LEDGERS_REMEMBERED: usize = 1 << 16;

impl<T> Consumer<T> {
    pub(super) fn handle(&mut self, index: usize, news: News<Inflow<T>>) {
        match news {
            News::Wanted => self.add_lane(index),
            News::Attached(greeting) => self.handle_attached(index, greeting),
            News::Event(ConsumerEvent::Deliver(deliveries)) if self.lanes.all[index].role.rewind.is_some() => {
                deliveries.iter().for_each(|delivery| self.lanes.all[index].role.spend(delivery));
            }
            News::Event(ConsumerEvent::Deliver(deliveries)) => self.handle_deliveries(index, deliveries),
            News::Event(ConsumerEvent::Rewound) => {
                self.lanes.all[index].role.rewind.take_if(|rewind| matches!(rewind, Rewind::Sent));
                self.forget_deliveries(index);
                // A reset does this too, and may have moved the subscription anywhere.
                let inflow = &mut self.lanes.all[index].role;
                if !inflow.spec.kind.is_single_active() || inflow.reached.is_some() {
                    inflow.spec.start = StartPosition::Earliest;
                }
            }
            News::Event(ConsumerEvent::Active(is_active)) => self.lanes.all[index].role.is_active = Some(is_active),
            News::Event(ConsumerEvent::EndOfTopic) => self.lanes.all[index].role.is_at_end = true,
            News::Event(ConsumerEvent::Acknowledged { id, refused, mark }) => {
                let spec = &mut self.lanes.all[index].role.spec;
                spec.start = mark.map_or(spec.start, StartPosition::At);
                self.handle_acknowledged(index, id, refused);
                self.pass_settled_delays(index);
            }
            News::Event(ConsumerEvent::Contested) => self.is_contested = true,
            News::Event(ConsumerEvent::Saved { through }) => self.lanes.all[index].role.acks.forget_saved(through),
            News::Gone => self.handle_gone(index),
            News::Lost => self.handle_lost(index),
            News::Unreachable(error) => tracing::debug!(%error, "a consumer will attach later"),
        }
    }

    fn add_lane(&mut self, index: usize) {
        let mut spec = self.options.spec.clone();
        let is_elsewhere =
            self.lanes.is_partitioned() && self.options.start_partition.is_some_and(|it| it as usize != index);
        if self.is_open || is_elsewhere {
            spec.start = StartPosition::Earliest;
        }
        if !self.options.bookmarks.is_empty() {
            let bookmark = self.options.bookmarks.get(index);
            spec.start = bookmark.map_or(StartPosition::Earliest, |it| StartPosition::At(it.next));
            spec.due_after = bookmark.map(|it| it.due_until);
        }
        self.lanes.add(Inflow::new(spec, self.seats[0].account.dispatching.clone()));
    }

    /// For a consumer of a set. A topic that comes later is new, so none of it is passed over.
    pub fn add_topic(&mut self, topic: TopicName, mut spec: ConsumerSpec) {
        if self.is_open {
            spec.start = StartPosition::Earliest;
        }
        let gate = self.lanes.router.account(topic.tenant()).dispatching.clone();
        self.lanes.add_topic(topic, Inflow::new(spec, gate));
    }

    fn handle_attached(&mut self, index: usize, greeting: Greeting) {
        let is_reader = self.is_reader();
        let lane = &mut self.lanes.all[index];
        (lane.role.spec.start, lane.role.spec.compacted_until) =
            (StartPosition::At(greeting.start), greeting.compacted_until);
        lane.role.spec.is_returning = true;
        let due_until = *lane.role.spec.due_after.get_or_insert(greeting.due_until);
        if is_reader && lane.role.bookmark.is_none() {
            lane.role.bookmark = Some(Bookmark::new(greeting.start, 0, due_until));
            lane.role.has_gap = greeting.has_gap;
        }
    }

    fn handle_deliveries(&mut self, index: usize, deliveries: Vec<Delivery>) {
        let inflow = &mut self.lanes.all[index].role;
        inflow.is_at_end = false;
        inflow.furthest = deliveries.iter().map(|it| it.position.advanced(1)).fold(inflow.furthest, Position::max);
        if !inflow.spec.durable && inflow.spec.kind.is_single_active() {
            let last = deliveries.last().filter(|last| last.history.is_last_due);
            inflow.arrived_until = inflow.arrived_until.max(last.and_then(|last| last.history.due));
        }
        if inflow.bookmark.is_some() {
            for delayed in deliveries.iter().filter(|delivery| delivery.history.due.is_some()) {
                self.push_ack((index, delayed.position), AckKind::Individual, None, None);
            }
            if let Some(last) = deliveries.iter().rfind(|delivery| delivery.history.due.is_none()) {
                self.push_ack((index, last.position), AckKind::Cumulative, None, None);
            }
        }
        for run in deliveries
            .chunk_by(|one, next| one.position.ledger == next.position.ledger)
            .take_while(|_| self.lanes.is_set())
        {
            if self.ledgers.insert(run[0].position.ledger, index).is_none() && self.ledgers.len() > LEDGERS_REMEMBERED {
                self.ledgers.pop_first();
            }
        }
        let inflow = &mut self.lanes.all[index].role;
        self.ready.extend(
            deliveries.into_iter().filter(|delivery| inflow.note_arrival(delivery)).map(|delivery| (index, delivery)),
        );
    }

    /// A subscription that is not durable starts anew at each owner, and must not get these again there.
    fn pass_settled_delays(&mut self, index: usize) {
        let is_ready = |(lane, delivery): &(usize, Delivery)| *lane == index && delivery.history.due.is_some();
        let inflow = &mut self.lanes.all[index].role;
        let settled =
            inflow.arrived_until.take_if(|_| !self.held.has_delayed(index) && !self.ready.iter().any(is_ready));
        inflow.spec.due_after = inflow.spec.due_after.max(settled);
    }

    /// Nothing of a deleted topic can come again, so its acks are as good as saved.
    fn handle_gone(&mut self, index: usize) {
        self.forget_deliveries(index);
        self.ledgers.retain(|_, lane| *lane != index);
        self.lanes.all[index].role.acks.resend();
        while let Some(acknowledgement) = self.lanes.all[index].role.acks.next_to_send() {
            self.handle_acknowledged(index, acknowledgement.id, Vec::new());
        }
    }

    fn handle_acknowledged(&mut self, index: usize, id: u64, mut refused: Vec<(usize, AckError)>) {
        let lane = &mut self.lanes.all[index];
        let batch = lane.role.acks.take_answered(id, lane.role.spec.durable && lane.topic.is_persistent(), &refused);
        let Some(batch) = batch.filter(|batch| !batch.is_answered) else { return };
        // A cumulative ack also covers messages that may still be there.
        let may_be_done = batch.is_resent && batch.kind != AckKind::Cumulative;
        let was_delivered = |index: usize| batch.positions.get(index).is_some_and(|it| *it < lane.role.furthest);
        refused.retain(|(index, cause)| !(may_be_done && *cause == AckError::NoSuchMessage && was_delivered(*index)));
        self.unanswered_acks -= batch.positions.len();
        let kind = batch.kind;
        for (end, answer) in batch.answers(lane.partition, refused) {
            if kind == AckKind::Cumulative && answer.result.is_ok() {
                self.held.forget_covered(index, end);
            }
            if !self.is_reader() && (answer.tag.is_some() || answer.result.is_err()) {
                self.answers.push_back(answer);
            }
        }
    }

    fn handle_lost(&mut self, index: usize) {
        // A subscription that is not durable went with its owner, and starts anew at the first unacknowledged entry.
        // Only a lone consumer knows which that is.
        if self.options.spec.kind.is_single_active() {
            let held = self.held.first(index);
            let inflow = &mut self.lanes.all[index].role;
            let known = inflow.to_redeliver.iter().map(|it| it.position).chain(held).chain(inflow.reached).min();
            let told = if let StartPosition::At(mark) = inflow.spec.start { Some(mark) } else { None };
            inflow.spec.start = known.max(told).map_or(inflow.spec.start, StartPosition::At);
            if let Some(bookmark) = inflow.bookmark {
                (inflow.spec.start, inflow.spec.due_after) =
                    (StartPosition::At(bookmark.next), Some(bookmark.due_until));
            }
        }
        self.lanes.all[index].role.acks.resend();
        if !self.is_reader() {
            self.ready.retain(|(lane, _)| *lane != index);
            self.lanes.all[index].role.pack_holdings(index, &mut self.held);
        }
        let inflow = &mut self.lanes.all[index].role;
        (inflow.permits, inflow.bytes, inflow.rewind) = (0, 0, None);
        for (_, kept) in self.ready.iter().filter(|(lane, _)| *lane == index) {
            inflow.permits += i64::from(kept.permits());
            inflow.bytes += kept.cost().cast_signed();
        }
        self.lanes.attach(index);
    }

    /// The owner will send again whatever is unacknowledged.
    pub(super) fn forget_deliveries(&mut self, index: usize) {
        let first_held = self.held.first(index);
        self.held.forget_lane(index);
        let inflow = &mut self.lanes.all[index].role;
        inflow.forget_order();
        inflow.reached =
            inflow.to_redeliver.drain(..).map(|it| it.position).chain(first_held).chain(inflow.reached).min();
        self.ready.retain(|(lane, delivery)| {
            if *lane == index {
                inflow.spend(delivery);
            }
            *lane != index
        });
    }
}
