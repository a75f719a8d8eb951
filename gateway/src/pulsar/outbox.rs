//! What waits to be written to a connection. Its tasks append frames, and whatever has gathered goes in one write.

use std::io::{self, IoSlice};

use bytes::Bytes;
use geminga_protocol::{Frame, proto::envelope::Command};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::Notify,
};

/// With this much waiting, consumers deliver no more.
const BYTES_MAX: usize = 256 << 10;
/// With this much of anything but deliveries, the connection is not read.
const ANSWER_BYTES_MAX: usize = 1 << 20;
const KEPT_BYTES: usize = 4 << 10;
/// A smaller entry is cheaper to copy than to write from where it is.
const LARGE_ENTRY_BYTES: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Outbox {
    state: Mutex<State>,
    filled: Notify,
    emptied: Notify,
    /// Consumers queue here for room, so that a write wakes one of them and not thousands.
    next_to_deliver: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    frames: Frames,
    /// The next write is mostly as large as the last, and growing into that size would copy it.
    last_bytes: usize,
    answer_bytes: usize,
    is_closed: bool,
}

#[derive(Default)]
struct Frames {
    copied: Vec<u8>,
    /// Each with its place in what is copied.
    large_entries: Vec<(usize, Bytes)>,
    large_bytes: usize,
}

impl Frames {
    fn len(&self) -> usize {
        self.copied.len() + self.large_bytes
    }

    fn push(&mut self, command: Command, entry: &Bytes) {
        if entry.len() < LARGE_ENTRY_BYTES {
            return Frame::write(&mut self.copied, command, entry);
        }
        Frame::write_head(&mut self.copied, command, entry.len());
        self.large_entries.push((self.copied.len(), entry.clone()));
        self.large_bytes += entry.len();
    }

    async fn write_to(&self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        if self.large_entries.is_empty() {
            return stream.write_all(&self.copied).await;
        }
        let (mut slices, mut start) = (Vec::with_capacity(2 * self.large_entries.len() + 1), 0);
        for (place, entry) in &self.large_entries {
            slices.extend([IoSlice::new(&self.copied[start..*place]), IoSlice::new(entry)]);
            start = *place;
        }
        slices.push(IoSlice::new(&self.copied[start..]));
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            match stream.write_vectored(rest).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut rest, written),
            }
        }
        Ok(())
    }

    fn clear(&mut self) {
        if self.copied.capacity() > KEPT_BYTES {
            self.copied = Vec::new();
        }
        self.copied.clear();
        self.large_entries.clear();
        self.large_bytes = 0;
    }
}

impl Outbox {
    pub(super) fn answer(&self, command: Command) {
        self.push(command, &Bytes::new());
    }

    pub(super) fn push(&self, command: Command, entry: &Bytes) {
        let mut state = self.state.lock();
        if state.is_closed {
            return;
        }
        let before = state.frames.len();
        if before == 0 {
            let bytes = state.last_bytes.min(BYTES_MAX);
            state.frames.copied.reserve(bytes);
            self.filled.notify_one();
        }
        state.frames.push(command, entry);
        if entry.is_empty() {
            state.answer_bytes += state.frames.len() - before;
        }
    }

    pub(super) fn takes_deliveries(&self, buffer_bytes: usize) -> bool {
        let state = self.state.lock();
        state.frames.len() < BYTES_MAX.min(buffer_bytes) && !state.is_closed
    }

    pub(super) fn takes_answers(&self, buffer_bytes: usize) -> bool {
        self.state.lock().answer_bytes < ANSWER_BYTES_MAX.min(2 * buffer_bytes)
    }

    /// Waits until one of the two above holds.
    pub(super) async fn until(&self, has_room: impl Fn(&Self) -> bool) {
        loop {
            let emptied = self.emptied.notified();
            if has_room(self) {
                return;
            }
            emptied.await;
        }
    }

    pub(super) async fn until_turn_to_deliver(&self, buffer_bytes: usize) {
        let _turn = self.next_to_deliver.lock().await;
        self.until(|it| it.takes_deliveries(buffer_bytes)).await;
    }

    /// What it holds is still written, and nothing after.
    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.filled.notify_one();
    }

    pub(super) async fn write_to(&self, mut stream: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut writing = Frames::default();
        loop {
            let is_closed = {
                let mut state = self.state.lock();
                std::mem::swap(&mut state.frames, &mut writing);
                state.answer_bytes = 0;
                if writing.len() > 0 {
                    state.last_bytes = writing.copied.len();
                }
                state.is_closed
            };
            self.emptied.notify_waiters();
            writing.write_to(&mut stream).await?;
            if is_closed {
                return stream.shutdown().await;
            }
            if writing.len() == 0 {
                stream.flush().await?;
                self.filled.notified().await;
            }
            writing.clear();
        }
    }
}
