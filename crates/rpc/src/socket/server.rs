//! The server's end: offers an owner or a storage node to those who prove the cluster secret.

use std::{collections::BTreeMap, convert::Infallible, io, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use geminga_protocol::{MemberId, NodeId};
use tokio::{
    io::AsyncRead,
    net::TcpListener,
    sync::{Semaphore, mpsc},
    task::JoinSet,
    time::{Instant, MissedTickBehavior},
};

use super::{
    Credentials, Stream,
    frames::{
        Answer, CALLS_MAX, COMMAND_CREDIT, Call, Command, Down, FrameReader, QUEUED_FRAMES_MAX, Side, Up, write_frames,
    },
};
use crate::{
    Attached, AttachmentTag, DetachReason, EventSink, Events, OwnerError, OwnerService, Signal, StorageError,
    StorageService, TopicReply,
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const HANDSHAKES_MAX: usize = 512;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(200);
/// A client that is silent through this many checks is taken for dead, and its attachments are freed.
const SILENT_CHECKS_MAX: u32 = 3;
const CHECK_INTERVAL: Duration = Duration::from_secs(4);
/// Far more than a gateway's credit lets an owner send.
const EVENTS_MAX: usize = 1 << 18;
/// While calls carry more than this, the connection is not read.
const CALL_BYTES_MAX: usize = 16 << 20;

#[derive(Clone)]
pub enum Service {
    Owner(MemberId, Arc<dyn OwnerService>),
    Storage(NodeId, Arc<dyn StorageService>),
}

/// Dropping it closes the port and every connection.
pub async fn serve(listener: TcpListener, service: Service, credentials: Arc<Credentials>) -> Infallible {
    let (mut connections, handshakes) = (JoinSet::new(), Arc::new(Semaphore::new(HANDSHAKES_MAX)));
    loop {
        while connections.try_join_next().is_some() {}
        let turn = handshakes.clone().acquire_owned().await;
        match listener.accept().await.and_then(|(stream, peer)| stream.set_nodelay(true).map(|()| (stream, peer))) {
            Ok((stream, peer)) => {
                let (service, credentials) = (service.clone(), credentials.clone());
                connections.spawn(async move {
                    let Err(error) = serve_connection(Box::new(stream), &service, &credentials, turn).await;
                    match error.kind() {
                        io::ErrorKind::PermissionDenied => tracing::warn!(%peer, %error, "a connection was refused"),
                        _ => tracing::debug!(%peer, %error, "a connection ended"),
                    }
                });
            }
            Err(error) => {
                tracing::warn!(%error, "a connection could not be accepted");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

/// `turn` is dropped when the handshake is over.
pub async fn serve_connection(
    stream: Box<dyn Stream>,
    service: &Service,
    credentials: &Credentials,
    turn: impl Sized,
) -> io::Result<Infallible> {
    let (Service::Owner(MemberId(id), _) | Service::Storage(NodeId(id), _)) = service;
    let accepted = tokio::time::timeout(HANDSHAKE_TIMEOUT, credentials.accept(stream, *id)).await?;
    drop(turn);
    let (reader, writer) = tokio::io::split(accepted.map_err(|error| match error {
        super::handshake::HandshakeError::Io(error) => error,
        refusal => io::Error::new(io::ErrorKind::PermissionDenied, refusal),
    })?);
    let (outgoing, queued) = mpsc::channel(QUEUED_FRAMES_MAX);
    let session =
        Session { service, outgoing, attachments: BTreeMap::new(), work: FuturesUnordered::new(), call_bytes: 0 };
    tokio::select! {
        biased;
        result = session.run(FrameReader::new(reader)) => result,
        result = write_frames(writer, queued) => Err(result.err().unwrap_or(io::ErrorKind::BrokenPipe.into())),
    }
}

enum Input {
    Command(Command),
    Detach { ends_session: bool },
}

struct Session<'a> {
    service: &'a Service,
    outgoing: mpsc::Sender<Down>,
    attachments: BTreeMap<u64, mpsc::Sender<Input>>,
    /// Calls and attachments. Each ends with its id and the bytes that it carried.
    work: FuturesUnordered<BoxFuture<'a, (u64, usize)>>,
    call_bytes: usize,
}

impl Session<'_> {
    async fn run(mut self, mut reader: FrameReader<impl AsyncRead + Unpin>) -> io::Result<Infallible> {
        let mut checks = tokio::time::interval_at(Instant::now() + CHECK_INTERVAL, CHECK_INTERVAL);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut silent_checks, mut buffered) = (0, 0);
        loop {
            let has_room = self.call_bytes < CALL_BYTES_MAX && self.work.len() - self.attachments.len() < 2 * CALLS_MAX;
            tokio::select! {
                biased;
                _ = checks.tick() => {
                    let is_silent = std::mem::replace(&mut buffered, reader.buffered_bytes()) == buffered;
                    silent_checks = if is_silent { silent_checks + 1 } else { 0 };
                    if silent_checks > SILENT_CHECKS_MAX {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                }
                Some((id, bytes)) = self.work.next() => {
                    self.attachments.remove(&id);
                    self.call_bytes -= bytes;
                    silent_checks = if has_room { silent_checks } else { 0 };
                }
                frame = reader.next(), if has_room => {
                    silent_checks = 0;
                    self.handle(frame?)?;
                }
            }
        }
    }

    fn handle(&mut self, frame: Up) -> io::Result<()> {
        let (id, input) = match frame {
            Up::Command(id, command) => (id, Input::Command(command)),
            Up::Detach { id, ends_session } => (id, Input::Detach { ends_session }),
            // A full queue needs no pong behind it.
            Up::Ping => return self.outgoing.try_send(Down::Pong).or(Ok(())),
            Up::Call(id, call) => return self.start(id, call),
        };
        match self.attachments.get(&id).map(|inputs| inputs.try_send(input)) {
            Some(Err(mpsc::error::TrySendError::Full(_))) => Err(io::Error::other("the client overran its credit")),
            _ => Ok(()),
        }
    }

    fn start(&mut self, id: u64, call: Call) -> io::Result<()> {
        let bytes = if let Call::Append(block, _) = &call { block.bytes().len() } else { 0 };
        let outgoing = self.outgoing.clone();
        let mut relay = |outgoing| {
            // Beside its commands, a client may ask to detach and then give up on that.
            let (sender, inputs) = mpsc::channel(COMMAND_CREDIT + 2);
            self.attachments.insert(id, sender).is_none().then_some(Relay { id, inputs, outgoing })
        };
        let reused = || io::Error::other("the client used an id twice");
        let work = match (self.service, call) {
            (Service::Owner(_, owner), Call::AttachProducer(topic, session, spec)) => relay(outgoing)
                .ok_or_else(reused)?
                .run(move |events| async move { owner.attach_producer(&topic, session, spec, events).await })
                .boxed(),
            (Service::Owner(_, owner), Call::AttachConsumer(topic, session, spec, held)) => relay(outgoing)
                .ok_or_else(reused)?
                .run(move |events| async move { owner.attach_consumer(&topic, session, *spec, held, events).await })
                .boxed(),
            (service, call) => {
                async move { outgoing.send(Down::Answer(id, answer(service, call).await)).await.ok() }.boxed()
            }
        };
        self.call_bytes += bytes;
        self.work.push(work.map(move |_| (id, bytes)).boxed());
        Ok(())
    }
}

async fn answer(service: &Service, call: Call) -> Answer {
    match service {
        Service::Owner(_, owner) => match call {
            Call::Request(topic, request) => owner.request(&topic, request).await,
            Call::OpenBytes => owner.open_bytes().await.map(TopicReply::OpenBytes),
            Call::Release => owner.release().await.map(|()| TopicReply::Done),
            _ => Err(OwnerError::Unavailable("this is a topic owner".into())),
        }
        .map_or_else(Answer::OwnerError, Answer::Reply),
        Service::Storage(_, node) => match call {
            Call::Append(block, kind) => node.append(block, kind).await.map(|()| Answer::Done),
            Call::Read(request) => node.read(request).await.map(Answer::Read),
            Call::Fence(ledger) => node.fence(ledger).await.map(Answer::LastBlock),
            Call::IsFenced(ledger) => node.is_fenced(ledger).await.map(Answer::IsFenced),
            Call::Trim(ledger, entry) => node.trim(ledger, entry).await.map(|()| Answer::Done),
            Call::Delete(ledger) => node.delete(ledger).await.map(|()| Answer::Done),
            Call::Survey { ledger, from_entry, verify } => {
                node.survey(ledger, from_entry, verify).await.map(Answer::Survey)
            }
            Call::Status => node.status().await.map(Answer::Status),
            _ => Err(StorageError::Unavailable("this is a storage node".into())),
        }
        .unwrap_or_else(Answer::StorageError),
    }
}

/// Carries one attachment's commands and events. Whatever it waits for holds up no other.
struct Relay {
    id: u64,
    inputs: mpsc::Receiver<Input>,
    outgoing: mpsc::Sender<Down>,
}

impl Relay {
    async fn run<C: Side, F>(mut self, attach: impl FnOnce(EventSink<C::Event>) -> F) -> Option<()>
    where
        F: Future<Output = Result<Attached<C>, OwnerError>>,
    {
        let (id, mut events) = (self.id, Events::with_capacity(EVENTS_MAX));
        let attached = tokio::select! {
            biased;
            attached = attach(events.sink(AttachmentTag { lane: 0, generation: 0 })?) => attached,
            _ = self.inputs.recv() => Err(OwnerError::Moved),
        };
        let Attached { commands, greeting } = match attached {
            Ok(attached) => attached,
            Err(error) => return self.outgoing.send(Down::Answer(id, Answer::OwnerError(error))).await.ok(),
        };
        self.outgoing.send(Down::Answer(id, Answer::Attached(greeting))).await.ok()?;
        let mut passed_on = 0;
        let reason = loop {
            tokio::select! {
                biased;
                (_, signal) = events.next() => match signal {
                    Signal::Event(event) => {
                        self.outgoing.send(Down::Signal(id, Signal::Event(C::wrap_event(event)))).await.ok()?;
                    }
                    Signal::Detached(reason) => break reason,
                },
                input = self.inputs.recv() => match input? {
                    Input::Command(command) => {
                        // If the owner does not take it, its last word follows.
                        commands.send(C::unwrap(command)?).await.ok();
                        passed_on += 1;
                        if passed_on == COMMAND_CREDIT / 4 {
                            self.outgoing.send(Down::Credit(id, std::mem::take(&mut passed_on))).await.ok()?;
                        }
                    }
                    Input::Detach { ends_session } => {
                        if ends_session {
                            commands.detach().await;
                        }
                        break DetachReason::Moved;
                    }
                },
            }
        };
        self.outgoing.send(Down::Signal(id, Signal::Detached(reason))).await.ok()
    }
}
