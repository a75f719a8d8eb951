"""Subscriptions that follow their consumers."""

import pytest

from cluster import eventually
from messages import numbered
from regions import acknowledge, backlog_in, receive, shown, stats_in, topic_in, wait_for_backlog, wait_until_forwarded
from sockets import RefusedError

REPLICATED = {"replicateSubscriptionState": "true", "subscriptionType": "Shared"}


def publish_everywhere(regions, label, count):
    """The clusters then hold them in different orders."""
    for region in regions:
        topic_in(region).publish(*(f"{label} {region.name} {number}".encode() for number in range(count)))
    for region in regions:
        wait_until_forwarded(region, *(other for other in regions if other is not region))


def test_holes_between_acks_reach_every_cluster_whoever_published_the_messages(regions):
    all_three = east, west, north = regions("east", "west", "north")
    publish_everywhere(all_three, "before it began", 3)
    consumer = topic_in(east).consumer(**REPLICATED)
    for label in "ab":
        publish_everywhere(all_three, label, 10)
    ids = receive(consumer, 60)
    acknowledge(consumer, list(ids.values())[1::2])
    for region in (west, north):
        wait_for_backlog(region, 30)
        assert backlog_in(region) == sorted(list(ids)[::2])

    # After a restart, each must read again where its entries have come from.
    for region in all_three:
        region.kill()
        region.start()
    consumer = topic_in(west).consumer(subscriptionType="Shared")
    ids = receive(consumer, 30)
    acknowledge(consumer, list(ids.values())[5:])
    for region in (east, north):
        wait_for_backlog(region, 5)
        assert backlog_in(region) == sorted(list(ids)[:5])


def test_an_ack_waits_for_a_message_that_a_third_cluster_sends_late(world, regions):
    east, west, north = regions("east", "west", "north")
    consumer = topic_in(east).consumer(**REPLICATED)
    wait_for_backlog(west, 0)
    world.links["north", "west"].cut()
    topic_in(north).publish(b"late", b"kept")
    wait_until_forwarded(north, east)
    topic_in(east).publish(b"own", b"also kept")
    ids = receive(consumer, 4)
    wait_for_backlog(west, 2)
    acknowledge(consumer, [ids[b"late"], ids[b"own"]])
    wait_for_backlog(west, 1)
    world.mend()
    wait_until_forwarded(north, west)
    wait_for_backlog(west, 2)
    assert backlog_in(west) == [b"also kept", b"kept"]


def test_only_what_was_consumed_is_acknowledged_elsewhere(regions):
    east, west = regions("east", "west")
    topic_in(west).subscribe(place={"ledgerId": -1, "entryId": -1})
    topic_in(west).publish(b"before")
    topic_in(west).producer().publish(b"local", disableReplication=True)
    wait_until_forwarded(west, east)
    consumer = topic_in(east).consumer(**REPLICATED)
    topic_in(west).publish(b"consumed")
    wait_for_backlog(west, 3)
    acknowledge(consumer, list(receive(consumer, 1).values()))
    wait_for_backlog(west, 2)
    assert backlog_in(west) == [b"before", b"local"]

    # Nor does an ack come back, to undo a reset.
    consumer.close()
    east.broker.write("POST", f"{topic_in(east).path}/subscription/work/resetcursor/0")
    topic_in(west).publish(b"last")
    wait_for_backlog(east, 3)
    consumer = topic_in(west).consumer(subscriptionType="Shared")
    acknowledge(consumer, [receive(consumer, 3)[b"last"]])
    wait_for_backlog(east, 2)
    assert backlog_in(east) == [b"before", b"consumed"]


def test_a_part_of_a_batch_and_a_cancelled_delay_carry_over(regions, connect):
    east, west = regions("east", "west")
    java = connect("java", east.broker.pulsar_url)
    java.consumer(topic_in(east), is_replicated=True).close()
    java.publish(topic_in(east), *numbered(4), batch=4)
    consumer = topic_in(east).consumer(subscriptionType="Shared")
    ids = receive(consumer, 4)
    acknowledge(consumer, [ids[b"0"], ids[b"2"]])
    delayed = topic_in(east).producer().publish(b"timeout", deliverAfterMs=3_600_000)
    wait_for_backlog(west, 2)
    assert topic_in(east).call("DELETE", f"messages/{delayed}").status == 204
    wait_for_backlog(west, 1)
    assert list(receive(topic_in(west).consumer(), 2)) == [b"1", b"3"]


def test_it_is_turned_on_and_off_and_refused_where_it_cannot_work(regions):
    east, west = regions("east", "west")
    topic = topic_in(east)
    status = f"{topic.subscribe()}/replicatedSubscriptionStatus"
    assert east.broker.read(status) == {topic.name: False}
    east.broker.write("POST", status, True)
    east.broker.write("PUT", f"{topic.path}/subscription/work/properties", {"team": "a"})
    eventually(lambda: stats_in(west)["subscriptions"].get("work", {}).get("isReplicated"))
    east.broker.write("POST", status, False)
    east.broker.write("PUT", f"{topic.path}/subscription/other?replicated=true")
    topic.publish(b"a")
    wait_for_backlog(west, 1, "other")
    for name in ["work", "other"]:
        east.broker.write("POST", f"{topic.path}/subscription/{name}/skip_all")
    wait_for_backlog(west, 0, "other")
    assert topic_in(west).backlog() == 1
    for query in [{"subscriptionMode": "NonDurable"}, {"subscriptionType": "Broadcast"}]:
        with pytest.raises(RefusedError, match=r"400 .*replicated"):
            topic.consumer("third", **REPLICATED | query)


def test_acks_wait_while_the_filters_differ_and_hold_up_no_other_subscription(regions):
    east, west = regions("east", "west")
    topic_in(west).consumer("picky", filter="colour = 'red'").close()
    topic_in(east).consumer("picky", filter="colour = 'blue'", **REPLICATED).close()
    topic_in(east).consumer(**REPLICATED).close()
    topic_in(east).producer().publish(b"a", properties={"colour": "red"})
    wait_for_backlog(west, 1)
    for name in ["picky", "work"]:
        east.broker.write("POST", f"{topic_in(east).path}/subscription/{name}/skip_all")
    wait_for_backlog(west, 0)
    eventually(lambda: "another filter" in stats_in(east)["replication"]["west"].get("error", ""))
    assert topic_in(west).backlog("picky") == 1
    west.broker.write("DELETE", f"{topic_in(west).path}/subscription/picky")
    wait_for_backlog(west, 0, "picky")


def test_a_cancellation_does_not_overtake_its_message(regions):
    east, west = regions("east", "west")
    topic_in(east).consumer(**REPLICATED).close()
    wait_for_backlog(west, 0)
    east.broker.write("POST", f"{topic_in(east).path}/publishRate", {"publishThrottlingRateInMsg": 2})
    eventually(lambda: shown(west, f"{topic_in(west).path}/publishRate"))
    # The other cluster takes these as slowly as this one does, behind its own.
    producer = topic_in(west).producer()
    for _ in range(6):
        producer.send({"payload": "", "disableReplication": True})
    delayed = topic_in(east).producer().publish(b"timeout", deliverAfterMs=3_600_000)
    assert topic_in(east).call("DELETE", f"messages/{delayed}").status == 204
    topic_in(east).publish(b"last")
    assert [producer.receive()["result"] for _ in range(6)] == ["ok"] * 6
    wait_until_forwarded(east, west)
    wait_for_backlog(west, 7)
