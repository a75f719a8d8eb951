"""The Java admin client, which pulsar-admin is built on."""

from base64 import b64decode

import pytest

from broker import dispatch_rate, publish_rate, quorums, subscribe_rate
from definitions import ID, NUMERIC_ID, OPTIONAL_NOTE, field_names, posted, record
from libraries import refused
from messages import Id, Message, letters
from program import next_millisecond, wait_until


@pytest.fixture
def admin(connect_admin, broker):
    return connect_admin("java", broker.url)


def messages(shown):
    return [Message.from_driver(it) for it in shown]


def test_clusters_and_brokers(admin, broker, name):
    clusters, brokers = admin.clusters(), admin.brokers()
    clusters.create_cluster(name, {"serviceUrl": "http://127.0.0.1:1"})
    assert {name, "standalone"} <= set(clusters.get_clusters())
    assert clusters.get_cluster(name)["serviceUrl"] == "http://127.0.0.1:1"
    clusters.delete_cluster(name)
    brokers.healthcheck()
    assert brokers.get_active_brokers() == [brokers.get_leader_broker()["brokerId"]] == [broker.address]
    assert brokers.get_version() == broker.admin("GET", "/brokers/version").body.decode()


def test_tenants_namespaces_and_bundles(admin, name):
    tenants, namespaces, shop = admin.tenants(), admin.namespaces(), f"{name}/shop"
    tenants.create_tenant(name, {"allowedClusters": ["standalone"], "adminRoles": ["ada"]})
    assert tenants.get_tenant_info(name)["adminRoles"] == ["ada"]
    namespaces.create_namespace(shop, 2)
    assert namespaces.get_namespaces(name) == [shop]
    assert namespaces.get_bundles(shop)["boundaries"] == ["0x00000000", "0x80000000", "0xffffffff"]
    assert namespaces.get_policies(shop)["replication_clusters"] == ["standalone"]
    namespaces.unload(shop)
    with refused("code: 409"):
        tenants.delete_tenant(name)
    namespaces.delete_namespace(shop)
    tenants.delete_tenant(name)
    assert name not in tenants.get_tenants()


def test_a_namespaces_policies(admin, namespace):
    namespaces = admin.namespaces()
    assert namespaces.get_persistence(namespace) is namespaces.get_retention(namespace) is None
    namespaces.set_persistence(namespace, quorums(1, 1, 1))
    assert namespaces.get_persistence(namespace).items() >= quorums(1, 1, 1).items()
    for policy, value in [
        ("encryption_required_status", True),
        ("schema_compatibility_strategy", "BACKWARD"),
        ("schema_validation_enforced", True),
        ("is_allow_auto_update_schema", False),
    ]:
        getattr(namespaces, f"set_{policy}")(namespace, value)
        assert getattr(namespaces, f"get_{policy}")(namespace) == value


def test_a_namespaces_limits(admin, namespace):
    namespaces = admin.namespaces()
    for policy, value in [
        ("publish_rate", publish_rate(100, 2000)),
        ("dispatch_rate", dispatch_rate(10, 300, 2) | {"relativeToPublishRate": True}),
        ("subscribe_rate", subscribe_rate(3, 10)),
        ("max_producers_per_topic", 4),
        ("max_subscriptions_per_topic", 5),
        ("max_unacked_messages_per_consumer", 6),
        ("auto_subscription_creation", {"allowAutoSubscriptionCreation": False}),
    ]:
        assert getattr(namespaces, f"get_{policy}")(namespace) is None, policy
        getattr(namespaces, f"set_{policy}")(namespace, value)
        assert getattr(namespaces, f"get_{policy}")(namespace) == value, policy
        getattr(namespaces, f"remove_{policy}")(namespace)
        assert getattr(namespaces, f"get_{policy}")(namespace) is None, policy
    for policy, value in [
        ("subscription_types_enabled", ["Shared"]),
        ("subscription_auth_mode", "Prefix"),
        ("namespace_anti_affinity_group", "tills"),
    ]:
        getattr(namespaces, f"set_{policy}")(namespace, value)
        assert getattr(namespaces, f"get_{policy}")(namespace) == value, policy
    delays = {"active": True, "tickTime": 500, "maxDeliveryDelayInMillis": 60_000}
    namespaces.set_delayed_delivery_messages(namespace, delays)
    assert namespaces.get_delayed_delivery(namespace) == delays
    assert namespaces.get_policies(namespace)["delayed_delivery_policies"] == delays


def test_a_topics_limit_falls_back_on_its_namespaces(admin, broker, namespace):
    policies, topic = admin.topic_policies(), broker.topic("orders", namespace)
    broker.write("PUT", topic.path)
    admin.namespaces().set_max_consumers_per_topic(namespace, 8)
    policies.set_max_consumers(topic.name, 2)
    wait_until(lambda: policies.get_max_consumers(topic.name, True) == 2)
    policies.remove_max_consumers(topic.name)
    wait_until(lambda: policies.get_max_consumers(topic.name) is None)
    assert policies.get_max_consumers(topic.name, True) == 8


def test_topics_and_partitions(admin, broker, namespace):
    topics, plain, split = admin.topics(), broker.topic("plain topic", namespace), broker.topic("split", namespace)
    topics.create_non_partitioned_topic(plain.name)
    topics.create_partitioned_topic(split.name, 1, {"team": "shop"})
    topics.update_partitioned_topic(split.name, 2)
    assert topics.get_partitioned_topic_metadata(split.name)["partitions"] == 2
    assert topics.get_properties(split.name) == {"team": "shop"}
    assert topics.get_partitioned_topic_list(namespace) == [split.name]
    assert sorted(topics.get_list(namespace)) == [plain.name, *(split.partition(n).name for n in range(2))]
    assert admin.lookups().lookup_topic(plain.name) == broker.pulsar_url
    assert admin.lookups().get_bundle_range(plain.name) == plain.bundle()
    topics.delete(plain.name)
    topics.delete_partitioned_topic(split.name)
    assert admin.namespaces().get_topics(namespace) == []


