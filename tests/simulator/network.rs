//! Hosts that freeze and die, and links that are slow, cut or reset.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use geminga_rpc::socket::{Credentials, Network, Service, Stream, serve_connection};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, distr::uniform::SampleRange, rngs::SmallRng};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::Notify,
};
use tokio_util::sync::CancellationToken;

/// One run of one process.
pub(crate) type Host = usize;

pub(crate) const CATALOGUE: Host = 0;
const BUFFER_BYTES: usize = 4096;

pub(crate) struct World {
    pub(crate) credentials: Arc<Credentials>,
    random: Mutex<SmallRng>,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) frozen: BTreeSet<Host>,
    pub(crate) cuts: BTreeSet<(Host, Host)>,
    /// The share of operations that take long.
    pub(crate) roughness: f64,
    dead: BTreeSet<Host>,
    hosts: usize,
    listeners: BTreeMap<String, (Host, Service)>,
    connections: Vec<(Host, Host, CancellationToken)>,
}

impl World {
    pub(crate) fn new(seed: u64) -> Arc<Self> {
        let (credentials, random) =
            (Credentials::new(&[0; 32], 1, false).unwrap().into(), SmallRng::seed_from_u64(seed));
        Arc::new(Self { credentials, random: random.into(), state: Mutex::default(), changed: Notify::new() })
    }

    pub(crate) fn pick(&self, range: impl SampleRange<u64>) -> u64 {
        self.random.lock().random_range(range)
    }

    pub(crate) fn choose<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.pick(0..choices.len() as u64) as usize].clone()
    }

    pub(crate) async fn pause(&self, millis: impl SampleRange<u64>) {
        tokio::time::sleep(Duration::from_millis(self.pick(millis))).await;
    }

    /// Whether this operation is one of those that go badly. `weight` scales the chance.
    pub(crate) fn is_unlucky(&self, weight: f64) -> bool {
        let chance = self.state.lock().roughness * weight;
        self.random.lock().random_bool(chance)
    }

    pub(crate) async fn delay(&self, weight: f64) {
        if self.is_unlucky(weight) {
            self.pause(1..150).await;
        }
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_waiters();
    }

    pub(crate) fn new_host(&self) -> Host {
        let mut state = self.state.lock();
        state.hosts += 1;
        state.hosts
    }

    pub(crate) fn listen(&self, address: &str, host: Host, service: Service) {
        self.change(|state| drop(state.listeners.insert(address.into(), (host, service))));
    }

    /// What a dead host's leftover tasks try never gets out.
    pub(crate) fn kill(&self, host: Host) {
        self.reset(host);
        self.change(|state| {
            state.dead.insert(host);
            state.listeners.retain(|_, (listener, _)| *listener != host);
        });
    }

    /// Breaks a host's connections, with whatever is on its way.
    pub(crate) fn reset(&self, host: Host) {
        let mut state = self.state.lock();
        state.connections.extract_if(.., |(one, other, _)| [*one, *other].contains(&host)).for_each(|it| it.2.cancel());
    }

    pub(crate) async fn until(&self, holds: impl Fn(&State) -> bool) {
        loop {
            let changed = pin!(self.changed.notified());
            if holds(&self.state.lock()) {
                return;
            }
            changed.await;
        }
    }

    /// Carries something from one host to another, whenever that can be.
    pub(crate) async fn carry(&self, from: Host, to: Host) {
        self.delay(0.1).await;
        self.until(|state| state.is_open(from, to)).await;
    }

    async fn pump(
        &self,
        from: Host,
        to: Host,
        mut reader: impl AsyncRead + Unpin,
        mut writer: impl AsyncWrite + Unpin,
    ) {
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        while let Ok(1..) = reader.read_buf(&mut buffer).await {
            self.carry(from, to).await;
            if writer.write_all(&buffer).await.is_err() {
                break;
            }
            buffer.clear();
        }
        // Even the news of a close must get across.
        self.carry(from, to).await;
    }
}

impl State {
    fn is_open(&self, one: Host, other: Host) -> bool {
        let is_running = |host| !self.frozen.contains(&host) && !self.dead.contains(&host);
        is_running(one) && is_running(other) && !self.cuts.contains(&(one, other)) && !self.cuts.contains(&(other, one))
    }
}

pub(crate) struct HostNetwork(pub(crate) Arc<World>, pub(crate) Host);

#[async_trait]
impl Network for HostNetwork {
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Stream>> {
        let (world, client) = (self.0.clone(), self.1);
        world.until(|state| state.is_open(client, state.listeners.get(address).map_or(client, |it| it.0))).await;
        let (server, service) =
            world.state.lock().listeners.get(address).cloned().ok_or(io::ErrorKind::ConnectionRefused)?;
        let ((near, near_end), (far, far_end)) = (tokio::io::duplex(1 << 16), tokio::io::duplex(1 << 16));
        let broken = CancellationToken::new();
        world.state.lock().connections.push((client, server, broken.clone()));
        tokio::spawn(async move {
            let ((near_out, near_in), (far_out, far_in)) = (tokio::io::split(near_end), tokio::io::split(far_end));
            let serve = async {
                serve_connection(Box::new(far), &service, &world.credentials, ()).await.ok();
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = broken.cancelled() => {}
                () = world.pump(client, server, near_out, far_in) => {}
                () = serve => {}
                () = world.pump(server, client, far_out, near_in) => {}
            }
        });
        Ok(Box::new(near))
    }
}
