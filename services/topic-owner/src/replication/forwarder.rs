//! The task that sends one topic's entries to one other cluster, in order and many at a time.
//!
//! It keeps nothing that it has sent. After any failure it starts again at the first entry that is not confirmed, and
//! the other cluster leaves out what it has.

use std::{
    collections::{BTreeSet, VecDeque},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use geminga_metadata::CatalogueError;
use geminga_protocol::{Block, Entry, SchemaVersion, Timestamp, TopicName};
use geminga_replication::{Inflow, Outflow, Peer, PeerError, wire::Parcel};
use geminga_rpc::LogId;
use geminga_sharing::{Amount, Rates, Throttle};
use roaring::RoaringTreemap;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{Offset, ledger_list::Extent, reader::ReadError, topic::Services};

const UNCONFIRMED_PARCELS_MAX: usize = 4096;
const RETRY_DELAY_MIN: Duration = Duration::from_millis(100);
const RETRY_DELAY_MAX: Duration = Duration::from_secs(2);
/// Then the connection is closed, so that the other cluster can unload or delete the topic.
const IDLE_TIME_MAX: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Peer(#[from] PeerError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Catalogue(#[from] CatalogueError),
    #[error("it has confirmed offset {0} out of turn")]
    OutOfTurn(Offset),
    #[error("the topic is closing")]
    Closing,
}

pub(crate) enum Source {
    /// Just confirmed, with the offset of its ledger's entry zero.
    Block(Block, Offset),
    Stored(Extent),
}

pub(crate) struct Work {
    pub(crate) source: Source,
    /// Those of its entries that are not acknowledged for this cluster. There is at least one.
    pub(crate) wanted: RoaringTreemap,
}

pub(crate) enum Report {
    /// Asks for work from this offset on.
    Wants(Offset, oneshot::Sender<Work>),
    /// The oldest entry that waits was stored then.
    Waiting(Timestamp),
    Done(Progress),
    Failing(String),
}

/// All before `end` is stored there, or is not to be.
pub(crate) struct Progress {
    pub(crate) end: Offset,
    pub(crate) time: Timestamp,
    pub(crate) sent: Amount,
}

pub(crate) struct Forwarder {
    pub(crate) services: Arc<Services>,
    pub(crate) topic: TopicName,
    pub(crate) log: LogId,
    pub(crate) cluster: String,
    pub(crate) reports: mpsc::Sender<Report>,
    pub(crate) rates: watch::Receiver<Rates>,
}

/// Entries that are to be sent, and how far the topic has been read for them.
#[derive(Default)]
struct Lot {
    entries: VecDeque<(Offset, Entry, Option<SchemaVersion>)>,
    end: Offset,
    time: Timestamp,
}

/// With the last offset of its parcel, unless nothing was sent for it, and something by which those are counted.
type Unconfirmed = (Option<Offset>, Progress, Arc<()>);

impl Forwarder {
    pub(crate) async fn run(self) {
        let (mut throttle, mut delay) = (Throttle::default(), RETRY_DELAY_MIN);
        loop {
            let began = Instant::now();
            let Err(failure) = self.forward(&mut throttle).await else { continue };
            if self.report(Report::Failing(failure.to_string())).await.is_err() {
                return;
            }
            delay = if began.elapsed() > RETRY_DELAY_MAX { RETRY_DELAY_MIN } else { RETRY_DELAY_MAX.min(2 * delay) };
            sleep(delay).await;
        }
    }

    async fn report(&self, report: Report) -> Result<(), Failure> {
        self.reports.send(report).await.map_err(|_| Failure::Closing)
    }

    /// Over one connection, which it opens once there is something to send, and closes once it is idle.
    async fn forward(&self, throttle: &mut Throttle) -> Result<(), Failure> {
        let mut lot = self.read(self.next_work(0).await?).await?;
        while lot.entries.is_empty() {
            self.report(Report::Done(Progress { end: lot.end, time: lot.time, sent: Amount::default() })).await?;
            lot = self.read(self.next_work(lot.end).await?).await?;
        }
        self.report(Report::Waiting(lot.time)).await?;
        let partitions = match self.topic.as_partition() {
            Some((whole, index)) => self.services.map.catalogue().topic(&whole).await?.partitions.max(index + 1),
            None => 0,
        };
        let peer = self.services.peers.get(&self.services.map.view(), &self.cluster)?;
        let (outflow, inflow) = peer.connect(&self.topic, self.log, partitions).await?;
        let (sent, unconfirmed) = mpsc::channel(UNCONFIRMED_PARCELS_MAX);
        tokio::select! {
            outcome = self.send(lot, outflow, sent, throttle) => outcome,
            Err(failure) = self.confirm(inflow, unconfirmed) => Err(failure),
            () = self.until_registered_anew(&peer) => Ok(()),
        }
    }

    async fn until_registered_anew(&self, peer: &Arc<Peer>) {
        let Services { map, peers, .. } = &*self.services;
        let mut view = map.view();
        while peers.get(&view, &self.cluster).is_ok_and(|current| Arc::ptr_eq(&current, peer)) {
            view = map.changed(&view).await;
        }
    }

    async fn next_work(&self, from: Offset) -> Result<Work, Failure> {
        let (reply, work) = oneshot::channel();
        self.report(Report::Wants(from, reply)).await?;
        work.await.map_err(|_| Failure::Closing)
    }

    async fn read(&self, Work { source, wanted }: Work) -> Result<Lot, Failure> {
        let (blocks, first_offset, end) = match source {
            Source::Block(block, first_offset) => (vec![block], first_offset, Offset::MAX),
            Source::Stored(mut extent) => {
                let blocks = self.services.reader.take_sound_blocks(&mut extent).await?;
                (blocks, extent.first_offset, extent.offsets().start)
            }
        };
        let end = end.min(wanted.max().map_or(0, |last| last + 1));
        let mut lot = Lot {
            end,
            time: blocks.first().map_or_else(Timestamp::now, |it| it.header().start.time),
            ..Lot::default()
        };
        for block in &blocks {
            let entries = (first_offset + block.header().start.first_entry..).zip(block.entries());
            for (offset, entry) in entries.filter(|(offset, _)| wanted.contains(*offset)) {
                let about = entry.provenance();
                // What has come from another cluster goes no further, so nothing can go round.
                if about.source_offset.is_none()
                    && (about.replicate_to.is_empty() || about.replicate_to.contains(&self.cluster))
                {
                    lot.entries.push_back((
                        offset,
                        entry,
                        about.schema_version.as_deref().and_then(SchemaVersion::from_bytes),
                    ));
                }
            }
        }
        Ok(lot)
    }

    async fn send(
        &self,
        mut lot: Lot,
        mut outflow: Outflow,
        sent: mpsc::Sender<Unconfirmed>,
        throttle: &mut Throttle,
    ) -> Result<(), Failure> {
        let (mut known_schemas, awaited) = (BTreeSet::new(), Arc::new(()));
        loop {
            let (credit, mut amount) = (self.wait_for_credit(throttle).await, Amount::default());
            let (mut parcel, mut new_schemas) = (Parcel::default(), BTreeSet::new());
            while let Some((offset, entry, schema)) = lot.entries.pop_front_if(|_| amount.is_below(credit)) {
                amount.add(entry.shape().messages().into(), entry.bytes().len() as u64);
                new_schemas.extend(schema.filter(|version| known_schemas.insert(*version)));
                parcel.entries.push((offset, entry));
            }
            throttle.take(amount, Instant::now());
            if !new_schemas.is_empty() {
                let records = self.services.map.catalogue().schemas(&self.topic.whole()).await?.records.into_iter();
                let used = records.filter(|record| new_schemas.contains(&record.version));
                parcel.schemas = used.map(|record| (record.version.0, record.schema.into())).collect();
            }
            let (last, end) = (parcel.entries.last().map(|it| it.0), lot.entries.front().map_or(lot.end, |it| it.0));
            sent.send((last, Progress { end, time: lot.time, sent: amount }, awaited.clone()))
                .await
                .map_err(|_| Failure::Closing)?;
            if last.is_some() {
                outflow.send(&parcel).await?;
            }
            while lot.entries.is_empty() {
                match timeout(IDLE_TIME_MAX, self.next_work(lot.end)).await {
                    Ok(work) => {
                        lot = self.read(work?).await?;
                        break;
                    }
                    Err(_) if Arc::strong_count(&awaited) == 1 => return Ok(()),
                    Err(_) => {}
                }
            }
        }
    }

    async fn wait_for_credit(&self, throttle: &mut Throttle) -> Amount {
        loop {
            let now = Instant::now();
            throttle.follow(*self.rates.borrow(), now);
            match throttle.held_until(throttle.next_ticket(), now) {
                Some(time) => sleep_until(time).await,
                None => return throttle.credit(now),
            }
        }
    }

    async fn confirm(
        &self,
        mut inflow: Inflow,
        mut unconfirmed: mpsc::Receiver<Unconfirmed>,
    ) -> Result<Infallible, Failure> {
        loop {
            let (last, progress, _awaited) = tokio::select! {
                biased;
                Some(oldest) = unconfirmed.recv() => oldest,
                answer = inflow.next() => return Err(answer.map_or_else(Into::into, Failure::OutOfTurn)),
            };
            if let Some(last) = last {
                let stored = inflow.next().await?;
                if stored != last {
                    return Err(Failure::OutOfTurn(stored));
                }
            }
            self.report(Report::Done(progress)).await?;
        }
    }
}
