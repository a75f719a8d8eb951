"""How a client finds a topic and its partitions, and what it is refused."""

import socket
from contextlib import suppress

import pytest

from libraries import only, refused
from messages import Message, letters, numbered
from program import complaint_of, wait_until
from relay import MESSAGE, PONG, PRODUCER, SEND, SUBSCRIBE

THROUGH_THE_RELAY = {PRODUCER, SEND, SUBSCRIBE, MESSAGE}


def echo(client, topic):
    consumer = client.consumer(topic)
    client.publish(topic, b"a")
    return consumer.text(1)


def test_a_service_url_may_be_http(connect, broker, language, topic, partitioned):
    client = connect(language, broker.url)
    assert echo(client, topic) == echo(client, partitioned) == "a"


@pytest.mark.geminga_only("Pulsar's broker sends a client to its own address")
def test_a_client_never_leaves_the_address_that_it_was_given(connect, broker, language, partitioned, relay):
    relay.target = broker.pulsar_address
    assert echo(connect(language, relay.url), partitioned) == "a"
    assert set(relay.commands) >= THROUGH_THE_RELAY


def test_a_lookup_over_http_gives_the_advertised_address(connect, start_broker, language, relay):
    broker = start_broker("--advertise-pulsar", relay.address)
    relay.target = broker.listener("pulsar").removeprefix("pulsar://")
    assert echo(connect(language, broker.url), broker.topic("orders")) == "a"
    assert set(relay.commands) >= THROUGH_THE_RELAY


def test_a_lookup_over_http_otherwise_gives_the_host_that_was_asked(start_broker):
    broker = start_broker()
    assert broker.lookup()["brokerUrl"] == broker.listener("pulsar")
    assert broker.lookup({"Host": "localhost:1"})["brokerUrl"] == broker.pulsar_url.replace("127.0.0.1", "localhost")


@pytest.mark.geminga_only("Pulsar's broker sends a client to its own address")
def test_a_client_goes_on_after_its_connection_is_cut(connect, broker, language, topic, relay):
    relay.target = broker.pulsar_address
    client = connect(language, relay.url)
    consumer, producer = client.consumer(topic), client.producer(topic)
    producer.send(*letters("ab"))
    consumer.ack(consumer.take(2)[0])
    topic.wait_for_backlog(1)
    relay.cut()
    topic.wait_for_consumers(0)
    relay.target = broker.pulsar_address
    producer.send(b"c")
    assert consumer.text(2) == "bc"


@pytest.mark.geminga_only("Pulsar's broker sends a client to its own address")
@only("go", "java")
def test_an_idle_client_has_its_pings_answered_and_keeps_its_connections(connect, broker, language, topic, relay):
    relay.target = broker.pulsar_address
    producer = connect(language, relay.url, keep_alive=1000).producer(topic)
    attachments, connections = relay.attachments(), len(relay.connections)
    wait_until(lambda: relay.commands.count(PONG) > connections)
    producer.send(b"a")
    assert (relay.attachments(), len(relay.connections)) == (attachments, connections)


def test_a_taken_default_port_gives_way_to_a_free_one(start_broker):
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # If this fails, it is taken all the same.
        with suppress(OSError):
            holder.bind(("127.0.0.1", 6650))
            holder.listen()
        broker = start_broker(variables={"GEMINGA_PULSAR": ""})
    assert not broker.listener("pulsar").endswith(":6650")
    assert "6650" in broker.log()


@pytest.mark.geminga_only("it starts the program")
def test_a_taken_port_that_was_asked_for_is_named_with_its_flag(broker, tmp_path):
    flags = ["--http", "127.0.0.1:0", "--pulsar", broker.pulsar_address, "--data-dir", tmp_path]
    complaint = complaint_of("standalone", *flags)
    assert broker.pulsar_address in complaint
    assert "--pulsar" in complaint


def test_a_client_is_told_a_topics_partitions(broker, client, topic, partitioned):
    broker.write("PUT", topic.path)
    assert client.partitions(topic.name) == [topic.name]
    assert client.partitions(partitioned.name) == [partitioned.partition(index).name for index in range(3)]


def test_asking_for_partitions_need_not_create_a_topic(broker, java, topic):
    with refused("TopicDoesNotExist|NotFound"):
        java.partitions(topic.name)
    assert broker.refusal("GET", f"{topic.path}/stats") == 404


def test_a_partitioned_topic_keeps_each_keys_order_and_names_each_partition(client, partitioned):
    consumer = client.consumer(partitioned)
    sent = [Message(payload, key=f"key-{int(payload) % 10}") for payload in numbered(30)]
    ids = client.publish(partitioned, *sent)
    received = consumer.take(30)
    assert sorted(received, key=lambda it: it.key) == sorted(sent, key=lambda it: it.key)
    assert {(it.id.partition, it.topic) for it in received} == {(n, partitioned.partition(n).name) for n in range(3)}
    assert sorted(it.id.position for it in received) == sorted(it.position for it in ids)
    consumer.ack(*received)
    for index in range(3):
        partitioned.partition(index).wait_for_backlog(0)


def test_a_missing_namespace_is_refused(broker, client):
    with refused("TopicNotFound|TopicDoesNotExist"):
        client.producer(broker.topic("orders", "public/nowhere"))


@pytest.mark.geminga_only("in Pulsar, such a name belongs to a namespace of its own")
@only("python", "go")
def test_a_name_that_holds_this_cluster_is_the_same_topic(broker, client, name):
    """Java no longer takes such a name."""
    client.remote.producer(f"persistent://public/standalone/default/{name}", {}).send([Message(b"a").for_driver()])
    assert broker.topic(name).contents() == [b"a"]


@pytest.mark.geminga_only("Pulsar has these features")
class TestWhatIsNotBuiltIsRefusedByName:
    def test_transactions(self, connect, broker):
        with refused("(?i)transaction"):
            connect("java", broker.pulsar_url, transactions=True)
