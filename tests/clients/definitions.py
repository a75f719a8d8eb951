"""Schemas that evolve, in Avro's notation, which Pulsar also uses for JSON and Protobuf."""

import json

ID = {"name": "id", "type": "string"}
NOTE = {"name": "note", "type": "string"}
OPTIONAL_NOTE = NOTE | {"default": "none"}
NUMERIC_ID = {"name": "id", "type": "double"}


def record(*fields, kind="AVRO"):
    """As a driver takes it."""
    return {"type": kind, "definition": json.dumps({"type": "record", "name": "Order", "fields": fields})}


def posted(schema):
    """As the admin API takes it."""
    return {"type": schema["type"], "schema": schema.get("definition", ""), "properties": {}}


def field_names(definition):
    return [field["name"] for field in json.loads(definition)["fields"]]


def versions(topic):
    """The version and type of each of its schemas."""
    listed = topic.broker.read(f"{topic.schema_path}/schemas")["getSchemaResponses"]
    return [(it["version"], it["type"]) for it in listed]
