"""An order queue: a paid order is shipped, with retries, and one that is not paid in 30 minutes is cancelled.

    python3 order_queue.py [--payment-timeout SECONDS]

It plays both the shop and the worker, over plain HTTP, and ends once its four orders are settled.
"""

import argparse
import json
import sys
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen
from uuid import uuid4

TOPIC = "http://127.0.0.1:8080/api/v1/topics/persistent/public/default/shop-orders"
WORKERS = "subscriptions/workers"
RETRIES = 3
# Stands in for a warehouse: how often shipping an item fails.
FAILURES = {"lamp": 2, "piano": 100}

Order = dict[str, str]


def call(method: str, route: str, body: object = None, key: str | None = None, **query: object) -> Any:
    # With a key, a request can be repeated after any failure, and its message is stored once.
    headers = {"Idempotency-Key": key} if key else {}
    data = None if body is None else json.dumps(body).encode()
    with urlopen(Request(f"{TOPIC}/{route}?{urlencode(query)}", data, headers, method=method), timeout=60) as answer:
        return json.loads(answer.read() or "null")


def place(item: str, timeout_seconds: float) -> Order:
    """The timer is a delayed message, so it outlasts restarts of the shop and of the broker."""
    order = {"id": str(uuid4()), "item": item}
    event, delay = order | {"event": "unpaid"}, round(timeout_seconds * 1000)
    timer = call("POST", "messages", event, key=f"unpaid-{order['id']}", deliverAfterMs=delay)
    return order | {"timer": timer["messageId"]}


def pay(order: Order) -> None:
    """Either the timer is cancelled or it fires, so no order is both shipped and cancelled."""
    try:
        call("DELETE", f"messages/{quote(order['timer'], safe='')}")
    except HTTPError as refusal:
        if refusal.code != 409:
            raise
        print(f"{order['item']}: paid too late")
    else:
        call("POST", "messages", order | {"event": "paid"}, key=f"paid-{order['id']}")


def handle(order: Order, failures: int) -> str:
    """Delivery is at least once, so a real handler must be safe to run twice for an order's id."""
    if order["event"] == "unpaid":
        return "cancelled, since it was not paid in time"
    if failures < FAILURES.get(order["item"], 0):
        raise ConnectionError("the warehouse does not answer")
    return "shipped"


def work(unsettled: set[str]) -> None:
    """Any number of workers can run this. The broker counts failures, and doubles the wait after each."""
    rules: dict[str, Any] = {"maxRedeliverCount": RETRIES, "redeliveryBackoffMillis": 200}
    while unsettled:
        for message in call("POST", f"{WORKERS}/receive", payloadEncoding="json", **rules)["messages"]:
            order, failures = message["payload"], message["redeliveryCount"]
            try:
                verdict, outcome = "ack", handle(order, failures)
            except ConnectionError as error:
                verdict, outcome = "nack", f"{error}; {'will retry' if failures < RETRIES else 'now a dead letter'}"
            call("POST", f"{WORKERS}/{verdict}", {"messageId": message["messageId"]})
            print(f"{order['item']}: {outcome}", flush=True)
            if verdict == "ack" or failures >= RETRIES:
                unsettled.discard(order["id"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Place four orders, pay for three, and work through them.")
    parser.add_argument("--payment-timeout", type=float, default=30 * 60, metavar="SECONDS", help="default: 1800")
    timeout = parser.parse_args().payment_timeout

    orders = []
    for item in ["tea", "lamp", "piano", "sofa"]:
        orders.append(place(item, timeout))
        if item != "sofa":
            pay(orders[-1])
    work({order["id"] for order in orders})


if __name__ == "__main__":
    try:
        main()
    except HTTPError as refusal:
        sys.exit(f"the broker refused with status {refusal.code}: {refusal.read().decode()}")
    except URLError as error:
        sys.exit(f"cannot reach {TOPIC}: {error.reason}")
