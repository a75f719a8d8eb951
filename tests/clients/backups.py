"""What the tests of backups store, and expect to find again."""

from contextlib import closing

BACKED_UP = [b"a", b"b", b"c", b"d"]


def fill_orders(broker):
    """One subscription has acknowledged nothing, and the other has left a hole."""
    topic = broker.topic("orders")
    topic.subscribe("audit")
    with closing(topic.consumer("work")) as consumer:
        ids = topic.publish(*BACKED_UP)
        assert consumer.payloads(4) == BACKED_UP
        for message_id in [ids[0], ids[2]]:
            assert consumer.ask({"messageId": message_id, "context": "saved"})["result"] == "ok"


def check_orders(broker, added=()):
    """Gives the id of a new message, which shows that nothing else comes before it."""
    topic = broker.topic("orders")
    (message_id,) = topic.publish(b"new")
    for subscription, left in [("audit", BACKED_UP), ("work", [b"b", b"d"])]:
        expected = [*left, *added, b"new"]
        assert topic.backlog(subscription) == len(expected)
        with closing(topic.consumer(subscription)) as consumer:
            assert consumer.payloads(len(expected)) == expected
    return message_id
