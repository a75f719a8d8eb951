"""The admin routes that fetch a message, end a topic, and measure or clear backlogs."""

import json
from contextlib import closing

import pytest

from messages import letters
from program import next_millisecond, wait_until
from sockets import RefusedError, place

HALVES = {"boundaries": ["0x00000000", "0x80000000", "0xffffffff"], "numBundles": 2}


@pytest.fixture
def work(topic):
    return topic.subscribe()


@pytest.fixture
def places(topic, work):
    return [place(it) for it in topic.publish(*letters("abcd"))]


def position(at):
    return at["ledgerId"], at["entryId"]


def entry_path(topic, at):
    return f"{topic.path}/ledger/{at['ledgerId']}/entry/{at['entryId']}"


def a_second_later():
    """Expiry counts in seconds, so its tests cannot help waiting for one."""
    due = next_millisecond() + 1000
    wait_until(lambda: next_millisecond() > due, pause=0.05)


def test_a_message_is_fetched_by_its_id(broker, topic, places):
    answer = broker.admin("GET", entry_path(topic, places[2]))
    assert (answer.status, answer.body) == (200, b"c")
    assert answer.headers["X-Pulsar-Message-ID"] == "{}:{}".format(*position(places[2]))


def test_an_id_of_another_topic_finds_nothing(broker, topic, places, name):
    other = broker.topic(f"{name}-other")
    other.publish(b"x")
    assert broker.refusal("GET", entry_path(other, places[0])) == 404


@pytest.mark.parametrize(
    ("query", "payload"),
    [
        ("", b"d"),
        ("initialPosition=latest&messagePosition=2", b"c"),
        ("initialPosition=earliest", b"a"),
        ("initialPosition=earliest&messagePosition=2", b"b"),
    ],
)
def test_a_message_is_examined_by_counting_from_either_end(broker, topic, places, query, payload):
    answer = broker.admin("GET", f"{topic.path}/examinemessage?{query}")
    assert (answer.status, answer.body) == (200, payload)


def test_an_empty_topic_has_nothing_to_examine_and_no_last_id(broker, topic, work):
    assert broker.refusal("GET", f"{topic.path}/examinemessage") == 412
    assert broker.read(f"{topic.path}/lastMessageId")["entryId"] == -1


def test_ids_are_found_by_time_and_the_last_is_shown(broker, topic, places):
    between = next_millisecond()
    later = [place(it) for it in topic.publish(b"e", b"f")]
    assert position(broker.read(f"{topic.path}/messageid/1")) == position(places[0])
    assert position(broker.read(f"{topic.path}/messageid/{between}")) == position(later[0])
    assert broker.read(f"{topic.path}/lastMessageId").items() >= later[1].items()


def test_the_last_id_of_a_batch_has_its_index(broker, java, topic):
    last = java.publish(topic, *letters("abc"), batch=3)[-1]
    assert broker.read(f"{topic.path}/lastMessageId").items() >= (last.place | {"batchIndex": 2}).items()


@pytest.mark.parametrize(
    ("method", "suffix"),
    [("GET", "ledger/1/entry/0"), ("GET", "examinemessage"), ("GET", "messageid/1"), ("POST", "terminate")],
)
def test_a_route_about_one_sequence_of_messages_gets_405_on_a_partitioned_topic(broker, partitioned, method, suffix):
    assert broker.refusal(method, f"{partitioned.path}/{suffix}") == 405


@pytest.mark.parametrize(
    ("method", "suffix"),
    [
        ("GET", "examinemessage"),
        ("GET", "lastMessageId"),
        ("POST", "terminate"),
        ("POST", "all_subscription/expireMessages/1"),
    ],
)
def test_a_missing_topic_gets_404_and_is_not_created(broker, namespace, method, suffix):
    assert broker.refusal(method, f"/persistent/{namespace}/orders/{suffix}") == 404
    assert broker.read(f"/persistent/{namespace}") == []


