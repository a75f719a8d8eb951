"""Messages and their ids, to and from JSON."""

from base64 import b64decode, b64encode
from datetime import timedelta

from pulsar import MessageId


def id_of(text):
    if text in ("earliest", "latest"):
        return getattr(MessageId, text)
    return MessageId.deserialize(b64decode(text))


def show_id(it):
    fields = {"ledger": it.ledger_id(), "entry": it.entry_id(), "partition": it.partition(), "index": it.batch_index()}
    return fields | {"text": b64encode(it.serialize()).decode()}


def send_arguments(payload, value=None, key=None, ordering_key=None, properties=None, event_time=None, delay=None):
    return {
        "content": b64decode(payload) if value is None else value,
        "partition_key": key,
        "ordering_key": ordering_key,
        "properties": properties,
        "event_timestamp": event_time,
        "deliver_after": delay and timedelta(milliseconds=delay),
    }


def show_message(it, has_schema):
    return {
        "id": show_id(it.message_id()),
        "topic": it.topic_name(),
        "payload": b64encode(it.data()).decode(),
        "value": it.value() if has_schema else None,
        "key": it.partition_key(),
        "ordering_key": it.ordering_key(),
        "properties": it.properties(),
        "event_time": it.event_timestamp(),
        "publish_time": it.publish_timestamp(),
        "redeliveries": it.redelivery_count(),
    }
