//! What administrators ask of a topic.

use std::time::Duration;

use geminga_protocol::{BatchAcks, MessageId, Position, SubscriptionName, Timestamp};
use geminga_rpc::{DetachReason, Locator, OwnerError, Settlement, StartPosition, TopicReply, TopicRequest};

use super::{Topic, closing::Purpose, compacting, keeping::Stage, log, quotas::backlog_size, saving::Waiter};
use crate::{
    inbox::{Last, Reply, answer},
    ledger_list::Extent,
    replication::is_internal,
    subscription::Subscription,
};

/// How long a reader has to come back after a reset has closed it.
const RETURN_TIME_AFTER_RESET: Duration = Duration::from_secs(30);

impl Topic {
    pub(super) fn handle_request(&mut self, request: TopicRequest, reply: Reply<TopicReply>) {
        let mut outcome = TopicReply::Done;
        let changed = match request {
            TopicRequest::CreateSubscription { .. }
            | TopicRequest::Reset { .. }
            | TopicRequest::Settle { .. }
            | TopicRequest::Terminate
            | TopicRequest::Truncate
            | TopicRequest::Trim
            | TopicRequest::Compact
            | TopicRequest::Offload(_)
                if !self.is_persistent =>
            {
                Err(self.stores_nothing())
            }
            TopicRequest::Stats => return answer(reply, Ok(TopicReply::Stats(self.stats().into()))),
            TopicRequest::InternalStats => {
                return answer(reply, Ok(TopicReply::InternalStats(self.internal_stats().into())));
            }
            TopicRequest::Subscriptions => {
                let durable = self.own_subscriptions().filter(|(_, subscription)| subscription.durable);
                let list = durable.map(|(name, subscription)| (name.clone(), subscription.properties().clone()));
                return answer(reply, Ok(TopicReply::Subscriptions(list.collect())));
            }
            TopicRequest::SizeFrom(start) => {
                return answer(reply, Ok(TopicReply::Size(backlog_size(&self.list, &self.cursor_at(start)))));
            }
            TopicRequest::Truncate => return self.begin_truncation(reply),
            TopicRequest::Trim => return self.add_chore(Stage::Trimming, reply),
            TopicRequest::Compact => self.request_compaction(),
            TopicRequest::Offload(until) => self.request_offload(until),
            TopicRequest::CompactionStatus => {
                return answer(reply, Ok(TopicReply::Status(self.compactor.status(), None)));
            }
            TopicRequest::OffloadStatus => {
                let (status, first) = self.offload_status();
                return answer(reply, Ok(TopicReply::Status(status, Some(first))));
            }
            TopicRequest::DeleteSubscription { name, .. }
                if name.as_str() == compacting::SUBSCRIPTION && self.delete_view() =>
            {
                return self.add_chore(Stage::Committing, reply);
            }
            TopicRequest::Sweep => return self.sweep(reply),
            TopicRequest::Unload => return self.begin_closing(Purpose::Unload, Some(reply)),
            TopicRequest::Delete { force: false } if self.producers.len() + self.consumers.len() > 0 => {
                let (name, producers, consumers) = (&self.name, self.producers.len(), self.consumers.len());
                Err(OwnerError::InUse(format!(
                    "topic {name} has connected producers ({producers}) or consumers ({consumers}); \
                     close them, or pass force=true"
                )))
            }
            TopicRequest::Delete { .. } => return self.begin_closing(Purpose::Delete, Some(reply)),
            TopicRequest::Terminate => return self.terminate(reply),
            TopicRequest::Fetch(_) | TopicRequest::Last { .. } | TopicRequest::Cancel(_) => {
                unreachable!("the caller locates and reads entries")
            }
            TopicRequest::CreateSubscription { name, .. } if self.subscriptions.contains_key(&name) => {
                Err(OwnerError::SubscriptionExists(name))
            }
            TopicRequest::CreateSubscription { name, start, properties } => self
                .check_new_subscription()
                .and_then(|()| self.subscribe(&name, self.cursor_at(start), properties, true)),
            TopicRequest::DeleteSubscription { name, consumers_max } => self.unsubscribe(&name, consumers_max),
            TopicRequest::SetSubscriptionProperties { name, properties } => self.set_properties(&name, &properties),
            TopicRequest::Skip { name, count } => {
                let end = self.list.end();
                self.edit_family(&name, |subscription| {
                    subscription.acknowledge(0..subscription.cursor.nth_unacked(count, end))
                })
            }
            TopicRequest::Expire { name, until } => {
                let end = self.offset_at(until);
                self.edit_family(&name, |subscription| subscription.acknowledge(0..end))
            }
            TopicRequest::Reset { name, start, acked } => self
                .family(&name)
                .and_then(|family| family.iter().try_for_each(|it| self.reset(it, start, acked.as_ref()))),
            TopicRequest::Ship(shipments) => {
                outcome = TopicReply::Shipped(self.take_shipments(shipments));
                Ok(())
            }
            TopicRequest::Settle { name, ids, settlement } => {
                self.settle(name, &ids, settlement).map(|unknown| outcome = TopicReply::Unknown(unknown))
            }
        };
        match changed {
            Ok(()) => self.answer_when_saved(Waiter::Request(outcome, reply)),
            Err(error) => answer(reply, Err(error)),
        }
    }

