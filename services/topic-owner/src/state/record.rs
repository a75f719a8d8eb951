//! The stored form of subscriptions: a version byte, then protobuf. Applying a record twice changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use geminga_protocol::{BatchAcks, LedgerId, Properties, SessionId, SubscriptionName};
use prost::Message;
use roaring::RoaringTreemap;

use crate::{
    cursor::{Cursor, CursorImage},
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
    #[prost(btree_map = "uint64, uint32", tag = "6")]
    redeliveries: BTreeMap<u64, u32>,
    /// Absent if it is unchanged or, in a whole record, empty.
    #[prost(message, optional, tag = "7")]
    roster: Option<Roster>,
    /// Batches that are acknowledged in part, by offset.
    #[prost(btree_map = "uint64, bytes", tag = "8")]
    parts: BTreeMap<u64, Vec<u8>>,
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
            true => (subscription.cursor.take_whole(), subscription.properties.clone()),
            false => (subscription.cursor.take_changes(), Properties::new()),
        };
        let mut acked = Vec::with_capacity(image.acked.serialized_size());
        if let Err(error) = image.acked.serialize_into(&mut acked) {
            unreachable!("writing to memory failed: {error}");
        }
        let has_changed = std::mem::take(&mut subscription.has_new_roster);
        let is_wanted = if is_whole { !subscription.roster.is_empty() } else { has_changed };
        let roster = is_wanted.then(|| Roster { sessions: subscription.roster.iter().map(|id| id.0).collect() });
        let CursorImage { mark, redeliveries, parts, .. } = image;
        let parts = parts.into_iter().map(|(offset, acked)| (offset, acked.to_stored())).collect();
        Self { name: name.to_string(), is_whole, properties, mark, acked, redeliveries, roster, parts }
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

/// Records every durable subscription whole.
pub(crate) fn take_snapshot(subscriptions: &mut Subscriptions) -> Vec<u8> {
    let durable = subscriptions.iter_mut().filter(|(_, subscription)| subscription.durable);
    let subscriptions = durable.map(|(name, subscription)| SubscriptionRecord::take(name, subscription, true));
    StateRecord { is_snapshot: true, subscriptions: subscriptions.collect(), deleted: Vec::new() }.to_bytes()
}

/// Records what cursors have gained, and the whole of each subscription in `replaced`, or that it is gone.
pub(super) fn take_changes(subscriptions: &mut Subscriptions, mut replaced: BTreeSet<SubscriptionName>) -> Vec<u8> {
    let mut record = StateRecord::default();
    for (name, subscription) in subscriptions.iter_mut().filter(|(_, subscription)| subscription.durable) {
        let is_whole = replaced.remove(name);
        if is_whole || subscription.has_new_roster || subscription.cursor.is_changed() {
            record.subscriptions.push(SubscriptionRecord::take(name, subscription, is_whole));
        }
    }
    record.deleted = replaced.iter().map(ToString::to_string).collect();
    record.to_bytes()
}

pub(crate) fn restore(subscriptions: &mut Subscriptions, bytes: &[u8]) -> Result<(), StateError> {
    let record = match bytes {
        [VERSION, rest @ ..] => StateRecord::decode(rest).map_err(malformed)?,
        [version, ..] => return Err(StateError::Version(*version)),
        [] => return Err(malformed("it is empty")),
    };
    if record.is_snapshot {
        subscriptions.clear();
    }
    for name in record.deleted {
        subscriptions.remove(&name.parse::<SubscriptionName>().map_err(malformed)?);
    }
    for SubscriptionRecord { name, is_whole, properties, mark, acked, redeliveries, roster, parts } in
        record.subscriptions
    {
        let name: SubscriptionName = name.parse().map_err(malformed)?;
        let acked = RoaringTreemap::deserialize_from(acked.as_slice()).map_err(malformed)?;
        let parts = parts.into_iter().map(|(offset, bytes)| Ok((offset, BatchAcks::from_stored(&bytes)?)));
        let parts = parts.collect::<std::io::Result<_>>().map_err(malformed)?;
        if is_whole {
            subscriptions.remove(&name);
        }
        let subscription =
            subscriptions.entry(name).or_insert_with(|| Subscription::new(Cursor::default(), properties, true));
        subscription.cursor.merge(CursorImage { mark, acked, redeliveries, parts });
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
        let mut subscription = Subscription::new(Cursor::starting_at(3), [("k".into(), "v".into())].into(), true);
        subscription.cursor.acknowledge(5..6);
        subscription.cursor.count_redelivery(4);
        let written = take_snapshot(&mut [(name.clone(), subscription)].into());
        let stored = b"\x01\x08\x01\x12\x35\x0a\x01s\x10\x01\x1a\x06\x0a\x01k\x12\x01v\x20\x03\x2a\x1e\
            \x01\0\0\0\0\0\0\0\0\0\0\0\x3a\x30\0\0\x01\0\0\0\0\0\0\0\x10\0\0\0\x05\0\x32\x04\x08\x04\x10\x01";
        assert_eq!(written, stored);

        let mut restored = Subscriptions::new();
        restore(&mut restored, stored).unwrap();
        let Subscription { cursor, properties, .. } = &restored[&name];
        assert_eq!((cursor.mark(), cursor.is_acked(5), cursor.redeliveries(4)), (3, true, 1));
        assert_eq!(properties["k"], "v");
    }

    #[test]
    fn a_later_version_is_refused_by_name() {
        let error = restore(&mut Subscriptions::new(), b"\x02").unwrap_err();
        assert!(error.to_string().contains("format version 2"), "{error}");
    }
}
