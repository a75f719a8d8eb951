"""Schemas, as producers and consumers register and fetch them."""

import json

import pytest

from definitions import ID, NOTE, NUMERIC_ID, OPTIONAL_NOTE, posted, record, versions
from libraries import only, refused
from messages import Message

STRING, DOUBLE = {"type": "STRING"}, {"type": "DOUBLE"}
AUTO = {"type": "AUTO_CONSUME"}
ORDER = {"id": "é-1"}
FILE = {"file_name": "orders.proto"}
INCOMPATIBLE = "IncompatibleSchema"


def values(consumer, count):
    return [message.value for message in consumer.take(count)]


@pytest.fixture
def own_topic(broker, namespace):
    """Its namespace's policies affect no other test."""
    return broker.topic("orders", namespace)


@pytest.mark.parametrize(
    ("schema", "value"),
    [(STRING, "é 🌍"), (record(ID, kind="JSON"), ORDER), (record(ID), ORDER)],
    ids=["STRING", "JSON", "AVRO"],
)
def test_every_library_writes_and_reads_with_one_version_of_a_schema(clients, topic, schema, value):
    consumers = [client.consumer(topic, language, schema=schema) for language, client in clients.items()]
    for client in clients.values():
        client.publish(topic, Message(value=value), schema=schema)
    assert [values(consumer, 3) for consumer in consumers] == [[value] * 3] * 3
    # Python describes a string in a way of its own, which may count as another version.
    assert versions(topic)[: 1 if schema is STRING else None] == [(0, schema["type"])]


PROTOBUF = {
    "type": "PROTOBUF",
    "definition": json.dumps(
        {
            "type": "record",
            "name": "SourceContext",
            "namespace": "com.google.protobuf",
            "fields": [{"name": "file_name", "type": "string", "default": ""}],
        }
    ),
}


@only("go", "java")
@pytest.mark.parametrize(
    ("schema", "value"),
    [(DOUBLE, 1.5), (PROTOBUF, FILE), ({"type": "PROTOBUF_NATIVE"}, FILE)],
    ids=["DOUBLE", "PROTOBUF", "PROTOBUF_NATIVE"],
)
def test_a_library_writes_and_reads_a_number_or_a_protobuf(client, topic, schema, value):
    consumer = client.consumer(topic, schema=schema)
    client.publish(topic, Message(value=value), schema=schema)
    assert values(consumer, 1) == [value]
    assert versions(topic) == [(0, schema["type"])]


@pytest.mark.parametrize("schema", [PROTOBUF, {"type": "PROTOBUF_NATIVE"}], ids=lambda it: it["type"])
def test_go_and_java_accept_each_others_description_of_a_protobuf(clients, topic, schema):
    for language in ["go", "java"]:
        clients[language].publish(topic, Message(value=FILE), schema=schema)
    for language in ["go", "java"]:
        assert values(clients[language].consumer(topic, language, schema=schema), 2) == [FILE] * 2


def pair(value, encoding="INLINE"):
    return {"type": "KEY_VALUE", "key": STRING, "value": value, "encoding": encoding}


@pytest.mark.parametrize("encoding", ["INLINE", "SEPARATED"])
def test_a_key_value_schema_evolves_as_its_parts_do(java, topic, encoding):
    java.publish(topic, Message(value=["key", ORDER]), schema=pair(record(ID), encoding))
    java.producer(topic, schema=pair(record(ID, OPTIONAL_NOTE), encoding))
    with refused(INCOMPATIBLE):
        java.producer(topic, schema=pair(record(NUMERIC_ID), encoding))
    assert versions(topic) == [(0, "KEY_VALUE"), (1, "KEY_VALUE")]
    assert values(java.consumer(topic, schema=AUTO), 1) == [["key", ORDER]]


def test_a_consumer_reads_what_an_older_version_wrote(client, topic):
    newer = record(ID, OPTIONAL_NOTE)
    client.publish(topic, Message(value=ORDER), schema=record(ID), batch=2)
    client.publish(topic, Message(value=ORDER | {"note": "rush"}), schema=newer, batch=2)
    old, new = values(client.consumer(topic, schema=newer), 2)
    # Libraries differ on whether they fill in the default.
    assert (old["id"], new) == (ORDER["id"], ORDER | {"note": "rush"})
    assert versions(topic) == [(0, "AVRO"), (1, "AVRO")]


