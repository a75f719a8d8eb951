//! What a worker writes into the catalogue about an instance. A release may add fields.

use std::collections::VecDeque;

use geminga_protocol::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub received: u64,
    pub processed: u64,
    /// Failures of a message.
    pub user_errors: u64,
    /// Failures of the instance, after each of which it starts again.
    pub system_errors: u64,
    pub busy_micros: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub text: String,
}

/// Since the instance was last placed on a worker.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub is_running: bool,
    /// Why it is not, if it has failed.
    pub error: Option<String>,
    pub total: Counts,
    pub last_minute: Counts,
    pub last_message: Timestamp,
    /// These three hold the latest few, with the newest last.
    pub user_errors: VecDeque<Event>,
    pub system_errors: VecDeque<Event>,
    pub logs: VecDeque<Event>,
}

impl Counts {
    /// Field by field.
    #[must_use]
    pub fn combine(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            received: by(self.received, other.received),
            processed: by(self.processed, other.processed),
            user_errors: by(self.user_errors, other.user_errors),
            system_errors: by(self.system_errors, other.system_errors),
            busy_micros: by(self.busy_micros, other.busy_micros),
        }
    }

    /// For each message that was processed or failed.
    pub fn mean_millis(&self) -> f64 {
        self.busy_micros as f64 / 1000.0 / (self.processed + self.user_errors).max(1) as f64
    }
}
