//! Keeps a topic to its publish and dispatch rates. Those who wait for one take turns.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Bound,
    time::Duration,
};

use geminga_protocol::{DispatchRate, SubscriptionName, limit};
use geminga_rpc::ProducerEvent;
use geminga_sharing::{Amount, Rates, Throttle};
use tokio::time::Instant;

use super::Topic;
use crate::{AttachmentId, appender::Send};

/// So that what has waited goes in blocks of some size.
const PAUSE_MIN: Duration = Duration::from_millis(5);
const SECOND: Duration = Duration::from_secs(1);

/// A topic has these only once a rate has applied to it.
#[derive(Default)]
pub(super) struct Paces {
    publishing: Throttle,
    /// Bounded by the memory that gateways allow for unanswered sends.
    held: BTreeMap<AttachmentId, Held>,
    last_served: Option<AttachmentId>,
    dispatching: Throttle,
    subscription_rates: Rates,
    /// The subscriptions that wait for the topic's rate, in their order and as a set.
    queue: VecDeque<SubscriptionName>,
    queued: BTreeSet<SubscriptionName>,
    /// Those that wait for their own.
    resting: BTreeSet<SubscriptionName>,
    /// When those who wait go on.
    pub(super) alarm: Option<Instant>,
}

#[derive(Default)]
struct Held {
    sends: VecDeque<Send>,
    is_told: bool,
}

pub(super) fn per_period(messages: i64, bytes: i64, seconds: i32) -> Rates {
    let seconds = seconds.max(1).cast_unsigned();
    let [messages, bytes] = [messages, bytes].map(|most| limit(Some(most)).map(|it| it as f64 / f64::from(seconds)));
    Rates { messages, bytes, burst: SECOND * seconds }
}

impl Paces {
    fn wake_for(alarm: &mut Option<Instant>, throttle: &mut Throttle, now: Instant) {
        let time = throttle.held_until(throttle.next_ticket(), now).unwrap_or(now).max(now + PAUSE_MIN);
        *alarm = Some(alarm.map_or(time, |earlier| earlier.min(time)));
    }

