"""The admin routes that list, create, grow and delete topics."""

import pytest

AS_METADATA = {"Content-Type": "application/vnd.partitioned-topic-metadata+json"}


@pytest.mark.parametrize("body", [None, b"", b"null", {}], ids=repr)
def test_a_topic_is_created_once_and_has_no_partitions(broker, topic, body):
    broker.write("PUT", topic.path, body)
    assert broker.read(f"{topic.path}/partitions")["partitions"] == 0
    assert broker.refusal("PUT", topic.path) == broker.refusal("PUT", f"{topic.path}/partitions", 2) == 409


def test_lists_name_each_partition_and_partitioned_topics_apart(broker, namespace):
    plain, split = broker.topic("plain", namespace), broker.topic("split", namespace)
    plain.publish(b"created on first use")
    broker.write("PUT", f"{split.path}/partitions", 2)
    names = [plain.name, split.partition(0).name, split.partition(1).name]
    for path in [f"/persistent/{namespace}", f"/namespaces/{namespace}/topics?mode=PERSISTENT"]:
        assert sorted(broker.read(path)) == names
    assert broker.read(f"/persistent/{namespace}/partitioned") == [split.name]
    assert broker.read(f"/namespaces/{namespace}/topics?mode=NON_PERSISTENT") == []
    assert broker.read(f"/non-persistent/{namespace}") == broker.read(f"/non-persistent/{namespace}/partitioned") == []


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/persistent/public/nowhere"),
        ("GET", "/persistent/public/nowhere/partitioned"),
        ("GET", "/non-persistent/public/nowhere"),
        ("GET", "/namespaces/public/nowhere/topics"),
        ("PUT", "/persistent/public/nowhere/orders"),
        ("GET", "/persistent/public/nowhere/orders/partitions?checkAllowAutoCreation=true"),
    ],
)
def test_a_missing_namespace_gets_404(broker, method, path):
    assert broker.refusal(method, path) == 404


@pytest.mark.parametrize(
    ("method", "suffix"),
    [
        ("DELETE", ""),
        ("GET", "/partitions"),
        ("DELETE", "/partitions"),
        ("POST", "/createMissedPartitions"),
        ("GET", "/properties"),
        ("GET", "/subscriptions"),
        ("GET", "/stats"),
        ("GET", "/partitioned-stats"),
        ("GET", "/internalStats"),
        pytest.param("GET", "/internal-info", marks=pytest.mark.geminga_only("Pulsar answers 500")),
        ("GET", "/subscription/work/position/1"),
        ("POST", "/subscription/work/skip_all"),
    ],
)
def test_a_missing_topic_gets_404_and_is_not_created(broker, topic, method, suffix):
    assert broker.refusal(method, topic.path + suffix) == 404
    assert topic.name not in broker.read("/persistent/public/default")


def test_a_topic_that_would_be_created_on_first_use_can_be_said_to_have_no_partitions(broker, topic):
    assert broker.read(f"{topic.path}/partitions?checkAllowAutoCreation=true")["partitions"] == 0
    assert topic.name not in broker.read("/persistent/public/default")


def test_a_deleted_topic_starts_again_empty(broker, topic):
    topic.subscribe()
    topic.publish(b"old")
    broker.write("DELETE", f"{topic.path}?deleteSchema=true")
    assert topic.name not in broker.read("/persistent/public/default")
    topic.publish(b"new")
    assert broker.read(f"{topic.path}/subscriptions") == []
    assert topic.contents() == [b"new"]


@pytest.mark.geminga_only("Pulsar's WebSocket proxy connects again")
@pytest.mark.parametrize("role", ["producer", "consumer", "reader"])
def test_only_force_deletes_a_topic_in_use_and_its_client_is_closed(broker, topic, role):
    client = getattr(topic, role)()
    assert broker.refusal("DELETE", topic.path) == 412
    broker.write("DELETE", f"{topic.path}?force=true")
    assert client.closing_code() >= 1000
    assert topic.name not in broker.read("/persistent/public/default")


