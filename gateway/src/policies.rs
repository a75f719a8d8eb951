//! What a topic and its policies ask of producers, over whichever protocol.

use std::time::Duration;

use axum::http::StatusCode;
use geminga_metadata::{CatalogueError, TopicRecord};
use geminga_protocol::{FRAME_SLACK_BYTES, Policies, Timestamp, TopicName, limit};
use geminga_schema::{Rules, SchemaError};

use crate::{
    Context,
    error::{ApiError, ApiResult},
};

pub(crate) const ENCRYPTION_REQUIRED: &str = "the namespace takes only encrypted messages (encryptionRequired)";
const NO_DELAYS: &str = "a non-persistent topic keeps nothing, so it cannot delay a message";
pub(crate) const NO_DEDUPLICATION: &str = "a non-persistent topic keeps nothing, so it cannot know a repeat";

/// Pulsar's default, for the protocols in which the gateway keeps the time.
pub(crate) const SEND_TIMEOUT: Duration = Duration::from_secs(30);

/// Left in a frame for the command that delivers an entry.
const COMMAND_BYTES: usize = 2 << 10;

/// What one topic asks of each message.
#[derive(Clone, Copy)]
pub(crate) struct Demands {
    /// Of the policies that they come from.
    version: i64,
    pub(crate) needs_encryption: bool,
    is_persistent: bool,
    /// If not, a message is due at once whatever it says.
    pub(crate) keeps_delays: bool,
    delay_max: Option<Duration>,
    flag_bytes_max: usize,
    policy_bytes_max: Option<u64>,
}

impl Demands {
    pub(crate) fn follow(&mut self, gateway: &Context, topic: &TopicName) {
        if gateway.map().view().version != self.version {
            *self = gateway.demands_of(topic);
        }
    }

    pub(crate) fn check_policy_size(&self, payload_bytes: usize) -> Result<(), String> {
        self.policy_bytes_max.filter(|most| payload_bytes as u64 > *most).map_or(Ok(()), |most| {
            Err(format!("the payload is too large: {payload_bytes} bytes, and the topic's maxMessageSize is {most}"))
        })
    }

    pub(crate) fn check_payload_size(&self, bytes: usize) -> Result<(), String> {
        match self.flag_bytes_max {
            most if bytes > most => {
                Err(format!("the payload is too large: {bytes} bytes, and --max-message-size is {most}"))
            }
            _ => self.check_policy_size(bytes),
        }
    }

    /// Clients of the binary protocol drop a connection that brings them a frame much over the largest message.
    pub(crate) fn check_entry_size(&self, bytes: usize) -> Result<(), String> {
        match self.flag_bytes_max + FRAME_SLACK_BYTES - COMMAND_BYTES {
            most if bytes > most => Err(format!(
                "the message is too large: {bytes} bytes with its keys and properties, and the limit is {most}"
            )),
            _ => Ok(()),
        }
    }

    /// When a message is due, if that is later than now. As in Pulsar, a delay counts before a time.
    pub(crate) fn due_time(
        &self,
        at: Option<i64>,
        after_millis: Option<i64>,
        now: Timestamp,
    ) -> Result<Option<i64>, String> {
        // The clock is read in whole milliseconds, and a delay is never short.
        let (now, most) = (now.0.cast_signed(), self.delay_max.map_or(u128::MAX, |most| most.as_millis()));
        let after = after_millis.filter(|millis| *millis > 0).map(|millis| millis.saturating_add(now + 1));
        match after.or(at).filter(|due| *due > now && self.keeps_delays) {
            Some(_) if !self.is_persistent => Err(NO_DELAYS.into()),
            Some(due) if (due - now - 1) as u128 > most => {
                Err(format!("Exceeds max allowed delivery delay of {most} milliseconds (maxDeliveryDelayInMillis)"))
            }
            due => Ok(due),
        }
    }
}

impl Context {
    pub(crate) fn demands_of(&self, topic: &TopicName) -> Demands {
        let view = self.map().view();
        let policies = view.policies_of(topic);
        Demands {
            version: view.version,
            needs_encryption: policies.encryption_required == Some(true),
            is_persistent: topic.is_persistent(),
            keeps_delays: policies.delays.is_none_or(|delays| delays.active),
            delay_max: policies.delay_max(),
            flag_bytes_max: self.config.message_bytes_max,
            policy_bytes_max: limit(policies.message_bytes_max),
        }
    }

    /// For a topic that does not exist. A plain one is left for its first client to create, but clients go straight to
    /// the partitions of any other.
    pub(crate) async fn partitions_to_expect(&self, topic: &TopicName) -> Result<TopicRecord, CatalogueError> {
        match self.router.partitions_at_first_use(topic)? {
            0 => self.catalogue.check_namespace(&topic.namespace()).await.map(|()| TopicRecord::default()),
            _ => self.router.find_or_create(topic).await,
        }
    }

    pub(crate) fn requires_encryption(&self, topic: &TopicName) -> bool {
        self.map().view().policy_of(topic, &Policies::ENCRYPTION_REQUIRED) == Some(true)
    }

    /// For a producer over HTTP or WebSocket that does not encrypt.
    pub(crate) fn admit_unencrypted(&self, topic: &TopicName) -> ApiResult<()> {
        let refusal = || ApiError::new(StatusCode::PRECONDITION_FAILED, ENCRYPTION_REQUIRED);
        (!self.requires_encryption(topic)).then_some(()).ok_or_else(refusal)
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

/// The clusters that a message names. None stands for all of its topic's.
pub(crate) fn replicate_to(clusters: Option<Vec<String>>, is_disabled: Option<bool>) -> Vec<String> {
    if is_disabled == Some(true) { vec![geminga_protocol::LOCAL_ONLY.into()] } else { clusters.unwrap_or_default() }
}
