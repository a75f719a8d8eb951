//! Finds out what a role's standing is, and asks the one function that authorizes.

use std::{collections::BTreeSet, fmt, time::Duration};

use geminga_auth::{Identity, Narrowing, Need, Standing, authorize, names_for};
use geminga_cluster::View;
use geminga_metadata::{CatalogueError, NamespaceGrants};
use geminga_protocol::{Action, NamespaceName, SubscriptionAuthMode, SubscriptionName, TenantName, TopicName};

use super::{Caller, grants::Grants};
use crate::{Context, extract::quoted};

/// How long a refusal waits to hear whether another gateway has just granted the right.
const REFRESH_PATIENCE: Duration = Duration::from_secs(1);

/// What an operation acts on. Each name comes with those above it.
#[derive(Clone, Default, PartialEq, Eq)]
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
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (topic, namespace) =
            (self.topic.as_ref().map(TopicName::as_str), self.namespace.as_ref().map(NamespaceName::as_str));
        formatter
            .write_str(topic.or(namespace).or(self.tenant.as_ref().map(TenantName::as_str)).unwrap_or("the cluster"))?;
        self.subscription.iter().try_for_each(|name| write!(formatter, ", subscription {name}"))
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Denial {
    #[error("the role {role:?} may not do this: {lack}")]
    Refused { role: String, lack: String },
    #[error(transparent)]
    Undecided(#[from] CatalogueError),
}

/// A refusal goes to the audit log, and a right is remembered for [`super::Lapse`].
pub(crate) async fn permit(gateway: &Context, caller: &Caller, need: Need, subject: &Subject) -> Result<(), Denial> {
    let (known, mut decision) = (gateway.map().view(), decide(gateway, caller, need, subject).await);
    if let Err(Denial::Refused { .. }) = decision {
        let map = gateway.map().clone();
        tokio::time::timeout(REFRESH_PATIENCE, tokio::spawn(async move { map.refresh().await })).await.ok();
        if gateway.map().view().version != known.version {
            decision = decide(gateway, caller, need, subject).await;
        }
    }
    match decision {
        Err(Denial::Refused { lack, .. }) => return Err(refuse(gateway, caller, subject, lack)),
        decision => decision?,
    }
    let (mut rights, right) = (caller.rights.lock(), (need, subject.clone()));
    if caller.identity.is_some() && subject.tenant.is_some() && !rights.contains(&right) {
        rights.push(right);
    }
    Ok(())
}

pub(crate) fn refuse(gateway: &Context, caller: &Caller, subject: &Subject, lack: impl ToString) -> Denial {
    let denial = Denial::Refused { role: caller.role().unwrap_or_default(), lack: lack.to_string() };
    gateway.note_refusal(caller, subject.tenant.as_ref(), &format!("{denial} ({subject})"));
    denial
}

/// By what this gateway knows now, and with no trace.
pub(crate) async fn decide(gateway: &Context, caller: &Caller, need: Need, subject: &Subject) -> Result<(), Denial> {
    let Some(Identity { role, narrowing, .. }) = caller.identity() else { return Ok(()) };
    let view = gateway.map().view();
    let standing = standing(gateway, &view, &role, subject).await?;
    let narrowed = Standing { narrowed_to: narrowing.map(|it| left_by(&it, need, subject)), ..standing.clone() };
    let origins = subject.tenant.as_ref().and_then(|tenant| view.tenants.get(tenant)).map(|tenant| &tenant.origins);
    let is_barred = |origin: &&str| origins.is_some_and(|allowed| !allowed.is_empty() && !allowed.contains(*origin));
    let lack = match caller.origin.as_deref().filter(is_barred) {
        None if authorize(need, &narrowed) => return Ok(()),
        Some(origin) if authorize(need, &narrowed) => {
            format!("the tenant does not allow the origin {}", quoted(origin))
        }
        _ if authorize(need, &standing) => "its token is narrowed, and does not cover this".to_owned(),
        _ if standing.is_barred_from_subscription => "the subscription is kept for other roles".to_owned(),
        _ => format!("it needs {}", need.describe()),
    };
    Err(Denial::Refused { role, lack })
}

fn left_by(narrowing: &Narrowing, need: Need, subject: &Subject) -> BTreeSet<Action> {
    let is_covered = match subject {
        Subject { topic: Some(topic), .. } => narrowing.covers(topic),
        // A pattern that matches nothing yet.
        Subject { namespace: Some(namespace), subscription: Some(_), .. } => narrowing.reaches_into(namespace),
        _ => false,
    };
    let is_covered =
        is_covered && (need != Need::Consume || narrowing.covers_subscription(subject.subscription.as_ref()));
    if is_covered { narrowing.actions.clone() } else { BTreeSet::new() }
}

async fn grants_around(gateway: &Context, namespace: &NamespaceName, version: i64) -> Result<Grants, CatalogueError> {
    gateway.tenants.of(Some(namespace.tenant())).grants.get(&gateway.catalogue, &namespace.tenant(), version).await
}

/// Whether the caller's role has been granted anything on one of the namespace's topics.
pub(crate) async fn has_topic_grant(
    gateway: &Context,
    caller: &Caller,
    namespace: &NamespaceName,
) -> Result<bool, CatalogueError> {
    let version = gateway.map().view().tenants.get(&namespace.tenant()).map(|tenant| tenant.access_version);
    let Some((role, version)) = caller.role().zip(version) else { return Ok(false) };
    let (grants, names) = (grants_around(gateway, namespace, version).await?, BTreeSet::from_iter(names_for(&role)));
    let topics = grants.get(namespace.as_str()).into_iter().flat_map(|grants| grants.topics.values());
    Ok(topics.flat_map(|grants| grants.keys()).any(|name| names.contains(name)))
}

/// Looks up no more than it takes to decide. A tenant that does not exist gives no right, like any other's.
async fn standing(gateway: &Context, view: &View, role: &str, subject: &Subject) -> Result<Standing, CatalogueError> {
    let mut standing = Standing { is_superuser: gateway.config.superusers.contains(role), ..Standing::default() };
    let tenant = subject.tenant.as_ref().and_then(|name| view.tenants.get(name));
    let Some(tenant) = tenant.filter(|_| !standing.is_superuser) else { return Ok(standing) };
    standing.is_tenant_admin = tenant.admin_roles.contains(role);
    let Some(namespace) = subject.namespace.as_ref().filter(|_| !standing.is_tenant_admin) else { return Ok(standing) };

    let (grants, names) =
        (grants_around(gateway, namespace, tenant.access_version).await?, Vec::from_iter(names_for(role)));
    let no_grants = NamespaceGrants::default();
    let all = grants.get(namespace.as_str()).unwrap_or(&no_grants);
    let topics = subject.topic.iter().flat_map(|topic| [topic.clone(), topic.whole()]);
    for grants in topics.filter_map(|topic| all.topics.get(topic.as_str())).chain([&all.own]) {
        standing.granted.extend(names.iter().filter_map(|name| grants.get(name)).flatten());
    }
    if let Some(subscription) = subject.subscription.as_ref().map(SubscriptionName::as_str) {
        // What is kept for certain roles includes `name/consumer`, the subscriptions of a broadcast's consumers.
        let heads = subscription.match_indices('/').map(|(end, _)| &subscription[..end]).chain([subscription]);
        let mut kept = heads.filter_map(|head| all.subscriptions.get(head));
        let mode = view.policies_set_on(namespace.as_str()).and_then(|policies| policies.subscription_auth_mode);
        standing.is_barred_from_subscription = kept.any(|roles| !names.iter().any(|name| roles.contains(name)))
            || mode == Some(SubscriptionAuthMode::Prefix) && !subscription.starts_with(role);
    }
    Ok(standing)
}
