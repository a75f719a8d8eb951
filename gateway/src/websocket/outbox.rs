//! The frames that wait to be written to a socket.

use std::collections::VecDeque;

use tokio_tungstenite::tungstenite::Message;

use super::parameters::Framing;

/// Keeps an array well under the 1 MiB that some clients take at most.
const ARRAY_BYTES_MAX: usize = 128 << 10;
const HEADER_BYTES: usize = 320;

pub(super) struct Outbox {
    framing: Framing,
    frames: VecDeque<Message>,
    /// An array that still lacks its closing bracket.
    array: String,
    /// What has been pushed since the socket was last flushed.
    pub(super) unflushed_bytes: usize,
}

impl Outbox {
    pub(super) fn new(framing: Framing) -> Self {
        Self { framing, frames: VecDeque::new(), array: String::new(), unflushed_bytes: 0 }
    }

    /// `write` appends one JSON object, of about `bytes`.
    pub(super) fn push(&mut self, bytes: usize, write: impl FnOnce(&mut String)) {
        if self.framing != Framing::Array {
            let mut frame = String::with_capacity(bytes);
            write(&mut frame);
            self.unflushed_bytes += frame.len();
            return self.frames.push_back(frame.into());
        }
        let start = self.array.len();
        self.array.reserve(bytes + 2);
        self.array.push(if start == 0 { '[' } else { ',' });
        write(&mut self.array);
        self.unflushed_bytes += self.array.len() - start;
        if self.array.len() - start > ARRAY_BYTES_MAX {
            let alone = self.array.split_off(start + 1);
            self.array.truncate(start);
            self.close_array();
            self.frames.push_back(alone.into());
        } else if self.array.len() > ARRAY_BYTES_MAX {
            self.close_array();
        }
    }

    /// As [`Self::push`], where `write` answers with the payload of the message, if it is one.
    pub(super) fn push_message<'a>(&mut self, bytes: usize, write: impl FnOnce(&mut String) -> Option<&'a [u8]>) {
        if self.framing != Framing::Binary {
            return self.push(bytes, |frame| _ = write(frame));
        }
        let mut header = String::with_capacity(bytes.min(HEADER_BYTES));
        let frame = match write(&mut header) {
            Some(payload) => {
                Message::binary([&(header.len() as u32).to_be_bytes(), header.as_bytes(), payload].concat())
            }
            None => header.into(),
        };
        self.unflushed_bytes += frame.len();
        self.frames.push_back(frame);
    }

    fn close_array(&mut self) {
        let array = std::mem::take(&mut self.array);
        if !array.is_empty() {
            self.frames.push_back((array + "]").into());
        }
    }

    pub(super) fn pop(&mut self) -> Option<Message> {
        if self.frames.is_empty() {
            self.close_array();
        }
        self.frames.pop_front()
    }

    pub(super) fn shrink(&mut self) {
        self.frames.shrink_to_fit();
    }
}
