//! What passes between a sandbox and its parent: MessagePack after a length. Both ends are the same program.

use std::{collections::BTreeMap, io, time::Duration};

use bytes::Bytes;
use geminga_protocol::{InputType, Properties, StateChange, StateValue, Timestamp, TopicName};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

pub(crate) const LOADING_TIME_MAX: Duration = Duration::from_secs(5);
/// A sandbox begins no further message of a batch after this long, so its parent knows when one is overdue.
pub(crate) const BATCH_TIME: Duration = Duration::from_millis(50);

#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    pub code: String,
    pub name: String,
    pub instance: u32,
    pub config: Map<String, Value>,
    pub input_type: InputType,
    pub heap_bytes: u64,
    /// For each message.
    pub timeout: Duration,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Input {
    pub id: String,
    pub topic: String,
    pub payload: Bytes,
    pub key: Option<String>,
    pub ordering_key: Option<String>,
    pub properties: Properties,
    /// These two are ISO 8601.
    pub publish_time: String,
    pub event_time: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Output {
    pub topic: TopicName,
    pub payload: Bytes,
    pub key: Option<String>,
    pub properties: Properties,
    pub deliver_at: Option<Timestamp>,
}

/// What one call has asked for.
#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub returned: Option<Bytes>,
    pub published: Vec<Output>,
    pub state: BTreeMap<String, StateChange>,
    pub logs: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub reason: String,
    /// It ran out of time or memory, and its sandbox is of no further use.
    pub is_fatal: bool,
    pub logs: Vec<String>,
}

/// Of the first messages of a batch.
#[derive(Default, Serialize, Deserialize)]
pub struct Results {
    pub outcomes: Vec<Outcome>,
    /// Of the message after those.
    pub failure: Option<Failure>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request<I = Input> {
    Load(Box<Program>),
    Run(Vec<I>),
    State(StateValue),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Read(String),
    Done(Results),
}

pub(crate) fn encode(frame: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; size_of::<u32>()];
    rmp_serde::encode::write(&mut bytes, frame).map_err(io::Error::other)?;
    let length = u32::try_from(bytes.len() - size_of::<u32>()).map_err(io::Error::other)?;
    bytes[..size_of::<u32>()].copy_from_slice(&length.to_be_bytes());
    Ok(bytes)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(bytes).map_err(io::Error::other)
}
