//! The gateway: authenticates clients, speaks their protocols, and reaches topics through attachments.

mod access;
mod api;
mod arrival;
mod audit;
mod bookmarks;
mod error;
mod extract;
mod http;
mod json;
mod legacy;
mod lobby;
mod pages;
mod plain;
mod policies;
mod pulsar;
mod quotas;
mod replication;
mod rest;
mod server;
mod subscribing;
mod tenants;
mod tls;
mod topic_lists;
mod websocket;

use std::{collections::BTreeSet, sync::Arc};

use futures_util::future::BoxFuture;
use geminga_auth::{Deputies, Narrower, TokenVerifier};
use geminga_cluster::ClusterMap;
use geminga_metadata::{Catalogue, LoadBoard};
use geminga_protocol::{MemberId, NodeId, Persistence};
use geminga_routing::Router;
use geminga_rpc::{Dial, StorageService};
use geminga_schema::Registry;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use access::{AllowedOrigin, KeyProvider, OriginError, ProviderError};
pub use http::openapi_json;
pub use server::{Listeners, serve};
pub use tls::{Tls, TlsError, TlsFiles};

pub const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct GatewayConfig {
    pub verifier: Option<TokenVerifier>,
    pub provider: Option<KeyProvider>,
    /// They go into the key for narrowed tokens, so that reading the catalogue is not enough to forge one.
    pub secrets: Vec<u8>,
    pub tls: Option<Tls>,
    /// The `host:port` at which clients reach the binary protocol, and the same with TLS, where that cannot be guessed.
    pub advertised: [Option<String>; 2],
    pub superusers: BTreeSet<String>,
    /// The role of callers that bring no token.
    pub anonymous_role: Option<String>,
    pub allowed_origins: Vec<AllowedOrigin>,
    /// Refuse requests for other hosts, which is how a web page would reach an open broker by DNS rebinding.
    pub loopback_hosts_only: bool,
    pub message_bytes_max: usize,
    /// What owners use for topics with no policy.
    pub persistence: Persistence,
}

impl GatewayConfig {
    /// If not, every caller is a superuser.
    pub fn authenticates(&self) -> bool {
        self.verifier.is_some() || self.tls.as_ref().is_some_and(Tls::names_roles)
    }
}

/// What a gateway stands in front of.
pub struct Backend {
    /// Differs from every other running gateway's.
    pub id: MemberId,
    pub board: Arc<dyn LoadBoard>,
    pub memory: Memory,
    pub catalogue: Catalogue,
    pub router: Router,
    /// Only to ask them how they are.
    pub storage_nodes: Dial<NodeId, dyn StorageService>,
    pub process_metrics: ProcessMetrics,
    /// Knows the tokens of the cluster's functions workers.
    pub deputies: Deputies,
}

/// Gives those of the process and its other services as OpenMetrics text, without the last line.
pub type ProcessMetrics = Box<dyn Fn() -> BoxFuture<'static, Result<String, std::fmt::Error>> + Send + Sync>;

#[derive(Clone, Copy)]
pub struct Memory {
    /// For the buffers of all sockets.
    pub socket_bytes: usize,
    /// For large frames and bodies that are still arriving.
    pub arriving_bytes: usize,
    pub unauthenticated_connections: usize,
}

/// What every handler can reach.
struct Context {
    config: GatewayConfig,
    catalogue: Catalogue,
    router: Router,
    storage_nodes: Dial<NodeId, dyn StorageService>,
    process_metrics: ProcessMetrics,
    narrower: Narrower,
    deputies: Deputies,
    revocations: access::Revocations,
    tenants: tenants::Tenants,
    quotas: quotas::Quotas,
    audit: audit::Audit,
    lobby: lobby::Lobby,
    schemas: Registry,
    topic_lists: topic_lists::TopicLists,
    addresses: server::Addresses,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Context {
    fn map(&self) -> &ClusterMap {
        self.router.owners().map()
    }
}

type Gateway = Arc<Context>;
