//! For routes that are alike on a namespace and on a topic.

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
};
use geminga_metadata::{CatalogueError, Scope};
use geminga_protocol::{NamespaceName, Policies, Policy, TopicName};
use serde::Serialize;

use super::owners::await_owners;
use crate::{
    Gateway,
    access::Named,
    error::{ApiError, ApiResult},
    extract::Query,
};

/// The namespace or the topic in the path, which exists.
pub(super) struct Place {
    pub(super) namespace: NamespaceName,
    pub(super) topic: Option<TopicName>,
}

impl Place {
    pub(super) async fn existing(
        gateway: &Gateway,
        namespace: NamespaceName,
        topic: Option<TopicName>,
    ) -> ApiResult<Self> {
        match &topic {
            Some(topic) => drop(gateway.catalogue.topic(topic).await?),
            None => gateway.catalogue.check_namespace(&namespace).await.map_err(|error| match error {
                // Tools compare it word for word.
                CatalogueError::NotFound(_) => ApiError::new(StatusCode::NOT_FOUND, "Namespace does not exist"),
                error => error.into(),
            })?,
        }
        Ok(Self { namespace, topic })
    }

    pub(super) fn scope(&self) -> Scope<'_> {
        self.topic.as_ref().map_or(Scope::Namespace(&self.namespace), Scope::Topic)
    }

    /// What is set here, and not above.
    pub(super) async fn own<T>(&self, gateway: &Gateway, policy: &Policy<T>) -> ApiResult<Option<T>> {
        Ok((policy.read)(&self.all_own(gateway).await?))
    }

    pub(super) async fn all_own(&self, gateway: &Gateway) -> ApiResult<Policies> {
        Ok(gateway.map().refresh().await?.policies_set_on(self.scope().name()).cloned().unwrap_or_default())
    }

    /// What is set here or above.
    pub(super) async fn applied(&self, gateway: &Gateway) -> ApiResult<Policies> {
        let own = self.all_own(gateway).await?;
        Ok(self.topic.as_ref().map_or(own, |topic| gateway.map().view().policies_of(topic)))
    }

    /// The same, unless a topic is asked what is `applied` to it.
    pub(super) async fn shown<T>(
        &self,
        gateway: &Gateway,
        query: &Query,
        policy: &Policy<T>,
        default: T,
    ) -> ApiResult<Option<T>> {
        let own = self.own(gateway, policy).await?;
        Ok(match &self.topic {
            Some(topic) if query.flag("applied")? => gateway.map().view().policy_of(topic, policy).or(Some(default)),
            _ => own,
        })
    }

    /// This gateway and the owners enforce it from the answer on, and other gateways a moment later.
    pub(super) async fn set<T: Serialize>(
        &self,
        gateway: &Gateway,
        policy: &Policy<T>,
        value: Option<T>,
    ) -> ApiResult<StatusCode> {
        gateway.catalogue.set_policy(self.scope(), policy, value).await?;
        self.announce(gateway).await
    }

    pub(super) async fn announce(&self, gateway: &Gateway) -> ApiResult<StatusCode> {
        let view = gateway.map().refresh().await?;
        let bundles = view.owned_bundles().filter(|bundle| bundle.name.namespace == self.namespace);
        await_owners(gateway, bundles.filter_map(|bundle| bundle.owner)).await
    }
}

impl FromRequestParts<Gateway> for Place {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Gateway) -> ApiResult<Self> {
        let Named(namespace) = Named::from_request_parts(parts, gateway).await?;
        let topic = parts.extensions.get().cloned().map(|Named(topic)| topic);
        Self::existing(gateway, namespace, topic).await
    }
}
