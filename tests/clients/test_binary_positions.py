"""Where a reader starts, seeking, and the last message's id."""

import pytest

from libraries import collect, only
from messages import letters, text_of
from program import next_millisecond, wait_until

BATCHING = pytest.mark.parametrize("batch", [0, 3], ids=["single", "batched"])


@pytest.fixture
def between(client, topic):
    """A time after "ab" was published, and before "cd"."""
    producer = client.producer(topic)
    producer.send(*letters("ab"))
    millis = next_millisecond()
    producer.send(*letters("cd"))
    return millis


def test_a_reader_knows_whether_more_is_there(client, topic):
    reader, producer = client.reader(topic), client.producer(topic)
    assert not reader.has_next()
    producer.send(*letters("ab"))
    assert reader.rest() == "ab"
    producer.send(b"c")
    assert reader.rest() == "c"


def test_a_reader_at_the_latest_message_gets_only_what_follows(client, topic):
    producer = client.producer(topic)
    producer.send(b"a")
    reader = client.reader(topic, "latest")
    assert not reader.has_next()
    producer.send(b"b")
    assert reader.text(1) == "b"


def test_an_inclusive_reader_at_the_latest_message_gets_it(client, topic):
    client.publish(topic, *letters("ab"))
    assert client.reader(topic, "latest", inclusive=True).rest() == "b"


@BATCHING
def test_a_reader_starts_after_its_id_or_at_it_if_inclusive(client, topic, batch):
    client.publish(topic, *letters("abcdef"), batch=batch)
    ids = [message.id for message in client.reader(topic).take(6)]
    assert client.reader(topic, ids[1]).rest() == "cdef"
    assert client.reader(topic, ids[1], inclusive=True).rest() == "bcdef"
    assert not client.reader(topic, ids[5]).has_next()


def test_a_reader_goes_on_from_one_ledger_to_the_next(broker, client, topic):
    topic.subscribe()
    (last,) = client.publish(topic, b"a")
    broker.write("PUT", f"{topic.path}/unload")
    assert client.reader(topic).rest() == "a"
    client.publish(topic, b"b")
    assert client.reader(topic, last).rest() == "b"


def test_an_id_from_a_library_suits_a_websocket_reader(java, topic):
    ids = java.publish(topic, *letters("abcd"), batch=3)
    assert topic.reader(messageId=ids[1].text).payloads(2) == letters("cd")


def test_a_reader_may_start_some_time_ago(java, topic):
    java.publish(topic, *letters("ab"))
    assert java.reader(topic, rollback=3600).text(2) == "ab"


def test_a_reader_leaves_no_subscription(client, topic):
    reader = client.reader(topic)
    assert len(topic.subscriptions()) == 1
    reader.close()
    wait_until(lambda: topic.subscriptions() == [])


def test_a_consumer_seeks_back_past_its_acks(client, topic):
    consumer = client.consumer(topic)
    client.publish(topic, *letters("abcd"))
    messages = consumer.take(4)
    consumer.ack(*messages)
    topic.wait_for_backlog(0)
    consumer.seek(messages[2].id)
    # The broker sends the message that was named too, and the library drops it.
    assert consumer.text(1) == "d"


@only("python", "java")
def test_a_consumer_seeks_to_either_end(client, topic):
    consumer = client.consumer(topic)
    client.publish(topic, *letters("abcd"))
    consumer.ack(*consumer.take(4))
    topic.wait_for_backlog(0)
    consumer.seek("earliest")
    assert consumer.text(1) == "a"
    consumer.seek("latest")
    topic.publish(b"e")
    assert consumer.text(1) == "e"


def test_a_consumer_seeks_to_a_time(client, topic, between):
    consumer = client.consumer(topic)
    assert consumer.text(4) == "abcd"
    consumer.seek(between)
    assert consumer.text(2) == "cd"
    consumer.seek(1)
    assert consumer.text(4) == "abcd"


def test_a_seek_moves_every_consumer_of_a_shared_subscription(client, topic):
    consumers = [client.consumer(topic, type="Shared") for _ in range(2)]
    client.publish(topic, *letters("abcd"))
    for consumer, share in zip(consumers, collect(consumers, 4), strict=True):
        consumer.ack(*share)
    topic.wait_for_backlog(0)
    consumers[0].seek(1)
    assert set("".join(map(text_of, collect(consumers, 4)))) == set("abcd")


def test_a_seek_by_time_moves_every_partition(client, partitioned):
    consumer = client.consumer(partitioned)
    for index in range(3):
        partitioned.partition(index).publish(b"a")
    millis = next_millisecond()
    for index in range(3):
        partitioned.partition(index).publish(b"b")
    consumer.take(6)
    consumer.seek(millis)
    assert consumer.text(3) == "bbb"


@BATCHING
def test_an_inclusive_reader_seeks_to_an_id(client, topic, batch):
    client.publish(topic, *letters("abcdef"), batch=batch)
    reader = client.reader(topic, inclusive=True)
    ids = [message.id for message in reader.take(6)]
    reader.seek(ids[4])
    assert reader.text(2) == "ef"
    reader.seek(ids[0])
    assert reader.text(6) == "abcdef"


def test_a_reader_seeks_to_a_time_and_knows_whether_more_is_there(client, topic, between):
    reader = client.reader(topic)
    assert reader.text(4) == "abcd"
    reader.seek(between)
    assert reader.has_next()
    assert reader.text(2) == "cd"
    reader.seek(next_millisecond())
    topic.publish(b"e")
    assert reader.text(1) == "e"


@only("python", "java")
def test_a_reader_that_seeks_past_the_end_has_nothing(client, topic, between):
    reader = client.reader(topic)
    reader.seek(between + 3_600_000)
    assert not reader.has_next()


def test_the_last_id_names_the_last_message_even_in_a_batch(client, topic):
    consumer = client.consumer(topic)
    assert consumer.last_id().entry == -1
    (single,) = client.publish(topic, b"a")
    assert consumer.last_id().position == single.position
    batched = client.publish(topic, *letters("bcd"), batch=3)[-1]
    last = consumer.last_id()
    assert (last.position, last.index) == (batched.position, 2)
