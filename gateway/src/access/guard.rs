//! Stands before every route: authenticates, checks the names in the path, and authorizes.

use axum::{
    extract::{FromRequestParts, RawPathParams, Request, State},
    http::{Extensions, StatusCode, request::Parts},
    middleware::Next,
    response::Response,
};
use geminga_auth::{Need, Standing, authorize};
use geminga_metadata::{CatalogueError, Scope};
use geminga_protocol::{NameError, NamespaceName, SubscriptionName, TenantName, TopicName};

use super::authenticate;
use crate::{
    Gateway,
    error::{ApiError, ApiResult},
};

#[derive(Clone, Copy)]
pub(crate) struct Guard {
    pub(crate) need: Need,
    denial: StatusCode,
    bad_name: StatusCode,
}

impl Guard {
    /// Pulsar's statuses for the same fault differ from route to route, and its clients have come to rely on them.
    pub(crate) fn for_path(path: &str, need: Need) -> Self {
        let is_socket = path.starts_with("/ws/");
        let is_of_namespace = path.contains("{namespace}") && !path.contains("{topic}");
        Self {
            need,
            denial: if is_socket || is_of_namespace { StatusCode::FORBIDDEN } else { StatusCode::UNAUTHORIZED },
            bad_name: if is_socket { StatusCode::BAD_REQUEST } else { StatusCode::PRECONDITION_FAILED },
        }
    }
}

/// A name from the path. Handlers get the very value that was authorized, and none on a route with no guard.
#[derive(Clone)]
pub(crate) struct Named<T>(pub(crate) T);

impl<S: Sync, T: Clone + Send + Sync + 'static> FromRequestParts<S> for Named<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        parts.extensions.get().cloned().ok_or_else(|| ApiError::internal("the route lacks a name that it needs"))
    }
}

fn named<T: Send + Sync + 'static>(names: &Extensions) -> Option<&T> {
    names.get::<Named<T>>().map(|Named(name)| name)
}

fn parse_names(parameters: &RawPathParams) -> Result<Extensions, NameError> {
    let text = |name| parameters.iter().find(|(key, _)| *key == name).map(|(_, text)| text);
    let mut names = Extensions::new();
    if let Some(subscription) = text("subscription") {
        names.insert(Named(subscription.parse::<SubscriptionName>()?));
    }
    let Some(tenant) = text("tenant").map(str::parse::<TenantName>).transpose()? else { return Ok(names) };
    if let Some(namespace) = text("namespace").map(|local| NamespaceName::new(&tenant, local)).transpose()? {
        if let Some(local) = text("topic") {
            names.insert(Named(TopicName::new(&namespace, local)?));
        }
        names.insert(Named(namespace));
    }
    names.insert(Named(tenant));
    Ok(names)
}

fn question(role: &str, names: &Extensions) -> [String; 3] {
    let places = [
        named(names).map(TopicName::as_str),
        named(names).map(NamespaceName::as_str),
        named(names).map(TenantName::as_str),
    ];
    let (place, subscription) = (places.into_iter().flatten().next(), named(names).map(SubscriptionName::as_str));
    [role, place.unwrap_or_default(), subscription.unwrap_or_default()].map(str::to_owned)
}

/// Looks up no more than it takes to decide. A tenant that does not exist gives no right, like any other's.
async fn standing(gateway: &Gateway, role: &str, names: &Extensions) -> Result<Standing, CatalogueError> {
    let mut standing = Standing { is_superuser: gateway.config.superusers.contains(role), ..Standing::default() };
    let Some(tenant) = named::<TenantName>(names).filter(|_| !standing.is_superuser) else { return Ok(standing) };
    match gateway.catalogue.tenant(tenant).await {
        Ok(info) => standing.is_tenant_admin = info.admin_roles.contains(role),
        Err(CatalogueError::NotFound(_)) => return Ok(standing),
        Err(error) => return Err(error),
    }
    let Some(namespace) = named::<NamespaceName>(names).filter(|_| !standing.is_tenant_admin) else {
        return Ok(standing);
    };
    let scope = named(names).map_or(Scope::Namespace(namespace), Scope::Topic);
    standing.granted = gateway.catalogue.grants(scope, Some(role)).await?.remove(role).unwrap_or_default();
    if let Some(subscription) = named::<SubscriptionName>(names) {
        let kept_for = gateway.catalogue.subscription_roles(namespace).await?.remove(subscription.as_str());
        standing.is_barred_from_subscription = kept_for.is_some_and(|roles| !roles.contains(role));
    }
    Ok(standing)
}

pub(crate) async fn guard(
    State((gateway, guard)): State<(Gateway, Guard)>,
    request: Request,
    next: Next,
) -> ApiResult<Response> {
    let (mut parts, body) = request.into_parts();
    let caller = authenticate(&gateway.config, &parts.headers, &parts.uri)?;
    let parameters = RawPathParams::from_request_parts(&mut parts, &()).await;
    let parameters = parameters.map_err(|_| ApiError::new(guard.bad_name, "a name in the path is not UTF-8"))?;
    let names = parse_names(&parameters).map_err(|error| ApiError::new(guard.bad_name, error))?;
    if let Some(identity) = &caller.0 {
        let asked = question(&identity.role, &names);
        let standing = gateway.standings.ask(asked, standing(&gateway, &identity.role, &names)).await?;
        if !authorize(guard.need, &standing) {
            let lack = match standing.is_barred_from_subscription {
                true => "the subscription is kept for other roles".to_owned(),
                false => format!("it needs {}", guard.need.describe()),
            };
            return Err(ApiError::new(guard.denial, format!("the role {:?} may not do this: {lack}", identity.role)));
        }
    }
    parts.extensions.extend(names);
    parts.extensions.insert(caller);
    Ok(next.run(Request::from_parts(parts, body)).await)
}
