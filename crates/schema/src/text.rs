//! Turns text, as REST producers send it, into the bytes that a schema calls for.

use std::{collections::HashMap, fmt::Display, str::FromStr};

use apache_avro::{
    Schema as AvroSchema,
    schema::{DecimalSchema, InnerDecimalSchema, Name, ResolvedSchema},
    types::Value,
    writer::datum::GenericDatumWriter,
};
use geminga_protocol::{Schema, SchemaType};
use serde::de::IgnoredAny;
use serde_json::Value as Json;

use crate::{
    SchemaError,
    avro::{Avro, DEPTH_MAX, default_of},
    invalid,
};

/// The memory that an Avro value may take while it is built. Defaults and sizes can make it far larger than its text.
const VALUE_BYTES_MIN: usize = 64 << 10;
const VALUE_BYTES_PER_BYTE: usize = 256;
const VALUE_BYTES_MAX: usize = 64 << 20;
const NODE_BYTES: usize = 64;

pub struct Encoder {
    kind: SchemaType,
    avro: Option<Avro>,
}

fn parsed<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|error: T::Err| error.to_string())
}

impl Encoder {
    pub fn new(schema: &Schema) -> Result<Self, SchemaError> {
        use SchemaType::{Instant, KeyValue, LocalDateTime, Protobuf, ProtobufNative};
        let avro = match schema.kind {
            SchemaType::Avro => Some(Avro::parse(&schema.definition)?),
            kind @ (Protobuf | ProtobufNative | KeyValue | Instant | LocalDateTime) => {
                return Err(invalid(format_args!("a value of type {} cannot be given as text", kind.name())));
            }
            _ => None,
        };
        Ok(Self { kind: schema.kind, avro })
    }

    /// Makes the function that encodes a text, or says why it does not fit.
    pub fn prepare(&self) -> Result<impl Fn(&str) -> Result<Vec<u8>, String>, SchemaError> {
        let avro = self.avro.as_ref().map(|avro| AvroEncoder::new(&avro.schema)).transpose()?;
        Ok(move |text: &str| self.encode(avro.as_ref(), text))
    }

    fn encode(&self, avro: Option<&AvroEncoder<'_>>, text: &str) -> Result<Vec<u8>, String> {
        use SchemaType::{Date, Int64, LocalDate, LocalTime, Time, Timestamp};
        let encoded = match (self.kind, avro) {
            (_, Some(avro)) => avro.encode(text),
            (SchemaType::Json, _) => {
                serde_json::from_str(text).map(|IgnoredAny| text.into()).map_err(|it| it.to_string())
            }
            (SchemaType::Boolean, _) => parsed::<bool>(text).map(|flag| vec![flag.into()]),
            (SchemaType::Int8, _) => parsed::<i8>(text).map(|number| number.to_be_bytes().into()),
            (SchemaType::Int16, _) => parsed::<i16>(text).map(|number| number.to_be_bytes().into()),
            (SchemaType::Int32, _) => parsed::<i32>(text).map(|number| number.to_be_bytes().into()),
            (Int64 | Date | Time | Timestamp | LocalDate | LocalTime, _) => {
                parsed::<i64>(text).map(|number| number.to_be_bytes().into())
            }
            (SchemaType::Float, _) => parsed::<f32>(text).map(|number| number.to_be_bytes().into()),
            (SchemaType::Double, _) => parsed::<f64>(text).map(|number| number.to_be_bytes().into()),
            _ => Ok(text.into()),
        };
        encoded.map_err(|cause| format!("it does not fit the {} schema: {cause:.300}", self.kind.name()))
    }
}

struct AvroEncoder<'a> {
    schema: &'a AvroSchema,
    resolved: ResolvedSchema<'a>,
    writer: GenericDatumWriter<'a>,
}

impl<'a> AvroEncoder<'a> {
    fn new(schema: &'a AvroSchema) -> Result<Self, SchemaError> {
        let writer = GenericDatumWriter::builder(schema).build().map_err(invalid)?;
        Ok(Self { schema, resolved: ResolvedSchema::try_from(schema).map_err(invalid)?, writer })
    }

    fn encode(&self, text: &str) -> Result<Vec<u8>, String> {
        let json = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let bytes_left = VALUE_BYTES_MAX.min(VALUE_BYTES_MIN + VALUE_BYTES_PER_BYTE * text.len());
        let value = Conversion { names: self.resolved.get_names(), bytes_left }.convert(&json, self.schema, 0)?;
        self.writer.write_value_to_vec(value).map_err(|error| error.to_string())
    }
}

/// The library's own would follow a recursive default until the stack ran out.
struct Conversion<'a> {
    names: &'a HashMap<Name, &'a AvroSchema>,
    bytes_left: usize,
}

