//! Keeps a forwarder at work for each of a topic's other clusters, and notes what they confirm.

use std::{
    collections::{BTreeMap, BTreeSet},
    task::{Context, Poll},
    time::Duration,
};

use geminga_protocol::{Block, Properties, SubscriptionName, Timestamp, peers_in, stats::ReplicatorStats};
use geminga_rpc::StartPosition;
use geminga_sharing::Rates;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{Topic, shipping::Shipping, surveying::Survey};
use crate::{
    Offset,
    cursor::Cursor,
    meter::Meter,
    offsets,
    replication::{Forwarder, Report, Source, Work, forwarded_name, is_internal, shipped_name},
};

const REPORTS_MAX: usize = 64;
const ENTRIES_PER_WORK: u64 = 1 << 16;
/// How long a topic with a backlog for another cluster stays unloaded: after a move, and while that cluster is failing.
const RESUME_DELAY: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(15);

/// A topic has this only while it has other clusters.
pub(super) struct Replication {
    pub(super) peers: BTreeMap<String, Peer>,
    pub(super) survey: Survey,
    rates: watch::Sender<Rates>,
}

pub(super) struct Peer {
    pub(super) forwarded: SubscriptionName,
    pub(super) shipping: Shipping,
    _task: AbortOnDropHandle<()>,
    reports: mpsc::Receiver<Report>,
    wants: Option<(Offset, oneshot::Sender<Work>)>,
    /// Entries before this may be on their way.
    handed_until: Offset,
    obstacle: Option<String>,
    /// When the oldest entry of its backlog was stored, as far as that is known.
    behind_since: Timestamp,
    sent: Meter,
    received: Meter,
}

impl Topic {
    /// Makes and drops the hidden subscriptions, to suit the policy and the subscriptions that are replicated.
    pub(super) fn follow_replication(&mut self) {
        let (view, list) = (self.services.map.view(), self.policies.replication.clone().filter(|_| self.is_persistent));
        let list = list.unwrap_or_default();
        let clusters =
            BTreeMap::from_iter(peers_in(&list, &view.name).filter_map(|it| Some((it, forwarded_name(it)?))));
        let mut replication = self.replication.take().filter(|_| !clusters.is_empty());
        let mut hidden = BTreeSet::new();
        for (cluster, forwarded) in &clusters {
            let replication = replication.get_or_insert_with(|| {
                Box::new(Replication {
                    peers: BTreeMap::new(),
                    survey: Survey::new(self.list.end()),
                    rates: watch::Sender::default(),
                })
            });
            replication.peers.retain(|cluster, _| clusters.contains_key(cluster));
            let rates = replication.rates.subscribe();
            let peer = replication
                .peers
                .entry((*cluster).clone())
                .or_insert_with(|| self.start_forwarder(cluster, forwarded, rates));
            let replicated = self.subscriptions.iter().filter(|(_, it)| it.durable && it.rules().is_replicated);
            peer.shipping.pairs =
                replicated.filter_map(|(name, _)| Some((name.clone(), shipped_name(cluster, name)?))).collect();
            self.provide_hidden(forwarded, |topic| topic.cursor_at(StartPosition::Earliest));
            for (name, shipped) in &peer.shipping.pairs {
                self.provide_hidden(shipped, |topic| {
                    topic.without_void(false, Cursor::starting_at(topic.subscriptions[name].cursor.mark()))
                });
            }
            hidden.extend(peer.shipping.pairs.values().chain([forwarded]).cloned());
        }
        for (name, _) in self.subscriptions.extract_if(.., |name, _| is_internal(name) && !hidden.contains(name)) {
            self.saver.note_replaced(&name, self.now);
        }
        (self.replication, self.is_replication_stale) = (replication, false);
        self.follow_replication_rate();
        self.plan_shipments();
    }

    pub(super) fn follow_replication_rate(&self) {
        if let Some(replication) = &self.replication {
            replication.rates.send_replace(self.rates_of(self.policies.replicator_dispatch_rate));
        }
    }

