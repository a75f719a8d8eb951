//! The clusters that this one knows of.

use axum::{Json, extract::State, http::StatusCode};
use geminga_auth::Need::Superuser;
use geminga_protocol::{ClusterData, check_word};

use super::{DONE, Last};
use crate::{Gateway, api::Api, error::ApiResult, extract::Body};

const CLUSTER: &str = "/admin/v2/clusters/{cluster}";

pub(super) fn add_routes(api: &mut Api) {
    api.group("clusters");
    api.get("/admin/v2/clusters", Superuser, "List clusters", list).gives::<Vec<String>>();
    api.get(CLUSTER, Superuser, "Show a cluster", show).gives::<ClusterData>();
    api.put(CLUSTER, Superuser, "Register a cluster", create).takes::<ClusterData>().status(StatusCode::OK);
    api.post(CLUSTER, Superuser, "Replace a cluster's addresses", update).takes::<ClusterData>().status(StatusCode::OK);
    api.delete(CLUSTER, Superuser, "Forget a cluster", delete);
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
