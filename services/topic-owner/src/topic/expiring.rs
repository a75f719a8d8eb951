//! Ends what has lasted too long: unacknowledged entries, subscriptions with no consumer, and topics with no client.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use geminga_protocol::{InactiveMode, QuotaAction, SubscriptionName, Timestamp};

use super::{
    Topic,
    closing::Purpose,
    reviews::{DAMAGE_RETRY_DELAY, Finding},
};
use crate::{
    admission::Admission,
    aging::{Aging, Question},
    buffer::Page,
    cursor::Cursor,
    offsets,
    replication::is_internal,
    subscription::{Removal, Subscription, Subscriptions},
};

/// What an age is measured for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Limit {
    TimeToLive,
    Quota,
}

const LIMITS: [Limit; 2] = [Limit::TimeToLive, Limit::Quota];

/// Readers are spared, since they come for what retention keeps.
pub(super) fn durable_cursors(subscriptions: &Subscriptions) -> Vec<&Cursor> {
    subscriptions.values().filter(|it| it.has_backlog()).map(|it| &it.cursor).collect()
}

impl Topic {
    /// Acts on what is known of entries' ages.
    pub(super) fn expire_known(&mut self) {
        let quota = self.policies.backlog_age_max();
        let evicts = quota.is_some_and(|(_, action)| action == QuotaAction::Evict);
        let rules = [
            (self.policies.time_to_live(), Some(Removal::Expired)),
            (quota.map(|it| it.0), evicts.then_some(Removal::Evicted)),
        ];
        for (slot, (period, removal)) in self.agings.iter_mut().zip(rules) {
            if slot.as_ref().map(|aging| aging.period) != period {
                *slot = period.map(|period| Box::new(Aging::new(period)));
            }
            let Some(aging) = slot else { continue };
            let is_old = |time: Timestamp| time.after(aging.period) <= self.time;
            let ledgers = self.list.ledgers().iter().filter(|ledger| ledger.entries() > 0);
            if let Some(last) = ledgers.take_while(|ledger| is_old(ledger.size.last_time)).last() {
                aging.note_stored_by(last.offsets().end, last.size.last_time, &self.delays, self.time);
            }
            aging.advance(&self.delays, self.time);
            let Some(removal) = removal else { continue };
            for (name, subscription) in self.subscriptions.iter_mut().filter(|(_, it)| it.has_backlog()) {
                for range in aging.overdue(&subscription.cursor) {
                    subscription.remove(range, removal, self.time);
                    self.stirred.insert(name.clone());
                }
            }
        }
    }

    /// A page that has just been read shows its age, so nothing that has expired is sent.
    pub(super) fn expire_within(&mut self, name: &SubscriptionName, pages: &[Arc<Page>]) {
        let subscription = self.subscriptions.get_mut(name).filter(|it| it.has_backlog());
        let Some((subscription, ttl)) = subscription.zip(self.policies.time_to_live()) else { return };
        let is_old = |time: Timestamp| time.after(ttl) <= self.time;
        let entries = pages.iter().filter(|page| page.time.is_some_and(is_old)).flat_map(|page| page.entries());
        let lapsed = entries.filter(|(offset, entry, _)| !self.delays.all.contains(*offset) || is_old(entry.due()));
        let lapsed = lapsed.map(|(offset, ..)| offset).collect();
        offsets::runs(&lapsed).for_each(|range| subscription.remove(range, Removal::Expired, self.time));
    }

    pub(super) fn expire_entries(&mut self) {
        self.expire_known();
        let cursors = durable_cursors(&self.subscriptions);
        for (aging, limit) in
            self.agings.iter().zip(LIMITS).filter(|(_, limit)| self.reviews.may_ask(*limit)).collect::<Vec<_>>()
        {
            let services = self.services.clone();
            let inquiry =
                match aging.as_ref().and_then(|it| it.question(&cursors, self.list.end(), &self.delays, self.time)) {
                    None => continue,
                    Some(Question::FirstAfter(from, time)) => {
                        let (extent, end, now) =
                            (self.list.extents(from..self.list.end()).into_iter().next(), self.list.end(), self.time);
                        let find = async move {
                            let Some(extent) = extent else {
                                return Ok(Finding::Age { limit, old: None, young: Some((from.min(end), now)) });
                            };
                            let (entry, block) =
                                services.reader.first_block(&extent, |it| it.start.time <= time).await?;
                            let (offset, is_any_old) = (extent.first_offset + entry, entry > extent.entries.start);
                            // A damaged block shows no time, and is not looked at again for a while.
                            let damaged = (entry < extent.entries.end).then(|| time.after(DAMAGE_RETRY_DELAY));
                            let young = block
                                .map(|it| it.start.time)
                                .or(damaged)
                                .map(|time| (if is_any_old { offset } else { from }, time));
                            Ok(Finding::Age { limit, old: is_any_old.then_some((offset, time)), young })
                        };
                        find.boxed()
                    }
                    Some(Question::DueTimes(wanted)) => {
                        let extents = Vec::from_iter(offsets::runs(&wanted).flat_map(|run| self.list.extents(run)));
                        let find = async move {
                            let mut items = Vec::new();
                            services.reader.delayed(&extents, |item| items.push(item)).await?;
                            Ok(Finding::DueTimes(limit, items))
                        };
                        find.boxed()
                    }
                };
            self.reviews.start_inquiry(limit, inquiry);
        }
    }

