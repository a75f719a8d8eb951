//! What a function or a connector is told to do, and what it reports. The gateway checks a config by the same code
//! that a worker reads it with. Does no I/O.

mod config;
mod connectors;
mod report;
mod spec;

pub use config::{Config, ConfigError, UNSUPPORTED_PACKAGE, amend};
pub use connectors::{
    ALL_CONNECTORS, Database, PostgresSink, PostgresSource, RowFormat, S3Sink, SinkSpec, WebhookSink, check_destination,
};
pub use report::{Counts, Event, Report};
pub use spec::{FunctionSpec, Guarantee, Inputs, Intake, Ordering, Spec, Work};

/// A message that has this property was sent by a trigger, and passes it on to its output.
pub const TRIGGER_PROPERTY: &str = "geminga.trigger";
