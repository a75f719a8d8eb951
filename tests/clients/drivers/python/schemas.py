"""A test's description of a schema, as the library's object."""

import json

from _pulsar import SchemaType
from pulsar import schema


class PlainJson(schema.Schema):
    """The library's own JSON schema needs a class for each record."""

    def __init__(self, definition):
        super().__init__(dict, SchemaType.JSON, definition, "JSON")

    def encode(self, value):
        return json.dumps(value).encode()

    def decode(self, data):
        return json.loads(data)


def schema_of(description):
    match description:
        case None:
            return schema.BytesSchema()
        case {"type": "STRING"}:
            return schema.StringSchema()
        case {"type": "JSON", "definition": text}:
            return PlainJson(json.loads(text))
        case {"type": "AVRO", "definition": text}:
            return schema.AvroSchema(None, schema_definition=json.loads(text))
    raise ValueError(f"this driver has no schema like {description}")
