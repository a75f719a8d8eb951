//! The HTTP port of a role that is no gateway: its probes and its metrics.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

use axum::{
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use clap::Args;
use geminga_gateway::OPEN_METRICS;
use tokio_util::sync::CancellationToken;

use crate::{commands::serving::listen, metrics::Metrics, values};

const NOT_READY: (StatusCode, &str) = (StatusCode::SERVICE_UNAVAILABLE, "waiting for the catalogue");

#[derive(Args)]
pub(super) struct HealthFlags {
    /// Where to answer /healthz, /readyz and /metrics, to anyone [default: nowhere]
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    http: Option<SocketAddr>,
}

#[derive(Clone)]
pub(super) struct Health {
    address: Option<SocketAddr>,
    ready: Arc<OnceLock<Metrics>>,
    stopping: CancellationToken,
}

impl HealthFlags {
    pub(super) fn serve(&self, stopping: &CancellationToken) -> anyhow::Result<Health> {
        let mut health = Health { address: None, ready: Arc::default(), stopping: stopping.clone() };
        let Some(listener) = self.http.map(|address| listen(address, "--http")).transpose()? else { return Ok(health) };
        health.address = Some(listener.local_addr()?);
        let probes = axum::Router::new().route("/healthz", get("ok")).route("/readyz", get(readiness));
        tokio::spawn(
            axum::serve(listener, probes.route("/metrics", get(scrape)).with_state(health.clone())).into_future(),
        );
        Ok(health)
    }
}

impl Health {
    /// For the list of the cluster's members. Empty if it has none that others could use.
    pub(super) fn shown_address(&self) -> String {
        self.address.filter(|it| !it.ip().is_unspecified()).map(|it| it.to_string()).unwrap_or_default()
    }

    pub(super) fn set_ready(&self, metrics: Metrics) {
        self.ready.get_or_init(|| metrics);
    }
}

async fn readiness(State(health): State<Health>) -> (StatusCode, &'static str) {
    match health.ready.get() {
        _ if health.stopping.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
        None => NOT_READY,
        Some(_) => (StatusCode::OK, "ok"),
    }
}

async fn scrape(State(health): State<Health>) -> Response {
    let Some(metrics) = health.ready.get().cloned() else { return NOT_READY.into_response() };
    match metrics.text().await {
        Ok(text) => ([(CONTENT_TYPE, OPEN_METRICS)], text + "# EOF\n").into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