def test_statistics(admin, java, topic, partitioned):
    topics = admin.topics()
    java.consumer(topic, name="packer", type="Shared")
    java.producer(topic, name="till", batch=3).send(*letters("abc"))
    stats = topics.get_stats(topic.name)
    work, (publisher,) = stats["subscriptions"]["work"], stats["publishers"]
    # The counter counts messages, and the backlog entries.
    assert (stats["msgInCounter"], work["msgBacklog"], work["type"], work["durable"]) == (3, 1, "Shared", True)
    assert (publisher["producerName"], work["consumers"][0]["consumerName"]) == ("till", "packer")
    assert "4.2.4" in publisher["clientVersion"]
    assert topics.get_internal_stats(topic.name)["numberOfEntries"] == 1
    partitioned.publish(*letters("ab"))
    assert topics.get_partitioned_stats(partitioned.name, True)["msgInCounter"] == 2
    assert len(topics.get_partitioned_internal_stats(partitioned.name)["partitions"]) == 3


def test_subscriptions(admin, java, topic):
    topics, at = admin.topics(), (topic.name, "my work")
    topics.create_subscription(*at, "earliest")
    ids = java.publish(topic, *letters("abcd"))
    assert topics.get_subscriptions(topic.name) == ["my work"]
    for operation, arguments, backlog in [
        ("skip_messages", [1], 3),
        ("skip_all_messages", [], 0),
        ("reset_cursor", [ids[2].text, True], 1),
        ("reset_cursor", [1], 4),
        ("expire_messages", [ids[1].text, False], 2),
    ]:
        getattr(topics, operation)(*at, *arguments)
        topic.wait_for_backlog(backlog, "my work")
    topics.update_subscription_properties(*at, {"team": "shop"})
    assert topics.get_subscription_properties(*at) == {"team": "shop"}
    topics.delete_subscription(*at)
    assert topic.subscriptions() == []


def test_messages_are_peeked_at_and_fetched_even_from_a_compressed_batch(admin, java, topic):
    topics, first = admin.topics(), Message(b"a", "key", properties={"colour": "red"}, event_time=1_709_208_000_500)
    topic.subscribe()
    (single,) = java.publish(topic, first)
    between = next_millisecond()
    last = java.publish(topic, *letters("bc"), batch=2, compression="ZSTD")[-1]
    peeked = messages(topics.peek_messages(topic.name, "work", 10))
    assert [it.payload for it in peeked] == letters("abc")
    assert (peeked[0].key, peeked[0].event_time, peeked[0].properties["colour"]) == ("key", first.event_time, "red")
    assert [it.payload for it in messages(topics.get_messages_by_id(topic.name, *last.position))] == letters("bc")
    assert Id(**topics.examine_message(topic.name, "earliest", 1)["id"]).position == single.position
    assert Id(**topics.get_message_id_by_timestamp(topic.name, between)).position == last.position
    assert Id(**topics.get_last_message_id(topic.name)) == last


def test_the_size_of_what_follows_a_message(admin, java, topic):
    topic.subscribe()
    ids = java.publish(topic, *[bytes(1000)] * 3)
    sizes = [admin.topics().get_backlog_size_by_message_id(topic.name, it.text) for it in ids]
    assert [size // 1000 for size in sizes] == [2, 1, 0]


def test_topics_are_terminated(admin, java, topic, partitioned):
    topics = admin.topics()
    (last,) = java.publish(topic, b"b")
    assert Id(**topics.terminate_topic(topic.name)).position == last.position
    (last,) = java.publish(partitioned.partition(1), b"a")
    assert Id(**topics.terminate_partitioned_topic(partitioned.name)["1"]).position == last.position


def test_schemas(admin, topic):
    schemas, second = admin.schemas(), posted(record(ID, OPTIONAL_NOTE))
    schemas.create_schema(topic.name, posted(record(ID)))
    assert schemas.test_compatibility(topic.name, second)["compatibility"] is True
    schemas.create_schema(topic.name, second)
    with refused("code: 409"):
        schemas.create_schema(topic.name, posted(record(NUMERIC_ID)))
    assert schemas.get_version_by_schema(topic.name, second) == 1
    assert schemas.get_schema_info_with_version(topic.name)["version"] == 1
    listed = [field_names(b64decode(it["schema"])) for it in schemas.get_all_schemas(topic.name)]
    assert listed == [["id"], ["id", "note"]]
    schemas.delete_schema(topic.name)
    with refused("code: 404"):
        schemas.get_schema_info(topic.name)


def test_a_key_value_schema_is_shown_as_its_producer_gave_it(admin, java, topic):
    pair = {"type": "KEY_VALUE", "key": {"type": "STRING"}, "value": record(ID), "encoding": "SEPARATED"}
    java.producer(topic, schema=pair)
    shown = admin.schemas().get_schema_info(topic.name)
    assert (shown["type"], shown["properties"]["kv.encoding.type"]) == ("KEY_VALUE", "SEPARATED")
    # The key's definition, which is empty, and then the value's, each after its length.
    assert field_names(b64decode(shown["schema"])[8:]) == ["id"]