    fn stores_nothing(&self) -> OwnerError {
        OwnerError::NotAllowed(format!("{} keeps no messages and no positions", self.name))
    }

    /// Those that clients have made.
    pub(super) fn own_subscriptions(&self) -> impl Iterator<Item = (&SubscriptionName, &Subscription)> + Clone {
        self.subscriptions.iter().filter(|(name, _)| !is_internal(name)).map(|(name, it)| (name, &**it))
    }

    pub(super) fn subscription(&mut self, name: &SubscriptionName) -> Result<&mut Subscription, OwnerError> {
        Ok(self.subscriptions.get_mut(name).ok_or_else(|| OwnerError::SubscriptionNotFound(name.clone()))?)
    }

    pub(super) fn edit(
        &mut self,
        name: &SubscriptionName,
        edit: impl FnOnce(&mut Subscription),
    ) -> Result<(), OwnerError> {
        let subscription = self.subscription(name)?;
        edit(subscription);
        if subscription.durable {
            self.saver.note_replaced(name, self.now);
        }
        self.stirred.insert(name.clone());
        Ok(())
    }

    fn edit_family(&mut self, name: &SubscriptionName, edit: impl Fn(&mut Subscription)) -> Result<(), OwnerError> {
        self.family(name)?.iter().try_for_each(|name| self.edit(name, &edit))
    }

    /// Answers with the indexes of the ids that name no message.
    fn settle(
        &mut self,
        name: SubscriptionName,
        ids: &[MessageId],
        settlement: Settlement,
    ) -> Result<Vec<usize>, OwnerError> {
        let Some(subscription) = self.subscriptions.get_mut(&name).filter(|it| it.durable && it.has_position()) else {
            return Err(OwnerError::SubscriptionNotFound(name));
        };
        let mut unknown = Vec::new();
        for (index, id) in ids.iter().enumerate() {
            match self.list.offset_of(id.position).ok().filter(|_| id.batch.is_none_or(|it| it.index < it.size)) {
                Some(Some(offset)) => subscription.settle(offset, id.batch, settlement, self.time),
                Some(None) => {}
                None => unknown.push(index),
            }
        }
        if subscription.cursor.is_changed() {
            self.saver.note_change(self.now);
        }
        self.stirred.insert(name);
        Ok(unknown)
    }

