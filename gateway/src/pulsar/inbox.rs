//! The bytes that have arrived on a connection. It grows only with them, never with what a frame claims.

use std::io;

use bytes::BytesMut;
use geminga_protocol::{Frame, FrameError};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::client::Client;
use crate::tenants::Arrival;

const QUIET_READ_BYTES: usize = 4 << 10;
const BUSY_READ_BYTES: usize = 512 << 10;

/// With its memory, if it is large.
type Arrived = (Frame, Option<Box<Arrival>>);

#[derive(Default)]
pub(super) struct Inbox {
    bytes: BytesMut,
    last_read: usize,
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
        let wanted =
            (4 * self.last_read).min(client.map_or(0, Client::buffer_bytes)).clamp(QUIET_READ_BYTES, BUSY_READ_BYTES);
        if self.bytes.capacity() - self.bytes.len() < wanted / 2 {
            self.bytes.reserve(wanted.max(self.bytes.len()));
        }
        self.last_read = stream.read_buf(&mut self.bytes).await?;
        Ok(self.last_read > 0)
    }

    pub(super) fn waits_for_memory(&self) -> bool {
        self.arrival.as_ref().is_some_and(|arrival| arrival.is_waiting())
    }

    pub(super) fn take(&mut self, size_max: usize) -> Result<Option<Arrived>, FrameError> {
        let Some(frame) = Frame::take(&mut self.bytes, size_max)? else { return Ok(None) };
        if frame.size > BUSY_READ_BYTES {
            self.bytes = BytesMut::from(&self.bytes[..]);
        }
        Ok(Some((frame, self.arrival.take())))
    }
}
