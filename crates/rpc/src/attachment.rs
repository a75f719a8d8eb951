//! An attachment is a producer or a consumer as its topic's owner sees it: commands go in, events come out.
//!
//! The owner never waits for a gateway. Each event answers a command or spends credit that a command granted, so the
//! gateway bounds its own queue of events.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum DetachReason {
    /// Attach again.
    #[error("the topic was unloaded or has a new owner")]
    Moved,
    #[error("the topic was deleted")]
    TopicDeleted,
    #[error("the subscription was deleted")]
    SubscriptionDeleted,
    #[error("the subscription was reset")]
    SubscriptionReset,
    #[error("another producer has taken the topic for itself")]
    Fenced,
    /// If a later message were stored, the failed one would be taken for a duplicate when it is sent again.
    #[error("a send has failed; connect again, and send from the first message that has no receipt")]
    SendFailed,
}

/// Tells apart the attachments that share one queue of events.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AttachmentTag {
    pub lane: u32,
    /// Rises at each attempt to attach, so that late events of an earlier one can be dropped.
    pub generation: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Signal<E> {
    Event(E),
    /// The last signal of an attachment.
    Detached(DetachReason),
}

type Tagged<E> = (AttachmentTag, Signal<E>);

/// The gateway's end of a queue of events.
pub struct Events<E> {
    sender: mpsc::Sender<Tagged<E>>,
    receiver: mpsc::Receiver<Tagged<E>>,
}

impl<E> Events<E> {
    /// Memory is taken as events queue, not for the capacity.
    pub fn with_capacity(capacity: usize) -> Self {
        let (sender, receiver) = mpsc::channel(capacity);
        Self { sender, receiver }
    }

    /// `None` if the queue is full.
    pub fn sink(&self, tag: AttachmentTag) -> Option<EventSink<E>> {
        let last_word = self.sender.clone().try_reserve_owned().ok()?;
        Some(EventSink { tag, sender: self.sender.clone(), last_word: Some(last_word) })
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Tagged<E> {
        match self.receiver.recv().await {
            Some(signal) => signal,
            None => unreachable!("the queue holds a sender of its own"),
        }
    }

    pub fn try_next(&mut self) -> Option<Tagged<E>> {
        self.receiver.try_recv().ok()
    }
}

/// The owner's end. However it goes away, the gateway hears of it: room for that is kept in the queue.
pub struct EventSink<E> {
    tag: AttachmentTag,
    sender: mpsc::Sender<Tagged<E>>,
    last_word: Option<mpsc::OwnedPermit<Tagged<E>>>,
}

impl<E> EventSink<E> {
    /// If the gateway has no room, the attachment ends, and the gateway attaches again. It never sees a gap.
    pub fn send(&mut self, event: E) {
        if self.last_word.is_some() && self.sender.try_send((self.tag, Signal::Event(event))).is_err() {
            self.close(DetachReason::Moved);
        }
    }

    pub fn is_closed(&self) -> bool {
        self.last_word.is_none()
    }

    pub fn close(&mut self, reason: DetachReason) {
        if let Some(permit) = self.last_word.take() {
            permit.send((self.tag, Signal::Detached(reason)));
        }
    }
}

impl<E> Drop for EventSink<E> {
    fn drop(&mut self) {
        self.close(DetachReason::Moved);
    }
}

/// The owner never saw the command, and a [`Signal::Detached`] follows.
#[derive(Debug)]
pub struct Undelivered;

/// Dropping it detaches, soon, as a lost connection does: the owner expects the session back.
#[async_trait]
pub trait CommandSink<C>: Send + Sync {
    /// Commands are handled in the order sent.
    async fn send(&self, command: C) -> Result<(), Undelivered>;

    /// Ends the session, ahead of any attachment that is asked for after this returns.
    async fn detach(self: Box<Self>);
}

pub type Attachment<C> = Box<dyn CommandSink<C>>;
