"""Greetings, and readers that go on from a bookmark."""

import pytest

from program import token_for
from sockets import RefusedError

pytestmark = pytest.mark.geminga_only


def test_a_greeting_tells_a_producer_what_was_stored_under_its_name(topic):
    producer = topic.producer(greeting="true", producerName="till", deduplicate="true")
    assert producer.receive() == {"type": "open", "maxMessageSize": 5 << 20}
    producer.send({"payload": "", "sequenceId": 41})
    assert producer.receive()["result"] == "ok"
    refused = topic.producer(greeting="true", producerName="till").receive()
    assert (refused["type"], refused["status"]) == ("refused", 409)
    producer.close()
    assert topic.producer(greeting="true", producerName="till", deduplicate="true").receive()["lastSequenceId"] == 41


def test_a_socket_without_the_right_is_told_so_and_gets_nothing(guarded_broker, key, name):
    topic = guarded_broker.topic(name)
    topic.publish(b"secret")
    for token, status in [("forged", 401), (token_for(key, "nobody"), 403)]:
        socket = guarded_broker.socket(
            f"/reader{topic.path}?greeting=true&messageId=earliest", {"Authorization": f"Bearer {token}"}
        )
        assert socket.receive()["status"] == status
        assert socket.next_frame()[0] == 8


def test_a_reader_goes_on_from_a_bookmark_in_every_partition(partitioned, topic):
    def publish(numbers):
        producer = partitioned.producer(messageRoutingMode="RoundRobinPartition", payloadEncoding="text")
        for number in numbers:
            producer.send({"payload": str(number), "partition": number % 3})
            assert producer.receive()["result"] == "ok"

    def read(count, **query):
        reader = partitioned.reader(greeting="true", bookmarks="true", pullMode="true", payloadEncoding="text", **query)
        greeting = reader.receive()
        reader.send({"type": "permit", "permitMessages": count})
        messages = [reader.receive() for _ in range(count)]
        reader.send({"type": "isEndOfTopic"})
        assert "endOfTopic" in reader.receive()
        return [greeting, *messages][-1]["bookmark"], [int(it["payload"]) for it in messages]

    publish([99])
    start, _ = read(0)
    publish(range(9))
    middle, first = read(4, bookmark=start)
    assert sorted(first + read(5, bookmark=middle)[1]) == list(range(9))
    with pytest.raises(RefusedError, match="400 the bookmark is not one"):
        topic.reader(bookmark=middle)
