//! Frees on storage nodes what the catalogue has given up.
//!
//! It acts only on a committed tombstone or trim. A row that is missing is never a reason to delete.

use std::{convert::Infallible, time::Duration};

use futures_util::future::join_all;
use geminga_ledger::{LedgerClient, LedgerError};
use geminga_metadata::{Catalogue, CatalogueError};
use geminga_protocol::LedgerId;

const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// Lets the garbage of many topics gather into one round.
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
enum CollectError {
    #[error(transparent)]
    Catalogue(#[from] CatalogueError),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}

/// Runs until it is dropped, which is safe at any moment. So is running several.
pub async fn collect_garbage(catalogue: Catalogue, ledgers: LedgerClient) -> Infallible {
    loop {
        if let Err(error) = collect_once(&catalogue, &ledgers).await {
            tracing::warn!(%error, "could not free deleted ledgers yet");
        }
        tokio::time::sleep(PAUSE_BETWEEN_ROUNDS).await;
        tokio::select! {
            () = catalogue.garbage_hint() => {}
            () = tokio::time::sleep(POLL_INTERVAL) => {}
        }
    }
}

async fn collect_once(catalogue: &Catalogue, ledgers: &LedgerClient) -> Result<(), CollectError> {
    let (mut after, mut outcome) = (LedgerId(0), Ok(()));
    loop {
        let page = catalogue.garbage(after).await?;
        let Some(last) = page.last() else { return outcome };
        after = last.ledger;
        let freeing = page.iter().map(|garbage| ledgers.free(garbage.ledger, &garbage.placement, garbage.before_entry));
        let mut freed = Vec::new();
        for (result, garbage) in join_all(freeing).await.into_iter().zip(&page) {
            match result {
                Ok(()) => freed.push(garbage.clone()),
                Err(error) => outcome = Err(error.into()),
            }
        }
        catalogue.forget_garbage(&freed).await?;
    }
}
