//! Subscriptions, and moving their cursors. On a partitioned topic a route acts on every partition.

use axum::{
    Extension, Json,
    extract::{FromRequestParts, State},
    http::{StatusCode, request::Parts},
};
use geminga_auth::Need::Consume;
use geminga_protocol::{BatchAcks, Position, Properties, SubscriptionName, Timestamp, TopicName};
use geminga_routing::RoutingError;
use geminga_rpc::{OwnerError, StartPosition, TopicReply, TopicRequest};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{DONE, Last, SUBSCRIPTION, TOPIC, texts, topics::require_one};
use crate::{
    Gateway,
    access::{Caller, Named},
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query, number},
    subscribing::with_replication,
};

const PROPERTIES_BYTES_MAX: usize = 16 << 10;

/// A message id. Earliest is -1 in both fields, and latest is 2^63-1.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct CursorPlace {
    ledger_id: i64,
    entry_id: i64,
    /// The message's place in its batch, or -1.
    batch_index: Option<i32>,
    /// Leave out the message itself.
    #[serde(default, alias = "isExcluded")]
    pub(super) excluded: bool,
    /// Of a subscription that is being created.
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    properties: Option<Properties>,
}

impl CursorPlace {
    fn start(&self) -> ApiResult<StartPosition> {
        self.place(self.excluded)
    }

    /// At the entry, or after it.
    pub(super) fn place(&self, is_after: bool) -> ApiResult<StartPosition> {
        match (self.ledger_id, self.entry_id) {
            (-1, -1) => Ok(StartPosition::Earliest),
            (i64::MAX, i64::MAX) => Ok(StartPosition::Latest),
            (ledger @ 0.., -1) => Ok(StartPosition::At(Position::new(ledger.cast_unsigned(), 0))),
            (ledger @ 0.., entry @ 0..) => {
                let position = Position::new(ledger.cast_unsigned(), entry.cast_unsigned());
                Ok(StartPosition::At(position.advanced(is_after.into())))
            }
            (ledger, entry) => {
                Err(ApiError::new(StatusCode::PRECONDITION_FAILED, format!("{ledger}:{entry} is no message's id")))
            }
        }
    }
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("subscriptions");
    api.get(format!("{TOPIC}/subscriptions"), Consume, "List subscriptions", list).gives::<Vec<String>>();
    api.put(SUBSCRIPTION, Consume, "Create a subscription", create)
        .details("With no body it starts at the latest message. Creates the topic if need be.")
        .query::<bool>("replicated", "The topic's other clusters learn what it acknowledges.")
        .may_take::<CursorPlace>();
    api.delete(SUBSCRIPTION, Consume, "Delete a subscription", delete)
        .query::<bool>("force", "Disconnect its consumers.");
    let properties = format!("{SUBSCRIPTION}/properties");
    api.get(&properties, Consume, "Show a subscription's properties", show_properties).gives::<Properties>();
    api.put(&properties, Consume, "Replace a subscription's properties", set_properties).takes::<Properties>();
    api.post(format!("{SUBSCRIPTION}/skip/{{count}}"), Consume, "Skip messages", skip);
    api.post(format!("{SUBSCRIPTION}/skip_all"), Consume, "Skip the whole backlog", skip_all);
    api.post(format!("{SUBSCRIPTION}/resetcursor"), Consume, "Reset to a message", reset).takes::<CursorPlace>();
    api.post(format!("{SUBSCRIPTION}/resetcursor/{{timestamp}}"), Consume, "Reset to a time", reset_to_time)
        .details("The time is in milliseconds since 1970.");
}

/// The subscription in the path, which need not exist.
pub(super) struct Target {
    pub(super) gateway: Gateway,
    pub(super) topic: TopicName,
    pub(super) name: SubscriptionName,
}

impl FromRequestParts<Gateway> for Target {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Gateway) -> ApiResult<Self> {
        let Named(topic) = Named::from_request_parts(parts, gateway).await?;
        let Named(name) = Named::from_request_parts(parts, gateway).await?;
        Ok(Self { gateway: gateway.clone(), topic, name })
    }
}

impl Target {
    /// That a subscription exists, or does not, fails the request only if every partition says so.
    pub(super) async fn change(&self, request: impl FnOnce(SubscriptionName) -> TopicRequest) -> ApiResult<StatusCode> {
        let router = &self.gateway.router;
        let replies = router.request_each(&router.parts(&self.topic).await?, &request(self.name.clone())).await;
        let any_done = replies.iter().any(Result::is_ok);
        replies.into_iter().try_for_each(|reply| match reply {
            Err(RoutingError::Owner(OwnerError::SubscriptionExists(_) | OwnerError::SubscriptionNotFound(_)))
                if any_done =>
            {
                Ok(())
            }
            reply => reply.map(drop),
        })?;
        DONE
    }

