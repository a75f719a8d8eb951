//! The contracts between services. A service knows another only through these traits, so neither can tell whether
//! the other is in the same process.

mod attachment;
mod owner;
mod storage;

pub use attachment::{Attachment, AttachmentTag, CommandSink, DetachReason, EventSink, Events, Signal, Undelivered};
pub use owner::{
    AckError, AckKind, Acknowledgement, ConsumerAttached, ConsumerCommand, ConsumerEvent, ConsumerSpec, Delivery,
    OwnerError, OwnerService, ProducerCommand, ProducerEvent, ProducerSpec, PublishError, StartPosition, TopicReply,
    TopicRequest,
};
pub use storage::{AppendKind, ReadOutcome, ReadRequest, StorageError, StorageService};
