//! Brings one ledger to its full set of sound copies.

use std::{ops::Range, time::Duration};

use geminga_ledger::{Health, LedgerError};
use geminga_metadata::LedgerRecord;
use geminga_protocol::{NodeId, Placement};
use geminga_rpc::AppendKind;
use tokio::time::Instant;

use crate::{Controller, WorkError};

const SCRUBBED_BYTES_PER_SECOND: f64 = (32 << 20) as f64;
const OPEN_LEDGER_TIME_MAX: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// Trusts each node's index.
    Index,
    Checksums,
    /// The same, slowly enough to go unnoticed.
    Scrub,
}

impl Controller {
    pub(crate) fn unwanted_nodes(&self) -> Vec<NodeId> {
        let reports = self.ledgers.reports().into_iter();
        reports.filter(|node| !node.is_active() || node.down_for > self.repair_delay).map(|it| it.record.id).collect()
    }

    /// Answers whether nothing is left to do. Of an open ledger it only mends damage; its owner sees to the rest.
    pub(crate) async fn audit(&self, ledger: &mut LedgerRecord, depth: Depth) -> Result<bool, WorkError> {
        if !ledger.is_on_nodes {
            return Ok(true);
        }
        let mut is_complete = ledger.seal.is_none() || self.replace_unwanted(ledger).await?;
        let members = ledger.placement.members();
        let is_up = |node: &NodeId| self.ledgers.health(*node) != Health::Down;
        if depth == Depth::Index && !members.iter().all(is_up) {
            return Ok(false);
        }
        for node in members {
            is_complete &= is_up(&node);
            if is_up(&node) {
                self.copy(ledger, self.find_missing(ledger, node, depth).await?, node).await?;
            }
        }
        Ok(is_complete)
    }

    /// Answers whether none is left.
    async fn replace_unwanted(&self, ledger: &mut LedgerRecord) -> Result<bool, WorkError> {
        let (view, unwanted, mut is_complete) = (self.map().view(), self.unwanted_nodes(), true);
        for index in 0..ledger.placement.fragments.len() {
            for old in ledger.placement.fragments[index].nodes.clone() {
                if view.node(old).is_none() || unwanted.contains(&old) {
                    is_complete &= self.replace(ledger, index, old).await?;
                }
            }
        }
        Ok(is_complete)
    }

    /// The new node is recorded before anything is copied, so that a deletion meanwhile reaches it too.
    /// It takes the old one's place only when it has everything.
    async fn replace(&self, ledger: &mut LedgerRecord, fragment: usize, old: NodeId) -> Result<bool, WorkError> {
        let ensemble = &ledger.placement.fragments[fragment].nodes;
        let Some(new) = self.ledgers.spare(&ledger.placement.affinity, ensemble, old, AppendKind::Repair) else {
            return Ok(false);
        };
        let (mut announced, mut replaced) = (ledger.placement.clone(), ledger.placement.clone());
        announced.strays.insert(new);
        replaced.replace_in(fragment, old, new);
        if !self.move_ledger(ledger, announced).await? {
            return Ok(false);
        }
        let gained = without(share_of(ledger, &replaced, new), &share_of(ledger, &ledger.placement, new));
        self.copy(ledger, gained, new).await?;
        self.move_ledger(ledger, replaced).await
    }

    async fn move_ledger(&self, ledger: &mut LedgerRecord, to: Placement) -> Result<bool, WorkError> {
        let has_moved = self.catalogue().move_ledger(ledger.id, &ledger.placement, &to).await?;
        if has_moved {
            ledger.placement = to;
        }
        Ok(has_moved)
    }

    async fn find_missing(
        &self,
        ledger: &LedgerRecord,
        node: NodeId,
        depth: Depth,
    ) -> Result<Vec<Range<u64>>, LedgerError> {
        let (mut held, mut damaged, mut next) = (Vec::new(), Vec::new(), Some(ledger.trim.entries));
        let began = Instant::now();
        while let Some(from) = next {
            let survey = self.ledgers.survey(node, ledger.id, from, depth != Depth::Index).await?;
            next = survey.rest.filter(|rest| ledger.seal.is_none_or(|seal| *rest < seal.size.entries));
            held.extend(survey.held);
            damaged.extend(survey.damaged);
            // An open ledger may grow as fast as it is read, so its survey ends in time if not before.
            next = next.filter(|_| ledger.seal.is_some() || began.elapsed() < OPEN_LEDGER_TIME_MAX);
            if depth == Depth::Scrub {
                tokio::time::sleep(Duration::from_secs_f64(survey.bytes_read as f64 / SCRUBBED_BYTES_PER_SECOND)).await;
            }
        }
        Ok(if ledger.seal.is_some() { without(share_of(ledger, &ledger.placement, node), &held) } else { damaged })
    }

    async fn copy(&self, ledger: &LedgerRecord, ranges: Vec<Range<u64>>, node: NodeId) -> Result<(), LedgerError> {
        let (mut copied, mut lost) = (0, 0);
        for entries in ranges {
            copied += entries.end - entries.start;
            lost += self.ledgers.copy(ledger.id, &ledger.placement, entries, node).await?;
        }
        if lost > 0 {
            tracing::error!(ledger = %ledger.id, entries = lost, "no node has a sound copy of some entries");
        }
        if copied > lost {
            tracing::info!(ledger = %ledger.id, %node, entries = copied - lost, "made missing copies");
        }
        Ok(())
    }
}

/// The entries of a sealed ledger that a placement puts on a node.
fn share_of(ledger: &LedgerRecord, placement: &Placement, node: NodeId) -> Vec<Range<u64>> {
    let (mut next, end, mut share) = (ledger.trim.entries, ledger.seal.map_or(0, |seal| seal.size.entries), Vec::new());
    while next < end {
        let write_set = placement.write_set(next);
        share.extend(write_set.nodes.contains(&node).then(|| next..write_set.end_entry.min(end)));
        next = write_set.end_entry;
    }
    share
}

/// Both are in order.
fn without(ranges: Vec<Range<u64>>, holes: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut rest = Vec::new();
    for mut range in ranges {
        let overlapping = holes[holes.partition_point(|hole| hole.end <= range.start)..].iter();
        for hole in overlapping.take_while(|hole| hole.start < range.end) {
            rest.push(range.start..hole.start);
            range.start = hole.end;
        }
        rest.push(range);
    }
    rest.retain(|range| !range.is_empty());
    rest
}
