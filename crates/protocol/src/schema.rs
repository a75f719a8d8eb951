//! What a topic's messages are declared to hold.

use serde::{Deserialize, Serialize};
use utoipa::{
    ToSchema,
    openapi::{ObjectBuilder, RefOr, Type},
};

use crate::Properties;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Schema {
    pub kind: SchemaType,
    pub definition: Vec<u8>,
    pub properties: Properties,
}

/// Counts a topic's schemas from zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SchemaVersion(pub i64);

impl SchemaVersion {
    /// As a message carries it.
    pub fn to_bytes(self) -> Vec<u8> {
        self.0.to_be_bytes().into()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Some(Self(i64::from_be_bytes(bytes.try_into().ok()?)))
    }
}

macro_rules! schema_types {
    ($($variant:ident = $number:literal, $name:literal;)*) => {
        /// The numbers are those of the binary protocol, and the names those of the admin API.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum SchemaType {
            $(#[serde(rename = $name)] $variant = $number,)*
        }

        // The derive does not see names that come from a macro's arguments.
        impl utoipa::PartialSchema for SchemaType {
            fn schema() -> RefOr<utoipa::openapi::Schema> {
                ObjectBuilder::new().schema_type(Type::String).enum_values(Some([$($name),*])).into()
            }
        }

        impl ToSchema for SchemaType {}

        impl SchemaType {
            pub fn from_number(number: i64) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|kind| *kind as i64 == number)
            }

            pub fn from_name(name: &str) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|kind| kind.name() == name)
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

schema_types! {
    Bytes = -1, "BYTES";
    None = 0, "NONE";
    String = 1, "STRING";
    Json = 2, "JSON";
    Protobuf = 3, "PROTOBUF";
    Avro = 4, "AVRO";
    Boolean = 5, "BOOLEAN";
    Int8 = 6, "INT8";
    Int16 = 7, "INT16";
    Int32 = 8, "INT32";
    Int64 = 9, "INT64";
    Float = 10, "FLOAT";
    Double = 11, "DOUBLE";
    Date = 12, "DATE";
    Time = 13, "TIME";
    Timestamp = 14, "TIMESTAMP";
    KeyValue = 15, "KEY_VALUE";
    Instant = 16, "INSTANT";
    LocalDate = 17, "LOCAL_DATE";
    LocalTime = 18, "LOCAL_TIME";
    LocalDateTime = 19, "LOCAL_DATE_TIME";
    ProtobufNative = 20, "PROTOBUF_NATIVE";
}

/// Which new schemas a topic takes. Backward means that the new one can read what the last one wrote, and forward the
/// reverse. Transitive extends that to every earlier one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum CompatibilityStrategy {
    AlwaysIncompatible,
    AlwaysCompatible,
    Backward,
    Forward,
    #[default]
    Full,
    BackwardTransitive,
    ForwardTransitive,
    FullTransitive,
}

/// The same under older names. It holds where no [`CompatibilityStrategy`] is set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum AutoUpdateStrategy {
    AutoUpdateDisabled,
    AlwaysCompatible,
    Backward,
    Forward,
    Full,
    BackwardTransitive,
    ForwardTransitive,
    FullTransitive,
}

impl From<AutoUpdateStrategy> for CompatibilityStrategy {
    fn from(old: AutoUpdateStrategy) -> Self {
        match old {
            AutoUpdateStrategy::AutoUpdateDisabled => Self::AlwaysIncompatible,
            AutoUpdateStrategy::AlwaysCompatible => Self::AlwaysCompatible,
            AutoUpdateStrategy::Backward => Self::Backward,
            AutoUpdateStrategy::Forward => Self::Forward,
            AutoUpdateStrategy::Full => Self::Full,
            AutoUpdateStrategy::BackwardTransitive => Self::BackwardTransitive,
            AutoUpdateStrategy::ForwardTransitive => Self::ForwardTransitive,
            AutoUpdateStrategy::FullTransitive => Self::FullTransitive,
        }
    }
}
