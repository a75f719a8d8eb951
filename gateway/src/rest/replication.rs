//! Which clusters a namespace or a topic is replicated to, and which subscriptions follow.

use std::collections::{BTreeMap, BTreeSet};

use axum::{Json, extract::State, http::StatusCode, response::Response};
use geminga_auth::Need::{Consume, TenantAdmin};
use geminga_metadata::CatalogueError;
use geminga_protocol::{NamespaceName, Policies, Properties, TenantInfo, TenantName, TopicName};
use geminga_routing::RoutingError;
use geminga_rpc::{OwnerError, TopicRequest};
use geminga_rules::{Rules, keys};

use super::{
    DONE, NAMESPACE, SUBSCRIPTION, TOPIC, if_set,
    place::Place,
    policy_routes::{APPLIED, unfit},
    subscriptions::Target,
};
use crate::{
    Gateway,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query, quoted},
    subscribing::Unfit,
};

type Clusters = BTreeSet<String>;

pub(super) fn add_routes(api: &mut Api) {
    api.group("replication");
    for (start, kind) in [(NAMESPACE, "namespace"), (TOPIC, "topic")] {
        let (path, summary) =
            (format!("{start}/replication"), |verb| format!("{verb} a {kind}'s replication clusters"));
        let shown = api.get(&path, TenantAdmin, summary("Show"), show).may_be_unset().gives::<Clusters>();
        if start == TOPIC {
            shown.query::<bool>("applied", APPLIED);
        }
        api.post(&path, TenantAdmin, summary("Set"), set)
            .details(
                "The tenant must be allowed each. A cluster that is left out stops replicating, and keeps its data.",
            )
            .takes::<Clusters>();
        api.delete(&path, TenantAdmin, summary("Clear"), clear);
    }
    let path = format!("{SUBSCRIPTION}/replicatedSubscriptionStatus");
    api.get(&path, Consume, "Show whether a subscription is replicated", show_status)
        .details("For the topic, or for each of its partitions.")
        .gives::<BTreeMap<String, bool>>();
    api.post(&path, Consume, "Set whether a subscription is replicated", set_status).takes::<bool>();
}

async fn show(State(gateway): State<Gateway>, place: Place, query: Query) -> ApiResult<Response> {
    let alone = Clusters::from([gateway.catalogue.cluster().into()]);
    let clusters = place.shown(&gateway, &query, &Policies::REPLICATION, alone.clone()).await?;
    Ok(if_set(clusters.or(place.topic.is_none().then_some(alone))))
}

pub(super) async fn check(gateway: &Gateway, namespace: &NamespaceName, clusters: &Clusters) -> ApiResult<()> {
    let (tenant, view) = (namespace.tenant(), gateway.map().refresh().await?);
    let allowed = gateway.catalogue.tenant(&tenant).await?.allowed_clusters;
    if clusters.is_empty() {
        return Err(unfit("name at least one cluster"));
    }
    for cluster in clusters {
        if !allowed.contains(cluster) {
            let reason = format!("the allowedClusters of tenant {tenant} leave out {}", quoted(cluster));
            return Err(ApiError::new(StatusCode::FORBIDDEN, reason));
        }
        if *cluster != view.name && view.clusters.get(cluster).and_then(|data| data.replication_url()).is_none() {
            return Err(unfit(format!("cluster {cluster} is not registered here with a serviceUrl")));
        }
    }
    Ok(())
}

/// A tenant is not barred from a cluster that it still replicates to.
pub(super) async fn check_allowed(
    gateway: &Gateway,
    tenant: &TenantName,
    info: &TenantInfo,
) -> Result<(), CatalogueError> {
    let (view, start) = (gateway.map().refresh().await?, format!("{tenant}/"));
    let mut own =
        view.replication_lists().filter(|(scope, _)| scope.trim_start_matches("persistent://").starts_with(&start));
    own.try_for_each(|(scope, list)| {
        match list.iter().find(|it| **it != view.name && !info.allowed_clusters.contains(*it)) {
            Some(cluster) => {
                Err(CatalogueError::Invalid(format!("{scope} is replicated to {cluster}; change that first")))
            }
            None => Ok(()),
        }
    })
}

async fn set(State(gateway): State<Gateway>, place: Place, Body(clusters): Body<Clusters>) -> ApiResult<StatusCode> {
    if place.topic.as_ref().is_some_and(|topic| !topic.is_persistent() || topic.as_partition().is_some()) {
        return Err(unfit("only a namespace, or a whole persistent topic, is replicated"));
    }
    check(&gateway, &place.namespace, &clusters).await?;
    place.set(&gateway, &Policies::REPLICATION, Some(clusters)).await
}

async fn clear(State(gateway): State<Gateway>, place: Place) -> ApiResult<StatusCode> {
    place.set(&gateway, &Policies::REPLICATION, None).await
}

/// Of each partition that has the subscription.
async fn properties_of(Target { gateway, topic, name }: &Target) -> ApiResult<BTreeMap<TopicName, Properties>> {
    let mut found = BTreeMap::new();
    for part in gateway.router.parts(topic).await? {
        let properties = gateway.router.subscriptions(std::slice::from_ref(&part)).await?.remove(name);
        found.extend(properties.map(|properties| (part, properties)));
    }
    if found.is_empty() {
        Err(RoutingError::Owner(OwnerError::SubscriptionNotFound(name.clone())).into())
    } else {
        Ok(found)
    }
}

async fn show_status(target: Target) -> ApiResult<Json<BTreeMap<String, bool>>> {
    let parts = properties_of(&target).await?.into_iter();
    Ok(Json(parts.map(|(part, it)| (part.to_string(), Rules::read(&it).is_ok_and(|it| it.is_replicated))).collect()))
}

async fn set_status(target: Target, Body(is_replicated): Body<bool>) -> ApiResult<StatusCode> {
    if !target.topic.is_persistent() {
        return Err(Unfit::NotReplicable.into());
    }
    for (part, mut properties) in properties_of(&target).await? {
        properties.insert(keys::REPLICATED.into(), is_replicated.to_string());
        let request = TopicRequest::SetSubscriptionProperties { name: target.name.clone(), properties };
        target.gateway.router.request(&part, request).await?;
    }
    DONE
}
