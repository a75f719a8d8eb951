//! Makes subscriptions, and changes their properties.

use geminga_protocol::{Properties, SubscriptionName};
use geminga_rpc::{ConsumerSpec, OwnerError, StartPosition};
use geminga_rules::{Rules, keys};

use super::Topic;
use crate::{Offset, cursor::Cursor, offsets, subscription::Subscription};

/// Gateways have checked them, but each only on their own.
fn rules_in(properties: &Properties) -> Result<Rules, OwnerError> {
    Rules::read(properties).map_err(|error| OwnerError::Conflict(error.to_string()))
}

/// A dead letter is copied from the log, which may no longer have it.
fn check_compactable(reads_compacted: bool, has_dead_letters: bool) -> Result<(), OwnerError> {
    match reads_compacted && has_dead_letters {
        true => Err(OwnerError::Conflict("a subscription that reads compacted cannot have dead letters".into())),
        false => Ok(()),
    }
}

impl Topic {
    pub(super) fn offset_at(&self, start: StartPosition) -> Offset {
        self.offset_in(false, start)
    }

    fn offset_in(&self, is_compacted: bool, start: StartPosition) -> Offset {
        match start {
            StartPosition::Earliest => 0,
            StartPosition::Latest => self.list.end(),
            StartPosition::At(position) => self.list.offset_in(is_compacted, position),
            StartPosition::Time(_) => unreachable!("the caller turns a time into a position"),
        }
    }

    pub(super) fn cursor_at(&self, start: StartPosition) -> Cursor {
        self.cursor_in(false, start)
    }

    pub(super) fn cursor_in(&self, is_compacted: bool, start: StartPosition) -> Cursor {
        self.without_void(is_compacted, Cursor::starting_at(self.offset_in(is_compacted, start)))
    }

    /// Acknowledges what is deleted or cancelled.
    pub(super) fn without_void(&self, is_compacted: bool, mut cursor: Cursor) -> Cursor {
        let from = if is_compacted { self.compactor.horizon() } else { 0 };
        self.list.gaps_from(from).for_each(|gap| cursor.acknowledge(gap));
        offsets::runs(&cursor.unacked_among(self.delays.cancelled.clone())).for_each(|run| cursor.acknowledge(run));
        cursor
    }

    pub(super) fn subscribe(
        &mut self,
        name: &SubscriptionName,
        cursor: Cursor,
        properties: Properties,
        durable: bool,
    ) -> Result<(), OwnerError> {
        let rules = rules_in(&properties)?;
        self.add_subscription(name, cursor, properties, rules, durable);
        Ok(())
    }

    pub(super) fn add_subscription(
        &mut self,
        name: &SubscriptionName,
        cursor: Cursor,
        properties: Properties,
        rules: Rules,
        durable: bool,
    ) {
        self.is_replication_stale |= rules.is_replicated;
        let mut subscription = Subscription::new(cursor, properties, rules, durable);
        if durable {
            subscription.first_save = self.saver.note_replaced(name, self.now);
        }
        self.subscriptions.insert(name.clone(), subscription.into());
    }

