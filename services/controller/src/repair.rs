//! Finds the ledgers that need an audit: new ones, damaged ones, those on nodes that are going, and those due a scrub.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use geminga_metadata::{LedgerChoice, LedgerRecord, NodeState};
use geminga_protocol::{LedgerId, NodeId, Timestamp, TopicName};
use tokio::time::Instant;

use crate::{Complaint, Controller, WorkError, audit::Depth};

const INTERVAL: Duration = Duration::from_secs(1);
const CONCURRENT_AUDITS: usize = 8;
const SCRUB_PERIOD: Duration = Duration::from_hours(7 * 24);
const SCRUB_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Gives every owner time to learn that a node is leaving, so that no new ledger names it after it is retired.
const QUIET_BEFORE_RETIRING: Duration = Duration::from_secs(2);
const DAMAGE_RETRY_DELAY_MAX: Duration = Duration::from_hours(1);
const SWEEP_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Memory {
    /// When each ledger that a node reports as damaged is next audited, and the wait after that.
    damaged: BTreeMap<LedgerId, (Instant, Duration)>,
    /// Since when no ledger has named each node that is going.
    emptied: BTreeMap<NodeId, Instant>,
}

impl Controller {
    pub(crate) async fn repair(&self) -> Infallible {
        let (mut memory, mut complaint) = (Memory::default(), Complaint::default());
        loop {
            // The catalogue does not know of damage, and so gives no hint of it.
            if memory.damaged.is_empty() {
                self.rest(INTERVAL).await
            } else {
                tokio::time::sleep(INTERVAL).await
            }
            let damaged = self.mend_damage(&mut memory).await;
            let emptied = self.empty_unwanted_nodes(&mut memory).await;
            let audited =
                self.for_each_ledger(LedgerChoice::Unaudited, CONCURRENT_AUDITS, |_, mut ledger| async move {
                    if self.audit(&mut ledger, Depth::Index).await? {
                        self.catalogue().finish_audit(&ledger, Timestamp::now().after(SCRUB_PERIOD)).await?;
                    }
                    Ok(false)
                });
            complaint.note("repairing ledgers", damaged.and(emptied).and(audited.await));
        }
    }

    pub(crate) async fn scrub(&self) -> Infallible {
        let mut complaint = Complaint::default();
        loop {
            self.rest(SCRUB_POLL_INTERVAL).await;
            let scrubbed =
                self.for_each_ledger(LedgerChoice::ScrubDue(Timestamp::now()), 1, |_, mut ledger| async move {
                    let is_done = self.audit(&mut ledger, Depth::Scrub).await? || ledger.seal.is_none();
                    // What waits for a node to come back is left to the quicker audit.
                    let next = if is_done { Timestamp::now().after(SCRUB_PERIOD) } else { Timestamp(0) };
                    Ok(self.catalogue().finish_audit(&ledger, next).await.map(|()| false)?)
                });
            complaint.note("scrubbing", scrubbed.await);
        }
    }

    async fn mend_damage(&self, memory: &mut Memory) -> Result<(), WorkError> {
        let reported: BTreeSet<_> =
            self.ledgers.reports().into_iter().flat_map(|it| it.status.damaged_ledgers).collect();
        memory.damaged.retain(|ledger, _| reported.contains(ledger));
        let mut outcome = Ok(());
        for id in reported {
            let (due, wait) = memory.damaged.entry(id).or_insert((Instant::now(), INTERVAL));
            if Instant::now() >= *due {
                let audit = |_, mut ledger| async move { self.audit(&mut ledger, Depth::Checksums).await };
                outcome = self.for_each_ledger(LedgerChoice::One(id), 1, audit).await.and(outcome);
                (*due, *wait) = (Instant::now() + *wait, DAMAGE_RETRY_DELAY_MAX.min(*wait * 2));
            }
        }
        outcome
    }

    async fn empty_unwanted_nodes(&self, memory: &mut Memory) -> Result<(), WorkError> {
        let (unwanted, mut outcome) = (self.unwanted_nodes(), Ok(()));
        memory.emptied.retain(|node, _| unwanted.contains(node));
        for node in unwanted {
            let found =
                self.for_each_ledger(LedgerChoice::On(node), CONCURRENT_AUDITS, |topic, mut ledger| async move {
                    let names_it = ledger.placement.members().contains(&node);
                    if names_it && ledger.seal.is_some() {
                        self.audit(&mut ledger, Depth::Index).await?;
                    } else if names_it {
                        // Its owner leaves or recovers it, and the next round finds it sealed. If not, that asks again.
                        tokio::time::timeout(SWEEP_PATIENCE, self.sweep_topic(&topic)).await.ok();
                    }
                    Ok(names_it)
                });
            let found = found.await;
            let is_going = self.map().view().node(node).is_some_and(|node| node.state != NodeState::Active);
            if !is_going || !matches!(found, Ok(false)) {
                memory.emptied.remove(&node);
            } else if memory.emptied.entry(node).or_insert_with(Instant::now).elapsed() >= QUIET_BEFORE_RETIRING {
                self.catalogue().retire_node(node).await?;
                tracing::info!(%node, "no ledger needs this storage node any more, and it is retired");
            }
            outcome = found.and(outcome);
        }
        outcome
    }

    /// One ledger's failure does not keep the others waiting. Answers whether `visit` said yes to any.
    async fn for_each_ledger<F: Future<Output = Result<bool, WorkError>>>(
        &self,
        choice: LedgerChoice,
        concurrency: usize,
        visit: impl Fn(TopicName, LedgerRecord) -> F,
    ) -> Result<bool, WorkError> {
        let (mut after, mut outcome) = (LedgerId(0), Ok(false));
        loop {
            let page = self.catalogue().ledgers(choice.clone(), after).await?;
            let Some((_, last)) = page.last() else { return outcome };
            after = last.id;
            let visits: Vec<F> = page.into_iter().map(|(topic, ledger)| visit(topic, ledger)).collect();
            for visited in stream::iter(visits).buffer_unordered(concurrency).collect::<Vec<_>>().await {
                outcome = outcome.and_then(|any| Ok(any | visited?));
            }
        }
    }
}
