"""Producers' names and access modes, and the end of a topic."""

import pytest

from libraries import Producer, only, refused
from messages import letters, numbered
from program import PATIENCE, wait_until
from relay import PRODUCER_SUCCESS


def publishers(topic):
    return [(it["producerName"], it["accessMode"]) for it in topic.stats()["publishers"]]


def test_pipelined_sends_get_rising_ids_and_keep_their_order(client, topic):
    consumer = client.consumer(topic, queue=10)
    ids = client.publish(topic, *numbered(200))
    assert ids == sorted(set(ids))
    assert consumer.payloads(200) == numbered(200)


def test_producers_without_names_are_given_different_ones(client, topic):
    names = {client.producer(topic).name() for _ in range(2)}
    assert len(names) == 2
    assert set(publishers(topic)) == {(name, "Shared") for name in names}


def test_a_name_is_busy_until_its_producer_closes(client, topic):
    first = client.producer(topic, name="till")
    with refused("ProducerBusy"):
        client.producer(topic, name="till")
    first.close()
    assert client.producer(topic, name="till").name() == "till"


@pytest.mark.geminga_only("Pulsar shows a socket no sequence ids")
def test_a_deduplicated_name_counts_on_from_its_last_message(broker, client, topic):
    topic.subscribe()
    broker.write("POST", f"{topic.path}/deduplicationEnabled", True)
    wait_until(lambda: topic.stats()["deduplicationStatus"] == "Enabled")
    for payloads in (letters("ab"), letters("cd")):
        client.publish(topic, *payloads, name="till")
    assert topic.contents() == list(letters("abcd"))
    consumer = topic.consumer()
    assert [consumer.receive()["sequenceId"] for _ in range(4)] == [0, 1, 2, 3]


def test_an_exclusive_producer_keeps_out_all_others_until_it_closes(client, topic):
    first = client.producer(topic, name="first", access="Exclusive")
    with refused("ProducerFenced"):
        client.producer(topic, access="Exclusive")
    with refused("ProducerBusy"):
        client.producer(topic)
    assert publishers(topic) == [("first", "Exclusive")]
    first.close()
    client.publish(topic, b"a", access="Exclusive")
    assert topic.contents() == [b"a"]


def test_an_exclusive_producer_is_refused_beside_a_websockets(client, topic):
    topic.producer()
    with refused("ProducerFenced"):
        client.producer(topic, access="Exclusive")


def test_a_producer_may_wait_for_its_turn(connect, broker, language, topic):
    first = connect(language, broker.pulsar_url).producer(topic, access="Exclusive")
    waiting = connect(language, broker.pulsar_url).start("producer", topic.name, {"access": "WaitForExclusive"})
    first.send(b"a")
    first.send(b"b")
    assert not waiting.done()
    first.close()
    Producer(waiting.result(PATIENCE)).send(b"c")
    assert topic.contents() == letters("abc")


@pytest.mark.geminga_only("Pulsar's broker sends a client to its own address")
def test_a_waiting_producer_is_told_twice(connect, broker, language, topic, relay):
    """The first answer stops the client's timer."""
    relay.target = broker.pulsar_address
    first = topic.producer()
    waiting = connect(language, relay.url).start("producer", topic.name, {"access": "WaitForExclusive", "name": "next"})
    wait_until(lambda: PRODUCER_SUCCESS in relay.commands)
    assert not waiting.done()
    first.close()
    assert waiting.result(PATIENCE).name() == "next"
    assert relay.commands.count(PRODUCER_SUCCESS) == 2


@only("python", "java")
def test_a_fencing_producer_evicts_the_one_that_is_there(connect, broker, language, topic):
    old = connect(language, broker.pulsar_url).producer(topic, access="Exclusive")
    old.send(b"a")
    new = connect(language, broker.pulsar_url).producer(topic, access="ExclusiveWithFencing")
    with refused("ProducerFenced"):
        old.send(b"x")
    new.send(b"b")
    assert topic.contents() == letters("ab")


def test_an_exclusive_producer_that_was_replaced_stays_fenced_after_a_restart(connect, start_broker, language, relay):
    broker = start_broker()
    topic, relay.target = broker.topic("orders"), broker.pulsar_address
    old = connect(language, relay.url).producer(topic, access="Exclusive")
    old.send(b"a")
    relay.cut()
    connect(language, broker.pulsar_url).publish(topic, b"b", access="WaitForExclusive")
    broker.process.kill()
    broker.process.wait()

    broker = start_broker()
    relay.target = broker.pulsar_address
    with refused("(?i)fenced|closed"):
        old.send(b"x")
    assert broker.topic("orders").contents() == letters("ab")


def test_an_exclusive_producer_that_was_not_replaced_goes_on_after_a_restart(connect, start_broker, language, relay):
    broker = start_broker()
    relay.target = broker.pulsar_address
    producer = connect(language, relay.url).producer(broker.topic("orders"), access="Exclusive")
    producer.send(b"a")
    relay.cut()
    broker.stop()

    broker = start_broker()
    relay.target = broker.pulsar_address
    producer.send(b"b")
    assert broker.topic("orders").contents() == letters("ab")


@pytest.mark.geminga_only("Pulsar sometimes delivers the acknowledged message again")
def test_clients_go_on_after_an_unload(broker, client, topic):
    consumer, producer = client.consumer(topic), client.producer(topic)
    (before,) = producer.send(b"a")
    consumer.ack(consumer.receive())
    topic.wait_for_backlog(0)
    broker.write("PUT", f"{topic.path}/unload")
    (after,) = producer.send(b"b")
    assert before < after
    assert consumer.text(1) == "b"


def test_a_terminated_topic_takes_no_new_producer_and_can_still_be_read(broker, client, topic):
    topic.subscribe()
    last = client.publish(topic, *letters("ab"))[-1]
    assert broker.post(f"{topic.path}/terminate").items() >= last.place.items()
    with refused("TopicTerminated"):
        client.producer(topic)
    assert client.consumer(topic).text(2) == "ab"


@only("go", "java")
def test_a_terminated_topic_fails_the_producer_that_it_has(broker, client, topic):
    producer = client.producer(topic)
    producer.send(b"a")
    broker.post(f"{topic.path}/terminate")
    with refused("(?i)terminated"):
        producer.send(b"x")
    assert topic.contents() == [b"a"]


def test_a_consumer_reaches_the_end_once_it_has_acknowledged_everything(broker, java, topic):
    consumer = java.consumer(topic, receipts=True)
    java.publish(topic, *letters("ab"))
    broker.post(f"{topic.path}/terminate")
    first, second = consumer.take(2)
    consumer.ack(first)
    assert not consumer.has_reached_end()
    consumer.ack(second)
    assert wait_until(consumer.has_reached_end)


def test_a_reader_reaches_the_end(broker, java, topic):
    java.publish(topic, *letters("ab"))
    broker.post(f"{topic.path}/terminate")
    reader = java.reader(topic)
    assert reader.rest() == "ab"
    assert wait_until(reader.has_reached_end)


def test_a_topic_is_still_terminated_after_a_restart(connect, start_broker):
    broker = start_broker()
    topic = broker.topic("orders")
    topic.publish(b"a")
    last = broker.post(f"{topic.path}/terminate")
    broker.process.kill()
    broker.process.wait()

    broker = start_broker()
    with refused("TopicTerminated"):
        connect("java", broker.pulsar_url).producer(topic)
    assert broker.post(f"{topic.path}/terminate") == last
