//! This gateway's figures for Prometheus. A caller sees its tenants', and a superuser the process's too.

use std::sync::atomic::Ordering::Relaxed;

use axum::{
    Extension,
    extract::State,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use geminga_auth::Need::{AnyRole, Superuser};
use geminga_protocol::TenantName;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use super::tenants::administered_by;
use crate::{
    Gateway, OPEN_METRICS,
    access::{Caller, Subject, decide},
    api::Api,
    error::{ApiError, ApiResult},
};

pub(super) fn add_routes(api: &mut Api) {
    api.group("brokers");
    api.get("/metrics", AnyRole, "Show metrics", show)
        .details("This gateway's, for the tenants of which the caller is an admin. A superuser gets all.")
        .gives_raw("application/openmetrics-text");
}

async fn show(State(gateway): State<Gateway>, Extension(caller): Extension<Caller>) -> ApiResult<Response> {
    let (mut registry, tenants) = (Registry::with_prefix("geminga"), administered_by(&gateway, &caller).await);
    let of_each = |read: &dyn Fn(&TenantName) -> u64| {
        Vec::from_iter(tenants.iter().map(|tenant| ([("tenant", tenant.to_string())], read(tenant))))
    };
    let account = |tenant: &TenantName| gateway.router.account(tenant.clone());
    for (name, help, values) in [
        ("published_messages", "Messages passed on to owners", of_each(&|it| account(it).publishing.passed().messages)),
        ("published_bytes", "Their bytes, with metadata", of_each(&|it| account(it).publishing.passed().bytes)),
        ("dispatched_messages", "Messages sent to consumers", of_each(&|it| account(it).dispatching.passed().messages)),
        ("dispatched_bytes", "Their bytes, as stored", of_each(&|it| account(it).dispatching.passed().bytes)),
        (
            "refusals",
            "Requests without the right",
            of_each(&|it| gateway.tenants.of(Some(it.clone())).refusals.load(Relaxed)),
        ),
    ] {
        let family = Family::<_, Counter>::default();
        values.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
        registry.register(format!("tenant_{name}"), help, family);
    }
    let connections = Family::<_, Gauge>::default();
    for (labels, count) in of_each(&|it| account(it).connections()) {
        connections.get_or_create(&labels).set(count.cast_signed());
    }
    registry.register("tenant_connections", "Open producers, consumers and readers", connections);

    let mut text = String::new();
    if decide(&gateway, &caller, Superuser, &Subject::default()).await.is_ok() {
        text = (gateway.process_metrics)().await.map_err(ApiError::internal)?;
        let (waiting, refusals) = (gateway.lobby.len() as i64, gateway.tenants.of(None).refusals.load(Relaxed));
        registry.register(
            "unauthenticated_connections",
            "Those that have not said who they are",
            ConstGauge::new(waiting),
        );
        registry.register(
            "refusals",
            "Bad credentials, and refusals that concern no tenant",
            ConstCounter::new(refusals),
        );
    }
    encode(&mut text, &registry).map_err(ApiError::internal)?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], text).into_response())
}