@pytest.mark.parametrize(("language", "batch"), [("python", 0), ("python", 2), ("go", 2), ("java", 0), ("java", 2)])
def test_a_consumer_without_a_schema_of_its_own_fetches_each_messages(clients, language, topic, batch):
    """Go gives a message its schema's version only in a batch."""
    sent = [ORDER, ORDER | {"note": "rush"}, ORDER]
    for value, schema in zip(sent, [record(ID), record(ID, OPTIONAL_NOTE), record(ID)], strict=True):
        clients[language].publish(topic, Message(value=value), schema=schema, batch=batch)
    messages = clients["java"].consumer(topic, schema=AUTO).take(3)
    assert [(it.schema_version, it.value) for it in messages] == list(zip([0, 1, 0], sent, strict=True))


def test_a_producer_registers_another_schema_as_it_sends(java, topic):
    producer = java.producer(topic, schema=record(ID))
    producer.send_as(record(ID, OPTIONAL_NOTE), Message(value=ORDER | {"note": "rush"}).for_driver())
    with refused(INCOMPATIBLE):
        producer.send_as(record(NUMERIC_ID), Message(value={"id": 1.5}).for_driver())
    assert java.consumer(topic, schema=AUTO).receive().schema_version == 1


def test_a_producer_of_bytes_may_take_the_topics_schema(broker, java, topic):
    broker.post(f"{topic.schema_path}/schema", posted(record(ID, kind="JSON")))
    java.publish(topic, Message(value=ORDER), schema={"type": "AUTO_PUBLISH"})
    message = java.consumer(topic, schema=AUTO).receive()
    assert (message.schema_version, message.value) == (0, ORDER)


@pytest.mark.parametrize("other", [record(NUMERIC_ID), STRING], ids=["another field", "another type"])
def test_an_incompatible_schema_is_refused_to_producers_and_consumers(client, topic, other):
    client.publish(topic, Message(value=ORDER), schema=record(ID))
    with refused(INCOMPATIBLE):
        client.producer(topic, schema=other)
    with refused(INCOMPATIBLE):
        client.consumer(topic, schema=other)
    assert versions(topic) == [(0, "AVRO")]


def test_a_consumer_gives_no_schema_to_a_topic_that_has_plain_messages(client, topic):
    topic.subscribe()
    topic.publish(b"plain")
    with refused(INCOMPATIBLE):
        client.consumer(topic, schema=record(ID))
    assert versions(topic) == []


def test_partitions_share_their_topics_schema(client, partitioned):
    client.publish(partitioned.partition(1), Message(value=ORDER), schema=record(ID))
    with refused(INCOMPATIBLE):
        client.producer(partitioned.partition(2), schema=STRING)
    assert versions(partitioned) == [(0, "AVRO")]


def test_clients_without_a_schema_use_a_topic_that_has_one(client, topic):
    client.publish(topic, Message(value="a"), schema=STRING)
    client.publish(topic, b"b")
    topic.publish(b"c")
    assert client.consumer(topic).text(3) == "abc"
    assert topic.contents() == [b"a", b"b", b"c"]


def test_a_namespace_may_refuse_producers_without_the_schema(broker, client, own_topic):
    broker.write("POST", f"/namespaces/{own_topic.namespace}/schemaValidationEnforced", True)
    client.publish(own_topic, b"there is no schema yet")
    client.publish(own_topic, Message(value="a"), schema=STRING)
    with refused(INCOMPATIBLE):
        client.producer(own_topic)


def test_a_namespace_may_leave_new_versions_to_its_admins(broker, client, own_topic):
    broker.write("POST", f"/namespaces/{own_topic.namespace}/isAllowAutoUpdateSchema", False)
    broker.post(f"{own_topic.schema_path}/schema", posted(record(ID)))
    client.publish(own_topic, Message(value=ORDER), schema=record(ID))
    with refused(INCOMPATIBLE):
        client.producer(own_topic, schema=record(ID, OPTIONAL_NOTE))
    assert versions(own_topic) == [(0, "AVRO")]


def test_a_producer_follows_its_namespaces_strategy(broker, client, own_topic):
    broker.write("PUT", f"/namespaces/{own_topic.namespace}/schemaCompatibilityStrategy", "FORWARD")
    client.producer(own_topic, schema=record(ID))
    client.producer(own_topic, schema=record(ID, NOTE))
    with refused(INCOMPATIBLE):
        client.producer(own_topic, schema=record(NOTE))
    assert versions(own_topic) == [(0, "AVRO"), (1, "AVRO")]


def test_schemas_outlast_sigkill(connect, start_broker):
    broker = start_broker()
    connect("java", broker.pulsar_url).publish(broker.topic("orders"), Message(value=ORDER), schema=record(ID))
    broker.process.kill()
    broker.process.wait()
    broker = start_broker()
    assert values(connect("java", broker.pulsar_url).consumer(broker.topic("orders"), schema=AUTO), 1) == [ORDER]
