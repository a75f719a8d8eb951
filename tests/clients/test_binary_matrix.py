"""Each client publishes to all of them, with every codec."""

from dataclasses import replace

import pytest

from messages import Message
from sockets import encoded

CODECS = ["NONE", "LZ4", "ZLIB", "ZSTD", "SNAPPY"]
MESSAGES = [
    Message(b"plain"),
    Message(bytes(range(256)), key="clé 🔑", event_time=1_709_208_000_500),
    Message(b"compressible " * 8000, properties={"région": "🌍\n", "empty": ""}),
    Message(b"ordered", key="key", ordering_key="order", properties={"a": "1"}, event_time=1_001),
    Message(b"\x00", key="one byte"),
    Message(b"last"),
]


def without_ordering_keys(messages):
    """Neither of Pulsar's WebSocket frames has a field for one."""
    return [replace(message, ordering_key=None) for message in messages]


def receive_everywhere(topic, clients, expected):
    """Gives each library's ids. Every subscription acknowledges everything."""
    ids, socket = {}, topic.consumer(subscriptionInitialPosition="Earliest")
    for language, client in clients.items():
        consumer = client.consumer(topic, language)
        messages = consumer.take(len(expected))
        assert messages == expected, language
        consumer.ack(*messages)
        consumer.close()
        ids[language] = [message.id for message in messages]

    frames = [socket.receive() for _ in expected]
    assert [Message.from_socket(frame) for frame in frames] == without_ordering_keys(expected)
    for frame in frames:
        socket.send({"messageId": frame["messageId"]})
    for subscription in ["work", *clients]:
        topic.wait_for_backlog(0, subscription)
    return ids


@pytest.mark.parametrize("batch", [0, 3], ids=["single", "batched"])
@pytest.mark.parametrize("codec", CODECS)
def test_a_library_publishes_to_every_client(topic, clients, language, codec, batch):
    topic.subscribe()
    sent = clients[language].publish(topic, *MESSAGES, compression=codec, batch=batch)
    assert topic.entries() == (2 if batch else len(MESSAGES))
    assert (topic.stats()["storageSize"] < 50_000) == (codec != "NONE")
    for ids in receive_everywhere(topic, clients, MESSAGES).values():
        assert [it.position for it in ids] == [it.position for it in sent]
        assert not batch or [it.index for it in ids] == [0, 1, 2] * 2


@pytest.mark.parametrize("batching", ["false", "true"], ids=["single", "batched"])
@pytest.mark.parametrize("codec", CODECS)
def test_a_websocket_publishes_to_every_client(topic, clients, codec, batching):
    topic.subscribe()
    producer = topic.producer(compressionType=codec, batchingEnabled=batching)
    for message in MESSAGES:
        producer.send({"payload": encoded(message.payload), **message.for_socket()})
    assert [producer.receive()["result"] for _ in MESSAGES] == ["ok"] * len(MESSAGES)
    receive_everywhere(topic, clients, without_ordering_keys(MESSAGES))


@pytest.mark.parametrize("batch", [0, 2], ids=["single", "batched"])
def test_a_payload_may_be_empty(topic, clients, language, batch):
    """Go's consumer discards an empty message that is in no batch, whatever the broker."""
    sent = [Message(b"", key="empty"), Message(b"last")]
    topic.subscribe()
    clients[language].publish(topic, *sent, batch=batch)
    receive_everywhere(topic, {name: it for name, it in clients.items() if batch or name != "go"}, sent)
