"""The Go admin client, which pulsarctl and the Terraform provider are built on."""

from base64 import b64decode

import pytest

from broker import dispatch_rate, publish_rate, quorums, subscribe_rate
from definitions import ID, NUMERIC_ID, OPTIONAL_NOTE, field_names, posted, record
from libraries import refused
from messages import Message, letters
from program import next_millisecond, wait_until


@pytest.fixture
def admin(connect_admin, broker):
    return connect_admin("go", broker.url)


def payloads(messages):
    return [b64decode(it["Payload"]) for it in messages]


def test_clusters_and_brokers(admin, broker, name):
    clusters, brokers = admin.clusters(), admin.brokers()
    clusters.create({"name": name, "serviceUrl": "http://127.0.0.1:1"})
    assert {name, "standalone"} <= set(clusters.list())
    assert clusters.get(name)["serviceUrl"] == "http://127.0.0.1:1"
    clusters.update_peer_clusters(name, ["standalone"])
    assert clusters.get_peer_clusters(name) == ["standalone"]
    with refused("code: 412"):
        clusters.update_peer_clusters(name, [name])
    clusters.delete(name)
    brokers.health_check_with_topic_version("V2")
    assert brokers.get_active_brokers("standalone") == [brokers.get_leader_broker()["brokerId"]] == [broker.address]


def test_tenants_and_namespaces(admin, name):
    tenants, namespaces, shop = admin.tenants(), admin.namespaces(), f"{name}/shop"
    tenants.create({"name": name, "allowedClusters": ["standalone"]})
    tenants.update({"name": name, "allowedClusters": ["standalone"], "adminRoles": ["ada"]})
    assert tenants.get(name)["adminRoles"] == ["ada"]
    namespaces.create_namespace(shop)
    assert namespaces.get_namespaces(name) == [shop]
    assert namespaces.get_policies(shop)["replication_clusters"] == ["standalone"]
    with refused("code: 409"):
        tenants.delete(name)
    namespaces.delete_namespace(shop)
    tenants.delete(name)
    assert name not in tenants.list()


@pytest.mark.geminga_only("Pulsar fails on the nulls in the request")
def test_a_namespace_is_created_with_a_count_of_bundles(admin, name):
    admin.namespaces().create_ns_with_num_bundles(f"public/{name}", 2)
    assert admin.namespaces().get_policies(f"public/{name}")["bundles"]["numBundles"] == 2


def test_a_namespaces_policies(admin, broker, namespace):
    namespaces = admin.namespaces()
    assert namespaces.get_persistence(namespace) is None
    assert namespaces.get_namespace_message_ttl(namespace) == -1
    namespaces.set_persistence(namespace, quorums(1, 1, 1))
    assert namespaces.get_persistence(namespace).items() >= quorums(1, 1, 1).items()
    namespaces.set_encryption_required_status(namespace, True)
    namespaces.set_schema_compatibility_strategy(namespace, "BACKWARD")
    namespaces.set_schema_validation_enforced(namespace, True)
    namespaces.set_is_allow_auto_update_schema(namespace, False)
    assert namespaces.get_schema_compatibility_strategy(namespace) == "BACKWARD"
    assert namespaces.get_schema_validation_enforced(namespace) is True
    assert namespaces.get_is_allow_auto_update_schema(namespace) is False
    assert namespaces.get_policies(namespace)["encryption_required"] is True


def test_a_namespaces_limits(admin, namespace):
    namespaces = admin.namespaces()
    for policy, value in [
        ("publish_rate", publish_rate(100, 2000)),
        ("dispatch_rate", dispatch_rate(10, 300, 2)),
        ("subscription_dispatch_rate", dispatch_rate(5)),
        ("subscribe_rate", subscribe_rate(3, 10)),
        ("max_producers_per_topic", 4),
        ("max_consumers_per_topic", 5),
        ("max_topics_per_namespace", 6),
        (
            "topic_auto_creation",
            {"allowAutoTopicCreation": True, "topicType": "partitioned", "defaultNumPartitions": 2},
        ),
        ("namespace_anti_affinity_group", "tills"),
    ]:
        getattr(namespaces, f"set_{policy}")(namespace, value)
        assert getattr(namespaces, f"get_{policy}")(namespace) == value, policy
    assert namespaces.get_policies(namespace)["publishMaxMessageRate"] == {"standalone": publish_rate(100, 2000)}
    namespaces.remove_max_producers_per_topic(namespace)
    assert namespaces.get_max_producers_per_topic(namespace) == -1


@pytest.mark.parametrize("policy", ["max_producers", "max_message_size", "max_unack_messages_per_consumer"])
def test_a_topics_limit_is_set_and_cleared(admin, topic, policy):
    topics = admin.topics()
    topics.create(topic.name, 0)
    getattr(topics, f"set_{policy}")(topic.name, 1000)
    wait_until(lambda: getattr(topics, f"get_{policy}")(topic.name) == 1000)
    getattr(topics, f"remove_{policy}")(topic.name)
    wait_until(lambda: getattr(topics, f"get_{policy}")(topic.name) == -1)


def test_a_brokers_setting_and_an_isolation_policy(connect_admin, start_broker):
    admin = connect_admin("go", start_broker().url)
    brokers, isolation = admin.brokers(), admin.ns_isolation_policy()
    brokers.update_dynamic_configuration("maxProducersPerTopic", "7")
    assert brokers.get_all_dynamic_configurations() == {"maxProducersPerTopic": "7"}
    brokers.delete_dynamic_configuration("maxProducersPerTopic")
    assert brokers.get_runtime_configurations()["maxProducersPerTopic"] == "0"
    failover = {"policy_type": "min_available", "parameters": {"min_limit": "1", "usage_threshold": "100"}}
    policy = {"namespaces": ["shop/.*"], "primary": ["one"], "secondary": ["two"], "auto_failover_policy": failover}
    isolation.create_namespace_isolation_policy("standalone", "shop", policy)
    assert isolation.get_namespace_isolation_policies("standalone") == {"shop": policy}
    isolation.delete_namespace_isolation_policy("standalone", "shop")
    assert isolation.get_namespace_isolation_policies("standalone") == {}


