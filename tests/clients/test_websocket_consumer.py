"""What a consumer written for Pulsar is sent, and the commands that it sends."""

from base64 import b64decode

import pytest
from websocket import ABNF

from program import wait_until
from sockets import encoded

LETTERS = [b"a", b"b", b"c", b"d", b"e"]


@pytest.mark.geminga_only("Pulsar has three fields fewer")
def test_a_message_has_pulsars_fields_and_leaves_out_what_is_unset(topic):
    consumer = topic.consumer()
    (message_id,) = topic.publish(b"\xfb\xff")
    message = consumer.receive()
    expected = {"messageId": message_id, "payload": "+/8=", "properties": {}, "redeliveryCount": 0}
    assert message.items() >= expected.items()
    assert message.keys() - expected.keys() == {"publishTime", "topic", "producerName", "sequenceId"}


@pytest.mark.parametrize(("query", "first"), [({}, b"new"), ({"subscriptionInitialPosition": "Earliest"}, b"old")])
def test_a_new_subscription_starts_at_the_latest_message_unless_told_otherwise(topic, query, first):
    topic.publish(b"old")
    consumer = topic.consumer(**query)
    topic.publish(b"new")
    assert consumer.payloads(1) == [first]


@pytest.mark.parametrize("fields", [{}, {"type": "acknowledge"}, {"type": "anything"}, {"type": None}], ids=str)
def test_any_missing_or_unknown_type_is_an_ack_and_is_not_answered(topic, fields):
    consumer = topic.consumer()
    topic.publish(b"a")
    consumer.send({"messageId": consumer.receive()["messageId"], **fields})
    wait_until(lambda: topic.backlog() == 0)
    assert consumer.is_quiet()


@pytest.mark.geminga_only("Pulsar does not answer an ack")
def test_an_id_without_a_batch_size_is_accepted(topic):
    consumer = topic.consumer()
    topic.publish(b"a")
    older_form = b64decode(consumer.receive()["messageId"]).removesuffix(b"\x30\x00")
    assert consumer.ask({"messageId": encoded(older_form), "context": "old"})["result"] == "ok"
    assert topic.backlog() == 0


def test_the_next_consumer_gets_only_what_was_not_acknowledged(topic):
    first = topic.consumer()
    ids = topic.publish(*LETTERS)
    first.payloads(5)
    for index in [0, 1, 3]:
        first.send({"messageId": ids[index]})
    first.close()
    second = topic.consumer()
    assert second.payloads(2) == [b"c", b"e"]
    assert second.is_quiet()


@pytest.mark.parametrize(("size", "window"), [(2, 2), (0, 1), (5000, 1000)])
def test_pushing_stops_at_the_window_and_an_ack_frees_one_place(topic, size, window):
    topic.subscribe()
    ids = topic.publish(*[b""] * (window + 2))
    consumer = topic.consumer(receiverQueueSize=size)
    consumer.payloads(window)
    assert consumer.is_quiet()
    assert consumer.ask({"messageId": ids[0]})["messageId"] == ids[window]
    assert consumer.is_quiet()


def test_a_permit_has_no_effect_in_push_mode(topic):
    consumer = topic.consumer(receiverQueueSize=1)
    topic.publish(*LETTERS)
    assert consumer.payloads(1) == [b"a"]
    consumer.send({"type": "permit", "permitMessages": 3})
    assert consumer.is_quiet()
    assert consumer.is_quiet()


def test_in_pull_mode_permits_add_up_and_acks_grant_none(topic):
    consumer = topic.consumer(pullMode="true")
    topic.publish(*LETTERS)
    assert consumer.is_quiet()
    consumer.send({"type": "permit", "permitMessages": 1})
    consumer.send({"type": "permit", "permitMessages": 2})
    assert consumer.payloads(3, acknowledge=True) == [b"a", b"b", b"c"]
    wait_until(lambda: topic.backlog() == 2)
    assert consumer.is_quiet()


def test_in_pull_mode_a_permit_waits_for_its_message(topic):
    consumer = topic.consumer(pullMode="true")
    consumer.send({"type": "permit", "permitMessages": 1})
    assert consumer.is_quiet()
    topic.publish(b"late")
    assert consumer.payloads(1) == [b"late"]


@pytest.mark.geminga_only("Pulsar does not answer an ack")
def test_in_pull_mode_another_connection_may_acknowledge(topic):
    puller, acker = (topic.consumer(pullMode="true", subscriptionType="Shared") for _ in range(2))
    topic.publish(b"a")
    message = puller.ask({"type": "permit", "permitMessages": 1})
    assert acker.ask({"messageId": message["messageId"], "context": "other"})["result"] == "ok"
    assert topic.backlog() == 0


def test_a_negative_ack_brings_the_message_back_with_a_higher_count(topic):
    consumer = topic.consumer(subscriptionType="Shared", negativeAckRedeliveryDelay=10, receiverQueueSize=1)
    (message_id,) = topic.publish(b"a")
    nack = {"type": "negativeAcknowledge", "messageId": message_id}
    deliveries = [consumer.receive(), consumer.ask(nack), consumer.ask(nack)]
    assert [(it["messageId"], it["redeliveryCount"]) for it in deliveries] == [(message_id, n) for n in range(3)]


@pytest.mark.geminga_only("in Pulsar, a timeout frees no place in the window")
def test_a_message_that_times_out_comes_back_even_to_a_full_window(topic):
    consumer = topic.consumer(subscriptionType="Shared", ackTimeoutMillis=1000, receiverQueueSize=1)
    (message_id,) = topic.publish(b"a")
    deliveries = [consumer.receive(), consumer.receive()]
    assert [(it["messageId"], it["redeliveryCount"]) for it in deliveries] == [(message_id, 0), (message_id, 1)]


def test_being_caught_up_is_not_the_end_of_the_topic(topic):
    assert topic.consumer().ask({"type": "isEndOfTopic"})["endOfTopic"] is False


def test_unsubscribing_deletes_the_subscription_and_leaves_the_socket_open(broker, topic):
    consumer = topic.consumer()
    consumer.send({"type": "unsubscribe"})
    wait_until(lambda: broker.read(f"{topic.path}/subscriptions") == [])
    consumer.wire.ping()
    assert consumer.wire.recv_frame().opcode == ABNF.OPCODE_PONG


def test_a_non_durable_subscription_goes_with_its_consumer(broker, topic):
    consumer = topic.consumer(subscriptionMode="NonDurable")
    assert topic.stats()["subscriptions"]["work"]["isDurable"] is False
    consumer.close()
    wait_until(lambda: broker.read(f"{topic.path}/subscriptions") == [])
