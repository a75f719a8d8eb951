//! Removes members that are gone, and finds owners for their bundles.
//!
//! It takes a refused connection, or both a lapsed lease and a failed probe. So neither a slow catalogue nor a busy
//! owner causes a takeover.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use futures_util::future::join_all;
use geminga_cluster::LEASE_TIME;
use geminga_metadata::{CatalogueError, Member, Role};
use geminga_protocol::MemberId;
use geminga_rpc::Probe;
use tokio::time::Instant;

use crate::{Complaint, Controller, is_acting};

const INTERVAL: Duration = Duration::from_millis(200);
/// After a longer gap between readings, the catalogue or this process was away, and so may the renewals have been.
const READING_GAP_MAX: Duration = Duration::from_secs(1);
const TIME_TO_RENEW: Duration = Duration::from_secs(3);

/// Judges leases by this process's clock alone. Does no I/O.
#[derive(Default)]
struct Judge {
    /// Each member's count of renewals, and when its lease lapses unless that rises.
    leases: BTreeMap<MemberId, (i64, Instant)>,
    last_reading: Option<Instant>,
}

impl Judge {
    fn lapsed(&mut self, renewals: Vec<(MemberId, i64)>, now: Instant) -> Vec<MemberId> {
        let was_away = self.last_reading.replace(now).is_some_and(|last| now > last + READING_GAP_MAX);
        let lease = |(id, count)| match self.leases.get(&id) {
            _ if was_away => (id, (count, now + TIME_TO_RENEW)),
            Some(&(known, end)) if known == count => (id, (count, end)),
            _ => (id, (count, now + LEASE_TIME)),
        };
        self.leases = renewals.into_iter().map(lease).collect();
        self.leases.iter().filter(|(_, (_, end))| now >= *end).map(|(id, _)| *id).collect()
    }
}

impl Controller {
    pub(crate) async fn watch_members(&self, own: MemberId) -> Infallible {
        let (mut judge, mut complaint) = (Judge::default(), Complaint::default());
        loop {
            let next = Instant::now() + INTERVAL;
            complaint.note("watching the cluster's members", self.remove_the_gone(own, &mut judge).await);
            tokio::time::sleep_until(next).await;
        }
    }

    async fn remove_the_gone(&self, own: MemberId, judge: &mut Judge) -> Result<(), CatalogueError> {
        let renewals = self.catalogue().leases().await?;
        let (lapsed, view) = (judge.lapsed(renewals, Instant::now()), self.map().view());
        let verdict = async |member: &Member| {
            let has_lapsed = lapsed.contains(&member.id);
            match member.role {
                Role::Controller | Role::Worker => (has_lapsed && member.id != own).then_some("its lease has lapsed"),
                Role::Owner if !is_acting(&view, own) => None,
                Role::Owner => match tokio::time::timeout(INTERVAL, self.owners.link(member).probe()).await {
                    Ok(Probe::Alive) => None,
                    Ok(Probe::Gone) => Some("it is no longer at its address"),
                    Ok(Probe::Silent) | Err(_) => has_lapsed.then_some("its lease has lapsed and it does not answer"),
                },
            }
        };
        for (member, verdict) in view.members.iter().zip(join_all(view.members.iter().map(verdict)).await) {
            let Some(reason) = verdict else { continue };
            let moved = self.owners.assigner().move_away(|bundle| bundle.owner == Some(member.id)).await?;
            self.catalogue().remove_member(member.id).await?;
            tracing::warn!(member = %member.id, member.address, bundles = moved.len(), "taking over, as {reason}");
            self.map().refresh().await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_lapses_only_while_it_is_watched() {
        let (mut judge, start) = (Judge::default(), Instant::now());
        let mut first_lapse = |ticks: std::ops::Range<u32>| {
            let renewals = |tick| vec![(MemberId(1), i64::from(tick)), (MemberId(2), 0)];
            ticks.map(|tick| (tick, judge.lapsed(renewals(tick), start + INTERVAL * tick))).find(|it| !it.1.is_empty())
        };
        assert_eq!(first_lapse(0..5), None);
        assert_eq!(first_lapse(100..200), Some((115, vec![MemberId(2)])));
    }
}
