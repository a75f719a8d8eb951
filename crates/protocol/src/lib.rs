//! The vocabulary that every service shares: names, ids, entries, blocks and policies. Does no I/O.

mod batch;
mod block;
mod bundles;
mod clusters;
mod components;
mod compression;
mod entry;
mod frame;
mod hashing;
mod ids;
mod isolation;
mod keyed;
mod latency;
mod lifetime;
mod limits;
mod names;
mod object;
mod patterns;
mod placement;
mod policies;
mod run;
mod schema;
mod settings;
mod sifting;
pub mod stats;
mod time;

/// Pulsar's protobuf messages.
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/pulsar.rs"));
}

use std::sync::LazyLock;

use base64::engine::{DecodePaddingMode, GeneralPurposeConfig};

pub use batch::{Batch, BatchAcks};
pub use block::{Block, BlockError, BlockHeader, BlockStart};
pub use bundles::{BundleName, HashRange, HashRangeError};
pub use clusters::{ClusterData, LOCAL_ONLY, Secret, peers_in};
pub use components::{CATALOGUE_HEADER, ComponentKind, ComponentName, Destination, InputType, StateChange, StateValue};
pub use compression::{CompressionError, compress};
pub use entry::{CheckedEntry, ChunkedId, EXPANDED_BYTES_MAX, Entry, EntryError, Shape, expand};
pub use frame::{FRAME_SLACK_BYTES, Frame, FrameError};
pub use hashing::{HashingScheme, KeyRanges, KeyRangesError, KeySlot};
pub use ids::{BatchPlace, LedgerId, MemberId, MessageId, MessageIdError, NodeId, Position, SessionId};
pub use isolation::{Affinity, DEFAULT_GROUP, IsolationPolicy};
pub use keyed::Keyed;
pub use latency::{Latencies, WriteLatency};
pub use lifetime::{BacklogQuota, InactiveMode, InactiveTopics, OFFLOAD_LAG_MILLIS, QuotaAction, Retention};
pub use limits::{
    AutoSubscriptionCreation, AutoTopicCreation, DelayedDelivery, DispatchRate, LimitReached, Limited, PublishRate,
    SubscribeRate, SubscriptionAuthMode, SubscriptionTypes, TenantQuota, TopicType, UNACKED_MAX, UNACKED_PER_CONSUMER,
    UNACKED_PER_SUBSCRIPTION, limit,
};
pub use names::{
    Domain, NameError, NamespaceName, SYSTEM_TENANT, SubscriptionName, TenantName, TopicName, check_label, check_word,
};
pub use object::{Object, ObjectLayout};
pub use patterns::{PatternError, TopicPattern, compile_pattern};
pub use placement::{Fragment, Persistence, PersistenceError, PersistencePolicy, Placement, WriteSet};
pub use policies::{AccessMode, Action, LedgerSize, Pause, Policies, Policy, Properties, SubscriptionType, TenantInfo};
pub use run::{EntryRun, EntryRunBuilder};
pub use schema::{AutoUpdateStrategy, CompatibilityStrategy, Schema, SchemaType, SchemaVersion};
pub use settings::{
    BALANCER_MOVES, BALANCER_SPLITS, CONNECTOR_DESTINATIONS, FUNCTION_MEMORY, PARTITIONS_MAX, SETTINGS, Setting,
};
pub use sifting::{Label, Labels, Sifted, Unpacked};
pub use time::{TimeError, Timestamp};

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
type Base64 = base64::engine::Simd;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
type Base64 = base64::engine::GeneralPurpose;

/// Standard base64. Writes padding, and reads with or without it.
pub static BASE64: LazyLock<Base64> = LazyLock::new(|| {
    let config = GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    return Base64::standard(config);
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    return Base64::new(&base64::alphabet::STANDARD, config);
});

/// The checksum of every format that we store or send.
pub fn crc32c(bytes: &[u8]) -> u32 {
    // A fuzzer would never guess one, and so never reach what it guards.
    if cfg!(fuzzing) { 0 } else { crc_fast::crc32_iscsi(bytes) }
}
