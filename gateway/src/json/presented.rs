//! The objects that a topic's sockets were last sent, so that a message for many is encoded once.

use std::{collections::BTreeMap, sync::Arc};

use geminga_protocol::{MessageId, Position};
use geminga_routing::Message;
use parking_lot::Mutex;

/// Fewer gain too little to be worth a lock.
const SOCKETS_MIN: usize = 8;
const BYTES_PER_SOCKET: usize = 2 << 10;
const BYTES_MAX: usize = 16 << 20;
const BYTES_PER_OBJECT: usize = 96;

/// All that an object depends on. No two messages ever have one id.
type Key = (Position, Option<u32>, u32, bool);

/// For one topic and one encoding. Each socket holds it, and lends it some memory.
#[derive(Default)]
pub(crate) struct Presented(Mutex<Objects>);

#[derive(Default)]
struct Objects {
    by_key: BTreeMap<Key, Arc<str>>,
    bytes: usize,
}

impl Presented {
    /// Appends the message's object, which `write` appends if it is not known.
    pub(super) fn copy_or<E>(
        self: &Arc<Self>,
        message: &Message<'_>,
        frame: &mut String,
        write: impl FnOnce(&mut String) -> Result<(), E>,
    ) -> Result<(), E> {
        let (sockets, start, MessageId { position, batch, .. }) = (Arc::strong_count(self), frame.len(), message.id);
        if sockets < SOCKETS_MIN {
            return write(frame);
        }
        let key = (position, batch.map(|place| place.index), message.redeliveries, message.follows_gap);
        let known = self.0.lock().by_key.get(&key).cloned();
        match known {
            Some(object) => frame.push_str(&object),
            None => {
                write(frame)?;
                self.keep(key, &frame[start..], BYTES_MAX.min(sockets * BYTES_PER_SOCKET));
            }
        }
        Ok(())
    }

    fn keep(&self, key: Key, object: &str, bytes_max: usize) {
        let cost = |object: &str| BYTES_PER_OBJECT + object.len();
        if cost(object) > bytes_max {
            return;
        }
        let (copy, Objects { by_key, bytes }) = (Arc::from(object), &mut *self.0.lock());
        if by_key.insert(key, copy).is_none() {
            *bytes += cost(object);
        }
        while *bytes > bytes_max
            && let Some((_, oldest)) = by_key.pop_first()
        {
            *bytes -= cost(&oldest);
        }
    }
}
