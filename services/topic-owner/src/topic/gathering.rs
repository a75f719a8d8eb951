//! Attaches consumers. After a load, a subscription first waits for those that it had, so that nothing which one of
//! them still holds, and no exclusive place, goes to another.

use std::{collections::BTreeSet, time::Duration};

use geminga_protocol::{SessionId, SubscriptionName};
use geminga_rpc::{Greeting, Holdings, OwnerError, StartPosition};
use tokio::time::Instant;

use super::{Topic, log, saving::Waiter};
use crate::{
    AttachmentId, Offset,
    inbox::{Arrival, answer},
};

const WAIT_MAX: Duration = Duration::from_secs(1);

pub(super) struct Gathering {
    missing: BTreeSet<SessionId>,
    arrivals: Vec<Arrival>,
    pub(super) deadline: Instant,
}

impl Gathering {
    pub(super) fn new(roster: BTreeSet<SessionId>, now: Instant) -> Self {
        Self { missing: roster, arrivals: Vec::new(), deadline: now + WAIT_MAX }
    }
}

impl Topic {
    pub(super) fn attach_consumer(&mut self, arrival: Arrival) {
        self.note_activity(true);
        let Some(gathering) = self.gatherings.get_mut(&arrival.spec.subscription) else {
            return self.admit(vec![arrival]);
        };
        gathering.missing.remove(&arrival.session);
        gathering.arrivals.push(arrival);
    }

    pub(super) fn forget_arrival(&mut self, id: AttachmentId) {
        self.gatherings.values_mut().for_each(|gathering| gathering.arrivals.retain(|arrival| arrival.id != id));
    }

    pub(super) fn end_gatherings(&mut self) {
        let now = self.now;
        let ended: Vec<_> =
            self.gatherings.extract_if(.., |_, it| it.missing.is_empty() || now >= it.deadline).collect();
        for (name, mut gathering) in ended {
            if let Some(subscription) = self.subscriptions.get_mut(&name) {
                subscription.clear_roster();
                subscription.left_at = self.time;
                self.saver.note_change(now);
            }
            gathering.arrivals.sort_by_key(|arrival| arrival.holdings.is_none());
            self.admit(gathering.arrivals);
        }
    }

    pub(super) fn turn_away_arrivals(&mut self) {
        let arrivals = std::mem::take(&mut self.gatherings).into_values().flat_map(|gathering| gathering.arrivals);
        arrivals.for_each(|arrival| answer(arrival.reply, Err(OwnerError::Moved)));
        self.door.turn_away_postponed();
    }

    /// All join before any is given what it holds, since who is active depends on all of them.
    fn admit(&mut self, arrivals: Vec<Arrival>) {
        let returning: Vec<_> = arrivals.into_iter().filter_map(|arrival| self.join(arrival)).collect();
        for (id, name, holdings) in returning {
            let Some(subscription) = self.subscriptions.get_mut(&name) else { continue };
            if let Some(end) = holdings.acknowledged_before {
                let end = self.list.offset_in(subscription.compacted_until.is_some(), end);
                subscription.acknowledge_cumulatively(end, &self.delays);
            }
            let runs = holdings.runs.into_iter().filter_map(|(first, count)| {
                let last = self.list.offset_of(first.advanced(count.checked_sub(1)?)).ok()??;
                Some(last + 1 - count..last + 1)
            });
            let chunks = holdings.chunks.into_iter().filter_map(|(at, of)| Some((self.list.offset_of(at).ok()??, of)));
            subscription.inherit(id, &runs.collect::<Vec<std::ops::Range<Offset>>>(), chunks.collect(), &log!(self));
        }
    }

    fn join(&mut self, arrival: Arrival) -> Option<(AttachmentId, SubscriptionName, Holdings)> {
        let Arrival { id, session, spec, holdings, sink, reply } = arrival;
        let name = spec.subscription.clone();
        if let Some(earlier) =
            self.subscriptions.get(&name).and_then(|subscription| subscription.attachment_of(session))
        {
            self.detach_consumer(earlier);
        }
        let admitted = if spec.is_returning { Ok(()) } else { self.check_new_consumer(&spec) };
        if let Err(refusal) = admitted.and_then(|()| self.prepare_for(&spec, holdings.is_some())) {
            answer(reply, Err(refusal));
            return None;
        }
        let compacted_until = self.subscriptions.get(&name)?.compacted_until;
        let is_compacted = compacted_until.is_some();
        let has_gap = matches!(spec.start, StartPosition::At(from) if self.is_persistent && self.list.may_lack_any_from(from))
            && !(is_compacted && self.compactor.view.is_some());
        let (subscription, events) = (self.subscriptions.get_mut(&name)?, sink.lock().take()?);
        let partition = self.name.as_partition().map(|(_, index)| index);
        subscription.attach(
            id,
            session,
            spec,
            events,
            partition,
            (self.services.config.key_assignment, &self.vitals.share.buffers),
        );
        if subscription.durable {
            self.saver.note_change(self.now);
        }
        let (start, first_save) = (subscription.undelayed_mark(&log!(self)), subscription.first_save);
        let greeting =
            Greeting { has_gap, compacted_until, ..self.greeting(self.list.position_in(is_compacted, start)) };
        if self.saver.has_finished(first_save) {
            answer(reply, Ok(greeting));
        } else {
            self.answer_when_saved(Waiter::Attach(greeting, reply));
        }
        self.consumers.insert(id, name.clone());
        self.stirred.insert(name.clone());
        Some((id, name, holdings?))
    }
}
