//! Accepts connections on each port, and hands them to their protocol.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures_util::future::OptionFuture;
use geminga_auth::{Identity, Narrower};
use geminga_metadata::CatalogueError;
use geminga_schema::Registry;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Backend, Context, Gateway, GatewayConfig,
    access::Revocations,
    http,
    lobby::{Lobby, Ticket},
    pulsar,
    quotas::Quotas,
    tenants::Tenants,
};

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(200);
/// The kernel would otherwise keep megabytes for each client that does not read.
#[cfg(target_os = "linux")]
const UNSENT_BYTES_MAX: u32 = 128 << 10;
const DRAIN_TIME_MAX: Duration = Duration::from_secs(10);

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

/// One thing for each port of a gateway. Those with TLS need [`GatewayConfig::tls`].
pub struct Listeners<T = TcpListener> {
    pub http: T,
    pub https: Option<T>,
    pub pulsar: Option<T>,
    pub pulsar_tls: Option<T>,
}

pub(crate) type Addresses = Listeners<SocketAddr>;

impl Listeners {
    pub fn addresses(&self) -> io::Result<Listeners<SocketAddr>> {
        let of = |listener: &Option<TcpListener>| listener.as_ref().map(TcpListener::local_addr).transpose();
        Ok(Listeners {
            http: self.http.local_addr()?,
            https: of(&self.https)?,
            pulsar: of(&self.pulsar)?,
            pulsar_tls: of(&self.pulsar_tls)?,
        })
    }
}

impl Context {
    /// The URLs of the binary protocol, without TLS and with. Clients want both, so a port that is not open is
    /// stood in for by the other. `host` is where the client reached us, if it has said.
    pub(crate) fn binary_urls(&self, host: Option<&str>) -> (String, String) {
        let (Listeners { http, pulsar, pulsar_tls, .. }, [advertised, advertised_tls]) =
            (&self.addresses, &self.config.advertised);
        let guess =
            |address: &SocketAddr| host.map_or_else(|| address.to_string(), |it| format!("{it}:{}", address.port()));
        let plain = advertised.clone().unwrap_or_else(|| guess(pulsar.as_ref().unwrap_or(http)));
        let tls = advertised_tls.clone().or_else(|| pulsar_tls.as_ref().map(guess));
        (format!("pulsar://{plain}"), format!("pulsar+ssl://{}", tls.as_ref().unwrap_or(&plain)))
    }
}

/// The other end of a connection.
#[derive(Clone)]
pub(crate) struct Peer {
    pub(crate) address: SocketAddr,
    pub(crate) uses_tls: bool,
    /// Who its certificate says that it is.
    pub(crate) certified: Option<Identity>,
    pub(crate) ticket: Arc<Ticket>,
}

#[derive(Clone)]
enum Protocol {
    Http(axum::Router),
    Pulsar,
}

/// Serves until `stopping` is cancelled, then lets requests and sockets finish what they have begun.
pub async fn serve(
    listeners: Listeners,
    config: GatewayConfig,
    backend: Backend,
    stopping: CancellationToken,
) -> io::Result<()> {
    let Backend { id, board, memory, catalogue, router, storage_nodes, process_metrics, deputies } = backend;
    let revocations = Revocations::default();
    let prepare = async {
        loop {
            match revocations.catch_up(&catalogue).await.and(catalogue.token_seed().await) {
                Err(error @ CatalogueError::Unavailable(_)) => tracing::warn!(%error, "waiting for the catalogue"),
                seed => return seed.map_err(io::Error::other),
            }
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
        }
    };
    let Some(seed) = stopping.run_until_cancelled(prepare).await else { return Ok(()) };
    let gateway = Arc::new(Context {
        addresses: listeners.addresses()?,
        schemas: Registry::new(catalogue.clone()),
        narrower: Narrower::new(&seed?, &config.secrets).map_err(io::Error::other)?,
        config,
        catalogue,
        router,
        storage_nodes,
        process_metrics,
        deputies,
        revocations,
        tenants: Tenants::new(&memory),
        quotas: Quotas::new(id, board),
        audit: Default::default(),
        lobby: Lobby::new(memory.unauthenticated_connections),
        topic_lists: Default::default(),
        stopping,
        tasks: TaskTracker::new(),
    });
    // The loops in the background make up for a failure.
    gateway.survey().await.ok();
    gateway.apply_quotas();

    let web = Protocol::Http(http::app(&gateway));
    let accepting = async {
        tokio::join!(
            accept(&gateway, Some(listeners.http), web.clone(), false),
            accept(&gateway, listeners.https, web, true),
            accept(&gateway, listeners.pulsar, Protocol::Pulsar, false),
            accept(&gateway, listeners.pulsar_tls, Protocol::Pulsar, true),
        )
    };
    let serving = async {
        gateway.stopping.run_until_cancelled(accepting).await;
        gateway.tasks.close();
        if tokio::time::timeout(DRAIN_TIME_MAX, gateway.tasks.wait()).await.is_err() {
            tracing::warn!(connections = gateway.tasks.len(), "some connections did not finish in time");
        }
        gateway.audit.settle().await;
    };
    tokio::select! {
        () = serving => {}
        () = Box::pin(keep_current(&gateway)) => {}
    }
    Ok(())
}

