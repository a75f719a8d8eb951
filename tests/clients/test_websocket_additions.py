"""What Geminga adds to Pulsar's WebSocket API."""

import json

import pytest

from messages import letters
from program import next_millisecond, wait_until
from sockets import encoded

pytestmark = pytest.mark.geminga_only("Pulsar has none of this")


def test_a_text_payload_is_stored_as_utf_8(topic):
    consumer, text = topic.consumer(payloadEncoding="text"), 'a "quote", \\ \n\x00 é 🌍'
    assert topic.producer(payloadEncoding="text").ask({"payload": text})["result"] == "ok"
    assert consumer.receive()["payload"] == text
    assert topic.contents() == [text.encode()]


@pytest.mark.parametrize("value", [{"a": [1, None]}, [], "text", 0, False, None], ids=json.dumps)
def test_a_json_payload_may_be_any_value(topic, value):
    consumer = topic.consumer(payloadEncoding="json")
    receipt = topic.producer(payloadEncoding="json").ask({"payload": value})
    assert receipt["result"] == "ok", receipt
    assert consumer.receive()["payload"] == value
    assert topic.contents() == [json.dumps(value).encode()]


def test_a_json_payload_keeps_its_digits_and_its_order(topic):
    consumer, text = topic.consumer(payloadEncoding="json"), '{"z":123456789012345678901234567890,"a":1.10}'
    topic.producer(payloadEncoding="json").wire.send(f'{{"payload":{text}}}')
    assert text in consumer.receive_text()


@pytest.mark.parametrize(("encoding", "payload"), [("text", b"\xff"), ("json", b'1,"key":"x"'), ("json", b"")])
def test_a_payload_that_does_not_fit_the_encoding_is_an_error_that_can_be_acknowledged(topic, encoding, payload):
    consumer = topic.consumer(payloadEncoding=encoding, receiverQueueSize=1)
    ids = topic.publish(payload, b"1")
    error = consumer.receive()
    assert (error["result"], error["messageId"]) == ("error:7", ids[0])
    assert "payloadEncoding=base64" in error["errorMsg"]
    assert "payload" not in error
    assert consumer.ask({"messageId": ids[0]})["messageId"] == ids[1]


def test_a_producer_may_send_an_array_and_one_bad_frame_fails_alone(topic):
    producer = topic.producer()
    producer.send([{"payload": encoded(b"a"), "context": 1}, {"context": 2}, {"payload": encoded(b"c"), "context": 3}])
    results = {it["context"]: it["result"] for it in (producer.receive() for _ in range(3))}
    assert results == {"1": "ok", "2": "send-error:7", "3": "ok"}
    assert topic.contents() == [b"a", b"c"]


def test_a_consumer_may_send_an_array(topic):
    consumer = topic.consumer()
    ids = topic.publish(b"a", b"b", b"c")
    consumer.payloads(3)
    consumer.send([{"messageId": it, "context": it} for it in ids])
    assert {consumer.receive()["context"] for _ in ids} == set(ids)
    assert topic.backlog() == 0


def groups(socket, count):
    """The frames in each WebSocket message, until there have been `count` frames."""
    found = []
    while sum(map(len, found)) < count:
        text = socket.receive_text()
        frames = json.loads(text)
        frames = frames if isinstance(frames, list) else [frames]
        assert len(text.encode()) < 1 << 20 or len(frames) == 1
        found.append(frames)
    return found


def test_array_framing_groups_receipts(topic):
    producer = topic.producer(framing="array")
    producer.send([{"payload": "", "context": number} for number in range(200)])
    found = groups(producer, 200)
    assert [frame["context"] for group in found for frame in group] == [str(number) for number in range(200)]
    assert len(found) < 200


def test_array_framing_groups_messages_in_order_and_under_a_mebibyte(topic):
    payloads = [b"%d" % number for number in range(100)] + [bytes(200_000)] * 8 + [bytes(1 << 20), b"last"]
    topic.publish(*payloads)
    found = groups(topic.reader(messageId="earliest", framing="array"), len(payloads))
    assert [frame["payload"] for group in found for frame in group] == [encoded(it) for it in payloads]
    assert len(found) < len(payloads)


def test_a_message_names_its_topic_producer_and_sequence_id(topic):
    consumer, producer = topic.consumer(), topic.producer(producerName="till", initialSequenceId=41)
    for fields in [{"orderingKey": "lane"}, {"sequenceId": 100}, {}]:
        producer.publish(**fields)
    messages = [consumer.receive() for _ in range(3)]
    assert {(it["topic"], it["producerName"]) for it in messages} == {(topic.name, "till")}
    assert [(it["sequenceId"], it.get("orderingKey")) for it in messages] == [(42, "lane"), (100, None), (101, None)]


