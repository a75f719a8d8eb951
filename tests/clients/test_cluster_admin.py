"""The routes of brokers, bundles, bookies and persistence, against what a cluster's processes do."""

import secrets

import pytest

from broker import persistence, quorums
from cluster import NODES, Cluster, eventually
from servers import Database

FIRST = "0x00000000_0x10000000"
WHOLE = "0x00000000_0xffffffff"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), Database.create()) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def shared_gateway(cluster):
    return cluster.start()


@pytest.fixture
def broker(shared_gateway):
    with shared_gateway.sockets:
        yield shared_gateway


@pytest.fixture
def owners(cluster, broker):
    return sorted(owner.address for owner in cluster.running("topic-owner"))


@pytest.fixture
def whole(broker, name):
    """A namespace of one bundle."""
    broker.write("PUT", f"/namespaces/public/{name}", {"bundles": {"numBundles": 1}})
    return f"public/{name}"


class Flow:
    """A producer and a consumer that stay connected. Nothing is acknowledged, so a redelivery would show."""

    def __init__(self, topic):
        self.consumer, self.producer = topic.consumer(), topic.producer()
        self.check()

    def check(self):
        payload = secrets.token_bytes(16)
        self.producer.publish(payload)
        assert self.consumer.payloads(1) == [payload]


def placement(broker, namespace):
    """Each owned bundle's owner and epoch."""
    return {
        bundle["name"].removeprefix(f"{namespace}/"): (owner["address"], bundle["epoch"])
        for owner in broker.show("/owners")
        for bundle in owner["bundles"]
        if bundle["name"].startswith(f"{namespace}/")
    }


def test_the_brokers_are_the_owners_and_the_leader_is_the_controller(cluster, broker, owners):
    assert sorted(broker.read("/brokers")) == sorted(broker.read(f"/brokers/{cluster.name}")) == owners
    shown = {(it["id"], it["address"], it["isDraining"]) for it in broker.show("/owners")}
    assert shown == {(owner.banner[3], owner.address, False) for owner in cluster.running("topic-owner")}
    (controller,) = cluster.running("controller")
    assert broker.read("/brokers/leaderBroker") == {"brokerId": controller.banner[-1], "serviceUrl": broker.url}
    assert broker.admin("GET", "/brokers/health").body == b"ok"


def test_an_owner_is_listed_from_its_start_to_its_stop(cluster, broker, owners):
    third = cluster.launch("topic-owner")
    assert sorted([third.address, *owners]) == sorted(broker.read("/brokers"))
    third.stop()
    assert sorted(broker.read("/brokers")) == owners
    assert broker.refusal("GET", f"/brokers/{cluster.name}/{third.address}/ownedNamespaces") == 404


def test_a_partitioned_topic_spreads_over_the_owners_and_both_routes_agree(cluster, broker, namespace, owners):
    topic = broker.topic("orders", namespace)
    broker.write("PUT", f"{topic.path}/partitions", 8)
    topic.publish(*[b"a"] * 8)
    placed = placement(broker, namespace)
    assert sorted({placed[topic.partition(index).bundle()][0] for index in range(8)}) == owners
    for address in owners:
        owned = broker.read(f"/brokers/{cluster.name}/{address}/ownedNamespaces")
        expected = {f"{namespace}/{bundle}" for bundle, (owner, _) in placed.items() if owner == address}
        assert {name for name in owned if name.startswith(f"{namespace}/")} == expected


def test_a_busy_bundle_shows_its_load_and_its_topics(broker, whole):
    flows = [Flow(broker.topic(local, whole)) for local in "ab"]

    def is_reported():
        flows[0].check()
        (bundle,) = [it for owner in broker.show("/owners") for it in owner["bundles"] if f"{whole}/" in it["name"]]
        return bundle["topics"] == 2 and bundle["load"] > 0

    assert eventually(is_reported)


def test_an_unload_gives_a_bundle_to_the_broker_that_it_names(broker, whole, owners):
    flow = Flow(broker.topic("orders", whole))
    for _ in range(2):
        owner, epoch = placement(broker, whole)[WHOLE]
        (other,) = set(owners) - {owner}
        broker.write("PUT", f"/namespaces/{whole}/{WHOLE}/unload?destinationBroker={other}")
        new_owner, new_epoch = placement(broker, whole)[WHOLE]
        assert (new_owner, new_epoch > epoch) == (other, True)
        flow.check()


