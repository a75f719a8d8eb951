//! Keeps bundles where isolation policies allow, and carries out the balancers' steps.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use geminga_cluster::{Allowed, Balancer, Step, View};
use geminga_metadata::{BundleLoad, CatalogueError, LoadReport, Member};
use geminga_protocol::{BALANCER_MOVES, BALANCER_SPLITS, BundleName, MemberId, Setting};

use crate::{Complaint, Controller};

const INTERVAL: Duration = Duration::from_secs(2);

/// Owners are compared only with those that are kept for the same isolation policies.
type Pool = Vec<String>;

fn pool_of(view: &View, owner: &Member) -> Pool {
    view.isolation.iter().filter(|(_, it)| it.has_primary(owner)).map(|(name, _)| name.clone()).collect()
}

fn may_move(view: &View, bundle: &BundleName, from: Option<MemberId>, to: MemberId) -> bool {
    let rivals = view.rivals_of(&bundle.namespace);
    view.owners_for(&bundle.namespace).contains(&to) && rivals.get(&to) <= from.and_then(|from| rivals.get(&from))
}

impl Controller {
    pub(crate) async fn shed_load(&self) -> Infallible {
        let (mut balancers, mut complaint) = (BTreeMap::new(), Complaint::default());
        loop {
            tokio::time::sleep(INTERVAL).await;
            let isolated = self.owners.assigner().isolate().await;
            complaint.note("placing bundles", isolated.and(self.balance(&mut balancers).await));
        }
    }

    /// An owner with no report neither gives nor takes.
    async fn balance(&self, balancers: &mut BTreeMap<Pool, Balancer>) -> Result<(), CatalogueError> {
        let view = self.map().view();
        let reports = self.owners.assigner().reports(&view.active_owners()).await;
        let mut owners: BTreeMap<MemberId, LoadReport> = reports.keys().map(|owner| (*owner, Vec::new())).collect();
        let mut reported: BTreeMap<_, _> = reports.into_values().flatten().map(|it| (it.name.clone(), it)).collect();
        for bundle in view.owned_bundles() {
            let idle = || BundleLoad { name: bundle.name.clone(), topics: 0, load: 0.0, split_at: None };
            if let Some(report) = bundle.owner.and_then(|owner| owners.get_mut(&owner)) {
                report.push(reported.remove(&bundle.name).unwrap_or_else(idle));
            }
        }
        let mut pools = BTreeMap::<Pool, BTreeMap<_, _>>::new();
        for (owner, report) in owners.into_iter().filter_map(|(id, report)| Some((view.member(id)?, report))) {
            pools.entry(pool_of(&view, owner)).or_default().insert(owner.id, report);
        }
        balancers.retain(|pool, _| pools.contains_key(pool));
        let [moves, splits] =
            [BALANCER_MOVES, BALANCER_SPLITS].map(|it| Setting::in_force(it, &view.settings) == "true");
        let allowed = Allowed { moves, splits };
        let steps =
            pools.into_iter().flat_map(|(pool, owners)| balancers.entry(pool).or_default().plan(&owners, allowed));
        let (steps, mut moves) = (Vec::from_iter(steps), Vec::new());
        let bundles: BTreeMap<&BundleName, _> = view.owned_bundles().map(|bundle| (&bundle.name, bundle)).collect();
        for step in steps {
            match step {
                Step::Move(name, owner) if !may_move(&view, &name, bundles[&name].owner, owner) => {}
                Step::Move(name, owner) => {
                    tracing::info!(bundle = %name, to = %owner, "moving a bundle to even out the load");
                    moves.push((bundles[&name].clone(), Some(owner)));
                }
                Step::Split(name, hash) => match self.catalogue().split_bundle(bundles[&name], hash).await {
                    Ok(true) => tracing::info!(bundle = %name, "split a bundle"),
                    Ok(false) => {}
                    Err(CatalogueError::Invalid(reason)) => tracing::debug!(bundle = %name, reason, "no split"),
                    Err(error) => return Err(error),
                },
            }
        }
        if moves.is_empty() { Ok(()) } else { self.catalogue().assign_bundles(&moves).await }
    }
}
