//! The frames that wait to be written to a socket.

use std::collections::VecDeque;

/// Keeps an array well under the 1 MiB that some clients take at most.
const ARRAY_BYTES_MAX: usize = 128 << 10;

pub(super) struct Outbox {
    groups_frames: bool,
    frames: VecDeque<String>,
    /// An array that still lacks its closing bracket.
    array: String,
    /// What has been pushed since the socket was last flushed.
    pub(super) unflushed_bytes: usize,
}

impl Outbox {
    pub(super) fn new(groups_frames: bool) -> Self {
        Self { groups_frames, frames: VecDeque::new(), array: String::new(), unflushed_bytes: 0 }
    }

    /// `write` appends one JSON object, of about `bytes`.
    pub(super) fn push(&mut self, bytes: usize, write: impl FnOnce(&mut String)) {
        if !self.groups_frames {
            let mut frame = String::with_capacity(bytes);
            write(&mut frame);
            self.unflushed_bytes += frame.len();
            return self.frames.push_back(frame);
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
            self.frames.push_back(alone);
        } else if self.array.len() > ARRAY_BYTES_MAX {
            self.close_array();
        }
    }

    fn close_array(&mut self) {
        let array = std::mem::take(&mut self.array);
        if !array.is_empty() {
            self.frames.push_back(array + "]");
        }
    }

    pub(super) fn pop(&mut self) -> Option<String> {
        if self.frames.is_empty() {
            self.close_array();
        }
        self.frames.pop_front()
    }

    pub(super) fn shrink(&mut self) {
        self.frames.shrink_to_fit();
    }
}
