//! What administrators ask of a topic.

use geminga_protocol::{Position, SubscriptionName, Timestamp};
use geminga_rpc::{DetachReason, OwnerError, TopicReply, TopicRequest};

use super::{Topic, closing::Purpose, consuming::Waiter};
use crate::{
    inbox::{Reply, answer},
    ledger_list::Extent,
    subscription::Subscription,
};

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
            TopicRequest::Peek { .. } => unreachable!("the caller locates and reads what it peeks at"),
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
            TopicRequest::Reset { name, start } => {
                let cursor = self.cursor_at(start);
                self.edit(&name, |subscription| subscription.reset(cursor))
            }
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

    pub(super) fn locate_unacked(&mut self, name: &SubscriptionName, index: u64, reply: Reply<Extent>) {
        let end = self.list.end();
        let offset = self.subscription(name).map(|subscription| subscription.cursor.nth_unacked(index, end));
        answer(reply, offset.and_then(|offset| self.list.extent_from(offset).ok_or(OwnerError::NoSuchMessage)));
    }
}
