//! Pulsar's binary protocol. A connection has a task that reads and writes it, and one more for each producer,
//! consumer and request, so that none of them waits for another's owner.

mod client;
mod connection;
mod consumer;
mod credentials;
mod endpoints;
mod inbox;
mod lookup;
mod outbox;
mod producer;
mod questions;
mod refusal;
mod schemas;
mod subscribe;
mod topic_lists;

pub(crate) use connection::serve;

/// What we tell clients that we speak, unless they speak less.
const PROTOCOL_VERSION: i32 = 21;
/// The request id of what no request asked for.
const UNASKED: u64 = u64::MAX;
