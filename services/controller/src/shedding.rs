//! Carries out the balancer's steps.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use geminga_cluster::{Balancer, Step};
use geminga_metadata::{BundleLoad, CatalogueError, LoadReport};
use geminga_protocol::{BundleName, MemberId};

use crate::{Complaint, Controller};

const INTERVAL: Duration = Duration::from_secs(2);

impl Controller {
    pub(crate) async fn shed_load(&self) -> Infallible {
        let (mut balancer, mut complaint) = (Balancer::default(), Complaint::default());
        loop {
            tokio::time::sleep(INTERVAL).await;
            complaint.note("balancing", self.balance(&mut balancer).await);
        }
    }

    /// An owner with no report neither gives nor takes.
    async fn balance(&self, balancer: &mut Balancer) -> Result<(), CatalogueError> {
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
        let (steps, mut moves) = (balancer.plan(&owners), Vec::new());
        let bundles: BTreeMap<&BundleName, _> = view.owned_bundles().map(|bundle| (&bundle.name, bundle)).collect();
        for step in steps {
            match step {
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
