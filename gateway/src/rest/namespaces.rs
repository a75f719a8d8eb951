//! Namespaces.

use std::collections::{BTreeMap, BTreeSet};

use axum::{Json, extract::State, http::StatusCode};
use geminga_auth::Need::{Consume, TenantAdmin};
use geminga_metadata::GrantScope;
use geminga_protocol::{Action, NamespaceName, TenantName};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{DONE, NAMESPACE, partitions, texts, topics};
use crate::{
    Gateway,
    access::Named,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query, quoted},
};

#[derive(Serialize, ToSchema)]
struct Policies {
    auth_policies: AuthPolicies,
    replication_clusters: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct AuthPolicies {
    namespace_auth: BTreeMap<String, BTreeSet<Action>>,
    destination_auth: BTreeMap<String, BTreeMap<String, BTreeSet<Action>>>,
    subscription_auth_roles: BTreeMap<String, BTreeSet<String>>,
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("namespaces");
    api.get("/admin/v2/namespaces/{tenant}", TenantAdmin, "List namespaces", list).gives::<Vec<String>>();
    api.get(NAMESPACE, TenantAdmin, "Show a namespace's policies", show).gives::<Policies>();
    api.put(NAMESPACE, TenantAdmin, "Create a namespace", create).details("A body that sets a policy gets 501.");
    api.delete(NAMESPACE, TenantAdmin, "Delete a namespace", delete).query::<bool>("force", "Delete its topics too.");
    api.get(format!("{NAMESPACE}/topics"), Consume, "List a namespace's topics", list_topics)
        .query::<String>("mode", "PERSISTENT (the default), NON_PERSISTENT or ALL.")
        .gives::<Vec<String>>();
}

async fn list(State(gateway): State<Gateway>, Named(tenant): Named<TenantName>) -> ApiResult<Json<Vec<String>>> {
    Ok(texts(gateway.catalogue.namespaces(&tenant).await?))
}

async fn show(State(gateway): State<Gateway>, Named(namespace): Named<NamespaceName>) -> ApiResult<Json<Policies>> {
    let catalogue = &gateway.catalogue;
    catalogue.check_namespace(&namespace).await?;
    let auth_policies = AuthPolicies {
        namespace_auth: catalogue.grants(GrantScope::Namespace(&namespace), None).await?,
        destination_auth: catalogue.topic_grants_in(&namespace).await?,
        subscription_auth_roles: catalogue.subscription_roles(&namespace).await?,
    };
    Ok(Json(Policies { auth_policies, replication_clusters: vec![catalogue.cluster().to_owned()] }))
}

/// Some clients send a whole policies object with nothing set in it.
fn sets_nothing(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => matches!(text.as_str(), "" | "None" | "UNDEFINED"),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(sets_nothing),
    }
}

async fn create(
    State(gateway): State<Gateway>,
    Named(namespace): Named<NamespaceName>,
    Body(policies): Body<Option<BTreeMap<String, Value>>>,
) -> ApiResult<StatusCode> {
    for (policy, value) in policies.unwrap_or_default() {
        let holds_anyway = match policy.as_str() {
            "replication_clusters" => value == json!([gateway.catalogue.cluster()]),
            "bundles" => value["numBundles"] == 1,
            _ => false,
        };
        if !holds_anyway && !sets_nothing(&value) {
            return Err(ApiError::unbuilt(format_args!("the policy {}", quoted(&policy))));
        }
    }
    gateway.catalogue.create_namespace(&namespace).await?;
    DONE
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
    let wants_persistent = query.choice("mode", &[("PERSISTENT", true), ("NON_PERSISTENT", false), ("ALL", true)])?;
    Ok(texts(gateway.catalogue.topics(&namespace, false).await?.into_iter().filter(|_| wants_persistent)))
}
