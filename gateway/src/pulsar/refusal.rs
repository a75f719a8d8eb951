//! Why a command fails, in the codes by which clients decide whether to try again.

use geminga_metadata::CatalogueError;
use geminga_protocol::{
    Limited, NameError,
    proto::{ErrorCode, Failure, envelope::Command},
};
use geminga_routing::RoutingError;
use geminga_rpc::OwnerError;
use geminga_schema::SchemaError;

use crate::{access::Denial, error::unbuilt, subscribing::Unfit};

const REASON_BYTES_MAX: usize = 2000;

#[derive(Debug, Clone)]
pub(super) struct Refusal {
    pub(super) code: ErrorCode,
    pub(super) reason: String,
}

impl Refusal {
    pub(super) fn new(code: ErrorCode, reason: impl ToString) -> Self {
        let mut reason = reason.to_string();
        reason.truncate(reason.floor_char_boundary(REASON_BYTES_MAX));
        Self { code, reason }
    }

    pub(super) fn not_allowed(reason: impl ToString) -> Self {
        Self::new(ErrorCode::NotAllowed, reason)
    }

    pub(super) fn unbuilt(feature: &str) -> Self {
        Self::not_allowed(unbuilt(feature))
    }

    pub(super) fn into_failure(self, request_id: u64) -> Failure {
        Failure { request_id, code: self.code.into(), reason: self.reason }
    }

    pub(super) fn answer(self, request_id: u64) -> Command {
        Command::Failure(self.into_failure(request_id))
    }

    /// For a response that holds its own error. There, clients take `ServiceNotReady` as a reason to drop the whole
    /// connection.
    pub(super) fn fields(refusal: Option<Self>) -> (Option<i32>, Option<String>) {
        let mild = |code| if code == ErrorCode::ServiceNotReady { ErrorCode::Metadata } else { code };
        refusal.map(|Self { code, reason }| (mild(code) as i32, reason)).unzip()
    }
}

impl From<NameError> for Refusal {
    /// Clients would try `InvalidTopicName` again until they timed out.
    fn from(error: NameError) -> Self {
        Self::not_allowed(error)
    }
}

impl From<CatalogueError> for Refusal {
    fn from(error: CatalogueError) -> Self {
        let code = match error {
            CatalogueError::NotFound(_) => ErrorCode::TopicNotFound,
            CatalogueError::Exists(_)
            | CatalogueError::NotEmpty(_)
            | CatalogueError::Invalid(_)
            | CatalogueError::Limit(_) => ErrorCode::NotAllowed,
            CatalogueError::ClaimLost | CatalogueError::Unavailable(_) => ErrorCode::ServiceNotReady,
            CatalogueError::Migration(_) | CatalogueError::Unreadable(_) => ErrorCode::Metadata,
        };
        Self::new(code, error)
    }
}

impl From<RoutingError> for Refusal {
    fn from(error: RoutingError) -> Self {
        let code = match error {
            RoutingError::Catalogue(error) => return error.into(),
            RoutingError::Owner(ref error) => match error {
                OwnerError::TopicNotFound(_) => ErrorCode::TopicNotFound,
                OwnerError::SubscriptionNotFound(_) | OwnerError::NotCreated(_) => ErrorCode::SubscriptionNotFound,
                OwnerError::Busy(_) | OwnerError::Contested(_) => ErrorCode::ConsumerBusy,
                OwnerError::Fenced(_) => ErrorCode::ProducerFenced,
                OwnerError::KeysTaken(_) => ErrorCode::ConsumerAssign,
                OwnerError::Terminated(_) => ErrorCode::TopicTerminated,
                OwnerError::Held(_) => ErrorCode::ProducerBlocked,
                OwnerError::OverQuota(_) => ErrorCode::ProducerRefused,
                OwnerError::Limit(limit) => match limit.what {
                    Limited::Producers => ErrorCode::ProducerBusy,
                    Limited::Consumers => ErrorCode::ConsumerBusy,
                    Limited::Subscriptions | Limited::Topics | Limited::Subscribes | Limited::Connections => {
                        ErrorCode::NotAllowed
                    }
                    Limited::Storage => ErrorCode::ProducerRefused,
                },
                OwnerError::InUse(_) => ErrorCode::Metadata,
                OwnerError::SubscriptionExists(_)
                | OwnerError::NoSuchMessage
                | OwnerError::NotAllowed(_)
                | OwnerError::Conflict(_) => ErrorCode::NotAllowed,
                OwnerError::Damaged(_) => ErrorCode::Persistence,
                OwnerError::Moved | OwnerError::Unavailable(_) => ErrorCode::ServiceNotReady,
            },
            RoutingError::Ended(geminga_rpc::DetachReason::Fenced) => ErrorCode::ProducerFenced,
            RoutingError::Publish(_) => ErrorCode::Persistence,
            RoutingError::MissingPartition(_) => ErrorCode::TopicNotFound,
            RoutingError::Ended(_) | RoutingError::TimedOut => ErrorCode::ServiceNotReady,
        };
        Self::new(code, error)
    }
}

impl From<SchemaError> for Refusal {
    fn from(error: SchemaError) -> Self {
        match error {
            SchemaError::Catalogue(error) => error.into(),
            error => Self::new(ErrorCode::IncompatibleSchema, error),
        }
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Undecided(error) => error.into(),
            denial => Self::new(ErrorCode::Authorization, denial),
        }
    }
}

impl From<Unfit> for Refusal {
    fn from(unfit: Unfit) -> Self {
        match unfit {
            Unfit::Denied(denial) => denial.into(),
            Unfit::Catalogue(error) => error.into(),
            Unfit::DeadLettersDenied(..) => Self::new(ErrorCode::Authorization, unfit),
            _ => Self::not_allowed(unfit),
        }
    }
}
