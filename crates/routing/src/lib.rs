//! Reaches a topic's owner on behalf of a client, and keeps its attachments alive when the topic moves or grows.
//!
//! A producer or a consumer has one *lane* for each partition of its topic, or topics.

mod account;
mod acks;
mod assembly;
mod bookmark;
mod consumer;
mod held;
mod inflow;
mod lanes;
mod messages;
mod outflow;
mod owners;
mod partitions;
mod positions;
mod producer;
mod router;

pub use account::{Account, Gate, Limits};
pub use acks::{AckAnswer, AckRefusal};
pub use bookmark::Bookmark;
pub use consumer::{Consumer, ConsumerOptions, Pacing};
pub use messages::{Message, MessageConsumer, Unreadable};
pub use owners::Owners;
pub use producer::{Deduplication, Producer, ProducerOptions, Receipt, RoutingMode};
pub use router::{Router, RouterConfig, RoutingError};
