//! Tells a client with an HTTP service URL where to reach a topic, which is always this gateway.

use axum::{
    Extension, Json,
    extract::State,
    http::{HeaderMap, header::HOST, uri::Authority},
};
use geminga_auth::Need::{ProduceOrConsume, Superuser};
use geminga_protocol::TopicName;
use serde::Serialize;
use utoipa::ToSchema;

use crate::{Gateway, access::Named, api::Api, error::ApiResult, server::Peer};

const LOOKUP: &str = "/lookup/v2/topic/persistent/{tenant}/{namespace}/{topic}";

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Lookup {
    broker_url: String,
    /// There even with no TLS port, since the C++ client refuses an answer without it.
    broker_url_tls: String,
    http_url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    http_url_tls: Option<String>,
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("brokers");
    api.get(LOOKUP, ProduceOrConsume, "Look up a topic", look_up).gives::<Lookup>();
    api.get(format!("{LOOKUP}/bundle"), Superuser, "Look up a topic's bundle", bundle).gives_raw("text/plain");
}

fn authority(headers: &HeaderMap) -> Option<Authority> {
    headers.get(HOST)?.to_str().ok()?.parse().ok()
}

/// The address that the client used, which also holds behind a load balancer or a mapped port.
pub(super) fn own_url(gateway: &Gateway, peer: &Peer, headers: &HeaderMap) -> String {
    let address = authority(headers).map_or_else(|| gateway.addresses.http.to_string(), |it| it.to_string());
    format!("{}://{address}", if peer.uses_tls { "https" } else { "http" })
}

async fn look_up(
    State(gateway): State<Gateway>,
    Extension(peer): Extension<Peer>,
    Named(topic): Named<TopicName>,
    headers: HeaderMap,
) -> ApiResult<Json<Lookup>> {
    // Clients look a topic up each time that they reconnect, which must work while the catalogue is away.
    if gateway.map().view().bundle_of(&topic).is_none() {
        gateway.catalogue.check_namespace(&topic.namespace()).await?;
    }
    let (authority, used, addresses) = (authority(&headers), own_url(&gateway, &peer, &headers), &gateway.addresses);
    let host = authority.as_ref().map_or("localhost", Authority::host);
    let (broker_url, broker_url_tls) = gateway.binary_urls(Some(host));
    let (http_url, http_url_tls) = match peer.uses_tls {
        true => (format!("http://{host}:{}", addresses.http.port()), Some(used)),
        false => (used, addresses.https.map(|address| format!("https://{host}:{}", address.port()))),
    };
    Ok(Json(Lookup { broker_url, broker_url_tls, http_url, http_url_tls }))
}

async fn bundle(State(gateway): State<Gateway>, Named(topic): Named<TopicName>) -> ApiResult<String> {
    let ranges = gateway.catalogue.bundles(&topic.namespace()).await?.into_iter().map(|bundle| bundle.name.range);
    Ok(ranges.filter(|range| range.contains(topic.bundle_hash())).map(|range| range.to_string()).collect())
}
