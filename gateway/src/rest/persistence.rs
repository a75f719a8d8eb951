//! The persistence policy: how many storage nodes a topic's ledgers are kept on.

use axum::{extract::State, http::StatusCode, response::Response};
use geminga_auth::Need::TenantAdmin;
use geminga_metadata::NodeState;
use geminga_protocol::{Affinity, PersistencePolicy, Policies};

use super::{NAMESPACE, TOPIC, if_set, place::Place, policy_routes::unfit};
use crate::{
    Gateway,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query},
};

/// Gateways keep each ack until it is saved.
const SAVE_RATE_MIN: f64 = 0.01;

pub(super) async fn check(gateway: &Gateway, policy: &PersistencePolicy, affinity: &Affinity) -> ApiResult<()> {
    if policy.save_rate > 0.0 && policy.save_rate < SAVE_RATE_MIN {
        return Err(ApiError::bad_request(format!(
            "managedLedgerMaxMarkDeleteRate must be 0, or at least {SAVE_RATE_MIN}"
        )));
    }
    let (needed, view) =
        (policy.quorums.check().map_err(ApiError::bad_request)?.ensemble, gateway.map().refresh().await?);
    match view.nodes.iter().filter(|it| it.state == NodeState::Active && affinity.rank(&it.group).is_some()).count() {
        nodes if nodes < needed => Err(unfit(format!(
            "an ensemble of {needed} needs as many storage nodes, and the namespace's groups have {nodes}"
        ))),
        _ => Ok(()),
    }
}

pub(super) fn add_routes(api: &mut Api) {
    let when = "It holds for new ledgers, and topics leave their open ones within seconds.";
    let (namespace, topic) = (format!("{NAMESPACE}/persistence"), format!("{TOPIC}/persistence"));
    api.group("policies");
    api.get(&namespace, TenantAdmin, "Show a namespace's persistence", show)
        .may_be_unset()
        .gives::<PersistencePolicy>();
    api.post(&namespace, TenantAdmin, "Set a namespace's persistence", set).details(when).takes::<PersistencePolicy>();
    api.delete(&namespace, TenantAdmin, "Clear a namespace's persistence", clear);
    api.get(&topic, TenantAdmin, "Show a topic's persistence", show)
        .may_be_unset()
        .query::<bool>("applied", "Fall back on its namespace's, and then on the default.")
        .gives::<PersistencePolicy>();
    api.post(&topic, TenantAdmin, "Set a topic's persistence", set).details(when).takes::<PersistencePolicy>();
    api.delete(&topic, TenantAdmin, "Clear a topic's persistence", clear);
}

async fn show(State(gateway): State<Gateway>, place: Place, query: Query) -> ApiResult<Response> {
    place
        .shown(
            &gateway,
            &query,
            &Policies::PERSISTENCE,
            PersistencePolicy { quorums: gateway.config.persistence, save_rate: 0.0 },
        )
        .await
        .map(if_set)
}

async fn set(
    State(gateway): State<Gateway>,
    place: Place,
    Body(body): Body<PersistencePolicy>,
) -> ApiResult<StatusCode> {
    check(&gateway, &body, &place.applied(&gateway).await?.affinity.unwrap_or_default()).await?;
    place.set(&gateway, &Policies::PERSISTENCE, Some(body)).await
}

async fn clear(State(gateway): State<Gateway>, place: Place) -> ApiResult<StatusCode> {
    place.set(&gateway, &Policies::PERSISTENCE, None).await
}
