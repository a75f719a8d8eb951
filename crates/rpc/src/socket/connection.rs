//! The client's end of one connection. When it ends, so does every call and attachment on it.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use geminga_protocol::TopicName;
use parking_lot::Mutex;
use tokio::{
    io::AsyncRead,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    time::{Instant, MissedTickBehavior},
};
use tokio_util::sync::CancellationToken;

use super::{
    Stream,
    frames::{Answer, CALLS_MAX, Call, Down, Event, FrameReader, QUEUED_FRAMES_MAX, Up, write_frames},
};
use crate::{ConsumerEvent, DetachReason, EventSink, ProducerEvent, Signal};

const PING_INTERVAL: Duration = Duration::from_millis(400);
/// Counted in pings and not in time, so that a pause of this process is not held against the peer.
const UNANSWERED_PINGS_MAX: u32 = 12;

pub(super) struct Connection {
    pub(super) outgoing: mpsc::Sender<Up>,
    pub(super) closed: CancellationToken,
    call_turns: Arc<Semaphore>,
    next_id: AtomicU64,
    state: Mutex<State>,
}

struct State {
    calls: BTreeMap<u64, (oneshot::Sender<Answer>, OwnedSemaphorePermit)>,
    attachments: BTreeMap<u64, Receiver>,
    last_heard: Instant,
}

pub(super) enum Sink {
    Producer(EventSink<ProducerEvent>),
    Consumer(EventSink<ConsumerEvent>),
}

/// Where an attachment's frames go.
pub(super) struct Receiver {
    pub(super) topic: TopicName,
    pub(super) sink: Sink,
    pub(super) credit: Arc<Semaphore>,
    pub(super) ended: CancellationToken,
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.credit.close();
        self.ended.cancel();
    }
}

impl Connection {
    pub(super) fn start(stream: Box<dyn Stream>, address: Arc<str>, closed: CancellationToken) -> Arc<Self> {
        let (outgoing, queued) = mpsc::channel(QUEUED_FRAMES_MAX);
        let state =
            Mutex::new(State { calls: BTreeMap::new(), attachments: BTreeMap::new(), last_heard: Instant::now() });
        let call_turns = Arc::new(Semaphore::new(CALLS_MAX));
        let connection = Arc::new(Self { outgoing, closed, call_turns, next_id: AtomicU64::new(0), state });
        let own = connection.clone();
        tokio::spawn(async move {
            let (reader, writer) = tokio::io::split(stream);
            let result = tokio::select! {
                biased;
                () = own.closed.cancelled() => Ok(()),
                result = write_frames(writer, queued) => result,
                result = own.read_frames(FrameReader::new(reader)) => result,
            };
            if let Err(error) = result {
                tracing::info!(%address, %error, "a connection ended");
            }
            let mut state = own.state.lock();
            own.closed.cancel();
            own.call_turns.close();
            state.calls.clear();
            state.attachments.clear();
        });
        connection
    }

    pub(super) fn silence(&self) -> Duration {
        self.state.lock().last_heard.elapsed()
    }

    pub(super) fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// `None` if the connection ended first, so that the outcome is unknown.
    pub(super) async fn call(&self, id: u64, call: Call, receiver: Option<Receiver>) -> Option<Answer> {
        let turn = self.call_turns.clone().acquire_owned().await.ok()?;
        let (place, (answer, answered)) = (self.outgoing.reserve().await.ok()?, oneshot::channel());
        {
            let mut state = self.state.lock();
            if self.closed.is_cancelled() {
                return None;
            }
            state.calls.insert(id, (answer, turn));
            state.attachments.extend(receiver.map(|receiver| (id, receiver)));
        }
        place.send(Up::Call(id, call));
        answered.await.ok()
    }

    /// Ends an attachment here at once, and on the server when it hears.
    pub(super) fn abandon(&self, id: u64) {
        if self.state.lock().attachments.remove(&id).is_none() {
            return;
        }
        if let Err(mpsc::error::TrySendError::Full(frame)) =
            self.outgoing.try_send(Up::Detach { id, ends_session: false })
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let outgoing = self.outgoing.clone();
            runtime.spawn(async move { outgoing.send(frame).await.ok() });
        }
    }

    pub(super) fn attachments_to(&self, is_affected: &dyn Fn(&TopicName) -> bool) -> Vec<u64> {
        self.state.lock().attachments.iter().filter(|(_, it)| is_affected(&it.topic)).map(|(id, _)| *id).collect()
    }

    async fn read_frames(&self, mut reader: FrameReader<impl AsyncRead + Unpin>) -> io::Result<()> {
        let mut ticks = tokio::time::interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut unanswered, mut buffered, mut has_called) = (0, 0, false);
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    if std::mem::replace(&mut buffered, reader.buffered_bytes()) != buffered {
                        (unanswered, self.state.lock().last_heard) = (0, Instant::now());
                    }
                    if unanswered == UNANSWERED_PINGS_MAX {
                        return Err(io::Error::other("the peer does not answer"));
                    }
                    // An answer shows each end that the other is there. A full queue needs no ping behind it.
                    if !std::mem::take(&mut has_called) {
                        self.outgoing.try_send(Up::Ping).ok();
                    }
                    unanswered += 1;
                }
                frame = reader.next() => {
                    let frame = frame?;
                    has_called |= matches!(frame, Down::Answer(..));
                    unanswered = 0;
                    if let Some(overrun) = self.handle(frame) {
                        self.abandon(overrun);
                    }
                }
            }
        }
    }

    /// Answers with an attachment that had no room for its event.
    fn handle(&self, frame: Down) -> Option<u64> {
        let mut state = self.state.lock();
        state.last_heard = Instant::now();
        match frame {
            // The caller may have stopped waiting.
            Down::Answer(id, answer) => _ = state.calls.remove(&id)?.0.send(answer),
            Down::Credit(id, commands) => state.attachments.get(&id)?.credit.add_permits(commands),
            Down::Signal(id, Signal::Detached(reason)) => state.attachments.remove(&id)?.sink.close(reason),
            Down::Signal(id, Signal::Event(event)) => {
                return (!state.attachments.get_mut(&id)?.sink.send(event)).then_some(id);
            }
            Down::Pong => {}
        }
        None
    }
}

impl Sink {
    /// Answers whether the attachment goes on.
    fn send(&mut self, event: Event) -> bool {
        match (self, event) {
            (Self::Producer(sink), Event::Produce(event)) => {
                sink.send(event);
                !sink.is_closed()
            }
            (Self::Consumer(sink), Event::Consume(event)) => {
                sink.send(event);
                !sink.is_closed()
            }
            _ => false,
        }
    }

    fn close(&mut self, reason: DetachReason) {
        match self {
            Self::Producer(sink) => sink.close(reason),
            Self::Consumer(sink) => sink.close(reason),
        }
    }
}
