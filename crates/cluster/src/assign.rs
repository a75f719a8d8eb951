//! Finds owners for bundles that need one. Any process may, since each assignment compares and sets an epoch.

use std::{collections::BTreeMap, sync::Arc};

use geminga_metadata::{Bundle, CatalogueError, LoadBoard, LoadReport};
use geminga_protocol::{BundleName, MemberId, Policies, TopicName};

use crate::{ClusterMap, View};

/// What a bundle counts for beside its reported load, which may be old or missing.
const NOMINAL_LOAD: f64 = 10.0;
const OVERLOAD: f64 = 1.25;
/// Differences below this say nothing.
const SLIGHT_LOAD: f64 = 1000.0;

#[derive(Debug, thiserror::Error)]
pub enum AssignError {
    #[error(transparent)]
    Catalogue(#[from] CatalogueError),
    #[error("no topic owner is running")]
    NoOwner,
    #[error("isolation policies allow none of the running topic owners for the namespace {0}")]
    Isolated(geminga_protocol::NamespaceName),
}

pub struct Assigner {
    map: ClusterMap,
    board: Arc<dyn LoadBoard>,
    /// Each choice is made knowing the last.
    turn: tokio::sync::Mutex<()>,
}

struct Loads {
    owners: BTreeMap<MemberId, f64>,
    bundles: BTreeMap<BundleName, f64>,
}

impl Loads {
    fn of(&self, bundle: &Bundle) -> f64 {
        NOMINAL_LOAD + self.bundles.get(&bundle.name).unwrap_or(&0.0)
    }
}

impl Assigner {
    pub fn new(map: ClusterMap, board: Arc<dyn LoadBoard>) -> Self {
        Self { map, board, turn: tokio::sync::Mutex::new(()) }
    }

    /// What owners last reported. Nothing if the board is away.
    pub async fn reports(&self, owners: &[MemberId]) -> BTreeMap<MemberId, LoadReport> {
        let read = self.board.read(owners).await;
        read.inspect_err(|error| tracing::debug!(%error, "going by bundle counts alone")).unwrap_or_default()
    }

    async fn loads(&self, view: &View) -> Loads {
        let reports = self.reports(&Vec::from_iter(view.members.iter().map(|member| member.id))).await;
        let bundles = reports.into_values().flatten().map(|bundle| (bundle.name, bundle.load)).collect();
        let mut loads = Loads { owners: view.active_owners().into_iter().map(|id| (id, 0.0)).collect(), bundles };
        for bundle in view.owned_bundles() {
            let load = loads.of(bundle);
            bundle.owner.and_then(|owner| loads.owners.get_mut(&owner)).into_iter().for_each(|sum| *sum += load);
        }
        loads
    }

    /// Sees to it that the topic's bundle has an owner.
    ///
    /// A namespace is spread over all owners that are not overloaded, and so are a topic's partitions.
    pub async fn assign_bundle_of(&self, topic: &TopicName) -> Result<(), AssignError> {
        let _turn = self.turn.lock().await;
        if self.map.view().owner_of(topic).is_some() {
            return Ok(());
        }
        let (view, catalogue) = (self.map.refresh().await?, self.map.catalogue());
        let bundles = catalogue.bundles(&topic.namespace()).await?;
        if let Some(bundle) =
            bundles.iter().find(|it| it.owner.is_none() && it.name.range.contains(topic.bundle_hash()))
        {
            let (mut loads, namespace) = (self.loads(&view).await.owners, topic.namespace());
            let (allowed, rivals) = (view.owners_for(&namespace), view.rivals_of(&namespace));
            let none = if loads.is_empty() { AssignError::NoOwner } else { AssignError::Isolated(namespace) };
            loads.retain(|owner, _| allowed.contains(owner));
            let overload = OVERLOAD * loads.values().sum::<f64>() / loads.len() as f64 + SLIGHT_LOAD;
            let rank = |(owner, load): &(MemberId, f64)| {
                let own = bundles.iter().filter(|it| it.owner == Some(*owner)).count();
                // A namespace that has rivals keeps to one owner, to leave the others to them.
                let is_further = view.policy_of(topic, &Policies::ANTI_AFFINITY).is_some() && own == 0;
                (*load > overload, rivals.get(owner).copied(), is_further, own, *load as u64)
            };
            let (owner, _) = loads.into_iter().min_by_key(rank).ok_or(none)?;
            catalogue.assign_bundles(&[(bundle.clone(), Some(owner))]).await?;
        }
        Ok(self.map.refresh().await.map(drop)?)
    }

    /// Moves the bundles that are where isolation policies do not allow, and answers with them.
    pub async fn isolate(&self) -> Result<Vec<Bundle>, CatalogueError> {
        let misplaced = self.map.view().misplaced();
        if misplaced.is_empty() {
            return Ok(Vec::new());
        }
        let is_wrong = |allowed: &Vec<MemberId>, bundle: &Bundle| bundle.owner.is_some_and(|it| !allowed.contains(&it));
        self.move_away(|bundle| misplaced.get(&bundle.name.namespace).is_some_and(|it| is_wrong(it, bundle))).await
    }

    /// Gives bundles to the least loaded owners other than their own, or to none if there is no other.
    pub async fn move_away(&self, is_chosen: impl Fn(&Bundle) -> bool + Send) -> Result<Vec<Bundle>, CatalogueError> {
        let _turn = self.turn.lock().await;
        let view = self.map.refresh().await?;
        let mut chosen: Vec<Bundle> = view.owned_bundles().filter(|bundle| is_chosen(bundle)).cloned().collect();
        if chosen.is_empty() {
            return Ok(chosen);
        }
        let (mut loads, mut moves) = (self.loads(&view).await, Vec::new());
        chosen.sort_by(|one, other| loads.of(other).total_cmp(&loads.of(one)));
        for bundle in &chosen {
            let load = loads.of(bundle);
            let (allowed, rivals) = (view.owners_for(&bundle.name.namespace), view.rivals_of(&bundle.name.namespace));
            let others = loads.owners.iter_mut().filter(|(it, _)| Some(**it) != bundle.owner && allowed.contains(it));
            let target =
                others.min_by_key(|(owner, sum)| (rivals.get(owner).copied(), **sum as u64)).map(|(owner, sum)| {
                    *sum += load;
                    *owner
                });
            moves.push((bundle.clone(), target));
        }
        self.map.catalogue().assign_bundles(&moves).await?;
        self.map.refresh().await.map(|_| chosen)
    }
}
