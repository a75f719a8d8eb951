//! The contracts between services. A service knows another only through these traits, so neither can tell whether
//! the other is in the same process.

mod attachment;
mod owner;
pub mod socket;
mod storage;

pub use attachment::{Attachment, AttachmentTag, CommandSink, DetachReason, EventSink, Events, Signal, Undelivered};
pub use owner::{
    AckError, AckKind, Acknowledgement, Attached, ConsumerCommand, ConsumerEvent, ConsumerSpec, Delivery, Greeting,
    Holdings, OwnerError, OwnerService, Probe, ProducerCommand, ProducerEvent, ProducerSpec, PublishError,
    StartPosition, TopicReply, TopicRequest,
};
pub use storage::{AppendKind, NodeStatus, ReadOutcome, ReadRequest, StorageError, StorageService, Survey};

/// Makes the link to the process of this id at this address. It connects when it is first used.
pub type Dial<Id, Service> = std::sync::Arc<dyn Fn(Id, &str) -> std::sync::Arc<Service> + Send + Sync>;
