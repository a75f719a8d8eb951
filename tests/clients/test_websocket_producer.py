"""What a producer written for Pulsar sends, and what it is answered."""

import random
import time
from datetime import datetime

import pytest

from sockets import BATCH_SIZE, ENTRY, LEDGER, PARTITION, encoded, id_fields


def test_a_receipt_has_pulsars_fields_and_no_others(topic):
    receipt = topic.producer().ask({"payload": "aGk=", "context": "first"})
    assert receipt.pop("messageId")
    assert receipt == {"result": "ok", "context": "first", "errorCode": 0, "schemaVersion": 0}


@pytest.mark.parametrize(("context", "echo"), [(5, "5"), (True, "true"), ("", ""), ('"é\\\n', '"é\\\n')])
def test_any_scalar_context_is_echoed_as_a_string(topic, context, echo):
    assert topic.producer().ask({"payload": "", "context": context})["context"] == echo


def test_null_and_unknown_fields_are_ignored(topic):
    nulls = dict.fromkeys(["context", "key", "properties", "eventTime", "replicationClusters"])
    unused = {"colour": [1], "schemaVersion": 0, "disableReplication": False, "deliverAt": 0, "deliverAfterMs": -1}
    receipt = topic.producer().ask({"payload": "aGk=", **nulls, **unused})
    assert receipt["result"] == "ok"
    assert "context" not in receipt
    assert topic.contents() == [b"hi"]


def test_pipelined_sends_are_each_answered_and_kept_in_order(topic):
    producer, payloads = topic.producer(), [b"%d" % number for number in range(300)]
    for payload in payloads:
        producer.send({"payload": encoded(payload), "context": payload.decode()})
    assert [producer.receive()["context"].encode() for _ in payloads] == payloads
    assert topic.contents() == payloads


def test_an_id_is_pulsars_protobuf_with_a_batch_size_of_zero(topic):
    first, second = map(id_fields, topic.publish(b"a", b"b"))
    assert first == {LEDGER: first[LEDGER], ENTRY: 0, BATCH_SIZE: 0}
    assert second == first | {ENTRY: 1}


@pytest.mark.geminga_only("Pulsar lacks the option")
def test_an_id_names_its_partition(partitioned):
    assert id_fields(partitioned.producer().publish(partition=2))[PARTITION] == 2


@pytest.mark.parametrize("fields", [{}, {"payload": "", "eventTime": "2021-10-29T16:01:38"}], ids=str)
def test_a_failure_has_a_code_and_the_context_but_no_id_and_the_socket_goes_on(topic, fields):
    producer = topic.producer()
    failure = producer.ask({"context": "bad", **fields})
    assert failure.pop("errorMsg")
    assert failure == {"result": "send-error:7", "context": "bad", "errorCode": 0, "schemaVersion": 0}
    producer.publish(b"good")
    assert topic.contents() == [b"good"]


def test_the_key_properties_and_event_time_reach_the_consumer(topic):
    consumer, event_time = topic.consumer(), "2021-10-29T16:01:38.967-07:00"
    properties = {"région": '"eu"\n', "empty": ""}
    topic.producer().publish(key="clé", properties=properties | {"amount": 7}, eventTime=event_time)
    message = consumer.receive()
    assert (message["key"], message["properties"]) == ("clé", properties | {"amount": "7"})
    assert parsed(message["eventTime"]) == parsed(event_time)


def test_the_publish_time_is_iso_8601_with_an_offset(topic):
    consumer, before = topic.consumer(), time.time()
    topic.publish(b"")
    published = parsed(consumer.receive()["publishTime"])
    assert before - 0.002 <= published.timestamp() <= time.time()


def parsed(text):
    return datetime.strptime(text, "%Y-%m-%dT%H:%M:%S.%f%z")


@pytest.mark.parametrize("codec", ["NONE", "LZ4", "ZLIB", "ZSTD", "SNAPPY"])
def test_compression_saves_storage_and_is_unseen_by_readers(topic, codec):
    payloads = [b"again " * 10_000, b"", random.Random(1).randbytes(300)]
    topic.producer(compressionType=codec).publish_all(payloads)
    assert topic.contents() == payloads
    assert (topic.stats()["storageSize"] < 10_000) == (codec != "NONE")


@pytest.mark.geminga_only("Pulsar stores a batch as one entry")
def test_batching_parameters_are_accepted_and_each_message_keeps_its_own_id(topic):
    query = {"batchingMaxMessages": 10, "batchingMaxPublishDelay": 5, "maxPendingMessages": 100}
    ids = topic.producer(batchingEnabled="true", sendTimeoutMillis=0, **query).publish_all([b"a", b"b", b"c"])
    assert len(set(ids)) == 3
    assert topic.contents() == [b"a", b"b", b"c"]


@pytest.mark.geminga_only("Pulsar's limit is lower")
def test_a_payload_may_have_five_mebibytes_and_no_more(topic):
    producer, largest = topic.producer(), random.Random(1).randbytes(5 << 20)
    failure = producer.ask({"payload": encoded(largest + b"!")})
    assert failure["result"] == "send-error:8"
    assert "--max-message-size" in failure["errorMsg"]
    producer.publish(largest)
    assert topic.contents() == [largest]


def test_what_was_sent_is_stored_even_if_the_producer_closes_at_once(topic):
    consumer, producer = topic.consumer(), topic.producer()
    producer.send({"payload": encoded(b"last words")})
    producer.close()
    assert consumer.payloads(1) == [b"last words"]
