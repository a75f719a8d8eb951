//! For routes that are alike on a namespace and on a topic.

use axum::{extract::FromRequestParts, http::request::Parts};
use geminga_metadata::Scope;
use geminga_protocol::{NamespaceName, TopicName};

use crate::{
    Gateway,
    access::Named,
    error::{ApiError, ApiResult},
};

/// The namespace or the topic in the path, which exists.
pub(super) struct Place {
    pub(super) namespace: NamespaceName,
    pub(super) topic: Option<TopicName>,
}

impl Place {
    pub(super) fn scope(&self) -> Scope<'_> {
        self.topic.as_ref().map_or(Scope::Namespace(&self.namespace), Scope::Topic)
    }
}

impl FromRequestParts<Gateway> for Place {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Gateway) -> ApiResult<Self> {
        let Named(namespace) = Named::from_request_parts(parts, gateway).await?;
        let topic = parts.extensions.get().cloned().map(|Named(topic)| topic);
        match &topic {
            Some(topic) => drop(gateway.catalogue.topic(topic).await?),
            None => gateway.catalogue.check_namespace(&namespace).await?,
        }
        Ok(Self { namespace, topic })
    }
}
