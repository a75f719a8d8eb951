//! The controller does the work that belongs to no one topic. Several may run, and the one that joined first acts.
//!
//! Every step compares and sets a row, so two that act at once only waste effort.

mod audit;
mod collector;
mod repair;
mod shedding;
mod sweeper;
mod takeover;

use std::{convert::Infallible, time::Duration};

use futures_util::FutureExt;
use futures_util::future::select_all;
use geminga_cluster::{ClusterMap, View};
use geminga_ledger::{LedgerClient, LedgerError};
use geminga_metadata::{Arbiter, CatalogueError, Role};
use geminga_protocol::MemberId;
use geminga_routing::Owners;

#[derive(Debug, thiserror::Error)]
enum WorkError {
    #[error(transparent)]
    Catalogue(#[from] CatalogueError),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}

pub struct Controller {
    pub owners: Owners,
    pub ledgers: LedgerClient,
    /// How long a storage node may be down before its copies are made elsewhere.
    pub repair_delay: Duration,
}

fn is_acting(view: &View, id: MemberId) -> bool {
    view.members_in(Role::Controller).next().is_some_and(|first| first.id == id)
}

impl Controller {
    fn map(&self) -> &ClusterMap {
        self.owners.map()
    }

    fn catalogue(&self) -> &dyn Arbiter {
        &**self.map().catalogue()
    }

    /// Waits for at least so long, and on until a poll might find work.
    async fn rest(&self, time: Duration) {
        tokio::time::sleep(time).await;
        self.catalogue().work_hint().await;
    }

    /// Runs as a member of a cluster. Dropping it is safe at any moment.
    pub async fn run(self, id: MemberId) -> Infallible {
        let until = async |acts: bool| {
            let mut view = self.map().view();
            while (is_acting(&view, id) && view.halted.is_none()) != acts {
                view = self.map().changed(&view).await;
            }
        };
        let act_in_turn = async {
            loop {
                until(true).await;
                tracing::info!("this controller now acts");
                tokio::select! {
                    biased;
                    () = until(false) => tracing::info!("this controller stands by"),
                    never = self.act() => return never,
                }
            }
        };
        select_all([self.watch_members(id).boxed(), act_in_turn.boxed()]).await.0
    }

    /// Does all but judge other processes, which is all that a standalone needs.
    pub async fn act(&self) -> Infallible {
        let storage = [self.collect_garbage().boxed(), self.repair().boxed(), self.scrub().boxed()];
        let topics = [self.shed_load().boxed(), self.sweep_claimed().boxed(), self.sweep_due().boxed()];
        select_all(storage.into_iter().chain(topics)).await.0
    }
}

/// Logs a failure of some repeated work when it begins, and not each time.
#[derive(Default)]
struct Complaint(bool);

impl Complaint {
    fn note<T>(&mut self, work: &str, outcome: Result<T, impl std::fmt::Display>) -> Option<T> {
        if let (Err(error), false) = (&outcome, std::mem::replace(&mut self.0, outcome.is_err())) {
            tracing::warn!(%error, "{work} failed, and will be tried again");
        }
        outcome.ok()
    }
}
