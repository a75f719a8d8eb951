"""One consumer for several topics."""

from urllib.parse import urlencode

import pytest

from program import wait_until
from sockets import RefusedError

pytestmark = pytest.mark.geminga_only("Pulsar's broker does not serve this route")


def consumer_of(broker, **query):
    return broker.socket(f"/consumer/work?{urlencode(query | {'payloadEncoding': 'text'})}", version="v3")


def take(consumer, count):
    """Acknowledges them, and gives their payloads by topic."""
    messages = [consumer.receive() for _ in range(count)]
    for message in messages:
        assert consumer.ask({"messageId": message["messageId"], "context": "c"})["result"] == "ok"
    return {message["topic"]: message["payload"] for message in messages}


def test_listed_topics_are_created_and_new_partitions_join(broker, topic, partitioned):
    consumer = consumer_of(broker, topics=f"{topic.local},{partitioned.name}")
    broker.write("POST", f"{partitioned.path}/partitions", 4)
    parts = [topic, partitioned.partition(0), partitioned.partition(3)]
    for part in parts:
        part.publish(part.local.encode())
    assert take(consumer, 3) == {part.name: part.local for part in parts}
    assert [part.backlog() for part in parts] == [0, 0, 0]


def test_a_pattern_takes_later_topics_from_their_start_and_outlives_a_deletion(broker, namespace):
    old, new, other = (broker.topic(local, namespace) for local in ["orders-eu", "orders-us", "refunds"])
    old.publish(b"before")
    consumer = consumer_of(broker, topicsPattern=f"persistent://{namespace}/orders-.*")
    for it in [other, old, new]:
        it.publish(b"first")
    assert take(consumer, 2) == {old.name: "first", new.name: "first"}
    broker.write("DELETE", f"{new.path}?force=true")
    for it in [new, old]:
        it.publish(b"again")
    assert take(consumer, 2) == {old.name: "again", new.name: "again"}
    assert other.subscriptions() == []


def test_a_pattern_does_not_feed_on_its_own_dead_letters(broker, namespace):
    orders, dead, later = (broker.topic(local, namespace) for local in ["orders", "orders-work-DLQ", "z"])
    consumer = consumer_of(broker, topicsPattern=f"{namespace}/.*", maxRedeliverCount=1, negativeAckRedeliveryDelay=0)
    orders.publish(b"poison")
    for _ in range(2):
        consumer.send({"type": "negativeAcknowledge", "messageId": consumer.receive()["messageId"]})
    wait_until(lambda: orders.backlog() == 0)
    later.publish(b"next")
    assert take(consumer, 1) == {later.name: "next"}
    assert dead.backlog() == 1
    dead.wait_for_consumers(0)


@pytest.mark.parametrize(
    ("query", "refusal"),
    [
        ({}, "400 .*either"),
        ({"topics": "a", "topicsPattern": "a"}, "400 .*either"),
        ({"topics": "a,,b"}, "400 .*empty"),
        ({"topics": "public/nowhere/a"}, "404 "),
        ({"topicsPattern": "public/nowhere/.*"}, "404 "),
        ({"topicsPattern": "persistent://public/.*/a"}, "400 .*namespace"),
        ({"topicsPattern": "public/default/("}, "400 topicsPattern"),
        ({"topicsPattern": "nothing-matches", "filter": "("}, "400 .*position"),
    ],
    ids=str,
)
def test_a_bad_choice_is_refused_with_its_cause(broker, query, refusal):
    with pytest.raises(RefusedError, match=f"^{refusal}"):
        consumer_of(broker, **query)
