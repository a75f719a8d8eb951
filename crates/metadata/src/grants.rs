//! Which roles may do what.

use std::collections::{BTreeMap, BTreeSet};

use geminga_protocol::{Action, NamespaceName, SubscriptionName, TenantName, TopicName};
use sqlx::{query, query_as};

use crate::{
    Catalogue,
    catalogue::{Statement, timed},
    error::{
        CatalogueError::{self, NotFound},
        Result,
    },
};

/// By role.
pub type Grants = BTreeMap<String, BTreeSet<Action>>;

/// All that is granted in one namespace.
#[derive(Debug, Default)]
pub struct NamespaceGrants {
    pub own: Grants,
    /// By topic, what was granted on it and not above.
    pub topics: BTreeMap<String, Grants>,
    /// By subscription, the only roles that may use it. One that is not listed is open to every consumer.
    pub subscriptions: BTreeMap<String, BTreeSet<String>>,
}

/// Goes with a change of who may do what, in its transaction.
pub(crate) fn access_change(tenant: &TenantName) -> Statement {
    let sql = "UPDATE tenants SET access_version = (SELECT config_version FROM catalogue) WHERE name = $1";
    query(sql).bind(tenant.to_string())
}

#[derive(Debug, Clone, Copy)]
pub enum Scope<'a> {
    Namespace(&'a NamespaceName),
    Topic(&'a TopicName),
}

impl Scope<'_> {
    pub fn name(&self) -> &str {
        match self {
            Self::Namespace(name) => name.as_str(),
            Self::Topic(name) => name.as_str(),
        }
    }

    pub(crate) fn namespace(&self) -> NamespaceName {
        match self {
            Self::Namespace(name) => (*name).clone(),
            Self::Topic(name) => name.namespace(),
        }
    }

    pub(crate) fn choose(&self, namespace: &'static str, topic: &'static str) -> &'static str {
        if matches!(self, Self::Namespace(_)) { namespace } else { topic }
    }

    pub(crate) fn missing(&self) -> CatalogueError {
        NotFound(format!("{} {}", self.choose("namespace", "topic"), self.name()))
    }
}

impl Catalogue {
    /// As [`Self::reconfigure_or`], and has gateways check again what is open in the tenant.
    pub(crate) async fn change_access(
        &self,
        tenant: &TenantName,
        mut statements: Vec<Statement>,
        broken_key: CatalogueError,
    ) -> Result<u64> {
        statements.insert(0, access_change(tenant));
        Ok(self.reconfigure_or(statements, broken_key).await?.saturating_sub(1))
    }

    async fn change_grants(&self, scope: Scope<'_>, statements: Vec<Statement>) -> Result<u64> {
        self.change_access(&scope.namespace().tenant(), statements, scope.missing()).await
    }

    /// Replaces what the role was granted there.
    pub async fn grant(&self, scope: Scope<'_>, role: &str, actions: &BTreeSet<Action>) -> Result<()> {
        let sql = scope.choose(
            "INSERT INTO namespace_grants VALUES ($1, $2, $3) ON CONFLICT (namespace, role) DO UPDATE SET actions = $3",
            "INSERT INTO topic_grants VALUES ($1, $2, $3, $4) ON CONFLICT (topic, role) DO UPDATE SET actions = $3",
        );
        let insert = query(sql).bind(scope.name()).bind(role).bind(serde_json::to_string(actions)?);
        let insert = if let Scope::Topic(_) = scope { insert.bind(scope.namespace().as_str()) } else { insert };
        self.change_grants(scope, vec![insert]).await.map(drop)
    }

    /// Returns whether there was a grant.
    pub async fn revoke(&self, scope: Scope<'_>, role: &str) -> Result<bool> {
        let sql = scope.choose(
            "DELETE FROM namespace_grants WHERE namespace = $1 AND role = $2",
            "DELETE FROM topic_grants WHERE topic = $1 AND role = $2",
        );
        Ok(self.change_grants(scope, vec![query(sql).bind(scope.name()).bind(role)]).await? > 0)
    }

    /// What holds in a namespace or, counting its namespace and its partitioned topic, on a topic.
    pub async fn grants(&self, scope: Scope<'_>) -> Result<Grants> {
        let sql = "SELECT role, actions FROM namespace_grants WHERE namespace = $1 \
                   UNION ALL SELECT role, actions FROM topic_grants WHERE topic IN ($2, $3)";
        let whole = if let Scope::Topic(topic) = scope { topic.whole().to_string() } else { String::new() };
        let select = query_as(sql).bind(scope.namespace().to_string()).bind(scope.name()).bind(whole);
        let rows: Vec<(String, String)> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        let mut grants = Grants::new();
        for (role, actions) in rows {
            grants.entry(role).or_default().extend(serde_json::from_str::<Vec<Action>>(&actions)?);
        }
        Ok(grants)
    }

    /// By namespace, for those that have any. In one statement, so that it is true of one moment.
    pub async fn grants_of(&self, tenant: &TenantName) -> Result<BTreeMap<String, NamespaceGrants>> {
        let sql = "SELECT name, '', '', role, actions FROM namespaces JOIN namespace_grants ON namespace = name \
                   WHERE tenant = $1 \
                   UNION ALL SELECT name, topic, '', role, actions FROM namespaces JOIN topic_grants ON namespace = name \
                   WHERE tenant = $1 \
                   UNION ALL SELECT name, '', subscription, role, '' FROM namespaces \
                   JOIN subscription_grants ON namespace = name WHERE tenant = $1";
        let select = query_as(sql).bind(tenant.as_str());
        let rows: Vec<(String, String, String, String, String)> =
            timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        let mut by_namespace = BTreeMap::<String, NamespaceGrants>::new();
        for (namespace, topic, subscription, role, actions) in rows {
            let all = by_namespace.entry(namespace).or_default();
            if subscription.is_empty() {
                let grants = if topic.is_empty() { &mut all.own } else { all.topics.entry(topic).or_default() };
                grants.insert(role, serde_json::from_str(&actions)?);
            } else {
                all.subscriptions.entry(subscription).or_default().insert(role);
            }
        }
        Ok(by_namespace)
    }

    pub async fn grants_in(&self, namespace: &NamespaceName) -> Result<NamespaceGrants> {
        Ok(self.grants_of(&namespace.tenant()).await?.remove(namespace.as_str()).unwrap_or_default())
    }

    pub async fn set_subscription_roles(
        &self,
        namespace: &NamespaceName,
        subscription: &SubscriptionName,
        roles: &BTreeSet<String>,
    ) -> Result<()> {
        let on = |sql: &'static str| query(sql).bind(namespace.as_str()).bind(subscription.as_str());
        let clear = on("DELETE FROM subscription_grants WHERE namespace = $1 AND subscription = $2");
        let inserts =
            roles.iter().map(|role| on("INSERT INTO subscription_grants VALUES ($1, $2, $3)").bind(role.as_str()));
        self.change_grants(Scope::Namespace(namespace), [clear].into_iter().chain(inserts).collect()).await.map(drop)
    }

    pub async fn revoke_subscription_role(
        &self,
        namespace: &NamespaceName,
        subscription: &SubscriptionName,
        role: &str,
    ) -> Result<()> {
        let sql = "DELETE FROM subscription_grants WHERE namespace = $1 AND subscription = $2 AND role = $3";
        let delete = query(sql).bind(namespace.as_str()).bind(subscription.as_str()).bind(role);
        self.change_grants(Scope::Namespace(namespace), vec![delete]).await.map(drop)
    }
}
