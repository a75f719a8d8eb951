//! How a request fails: a status, and Pulsar's body with its one field.

use axum::{
    Json,
    http::{
        HeaderValue, StatusCode,
        header::{RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use geminga_components::ConfigError;
use geminga_metadata::CatalogueError;
use geminga_protocol::NameError;
use geminga_routing::RoutingError;
use geminga_rpc::{OwnerError, PublishError};
use geminga_schema::SchemaError;
use serde::Serialize;
use utoipa::ToSchema;

use crate::{access::Denial, subscribing::Unfit};

pub(crate) type ApiResult<T> = Result<T, ApiError>;

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct ApiError {
    #[serde(skip)]
    pub(crate) status: StatusCode,
    /// The cause, in words.
    pub(crate) reason: String,
}

/// Goes with the response to a request that has failed, for the audit log.
#[derive(Clone)]
pub(crate) struct Failure(pub(crate) String);

impl ApiError {
    pub(crate) fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self { status, reason: reason.to_string() }
    }

    pub(crate) fn bad_request(reason: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    /// Refuses something that Pulsar has, so that nobody takes it to be in force.
    pub(crate) fn unbuilt(feature: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::NOT_IMPLEMENTED, unbuilt(feature))
    }

    pub(crate) fn internal(reason: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, reason)
    }
}

pub(crate) fn unbuilt(feature: impl std::fmt::Display) -> String {
    format!("this release does not support {feature}")
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        if self.status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!(reason = ?self.reason, "a request failed");
        }
        let mut response = (self.status, Json(&self)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if self.status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response.extensions_mut().insert(Failure(self.reason));
        response
    }
}

impl From<NameError> for ApiError {
    fn from(error: NameError) -> Self {
        Self::new(StatusCode::PRECONDITION_FAILED, error)
    }
}

impl From<ConfigError> for ApiError {
    fn from(error: ConfigError) -> Self {
        Self::bad_request(error)
    }
}

impl From<CatalogueError> for ApiError {
    fn from(error: CatalogueError) -> Self {
        let status = match error {
            CatalogueError::NotFound(_) => StatusCode::NOT_FOUND,
            CatalogueError::Exists(_) | CatalogueError::NotEmpty(_) => StatusCode::CONFLICT,
            CatalogueError::Invalid(_) => StatusCode::PRECONDITION_FAILED,
            CatalogueError::Limit(_) => StatusCode::TOO_MANY_REQUESTS,
            CatalogueError::ClaimLost | CatalogueError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            CatalogueError::Migration(_) | CatalogueError::Unreadable(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl From<RoutingError> for ApiError {
    fn from(error: RoutingError) -> Self {
        let status = match error {
            RoutingError::Catalogue(error) => return error.into(),
            RoutingError::Owner(ref error) => match error {
                OwnerError::TopicNotFound(_)
                | OwnerError::SubscriptionNotFound(_)
                | OwnerError::NotCreated(_)
                | OwnerError::NoSuchMessage => StatusCode::NOT_FOUND,
                OwnerError::SubscriptionExists(_)
                | OwnerError::Busy(_)
                | OwnerError::Contested(_)
                | OwnerError::Conflict(_)
                | OwnerError::Fenced(_)
                | OwnerError::KeysTaken(_) => StatusCode::CONFLICT,
                OwnerError::NotAllowed(_) => StatusCode::METHOD_NOT_ALLOWED,
                OwnerError::Limit(_) => StatusCode::TOO_MANY_REQUESTS,
                OwnerError::InUse(_) => StatusCode::PRECONDITION_FAILED,
                OwnerError::Damaged(_) => StatusCode::INTERNAL_SERVER_ERROR,
                OwnerError::Moved
                | OwnerError::Unavailable(_)
                | OwnerError::Terminated(_)
                | OwnerError::Held(_)
                | OwnerError::OverQuota(_) => StatusCode::SERVICE_UNAVAILABLE,
            },
            RoutingError::Ended(_) | RoutingError::MissingPartition(_) => StatusCode::NOT_FOUND,
            RoutingError::Publish(PublishError::Limit(_)) => StatusCode::TOO_MANY_REQUESTS,
            RoutingError::Publish(_) => StatusCode::SERVICE_UNAVAILABLE,
            RoutingError::TimedOut => StatusCode::GATEWAY_TIMEOUT,
        };
        Self::new(status, error)
    }
}

impl From<SchemaError> for ApiError {
    fn from(error: SchemaError) -> Self {
        match error {
            SchemaError::Invalid(_) => Self::new(StatusCode::UNPROCESSABLE_ENTITY, error),
            SchemaError::Incompatible(_) => Self::new(StatusCode::CONFLICT, error),
            SchemaError::Catalogue(error) => error.into(),
        }
    }
}

impl From<Denial> for ApiError {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Undecided(error) => error.into(),
            denial => Self::new(StatusCode::FORBIDDEN, denial),
        }
    }
}

impl From<Unfit> for ApiError {
    fn from(unfit: Unfit) -> Self {
        match unfit {
            Unfit::Denied(denial) => denial.into(),
            Unfit::Catalogue(error) => error.into(),
            Unfit::DeadLettersDenied(..) => Self::new(StatusCode::FORBIDDEN, unfit),
            _ => Self::bad_request(unfit),
        }
    }
}
