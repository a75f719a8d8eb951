//! The routes and frames between clusters. They are MessagePack with field names, so that a release can add fields.

use geminga_protocol::{Entry, Properties, Schema, SchemaType};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// Each call names it, and one that is not known is refused.
pub const VERSION: u32 = 1;
pub const ROOT: &str = "/api/v1/replication";
pub const CONTENT_TYPE: &str = "application/octet-stream";
/// The largest entry that any cluster takes, and a parcel's usual load beside it.
pub const FRAME_BYTES_MAX: usize = 80 << 20;

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("a frame could not be written: {0}")]
    Write(#[from] rmp_serde::encode::Error),
    #[error("a frame of replication is malformed: {0}")]
    Read(#[from] rmp_serde::decode::Error),
}

pub fn encode(frame: &impl Serialize) -> Result<Vec<u8>, WireError> {
    Ok(rmp_serde::to_vec_named(frame)?)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, WireError> {
    Ok(rmp_serde::from_slice(bytes)?)
}

#[derive(Default, Serialize, Deserialize)]
pub struct Parcel {
    /// The schemas that this connection has not carried before, by their versions at the source.
    pub schemas: Vec<(i64, SchemaImage)>,
    /// As they are stored, each with its offset. Offsets rise, and there is at least one.
    pub entries: Vec<(u64, Entry)>,
}

/// Each parcel is answered in turn. After a failure nothing more is stored.
#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// With its last offset.
    Stored(u64),
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub struct SchemaImage {
    kind: i64,
    definition: Vec<u8>,
    properties: Properties,
}

impl From<Schema> for SchemaImage {
    fn from(Schema { kind, definition, properties }: Schema) -> Self {
        Self { kind: kind as i64, definition, properties }
    }
}

impl SchemaImage {
    /// `None` for a type that this release does not know.
    pub fn into_schema(self) -> Option<Schema> {
        let Self { kind, definition, properties } = self;
        Some(Schema { kind: SchemaType::from_number(kind)?, definition, properties })
    }
}
