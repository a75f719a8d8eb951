//! Takes a topic's edits to the catalogue, in order, while the topic goes on serving.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use geminga_metadata::{Arbiter, CatalogueError, Claim, LedgerKind, TopicEdit};
use geminga_protocol::{LedgerId, Placement};
use tokio::time::Instant;

const RETRY_DELAY: Duration = Duration::from_millis(500);

pub(crate) struct Committer {
    catalogue: Arc<dyn Arbiter>,
    claim: Claim,
    highest_ledger: LedgerId,
    edits: Vec<TopicEdit>,
    commit: Option<(BoxFuture<'static, Result<Committed, CatalogueError>>, Instant)>,
}

pub(crate) struct Committed {
    claim: Claim,
    /// The last open the ledgers that were asked for, unless `not_opened` says why not.
    pub(crate) edits: Vec<TopicEdit>,
    pub(crate) not_opened: Vec<(LedgerKind, CatalogueError)>,
}

impl Committer {
    pub(crate) fn new(catalogue: Arc<dyn Arbiter>, claim: Claim, highest_ledger: LedgerId) -> Self {
        Self { catalogue, claim, highest_ledger, edits: Vec::new(), commit: None }
    }

    pub(crate) fn queue(&mut self, edits: impl IntoIterator<Item = TopicEdit>) {
        self.edits.extend(edits);
    }

    pub(crate) fn claim(&self) -> Claim {
        self.claim
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.edits.is_empty() && self.commit.is_none()
    }

    pub(crate) fn busy_since(&self) -> Option<Instant> {
        self.commit.as_ref().map(|(_, since)| *since)
    }

    /// Commits what is queued, and opens the ledgers asked for. It must not be busy.
    pub(crate) fn start(&mut self, open: Vec<(LedgerKind, Placement)>, now: Instant) {
        if open.is_empty() && self.edits.is_empty() {
            return;
        }
        let (catalogue, highest) = (self.catalogue.clone(), self.highest_ledger);
        let mut outcome =
            Committed { claim: self.claim, edits: std::mem::take(&mut self.edits), not_opened: Vec::new() };
        let commit = async move {
            let ids = join_all(open.iter().map(|_| catalogue.new_ledger_id(highest))).await;
            for ((kind, placement), id) in open.into_iter().zip(ids) {
                match id {
                    Ok(id) => outcome.edits.push(TopicEdit::Open(id, kind, placement)),
                    Err(error) => outcome.not_opened.push((kind, error)),
                }
            }
            if !outcome.edits.is_empty() {
                outcome.claim = commit_until_known(&*catalogue, outcome.claim, &outcome.edits).await?;
            }
            Ok(outcome)
        };
        self.commit = Some((commit.boxed(), now));
    }

    /// An error means that the topic is no longer this owner's.
    pub(crate) fn poll_committed(&mut self, context: &mut Context<'_>) -> Poll<Result<Committed, CatalogueError>> {
        let Some((commit, _)) = &mut self.commit else { return Poll::Pending };
        let outcome = ready!(commit.poll_unpin(context));
        self.commit = None;
        if let Ok(committed) = &outcome {
            self.claim = committed.claim;
            for edit in &committed.edits {
                if let TopicEdit::Open(id, ..) = edit {
                    self.highest_ledger = self.highest_ledger.max(*id);
                }
            }
        }
        Poll::Ready(outcome)
    }

    /// Commits what is queued in one attempt, after which the claim is of no further use if it failed.
    pub(crate) fn commit_now(&mut self) -> impl Future<Output = Result<(), CatalogueError>> + Send {
        let Self { catalogue, claim, edits, .. } = self;
        async move {
            if !edits.is_empty() {
                *claim = catalogue.commit(*claim, &std::mem::take(edits)).await?;
            }
            Ok(())
        }
    }
}

async fn commit_until_known(
    catalogue: &dyn Arbiter,
    claim: Claim,
    edits: &[TopicEdit],
) -> Result<Claim, CatalogueError> {
    loop {
        match catalogue.commit(claim, edits).await {
            Err(error @ CatalogueError::Unavailable(_)) => tracing::warn!(%error, "a ledger list will be saved later"),
            known => return known,
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}
