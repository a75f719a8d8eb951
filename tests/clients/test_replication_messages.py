"""What is replicated, what is not, and what happens while a cluster is away."""

import json
import time

import pulsar
import pytest

from broker import dispatch_rate
from certificates import Authority
from cluster import eventually
from libraries import refused
from messages import Message, numbered
from program import token_for
from regions import NAMESPACE, stats_in, topic_in, wait_for, wait_until_forwarded
from sockets import RefusedError

pytestmark = pytest.mark.long
POLICIES = f"/namespaces/{NAMESPACE}"


def test_a_message_keeps_what_its_producer_gave_it_and_never_goes_back_or_round(regions):
    east, west, north = regions("east", "west", "north")
    due = time.time_ns() // 1_000_000 + 3_600_000
    producer = topic_in(east).producer(producerName="till")
    producer.publish(b"later", deliverAt=due)
    producer.publish(b"now", key="k", properties={"é": "<b>"}, eventTime="2026-01-31T09:30:00Z", sequenceId=9)
    wait_until_forwarded(east, west, north)
    own, copy = (topic_in(it).consumer(subscriptionInitialPosition="Earliest").receive() for it in (east, west))
    assert copy == own | {"messageId": copy["messageId"], "replicatedFrom": "east"}
    assert topic_in(west).stats()["subscriptions"]["work"]["msgDelayed"] == 1

    # Anything that went back or round would arrive ahead of these.
    for region, others in [(west, (east, north)), (north, (east, west))]:
        topic_in(region).publish(region.name.encode())
        wait_until_forwarded(region, *others)
    assert [topic_in(it).entries() for it in (east, west, north)] == [4] * 3
    counts = stats_in(west)["replication"]["east"]
    assert (counts["msgInCounter"], counts["msgOutCounter"], counts["connected"]) == (2, 1, True)
    assert topic_in(west).subscriptions() == ["work"]


def test_producers_with_the_same_name_and_sequence_ids_lose_nothing_to_deduplication(regions):
    east, west = regions("east", "west")
    east.broker.write("POST", f"{POLICIES}/deduplication", True)
    wait_for(west, f"{POLICIES}/deduplication", True)
    for region, name, sequence_id in [(east, "a", 100), (east, "b", 1), (west, "a", 5), (east, "a", 101)]:
        producer = topic_in(region).producer(producerName=name)
        producer.publish(f"{region.name} {name} {sequence_id}".encode(), sequenceId=sequence_id)
        producer.close()
        wait_until_forwarded(region, west if region is east else east)
    expected = [b"east a 100", b"east b 1", b"west a 5", b"east a 101"]
    assert topic_in(east).contents() == topic_in(west).contents() == expected


def test_nothing_overtakes_a_send_that_failed_and_every_failure_is_tried_again(regions):
    east, west = regions("east", "west")
    topic_in(east).publish(b"first")
    wait_until_forwarded(east, west)
    for start in range(0, 600, 200):
        assert topic_in(west).call("PUT", "pause", {"writes": True}).status == 204
        topic_in(east).publish(*numbered(100, start))
        eventually(lambda: "paused" in stats_in(east)["replication"]["west"].get("error", ""))
        assert topic_in(west).call("DELETE", "pause").status == 204
        topic_in(east).publish(*numbered(100, start + 100))
        wait_until_forwarded(east, west)
    assert topic_in(west).contents() == [b"first", *numbered(600)]


@pytest.mark.parametrize("ending", ["unload", "kill"])
def test_what_was_stored_but_not_confirmed_is_left_out_after_the_target_reloads(world, regions, ending):
    east, west = regions("east", "west")
    topic_in(east).publish(b"first")
    wait_until_forwarded(east, west)
    link = world.links["east", "west"]
    link.drops_answers = True
    topic_in(east).publish(*numbered(50))
    eventually(lambda: topic_in(west).entries() == 51)
    assert stats_in(east)["replication"]["west"]["replicationBacklog"] == 50
    link.cut()
    if ending == "kill":
        west.kill()
        west.start()
    else:
        west.broker.write("PUT", f"{topic_in(west).path}/unload")
    link.drops_answers = False
    link.mend()
    topic_in(east).publish(b"last")
    wait_until_forwarded(east, west)
    assert topic_in(west).contents() == [b"first", *numbered(50), b"last"]


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_it_resumes_after_a_restart_on_a_topic_that_no_client_touches(world, regions, ending):
    east, west = regions("east", "west")
    world.cut_off(west)
    topic_in(east).publish(*numbered(5))
    east.kill() if ending == "kill" else east.broker.stop()
    world.mend()
    east.start()
    eventually(lambda: stats_in(west).get("msgInCounter") == 5)
    assert topic_in(west).contents() == numbered(5)