@pytest.mark.parametrize("route", ["unload", f"{WHOLE}/unload"])
def test_an_unload_that_names_no_broker_picks_the_other(broker, whole, owners, route):
    flow = Flow(broker.topic("orders", whole))
    owner, _ = placement(broker, whole)[WHOLE]
    broker.write("PUT", f"/namespaces/{whole}/{route}")
    assert sorted([owner, placement(broker, whole)[WHOLE][0]]) == owners
    flow.check()


@pytest.mark.parametrize(("unload", "owner_count"), [("false", 1), ("true", 2)])
def test_a_split_halves_a_bundle_while_messages_flow(broker, whole, unload, owner_count):
    topics = [broker.topic(f"orders-{number}", whole) for number in range(4)]
    flows = [Flow(topic) for topic in topics]
    broker.write("PUT", f"/namespaces/{whole}/{WHOLE}/split?unload={unload}")
    halves, placed = ["0x00000000_0x80000000", "0x80000000_0xffffffff"], placement(broker, whole)
    assert broker.bundles(whole) == sorted(placed) == halves
    assert len({owner for owner, _ in placed.values()}) == owner_count
    assert {topic.bundle() for topic in topics} <= set(halves)
    for flow in flows:
        flow.check()
    assert broker.refusal("PUT", f"/namespaces/{whole}/{WHOLE}/split") == 412


def test_a_split_takes_positions(broker, whole):
    broker.write("PUT", f"/namespaces/{whole}/{WHOLE}/split?splitAlgorithmName=specified_positions_divide", [32, 16])
    assert broker.bundles(whole) == ["0x00000000_0x00000010", "0x00000010_0x00000020", "0x00000020_0xffffffff"]


def test_a_split_by_topic_count_leaves_as_many_on_each_side(broker, whole):
    topics = [broker.topic(f"orders-{number}", whole) for number in range(6)]
    for topic in topics:
        broker.write("PUT", topic.path)
    broker.write("PUT", f"/namespaces/{whole}/{WHOLE}/split?splitAlgorithmName=topic_count_equally_divide")
    assert sorted(topic.bundle() for topic in topics) == sorted(broker.bundles(whole) * 3)


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("half/unload", None, 412),
        (f"{WHOLE}/unload", None, 412),
        (f"{FIRST}/unload?destinationBroker=nobody", None, 409),
        ("0x10000000_0x00000000/split", None, 412),
        (f"{FIRST}/split?unload=perhaps", None, 400),
        (f"{FIRST}/split?splitAlgorithmName=guess", None, 400),
        (f"{FIRST}/split?splitAlgorithmName=specified_positions_divide", None, 412),
        (f"{FIRST}/split?splitAlgorithmName=topic_count_equally_divide", None, 412),
        (f"{FIRST}/split", [0], 412),
        (f"{FIRST}/split", [16, 0x10000000], 412),
        (f"{FIRST}/split", ["half"], 400),
    ],
    ids=str,
)
def test_a_wrong_request_changes_no_bundle(broker, namespace, route, body, status):
    assert broker.refusal("PUT", f"/namespaces/{namespace}/{route}", body) == status
    assert len(broker.bundles(namespace)) == 16


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "/brokers/elsewhere", None),
        ("GET", "/namespaces/public/nowhere/bundles", None),
        ("PUT", "/namespaces/public/nowhere/unload", None),
        ("PUT", f"/namespaces/public/nowhere/{FIRST}/split", None),
        ("POST", "/namespaces/public/nowhere/persistence", quorums(1, 1, 1)),
        ("POST", "/persistent/public/default/nothing/persistence", quorums(1, 1, 1)),
        ("GET", "/bookies/racks-info/nobody", None),
        ("POST", "/bookies/racks-info/nobody", {"rack": "a"}),
        ("DELETE", "/bookies/racks-info/nobody", None),
    ],
    ids=str,
)
def test_what_does_not_exist_gets_404(broker, method, path, body):
    assert broker.refusal(method, path, body) == 404


