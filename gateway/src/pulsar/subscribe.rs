//! Reads what a client asks of its consumer, and where it wants to start.

use std::time::Duration;

use geminga_auth::Need::Consume;
use geminga_protocol::{
    KeyRanges, Position, SubscriptionName, SubscriptionType, Timestamp, TopicName,
    proto::{ErrorCode, MessageIdData, Subscribe, subscribe::Kind},
};
use geminga_rpc::{ConsumerSpec, StartPosition};

use super::{
    client::{Client, name, properties},
    refusal::Refusal,
    schemas,
};
use crate::{access::Caller, subscribing::with_replication};

pub(super) struct Wish {
    pub(super) topic: TopicName,
    pub(super) spec: ConsumerSpec,
    /// A reader may ask to be spared other keys.
    pub(super) only_keys: Option<KeyRanges>,
}

/// It starts at the entry itself. A client that wants what follows leaves that out on its own.
pub(super) fn start_at(id: &MessageIdData) -> StartPosition {
    match (id.ledger_id.cast_signed(), id.entry_id.cast_signed()) {
        (..0, _) => StartPosition::Earliest,
        (i64::MAX, _) => StartPosition::Latest,
        (_, entry) => StartPosition::At(Position::new(id.ledger_id, entry.max(0).cast_unsigned())),
    }
}

fn start_of(asked: &Subscribe) -> StartPosition {
    let rollback = Duration::from_secs(asked.rollback_seconds());
    match asked.start.as_ref().filter(|_| !asked.durable()).map(start_at) {
        _ if !rollback.is_zero() => StartPosition::Time(Timestamp(
            Timestamp::now().since(Timestamp(0)).saturating_sub(rollback).as_millis() as u64,
        )),
        None | Some(StartPosition::Latest) if asked.from_earliest() => StartPosition::Earliest,
        start => start.unwrap_or(StartPosition::Latest),
    }
}

pub(super) async fn read(client: &Client, caller: &Caller, asked: Subscribe) -> Result<Wish, Refusal> {
    let subscription: SubscriptionName = asked.subscription.parse()?;
    let topic = client.topic_for(caller, &asked.topic, Consume, Some(&subscription)).await?;
    let kind = match asked.kind() {
        Kind::Exclusive => SubscriptionType::Exclusive,
        Kind::Shared => SubscriptionType::Shared,
        Kind::Failover => SubscriptionType::Failover,
        Kind::KeyShared => SubscriptionType::KeyShared,
    };
    // Go's client sends ranges with any type, and what a filter leaves out is acknowledged.
    let is_reader = kind == SubscriptionType::Exclusive && !asked.durable();
    let sticky =
        asked.keys.as_ref().filter(|keys| keys.is_sticky && (is_reader || kind == SubscriptionType::KeyShared));
    let keys = sticky.map(|keys| KeyRanges::new(keys.ranges.iter().map(|range| (range.first, range.last))));
    let mut keys = keys.transpose().map_err(|error| Refusal::new(ErrorCode::ConsumerAssign, error))?;
    let (only_keys, may_create) = (keys.take_if(|_| is_reader), asked.may_create());
    let (is_named, is_replicated) = (!asked.name().is_empty(), asked.replicated());
    let mut spec = ConsumerSpec {
        subscription,
        kind,
        durable: asked.durable(),
        start: start_of(&asked),
        due_after: None,
        // Official readers know their place by the last id alone, and drop what comes from before it.
        obeys_delays: asked.durable() || asked.start.is_none(),
        reads_compacted: asked.read_compacted(),
        compacted_until: None,
        priority: asked.priority().max(0).cast_unsigned(),
        name: name(asked.name, "consumer")?,
        client: client.described(asked.properties)?,
        keys,
        properties: with_replication(properties(asked.subscription_properties)?, is_replicated),
        ends_on_reset: true,
        is_returning: false,
    };
    client.gateway.prepare(caller, &topic, &mut spec, is_named).await?;
    client.require_plain(&topic, may_create).await?;
    schemas::admit_consumer(&client.gateway, &topic, asked.schema).await?;
    Ok(Wish { topic, spec, only_keys })
}