def test_topics_and_partitions(admin, broker, namespace):
    topics, plain, split = admin.topics(), broker.topic("plain", namespace), broker.topic("split", namespace)
    topics.create(plain.name, 0)
    topics.create_with_properties(split.name, 1, {"team": "shop"})
    topics.update(split.name, 2)
    assert topics.get_metadata(split.name) == {"partitions": 2}
    assert topics.get_properties(split.name) == {"team": "shop"}
    partitioned, others = topics.list(namespace)
    assert (partitioned, sorted(others)) == ([split.name], [plain.name, *(split.partition(n).name for n in range(2))])
    assert topics.lookup(plain.name)["brokerUrl"] == broker.pulsar_url
    assert topics.get_bundle_range(plain.name) == plain.bundle()
    topics.delete(plain.name, False, True)
    topics.delete(split.name, False, False)
    assert admin.namespaces().get_topics(namespace) == []


def test_statistics(admin, connect, broker, topic, partitioned):
    client, topics = connect("go", broker.pulsar_url), admin.topics()
    client.consumer(topic, name="packer", type="Shared")
    client.producer(topic, name="till").send(*letters("abc"))
    stats = topics.get_stats(topic.name)
    work, (publisher,) = stats["subscriptions"]["work"], stats["publishers"]
    assert (stats["msgInCounter"], work["msgBacklog"], work["type"]) == (3, 3, "Shared")
    assert (publisher["producerName"], work["consumers"][0]["consumerName"]) == ("till", "packer")
    assert "Go" in publisher["clientVersion"]
    assert topics.get_internal_stats(topic.name)["numberOfEntries"] == 3
    assert list(topics.get_internal_info(topic.name)["cursors"]) == ["work"]
    partitioned.partition(2).publish(*letters("ab"))
    parts = topics.get_partitioned_stats(partitioned.name, True)["partitions"]
    assert [parts[partitioned.partition(index).name]["msgInCounter"] for index in range(3)] == [0, 0, 2]


def test_subscriptions(admin, java, topic):
    subscriptions, at = admin.subscriptions(), (topic.name, "work")
    subscriptions.create(*at, "earliest")
    ids = java.publish(topic, *letters("abcd"))
    assert subscriptions.list(topic.name) == ["work"]
    for operation, arguments, backlog in [
        ("skip_messages", [1], 3),
        ("clear_backlog", [], 0),
        ("reset_cursor_to_message_id", [ids[2].text], 2),
        ("reset_cursor_to_timestamp", [1], 4),
    ]:
        getattr(subscriptions, operation)(*at, *arguments)
        assert topic.backlog() == backlog, operation
    subscriptions.delete(*at)
    assert topic.subscriptions() == []


def test_a_subscriptions_name_may_need_escaping(admin, topic):
    subscriptions = admin.subscriptions()
    topic.consumer("a%3Ab%40c%20d").close()
    topic.publish(b"a")
    assert subscriptions.list(topic.name) == ["a:b@c d"]
    subscriptions.skip_messages(topic.name, "a:b@c d", 1)
    assert topic.backlog("a:b@c d") == 0


def test_messages_are_peeked_at_and_fetched_even_from_a_compressed_batch(admin, java, topic):
    topic.subscribe()
    (single,) = java.publish(topic, Message(b"a", properties={"colour": "red"}))
    between = next_millisecond()
    batch = java.publish(topic, *letters("bc"), batch=2, compression="LZ4")[0]
    peeked = admin.subscriptions().peek_messages(topic.name, "work", 3)
    assert (payloads(peeked), peeked[0]["Properties"]["colour"]) == (letters("abc"), "red")
    assert payloads(admin.subscriptions().get_messages_by_id(topic.name, *single.position)) == [b"a"]
    assert payloads(admin.subscriptions().get_messages_by_id(topic.name, *batch.position)) == letters("bc")
    topics = admin.topics()
    for found in [topics.get_message_id(topic.name, between), topics.get_last_message_id(topic.name)]:
        assert found.items() >= batch.place.items()
    assert topics.terminate(topic.name).items() >= batch.place.items()


def test_a_namespaces_backlog_and_subscription(admin, broker, namespace):
    topic = broker.topic("orders", namespace)
    topic.subscribe()
    topic.publish(b"a")
    admin.namespaces().clear_namespace_backlog(namespace)
    assert topic.backlog() == 0
    admin.namespaces().unsubscribe_namespace(namespace, "work")
    assert topic.subscriptions() == []


def test_schemas(admin, topic):
    schemas, second = admin.schemas(), posted(record(ID, OPTIONAL_NOTE))
    schemas.create_schema_by_payload(topic.name, posted(record(ID)))
    assert schemas.test_compatibility_with_post_schema_payload(topic.name, second)["compatibility"] is True
    schemas.create_schema_by_payload(topic.name, second)
    with refused("code: 409"):
        schemas.create_schema_by_payload(topic.name, posted(record(NUMERIC_ID)))
    assert schemas.get_version_by_payload(topic.name, second) == 1
    assert [it["version"] for it in schemas.get_all_schemas(topic.name)] == [0, 1]
    assert field_names(b64decode(schemas.get_schema_info_by_version(topic.name, 0)["schema"])) == ["id"]
    schemas.force_delete_schema(topic.name)
    with refused("code: 404"):
        schemas.get_schema_info(topic.name)
