//! Stores the entries that another cluster sends for one topic, each marked with where it was published.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use axum::{Extension, extract::State, http::request::Parts, response::Response};
use futures_util::{SinkExt, StreamExt};
use geminga_protocol::{
    CheckedEntry, CompatibilityStrategy, Entry, EntryError, PARTITIONS_MAX, SchemaVersion, TopicName,
    proto::Provenance, stats::Client,
};
use geminga_replication::wire::{self, Answer, Parcel, WireError};
use geminga_routing::{Deduplication, Producer, ProducerOptions, Receipt, RoutingError};
use geminga_rpc::{LogId, ProducerSpec, replicator_name};
use geminga_schema::{Rules, SchemaError};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, interval, timeout};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Message,
        protocol::{Role, WebSocketConfig},
    },
};

use super::Source;
use crate::{
    Gateway,
    access::{Caller, Lapse, Named},
    error::{ApiError, ApiResult},
    extract::Query,
    websocket::Handshake,
};

/// Shows the source that we are there while a quota holds it back. Well within its patience.
const BEAT: Duration = Duration::from_secs(2);
const SILENCE_MAX: Duration = Duration::from_mins(1);
const CLOSING_TIME_MAX: Duration = Duration::from_secs(2);
/// Another cluster has taken these schemas, and its messages must not wait for a judgement here.
const ANY_SCHEMA: Rules = Rules { strategy: CompatibilityStrategy::AlwaysCompatible, may_add: true };

