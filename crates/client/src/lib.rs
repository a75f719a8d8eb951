//! A client of the WebSocket API, for the command line, replication, functions and the tests.
//!
//! Sending only queues a frame. The queue is written while the caller waits for the broker, so the caller bounds it
//! by how much it leaves unanswered, and neither side can block the other.

mod admin;
mod consumer;
mod endpoint;
mod error;
mod producer;
mod socket;

pub use admin::{Admin, Answer};
pub use consumer::{Consumer, Event, Message};
pub use endpoint::{Endpoint, Stream, encoded};
pub use error::ClientError;
pub use producer::{Outgoing, Producer, Receipt};
pub use reqwest::Method;
pub use socket::Socket;
