"""The admin routes of subscriptions: creating, deleting, peeking, skipping and resetting."""

import json
from contextlib import closing
from datetime import datetime

import pytest

from program import next_millisecond
from sockets import place

EARLIEST = {"ledgerId": -1, "entryId": -1, "partitionIndex": -1}
LATEST = {"ledgerId": 2**63 - 1, "entryId": 2**63 - 1, "partitionIndex": -1}


@pytest.fixture
def work(topic):
    """The path of a subscription that was made before any message."""
    return topic.subscribe()


@pytest.fixture
def ids(topic, work):
    return topic.publish(b"a", b"b", b"c", b"d")


def waiting(topic):
    """The backlog as a consumer is sent it. The statistics must agree."""
    with closing(topic.consumer()) as consumer:
        payloads = consumer.payloads(topic.backlog())
        assert consumer.is_quiet()
    return b"".join(payloads)


def acknowledge(topic, *ids):
    with closing(topic.consumer(pullMode="true")) as consumer:
        consumer.send({"type": "permit", "permitMessages": topic.backlog()})
        consumer.payloads(topic.backlog())
        for message_id in ids:
            assert consumer.ask({"messageId": message_id, "context": "done"})["result"] == "ok"


def backlogs(partitioned):
    return [partitioned.partition(index).backlog() for index in range(3)]


def publish_to_each(partitioned, payload):
    for index in range(3):
        partitioned.partition(index).publish(payload)


def test_a_subscription_is_created_with_its_topic_and_only_once(broker, topic, work):
    assert broker.read(f"{topic.path}/subscriptions") == ["work"]
    assert broker.refusal("PUT", work) == 409
    broker.write("DELETE", work)
    assert broker.read(f"{topic.path}/subscriptions") == []


@pytest.mark.parametrize(("start", "backlog"), [(None, b"new"), (LATEST, b"new"), (EARLIEST, b"oldnew")])
def test_a_subscription_starts_at_the_latest_message_unless_told_otherwise(topic, start, backlog):
    topic.publish(b"old")
    topic.subscribe(place=start)
    topic.publish(b"new")
    assert waiting(topic) == backlog


def test_a_subscription_may_start_at_a_message(topic):
    topic.subscribe(place=place(topic.publish(b"a", b"b", b"c")[1]))
    assert waiting(topic) == b"bc"


@pytest.mark.geminga_only("Pulsar takes any position")
def test_a_position_that_cannot_be_gets_412(broker, topic, work):
    assert broker.refusal("PUT", f"{topic.path}/subscription/other", {"ledgerId": -5, "entryId": 0}) == 412
    assert broker.refusal("POST", f"{work}/resetcursor", {"ledgerId": 1, "entryId": -5}) == 412


@pytest.mark.geminga_only("Pulsar's WebSocket proxy connects again")
@pytest.mark.parametrize("kind", ["topic", "partitioned"])
def test_only_force_deletes_a_subscription_with_a_consumer(broker, request, kind):
    topic = request.getfixturevalue(kind)
    consumer, work = topic.consumer(), f"{topic.path}/subscription/work"
    assert broker.refusal("DELETE", work) == 412
    broker.write("DELETE", f"{work}?force=true")
    assert consumer.closing_code() >= 1000
    assert broker.read(f"{topic.path}/subscriptions") == []


@pytest.mark.parametrize("kind", ["topic", "partitioned"])
def test_a_subscriptions_properties_are_set_at_creation_and_replaced(broker, request, kind):
    path = request.getfixturevalue(kind).subscribe(place=LATEST | {"properties": {"a": "1"}}) + "/properties"
    assert broker.read(path) == {"a": "1"}
    broker.write("PUT", path, {"b": "2"})
    assert broker.read(path) == {"b": "2"}


@pytest.mark.parametrize("kind", ["topic", "partitioned"])
def test_a_missing_subscription_gets_404(broker, request, kind):
    topic = request.getfixturevalue(kind)
    topic.subscribe()
    path = f"{topic.path}/subscription/missing"
    routes = [("DELETE", ""), ("GET", "/properties"), ("POST", "/skip_all"), ("POST", "/resetcursor/0")]
    assert [broker.refusal(method, path + suffix) for method, suffix in routes] == [404] * len(routes)


def test_a_partitioned_topic_lists_the_subscriptions_of_any_partition(broker, partitioned):
    partitioned.subscribe("everywhere")
    partitioned.partition(1).subscribe("one")
    assert sorted(broker.read(f"{partitioned.path}/subscriptions")) == ["everywhere", "one"]
    assert broker.read(f"{partitioned.partition(2).path}/subscriptions") == ["everywhere"]


@pytest.mark.geminga_only("Pulsar's WebSocket producer takes no sequence id")
def test_a_peek_is_the_plain_payload_with_the_rest_in_headers(broker, topic, work):
    producer = topic.producer(producerName="till", compressionType="ZSTD")
    fields = {"key": "k", "properties": {"région": "🌍\n"}, "sequenceId": 9, "eventTime": "2024-02-29T12:00:00.5Z"}
    at = place(producer.publish(b"\x00\xff" * 100, **fields))
    answer = broker.admin("GET", f"{work}/position/1")

    def header(name):
        return answer.headers[f"X-Pulsar-{name}"]

    assert (answer.status, answer.body) == (200, b"\x00\xff" * 100)
    assert header("Message-ID") == f"{at['ledgerId']}:{at['entryId']}"
    assert [header("partition-key"), header("producer-name"), header("sequence-id")] == ["k", "till", "9"]
    assert json.loads(header("PROPERTY")) == fields["properties"]
    times = [datetime.strptime(header(it), "%Y-%m-%dT%H:%M:%S.%f%z") for it in ["event-time", "publish-time"]]
    assert times[0].timestamp() == 1709208000.5
    assert times[0] < times[1]
    assert header("num-batch-message") is None