def test_the_bookies_are_the_storage_nodes_in_their_racks(cluster, broker):
    racks = {cluster.address(label): f"rack-of-{label}" for label in NODES}
    assert sorted(it["bookieId"] for it in broker.read("/bookies/all")["bookies"]) == sorted(racks)
    assert broker.read("/bookies/racks-info") == {"default": {it: {"rack": rack} for it, rack in racks.items()}}
    storage = broker.show("/storage")
    assert storage["halted"] is None
    shown = {it["address"]: (it["id"], it["rack"], it["state"], it["trouble"]) for it in storage["nodes"]}
    nodes = cluster.running("storage-node")
    assert shown == {node.address: (node.banner[3], racks[node.address], "active", None) for node in nodes}
    assert all(node["freeBytes"] > 0 and node["damagedLedgers"] == [] for node in storage["nodes"])


def test_a_rack_is_set_and_cleared_and_the_flag_wins_at_the_next_start(cluster, broker):
    address = cluster.address("node-1")
    path = f"/bookies/racks-info/{address}"

    def shown():
        return next(node for node in broker.show("/storage")["nodes"] if node["address"] == address)

    broker.write("POST", f"{path}?group=default", {"rack": "/east/7", "hostname": "ignored"})
    assert (broker.read(path), shown()["rack"]) == ({"rack": "/east/7"}, "/east/7")
    assert [broker.refusal("POST", path, body) for body in [{}, {"rack": ""}]] == [400, 412]
    broker.write("POST", f"{path}?group=other", {"rack": "a"})
    assert broker.read("/bookies/racks-info")["other"] == {address: {"rack": "a"}}
    broker.write("POST", f"{path}?group=default", {"rack": "a"})
    broker.write("DELETE", path)
    assert broker.refusal("GET", path) == 404
    assert address not in broker.read("/bookies/racks-info")["default"]

    next(node for node in cluster.running("storage-node") if node.address == address).stop()
    assert shown()["trouble"]
    assert cluster.launch_node("node-1", "--rack", "rack-of-node-1").address == address
    eventually(lambda: shown()["trouble"] is None)
    assert broker.read(path) == {"rack": "rack-of-node-1"}


def test_a_topics_persistence_falls_back_on_its_namespaces_and_then_on_3_3_2(broker, namespace):
    topic = broker.topic("orders", namespace)
    broker.write("PUT", topic.path)
    own, inherited = f"{topic.path}/persistence", f"/namespaces/{namespace}/persistence"
    broker.write("POST", inherited, quorums(2, 2, 2) | {"managedLedgerMaxMarkDeleteRate": 0})
    broker.write("POST", own, quorums(3, 2, 1))
    assert broker.read(f"/namespaces/{namespace}")["persistence"] == persistence(2, 2, 2)
    for path, policy in [(own, persistence(3, 2, 1)), (inherited, persistence(2, 2, 2))]:
        assert broker.read(path) == broker.read(f"{own}?applied=true") == policy
        broker.write("DELETE", path)
        assert broker.admin("GET", path).status == 204
    assert broker.read(f"{own}?applied=true") == persistence(3, 3, 2)


@pytest.mark.parametrize("copies", [1, 2, 3])
def test_persistence_decides_how_many_disks_hold_a_message(cluster, broker, namespace, copies):
    broker.write("POST", f"/namespaces/{namespace}/persistence", quorums(copies, copies, copies))
    topic, payload = broker.topic("orders", namespace), secrets.token_bytes(64)
    topic.subscribe()
    topic.publish(payload)
    files = {label: (cluster.folder / label).glob("storage/journal-*") for label in NODES}
    assert sum(any(payload in path.read_bytes() for path in files[label]) for label in NODES) == copies


def test_stored_bytes_grow_with_what_is_published(broker, topic):
    def stored():
        return [node["storedBytes"] for node in broker.show("/storage")["nodes"]]

    topic.subscribe()
    topic.publish(secrets.token_bytes(1 << 20))
    assert eventually(lambda: min(stored()) >= 1 << 20)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (quorums(4, 3, 2), 412),
        (quorums(2, 3, 2), 400),
        (quorums(3, 2, 3), 400),
        (quorums(3, 3, 0), 400),
        ({"bookkeeperEnsemble": 3}, 400),
        (quorums(3, 3, 2) | {"managedLedgerMaxMarkDeleteRate": 0.001}, 400),
    ],
    ids=str,
)
def test_persistence_that_cannot_be_kept_is_refused(broker, namespace, body, status):
    path = f"/namespaces/{namespace}/persistence"
    assert broker.refusal("POST", path, body) == status
    assert broker.admin("GET", path).status == 204
