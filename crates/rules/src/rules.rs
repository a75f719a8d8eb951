//! Reads the properties that begin with `geminga.`.

use std::{fmt::Display, ops::RangeInclusive, str::FromStr, sync::Arc, time::Duration};

use geminga_protocol::{NameError, Properties, SubscriptionName, TopicName};

use crate::{Selector, SelectorError};

/// The names of the properties.
pub mod keys {
    pub const PREFIX: &str = "geminga.";
    pub const FILTER: &str = "geminga.filter";
    pub const REDELIVERIES_MAX: &str = "geminga.maxRedeliverCount";
    pub const DEAD_LETTER_TOPIC: &str = "geminga.deadLetterTopic";
    pub const BACKOFF: &str = "geminga.redeliveryBackoffMillis";
    pub const BACKOFF_MAX: &str = "geminga.redeliveryBackoffMaxMillis";
    pub const BACKOFF_FACTOR: &str = "geminga.redeliveryBackoffMultiplier";
    pub const BROADCAST: &str = "geminga.broadcast";
    pub const BROADCAST_EXPIRY: &str = "geminga.broadcastExpirySeconds";
    pub const REPLICATED: &str = "geminga.replicated";
    /// Set by the broker, on the subscription of one consumer of a broadcast.
    pub const BROADCAST_OF: &str = "geminga.broadcastOf";

    /// Those that a consumer may give as parameters, under their names without the prefix.
    pub const PARAMETERS: [&str; 7] =
        [FILTER, REDELIVERIES_MAX, DEAD_LETTER_TOPIC, BACKOFF, BACKOFF_MAX, BACKOFF_FACTOR, BROADCAST_EXPIRY];
}

const INT_MAX: u32 = i32::MAX as u32;
const BACKOFF_MAX: Duration = Duration::from_mins(10);
const BACKOFF_FACTOR: f64 = 2.0;
const BROADCAST_EXPIRY: Duration = Duration::from_hours(7 * 24);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error(transparent)]
    Filter(#[from] SelectorError),
    #[error("{} {}", .0.trim_start_matches(keys::PREFIX), .1)]
    Value(&'static str, String),
    #[error("the broker knows no subscription property {0:?}, and keeps names that begin so for itself")]
    Unknown(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeadLetters {
    pub redeliveries_max: u32,
    pub topic: TopicName,
}

#[derive(Debug, Clone, Copy)]
struct Backoff {
    first: Duration,
    longest: Duration,
    factor: f64,
}

#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub filter: Option<Arc<Selector>>,
    pub dead_letters: Option<DeadLetters>,
    backoff: Option<Backoff>,
    pub is_broadcast: bool,
    /// Other clusters learn what it acknowledges.
    pub is_replicated: bool,
    /// The broadcast in which this is one consumer's subscription.
    pub member_of: Option<SubscriptionName>,
    expiry: Option<Duration>,
}

fn given<'a>(properties: &'a Properties, key: &str) -> Option<&'a str> {
    properties.get(key).map(|text| text.trim()).filter(|text| !text.is_empty())
}

fn number<T: FromStr + PartialOrd + Display>(
    properties: &Properties,
    key: &'static str,
    range: RangeInclusive<T>,
) -> Result<Option<T>, RuleError> {
    let refusal = || RuleError::Value(key, format!("must be a number from {} to {}", range.start(), range.end()));
    given(properties, key).map(|text| text.parse().ok().filter(|it| range.contains(it)).ok_or_else(refusal)).transpose()
}

fn name<T: FromStr<Err = NameError>>(properties: &Properties, key: &'static str) -> Result<Option<T>, RuleError> {
    let text = given(properties, key).and(properties.get(key));
    text.map(|text| text.parse()).transpose().map_err(|error| RuleError::Value(key, format!("is wrong: {error}")))
}

