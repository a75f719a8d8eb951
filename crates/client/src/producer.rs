//! Publishes messages, many at a time.

use std::{borrow::Cow, fmt::Write};

use base64::Engine;
use geminga_protocol::{BASE64, MessageId, Properties, Timestamp};
use serde::Deserialize;
use serde_json::json;

use crate::{ClientError, Socket, error::unreadable};

const FRAME_OVERHEAD_BYTES: usize = 64;

#[derive(Debug, Clone, Copy, Default)]
pub struct Outgoing<'a> {
    pub payload: &'a [u8],
    pub key: Option<&'a str>,
    pub properties: Option<&'a Properties>,
    pub deliver_at: Option<Timestamp>,
    pub ordering_key: Option<&'a str>,
    /// ISO 8601.
    pub event_time: Option<&'a str>,
    pub sequence_id: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt {
    /// Counts the producer's messages from zero.
    pub number: u64,
    /// The error is the broker's reason.
    pub outcome: Result<MessageId, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReceiptFrame<'a> {
    #[serde(borrow)]
    message_id: Option<Text<'a>>,
    context: Option<Text<'a>>,
    error_msg: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Text<'a>(#[serde(borrow)] pub(crate) Cow<'a, str>);

pub struct Producer {
    socket: Socket,
    message_bytes_max: usize,
    sent: u64,
    answered: u64,
}

impl Producer {
    pub(crate) fn new(socket: Socket, message_bytes_max: usize) -> Self {
        Self { socket, message_bytes_max, sent: 0, answered: 0 }
    }

    /// The largest payload that the broker takes.
    pub fn message_bytes_max(&self) -> usize {
        self.message_bytes_max
    }

    pub fn sent(&self) -> u64 {
        self.sent
    }

    pub fn unanswered(&self) -> u64 {
        self.sent - self.answered
    }

    pub fn push(&mut self, message: Outgoing<'_>) {
        let mut frame = String::with_capacity(message.payload.len() * 4 / 3 + FRAME_OVERHEAD_BYTES);
        frame.push_str("{\"payload\":\"");
        BASE64.encode_string(message.payload, &mut frame);
        // Writing to a string cannot fail.
        write!(frame, "\",\"context\":\"{}\"", self.sent).ok();
        for (name, text) in
            [("key", message.key), ("orderingKey", message.ordering_key), ("eventTime", message.event_time)]
        {
            text.map(|text| write!(frame, ",\"{name}\":{}", json!(text)));
        }
        if let Some(id) = message.sequence_id {
            write!(frame, ",\"sequenceId\":{id}").ok();
        }
        if let Some(properties) = message.properties {
            write!(frame, ",\"properties\":{}", json!(properties)).ok();
        }
        if let Some(Timestamp(millis)) = message.deliver_at {
            write!(frame, ",\"deliverAt\":{millis}").ok();
        }
        frame.push('}');
        self.socket.push(frame);
        self.sent += 1;
    }

    /// Receipts of one partition come in order, but a refusal may overtake them. Cancel safe.
    pub async fn next(&mut self) -> Result<Receipt, ClientError> {
        let frame = self.socket.next().await?;
        self.read(&frame)
    }

    /// A receipt that has already arrived.
    pub fn try_next(&mut self) -> Result<Option<Receipt>, ClientError> {
        self.socket.try_next()?.map(|frame| self.read(&frame)).transpose()
    }

    fn read(&mut self, frame: &str) -> Result<Receipt, ClientError> {
        let ReceiptFrame { message_id, context, error_msg } = serde_json::from_str(frame).map_err(unreadable)?;
        let number = context.and_then(|Text(text)| text.parse().ok()).filter(|_| self.unanswered() > 0);
        let number = number.ok_or_else(|| unreadable(error_msg.as_deref().unwrap_or("it answers no message")))?;
        self.answered += 1;
        let outcome = match message_id {
            Some(Text(id)) => Ok(id.parse().map_err(unreadable)?),
            None => Err(error_msg.unwrap_or_default()),
        };
        Ok(Receipt { number, outcome })
    }

    pub async fn close(self) -> Result<(), ClientError> {
        self.socket.close().await
    }
}
