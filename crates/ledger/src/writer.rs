//! Drives a [`Quorum`] with real appends.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use geminga_protocol::{EntryRun, LedgerId, LedgerSize, Placement, Timestamp};
use geminga_rpc::{AppendKind, StorageError, StorageService};

use crate::quorum::{Quorum, WriteProgress};

/// The only writer of an open ledger. Appends advance only while it is polled.
pub struct LedgerWriter {
    id: LedgerId,
    kind: AppendKind,
    nodes: Vec<Arc<dyn StorageService>>,
    quorum: Quorum,
    answers: FuturesUnordered<BoxFuture<'static, (u64, Result<(), StorageError>)>>,
}

impl LedgerWriter {
    pub(crate) fn new(
        id: LedgerId,
        placement: &Placement,
        nodes: Vec<Arc<dyn StorageService>>,
        kind: AppendKind,
    ) -> Self {
        Self { id, kind, nodes, quorum: Quorum::new(id, placement), answers: FuturesUnordered::new() }
    }

    pub fn id(&self) -> LedgerId {
        self.id
    }

    pub fn written(&self) -> LedgerSize {
        self.quorum.written()
    }

    pub fn confirmed(&self) -> LedgerSize {
        self.quorum.confirmed()
    }

    /// The caller bounds this.
    pub fn unconfirmed_blocks(&self) -> usize {
        self.quorum.unconfirmed_blocks()
    }

    /// Writes the runs as one block.
    pub fn append(&mut self, runs: &[EntryRun], time: Timestamp) {
        let block = self.quorum.cut(runs, time);
        for node in &self.nodes {
            let (node, block, kind) = (node.clone(), block.clone(), self.kind);
            self.answers
                .push(async move { (block.header().start.first_entry, node.append(block, kind).await) }.boxed());
        }
    }

    /// Stays pending while nothing is unconfirmed, and after a failure.
    pub fn poll_progress(&mut self, context: &mut Context<'_>) -> Poll<WriteProgress> {
        loop {
            if let Some(progress) = self.quorum.poll_progress() {
                return Poll::Ready(progress);
            }
            match self.answers.poll_next_unpin(context) {
                Poll::Ready(Some((first_entry, answer))) => self.quorum.handle_answer(first_entry, answer),
                Poll::Ready(None) | Poll::Pending => return Poll::Pending,
            }
        }
    }

    /// Cancel safe.
    pub async fn progress(&mut self) -> WriteProgress {
        std::future::poll_fn(|context| self.poll_progress(context)).await
    }
}
