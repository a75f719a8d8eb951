//! Answers a path that is no route: 501 if it is one of Pulsar's, and otherwise 404.

use axum::{
    extract::State,
    http::{StatusCode, Uri, request::Parts},
};

use crate::{
    Gateway,
    access::authenticate,
    error::{ApiError, ApiResult},
    extract::quoted,
};

/// How the segments that follow a namespace, a topic or a subscription begin in the routes that are not built.
const UNBUILT_ROUTES: &str = "0x clusterDispatchRate dispatch entryFilters subscription";

pub(crate) async fn answer_unknown_route(State(gateway): State<Gateway>, request: Parts) -> ApiResult<()> {
    authenticate(&gateway, &request).await?;
    Err(refusal(&request.uri, &Vec::from_iter(request.uri.path().split('/').skip(1))))
}

fn refusal(uri: &Uri, segments: &[&str]) -> ApiError {
    let path = quoted(uri.path());
    let is_unbuilt = |segment: &str| UNBUILT_ROUTES.split_whitespace().any(|start| segment.starts_with(start));
    let is_pulsars = match segments[..] {
        ["ws", ..] => {
            let reason = format!(
                "there is no socket at {path}; use /ws/v2/producer/TOPIC, /ws/v2/reader/TOPIC or \
                 /ws/v2/consumer/TOPIC/SUBSCRIPTION, where TOPIC is persistent/tenant/namespace/topic"
            );
            let names_a_socket = matches!(segments[..], ["ws", "v2", "producer" | "consumer" | "reader", ..]);
            return ApiError::new(if names_a_socket { StatusCode::BAD_REQUEST } else { StatusCode::NOT_FOUND }, reason);
        }
        ["admin", "v2", "persistent" | "non-persistent", _, _, _, "subscription", _, next, ..]
        | ["admin", "v2", "persistent" | "non-persistent", _, _, _, next, ..]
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
