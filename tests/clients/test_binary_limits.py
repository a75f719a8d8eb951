"""Counts refuse with each library's own error. Rates slow it down, and cost it neither a message nor its connection."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from broker import publish_rate
from libraries import refused
from messages import numbered
from program import PATIENCE, wait_until
from sockets import encoded

PRODUCER_BUSY = "ProducerBusy"
CONSUMER_BUSY = "ConsumerBusy"
NOT_ALLOWED = "NotAllowed"
# Seconds. Three times the interval at which the libraries and the broker check that the other is alive.
HOLD = 90


def naming(language, error, limit):
    """Python's library shows only the code."""
    return refused(error if language == "python" else f"(?s){error}.*{limit}")


def limit_rate(topic, messages=-1, size=-1):
    topic.broker.write("POST", f"{topic.path}/publishRate", publish_rate(messages, size))


def flood():
    """20 MB, which is far more than the broker buffers for a producer or a connection."""
    return [number.ljust(50_000) for number in numbered(400)]


def assert_holds(topic, payloads):
    """Compares numbers first, since a difference between megabytes is unreadable."""
    contents = topic.contents()
    assert list(map(int, contents)) == list(map(int, payloads)), topic.name
    assert list(map(len, contents)) == list(map(len, payloads)), topic.name


@pytest.fixture
def orders(broker, namespace):
    """Exists, alone in its namespace."""
    topic = broker.topic("orders", namespace)
    topic.subscribe()
    return topic


@pytest.mark.geminga_only("Pulsar's reason names no policy")
class TestCounts:
    def test_a_producer_too_many_is_refused_until_another_leaves(self, broker, client, language, orders):
        broker.write("POST", f"/namespaces/{orders.namespace}/maxProducersPerTopic", 2)
        first, second = client.producer(orders), client.producer(orders)
        with naming(language, PRODUCER_BUSY, "maxProducersPerTopic"):
            client.producer(orders)
        first.send(b"0")
        second.close()
        client.publish(orders, b"1")
        assert orders.contents() == numbered(2)

    @pytest.mark.parametrize(
        ("route", "limit", "subscription"),
        [
            ("maxConsumers", "maxConsumersPerTopic", "other"),
            ("maxConsumersPerSubscription", "maxConsumersPerSubscription", "work"),
        ],
    )
    def test_a_consumer_too_many_is_refused_until_another_leaves(
        self, broker, client, language, orders, route, limit, subscription
    ):
        broker.write("POST", f"{orders.path}/{route}", 1)
        first = client.consumer(orders, type="Shared")
        with naming(language, CONSUMER_BUSY, limit):
            client.consumer(orders, subscription, type="Shared")
        first.close()
        second = client.consumer(orders, subscription, type="Shared")
        orders.publish(b"a")
        assert second.text(1) == "a"

    def test_a_subscription_too_many_is_refused(self, broker, client, language, orders):
        broker.write("POST", f"{orders.path}/maxSubscriptionsPerTopic", 1)
        with naming(language, NOT_ALLOWED, "maxSubscriptionsPerTopic"):
            client.consumer(orders, "other")
        client.consumer(orders)
        assert orders.subscriptions() == ["work"]

    def test_a_topic_too_many_is_refused(self, broker, client, language, orders):
        broker.write("POST", f"/namespaces/{orders.namespace}/maxTopicsPerNamespace", 1)
        with naming(language, NOT_ALLOWED, "maxTopicsPerNamespace"):
            client.producer(broker.topic("other", orders.namespace))
        client.publish(orders, b"a")
        assert broker.read(f"/persistent/{orders.namespace}") == [orders.name]


