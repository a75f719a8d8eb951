//! What is written on a message when it becomes a dead letter, and taken off when it is sent back.

use base64::Engine;
use geminga_protocol::{
    BASE64, MessageId, SubscriptionName, TopicName, crc32c,
    proto::{KeyValue, MessageMetadata, Recipient},
};

/// These three are as Pulsar's clients write them.
const TOPIC: &str = "REAL_TOPIC";
const SUBSCRIPTION: &str = "REAL_SUBSCRIPTION";
const ID: &str = "ORIGIN_MESSAGE_ID";
const DELIVERIES: &str = "geminga.deliveries";
/// A version means something only in its own topic.
const SCHEMA_VERSION: &str = "geminga.schemaVersion";
/// Kept by clients on a retry topic. They would give up at once on a message that still had it.
const RETRIES: &str = "RECONSUMETIMES";

pub struct Origin<'a> {
    pub topic: &'a TopicName,
    pub subscription: &'a SubscriptionName,
    pub id: MessageId,
    pub deliveries: u32,
}

fn take(metadata: &mut MessageMetadata, key: &str) -> Option<String> {
    metadata.properties.extract_if(.., |pair| pair.key == key).last().map(|pair| pair.value)
}

/// Consumers would take chunks under a name that they have seen for repeats, and drop them.
fn rename_chunks(metadata: &mut MessageMetadata, subscription: &SubscriptionName) {
    if let Some(name) = &mut metadata.chunked_message {
        *name = format!("{name}-{:08x}", crc32c(subscription.as_str().as_bytes()));
    }
}

pub fn stamp(metadata: &mut MessageMetadata, origin: &Origin<'_>) {
    rename_chunks(metadata, origin.subscription);
    (metadata.deliver_at, metadata.only_for, metadata.replicated_from) = (None, None, None);
    let stamps = [
        (TOPIC, Some(origin.topic.to_string())),
        (SUBSCRIPTION, Some(origin.subscription.to_string())),
        (ID, Some(origin.id.to_numbers())),
        (DELIVERIES, Some(origin.deliveries.to_string())),
        (SCHEMA_VERSION, metadata.schema_version.take().map(|version| BASE64.encode(version))),
    ];
    for (key, value) in stamps {
        take(metadata, key);
        metadata.properties.extend(value.map(|value| KeyValue { key: key.into(), value }));
    }
}

/// Makes it a message for this subscription alone, and answers with the topic or partition that it came from.
/// `None` if it is no dead letter, or another subscription's.
pub fn address_back(metadata: &mut MessageMetadata, subscription: &SubscriptionName) -> Option<TopicName> {
    let topic = take(metadata, TOPIC)?.parse().ok()?;
    if take(metadata, SUBSCRIPTION).is_some_and(|its| its != subscription.as_str()) {
        return None;
    }
    metadata.schema_version = take(metadata, SCHEMA_VERSION).and_then(|text| BASE64.decode(text).ok());
    metadata.properties.retain(|pair| ![ID, DELIVERIES, RETRIES].contains(&pair.key.as_str()));
    (metadata.deliver_at, metadata.only_for) = (None, Some(Recipient { subscription: subscription.to_string() }));
    rename_chunks(metadata, subscription);
    Some(topic)
}