@pytest.mark.geminga_only("Pulsar deletes the idle partitions before it refuses")
def test_only_force_deletes_a_partitioned_topic_with_one_partition_in_use(broker, partitioned):
    def names():
        return [it for it in broker.read("/persistent/public/default") if it.startswith(partitioned.name)]

    partitioned.partition(2).consumer()
    assert broker.refusal("DELETE", f"{partitioned.path}/partitions") == 412
    assert len(names()) == 3
    broker.write("DELETE", f"{partitioned.path}/partitions?force=true")
    assert names() == []
    assert broker.refusal("GET", f"{partitioned.path}/partitions") == 404


def test_a_route_for_the_other_kind_of_topic_gets_409(broker, topic, partitioned):
    broker.write("PUT", topic.path)
    assert broker.refusal("DELETE", f"{topic.path}/partitions") == 409
    assert broker.refusal("POST", f"{topic.path}/partitions", 2) == 409
    assert broker.refusal("DELETE", partitioned.path) == 409
    assert broker.refusal("PUT", partitioned.path) == 409
    assert broker.refusal("PUT", f"{partitioned.path}/partitions", 3) == 409


def test_a_partitioned_topic_is_also_created_from_an_object(broker, topic):
    metadata = {"partitions": 2, "properties": {"team": "shop"}}
    broker.write("PUT", f"{topic.path}/partitions?createLocalTopicOnly=false", metadata, AS_METADATA)
    assert broker.read(f"{topic.path}/partitions").items() >= metadata.items()


@pytest.mark.geminga_only("Pulsar has no limit, and runs out of memory")
@pytest.mark.parametrize("count", [0, -1, 2**31 - 1])
def test_an_impossible_count_of_partitions_gets_406(broker, topic, count):
    assert broker.refusal("PUT", f"{topic.path}/partitions", count) == 406


def test_a_partitioned_topic_cannot_be_named_like_a_partition(broker, topic):
    assert broker.refusal("PUT", f"{topic.partition(0).path}/partitions", 2) == 412


@pytest.mark.geminga_only("Pulsar has no limit, and runs out of memory")
def test_partitions_grow_with_their_subscriptions_and_never_shrink(broker, partitioned):
    path = f"{partitioned.path}/partitions"
    partitioned.subscribe()
    broker.write("POST", path, 4)
    partitioned.partition(3).publish(b"kept for the subscription")
    assert partitioned.partition(3).backlog() == 1
    assert broker.refusal("POST", path, 2) == broker.refusal("POST", path, 2**31 - 1) == 422
    assert broker.read(path)["partitions"] == 4


def test_a_deleted_partition_is_created_again(broker, partitioned):
    lost = partitioned.partition(1)
    broker.write("DELETE", lost.path)
    assert lost.name not in broker.read("/persistent/public/default")
    broker.write("POST", f"{partitioned.path}/createMissedPartitions")
    assert lost.name in broker.read("/persistent/public/default")


@pytest.mark.parametrize("is_partitioned", [False, True], ids=["plain", "partitioned"])
def test_properties_are_merged_and_removed_by_key(broker, topic, is_partitioned):
    path, first = f"{topic.path}/properties", {"a": "1", "b": "2"}
    if is_partitioned:
        broker.write("PUT", f"{topic.path}/partitions", {"partitions": 2, "properties": first}, AS_METADATA)
    else:
        broker.write("PUT", topic.path, first)
    broker.write("PUT", path, {"b": "3", "c": "4"})
    assert broker.read(path) == {"a": "1", "b": "3", "c": "4"}
    broker.write("DELETE", f"{path}?key=a")
    assert broker.read(path) == {"b": "3", "c": "4"}


def test_a_plus_in_a_name_is_a_space(broker, namespace):
    broker.write("PUT", f"/persistent/{namespace}/a+b%2Bc")
    assert broker.read(f"/persistent/{namespace}") == [f"persistent://{namespace}/a b+c"]
