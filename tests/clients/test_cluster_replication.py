"""Whole clusters, each with its own Postgres database, that replicate through faults."""

import random
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import pytest
from websocket import WebSocketException

from cluster import eventually
from messages import numbered
from regions import ClusterRegion, acknowledge, receive, topic_in, wait_for_backlog, wait_until_forwarded
from sockets import RefusedError, encoded

pytestmark = pytest.mark.long
BURST = 5


class Till:
    """Publishes numbered messages until it is stopped, and sends again whatever was not confirmed."""

    def __init__(self, region):
        self.region, self.confirmed = region, 0

    def payload(self, number):
        return f"{self.region.name} {number}".encode()

    def run(self, is_over, is_abandoned):
        is_settled = False
        while not is_abandoned.wait(0.05) and not (is_over.is_set() and is_settled):
            try:
                with closing(topic_in(self.region).producer(producerName="till", deduplicate="true")) as producer:
                    while (is_settled := self.send_burst(producer)) and not is_over.wait(0.05):
                        pass
            except (OSError, RefusedError, WebSocketException, AssertionError):
                is_settled = False

    def send_burst(self, producer):
        for number in range(self.confirmed, self.confirmed + BURST):
            producer.send({"payload": encoded(self.payload(number)), "sequenceId": number})
        is_stored = all(producer.receive()["result"] == "ok" for _ in range(BURST))
        self.confirmed += BURST * is_stored
        return is_stored


@pytest.fixture
def clusters(world, tmp_path):
    return lambda *names: world.join(*(ClusterRegion(tmp_path, name) for name in names))


def test_three_clusters_end_with_every_message_once_and_in_order(world, clusters):
    regions = east, west, north = clusters("east", "west", "north")
    tills, is_over, is_abandoned = [Till(region) for region in regions], Event(), Event()

    def publish_on():
        for till, before in [(till, till.confirmed) for till in tills]:
            eventually(lambda till=till, before=before: till.confirmed >= before + 3 * BURST)

    def restart(region, *roles):
        region.kill(*roles)
        region.start()

    def lose_answers(source, target):
        link = world.links[source.name, target.name]
        link.drops_answers = True
        publish_on()
        restart(target, target.owner_of(topic_in(target)))
        link.drops_answers = False
        link.cut()

    faults = [
        lambda: world.cut_off(west),
        lambda: lose_answers(east, north),
        lambda: restart(west, *west.running("gateway")),
        lambda: east.broker.write("PUT", f"/namespaces/{topic_in(east).namespace}/{topic_in(east).bundle()}/unload"),
        lambda: restart(east, east.owner_of(topic_in(east))),
        lambda: world.links[north.name, east.name].hang(),
        lambda: restart(north),
    ]
    with ThreadPoolExecutor() as threads:
        runs = [threads.submit(till.run, is_over, is_abandoned) for till in tills]
        try:
            for fault in faults:
                publish_on()
                fault()
                publish_on()
                world.mend()
            is_over.set()
            eventually(lambda: all(run.done() for run in runs))
        finally:
            is_over.set()
            is_abandoned.set()
    assert [run.result() for run in runs] == [None] * 3
    for region in regions:
        wait_until_forwarded(region, *(other for other in regions if other is not region))
    for region in regions:
        stored = topic_in(region).contents()
        assert len(stored) == sum(till.confirmed for till in tills)
        for till in tills:
            own = [payload for payload in stored if payload.startswith(till.region.name.encode())]
            assert own == list(map(till.payload, range(till.confirmed)))


def test_a_consumer_that_acknowledged_out_of_order_moves_when_its_cluster_is_killed(clusters):
    east, west = clusters("east", "west")
    consumer = topic_in(east).consumer(subscriptionType="Shared", replicateSubscriptionState="true")
    for start in range(0, 600, 100):
        topic_in(west if start % 200 else east).publish(*numbered(100, start))
    ids = receive(consumer, 600)
    wait_until_forwarded(east, west)

    # The first message is never acknowledged, so the contiguous position never moves.
    order = random.Random(1).sample(list(ids)[1:], 500)
    earlier, last = order[:450], order[450:]
    acknowledge(consumer, [ids[payload] for payload in earlier])
    # `geminga perf replication` measures how long this takes.
    wait_for_backlog(west, 150)
    acknowledge(consumer, [ids[payload] for payload in last])
    east.kill()

    moved, again = topic_in(west).consumer(subscriptionType="Shared"), []
    topic_in(west).publish(b"end")
    while (payload := b64decode(moved.receive()["payload"])) != b"end":
        again.append(payload)
    assert sorted(payload for payload in again if payload not in last) == sorted(set(ids) - set(order))
