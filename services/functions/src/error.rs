//! Why an instance stops, and then starts again. A message's own failure is none of these.

use geminga_auth::KeyError;
use geminga_client::ClientError;
use geminga_components::ConfigError;
use geminga_metadata::CatalogueError;
use geminga_sandbox::SandboxError;

pub(crate) type Result<T> = std::result::Result<T, InstanceError>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum InstanceError {
    #[error(transparent)]
    Catalogue(#[from] CatalogueError),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error("no gateway of this cluster answers; pass --gateway to the worker{0}")]
    NoGateway(String),
    #[error("{topic}: {reason}")]
    Topic { topic: String, reason: String },
    #[error("{0}")]
    Unpublishable(String),
    #[error("what the last run left to finish cannot be read or written: {0}")]
    Intent(String),
    /// The other system is away, or is not as the connector needs it.
    #[error("{0}")]
    Connector(String),
}

/// Libraries' own words often stop at "error sending request".
pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |it| (*it).source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