def test_a_cluster_that_is_away_delays_nobody_and_its_backlog_is_held_to_the_quota(world, regions):
    east, west, north = regions("east", "west", "north")
    world.links["east", "west"].hang()
    topic_in(east).publish(*numbered(20))
    wait_until_forwarded(east, north)
    eventually(lambda: stats_in(east)["replication"]["west"]["replicationDelayInSeconds"] >= 1)
    assert stats_in(east)["replication"]["west"]["replicationBacklog"] == 20
    metric = b'geminga_replication_backlog_entries{remote_cluster="west"} 20'
    eventually(lambda: metric in east.broker.request("GET", "/metrics").body)

    east.broker.write("POST", f"{POLICIES}/backlogQuota", {"limitSize": 100, "policy": "producer_exception"})
    with pytest.raises(RefusedError, match="over its quota"):
        topic_in(east).producer()
    world.mend()
    wait_until_forwarded(east, west)
    assert topic_in(west).contents() == numbered(20)
    topic_in(east).publish(b"again")


def test_a_rate_holds_replication_back_until_it_is_lifted(regions):
    east, west = regions("east", "west")
    east.broker.write("POST", f"{POLICIES}/replicatorDispatchRate", dispatch_rate(messages=3, period=3600))
    topic_in(east).publish(*numbered(10))
    eventually(lambda: stats_in(east)["replication"]["west"]["replicationBacklog"] == 7)
    topic_in(west).publish(b"back")
    wait_until_forwarded(west, east)
    assert topic_in(west).contents() == [*numbered(3), b"back"]
    east.broker.write("DELETE", f"{POLICIES}/replicatorDispatchRate")
    wait_until_forwarded(east, west)
    assert topic_in(west).entries() == 11


def test_each_protocol_can_choose_a_message_s_clusters(regions):
    east, west, north = regions("east", "west", "north")
    topic, client = topic_in(east), pulsar.Client(east.broker.pulsar_url)
    socket, producer = topic.producer(), client.create_producer(topic.name)
    for text, fields in [("west", {"replicationClusters": ["west"]}), ("none", {"disableReplication": True})]:
        socket.publish(text.encode(), **fields)
        assert (
            east.broker.request("POST", f"/topics{topic.path}", {"messages": [{"payload": text} | fields]}).status
            == 200
        )
        query = dict.fromkeys(fields, "west" if text == "west" else "true")
        assert topic.call("POST", "messages", text.encode(), **query).status == 200
    producer.send(b"west", replication_clusters=["west"])
    producer.send(b"none", disable_replication=True)
    producer.send(b"all")
    client.close()
    wait_until_forwarded(east, west, north)
    assert (topic_in(west).contents(), topic_in(north).contents()) == ([b"west"] * 4 + [b"all"], [b"all"])


def test_schemas_batches_and_chunks_carry_over_though_versions_differ(regions, connect):
    east, west = regions("east", "west")
    west.broker.write("PUT", f"{POLICIES}/schemaCompatibilityStrategy", "ALWAYS_COMPATIBLE")
    here, there = (connect("java", it.broker.pulsar_url) for it in (east, west))
    there.publish(topic_in(west), Message(value=1.5), schema={"type": "DOUBLE"})
    wait_until_forwarded(west, east)
    wait_for(east, f"{POLICIES}/schemaCompatibilityStrategy", "ALWAYS_COMPATIBLE")
    east.broker.admin("DELETE", f"{topic_in(east).schema_path}/schema")
    here.publish(topic_in(east), Message(value="é"), Message(value="b"), schema={"type": "STRING"}, batch=2)
    large = bytes(range(256)) * 30_000
    here.publish(topic_in(east, "large"), large, chunk=1 << 20)
    for local in ["orders", "large"]:
        wait_until_forwarded(east, west, local=local)
    consumer = there.consumer(topic_in(west), schema={"type": "AUTO_CONSUME"})
    assert [message.value for message in consumer.take(3)] == [1.5, "é", "b"]
    assert there.consumer(topic_in(west, "large")).payloads(1) == [large]
    with refused("kept for replication"):
        there.consumer(topic_in(west), "pulsar.repl.east")