fn flag(properties: &Properties, key: &'static str) -> Result<bool, RuleError> {
    let flag = given(properties, key).map_or(Ok(false), |text| text.to_lowercase().parse());
    flag.map_err(|_| RuleError::Value(key, "must be true or false".into()))
}

fn needs(key: &'static str, other: &str) -> RuleError {
    RuleError::Value(key, format!("needs {} beside it", other.trim_start_matches(keys::PREFIX)))
}

impl DeadLetters {
    /// Pulsar's name for where they go.
    pub fn default_topic(topic: &TopicName, subscription: &SubscriptionName) -> String {
        format!("{}{}", topic.whole(), Self::suffix(subscription))
    }

    pub fn is_default_topic(topic: &TopicName, subscription: &SubscriptionName) -> bool {
        topic.local().ends_with(&Self::suffix(subscription))
    }

    fn suffix(subscription: &SubscriptionName) -> String {
        format!("-{}-DLQ", subscription.as_str().replace('/', "-"))
    }

    fn read(properties: &Properties) -> Result<Option<Self>, RuleError> {
        use keys::{DEAD_LETTER_TOPIC, REDELIVERIES_MAX};
        let most = number(properties, REDELIVERIES_MAX, 0..=INT_MAX)?.filter(|most| *most > 0);
        match (most, name::<TopicName>(properties, DEAD_LETTER_TOPIC)?) {
            (_, Some(topic)) if !topic.is_persistent() => {
                Err(RuleError::Value(DEAD_LETTER_TOPIC, "must be persistent".into()))
            }
            (Some(redeliveries_max), Some(topic)) => Ok(Some(Self { redeliveries_max, topic })),
            (Some(_), None) => Err(needs(REDELIVERIES_MAX, DEAD_LETTER_TOPIC)),
            (None, Some(_)) => Err(needs(DEAD_LETTER_TOPIC, "a maxRedeliverCount of at least 1")),
            (None, None) => Ok(None),
        }
    }
}

impl Backoff {
    fn read(properties: &Properties) -> Result<Option<Self>, RuleError> {
        let millis =
            |key| Ok::<_, RuleError>(number(properties, key, 0..=u64::from(INT_MAX))?.map(Duration::from_millis));
        let factor = number(properties, keys::BACKOFF_FACTOR, 1.0..=100.0)?;
        match (millis(keys::BACKOFF)?, millis(keys::BACKOFF_MAX)?, factor) {
            (Some(first), longest, factor) => Ok(Some(Self {
                first,
                longest: longest.unwrap_or(BACKOFF_MAX.max(first)),
                factor: factor.unwrap_or(BACKOFF_FACTOR),
            })),
            (None, Some(_), _) => Err(needs(keys::BACKOFF_MAX, keys::BACKOFF)),
            (None, _, Some(_)) => Err(needs(keys::BACKOFF_FACTOR, keys::BACKOFF)),
            (None, None, None) => Ok(None),
        }
    }
}

impl Rules {
    /// Fills in the dead-letter topic where the properties need one and name none.
    pub fn complete(properties: &mut Properties, topic: &TopicName, subscription: &SubscriptionName) {
        let wants_one = number(properties, keys::REDELIVERIES_MAX, 0..=INT_MAX).is_ok_and(|most| most > Some(0));
        if wants_one && given(properties, keys::DEAD_LETTER_TOPIC).is_none() {
            properties.insert(keys::DEAD_LETTER_TOPIC.into(), DeadLetters::default_topic(topic, subscription));
        }
    }

