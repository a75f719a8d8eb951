"""Compacted reads, expiry and backlog quotas, as the official clients meet them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from libraries import refused
from messages import Message
from program import output_of, wait_until

BATCHING = pytest.mark.parametrize("batch", [0, 4], ids=["single", "batched"])


def keyed(text):
    """Each word is a key, and then its value if it has one."""
    return [Message(word[1:].encode(), key=word[0]) for word in text.split()]


def compact(topic):
    output_of("admin", "topics", "compact", *topic.words, "--wait-complete")


@BATCHING
def test_a_reader_gets_the_latest_values_and_knows_where_they_end(client, topic, batch):
    before = client.publish(topic, *keyed("a1 b2 c3 d4 a5 b e6 d"), batch=batch)
    compact(topic)
    assert client.reader(topic, compacted=True).rest() == "356"
    ids = [message.id for message in client.reader(topic, compacted=True).take(3)]
    assert [it.place for it in ids] == [before[index].place for index in [2, 4, 6]]
    assert client.reader(topic, before[4], compacted=True).rest() == "6"

    client.publish(topic, *keyed("a c e"), batch=batch)
    compact(topic)
    assert not client.reader(topic, compacted=True).has_next()


@BATCHING
def test_a_consumer_can_acknowledge_all_that_is_left(client, topic, batch):
    client.consumer(topic, compacted=True).close()
    client.publish(topic, *keyed("a1 b2 c3 d4 a5 b e6 d"), batch=batch)
    compact(topic)
    consumer = client.consumer(topic, compacted=True)
    messages = consumer.take(3)
    assert [it.payload for it in messages] == [b"3", b"5", b"6"]
    consumer.ack(*messages)
    topic.wait_for_backlog(0)


def test_a_reader_has_no_next_once_all_has_expired_and_gone(broker, client, topic):
    topic.subscribe()
    client.publish(topic, b"a")
    broker.write("POST", f"{topic.path}/messageTTL?messageTTL=1")
    topic.wait_for_backlog(0)
    broker.write("POST", f"{topic.path}/trim")
    assert not client.reader(topic).has_next()


def test_a_producer_is_refused_by_a_backlog_quota(broker, client, topic):
    topic.subscribe()
    client.publish(topic, b"x" * 2000)
    broker.write("POST", f"{topic.path}/backlogQuota", {"limitSize": 1000, "policy": "producer_exception"})
    with refused(r"(?i)quota"):
        client.producer(topic)


def test_a_held_producer_goes_on_when_the_backlog_is_cleared(broker, client, topic):
    topic.subscribe()
    producer = client.producer(topic)
    producer.send(b"x" * 2000)
    broker.write("POST", f"{topic.path}/backlogQuota", {"limitSize": 1000, "policy": "producer_request_hold"})
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(producer.send, b"a", b"b")
        wait_until(lambda: not topic.stats()["publishers"])
        assert not sent.done()
        broker.write("POST", f"{topic.path}/subscription/work/skip_all")
        sent.result()
    assert client.consumer(topic).text(2) == "ab"
    assert topic.backlog() == 2
