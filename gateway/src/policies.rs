//! What a topic and its policies ask of producers, over whichever protocol.

use geminga_protocol::{FRAME_SLACK_BYTES, Policies, Timestamp, TopicName};
use geminga_schema::{Rules, SchemaError};

use crate::Context;

pub(crate) const ENCRYPTION_REQUIRED: &str = "the namespace takes only encrypted messages (encryptionRequired)";
pub(crate) const NO_DELAYS: &str = "a non-persistent topic keeps nothing, so it cannot delay a message";
pub(crate) const NO_DEDUPLICATION: &str = "a non-persistent topic keeps nothing, so it cannot know a repeat";

/// Left in a frame for the command that delivers an entry.
const COMMAND_BYTES: usize = 2 << 10;

/// Clients of the binary protocol drop a connection that brings them a frame much over the largest message.
pub(crate) fn check_size(bytes: usize, message_bytes_max: usize) -> Result<(), String> {
    let limit = message_bytes_max + FRAME_SLACK_BYTES - COMMAND_BYTES;
    if bytes > limit {
        return Err(format!(
            "the message is too large: {bytes} bytes with its keys and properties, and the limit is {limit}"
        ));
    }
    Ok(())
}

/// When a message is due, if that is later than now. As in Pulsar, a delay counts before a time.
pub(crate) fn due_time(
    topic: &TopicName,
    at: Option<i64>,
    after_millis: Option<i64>,
    now: Timestamp,
) -> Result<Option<i64>, &'static str> {
    let now = now.0.cast_signed();
    // The clock is read in whole milliseconds, and a delay is never short.
    let after = after_millis.filter(|millis| *millis > 0).map(|millis| millis.saturating_add(now + 1));
    match after.or(at).filter(|due| *due > now) {
        Some(_) if !topic.is_persistent() => Err(NO_DELAYS),
        due => Ok(due),
    }
}

impl Context {
    pub(crate) fn requires_encryption(&self, topic: &TopicName) -> bool {
        self.map().view().policy_of(topic, &Policies::ENCRYPTION_REQUIRED) == Some(true)
    }

    pub(crate) fn schema_rules(&self, topic: &TopicName) -> Rules {
        let view = self.map().view();
        let by_old_name = || view.policy_of(topic, &Policies::SCHEMA_OLD_STRATEGY).map(Into::into);
        Rules {
            strategy: view.policy_of(topic, &Policies::SCHEMA_STRATEGY).or_else(by_old_name).unwrap_or_default(),
            may_add: view.policy_of(topic, &Policies::SCHEMA_AUTO_UPDATE).unwrap_or(true),
        }
    }

    pub(crate) async fn admit_without_schema(&self, topic: &TopicName) -> Result<(), SchemaError> {
        let is_enforced = self.map().view().policy_of(topic, &Policies::SCHEMA_REQUIRED) == Some(true);
        if is_enforced && !self.schemas.history(topic).await?.records.is_empty() {
            let reason = "the topic has one, the producer has none, and schemaValidationEnforced is on";
            return Err(SchemaError::Incompatible(reason.into()));
        }
        Ok(())
    }
}
