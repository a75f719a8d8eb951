//! Reaches a topic's owner on behalf of a client, and keeps its attachments alive when the topic moves or grows.
//!
//! A producer or a consumer has one *lane* for each partition of its topic.

mod acks;
mod consumer;
mod lanes;
mod owners;
mod positions;
mod producer;
mod router;

pub use acks::{AckAnswer, AckRefusal};
pub use consumer::{Consumer, ConsumerOptions, Pacing, Received};
pub use owners::Owners;
pub use producer::{Producer, ProducerOptions, Receipt, RoutingMode};
pub use router::{Router, RouterConfig, RoutingError};
