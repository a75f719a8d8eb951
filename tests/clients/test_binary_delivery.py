"""Delays, retry topics, dead letters, filters, broadcasts, non-persistent topics and pauses, with official clients."""

import time

import pytest

from libraries import only, refused
from messages import Message, letters, text_of
from program import wait_until

OWN = pytest.mark.geminga_only("Pulsar has none of this")


def properties(**rules):
    return {f"geminga.{name}": str(value) for name, value in rules.items()}


@pytest.mark.parametrize("kind", ["Shared", pytest.param("Exclusive", marks=OWN), pytest.param("Failover", marks=OWN)])
def test_a_delayed_message_is_overtaken_and_then_comes(client, topic, kind):
    consumer, producer, began = client.consumer(topic, type=kind), client.producer(topic), time.time()
    producer.send(Message(b"z", delay=3_600_000), Message(b"b", delay=1500), b"a")
    messages = consumer.take(2)
    assert text_of(messages) == "ab"
    assert time.time() - began >= 1.499
    consumer.ack(*messages)
    topic.wait_for_backlog(1)


@OWN
def test_a_cumulative_ack_spares_a_delayed_message_for_the_next_consumer(client, topic):
    consumer = client.consumer(topic)
    client.publish(topic, Message(b"b", delay=1000), b"a")
    consumer.ack_cumulative(consumer.receive())
    topic.wait_for_backlog(1)
    consumer.close()
    assert client.consumer(topic).text(1) == "b"


@OWN
def test_a_cumulative_ack_covers_delayed_messages_that_came_in_their_order(client, topic):
    consumer = client.consumer(topic)
    client.publish(topic, *[Message(b"m", delay=delay) for delay in [300, 400, 500]])
    consumer.ack_cumulative(consumer.take(3)[2])
    topic.wait_for_backlog(0)


def test_a_reader_sees_a_delayed_message_in_its_place(client, topic):
    client.publish(topic, Message(b"a", delay=3_600_000), b"b")
    assert client.reader(topic).text(2) == "ab"


@OWN
def test_a_client_s_delayed_message_is_cancelled_by_its_id(client, partitioned):
    consumer = client.consumer(partitioned, type="Shared")
    (it,) = client.publish(partitioned, Message(b"never", delay=3_600_000))
    assert partitioned.call("DELETE", f"messages/{it.ledger}:{it.entry}:{it.partition}").status == 204
    assert partitioned.partition(it.partition).backlog() == 0
    consumer.close()


@OWN
@only("go", "java")
def test_a_retry_topic_ends_in_one_dead_letter_that_can_be_sent_back(broker, client, topic, name):
    dead = broker.topic(f"{name}-dead")
    dead.subscribe("keeper")
    consumer = client.consumer(topic, type="Shared", retries=True, dead_letters=dead.name)
    client.publish(topic, b"poison")

    def is_dead():
        if message := consumer.poll(10):
            consumer.retry(message, 50)
        return dead.entries() > 0

    wait_until(is_dead)
    wait_until(lambda: broker.topic(f"{name}-work-RETRY").backlog() == 0)
    assert dead.contents() == [b"poison"]
    assert topic.call("POST", "subscriptions/work/replay", deadLetterTopic=dead.name).json()["replayed"] == 1
    assert consumer.receive().payload == b"poison"


@OWN
@only("go", "java")
@pytest.mark.parametrize("kind", ["Exclusive", "Shared", "Key_Shared"])
def test_the_broker_makes_dead_letters_for_a_client_that_asks(broker, client, topic, name, kind):
    consumer = client.consumer(topic, type=kind, properties=properties(maxRedeliverCount=2, redeliveryBackoffMillis=5))
    client.publish(topic, *letters("abc"))

    def is_done():
        if message := consumer.poll(10):
            (consumer.nack if message.payload == b"b" else consumer.ack)(message)
        return topic.backlog() == 0

    wait_until(is_done)
    assert broker.topic(f"{name}-work-DLQ").contents() == [b"b"]


@OWN
@pytest.mark.parametrize("compression", ["NONE", "ZSTD"])
def test_a_filter_is_exact_within_batches(client, topic, compression):
    """Python's client has no subscription properties, so they are set beforehand."""
    topic.subscribe(place={"ledgerId": -1, "entryId": -1, "properties": properties(filter="n IN (1, 2, 9)")})
    consumer = client.consumer(topic, type="Shared", queue=2)
    messages = [Message(b"%d" % n, properties={"n": str(n)}) for n in range(12)]
    client.publish(topic, *messages, batch=4, compression=compression)
    received = consumer.take(3)
    assert received == [messages[1], messages[2], messages[9]]
    consumer.ack(*received)
    topic.wait_for_backlog(0)


@OWN
@only("go", "java")
def test_a_bad_filter_is_refused_with_its_position(client, topic):
    with refused("position 4"):
        client.consumer(topic, properties=properties(filter="n =="))


@OWN
@only("go", "java")
@pytest.mark.parametrize("kind", ["Exclusive", "Shared"])
def test_each_consumer_of_a_broadcast_gets_all_and_keeps_its_place(client, partitioned, kind):
    def member(name):
        return client.consumer(
            partitioned, type=kind, name=name, receipts=True, properties=properties(broadcast="true")
        )

    first, second = member("first"), member("second")
    client.publish(partitioned, *[Message(it, key="k") for it in letters("abc")])
    assert first.text(3) == "abc"
    second.ack(second.receive())
    second.close()
    assert member("second").text(2) == "bc"


def test_a_non_persistent_topic_reaches_those_who_are_there(broker, client, name):
    topic = broker.topic(name, domain="non-persistent")
    producer = client.producer(topic)
    producer.send(b"-")
    consumers = [client.consumer(topic, kind, type=kind) for kind in ["Exclusive", "Shared"]]
    wait_until(lambda: all(it["consumers"][0]["availablePermits"] for it in topic.stats()["subscriptions"].values()))
    producer.send(*letters("abc"))
    for consumer in consumers:
        messages = consumer.take(3)
        assert text_of(messages) == "abc"
        consumer.ack(*messages)


@OWN
def test_a_producer_waits_out_a_pause_and_keeps_its_order(client, topic):
    producer = client.producer(topic)
    producer.send(b"a")
    assert topic.call("PUT", "pause", {"writes": True}).status == 204
    sending = producer.start("send", [Message(it).for_driver() for it in letters("bc")])
    wait_until(lambda: topic.stats()["publishers"] == [])
    assert topic.contents() == [b"a"]
    assert topic.call("DELETE", "pause").status == 204
    sending.result()
    assert topic.contents() == letters("abc")