    /// A part of the oldest send of the producer whose turn it is. Also answers whether that has waited, and no longer does.
    fn next_send(&mut self, now: Instant) -> Option<(Send, bool)> {
        let credit = Some(self.publishing.credit(now).part(self.held.len())).filter(|credit| !credit.is_spent())?;
        let later = self.held.range((self.last_served.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let id = *later.chain(&self.held).next()?.0;
        let held = self.held.get_mut(&id)?;
        let oldest = held.sends.front_mut()?;
        let run = oldest.run.split_off_front(oldest.run.entries_to_reach(credit.messages, credit.bytes));
        let send = Send { run, name: oldest.name.clone(), ..*oldest };
        oldest.number += u64::from(send.run.count());
        held.sends.pop_front_if(|oldest| oldest.run.count() == 0);

        self.last_served = Some(id);
        self.publishing.take(Amount { messages: send.run.messages(), bytes: send.run.size() as u64 }, now);
        let is_freed = held.sends.is_empty() && self.held.remove(&id).is_some_and(|held| held.is_told);
        Some((send, is_freed))
    }

    pub(super) fn forget(&mut self, producer: AttachmentId) {
        self.held.remove(&producer);
    }
}

impl Topic {
    pub(super) fn rates_of(&self, policy: Option<DispatchRate>) -> Rates {
        let DispatchRate { messages, bytes, is_relative, period_seconds } = policy.unwrap_or_default();
        let mut rates = per_period(messages, bytes, period_seconds);
        if is_relative {
            let published = self.published.inbound(self.time);
            rates.messages = rates.messages.map(|rate| rate + published.msg_rate_in);
            rates.bytes = rates.bytes.map(|rate| rate + published.msg_throughput_in);
        }
        rates
    }

    pub(super) fn follow_rates(&mut self) {
        let policies = &self.policies;
        let of_topic = self.rates_of(policies.dispatch_rate);
        let of_subscription = self.rates_of(policies.subscription_dispatch_rate);
        let publishing = policies.publish_rate.map(|it| per_period(it.messages, it.bytes, 1)).unwrap_or_default();
        if self.paces.is_some() || [publishing, of_topic, of_subscription].iter().any(Rates::is_limited) {
            let paces = self.paces.get_or_insert_default();
            paces.publishing.follow(publishing, self.now);
            paces.dispatching.follow(of_topic, self.now);
            paces.subscription_rates = of_subscription;
        }
    }

    /// Gives the send back if no rate applies.
    pub(super) fn hold(&mut self, send: Send) -> Option<Send> {
        let paces = self.paces.as_mut().filter(|it| it.publishing.rates().is_limited() || !it.held.is_empty());
        let Some(paces) = paces.filter(|_| send.run.count() > 0) else { return Some(send) };
        paces.held.entry(send.producer).or_default().sends.push_back(send);
        None
    }

    /// Lets through what the rates allow by now.
    pub(super) fn keep_pace(&mut self) {
        let Some(paces) = &mut self.paces else { return };
        let is_due = paces.alarm.take_if(|time| *time <= self.now).is_some();
        if is_due {
            self.stirred.append(&mut paces.resting);
            self.follow_rates();
            self.serve_queue();
        }
        while let Some((send, is_freed)) = self.paces.as_mut().and_then(|paces| paces.next_send(self.now)) {
            if is_freed {
                self.producers.tell(send.producer, ProducerEvent::Slowed(false));
            }
            self.take_send(send);
        }
        let Some(paces) = self.paces.as_mut().filter(|paces| !paces.held.is_empty()) else { return };
        Paces::wake_for(&mut paces.alarm, &mut paces.publishing, self.now);
        for (id, held) in paces.held.iter_mut().filter(|(_, held)| !held.is_told) {
            held.is_told = true;
            self.producers.tell(*id, ProducerEvent::Slowed(true));
        }
    }

    fn serve_queue(&mut self) {
        for left in (1..=self.paces.as_ref().map_or(0, |paces| paces.queue.len())).rev() {
            let Some(paces) = &mut self.paces else { return };
            let credit = paces.dispatching.credit(self.now).part(left);
            let Some(name) = paces.queue.pop_front_if(|_| !credit.is_spent()) else {
                return Paces::wake_for(&mut paces.alarm, &mut paces.dispatching, self.now);
            };
            paces.queued.remove(&name);
            self.serve_within(name, credit);
        }
    }

    pub(super) fn dispatch(&mut self) {
        while let Some(name) = self.stirred.pop_first() {
            let credit = match &mut self.paces {
                None => Amount::UNLIMITED,
                Some(paces) if paces.queue.is_empty() => {
                    paces.dispatching.credit(self.now).part(self.stirred.len() + 1)
                }
                Some(_) => Amount::default(),
            };
            self.serve_within(name, credit);
        }
    }

    fn serve_within(&mut self, name: SubscriptionName, of_topic: Amount) {
        let Some((paces, subscription)) = self.paces.as_ref().zip(self.subscriptions.get_mut(&name)) else {
            self.serve_subscription(&name, of_topic);
            return;
        };
        let own = subscription.throttle.get_or_insert_default();
        own.follow(paces.subscription_rates, self.now);
        let allowed = own.credit(self.now).least(of_topic);
        let outflow = self.serve_subscription(&name, allowed);

        let own = self.subscriptions.get_mut(&name).and_then(|subscription| subscription.throttle.as_mut());
        let Some((paces, own)) = self.paces.as_mut().zip(own) else { return };
        own.take(outflow.sent, self.now);
        paces.dispatching.take(outflow.sent, self.now);
        if outflow.wants_more && own.credit(self.now).is_spent() {
            Paces::wake_for(&mut paces.alarm, own, self.now);
            paces.resting.insert(name);
        } else if outflow.wants_more && paces.queued.insert(name.clone()) {
            Paces::wake_for(&mut paces.alarm, &mut paces.dispatching, self.now);
            paces.queue.push_back(name);
        }
    }
}
