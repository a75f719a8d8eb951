//! Receives messages as a consumer or a reader, and acknowledges them.

use base64::Engine;
use geminga_protocol::{BASE64, MessageId};
use serde::Deserialize;
use tokio_tungstenite::tungstenite::Utf8Bytes;

use crate::{ClientError, Socket, error::unreadable, producer::Text};

#[derive(Debug, Clone)]
pub struct Message {
    pub id: MessageId,
    pub payload: Vec<u8>,
    pub redeliveries: u32,
    /// As the broker sent it, with the fields that are not read here.
    pub frame: Utf8Bytes,
}

#[derive(Debug, Clone)]
pub enum Event {
    Message(Message),
    /// The message exists and can be acknowledged, but the broker cannot show it.
    Undeliverable {
        id: MessageId,
        reason: String,
    },
    /// Answers a command that had a receipt number, or one that was refused.
    Answer {
        receipt: Option<u64>,
        result: Result<(), String>,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EventFrame<'a> {
    #[serde(borrow)]
    message_id: Option<Text<'a>>,
    payload: Option<Text<'a>>,
    #[serde(default)]
    redelivery_count: u32,
    context: Option<Text<'a>>,
    error_msg: Option<String>,
}

pub struct Consumer {
    socket: Socket,
}

impl Consumer {
    pub(crate) fn new(socket: Socket) -> Self {
        Self { socket }
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Result<Event, ClientError> {
        read(&self.socket.next().await?)
    }

    /// An event that has already arrived.
    pub fn try_next(&mut self) -> Result<Option<Event>, ClientError> {
        self.socket.try_next()?.as_ref().map(read).transpose()
    }

    /// With a receipt number it is answered once it is durable. A reader too must acknowledge, to be sent more.
    pub fn acknowledge(&mut self, id: MessageId, receipt: Option<u64>) {
        let mut frame = String::with_capacity(96);
        frame.push_str("{\"messageId\":\"");
        id.write_to(&mut frame);
        if let Some(number) = receipt {
            frame.extend(["\",\"context\":\"", &number.to_string()]);
        }
        self.socket.push(frame + "\"}");
    }

    /// For a consumer in pull mode.
    pub fn permit(&mut self, messages: u32) {
        self.socket.push(format!("{{\"type\":\"permit\",\"permitMessages\":{messages}}}"));
    }

    pub async fn close(self) -> Result<(), ClientError> {
        self.socket.close().await
    }
}

fn read(frame: &Utf8Bytes) -> Result<Event, ClientError> {
    let fields: EventFrame<'_> = serde_json::from_str(frame).map_err(unreadable)?;
    let id = fields.message_id.map(|Text(id)| id.parse()).transpose().map_err(unreadable)?;
    Ok(match (id, fields.payload) {
        (Some(id), Some(Text(payload))) => {
            let payload = BASE64.decode(payload.as_bytes()).map_err(unreadable)?;
            Event::Message(Message { id, payload, redeliveries: fields.redelivery_count, frame: frame.clone() })
        }
        (Some(id), None) => Event::Undeliverable { id, reason: fields.error_msg.unwrap_or_default() },
        (None, _) => Event::Answer {
            receipt: fields.context.and_then(|Text(text)| text.parse().ok()),
            result: fields.error_msg.map_or(Ok(()), Err),
        },
    })
}
