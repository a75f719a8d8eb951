//! A connection's producers, or its consumers: the tasks behind the ids that the client has chosen.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use geminga_protocol::proto::{Addressed, envelope::Command};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio_util::sync::CancellationToken;

use super::{
    UNASKED,
    client::{Client, success},
    refusal::Refusal,
};

/// The memory for a connection's commands that their tasks have not got to. When it is used up, nothing is read.
pub(super) const QUEUED_BYTES_MAX: usize = 4 << 20;
pub(super) const COMMAND_BYTES_MIN: usize = 256;
/// How long an endpoint that is closing waits for its owner.
pub(super) const DRAIN_TIME_MAX: Duration = Duration::from_secs(5);
/// The same, for one that has lost its right to stay.
pub(super) const DISMISSAL_TIME_MAX: Duration = Duration::from_millis(200);
const ENDPOINTS_MAX: usize = 20_000;

/// A command's share of that memory.
pub(super) type Charge = OwnedSemaphorePermit;

pub(super) enum Input<T> {
    Own(T),
    /// The client has asked again for what is open, or being opened. It and the next hold the request's id.
    Open(u64),
    Close(u64),
}

/// An input that no task takes. It is answered here if it needs an answer.
pub(super) trait Orphan {
    fn answer(self, _: &Client)
    where
        Self: Sized,
    {
    }
}

pub(super) struct Mailbox<T> {
    /// It ends with the connection, once it has given up all that was read.
    pub(super) inputs: mpsc::Receiver<(Input<T>, Charge)>,
    /// The client no longer wants the endpoint, so opening it can be given up.
    pub(super) unwanted: CancellationToken,
    /// Ends a while after that. An endpoint that waits for an owner takes no inputs, and would not see its client go.
    pub(super) abandoned: BoxFuture<'static, ()>,
}

impl<T: Orphan> Mailbox<T> {
    /// Frees the id, and only then sends `last_word`, upon which the client may use the id again.
    pub(super) async fn end(mut self, client: &Client, last_word: impl IntoIterator<Item = Command>, refusal: Refusal) {
        self.inputs.close();
        last_word.into_iter().for_each(|command| client.outbox.answer(command));
        while let Some((input, _)) = self.inputs.recv().await {
            match input {
                Input::Own(own) => own.answer(client),
                Input::Open(request_id) => client.outbox.answer(refusal.clone().answer(request_id)),
                Input::Close(request_id) => client.outbox.answer(success(request_id)),
            }
        }
    }
}

/// What tells a client that an endpoint of its is closed, so that it opens it again.
pub(super) fn closed(id: u64) -> Addressed {
    Addressed { id, request_id: UNASKED }
}

struct Handle<T> {
    inputs: mpsc::Sender<(Input<T>, Charge)>,
    _wanted: tokio_util::sync::DropGuard,
}

pub(super) struct Endpoints<T> {
    client: Arc<Client>,
    handles: HashMap<u64, Handle<T>>,
}

impl<T: Orphan> Endpoints<T> {
    pub(super) fn new(client: Arc<Client>) -> Self {
        Self { client, handles: HashMap::new() }
    }

    /// Gives the input back if no task has the id. Charges keep a mailbox from ever being full.
    fn offer(&self, id: u64, input: Input<T>, charge: Charge) -> Option<Input<T>> {
        let Some(handle) = self.handles.get(&id) else { return Some(input) };
        handle.inputs.try_send((input, charge)).err().map(|error| error.into_inner().0)
    }

    /// Answers with the mailbox for a new task, if one is needed.
    pub(super) fn open(&mut self, id: u64, request_id: u64, charge: Charge) -> Option<Mailbox<T>> {
        self.offer(id, Input::Open(request_id), charge)?;
        if self.handles.len() == self.handles.capacity() || self.handles.len() >= ENDPOINTS_MAX {
            self.handles.retain(|_, handle| !handle.inputs.is_closed());
        }
        if self.handles.len() >= ENDPOINTS_MAX {
            let reason = format!("a connection has at most {ENDPOINTS_MAX} producers, and as many consumers");
            self.client.outbox.answer(Refusal::not_allowed(reason).answer(request_id));
            return None;
        }
        let ((sender, inputs), unwanted) =
            (mpsc::channel(QUEUED_BYTES_MAX / COMMAND_BYTES_MIN), CancellationToken::new());
        self.handles.insert(id, Handle { inputs: sender, _wanted: unwanted.clone().drop_guard() });
        let abandoned = unwanted.clone().cancelled_owned().then(|()| tokio::time::sleep(DRAIN_TIME_MAX)).boxed();
        Some(Mailbox { inputs, unwanted, abandoned })
    }

    pub(super) fn pass(&self, id: u64, own: T, charge: Charge) {
        if let Some(Input::Own(own)) = self.offer(id, Input::Own(own), charge) {
            own.answer(&self.client);
        }
    }

    /// Closing what is not open succeeds: clients do that after a time-out.
    pub(super) fn close(&mut self, Addressed { id, request_id }: Addressed, charge: Charge) {
        if self.offer(id, Input::Close(request_id), charge).is_some() {
            self.client.outbox.answer(success(request_id));
        }
        self.handles.remove(&id);
    }
}
