//! Opens the ledgers that a topic needs, and leaves those that no longer suit.

use std::time::Duration;

use futures_util::FutureExt;
use geminga_ledger::{Health, LedgerError, LedgerWriter};
use geminga_metadata::{CatalogueError, LedgerKind, NodeState, TopicEdit};
use geminga_protocol::{Affinity, Persistence, Placement};
use geminga_rpc::{AppendKind, PublishError, StorageError};
use tokio::time::Instant;

use super::Topic;
use crate::committer::Committed;

/// How long publishes and saves wait for a ledger while the catalogue or storage nodes are away.
const PATIENCE: Duration = Duration::from_secs(10);
const PLACING_RETRY_DELAY: Duration = Duration::from_millis(100);
/// Keeps a node that comes and goes from causing a ledger each time.
const AGE_BEFORE_REPAIR: Duration = Duration::from_secs(2);

fn append_kind(kind: LedgerKind) -> AppendKind {
    match kind {
        LedgerKind::Messages | LedgerKind::Compacted => AppendKind::Messages,
        LedgerKind::State | LedgerKind::Delays => AppendKind::State,
    }
}

impl Topic {
    fn persistence(&self) -> Persistence {
        self.policies.persistence.map_or(self.services.config.persistence, |policy| policy.quorums)
    }

    fn affinity(&self) -> Affinity {
        self.policies.affinity.clone().unwrap_or_default()
    }

    fn choose_nodes(&self, kind: AppendKind) -> Result<Placement, LedgerError> {
        self.services.ledgers.place(self.persistence(), &self.affinity(), kind)
    }

    pub(super) fn start_commit(&mut self) {
        match self.committer.busy_since() {
            None => {
                let open = LedgerKind::ALL.into_iter().filter_map(|kind| self.place(kind));
                let open = open.collect();
                self.committer.start(open, self.now);
            }
            Some(since) if self.now >= since + PATIENCE => {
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
            _ if !self.is_persistent => false,
            LedgerKind::Delays => self.closing.is_none() && self.wants_run_ledger(),
            LedgerKind::Compacted => self.closing.is_none() && self.compactor.wants_ledger(),
            LedgerKind::Messages => {
                self.closing.is_none() && self.appender.wants_ledger(self.producers.len() > 0, self.now)
            }
            LedgerKind::State => self.saver.wants_ledger() && !self.will_save_in_row(),
        };
        match is_wanted.then(|| self.choose_nodes(append_kind(kind)))? {
            Ok(placement) => {
                self.unplaced_since = None;
                return Some((kind, placement));
            }
            Err(LedgerError::TooFewNodes { .. } | LedgerError::TooFewUp(_))
                if self.now < *self.unplaced_since.get_or_insert(self.now) + PATIENCE =>
            {
                self.next_tidy = self.next_tidy.min(self.now + PLACING_RETRY_DELAY);
            }
            Err(cause) => self.go_without_ledger(kind, &cause.to_string()),
        }
        None
    }

    fn go_without_ledger(&mut self, kind: LedgerKind, cause: &str) {
        match kind {
            LedgerKind::Messages => {
                let refused = self.appender.go_without_ledger(self.now);
                self.producers.fail([(refused, PublishError::NotStored(cause.into()))]);
            }
            LedgerKind::State => self.fail_saves(cause),
            LedgerKind::Delays => self.runs.put_off(self.now),
            LedgerKind::Compacted => self.abandon_compaction(cause),
        }
    }

    pub(super) fn handle_commit(&mut self, outcome: Result<Committed, CatalogueError>) {
        let Committed { edits, not_opened, .. } = match outcome {
            Ok(committed) => committed,
            Err(error) => return self.lost = Some(error.to_string()),
        };
        for (kind, error) in not_opened {
            tracing::warn!(topic = %self.name, %error, "a ledger could not be opened");
            self.go_without_ledger(kind, &error.to_string());
        }
        for edit in edits {
            self.appender.note_committed(&edit);
            self.saver.note_committed(&edit);
            self.door.note_committed(&edit);
            self.note_committed_for_runs(&edit);
            self.note_committed_for_compaction(&edit);
            self.note_committed_for_offload(&edit);
            if let TopicEdit::Open(id, kind, placement) = edit {
                let writer = self.services.ledgers.writer(id, placement, append_kind(kind));
                match kind {
                    LedgerKind::Messages => self.appender.take_ledger(writer),
                    LedgerKind::State => self.saver.take_ledger(writer),
                    LedgerKind::Delays => self.write_run(writer),
                    LedgerKind::Compacted => self.take_compacted_ledger(writer),
                }
            }
        }
    }

    pub(super) fn tidy(&mut self) {
        if let Some((writer, since)) = self.appender.writer() {
            // An open ledger keeps its tail for readers, which a full disk cannot afford.
            let is_full =
                writer.placement().ensemble().iter().any(|it| self.services.ledgers.health(*it) == Health::Refusing)
                    && self.choose_nodes(AppendKind::Messages) == Err(StorageError::Full.into());
            if is_full && self.appender.is_idle() {
                self.appender.abandon();
                self.committer.queue(self.appender.seal(&mut self.list));
            } else if self.should_leave(writer, since, AppendKind::Messages) {
                self.appender.roll_over();
            }
        }
        if self.saver.writer().is_some_and(|(writer, since)| self.should_leave(writer, since, AppendKind::State)) {
            self.saver.roll_over(self.now);
        }
        self.subscriptions.retain(|_, subscription| !subscription.is_abandoned(self.now));
        self.reads.tidy();
        self.subscribers.tidy(self.now);
        self.appender.counters.forget_silent(self.time);
        if self.closing.is_none() {
            self.review();
        }
    }

    /// The controller repairs and moves only sealed ledgers, so an open one that needs that is left for a better.
    fn should_leave(&self, writer: &LedgerWriter, since: Instant, kind: AppendKind) -> bool {
        let (ledgers, view, persistence) = (&self.services.ledgers, self.services.map.view(), self.persistence());
        let affinity = self.affinity();
        let is_active = |node| {
            view.node(node).is_some_and(|it| it.state == NodeState::Active && affinity.rank(&it.group).is_some())
        };
        let is_healthy =
            |placement: &Placement| placement.ensemble().iter().all(|it| ledgers.health(*it) < Health::Refusing);
        let placement = writer.placement();
        let is_unfit = (placement.persistence(), &placement.affinity) != (persistence, &affinity)
            || !placement.members().into_iter().all(is_active);
        let is_ailing = self.now >= since + AGE_BEFORE_REPAIR && (writer.needs_repair() || !is_healthy(placement));
        (is_unfit || is_ailing) && self.choose_nodes(kind).is_ok_and(|new| is_unfit || is_healthy(&new))
    }

    /// Fencing stops only writes, so an owner that may have been deposed and is not writing must ask.
    pub(super) fn check_fences(&mut self) {
        let open = self.appender.writer().into_iter().chain(self.saver.writer());
        let open: Vec<_> = open.map(|(writer, _)| (writer.id(), writer.placement().clone())).collect();
        let ledgers = self.services.ledgers.clone();
        let check = async move {
            futures_util::future::join_all(open.iter().map(|(id, it)| ledgers.is_fenced(*id, it))).await.contains(&true)
        };
        self.fence_check.get_or_insert(check.boxed());
    }
}
