//! Holds tenants to their quotas over all gateways.
//!
//! Each gateway posts what its tenants use, and works out its own part from all the posts. The parts of those that it
//! does not hear from are set aside, so without the board each has an equal part.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::join_all;
use geminga_metadata::{CatalogueError, LoadBoard, Role, TenantUse, UsageReport};
use geminga_protocol::{Limited, MemberId, TenantName, TenantQuota, Timestamp};
use geminga_routing::{Account, Limits};
use geminga_sharing::{Rates, fair_part};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use crate::{Context, server::next_beat};

const INTERVAL: Duration = Duration::from_millis(250);
const OWNER_PATIENCE: Duration = Duration::from_secs(1);
const BOARD_PATIENCE: Duration = Duration::from_secs(1);
/// A report that has not changed for the first is not believed, and after the second it is removed.
const REPORT_LIFETIME: Duration = Duration::from_secs(3);
const GONE_AFTER: Duration = Duration::from_secs(30);
const BURST: Duration = Duration::from_millis(250);
/// How much of a rate's figure is that of the last interval.
const NEWEST_WEIGHT: f64 = 0.4;
/// A gateway whose clients do not wait is left this much more than they use.
const HEADROOM: f64 = 1.1;
/// This much of a rate is spread over all gateways, so that one with a new client can start.
const RESERVE: f64 = 0.05;

pub(crate) struct Quotas {
    id: MemberId,
    board: Arc<dyn LoadBoard>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    own: UsageReport,
    /// With when each last changed.
    others: BTreeMap<String, (UsageReport, Instant)>,
    /// As the catalogue counts them.
    gateways: usize,
    stored_bytes: BTreeMap<TenantName, u64>,
}

impl State {
    /// One for each other gateway that is heard from.
    fn use_by_others(&self, tenant: &TenantName) -> Vec<TenantUse> {
        let fresh = self.others.values().filter(|(_, changed)| changed.elapsed() < REPORT_LIFETIME);
        fresh.map(|(report, _)| report.tenants.get(tenant).copied().unwrap_or_default()).collect()
    }

    fn apply(&self, tenant: &TenantName, quota: TenantQuota, account: &Account) {
        let (own, others) = (self.own.tenants.get(tenant).copied().unwrap_or_default(), self.use_by_others(tenant));
        let heard = (others.len() + 1) as f64;
        let to_divide = |whole: u64| whole as f64 * heard / heard.max(self.gateways as f64);
        let [messages, bytes, dispatched] = std::array::from_fn(|kind| {
            let whole = to_divide(quota.rates()[kind]?);
            let wish = |it: &TenantUse| match it.wants_more[kind] {
                true => f64::INFINITY,
                false => (HEADROOM * it.rates[kind]).max(RESERVE * whole / heard),
            };
            Some(fair_part(whole, wish(&own), others.iter().map(wish)))
        });
        account.publishing.follow(Rates { messages, bytes, burst: BURST });
        account.dispatching.follow(Rates { messages: None, bytes: dispatched, burst: BURST });

        let elsewhere = others.iter().map(|it| it.connections).sum();
        let full = quota.storage_bytes.filter(|most| self.stored_bytes.get(tenant).unwrap_or(&0) >= most);
        account.set_limits(Limits {
            connections: quota
                .connections
                .map(|most| ((to_divide(most).ceil() as u64).saturating_sub(elsewhere), most)),
            storage: full
                .map(|most| Limited::Storage.reached(format_args!("tenant {tenant}"), "the quota storageBytes", most)),
        });
    }
}

impl Quotas {
    pub(crate) fn new(id: MemberId, board: Arc<dyn LoadBoard>) -> Self {
        Self { id, board, state: Mutex::default() }
    }
}

impl Context {
    fn tenants_with_quotas(&self) -> BTreeMap<TenantName, TenantQuota> {
        let view = self.map().view();
        let limited = view.tenants.iter().filter(|(_, tenant)| tenant.quota != TenantQuota::default());
        limited.map(|(name, tenant)| (name.clone(), tenant.quota)).collect()
    }

    /// Answers whether any tenant has a quota.
    pub(crate) fn apply_quotas(&self) -> bool {
        let (state, quotas) = (self.quotas.state.lock(), self.tenants_with_quotas());
        quotas.keys().for_each(|tenant| drop(self.router.account(tenant.clone())));
        for (tenant, account) in self.router.accounts() {
            state.apply(&tenant, quotas.get(&tenant).copied().unwrap_or_default(), &account);
        }
        !quotas.is_empty()
    }

    /// Over all gateways that are heard from.
    pub(crate) fn use_by(&self, tenant: &TenantName) -> TenantUse {
        let state = self.quotas.state.lock();
        let own = state.own.tenants.get(tenant).copied().unwrap_or_default();
        let own = TenantUse { connections: self.router.account(tenant.clone()).connections(), ..own };
        state.use_by_others(tenant).into_iter().fold(own, |sum, other| TenantUse {
            connections: sum.connections + other.connections,
            rates: std::array::from_fn(|kind| sum.rates[kind] + other.rates[kind]),
            ..sum
        })
    }

