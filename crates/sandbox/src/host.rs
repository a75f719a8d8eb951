//! All that a function can ask for, in whichever language, with the limits on it.

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
    io::{self, Read, Write},
    time::{Duration, Instant},
};

use bytes::Bytes;
use geminga_protocol::{NameError, StateChange, StateValue, TopicName, check_label};

use crate::{
    Outcome, Output,
    wire::{self, BATCH_TIME, Reply, Request},
};

/// These three are for one message. A batch ends once it has had as many topics or keys, or an eighth of the bytes.
const BYTES_MAX: usize = 16 << 20;
const TOPICS_MAX: usize = 64;
const KEYS_MAX: usize = 1000;
/// What a message, a key or a line counts for beside its text.
const ITEM_BYTES: usize = 512;
const STATE_TEXT_BYTES_MAX: usize = 1 << 20;
const LOG_LINES_MAX: usize = 100;
const LOG_LINE_BYTES_MAX: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub(crate) enum HostError {
    #[error("one message may cause at most {0}")]
    Limit(String),
    #[error("a key's text may have at most {STATE_TEXT_BYTES_MAX} bytes")]
    TextTooLarge,
    #[error("there is no message yet")]
    NoMessage,
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Link(#[from] io::Error),
}

pub(crate) struct Link(pub(crate) File);

impl Link {
    pub(crate) fn send(&mut self, reply: &Reply) -> io::Result<()> {
        self.0.write_all(&wire::encode(reply)?)
    }

    pub(crate) fn receive(&mut self) -> io::Result<Request> {
        let mut length = [0; size_of::<u32>()];
        self.0.read_exact(&mut length)?;
        let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut bytes)?;
        wire::decode(&bytes)
    }
}

#[derive(Default)]
struct Usage {
    bytes: usize,
    topics: BTreeSet<TopicName>,
    keys: BTreeSet<String>,
}

#[derive(Default)]
struct Batch {
    usage: Usage,
    /// As they were read, and what the batch has done to them. A failure ends the batch, so nothing is ever undone.
    stored: HashMap<String, StateValue>,
    changes: HashMap<String, StateChange>,
    waits_for_state: Duration,
}

pub(crate) struct Host {
    pub(crate) link: Link,
    batch: Batch,
    usage: Usage,
    outcome: Outcome,
    deadline: Instant,
    has_message: bool,
}

impl Host {
    pub(crate) fn new(link: Link) -> Self {
        let (batch, usage, outcome) = Default::default();
        Self { link, batch, usage, outcome, deadline: Instant::now(), has_message: false }
    }

    pub(crate) fn begin_batch(&mut self) {
        self.batch = Batch::default();
    }

    /// Waits for state do not count. A slow catalogue would otherwise make batches small, and be asked all the more.
    pub(crate) fn is_batch_full(&self, age: Duration) -> bool {
        let Usage { bytes, topics, keys } = &self.batch.usage;
        let is_long = age > BATCH_TIME + self.batch.waits_for_state;
        is_long || *bytes >= BYTES_MAX / 8 || topics.len() >= TOPICS_MAX || keys.len() >= KEYS_MAX
    }

    pub(crate) fn begin_call(&mut self, time: Duration, has_message: bool) {
        (self.deadline, self.has_message) = (Instant::now() + time, has_message);
    }

    pub(crate) fn is_overdue(&self) -> bool {
        Instant::now() > self.deadline
    }

    pub(crate) fn end_call(&mut self) -> Outcome {
        let (Usage { bytes, topics, keys }, batch) = (std::mem::take(&mut self.usage), &mut self.batch.usage);
        batch.bytes += bytes;
        batch.topics.extend(topics);
        batch.keys.extend(keys);
        std::mem::take(&mut self.outcome)
    }

    fn spend(&mut self, bytes: usize) -> Result<(), HostError> {
        if !self.has_message {
            return Err(HostError::NoMessage);
        }
        self.usage.bytes += bytes + ITEM_BYTES;
        let excess = || HostError::Limit(format!("{} MiB of outputs and state", BYTES_MAX >> 20));
        (self.usage.bytes <= BYTES_MAX).then_some(()).ok_or_else(excess)
    }

