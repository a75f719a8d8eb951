//! Tells other clusters what replicated subscriptions have acknowledged, and applies what they tell of theirs.
//!
//! For each such subscription and cluster, a hidden subscription acknowledges what that cluster knows. Whatever no
//! client here has acknowledged is acknowledged on both at once, so it is never shipped: expiry, eviction, a reset, and
//! what other clusters have shipped.

use std::{
    collections::BTreeMap,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use geminga_protocol::{BatchAcks, SubscriptionName};
use geminga_replication::PeerError;
use geminga_rpc::{LogId, OwnerError, Shipment, ShipmentReceipt, StartPosition};
use geminga_rules::{Rules, keys};
use roaring::RoaringTreemap;
use tokio::time::Instant;

use super::{Topic, replicating::Peer};
use crate::{Offset, offsets, replication::refuse_internal};

const INTERVAL: Duration = Duration::from_millis(150);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// At worst an entry takes two bytes and a part some tens, and a request's body has a limit.
const ENTRIES_MAX: u64 = 200_000;
const PARTS_MAX: usize = 2000;
const SUBSCRIPTIONS_MAX: usize = 16;
/// A property of the hidden subscription, once the cluster has the subscription. From then on only acks are shipped, so
/// that a subscription that is deleted there stays so while it is idle here.
const INTRODUCED: &str = "introduced";

type Call = BoxFuture<'static, Result<ShipmentReceipt, PeerError>>;

#[derive(Default)]
pub(super) struct Shipping {
    /// Each replicated subscription, with its hidden one.
    pub(super) pairs: BTreeMap<SubscriptionName, SubscriptionName>,
    pub(super) due: Option<Instant>,
    underway: Option<(Vec<Cargo>, Call)>,
    /// The next round goes on after it, so that none of many is left out.
    last_served: Option<SubscriptionName>,
    /// The last round got nothing across.
    pub(super) is_stuck: bool,
    pub(super) obstacle: Option<String>,
}

impl Shipping {
    pub(super) fn is_busy(&self) -> bool {
        self.underway.is_some() && !self.is_stuck
    }
}

/// A shipment, in this cluster's terms.
struct Cargo {
    shipped: SubscriptionName,
    acked: RoaringTreemap,
    parts: Vec<(Offset, BatchAcks)>,
}

impl Topic {
    fn own_log(&self) -> LogId {
        self.committer.claim().topic_id
    }

    fn reach(&self) -> BTreeMap<LogId, Offset> {
        self.appender.counters.sequences.replicated().map(|(_, log, end)| (log, end)).collect()
    }

    /// Those that go with a subscription, which is replicated if there are any.
    pub(super) fn shipped_names(&self, name: &SubscriptionName) -> Vec<SubscriptionName> {
        self.peers().filter_map(|(_, peer)| peer.shipping.pairs.get(name).cloned()).collect()
    }

    pub(super) fn plan_shipments(&mut self) {
        for peer in self.replication.iter_mut().flat_map(|replication| replication.peers.values_mut()) {
            let shipping = &mut peer.shipping;
            if !shipping.pairs.is_empty() && shipping.underway.is_none() {
                shipping.due.get_or_insert(self.now + if shipping.is_stuck { RETRY_DELAY } else { INTERVAL });
            }
        }
    }

    /// What a subscription has acknowledged beyond its hidden one. `None` if there is nothing to say.
    fn unshipped(&self, name: &SubscriptionName, shipped: &SubscriptionName) -> Option<Cargo> {
        let (subscription, known) = (self.subscriptions.get(name)?, self.subscriptions.get(shipped)?);
        // In a compacted view, a batch's indexes are not those of other clusters.
        let (own, ships_parts) = (&subscription.cursor, !subscription.is_in_view());
        let is_new = |(offset, part): &(Offset, &BatchAcks)| {
            ships_parts && !known.cursor.is_acked(*offset) && known.cursor.acked_part(*offset) != Some(*part)
        };
        let parts =
            Vec::from_iter(own.parts().filter(is_new).take(PARTS_MAX).map(|(offset, part)| (offset, part.clone())));
        let acked = own.ahead_of(&known.cursor);
        let has_news = !acked.is_empty() || !parts.is_empty() || !known.properties().contains_key(INTRODUCED);
        has_news.then(|| Cargo { shipped: shipped.clone(), acked, parts })
    }

    pub(super) fn owes_acks(&self, peer: &Peer) -> bool {
        peer.shipping.pairs.iter().any(|(name, shipped)| self.unshipped(name, shipped).is_some())
    }

    /// It holds back what concerns entries that the cluster does not have yet.
    fn pack(&self, peer: &Peer, name: &SubscriptionName, mut cargo: Cargo, room: u64) -> Option<(Cargo, Shipment)> {
        let (survey, known) = (&self.replication.as_ref()?.survey, self.subscriptions.get(&cargo.shipped)?);
        let (forwarded, start) = (&self.subscriptions.get(&peer.forwarded)?.cursor, known.cursor.mark());
        let is_first = !known.properties().contains_key(INTRODUCED);
        cargo.acked -= forwarded.unacked_among(cargo.acked.clone());
        cargo.acked.remove_range(cargo.acked.select(room).unwrap_or(Offset::MAX)..);
        cargo.parts.retain(|(offset, _)| forwarded.is_acked(*offset));
        let is_ready =
            if is_first { forwarded.mark() >= start } else { !cargo.acked.is_empty() || !cargo.parts.is_empty() };
        if !is_ready || !survey.covers(start) {
            return None;
        }
        let (origins, own) = (&survey.origins, self.own_log());
        let name_part = |(offset, part): &(Offset, BatchAcks)| {
            let (log, there) = origins.export(own, &[*offset].into()).pop_first()?;
            Some((log, there.min()?, part.clone()))
        };
        let starts = self.reach().into_iter().map(|(log, end)| (log, origins.first_from(log, start).unwrap_or(end)));
        let shipment = Shipment {
            subscription: name.clone(),
            properties: self.subscriptions.get(name)?.properties().clone(),
            starts: starts.chain([(own, start)]).collect(),
            acked: origins.export(own, &cargo.acked),
            parts: cargo.parts.iter().filter_map(name_part).collect(),
        };
        Some((cargo, shipment))
    }

    pub(super) fn ship(&mut self) {
        let due = self.peers().filter(|(_, peer)| peer.shipping.due.is_some_and(|time| time <= self.now));
        for cluster in Vec::from_iter(due.map(|(cluster, _)| cluster.clone())) {
            self.survey();
            let Some(peer) = self.replication.as_ref().and_then(|it| it.peers.get(&cluster)) else { continue };
            let Shipping { pairs, last_served, .. } = &peer.shipping;
            let (served, later): (Vec<_>, Vec<_>) =
                pairs.iter().partition(|(name, _)| Some(*name) <= last_served.as_ref());
            let (mut cargoes, mut shipments, mut room, mut parts) = (Vec::new(), Vec::new(), ENTRIES_MAX, 0);
            for (name, shipped) in later.into_iter().chain(served) {
                if room == 0 || parts >= PARTS_MAX || shipments.len() == SUBSCRIPTIONS_MAX {
                    break;
                }
                if let Some((cargo, shipment)) =
                    self.unshipped(name, shipped).and_then(|it| self.pack(peer, name, it, room))
                {
                    (room, parts) = (room - cargo.acked.len(), parts + cargo.parts.len());
                    cargoes.push(cargo);
                    shipments.push(shipment);
                }
            }
            let Some(peer) = self.replication.as_mut().and_then(|it| it.peers.get_mut(&cluster)) else { continue };
            peer.shipping.due = None;
            let Some(last) = shipments.last() else {
                (peer.shipping.is_stuck, peer.shipping.obstacle) = (false, None);
                continue;
            };
            peer.shipping.last_served = Some(last.subscription.clone());
            let (services, topic) = (self.services.clone(), self.name.clone());
            let call =
                async move { services.peers.get(&services.map.view(), &cluster)?.ship(&topic, &shipments).await };
            peer.shipping.underway = Some((cargoes, call.boxed()));
        }
    }

    /// Answers whether any cluster had answered.
    pub(super) fn take_in_receipts(&mut self, context: &mut Context<'_>) -> bool {
        let mut answered = Vec::new();
        for (cluster, Peer { shipping, .. }) in self.replication.iter_mut().flat_map(|it| &mut it.peers) {
            let Some(Poll::Ready(outcome)) = shipping.underway.as_mut().map(|(_, call)| call.poll_unpin(context))
            else {
                continue;
            };
            answered.extend(shipping.underway.take().map(|(cargoes, _)| (cluster.clone(), cargoes, outcome)));
        }
        let took_any = !answered.is_empty();
        for (cluster, cargoes, outcome) in answered {
            let has_moved = outcome.as_ref().is_ok_and(|receipt| self.note_receipt(&cluster, cargoes, receipt));
            let Some(peer) = self.replication.as_mut().and_then(|it| it.peers.get_mut(&cluster)) else { continue };
            (peer.shipping.is_stuck, peer.shipping.obstacle) =
                (!has_moved, outcome.map_or_else(|error| Some(error.to_string()), |receipt| receipt.obstacle));
            // It may have been full.
            peer.shipping.due = has_moved.then_some(self.now + INTERVAL / 3);
        }
        took_any
    }

    /// Answers whether anything got across.
    fn note_receipt(&mut self, cluster: &str, cargoes: Vec<Cargo>, receipt: &ShipmentReceipt) -> bool {
        let Some(replication) = &self.replication else { return false };
        // A third cluster's entries may reach that one later than this.
        let from_others = self
            .appender
            .counters
            .sequences
            .replicated()
            .filter(|(source, ..)| *source != cluster && replication.peers.contains_key(*source));
        let ahead = from_others
            .map(|(_, log, _)| replication.survey.origins.since(log, receipt.reach.get(&log).copied().unwrap_or(0)));
        let (ahead, mut has_moved) = (ahead.fold(RoaringTreemap::new(), |all, more| all | more), false);
        for (mut cargo, _) in cargoes.into_iter().zip(&receipt.applied).filter(|(_, is_applied)| **is_applied) {
            cargo.acked -= &ahead;
            cargo.parts.retain(|(offset, _)| !ahead.contains(*offset));
            has_moved |= !cargo.acked.is_empty() || !cargo.parts.is_empty();
            self.acknowledge_on(&cargo.shipped, &cargo.acked, &cargo.parts);
            if let Some(known) = self.subscriptions.get_mut(&cargo.shipped).filter(|it| it.properties().is_empty()) {
                known.set_properties([(INTRODUCED.into(), String::new())].into(), Rules::default());
                self.saver.note_replaced(&cargo.shipped, self.now);
                has_moved = true;
            }
        }
        has_moved
    }

    fn acknowledge_on(&mut self, name: &SubscriptionName, acked: &RoaringTreemap, parts: &[(Offset, BatchAcks)]) {
        let Some(subscription) = self.subscriptions.get_mut(name) else { return };
        offsets::runs(acked).for_each(|run| subscription.acknowledge(run));
        if !subscription.is_in_view() {
            parts.iter().for_each(|(offset, part)| subscription.acknowledge_entry(*offset, Some(part)));
        }
        // It is in use, if not here.
        subscription.left_at = self.time;
        if subscription.cursor.is_changed() {
            self.saver.note_change(self.now);
            self.stirred.insert(name.clone());
        }
    }

    /// One that is refused holds up no other.
    pub(super) fn take_shipments(&mut self, shipments: Vec<Shipment>) -> ShipmentReceipt {
        let outcomes = Vec::from_iter(shipments.into_iter().map(|shipment| self.take_shipment(shipment)));
        let applied = outcomes.iter().map(|outcome| matches!(outcome, Ok(true))).collect();
        let obstacle = outcomes.into_iter().find_map(Result::err).map(|error| error.to_string());
        ShipmentReceipt { applied, obstacle, reach: self.reach() }
    }

    /// Answers false if it must first read where the entries have come from.
    fn take_shipment(&mut self, shipment: Shipment) -> Result<bool, OwnerError> {
        let Shipment { subscription: name, properties, starts, acked, parts } = shipment;
        refuse_internal(Some(&name))?;
        let known = self.subscriptions.get(&name);
        if known.is_some_and(|it| !it.durable || it.rules().is_broadcast) {
            return Err(OwnerError::Conflict(format!(
                "subscription {name} is of a kind in the other cluster that cannot be replicated"
            )));
        }
        // It has been turned off here, which one that merely exists has not.
        if known.is_some_and(|it| !it.rules().is_replicated && it.properties().contains_key(keys::REPLICATED)) {
            return Ok(true);
        }
        // What one filter skips, another may want. And a batch's indexes count only what passes.
        if known.is_some_and(|it| it.properties().get(keys::FILTER) != properties.get(keys::FILTER)) {
            return Err(OwnerError::Conflict(format!("subscription {name} has another filter in the other cluster")));
        }
        let (is_new, from) = (known.is_none(), known.map_or(0, |it| it.cursor.mark()));
        if !self.replication.as_ref().is_some_and(|it| it.survey.covers(from)) {
            self.replication.iter_mut().for_each(|replication| replication.survey.wish_for(from, self.now));
            self.survey();
        }
        let Some(survey) = self.replication.as_ref().map(|it| &it.survey).filter(|it| it.covers(from)) else {
            return Ok(false);
        };
        let (own, end, reach) = (self.own_log(), self.list.end(), self.reach());
        let find = |log: LogId, offsets: &RoaringTreemap| {
            let mut found = survey.origins.import(own, log, offsets);
            found.remove_range(end..);
            found
        };
        let passed = starts.into_iter().filter(|_| is_new).map(|(log, start)| {
            (log, offsets::spanning(0..start.min(if log == own { end } else { reach.get(&log).copied().unwrap_or(0) })))
        });
        let acked = acked.into_iter().chain(passed).map(|(log, offsets)| find(log, &offsets));
        let acked = acked.fold(RoaringTreemap::new(), |all, more| all | more);
        let place = |(log, there, part): (_, u64, _)| Some((find(log, &[there].into()).min()?, part));
        let parts = Vec::from_iter(parts.into_iter().filter_map(place));

        if is_new {
            self.subscribe(&name, self.cursor_at(StartPosition::Earliest), properties, true)?;
        } else if !self.subscriptions[&name].rules().is_replicated {
            let mut properties = self.subscriptions[&name].properties().clone();
            properties.insert(keys::REPLICATED.into(), true.to_string());
            self.set_properties(&name, &properties)?;
        }
        if self.is_replication_stale {
            self.follow_replication();
        }
        for name in self.shipped_names(&name).iter().chain([&name]) {
            self.acknowledge_on(name, &acked, &parts);
        }
        Ok(true)
    }
}
