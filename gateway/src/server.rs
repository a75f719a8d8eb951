//! Accepts connections, and puts the routes together.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::{DefaultBodyLimit, Request, State},
    http::StatusCode,
    middleware,
    response::Redirect,
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceBuilder;
use utoipa_swagger_ui::{Config, SwaggerUi};

use crate::{Backend, Context, Gateway, GatewayConfig, access, api::Api, error::ApiError, extract, rest, websocket};

const HEADER_BYTES_MAX: usize = 64 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(200);
const DRAIN_TIME_MAX: Duration = Duration::from_secs(10);

/// The client's address.
#[derive(Clone, Copy)]
pub(crate) struct Peer(pub(crate) SocketAddr);

fn api() -> Api {
    let mut api = Api::default();
    rest::add_routes(&mut api);
    websocket::add_routes(&mut api);
    api
}

/// The document that `/openapi.json` serves.
pub fn openapi_json() -> serde_json::Result<String> {
    api().document().to_pretty_json()
}

/// Serves until `stopping` is cancelled, then lets requests and sockets finish what they have begun.
pub async fn serve(
    listener: TcpListener,
    config: GatewayConfig,
    backend: Backend,
    stopping: CancellationToken,
) -> io::Result<()> {
    let address = listener.local_addr()?.to_string();
    let (Backend { catalogue, router, storage_nodes }, standings, tasks) =
        (backend, Default::default(), TaskTracker::new());
    let gateway = Arc::new(Context { config, catalogue, router, storage_nodes, standings, address, stopping, tasks });
    let app = app(&gateway);
    while let Some(accepted) = gateway.stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, peer)) => {
                gateway.tasks.spawn(serve_connection(stream, peer, app.clone(), gateway.stopping.child_token()));
            }
            Err(error) => {
                tracing::warn!(%error, "a connection could not be accepted");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
    drop(listener);
    gateway.tasks.close();
    if tokio::time::timeout(DRAIN_TIME_MAX, gateway.tasks.wait()).await.is_err() {
        tracing::warn!(connections = gateway.tasks.len(), "some connections did not finish in time");
    }
    Ok(())
}

fn app(gateway: &Gateway) -> axum::Router {
    let api = api();
    // Swagger UI would otherwise send the document's address to a validator on the internet.
    let viewer = Config::from("/openapi.json").validator_url("none");
    api.guarded_routes(gateway)
        .route("/", get(Redirect::temporary("/docs/")))
        .route("/healthz", get("ok"))
        .route("/readyz", get(readiness))
        .merge(SwaggerUi::new("/docs").url("/openapi.json", api.document()).config(viewer))
        .fallback(rest::answer_unknown_route)
        .method_not_allowed_fallback(async |request: Request| {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes no {}", request.method()))
        })
        .layer(DefaultBodyLimit::max(extract::BODY_BYTES_MAX))
        .layer(middleware::from_fn_with_state(gateway.clone(), access::check_site))
        .with_state(gateway.clone())
}

/// It does not ask the catalogue, or a load balancer would drop every gateway while topics still flow.
async fn readiness(State(gateway): State<Gateway>) -> (StatusCode, &'static str) {
    match gateway.map().view() {
        view if view.halted.is_some() => (StatusCode::SERVICE_UNAVAILABLE, "the cluster is halted"),
        view if view.active_owners().is_empty() => (StatusCode::SERVICE_UNAVAILABLE, "no topic owner is running"),
        _ => (StatusCode::OK, "ok"),
    }
}

async fn serve_connection(stream: TcpStream, peer: SocketAddr, app: axum::Router, stopping: CancellationToken) {
    if let Err(error) = stream.set_nodelay(true) {
        return tracing::debug!(%peer, %error, "a connection failed");
    }
    let service = ServiceBuilder::new().map_request(extract::decode_plus).layer(Extension(Peer(peer))).service(app);
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(HEADER_BYTES_MAX)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service))
        .with_upgrades();
    let mut connection = std::pin::pin!(connection);
    let result = match stopping.run_until_cancelled(connection.as_mut()).await {
        Some(result) => result,
        None => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = result {
        tracing::debug!(%peer, %error, "a connection failed");
    }
}
