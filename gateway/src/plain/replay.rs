//! Sends a subscription's dead letters back to it, and to no other.

use std::time::Duration;

use axum::{Json, http::StatusCode};
use geminga_auth::Need::{Consume, Produce};
use geminga_metadata::CatalogueError;
use geminga_protocol::{BatchAcks, MessageId, SubscriptionName, SubscriptionType, TopicName, Unpacked, stats::Client};
use geminga_routing::{Consumer, ConsumerOptions, Pacing, Producer, ProducerOptions, Router, RoutingError};
use geminga_rpc::{ConsumerSpec, Delivery, OwnerError, ProducerSpec, StartPosition, TopicReply, TopicRequest};
use geminga_rules::{DeadLetters, Rules, letters};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Call, TOPIC, random_name};
use crate::{
    access::{Named, Subject, permit},
    api::Api,
    error::{ApiError, ApiResult},
    rest::unexpected_reply,
};

const PATIENCE: Duration = Duration::from_secs(30);
/// If no entry comes for this long, the backlog is asked for again.
const STALL_TIME: Duration = Duration::from_secs(5);
const WINDOW: u32 = 1000;

#[derive(Default, Serialize, ToSchema)]
struct Replayed {
    replayed: u64,
    /// Those of other topics or subscriptions, which stay where they are.
    left: u64,
}

pub(super) fn add_routes(api: &mut Api) {
    api.post(format!("{TOPIC}/subscriptions/{{subscription}}/replay"), Consume, "Send dead letters back", replay)
        .details("It also needs the produce permission here, and the consume permission on the dead-letter topic.")
        .query::<String>("deadLetterTopic", "By default the subscription's, or else TOPIC-SUBSCRIPTION-DLQ.")
        .gives::<Replayed>();
}

async fn replay(call: Call, Named(name): Named<SubscriptionName>) -> ApiResult<Json<Replayed>> {
    let Call { gateway, caller, topic, query, .. } = &call;
    query.refuse_all_but(&["deadLetterTopic"])?;
    permit(gateway, caller, Produce, &Subject::topic(topic, None)).await?;
    let router = &gateway.router;
    let properties = router.subscriptions(&router.parts(topic).await?).await?.remove(&name);
    let properties = properties.ok_or_else(|| RoutingError::from(OwnerError::SubscriptionNotFound(name.clone())))?;
    let source =
        match (query.text("deadLetterTopic"), Rules::read(&properties).map_err(ApiError::internal)?.dead_letters) {
            (Some(given), _) => given.parse(),
            (None, Some(own)) => Ok(own.topic),
            (None, None) => DeadLetters::default_topic(topic, &name).parse(),
        };
    let source: TopicName = source.map_err(|error| ApiError::bad_request(format!("deadLetterTopic: {error}")))?;
    if source.whole() == topic.whole() || !source.is_persistent() {
        return Err(ApiError::bad_request("the deadLetterTopic must be another topic, and persistent"));
    }
    permit(gateway, caller, Consume, &Subject::topic(&source, Some(&name))).await?;
    let parts = match router.parts(&source).await {
        Err(RoutingError::Catalogue(CatalogueError::NotFound(_))) => return Ok(Json(Replayed::default())),
        parts => parts?,
    };
    let spec = ProducerSpec::shared(random_name("replay"), Client::at(&call.address));
    let options = ProducerOptions { send_timeout: Some(PATIENCE), ..ProducerOptions::new(spec) };
    let producer = Producer::open(router, topic, options).await?;
    let mut replay = Replay { call: &call, name, producer, counts: Replayed::default() };
    for part in &parts {
        replay.empty(part).await?;
    }
    replay.producer.close().await;
    Ok(Json(replay.counts))
}

async fn backlog(router: &Router, part: &TopicName, name: &SubscriptionName) -> ApiResult<u64> {
    let TopicReply::Stats(stats) = router.request(part, TopicRequest::Stats).await? else {
        return Err(unexpected_reply());
    };
    Ok(stats.subscriptions.get(name.as_str()).map_or(0, |it| it.msg_backlog_no_delayed))
}

struct Replay<'a> {
    call: &'a Call,
    name: SubscriptionName,
    producer: Producer<()>,
    counts: Replayed,
}