    pub(super) fn next_entry_expiry(&self) -> Option<Timestamp> {
        let (cursors, end) = (durable_cursors(&self.subscriptions), self.list.end());
        let next = |aging: &Aging| match aging.question(&cursors, end, &self.delays, self.time) {
            Some(_) => Some(self.time),
            None => aging.next_review(&cursors, end, &self.delays),
        };
        self.agings.iter().flatten().filter_map(|aging| next(aging)).min()
    }

    /// One that has consumers counts as left just now.
    fn expiry_of(&self, name: &SubscriptionName, subscription: &Subscription) -> Option<Timestamp> {
        let has_members = !subscription.has_position() && self.family(name).is_ok_and(|family| family.len() > 1);
        let by_policy =
            self.policies.subscription_life().filter(|_| subscription.durable && !has_members && !is_internal(name));
        let life = subscription.rules().expiry().into_iter().chain(by_policy).min()?;
        Some(if subscription.roster.is_empty() { subscription.left_at } else { self.time }.after(life))
    }

    pub(super) fn expire_subscriptions(&mut self) {
        let is_over = |name, it: &Subscription| {
            self.expiry_of(name, it).is_some_and(|end| end <= self.time) && it.roster.is_empty()
        };
        for name in Vec::from_iter(
            self.subscriptions.iter().filter(|(name, it)| is_over(*name, it)).map(|(name, _)| name.clone()),
        ) {
            tracing::info!(topic = %self.name, subscription = %name, "a subscription has had no consumer for too long");
            self.subscriptions.remove(&name);
            self.is_replication_stale = true;
            self.saver.note_replaced(&name, self.now);
        }
    }

    pub(super) fn next_subscription_expiry(&self) -> Option<Timestamp> {
        self.subscriptions.iter().filter_map(|(name, it)| self.expiry_of(name, it)).min()
    }

    /// Notes when a topic that a policy may delete has lost its last client, and that it has one again.
    pub(super) fn note_activity(&mut self, has_clients: bool) {
        let is_watched = !has_clients && self.policies.inactive_topics.is_some_and(|it| it.delete_while_inactive);
        let admission = self.door.admission;
        self.amend(Admission {
            idle_since: is_watched.then(|| admission.idle_since.unwrap_or(self.time.0)),
            ..admission
        });
    }

    /// When the topic is deleted for being inactive, if nothing happens until then.
    pub(super) fn end_of_life(&self) -> Option<Timestamp> {
        let (policy, idle_since) = (self.policies.inactive_topics?, Timestamp(self.door.admission.idle_since?));
        let is_wanted = match policy.inactive_topic_delete_mode {
            InactiveMode::NoSubscriptions => self.own_subscriptions().next().is_some() || self.owes_entries(),
            InactiveMode::CaughtUp => durable_cursors(&self.subscriptions).iter().any(|it| it.mark() < self.list.end()),
        };
        let is_empty = self.list.entries() == 0;
        let is_compacted = self.compactor.view.is_some() || self.expects_compaction();
        let is_retained = !is_empty
            && (is_compacted || self.policies.retention.is_some_and(|it| it.bytes() != Some(0)))
            || self.compactor.view.as_ref().is_some_and(|view| view.outline.bytes > 0);
        let has_nothing_to_lose = self.name.as_partition().is_some() && is_empty;
        let last_use =
            idle_since.max(self.delays.latest_in(0..self.list.end()).unwrap_or_default()).max(self.appender.last_time);
        (!is_wanted && !is_retained && !has_nothing_to_lose && policy.delete_while_inactive)
            .then(|| last_use.after(Duration::from_secs(policy.max_inactive_duration_seconds.into())))
    }

    /// A partition is only emptied, since its topic needs all of them, and each with its subscriptions.
    pub(super) fn delete_if_inactive(&mut self) {
        self.note_activity(self.producers.len() + self.consumers.len() > 0 || !self.gatherings.is_empty());
        if self.awaits_readers() || !self.appender.is_idle() || self.end_of_life().is_none_or(|end| self.time < end) {
            return;
        }
        tracing::info!(topic = %self.name, "the topic has been inactive for too long");
        if self.name.as_partition().is_none() {
            return self.begin_closing(Purpose::Delete, None);
        }
        if let Some((id, size)) = self.list.ledgers().last().map(|it| (it.id, it.size)).filter(|_| self.is_persistent) {
            self.leave_ledger();
            self.truncate(id, size);
        }
    }
}