#[derive(Debug, thiserror::Error)]
enum Ending {
    #[error("the source has left")]
    Left,
    #[error("{0}")]
    Dismissed(String),
    #[error("a schema is of a type that this release does not know")]
    UnknownSchema,
    #[error(transparent)]
    Socket(#[from] tungstenite::Error),
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error(transparent)]
    Entry(#[from] EntryError),
    #[error(transparent)]
    Schema(#[from] SchemaError),
    #[error(transparent)]
    Routing(#[from] RoutingError),
}

pub(super) async fn open(
    State(gateway): State<Gateway>,
    Extension(caller): Extension<Caller>,
    Named(topic): Named<TopicName>,
    source: Source,
    parts: Parts,
) -> ApiResult<Response> {
    let (handshake, query) = (Handshake::of(&parts)?, Query::of(&parts.uri));
    let log = query.number("log", i64::MIN..=i64::MAX)?.ok_or_else(|| ApiError::bad_request("log is missing"))?;
    let partitions = query.number("partitions", 0..=PARTITIONS_MAX.into())?.unwrap_or(0) as u32;
    source.check_sharing(&gateway, &topic).await?;
    gateway.router.provide(&topic.whole(), partitions).await?;
    // No limit on producers keeps it out.
    let spec = ProducerSpec {
        is_returning: true,
        ..ProducerSpec::shared(replicator_name(&source.0, log), Client::at(caller.address))
    };
    let options = ProducerOptions { deduplication: Deduplication::BySource, ..ProducerOptions::new(spec) };
    let producer = Producer::open(&gateway.router, &topic, options).await?;
    let (response, turns) = (handshake.response(&gateway), gateway.tenants.of(Some(topic.tenant())).turns.clone());
    let (lapse, tasks) = (Lapse::of(&gateway, &caller), gateway.tasks.clone());
    tasks.spawn(turns.run(async move {
        let Ok(stream) = handshake.upgraded.await else { return };
        let config = WebSocketConfig::default()
            .max_frame_size(Some(wire::FRAME_BYTES_MAX))
            .max_message_size(Some(wire::FRAME_BYTES_MAX));
        let socket = WebSocketStream::from_raw_socket(TokioIo::new(stream), Role::Server, Some(config)).await;
        Box::pin(Session { gateway, topic, source, log, socket, producer, schemas: BTreeMap::new() }.run(lapse)).await;
    }));
    response
}

struct Session {
    gateway: Gateway,
    topic: TopicName,
    source: Source,
    log: LogId,
    socket: WebSocketStream<TokioIo<Upgraded>>,
    /// The last entry of a parcel is tagged with its offset.
    producer: Producer<Option<u64>>,
    /// From the source's versions to ours.
    schemas: BTreeMap<SchemaVersion, SchemaVersion>,
}

impl Session {
    async fn run(mut self, lapse: Lapse) {
        let stopping = self.gateway.stopping.child_token();
        let ending = tokio::select! {
            reason = lapse => Ending::Dismissed(reason),
            () = stopping.cancelled() => Ending::Dismissed("its gateway is stopping".into()),
            Err(ending) = self.store() => ending,
        };
        tracing::debug!(topic = %self.topic, source = self.source.0, %ending, "a replicator has ended");
        let Self { producer, mut socket, .. } = self;
        producer.close().await;
        let tell = async {
            socket.send(wire::encode(&Answer::Failed(ending.to_string())).ok()?.into()).await.ok()?;
            // Leaving bytes unread would reset the connection, and the source could lose the reason.
            while socket.next().await?.is_ok() {}
            Some(())
        };
        timeout(CLOSING_TIME_MAX, tell).await.ok();
    }

    async fn store(&mut self) -> Result<Infallible, Ending> {
        let (mut beat, mut last_heard) = (interval(BEAT), Instant::now());
        loop {
            let has_room = self.producer.has_room();
            tokio::select! {
                biased;
                waited = self.producer.wait() => self.answer(waited).await?,
                _ = beat.tick() => {
                    last_heard = if has_room { last_heard } else { Instant::now() };
                    self.show_life(last_heard).await?;
                }
                frame = self.socket.next(), if has_room => {
                    last_heard = Instant::now();
                    if let Message::Binary(bytes) = frame.ok_or(Ending::Left)?? {
                        self.take(wire::decode(&bytes)?).await?;
                    }
                }
            }
            self.producer.flush().await;
        }
    }

    async fn show_life(&mut self, last_heard: Instant) -> Result<(), Ending> {
        if last_heard.elapsed() > SILENCE_MAX {
            return Err(Ending::Left);
        }
        if !self.gateway.map().view().replicates_with(&self.topic, &self.source.0) {
            return Err(Ending::Dismissed("it no longer replicates the topic with this cluster".into()));
        }
        if self.producer.is_held() {
            return Err(Ending::Dismissed("the backlog there is over its quota".into()));
        }
        Ok(self.socket.send(Message::Pong(Default::default())).await?)
    }

    async fn answer(&mut self, waited: Result<(), RoutingError>) -> Result<(), Ending> {
        while let Some(Receipt { tags, outcome }) = self.producer.next_receipt() {
            outcome.map_err(RoutingError::from)?;
            for last in tags.into_iter().flatten() {
                self.socket.feed(wire::encode(&Answer::Stored(last))?.into()).await?;
            }
        }
        self.socket.flush().await?;
        Ok(waited?)
    }

    async fn take(&mut self, Parcel { schemas, entries }: Parcel) -> Result<(), Ending> {
        for (version, image) in schemas {
            let schema = image.into_schema().ok_or(Ending::UnknownSchema)?;
            self.schemas
                .insert(SchemaVersion(version), self.gateway.schemas.register(&self.topic, schema, ANY_SCHEMA).await?);
        }
        let last = entries.last().map(|(offset, _)| *offset);
        for (offset, entry) in entries {
            let marked = CheckedEntry::check(entry.bytes())?.amended(&self.mark(offset, &entry));
            self.producer.push_entry(0, &CheckedEntry::check(&marked)?, last.filter(|last| *last == offset));
        }
        Ok(())
    }

    fn mark(&self, offset: u64, entry: &Entry) -> Provenance {
        // A version that the source has deleted would name another schema here, so it becomes none.
        let own_version = |theirs: Vec<u8>| {
            let own = SchemaVersion::from_bytes(&theirs).and_then(|version| self.schemas.get(&version));
            own.map(|version| version.to_bytes()).unwrap_or_default()
        };
        Provenance {
            replicated_from: Some(self.source.0.clone()),
            replicate_to: Vec::new(),
            schema_version: entry.provenance().schema_version.map(own_version),
            source_log: Some(self.log),
            source_offset: Some(offset),
        }
    }
}
