//! The parts of geo-replication that need no topic: sending entries to one cluster, and telling whose an entry is.
//!
//! What a cluster has not been sent is the backlog of a subscription that clients do not see. So it is saved, kept,
//! expired and held to quotas like any other.

mod forwarder;
mod origins;

use geminga_protocol::{SubscriptionName, crc32c};
use geminga_rpc::OwnerError;

pub(crate) use self::{
    forwarder::{Forwarder, Report, Source, Work},
    origins::Origins,
};

const PREFIX: &str = "pulsar.repl.";

pub(crate) fn is_internal(name: &SubscriptionName) -> bool {
    name.as_str().starts_with(PREFIX)
}

pub(crate) fn refuse_internal(name: Option<&SubscriptionName>) -> Result<(), OwnerError> {
    match name.is_some_and(is_internal) {
        true => {
            Err(OwnerError::NotAllowed(format!("subscription names that begin with {PREFIX} are kept for replication")))
        }
        false => Ok(()),
    }
}

/// It acknowledges what the cluster has stored, or is not to get.
pub(crate) fn forwarded_name(cluster: &str) -> Option<SubscriptionName> {
    format!("{PREFIX}{cluster}").parse().ok()
}

/// It acknowledges what a subscription has, once the cluster knows that, or need not.
pub(crate) fn shipped_name(cluster: &str, of: &SubscriptionName) -> Option<SubscriptionName> {
    let whole = format!("{PREFIX}{cluster}/{of}");
    let shortened = || format!("{}/{:08x}", &whole[..whole.floor_char_boundary(200)], crc32c(whole.as_bytes())).parse();
    whole.parse().or_else(|_| shortened()).ok()
}
