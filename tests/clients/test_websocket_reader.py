"""Where a reader starts, and how it is paced."""

from datetime import datetime, timedelta, timezone

import pytest

from program import next_millisecond, wait_until
from sockets import LEDGER, encoded, id_fields

# Pulsar's clients write -1 for both the ledger and the entry.
EARLIEST_ID = encoded(b"\x08" + b"\xff" * 9 + b"\x01\x10" + b"\xff" * 9 + b"\x01")
LATEST_ID = encoded(b"\x08" + b"\xff" * 8 + b"\x7f\x10" + b"\xff" * 8 + b"\x7f")


@pytest.mark.parametrize(
    ("start", "first"),
    [(None, b"new"), ("latest", b"new"), (LATEST_ID, b"new"), ("earliest", b"old"), (EARLIEST_ID, b"old")],
)
def test_a_reader_starts_at_the_latest_message_unless_told_otherwise(topic, start, first):
    topic.publish(b"old")
    reader = topic.reader(messageId=start) if start else topic.reader()
    topic.publish(b"new")
    assert reader.payloads(1) == [first]


@pytest.mark.geminga_only("Pulsar lacks the option")
def test_a_reader_starts_after_its_id_or_at_it_if_inclusive(topic):
    ids = topic.publish(b"a", b"b", b"c")
    assert topic.reader(messageId=ids[1]).payloads(1) == [b"c"]
    assert topic.reader(messageId=ids[1], inclusive="true").payloads(2) == [b"b", b"c"]


def test_a_reader_that_starts_after_the_last_message_gets_the_next(topic):
    (last,) = topic.publish(b"a")
    reader = topic.reader(messageId=last)
    assert reader.is_quiet()
    topic.publish(b"b")
    assert reader.payloads(1) == [b"b"]


def test_a_reader_that_starts_after_a_ledgers_last_message_goes_on_in_the_next(broker, topic):
    (last,) = topic.publish(b"a")
    broker.write("PUT", f"{topic.path}/unload")
    (following,) = topic.publish(b"b")
    assert id_fields(following)[LEDGER] > id_fields(last)[LEDGER]
    assert topic.reader(messageId=last).payloads(1) == [b"b"]


def test_a_plus_in_an_id_works_whether_or_not_it_is_percent_encoded(start_broker):
    # A new broker's ledger ids are short, and then a `+` comes within a few hundred entries.
    broker = start_broker()
    topic = broker.topic("orders")
    ids = topic.publish(*[b""] * 300)
    index = next(index for index, message_id in enumerate(ids) if "+" in message_id)
    assert topic.reader(messageId=ids[index]).receive()["messageId"] == ids[index + 1]
    assert broker.socket(f"/reader{topic.path}?messageId={ids[index]}").receive()["messageId"] == ids[index + 1]


@pytest.mark.parametrize(
    ("size", "window"),
    [(2, 2), pytest.param(0, 1, marks=pytest.mark.geminga_only("Pulsar sends nothing")), (5000, 1000)],
)
def test_a_reader_stops_at_its_window_and_any_object_frees_one_place(topic, size, window):
    ids = topic.publish(*[b""] * (window + 3))
    reader = topic.reader(messageId="earliest", receiverQueueSize=size)
    reader.payloads(window)
    assert reader.is_quiet()
    assert reader.ask({})["messageId"] == ids[window]
    assert reader.ask({"messageId": "never read"})["messageId"] == ids[window + 1]
    assert reader.is_quiet()


def test_a_reader_consumes_nothing_and_leaves_no_subscription(broker, topic):
    topic.publish(b"a", b"b")
    assert topic.contents() == topic.contents() == [b"a", b"b"]
    wait_until(lambda: broker.read(f"{topic.path}/subscriptions") == [])


@pytest.mark.geminga_only("Pulsar does not name the topic")
def test_a_reader_reads_every_partition(partitioned):
    for index in range(3):
        partitioned.partition(index).publish(b"%d" % index)
    reader = partitioned.reader(messageId="earliest")
    assert {reader.receive()["topic"] for _ in range(3)} == {partitioned.partition(index).name for index in range(3)}


def iso(millis, hours):
    moment = datetime.fromtimestamp(0, timezone(timedelta(hours=hours))) + timedelta(milliseconds=millis)
    return moment.isoformat(timespec="milliseconds")


@pytest.mark.geminga_only("Pulsar lacks the option")
def test_a_reader_starts_at_a_time_in_milliseconds_or_iso_8601(broker, topic):
    topic.publish(b"before")
    millis = next_millisecond()
    topic.publish(b"after")
    # The `+` of the last is not percent-encoded.
    for start in [millis, iso(millis, -7), iso(millis, 2)]:
        assert broker.socket(f"/reader{topic.path}?startTime={start}").payloads(1) == [b"after"], start
    assert topic.reader(startTime=0).payloads(1) == [b"before"]


@pytest.mark.geminga_only("Pulsar lacks the option")
def test_a_reader_that_starts_after_every_message_in_time_gets_the_next(topic):
    topic.publish(b"before")
    reader = topic.reader(startTime=next_millisecond())
    topic.publish(b"after")
    assert reader.payloads(1) == [b"after"]
