"""The client libraries against a cluster whose owners die."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

from libraries import LANGUAGES, refused
from messages import letters, numbered
from program import PATIENCE, wait_until


def kill_owner(cluster, topic):
    bundle = f"{topic.namespace}/{topic.bundle()}"
    owners = topic.broker.show("/owners")
    (address,) = [it["address"] for it in owners if bundle in [owned["name"] for owned in it["bundles"]]]
    (owner,) = [it for it in cluster.running("topic-owner") if it.address == address]
    owner.process.kill()
    owner.process.wait()


class Stream:
    """One library's producer and consumer, which keep a topic busy until they are stopped."""

    def __init__(self, client, topic, is_stopping, **options):
        self.consumer, self.producer = client.consumer(topic), client.producer(topic, **options)
        self.is_stopping, self.sent, self.received = is_stopping, [], []

    def send(self):
        while not self.is_stopping.is_set():
            self.sent += self.producer.send(*numbered(20, len(self.sent)))
            # Receiving takes a call for each message, and would otherwise fall ever further behind.
            wait_until(lambda: len(self.sent) - len(self.received) <= 20)
        self.sent += self.producer.send(b"end")

    def receive(self):
        while not self.received or self.received[-1].payload != b"end":
            self.received.append(self.consumer.receive())
            self.consumer.ack(self.received[-1])


def test_every_library_rides_through_the_sigkill_of_its_topics_owner(cluster, connect, relay):
    broker = cluster.start()
    relay.target = broker.pulsar_address
    broker.write("PUT", "/namespaces/public/shop", {"bundles": {"numBundles": 1}})
    topics = {(it, batch): broker.topic(f"{it}-{batch}", "public/shop") for it in LANGUAGES for batch in [0, 7]}
    clients, is_stopping = {it: connect(it, relay.url) for it in LANGUAGES}, Event()
    streams = {topic: Stream(clients[it], topic, is_stopping, batch=batch) for (it, batch), topic in topics.items()}
    attachments, connections = relay.attachments(), len(relay.connections)

    with ThreadPoolExecutor(2 * len(streams)) as threads:
        work = [threads.submit(task) for it in streams.values() for task in [it.send, it.receive]]

        def wait_for_progress():
            marks = {it: len(it.sent) + 40 for it in streams.values()}
            wait_until(lambda: any(it.done() for it in work) or all(len(it.received) > marks[it] for it in marks))

        try:
            wait_for_progress()
            for _ in range(2):
                assert cluster.launch("topic-owner").banner
                kill_owner(cluster, next(iter(streams)))
                wait_for_progress()
        finally:
            is_stopping.set()
        for it in work:
            it.result(PATIENCE)

    for topic, stream in streams.items():
        assert [it.payload for it in stream.received] == [*numbered(len(stream.sent) - 1), b"end"], topic.name
        assert [it.id.position for it in stream.received] == [it.position for it in stream.sent], topic.name
        assert len({it.ledger for it in stream.sent}) >= 3
        topic.wait_for_backlog(0)
    assert (relay.attachments(), len(relay.connections)) == (attachments, connections), "a client noticed"


def test_access_readers_and_parts_of_batches_outlast_an_owner(cluster, connect):
    broker = cluster.start()
    topic, java = broker.topic("orders"), connect("java", broker.pulsar_url)
    consumer = java.consumer(topic, type="Shared", index_acks=True, receipts=True)
    producer, reader = java.producer(topic, access="Exclusive", batch=3), java.reader(topic)
    producer.send(*letters("abc"))
    a, b, _ = consumer.take(3)
    consumer.ack(a)
    assert reader.text(3) == "abc"

    kill_owner(cluster, topic)
    consumer.ack(b)
    producer.send(b"d")
    assert (consumer.text(1), reader.text(1)) == ("d", "d")
    with refused("ProducerBusy"):
        java.producer(topic)
    consumer.close()
    assert java.consumer(topic, index_acks=True).text(2) == "cd"
