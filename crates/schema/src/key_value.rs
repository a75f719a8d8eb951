//! A key-value schema is two: their definitions, each behind its length, and their types among its properties.

use bytes::{Buf, BufMut};
use geminga_protocol::{Properties, Schema, SchemaType};

use crate::{SchemaError, invalid};

const HALVES: [&str; 2] = ["key", "value"];

/// The key's schema and the value's.
pub fn split_halves(schema: &Schema) -> Result<[Schema; 2], SchemaError> {
    let mut rest = schema.definition.as_slice();
    let mut half = |name: &str| {
        // Some clients write -1 for none.
        let length = rest.try_get_i32().ok().map(|length| length.max(0) as usize);
        let definition =
            length.and_then(|length| rest.split_off(..length)).ok_or_else(|| invalid("it is cut short"))?;
        let kind = schema.properties.get(&format!("{name}.schema.type")).map_or("BYTES", String::as_str);
        let kind =
            SchemaType::from_name(kind).ok_or_else(|| invalid(format_args!("its {name} has an unknown type")))?;
        Ok::<_, SchemaError>(Schema { kind, definition: definition.into(), properties: Properties::new() })
    };
    Ok([half(HALVES[0])?, half(HALVES[1])?])
}

/// Properties that are given are kept, and the rest describe the halves.
pub fn join_halves(halves: [Schema; 2], mut properties: Properties) -> Schema {
    let mut definition = Vec::new();
    for (name, half) in HALVES.into_iter().zip(halves) {
        definition.put_u32(half.definition.len() as u32);
        definition.extend(half.definition);
        let own = serde_json::Value::from_iter(half.properties).to_string();
        for (attribute, value) in [("name", String::new()), ("type", half.kind.name().into()), ("properties", own)] {
            properties.entry(format!("{name}.schema.{attribute}")).or_insert(value);
        }
    }
    Schema { kind: SchemaType::KeyValue, definition, properties }
}
