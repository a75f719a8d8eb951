"""Which consumer of a subscription is sent which message."""

import pytest

from libraries import collect, only, refused
from messages import Message, letters, numbered, text_of
from program import wait_until

# Murmur3 of each key, modulo 65536.
HASHES = {"ada": 32750, "bo": 26143}


def wait_for_permits(topic, count):
    """A client grants them only after it has said that it is subscribed."""

    def granted():
        return [it["availablePermits"] > 0 for it in topic.stats()["subscriptions"]["work"]["consumers"]]

    wait_until(lambda: granted() == [True] * count)


def active_name(topic):
    return topic.stats()["subscriptions"]["work"]["activeConsumerName"]


def test_a_new_subscription_starts_where_it_asks_to(client, topic):
    producer = client.producer(topic)
    producer.send(b"a")
    early, late = (client.consumer(topic, start, start) for start in ["earliest", "latest"])
    producer.send(b"b")
    assert (early.text(2), late.text(1)) == ("ab", "b")


@pytest.mark.parametrize("first", ["Exclusive", "Shared"])
def test_a_busy_subscription_refuses_a_consumer_and_may_change_its_type_once_empty(client, topic, first):
    holder = client.consumer(topic, type=first)
    with refused("ConsumerBusy"):
        client.consumer(topic, type="Exclusive")
    holder.close()
    client.consumer(topic, type="Failover")
    assert topic.stats()["subscriptions"]["work"]["type"] == "Failover"


def test_every_library_shares_one_subscription_and_each_message_goes_to_one(clients, topic):
    consumers = [client.consumer(topic, type="Shared", queue=5) for client in clients.values()]
    wait_for_permits(topic, 3)
    topic.publish(*numbered(60))
    shares = collect(consumers, 60)
    assert all(shares)
    assert sorted(int(message.payload) for share in shares for message in share) == list(range(60))


@pytest.mark.parametrize("kind", ["Shared", "Key_Shared"])
def test_what_a_departed_consumer_left_unacknowledged_goes_to_another(client, topic, kind):
    first = client.consumer(topic, type=kind)
    client.publish(topic, *[Message(it, key="key") for it in letters("abc")])
    first.ack(first.take(3)[1])
    topic.wait_for_backlog(2)
    second = client.consumer(topic, type=kind)
    first.close()
    assert second.text(2) == "ac"


@only("go", "java")
def test_a_lower_priority_gets_only_what_the_higher_has_no_room_for(client, topic):
    low = client.consumer(topic, type="Shared", priority=1)
    high = client.consumer(topic, type="Shared", priority=0, queue=4)
    wait_for_permits(topic, 2)
    producer = client.producer(topic)
    for payload in numbered(40):
        producer.send(payload)
    # A library may hold a few more than its queue does.
    assert int(low.receive().payload) >= 4
    assert high.payloads(4) == numbered(4)


def test_a_batch_larger_than_the_queue_is_delivered(client, topic):
    consumer = client.consumer(topic, queue=2)
    client.publish(topic, *numbered(30), batch=10)
    assert consumer.payloads(30) == numbered(30)


def test_each_key_stays_with_one_consumer_and_in_order(clients, topic):
    consumers = [client.consumer(topic, type="Key_Shared") for client in clients.values()]
    wait_for_permits(topic, 3)
    sent = [Message(payload, key=f"key-{int(payload) % 50}") for payload in numbered(100)]
    clients["java"].publish(topic, *sent)
    shares = collect(consumers, 100)
    assert all(shares)
    for share in shares:
        keys = {message.key for message in share}
        assert sorted(share, key=lambda it: it.key) == sorted(
            (it for it in sent if it.key in keys), key=lambda it: it.key
        )


def test_a_sticky_consumer_gets_the_keys_in_its_ranges_and_an_ordering_key_comes_first(client, topic):
    ada, bo = (client.consumer(topic, type="Key_Shared", ranges=[[it, it + 1]]) for it in HASHES.values())
    keys = [("ada", None), ("bo", None), ("ada", "bo"), ("bo", "ada")]
    client.publish(topic, *[Message(payload, *both) for payload, both in zip(letters("abcd"), keys, strict=True)])
    assert (ada.text(2), bo.text(2)) == ("ad", "bc")


