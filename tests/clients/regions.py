"""Clusters that replicate to each other, with a TCP proxy on the way from each to each other."""

from base64 import b64decode
from contextlib import ExitStack, closing
from itertools import permutations

from broker import standalone
from cluster import NODES, Cluster, eventually, status_of, stop_balancing
from relay import Link
from servers import Database, reserved_port

NAMESPACE = "shop/live"


class StandaloneRegion(ExitStack):
    def __init__(self, folder, name, *flags):
        super().__init__()
        self.name, self.address = name, f"127.0.0.1:{self.enter_context(reserved_port())}"
        self.flags = ["--cluster", name, "--http", self.address, "--data-dir", folder / name, *flags]

    def start(self):
        self.broker = self.enter_context(standalone(*self.flags))

    def kill(self):
        self.broker.process.kill()
        self.broker.process.wait()


class ClusterRegion(Cluster):
    """Has a database of its own."""

    def __init__(self, folder, name):
        (folder / name).mkdir()
        super().__init__(folder / name, Database.create())
        self.gateway_address = self.address("gateway")

    def start(self):
        """Starts whatever is not running."""
        if not self.running("storage-node"):
            for label in NODES:
                self.launch_node(label)
        for role, count in [("topic-owner", 2), ("controller", 1)]:
            for _ in range(count - len(self.running(role))):
                self.launch(role)
        if not self.running("gateway"):
            self.launch("gateway", "--http", self.gateway_address)
        assert all(role.banner for role in self.roles if role.process.poll() is None)
        self.broker = self.connect(self.running("gateway")[0])
        eventually(lambda: status_of(self.gateway_address, "/readyz") == 200)
        stop_balancing(self.broker)

    def kill(self, *roles):
        for role in roles or self.roles:
            role.process.kill()
            role.process.wait()

    def owner_of(self, topic):
        bundle = f"{topic.namespace}/{topic.bundle()}"
        (address,) = (
            it["address"] for it in self.broker.show("/owners") if bundle in [b["name"] for b in it["bundles"]]
        )
        return next(role for role in self.running("topic-owner") if role.address == address)


class World(ExitStack):
    def join(self, *regions, token=None):
        """Starts them, and registers each with each other. The first is given the tenant and the namespace."""
        self.regions, self.links = [self.enter_context(region) for region in regions], {}
        for region in regions:
            region.start()
            region.broker.token = token
        for source, target in permutations(regions, 2):
            link = self.links[source.name, target.name] = self.enter_context(Link(target.broker.address))
            data = {"serviceUrl": f"http://{link.address}", "authenticationParameters": token and f"token:{token}"}
            assert source.broker.admin("PUT", f"/clusters/{target.name}", data).status == 200
        self.names = [region.name for region in regions]
        regions[0].broker.write("PUT", "/tenants/shop", {"allowedClusters": self.names})
        regions[0].broker.write("PUT", f"/namespaces/{NAMESPACE}", {"replication_clusters": self.names})
        for region in regions:
            wait_for(region, f"/namespaces/{NAMESPACE}/replication", sorted(self.names))
        return regions

    def links_of(self, region):
        return [link for ends, link in self.links.items() if region.name in ends]

    def cut_off(self, region):
        for link in self.links_of(region):
            link.cut()

    def mend(self):
        for link in self.links.values():
            link.mend()


def topic_in(region, local="orders"):
    return region.broker.topic(local, NAMESPACE)


def shown(region, path):
    """None for what is missing or not set."""
    answer = region.broker.request("GET", path if path.startswith("/api") else f"/admin/v2{path}")
    return answer.json() if answer.status == 200 else None


def wait_for(region, path, expected):
    eventually(lambda: shown(region, path) == expected)


def stats_in(region, local="orders"):
    return shown(region, f"{topic_in(region, local).path}/stats") or {"replication": {}, "subscriptions": {}}


def wait_until_forwarded(source, *targets, local="orders"):
    for target in targets:
        eventually(
            lambda it=target: stats_in(source, local)["replication"].get(it.name, {}).get("replicationBacklog") == 0
        )


def wait_for_backlog(region, count, subscription="work"):
    eventually(lambda: stats_in(region)["subscriptions"].get(subscription, {}).get("msgBacklog") == count)


def receive(consumer, count):
    """Their ids, by their payloads."""
    messages = [consumer.receive() for _ in range(count)]
    return {b64decode(message["payload"]): message["messageId"] for message in messages}


def acknowledge(consumer, ids):
    for message_id in ids:
        consumer.send({"messageId": message_id, "context": "ack"})
    assert [consumer.receive()["result"] for _ in ids] == ["ok"] * len(ids)


def backlog_in(region, subscription="work"):
    """Its payloads, which stay unacknowledged."""
    topic = topic_in(region)
    with closing(topic.consumer(subscription, subscriptionType="Shared")) as consumer:
        return sorted(consumer.payloads(topic.backlog(subscription)))
