//! The policies that keep new producers, consumers and subscriptions out. None holds against one that only returns.

use std::collections::BTreeMap;

use geminga_protocol::{Limited, SubscriptionName, SubscriptionType, limit};
use geminga_rpc::{ConsumerSpec, OwnerError};
use geminga_rules::keys;
use geminga_sharing::{Amount, Throttle};
use tokio::time::Instant;

use super::{Topic, rates::per_period};

const SUBSCRIBERS_MAX: usize = 10_000;

/// Those that have subscribed lately, by host and name.
#[derive(Default)]
pub(super) struct Subscribers(BTreeMap<(String, String), Throttle>);

impl Subscribers {
    pub(super) fn tidy(&mut self, now: Instant) {
        self.0.retain(|_, throttle| !throttle.is_full(now));
    }
}

impl Topic {
    pub(super) fn check_new_producer(&self) -> Result<(), OwnerError> {
        let most = self.policies.producers_max;
        Ok(Limited::Producers.check(&self.name, "maxProducersPerTopic", most, || self.producers.len())?)
    }

    pub(super) fn check_new_subscription(&self) -> Result<(), OwnerError> {
        let most = self.policies.subscriptions_max;
        Ok(Limited::Subscriptions
            .check(&self.name, "maxSubscriptionsPerTopic", most, || self.own_subscriptions().count())?)
    }

    pub(super) fn check_new_consumer(&mut self, spec: &ConsumerSpec) -> Result<(), OwnerError> {
        let head: Option<SubscriptionName> = spec.properties.get(keys::BROADCAST_OF).and_then(|it| it.parse().ok());
        let (policies, name) = (&self.policies, head.as_ref().unwrap_or(&spec.subscription));
        let kind = if head.is_some() { SubscriptionType::Broadcast } else { spec.kind };
        if policies.subscription_types.as_ref().is_some_and(|kinds| !kinds.is_empty() && !kinds.contains(&kind)) {
            let reason = format!("{} takes no {} consumers (subscriptionTypesEnabled)", self.name, kind.name());
            return Err(OwnerError::NotAllowed(reason));
        }
        if spec.durable && !policies.creates_subscriptions() && !self.subscriptions.contains_key(name) {
            return Err(OwnerError::NotCreated(name.clone()));
        }
        if !self.subscriptions.contains_key(&spec.subscription) {
            self.check_new_subscription()?;
        }
        Limited::Consumers
            .check(&self.name, "maxConsumersPerTopic", policies.consumers_max, || self.consumers.len())?;
        let (place, most) = (format!("subscription {name}"), policies.consumers_per_subscription);
        Limited::Consumers.check(place, "maxConsumersPerSubscription", most, || {
            let family = self.family(name).unwrap_or_default();
            family.iter().filter_map(|it| self.subscriptions.get(it)).map(|it| it.consumer_count()).sum()
        })?;
        self.count_subscribe(spec)
    }

    fn count_subscribe(&mut self, ConsumerSpec { client, name, .. }: &ConsumerSpec) -> Result<(), OwnerError> {
        let rate = self.policies.subscribe_rate.unwrap_or_default();
        let Some(most) = limit(Some(rate.count)) else { return Ok(()) };
        if self.subscribers.0.len() >= SUBSCRIBERS_MAX {
            self.subscribers.0.pop_last();
        }
        let host = client.address.rsplit_once(':').map_or(&*client.address, |(host, _)| host);
        let throttle = self.subscribers.0.entry((host.into(), name.clone())).or_default();
        throttle.follow(per_period(rate.count, 0, rate.period_seconds), self.now);
        if throttle.credit(self.now).is_spent() {
            let policy = format!("subscribeRate, for each {} s", rate.period_seconds);
            return Err(Limited::Subscribes.reached(format_args!("consumer {name:?}"), &policy, most).into());
        }
        throttle.take(Amount { messages: 1, bytes: 0 }, self.now);
        Ok(())
    }
}
