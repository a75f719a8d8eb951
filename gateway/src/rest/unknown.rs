//! Answers a path that is no route: 501 if it is one of Pulsar's, and otherwise 404.

use axum::{
    Extension,
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
};

use crate::{Gateway, access::authenticate, error::ApiError, extract::quoted, server::Peer};

/// How the segments that follow a namespace, a topic or a subscription begin in the routes that are not built.
const UNBUILT: [&str; 23] = [
    "0x",
    "antiAffinity",
    "auto",
    "backlog",
    "clusterSubscribeRate",
    "compaction",
    "deduplication",
    "delayedDelivery",
    "dispatch",
    "inactiveTopicPolicies",
    "max",
    "messageTTL",
    "offload",
    "persistence",
    "propert",
    "publishRate",
    "removeOffloadPolicies",
    "replicat",
    "retention",
    "subscribeRate",
    "subscription",
    "trim",
    "truncate",
];

pub(crate) async fn answer_unknown_route(
    State(gateway): State<Gateway>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    uri: Uri,
) -> ApiError {
    if let Err(refusal) = authenticate(&gateway.config, &peer, &headers, &uri) {
        return refusal;
    }
    let (path, segments) = (quoted(uri.path()), Vec::from_iter(uri.path().split('/').skip(1)));
    let is_unbuilt = |segment: &str| UNBUILT.iter().any(|start| segment.starts_with(start));
    let is_pulsars = match segments[..] {
        ["admin", "v2", "non-persistent", ..]
        | ["topics", "non-persistent", ..]
        | ["ws" | "lookup", "v2", _, "non-persistent", ..] => {
            return ApiError::unbuilt("non-persistent topics");
        }
        ["ws", "v3", ..] => return ApiError::unbuilt("consumers of several topics"),
        ["ws", ..] => {
            let reason = format!(
                "there is no socket at {path}; use /ws/v2/producer/TOPIC, /ws/v2/reader/TOPIC or \
                 /ws/v2/consumer/TOPIC/SUBSCRIPTION, where TOPIC is persistent/tenant/namespace/topic"
            );
            return ApiError::new(StatusCode::NOT_FOUND, reason);
        }
        ["admin", "v2", "persistent", _, _, _, "subscription", _, next, ..]
        | ["admin", "v2", "persistent", _, _, _, next, ..]
        | ["admin", "v2", "namespaces", _, _, next, ..] => is_unbuilt(next),
        ["admin", "v2", "schemas", _, _, _, "metadata"] | ["admin", "v2", "clusters" | "brokers", _, _, ..] => true,
        ["admin", "v3", ..] => true,
        _ => false,
    };
    match is_pulsars {
        true => ApiError::unbuilt(format_args!("the route {path}")),
        false => ApiError::new(StatusCode::NOT_FOUND, format!("there is no route {path}; /docs lists them")),
    }
}