    fn provide_hidden(&mut self, name: &SubscriptionName, cursor: impl FnOnce(&Self) -> Cursor) {
        if !self.subscriptions.contains_key(name) {
            self.add_subscription(name, cursor(self), Properties::new(), Default::default(), true);
        }
    }

    fn start_forwarder(&self, cluster: &str, forwarded: &SubscriptionName, rates: watch::Receiver<Rates>) -> Peer {
        let ((sender, reports), log) = (mpsc::channel(REPORTS_MAX), self.committer.claim().topic_id);
        let (services, topic) = (self.services.clone(), self.name.clone());
        let forwarder = Forwarder { services, topic, log, cluster: cluster.into(), reports: sender, rates };
        Peer {
            forwarded: forwarded.clone(),
            shipping: Shipping::default(),
            _task: AbortOnDropHandle::new(tokio::spawn(self.vitals.share.turns.run(forwarder.run()))),
            reports,
            wants: None,
            handed_until: 0,
            obstacle: None,
            behind_since: self.time,
            sent: Meter::default(),
            received: Meter::default(),
        }
    }

    /// Answers whether any forwarder had something to say.
    pub(super) fn take_in_reports(&mut self, context: &mut Context<'_>) -> bool {
        let mut took_any = false;
        for (cluster, peer) in self.replication.iter_mut().flat_map(|replication| &mut replication.peers) {
            while let Poll::Ready(Some(report)) = peer.reports.poll_recv(context) {
                match report {
                    Report::Wants(from, reply) => peer.wants = Some((from, reply)),
                    Report::Waiting(time) => peer.behind_since = time,
                    Report::Done(progress) => {
                        self.subscriptions
                            .entry(peer.forwarded.clone())
                            .and_modify(|it| it.acknowledge(0..progress.end));
                        peer.sent.add(self.time, progress.sent.messages, progress.sent.bytes);
                        peer.behind_since = peer.behind_since.max(progress.time);
                        if peer.obstacle.take().is_some() {
                            tracing::info!(topic = %self.name, cluster, "replication goes on");
                        }
                        self.saver.note_progress(self.now);
                    }
                    Report::Failing(cause) => {
                        if peer.obstacle.is_none() {
                            tracing::warn!(topic = %self.name, cluster, cause, "replication waits");
                        }
                        (peer.obstacle, peer.handed_until) = (Some(cause), 0);
                        if let Some(forwarded) = self.subscriptions.get_mut(&peer.forwarded) {
                            offsets::runs(&self.delays.cancelled).for_each(|run| forwarded.acknowledge(run));
                        }
                    }
                }
                took_any = true;
            }
        }
        took_any
    }

    /// For a block that has just been confirmed. A forwarder that waits for it is spared a read.
    pub(super) fn replicate(&mut self, block: &Block, first_offset: Offset) {
        let Some(replication) = &mut self.replication else { return };
        let (start, mut foreign) = (first_offset + block.header().start.first_entry, roaring::RoaringTreemap::new());
        for (offset, entry) in (start..).zip(block.entries()) {
            let about = entry.provenance();
            let Some((log, there)) = about.source_log.zip(about.source_offset) else { continue };
            replication.survey.origins.add(offset, log, there);
            foreign.insert(offset);
            if let Some(peer) = replication.peers.get_mut(about.replicated_from()) {
                peer.received.add(self.time, entry.shape().messages().into(), entry.bytes().len() as u64);
            }
        }
        for peer in replication.peers.values_mut() {
            let Some(forwarded) = self.subscriptions.get_mut(&peer.forwarded) else { continue };
            if forwarded.cursor.mark() >= start {
                peer.behind_since = self.time;
            }
            offsets::runs(&foreign).for_each(|run| forwarded.acknowledge(run));
            let wanted = forwarded.cursor.unacked_among(offsets::spanning(start..self.list.end()));
            let is_next = |(from, _): &mut (Offset, _)| Some(forwarded.cursor.next_unacked(*from)) == wanted.min();
            if let Some((_, reply)) = peer.wants.take_if(is_next) {
                peer.handed_until = self.list.end();
                // One that has failed meanwhile asks again.
                reply.send(Work { source: Source::Block(block.clone(), first_offset), wanted }).ok();
            }
        }
        if !foreign.is_empty() {
            self.saver.note_progress(self.now);
        }
    }

