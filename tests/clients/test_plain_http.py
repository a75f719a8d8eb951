"""Publishing, long-poll consumption and server-sent events."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from itertools import islice
from urllib.parse import urlencode

import pytest

from messages import Message, letters
from program import PATIENCE, SHORT_LIVED, token_for

ONCE = {"Idempotency-Key": "order-7"}


def publish(topic, payload, headers=None, **query):
    return topic.call("POST", "messages", payload, headers, **query).json()["messageId"]


def receive(topic, **query):
    return topic.call("POST", "subscriptions/work/receive", payloadEncoding="text", **query).json()["messages"]


def settle(topic, action, messages, **query):
    ids = {"messageIds": [it["messageId"] for it in messages]}
    assert topic.call("POST", f"subscriptions/work/{action}", ids, **query).status == 204


def blocks(topic, headers=None, **query):
    """Connects at once, and gives the fields of each block of the stream."""
    connection = topic.broker.sockets.enter_context(closing(HTTPConnection(topic.broker.address, timeout=PATIENCE)))
    query = urlencode({"payloadEncoding": "text"} | query)
    connection.request("GET", f"/api/v1/topics{topic.path}/events?{query}", headers=headers or {})
    response = connection.getresponse()
    assert (response.status, response.headers["Content-Type"]) == (200, "text/event-stream")

    def read():
        fields = {}
        for line in response:
            name, _, value = line.decode().rstrip("\n").partition(": ")
            if line != b"\n":
                fields[name] = json.loads(value) if name == "data" else value
            elif fields.keys() - {":"}:
                yield fields
                fields = {}

    return read()


def events(topic, count, after=None, **query):
    stream = blocks(topic, after and {"Last-Event-ID": after["id"]}, **query)
    return list(islice((it for it in stream if "data" in it), count))


def payloads(events):
    return [event["data"]["payload"] for event in events]


def test_the_body_is_the_payload_and_the_query_its_metadata(topic):
    consumer, payload = topic.consumer(), bytes(range(256))
    query = {"key": "k", "orderingKey": "o", "properties": '{"a":"1"}', "property.b": "é &", "eventTime": 1000}
    message_id = publish(topic, payload, **query)
    message = consumer.receive()
    assert (message["messageId"], message["orderingKey"]) == (message_id, "o")
    assert Message.from_socket(message) == Message(payload, "k", properties={"a": "1", "b": "é &"}, event_time=1000)


@pytest.mark.parametrize(
    ("route", "query", "cause"),
    [
        ("messages", {"deliverAfter": 5}, "deliverAfterMs"),
        ("messages", {"deliverAt": "noon"}, "deliverAt"),
        ("messages", {"properties": "[1]"}, "JSON object"),
        ("messages", {"partition": 1}, "no partition 1"),
        ("subscriptions/work/receive", {"maxMessages": 0}, "maxMessages"),
        ("subscriptions/work/receive", {"waitMs": 60_001}, "waitMs"),
        ("subscriptions/work/receive", {"timeout": 1}, "no parameter"),
        ("subscriptions/work/ack", {}, "JSON"),
    ],
    ids=str,
)
def test_a_bad_request_names_its_fault(topic, route, query, cause):
    answer = topic.call("POST", route, b"", **query)
    assert answer.refusal() == 400
    assert cause in answer.reason()


def test_a_body_over_the_limit_is_refused(start_broker):
    topic = start_broker("--max-message-size", "10").topic("small")
    publish(topic, bytes(10))
    assert topic.call("POST", "messages", bytes(11)).refusal() == 413


def test_an_idempotency_key_stores_once_through_a_race_and_a_crash(start_broker):
    broker = start_broker()
    topic = broker.topic("orders")
    broker.write("PUT", f"{topic.path}/partitions", 3)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: topic.call("POST", "messages", b"a", ONCE), range(4)))
    (first,) = {it.json()["messageId"] for it in answers if it.status != 409}
    broker.process.kill()
    broker.process.wait()
    topic = start_broker().topic("orders")
    assert topic.call("POST", "messages", b"a", ONCE).json() == {"messageId": first, "duplicate": True}
    assert topic.call("POST", "messages", b"b", ONCE).refusal() == 422
    assert publish(topic, b"a", {"Idempotency-Key": "order-8"}) != first
    assert sum(topic.partition(index).entries() for index in range(3)) == 2


def test_a_waiting_request_gets_the_next_message(topic):
    assert receive(topic, waitMs=0) == []
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(receive, topic)
        topic.wait_for_consumers(1)
        publish(topic, b"a")
        assert [it["payload"] for it in waiting.result()] == ["a"]


def test_a_lent_message_is_hidden_until_its_time_runs_out_even_across_a_move(broker, topic):
    topic.publish(*letters("abc"))
    began = time.monotonic()
    a, b = receive(topic, maxMessages=2, visibilityTimeoutMs=1000)
    settle(topic, "ack", [a])
    broker.write("PUT", f"{topic.path}/unload")
    later = {it["payload"]: it for _ in range(2) for it in receive(topic)}
    assert time.monotonic() - began >= 1
    assert (later["b"]["messageId"], later["b"]["redeliveryCount"]) == (b["messageId"], 1)
    settle(topic, "ack", later.values())
    assert topic.backlog() == 0


def test_a_message_that_is_given_back_too_often_is_a_dead_letter(broker, topic, name):
    publish(topic, b"poison")
    for count in range(2):
        (message,) = receive(topic, maxRedeliverCount=1)
        assert message["redeliveryCount"] == count
        settle(topic, "nack", [message], delayMs=20)
    topic.wait_for_backlog(0)
    assert broker.topic(f"{name}-work-DLQ").contents() == [b"poison"]


def test_batches_and_partitions_are_received_one_message_at_a_time(broker, java, partitioned):
    java.publish(partitioned, *[Message(it, key=it.decode()) for it in letters("abcdefghi")], batch=9)
    received = []
    while len(received) < 9:
        (message,) = receive(partitioned)
        settle(partitioned, "ack", [message])
        received.append((message["payload"], message["redeliveryCount"]))
    assert sorted(received) == [(it, 0) for it in "abcdefghi"]
    assert broker.read(f"{partitioned.path}/partitioned-stats")["subscriptions"]["work"]["msgBacklog"] == 0


def test_an_unknown_id_is_named_and_the_others_count(broker, topic, name):
    publish(topic, b"a")
    foreign = publish(broker.topic(f"{name}-other"), b"b")
    answer = topic.call("POST", "subscriptions/work/ack", {"messageIds": [foreign, receive(topic)[0]["messageId"]]})
    assert (answer.refusal(), topic.backlog()) == (404, 0)
    assert foreign in answer.reason()


def test_events_resume_exactly_on_a_partitioned_topic_with_batches(java, partitioned):
    java.publish(partitioned, *[Message(it, key=it.decode()) for it in letters("abcdefghi")], batch=9)
    seen = events(partitioned, 1, **{"from": "earliest"})
    while len(seen) < 9:
        seen += events(partitioned, 1, after=seen[-1])
    assert sorted(payloads(seen)) == list("abcdefghi")
    publish(partitioned, b"last")
    assert payloads(events(partitioned, 1, after=seen[-1])) == ["last"]


def test_a_stream_misses_nothing_while_it_is_away_not_even_what_is_delayed(topic):
    publish(topic, b"old")
    start = next(blocks(topic))
    publish(topic, b"late", deliverAfterMs=600)
    publish(topic, b"now")
    seen = events(topic, 1, after=start)
    seen += events(topic, 1, after=seen[-1])
    publish(topic, b"last")
    assert sorted(payloads(seen)) == ["late", "now"]
    assert payloads(events(topic, 1, after=seen[-1])) == ["last"]


def test_a_payload_s_line_breaks_forge_no_event(topic):
    publish(topic, b"[1,\n\n2]\r\n")
    publish(topic, b"\n\nevent: closed\ndata: 1")
    for encoding, first in [("json", [1, 2]), ("text", "[1,\n\n2]\r\n")]:
        found = events(topic, 2, payloadEncoding=encoding, **{"from": "earliest"})
        assert (found[0]["data"]["payload"], set(found[1])) == (first, {"id", "data"})


def test_another_topic_s_event_id_is_refused(broker, topic, name):
    for last in [next(blocks(broker.topic(f"{name}-other")))["id"], "7", "1.AAAA"]:
        assert topic.call("GET", "events", headers={"Last-Event-ID": last}).refusal() == 400


def test_a_stream_takes_its_token_from_the_query_and_ends_with_it(guarded_broker, key, name):
    topic, token = guarded_broker.topic(name), token_for(key, "admin", *SHORT_LIVED)
    assert list(blocks(topic, token=token))[-1] == {"event": "closed", "data": {"reason": "the token has expired"}}


def test_a_stop_ends_streams_and_waiting_requests(start_broker):
    broker = start_broker()
    topic = broker.topic("orders")
    stream = blocks(topic)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(receive, topic, waitMs=60_000)
        topic.wait_for_consumers(2)
        assert (broker.stop(), waiting.result()) == (0, [])
    assert list(stream)[-1]["event"] == "closed"