def test_an_ack_with_a_context_is_answered_once_it_has_counted(topic):
    consumer = topic.consumer()
    topic.publish(b"a")
    ack = {"messageId": consumer.receive()["messageId"], "context": 7}
    assert consumer.ask(ack) == {"result": "ok", "context": "7"}
    assert topic.backlog() == 0
    assert consumer.ask(ack) == {"result": "ok", "context": "7"}


def test_every_other_command_with_a_context_is_answered(topic):
    consumer = topic.consumer(subscriptionType="Shared", pullMode="true")
    topic.publish(b"a")
    message = consumer.ask({"type": "permit", "permitMessages": 1})
    for command in [
        {"type": "negativeAcknowledge", "messageId": message["messageId"]},
        {"type": "permit", "permitMessages": 0},
        {"type": "isEndOfTopic"},
        {"type": "unsubscribe"},
    ]:
        answer = consumer.ask(command | {"context": command["type"]})
        assert (answer["result"], answer["context"]) == ("ok", command["type"])


def test_a_cumulative_ack_covers_all_before_it_and_frees_their_places(topic):
    consumer = topic.consumer(receiverQueueSize=3)
    ids = topic.publish(*[b""] * 7)
    consumer.payloads(3)
    consumer.send({"type": "cumulativeAcknowledge", "messageId": ids[2], "context": "three"})
    frames = [consumer.receive() for _ in range(4)]
    assert {"result": "ok", "context": "three"} in frames
    assert [it["messageId"] for it in frames if "payload" in it] == ids[3:6]
    assert topic.backlog() == 4


def test_binary_framing_carries_raw_payloads_both_ways(topic):
    consumer, producer = topic.consumer(framing="binary"), topic.producer(framing="binary")
    header, payload = json.dumps({"key": "é", "context": 1}).encode(), bytes(range(256))
    producer.wire.send_binary(len(header).to_bytes(4, "big") + header + payload)
    receipt = producer.receive()
    frame = consumer.wire.recv()
    end = 4 + int.from_bytes(frame[:4], "big")
    message = json.loads(frame[4:end])
    assert (message["messageId"], message["key"], frame[end:]) == (receipt["messageId"], "é", payload)
    assert "payload" not in message
    assert consumer.ask({"messageId": message["messageId"], "context": "c"})["result"] == "ok"


@pytest.mark.parametrize("frame", [b"", b"\0\0\0\x09{}", b"\xff" * 4, b"\0\0\0\x01\xff", b"\0\0\0\x02[]"])
def test_a_bad_binary_frame_is_refused_alone(topic, frame):
    producer = topic.producer(framing="binary")
    producer.wire.send_binary(frame)
    assert producer.receive()["result"].endswith("error:3")
    producer.publish(b"text still works")


@pytest.mark.parametrize("role", ["consumer", "reader"])
def test_after_a_seek_is_answered_messages_come_from_the_new_place(topic, role):
    socket = getattr(topic, role)(receiverQueueSize=100)
    ids = topic.publish(*letters("ab"))
    time = next_millisecond()
    topic.publish(b"c")
    socket.payloads(3)
    for place, expected in [
        ({"messageId": ids[1]}, "bc"),
        ({"timestamp": time}, "c"),
        ({"messageId": "earliest"}, "abc"),
        ({"messageId": "latest"}, ""),
    ]:
        assert socket.ask({"type": "seek", "context": "s"} | place) == {"result": "ok", "context": "s"}
        assert socket.payloads(len(expected)) == letters(expected)
    topic.publish(b"d")
    assert socket.payloads(1) == [b"d"]
    assert socket.ask({"type": "seek"})["result"] == "error:7"


def test_a_seek_to_an_id_moves_only_its_partition(partitioned):
    consumer = partitioned.consumer()
    ids = [partitioned.partition(index).publish(b"%d" % index)[0] for index in range(2)]
    consumer.payloads(2, acknowledge=True)
    assert consumer.ask({"type": "seek", "messageId": ids[1], "context": "s"})["result"] == "ok"
    assert consumer.payloads(1) == [b"1"]
    assert partitioned.partition(0).backlog() == 0


def test_a_reader_that_resumes_from_a_deleted_place_is_told_of_the_gap(broker, topic):
    subscription = topic.subscribe()
    gone = topic.publish(*letters("ab"))
    broker.write("POST", f"{subscription}/skip_all")
    broker.write("PUT", f"{topic.path}/unload")
    kept = topic.publish(*letters("cd"))
    wait_until(lambda: topic.entries() == 2)
    reader = topic.reader(messageId=gone[0])
    assert [(it["messageId"], it.get("gap")) for it in (reader.receive(), reader.receive())] == [
        (kept[0], True),
        (kept[1], None),
    ]
    for start in ["earliest", kept[0]]:
        assert "gap" not in topic.reader(messageId=start).receive()