    /// Finds, amends or makes the subscription that a consumer asks for.
    pub(super) fn prepare_for(&mut self, spec: &ConsumerSpec, is_returning: bool) -> Result<(), OwnerError> {
        let (name, wish) = (&spec.subscription, rules_in(&spec.properties)?);
        let has_dead_letters = self.subscriptions.get(name).is_some_and(|it| it.rules().dead_letters.is_some());
        check_compactable(spec.reads_compacted, has_dead_letters || wish.dead_letters.is_some())?;
        let mut properties = self.admit_to_broadcast(spec, &wish)?;
        let Some(subscription) = self.subscriptions.get_mut(name) else {
            properties.extend(spec.properties.clone());
            return self.subscribe_for(spec, properties);
        };
        subscription.admit(spec)?;
        if is_returning {
            return Ok(());
        }
        let is_first = subscription.consumer_count() == 0;
        check_compactable(!is_first && subscription.compacted_until.is_some(), wish.dead_letters.is_some())?;
        properties.clone_from(subscription.properties());
        let takes_others = properties.keys().all(|key| key.starts_with(keys::PREFIX));
        properties.extend(
            spec.properties.clone().into_iter().filter(|(key, _)| takes_others || key.starts_with(keys::PREFIX)),
        );
        if properties != *subscription.properties() {
            let rules = rules_in(&properties)?;
            // A filter acknowledges what it skips, so one is never replaced in passing.
            let is_in_use = subscription.rules().filter.is_some() || subscription.consumer_count() > 0;
            if subscription.filters_unlike(&rules) && is_in_use {
                let own = subscription
                    .rules()
                    .filter
                    .as_ref()
                    .map_or("consumers and no filter".into(), |it| format!("the filter {:?}", it.as_str()));
                return Err(OwnerError::Conflict(format!(
                    "subscription {name} has {own}; change its property {} first",
                    keys::FILTER
                )));
            }
            self.is_replication_stale |= rules.is_replicated != subscription.rules().is_replicated;
            subscription.set_properties(properties, rules);
            if subscription.durable {
                subscription.first_save = self.saver.note_replaced(name, self.now);
            }
        }
        if is_first {
            self.read_compacted(name, spec.reads_compacted.then(|| self.compactor.horizon()));
        }
        Ok(())
    }

    /// One that is not durable gets whatever comes due while it lasts, since it may only be coming back.
    fn subscribe_for(&mut self, spec: &ConsumerSpec, properties: Properties) -> Result<(), OwnerError> {
        let start = self.offset_in(spec.reads_compacted, spec.start);
        let cursor = match spec.due_after {
            _ if spec.durable || !spec.obeys_delays => Cursor::starting_at(start),
            Some(time) => Cursor::starting_with(&self.delays.due_after(time), start),
            None => Cursor::starting_with(&self.delays.pending, start),
        };
        self.subscribe(&spec.subscription, self.without_void(spec.reads_compacted, cursor), properties, spec.durable)?;
        let is_in_log = |until: &Offset| self.list.gaps_from(start.max(*until)).next().is_none();
        let until = spec.compacted_until.filter(is_in_log).unwrap_or(Offset::MAX).min(self.compactor.horizon());
        self.read_compacted(&spec.subscription, spec.reads_compacted.then_some(until));
        if !spec.durable {
            self.subscription(&spec.subscription)?.note_start(start, spec);
        }
        Ok(())
    }

    /// On a broadcast, it sets those of every consumer.
    pub(super) fn set_properties(&mut self, name: &SubscriptionName, given: &Properties) -> Result<(), OwnerError> {
        let mut changes = Vec::new();
        for name in self.family(name)? {
            let (subscription, mut properties) = (self.subscription(&name)?, given.clone());
            let lasting = subscription
                .properties()
                .iter()
                .filter(|(key, _)| [keys::BROADCAST, keys::BROADCAST_OF].contains(&key.as_str()));
            properties.extend(lasting.map(|(key, value)| (key.clone(), value.clone())));
            // Tools that replace a subscription's properties know nothing of this one.
            if let Some((key, value)) = subscription.properties().get_key_value(keys::REPLICATED) {
                properties.entry(key.clone()).or_insert_with(|| value.clone());
            }
            let rules = rules_in(&properties)?;
            check_compactable(subscription.compacted_until.is_some(), rules.dead_letters.is_some())?;
            if rules.is_broadcast != subscription.rules().is_broadcast {
                return Err(OwnerError::Conflict(format!("subscription {name} was not made as a broadcast")));
            }
            if subscription.filters_unlike(&rules) && subscription.consumer_count() > 0 {
                return Err(OwnerError::InUse(format!(
                    "close the consumers of subscription {name} to change its filter"
                )));
            }
            changes.push((name, properties, rules));
        }
        self.is_replication_stale |= self.replication.is_some();
        changes
            .into_iter()
            .try_for_each(|(name, properties, rules)| self.edit(&name, |it| it.set_properties(properties, rules)))
    }
}
