//! What a schema says, and whether it may follow another.

use base64::Engine;
use geminga_protocol::{BASE64, CompatibilityStrategy, Schema, SchemaType};
use prost::Message;
use serde::Deserialize;

use crate::{SchemaError, avro::Avro, invalid, split_halves};

pub(crate) const DEFINITION_BYTES_MAX: usize = 512 << 10;

pub(crate) struct Definition {
    kind: SchemaType,
    content: Content,
}

enum Content {
    Primitive,
    Avro(Box<Avro>),
    Descriptors(Descriptors),
    KeyValue(Box<[Definition; 2]>),
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct Descriptors {
    file_descriptor_set: String,
    root_message_type_name: String,
}

impl Descriptors {
    fn parse(definition: &[u8]) -> Result<Self, SchemaError> {
        let descriptors: Self = serde_json::from_slice(definition).map_err(invalid)?;
        let files = BASE64.decode(&descriptors.file_descriptor_set).map_err(invalid)?;
        prost_types::FileDescriptorSet::decode(files.as_slice()).map_err(invalid)?;
        Ok(descriptors)
    }
}

impl Definition {
    pub(crate) fn parse(schema: &Schema) -> Result<Self, SchemaError> {
        let Schema { kind, definition, properties } = schema;
        let bytes = definition.len() + properties.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
        if bytes > DEFINITION_BYTES_MAX {
            return Err(invalid(format_args!("it has {bytes} bytes; the limit is {DEFINITION_BYTES_MAX}")));
        }
        let content = match kind {
            SchemaType::Avro | SchemaType::Json | SchemaType::Protobuf => {
                Content::Avro(Avro::parse(definition)?.into())
            }
            SchemaType::ProtobufNative => Content::Descriptors(Descriptors::parse(definition)?),
            // A half has no properties, so the halves of a half are bytes, and this ends.
            SchemaType::KeyValue => {
                let [key, value] = split_halves(schema)?;
                Content::KeyValue(Box::new([Self::parse(&key)?, Self::parse(&value)?]))
            }
            // Python's client writes `null` for no definition.
            _ if matches!(definition.as_slice(), b"" | b"null") => Content::Primitive,
            SchemaType::Bytes | SchemaType::None => Content::Primitive,
            _ => return Err(invalid(format_args!("the type {} takes no definition", kind.name()))),
        };
        Ok(Self { kind: if *kind == SchemaType::Bytes { SchemaType::None } else { *kind }, content })
    }

    /// Layout, documentation and properties make no difference.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.kind == other.kind
            && match (&self.content, &other.content) {
                (Content::Avro(own), Content::Avro(its)) => own.json == its.json,
                (Content::Descriptors(own), Content::Descriptors(its)) => own == its,
                (Content::KeyValue(own), Content::KeyValue(its)) => own[0].is_same(&its[0]) && own[1].is_same(&its[1]),
                _ => true,
            }
    }

    /// Answers with why it may not.
    pub(crate) fn may_follow(&self, old: &Self, strategy: CompatibilityStrategy) -> Result<(), String> {
        use CompatibilityStrategy::{
            AlwaysCompatible, AlwaysIncompatible, Backward, BackwardTransitive, Forward, ForwardTransitive,
        };
        match (&self.content, &old.content) {
            _ if strategy == AlwaysCompatible || self.is_same(old) => Ok(()),
            _ if strategy == AlwaysIncompatible => Err("the topic takes no other".into()),
            _ if self.kind != old.kind => Err(format!("its type is {}, not {}", self.kind.name(), old.kind.name())),
            // Protobuf's own rules make any version readable, and the Avro form does not show its field numbers.
            (Content::Avro(new), Content::Avro(old)) if self.kind != SchemaType::Protobuf => {
                if !matches!(strategy, Forward | ForwardTransitive) {
                    new.can_read(old).map_err(|cause| format!("it cannot read what that wrote: {cause}"))?;
                }
                if !matches!(strategy, Backward | BackwardTransitive) {
                    old.can_read(new).map_err(|cause| format!("that cannot read what it writes: {cause}"))?;
                }
                Ok(())
            }
            (Content::Descriptors(new), Content::Descriptors(old))
                if new.root_message_type_name != old.root_message_type_name =>
            {
                Err("its root message is another".into())
            }
            (Content::KeyValue(new), Content::KeyValue(old)) => {
                new[0].may_follow(&old[0], strategy).and_then(|()| new[1].may_follow(&old[1], strategy))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use geminga_protocol::CompatibilityStrategy::{Backward, Forward, Full};

    use super::*;

    fn record(name: &str, fields: &str) -> Result<Definition, SchemaError> {
        let definition =
            format!(r#"{{"type":"record","name":"{name}","namespace":"a.B$","fields":[{fields}]}}"#).into();
        Definition::parse(&Schema { kind: SchemaType::Avro, definition, properties: [].into() })
    }

    fn verdicts(old: &str, new: &str) -> [bool; 3] {
        let (old, new) = (record("Old", old).unwrap(), record("New", new).unwrap());
        [Backward, Forward, Full].map(|strategy| new.may_follow(&old, strategy).is_ok())
    }

    #[test]
    fn each_strategy_takes_the_changes_that_it_names() {
        let id = r#"{"name":"id","type":"int"}"#;
        assert_eq!(verdicts(id, &format!(r#"{id},{{"name":"n","type":"int","default":null}}"#)), [true; 3]);
        assert_eq!(verdicts(id, &format!(r#"{id},{{"name":"n","type":"int"}}"#)), [false, true, false]);
        assert_eq!(verdicts(id, r#"{"name":"id","type":"long"}"#), [true, false, false]);
        assert_eq!(verdicts(id, r#"{"name":"id","type":["null","int"]}"#), [true, false, false]);
    }

    #[test]
    fn a_named_type_may_be_defined_at_another_of_its_uses() {
        let place = r#"{"type":"record","name":"Place","fields":[{"name":"next","type":["null","Place"]}]}"#;
        let new = format!(r#"{{"name":"from","type":["null",{place}],"default":null}},{{"name":"to","type":"Place"}}"#);
        assert_eq!(verdicts(&format!(r#"{{"name":"to","type":{place}}}"#), &new), [true; 3]);
    }

    #[test]
    fn a_schema_that_doubles_at_each_level_is_refused() {
        let level = |n: u32| {
            let inner = if n == 0 { "int".into() } else { format!("T{}", n - 1) };
            let fields = format!(r#"{{"name":"a","type":"{inner}"}},{{"name":"b","type":"{inner}"}}"#);
            format!(r#"{{"name":"f{n}","type":{{"type":"record","name":"T{n}","fields":[{fields}]}}}}"#)
        };
        let error = record("R", &Vec::from_iter((0..50).map(level)).join(",")).err().unwrap();
        assert!(error.to_string().contains("spelled out, it takes over"), "{error}");
    }

    #[test]
    fn a_name_that_each_field_would_copy_is_limited() {
        let error = record(&"n".repeat(50_000), "").err().unwrap();
        assert!(error.to_string().contains("name of over 255 bytes"), "{error}");
    }
}
