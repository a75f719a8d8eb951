//! Deletes what a topic need not keep: in time, or when an administrator asks.

use std::time::Duration;

use futures_util::FutureExt;
use geminga_metadata::TopicEdit;
use geminga_protocol::{LedgerId, LedgerSize, Timestamp};
use geminga_rpc::TopicReply;

use super::{Topic, reviews::Finding, saving::Waiter};
use crate::{
    cursor::Cursor,
    inbox::Reply,
    retention::{Holds, Keep},
};

/// An open ledger that nothing needs is sealed once the topic has been quiet for this long, and so can go.
const QUIET_TIME: Duration = Duration::from_mins(10);
/// The same where a policy asks for less.
pub(super) const QUIET_TIME_MIN: Duration = Duration::from_secs(5);

/// A request that is answered once the catalogue has all that it led to.
pub(super) struct Chore {
    stage: Stage,
    reply: Reply<TopicReply>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// Up to where this ledger ended, once it is sealed.
    Truncating(LedgerId, LedgerSize),
    Trimming,
    /// For a trim, until this ledger is sealed.
    Leaving(LedgerId),
    Committing,
}

/// Borrows no more of a topic than it must, so that its list can be changed meanwhile.
macro_rules! holds {
    ($topic:ident, $untouched:expr) => {{
        let cursors = $topic.subscriptions.values().filter(|it| it.has_position()).map(|it| &it.cursor);
        let compaction = $topic.compactor.cursor($topic.expects_compaction(), $untouched);
        Holds {
            cursors: cursors.chain(compaction).collect(),
            keep: Keep::of($topic.policies.retention, $topic.has_durable_subscription()),
            delays: &$topic.delays,
            uploading: $topic.offloader.uploading(),
            now: $topic.time,
        }
    }};
}

impl Topic {
    pub(super) fn has_durable_subscription(&self) -> bool {
        self.own_subscriptions().any(|(_, subscription)| subscription.durable && subscription.has_position())
    }

    /// Where no policy names a limit, it is not worth reading a ledger to find where it could be cut.
    fn trims_exactly(&self) -> bool {
        self.policies.retention.is_some() || self.policies.time_to_live().is_some()
    }

    pub(super) fn release_ledgers(&mut self) {
        if !self.awaits_readers() {
            let untouched = Cursor::default();
            let edits = self.list.release(&holds!(self, &untouched));
            self.commit_deletions(edits);
        }
    }

    fn commit_deletions(&mut self, edits: Vec<TopicEdit>) {
        if !edits.is_empty() {
            self.delays.prune(self.list.gaps());
            self.committer.queue(edits);
        }
        if self.offloader.uploading().is_some_and(|ledger| !self.list.holds(ledger)) {
            self.abandon_upload();
        }
    }

    /// A topic with producers keeps a ledger open.
    pub(super) fn leave_ledger(&mut self) {
        if self.producers.len() == 0 && self.appender.is_idle() {
            self.appender.abandon();
            self.committer.queue(self.appender.seal(&mut self.list));
        } else {
            self.appender.roll_over();
        }
    }

    /// When the open ledger should be sealed, since only then can its end go, or its start be cut anywhere.
    fn sealing_time(&self, holds: &Holds<'_>) -> Option<Timestamp> {
        let (front_may_go, may_go) = self.list.open_may_go(holds);
        let quiet_time = match (self.policies.retention, self.policies.time_to_live()) {
            (Some(_), _) if holds.keep != Keep::NOTHING => {
                let is_settled =
                    self.appender.writer().is_some_and(|(_, since)| self.now >= since + QUIET_TIME_MIN / 2);
                return (front_may_go || may_go)
                    .then(|| self.time.after(if is_settled { Duration::ZERO } else { QUIET_TIME_MIN / 4 }));
            }
            (Some(_), _) => QUIET_TIME_MIN,
            (None, ttl) => ttl.unwrap_or(QUIET_TIME).clamp(QUIET_TIME_MIN, QUIET_TIME),
        };
        may_go.then(|| self.appender.last_time.after(quiet_time))
    }

    pub(super) fn apply_retention(&mut self) {
        let untouched = Cursor::default();
        if self.sealing_time(&holds!(self, &untouched)).is_some_and(|time| time <= self.time) {
            self.leave_ledger();
        }
        self.release_ledgers();
        let is_wanted = self.trims_exactly() && self.reviews.may_search(self.time) && !self.awaits_readers();
        if let Some(search) = is_wanted.then(|| self.list.wanted_search(&holds!(self, &untouched))).flatten() {
            let services = self.services.clone();
            let find = async move {
                let (_, block) = services.reader.first_block(&search.extent, |block| search.may_go(block)).await?;
                Ok(Finding::Cut(block.map(|block| search.cut_before(block))))
            };
            self.reviews.start_search(find.boxed());
        }
    }

    pub(super) fn next_release(&self) -> Option<Timestamp> {
        let untouched = Cursor::default();
        let (holds, is_exact) = (holds!(self, &untouched), self.trims_exactly());
        let search =
            (is_exact && self.list.wanted_search(&holds).is_some()).then(|| self.reviews.next_search(self.time));
        [self.list.next_expiry(&holds, is_exact), self.sealing_time(&holds), search].into_iter().flatten().min()
    }

    pub(super) fn begin_truncation(&mut self, reply: Reply<TopicReply>) {
        let last = self.list.ledgers().last().map(|ledger| (ledger.id, ledger.size, ledger.is_open));
        let (id, size, is_open) = last.unwrap_or((LedgerId(0), LedgerSize::default(), false));
        if is_open {
            self.leave_ledger();
        }
        self.add_chore(Stage::Truncating(id, size), reply);
    }

    pub(super) fn add_chore(&mut self, stage: Stage, reply: Reply<TopicReply>) {
        self.chores.retain(|chore| !chore.reply.is_closed());
        self.chores.push(Chore { stage, reply });
    }

    pub(super) fn truncate(&mut self, id: LedgerId, size: LedgerSize) {
        self.delete_view();
        if self.offloader.uploading().is_some_and(|ledger| ledger <= id) {
            self.abandon_upload();
        }
        let edits = self.list.truncate(id, size);
        self.commit_deletions(edits);
        for (name, subscription) in &mut self.subscriptions {
            self.list.gaps().for_each(|gap| subscription.acknowledge(gap));
            self.stirred.insert(name.clone());
        }
    }

    pub(super) fn tend_chores(&mut self) {
        let open = |topic: &Self| topic.list.ledgers().last().filter(|ledger| ledger.is_open).map(|ledger| ledger.id);
        for Chore { mut stage, reply } in std::mem::take(&mut self.chores) {
            let untouched = Cursor::default();
            if stage == Stage::Trimming && !self.awaits_readers() {
                let spent = open(self).filter(|_| self.list.open_may_go(&holds!(self, &untouched)).1);
                spent.inspect(|_| self.leave_ledger());
                stage = Stage::Leaving(spent.unwrap_or(LedgerId(0)));
            }
            match stage {
                Stage::Truncating(id, size) if open(self) != Some(id) => self.truncate(id, size),
                Stage::Leaving(id) if open(self) != Some(id) => self.release_ledgers(),
                Stage::Committing => {}
                _ => {
                    self.chores.push(Chore { stage, reply });
                    continue;
                }
            }
            match self.committer.is_idle() {
                true => self.answer_when_saved(Waiter::Request(TopicReply::Done, reply)),
                false => self.chores.push(Chore { stage: Stage::Committing, reply }),
            }
        }
    }
}
