//! Stands between the broker and a server, to note what is asked, to fail, and to withhold one answer.

use std::sync::Arc;

use memchr::memmem;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{oneshot, watch},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use super::soon;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Up,
    /// Closes every connection.
    Down,
    /// Passes nothing on.
    Silent,
}

/// It springs at the first answer on a connection that has sent these, in order.
struct Trap {
    patterns: Vec<&'static str>,
    sprung: oneshot::Sender<TcpStream>,
}

struct Shared {
    server: String,
    mode: watch::Sender<Mode>,
    trap: Mutex<Option<Trap>>,
    heads: Mutex<Vec<String>>,
}

pub(crate) struct Relay {
    pub(crate) address: String,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub(crate) async fn to(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, mode) = (listener.local_addr().unwrap().to_string(), watch::Sender::new(Mode::Up));
        let shared = Arc::new(Shared { server: server.into(), mode, trap: Mutex::default(), heads: Mutex::default() });
        let (own, mut connections) = (shared.clone(), JoinSet::new());
        let accept = async move {
            loop {
                connections.spawn(carry(own.clone(), listener.accept().await.unwrap().0));
            }
        };
        Self { address, shared, _task: AbortOnDropHandle::new(tokio::spawn(accept)) }
    }

    pub(crate) fn go_down(&self) {
        self.shared.mode.send_replace(Mode::Down);
    }

    pub(crate) fn go_silent(&self) {
        self.shared.mode.send_replace(Mode::Silent);
    }

    pub(crate) fn come_back(&self) {
        self.shared.mode.send_replace(Mode::Up);
    }

    /// The server has then done what was asked, and the broker waits to hear so until the connection is dropped.
    pub(crate) fn withhold(&self, patterns: &[&'static str]) -> impl Future<Output = TcpStream> + use<> {
        let (sprung, connection) = oneshot::channel();
        *self.shared.trap.lock() = Some(Trap { patterns: patterns.into(), sprung });
        let what = format!("{patterns:?}");
        async move { soon(&what, connection).await.unwrap() }
    }

    /// The heads of all HTTP requests so far that begin so.
    pub(crate) fn requests(&self, start: &str) -> Vec<String> {
        self.shared.heads.lock().iter().filter(|head| head.starts_with(start)).cloned().collect()
    }
}

async fn carry(shared: Arc<Shared>, mut client: TcpStream) -> std::io::Result<()> {
    let (mut server, mut mode) = (TcpStream::connect(&shared.server).await?, shared.mode.subscribe());
    [&client, &server].into_iter().try_for_each(|stream| stream.set_nodelay(true))?;
    let (mut asked, mut answered, mut seen) = (vec![0; 1 << 16], vec![0; 1 << 16], Vec::new());
    loop {
        let current = *mode.borrow_and_update();
        tokio::select! {
            biased;
            () = async {}, if current == Mode::Down => return Ok(()),
            _ = mode.changed() => {}
            count = client.read(&mut asked), if current == Mode::Up => {
                let bytes = match count? {
                    0 => return Ok(()),
                    count => &asked[..count],
                };
                if ["GET /", "PUT /", "POST /", "DELETE /"].iter().any(|start| bytes.starts_with(start.as_bytes())) {
                    let head = &bytes[..memmem::find(bytes, b"\r\n\r\n").unwrap_or(bytes.len())];
                    shared.heads.lock().push(String::from_utf8_lossy(head).into());
                }
                let wanted = shared.trap.lock().as_ref().map(|trap| trap.patterns.clone()).unwrap_or_default();
                if !wanted.starts_with(&seen) {
                    seen.clear();
                }
                seen.extend(wanted.get(seen.len()).filter(|next| memmem::find(bytes, next.as_bytes()).is_some()));
                server.write_all(bytes).await?;
            }
            count = server.read(&mut answered), if current == Mode::Up => {
                let bytes = match count? {
                    0 => return Ok(()),
                    count => &answered[..count],
                };
                let trap = shared.trap.lock().take_if(|trap| trap.patterns == seen);
                if let Some(trap) = trap {
                    trap.sprung.send(client).ok();
                    return Ok(());
                }
                client.write_all(bytes).await?;
            }
        }
    }
}
