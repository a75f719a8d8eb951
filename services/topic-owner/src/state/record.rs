//! The stored form of subscriptions: a version byte, then protobuf. Applying a record twice changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use geminga_protocol::{BatchAcks, LedgerId, Properties, SessionId, SubscriptionName, Timestamp};
use geminga_rules::Rules;
use prost::Message;

use crate::{
    cursor::{Attempts, Cursor, CursorImage},
    delays::{Delays, DelaysRecord},
    offsets,
    subscription::{Subscription, Subscriptions},
};

const VERSION: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StateError {
    #[error("its subscriptions are stored in format version {0}, and this release reads version {VERSION}")]
    Version(u8),
    #[error("a record of its subscriptions is malformed: {0}")]
    Malformed(String),
    #[error("state ledger {0}, which holds its subscriptions, is damaged")]
    Damaged(LedgerId),
    #[error(transparent)]
    Ledger(#[from] geminga_ledger::LedgerError),
}

#[derive(Message)]
struct StateRecord {
    /// Whether subscriptions that the record leaves out are gone.
    #[prost(bool, tag = "1")]
    is_snapshot: bool,
    #[prost(message, repeated, tag = "2")]
    subscriptions: Vec<SubscriptionRecord>,
    #[prost(string, repeated, tag = "3")]
    deleted: Vec<String>,
    #[prost(message, optional, tag = "4")]
    delays: Option<DelaysRecord>,
}

#[derive(Message)]
struct SubscriptionRecord {
    #[prost(string, tag = "1")]
    name: String,
    /// Whether it replaces the subscription. Otherwise it adds to the cursor.
    #[prost(bool, tag = "2")]
    is_whole: bool,
    #[prost(btree_map = "string, string", tag = "3")]
    properties: Properties,
    #[prost(uint64, tag = "4")]
    mark: u64,
    /// In Roaring's portable format.
    #[prost(bytes, tag = "5")]
    acked: Vec<u8>,
    #[prost(btree_map = "uint64, message", tag = "6")]
    attempts: BTreeMap<u64, Attempts>,
    /// Absent if it is unchanged or, in a whole record, empty.
    #[prost(message, optional, tag = "7")]
    roster: Option<Roster>,
    /// Batches that are acknowledged in part, by offset.
    #[prost(btree_map = "uint64, bytes", tag = "8")]
    parts: BTreeMap<u64, Vec<u8>>,
    /// Like `acked`, or empty.
    #[prost(bytes, tag = "9")]
    suspects: Vec<u8>,
    /// When it was made, or last lost a consumer.
    #[prost(uint64, optional, tag = "10")]
    left_at: Option<u64>,
    #[prost(uint64, optional, tag = "11")]
    compacted_until: Option<u64>,
}

/// The consumers that the next owner waits for.
#[derive(Message)]
struct Roster {
    #[prost(fixed64, repeated, tag = "1")]
    sessions: Vec<u64>,
}

fn malformed(cause: impl ToString) -> StateError {
    StateError::Malformed(cause.to_string())
}

impl SubscriptionRecord {
    fn take(name: &SubscriptionName, subscription: &mut Subscription, is_whole: bool) -> Self {
        let (image, properties) = match is_whole {
            true => (subscription.cursor.take_whole(), subscription.properties().clone()),
            false => (subscription.cursor.take_changes(), Properties::new()),
        };
        let suspects = if image.suspects.is_empty() { Vec::new() } else { offsets::to_bytes(&image.suspects) };
        let (acked, left_at, compacted_until) =
            (offsets::to_bytes(&image.acked), Some(subscription.left_at.0), subscription.compacted_until);
        let has_changed = std::mem::take(&mut subscription.has_new_roster);
        let is_wanted = if is_whole { !subscription.roster.is_empty() } else { has_changed };
        let roster = is_wanted.then(|| Roster { sessions: subscription.roster.iter().map(|id| id.0).collect() });
        let CursorImage { mark, attempts, parts, .. } = image;
        let parts = parts.into_iter().map(|(offset, acked)| (offset, acked.to_stored())).collect();
        Self {
            name: name.to_string(),
            is_whole,
            properties,
            mark,
            acked,
            attempts,
            roster,
            parts,
            suspects,
            left_at,
            compacted_until,
        }
    }
}

impl StateRecord {
    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(1 + self.encoded_len());
        bytes.push(VERSION);
        self.encode_raw(&mut bytes);
        bytes
    }
}

/// Records every durable subscription, and the index, whole.
pub(crate) fn take_snapshot(subscriptions: &mut Subscriptions, delays: &mut Delays) -> Vec<u8> {
    let durable = subscriptions.iter_mut().filter(|(_, subscription)| subscription.durable);
    let subscriptions = durable.map(|(name, subscription)| SubscriptionRecord::take(name, subscription, true));
    StateRecord {
        is_snapshot: true,
        subscriptions: subscriptions.collect(),
        deleted: Vec::new(),
        delays: delays.take_whole(),
    }
    .to_bytes()
}

