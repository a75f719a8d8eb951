//! What waits to be written to a connection. Its tasks append frames, and whatever has gathered goes in one write.

use std::io;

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

#[derive(Default)]
pub(super) struct Outbox {
    state: Mutex<State>,
    filled: Notify,
    emptied: Notify,
}

#[derive(Default)]
struct State {
    frames: Vec<u8>,
    answer_bytes: usize,
    is_closed: bool,
}

impl Outbox {
    pub(super) fn answer(&self, command: Command) {
        self.push(command, &[]);
    }

    pub(super) fn push(&self, command: Command, entry: &[u8]) {
        let mut state = self.state.lock();
        if state.is_closed {
            return;
        }
        let before = state.frames.len();
        Frame::write(&mut state.frames, command, entry);
        if entry.is_empty() {
            state.answer_bytes += state.frames.len() - before;
        }
        if before == 0 {
            self.filled.notify_one();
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

    /// What it holds is still written, and nothing after.
    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.filled.notify_one();
    }

    pub(super) async fn write_to(&self, mut stream: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut writing = Vec::new();
        loop {
            let is_closed = {
                let mut state = self.state.lock();
                std::mem::swap(&mut state.frames, &mut writing);
                state.answer_bytes = 0;
                state.is_closed
            };
            self.emptied.notify_waiters();
            stream.write_all(&writing).await?;
            if is_closed {
                return stream.shutdown().await;
            }
            if writing.is_empty() {
                stream.flush().await?;
                writing.shrink_to(KEPT_BYTES);
                self.filled.notified().await;
            }
            writing.clear();
            writing.shrink_to(2 * BYTES_MAX);
        }
    }
}
