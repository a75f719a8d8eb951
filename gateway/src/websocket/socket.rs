//! A client's WebSocket: reads and writes without blocking its task, pings, and ends for a stated reason.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use futures_util::{FutureExt, SinkExt, StreamExt};
use geminga_routing::RoutingError;
use geminga_sharing::Loan;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::{
    io::AsyncWriteExt,
    time::{Instant, Sleep},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error, Message,
        error::{CapacityError, ProtocolError},
        protocol::{CloseFrame, Role, WebSocketConfig, frame::coding::CloseCode},
    },
};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::{credentials::Credentials, frames::Incoming, outbox::Outbox, parameters::Framing, wire::Wire};
use crate::{
    json::{Code, Refusal},
    tenants::Tenant,
};

const PING_INTERVAL: Duration = Duration::from_secs(20);
/// Some clients answer a ping only when they next ask for a message, so this is long.
const SILENCE_MAX: Duration = Duration::from_mins(5);
const CLOSING_TIME_MAX: Duration = Duration::from_secs(2);
/// How long a socket that is closing waits for its owners, and how long if it has lost its right to stay.
const DRAIN_TIME_MAX: Duration = Duration::from_secs(5);
const DISMISSAL_TIME_MAX: Duration = Duration::from_millis(500);
const CLOSE_REASON_BYTES_MAX: usize = 123;
/// With this much unwritten, nothing more is read or delivered.
const UNFLUSHED_BYTES_MAX: usize = 256 << 10;
/// A socket that moves this much within the period gets large buffers, until a period in which it does not.
const BUSY_BYTES: u64 = 256 << 10;
const BUSY_PERIOD: Duration = Duration::from_secs(1);
const QUIET_BUFFER_BYTES: usize = 4 << 10;
const QUIET_READ_BYTES: usize = 2 << 10;
const BUSY_WRITE_BUFFER_BYTES: usize = 128 << 10;
/// Even a busy socket gives back the memory of a larger frame as soon as that has passed.
const LARGE_FRAME_BYTES: usize = 512 << 10;

type Stream = WebSocketStream<Wire<TokioIo<Upgraded>>>;

#[derive(Clone, Copy)]
pub(super) struct SocketLimits {
    pub(super) frame_bytes_max: usize,
    pub(super) busy_read_bytes: usize,
}

pub(super) enum Ending {
    /// The client has closed.
    Left,
    /// It has closed with an error, or is gone without a word.
    Died,
    Silent,
    Close(CloseCode, String),
}

impl Ending {
    pub(super) fn drain_time(&self) -> Duration {
        if let Self::Close(CloseCode::Policy, _) = self { DISMISSAL_TIME_MAX } else { DRAIN_TIME_MAX }
    }

    pub(super) fn is_death(&self) -> bool {
        matches!(self, Self::Died | Self::Silent)
    }
}

