//! Storage nodes, which Pulsar's routes call bookies: their racks, their health, and taking one out of service.

use std::collections::BTreeMap;

use axum::{Json, extract::State, http::StatusCode};
use futures_util::future::join_all;
use geminga_auth::Need::Superuser;
use geminga_metadata::{NodeState, StorageNodeRecord};
use geminga_protocol::{DEFAULT_GROUP, Timestamp, check_label, check_word};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{DONE, Last};
use crate::{
    Gateway,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query, quoted},
};

const RACK: &str = "/admin/v2/bookies/racks-info/{node}";
const DECOMMISSION: &str = "/api/v1/storage/nodes/{node}/decommission";
const STATUS_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(2);

#[derive(Serialize, ToSchema)]
struct Bookies {
    bookies: Vec<Bookie>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Bookie {
    bookie_id: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct Rack {
    rack: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Storage {
    nodes: Vec<Node>,
    /// Sealed ledgers that are not yet known to have all their copies.
    ledgers_to_audit: u64,
    ledgers_to_scrub: u64,
    /// Why no ledger is opened or collected, if that is so.
    halted: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Node {
    /// Names its disk.
    id: String,
    address: String,
    rack: String,
    group: String,
    /// active, leaving or replaced. A node is no longer listed once no ledger needs it.
    state: &'static str,
    /// Why it takes no messages, if it does not.
    trouble: Option<String>,
    stored_bytes: u64,
    free_bytes: u64,
    damaged_ledgers: Vec<u64>,
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("storage");
    api.get("/admin/v2/bookies/all", Superuser, "List bookies", list).gives::<Bookies>();
    api.get("/admin/v2/bookies/racks-info", Superuser, "List racks", racks)
        .gives::<BTreeMap<String, BTreeMap<String, Rack>>>();
    api.get(RACK, Superuser, "Show a bookie's rack", show_rack).gives::<Rack>();
    api.post(RACK, Superuser, "Set a bookie's rack", set_rack)
        .details("Its --rack and --group win at its next start.")
        .query::<String>("group", "The affinity group to move it to. Its sealed ledgers stay on it.")
        .takes::<Rack>();
    api.delete(RACK, Superuser, "Clear a bookie's rack", clear_rack);
    api.get("/api/v1/storage", Superuser, "Show the storage nodes and the state of repair", show).gives::<Storage>();
    api.post("/api/v1/storage/scrub", Superuser, "Scrub now", scrub)
        .details("Has the controller check every copy of every ledger, and mend what is damaged or missing.");
    api.put(DECOMMISSION, Superuser, "Decommission a storage node", decommission)
        .details("`node` is its address or id. Its copies are made elsewhere; stop it once it is no longer listed.");
    api.delete(DECOMMISSION, Superuser, "Call off a decommission", keep);
}

async fn in_service(gateway: &Gateway) -> ApiResult<Vec<StorageNodeRecord>> {
    Ok(gateway.map().refresh().await?.nodes.iter().filter(|node| node.state != NodeState::Replaced).cloned().collect())
}

async fn find(gateway: &Gateway, name: &str) -> ApiResult<StorageNodeRecord> {
    let found = in_service(gateway).await?.into_iter().find(|node| node.address == name || node.id.to_string() == name);
    found.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("there is no storage node {}", quoted(name))))
}

async fn list(State(gateway): State<Gateway>) -> ApiResult<Json<Bookies>> {
    let bookies = in_service(&gateway).await?.into_iter().map(|node| Bookie { bookie_id: node.address }).collect();
    Ok(Json(Bookies { bookies }))
}

async fn racks(State(gateway): State<Gateway>) -> ApiResult<Json<BTreeMap<String, BTreeMap<String, Rack>>>> {
    let mut groups = BTreeMap::<_, BTreeMap<_, _>>::new();
    for node in in_service(&gateway).await?.into_iter().filter(|it| !it.rack.is_empty() || it.group != DEFAULT_GROUP) {
        groups.entry(node.group).or_default().insert(node.address, Rack { rack: node.rack });
    }
    Ok(Json(groups))
}

async fn show_rack(State(gateway): State<Gateway>, Last(name): Last) -> ApiResult<Json<Rack>> {
    let rack = Some(find(&gateway, &name).await?.rack).filter(|rack| !rack.is_empty());
    rack.map(|rack| Json(Rack { rack })).ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "the node has no rack"))
}

async fn set_rack(
    State(gateway): State<Gateway>,
    Last(name): Last,
    query: Query,
    Body(body): Body<Rack>,
) -> ApiResult<StatusCode> {
    query.text("group").map_or(Ok(()), |group| check_word("group", group))?;
    check_label("rack", &body.rack)?;
    gateway.catalogue.set_rack(find(&gateway, &name).await?.id, &body.rack, query.text("group")).await?;
    DONE
}

async fn clear_rack(State(gateway): State<Gateway>, Last(name): Last) -> ApiResult<StatusCode> {
    gateway.catalogue.set_rack(find(&gateway, &name).await?.id, "", None).await?;
    DONE
}

async fn show(State(gateway): State<Gateway>) -> ApiResult<Json<Storage>> {
    let view = gateway.map().refresh().await?;
    let describe = async |record: &StorageNodeRecord| {
        let link = (gateway.storage_nodes)(record.id, &record.address);
        let (trouble, status) = match tokio::time::timeout(STATUS_TIMEOUT, link.status()).await {
            Ok(Ok(status)) => (status.refusal.as_ref().map(ToString::to_string), status),
            Ok(Err(error)) => (Some(error.to_string()), Default::default()),
            Err(_) => (Some("it does not answer".into()), Default::default()),
        };
        Node {
            id: record.id.to_string(),
            address: record.address.clone(),
            rack: record.rack.clone(),
            group: record.group.clone(),
            state: record.state.name(),
            trouble,
            stored_bytes: status.stored_bytes,
            free_bytes: status.free_bytes,
            damaged_ledgers: status.damaged_ledgers.iter().map(|ledger| ledger.0).collect(),
        }
    };
    let nodes = join_all(view.nodes.iter().map(describe)).await;
    let (ledgers_to_audit, ledgers_to_scrub) = gateway.catalogue.audits_due(Timestamp::now()).await?;
    Ok(Json(Storage { nodes, ledgers_to_audit, ledgers_to_scrub, halted: view.halted.clone() }))
}

async fn scrub(State(gateway): State<Gateway>) -> ApiResult<StatusCode> {
    gateway.catalogue.request_scrub().await?;
    DONE
}

async fn decommission(State(gateway): State<Gateway>, Last(name): Last) -> ApiResult<StatusCode> {
    let (node, view) = (find(&gateway, &name).await?, gateway.map().view());
    for (affinity, ensemble) in view.largest_ensembles().into_iter().filter(|(it, _)| it.rank(&node.group).is_some()) {
        let others = view.nodes.iter().filter(|other| other.state == NodeState::Active && other.id != node.id);
        let (left, needed) = (
            others.filter(|it| affinity.rank(&it.group).is_some()).count(),
            ensemble.max(gateway.config.persistence.ensemble),
        );
        if left < needed {
            let reason = format!("ledgers need {needed} storage nodes, and {left} would be left; add one first");
            return Err(ApiError::new(StatusCode::PRECONDITION_FAILED, reason));
        }
    }
    gateway.catalogue.set_leaving(node.id, true).await?;
    DONE
}

async fn keep(State(gateway): State<Gateway>, Last(name): Last) -> ApiResult<StatusCode> {
    gateway.catalogue.set_leaving(find(&gateway, &name).await?.id, false).await?;
    DONE
}
