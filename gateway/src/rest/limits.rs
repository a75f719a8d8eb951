//! The policies that limit clients: their rates and numbers, and what they may create.

use axum::{extract::State, http::StatusCode};
use geminga_auth::Need::TenantAdmin;
use geminga_protocol::{
    AutoSubscriptionCreation, AutoTopicCreation, DelayedDelivery, DispatchRate, PARTITIONS_MAX, Policies, Policy,
    PublishRate, SubscribeRate, SubscriptionAuthMode, SubscriptionTypes, TopicType, UNACKED_MAX, UNACKED_PER_CONSUMER,
    UNACKED_PER_SUBSCRIPTION,
};

use super::{
    TOPIC,
    place::Place,
    policy_routes::{
        Check, PolicyRoutes,
        Setter::{Own, Post},
        any_value, not_negative, unfit,
    },
};
use crate::{
    Gateway,
    api::Api,
    error::{ApiError, ApiResult},
    extract::Body,
};

const NO_LIMIT: &str = "0 for no limit. Those that are there stay.";

const fn count(policy: &'static Policy<i64>, noun: &'static str) -> PolicyRoutes<i64> {
    PolicyRoutes { policy, noun, details: NO_LIMIT, default: 0, check: not_negative }
}

const fn unacked(policy: &'static Policy<i64>, noun: &'static str, default: u64) -> PolicyRoutes<i64> {
    let details = "For Shared and Key_Shared. A batch counts as one. 0 for the most there can be.";
    PolicyRoutes { policy, noun, details, default: default.cast_signed(), check: check_unacked }
}

/// Each with its suffix on a namespace and on a topic.
const NUMBERS: [(PolicyRoutes<i64>, &str, &str); 7] = [
    (count(&Policies::PRODUCERS_MAX, "limit on producers"), "maxProducersPerTopic", "maxProducers"),
    (count(&Policies::CONSUMERS_MAX, "limit on consumers"), "maxConsumersPerTopic", "maxConsumers"),
    (
        count(&Policies::CONSUMERS_PER_SUBSCRIPTION, "limit on consumers per subscription"),
        "maxConsumersPerSubscription",
        "maxConsumersPerSubscription",
    ),
    (
        count(&Policies::SUBSCRIPTIONS_MAX, "limit on subscriptions"),
        "maxSubscriptionsPerTopic",
        "maxSubscriptionsPerTopic",
    ),
    (
        unacked(&Policies::UNACKED_PER_CONSUMER, "limit on unacknowledged messages per consumer", UNACKED_PER_CONSUMER),
        "maxUnackedMessagesPerConsumer",
        "maxUnackedMessagesOnConsumer",
    ),
    (
        unacked(
            &Policies::UNACKED_PER_SUBSCRIPTION,
            "limit on unacknowledged messages per subscription",
            UNACKED_PER_SUBSCRIPTION,
        ),
        "maxUnackedMessagesPerSubscription",
        "maxUnackedMessagesOnSubscription",
    ),
    (
        PolicyRoutes {
            details: "In seconds. Snapshots are also taken whenever they would shorten a recovery.",
            ..count(&Policies::SNAPSHOT_INTERVAL, "deduplication snapshot interval")
        },
        "deduplicationSnapshotInterval",
        "deduplicationSnapshotInterval",
    ),
];
const TOPICS: PolicyRoutes<i64> =
    PolicyRoutes { check: check_topics, ..count(&Policies::TOPICS_MAX, "limit on topics") };
const MESSAGE_SIZE: PolicyRoutes<i64> = PolicyRoutes {
    details: "The bytes of a payload, or of a batch as it is sent. 0 for --max-message-size, which it cannot exceed.",
    ..count(&Policies::MESSAGE_BYTES_MAX, "limit on message size")
};