    pub(super) async fn require_plain(&self) -> ApiResult<()> {
        require_one(&self.gateway, &self.topic).await
    }

    /// A message's position means something in one partition only.
    pub(super) async fn check_start(&self, start: StartPosition) -> ApiResult<()> {
        if let StartPosition::At(_) = start { self.require_plain().await } else { Ok(()) }
    }

    async fn checked(&self, caller: &Caller, properties: Option<Properties>) -> ApiResult<Properties> {
        let mut properties = properties.unwrap_or_default();
        if properties.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > PROPERTIES_BYTES_MAX {
            let reason = format!("a subscription's properties may take at most {PROPERTIES_BYTES_MAX} bytes");
            return Err(ApiError::new(StatusCode::PRECONDITION_FAILED, reason));
        }
        self.gateway.check_rules(caller, &self.topic, &self.name, &mut properties).await?;
        Ok(properties)
    }

    async fn has_consumers(&self) -> ApiResult<bool> {
        let router = &self.gateway.router;
        for reply in router.request_each(&router.parts(&self.topic).await?, &TopicRequest::Stats).await {
            if let TopicReply::Stats(stats) = reply?
                && stats.subscriptions.get(self.name.as_str()).is_some_and(|it| !it.consumers.is_empty())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

async fn list(State(gateway): State<Gateway>, Named(topic): Named<TopicName>) -> ApiResult<Json<Vec<String>>> {
    let mut names = std::collections::BTreeSet::new();
    for reply in gateway.router.request_each(&gateway.router.parts(&topic).await?, &TopicRequest::Stats).await {
        if let TopicReply::Stats(stats) = reply? {
            names.extend(stats.subscriptions.into_keys());
        }
    }
    Ok(texts(names))
}

async fn create(
    target: Target,
    Extension(caller): Extension<Caller>,
    query: Query,
    Body(place): Body<Option<CursorPlace>>,
) -> ApiResult<StatusCode> {
    let start = place.as_ref().map_or(Ok(StartPosition::Latest), CursorPlace::start)?;
    let given =
        with_replication(place.and_then(|place| place.properties).unwrap_or_default(), query.flag("replicated")?);
    let properties = target.checked(&caller, Some(given)).await?;
    target.gateway.router.find_or_create(&target.topic).await?;
    target.check_start(start).await?;
    target.change(|name| TopicRequest::CreateSubscription { name, start, properties }).await
}

async fn delete(target: Target, query: Query) -> ApiResult<StatusCode> {
    let force = query.flag("force")?;
    // All partitions are asked first, or a refusal would come after some had lost the subscription.
    if !force && target.has_consumers().await? {
        let reason = format!("subscription {} has connected consumers; close them, or pass force=true", target.name);
        return Err(ApiError::new(StatusCode::PRECONDITION_FAILED, reason));
    }
    let consumers_max = if force { usize::MAX } else { 0 };
    target.change(|name| TopicRequest::DeleteSubscription { name, consumers_max }).await
}

async fn show_properties(Target { gateway, topic, name }: Target) -> ApiResult<Json<Properties>> {
    let properties = gateway.router.subscriptions(&gateway.router.parts(&topic).await?).await?.remove(&name);
    Ok(Json(properties.ok_or(RoutingError::Owner(OwnerError::SubscriptionNotFound(name)))?))
}

async fn set_properties(
    target: Target,
    Extension(caller): Extension<Caller>,
    Body(properties): Body<Option<Properties>>,
) -> ApiResult<StatusCode> {
    let properties = target.checked(&caller, properties).await?;
    target.change(|name| TopicRequest::SetSubscriptionProperties { name, properties }).await
}

async fn skip(target: Target, Last(count): Last) -> ApiResult<StatusCode> {
    let count = number("the count", &count, 0..=i64::MAX)?.cast_unsigned();
    target.require_plain().await?;
    target.change(|name| TopicRequest::Skip { name, count }).await
}

async fn skip_all(target: Target) -> ApiResult<StatusCode> {
    target.change(|name| TopicRequest::Skip { name, count: u64::MAX }).await
}

async fn reset(target: Target, Body(place): Body<CursorPlace>) -> ApiResult<StatusCode> {
    let index = place.batch_index.and_then(|index| u32::try_from(index).ok());
    let acked = index.map(|index| BatchAcks::before(index + u32::from(place.excluded)));
    let start = place.place(place.excluded && index.is_none())?;
    target.check_start(start).await?;
    target.change(|name| TopicRequest::Reset { name, start, acked }).await
}

async fn reset_to_time(target: Target, Last(time): Last) -> ApiResult<StatusCode> {
    let start = StartPosition::Time(Timestamp(number("the time", &time, 0..=i64::MAX)?.cast_unsigned()));
    target.change(|name| TopicRequest::Reset { name, start, acked: None }).await
}
