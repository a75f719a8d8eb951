//! The clusters that this one knows of.

use std::collections::BTreeSet;

use axum::{Json, extract::State, http::StatusCode, response::Response};
use geminga_auth::Need::{AnyRole, Superuser};
use geminga_protocol::{ClusterData, check_word};
use geminga_replication::{PeerError, check_cluster};
use serde::Deserialize;

use super::{DONE, Last, if_set, policy_routes::unfit};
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
    Ok(Json(ClusterData { authentication_parameters: None, ..gateway.catalogue.cluster_data(&name).await? }))
}

/// What Pulsar's clients may send beside it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Given {
    #[serde(flatten)]
    data: ClusterData,
    authentication_plugin: Option<String>,
    broker_client_trust_certs_file_path: Option<String>,
    #[serde(default)]
    tls_allow_insecure_connection: bool,
}

impl Given {
    fn checked(self) -> ApiResult<ClusterData> {
        if self.authentication_plugin.is_some_and(|it| !it.is_empty() && !it.to_lowercase().ends_with("token")) {
            return Err(ApiError::unbuilt("any authenticationPlugin but that for tokens"));
        }
        if self.broker_client_trust_certs_file_path.is_some_and(|it| !it.is_empty())
            || self.tls_allow_insecure_connection
        {
            return Err(unfit("give the cluster's authority as PEM, in trustedCertificates"));
        }
        if self.data.token().is_some_and(|token| token.starts_with("file:")) {
            return Err(unfit("authenticationParameters must be the token itself, and no file"));
        }
        match check_cluster(&self.data) {
            Ok(()) | Err(PeerError::NotRegistered) => Ok(self.data),
            Err(error) => Err(unfit(error)),
        }
    }
}

async fn create(State(gateway): State<Gateway>, Last(name): Last, Body(given): Body<Given>) -> ApiResult<()> {
    check_word("cluster", &name)?;
    Ok(gateway.catalogue.create_cluster(&name, &given.checked()?).await?)
}

async fn update(State(gateway): State<Gateway>, Last(name): Last, Body(given): Body<Given>) -> ApiResult<()> {
    check_word("cluster", &name)?;
    let (mut data, known) = (given.checked()?, gateway.catalogue.cluster_data(&name).await?);
    // A token that went to another address would be shown there.
    if data.replication_url() == known.replication_url() {
        data.authentication_parameters = data.authentication_parameters.or(known.authentication_parameters);
    }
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
    check_word("cluster", &name)?;
    let (data, known) = (state.catalogue.cluster_data(&name).await?, state.catalogue.clusters().await?);
    let peer_cluster_names = peers.unwrap_or_default();
    if let Some(peer) = peer_cluster_names.iter().find(|peer| **peer == name || !known.contains(peer)) {
        let reason = format!("a peer must be another cluster that is registered, and {} is not", quoted(peer));
        return Err(ApiError::new(StatusCode::PRECONDITION_FAILED, reason));
    }
    state.catalogue.update_cluster(&name, &ClusterData { peer_cluster_names, ..data }).await?;
    DONE
}
