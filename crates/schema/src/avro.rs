//! Avro definitions, which JSON and Protobuf schemas have too.

use std::collections::HashMap;

use apache_avro::{
    Schema,
    schema::{Name, ResolvedSchema, UnionSchema},
    schema_compatibility::{Compatibility, SchemaCompatibility},
};
use serde_json::Value;

use crate::{SchemaError, invalid};

/// Pulsar takes defaults that do not fit their fields, so the parser is shown them under this name.
const HIDDEN_DEFAULT: &str = "geminga-default";
const TYPES_MAX: usize = 50_000;
pub(crate) const DEPTH_MAX: usize = 64;

pub(crate) struct Avro {
    /// Without what only documents it.
    pub(crate) json: Value,
    pub(crate) schema: Schema,
    /// With each use of a named type spelled out, unless it is recursive. The library's check follows no name.
    expanded: Schema,
}

impl Avro {
    pub(crate) fn parse(definition: &[u8]) -> Result<Self, SchemaError> {
        // Older Java clients name inner classes with it.
        let text = str::from_utf8(definition).map_err(invalid)?.replace('$', "_");
        let mut json = serde_json::from_str(&text).map_err(|error| invalid(format_args!("it is not JSON: {error}")))?;
        tidy(&mut json);
        let schema = Schema::parse(json.clone()).map_err(|error| invalid(format_args!("it is not Avro: {error}")))?;
        let (resolved, mut expanded) = (ResolvedSchema::try_from(&schema).map_err(invalid)?, schema.clone());
        Expansion { names: resolved.get_names(), open: Vec::new(), types: 0 }.expand(&mut expanded, 0)?;
        // Pulsar lets the outermost record be renamed.
        if let Schema::Record(record) = &mut expanded {
            record.name = Name::new("record").map_err(invalid)?;
        }
        drop(resolved);
        Ok(Self { json, schema, expanded })
    }

    pub(crate) fn can_read(&self, writer: &Self) -> Result<(), String> {
        match SchemaCompatibility::can_read(&writer.expanded, &self.expanded) {
            Ok(Compatibility::Full) => Ok(()),
            Ok(Compatibility::Partial) => Err("it lacks a branch of a union or a symbol of an enum".into()),
            Err(error) => Err(error.to_string()),
        }
    }
}

pub(crate) fn default_of(field: &apache_avro::schema::RecordField) -> Option<&Value> {
    field.custom_attributes.get(HIDDEN_DEFAULT)
}

fn tidy(json: &mut Value) {
    match json {
        Value::Array(branches) => branches.iter_mut().for_each(tidy),
        Value::Object(attributes) => {
            attributes.remove("doc");
            let fields = attributes.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten();
            for field in fields.filter_map(Value::as_object_mut) {
                let default = field.remove("default");
                field.extend(default.map(|default| (HIDDEN_DEFAULT.to_owned(), default)));
            }
            let inner =
                attributes.iter_mut().filter(|(key, _)| matches!(key.as_str(), "type" | "fields" | "items" | "values"));
            inner.for_each(|(_, value)| tidy(value));
        }
        _ => {}
    }
}

struct Expansion<'a> {
    names: &'a HashMap<Name, &'a Schema>,
    /// The records that it is within.
    open: Vec<Name>,
    types: usize,
}

impl Expansion<'_> {
    fn expand(&mut self, schema: &mut Schema, depth: usize) -> Result<(), SchemaError> {
        self.types += 1;
        if self.types > TYPES_MAX || depth > DEPTH_MAX {
            return Err(invalid(format_args!("spelled out, it has over {TYPES_MAX} types or {DEPTH_MAX} levels")));
        }
        if let Schema::Ref { name } = schema
            && let Some(named) = self.names.get(name).filter(|_| !self.open.contains(name))
        {
            *schema = Schema::clone(named);
        }
        match schema {
            Schema::Array(array) => self.expand(&mut array.items, depth + 1)?,
            Schema::Map(map) => self.expand(&mut map.types, depth + 1)?,
            Schema::Enum(symbols) => self.types += symbols.symbols.len() / 8,
            Schema::Union(union) => {
                let mut branches = union.variants().to_vec();
                branches.iter_mut().try_for_each(|branch| self.expand(branch, depth + 1))?;
                *union = UnionSchema::new(branches).map_err(invalid)?;
            }
            Schema::Record(record) => {
                self.open.push(record.name.clone());
                for field in &mut record.fields {
                    field.default = default_of(field).map(|_| Value::Null);
                    field.custom_attributes.clear();
                    self.expand(&mut field.schema, depth + 1)?;
                }
                self.open.pop();
            }
            _ => {}
        }
        Ok(())
    }
}
