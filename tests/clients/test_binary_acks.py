"""Acknowledgements, redelivery and dead letters."""

import pytest

from libraries import only
from messages import letters, text_of
from program import wait_until


def resumed(client, consumer, topic, count, **options):
    """What the next consumer is sent, up to a last message that shows that nothing else was waiting."""
    consumer.close()
    topic.publish(b".")
    return client.consumer(topic, **options).text(count + 1)


def test_the_next_consumer_gets_only_what_was_not_acknowledged(client, topic):
    consumer = client.consumer(topic)
    client.publish(topic, *letters("abcde"))
    a, b, _, d, _ = consumer.take(5)
    consumer.ack(a, b, d)
    assert resumed(client, consumer, topic, 2) == "ce."


def test_a_cumulative_ack_covers_all_before_it(client, topic):
    consumer = client.consumer(topic)
    client.publish(topic, *letters("abcde"))
    consumer.ack_cumulative(consumer.take(5)[2])
    topic.wait_for_backlog(2)
    assert resumed(client, consumer, topic, 2) == "de."


@only("go", "java")
def test_an_ack_with_a_receipt_has_counted_when_it_returns(client, topic):
    consumer = client.consumer(topic, receipts=True)
    client.publish(topic, *letters("abcd"))
    _, b, c, _ = consumer.take(4)
    consumer.ack(b)
    assert topic.backlog() == 3
    consumer.ack_cumulative(c)
    assert topic.backlog() == 1


@pytest.mark.parametrize("kind", ["Exclusive", "Shared"])
def test_part_of_a_batch_is_acknowledged_by_index(client, topic, kind):
    options = {"type": kind, "index_acks": True}
    consumer = client.consumer(topic, **options)
    client.publish(topic, *letters("abcde"), batch=5)
    a, _, c, d, _ = consumer.take(5)
    consumer.ack(a, d, c)
    consumer.close()

    consumer = client.consumer(topic, **options)
    rest = consumer.take(2)
    assert text_of(rest) == "be"
    consumer.ack(*rest)
    topic.wait_for_backlog(0)


def test_an_index_may_lie_beyond_the_first_word_of_the_set(client, topic):
    consumer = client.consumer(topic, index_acks=True)
    client.publish(topic, *letters("x" * 63 + "ab" + "x" * 64 + "c"), batch=130)
    consumer.ack(*[it for it in consumer.take(130) if it.payload == b"x"])
    assert resumed(client, consumer, topic, 3, index_acks=True) == "abc."


def test_a_cumulative_ack_may_end_within_a_batch(client, topic):
    consumer = client.consumer(topic, index_acks=True)
    client.publish(topic, *letters("abcdef"), batch=3)
    consumer.ack_cumulative(consumer.take(6)[3])
    assert resumed(client, consumer, topic, 2, index_acks=True) == "ef."


def test_a_websocket_is_sent_only_the_rest_of_a_batch_and_leaves_the_rest_of_that(java, topic):
    consumer = java.consumer(topic, index_acks=True, receipts=True)
    java.publish(topic, *letters("abc"), batch=3)
    consumer.ack(consumer.take(3)[1])
    consumer.close()
    socket = topic.consumer()
    assert socket.payloads(1, acknowledge=True) + socket.payloads(1) == letters("ac")
    socket.close()
    topic.wait_for_consumers(0)
    assert java.consumer(topic, index_acks=True).text(1) == "c"


@only("go", "java")
def test_acks_with_receipts_outlast_sigkill_even_within_a_batch(connect, start_broker, language):
    broker = start_broker()
    topic, client = broker.topic("orders"), connect(language, broker.pulsar_url)
    consumer = client.consumer(topic, index_acks=True, receipts=True)
    client.publish(topic, *letters("abcdef"), batch=3)
    a, b, c, _, e, _ = consumer.take(6)
    consumer.ack(a, b, c, e)
    broker.process.kill()
    broker.process.wait()
    assert connect(language, start_broker().pulsar_url).consumer(topic, index_acks=True).text(2) == "df"


@pytest.mark.parametrize("kind", ["Shared", "Key_Shared"])
def test_a_negative_ack_brings_back_one_message_with_a_higher_count(client, topic, kind):
    consumer = client.consumer(topic, type=kind)
    client.publish(topic, *letters("ab"))
    message = consumer.take(2)[1]
    for count in [1, 2]:
        consumer.nack(message)
        message = consumer.receive()
        assert (message.payload, message.redeliveries) == (b"b", count)


@only("python", "java")
@pytest.mark.parametrize("kind", ["Exclusive", "Failover", "Shared"])
def test_a_consumer_may_ask_for_all_that_it_has_not_acknowledged(client, topic, kind):
    consumer = client.consumer(topic, type=kind)
    client.publish(topic, *letters("abc"))
    consumer.ack(consumer.take(3)[1])
    topic.wait_for_backlog(2)
    for _ in range(2):
        consumer.redeliver()
        assert consumer.text(2) == "ac"


def test_a_client_moves_a_message_that_keeps_failing_to_its_dead_letter_topic(broker, client, topic, name):
    dead = broker.topic(f"{name}-dead")
    dead.subscribe()
    consumer = client.consumer(topic, type="Shared", dead_letters=dead.name)
    client.publish(topic, b"poison")

    def is_moved():
        if message := consumer.poll(10):
            consumer.nack(message)
        return topic.backlog() == 0

    wait_until(is_moved)
    letter = client.consumer(dead).receive()
    assert (letter.payload, letter.properties["REAL_TOPIC"]) == (b"poison", topic.name)


def test_a_producer_may_create_a_first_subscription(broker, java, topic, name):
    """Java's producer of dead letters does."""
    dead = broker.topic(f"{name}-dead")
    consumer = java.consumer(topic, type="Shared", dead_letters=dead.name)
    java.publish(topic, b"poison")
    for _ in range(2):
        consumer.nack(consumer.receive())
    topic.wait_for_backlog(0)
    assert dead.backlog("first") == 1
