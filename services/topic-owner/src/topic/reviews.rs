//! A review acts on all of a topic's policies, and says when that is next needed, whether the topic is loaded or not.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use geminga_protocol::Timestamp;

use super::{TIDY_INTERVAL_BUSY, TIDY_INTERVAL_QUIET, Topic, expiring::Limit, reading::Outcome};
use crate::{Offset, delays::Item, ledger_list::Cut, reader::ReadError};

/// After a search that damage has stopped.
pub(super) const DAMAGE_RETRY_DELAY: Duration = Duration::from_mins(1);

/// What a review had to read for.
pub(super) enum Finding {
    Cut(Option<Cut>),
    /// What was stored by a time ends at one offset, and what was stored from a time on starts at the other.
    Age {
        limit: Limit,
        old: Option<(Offset, Timestamp)>,
        young: Option<(Offset, Timestamp)>,
    },
    DueTimes(Limit, Vec<Item>),
}

type Inquiry = BoxFuture<'static, Result<Finding, ReadError>>;

#[derive(Default)]
pub(super) struct Reviews {
    /// One for each [`Limit`], and one for a cut.
    running: [Option<BoxFuture<'static, Outcome<Finding>>>; 3],
    next_search: Timestamp,
}

const SEARCH: usize = 2;

impl Reviews {
    pub(super) fn may_ask(&self, limit: Limit) -> bool {
        self.running[limit as usize].is_none()
    }

    pub(super) fn may_search(&self, now: Timestamp) -> bool {
        self.running[SEARCH].is_none() && self.next_search <= now
    }

    pub(super) fn next_search(&self, now: Timestamp) -> Timestamp {
        self.next_search.max(now)
    }

    pub(super) fn start_inquiry(&mut self, limit: Limit, inquiry: Inquiry) {
        self.running[limit as usize] = Some(inquiry.then(Outcome::of).boxed());
    }

    pub(super) fn start_search(&mut self, search: Inquiry) {
        self.running[SEARCH] = Some(search.then(Outcome::of).boxed());
    }
}

impl Topic {
    pub(super) fn review(&mut self) {
        self.expire_subscriptions();
        if self.is_persistent {
            self.expire_entries();
            self.apply_retention();
            self.compact_if_due();
            self.offload();
            self.quota.room = 0;
            self.check_quotas();
        }
        if let Some(next) = self.next_review() {
            let wait = next.since(self.time).clamp(TIDY_INTERVAL_BUSY / 2, TIDY_INTERVAL_QUIET);
            self.next_tidy = self.next_tidy.min(self.now + wait);
        }
        self.delete_if_inactive();
    }

    pub(super) fn next_review(&self) -> Option<Timestamp> {
        let on_storage =
            || [self.next_entry_expiry(), self.next_release(), self.next_compaction(), self.next_offload()];
        let on_storage = self.is_persistent.then(on_storage).unwrap_or_default();
        on_storage.into_iter().chain([self.next_subscription_expiry(), self.end_of_life()]).flatten().min()
    }

    /// Whether unloading would cut short something that a policy or an administrator has asked for.
    pub(super) fn is_working(&self) -> bool {
        self.reviews.running.iter().any(Option::is_some)
            || self.compactor.is_running()
            || self.offloader.is_running()
            || !self.chores.is_empty()
            || self.is_replicating()
    }

    /// Answers whether any read had finished.
    pub(super) fn take_in_findings(&mut self, context: &mut Context<'_>) -> bool {
        let mut took_any = false;
        for index in 0..self.reviews.running.len() {
            if let Some(Poll::Ready(Outcome(outcome))) =
                self.reviews.running[index].as_mut().map(|it| it.poll_unpin(context))
            {
                self.reviews.running[index] = None;
                outcome.into_iter().for_each(|finding| self.note_finding(finding));
                took_any = true;
            }
        }
        took_any
    }

    fn note_finding(&mut self, finding: Finding) {
        match finding {
            Finding::Cut(Some(cut)) => self.list.add_cut(cut),
            Finding::Cut(None) => self.reviews.next_search = self.time.after(DAMAGE_RETRY_DELAY),
            Finding::Age { limit, old, young } => {
                let Some(aging) = &mut self.agings[limit as usize] else { return };
                old.inspect(|(end, time)| aging.note_stored_by(*end, *time, &self.delays, self.time));
                young.inspect(|(start, time)| aging.note_stored_from(*start, *time));
            }
            Finding::DueTimes(limit, items) => {
                let Some(aging) = &mut self.agings[limit as usize] else { return };
                items.into_iter().for_each(|item| aging.note_due(item, self.time));
            }
        }
        self.expire_known();
        self.release_ledgers();
        self.quota.room = 0;
    }
}
