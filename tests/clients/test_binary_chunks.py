"""Messages that a client splits over several entries."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from libraries import collect, only
from messages import Message


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def test_a_message_over_the_limit_reaches_every_client_whole(clients, language, topic):
    topic.subscribe()
    payload = noise(6 << 20)
    # Go puts chunks together only if their total size is given, and Python gives it only when it compresses.
    clients[language].publish(topic, Message(payload, key="large"), b"small", chunk=4 << 20, compression="LZ4")
    assert topic.entries() == 3
    for name, client in clients.items():
        consumer = client.consumer(topic, name)
        messages = consumer.take(2)
        assert messages == [Message(payload, key="large"), Message(b"small")], name
        consumer.ack(*messages)
        topic.wait_for_backlog(0, name)


@only("go", "java")
@pytest.mark.parametrize("codec", ["NONE", "LZ4", "ZLIB", "ZSTD", "SNAPPY"])
def test_a_websocket_reads_chunks_as_one_message_and_one_ack_covers_them(client, topic, codec):
    consumer, payload = topic.consumer(), noise(5000).hex().encode()
    client.publish(topic, payload, b"small", chunk=1000, compression=codec)
    assert topic.entries() > 5
    assert consumer.payloads(2, acknowledge=True) == [payload, b"small"]
    topic.wait_for_backlog(0)
    assert topic.reader(messageId="earliest").payloads(2) == [payload, b"small"]


@pytest.fixture
def interleave(connect, broker, topic):
    """Publishes until one producer's chunks lie among another's, and gives the payloads."""
    producers = [connect(it, broker.pulsar_url).producer(topic, chunk=300) for it in ["go", "java", "go"]]

    def publish():
        payloads = []
        with ThreadPoolExecutor() as threads:
            for _ in range(50):
                entries_before = topic.entries()
                fresh = [noise(30_000, len(payloads) + index) for index in range(len(producers))]
                ids = list(threads.map(lambda producer, payload: producer.send(payload)[0], producers, fresh))
                payloads += fresh
                # An id names the last chunk. Had the messages followed each other, these would be far apart.
                ends = sorted(it.entry for it in ids)
                if min(ends[1] - ends[0], ends[2] - ends[1]) < (topic.entries() - entries_before) // 4:
                    return sorted(payloads)
        pytest.fail("the chunks never interleaved")

    return publish


def test_interleaved_chunks_are_put_together_for_every_client(clients, topic, interleave):
    socket = topic.consumer()
    payloads = interleave()
    for name, client in clients.items():
        assert sorted(client.consumer(topic, name).payloads(len(payloads))) == payloads, name
    assert sorted(socket.payloads(len(payloads), acknowledge=True)) == payloads
    topic.wait_for_backlog(0)


def test_on_a_shared_subscription_a_messages_chunks_go_to_one_consumer(java, topic, interleave):
    consumers = [java.consumer(topic, type="Shared") for _ in range(3)]
    payloads = interleave()
    shares = collect(consumers, len(payloads))
    assert sorted(message.payload for share in shares for message in share) == payloads
    for consumer, share in zip(consumers, shares, strict=True):
        consumer.ack(*share)
    topic.wait_for_backlog(0)


@pytest.mark.parametrize("kind", ["Exclusive", "Shared"])
def test_a_negative_ack_brings_back_every_chunk(java, topic, kind):
    consumer, payload = java.consumer(topic, type=kind), noise(5000)
    java.publish(topic, payload, chunk=1000)
    consumer.nack(consumer.receive())
    assert consumer.payloads(1) == [payload]


def test_a_websockets_negative_ack_brings_back_the_whole_message(java, topic):
    consumer, payload = topic.consumer(subscriptionType="Shared", negativeAckRedeliveryDelay=10), noise(5000)
    java.publish(topic, payload, chunk=1000)
    consumer.send({"type": "negativeAcknowledge", "messageId": consumer.receive()["messageId"]})
    assert consumer.payloads(1) == [payload]


def test_a_seek_to_a_chunked_message_goes_to_its_first_chunk(java, topic):
    payloads = [noise(5000, seed) for seed in range(3)]
    ids = java.publish(topic, *payloads, chunk=1000)
    reader = java.reader(topic, inclusive=True)
    reader.seek(ids[1])
    assert reader.payloads(2) == payloads[1:]
