"""The chart's commands, variables, volumes and probes, as local processes on real Postgres, Redis and S3 servers."""

import json
import os
import re
import secrets
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests

from broker import Broker
from certificates import Authority
from chart import EVERYTHING, Pods, notes, of_kind, render, selects
from cluster import eventually
from components import SHOUT, deploy_function
from program import PATIENCE, output_of
from relay import Link
from servers import Database, new_bucket

GATEWAY = "geminga-gateway-0"
# Seconds. Twice a lease, so that whatever depends on one has seen it lapse.
OUTAGE = 2.4


class Servers(ExitStack):
    """Postgres, Redis and S3, each behind a link of its own."""

    def __init__(self):
        super().__init__()
        self.links = []
        self.postgres = self.link(Database.create().url)
        self.redis, self.s3 = self.link(os.environ["TEST_REDIS_URL"]), self.link(os.environ["TEST_S3_URL"])

    def link(self, url):
        address = urlsplit(url).netloc.rpartition("@")[2]
        self.links.append(self.enter_context(Link(address)))
        return url.replace(address, self.links[-1].address)


@pytest.fixture(scope="module")
def servers():
    with Servers() as servers:
        yield servers


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def pods(tmp_path_factory, servers, authority):
    tls = {name: Path(path).read_text() for name, path in authority.issue("gateway").items()}
    keys = {"cluster-secret": secrets.token_hex(32), "token-key": secrets.token_hex(32)}
    stored = {
        "geminga": keys | {"metadata": servers.postgres, "redis": servers.redis},
        "s3": {"AWS_ACCESS_KEY_ID": "geminga", "AWS_SECRET_ACCESS_KEY": os.environ["TEST_S3_SECRET"]},
        "tls": {"tls.crt": tls["certificate"], "tls.key": tls["key"]},
    }
    tier = EVERYTHING["tier"] | {"url": f"s3://{new_bucket()}/ledgers", "endpoint": servers.s3}
    resources = render(EVERYTHING | {"clusterName": f"test-{secrets.token_hex(4)}", "tier": tier})
    with Pods(tmp_path_factory.mktemp("pods"), resources, stored) as pods:
        for name in pods.pods:
            pods.start(name)
        eventually(lambda: not pods.failing_probes())
        yield pods


@pytest.fixture(scope="module")
def token(pods):
    printed = pods.execute(GATEWAY, shlex.split(re.search(r" exec \S+ -- (.*)", notes())[1]))
    assert (printed.returncode, printed.stderr) == (0, "")
    return printed.stdout.strip()


@pytest.fixture
def broker(pods, token):
    broker = Broker(None, f"http://{pods.address(GATEWAY, 'http')}")
    broker.token = token
    with broker.sockets:
        yield broker


def nodes_by_rack(broker):
    return {it["rack"]: it for it in broker.show("/storage")["nodes"]}


def seal(topic):
    topic.broker.write("PUT", f"{topic.path}/unload")


def test_the_pods_make_a_cluster_with_zones_as_racks(pods, broker, topic):
    assert {rack: it["trouble"] for rack, it in nodes_by_rack(broker).items()} == {f"zone-{n}": None for n in range(3)}
    assert sorted(broker.read("/brokers")) == sorted(pods.address(it, "internal") for it in pods.of_role("topic-owner"))
    assert broker.read("/brokers/leaderBroker")["brokerId"]
    topic.publish(b"a")
    assert topic.contents() == [b"a"]
    # A load comes only through Redis.
    eventually(lambda: any(it["topics"] for owner in broker.show("/owners") for it in owner["bundles"]))
    for name in pods.of_role("storage-node"):
        assert any((pods.folder / "volumes" / f"journal-{name}" / "geminga/journal").iterdir())


def test_the_workers_reach_a_gateway(broker):
    function = deploy_function(broker, "shout", SHOUT, inputs=["quiet"], output="loud")
    assert function.trigger("hi") == "HI"
    function.order("stop")


def test_a_gateway_serves_its_certificate_and_asks_for_a_token(pods, authority):
    url = f"https://{pods.address(GATEWAY, 'https')}/admin/v2/tenants"
    assert requests.get(url, verify=authority.file, timeout=PATIENCE).status_code == 401


def test_an_offload_waits_for_s3_and_no_probe_does(pods, servers, topic, token):
    topic.subscribe()
    topic.publish(b"a")
    seal(topic)
    *_, s3 = servers.links
    s3.hang()
    try:
        output_of("admin", "topics", "offload", *topic.words, "--token", token)
        eventually(lambda: s3.connections)
        assert pods.failing_probes() == []
    finally:
        s3.mend()
    output_of("admin", "topics", "offload-status", *topic.words, "--token", token, "--wait-complete")
    assert topic.broker.read(f"{topic.path}/internalStats")["ledgers"][0]["offloaded"]


