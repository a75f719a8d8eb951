"""Bundles, bookies and persistence on a standalone, which is one owner and one storage node."""

import pytest

from broker import persistence, quorums


@pytest.mark.geminga_only("Pulsar makes four")
def test_a_new_namespace_has_16_equal_bundles(broker, namespace):
    boundaries = [f"0x{digit:x}0000000" for digit in range(16)] + ["0xffffffff"]
    expected = {"boundaries": boundaries, "numBundles": 16}
    assert broker.read(f"/namespaces/{namespace}/bundles") == expected
    assert broker.read(f"/namespaces/{namespace}")["bundles"] == expected


@pytest.mark.geminga_only("Pulsar ignores boundaries that come without a count")
@pytest.mark.parametrize(
    ("bundles", "middle"), [({"numBundles": 2}, "0x80000000"), ({"boundaries": ["0x12345678"]}, "0x12345678")], ids=str
)
def test_a_namespace_is_created_with_the_bundles_that_it_asks_for(broker, name, bundles, middle):
    broker.write("PUT", f"/namespaces/public/{name}", {"bundles": bundles})
    assert broker.bundles(f"public/{name}") == [f"0x00000000_{middle}", f"{middle}_0xffffffff"]


@pytest.mark.geminga_only("Pulsar has no limit, and runs out of memory")
@pytest.mark.parametrize("bundles", [{"numBundles": 10**6}, {"numBundles": -1}, {"boundaries": ["half"]}], ids=str)
def test_bad_bundles_create_no_namespace(broker, name, bundles):
    assert broker.refusal("PUT", f"/namespaces/public/{name}", {"bundles": bundles}) == 400
    assert broker.refusal("GET", f"/namespaces/public/{name}/bundles") == 404


@pytest.mark.geminga_only("Pulsar delivers again what is unacknowledged")
@pytest.mark.parametrize("route", ["unload", "{bundle}/unload", "{bundle}/split?unload=true"])
def test_clients_do_not_notice_an_unload_or_a_split(broker, namespace, route):
    topic = broker.topic("orders", namespace)
    consumer, producer = topic.consumer(), topic.producer()
    producer.publish(b"before")
    assert consumer.payloads(1) == [b"before"]
    broker.write("PUT", f"/namespaces/{namespace}/{route.format(bundle=topic.bundle())}")
    producer.publish(b"after")
    assert consumer.payloads(1) == [b"after"]
    assert len(broker.bundles(namespace)) == (17 if "split" in route else 16)


@pytest.mark.geminga_only("Pulsar lacks the routes")
def test_it_is_its_own_only_owner_and_bookie(broker, topic):
    topic.publish(b"a")
    assert f"public/default/{topic.bundle()}" in broker.read(f"/brokers/standalone/{broker.address}/ownedNamespaces")
    assert [owner["address"] for owner in broker.show("/owners")] == [broker.address]
    (node,) = broker.show("/storage")["nodes"]
    assert (node["state"], node["trouble"]) == ("active", None)
    assert broker.read("/bookies/all") == {"bookies": [{"bookieId": node["address"]}]}


@pytest.mark.geminga_only("Pulsar takes any quorums")
def test_it_keeps_one_copy_and_refuses_to_promise_more(broker, namespace):
    topic, path = broker.topic("orders", namespace), f"/namespaces/{namespace}/persistence"
    broker.write("PUT", topic.path)
    assert broker.read(f"{topic.path}/persistence?applied=true") == persistence(1, 1, 1)
    assert broker.refusal("POST", path, quorums(2, 2, 2)) == 412
    broker.write("POST", path, quorums(1, 1, 1))
    assert broker.read(path) == persistence(1, 1, 1)
