//! All of a namespace's policies as one object, in which Pulsar shows them and takes those of a new namespace.

use std::collections::{BTreeMap, BTreeSet};

use axum::{Json, extract::State, http::StatusCode};
use geminga_metadata::{NamespaceGrants, Scope};
use geminga_protocol::{
    Action, Affinity, AutoUpdateStrategy, BacklogQuota, CompatibilityStrategy, DispatchRate, NamespaceName, Policies,
    Properties, PublishRate, SubscribeRate, SubscriptionName, check_label,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{
    DONE,
    bundles::BundlesData,
    lifetimes::{QuotaBody, QuotaMap, check_together, quota_map},
    limits,
    offload_policies::OffloadPolicies,
    permissions::check_enforced,
    persistence, replication,
};
use crate::{
    Gateway,
    access::Named,
    error::{ApiError, ApiResult},
    extract::{Body, quoted},
};

/// How the names of Pulsar's other policies begin. As in Pulsar, a field that is no policy is ignored.
const UNBUILT_POLICIES: &str = "allowed_ clusterDispatch dispatcher entryFilters latency_ migrated pause resource_";
/// Each of these is a map from the name of a cluster.
const BY_CLUSTER: [&str; 5] = [
    Policies::REPLICATOR_DISPATCH_RATE.name,
    Policies::PUBLISH_RATE.name,
    Policies::DISPATCH_RATE.name,
    Policies::SUBSCRIPTION_DISPATCH_RATE.name,
    Policies::SUBSCRIBE_RATE.name,
];

#[derive(Serialize, ToSchema)]
pub(super) struct NamespacePolicies {
    auth_policies: AuthPolicies,
    replication_clusters: BTreeSet<String>,
    bundles: BundlesData,
    #[schema(value_type = BTreeMap<String, geminga_protocol::BacklogQuota>)]
    backlog_quota_map: QuotaMap,
    #[serde(skip_serializing_if = "Option::is_none")]
    offload_policies: Option<OffloadPolicies>,
    #[schema(value_type = BTreeMap<String, String>)]
    properties: Properties,
    #[serde(flatten)]
    rates: Rates,
    #[serde(flatten)]
    #[schema(value_type = Object)]
    set: Policies,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Rates {
    publish_max_message_rate: BTreeMap<String, PublishRate>,
    topic_dispatch_rate: BTreeMap<String, DispatchRate>,
    subscription_dispatch_rate: BTreeMap<String, DispatchRate>,
    replicator_dispatch_rate: BTreeMap<String, DispatchRate>,
    cluster_subscribe_rate: BTreeMap<String, SubscribeRate>,
}

impl Rates {
    fn take_from(policies: &mut Policies, cluster: &str) -> Self {
        fn take<T>(rate: &mut Option<T>, cluster: &str) -> BTreeMap<String, T> {
            rate.take().map(|rate| (cluster.into(), rate)).into_iter().collect()
        }

        Self {
            publish_max_message_rate: take(&mut policies.publish_rate, cluster),
            topic_dispatch_rate: take(&mut policies.dispatch_rate, cluster),
            subscription_dispatch_rate: take(&mut policies.subscription_dispatch_rate, cluster),
            replicator_dispatch_rate: take(&mut policies.replicator_dispatch_rate, cluster),
            cluster_subscribe_rate: take(&mut policies.subscribe_rate, cluster),
        }
    }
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

pub(super) async fn show(
    State(gateway): State<Gateway>,
    Named(namespace): Named<NamespaceName>,
) -> ApiResult<Json<NamespacePolicies>> {
    let catalogue = &gateway.catalogue;
    catalogue.check_namespace(&namespace).await?;
    let NamespaceGrants { own, topics, subscriptions } = catalogue.grants_in(&namespace).await?;
    let auth_policies =
        AuthPolicies { namespace_auth: own, destination_auth: topics, subscription_auth_roles: subscriptions };
    let (bundles, view) = (BundlesData::of(&gateway, &namespace).await?, gateway.map().refresh().await?);
    let mut set = view.policies_set_on(namespace.as_str()).cloned().unwrap_or_default();
    let replication_clusters = set.replication.take().unwrap_or_else(|| [view.name.clone()].into());
    let (backlog_quota_map, offload_policies) = (quota_map(&set), OffloadPolicies::of(&set));
    let mut set = Policies { size_quota: None, age_quota: None, ..set };
    Ok(Json(NamespacePolicies {
        auth_policies,
        replication_clusters,
        bundles,
        backlog_quota_map,
        offload_policies,
        properties: catalogue.properties(Scope::Namespace(&namespace)).await?,
        rates: Rates::take_from(&mut set, catalogue.cluster()),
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

pub(super) async fn create(
    State(gateway): State<Gateway>,
    Named(namespace): Named<NamespaceName>,
    Body(policies): Body<Option<BTreeMap<String, Value>>>,
) -> ApiResult<StatusCode> {
    let (mut bundles, mut properties, mut others) = (BundlesData::default(), Properties::new(), serde_json::Map::new());
    let (mut grants, mut offload) = (AuthPolicies::default(), Policies::default());
    let is_set = |(policy, value): &(String, Value)| match policy.as_str() {
        "is_allow_auto_update_schema" | "deduplicationEnabled" => !value.is_null(),
        // These say "off" with false, which a client that sends a whole object leaves out.
        "autoTopicCreationOverride" | "autoSubscriptionCreationOverride" | "delayed_delivery_policies" => {
            !value.is_null()
        }
        // As in Pulsar, a name that is none of an enum's is no value.
        "subscription_auth_mode" => value == "Prefix",
        "schema_compatibility_strategy" => CompatibilityStrategy::deserialize(value).is_ok(),
        "schema_auto_update_compatibility_strategy" => AutoUpdateStrategy::deserialize(value).is_ok(),
        _ if (policy.starts_with("offload_") || policy.starts_with("max_")) && *value == json!(-1) => false,
        _ => !sets_nothing(value),
    };
    for (policy, value) in policies.unwrap_or_default().into_iter().filter(is_set) {
        let malformed = |error| ApiError::bad_request(format!("the policy {policy} is malformed: {error}"));
        match policy.as_str() {
            "replication_clusters" if value == json!([gateway.catalogue.cluster()]) => {}
            "auth_policies" => grants = AuthPolicies::read(&gateway, value)?,
            "bundles" => bundles = serde_json::from_value(value).map_err(malformed)?,
            "properties" => properties = serde_json::from_value(value).map_err(malformed)?,
            name if name == Policies::AFFINITY.name => {
                return Err(ApiError::bad_request("a superuser sets storage groups, at persistence/bookieAffinity"));
            }
            name if BY_CLUSTER.contains(&name) => {
                let mut rates: BTreeMap<String, Value> = serde_json::from_value(value).map_err(malformed)?;
                others.extend(rates.remove(gateway.catalogue.cluster()).map(|rate| (policy.clone(), rate)));
                if let Some(other) = rates.into_keys().next() {
                    return Err(ApiError::bad_request(format!(
                        "{policy} names {}, which is not this cluster",
                        quoted(&other)
                    )));
                }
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
    let policies = Policies::or(others.map_err(ApiError::bad_request)?, &offload);
    check_together(&policies)?;
    limits::check_all(&gateway, &policies)?;
    policies.anti_affinity.iter().try_for_each(|group| check_label("group", group))?;
    if let Some(clusters) = &policies.replication {
        replication::check(&gateway, &namespace, clusters).await?;
    }
    if let Some(policy) = &policies.persistence {
        persistence::check(&gateway, policy, &Affinity::default()).await?;
    }
    gateway.catalogue.create_namespace(&namespace, &bundles.ranges()?).await?;
    gateway.catalogue.add_policies(&namespace, &policies).await?;
    grants.apply(&gateway, &namespace).await?;
    if !properties.is_empty() {
        gateway.catalogue.edit_properties(Scope::Namespace(&namespace), |it| it.clone_from(&properties)).await?;
    }
    DONE
}
