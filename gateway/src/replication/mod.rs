//! The routes by which other clusters replicate to this one. They call as superusers.

mod entries;

use axum::{
    extract::{FromRequestParts, State},
    http::{StatusCode, header::CONTENT_TYPE, request::Parts},
    response::IntoResponse,
};
use geminga_auth::Need::Superuser;
use geminga_protocol::{TopicName, check_word};
use geminga_replication::{receive_settings, wire};
use geminga_routing::RoutingError;
use geminga_rpc::{OwnerError, TopicReply, TopicRequest};

use crate::{
    Gateway,
    access::Named,
    api::{Api, Route},
    error::{ApiError, ApiResult},
    extract::{Query, RawBody, quoted},
    rest::unexpected_reply,
};

pub(crate) fn add_routes(api: &mut Api) {
    fn between_clusters(route: &mut Route) -> &mut Route {
        route
            .carries_messages()
            .details("Only other clusters call it.")
            .query::<u32>("version", "Of the frames.")
            .query::<String>("source", "The caller's cluster.")
            .query::<String>("target", "This cluster.")
    }
    let (topic, settings) =
        (format!("{}/persistent/{{tenant}}/{{namespace}}/{{topic}}", wire::ROOT), format!("{}/settings", wire::ROOT));
    api.group("replication");
    between_clusters(api.get(format!("{topic}/entries"), Superuser, "Open a replicator", entries::open))
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .query::<i64>("log", "The topic's id at the source.")
        .query::<u32>("partitions", "Of the whole topic, for a partition.");
    between_clusters(api.post(format!("{topic}/acks"), Superuser, "Take replicated acknowledgements", take_acks))
        .takes_raw(wire::CONTENT_TYPE)
        .gives_raw(wire::CONTENT_TYPE);
    between_clusters(api.post(settings, Superuser, "Take replicated settings", take_settings))
        .query::<bool>("more", "Another page follows.")
        .takes_raw(wire::CONTENT_TYPE)
        .gives_raw(wire::CONTENT_TYPE);
}

/// The cluster that calls.
struct Source(String);

impl FromRequestParts<Gateway> for Source {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Gateway) -> ApiResult<Self> {
        let (query, own) = (Query::of(&parts.uri), gateway.catalogue.cluster());
        let [version, source, target] =
            ["version", "source", "target"].map(|name| query.text(name).unwrap_or_default());
        if version != wire::VERSION.to_string() {
            let reason = format!("this release replicates with version {}, and not {}", wire::VERSION, quoted(version));
            return Err(ApiError::bad_request(reason));
        }
        check_word("cluster", source)?;
        if target != own || source == own {
            let reason = format!("this is the cluster {own:?}, and not {}; correct its serviceUrl", quoted(target));
            return Err(ApiError::new(StatusCode::MISDIRECTED_REQUEST, reason));
        }
        Ok(Self(source.into()))
    }
}

impl Source {
    async fn check_sharing(&self, gateway: &Gateway, topic: &TopicName) -> ApiResult<()> {
        let (Self(source), map) = (self, gateway.map());
        if map.view().replicates_with(topic, source) || map.refresh().await?.replicates_with(topic, source) {
            return Ok(());
        }
        let reason = format!(
            "{} does not replicate {topic} with {source}, or has not been told yet",
            gateway.catalogue.cluster()
        );
        Err(ApiError::new(StatusCode::CONFLICT, reason))
    }
}

async fn take_acks(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
    source: Source,
    RawBody(body): RawBody,
) -> ApiResult<impl IntoResponse> {
    source.check_sharing(&gateway, &topic).await?;
    let request = TopicRequest::Ship(wire::decode(&body).map_err(ApiError::bad_request)?);
    let reply = match gateway.router.request(&topic, request.clone()).await {
        // A partitioned topic comes with the settings.
        Err(RoutingError::Owner(OwnerError::TopicNotFound(_))) if topic.as_partition().is_none() => {
            gateway.router.provide(&topic, 0).await?;
            gateway.router.request(&topic, request).await?
        }
        reply => reply?,
    };
    let TopicReply::Shipped(receipt) = reply else { return Err(unexpected_reply()) };
    Ok(([(CONTENT_TYPE, wire::CONTENT_TYPE)], wire::encode(&receipt).map_err(ApiError::internal)?))
}

async fn take_settings(
    State(gateway): State<Gateway>,
    Source(source): Source,
    query: Query,
    RawBody(body): RawBody,
) -> ApiResult<impl IntoResponse> {
    let (settings, view) = (wire::decode(&body).map_err(ApiError::bad_request)?, gateway.map().refresh().await?);
    let refused = receive_settings(&gateway.catalogue, &view, &source, settings, query.flag("more")?).await?;
    Ok(([(CONTENT_TYPE, wire::CONTENT_TYPE)], wire::encode(&refused).map_err(ApiError::internal)?))
}
