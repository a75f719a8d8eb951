"""Paths, query parameters, and the statuses that refuse a handshake."""

import pytest

from sockets import RefusedError


@pytest.mark.geminga_only("Pulsar words its refusal differently")
@pytest.mark.parametrize(
    ("role", "parameter", "value"),
    [
        ("producer", "messageRoutingMode", "Random"),
        ("producer", "hashingScheme", "Md5"),
        ("producer", "compressionType", "lz4"),
        ("producer", "sendTimeoutMillis", 2**31),
        ("producer", "initialSequenceId", "one"),
        ("producer", "payloadEncoding", "hex"),
        ("consumer", "subscriptionType", "shared"),
        ("consumer", "subscriptionMode", "Forever"),
        ("consumer", "subscriptionInitialPosition", "earliest"),
        ("consumer", "receiverQueueSize", "many"),
        ("consumer", "receiverQueueSize", -1),
        ("consumer", "ackTimeoutMillis", 999),
        ("consumer", "framing", "lines"),
        ("reader", "startTime", "yesterday"),
        ("reader", "inclusive", "maybe"),
        ("producer", "deduplicate", "true"),
    ],
)
def test_a_bad_parameter_is_named_with_400_and_creates_no_topic(broker, topic, role, parameter, value):
    with pytest.raises(RefusedError, match=f"^400 .*{parameter}"):
        getattr(topic, role)(**{parameter: value})
    assert broker.refusal("GET", f"{topic.path}/stats") == 404


@pytest.mark.geminga_only("Pulsar words its refusal differently")
@pytest.mark.parametrize("message_id", ["!!", "aGVsbG8=", "CJCj6QEQ-UQwAA=="])
def test_a_start_that_is_no_id_gets_400(topic, message_id):
    with pytest.raises(RefusedError, match=r"^400 .*message id"):
        topic.reader(messageId=message_id)


@pytest.mark.geminga_only("Pulsar lacks the option")
def test_a_reader_cannot_start_at_both_an_id_and_a_time(topic):
    with pytest.raises(RefusedError, match=r"^400 .*messageId or startTime"):
        topic.reader(messageId="earliest", startTime=0)


@pytest.mark.parametrize("role", ["producer", "consumer", "reader"])
@pytest.mark.parametrize("missing", ["nobody/default", "public/nowhere"])
def test_a_missing_tenant_or_namespace_gets_404(broker, role, missing):
    with pytest.raises(RefusedError, match=r"^404 .*(nobody|nowhere)"):
        getattr(broker.topic("orders", missing), role)()


def test_a_producers_name_is_busy_until_it_closes(topic):
    first = topic.producer(producerName="till")
    with pytest.raises(RefusedError, match=r"^409 .*till"):
        topic.producer(producerName="till")
    first.close()
    assert topic.producer(producerName="till").publish()


def test_a_subscription_is_exclusive_by_default(topic):
    first = topic.consumer()
    with pytest.raises(RefusedError, match=r"^409 "):
        topic.consumer()
    first.close()
    assert topic.consumer().is_quiet()


@pytest.mark.geminga_only("Pulsar gives no reason")
def test_a_plain_request_is_told_that_the_route_is_a_websocket(broker, topic):
    answer = broker.request("GET", f"/ws/v2/producer{topic.path}")
    assert answer.refusal() == 405
    assert "WebSocket" in answer.reason()


@pytest.mark.geminga_only("Pulsar words its refusal differently")
def test_a_consumers_path_without_a_subscription_is_shown_the_right_shape(broker, topic):
    with pytest.raises(RefusedError, match=r"^400 .*SUBSCRIPTION"):
        broker.socket(f"/consumer{topic.path}")


def test_names_in_the_path_are_form_decoded(broker, name):
    broker.socket(f"/consumer/persistent/public/default/{name}+a%2Bb%C3%A9/my+work%2B")
    assert broker.read(f"{broker.topic(f'{name} a+bé').path}/subscriptions") == ["my work+"]


def test_a_repeated_parameter_keeps_its_first_value_and_an_unknown_one_is_ignored(broker, topic):
    broker.socket(f"/producer{topic.path}?producerName=first&producerName=second&colour=red")
    assert [it["producerName"] for it in topic.stats()["publishers"]] == ["first"]


def test_a_ping_is_answered(topic):
    wire = topic.producer().wire
    wire.ping(b"there?")
    frame = wire.recv_frame()
    assert (frame.opcode, frame.data) == (frame.OPCODE_PONG, b"there?")
