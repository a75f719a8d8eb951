//! Turns a message into the object that a consumer or a reader is sent.

use std::{fmt::Write, sync::Arc};

use base64::Engine;
use geminga_protocol::{BASE64, Timestamp, TopicName, proto::MessageMetadata};
use geminga_routing::Message;
use serde::de::IgnoredAny;

use super::{
    Presented, encryption,
    text::{Code, Refusal, open_error, push_field, push_string},
};
use crate::{error::ApiResult, extract::Query, tenants::Tenant};

const FRAME_OVERHEAD_BYTES: usize = 320;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PayloadEncoding {
    Base64,
    Text,
    Json,
    /// The payload travels beside the object.
    Raw,
}

impl PayloadEncoding {
    pub(crate) fn of(query: &Query) -> ApiResult<Self> {
        query.choice("payloadEncoding", &[("base64", Self::Base64), ("text", Self::Text), ("json", Self::Json)])
    }
}

/// What a consumer wants done with encrypted messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CryptoAction {
    Consume,
    Fail,
    Discard,
}

pub(crate) struct Presenter {
    encoding: PayloadEncoding,
    crypto_action: CryptoAction,
    /// Neighbouring messages mostly share a publish time.
    last_time: (u64, String),
    presented: Option<Arc<Presented>>,
}

enum Shown<'a> {
    Base64(&'a [u8]),
    Text(&'a str),
    Json(&'a str),
    Elsewhere,
}

impl Presenter {
    pub(crate) fn new(encoding: PayloadEncoding, crypto_action: CryptoAction) -> Self {
        let last_time = (0, Timestamp(0).to_string());
        Self { encoding, crypto_action, last_time, presented: None }
    }

    /// Shares its work with the topic's other sockets.
    pub(crate) fn sharing(self, tenant: &Tenant, topic: &TopicName) -> Self {
        Self { presented: Some(tenant.presented.get((topic.clone(), self.encoding), Presented::default)), ..self }
    }

    pub(crate) fn discards(&self, message: &Message<'_>) -> bool {
        self.crypto_action == CryptoAction::Discard
            && message.content.as_ref().is_ok_and(|(it, _)| !it.encryption_keys.is_empty())
    }

    /// About what [`Self::present`] appends.
    pub(crate) fn size_of(&self, message: &Message<'_>) -> usize {
        FRAME_OVERHEAD_BYTES + message.content.as_ref().map_or(0, |(_, payload)| payload.len() * 4 / 3)
    }

    /// A message that cannot be shown as asked is written as an error with its id, so that it can be acknowledged.
    /// Answers with the payload of any other.
    pub(crate) fn present<'a>(&mut self, message: &'a Message<'_>, frame: &mut String) -> Option<&'a [u8]> {
        let shared = self.presented.take();
        let presented =
            message.content.as_ref().map_err(|error| Code::Broker.because(error)).and_then(|(metadata, payload)| {
                if self.crypto_action == CryptoAction::Fail && !metadata.encryption_keys.is_empty() {
                    return Err(Code::Broker.because("the message is encrypted, and cryptoFailureAction is FAIL"));
                }
                let mut write =
                    |frame: &mut String| self.show(payload).map(|shown| self.write(frame, message, metadata, shown));
                match &shared {
                    Some(shared) => shared.copy_or(message, frame, write)?,
                    None => write(frame)?,
                }
                Ok(&payload[..])
            });
        self.presented = shared;
        if let Err(Refusal { code, reason }) = &presented {
            open_error(frame, "error", *code, reason);
            push_field(frame, "messageId", Some(&message.id.to_string()));
            close(frame, message);
        }
        presented.ok()
    }

    fn show<'a>(&self, payload: &'a [u8]) -> Result<Shown<'a>, Refusal> {
        let refuse = |what| Code::BadField.because(format!("the payload is not {what}; use payloadEncoding=base64"));
        let text = || str::from_utf8(payload).map_err(|_| refuse("UTF-8"));
        match self.encoding {
            PayloadEncoding::Base64 => Ok(Shown::Base64(payload)),
            PayloadEncoding::Raw => Ok(Shown::Elsewhere),
            PayloadEncoding::Text => text().map(Shown::Text),
            PayloadEncoding::Json => {
                let json = text()?;
                serde_json::from_str(json).map(|IgnoredAny| Shown::Json(json)).map_err(|_| refuse("JSON"))
            }
        }
    }

    fn write(&mut self, frame: &mut String, message: &Message<'_>, metadata: &MessageMetadata, payload: Shown<'_>) {
        frame.push_str("{\"messageId\":\"");
        message.id.write_to(frame);
        frame.push_str(if matches!(payload, Shown::Elsewhere) { "\"" } else { "\",\"payload\":" });
        match payload {
            Shown::Base64(bytes) => {
                frame.push('"');
                BASE64.encode_string(bytes, frame);
                frame.push('"');
            }
            Shown::Text(text) => push_string(frame, text),
            Shown::Json(json) => frame.push_str(json),
            Shown::Elsewhere => {}
        }
        frame.push_str(",\"properties\":{");
        for (index, property) in metadata.properties.iter().enumerate() {
            frame.push_str(if index == 0 { "" } else { "," });
            push_string(frame, &property.key);
            frame.push(':');
            push_string(frame, &property.value);
        }
        frame.push('}');
        if self.last_time.0 != metadata.publish_time {
            self.last_time = (metadata.publish_time, Timestamp(metadata.publish_time).to_string());
        }
        push_field(frame, "publishTime", Some(&self.last_time.1));
        push_field(frame, "eventTime", metadata.event_time.map(|time| Timestamp(time).to_string()).as_deref());
        push_field(frame, "key", metadata.partition_key.as_deref());
        push_field(frame, "orderingKey", metadata.ordering_key.as_deref().map(String::from_utf8_lossy).as_deref());
        push_field(frame, "replicatedFrom", metadata.replicated_from.as_deref());
        push_field(frame, "producerName", Some(&metadata.producer_name));
        push_number(frame, ",\"sequenceId\":", metadata.sequence_id);
        if !metadata.encryption_keys.is_empty() {
            frame.extend([",\"encryptionContext\":", &encryption::context(metadata).to_string()]);
        }
        close(frame, message);
    }
}

fn push_number(frame: &mut String, name: &str, number: u64) {
    frame.push_str(name);
    // Writing to a string cannot fail.
    write!(frame, "{number}").ok();
}

fn close(frame: &mut String, message: &Message<'_>) {
    push_field(frame, "topic", Some(message.topic.as_str()));
    push_number(frame, ",\"redeliveryCount\":", message.redeliveries.into());
    frame.push_str(if message.follows_gap { ",\"gap\":true}" } else { "}" });
}
