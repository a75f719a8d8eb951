//! The policies of namespaces, topics and owners: a row for each that is set, with its value as JSON.

use std::collections::BTreeMap;

use geminga_protocol::{MemberId, NamespaceName, Policies, Policy};
use serde::Serialize;
use serde_json::{Map, Value};
use sqlx::{query, query_as};

use crate::{Catalogue, Scope, catalogue::Statement, error::Result, grants::access_change, sweeps::review_of};

impl Catalogue {
    pub(crate) async fn policies(&self) -> Result<BTreeMap<String, Policies>> {
        let rows: Vec<(String, String, String)> =
            query_as("SELECT scope, name, value FROM policies").fetch_all(&self.pool).await?;
        let mut by_scope = BTreeMap::<String, Map<String, Value>>::new();
        for (scope, name, value) in rows {
            by_scope.entry(scope).or_default().insert(name, serde_json::from_str(&value)?);
        }
        by_scope.into_iter().map(|(scope, values)| Ok((scope, serde_json::from_value(values.into())?))).collect()
    }

    pub async fn set_policy<T: Serialize>(&self, scope: Scope<'_>, policy: &Policy<T>, value: Option<T>) -> Result<()> {
        self.set_policies(scope, [(policy, value)]).await
    }

    /// Sets or clears all of them, or none.
    pub async fn set_policies<T: Serialize, const N: usize>(
        &self,
        scope: Scope<'_>,
        changes: [(&Policy<T>, Option<T>); N],
    ) -> Result<()> {
        let mut statements = Vec::new();
        for (policy, value) in changes {
            statements.extend(changing(scope, policy.name, value.map(|it| serde_json::to_string(&it)).transpose()?));
        }
        self.reconfigure(statements).await.map(drop)
    }

    /// For one that is known only by its name. Null clears it.
    pub async fn set_policy_value(&self, scope: Scope<'_>, name: &str, value: &Value) -> Result<()> {
        // Every process reads all policies, and would fail on this one.
        serde_json::from_value::<Policies>(serde_json::json!({name: value}))?;
        self.reconfigure(changing(scope, name, (!value.is_null()).then(|| value.to_string()))).await.map(drop)
    }

    /// It goes when the owner does.
    pub async fn set_owner_policy<T: Serialize>(
        &self,
        owner: MemberId,
        policy: &Policy<T>,
        value: Option<T>,
    ) -> Result<()> {
        let sql = "INSERT INTO policies (scope, name, value, owner) VALUES ($1, $2, $3, $4) \
                   ON CONFLICT (scope, name) DO UPDATE SET value = $3";
        let statement = match value.map(|value| serde_json::to_string(&value)).transpose()? {
            Some(json) => query(sql).bind(owner.to_string()).bind(policy.name).bind(json).bind(owner.0.cast_signed()),
            None => clearing(owner.to_string(), policy.name),
        };
        self.reconfigure(vec![statement]).await.map(drop)
    }

    /// Sets all those that are given, or none.
    pub async fn add_policies(&self, namespace: &NamespaceName, policies: &Policies) -> Result<()> {
        let values: Map<String, Value> = serde_json::from_value(serde_json::to_value(policies)?)?;
        let settings =
            values.into_iter().map(|(name, value)| setting(Scope::Namespace(namespace), name, value.to_string()));
        self.reconfigure(settings.chain([access_change(&namespace.tenant())]).collect()).await.map(drop)
    }
}

fn changing(scope: Scope<'_>, name: &str, value: Option<String>) -> Vec<Statement> {
    let change = value.map_or_else(|| clearing(scope.name().to_owned(), name), |it| setting(scope, name.into(), it));
    let review = Policies::ON_IDLE_TOPICS.contains(&name).then(|| review_of(scope.name()));
    let access = (name == Policies::SUBSCRIPTION_AUTH_MODE.name).then(|| access_change(&scope.namespace().tenant()));
    [change].into_iter().chain(review).chain(access).collect()
}

fn clearing(scope: String, name: &str) -> Statement {
    query("DELETE FROM policies WHERE scope = $1 AND name = $2").bind(scope).bind(name.to_owned())
}

fn setting(scope: Scope<'_>, name: String, value: String) -> Statement {
    let sql = scope.choose(
        "INSERT INTO policies (scope, namespace, name, value) VALUES ($1, $1, $2, $3) \
         ON CONFLICT (scope, name) DO UPDATE SET value = $3",
        "INSERT INTO policies (scope, topic, name, value) VALUES ($1, $1, $2, $3) \
         ON CONFLICT (scope, name) DO UPDATE SET value = $3",
    );
    query(sql).bind(scope.name().to_owned()).bind(name).bind(value)
}
