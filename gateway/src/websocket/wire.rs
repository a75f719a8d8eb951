//! Watches the bytes under a WebSocket, to know how many of them tungstenite holds.
//!
//! tungstenite's buffers only grow. The way to free them is to build it anew, which is safe only between messages.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::{arrival::Arrival, tenants::Tenant};

const FINAL: u8 = 0x80;
const CONTROL: u8 = 0x08;
const MASKED: u8 = 0x80;

/// Follows frame headers, and skips the payloads.
#[derive(Default)]
struct FramePosition {
    header: [u8; 14],
    header_bytes: usize,
    payload_left: u64,
    is_in_message: bool,
    /// What has come of the last message, and how many have begun.
    message_bytes: usize,
    messages: u64,
}

impl FramePosition {
    fn advance(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = self.payload_left.min(bytes.len() as u64);
            self.payload_left -= skipped;
            self.message_bytes += skipped as usize;
            let Some((next, rest)) = bytes[skipped as usize..].split_first() else { return };
            self.header[self.header_bytes] = *next;
            self.header_bytes += 1;
            bytes = rest;
            if let Some(length) = self.payload_length() {
                (self.header_bytes, self.payload_left) = (0, length);
                if self.header[0] & CONTROL == 0 {
                    if !self.is_in_message {
                        (self.message_bytes, self.messages) = (0, self.messages + 1);
                    }
                    self.is_in_message = self.header[0] & FINAL == 0;
                }
            }
        }
    }

    /// `None` until the header is whole.
    fn payload_length(&self) -> Option<u64> {
        let [_, second, rest @ ..] = &self.header[..self.header_bytes] else { return None };
        let (short, mask_bytes) = (second & !MASKED, if second & MASKED == 0 { 0 } else { 4 });
        let (length_bytes, start) = match short {
            126 => (2, 0),
            127 => (8, 0),
            _ => (0, short.into()),
        };
        let is_whole = rest.len() == length_bytes + mask_bytes;
        is_whole.then(|| rest[..length_bytes].iter().fold(start, |length, byte| length << 8 | u64::from(*byte)))
    }

    fn is_between_messages(&self) -> bool {
        self.header_bytes == 0 && self.payload_left == 0 && !self.is_in_message
    }
}

pub(super) struct Wire<S> {
    stream: S,
    position: FramePosition,
    tenant: Arc<Tenant>,
    /// Of a large message, by its number. It lasts until the next read, by when the message has found other memory.
    arrival: Option<(u64, Arrival)>,
    is_write_blocked: bool,
    pub(super) bytes_read: u64,
    pub(super) bytes_written: u64,
}

impl<S> Wire<S> {
    pub(super) fn new(stream: S, tenant: Arc<Tenant>) -> Self {
        Self {
            stream,
            tenant,
            arrival: None,
            position: FramePosition::default(),
            is_write_blocked: false,
            bytes_read: 0,
            bytes_written: 0,
        }
    }

    /// Whether tungstenite is empty, given that it has been flushed and has no message to give.
    pub(super) fn is_quiet(&self) -> bool {
        self.position.is_between_messages() && !self.is_write_blocked
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Wire<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { position, tenant, arrival, .. } = &mut *self;
        arrival.take_if(|(message, _)| *message != position.messages || position.is_between_messages());
        if position.message_bytes > Arrival::FREE_BYTES && !position.is_between_messages() {
            let (_, arrival) = arrival.get_or_insert_with(|| (position.messages, Arrival::new(tenant.clone())));
            ready!(arrival.poll_room(context, position.message_bytes));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.position.advance(&buffer.filled()[before..]);
        self.bytes_read += (buffer.filled().len() - before) as u64;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Wire<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.is_write_blocked = outcome.is_pending();
        let written = ready!(outcome)?;
        self.bytes_written += written as u64;
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio_tungstenite::tungstenite::protocol::frame::{
        Frame,
        coding::{Data, OpCode},
    };

    use super::*;

    #[test]
    fn only_the_ends_of_messages_count_however_the_bytes_arrive() {
        let data = |length, kind, is_final| Frame::message(vec![0xfe; length], OpCode::Data(kind), is_final);
        let frames = [
            (data(0, Data::Text, true), true),
            (data(125, Data::Text, false), false),
            (Frame::ping(vec![1]), false),
            (data(126, Data::Continue, true), true),
            (data(70_000, Data::Binary, true), true),
        ];
        let (mut bytes, mut ends) = (Vec::new(), Vec::new());
        for (mut frame, ends_message) in frames {
            frame.header_mut().mask = Some([1, 2, 3, 4]);
            frame.format(&mut bytes).unwrap();
            ends.extend(ends_message.then_some(bytes.len()));
        }
        for step in [1, 3, 7, 4096, bytes.len()] {
            let (mut position, mut read) = (FramePosition::default(), 0);
            for piece in bytes.chunks(step) {
                position.advance(piece);
                read += piece.len();
                assert_eq!(position.is_between_messages(), ends.contains(&read), "{read} bytes in steps of {step}");
            }
        }
    }
}
