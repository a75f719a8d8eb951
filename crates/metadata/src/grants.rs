//! Which roles may do what.

use std::collections::{BTreeMap, BTreeSet};

use geminga_protocol::{Action, NamespaceName, SubscriptionName, TopicName};
use sqlx::{query, query_as};

use crate::{
    Catalogue,
    catalogue::timed,
    error::{
        CatalogueError::{self, NotFound},
        Result, on_foreign_key,
    },
};

/// By role.
pub type Grants = BTreeMap<String, BTreeSet<Action>>;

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

    pub(crate) fn choose(&self, namespace: &'static str, topic: &'static str) -> &'static str {
        if matches!(self, Self::Namespace(_)) { namespace } else { topic }
    }

    fn missing(&self) -> CatalogueError {
        NotFound(format!("{} {}", self.choose("namespace", "topic"), self.name()))
    }
}

impl Catalogue {
    /// Replaces what the role was granted there.
    pub async fn grant(&self, scope: Scope<'_>, role: &str, actions: &BTreeSet<Action>) -> Result<()> {
        let sql = scope.choose(
            "INSERT INTO namespace_grants VALUES ($1, $2, $3) ON CONFLICT (namespace, role) DO UPDATE SET actions = $3",
            "INSERT INTO topic_grants VALUES ($1, $2, $3) ON CONFLICT (topic, role) DO UPDATE SET actions = $3",
        );
        let granted = self.execute(sql, &[scope.name(), role, &serde_json::to_string(actions)?]).await;
        granted.map(drop).map_err(on_foreign_key(scope.missing()))
    }

    /// Returns whether there was a grant.
    pub async fn revoke(&self, scope: Scope<'_>, role: &str) -> Result<bool> {
        let sql = scope.choose(
            "DELETE FROM namespace_grants WHERE namespace = $1 AND role = $2",
            "DELETE FROM topic_grants WHERE topic = $1 AND role = $2",
        );
        Ok(self.execute(sql, &[scope.name(), role]).await? > 0)
    }

    /// What holds in a namespace or, counting its namespace and its partitioned topic, on a topic.
    pub async fn grants(&self, scope: Scope<'_>, only_role: Option<&str>) -> Result<Grants> {
        let (namespace, topic) = match scope {
            Scope::Namespace(namespace) => (namespace.clone(), None),
            Scope::Topic(topic) => (topic.namespace(), Some(topic)),
        };
        let parent = topic.and_then(TopicName::as_partition).map(|(parent, _)| parent);
        let sql = match only_role {
            Some(_) => {
                "SELECT role, actions FROM namespace_grants WHERE namespace = $1 AND role = $4 \
                 UNION ALL SELECT role, actions FROM topic_grants WHERE topic IN ($2, $3) AND role = $4"
            }
            None => {
                "SELECT role, actions FROM namespace_grants WHERE namespace = $1 \
                 UNION ALL SELECT role, actions FROM topic_grants WHERE topic IN ($2, $3)"
            }
        };
        let topics = [topic, parent.as_ref()].map(|topic| topic.map_or("", TopicName::as_str));
        let arguments = [namespace.as_str()].into_iter().chain(topics).chain(only_role);
        let select = arguments.fold(query_as(sql), |select, argument| select.bind(argument));
        let rows: Vec<(String, String)> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        let mut grants = Grants::new();
        for (role, actions) in rows {
            grants.entry(role).or_default().extend(serde_json::from_str::<Vec<Action>>(&actions)?);
        }
        Ok(grants)
    }

    /// The grants that were made on the namespace's topics themselves, by topic.
    pub async fn topic_grants_in(&self, namespace: &NamespaceName) -> Result<BTreeMap<String, Grants>> {
        let sql = "SELECT topic, role, actions FROM topic_grants JOIN topics ON topic = name WHERE namespace = $1";
        let select = query_as(sql).bind(namespace.as_str());
        let rows: Vec<(String, String, String)> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        let mut grants = BTreeMap::<String, Grants>::new();
        for (topic, role, actions) in rows {
            grants.entry(topic).or_default().insert(role, serde_json::from_str(&actions)?);
        }
        Ok(grants)
    }

    /// By subscription, the only roles that may use it. A subscription that is not listed is open to every consumer.
    pub async fn subscription_roles(&self, namespace: &NamespaceName) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let select = query_as("SELECT subscription, role FROM subscription_grants WHERE namespace = $1");
        let select = select.bind(namespace.as_str());
        let rows: Vec<(String, String)> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        let mut roles = BTreeMap::<String, BTreeSet<String>>::new();
        for (subscription, role) in rows {
            roles.entry(subscription).or_default().insert(role);
        }
        Ok(roles)
    }

    pub async fn set_subscription_roles(
        &self,
        namespace: &NamespaceName,
        subscription: &SubscriptionName,
        roles: &BTreeSet<String>,
    ) -> Result<()> {
        timed(async {
            let mut transaction = self.pool.begin().await?;
            let clear = query("DELETE FROM subscription_grants WHERE namespace = $1 AND subscription = $2");
            clear.bind(namespace.as_str()).bind(subscription.as_str()).execute(&mut *transaction).await?;
            for role in roles {
                let insert = query("INSERT INTO subscription_grants VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
                let insert = insert.bind(namespace.as_str()).bind(subscription.as_str()).bind(role.as_str());
                let missing = Scope::Namespace(namespace).missing();
                insert.execute(&mut *transaction).await.map_err(on_foreign_key(missing))?;
            }
            Ok(transaction.commit().await?)
        })
        .await
    }

    pub async fn revoke_subscription_role(
        &self,
        namespace: &NamespaceName,
        subscription: &SubscriptionName,
        role: &str,
    ) -> Result<()> {
        let sql = "DELETE FROM subscription_grants WHERE namespace = $1 AND subscription = $2 AND role = $3";
        Ok(self.execute(sql, &[namespace.as_str(), subscription.as_str(), role]).await.map(drop)?)
    }
}