    pub(super) fn feed_forwarders(&mut self) {
        for peer in self.replication.iter_mut().flat_map(|replication| replication.peers.values_mut()) {
            let Some(((from, _), forwarded)) = peer.wants.as_ref().zip(self.subscriptions.get(&peer.forwarded)) else {
                continue;
            };
            let mut extents = self.list.ledgers_from(forwarded.cursor.next_unacked(*from)).iter();
            let work = extents.find_map(|ledger| {
                let start = forwarded.cursor.next_unacked((*from).max(ledger.offsets().start));
                let end = ledger.offsets().end.min(start + ENTRIES_PER_WORK);
                let source = Source::Stored(self.list.extent_from(start).filter(|_| start < end)?);
                Some(Work { source, wanted: forwarded.cursor.unacked_among(offsets::spanning(start..end)) })
            });
            if let Some((work, (_, reply))) = work.and_then(|work| Some((work, peer.wants.take()?))) {
                peer.handed_until = work.wanted.max().map_or(0, |last| last + 1);
                reply.send(work).ok();
            }
        }
    }

    pub(super) fn peers(&self) -> impl Iterator<Item = (&String, &Peer)> {
        self.replication.iter().flat_map(|replication| &replication.peers)
    }

    /// Those that do not drop an entry when it is cancelled. Another cluster may have it already, and is told as of an
    /// acknowledgement, which must not overtake it.
    pub(super) fn spared_from_cancelling(&self, offset: Offset) -> Vec<SubscriptionName> {
        let spared = self.peers().flat_map(|(_, peer)| {
            peer.shipping.pairs.values().chain((offset < peer.handed_until).then_some(&peer.forwarded))
        });
        spared.cloned().collect()
    }

    fn backlog_of(&self, peer: &Peer) -> u64 {
        self.subscriptions.get(&peer.forwarded).map_or(0, |it| it.cursor.unacked_in(0..self.list.end()))
    }

    /// A cluster that is away does not keep its topics loaded.
    pub(super) fn is_replicating(&self) -> bool {
        self.peers().any(|(_, peer)| peer.obstacle.is_none() && self.backlog_of(peer) > 0 || peer.shipping.is_busy())
    }

    pub(super) fn owes_entries(&self) -> bool {
        self.peers().any(|(_, peer)| self.backlog_of(peer) > 0)
    }

    /// When it must be loaded again, if it is unloaded now.
    pub(super) fn next_replication(&self) -> Option<Timestamp> {
        let behind = self.peers().filter(|(_, peer)| self.backlog_of(peer) > 0 || self.owes_acks(peer));
        let is_stuck = |peer: &Peer| peer.obstacle.is_some() || peer.shipping.is_stuck;
        behind.map(|(_, peer)| self.time.after(if is_stuck(peer) { RETRY_DELAY } else { RESUME_DELAY })).min()
    }

    pub(super) fn replication_stats(&self) -> BTreeMap<String, ReplicatorStats> {
        let stats = |peer: &Peer| {
            let backlog = self.backlog_of(peer);
            let error = peer.obstacle.clone().filter(|_| backlog > 0).or(peer.shipping.obstacle.clone());
            ReplicatorStats {
                connected: error.is_none(),
                replication_backlog: backlog,
                replication_delay_in_seconds: if backlog > 0 {
                    self.time.since(peer.behind_since).as_secs()
                } else {
                    0
                },
                inbound: peer.received.inbound(self.time),
                outbound: peer.sent.outbound(self.time),
                error,
            }
        };
        self.peers().map(|(cluster, peer)| (cluster.clone(), stats(peer))).collect()
    }
}
