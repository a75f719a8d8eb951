//! Namespaces.

use axum::{Json, extract::State, http::StatusCode};
use geminga_auth::Need::{Consume, TenantAdmin};
use geminga_protocol::{Domain, NamespaceName, TenantName};
use utoipa::ToSchema;

use super::{
    DONE, NAMESPACE,
    namespace_policies::{NamespacePolicies, create, show},
    partitions, texts, topics,
};
use crate::{Gateway, access::Named, api::Api, error::ApiResult, extract::Query};

/// Only describes the body.
#[derive(ToSchema)]
#[expect(dead_code)]
struct NewNamespace {
    #[schema(inline)]
    bundles: Option<NewBundles>,
}

#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
#[expect(dead_code)]
struct NewBundles {
    num_bundles: u32,
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("namespaces");
    api.get("/admin/v2/namespaces/{tenant}", TenantAdmin, "List namespaces", list).gives::<Vec<String>>();
    api.get(NAMESPACE, TenantAdmin, "Show a namespace's policies", show).gives::<NamespacePolicies>();
    api.put(NAMESPACE, TenantAdmin, "Create a namespace", create)
        .details("The body may set `bundles`, and the policies that have routes here. Any other of Pulsar's gets 501.")
        .may_take::<NewNamespace>();
    api.delete(NAMESPACE, TenantAdmin, "Delete a namespace", delete)
        .query::<bool>("force", "Delete its topics, functions and connectors too.");
    api.get(format!("{NAMESPACE}/topics"), Consume, "List a namespace's topics", list_topics)
        .query::<String>("mode", "PERSISTENT (the default), NON_PERSISTENT or ALL.")
        .gives::<Vec<String>>();
}

async fn list(State(gateway): State<Gateway>, Named(tenant): Named<TenantName>) -> ApiResult<Json<Vec<String>>> {
    Ok(texts(gateway.catalogue.namespaces(&tenant).await?))
}

async fn delete(
    State(gateway): State<Gateway>,
    Named(namespace): Named<NamespaceName>,
    query: Query,
) -> ApiResult<StatusCode> {
    match query.flag("force")? {
        true => delete_with_topics(&gateway, &namespace).await?,
        false => gateway.catalogue.delete_namespace(&namespace).await?,
    }
    DONE
}

pub(super) async fn delete_with_topics(gateway: &Gateway, namespace: &NamespaceName) -> ApiResult<()> {
    gateway.catalogue.delete_components(namespace).await?;
    for topic in gateway.catalogue.topics(namespace, true).await? {
        partitions::delete_with_partitions(gateway, &topic, true).await?;
    }
    topics::delete_each(gateway, &gateway.catalogue.topics(namespace, false).await?, true).await?;
    Ok(gateway.catalogue.delete_namespace(namespace).await?)
}

async fn list_topics(
    State(gateway): State<Gateway>,
    Named(namespace): Named<NamespaceName>,
    query: Query,
) -> ApiResult<Json<Vec<String>>> {
    let modes =
        [("PERSISTENT", Some(Domain::Persistent)), ("NON_PERSISTENT", Some(Domain::NonPersistent)), ("ALL", None)];
    let (domain, topics) = (query.choice("mode", &modes)?, gateway.catalogue.topics(&namespace, false).await?);
    Ok(texts(topics.into_iter().filter(|topic| domain.is_none_or(|domain| topic.domain() == domain))))
}
