"""Publishing with a plain HTTP request."""

import json

import pytest

from definitions import ID, record, versions
from messages import Message
from sockets import encoded

STRING = {"type": "STRING"}


@pytest.fixture
def topic(topic):
    """Exists."""
    topic.subscribe()
    return topic


def request(topic, messages, suffix="", **fields):
    return topic.broker.request("POST", f"/topics{topic.path}{suffix}", {"messages": messages, **fields})


def produce(topic, messages, suffix="", **fields):
    """Gives each message's ledger, entry and partition."""
    answer = request(topic, messages, suffix, **fields)
    assert answer.status == 200, answer
    results = json.loads(answer.body)["messagePublishResults"]
    assert [it["errorCode"] for it in results] == [0] * len(messages), results
    return [tuple(map(int, it["messageId"].split(":"))) for it in results]


def test_a_payload_is_text_and_reaches_a_library_under_the_id_that_was_given(client, topic):
    first = {"payload": "é 🌍", "key": "k", "properties": {"a": "1"}, "eventTime": 1_709_208_000_500}
    ids = produce(topic, [first, {"payload": "aGk="}], producerName="till")
    messages = client.consumer(topic).take(2)
    assert [it.payload for it in messages] == ["é 🌍".encode(), b"aGk="]
    assert (messages[0].properties, messages[0].event_time) == ({"a": "1"}, first["eventTime"])
    assert ids == [(*it.id.position, -1) for it in messages]


def test_a_websocket_gets_the_key_and_the_payload(topic):
    produce(topic, [{"payload": "a", "key": "k"}])
    assert Message.from_socket(topic.consumer().receive()) == Message(b"a", "k")


def test_a_peek_shows_the_producers_name_and_the_sequence_id(broker, topic):
    produce(topic, [{"payload": "a", "sequenceId": 7}], producerName="till")
    headers = broker.admin("GET", f"{topic.path}/subscription/work/position/1").headers
    assert (headers["X-Pulsar-producer-name"], headers["X-Pulsar-sequence-id"]) == ("till", "7")


def test_a_consumer_of_strings_reads_what_was_sent_without_a_schema(client, topic):
    consumer = client.consumer(topic, schema=STRING)
    produce(topic, [{"payload": "é"}])
    assert consumer.receive().value == "é"


@pytest.mark.parametrize("kind", ["JSON", "AVRO"])
def test_a_payload_in_json_is_encoded_with_the_schema_that_comes_with_it(java, topic, kind):
    schema = record(ID, kind=kind)
    described = json.dumps(
        {"name": "", "type": kind, "schema": encoded(schema["definition"].encode()), "properties": {}}
    )
    produce(topic, [{"payload": '{"id": "a"}'}], valueSchema=described)
    produce(topic, [{"payload": '{"id": "b"}'}], schemaVersion=0)
    assert versions(topic) == [(0, kind)]
    assert [it.value for it in java.consumer(topic, schema=schema).take(2)] == [{"id": "a"}, {"id": "b"}]


def test_messages_go_round_the_partitions_unless_one_is_named(partitioned):
    partitioned.subscribe()
    spread = produce(partitioned, [{"payload": "a", "key": "same"}] * 6)
    assert sorted(it[2] for it in spread) == [0, 0, 1, 1, 2, 2]
    assert [it[2] for it in produce(partitioned, [{"payload": "b"}] * 2, "/partitions/1")] == [1, 1]
    assert [partitioned.partition(index).backlog() for index in range(3)] == [2, 4, 2]


@pytest.mark.geminga_only("Pulsar documents 404, but answers 500")
def test_a_missing_topic_gets_404_and_is_not_created(broker, namespace):
    assert request(broker.topic("orders", namespace), [{"payload": "a"}]).refusal() == 404
    assert broker.read(f"/persistent/{namespace}") == []


def test_nothing_is_stored_in_a_missing_partition_or_a_terminated_topic(broker, topic, partitioned):
    broker.post(f"{topic.path}/terminate")
    for answer in [request(partitioned, [{"payload": "a"}], "/partitions/3"), request(topic, [{"payload": "a"}])]:
        assert answer.status >= 400 or json.loads(answer.body)["messagePublishResults"][0]["errorCode"] == 2
    assert [it.entries() for it in [topic, *map(partitioned.partition, range(3))]] == [0] * 4