@pytest.mark.geminga_only("Pulsar lets through all that it has already read")
class TestRates:
    """A rate lets one second's worth through at once, so each of these has three seconds to wait."""

    @pytest.mark.parametrize("batch", [0, 10])
    def test_a_rate_of_messages_slows_a_producer_and_loses_nothing(self, client, orders, batch):
        limit_rate(orders, messages=100)
        producer, start = client.producer(orders, batch=batch), time.monotonic()
        producer.send(*numbered(400))
        assert time.monotonic() - start > 2.5
        assert orders.stats()["msgInCounter"] == 400
        assert client.consumer(orders).payloads(400) == numbered(400)

    def test_nothing_is_lost_or_repeated_with_more_outstanding_than_the_broker_buffers(self, client, orders):
        limit_rate(orders, size=5_000_000)
        sending, start = client.producer(orders).start_sending(*flood()), time.monotonic()
        sending.result(PATIENCE)
        assert time.monotonic() - start > 2.5
        assert_holds(orders, flood())


def publish_over_socket(threads, topic, payloads):
    """Gives a future. The socket is never opened again, so the receipts prove that it stayed open."""
    socket = topic.producer(sendTimeoutMillis=0)
    socket.wire.settimeout(HOLD + PATIENCE)
    threads.submit(lambda: [socket.send({"payload": encoded(it)}) for it in payloads])
    return threads.submit(lambda: [socket.receive() for _ in payloads])


def opened_at(topic):
    (producer,) = topic.stats()["publishers"]
    return producer["connectedSince"]


def addresses(topics):
    """Of their consumers. A new connection would come from another port."""
    return [[it["address"] for it in topic.stats()["subscriptions"]["work"]["consumers"]] for topic in topics]


@pytest.mark.long
@pytest.mark.geminga_only("Pulsar stops reading the connection, and so its acks")
def test_clients_that_are_held_back_for_long_stay_connected_and_their_acks_get_through(broker, clients, namespace):
    """Each client has one producer whose sends fit in the broker's buffers, and one whose sends do not."""
    rounds, loads = 18, {"trickle": numbered(400), "flood": flood()}
    held = {(who, load): broker.topic(f"{who}-{load}", namespace) for who in [*clients, "socket"] for load in loads}
    for topic in held.values():
        topic.subscribe()
        limit_rate(topic, messages=1)
    inboxes = {language: broker.topic(f"{language}-inbox", namespace) for language in clients}
    consumers = {language: client.consumer(inboxes[language]) for language, client in clients.items()}
    for inbox in inboxes.values():
        inbox.publish(*numbered(rounds))
    connections = addresses(inboxes.values())
    producers = {
        (who, load): clients[who].producer(held[who, load], patient=True) for who, load in held if who in clients
    }
    for language, connection in zip(clients, connections, strict=True):
        assert [it["address"] for it in held[language, "flood"].stats()["publishers"]] == connection
    openings = {key: opened_at(held[key]) for key in producers}

    with ThreadPoolExecutor(2 * len(loads)) as threads:
        try:
            sendings = {(who, load): it.start_sending(*loads[load]) for (who, load), it in producers.items()}
            over_sockets = [publish_over_socket(threads, held["socket", load], loads[load]) for load in loads]
            wait_until(lambda: all(topic.entries() for topic in held.values()), pause=0.1)
            start = time.monotonic()
            for done in range(1, rounds + 1):
                time.sleep(max(0, start + HOLD * done / rounds - time.monotonic()))
                for consumer in consumers.values():
                    consumer.ack(consumer.receive())
                for inbox in inboxes.values():
                    inbox.wait_for_backlog(rounds - done)
                assert addresses(inboxes.values()) == connections
            assert [it.result() for it in [*sendings.values(), *over_sockets] if it.done()] == []
            counts = {key: topic.entries() for key, topic in held.items()}
            assert all(HOLD / 2 < count < 2 * HOLD for count in counts.values()), counts
        finally:
            for topic in held.values():
                broker.write("DELETE", f"{topic.path}/publishRate")
        for sending in over_sockets:
            assert [it for it in sending.result(PATIENCE) if it["result"] != "ok"] == []

    for sending in sendings.values():
        sending.result(PATIENCE)
    assert addresses(inboxes.values()) == connections
    # Only a producer whose sends filled the connection had to make way, and send again.
    reopened = [key for key in producers if opened_at(held[key]) != openings[key]]
    assert reopened == [(language, "flood") for language in clients]
    for (_, load), topic in held.items():
        assert_holds(topic, loads[load])
