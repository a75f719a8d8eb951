//! A component's subscriptions, which come and go with it.

use geminga_auth::Need::Consume;
use geminga_components::{Inputs, Intake};
use geminga_protocol::{Properties, TopicName};
use geminga_rpc::{StartPosition, TopicRequest};

use crate::{
    Gateway,
    access::{Caller, Subject, decide},
    error::{ApiError, ApiResult},
    rest::subscriptions::Target,
};

/// Those on which the caller may use the subscription.
async fn inputs(gateway: &Gateway, caller: &Caller, intake: &Intake) -> ApiResult<Vec<TopicName>> {
    let topics = match &intake.inputs {
        Inputs::Listed(topics) => topics.iter().cloned().collect(),
        Inputs::Pattern(pattern) => gateway.catalogue.topics(&pattern.example().namespace(), false).await?,
    };
    let mut allowed = Vec::new();
    for topic in topics.into_iter().filter(|topic| topic.is_persistent() && intake.inputs.include(topic)) {
        let decision = decide(gateway, caller, Consume, &Subject::topic(&topic, Some(&intake.subscription))).await;
        allowed.extend(decision.is_ok().then_some(topic));
    }
    Ok(allowed)
}

/// So that it gets all that is published from now on, however long it takes to start, and its dead letters are kept.
/// An instance subscribes too, and its status shows whatever goes wrong then.
pub(super) async fn create(gateway: &Gateway, caller: &Caller, intake: &Intake) {
    let start = if intake.starts_at_earliest { StartPosition::Earliest } else { StartPosition::Latest };
    let subscribe = async |topic: TopicName, start| {
        gateway.router.find_or_create(&topic).await?;
        let target = Target { gateway: gateway.clone(), topic, name: intake.subscription.clone() };
        target.change(|name| TopicRequest::CreateSubscription { name, start, properties: Properties::new() }).await
    };
    let mut outcomes = Vec::new();
    match inputs(gateway, caller, intake).await {
        Ok(topics) => {
            for topic in topics {
                outcomes.push(subscribe(topic, start).await);
            }
        }
        Err(error) => outcomes.push(Err(error)),
    }
    if let Some(topic) = &intake.dead_letters
        && decide(gateway, caller, Consume, &Subject::topic(topic, Some(&intake.subscription))).await.is_ok()
    {
        outcomes.push(subscribe(topic.clone(), StartPosition::Earliest).await);
    }
    for ApiError { reason, .. } in outcomes.into_iter().filter_map(Result::err).filter(|it| it.status != 409) {
        tracing::info!(?reason, "a component's subscription is left to its instances");
    }
}

pub(super) async fn delete(gateway: &Gateway, caller: &Caller, intake: &Intake) -> ApiResult<()> {
    let delete_all = async {
        for topic in inputs(gateway, caller, intake).await? {
            let target = Target { gateway: gateway.clone(), topic, name: intake.subscription.clone() };
            let deleted =
                target.change(|name| TopicRequest::DeleteSubscription { name, consumers_max: usize::MAX }).await;
            deleted.map(drop).or_else(unless_missing)?;
        }
        Ok(())
    };
    delete_all.await.or_else(unless_missing).map_err(|ApiError { status, reason }| {
        ApiError::new(status, format!("it is deleted, but its subscription {} is not: {reason}", intake.subscription))
    })
}

fn unless_missing(error: ApiError) -> ApiResult<()> {
    if error.status == 404 { Ok(()) } else { Err(error) }
}
