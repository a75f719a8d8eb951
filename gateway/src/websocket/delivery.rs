//! Turns an entry into the frame that a consumer or a reader is sent.

use std::fmt::Write;

use axum::body::Bytes;
use base64::Engine;
use geminga_protocol::{BASE64, Timestamp, proto::MessageMetadata};
use geminga_routing::Received;
use serde::de::IgnoredAny;

use super::{
    frames::{Code, Refusal, open_error, push_field, push_string},
    outbox::Outbox,
    parameters::PayloadEncoding,
};

const FRAME_OVERHEAD_BYTES: usize = 320;

pub(super) struct Presenter {
    encoding: PayloadEncoding,
    message_bytes_max: usize,
    metadata: MessageMetadata,
    /// Neighbouring messages mostly share a publish time.
    last_time: (u64, String),
}

enum Shown<'a> {
    Base64(&'a [u8]),
    Text(&'a str),
    Json(&'a str),
}

impl Presenter {
    pub(super) fn new(encoding: PayloadEncoding, message_bytes_max: usize) -> Self {
        let last_time = (0, Timestamp(0).to_string());
        Self { encoding, message_bytes_max, metadata: MessageMetadata::default(), last_time }
    }

    /// A message that cannot be shown as asked is sent as an error with its id, so that it can be acknowledged.
    pub(super) fn present(&mut self, message: &Received<'_>, outbox: &mut Outbox) {
        let presented = self.open(message).and_then(|payload| {
            let shown = self.show(&payload)?;
            outbox.push(FRAME_OVERHEAD_BYTES + payload.len() * 4 / 3, |frame| self.write(frame, message, shown));
            Ok(())
        });
        if let Err(Refusal { code, reason }) = presented {
            outbox.push(0, |frame| {
                open_error(frame, "error", code, &reason);
                push_field(frame, "messageId", Some(&message.id.to_string()));
                close(frame, message);
            });
        }
    }

    fn open(&mut self, message: &Received<'_>) -> Result<Bytes, Refusal> {
        let entry = message.entry.as_ref().ok_or_else(|| Code::Broker.because("the message is damaged in storage"))?;
        entry.open(&mut self.metadata, self.message_bytes_max).map_err(|error| Code::Broker.because(error))
    }

    fn show<'a>(&self, payload: &'a [u8]) -> Result<Shown<'a>, Refusal> {
        let refuse = |what| Code::BadField.because(format!("the payload is not {what}; use payloadEncoding=base64"));
        let text = || str::from_utf8(payload).map_err(|_| refuse("UTF-8"));
        match self.encoding {
            PayloadEncoding::Base64 => Ok(Shown::Base64(payload)),
            PayloadEncoding::Text => text().map(Shown::Text),
            PayloadEncoding::Json => {
                let json = text()?;
                serde_json::from_str(json).map(|IgnoredAny| Shown::Json(json)).map_err(|_| refuse("JSON"))
            }
        }
    }

    fn write(&mut self, frame: &mut String, message: &Received<'_>, payload: Shown<'_>) {
        let metadata = &self.metadata;
        frame.push_str("{\"messageId\":\"");
        message.id.write_to(frame);
        frame.push_str("\",\"payload\":");
        match payload {
            Shown::Base64(bytes) => {
                frame.push('"');
                BASE64.encode_string(bytes, frame);
                frame.push('"');
            }
            Shown::Text(text) => push_string(frame, text),
            Shown::Json(json) => frame.push_str(json),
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
        push_field(frame, "producerName", Some(&metadata.producer_name));
        push_number(frame, ",\"sequenceId\":", metadata.sequence_id);
        close(frame, message);
    }
}

fn push_number(frame: &mut String, name: &str, number: u64) {
    frame.push_str(name);
    // Writing to a string cannot fail.
    write!(frame, "{number}").ok();
}

fn close(frame: &mut String, message: &Received<'_>) {
    push_field(frame, "topic", Some(message.topic.as_str()));
    push_number(frame, ",\"redeliveryCount\":", message.redeliveries.into());
    frame.push('}');
}
