//! The contracts between services. A service knows another only through these traits, so neither can tell whether
//! the other is in the same process.

mod attachment;
mod consuming;
mod owner;
mod producing;
mod replicating;
mod requests;
pub mod socket;
mod storage;

pub use attachment::{Attachment, AttachmentTag, CommandSink, DetachReason, EventSink, Events, Signal, Undelivered};
pub use consuming::{
    AckError, AckKind, Acknowledgement, ConsumerCommand, ConsumerEvent, ConsumerSpec, Delivery, History, Holdings,
    Returned, Setback, StartPosition,
};
pub use owner::{Attached, Greeting, OwnerError, OwnerService, Probe};
pub use producing::{ONCE_PREFIX, ProducerCommand, ProducerEvent, ProducerSpec, PublishError};
pub use replicating::{LogId, Shipment, ShipmentReceipt, is_replicator_name, replicator_name, source_of_replicator};
pub use requests::{Locator, Settlement, TopicReply, TopicRequest};
pub use storage::{AppendKind, NodeStatus, ReadOutcome, ReadRequest, StorageError, StorageService, Survey};

/// Makes the link to the process of this id at this address. It connects when it is first used.
pub type Dial<Id, Service> = std::sync::Arc<dyn Fn(Id, &str) -> std::sync::Arc<Service> + Send + Sync>;
