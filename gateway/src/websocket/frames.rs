//! What the frames of every socket have in common: how they are split, parsed and answered.

use std::{borrow::Cow, fmt};

use bytes::Bytes;
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;
use tokio_tungstenite::tungstenite::Utf8Bytes;

use super::outbox::Outbox;
use crate::json::{Code, Refusal, open_error, push_field};

const CONTEXT_BYTES_MAX: usize = 1024;
const ARRAY_FRAMES_MAX: usize = 10_000;

/// A string, or a number or a boolean read as one, as Pulsar reads them.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Scalar<'a>(pub(super) Cow<'a, str>);

impl<'de: 'a, 'a> Deserialize<'de> for Scalar<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor).map(Self)
    }
}

struct ScalarVisitor;

macro_rules! visit_as_text {
    ($($visit:ident: $kind:ty),*) => {$(
        fn $visit<E: de::Error>(self, value: $kind) -> Result<Self::Value, E> {
            Ok(value.to_string().into())
        }
    )*};
}

impl<'de> de::Visitor<'de> for ScalarVisitor {
    type Value = Cow<'de, str>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(text.into())
    }

    visit_as_text!(visit_str: &str, visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);
}

/// What a client has its answer carry.
pub(super) type Context = Box<str>;

pub(super) fn checked_context(context: Option<Scalar<'_>>) -> Result<Option<Context>, Refusal> {
    match context {
        Some(Scalar(text)) if text.len() > CONTEXT_BYTES_MAX => {
            Err(Code::BadField.because(format!("the context is longer than {CONTEXT_BYTES_MAX} bytes")))
        }
        context => Ok(context.map(|Scalar(text)| text.into())),
    }
}

/// A frame as it came from the client.
pub(super) struct Incoming {
    pub(super) text: Utf8Bytes,
    /// What follows the header of a binary frame.
    pub(super) payload: Option<Bytes>,
}

impl Incoming {
    pub(super) fn of_binary(mut bytes: Bytes) -> Result<Self, Refusal> {
        let length = bytes.first_chunk().map(|length| u32::from_be_bytes(*length) as usize + size_of::<u32>());
        let header = length.filter(|end| *end <= bytes.len()).map(|end| bytes.split_to(end).slice(size_of::<u32>()..));
        let reason = "a binary frame is a header's length in 4 bytes, big-endian, that JSON header, and the payload";
        let text = header.and_then(|header| header.try_into().ok()).ok_or_else(|| Code::BadJson.because(reason))?;
        Ok(Self { text, payload: Some(bytes) })
    }

    pub(super) fn len(&self) -> usize {
        self.text.len() + self.payload.as_ref().map_or(0, Bytes::len)
    }
}

/// Calls `handle` with a frame or, if it is an array, with each frame in it.
pub(super) fn for_each_frame(
    Incoming { text, payload }: &Incoming,
    mut handle: impl FnMut(&str),
) -> Result<(), Refusal> {
    if payload.is_some() || !text.trim_ascii_start().starts_with('[') {
        handle(text);
        return Ok(());
    }
    let Frames(frames) = serde_json::from_str(text).map_err(bad_json)?;
    frames.into_iter().for_each(|frame| handle(frame.get()));
    Ok(())
}

/// An array that is refused as soon as it proves too long.
#[derive(Default)]
struct Frames<'a>(Vec<&'a RawValue>);

impl<'de> Deserialize<'de> for Frames<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Frames<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array of frames")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut frames: A) -> Result<Self, A::Error> {
        while let Some(frame) = frames.next_element()? {
            if self.0.len() == ARRAY_FRAMES_MAX {
                return Err(de::Error::custom(format_args!("an array holds at most {ARRAY_FRAMES_MAX} frames")));
            }
            self.0.push(frame);
        }
        Ok(self)
    }
}

fn bad_json(error: serde_json::Error) -> Refusal {
    Code::BadJson.because(format!("the frame is not the JSON expected: {error}"))
}

/// On failure also gives the frame's context, if that much can be read.
pub(super) fn parse<'a, T: Deserialize<'a>>(frame: &'a str) -> Result<T, (Refusal, Option<Context>)> {
    #[derive(Deserialize)]
    struct OnlyContext<'a> {
        #[serde(borrow)]
        context: Option<Scalar<'a>>,
    }
    if !frame.trim_ascii_start().starts_with('{') {
        return Err((Code::BadJson.because("a frame must be a JSON object, or an array of them"), None));
    }
    serde_json::from_str(frame).map_err(|error| {
        let context =
            serde_json::from_str(frame).ok().and_then(|OnlyContext { context }| checked_context(context).ok());
        (bad_json(error), context.flatten())
    })
}

impl Outbox {
    /// An error has no `messageId` field, or a client that acknowledges whatever it is sent would never stop.
    pub(super) fn answer(&mut self, result: Result<(), Refusal>, context: Option<&str>) {
        match result {
            Ok(()) if context.is_none() => {}
            Ok(()) => self.push(0, |frame| {
                frame.push_str("{\"result\":\"ok\"");
                push_field(frame, "context", context);
                frame.push('}');
            }),
            Err(Refusal { code, reason }) => self.push_error("error", code, &reason, context),
        }
    }

    pub(super) fn push_error(&mut self, kind: &str, code: Code, reason: &str, context: Option<&str>) {
        self.push(0, |frame| {
            open_error(frame, kind, code, reason);
            push_field(frame, "context", context);
            frame.push_str(",\"errorCode\":0,\"schemaVersion\":0}");
        });
    }
}
