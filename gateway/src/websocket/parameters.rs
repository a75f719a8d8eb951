//! The query parameters of each kind of socket.

use std::time::Duration;

use geminga_protocol::{
    BatchPlace, HashingScheme, KeyRanges, MessageId, Position, SubscriptionName, SubscriptionType, TopicName,
    check_label,
    proto::{CompressionType, SealedKey},
    stats::Client,
};
use geminga_routing::{ConsumerOptions, Deduplication, Pacing, ProducerOptions, RoutingMode};
use geminga_rpc::{ConsumerSpec, ProducerSpec, StartPosition};
use geminga_rules::keys;

use crate::{
    access::Caller,
    bookmarks::Bookmarks,
    error::{ApiError, ApiResult},
    extract::Query,
    json::{CryptoAction, PayloadEncoding, encryption},
    policies::SEND_TIMEOUT,
    subscribing::{reader_spec, rules_in, with_replication},
};

const WINDOW_MAX: u32 = 1000;
const INT_MAX: i64 = i32::MAX as i64;
const ACK_TIMEOUT_MIN: Duration = Duration::from_secs(1);
const NACK_DELAY: Duration = Duration::from_mins(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    Single,
    Array,
    Binary,
}

pub(super) fn crypto_action(query: &Query) -> ApiResult<CryptoAction> {
    use CryptoAction::{Consume, Discard, Fail};
    query.choice("cryptoFailureAction", &[("CONSUME", Consume), ("FAIL", Fail), ("DISCARD", Discard)])
}

/// How any socket's frames look.
#[derive(Debug, Clone, Copy)]
pub(super) struct Format {
    pub(super) encoding: PayloadEncoding,
    pub(super) framing: Framing,
}

pub(super) fn format(query: &Query) -> ApiResult<Format> {
    let framings = [("single", Framing::Single), ("array", Framing::Array), ("binary", Framing::Binary)];
    Ok(Format { encoding: PayloadEncoding::of(query)?, framing: query.choice("framing", &framings)? })
}

fn name(query: &Query, parameter: &str, kind: &'static str) -> ApiResult<String> {
    let given = query.text(parameter).filter(|name| !name.is_empty());
    let name = given.map_or_else(|| format!("{kind}-{:016x}", rand::random::<u64>()), str::to_owned);
    check_label(kind, &name).map_err(ApiError::bad_request)?;
    Ok(name)
}

fn millis(query: &Query, name: &str) -> ApiResult<Option<Duration>> {
    query.millis(name, Duration::from_millis(INT_MAX.cast_unsigned()))
}

fn window(query: &Query) -> ApiResult<u32> {
    Ok(query.number("receiverQueueSize", 0..=INT_MAX)?.map_or(WINDOW_MAX, |size| (size as u32).clamp(1, WINDOW_MAX)))
}

pub(super) struct ProducerParameters {
    pub(super) options: ProducerOptions,
    pub(super) compression: CompressionType,
    pub(super) first_sequence_id: Option<u64>,
    pub(super) encryption_keys: Vec<SealedKey>,
}

pub(super) fn producer(query: &Query, address: String) -> ApiResult<ProducerParameters> {
    use CompressionType::{Lz4, Snappy, Zlib, Zstd};
    use RoutingMode::{RoundRobin, SinglePartition};
    let encryption_keys =
        query.text("encryptionKeys").filter(|keys| !keys.is_empty()).map_or(Ok(Vec::new()), encryption::keys)?;
    let deduplication =
        match (query.text("producerName").is_some_and(|name| !name.is_empty()), query.flag("deduplicate")?) {
            (true, true) => Deduplication::Always,
            (true, false) => Deduplication::ByPolicy,
            (false, true) => {
                return Err(ApiError::bad_request("deduplicate needs a producerName, by which repeats are known"));
            }
            (false, false) => Deduplication::Never,
        };
    // Messages are always gathered into blocks, with no delay, so these have nothing to change.
    query.flag("batchingEnabled")?;
    for parameter in ["batchingMaxMessages", "batchingMaxPublishDelay", "maxPendingMessages"] {
        query.number(parameter, 0..=INT_MAX)?;
    }
    let modes = [
        ("SinglePartition", SinglePartition),
        ("RoundRobinPartition", RoundRobin),
        ("CustomPartition", SinglePartition),
    ];
    let schemes = [("JavaStringHash", HashingScheme::JavaString), ("Murmur3_32Hash", HashingScheme::Murmur3)];
    let codecs = [("NONE", CompressionType::None), ("LZ4", Lz4), ("ZLIB", Zlib), ("ZSTD", Zstd), ("SNAPPY", Snappy)];
    let options = ProducerOptions {
        spec: ProducerSpec::shared(name(query, "producerName", "producer")?, Client::at(address)),
        routing: query.choice("messageRoutingMode", &modes)?,
        deduplication,
        hashing: query.choice("hashingScheme", &schemes)?,
        send_timeout: Some(millis(query, "sendTimeoutMillis")?.unwrap_or(SEND_TIMEOUT)).filter(|it| !it.is_zero()),
    };
    let first_sequence_id = query.number("initialSequenceId", -1..=i64::MAX - 1)?.map(|id| (id + 1).cast_unsigned());
    Ok(ProducerParameters {
        options,
        compression: query.choice("compressionType", &codecs)?,
        first_sequence_id,
        encryption_keys,
    })
}