pub(super) fn add_routes(api: &mut Api) {
    api.group("limits");
    for (routes, on_namespace, on_topic) in NUMBERS {
        routes.on_namespace(api, on_namespace, Post).on_topic(api, on_topic, Post);
    }
    TOPICS.on_namespace(api, "maxTopicsPerNamespace", Post);
    MESSAGE_SIZE.on_namespace(api, "maxMessageSize", Own).on_topic(api, "maxMessageSize", Own);
    for (path, kind) in [(super::NAMESPACE, "namespace"), (TOPIC, "topic")] {
        api.post(
            format!("{path}/maxMessageSize"),
            TenantAdmin,
            format!("Set a {kind}'s {}", MESSAGE_SIZE.noun),
            set_message_size,
        )
        .details(MESSAGE_SIZE.details)
        .takes::<i64>();
    }

    let details = "For each topic or partition. Producers wait, and nothing is dropped.";
    let default = PublishRate { messages: -1, bytes: -1 };
    on_both(
        api,
        "publishRate",
        PolicyRoutes { policy: &Policies::PUBLISH_RATE, noun: "publish rate", details, default, check: any_value },
    );
    for (suffix, policy, noun, details) in [
        (
            "dispatchRate",
            &Policies::DISPATCH_RATE,
            "dispatch rate",
            "For all subscriptions of a topic or partition together.",
        ),
        (
            "subscriptionDispatchRate",
            &Policies::SUBSCRIPTION_DISPATCH_RATE,
            "dispatch rate per subscription",
            "For each subscription, on each partition.",
        ),
        (
            "replicatorDispatchRate",
            &Policies::REPLICATOR_DISPATCH_RATE,
            "replication rate",
            "For each other cluster, on each partition.",
        ),
    ] {
        on_both(
            api,
            suffix,
            PolicyRoutes { policy, noun, details, default: DispatchRate::default(), check: check_dispatch_rate },
        );
    }
    let (policy, details) =
        (&Policies::SUBSCRIBE_RATE, "A consumer over it waits for up to 30 s, and is then refused.");
    on_both(
        api,
        "subscribeRate",
        PolicyRoutes {
            policy,
            noun: "subscribe rate",
            details,
            default: SubscribeRate::default(),
            check: check_subscribe_rate,
        },
    );

    let (policy, default) = (&Policies::DELAYS, DelayedDelivery::default());
    on_both(
        api,
        "delayedDelivery",
        PolicyRoutes { policy, noun: "delayed delivery", details: "", default, check: check_delays },
    );
    let (policy, details) = (&Policies::SUBSCRIPTION_TYPES, "An empty list allows all. A reader is Exclusive.");
    on_both(
        api,
        "subscriptionTypesEnabled",
        PolicyRoutes {
            policy,
            noun: "subscription types",
            details,
            default: SubscriptionTypes::new(),
            check: any_value,
        },
    );
    let (policy, default) =
        (&Policies::AUTO_SUBSCRIPTIONS, AutoSubscriptionCreation { allow_auto_subscription_creation: true });
    let details = "It concerns durable subscriptions.";
    on_both(
        api,
        "autoSubscriptionCreation",
        PolicyRoutes { policy, noun: "creation of subscriptions", details, default, check: any_value },
    );
    let (policy, default) = (&Policies::AUTO_TOPICS, AutoTopicCreation::default());
    PolicyRoutes { policy, noun: "creation of topics", details: "", default, check: check_auto_topics }.on_namespace(
        api,
        "autoTopicCreation",
        Post,
    );
    let (policy, default) = (&Policies::SUBSCRIPTION_AUTH_MODE, SubscriptionAuthMode::None);
    PolicyRoutes { policy, noun: "subscription auth mode", details: "", default, check: any_value }.on_namespace(
        api,
        "subscriptionAuthMode",
        Post,
    );
}

fn on_both<T>(api: &mut Api, suffix: &str, routes: PolicyRoutes<T>)
where
    T: Clone + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + utoipa::ToSchema,
{
    routes.on_namespace(api, suffix, Post).on_topic(api, suffix, Post);
}

