//! Keeps a connection to one process, and makes it anew when it is needed and gone.

use std::{io, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Dialer, connection::Connection, handshake::HandshakeError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a failure stands for the calls that follow it.
const RETRY_DELAY: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(super) struct Failure {
    pub(super) cause: String,
    /// The process is certainly not at its address.
    pub(super) is_gone: bool,
    time: Instant,
}

type Attempt = Shared<BoxFuture<'static, Result<Arc<Connection>, Failure>>>;

pub(super) struct Link {
    dialer: Dialer,
    peer: u64,
    pub(super) address: Arc<str>,
    pub(super) closed: CancellationToken,
    attempt: Mutex<Option<Attempt>>,
}

impl Link {
    pub(super) fn new(dialer: Dialer, peer: u64, address: &str) -> Self {
        Self { dialer, peer, address: address.into(), closed: CancellationToken::new(), attempt: Mutex::default() }
    }

    pub(super) fn open_connection(&self) -> Option<Arc<Connection>> {
        self.attempt.lock().as_ref()?.peek()?.clone().ok()
    }

    pub(super) fn connection(&self) -> Attempt {
        let mut slot = self.attempt.lock();
        let last_cause = match slot.as_ref().map(|attempt| (attempt, attempt.clone().now_or_never())) {
            Some((_, Some(Ok(connection)))) if connection.closed.is_cancelled() => None,
            Some((_, Some(Err(failure)))) if failure.time.elapsed() >= RETRY_DELAY => Some(failure.cause),
            Some((attempt, _)) => return attempt.clone(),
            None => None,
        };
        // A task of its own, so that it goes on when a caller gives up.
        let task = tokio::spawn(self.connect(last_cause));
        let ended =
            |error: tokio::task::JoinError| Failure { cause: error.to_string(), is_gone: false, time: Instant::now() };
        slot.insert(task.map(move |outcome| outcome.map_err(ended)?).boxed().shared()).clone()
    }

    fn connect(&self, last_cause: Option<String>) -> impl Future<Output = Result<Arc<Connection>, Failure>> + use<> {
        let (Dialer { network, credentials }, peer) = (self.dialer.clone(), self.peer);
        let (address, closed) = (self.address.clone(), self.closed.child_token());
        async move {
            let connect = async { credentials.connect(network.connect(&address).await?, peer).await };
            let error = match closed.run_until_cancelled(tokio::time::timeout(CONNECT_TIMEOUT, connect)).await {
                Some(Ok(Ok(stream))) => return Ok(Connection::start(stream, address, closed)),
                Some(Ok(Err(error))) => error,
                Some(Err(_)) | None => io::Error::from(io::ErrorKind::TimedOut).into(),
            };
            let is_gone = match &error {
                HandshakeError::Io(error) => error.kind() == io::ErrorKind::ConnectionRefused,
                error => matches!(error, HandshakeError::Replaced),
            };
            let cause = format!("cannot connect to {address}: {error}");
            if last_cause.as_ref() != Some(&cause) && !closed.is_cancelled() {
                tracing::warn!("{cause}");
            }
            Err(Failure { cause, is_gone, time: Instant::now() })
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}