def test_partitions_appear_before_any_message_and_grow(regions):
    east, west = regions("east", "west")
    path = f"{topic_in(east).path}/partitions"
    for region, method, count in [(east, "PUT", 2), (west, "POST", 4)]:
        region.broker.write(method, path, count)
        for each in (east, west):
            eventually(lambda it=each, n=count: it.broker.admin("GET", path).body.startswith(b'{"partitions":%d' % n))
    topic_in(east).producer().publish(b"a", partition=3)
    wait_until_forwarded(east, west, local="orders-partition-3")
    assert topic_in(west).partition(3).contents() == [b"a"]


def test_a_topic_s_own_list_wins_and_leaving_a_list_deletes_nothing(regions):
    east, west, north = regions("east", "west", "north")
    topic_in(east).publish(b"all")
    wait_until_forwarded(east, west, north)
    east.broker.write("POST", f"{topic_in(east).path}/replication", ["east", "north"])
    wait_for(west, f"{topic_in(west).path}/replication", ["east", "north"])
    topic_in(east).publish(b"not west")
    topic_in(west).publish(b"only west")
    wait_until_forwarded(east, north)
    assert (list(stats_in(east)["replication"]), stats_in(west)["replication"]) == (["north"], {})
    assert topic_in(west).contents() == [b"all", b"only west"]

    east.broker.write("DELETE", f"{topic_in(east).path}/replication")
    wait_until_forwarded(east, west)
    wait_until_forwarded(west, east, north)
    assert [sorted(topic_in(it).contents()) for it in (east, west, north)] == [[b"all", b"not west", b"only west"]] * 3


def test_only_a_superuser_s_token_over_trusted_tls_gets_in_and_it_is_never_shown(regions, key, tmp_path):
    authority, token = Authority(tmp_path / "authority"), token_for(key, "admin", "--expires-in", "1h")
    files = authority.issue("gateway")
    tls = ["--https", "127.0.0.1:0", "--tls-cert", files["certificate"], "--tls-key", files["key"]]
    east, west = regions("east", "west", flags=["--token-secret-key", key, *tls], token=token)
    trusted = {"serviceUrlTls": west.broker.listener("https"), "trustedCertificates": authority.file.read_text()}
    published = []

    def fails_for(cause):
        # The first may still go out over the connection that was open.
        published.append(topic_in(east).publish(b"a"))
        return cause in stats_in(east)["replication"]["west"].get("error", "")

    for data, cause in [
        (trusted, "a token is needed"),
        (trusted | {"authenticationParameters": token_for(key, "nobody")}, "needs a superuser"),
        (trusted | {"trustedCertificates": Authority(tmp_path / "other").file.read_text()}, "certificate"),
        ({"serviceUrl": east.broker.url, "authenticationParameters": token}, 'this is the cluster "east"'),
        (trusted | {"authenticationParameters": token}, ""),
    ]:
        assert east.broker.admin("POST", "/clusters/west", data).status == 200
        eventually(lambda it=cause: fails_for(it))
    wait_until_forwarded(east, west)
    assert topic_in(west).contents() == [b"a"] * len(published)
    seen = [east.broker.read("/clusters/west"), east.broker.show("/audit"), east.broker.log(), west.broker.log()]
    assert token not in json.dumps(seen)


def test_what_would_forge_or_misdirect_replication_is_refused(regions):
    east, _ = regions("east", "west")
    with pytest.raises(RefusedError, match="kept for replication"):
        topic_in(east).producer(producerName="geminga.replicator:west:1")
    topic_in(east).publish(b"a")
    for method, path, body, cause in [
        ("POST", f"{topic_in(east).path}/subscription/pulsar.repl.west/skip_all", None, "kept for replication"),
        ("POST", "/namespaces/public/default/replication", ["east", "west"], "leave out"),
        ("POST", f"{POLICIES}/replication", [], "at least one"),
        ("POST", "/tenants/shop", {"allowedClusters": ["east"]}, "is replicated to west"),
        ("PUT", "/clusters/south", {"serviceUrl": "pulsar://south"}, "URL"),
        ("PUT", "/clusters/south", {"serviceUrl": "https://south", "trustedCertificates": "x"}, "PEM"),
        ("DELETE", "/clusters/west", None, "in use"),
    ]:
        assert cause in east.broker.admin(method, path, body).reason(), path
