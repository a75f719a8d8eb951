//! A broker's settings that change at run time. Most have Pulsar's names, and are the defaults of policies.

use serde::de::{DeserializeOwned, value::StrDeserializer};

use crate::{AutoSubscriptionCreation, Destination, Policies, Properties, UNACKED_MAX};

/// The most partitions that a topic can have.
pub const PARTITIONS_MAX: u32 = 1024;
pub const CONNECTOR_DESTINATIONS: &str = "connectorDestinations";
pub const FUNCTION_MEMORY: &str = "maxFunctionMemoryPerTenantInMB";
pub const BALANCER_MOVES: &str = "loadBalancerSheddingEnabled";
pub const BALANCER_SPLITS: &str = "loadBalancerAutoBundleSplitEnabled";

pub struct Setting {
    pub name: &'static str,
    /// What holds while it is not set.
    pub default: &'static str,
    /// `None` if the text is no value for it.
    pub apply: fn(&mut Policies, &str) -> Option<()>,
    /// Completes "it takes".
    pub takes: &'static str,
}

impl Setting {
    /// The text that holds for the setting of this name.
    pub fn in_force<'a>(name: &str, values: &'a Properties) -> &'a str {
        let default = || SETTINGS.iter().find(|setting| setting.name == name).map_or("", |setting| setting.default);
        values.get(name).map_or_else(default, String::as_str)
    }
}

fn within<T: TryFrom<u64>>(text: &str, range: std::ops::RangeInclusive<u64>) -> Option<T> {
    text.parse().ok().filter(|number| range.contains(number))?.try_into().ok()
}

fn count(text: &str) -> Option<i64> {
    within(text, 0..=u64::MAX)
}

fn word<T: DeserializeOwned>(text: &str) -> Option<T> {
    T::deserialize(StrDeserializer::<serde::de::value::Error>::new(text.trim())).ok()
}

macro_rules! settings {
    ($($name:tt = $default:literal, $takes:expr, |$policies:ident, $text:ident| $place:expr => $value:expr;)*) => {
        pub const SETTINGS: &[Setting] = &[$(Setting {
            name: $name,
            default: $default,
            takes: $takes,
            apply: |$policies, $text| {
                $place = $value;
                Some(())
            },
        },)*];
    };
}

const COUNT: &str = "a whole number, or 0 for no limit";
const UNACKED: &str = "a whole number up to 1000000";
const FLAG: &str = "true or false";

settings! {
    "allowAutoSubscriptionCreation" = "true", FLAG, |it, text|
        it.auto_subscriptions => Some(AutoSubscriptionCreation { allow_auto_subscription_creation: text.parse().ok()? });
    "allowAutoTopicCreation" = "true", FLAG, |it, text|
        it.auto_topics.get_or_insert_default().allow_auto_topic_creation => text.parse().ok()?;
    "allowAutoTopicCreationType" = "non-partitioned", "partitioned or non-partitioned", |it, text|
        it.auto_topics.get_or_insert_default().topic_type => Some(word(text)?);
    "brokerDeduplicationEnabled" = "false", FLAG, |it, text| it.deduplication => Some(text.parse().ok()?);
    CONNECTOR_DESTINATIONS = "none", "HOST:PORT pairs with commas between, or none", |_it, text|
        _ => Destination::list(text)?;
    "defaultNumPartitions" = "1", "a whole number from 1 to 1024", |it, text|
        it.auto_topics.get_or_insert_default().default_num_partitions => Some(within(text, 1..=PARTITIONS_MAX.into())?);
    "delayedDeliveryEnabled" = "true", FLAG, |it, text| it.delays.get_or_insert_default().active => text.parse().ok()?;
    "delayedDeliveryMaxDelayInMillis" = "0", COUNT, |it, text|
        it.delays.get_or_insert_default().max_delivery_delay_in_millis => count(text)?;
    "dispatchThrottlingRatePerSubscriptionInByte" = "0", COUNT, |it, text|
        it.subscription_dispatch_rate.get_or_insert_default().bytes => count(text)?;
    "dispatchThrottlingRatePerSubscriptionInMsg" = "0", COUNT, |it, text|
        it.subscription_dispatch_rate.get_or_insert_default().messages => count(text)?;
    "dispatchThrottlingRatePerTopicInByte" = "0", COUNT, |it, text|
        it.dispatch_rate.get_or_insert_default().bytes => count(text)?;
    "dispatchThrottlingRatePerTopicInMsg" = "0", COUNT, |it, text|
        it.dispatch_rate.get_or_insert_default().messages => count(text)?;
    BALANCER_SPLITS = "true", FLAG, |_it, text| _ => text.parse::<bool>().ok()?;
    BALANCER_MOVES = "true", FLAG, |_it, text| _ => text.parse::<bool>().ok()?;
    "maxConsumersPerSubscription" = "0", COUNT, |it, text| it.consumers_per_subscription => Some(count(text)?);
    "maxConsumersPerTopic" = "0", COUNT, |it, text| it.consumers_max => Some(count(text)?);
    FUNCTION_MEMORY = "2048", COUNT, |_it, text| _ => count(text)?;
    "maxMessageSize" = "0", "a number of bytes, or 0 for --max-message-size", |it, text|
        it.message_bytes_max => Some(count(text)?);
    "maxProducersPerTopic" = "0", COUNT, |it, text| it.producers_max => Some(count(text)?);
    "maxPublishRatePerTopicInBytes" = "0", COUNT, |it, text| it.publish_rate.get_or_insert_default().bytes => count(text)?;
    "maxPublishRatePerTopicInMessages" = "0", COUNT, |it, text|
        it.publish_rate.get_or_insert_default().messages => count(text)?;
    "maxSubscriptionsPerTopic" = "0", COUNT, |it, text| it.subscriptions_max => Some(count(text)?);
    "maxTopicsPerNamespace" = "0", COUNT, |it, text| it.topics_max => Some(count(text)?);
    "maxUnackedMessagesPerConsumer" = "50000", UNACKED, |it, text|
        it.unacked_per_consumer => Some(within(text, 0..=UNACKED_MAX)?);
    "maxUnackedMessagesPerSubscription" = "200000", UNACKED, |it, text|
        it.unacked_per_subscription => Some(within(text, 0..=UNACKED_MAX)?);
    "subscribeRatePeriodPerConsumerInSecond" = "30", "a whole number above 0", |it, text|
        it.subscribe_rate.get_or_insert_default().period_seconds => within(text, 1..=u64::MAX)?;
    "subscribeThrottlingRatePerConsumer" = "0", COUNT, |it, text|
        it.subscribe_rate.get_or_insert_default().count => count(text)?;
    "subscriptionTypesEnabled" = "Exclusive,Failover,Shared,Key_Shared,Broadcast", "types, with commas between", |it, text|
        it.subscription_types => Some(text.split(',').map(word).collect::<Option<_>>()?);
}

impl Policies {
    /// What a cluster's settings come to. One that a later release has added is none of this one's concern.
    pub fn of_settings(values: &Properties) -> Self {
        let mut policies = Self::default();
        for setting in SETTINGS {
            values.get(setting.name).and_then(|text| (setting.apply)(&mut policies, text));
        }
        policies
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_setting_takes_its_default_and_refuses_nonsense() {
        for Setting { name, default, apply, .. } in SETTINGS {
            assert_eq!(apply(&mut Policies::default(), default), Some(()), "{name}");
            assert_eq!(apply(&mut Policies::default(), "-2"), None, "{name}");
        }
    }
}
