//! Frees on storage nodes what the catalogue has given up.
//!
//! It acts only on a committed tombstone or trim. A row that is missing is never a reason to delete.

use std::{convert::Infallible, time::Duration};

use futures_util::future::join_all;
use geminga_cluster::View;
use geminga_ledger::Health;
use geminga_metadata::{CatalogueError, Garbage};
use geminga_protocol::{LedgerId, NodeId};

use crate::{Complaint, Controller};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Lets the garbage of many topics gather into one round.
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(200);

impl Controller {
    pub(crate) async fn collect_garbage(&self) -> Infallible {
        let mut complaint = Complaint::default();
        loop {
            tokio::time::sleep(PAUSE_BETWEEN_ROUNDS).await;
            complaint.note("freeing deleted ledgers", self.collect_once().await);
            tokio::select! {
                biased;
                () = self.catalogue().garbage_hint() => {}
                () = self.rest(POLL_INTERVAL) => {}
            }
        }
    }

    async fn collect_once(&self) -> Result<(), CatalogueError> {
        let mut after = LedgerId(0);
        loop {
            let page = self.catalogue().garbage(after).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = last.ledger;
            // Read after the page, so that a node which it lacks is one that was retired.
            let view = self.map().refresh().await?;
            let freed = join_all(page.into_iter().map(|garbage| self.free(garbage, &view))).await;
            let freed: Vec<_> = freed.into_iter().flatten().collect();
            if !freed.is_empty() {
                self.catalogue().forget_garbage(&freed).await?;
            }
        }
    }

    /// Answers with the nodes that still hold it, unless that is all of them.
    async fn free(&self, garbage: Garbage, view: &View) -> Option<(Garbage, Vec<NodeId>)> {
        let holders = &garbage.placement.members() | &garbage.placement.strays;
        let still_holds = async |node: NodeId| match view.node(node) {
            None => false,
            Some(_) if self.ledgers.health(node) == Health::Down => true,
            Some(_) => self.ledgers.free(node, garbage.ledger, garbage.before_entry).await.is_err(),
        };
        let verdicts = join_all(holders.iter().copied().map(still_holds)).await;
        let left: Vec<NodeId> =
            holders.iter().zip(verdicts).filter_map(|(node, holds)| holds.then_some(*node)).collect();
        (left.len() < holders.len().max(1)).then_some((garbage, left))
    }
}
