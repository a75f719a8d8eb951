//! What administrators ask of a topic.

use std::time::Duration;

use geminga_protocol::{BatchAcks, Position, SubscriptionName, Timestamp};
use geminga_rpc::{DetachReason, Locator, OwnerError, StartPosition, TopicReply, TopicRequest};

use super::{Topic, closing::Purpose, consuming::Waiter};
use crate::{
    inbox::{Reply, answer},
    ledger_list::Extent,
    subscription::Subscription,
};

/// How long a reader has to come back after a reset has closed it.
const RETURN_TIME_AFTER_RESET: Duration = Duration::from_secs(30);

impl Topic {
    pub(super) fn handle_request(&mut self, request: TopicRequest, reply: Reply<TopicReply>) {
        let changed = match request {
            TopicRequest::Stats => return answer(reply, Ok(TopicReply::Stats(self.stats().into()))),
            TopicRequest::InternalStats => {
                return answer(reply, Ok(TopicReply::InternalStats(self.internal_stats().into())));
            }
            TopicRequest::Subscriptions => {
                let durable = self.subscriptions.iter().filter(|(_, subscription)| subscription.durable);
                let list = durable.map(|(name, subscription)| (name.clone(), subscription.properties.clone()));
                return answer(reply, Ok(TopicReply::Subscriptions(list.collect())));
            }
            TopicRequest::SizeFrom(start) => {
                return answer(reply, Ok(TopicReply::Size(self.backlog_size(&self.cursor_at(start)))));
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
            TopicRequest::Fetch(_) | TopicRequest::Last { .. } => unreachable!("the caller locates and reads entries"),
            TopicRequest::CreateSubscription { name, .. } if self.subscriptions.contains_key(&name) => {
                Err(OwnerError::SubscriptionExists(name))
            }
            TopicRequest::CreateSubscription { name, start, properties } => {
                self.subscribe(&name, start, properties, true);
                Ok(())
            }
            TopicRequest::DeleteSubscription { name, consumers_max } => self.unsubscribe(&name, consumers_max),
            TopicRequest::SetSubscriptionProperties { name, properties } => {
                self.edit(&name, |subscription| subscription.properties = properties)
            }
            TopicRequest::Skip { name, count } => {
                let (end, time) = (self.list.end(), self.time);
                self.edit(&name, |subscription| {
                    subscription.acknowledge(0..subscription.cursor.nth_unacked(count, end), time);
                })
            }
            TopicRequest::Expire { name, until } => {
                let (end, time) = (self.offset_at(until), self.time);
                self.edit(&name, |subscription| subscription.acknowledge(0..end, time))
            }
            TopicRequest::Reset { name, start, acked } => self.reset(&name, start, acked),
        };
        match changed {
            Ok(()) => self.answer_when_saved(Waiter::Request(reply)),
            Err(error) => answer(reply, Err(error)),
        }
    }

    fn subscription(&mut self, name: &SubscriptionName) -> Result<&mut Subscription, OwnerError> {
        self.subscriptions.get_mut(name).ok_or_else(|| OwnerError::SubscriptionNotFound(name.clone()))
    }

    fn edit(&mut self, name: &SubscriptionName, edit: impl FnOnce(&mut Subscription)) -> Result<(), OwnerError> {
        let subscription = self.subscription(name)?;
        edit(subscription);
        if subscription.durable {
            self.saver.note_replaced(name, self.now);
        }
        self.stirred.insert(name.clone());
        Ok(())
    }

    fn reset(
        &mut self,
        name: &SubscriptionName,
        start: StartPosition,
        acked: Option<BatchAcks>,
    ) -> Result<(), OwnerError> {
        let mut cursor = self.cursor_at(start);
        if let (StartPosition::At(position), Some(acked)) = (start, acked)
            && let Ok(Some(offset)) = self.list.offset_of(position)
            && cursor.acknowledge_part(offset, &acked)
        {
            cursor.acknowledge(offset..offset + 1);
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
        let consumers = self.subscription(name)?.consumer_count();
        if consumers > consumers_max {
            return Err(OwnerError::InUse(format!("subscription {name} has connected consumers ({consumers})")));
        }
        self.edit(name, |subscription| subscription.detach_all(&DetachReason::SubscriptionDeleted))?;
        self.subscriptions.remove(name);
        self.consumers.retain(|_, subscription| subscription != name);
        Ok(())
    }

    pub(super) fn locate_time(&self, time: Timestamp, reply: Reply<Result<Extent, Position>>) {
        answer(reply, Ok(self.list.extent_at(time).ok_or_else(|| self.list.position_from(self.list.end()))));
    }

    pub(super) fn locate(&mut self, locator: &Locator) -> Result<Extent, OwnerError> {
        let (end, last) = (self.list.end(), self.list.entries().saturating_sub(1));
        let offset = match locator {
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

    pub(super) fn locate_last(
        &mut self,
        name: Option<&SubscriptionName>,
    ) -> Result<(Option<Extent>, Position), OwnerError> {
        let mark = name.map(|name| self.subscription(name).map(|it| it.cursor.mark())).transpose()?;
        Ok((self.locate(&Locator::FromEnd(0)).ok(), self.list.position_from(mark.unwrap_or(0))))
    }
}