impl Replay<'_> {
    /// Takes only what is there at the start, since a message that fails again comes straight back.
    async fn empty(&mut self, part: &TopicName) -> ApiResult<()> {
        let spec = ConsumerSpec::new(
            self.name.clone(),
            SubscriptionType::Exclusive,
            random_name("replay"),
            Client::at(&self.call.address),
        );
        let options = ConsumerOptions::new(ConsumerSpec { start: StartPosition::Earliest, ..spec }, Pacing::Permits);
        let router = &self.call.gateway.router;
        let mut consumer = Consumer::open(router, part, options).await?;
        let (mut remaining, mut kept) = (backlog(router, part, &self.name).await?, 0);
        consumer.grant(WINDOW);
        while remaining > 0 {
            consumer.flush().await;
            match tokio::time::timeout(STALL_TIME, consumer.wait()).await {
                Ok(waited) => waited?,
                Err(_) if backlog(router, part, &self.name).await? <= kept => break,
                Err(_) => return Err(self.stopped("the dead-letter topic gives out nothing")),
            }
            let mut sent = Vec::new();
            while remaining > 0
                && let Some((id, delivery)) = consumer.next_entry()
            {
                consumer.grant(delivery.permits());
                let (is_whole, indexes) = self.send_back(&delivery)?;
                if is_whole || !indexes.is_empty() {
                    sent.push((id, (!is_whole).then(|| BatchAcks::of(indexes, delivery.shape.messages()))));
                }
                (remaining, kept) = (remaining - 1, kept + u64::from(!is_whole));
            }
            self.acknowledge_once_stored(&mut consumer, sent).await?;
        }
        consumer.close().await;
        Ok(())
    }

    /// Answers whether all of the entry was sent, and with the indexes of what was sent of a batch.
    fn send_back(&mut self, Delivery { entry, acked, .. }: &Delivery) -> ApiResult<(bool, Vec<u32>)> {
        let is_unacked = |index| acked.as_ref().is_none_or(|acked| !acked.contains(index));
        let Some(messages) = entry.as_ref().and_then(|entry| entry.unpack(is_unacked).ok()) else {
            self.counts.left += 1;
            return Ok((false, Vec::new()));
        };
        let (topic, mut is_whole, mut indexes) = (&self.call.topic, true, Vec::new());
        let needs_encryption = self.call.gateway.requires_encryption(topic);
        for Unpacked { index, mut metadata, payload } in messages {
            let is_counted = u64::from(metadata.chunk_index() == 0);
            let origin =
                letters::address_back(&mut metadata, &self.name).filter(|it| it == topic || it.whole() == *topic);
            let Some(origin) = origin.filter(|_| !needs_encryption || !metadata.encryption_keys.is_empty()) else {
                (is_whole, self.counts.left) = (false, self.counts.left + is_counted);
                continue;
            };
            let (key, partition) = (metadata.partition_key.as_deref(), origin.as_partition().map(|it| it.1));
            let lane = self.producer.route(key, partition, 0).or_else(|_| self.producer.route(key, None, 0));
            self.producer.push(lane.map_err(RoutingError::from)?, &metadata, &payload, ());
            self.counts.replayed += is_counted;
            indexes.extend(index);
        }
        Ok((is_whole, indexes))
    }

    async fn acknowledge_once_stored(
        &mut self,
        consumer: &mut Consumer<()>,
        sent: Vec<(MessageId, Option<BatchAcks>)>,
    ) -> ApiResult<()> {
        self.producer.settle().await?;
        sent.into_iter().for_each(|(id, part)| consumer.acknowledge(id, part, false, Some(())));
        if !consumer.drain(PATIENCE).await {
            return Err(self.stopped("the dead-letter topic takes no acknowledgement"));
        }
        let refusal = std::iter::from_fn(|| consumer.next_answer()).find_map(|answer| answer.result.err());
        refusal.map_or(Ok(()), |refusal| Err(self.stopped(refusal)))
    }

    fn stopped(&self, cause: impl std::fmt::Display) -> ApiError {
        let reason = format!("it stopped after {} messages: {cause}", self.counts.replayed);
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, reason)
    }
}