    fn reset(
        &mut self,
        name: &SubscriptionName,
        start: StartPosition,
        acked: Option<&BatchAcks>,
    ) -> Result<(), OwnerError> {
        let is_compacted = self.subscription(name)?.compacted_until.is_some();
        self.read_compacted(name, is_compacted.then(|| self.compactor.horizon()));
        let mut cursor = self.cursor_in(is_compacted, start);
        if let (StartPosition::At(position), Some(acked)) = (start, acked)
            && let Ok(Some(offset)) = self.list.offset_of(position)
            && cursor.acknowledge_part(offset, acked)
        {
            cursor.acknowledge(offset..offset + 1);
        }
        for shipped in self.shipped_names(name) {
            self.edit(&shipped, |subscription| _ = subscription.reset(cursor.clone()))?;
        }
        let (mut ended, kept_until) = (Vec::new(), Some(self.now + RETURN_TIME_AFTER_RESET));
        self.edit(name, |subscription| {
            ended = subscription.reset(cursor);
            subscription.kept_until = kept_until.filter(|_| !ended.is_empty()).or(subscription.kept_until);
        })?;
        ended.into_iter().for_each(|id| self.detach_consumer(id));
        Ok(())
    }

    fn unsubscribe(&mut self, name: &SubscriptionName, consumers_max: usize) -> Result<(), OwnerError> {
        let family = self.family(name)?;
        let consumers: usize =
            family.iter().filter_map(|it| self.subscriptions.get(it)).map(|it| it.consumer_count()).sum();
        if consumers > consumers_max {
            return Err(OwnerError::InUse(format!("subscription {name} has connected consumers ({consumers})")));
        }
        for name in &family {
            self.edit(name, |subscription| subscription.detach_all(&DetachReason::SubscriptionDeleted))?;
            self.subscriptions.remove(name);
        }
        self.follow_replication();
        self.consumers.retain(|_, subscription| self.subscriptions.contains_key(subscription));
        Ok(())
    }

    pub(super) fn locate_time(&self, time: Timestamp, reply: Reply<Result<Extent, Position>>) {
        answer(reply, Ok(self.list.extent_at(time).ok_or_else(|| self.list.position_from(self.list.end()))));
    }

    pub(super) fn locate(&mut self, locator: &Locator) -> Result<Extent, OwnerError> {
        let (end, last) = (self.list.end(), self.list.entries().saturating_sub(1));
        let offset = match locator {
            _ if !self.is_persistent => return Err(self.stores_nothing()),
            Locator::Unacked { subscription, index } => {
                Some(self.subscription(subscription)?.cursor.nth_unacked(*index, end))
            }
            Locator::At(position) => self.list.offset_of(*position).ok().flatten(),
            Locator::From(position) => Some(self.list.offset_from(*position)),
            Locator::FromStart(index) => self.list.nth(last.min(*index)),
            Locator::FromEnd(index) => self.list.nth(last.saturating_sub(*index)),
            Locator::Time(_) => unreachable!("the caller turns a time into a position"),
        };
        offset.and_then(|offset| self.list.extent_from(offset)).ok_or(OwnerError::NoSuchMessage)
    }

    pub(super) fn locate_last(&mut self, name: Option<&SubscriptionName>) -> Result<Last, OwnerError> {
        let in_log = self.locate(&Locator::FromEnd(0)).ok();
        let Some(name) = name else { return Ok(Last { in_log, in_view: None, mark: self.list.position_from(0) }) };
        let subscription =
            self.subscriptions.get_mut(name).ok_or_else(|| OwnerError::SubscriptionNotFound(name.clone()))?;
        let mark =
            if subscription.durable { subscription.cursor.mark() } else { subscription.undelayed_mark(&log!(self)) };
        let (until, keeps_blanks) = (subscription.compacted_until, subscription.keeps_blanks());
        let in_view = self.compactor.view.as_ref().filter(|_| until.is_some()).and_then(|view| {
            let last = view.outline.segment_ends.last()? - 1;
            Some((view.segments_from(last), self.list.position_in(true, last), keeps_blanks))
        });
        let in_log = in_log.filter(|extent| Some(extent.offsets().start) >= until);
        Ok(Last { in_log, in_view, mark: self.list.position_in(until.is_some(), mark) })
    }
}
