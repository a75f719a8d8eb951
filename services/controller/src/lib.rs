//! The controller does the work that belongs to no one topic.

mod collector;

pub use collector::collect_garbage;
