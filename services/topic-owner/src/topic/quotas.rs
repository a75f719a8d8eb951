//! Keeps backlogs within their quotas. A breach is judged by what is unacknowledged now, in every turn.

use geminga_protocol::QuotaAction;
use geminga_rpc::{DetachReason, OwnerError, ProducerEvent};

use super::Topic;
use crate::{Offset, cursor::Cursor, ledger_list::LedgerList, subscription::Removal};

/// Eviction leaves this many tenths of the quota, so that it is not needed again at once.
const TENTHS_KEPT: u64 = 9;

#[derive(Default)]
pub(super) struct Quota {
    /// How much can be published before sizes must be added up again.
    pub(super) room: u64,
    /// With the reason.
    pub(super) breach: Option<(QuotaAction, String)>,
}

/// Estimated from each ledger's mean entry size.
pub(super) fn backlog_size(list: &LedgerList, cursor: &Cursor) -> u64 {
    list.ledgers_from(cursor.mark()).iter().map(|ledger| ledger.bytes_in(cursor.unacked_in(ledger.offsets()))).sum()
}

/// Where the newest part of a backlog begins that is no larger than `bytes`.
fn start_of_newest(list: &LedgerList, cursor: &Cursor, mut bytes: u64) -> Offset {
    for ledger in list.ledgers_from(cursor.mark()).iter().rev() {
        let unacked = cursor.unacked_in(ledger.offsets());
        let Some(left) = bytes.checked_sub(ledger.bytes_in(unacked)) else {
            let kept = (u128::from(bytes) * u128::from(ledger.entries()) / u128::from(ledger.bytes())) as u64;
            return cursor
                .nth_unacked(cursor.unacked_in(0..ledger.offsets().end).saturating_sub(kept), ledger.offsets().end);
        };
        bytes = left;
    }
    0
}

impl Topic {
    pub(super) fn check_quotas(&mut self) {
        if self.quota.room == 0 || self.quota.breach.is_some() {
            self.quota.breach = self.size_breach().or_else(|| self.age_breach());
        }
    }

    fn size_breach(&mut self) -> Option<(QuotaAction, String)> {
        self.quota.room = u64::MAX;
        let (limit, action) = self.policies.backlog_bytes_max()?;
        self.quota.room = limit;
        for (name, subscription) in self.subscriptions.iter_mut().filter(|(_, it)| it.has_backlog()) {
            let size = backlog_size(&self.list, &subscription.cursor);
            self.quota.room = self.quota.room.min(limit.saturating_sub(size));
            if size > limit && action != QuotaAction::Evict {
                return Some((action, format!("the backlog of {} is over its quota of {limit} bytes", self.name)));
            } else if size > limit {
                let start = start_of_newest(&self.list, &subscription.cursor, limit / 10 * TENTHS_KEPT);
                subscription.remove(0..start, Removal::Evicted, self.time);
                self.stirred.insert(name.clone());
            }
        }
        None
    }

    fn age_breach(&self) -> Option<(QuotaAction, String)> {
        let ((age, action), [_, aging]) = (self.policies.backlog_age_max()?, &self.agings);
        let aging = aging.as_ref().filter(|aging| aging.period == age && action != QuotaAction::Evict)?;
        self.subscriptions
            .values()
            .any(|it| it.has_backlog() && aging.has_overdue(&it.cursor, it.compacted_until.unwrap_or(0)))
            .then(|| (action, format!("the backlog of {} is older than its quota of {} s", self.name, age.as_secs())))
    }

    /// One that returns may be owed answers, and gets an error for each send.
    pub(super) fn refusal_by_quota(&mut self, is_returning: bool) -> Option<OwnerError> {
        self.check_quotas();
        match self.quota.breach.clone()? {
            (QuotaAction::Hold, reason) => Some(OwnerError::Held(reason)),
            (_, reason) => (!is_returning).then_some(OwnerError::OverQuota(reason)),
        }
    }

    /// Their gateways keep what they have sent, and attach again until they are let in.
    pub(super) fn hold_producers(&mut self, reason: &str) {
        for id in self.appender.waiting_producers() {
            self.producers.tell(id, ProducerEvent::Held(reason.into()));
            self.producers.close(id, DetachReason::Moved);
            self.detach_producer(id, false);
        }
    }
}
