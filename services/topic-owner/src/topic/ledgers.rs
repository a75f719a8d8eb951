//! Opens the ledgers that a topic needs, and lets go of those that it no longer does.

use std::time::Duration;

use geminga_ledger::LedgerError;
use geminga_metadata::{CatalogueError, LedgerKind, TopicEdit};
use geminga_protocol::Placement;
use geminga_rpc::{AppendKind, PublishError, StorageError};

use super::Topic;
use crate::committer::Committed;

/// How long publishes and saves wait for a ledger while the catalogue does not answer.
const CATALOGUE_PATIENCE: Duration = Duration::from_secs(10);

fn append_kind(kind: LedgerKind) -> AppendKind {
    match kind {
        LedgerKind::Messages => AppendKind::Messages,
        LedgerKind::State => AppendKind::State,
    }
}

impl Topic {
    pub(super) fn start_commit(&mut self) {
        match self.committer.busy_since() {
            None => {
                let open = [LedgerKind::State, LedgerKind::Messages].into_iter().find_map(|kind| self.place(kind));
                self.committer.start(open, self.now);
            }
            Some(since) if self.now >= since + CATALOGUE_PATIENCE => {
                for kind in [LedgerKind::State, LedgerKind::Messages] {
                    self.go_without_ledger(kind, "the catalogue does not answer");
                }
            }
            Some(_) => {}
        }
    }

    /// Chooses nodes for a new ledger of this kind, if one is wanted and can be had.
    fn place(&mut self, kind: LedgerKind) -> Option<(LedgerKind, Placement)> {
        let is_wanted = match kind {
            LedgerKind::Messages => self.appender.wants_ledger(self.now),
            LedgerKind::State => self.saver.wants_ledger(),
        };
        let placed = is_wanted.then(|| self.services.ledgers.place(append_kind(kind)))?;
        placed.map_err(|cause| self.go_without_ledger(kind, &cause.to_string())).ok().map(|placement| (kind, placement))
    }

    fn go_without_ledger(&mut self, kind: LedgerKind, cause: &str) {
        match kind {
            LedgerKind::Messages => {
                let refused = self.appender.go_without_ledger(self.now);
                self.producers.fail(refused, &PublishError::NotStored(cause.into()));
            }
            LedgerKind::State => self.fail_saves(cause),
        }
    }

    pub(super) fn handle_commit(&mut self, outcome: Result<Committed, CatalogueError>) {
        let Committed { mut edits, not_opened, .. } = match outcome {
            Ok(committed) => committed,
            Err(error) => return self.lost = Some(error.to_string()),
        };
        self.appender.note_committed(&edits);
        if let Some((kind, error)) = not_opened {
            tracing::warn!(topic = %self.name, %error, "a ledger could not be opened");
            self.go_without_ledger(kind, &error.to_string());
        }
        if let Some(TopicEdit::Open(id, kind, placement)) = edits.pop() {
            match (self.services.ledgers.writer(id, &placement, append_kind(kind)), kind) {
                (Ok(writer), LedgerKind::Messages) => self.appender.take_ledger(writer, placement),
                (Ok(writer), LedgerKind::State) => self.saver.take_ledger(writer),
                (Err(error), _) => self.lost = Some(error.to_string()),
            }
        }
    }

    pub(super) fn tidy(&mut self) {
        // An open ledger keeps its tail for readers, which a full disk cannot afford.
        let is_full =
            self.services.ledgers.place(AppendKind::Messages) == Err(LedgerError::Storage(StorageError::Full));
        if is_full && self.appender.is_idle() {
            self.appender.abandon();
            self.committer.queue(self.list.seal());
        }
        self.release_ledgers();
    }

    pub(super) fn release_ledgers(&mut self) {
        let cursors: Vec<_> = self.subscriptions.values().map(|subscription| &subscription.cursor).collect();
        let edits = self.list.release(&cursors, self.has_durable_subscription(), self.time);
        self.committer.queue(edits);
    }

    pub(super) fn has_durable_subscription(&self) -> bool {
        self.subscriptions.values().any(|subscription| subscription.durable)
    }
}
