//! Topic owners, which Pulsar's routes call brokers, and what each has.

use std::collections::{BTreeMap, BTreeSet};

use axum::{
    Extension, Json,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
};
use futures_util::future::join_all;
use geminga_auth::Need::Superuser;
use geminga_metadata::Role;
use geminga_protocol::{BundleName, MemberId, check_word};
use geminga_rpc::Probe;
use serde::Serialize;
use utoipa::ToSchema;

use super::{DONE, Last, lookup::own_url};
use crate::{
    Gateway,
    api::Api,
    error::{ApiError, ApiResult},
    extract::quoted,
    server::Peer,
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct BrokerInfo {
    broker_id: String,
    service_url: String,
}

#[derive(Serialize, ToSchema)]
struct Ownership {
    broker_assignment: &'static str,
    is_controlled: bool,
    is_active: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Owner {
    id: String,
    address: String,
    is_draining: bool,
    bundles: Vec<OwnedBundle>,
}

#[derive(Serialize, ToSchema)]
struct OwnedBundle {
    name: String,
    /// Rises each time that the bundle moves or is split.
    epoch: i64,
    /// Roughly in messages a second. Absent while the owner has no report on the load board.
    load: Option<f64>,
    /// Those that are loaded.
    topics: Option<u32>,
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("brokers");
    api.get("/admin/v2/brokers", Superuser, "List brokers", list)
        .details("These are the topic owners.")
        .gives::<Vec<String>>();
    api.get("/admin/v2/brokers/{cluster}", Superuser, "List a cluster's brokers", list_of).gives::<Vec<String>>();
    api.get("/admin/v2/brokers/leaderBroker", Superuser, "Show the leading broker", leader)
        .details("This is the controller that acts.")
        .gives::<BrokerInfo>();
    api.get("/admin/v2/brokers/{cluster}/{broker}/ownedNamespaces", Superuser, "List a broker's bundles", owned)
        .gives::<BTreeMap<String, Ownership>>();
    api.get("/api/v1/owners", Superuser, "Show the owners with their bundles and load", show).gives::<Vec<Owner>>();
}

/// Waits for these owners to act on what the catalogue now says, except for any that does not answer.
pub(super) async fn await_owners(gateway: &Gateway, ids: impl IntoIterator<Item = MemberId>) -> ApiResult<StatusCode> {
    let (owners, ids) = (gateway.router.owners(), BTreeSet::from_iter(ids));
    let view = owners.map().refresh().await?;
    let release = async |id: MemberId| {
        let link = owners.link(view.member(id)?);
        if link.probe().await == Probe::Alive { link.release().await.ok() } else { None }
    };
    join_all(ids.into_iter().map(release)).await;
    DONE
}

pub(super) fn check_cluster(gateway: &Gateway, cluster: &str) -> ApiResult<()> {
    check_word("cluster", cluster)?;
    match gateway.catalogue.cluster() {
        own if own == cluster => Ok(()),
        _ if cluster == "internal-configuration" => {
            Err(ApiError::unbuilt("the route /admin/v2/brokers/internal-configuration"))
        }
        own => Err(ApiError::new(
            StatusCode::NOT_FOUND,
            format!("this is the cluster {own}, and it knows only its own brokers"),
        )),
    }
}

async fn list(State(gateway): State<Gateway>) -> ApiResult<Json<Vec<String>>> {
    Ok(Json(gateway.map().refresh().await?.members_in(Role::Owner).map(|owner| owner.address.clone()).collect()))
}

async fn list_of(state: State<Gateway>, Last(cluster): Last) -> ApiResult<Json<Vec<String>>> {
    check_cluster(&state, &cluster)?;
    list(state).await
}

async fn leader(
    State(gateway): State<Gateway>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
) -> ApiResult<Json<BrokerInfo>> {
    let view = gateway.map().refresh().await?;
    let leader = view.members_in(Role::Controller).next();
    let leader = leader.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "no controller is running"))?;
    let broker_id = if leader.address.is_empty() { leader.id.to_string() } else { leader.address.clone() };
    Ok(Json(BrokerInfo { broker_id, service_url: own_url(&gateway, &peer, &headers) }))
}

async fn owned(
    State(gateway): State<Gateway>,
    Path((cluster, address)): Path<(String, String)>,
) -> ApiResult<Json<BTreeMap<String, Ownership>>> {
    check_cluster(&gateway, &cluster)?;
    let view = gateway.map().refresh().await?;
    let owner = view.members_in(Role::Owner).find(|owner| owner.address == address);
    let owner =
        owner.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("no owner is at {}", quoted(&address))))?;
    let ownership = |name: &BundleName| {
        let is_primary = view.isolation_of(&name.namespace).map(|(_, isolation)| isolation.has_primary(owner));
        let broker_assignment = is_primary.map_or("shared", |it| if it { "primary" } else { "secondary" });
        (name.to_string(), Ownership { broker_assignment, is_controlled: is_primary.is_some(), is_active: true })
    };
    Ok(Json(view.owned_bundles().filter(|it| it.owner == Some(owner.id)).map(|it| ownership(&it.name)).collect()))
}

async fn show(State(gateway): State<Gateway>) -> ApiResult<Json<Vec<Owner>>> {
    let view = gateway.map().refresh().await?;
    let ids: Vec<_> = view.members_in(Role::Owner).map(|owner| owner.id).collect();
    let reports = gateway.router.owners().assigner().reports(&ids).await;
    let reported: BTreeMap<_, _> = reports.values().flatten().map(|bundle| (&bundle.name, bundle)).collect();
    let mut bundles = BTreeMap::<_, Vec<_>>::new();
    for bundle in view.owned_bundles() {
        let idle = bundle.owner.filter(|owner| reports.contains_key(owner)).map(|_| (0.0, 0));
        let (load, topics) = reported.get(&bundle.name).map(|it| (it.load, it.topics)).or(idle).unzip();
        bundles.entry(bundle.owner).or_default().push(OwnedBundle {
            name: bundle.name.to_string(),
            epoch: bundle.epoch,
            load,
            topics,
        });
    }
    let owners = view.members_in(Role::Owner).map(|owner| Owner {
        id: owner.id.to_string(),
        address: owner.address.clone(),
        is_draining: owner.is_draining,
        bundles: bundles.remove(&Some(owner.id)).unwrap_or_default(),
    });
    Ok(Json(owners.collect()))
}
