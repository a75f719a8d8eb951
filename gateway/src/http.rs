//! Serves HTTP connections, and puts the routes together.

use std::{sync::LazyLock, time::Duration};

use axum::{
    Extension,
    extract::{Request, State},
    http::{StatusCode, header::CONTENT_TYPE},
    middleware,
    response::IntoResponse,
    routing::get,
};
use geminga_protocol::CATALOGUE_HEADER;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tower::ServiceBuilder;
use utoipa_swagger_ui::{Config, SwaggerUi};

use crate::{
    Gateway, access,
    api::Api,
    error::{ApiError, ApiResult},
    legacy, pages, plain, replication, rest,
    server::{Peer, Stream},
    websocket,
};

const HEADER_BYTES_MAX: usize = 64 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);

fn api() -> Api {
    let mut api = Api::default();
    rest::add_routes(&mut api);
    plain::add_routes(&mut api);
    websocket::add_routes(&mut api);
    replication::add_routes(&mut api);
    api
}

/// The document that `/openapi.json` serves.
pub fn openapi_json() -> serde_json::Result<String> {
    api().document().to_pretty_json()
}

pub(crate) fn app(gateway: &Gateway) -> axum::Router {
    // Swagger UI would otherwise send the document's address to a validator on the internet.
    let viewer = Config::from("/openapi.json").validator_url("none");
    // With all the routes and models unfolded, a browser takes seconds for the page and for each click.
    let viewer = viewer.doc_expansion("none").default_models_expand_depth(0).filter(true);
    api()
        .guarded_routes(gateway)
        .merge(pages::routes())
        .route("/healthz", get(([(CATALOGUE_HEADER, gateway.catalogue.instance().to_string())], "ok")))
        .route("/readyz", get(readiness))
        .route("/openapi.json", get(document))
        .merge(SwaggerUi::new("/docs").config(viewer))
        .fallback(rest::answer_unknown_route)
        .method_not_allowed_fallback(async |request: Request| {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes no {}", request.method()))
        })
        .layer(middleware::from_fn_with_state(gateway.clone(), websocket::refuse_in_a_frame))
        .layer(middleware::from_fn_with_state(gateway.clone(), access::check_site))
        .with_state(gateway.clone())
}

/// Made when it is first asked for, since making it takes megabytes.
async fn document() -> ApiResult<impl IntoResponse> {
    static DOCUMENT: LazyLock<serde_json::Result<String>> = LazyLock::new(openapi_json);
    Ok(([(CONTENT_TYPE, "application/json")], DOCUMENT.as_deref().map_err(ApiError::internal)?))
}

/// It does not ask the catalogue, or a load balancer would drop every gateway while topics still flow.
async fn readiness(State(gateway): State<Gateway>) -> (StatusCode, &'static str) {
    match gateway.map().view() {
        view if view.halted.is_some() => (StatusCode::SERVICE_UNAVAILABLE, "the cluster is halted"),
        view if view.active_owners().is_empty() => (StatusCode::SERVICE_UNAVAILABLE, "no topic owner is running"),
        _ => (StatusCode::OK, "ok"),
    }
}

pub(crate) async fn serve(gateway: Gateway, app: axum::Router, stream: impl Stream, peer: Peer) {
    let (stopping, address) = (gateway.stopping.child_token(), peer.address);
    let respell = move |request| legacy::respell(gateway.catalogue.cluster(), request);
    let service = ServiceBuilder::new().map_request(respell).layer(Extension(peer)).service(app);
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
        tracing::debug!(peer = %address, %error, "a connection failed");
    }
}
