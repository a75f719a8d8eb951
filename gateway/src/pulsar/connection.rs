//! Reads a connection's frames, and passes each command to the task that it is for.

use std::{
    io,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use geminga_protocol::{
    FRAME_SLACK_BYTES, Frame, FrameError,
    proto::{Connected, ErrorCode, Features, NewTransactionResponse, Nothing, envelope::Command},
};
use tokio::{
    io::{AsyncRead, AsyncWriteExt},
    sync::Semaphore,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::task::TaskTracker;

use super::{
    PROTOCOL_VERSION, UNASKED,
    client::{Client, success},
    consumer::{self, ConsumerInput},
    credentials::{self, Expiry},
    endpoints::{COMMAND_BYTES_MIN, Charge, DISMISSAL_TIME_MAX, Endpoints, QUEUED_BYTES_MAX},
    inbox::Inbox,
    lookup,
    outbox::Outbox,
    producer::{self, Sent},
    refusal::Refusal,
    schemas,
    topic_lists::{self, Watchers},
};
use crate::{
    Gateway,
    access::Lapse,
    arrival::Arrival,
    server::{Peer, Stream},
};

const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(30);
const HANDSHAKE_BYTES_MAX: usize = 64 << 10;
const CLIENT_VERSION_BYTES_MAX: usize = 128;
const TICK: Duration = Duration::from_secs(5);
const SILENCE_BEFORE_PING: Duration = Duration::from_secs(30);
const SILENCE_MAX: Duration = Duration::from_mins(1);
/// How long a client that is doubted has to answer a ping.
pub(super) const PROBE_TIME: Duration = Duration::from_secs(4);
const CLOSING_TIME_MAX: Duration = Duration::from_secs(2);
/// How long reading may pause before producers that wait for a rate are asked to make way.
const CONGESTION_TIME: Duration = Duration::from_millis(200);
const QUEUED_BYTES_MIN: usize = 64 << 10;
/// What a command that gets a task of its own is charged at least, which bounds how many run at once.
const REQUEST_BYTES_MIN: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
enum Ending {
    #[error("the client has left")]
    Left,
    #[error("the client has been silent for too long")]
    Silent,
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The client is told why.
    #[error("{}", .0.reason)]
    Refused(Refusal),
}

impl From<Refusal> for Ending {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<FrameError> for Ending {
    fn from(error: FrameError) -> Self {
        Refusal::not_allowed(error).into()
    }
}

pub(crate) async fn serve(gateway: Gateway, mut stream: impl Stream, peer: Peer) {
    let (address, stopping, mut inbox) = (peer.address, gateway.stopping.child_token(), Inbox::default());
    let greeting = timeout(HANDSHAKE_TIME_MAX, greet(gateway, peer, &mut stream, &mut inbox));
    let ending = match stopping.run_until_cancelled(greeting).await {
        None => return,
        Some(Err(_)) => Ending::Silent,
        Some(Ok(Err(Ending::Refused(refusal)))) => refuse(stream, refusal).await,
        Some(Ok(Err(ending))) => ending,
        Some(Ok(Ok((client, expiry)))) => {
            let client = Arc::new(client);
            let mut conversation = pin!(converse(client.clone(), expiry, stream, inbox));
            tokio::select! {
                ending = &mut conversation => ending,
                (tenant, _) = client.tenant.wait() => tenant.turns.run(conversation).await,
            }
        }
    };
    match ending {
        Ending::Refused(Refusal { reason, .. }) => tracing::info!(peer = %address, ?reason, "a connection was closed"),
        ending => tracing::debug!(peer = %address, %ending, "a connection has ended"),
    }
}

async fn refuse(mut stream: impl Stream, refusal: Refusal) -> Ending {
    let mut frame = Vec::new();
    Frame::write(&mut frame, refusal.clone().answer(UNASKED), &[]);
    match timeout(CLOSING_TIME_MAX, async { stream.write_all(&frame).await.and(stream.shutdown().await) }).await {
        Ok(Err(error)) => error.into(),
        _ => refusal.into(),
    }
}

async fn greet(
    gateway: Gateway,
    peer: Peer,
    stream: &mut impl Stream,
    inbox: &mut Inbox,
) -> Result<(Client, Expiry), Ending> {
    let connect = loop {
        match inbox.take(HANDSHAKE_BYTES_MAX)?.map(|(frame, _)| frame.command) {
            Some(Command::Connect(connect)) => break connect,
            Some(_) => return Err(Refusal::not_allowed("the first command must be Connect").into()),
            None => inbox.fill(stream, None).await?.then_some(()).ok_or(Ending::Left)?,
        }
    };
    let (caller, expiry) = credentials::authenticate(&gateway, &peer, &connect).await?;
    let (outbox, no_tenant) = (Outbox::default(), gateway.tenants.of(None));
    outbox.answer(Command::Connected(Connected {
        server_version: concat!("Geminga ", env!("CARGO_PKG_VERSION")).into(),
        protocol_version: Some(connect.protocol_version().min(PROTOCOL_VERSION)),
        max_message_size: Some(gateway.config.message_bytes_max as i32),
        features: Some(Features {
            auth_refresh: None,
            topic_watchers: Some(true),
            counting_without_creating: Some(true),
        }),
    }));
    let version = connect.client_version[..connect.client_version.floor_char_boundary(CLIENT_VERSION_BYTES_MAX)].into();
    Ok((
        Client {
            no_tenant: (no_tenant.clone(), no_tenant.sockets.lend(1)),
            gateway,
            caller,
            version,
            outbox,
            doubted: Default::default(),
            congested: Default::default(),
            tenant: Default::default(),
            has_produced: false.into(),
            is_dismissed: false.into(),
        },
        expiry,
    ))
}

/// However it ends, what was read is still stored or acknowledged, and answered if the client is there to hear.
async fn converse(client: Arc<Client>, expiry: Expiry, stream: impl Stream, inbox: Inbox) -> Ending {
    let ((input, output), tasks, stopping) =
        (tokio::io::split(stream), TaskTracker::new(), client.gateway.stopping.child_token());
    let mut connection = Connection {
        producers: Endpoints::new(client.clone()),
        consumers: Endpoints::new(client.clone()),
        watchers: Watchers::default(),
        budget: Arc::new(Semaphore::new(QUEUED_BYTES_MAX)),
        client: client.clone(),
        tasks: tasks.clone(),
        expiry,
        last_heard: Instant::now(),
        probed: None,
        next_tick: Instant::now() + TICK,
    };
    let mut writing = Box::pin(client.outbox.write_to(output));
    let (ending, can_write) = tokio::select! {
        Err(ending) = connection.read(input, inbox) => (ending, true),
        () = stopping.cancelled() => (Ending::Left, true),
        reason = Lapse::by_revocation(&client.gateway, &client.caller) => (Refusal::new(ErrorCode::Authentication, reason).into(), true),
        written = &mut writing => (written.map_or_else(Ending::Io, |()| Ending::Left), false),
    };
    client.is_dismissed.store(stopping.is_cancelled() || matches!(ending, Ending::Refused(_)), Relaxed);
    drop(connection);
    tasks.close();
    let is_unknown = matches!(&ending, Ending::Refused(refusal) if refusal.code == ErrorCode::Authentication);
    let finishing = async {
        timeout(if is_unknown { DISMISSAL_TIME_MAX } else { Duration::MAX }, tasks.wait()).await.ok();
        if let Ending::Refused(refusal) = &ending {
            client.outbox.answer(refusal.clone().answer(UNASKED));
        }
        client.outbox.close();
        tokio::time::sleep(if is_unknown { DISMISSAL_TIME_MAX } else { CLOSING_TIME_MAX }).await;
    };
    tokio::select! {
        () = finishing => {}
        _ = writing, if can_write => {}
    }
    client.outbox.close();
    tasks.wait().await;
    ending
}

struct Connection {
    client: Arc<Client>,
    producers: Endpoints<Sent>,
    consumers: Endpoints<ConsumerInput>,
    watchers: Watchers,
    budget: Arc<Semaphore>,
    tasks: TaskTracker,
    expiry: Expiry,
    last_heard: Instant,
    probed: Option<Instant>,
    next_tick: Instant,
}

impl Connection {
    async fn read(
        &mut self,
        mut stream: impl AsyncRead + Unpin,
        mut inbox: Inbox,
    ) -> Result<std::convert::Infallible, Ending> {
        let size_max = self.client.gateway.config.message_bytes_max + FRAME_SLACK_BYTES;
        loop {
            while let Some((frame, arrival)) = inbox.take(size_max)? {
                let charge = self.charge(&frame).await?;
                match frame.command {
                    Command::AuthResponse(response) => Box::pin(self.expiry.refresh(&self.client, response)).await?,
                    _ => self.handle(frame, arrival, charge)?,
                }
            }
            tokio::select! {
                biased;
                filled = timeout_at(self.deadline(), inbox.fill(&mut stream, Some(&self.client))) => if let Ok(filled) = filled {
                    filled?.then_some(()).ok_or(Ending::Left)?;
                    self.last_heard = Instant::now();
                },
                () = self.client.doubted.notified(), if self.probed.is_none() => {
                    self.probed = Some(Instant::now());
                    self.client.outbox.answer(Command::Ping(Nothing {}));
                }
            }
            if inbox.waits_for_memory() {
                self.excuse_silence();
            }
            self.keep_time()?;
        }
    }

    fn deadline(&self) -> Instant {
        let deadlines = self.expiry.deadline().into_iter().chain(self.probed.map(|time| time + PROBE_TIME));
        deadlines.fold(self.next_tick, Instant::min)
    }

    fn keep_time(&mut self) -> Result<(), Ending> {
        let now = Instant::now();
        self.expiry.take_step(&self.client, now)?;
        self.probed.take_if(|time| self.last_heard >= *time);
        if self.probed.is_some_and(|time| now >= time + PROBE_TIME) {
            return Err(Ending::Silent);
        }
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            match now - self.last_heard {
                silence if silence >= SILENCE_MAX => return Err(Ending::Silent),
                silence if silence >= SILENCE_BEFORE_PING => self.client.outbox.answer(Command::Ping(Nothing {})),
                _ => {}
            }
        }
        Ok(())
    }

    async fn charge(&mut self, frame: &Frame) -> Result<Charge, Ending> {
        let is_light =
            matches!(frame.command, Command::Publish(_) | Command::Ack(_) | Command::Flow(_) | Command::Redeliver(_));
        let least = if is_light { COMMAND_BYTES_MIN } else { REQUEST_BYTES_MIN };
        // A connection with a small part of the memory is charged more.
        let buffer_bytes = self.client.buffer_bytes();
        let scale = QUEUED_BYTES_MAX / buffer_bytes.clamp(QUEUED_BYTES_MIN, QUEUED_BYTES_MAX);
        let bytes = ((least + frame.size) * scale).min(QUEUED_BYTES_MAX) as u32;
        if self.client.outbox.takes_answers(buffer_bytes)
            && let Ok(charge) = self.budget.clone().try_acquire_many_owned(bytes)
        {
            return Ok(charge);
        }
        let (client, mut room) = (self.client.clone(), pin!(self.budget.clone().acquire_many_owned(bytes)));
        loop {
            let charged = async {
                if !client.outbox.takes_answers(buffer_bytes) {
                    client.outbox.until(|it| it.takes_answers(buffer_bytes)).await;
                }
                room.as_mut().await
            };
            if let Ok(charge) = timeout(CONGESTION_TIME, charged).await {
                return charge.map_err(|_| Ending::Left);
            }
            client.congested.notify_waiters();
            self.excuse_silence();
            self.keep_time()?;
        }
    }

    /// The client's pings are not being read. It is we who are slow, unless it takes no answers.
    fn excuse_silence(&mut self) {
        if self.client.outbox.takes_answers(self.client.buffer_bytes()) {
            self.last_heard = Instant::now();
            if self.last_heard >= self.next_tick {
                self.client.outbox.answer(Command::Pong(Nothing {}));
            }
        }
    }

    fn request<F>(&self, charge: Charge, answer: impl FnOnce(Arc<Client>) -> F)
    where
        F: Future<Output = Command> + Send + 'static,
    {
        let (client, answer) = (self.client.clone(), answer(self.client.clone()));
        self.tasks.spawn(self.client.lender().0.turns.run(async move {
            client.outbox.answer(answer.await);
            drop(charge);
        }));
    }

    fn handle(
        &mut self,
        Frame { command, entry, .. }: Frame,
        arrival: Option<Box<Arrival>>,
        charge: Charge,
    ) -> Result<(), Ending> {
        let Self { client, producers, consumers, tasks, .. } = self;
        match command {
            Command::Publish(publish) => producers.pass(publish.producer_id, Sent { publish, entry, arrival }, charge),
            Command::Ack(ack) => consumers.pass(ack.consumer_id, ConsumerInput::Ack(ack), charge),
            Command::Flow(flow) => consumers.pass(flow.consumer_id, ConsumerInput::Flow(flow.permits), charge),
            Command::Redeliver(it) => consumers.pass(it.consumer_id, ConsumerInput::Redeliver(it), charge),
            Command::Seek(seek) => consumers.pass(seek.consumer_id, ConsumerInput::Seek(seek), charge),
            Command::Unsubscribe(it) => consumers.pass(it.consumer_id, ConsumerInput::Unsubscribe(it), charge),
            Command::LastMessageId(it) => consumers.pass(it.id, ConsumerInput::LastMessageId(it.request_id), charge),
            Command::ConsumerStats(it) => consumers.pass(it.consumer_id, ConsumerInput::Stats(it.request_id), charge),
            Command::Producer(open) => {
                if let Some(mailbox) = producers.open(open.producer_id, open.request_id, charge) {
                    tasks.spawn(producer::serve(client.clone(), open, mailbox));
                }
            }
            Command::Subscribe(subscribe) => {
                if let Some(mailbox) = consumers.open(subscribe.consumer_id, subscribe.request_id, charge) {
                    tasks.spawn(consumer::serve(client.clone(), subscribe, mailbox));
                }
            }
            Command::CloseProducer(close) => producers.close(close, charge),
            Command::CloseConsumer(close) => consumers.close(close, charge),
            Command::Ping(_) => client.outbox.answer(Command::Pong(Nothing {})),
            Command::Pong(_) => {}
            Command::Lookup(asked) => self.request(charge, |client| lookup::look_up(client, asked)),
            Command::CountPartitions(asked) => self.request(charge, |client| lookup::count_partitions(client, asked)),
            Command::ListTopics(asked) => self.request(charge, |client| topic_lists::list(client, asked)),
            Command::GetSchema(asked) => self.request(charge, |client| schemas::get(client, asked)),
            Command::RegisterSchema(asked) => self.request(charge, |client| schemas::register(client, asked)),
            Command::WatchTopics(asked) => _ = tasks.spawn(self.watchers.start(client.clone(), asked, charge)),
            Command::StopWatching(stop) => {
                self.watchers.stop(stop.watcher_id);
                client.outbox.answer(success(stop.request_id));
            }
            Command::FindCoordinator(asked) => {
                let failure = Refusal::unbuilt("transactions").into_failure(asked.request_id);
                client.outbox.answer(Command::FindCoordinatorResponse(failure));
            }
            Command::NewTransaction(asked) => {
                let ((code, reason), request_id) =
                    (Refusal::fields(Some(Refusal::unbuilt("transactions"))), asked.request_id);
                client.outbox.answer(Command::NewTransactionResponse(NewTransactionResponse {
                    request_id,
                    code,
                    reason,
                }));
            }
            _ => return Err(Refusal::not_allowed("a connected client does not send that command").into()),
        }
        Ok(())
    }
}
