//! The gateway: authenticates clients, speaks their protocols, and reaches topics through attachments.

mod access;
mod api;
mod error;
mod extract;
mod http;
mod json;
mod legacy;
mod plain;
mod policies;
mod pulsar;
mod rest;
mod server;
mod subscribing;
mod tls;
mod topic_lists;
mod websocket;

use std::{collections::BTreeSet, sync::Arc};

use geminga_auth::{Standing, TokenVerifier};
use geminga_cluster::ClusterMap;
use geminga_metadata::{Catalogue, Remembered};
use geminga_protocol::{NodeId, Persistence};
use geminga_routing::Router;
use geminga_rpc::{Dial, StorageService};
use geminga_schema::Registry;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use access::{AllowedOrigin, OriginError};
pub use http::openapi_json;
pub use server::{Listeners, serve};
pub use tls::{Tls, TlsError, TlsFiles};

pub struct GatewayConfig {
    pub verifier: Option<TokenVerifier>,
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
    pub catalogue: Catalogue,
    pub router: Router,
    /// Only to ask them how they are.
    pub storage_nodes: Dial<NodeId, dyn StorageService>,
}

/// What every handler can reach.
struct Context {
    config: GatewayConfig,
    catalogue: Catalogue,
    router: Router,
    storage_nodes: Dial<NodeId, dyn StorageService>,
    /// By role, and the names that were asked about.
    standings: Remembered<[String; 3], Standing>,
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
