//! Namespaces.

use std::collections::{BTreeMap, BTreeSet};

use axum::{Json, extract::State, http::StatusCode};
use geminga_auth::Need::{Consume, TenantAdmin};
use geminga_metadata::Scope;
use geminga_protocol::{
    Action, AutoUpdateStrategy, BacklogQuota, CompatibilityStrategy, Domain, NamespaceName, Policies, SubscriptionName,
    TenantName, check_label,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{
    DONE, NAMESPACE,
    bundles::BundlesData,
    lifetimes::{QuotaBody, QuotaMap, check_together, quota_map},
    offload_policies::OffloadPolicies,
    partitions,
    permissions::check_enforced,
    persistence::PersistenceBody,
    texts, topics,
};
use crate::{
    Gateway,
    access::Named,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query, quoted},
};

/// How the names of Pulsar's other policies begin. As in Pulsar, a field that is no policy is ignored.
const UNBUILT_POLICIES: &str = "allowed_ anti auto cluster deduplicationSnapshot delayed_ dispatcher entryFilters latency_ max_ \
                                migrated pause properties publish replicat resource_ subscriptionD subscription_auth \
                                subscription_types topicDispatch";

#[derive(Serialize, ToSchema)]
struct NamespacePolicies {
    auth_policies: AuthPolicies,
    replication_clusters: Vec<String>,
    bundles: BundlesData,
    #[schema(value_type = BTreeMap<String, geminga_protocol::BacklogQuota>)]
    backlog_quota_map: QuotaMap,
    #[serde(skip_serializing_if = "Option::is_none")]
    offload_policies: Option<OffloadPolicies>,
    #[serde(flatten)]
    set: Policies,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
struct AuthPolicies {
    namespace_auth: BTreeMap<String, BTreeSet<Action>>,
    destination_auth: BTreeMap<String, BTreeMap<String, BTreeSet<Action>>>,
    subscription_auth_roles: BTreeMap<String, BTreeSet<String>>,
}

impl AuthPolicies {
    /// For a new namespace.
    fn read(gateway: &Gateway, mut given: Value) -> ApiResult<Self> {
        check_enforced(gateway)?;
        given.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !sets_nothing(value)));
        let malformed = |error| ApiError::bad_request(format!("the policy auth_policies is malformed: {error}"));
        let grants: Self = serde_json::from_value(given).map_err(malformed)?;
        if !grants.destination_auth.is_empty() {
            return Err(ApiError::new(StatusCode::PRECONDITION_FAILED, "a new namespace has no topic to grant on"));
        }
        grants.subscription_auth_roles.keys().try_for_each(|name| name.parse::<SubscriptionName>().map(drop))?;
        let mut roles = grants.namespace_auth.keys().chain(grants.subscription_auth_roles.values().flatten());
        roles.try_for_each(|role| check_label("role", role))?;
        Ok(grants)
    }

    /// What restricts goes first, in case the rest fails.
    async fn apply(&self, gateway: &Gateway, namespace: &NamespaceName) -> ApiResult<()> {
        for (subscription, roles) in &self.subscription_auth_roles {
            gateway.catalogue.set_subscription_roles(namespace, &subscription.parse()?, roles).await?;
        }
        for (role, actions) in &self.namespace_auth {
            gateway.catalogue.grant(Scope::Namespace(namespace), role, actions).await?;
        }
        Ok(())
    }
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("namespaces");
    api.get("/admin/v2/namespaces/{tenant}", TenantAdmin, "List namespaces", list).gives::<Vec<String>>();
    api.get(NAMESPACE, TenantAdmin, "Show a namespace's policies", show).gives::<NamespacePolicies>();
    api.put(NAMESPACE, TenantAdmin, "Create a namespace", create)
        .details("The body may set `bundles`, and the policies that have routes here. Any other of Pulsar's gets 501.");
    api.delete(NAMESPACE, TenantAdmin, "Delete a namespace", delete).query::<bool>("force", "Delete its topics too.");
    api.get(format!("{NAMESPACE}/topics"), Consume, "List a namespace's topics", list_topics)
        .query::<String>("mode", "PERSISTENT (the default), NON_PERSISTENT or ALL.")
        .gives::<Vec<String>>();
}

async fn list(State(gateway): State<Gateway>, Named(tenant): Named<TenantName>) -> ApiResult<Json<Vec<String>>> {
    Ok(texts(gateway.catalogue.namespaces(&tenant).await?))
}