def test_sticky_ranges_may_not_overlap(client, topic):
    client.consumer(topic, type="Key_Shared", ranges=[[0, 100]])
    with refused("ConsumerAssign"):
        client.consumer(topic, type="Key_Shared", ranges=[[100, 200]])


def test_a_reader_may_ask_for_a_range_of_keys(java, topic):
    java.publish(topic, Message(b"a", "ada"), Message(b"b", "bo"), Message(b"c", "ada"))
    assert java.reader(topic, ranges=[[HASHES["ada"], HASHES["ada"] + 1]]).text(2) == "ac"


def test_a_standby_takes_over_what_the_active_consumer_left(client, topic):
    consumers = {name: client.consumer(topic, type="Failover", name=name) for name in ["ada", "bo"]}
    active = consumers.pop(active_name(topic))
    (standby,) = consumers.values()
    client.publish(topic, *letters("abc"))
    active.ack(active.take(3)[0])
    topic.wait_for_backlog(2)
    assert standby.poll(1) is None
    active.close()
    assert standby.text(2) == "bc"


@only("go", "java")
def test_failover_consumers_are_told_who_is_active_and_priority_decides(client, partitioned):
    topic = partitioned.partition(0)

    def wait_to_be(consumer, state):
        wait_until(lambda: consumer.events()[-1:] == [state])

    low = client.consumer(topic, type="Failover", name="ada", priority=1)
    wait_to_be(low, "active")
    high = client.consumer(topic, type="Failover", name="bo")
    wait_to_be(high, "active")
    wait_to_be(low, "inactive")
    assert active_name(topic) == "bo"
    high.close()
    wait_to_be(low, "active")


def test_failover_deals_out_partitions_by_the_consumers_names(java, partitioned):
    consumers = [java.consumer(partitioned, type="Failover", name=name) for name in ["bo", "ada"]]
    wait_until(lambda: [active_name(partitioned.partition(index)) for index in range(3)] == ["ada", "bo", "ada"])
    for index, payload in enumerate(letters("abc")):
        partitioned.partition(index).publish(payload)
    assert [sorted(text_of(share)) for share in collect(consumers, 3)] == [["b"], ["a", "c"]]


def test_unsubscribing_deletes_the_subscription_unless_another_consumer_has_it(client, topic):
    first, second = (client.consumer(topic, type="Shared") for _ in range(2))
    with refused("(?i)consumer|BrokerMetadata"):
        first.unsubscribe()
    assert topic.subscriptions() == ["work"]
    first.close()
    second.unsubscribe()
    assert topic.subscriptions() == []


@only("go", "java")
def test_force_unsubscribes_beside_another_consumer(client, topic):
    first = client.consumer(topic, type="Shared")
    client.consumer(topic, type="Shared", start="latest")
    topic.publish(b"a")
    first.unsubscribe_by_force()
    # The other may subscribe again at once, but then to a new subscription.
    assert topic.stats()["subscriptions"].get("work", {"msgBacklog": 0})["msgBacklog"] == 0


def test_a_pattern_covers_the_topics_that_match_and_no_others(broker, client, namespace):
    plain, split, other = (broker.topic(local, namespace) for local in ["orders-a", "orders-b", "old-orders-c"])
    broker.write("PUT", f"{split.path}/partitions", 2)
    for topic in [plain, split.partition(0), split.partition(1), other]:
        topic.publish(topic.name.encode())
    messages = client.consumer(f"persistent://{namespace}/orders-.*").take(3)
    assert sorted(it.topic for it in messages) == [plain.name, split.partition(0).name, split.partition(1).name]
    assert all(it.payload.decode() == it.topic for it in messages)
    assert other.subscriptions() == []


@only("go", "java")
def test_a_pattern_takes_in_a_topic_that_is_created_later(broker, client, namespace):
    """Go asks again and again. Java would ask only after an hour, and so relies on its watcher."""
    consumer = client.consumer(f"persistent://{namespace}/orders-.*")
    other = broker.topic("other", namespace)
    other.publish(b"x")
    for letter in "ab":
        broker.topic(f"orders-{letter}", namespace).publish(letter.encode())
        assert consumer.text(1) == letter
    assert other.subscriptions() == []
