//! Finds out what a role's standing is, and asks the one function that authorizes.

use geminga_auth::{Need, Standing, authorize};
use geminga_metadata::{CatalogueError, Scope};
use geminga_protocol::{NamespaceName, SubscriptionName, TenantName, TopicName};

use super::Caller;
use crate::Context;

/// What an operation acts on. Each name comes with those above it.
#[derive(Default)]
pub(crate) struct Subject {
    pub(crate) tenant: Option<TenantName>,
    pub(crate) namespace: Option<NamespaceName>,
    pub(crate) topic: Option<TopicName>,
    pub(crate) subscription: Option<SubscriptionName>,
}

impl Subject {
    pub(crate) fn namespace(namespace: NamespaceName) -> Self {
        Self { tenant: Some(namespace.tenant()), namespace: Some(namespace), ..Self::default() }
    }

    pub(crate) fn topic(topic: &TopicName, subscription: Option<&SubscriptionName>) -> Self {
        Self { topic: Some(topic.clone()), subscription: subscription.cloned(), ..Self::namespace(topic.namespace()) }
    }

    fn question(&self, role: &str) -> [String; 3] {
        let places = [
            self.topic.as_ref().map(TopicName::as_str),
            self.namespace.as_ref().map(NamespaceName::as_str),
            self.tenant.as_ref().map(TenantName::as_str),
        ];
        let (place, subscription) =
            (places.into_iter().flatten().next(), self.subscription.as_ref().map(SubscriptionName::as_str));
        [role, place.unwrap_or_default(), subscription.unwrap_or_default()].map(str::to_owned)
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Denial {
    #[error("the role {role:?} may not do this: {lack}")]
    Refused { role: String, lack: String },
    #[error(transparent)]
    Undecided(#[from] CatalogueError),
}

pub(crate) async fn permit(gateway: &Context, caller: &Caller, need: Need, subject: &Subject) -> Result<(), Denial> {
    let Some(role) = caller.0.as_ref().map(|identity| &identity.role) else { return Ok(()) };
    let standing = gateway.standings.ask(subject.question(role), standing(gateway, role, subject)).await?;
    let lack = match standing.is_barred_from_subscription {
        _ if authorize(need, &standing) => return Ok(()),
        true => "the subscription is kept for other roles".to_owned(),
        false => format!("it needs {}", need.describe()),
    };
    Err(Denial::Refused { role: role.clone(), lack })
}

/// Looks up no more than it takes to decide. A tenant that does not exist gives no right, like any other's.
async fn standing(gateway: &Context, role: &str, subject: &Subject) -> Result<Standing, CatalogueError> {
    let mut standing = Standing { is_superuser: gateway.config.superusers.contains(role), ..Standing::default() };
    let Some(tenant) = subject.tenant.as_ref().filter(|_| !standing.is_superuser) else { return Ok(standing) };
    match gateway.catalogue.tenant(tenant).await {
        Ok(info) => standing.is_tenant_admin = info.admin_roles.contains(role),
        Err(CatalogueError::NotFound(_)) => return Ok(standing),
        Err(error) => return Err(error),
    }
    let Some(namespace) = subject.namespace.as_ref().filter(|_| !standing.is_tenant_admin) else {
        return Ok(standing);
    };
    let scope = subject.topic.as_ref().map_or(Scope::Namespace(namespace), Scope::Topic);
    standing.granted = gateway.catalogue.grants(scope, Some(role)).await?.remove(role).unwrap_or_default();
    if let Some(subscription) = &subject.subscription {
        // What is kept for certain roles includes `name/consumer`, the subscriptions of a broadcast's consumers.
        let covers = |name: &str| {
            subscription.as_str().strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let kept = gateway.catalogue.subscription_roles(namespace).await?;
        standing.is_barred_from_subscription = kept.iter().any(|(name, roles)| covers(name) && !roles.contains(role));
    }
    Ok(standing)
}