/// All that is done once a second is done together, so that an idle gateway wakes only once for it.
pub(crate) fn next_beat() -> Instant {
    static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
    *FIRST + Duration::from_secs(FIRST.elapsed().as_secs() + 1)
}

/// Never ends.
async fn keep_current(gateway: &Context) {
    let config = &gateway.config;
    _ = tokio::join!(
        OptionFuture::from(config.tls.as_ref().map(|tls| tls.follow_files())),
        OptionFuture::from(config.provider.as_ref().map(|provider| provider.follow(gateway))),
        gateway.follow_revocations(),
        gateway.tenants.follow(gateway.map()),
        gateway.tenants.review_use(&gateway.router),
        gateway.share_usage(),
        gateway.keep_surveying(),
        gateway.audit.store(&gateway.catalogue),
    );
}

async fn accept(gateway: &Gateway, listener: Option<TcpListener>, protocol: Protocol, uses_tls: bool) {
    let Some(listener) = listener else { return };
    loop {
        match listener.accept().await {
            Ok((stream, address)) => {
                let peer = Peer { address, uses_tls, certified: None, ticket: Arc::new(gateway.lobby.enter().await) };
                let evicted = peer.ticket.evicted.clone();
                let served = serve_connection(gateway.clone(), stream, peer, protocol.clone());
                gateway.tasks.spawn(async move {
                    let outcome = evicted.run_until_cancelled(served).await;
                    let outcome = outcome.unwrap_or_else(|| Err(io::Error::other("too many had not authenticated")));
                    outcome.unwrap_or_else(|error| tracing::debug!(peer = %address, %error, "a connection failed"));
                });
            }
            Err(error) => {
                tracing::warn!(%error, "a connection could not be accepted");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

async fn serve_connection(gateway: Gateway, stream: TcpStream, peer: Peer, protocol: Protocol) -> io::Result<()> {
    stream.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES_MAX)?;
    if !peer.uses_tls {
        protocol.speak(gateway, stream, peer).await;
        return Ok(());
    }
    let tls = gateway.config.tls.as_ref().ok_or_else(|| io::Error::other("the port has no certificate"))?;
    // Boxed, so that connections without TLS do not pay for its state.
    if let Some(accepted) = gateway.stopping.run_until_cancelled(Box::pin(tls.accept(stream))).await {
        let (stream, certified) = accepted?;
        protocol.speak(gateway, stream, Peer { certified, ..peer }).await;
    }
    Ok(())
}

impl Protocol {
    async fn speak(self, gateway: Gateway, stream: impl Stream, peer: Peer) {
        match self {
            // A crowd that is connecting must not come before those who have.
            Self::Http(app) => gateway.tenants.of(None).turns.run(http::serve(gateway, app, stream, peer)).await,
            Self::Pulsar => Box::pin(pulsar::serve(gateway, stream, peer)).await,
        }
    }
}
