//! The broker itself: its health, its version, and whom it takes the caller for.

use std::time::Duration;

use axum::{Extension, Json, extract::State};
use geminga_auth::Need::{AnyRole, Superuser};
use geminga_metadata::{BUNDLES_AT_FIRST, CatalogueError};
use geminga_protocol::{
    HashRange, SYSTEM_TENANT, SubscriptionType, TenantInfo, Timestamp, TopicName, proto::MessageMetadata, stats::Client,
};
use geminga_routing::{Consumer, ConsumerOptions, Pacing, Producer, ProducerOptions};
use geminga_rpc::{ConsumerSpec, ProducerSpec, StartPosition};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    Gateway,
    access::{Caller, Subject, decide},
    api::Api,
    error::{ApiError, ApiResult},
};

const HEALTH_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Me {
    /// Null on a broker that asks for no token.
    role: Option<String>,
    is_superuser: bool,
    cluster: String,
    version: &'static str,
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("brokers");
    api.get("/admin/v2/brokers/health", Superuser, "Check health", health)
        .details("Publishes a message and reads it back. `/healthz` and `/readyz` need no token.")
        .gives_raw("text/plain");
    api.get("/admin/v2/brokers/ready", AnyRole, "Check readiness", "ok").gives_raw("text/plain");
    api.get("/admin/v2/brokers/version", AnyRole, "Show the version", env!("CARGO_PKG_VERSION"))
        .gives_raw("text/plain");
    api.get("/api/v1/me", AnyRole, "Show who the caller is", me).gives::<Me>();
}

async fn me(State(gateway): State<Gateway>, Extension(caller): Extension<Caller>) -> Json<Me> {
    Json(Me {
        role: caller.role(),
        is_superuser: decide(&gateway, &caller, Superuser, &Subject::default()).await.is_ok(),
        cluster: gateway.catalogue.cluster().into(),
        version: env!("CARGO_PKG_VERSION"),
    })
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
    let (name, client) = (format!("health-{:016x}", rand::random::<u64>()), Client::at(gateway.addresses.http));
    let options = ProducerOptions::new(ProducerSpec::shared(name.clone(), client.clone()));
    let mut producer = Producer::open(&gateway.router, &topic, options).await?;
    let metadata =
        MessageMetadata { producer_name: name.clone(), publish_time: Timestamp::now().0, ..Default::default() };
    producer.push(0, &metadata, b"", ());
    let id = producer.settle().await?.ok_or_else(|| ApiError::internal("the probe got no receipt"))?;
    producer.close().await;

    let (subscription, kind, start) = (name.parse()?, SubscriptionType::Exclusive, StartPosition::At(id.position));
    let spec = ConsumerSpec { durable: false, start, ..ConsumerSpec::new(subscription, kind, name, client) };
    let options = ConsumerOptions::new(spec, Pacing::Reader(1));
    let mut reader = Consumer::<()>::open(&gateway.router, &topic, options).await?;
    loop {
        reader.flush().await;
        reader.wait().await?;
        if let Some((read, delivery)) = reader.next_entry() {
            let is_whole = read == id && delivery.entry.is_some();
            return is_whole.then_some(()).ok_or_else(|| ApiError::internal("a message did not come back whole"));
        }
    }
}
