//! What can go wrong, sorted by what the caller does next.

pub(crate) type Result<T> = std::result::Result<T, CatalogueError>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum CatalogueError {
    #[error("{0} does not exist")]
    NotFound(String),
    #[error("{0} already exists")]
    Exists(String),
    /// Something in or under it must be deleted first.
    #[error("{0}")]
    NotEmpty(String),
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Limit(#[from] geminga_protocol::LimitReached),
    #[error("the topic was deleted or has a new owner")]
    ClaimLost,
    /// A change may or may not have been made.
    #[error("the catalogue is unavailable: {0}")]
    Unavailable(String),
    #[error("the catalogue's schema could not be migrated: {0}")]
    Migration(String),
    #[error("the catalogue holds a value that this release cannot read: {0}")]
    Unreadable(String),
}

impl From<sqlx::Error> for CatalogueError {
    fn from(error: sqlx::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<sqlx::migrate::MigrateError> for CatalogueError {
    fn from(error: sqlx::migrate::MigrateError) -> Self {
        match error {
            sqlx::migrate::MigrateError::Execute(cause) => cause.into(),
            error => Self::Migration(error.to_string()),
        }
    }
}

impl From<serde_json::Error> for CatalogueError {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl From<geminga_protocol::NameError> for CatalogueError {
    fn from(error: geminga_protocol::NameError) -> Self {
        Self::Unreadable(error.to_string())
    }
}

/// Turns a broken foreign key into the error that it stands for.
pub(crate) fn on_foreign_key(meaning: CatalogueError) -> impl FnOnce(sqlx::Error) -> CatalogueError {
    |error| match error.as_database_error() {
        Some(cause) if cause.is_foreign_key_violation() => meaning,
        _ => error.into(),
    }
}

/// Fails with `meaning` if the statement touched no row.
pub(crate) fn changed_or(rows: u64, meaning: CatalogueError) -> Result<()> {
    if rows > 0 { Ok(()) } else { Err(meaning) }
}
