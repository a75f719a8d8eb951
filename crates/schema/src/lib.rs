//! The schema registry: which schemas a topic has, and which new ones it takes.

mod avro;
mod definition;
mod key_value;
mod registry;
mod text;

pub use key_value::{join_halves, split_halves};
pub use registry::{Registry, Rules};
pub use text::Encoder;

#[derive(Debug, Clone, thiserror::Error)]
pub enum SchemaError {
    #[error("the schema is invalid: {0}")]
    Invalid(String),
    #[error("the schema is incompatible: {0}")]
    Incompatible(String),
    #[error(transparent)]
    Catalogue(#[from] geminga_metadata::CatalogueError),
}

fn invalid(cause: impl ToString) -> SchemaError {
    SchemaError::Invalid(cause.to_string())
}
