//! Measures backlogs, expires their older messages, and clears or deletes subscriptions across a namespace.

use std::time::Duration;

use axum::{
    Extension, Json,
    extract::{FromRequestParts, State},
    http::{StatusCode, request::Parts},
};
use geminga_auth::Need::{Consume, ProduceOrConsume};
use geminga_protocol::{NamespaceName, SubscriptionName, Timestamp, TopicName};
use geminga_routing::RoutingError;
use geminga_rpc::{OwnerError, StartPosition, TopicReply, TopicRequest};

use super::{
    DONE, Last, NAMESPACE, SUBSCRIPTION, TOPIC,
    bundles::InPath,
    subscriptions::{CursorPlace, Target},
    topics::require_one,
    unexpected_reply,
};
use crate::{
    Gateway,
    access::{Caller, Denial, Named, Subject, permit},
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, number},
};

pub(super) fn add_routes(api: &mut Api) {
    api.group("backlogs");
    api.put(format!("{TOPIC}/backlogSize"), ProduceOrConsume, "Measure what follows a message", size)
        .details("In bytes, estimated from each ledger's mean entry size.")
        .takes::<CursorPlace>()
        .gives::<u64>();
    api.post(format!("{SUBSCRIPTION}/expireMessages"), Consume, "Expire up to a message", expire_to)
        .takes::<CursorPlace>();
    api.post(format!("{SUBSCRIPTION}/expireMessages/{{seconds}}"), Consume, "Expire older messages", expire);
    let path = format!("{TOPIC}/all_subscription/expireMessages/{{seconds}}");
    api.post(path, Consume, "Expire older messages of every subscription", expire_all);
    let scopes = [
        (
            NAMESPACE.to_owned(),
            [
                "Clear a namespace's backlogs",
                "Clear a subscription across a namespace",
                "Delete a subscription across a namespace",
            ],
        ),
        (
            format!("{NAMESPACE}/{{bundle}}"),
            [
                "Clear a bundle's backlogs",
                "Clear a subscription across a bundle",
                "Delete a subscription across a bundle",
            ],
        ),
    ];
    for (path, summaries) in scopes {
        api.post(format!("{path}/clearBacklog"), Consume, summaries[0], clear);
        api.post(format!("{path}/clearBacklog/{{subscription}}"), Consume, summaries[1], clear);
        api.post(format!("{path}/unsubscribe/{{subscription}}"), Consume, summaries[2], unsubscribe);
    }
}

async fn size(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
    Body(place): Body<CursorPlace>,
) -> ApiResult<Json<u64>> {
    require_one(&gateway, &topic).await?;
    match gateway.router.request(&topic, TopicRequest::SizeFrom(place.place(true)?)).await? {
        TopicReply::Size(bytes) => Ok(Json(bytes)),
        _ => Err(unexpected_reply()),
    }
}

fn seconds_ago(Last(seconds): Last) -> ApiResult<StartPosition> {
    let age = Duration::from_secs(number("the age", &seconds, 0..=i32::MAX.into())?.cast_unsigned());
    Ok(StartPosition::Time(Timestamp((Timestamp::now().0 + 1).saturating_sub(age.as_millis() as u64))))
}

async fn expire_to(target: Target, Body(place): Body<CursorPlace>) -> ApiResult<StatusCode> {
    let until = place.place(!place.excluded)?;
    target.check_start(until).await?;
    target.change(|name| TopicRequest::Expire { name, until }).await
}

async fn expire(target: Target, seconds: Last) -> ApiResult<StatusCode> {
    let until = seconds_ago(seconds)?;
    target.change(|name| TopicRequest::Expire { name, until }).await
}

async fn expire_all(sweep: Sweep, seconds: Last) -> ApiResult<StatusCode> {
    let until = seconds_ago(seconds)?;
    sweep.change(|name| TopicRequest::Expire { name, until }).await
}

async fn clear(sweep: Sweep) -> ApiResult<StatusCode> {
    sweep.change(|name| TopicRequest::Expire { name, until: StartPosition::Latest }).await
}

async fn unsubscribe(sweep: Sweep) -> ApiResult<StatusCode> {
    sweep.change(|name| TopicRequest::DeleteSubscription { name, consumers_max: 0 }).await
}

/// The topics of the path, with its subscription or else all of theirs.
struct Sweep {
    gateway: Gateway,
    topics: Vec<TopicName>,
    subscriptions: Vec<SubscriptionName>,
}

impl FromRequestParts<Gateway> for Sweep {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Gateway) -> ApiResult<Self> {
        let Named::<NamespaceName>(namespace) = Named::from_request_parts(parts, gateway).await?;
        let Extension::<Caller>(caller) =
            Extension::from_request_parts(parts, gateway).await.map_err(ApiError::internal)?;
        let topic = parts.extensions.get().cloned().map(|Named::<TopicName>(topic)| topic);
        let mut topics = match &topic {
            Some(topic) => gateway.router.parts(topic).await?,
            None => gateway.catalogue.topics(&namespace, false).await?,
        };
        if parts.extensions.get::<axum::extract::MatchedPath>().is_some_and(|path| path.as_str().contains("{bundle}")) {
            let InPath(bundle) = InPath::from_request_parts(parts, gateway).await?;
            topics.retain(|topic| bundle.name.range.contains(topic.bundle_hash()));
        }
        let subscriptions = match parts.extensions.get().cloned() {
            Some(Named(name)) => vec![name],
            None => Vec::from_iter(gateway.router.subscriptions(&topics).await?.into_keys()),
        };
        // The guard has not seen those that the path leaves out, and any may be kept for other roles.
        for name in &subscriptions {
            let subject = Subject {
                topic: topic.clone(),
                subscription: Some(name.clone()),
                ..Subject::namespace(namespace.clone())
            };
            permit(gateway, &caller, Consume, &subject).await.map_err(|denial| match denial {
                Denial::Undecided(error) => error.into(),
                denial => ApiError::new(StatusCode::FORBIDDEN, format!("{denial} ({name})")),
            })?;
        }
        Ok(Self { gateway: gateway.clone(), topics, subscriptions })
    }
}

impl Sweep {
    async fn change(self, request: impl Fn(SubscriptionName) -> TopicRequest) -> ApiResult<StatusCode> {
        for name in self.subscriptions {
            for reply in self.gateway.router.request_each(&self.topics, &request(name)).await {
                match reply {
                    Ok(_)
                    | Err(RoutingError::Owner(OwnerError::SubscriptionNotFound(_) | OwnerError::TopicNotFound(_))) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        DONE
    }
}