@pytest.mark.geminga_only("Pulsar does not answer an ack")
def test_peeks_count_the_backlog_from_one_and_consume_nothing(broker, topic, work, ids):
    acknowledge(topic, ids[0], ids[2])
    assert [broker.admin("GET", f"{work}/position/{number}").body for number in [1, 2]] == [b"b", b"d"]
    assert broker.refusal("GET", f"{work}/position/3") == 404
    assert broker.refusal("GET", f"{work}/position/0") == 400
    assert waiting(topic) == b"bd"


def test_a_peek_creates_a_missing_subscription(broker, topic):
    topic.publish(b"a")
    assert broker.admin("GET", f"{topic.path}/subscription/new/position/1").body == b"a"
    assert broker.read(f"{topic.path}/subscriptions") == ["new"]


@pytest.mark.geminga_only("Pulsar does not answer an ack")
def test_a_skip_counts_only_what_is_unacknowledged(broker, topic, work, ids):
    acknowledge(topic, ids[1])
    broker.write("POST", f"{work}/skip/2")
    assert waiting(topic) == b"d"


@pytest.mark.parametrize("route", ["skip_all", "skip/1000"])
def test_skipping_everything_spares_later_messages_and_other_subscriptions(broker, topic, work, ids, route):
    topic.subscribe("other", EARLIEST)
    broker.write("POST", f"{work}/{route}")
    topic.publish(b"e")
    assert waiting(topic) == b"e"
    assert topic.backlog("other") == 5


@pytest.mark.geminga_only("Pulsar takes no array of acks")
def test_a_connected_consumer_is_not_sent_what_was_skipped(broker, topic, work, ids):
    consumer = topic.consumer(receiverQueueSize=2)
    assert consumer.payloads(2) == [b"a", b"b"]
    broker.write("POST", f"{work}/skip_all")
    topic.publish(b"e")
    # A client acknowledges what it was sent, not knowing of the skip.
    consumer.send([{"messageId": it} for it in ids[:2]])
    assert consumer.payloads(1) == [b"e"]


@pytest.mark.geminga_only("Pulsar does not answer an ack")
@pytest.mark.parametrize(
    ("fields", "backlog"), [({}, b"bcd"), ({"excluded": True}, b"cd"), ({"isExcluded": True}, b"cd")], ids=str
)
def test_a_reset_to_a_message_undoes_the_acks_after_it(broker, topic, work, ids, fields, backlog):
    acknowledge(topic, ids[0], ids[1], ids[3])
    broker.write("POST", f"{work}/resetcursor", place(ids[1]) | {"batchIndex": -1} | fields)
    assert waiting(topic) == backlog


def test_a_reset_goes_to_the_latest_message_and_back_to_the_earliest(broker, topic, work, ids):
    broker.write("POST", f"{work}/resetcursor", LATEST)
    assert waiting(topic) == b""
    broker.write("POST", f"{work}/resetcursor", EARLIEST)
    assert waiting(topic) == b"abcd"


def test_a_reset_to_a_time_goes_to_the_first_message_since(broker, topic, work, ids):
    between = next_millisecond()
    topic.publish(b"e")
    for time, backlog in [(between, b"e"), (0, b"abcde"), (next_millisecond(), b"")]:
        broker.write("POST", f"{work}/resetcursor/{time}")
        assert waiting(topic) == backlog


@pytest.mark.geminga_only("in Pulsar, a reset frees no place in the window")
def test_a_connected_consumer_is_sent_everything_again_after_a_reset(broker, topic, work, ids):
    consumer = topic.consumer(receiverQueueSize=4)
    consumer.payloads(4)
    broker.write("POST", f"{work}/resetcursor/0")
    assert consumer.payloads(4) == [b"a", b"b", b"c", b"d"]


@pytest.mark.geminga_only("Pulsar resets no partitioned topic to an id")
def test_skip_all_and_resets_by_time_or_to_an_end_move_every_partition(broker, partitioned):
    work = partitioned.subscribe()
    publish_to_each(partitioned, b"before")
    between = next_millisecond()
    publish_to_each(partitioned, b"after")
    broker.write("POST", f"{work}/skip_all")
    assert backlogs(partitioned) == [0, 0, 0]
    broker.write("POST", f"{work}/resetcursor/{between}")
    assert backlogs(partitioned) == [1, 1, 1]
    broker.write("POST", f"{work}/resetcursor", EARLIEST)
    assert backlogs(partitioned) == [2, 2, 2]


def test_routes_that_count_or_name_a_message_need_one_partition(broker, partitioned):
    whole, part = partitioned.subscribe(), f"{partitioned.partition(1).path}/subscription/work"
    at = place(partitioned.partition(1).publish(b"a", b"b", b"c")[2])
    assert broker.refusal("GET", f"{whole}/position/1") == 405
    assert broker.refusal("POST", f"{whole}/skip/1") == 405
    assert broker.refusal("POST", f"{whole}/resetcursor", at) == 405

    broker.write("POST", f"{part}/skip/1")
    assert broker.admin("GET", f"{part}/position/1").body == b"b"
    broker.write("POST", f"{part}/resetcursor", at)
    assert backlogs(partitioned) == [0, 1, 0]