impl Conversion<'_> {
    fn convert(&mut self, json: &Json, schema: &AvroSchema, depth: usize) -> Result<Value, String> {
        let padded = match schema {
            AvroSchema::Fixed(fixed)
            | AvroSchema::Decimal(DecimalSchema { inner: InnerDecimalSchema::Fixed(fixed), .. }) => fixed.size,
            AvroSchema::Record(record) => record.fields.iter().map(|field| field.name.len()).sum(),
            AvroSchema::Map(_) => json.as_object().into_iter().flatten().map(|(key, _)| key.len()).sum(),
            AvroSchema::Union(union) => NODE_BYTES * union.variants().len(),
            _ => 0,
        };
        let cost = padded.saturating_add(NODE_BYTES + json.as_str().map_or(0, str::len));
        self.bytes_left = self.bytes_left.saturating_sub(cost);
        if self.bytes_left == 0 || depth > DEPTH_MAX {
            return Err("it is nested too deeply, or far larger than its text".into());
        }
        let (names, mut inner) = (self.names, |json: &Json, schema: &AvroSchema| self.convert(json, schema, depth + 1));
        match (schema, json) {
            (AvroSchema::Ref { name }, _) => inner(json, names.get(name).ok_or("it has a type with no definition")?),
            (AvroSchema::Array(array), Json::Array(items)) => {
                items.iter().map(|item| inner(item, &array.items)).collect::<Result<_, _>>().map(Value::Array)
            }
            (AvroSchema::Map(map), Json::Object(items)) => {
                let items = items.iter().map(|(key, item)| Ok((key.clone(), inner(item, &map.types)?)));
                items.collect::<Result<_, _>>().map(Value::Map)
            }
            (AvroSchema::Record(record), Json::Object(given)) => {
                let fields = record.fields.iter().map(|field| {
                    let value = given.get(&field.name).or(default_of(field)).unwrap_or(&Json::Null);
                    Ok((field.name.clone(), inner(value, &field.schema).map_err(|it| format!("{}: {it}", field.name))?))
                });
                fields.collect::<Result<_, _>>().map(Value::Record)
            }
            // Avro's own JSON wraps the value in an object that names its branch.
            (AvroSchema::Union(union), _) => {
                let wrapped = json.as_object().filter(|it| it.len() == 1).and_then(|it| it.iter().next());
                let branches = || (0..).zip(union.variants());
                let named = branches().filter_map(|(index, branch)| {
                    Some((index, branch, wrapped.filter(|it| *it.0 == name_of(branch))?.1))
                });
                let mut tries = named.chain(branches().map(|(index, branch)| (index, branch, json)));
                let fit =
                    tries.find_map(|(index, branch, json)| Some(Value::Union(index, inner(json, branch).ok()?.into())));
                fit.ok_or_else(|| "it fits no branch of the union".into())
            }
            (AvroSchema::Array(_) | AvroSchema::Map(_) | AvroSchema::Record(_), _)
            | (_, Json::Array(_) | Json::Object(_)) => Err(format!("expected {}", name_of(schema))),
            _ => {
                Value::try_from(json.clone()).and_then(|value| value.resolve(schema)).map_err(|error| error.to_string())
            }
        }
    }
}

fn name_of(schema: &AvroSchema) -> String {
    let kind = || format!("{:?}", apache_avro::schema::SchemaKind::from(schema)).to_lowercase();
    schema.name().map_or_else(kind, |name| name.fullname(None))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(fields: &str, text: &str) -> Result<Vec<u8>, String> {
        let definition = format!(r#"{{"type":"record","name":"R","fields":[{fields}]}}"#).into();
        Encoder::new(&Schema { kind: SchemaType::Avro, definition, properties: [].into() }).unwrap().prepare().unwrap()(
            text,
        )
    }

    #[test]
    fn a_union_is_read_plain_or_wrapped_and_a_default_fills_in() {
        let fields = r#"{"name":"a","type":["null","string"]},{"name":"b","type":"int","default":3}"#;
        for text in [r#"{"a":"x"}"#, r#"{"a":{"string":"x"},"b":3}"#] {
            assert_eq!(encode(fields, text).unwrap(), b"\x02\x02x\x06");
        }
        assert!(encode(fields, r#"{"b":"three"}"#).unwrap_err().contains("schema: b: "));
    }

    #[test]
    fn a_short_text_cannot_make_a_large_value() {
        let decimal = r#"{"type":"fixed","name":"F","size":2000000000,"logicalType":"decimal","precision":2}"#;
        let error = encode(&format!(r#"{{"name":"a","type":{decimal}}}"#), r#"{"a":"x"}"#).unwrap_err();
        assert!(error.contains("far larger than its text"), "{error}");
    }

    #[test]
    fn a_default_that_never_ends_is_refused() {
        assert!(encode(r#"{"name":"a","type":"R","default":{}}"#, "{}").unwrap_err().contains("nested too deeply"));
    }
}
