//! The bytes that have arrived on a connection. It grows only with them, never with what a frame claims.

use std::io;

use bytes::{BufMut, BytesMut};
use geminga_protocol::{Frame, FrameError};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::client::Client;
use crate::arrival::Arrival;

const QUIET_READ_BYTES: usize = 4 << 10;
const LARGE_FRAME_BYTES: usize = 64 << 10;
const HEAD_BYTES: usize = 1 << 10;
const BUSY_READ_BYTES: usize = 512 << 10;

/// With its memory, if it is large.
type Arrived = (Frame, Option<Box<Arrival>>);

#[derive(Default)]
pub(super) struct Inbox {
    bytes: BytesMut,
    last_read: usize,
    /// Its size, if another has begun to arrive behind it.
    last_frame: usize,
    /// Of a large frame that is not whole yet.
    arrival: Option<Box<Arrival>>,
}

impl Inbox {
    /// Answers whether the client is still there. Cancel safe.
    pub(super) async fn fill(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
        client: Option<&Client>,
    ) -> io::Result<bool> {
        if let Some(client) = client.filter(|_| self.bytes.len() > Arrival::FREE_BYTES) {
            self.arrival
                .get_or_insert_with(|| Box::new(Arrival::new(client.lender().0.clone())))
                .room(self.bytes.len())
                .await;
        }
        let recent = self.last_read.max(self.last_frame);
        let wanted = (4 * recent).min(client.map_or(0, Client::buffer_bytes)).clamp(QUIET_READ_BYTES, BUSY_READ_BYTES);
        // A read ends just behind a large frame. Otherwise most of the next would be copied into the next buffer.
        let size = self.bytes.first_chunk().map(|size| size_of::<u32>() + u32::from_be_bytes(*size) as usize);
        let rest = size
            .filter(|size| *size >= LARGE_FRAME_BYTES)
            .map(|size| size.saturating_sub(self.bytes.len()) + HEAD_BYTES);
        let spare = self.bytes.capacity() - self.bytes.len();
        match rest.filter(|rest| *rest <= wanted) {
            Some(rest) => self.bytes.reserve(rest),
            None if spare < wanted / 2 => self.bytes.reserve(wanted.max(self.bytes.len())),
            None => {}
        }
        self.last_read = stream.read_buf(&mut (&mut self.bytes).limit(rest.unwrap_or(usize::MAX))).await?;
        Ok(self.last_read > 0)
    }

    pub(super) fn waits_for_memory(&self) -> bool {
        self.arrival.as_ref().is_some_and(|arrival| arrival.is_waiting())
    }

    pub(super) fn take(&mut self, size_max: usize) -> Result<Option<Arrived>, FrameError> {
        let Some(frame) = Frame::take(&mut self.bytes, size_max)? else { return Ok(None) };
        self.last_frame = if self.bytes.is_empty() { 0 } else { frame.size };
        if frame.size > BUSY_READ_BYTES {
            self.bytes = BytesMut::from(&self.bytes[..]);
        }
        Ok(Some((frame, self.arrival.take())))
    }
}
