//! The persistence policy: how many storage nodes a topic's ledgers are kept on.

use axum::{extract::State, http::StatusCode, response::Response};
use geminga_auth::Need::TenantAdmin;
use geminga_metadata::NodeState;
use geminga_protocol::{Persistence, Policies};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{NAMESPACE, TOPIC, if_set, place::Place};
use crate::{
    Gateway,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query},
};

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct PersistenceBody {
    #[serde(flatten)]
    quorums: Persistence,
    /// Must be zero: every ack is saved within 100 ms.
    managed_ledger_max_mark_delete_rate: Option<f64>,
}

impl PersistenceBody {
    pub(super) async fn checked(self, gateway: &Gateway) -> ApiResult<Persistence> {
        if self.managed_ledger_max_mark_delete_rate > Some(0.0) {
            return Err(ApiError::unbuilt("managedLedgerMaxMarkDeleteRate; every ack is saved within 100 ms"));
        }
        let (persistence, view) =
            (self.quorums.check().map_err(ApiError::bad_request)?, gateway.map().refresh().await?);
        let (needed, nodes) =
            (persistence.ensemble, view.nodes.iter().filter(|it| it.state == NodeState::Active).count());
        if needed > nodes {
            let reason = format!("an ensemble of {needed} needs as many storage nodes, and the cluster has {nodes}");
            return Err(ApiError::new(StatusCode::PRECONDITION_FAILED, reason));
        }
        Ok(persistence)
    }
}

pub(super) fn add_routes(api: &mut Api) {
    let when = "It holds for new ledgers, and topics leave their open ones within seconds.";
    let (namespace, topic) = (format!("{NAMESPACE}/persistence"), format!("{TOPIC}/persistence"));
    api.group("policies");
    api.get(&namespace, TenantAdmin, "Show a namespace's persistence", show)
        .details("204 if unset.")
        .gives::<Persistence>();
    api.post(&namespace, TenantAdmin, "Set a namespace's persistence", set).details(when).takes::<PersistenceBody>();
    api.delete(&namespace, TenantAdmin, "Clear a namespace's persistence", clear);
    api.get(&topic, TenantAdmin, "Show a topic's persistence", show)
        .query::<bool>("applied", "Fall back on its namespace's, and then on the default.")
        .gives::<Persistence>();
    api.post(&topic, TenantAdmin, "Set a topic's persistence", set).details(when).takes::<PersistenceBody>();
    api.delete(&topic, TenantAdmin, "Clear a topic's persistence", clear);
}

async fn show(State(gateway): State<Gateway>, place: Place, query: Query) -> ApiResult<Response> {
    place.shown(&gateway, &query, &Policies::PERSISTENCE, gateway.config.persistence).await.map(if_set)
}

async fn set(State(gateway): State<Gateway>, place: Place, Body(body): Body<PersistenceBody>) -> ApiResult<StatusCode> {
    place.set(&gateway, &Policies::PERSISTENCE, Some(body.checked(&gateway).await?)).await
}

async fn clear(State(gateway): State<Gateway>, place: Place) -> ApiResult<StatusCode> {
    place.set(&gateway, &Policies::PERSISTENCE, None).await
}