pub(super) fn consumer(query: &Query, subscription: SubscriptionName, address: String) -> ApiResult<ConsumerOptions> {
    let ack_timeout = millis(query, "ackTimeoutMillis")?.filter(|timeout| !timeout.is_zero());
    if ack_timeout.is_some_and(|timeout| timeout < ACK_TIMEOUT_MIN) {
        return Err(ApiError::bad_request("ackTimeoutMillis must be at least 1000, or 0 for none"));
    }
    let starts = [("Latest", StartPosition::Latest), ("Earliest", StartPosition::Earliest)];
    let kind = query.choice("subscriptionType", &SubscriptionType::ALL.map(|kind| (kind.name(), kind)))?;
    let spec = ConsumerSpec {
        durable: query.choice("subscriptionMode", &[("Durable", true), ("NonDurable", false)])?,
        start: query.choice("subscriptionInitialPosition", &starts)?,
        priority: query.number("priorityLevel", 0..=INT_MAX)?.unwrap_or(0) as u32,
        properties: with_replication(rules_in(query), query.flag("replicateSubscriptionState")?),
        reads_compacted: query.flag("readCompacted")?,
        keys: query.text("keyRanges").map(|text| key_ranges(text, kind)).transpose()?,
        ..ConsumerSpec::new(subscription, kind, name(query, "consumerName", "consumer")?, Client::at(address))
    };
    let window = window(query)?;
    let pacing = if query.flag("pullMode")? { Pacing::Permits } else { Pacing::Window(window) };
    let usual_delay = if spec.properties.contains_key(keys::BACKOFF) { Duration::ZERO } else { NACK_DELAY };
    let nack_delay = millis(query, "negativeAckRedeliveryDelay")?.unwrap_or(usual_delay);
    Ok(ConsumerOptions { ack_timeout, nack_delay, ..ConsumerOptions::new(spec, pacing) })
}

fn key_ranges(text: &str, kind: SubscriptionType) -> ApiResult<KeyRanges> {
    let bounds =
        |range: &str| range.split_once('-').and_then(|(first, last)| first.parse().ok().zip(last.parse().ok()));
    let ranges =
        text.split(',').map(bounds).collect::<Option<Vec<_>>>().filter(|_| kind == SubscriptionType::KeyShared);
    let ranges =
        ranges.ok_or_else(|| ApiError::bad_request("keyRanges is as in 0-99,200-299, and needs Key_Shared"))?;
    KeyRanges::new(ranges).map_err(|error| ApiError::bad_request(format!("keyRanges: {error}")))
}

pub(super) fn names_consumer(query: &Query) -> bool {
    query.text("consumerName").is_some_and(|name| !name.is_empty())
}

/// Also answers with the index at which it starts, if that is within a batch.
pub(super) fn reader(
    caller: &Caller,
    query: &Query,
    topic: &TopicName,
) -> ApiResult<(ConsumerOptions, Option<(Position, u32)>)> {
    let bookmarks =
        query.text("bookmark").map_or(Ok(Vec::new()), |text| Bookmarks::read(topic, "bookmark", text.as_bytes()))?;
    if !bookmarks.is_empty() && query.text("messageId").or(query.text("startTime")).is_some() {
        return Err(ApiError::bad_request("a bookmark says where to start, so give no messageId or startTime with it"));
    }
    let (is_inclusive, mut start_within) = (query.flag("inclusive")?, None);
    let (start, start_partition) = match (query.text("messageId"), query.time("startTime")?) {
        (Some(_), Some(_)) => return Err(ApiError::bad_request("give messageId or startTime, not both")),
        (None, Some(time)) => (StartPosition::Time(time), None),
        (None | Some("latest"), None) => (StartPosition::Latest, None),
        (Some("earliest"), None) => (StartPosition::Earliest, None),
        (Some(id), None) => match id.parse::<MessageId>().map_err(ApiError::bad_request)? {
            // Pulsar's clients write -1 for "before the first", of ledgers or of entries.
            id if id.position.ledger.0 == u64::MAX => (StartPosition::Earliest, None),
            id if id.position.entry == u64::MAX => {
                (StartPosition::At(Position { entry: 0, ..id.position }), id.partition)
            }
            MessageId { position, partition, batch: Some(BatchPlace { index, size }) } if size != 1 => {
                start_within = Some((position, index.saturating_add((!is_inclusive).into())));
                (StartPosition::At(position), partition)
            }
            id => (StartPosition::At(id.position.advanced((!is_inclusive).into())), id.partition),
        },
    };
    let spec = reader_spec(caller, query, name(query, "readerName", "reader")?, start)?;
    Ok((
        ConsumerOptions { start_partition, bookmarks, ..ConsumerOptions::new(spec, Pacing::Reader(window(query)?)) },
        start_within,
    ))
}
