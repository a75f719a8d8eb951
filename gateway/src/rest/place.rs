//! For routes that are alike on a namespace and on a topic.

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
};
use geminga_metadata::{CatalogueError, Scope};
use geminga_protocol::{NamespaceName, Policy, TopicName};
use serde::Serialize;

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
        Ok(gateway.map().refresh().await?.policies_set_on(self.scope().name()).and_then(policy.read))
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

    /// This gateway enforces it from the answer on, and other processes a moment later.
    pub(super) async fn set<T: Serialize>(
        &self,
        gateway: &Gateway,
        policy: &Policy<T>,
        value: Option<T>,
    ) -> ApiResult<StatusCode> {
        gateway.catalogue.set_policy(self.scope(), policy, value).await?;
        gateway.map().refresh().await?;
        super::DONE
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