/// Records what cursors have gained, and the whole of each subscription in `replaced`, or that it is gone.
pub(super) fn take_changes(
    subscriptions: &mut Subscriptions,
    delays: &mut Delays,
    mut replaced: BTreeSet<SubscriptionName>,
) -> Vec<u8> {
    let mut record = StateRecord { delays: delays.take_changes(), ..StateRecord::default() };
    for (name, subscription) in subscriptions.iter_mut().filter(|(_, subscription)| subscription.durable) {
        let is_whole = replaced.remove(name);
        if is_whole || subscription.has_new_roster || subscription.cursor.is_changed() {
            record.subscriptions.push(SubscriptionRecord::take(name, subscription, is_whole));
        }
    }
    record.deleted = replaced.iter().map(ToString::to_string).collect();
    record.to_bytes()
}

pub(crate) fn restore(subscriptions: &mut Subscriptions, delays: &mut Delays, bytes: &[u8]) -> Result<(), StateError> {
    let record = match bytes {
        [VERSION, rest @ ..] => StateRecord::decode(rest).map_err(malformed)?,
        [version, ..] => return Err(StateError::Version(*version)),
        [] => return Err(malformed("it is empty")),
    };
    if record.is_snapshot {
        (*subscriptions, *delays) = Default::default();
    }
    record.delays.map_or(Ok(()), |it| delays.restore(it, record.is_snapshot)).map_err(malformed)?;
    for name in record.deleted {
        subscriptions.remove(&name.parse::<SubscriptionName>().map_err(malformed)?);
    }
    for SubscriptionRecord {
        name,
        is_whole,
        properties,
        mark,
        acked,
        attempts,
        roster,
        parts,
        suspects,
        left_at,
        compacted_until,
    } in record.subscriptions
    {
        let name: SubscriptionName = name.parse().map_err(malformed)?;
        let (acked, suspects) =
            (offsets::from_bytes(&acked).map_err(malformed)?, offsets::from_bytes(&suspects).map_err(malformed)?);
        let rules = Rules::read(&properties).map_err(malformed)?;
        let parts = parts.into_iter().map(|(offset, bytes)| Ok((offset, BatchAcks::from_stored(&bytes)?)));
        let parts = parts.collect::<std::io::Result<_>>().map_err(malformed)?;
        if is_whole {
            subscriptions.remove(&name);
        }
        let subscription = subscriptions
            .entry(name)
            .or_insert_with(|| Subscription::new(Cursor::default(), properties, rules, true).into());
        subscription.cursor.merge(CursorImage { mark, acked, attempts, suspects, parts });
        subscription.compacted_until = compacted_until;
        subscription.left_at = left_at.map_or(subscription.left_at, Timestamp);
        if let Some(Roster { sessions }) = roster {
            subscription.roster = sessions.into_iter().map(SessionId).collect();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_one_still_opens() {
        let name: SubscriptionName = "s".parse().unwrap();
        let mut subscription =
            Subscription::new(Cursor::starting_at(3), [("k".into(), "v".into())].into(), Rules::default(), true);
        (subscription.left_at, subscription.compacted_until) = (Timestamp(9), Some(4));
        subscription.cursor.acknowledge(5..6);
        subscription.cursor.edit_attempts(4).unwrap().failures = 1;
        let written = take_snapshot(&mut [(name.clone(), subscription.into())].into(), &mut Delays::default());
        let stored = b"\x01\x08\x01\x12\x3b\x0a\x01s\x10\x01\x1a\x06\x0a\x01k\x12\x01v\x20\x03\x2a\x1e\
            \x01\0\0\0\0\0\0\0\0\0\0\0\x3a\x30\0\0\x01\0\0\0\0\0\0\0\x10\0\0\0\x05\0\x32\x06\x08\x04\x12\x02\x08\x01\
            \x50\x09\x58\x04";
        assert_eq!(written, stored);

        let mut restored = Subscriptions::new();
        restore(&mut restored, &mut Delays::default(), stored).unwrap();
        let (cursor, properties) = (&restored[&name].cursor, restored[&name].properties());
        assert_eq!((cursor.mark(), cursor.is_acked(5), cursor.attempts(4).unwrap().failures), (3, true, 1));
        assert_eq!(properties["k"], "v");
    }

    #[test]
    fn version_one_of_the_delays_still_opens() {
        // Entries 2 and 3 are due at 9 and 7. The second is cancelled.
        let stored = b"\x01\x22\x2c\x08\x06\x12\x08\x0a\x02\x12\x03\x12\x02\x04\x02\x22\x1e\
            \x01\0\0\0\0\0\0\0\0\0\0\0\x3a\x30\0\0\x01\0\0\0\0\0\0\0\x10\0\0\0\x03\0";
        let mut delays = Delays::default();
        restore(&mut Subscriptions::new(), &mut delays, stored).unwrap();
        assert_eq!((delays.covered, delays.cancelled.min()), (6, Some(3)));
        assert_eq!([8, 9].map(|time| delays.release(Timestamp(time)).min()), [None, Some(2)]);
    }

    #[test]
    fn a_later_version_is_refused_by_name() {
        let error = restore(&mut Subscriptions::new(), &mut Delays::default(), b"\x02").unwrap_err();
        assert!(error.to_string().contains("format version 2"), "{error}");
    }
}
