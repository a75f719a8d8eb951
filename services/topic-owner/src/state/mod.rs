//! Keeps a topic's durable subscriptions and its index of delays: in a state ledger while it is loaded, and in its
//! catalogue row after.

mod record;
mod replay;
mod saver;

pub(crate) use record::{StateError, restore, take_snapshot};
pub(crate) use replay::replay;
pub(crate) use saver::{SaveOutcome, Saver};
