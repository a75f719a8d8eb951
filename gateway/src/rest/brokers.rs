//! The broker itself: its health, its version and where to reach it.

use std::time::Duration;

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, header::HOST},
};
use geminga_auth::Need::{ProduceOrConsume, Superuser};
use geminga_metadata::{BUNDLES_AT_FIRST, CatalogueError};
use geminga_protocol::{
    HashRange, HashingScheme, SubscriptionType, TenantInfo, Timestamp, TopicName, proto::MessageMetadata,
};
use geminga_routing::{Consumer, ConsumerOptions, Pacing, Producer, ProducerOptions, RoutingMode};
use geminga_rpc::{ConsumerSpec, ProducerSpec, StartPosition};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    Gateway,
    access::Named,
    api::Api,
    error::{ApiError, ApiResult},
};

/// Holds the broker's own topics, and is left out of the list of tenants.
pub(super) const SYSTEM_TENANT: &str = "geminga.system";
const HEALTH_TIMEOUT: Duration = Duration::from_secs(30);
const LOOKUP: &str = "/lookup/v2/topic/persistent/{tenant}/{namespace}/{topic}";

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Lookup {
    http_url: String,
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("brokers");
    api.get("/admin/v2/brokers/health", Superuser, "Check health", health)
        .details("Publishes a message and reads it back. `/healthz` and `/readyz` need no token.")
        .gives_raw("text/plain");
    api.get("/admin/v2/brokers/ready", Superuser, "Check readiness", "ok").gives_raw("text/plain");
    api.get("/admin/v2/brokers/version", Superuser, "Show the version", env!("CARGO_PKG_VERSION"))
        .gives_raw("text/plain");
    api.get(LOOKUP, ProduceOrConsume, "Look up a topic", look_up).gives::<Lookup>();
    api.get(format!("{LOOKUP}/bundle"), Superuser, "Look up a topic's bundle", bundle).gives_raw("text/plain");
}

/// The address that the client used, which also holds behind a load balancer or a mapped port.
pub(super) fn own_url(gateway: &Gateway, headers: &HeaderMap) -> String {
    format!("http://{}", headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or(&gateway.address))
}

async fn look_up(
    State(gateway): State<Gateway>,
    Named(topic): Named<TopicName>,
    headers: HeaderMap,
) -> ApiResult<Json<Lookup>> {
    gateway.catalogue.check_namespace(&topic.namespace()).await?;
    Ok(Json(Lookup { http_url: own_url(&gateway, &headers) }))
}

async fn bundle(State(gateway): State<Gateway>, Named(topic): Named<TopicName>) -> ApiResult<String> {
    let ranges = gateway.catalogue.bundles(&topic.namespace()).await?.into_iter().map(|bundle| bundle.name.range);
    Ok(ranges.filter(|range| range.contains(topic.bundle_hash())).map(|range| range.to_string()).collect())
}

async fn health(State(gateway): State<Gateway>) -> ApiResult<&'static str> {
    match tokio::time::timeout(HEALTH_TIMEOUT, publish_and_read(&gateway)).await {
        Ok(Ok(())) => Ok("ok"),
        Ok(Err(error)) => Err(ApiError::internal(error.reason)),
        Err(_) => Err(ApiError::internal("a message did not come back in time")),
    }
}

async fn health_topic(gateway: &Gateway) -> ApiResult<TopicName> {
    let (catalogue, topic) = (&gateway.catalogue, format!("{SYSTEM_TENANT}/broker/health").parse::<TopicName>()?);
    let namespace = topic.namespace();
    if catalogue.check_namespace(&namespace).await.is_err() {
        let info = TenantInfo { allowed_clusters: [catalogue.cluster().to_owned()].into(), ..TenantInfo::default() };
        for created in [
            catalogue.create_tenant(&namespace.tenant(), &info).await,
            catalogue.create_namespace(&namespace, &HashRange::equal_parts(BUNDLES_AT_FIRST)).await,
        ] {
            created.or_else(|error| if let CatalogueError::Exists(_) = error { Ok(()) } else { Err(error) })?;
        }
    }
    Ok(topic)
}

async fn publish_and_read(gateway: &Gateway) -> ApiResult<()> {
    let topic = health_topic(gateway).await?;
    let (name, address) = (format!("health-{:016x}", rand::random::<u64>()), gateway.address.clone());
    let (spec, routing) = (ProducerSpec { name: name.clone(), address: address.clone() }, RoutingMode::SinglePartition);
    let options = ProducerOptions { spec, routing, hashing: HashingScheme::default(), send_timeout: None };
    let mut producer = Producer::open(&gateway.router, &topic, options).await?;
    let metadata =
        MessageMetadata { producer_name: name.clone(), publish_time: Timestamp::now().0, ..Default::default() };
    producer.push(0, &metadata, b"", ());
    let id = loop {
        producer.flush().await;
        producer.wait().await?;
        if let Some(receipt) = producer.next_receipt() {
            break receipt.outcome.map_err(ApiError::internal)?;
        }
    };
    producer.close().await;

    let (subscription, kind, start) = (name.parse()?, SubscriptionType::Exclusive, StartPosition::At(id.position));
    let spec = ConsumerSpec { subscription, kind, durable: false, start, name, priority: 0, address };
    let (pacing, nack_delay) = (Pacing::Reader(1), Duration::ZERO);
    let options = ConsumerOptions { spec, start_partition: None, pacing, ack_timeout: None, nack_delay };
    let mut reader = Consumer::<()>::open(&gateway.router, &topic, options).await?;
    loop {
        reader.flush().await;
        reader.wait().await?;
        if let Some(message) = reader.next_message() {
            let is_whole = message.id == id && message.entry.is_some();
            return is_whole.then_some(()).ok_or_else(|| ApiError::internal("a message did not come back whole"));
        }
    }
}