    pub(crate) fn give_back(&mut self, payload: Bytes) -> Result<(), HostError> {
        self.spend(payload.len()).map(|()| self.outcome.returned = Some(payload))
    }

    pub(crate) fn publish(&mut self, output: Output) -> Result<(), HostError> {
        let properties = output.properties.iter().map(|(name, value)| name.len() + value.len() + ITEM_BYTES / 8);
        let metadata: usize = properties.chain(output.key.iter().map(String::len)).sum();
        if self.usage.topics.len() == TOPICS_MAX && !self.usage.topics.contains(&output.topic) {
            return Err(HostError::Limit(format!("outputs to {TOPICS_MAX} topics")));
        }
        self.spend(metadata + output.topic.as_str().len() + output.payload.len())?;
        self.usage.topics.insert(output.topic.clone());
        self.outcome.published.push(output);
        Ok(())
    }

    fn use_key(&mut self, key: &str) -> Result<(), HostError> {
        check_label("key", key)?;
        match self.usage.keys.len() {
            _ if self.usage.keys.contains(key) => Ok(()),
            KEYS_MAX => Err(HostError::Limit(format!("the use of {KEYS_MAX} keys"))),
            _ => self.spend(key.len()).map(|()| _ = self.usage.keys.insert(key.into())),
        }
    }

    pub(crate) fn read(&mut self, key: &str) -> Result<StateValue, HostError> {
        self.use_key(key)?;
        let change = self.batch.changes.get(key).cloned().unwrap_or_default();
        if !change.clears && !self.batch.stored.contains_key(key) {
            let asked = Instant::now();
            self.link.send(&Reply::Read(key.into()))?;
            let Request::State(value) = self.link.receive()? else {
                return Err(io::Error::other("no value came").into());
            };
            let waited = asked.elapsed();
            self.deadline += waited;
            self.batch.waits_for_state += waited;
            self.spend(value.text.as_ref().map_or(0, String::len))?;
            self.batch.stored.insert(key.into(), value);
        }
        Ok(change.applied_to(self.batch.stored.get(key).cloned().unwrap_or_default()))
    }

    pub(crate) fn change(&mut self, key: String, change: StateChange) -> Result<(), HostError> {
        let bytes = change.text.as_ref().map_or(0, String::len);
        if bytes > STATE_TEXT_BYTES_MAX {
            return Err(HostError::TextTooLarge);
        }
        self.use_key(&key)?;
        if bytes > 0 {
            self.spend(bytes)?;
        }
        self.batch.changes.entry(key.clone()).or_default().then(change.clone());
        self.outcome.state.entry(key).or_default().then(change);
        Ok(())
    }

    pub(crate) fn log(&mut self, line: &str) {
        let line = match self.outcome.logs.len() {
            ..LOG_LINES_MAX => &line[..line.floor_char_boundary(LOG_LINE_BYTES_MAX)],
            LOG_LINES_MAX => "(further lines of this message are left out)",
            _ => return,
        };
        self.usage.bytes += line.len() + ITEM_BYTES;
        self.outcome.logs.push(line.into());
    }
}

#[cfg(test)]
mod tests {
    use std::os::{fd::OwnedFd, unix::net::UnixStream};

    use super::*;

    #[test]
    fn a_wait_for_state_does_not_end_a_batch() {
        let (own, parent) = UnixStream::pair().unwrap();
        let mut host = Host::new(Link(OwnedFd::from(own).into()));
        host.begin_call(Duration::from_secs(1), true);
        let answer = std::thread::spawn(move || {
            (&parent).read_exact(&mut [0; 1]).unwrap();
            std::thread::sleep(2 * BATCH_TIME);
            (&parent)
                .write_all(&wire::encode(&Request::<crate::Input>::State(StateValue::default())).unwrap())
                .unwrap();
            parent
        });
        host.read("key").unwrap();
        answer.join().unwrap();
        assert!(!host.is_batch_full(2 * BATCH_TIME));
        assert!(host.is_batch_full(Duration::from_hours(1)));
    }
}
