//! Stands before every route: authenticates, checks the names in the path, and authorizes. The handler then runs in
//! its tenant's turn.

use axum::{
    extract::{FromRequestParts, RawPathParams, Request, State},
    http::{Method, StatusCode, request::Parts},
    middleware::Next,
    response::Response,
};
use futures_util::future::OptionFuture;
use geminga_auth::Need;
use geminga_protocol::{Domain, NameError, NamespaceName, TenantName, TopicName};
use percent_encoding::percent_decode_str;
use tokio_util::task::AbortOnDropHandle;

use super::{Caller, Denial, Subject, authenticate, permit, refuse};
use crate::{
    Gateway,
    error::{ApiError, ApiResult},
};

#[derive(Clone, Copy)]
pub(crate) struct Guard {
    pub(crate) need: Need,
    /// It publishes or consumes. Only such a route takes narrowed tokens, and it is no change for the audit log.
    pub(crate) carries_messages: bool,
    /// Though its method is not GET.
    pub(crate) changes_nothing: bool,
    denial: StatusCode,
    bad_name: StatusCode,
    tells_of_missing_tenant: bool,
}

impl Guard {
    /// Pulsar's statuses for the same fault differ from route to route, and its clients have come to rely on them.
    pub(crate) fn for_path(path: &str, need: Need) -> Self {
        let is_plain = path.starts_with("/ws/") || path.starts_with("/api/v1/topics/");
        let is_of_namespace = path.contains("{namespace}") && !path.contains("{topic}");
        Self {
            need,
            carries_messages: false,
            changes_nothing: false,
            tells_of_missing_tenant: path.starts_with("/admin/v2/namespaces/") && is_of_namespace,
            denial: if is_plain || is_of_namespace { StatusCode::FORBIDDEN } else { StatusCode::UNAUTHORIZED },
            bad_name: if is_plain { StatusCode::BAD_REQUEST } else { StatusCode::PRECONDITION_FAILED },
        }
    }

    pub(crate) async fn check(self, gateway: &Gateway, caller: &Caller, subject: &Subject) -> ApiResult<()> {
        let permitted = match (caller.narrowing().is_some() || caller.worker.is_some()) && !self.carries_messages {
            true => Err(refuse(gateway, caller, subject, "its token is narrowed, and can only publish or consume")),
            false => permit(gateway, caller, self.need, subject).await,
        };
        let denial = match permitted {
            Ok(()) => return Ok(()),
            Err(Denial::Undecided(error)) => return Err(error.into()),
            Err(denial) => denial,
        };
        if let Some(tenant) = subject.tenant.as_ref().filter(|_| self.tells_of_missing_tenant)
            && !caller.is_anonymous
            && caller.narrowing().is_none()
            && !gateway.map().view().tenants.contains_key(tenant)
        {
            return Err(ApiError::new(StatusCode::NOT_FOUND, "Tenant does not exist"));
        }
        Err(ApiError::new(self.denial, denial))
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

fn parse_names(path: &str, domain: Domain, parameters: &RawPathParams) -> Result<Subject, NameError> {
    let text = |name| parameters.iter().find(|(key, _)| *key == name).map(|(_, text)| text);
    // Admin clients form-encode this name and then escape it, and Pulsar undoes both.
    let subscription =
        text("subscription").map(|once| match percent_decode_str(&once.replace('+', " ")).decode_utf8() {
            Ok(twice) if path.starts_with("/admin/") => twice.parse(),
            _ => once.parse(),
        });
    let subscription = subscription.transpose()?;
    let tenant = text("tenant").map(str::parse::<TenantName>).transpose()?;
    let namespace =
        tenant.as_ref().zip(text("namespace")).map(|(it, local)| NamespaceName::new(it, local)).transpose()?;
    let topic =
        namespace.as_ref().zip(text("topic")).map(|(it, local)| TopicName::new(domain, it, local)).transpose()?;
    Ok(Subject { tenant, namespace, topic, subscription })
}

fn hand_over<T: Clone + Send + Sync + 'static>(parts: &mut Parts, name: Option<T>) {
    if let Some(name) = name {
        parts.extensions.insert(Named(name));
    }
}

pub(crate) async fn guard(
    State((gateway, guard, domain)): State<(Gateway, Guard, Domain)>,
    request: Request,
    next: Next,
) -> ApiResult<Response> {
    let (mut parts, body) = request.into_parts();
    let caller = authenticate(&gateway, &parts).await?;
    let parameters = RawPathParams::from_request_parts(&mut parts, &()).await;
    let parameters = parameters.map_err(|_| ApiError::new(guard.bad_name, "a name in the path is not UTF-8"))?;
    let subject =
        parse_names(parts.uri.path(), domain, &parameters).map_err(|error| ApiError::new(guard.bad_name, error))?;
    guard.check(&gateway, &caller, &subject).await?;
    hand_over(&mut parts, Some(domain));
    hand_over(&mut parts, subject.tenant.clone());
    hand_over(&mut parts, subject.namespace);
    hand_over(&mut parts, subject.topic);
    hand_over(&mut parts, subject.subscription);
    let tenant = gateway.tenants.of(subject.tenant.clone());
    parts.extensions.insert(tenant.clone());
    parts.extensions.insert(caller.clone());

    let is_change =
        !guard.carries_messages && !guard.changes_nothing && ![Method::GET, Method::HEAD].contains(&parts.method);
    // Nobody can keep a superuser waiting, and routes that are no tenant's leave the catalogue alone or are a superuser's.
    let is_superuser = caller.role().is_none_or(|role| gateway.config.superusers.contains(&role));
    let must_queue = !guard.carries_messages && !is_superuser && subject.tenant.is_some();
    let place = OptionFuture::from(must_queue.then(|| tenant.admin_requests.clone().acquire_owned())).await;
    let (request, tasks) = (Request::from_parts(parts, body), gateway.tasks.clone());
    if !is_change {
        return AbortOnDropHandle::new(tokio::spawn(tenant.turns.run(next.run(request))))
            .await
            .map_err(ApiError::internal);
    }
    // A change is finished and recorded even if its caller leaves.
    let change = async move {
        let response = gateway.record_change(&caller, subject.tenant, request, next).await;
        drop(place);
        response
    };
    tasks.spawn(tenant.turns.run(change)).await.map_err(ApiError::internal)
}