pub(super) struct Socket {
    /// Absent only while it is being built anew.
    stream: Option<Stream>,
    pub(super) outbox: Outbox,
    limits: SocketLimits,
    framing: Framing,
    has_unflushed_ping: bool,
    is_busy: bool,
    wants_rebuild: bool,
    /// The wire's counts of bytes read and written, at the last tick.
    counts: (u64, u64),
    tick: Pin<Box<Sleep>>,
    next_ping: Instant,
    last_heard: Instant,
    pub(super) credentials: Credentials,
    /// Its part of the tenant's memory, and what that last came to for each direction.
    part: Loan,
    buffer_bytes: usize,
    stopping: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl Socket {
    pub(super) fn new(
        stream: TokioIo<Upgraded>,
        limits: SocketLimits,
        framing: Framing,
        credentials: Credentials,
        tenant: Arc<Tenant>,
        stopping: CancellationToken,
    ) -> Self {
        let now = Instant::now();
        let mut socket = Self {
            stream: None,
            outbox: Outbox::new(framing),
            framing,
            limits,
            has_unflushed_ping: false,
            is_busy: false,
            wants_rebuild: false,
            counts: (0, 0),
            tick: Box::pin(tokio::time::sleep_until(now)),
            next_ping: now + PING_INTERVAL,
            last_heard: now,
            credentials,
            part: tenant.sockets.lend(1),
            buffer_bytes: QUIET_BUFFER_BYTES,
            stopping: Box::pin(stopping.cancelled_owned()),
        };
        socket.build(Wire::new(stream, tenant));
        socket
    }

    fn build(&mut self, wire: Wire<TokioIo<Upgraded>>) {
        let config = WebSocketConfig::default()
            .read_buffer_size(if self.is_busy {
                self.limits.busy_read_bytes.min(self.buffer_bytes)
            } else {
                QUIET_READ_BYTES
            })
            .write_buffer_size(BUSY_WRITE_BUFFER_BYTES)
            .max_frame_size(Some(self.limits.frame_bytes_max))
            .max_message_size(Some(self.limits.frame_bytes_max));
        self.stream = WebSocketStream::from_raw_socket(wire, Role::Server, Some(config)).now_or_never();
        self.outbox.shrink();
        self.wants_rebuild = false;
    }

    fn stream(&mut self) -> Result<&mut Stream, Ending> {
        self.stream.as_mut().ok_or(Ending::Left)
    }

    pub(super) fn has_room(&self) -> bool {
        self.outbox.unflushed_bytes < self.buffer_bytes
    }

    /// Writes what is in the outbox, and reads if `wants_frames`. `None` means that there is room again. Cancel safe.
    pub(super) async fn next(&mut self, wants_frames: bool) -> Result<Option<Incoming>, Ending> {
        std::future::poll_fn(|context| {
            if self.stopping.poll_unpin(context).is_ready() {
                return Poll::Ready(Err(Ending::Close(CloseCode::Away, "the broker is stopping".into())));
            }
            let had_room = self.has_room();
            self.buffer_bytes = (self.part.stake().bytes_for_each() / 4).clamp(QUIET_BUFFER_BYTES, UNFLUSHED_BYTES_MAX);
            if let Poll::Ready(reason) = self.credentials.poll_lapse(context, &mut self.outbox) {
                return Poll::Ready(Err(Ending::Close(CloseCode::Policy, reason)));
            }
            while self.tick.poll_unpin(context).is_ready() {
                self.handle_tick(wants_frames)?;
            }
            if (self.poll_flush(context)?.is_ready() || self.has_room()) && !had_room {
                return Poll::Ready(Ok(None));
            }
            if wants_frames && had_room { self.poll_frame(context).map_ok(Some) } else { Poll::Pending }
        })
        .await
    }

    /// A frame that has already arrived.
    pub(super) fn try_next(&mut self) -> Result<Option<Incoming>, Ending> {
        match self.has_room().then(|| self.poll_frame(&mut Context::from_waker(Waker::noop()))) {
            Some(Poll::Ready(frame)) => frame.map(Some),
            Some(Poll::Pending) | None => Ok(None),
        }
    }

    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<Result<Incoming, Ending>> {
        while self.has_room() {
            let Poll::Ready(message) = self.stream()?.poll_next_unpin(context) else {
                if self.fit_buffers()? { continue } else { return Poll::Pending }
            };
            let message = message.ok_or(Ending::Died)?.map_err(ending)?;
            self.note_buffered(message.len());
            let frame = match message {
                Message::Text(text) => Ok(Incoming { text, payload: None }),
                Message::Binary(bytes) if self.framing == Framing::Binary => Incoming::of_binary(bytes),
                Message::Binary(_) => Err(Code::BadJson.because("frames must be text, unless framing=binary")),
                Message::Close(Some(CloseFrame { code: CloseCode::Error, .. })) => {
                    return Poll::Ready(Err(Ending::Died));
                }
                Message::Close(_) => return Poll::Ready(Err(Ending::Left)),
                Message::Ping(_) | Message::Pong(_) | Message::Frame(_) => continue,
            };
            match frame {
                Ok(frame) => return Poll::Ready(Ok(frame)),
                Err(Refusal { code, reason }) => self.outbox.push_error("error", code, &reason, None),
            }
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn note_buffered(&mut self, bytes: usize) {
        self.wants_rebuild |= bytes > if self.is_busy { LARGE_FRAME_BYTES } else { QUIET_BUFFER_BYTES };
    }

    /// Builds tungstenite anew if its buffers no longer suit the traffic, and it is empty. Answers whether it did.
    fn fit_buffers(&mut self) -> Result<bool, Ending> {
        if !self.is_busy && self.bytes_since_tick()? >= BUSY_BYTES {
            (self.is_busy, self.wants_rebuild) = (true, true);
            let sooner = self.tick.deadline().min(Instant::now() + BUSY_PERIOD);
            self.tick.as_mut().reset(sooner);
        }
        let is_due = self.wants_rebuild && self.outbox.unflushed_bytes == 0 && !self.has_unflushed_ping;
        let Some(stream) = self.stream.take_if(|stream| is_due && stream.get_ref().is_quiet()) else {
            return Ok(false);
        };
        self.build(stream.into_inner());
        Ok(true)
    }

    fn bytes_since_tick(&mut self) -> Result<u64, Ending> {
        let (read, written) = self.counts;
        let wire = self.stream()?.get_ref();
        Ok(wire.bytes_read - read + wire.bytes_written - written)
    }

    fn handle_tick(&mut self, is_listening: bool) -> Result<(), Ending> {
        let now = Instant::now();
        let is_busy = self.bytes_since_tick()? >= BUSY_BYTES;
        self.wants_rebuild |= std::mem::replace(&mut self.is_busy, is_busy) != is_busy;
        let wire = self.stream()?.get_ref();
        let counts = (wire.bytes_read, wire.bytes_written);
        // While we hold the client back, or it is taking in a long write, its silence says nothing.
        if counts.0 > self.counts.0 || !is_listening || !self.has_room() && counts.1 > self.counts.1 {
            self.last_heard = now;
        } else if now >= self.last_heard + SILENCE_MAX {
            return Err(Ending::Silent);
        }
        self.counts = counts;
        if now >= self.next_ping {
            self.next_ping = now + PING_INTERVAL;
            if !std::mem::replace(&mut self.has_unflushed_ping, true) {
                self.stream()?.start_send_unpin(Message::Ping("PING".into())).map_err(ending)?;
            }
        }
        let period = if is_busy { BUSY_PERIOD } else { PING_INTERVAL };
        self.tick.as_mut().reset(self.next_ping.min(now + period));
        Ok(())
    }

    fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Ending>> {
        if self.outbox.unflushed_bytes == 0 && !self.has_unflushed_ping {
            return Poll::Ready(Ok(()));
        }
        loop {
            ready!(self.stream()?.poll_ready_unpin(context)).map_err(ending)?;
            let Some(frame) = self.outbox.pop() else { break };
            self.stream()?.start_send_unpin(frame).map_err(ending)?;
        }
        ready!(self.stream()?.poll_flush_unpin(context)).map_err(ending)?;
        self.note_buffered(self.outbox.unflushed_bytes);
        (self.outbox.unflushed_bytes, self.has_unflushed_ping) = (0, false);
        Poll::Ready(Ok(()))
    }

    /// Writes what is left, and says why the socket ends.
    pub(super) async fn close(mut self, ending: Ending) {
        let patience = ending.drain_time().min(CLOSING_TIME_MAX);
        let last_word = match ending {
            Ending::Left | Ending::Died => None,
            Ending::Silent => Some((CloseCode::Away, "the client has answered no ping for 5 minutes".into())),
            Ending::Close(code, reason) => Some((code, reason)),
        };
        let close = async {
            if let Some((code, reason)) = last_word {
                std::future::poll_fn(|context| self.poll_flush(context)).await.ok()?;
                let reason = reason[..reason.floor_char_boundary(CLOSE_REASON_BYTES_MAX)].into();
                self.stream().ok()?.feed(Message::Close(Some(CloseFrame { code, reason }))).await.ok()?;
            }
            let mut stream = self.stream.take()?;
            stream.flush().await.ok()?;
            // Closing with bytes unread would reset the connection, and the client could lose our last frames.
            let mut wire = stream.into_inner();
            wire.shutdown().await.ok()?;
            tokio::io::copy(&mut wire, &mut tokio::io::sink()).await.ok()
        };
        // A client that is gone or does not listen cannot be told anything more.
        tokio::time::timeout(patience, close).await.ok();
    }
}

fn ending(error: Error) -> Ending {
    match error {
        Error::Capacity(CapacityError::MessageTooLong { size, max_size }) => {
            Ending::Close(CloseCode::Size, format!("the frame is too large: {size} bytes, and the limit is {max_size}"))
        }
        Error::Utf8(_) => Ending::Close(CloseCode::Invalid, "a text frame is not UTF-8".into()),
        Error::Protocol(ProtocolError::ResetWithoutClosingHandshake) => Ending::Died,
        Error::Protocol(error) => Ending::Close(CloseCode::Protocol, error.to_string()),
        error => {
            tracing::debug!(%error, "a socket failed");
            Ending::Died
        }
    }
}

impl From<RoutingError> for Ending {
    fn from(error: RoutingError) -> Self {
        let is_deletion = matches!(error, RoutingError::Ended(_));
        Self::Close(if is_deletion { CloseCode::Away } else { CloseCode::Error }, error.to_string())
    }
}