def test_the_service_monitor_reaches_every_pod_once(pods, token):
    (monitor,) = (it["spec"] for it in of_kind(pods.resources, "ServiceMonitor").values())
    services = of_kind(pods.resources, "Service").values()
    (service,) = (it["spec"] for it in services if selects(monitor["selector"]["matchLabels"], it["metadata"]))
    targets, scraped = {it["name"]: it["targetPort"] for it in service["ports"]}, []
    for endpoint in monitor["endpoints"]:
        for name, pod in pods.pods.items():
            if selects(service["selector"], pod.metadata) and (port := targets[endpoint["port"]]) in pod.ports:
                headers = {"Authorization": f"Bearer {token}"} if "authorization" in endpoint else {}
                answer = requests.get(f"http://{pods.address(name, port)}/metrics", headers=headers, timeout=PATIENCE)
                assert (answer.status_code, "\ngeminga_" in answer.text) == (200, True), name
                scraped.append(name)
    assert sorted(scraped) == sorted(pods.pods)


def test_storage_nodes_keep_their_identities_and_messages_at_new_addresses(pods, broker, topic):
    topic.subscribe()
    topic.publish(b"before")
    # So that what is read later comes from the nodes, and not from an owner's memory.
    seal(topic)
    # Where Kubernetes does not label a pod with its zone, its rack is set by hand.
    unlabelled = pods.of_role("storage-node")[0]
    pods.variables[unlabelled]["GEMINGA_RACK"] = ""
    flags = ["--rack", "by-hand", "--url", broker.url, "--token", broker.token]
    output_of("admin", "bookies", "set-bookie-rack", pods.address(unlabelled, "internal"), *flags)
    before = nodes_by_rack(broker)
    assert "by-hand" in before
    for name in pods.of_role("storage-node"):
        pods.replace(name)
    addresses = {pods.address(name, "internal") for name in pods.of_role("storage-node")}
    assert addresses.isdisjoint(it["address"] for it in before.values())

    eventually(lambda: {it["address"] for it in broker.show("/storage")["nodes"] if not it["trouble"]} == addresses)
    after = sorted((it["rack"], it["id"], it["state"]) for it in broker.show("/storage")["nodes"])
    assert after == sorted((rack, it["id"], "active") for rack, it in before.items())
    topic.publish(b"after")
    assert topic.consumer().payloads(2) == [b"before", b"after"]


@pytest.mark.parametrize("outage", [Link.hang, Link.cut], ids=["hung", "gone"])
def test_no_probe_fails_while_postgres_redis_and_s3_are_away(pods, servers, broker, topic, outage):
    producer = topic.producer()
    producer.publish()
    with ThreadPoolExecutor() as threads, ExitStack() as mending:
        for link in servers.links:
            mending.callback(link.mend)
            outage(link)
        write = threads.submit(broker.admin, "PUT", f"/namespaces/public/{topic.local}")
        end = time.monotonic() + OUTAGE

        def has_lasted():
            assert pods.failing_probes() == []
            producer.publish()
            return time.monotonic() > end

        eventually(has_lasted)
        assert not write.done() or write.result().status == 503, "the outage did not reach the gateway"
    eventually(lambda: broker.admin("GET", "/brokers/health").status == 200)


def test_a_pod_that_starts_in_an_outage_is_left_to_wait_and_says_why(pods, servers):
    names = [pods.of_role(role)[-1] for role in ["gateway", "controller", "storage-node", "topic-owner"]]
    logged = {}
    for name in names:
        assert pods.terminate(name) == 0
    with ExitStack() as mending:
        for link in servers.links:
            mending.callback(link.mend)
            link.cut()
        for name in names:
            logged[name] = len(pods.log(name).read_text())
            pods.start(name)
        eventually(lambda: all("waiting for the catalogue" in pods.log(it).read_text()[logged[it] :] for it in names))
        # Kubernetes runs no other probe until the startup probe passes.
        gateway = {(names[0], probe) for probe in ["startupProbe", "livenessProbe"]}
        assert set(pods.failing_probes()) == gateway | {(name, "readinessProbe") for name in names}
        startup = pods.pods[names[0]].container["startupProbe"]
        assert startup["periodSeconds"] * startup["failureThreshold"] >= 24 * 3600
        assert json.loads(pods.log(names[0]).read_text()[logged[names[0]] :].splitlines()[0])["level"]
    eventually(lambda: not pods.failing_probes())