def test_a_reset_may_name_a_place_within_a_batch(broker, java, topic, work):
    ids = java.publish(topic, *letters("abcdef"), batch=3)
    broker.write("POST", f"{work}/resetcursor", ids[4].place | {"batchIndex": 1})
    assert java.consumer(topic, index_acks=True).text(2) == "ef"


def test_messages_expire_up_to_an_id(broker, topic, work, places):
    broker.write("POST", f"{work}/expireMessages", places[1])
    topic.wait_for_backlog(2)
    assert topic.consumer().payloads(1) == [b"c"]


def test_messages_expire_by_age_on_one_subscription_or_on_all(broker, topic, work):
    topic.subscribe("other")
    topic.publish(b"old", b"old")
    a_second_later()
    broker.write("POST", f"{work}/expireMessages/3600")
    assert topic.backlog() == 2
    broker.write("POST", f"{work}/expireMessages/1")
    topic.wait_for_backlog(0)
    assert topic.backlog("other") == 2
    # Pulsar refuses to expire an empty backlog.
    broker.write("DELETE", work)
    broker.write("POST", f"{topic.path}/all_subscription/expireMessages/1")
    topic.wait_for_backlog(0, "other")


def test_a_terminated_topic_refuses_a_websocket_producer_and_tells_a_consumer_of_its_end(broker, topic, places):
    assert position(broker.post(f"{topic.path}/terminate")) == position(places[-1])
    with pytest.raises(RefusedError, match=r"^503 .*(?i:terminated)"):
        topic.producer()
    with closing(topic.consumer()) as consumer:
        assert consumer.payloads(4, acknowledge=True) == letters("abcd")
        wait_until(lambda: consumer.ask({"type": "isEndOfTopic"})["endOfTopic"])


def test_every_partition_is_terminated_at_once(broker, partitioned):
    lasts = [place(partitioned.partition(index).publish(*[b""] * (index + 1))[-1]) for index in range(3)]
    ends = broker.post(f"{partitioned.path}/terminate/partitions")
    assert {index: position(at) for index, at in ends.items()} == {str(n): position(lasts[n]) for n in range(3)}


def test_a_backlog_is_measured_from_after_a_message(broker, topic, places):
    def size_after(at):
        return json.loads(broker.admin("PUT", f"{topic.path}/backlogSize", at).body)

    whole = size_after({"ledgerId": -1, "entryId": -1})
    assert whole == topic.stats()["storageSize"]
    assert [size_after(places[1]), size_after(places[3])] == [pytest.approx(whole / 2, abs=4), 0]


class TestANamespaceOfTwoBundles:
    @pytest.fixture
    def topics(self, broker, name):
        """One in each bundle, each with a message for "work" and "audit"."""
        broker.write("PUT", f"/namespaces/public/{name}", {"bundles": HALVES})
        candidates = (broker.topic(f"orders-{number}", f"public/{name}") for number in range(20))
        topics = list({it.bundle(): it for it in candidates}.values())
        for topic in topics:
            topic.subscribe()
            topic.subscribe("audit")
            topic.publish(b"a")
        return topics

    @pytest.mark.parametrize(
        ("route", "backlogs"),
        [
            ("clearBacklog", [0, 0, 0, 0]),
            ("clearBacklog/work", [0, 1, 0, 1]),
            ("{bundle}/clearBacklog", [0, 0, 1, 1]),
            ("{bundle}/clearBacklog/work", [0, 1, 1, 1]),
        ],
    )
    def test_backlogs_are_cleared(self, broker, topics, route, backlogs):
        broker.write("POST", f"/namespaces/{topics[0].namespace}/{route.format(bundle=topics[0].bundle())}")
        assert [topic.backlog(it) for topic in topics for it in ["work", "audit"]] == backlogs

    @pytest.mark.parametrize(("prefix", "second"), [("", ["audit"]), ("{bundle}/", ["audit", "work"])], ids=str)
    def test_a_subscription_is_deleted(self, broker, topics, prefix, second):
        path = f"/namespaces/{topics[0].namespace}/{prefix.format(bundle=topics[0].bundle())}unsubscribe/work"
        broker.write("POST", path)
        assert [topic.subscriptions() for topic in topics] == [["audit"], second]