    pub fn read(properties: &Properties) -> Result<Self, RuleError> {
        let is_known = |key: &str| {
            keys::PARAMETERS.contains(&key) || [keys::BROADCAST, keys::BROADCAST_OF, keys::REPLICATED].contains(&key)
        };
        if let Some(key) = properties.keys().find(|key| key.starts_with(keys::PREFIX) && !is_known(key)) {
            return Err(RuleError::Unknown(key.clone()));
        }
        let (is_broadcast, is_replicated) = (flag(properties, keys::BROADCAST)?, flag(properties, keys::REPLICATED)?);
        if is_broadcast && is_replicated {
            return Err(RuleError::Value(keys::REPLICATED, "is not for Broadcast subscriptions".into()));
        }
        let expiry = number(properties, keys::BROADCAST_EXPIRY, 1..=u64::from(INT_MAX))?.map(Duration::from_secs);
        if expiry.is_some() && !is_broadcast {
            return Err(RuleError::Value(keys::BROADCAST_EXPIRY, "is for Broadcast subscriptions".into()));
        }
        let filter = given(properties, keys::FILTER).and(properties.get(keys::FILTER));
        Ok(Self {
            filter: filter.map(|text| Selector::parse(text).map(Arc::new)).transpose()?,
            dead_letters: DeadLetters::read(properties)?,
            backoff: Backoff::read(properties)?,
            is_broadcast,
            is_replicated,
            member_of: name(properties, keys::BROADCAST_OF)?,
            expiry,
        })
    }

    /// Whether it asks for what needs a message to be sent twice.
    pub fn redelivers(&self) -> bool {
        self.dead_letters.is_some() || self.backoff.is_some()
    }

    /// How long a message rests after it has failed this often.
    pub fn rest_after(&self, failures: u32) -> Duration {
        let Some(Backoff { first, longest, factor }) = self.backoff else { return Duration::ZERO };
        let grown = first.as_secs_f64() * factor.powf(failures.saturating_sub(1).into()).min(f64::from(u32::MAX));
        Duration::try_from_secs_f64(grown).map_or(longest, |grown| grown.min(longest))
    }

    /// Whether it only names a broadcast, and has no position of its own.
    pub fn heads_broadcast(&self) -> bool {
        self.is_broadcast && self.member_of.is_none()
    }

    /// How long it outlasts its consumer, if not for good.
    pub fn expiry(&self) -> Option<Duration> {
        self.member_of.as_ref().map(|_| self.expiry.unwrap_or(BROADCAST_EXPIRY))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Result<Rules, String> {
        let mut properties = pairs.iter().map(|(key, value)| (format!("geminga.{key}"), value.to_string())).collect();
        Rules::complete(&mut properties, &"t-partition-2".parse().unwrap(), &"s".parse().unwrap());
        Rules::read(&properties).map_err(|error| error.to_string())
    }

    #[test]
    fn back_off_grows_to_its_limit() {
        let rules = read(&[("redeliveryBackoffMillis", "100"), ("redeliveryBackoffMaxMillis", "500")]).unwrap();
        assert_eq!([1, 2, 3, 4, u32::MAX].map(|it| rules.rest_after(it).as_millis()), [100, 200, 400, 500, 500]);
    }

    #[test]
    fn dead_letters_go_beside_the_whole_topic() {
        let topic = read(&[("maxRedeliverCount", "3")]).unwrap().dead_letters.unwrap().topic;
        assert_eq!(topic.as_str(), "persistent://public/default/t-s-DLQ");
        assert_eq!(read(&[("maxRedeliverCount", "0")]).unwrap().dead_letters, None);
    }

    #[test]
    fn what_could_not_be_obeyed_is_refused() {
        for (key, value, cause) in [
            ("filtre", "a = 1", "no subscription property"),
            ("maxRedeliverCount", "-1", "maxRedeliverCount must be a number"),
            ("deadLetterTopic", "x", "needs a maxRedeliverCount"),
            ("deadLetterTopic", "non-persistent://a/b/c", "must be persistent"),
            ("redeliveryBackoffMultiplier", "NaN", "from 1 to 100"),
            ("redeliveryBackoffMaxMillis", "5", "needs redeliveryBackoffMillis"),
            ("broadcast", "yes", "true or false"),
            ("broadcastExpirySeconds", "5", "for Broadcast"),
        ] {
            let error = read(&[(key, value)]).unwrap_err();
            assert!(error.contains(cause), "{key}: {error}");
        }
    }
}
