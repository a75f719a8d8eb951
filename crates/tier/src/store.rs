//! What the tier needs of an object store.

use std::{fmt, ops::Range, path::PathBuf, str::FromStr};

use async_trait::async_trait;
use bytes::Bytes;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TierError {
    #[error("there is no tier; start the topic owners with --tier")]
    NoStore,
    #[error("expected s3://bucket/prefix, or file:// and an absolute path")]
    Url,
    #[error("the tier failed to {action} {key}: {cause}")]
    Store { action: &'static str, key: String, cause: String },
    #[error("the index of the object {0} in the tier is damaged")]
    DamagedIndex(String),
    #[error("the object {key} in the tier has format version {found}, and this release reads version {known}")]
    Version { key: String, found: u8, known: u8 },
}

pub(crate) type Result<T> = std::result::Result<T, TierError>;

pub(crate) fn failure(action: &'static str, key: &str, cause: impl ToString) -> TierError {
    TierError::Store { action, key: key.into(), cause: cause.to_string() }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StoreUrl {
    /// The prefix is empty or ends with a slash.
    Bucket {
        name: String,
        prefix: String,
    },
    Folder(PathBuf),
}

impl FromStr for StoreUrl {
    type Err = TierError;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once("://") {
            Some(("file", path)) if path.starts_with('/') => Ok(Self::Folder(path.into())),
            Some(("s3", rest)) if !rest.contains(['?', '#']) => {
                let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let prefix = prefix.split('/').filter(|it| !it.is_empty()).flat_map(|it| [it, "/"]).collect();
                let is_name =
                    !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || ".-_".contains(it));
                is_name.then(|| Self::Bucket { name: name.into(), prefix }).ok_or(TierError::Url)
            }
            _ => Err(TierError::Url),
        }
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bucket { name, prefix } => write!(formatter, "s3://{name}/{prefix}"),
            Self::Folder(path) => write!(formatter, "file://{}", path.display()),
        }
    }
}

#[async_trait]
pub(crate) trait Store: Send + Sync {
    async fn begin(self: std::sync::Arc<Self>, key: &str) -> Result<Box<dyn Upload>>;

    /// Gives fewer bytes only if the object ends sooner.
    async fn read(&self, key: &str, range: Range<u64>) -> Result<Bytes>;

    /// Removes what unfinished uploads have left, and never an object.
    async fn abort(&self, key: &str) -> Result<()>;

    async fn delete(&self, key: &str) -> Result<()>;
}

/// Nothing shows under its key until it is finished, and then all of it is durable.
#[async_trait]
pub(crate) trait Upload: Send {
    /// The least that any part but the last must hold.
    fn part_bytes(&self) -> usize;

    async fn add(&mut self, part: Vec<u8>) -> Result<()>;

    async fn finish(self: Box<Self>) -> Result<()>;
}

/// For work that would keep a thread of the runtime from publishers.
pub(crate) async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
