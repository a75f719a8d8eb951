//! Answers a path that is no route: 501 if it is one of Pulsar's, and otherwise 404.
//!
//! Tools read every policy of what they manage, so one that is not built reads as what it is: unset.

use axum::{
    extract::State,
    http::{Method, StatusCode, Uri, request::Parts},
    response::{IntoResponse, Response},
};
use geminga_auth::Need::TenantAdmin;
use geminga_protocol::{Domain, NamespaceName, TopicName};
use percent_encoding::percent_decode_str;

use super::{NAMESPACE, TOPIC, place::Place, texts};
use crate::{
    Gateway,
    access::{Guard, Subject, authenticate},
    error::{ApiError, ApiResult},
    extract::{Query, quoted},
};

const UNBUILT_POLICIES: &str = "replication replicatorDispatchRate";
/// How the segments that follow a namespace, a topic or a subscription begin in the other routes that are not built.
const UNBUILT_ROUTES: &str = "0x clusterDispatchRate dispatch entryFilters replicat subscription";

fn is_unbuilt_policy(segment: &str) -> bool {
    UNBUILT_POLICIES.split_whitespace().any(|name| name == segment)
}

pub(crate) async fn answer_unknown_route(State(gateway): State<Gateway>, request: Parts) -> ApiResult<Response> {
    let (caller, Parts { method, uri, .. }) = (authenticate(&gateway, &request).await?, request);
    let segments = Vec::from_iter(uri.path().split('/').skip(1));
    // What applies by default is no policy's value here, so that cannot be answered.
    let reads_own = method == Method::GET && !Query::of(&uri).flag("applied")?;
    let (tenant, namespace, topic, policy) = match segments[..] {
        ["admin", "v2", "namespaces", tenant, namespace, policy] => (tenant, namespace, None, policy),
        ["admin", "v2", domain @ ("persistent" | "non-persistent"), tenant, namespace, topic, policy] => {
            (tenant, namespace, Domain::named(domain).zip(Some(topic)), policy)
        }
        _ => return Err(refusal(&uri, &segments)),
    };
    if !reads_own || !is_unbuilt_policy(policy) {
        return Err(refusal(&uri, &segments));
    }
    let decoded = |segment| percent_decode_str(segment).decode_utf8_lossy();
    let namespace = NamespaceName::new(&decoded(tenant).parse()?, &decoded(namespace))?;
    let topic = topic.map(|(domain, local)| TopicName::new(domain, &namespace, &decoded(local))).transpose()?;
    let guard = Guard::for_path(if topic.is_some() { TOPIC } else { NAMESPACE }, TenantAdmin);
    guard.check(&gateway, &caller, &Subject { topic: topic.clone(), ..Subject::namespace(namespace.clone()) }).await?;
    Ok(match (Place::existing(&gateway, namespace, topic).await?.topic, policy) {
        (None, "replication") => texts([gateway.catalogue.cluster()]).into_response(),
        _ => StatusCode::NO_CONTENT.into_response(),
    })
}

fn refusal(uri: &Uri, segments: &[&str]) -> ApiError {
    let path = quoted(uri.path());
    let is_unbuilt = |segment: &str| {
        is_unbuilt_policy(segment) || UNBUILT_ROUTES.split_whitespace().any(|start| segment.starts_with(start))
    };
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