    pub(crate) async fn share_usage(&self) -> Infallible {
        let (mut totals, mut since, mut was_failing) = (BTreeMap::new(), Instant::now(), false);
        loop {
            let (view, earliest) = (self.map().view(), Instant::now() + INTERVAL);
            if !self.apply_quotas() {
                timeout_at(next_beat(), self.map().changed(&view)).await.ok();
            }
            sleep_until(earliest).await;

            let seconds = std::mem::replace(&mut since, Instant::now()).elapsed().as_secs_f64();
            let (report, gone) = self.measure(&mut totals, seconds);
            let exchanged = timeout(BOARD_PATIENCE, self.quotas.board.exchange(self.quotas.id, &report, &gone)).await;
            let exchanged =
                exchanged.map_or_else(|late| Err(late.to_string()), |it| it.map_err(|error| error.to_string()));
            if let (Err(error), false) = (&exchanged, std::mem::replace(&mut was_failing, exchanged.is_err())) {
                tracing::warn!(%error, "until the load board is back, each gateway has an equal part of each quota");
            }
            let Ok(reports) = exchanged else { continue };
            let others = &mut self.quotas.state.lock().others;
            let date = |(id, report): (String, UsageReport)| {
                let unchanged = others.get(&id).filter(|(known, _)| known.number == report.number);
                (id, (report, unchanged.map_or_else(Instant::now, |(_, changed)| *changed)))
            };
            *others = reports.into_iter().map(date).collect();
        }
    }

    /// Also answers with the gateways that are gone.
    fn measure(&self, totals: &mut BTreeMap<TenantName, [u64; 3]>, seconds: f64) -> (UsageReport, Vec<String>) {
        let (mut state, before) = (self.quotas.state.lock(), std::mem::take(totals));
        let last = std::mem::take(&mut state.own.tenants);
        for (tenant, account) in self.router.accounts() {
            let (published, dispatched) = (account.publishing.passed(), account.dispatching.passed());
            let now = [published.messages, published.bytes, dispatched.bytes];
            let rates = std::array::from_fn(|kind| {
                let newest = now[kind].saturating_sub(before.get(&tenant).map_or(0, |it| it[kind])) as f64 / seconds;
                let rate =
                    NEWEST_WEIGHT * newest + (1.0 - NEWEST_WEIGHT) * last.get(&tenant).map_or(0.0, |it| it.rates[kind]);
                (rate * 100.0).floor() / 100.0
            });
            let ([messages, bytes], [_, dispatches]) =
                (account.publishing.take_waits(), account.dispatching.take_waits());
            let used =
                TenantUse { connections: account.connections(), rates, wants_more: [messages, bytes, dispatches] };
            state.own.tenants.extend((used != TenantUse::default()).then(|| (tenant.clone(), used)));
            totals.insert(tenant, now);
        }
        state.own.number += 1;
        let gone = state.others.iter().filter(|(_, (_, changed))| changed.elapsed() > GONE_AFTER);
        (state.own.clone(), gone.map(|(id, _)| id.clone()).collect())
    }

    /// An owner that does not answer leaves its open ledgers uncounted.
    pub(crate) async fn stored_bytes(
        &self,
        tenants: Vec<TenantName>,
    ) -> Result<BTreeMap<TenantName, u64>, CatalogueError> {
        let (view, mut sums) = (self.map().view(), BTreeMap::new());
        for tenant in tenants {
            let sealed = self.catalogue.sealed_bytes(&tenant).await?;
            sums.insert(tenant, sealed);
        }
        let links =
            view.members_in(Role::Owner).take_while(|_| !sums.is_empty()).map(|it| self.router.owners().link(it));
        let asked = Vec::from_iter(links.map(async |link| timeout(OWNER_PATIENCE, link.open_bytes()).await.ok()?.ok()));
        for (tenant, bytes) in join_all(asked).await.into_iter().flatten().flatten() {
            sums.entry(tenant).and_modify(|sum| *sum += bytes.cast_signed());
        }
        Ok(sums.into_iter().map(|(tenant, sum)| (tenant, sum.max(0).cast_unsigned())).collect())
    }

    /// Finds out what only the catalogue and the owners know.
    pub(crate) async fn survey(&self) -> Result<(), CatalogueError> {
        let quotas = self.tenants_with_quotas();
        if !quotas.is_empty() {
            let gateways = self.catalogue.count_gateways(self.quotas.id, Timestamp::now()).await?;
            let storing =
                quotas.into_iter().filter(|(_, quota)| quota.storage_bytes.is_some()).map(|(tenant, _)| tenant);
            let stored_bytes = self.stored_bytes(storing.collect()).await?;
            let mut state = self.quotas.state.lock();
            (state.gateways, state.stored_bytes) = (gateways, stored_bytes);
        }
        Ok(())
    }

    pub(crate) async fn keep_surveying(&self) -> Infallible {
        loop {
            sleep_until(next_beat()).await;
            self.survey().await.unwrap_or_else(|error| tracing::debug!(%error, "quotas go by the last figures"));
        }
    }
}
