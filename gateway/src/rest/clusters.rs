//! The clusters that this one knows of.

use std::collections::BTreeSet;

use axum::{Json, extract::State, http::StatusCode, response::Response};
use geminga_auth::Need::{AnyRole, Superuser};
use geminga_protocol::{ClusterData, check_word};

use super::{DONE, Last, if_set};
use crate::{
    Gateway,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, quoted},
};

const CLUSTER: &str = "/admin/v2/clusters/{cluster}";

pub(super) fn add_routes(api: &mut Api) {
    api.group("clusters");
    api.get("/admin/v2/clusters", AnyRole, "List clusters", list).gives::<Vec<String>>();
    api.get(CLUSTER, Superuser, "Show a cluster", show).gives::<ClusterData>();
    api.put(CLUSTER, Superuser, "Register a cluster", create).takes::<ClusterData>().status(StatusCode::OK);
    api.post(CLUSTER, Superuser, "Replace a cluster's addresses", update).takes::<ClusterData>().status(StatusCode::OK);
    api.delete(CLUSTER, Superuser, "Forget a cluster", delete);
    let peers = format!("{CLUSTER}/peers");
    api.get(&peers, Superuser, "List a cluster's peers", show_peers).may_be_unset().gives::<BTreeSet<String>>();
    api.post(&peers, Superuser, "Set a cluster's peers", set_peers)
        .details("They are kept for tools to read. No client is ever sent to another cluster.")
        .takes::<BTreeSet<String>>();
}

async fn list(State(gateway): State<Gateway>) -> ApiResult<Json<Vec<String>>> {
    Ok(Json(gateway.catalogue.clusters().await?))
}

async fn show(State(gateway): State<Gateway>, Last(name): Last) -> ApiResult<Json<ClusterData>> {
    check_word("cluster", &name)?;
    Ok(Json(gateway.catalogue.cluster_data(&name).await?))
}

async fn create(State(gateway): State<Gateway>, Last(name): Last, Body(data): Body<ClusterData>) -> ApiResult<()> {
    check_word("cluster", &name)?;
    Ok(gateway.catalogue.create_cluster(&name, &data).await?)
}

async fn update(State(gateway): State<Gateway>, Last(name): Last, Body(data): Body<ClusterData>) -> ApiResult<()> {
    check_word("cluster", &name)?;
    Ok(gateway.catalogue.update_cluster(&name, &data).await?)
}

async fn delete(State(gateway): State<Gateway>, Last(name): Last) -> ApiResult<StatusCode> {
    check_word("cluster", &name)?;
    gateway.catalogue.delete_cluster(&name).await?;
    DONE
}

async fn show_peers(state: State<Gateway>, name: Last) -> ApiResult<Response> {
    Ok(if_set(Some(show(state, name).await?.0.peer_cluster_names).filter(|peers| !peers.is_empty())))
}

async fn set_peers(
    state: State<Gateway>,
    Last(name): Last,
    Body(peers): Body<Option<BTreeSet<String>>>,
) -> ApiResult<StatusCode> {
    let (Json(data), known) = (show(state.clone(), Last(name.clone())).await?, state.catalogue.clusters().await?);
    let peer_cluster_names = peers.unwrap_or_default();
    if let Some(peer) = peer_cluster_names.iter().find(|peer| **peer == name || !known.contains(peer)) {
        let reason = format!("a peer must be another cluster that is registered, and {} is not", quoted(peer));
        return Err(ApiError::new(StatusCode::PRECONDITION_FAILED, reason));
    }
    state.catalogue.update_cluster(&name, &ClusterData { peer_cluster_names, ..data }).await?;
    DONE
}
