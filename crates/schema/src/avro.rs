//! Avro definitions, which JSON and Protobuf schemas have too.

use std::collections::HashMap;

use apache_avro::{
    Schema,
    schema::{Alias, Name, ResolvedSchema, UnionSchema},
    schema_compatibility::{Compatibility, SchemaCompatibility},
};
use serde_json::Value;

use crate::{SchemaError, invalid};

/// Pulsar takes defaults that do not fit their fields, so the parser is shown them under this name.
const HIDDEN_DEFAULT: &str = "geminga-default";
const NAME_BYTES_MAX: usize = 255;
const ALIASES_MAX: usize = 32;
const EXPANDED_BYTES_MAX: usize = 16 << 20;
/// What a type, a field, a symbol or an alias takes in memory, beside its name.
const ITEM_BYTES: usize = 128;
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
        drop_docs(&mut json);
        let parse = |keeps_defaults| {
            Schema::parse(essence(&json, keeps_defaults)?)
                .map_err(|error| invalid(format_args!("it is not Avro: {error}")))
        };
        let (schema, bare) = (parse(true)?, parse(false)?);
        let (resolved, mut expanded) = (ResolvedSchema::try_from(&bare).map_err(invalid)?, bare.clone());
        Expansion { names: resolved.get_names(), open: Vec::new(), bytes: 0 }.expand(&mut expanded, 0)?;
        // Pulsar lets the outermost record be renamed.
        if let Schema::Record(record) = &mut expanded {
            record.name = Name::new("record").map_err(invalid)?;
        }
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

fn holds_types(key: &str) -> bool {
    matches!(key, "type" | "fields" | "items" | "values")
}

fn drop_docs(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(drop_docs),
        Value::Object(attributes) => {
            attributes.remove("doc");
            attributes.iter_mut().filter(|(key, _)| holds_types(key)).for_each(|(_, value)| drop_docs(value));
        }
        _ => {}
    }
}

/// Only what Avro gives a meaning to. The parser copies names and attributes at every use of a type.
fn essence(json: &Value, keeps_defaults: bool) -> Result<Value, SchemaError> {
    let attributes = match json {
        Value::String(name) if name.len() > NAME_BYTES_MAX => {
            return Err(invalid(format_args!("it has a name of over {NAME_BYTES_MAX} bytes")));
        }
        Value::Array(items) => return items.iter().map(|item| essence(item, keeps_defaults)).collect(),
        Value::Object(attributes) => attributes,
        _ => return Ok(json.clone()),
    };
    let mut kept = serde_json::Map::new();
    for (key, value) in attributes {
        let is_plain = value.as_array().map_or(!value.is_object(), |items| items.iter().all(Value::is_string));
        match key.as_str() {
            "default" if !attributes.contains_key("symbols") => {
                kept.insert(HIDDEN_DEFAULT.into(), if keeps_defaults { value.clone() } else { Value::Null })
            }
            "aliases" if value.as_array().is_some_and(|all| all.len() > ALIASES_MAX) => {
                return Err(invalid(format_args!("a name in it has over {ALIASES_MAX} aliases")));
            }
            "name" | "namespace" | "aliases" | "symbols" | "default" if is_plain => {
                kept.insert(key.clone(), essence(value, false)?)
            }
            "size" | "logicalType" | "precision" | "scale" if !value.is_array() && is_plain => {
                kept.insert(key.clone(), essence(value, false)?)
            }
            _ if holds_types(key) => kept.insert(key.clone(), essence(value, keeps_defaults)?),
            _ => None,
        };
    }
    Ok(kept.into())
}

/// The memory of a type, without that of the types in it.
fn own_bytes(schema: &Schema) -> usize {
    let of_names = |names: &[String]| names.iter().map(|name| ITEM_BYTES + name.len()).sum::<usize>();
    let (aliases, symbols) = match schema {
        Schema::Record(record) => {
            (&record.aliases, record.fields.iter().map(|it| ITEM_BYTES + it.name.len() + of_names(&it.aliases)).sum())
        }
        Schema::Enum(choice) => (&choice.aliases, of_names(&choice.symbols)),
        Schema::Fixed(fixed) => (&fixed.aliases, 0),
        _ => (&None::<Vec<Alias>>, 0),
    };
    let names = usize::from(schema.name().is_some()) + aliases.as_ref().map_or(0, Vec::len);
    ITEM_BYTES + symbols + names * 2 * NAME_BYTES_MAX
}

struct Expansion<'a> {
    names: &'a HashMap<Name, &'a Schema>,
    /// The records that it is within.
    open: Vec<Name>,
    bytes: usize,
}

impl Expansion<'_> {
    fn expand(&mut self, schema: &mut Schema, depth: usize) -> Result<(), SchemaError> {
        if let Schema::Ref { name } = schema
            && let Some(named) = self.names.get(name).filter(|_| !self.open.contains(name))
        {
            *schema = Schema::clone(named);
        }
        self.bytes += own_bytes(schema);
        if self.bytes > EXPANDED_BYTES_MAX || depth > DEPTH_MAX {
            return Err(invalid(format_args!(
                "spelled out, it takes over {EXPANDED_BYTES_MAX} bytes or {DEPTH_MAX} levels"
            )));
        }
        match schema {
            Schema::Array(array) => self.expand(&mut array.items, depth + 1)?,
            Schema::Map(map) => self.expand(&mut map.types, depth + 1)?,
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