/// For policies that come all at once.
pub(super) fn check_all(gateway: &Gateway, policies: &Policies) -> ApiResult<()> {
    fn check<T>(policies: &Policies, policy: &Policy<T>, check: Check<T>) -> ApiResult<()> {
        (policy.read)(policies).map_or(Ok(()), |value| check(&value, policies))
    }

    NUMBERS
        .iter()
        .map(|(routes, ..)| routes)
        .chain([&TOPICS, &MESSAGE_SIZE])
        .try_for_each(|it| check(policies, it.policy, it.check))?;
    check(policies, &Policies::DISPATCH_RATE, check_dispatch_rate)?;
    check(policies, &Policies::REPLICATOR_DISPATCH_RATE, check_dispatch_rate)?;
    check(policies, &Policies::SUBSCRIPTION_DISPATCH_RATE, check_dispatch_rate)?;
    check(policies, &Policies::SUBSCRIBE_RATE, check_subscribe_rate)?;
    check(policies, &Policies::DELAYS, check_delays)?;
    check(policies, &Policies::AUTO_TOPICS, check_auto_topics)?;
    check_message_size(gateway, policies.message_bytes_max)
}

pub(super) fn check_message_size(gateway: &Gateway, bytes: Option<i64>) -> ApiResult<()> {
    match gateway.config.message_bytes_max {
        most if bytes > Some(most as i64) => {
            Err(unfit(format!("maxMessageSize cannot exceed --max-message-size, which is {most}")))
        }
        _ => Ok(()),
    }
}

async fn set_message_size(
    State(gateway): State<Gateway>,
    place: Place,
    Body(bytes): Body<Option<i64>>,
) -> ApiResult<StatusCode> {
    check_message_size(&gateway, bytes)?;
    MESSAGE_SIZE.set(&gateway, &place, bytes).await
}

fn require(holds: bool, reason: impl ToString) -> ApiResult<()> {
    if holds { Ok(()) } else { Err(unfit(reason)) }
}

fn check_topics(count: &i64, _: &Policies) -> ApiResult<()> {
    require(*count >= 0, "maxTopicsPerNamespace must be 0 or more")
}

fn check_unacked(count: &i64, _: &Policies) -> ApiResult<()> {
    require(
        u64::try_from(*count).is_ok_and(|it| it <= UNACKED_MAX),
        format_args!("the limit must be from 0 to {UNACKED_MAX}"),
    )
}

fn check_period(seconds: i32, is_limited: bool) -> ApiResult<()> {
    require(seconds > 0 || !is_limited, "ratePeriodInSecond must be above 0")
}

fn check_dispatch_rate(rate: &DispatchRate, _: &Policies) -> ApiResult<()> {
    check_period(rate.period_seconds, rate.messages.max(rate.bytes) > 0)
}

fn check_subscribe_rate(rate: &SubscribeRate, _: &Policies) -> ApiResult<()> {
    check_period(rate.period_seconds, rate.count > 0)
}

fn check_delays(delays: &DelayedDelivery, _: &Policies) -> ApiResult<()> {
    require(delays.tick_time >= 0.0 && delays.max_delivery_delay_in_millis >= 0, "the times must not be negative")
}

fn check_auto_topics(policy: &AutoTopicCreation, _: &Policies) -> ApiResult<()> {
    match (policy.topic_type, policy.default_num_partitions) {
        _ if !policy.allow_auto_topic_creation => Ok(()),
        (None, _) => Err(unfit("topicType must be partitioned or non-partitioned")),
        (Some(TopicType::NonPartitioned), count) => {
            require(count.is_none_or(|it| it == 0), "defaultNumPartitions is for partitioned topics")
        }
        (_, Some(count)) if count > PARTITIONS_MAX.into() => Err(ApiError::new(
            StatusCode::NOT_ACCEPTABLE,
            format!("a topic can have at most {PARTITIONS_MAX} partitions"),
        )),
        (_, count) => require(count > Some(0), "partitioned topics need a defaultNumPartitions above 0"),
    }
}
