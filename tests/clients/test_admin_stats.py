"""Statistics, with the names and types that Pulsar's admin clients decode."""

import pytest

from sockets import place

RATES = dict.fromkeys(["msgRateIn", "msgRateOut", "msgThroughputIn", "msgThroughputOut", "averageMsgSize"], float)
COUNTS = dict.fromkeys(["msgInCounter", "msgOutCounter", "storageSize", "backlogSize"], int)
TOPIC = RATES | COUNTS | {"deduplicationStatus": str, "publishers": list, "subscriptions": dict, "replication": dict}
CLIENT = {"address": str, "connectedSince": str}
PUBLISHER = CLIENT | {"producerId": int, "producerName": str, "accessMode": str, "msgRateIn": float}
CONSUMER = CLIENT | {"availablePermits": int, "blockedConsumerOnUnackedMsgs": bool, "msgRateOut": float}
SUBSCRIPTION = {"backlogSize": int, "lastAckedTimestamp": int, "subscriptionProperties": dict, "isDurable": bool}


def types(value, names):
    return {name: type(value.get(name)) for name in names}


@pytest.fixture
def ids(topic):
    """Of four messages that were all delivered, and of which the first and the third are acknowledged."""
    consumer = topic.consumer(consumerName="packer")
    ids = topic.producer(producerName="till").publish_all([bytes(100)] * 4)
    consumer.payloads(4)
    for message_id in ids[::2]:
        assert consumer.ask({"messageId": message_id, "context": "done"})["result"] == "ok"
    return ids


@pytest.mark.geminga_only("Pulsar does not answer an ack")
@pytest.mark.usefixtures("ids")
def test_statistics_have_pulsars_names_and_types(topic):
    stats = topic.stats()
    subscription = stats["subscriptions"]["work"]
    assert types(stats, TOPIC) == TOPIC
    assert types(stats["publishers"][0], PUBLISHER) == PUBLISHER
    assert types(subscription, SUBSCRIPTION) == SUBSCRIPTION
    assert types(subscription["consumers"][0], CONSUMER) == CONSUMER


@pytest.mark.geminga_only("Pulsar does not answer an ack")
@pytest.mark.usefixtures("ids")
def test_statistics_count_what_was_published_delivered_and_acknowledged(topic):
    stats = topic.stats()
    assert (stats["msgInCounter"], stats["msgOutCounter"]) == (4, 4)
    assert 0 < stats["backlogSize"] < stats["storageSize"]
    assert [it["producerName"] for it in stats["publishers"]] == ["till"]
    subscription = stats["subscriptions"]["work"]
    expected = {"type": "Exclusive", "msgBacklog": 2, "unackedMessages": 2, "activeConsumerName": "packer"}
    assert subscription.items() >= expected.items()
    assert [(it["consumerName"], it["msgOutCounter"]) for it in subscription["consumers"]] == [("packer", 4)]


@pytest.mark.geminga_only("Pulsar does not answer an ack")
@pytest.mark.usefixtures("ids")
def test_publishers_and_consumers_can_be_left_out(broker, topic):
    query = "excludePublishers=true&excludeConsumers=true&getPreciseBacklog=true&getEarliestTimeInBacklog=false"
    stats = broker.read(f"{topic.path}/stats?{query}")
    assert stats["publishers"] == stats["subscriptions"]["work"]["consumers"] == []


@pytest.mark.geminga_only("Pulsar does not answer an ack")
def test_internal_statistics_show_the_ledger_and_the_cursors_hole(broker, topic, ids):
    stats, ledger = broker.read(f"{topic.path}/internalStats?metadata=false"), place(ids[0])["ledgerId"]
    assert (stats["numberOfEntries"], stats["lastConfirmedEntry"]) == (4, f"{ledger}:3")
    assert [it["ledgerId"] for it in stats["ledgers"]] == [ledger]
    cursor = stats["cursors"]["work"]
    assert (cursor["markDeletePosition"], cursor["totalNonContiguousDeletedMessagesRange"]) == (f"{ledger}:0", 1)
    info = broker.read(f"{topic.path}/internal-info")
    assert ([it["ledgerId"] for it in info["ledgers"]], list(info["cursors"])) == ([ledger], ["work"])


@pytest.mark.geminga_only("Pulsar leaves deduplicationStatus out of the sums")
def test_a_partitioned_topics_statistics_are_sums(broker, partitioned):
    partitioned.subscribe()
    partitioned.partition(0).publish(b"a")
    partitioned.partition(2).publish(b"b", b"c")
    counts = {partitioned.partition(index).name: count for index, count in enumerate([1, 0, 2])}

    stats = broker.read(f"{partitioned.path}/partitioned-stats?perPartition=true")
    assert types(stats, TOPIC) == TOPIC
    assert stats["msgInCounter"] == stats["subscriptions"]["work"]["msgBacklog"] == 3
    assert stats["metadata"]["partitions"] == 3
    assert {name: it["msgInCounter"] for name, it in stats["partitions"].items()} == counts
    assert broker.read(f"{partitioned.path}/partitioned-stats?perPartition=false")["partitions"] == {}

    internal = broker.read(f"{partitioned.path}/partitioned-internalStats")
    assert {name: it["numberOfEntries"] for name, it in internal["partitions"].items()} == counts


@pytest.mark.geminga_only("Pulsar does not name the right route")
def test_statistics_of_the_other_kind_of_topic_get_404(broker, topic, partitioned):
    broker.write("PUT", topic.path)
    for route in ["stats", "internalStats"]:
        assert broker.refusal("GET", f"{topic.path}/partitioned-{route}") == 404
        answer = broker.admin("GET", f"{partitioned.path}/{route}")
        assert answer.refusal() == 404
        assert f"partitioned-{route}" in answer.reason()