async fn show(
    State(gateway): State<Gateway>,
    Named(namespace): Named<NamespaceName>,
) -> ApiResult<Json<NamespacePolicies>> {
    let catalogue = &gateway.catalogue;
    catalogue.check_namespace(&namespace).await?;
    let auth_policies = AuthPolicies {
        namespace_auth: catalogue.grants(Scope::Namespace(&namespace), None).await?,
        destination_auth: catalogue.topic_grants_in(&namespace).await?,
        subscription_auth_roles: catalogue.subscription_roles(&namespace).await?,
    };
    let (bundles, view) = (BundlesData::of(&gateway, &namespace).await?, gateway.map().refresh().await?);
    let (set, replication_clusters) =
        (view.policies_set_on(namespace.as_str()).cloned().unwrap_or_default(), vec![catalogue.cluster().to_owned()]);
    let (backlog_quota_map, offload_policies) = (quota_map(&set), OffloadPolicies::of(&set));
    let set = Policies { size_quota: None, age_quota: None, ..set };
    Ok(Json(NamespacePolicies {
        auth_policies,
        replication_clusters,
        bundles,
        backlog_quota_map,
        offload_policies,
        set,
    }))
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
    let (mut bundles, mut persistence, mut others) = (BundlesData::default(), None, serde_json::Map::new());
    let (mut grants, mut offload) = (AuthPolicies::default(), Policies::default());
    let is_set = |(policy, value): &(String, Value)| match policy.as_str() {
        "is_allow_auto_update_schema" | "deduplicationEnabled" => !value.is_null(),
        // As in Pulsar, a name that is none of an enum's is no value.
        "subscription_auth_mode" => value == "Prefix",
        "schema_compatibility_strategy" => CompatibilityStrategy::deserialize(value).is_ok(),
        "schema_auto_update_compatibility_strategy" => AutoUpdateStrategy::deserialize(value).is_ok(),
        _ if policy.starts_with("offload_") && *value == json!(-1) => false,
        _ => !sets_nothing(value),
    };
    for (policy, value) in policies.unwrap_or_default().into_iter().filter(is_set) {
        let malformed = |error| ApiError::bad_request(format!("the policy {policy} is malformed: {error}"));
        match policy.as_str() {
            "replication_clusters" if value == json!([gateway.catalogue.cluster()]) => {}
            "auth_policies" => grants = AuthPolicies::read(&gateway, value)?,
            "bundles" => bundles = serde_json::from_value(value).map_err(malformed)?,
            "persistence" => {
                let body: PersistenceBody = serde_json::from_value(value).map_err(malformed)?;
                persistence = Some(body.checked(&gateway).await?);
            }
            "offload_policies" => {
                offload = serde_json::from_value::<OffloadPolicies>(value).map_err(malformed)?.checked()?
            }
            "backlog_quota_map" => {
                let quotas: BTreeMap<String, QuotaBody> = serde_json::from_value(value).map_err(malformed)?;
                for (kind, quota) in quotas {
                    if ![Policies::SIZE_QUOTA.name, Policies::AGE_QUOTA.name].contains(&kind.as_str()) {
                        return Err(ApiError::bad_request(format!(
                            "there is no backlog quota of type {}",
                            quoted(&kind)
                        )));
                    }
                    others.insert(kind, json!(BacklogQuota::from(quota)));
                }
            }
            _ if UNBUILT_POLICIES.split_whitespace().any(|start| policy.starts_with(start)) => {
                return Err(ApiError::unbuilt(format_args!("the policy {}", quoted(&policy))));
            }
            _ => _ = others.insert(policy, value),
        }
    }
    let others = serde_json::from_value(others.into()).map_err(|error| format!("a policy is malformed: {error}"));
    let policies = Policies { persistence, ..others.map_err(ApiError::bad_request)? }.or(&offload);
    check_together(&policies)?;
    gateway.catalogue.create_namespace(&namespace, &bundles.ranges()?).await?;
    gateway.catalogue.add_policies(&namespace, &policies).await?;
    grants.apply(&gateway, &namespace).await?;
    gateway.map().refresh().await?;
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
    let modes =
        [("PERSISTENT", Some(Domain::Persistent)), ("NON_PERSISTENT", Some(Domain::NonPersistent)), ("ALL", None)];
    let (domain, topics) = (query.choice("mode", &modes)?, gateway.catalogue.topics(&namespace, false).await?);
    Ok(texts(topics.into_iter().filter(|topic| domain.is_none_or(|domain| topic.domain() == domain))))
}
