"""The web console's main tasks, in headless Chromium."""

import re
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from broker import standalone
from console import MARKUP, watched
from program import token_for, wait_until
from regions import topic_in
from servers import reserved_port


@pytest.fixture
def console(page):
    with watched(page) as console:
        yield console


@pytest.fixture
def tenant(guarded_broker, name):
    """The role of the same name administers it. It has the namespace shop."""
    guarded_broker.write("PUT", f"/tenants/{name}", {"adminRoles": [name], "allowedClusters": ["standalone"]})
    guarded_broker.write("PUT", f"/namespaces/{name}/shop")
    return name


@pytest.fixture
def start_at_one_address(tmp_path):
    with reserved_port() as port, ExitStack() as brokers:
        yield lambda: brokers.enter_context(standalone("--http", f"127.0.0.1:{port}", "--data-dir", tmp_path))


def test_an_open_broker_needs_no_sign_in_and_a_tenant_goes_from_creation_to_deletion(console, broker, name):
    console.open(broker)
    console.is_on("Cluster")
    expect(console.main.get_by_text("Healthy")).to_be_visible()
    console.page.get_by_role("link", name="Tenants").click()
    console.press("New tenant")
    console.answer("Create", {"Name": "no spaces"})
    expect(console.dialog.get_by_role("alert")).to_contain_text("no spaces")
    console.submit("Create", {"Name": name})
    expect(console.card("Namespaces")).to_contain_text("No namespaces yet")
    console.press("New namespace")
    console.submit("Create", {"Name": "shop"})
    expect(console.card("Topics")).to_contain_text("No topics yet")
    console.press("New topic")
    console.submit("Create", {"Name": MARKUP, "Partitions": 2})
    console.is_on(MARKUP)
    expect(console.column("Partition")).to_have_text([f"{MARKUP}-partition-{index}" for index in range(2)])

    console.choose("Delete topic")
    console.fill({"Name to confirm": "another"})
    expect(console.dialog.get_by_role("button", name="Delete topic")).to_be_disabled()
    console.submit("Delete topic", {"Name to confirm": MARKUP})
    expect(console.card("Topics")).to_contain_text("No topics yet")
    console.choose("Delete namespace")
    console.submit("Delete namespace", {"Name to confirm": "shop"})
    console.is_on(name)
    console.choose("Delete tenant")
    console.submit("Delete tenant", {"Name to confirm": name})
    assert broker.refusal("GET", f"/tenants/{name}") == 404
    console.open(broker, f"/tenants/{name}")
    console.is_on("Not found")


def test_a_tenant_admin_signs_in_sees_just_that_tenant_and_is_signed_out_by_a_revocation(
    console, guarded_broker, key, tenant
):
    page, token, urls = console.page, token_for(key, tenant), []
    page.on("request", lambda request: urls.append(request.url))
    console.open(guarded_broker, f"/tenants/{tenant}/quota", token="not.a.token")
    expect(page.get_by_role("alert")).to_contain_text("token")
    console.sign_in(f"Bearer {token}")
    expect(console.card("Quota and use")).to_contain_text("Only a superuser can change it")
    expect(page.get_by_role("button", name="Edit quota")).to_have_count(0)
    expect(page.get_by_role("navigation", name="Main").get_by_role("link")).to_have_text([re.compile(f"{tenant}$")])
    for path in ["/cluster", "/tenants/public"]:
        console.open(guarded_broker, path)
        console.is_on("You may not see this")
        console.follow("Go to the start")
        console.is_on(tenant)
    guarded_broker.request("POST", "/api/v1/revocations", {"subject": tenant})
    expect(page.get_by_role("alert")).to_contain_text("You were signed out")
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0
    assert [url for url in urls if token in url or not url.startswith(guarded_broker.url)] == []


def test_quotas_and_grants_are_set_and_hold(console, guarded_broker, key, tenant):
    console.open(guarded_broker, f"/tenants/{tenant}/quota", token=guarded_broker.token)
    console.press("Edit quota")
    console.submit("Save", {"Storage": 1.5, "Topics": 10})
    quota = guarded_broker.show(f"/tenants/{tenant}/quota")
    assert {field: limit for field, limit in quota.items() if limit} == {"storageBytes": 3 << 29, "topics": 10}
    expect(console.column("Limit")).to_contain_text(["1.5 GiB", "10"])

    topic, headers = (
        guarded_broker.topic("orders", f"{tenant}/shop"),
        {"Authorization": f"Bearer {token_for(key, MARKUP)}"},
    )
    console.open(guarded_broker, f"/namespaces/{tenant}/shop/grants")
    console.press("New grant")
    console.submit("Grant", {"Role": MARKUP, "produce": True})
    assert topic.call("POST", "messages", b"let in", headers).status == 200
    console.open(guarded_broker, f"/topics{topic.path}/grants")
    expect(console.column("Role")).to_have_text([MARKUP])
    console.follow("Namespace")
    console.choose("Revoke", menu=f"Actions for {MARKUP}")
    console.submit("Revoke")
    assert guarded_broker.read(f"/namespaces/{tenant}/shop/permissions") == {}
    console.open(guarded_broker, f"/tenants/{tenant}/audit")
    expect(console.column("Action").first).to_contain_text(f"DELETE /admin/v2/namespaces/{tenant}/shop/permissions")
    console.page.get_by_role("button", name="Sign out").click()
    console.is_on("Sign in to Geminga")


def test_a_policy_is_set_inherited_overridden_and_cleared(console, broker, namespace):
    topic = broker.topic("orders", namespace)
    topic.subscribe()
    console.open(broker, f"/namespaces/{namespace}/policies")
    console.press("Edit Message TTL")
    console.answer("Save", {"Expire after": 2})
    expect(console.page.get_by_role("alertdialog")).to_contain_text("never delivered")
    assert broker.is_unset(f"/namespaces/{namespace}/messageTTL")
    console.submit("Set it")
    assert broker.read(f"/namespaces/{namespace}/messageTTL") == 7200

    console.open(broker, f"/topics{topic.path}/policies")
    console.is_on("orders")
    expect(console.group("Message TTL").locator(".policy-value")).to_have_text("2 hours")
    console.press("Edit Publish rate")
    console.submit("Save", {"Messages a second": 500})
    expect(console.group("Publish rate")).to_contain_text("500 messages a second")
    assert broker.read(f"{topic.path}/publishRate")["publishThrottlingRateInMsg"] == 500
    console.press("Clear Publish rate")
    console.submit("Clear")
    assert broker.is_unset(f"{topic.path}/publishRate")


def test_topics_are_searched_and_paged_by_keyboard_and_each_view_has_a_link(console, broker, namespace, name):
    page, names = console.page, [f"{name}-t{number:02}" for number in range(27)]
    for local in names:
        broker.write("PUT", broker.topic(local, namespace).path)
    console.open(broker, f"/namespaces/{namespace}")
    expect(console.column("Topic")).to_have_text(names[:25])
    console.press("Next")
    expect(page.get_by_role("navigation", name="Pages")).to_contain_text("26–27 of 27")  # noqa: RUF001
    page.reload()
    expect(console.column("Topic")).to_have_text(names[25:])
    console.press("Previous")
    expect(console.column("Topic")).to_have_text(names[:25])
    page.keyboard.type("/-T2")
    expect(console.column("Topic")).to_have_text(names[20:])
    expect(console.column("Backlog")).to_have_text(["0"] * 7)
    assert page.url.endswith("?search=-T2")
    page.keyboard.type(MARKUP)
    expect(console.card("Topics")).to_contain_text(f"Nothing here has “-T2{MARKUP}”")
    page.keyboard.press("Control+k")
    page.keyboard.type(f"{namespace}/{names[3]}\n")
    console.is_on(names[3])
    expect(console.main.get_by_role("heading", level=1)).to_be_focused()


def test_what_is_published_is_tailed_as_text_until_the_topic_is_deleted(console, broker, topic):
    topic.publish(b"\x00\xff", b'{"id":12345678901234567890}')
    console.open(broker, f"/topics{topic.path}/messages")
    expect(console.messages()).to_have_text(['{"id":12345678901234567890}', "00 ff"])
    console.press("Publish")
    console.answer("Publish", {"Payload": MARKUP, "Key": MARKUP, "Properties": "region"})
    expect(console.dialog.get_by_role("alert")).to_contain_text("Line 1 of the properties")
    console.submit("Publish", {"Properties": f"region=eu\nnote={MARKUP}"})
    expect(console.messages().first).to_have_text(MARKUP)
    console.messages().first.click()
    expect(console.main.locator("pre")).to_have_text(MARKUP)
    expect(console.main.get_by_role("definition")).to_contain_text([MARKUP, MARKUP])
    assert topic.contents()[-1] == MARKUP.encode()

    expect(console.main.get_by_role("status")).to_have_text("Paused")
    topic.publish(b"meanwhile")
    console.press("Resume")
    expect(console.messages()).to_contain_text(["meanwhile", MARKUP, "id", "00 ff"])
    expect(console.messages()).to_have_count(4)
    console.main.get_by_label("Filter").fill("region = 'eu'")
    console.press("Apply")
    expect(console.messages()).to_have_text([MARKUP])

    broker.write("DELETE", f"{topic.path}?force=true")
    expect(console.card("Messages")).to_contain_text("does not exist")
    assert broker.refusal("GET", f"{topic.path}/stats") == 404


def test_charts_follow_a_topic_and_a_subscription_lists_its_consumers(console, broker, topic):
    consumer = topic.consumer(consumerName=MARKUP, subscriptionType="Shared")
    console.open(broker, f"/topics{topic.path}")
    expect(console.figure("Backlog")).to_have_text("0")
    topic.publish(b"1", b"2", b"3")
    consumer.payloads(3)
    expect(console.card("Write latency")).to_contain_text(re.compile(r"p99 [\d.]+ m?s"))
    expect(console.card("Backlog")).to_contain_text("Waiting 3")
    expect(console.card("Messages")).to_contain_text(re.compile(r"In [\d.]*[1-9]"))
    console.card("Backlog").get_by_role("img").focus()
    for _ in range(20):
        console.page.keyboard.press("ArrowLeft")
    expect(console.card("Backlog")).to_contain_text("Waiting 0")
    console.follow("work")
    expect(console.column("Consumer")).to_have_text([MARKUP])
    expect(console.column("Unacked")).to_have_text(["3"])


def test_a_backlog_is_peeked_skipped_and_reset(console, broker, topic, connect):
    subscription = f"50% {MARKUP}"
    broker.write("PUT", topic.path)
    console.open(broker, f"/topics{topic.path}")
    console.press("New subscription")
    console.submit("Create", {"Name": subscription})
    payloads = [f"{number} {MARKUP}" for number in range(13)]
    for payload in payloads[:11]:
        topic.call("POST", "messages", payload.encode()).json()
    connect("python", broker.pulsar_url).publish(topic, *[payload.encode() for payload in payloads[11:]], batch=2)
    console.follow(subscription)
    console.follow("Backlog")
    expect(console.messages()).to_have_text(payloads[:10])
    console.press("Skip…")
    console.page.keyboard.press("Escape")
    assert topic.backlog(subscription) == 12
    console.press("Skip…")
    console.submit("Skip", {"How many": 9})
    expect(console.messages()).to_have_text(payloads[9:])
    console.press("Reset…")
    console.submit("Reset", {"Reset to": "The earliest message that is kept"})
    console.press("Next")
    expect(console.messages()).to_have_text(payloads[10:])
    console.messages().nth(1).click()
    batched_id = console.main.get_by_role("definition").first.inner_text()
    console.press("Reset…")
    console.submit("Reset", {"Reset to": "A message, by its id", "Message id": batched_id})
    expect(console.messages()).to_have_text(payloads[11:])
    console.choose("Delete subscription")
    console.submit("Delete subscription")
    expect(console.card("Subscriptions")).to_contain_text("No subscriptions")


def test_dead_letters_are_shown_and_replayed(console, broker, partitioned):
    partitioned.subscribe()
    console.open(broker, f"/topics{partitioned.path}/subscriptions/work/dead-letters")
    expect(console.card("Dead letters")).to_contain_text("No dead letters")
    console.press("Set a limit…")
    console.submit("Save", {"Redeliveries": 1})
    partitioned.publish(MARKUP.encode())
    receive = "subscriptions/work/receive"
    for _ in range(2):
        [message] = partitioned.call("POST", receive).json()["messages"]
        partitioned.call("POST", "subscriptions/work/nack", {"messageId": message["messageId"]})
    wait_until(lambda: broker.read(f"{partitioned.path}/partitioned-stats")["subscriptions"]["work"]["msgBacklog"] == 0)
    console.press("Refresh")
    expect(console.messages()).to_have_text([MARKUP])
    console.press("Replay…")
    console.submit("Replay")
    expect(console.card("Dead letters")).to_contain_text("No dead letters")
    [message] = partitioned.call("POST", receive, payloadEncoding="text").json()["messages"]
    assert message["payload"] == MARKUP


def test_a_lost_broker_is_reported_and_a_tail_goes_on_where_it_was(console, start_at_one_address):
    broker = start_at_one_address()
    broker.topic("orders").publish(b"before")
    console.open(broker, f"/topics{broker.topic('orders').path}/messages")
    expect(console.messages()).to_have_text(["before"])
    broker.stop()
    expect(console.main.get_by_role("status")).to_have_text("Reconnecting")
    broker = start_at_one_address()
    broker.topic("orders").publish(b"after")
    expect(console.messages()).to_have_text(["after", "before"])
    console.follow("Overview")
    expect(console.figure("Backlog")).to_be_visible()
    broker.stop()
    expect(console.page.get_by_role("alert")).to_contain_text("These figures are old")
    console.follow("Policies")
    console.is_on("The broker cannot be reached")


def test_a_phone_shows_long_names_within_its_width_and_the_theme_is_kept(console, broker, name):
    page, topic = console.page, broker.topic(name + "w" * 150)
    topic.subscribe("s" * 150)
    topic.publish(b"m" * 1000)
    page.set_viewport_size({"width": 360, "height": 740})
    for path, text in [("", "No producer"), ("/messages", "mmm"), (f"/subscriptions/{'s' * 150}", "No consumer")]:
        console.open(broker, f"/topics{topic.path}{path}")
        expect(console.main).to_contain_text(text)
        assert console.fits_its_window(), path
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_role("button", name="Menu").click()
    page.get_by_role("button", name="Theme").click()
    page.get_by_role("menuitemradio", name="Dark").click()
    page.reload()
    expect(page.locator("body")).not_to_have_css("background-color", light)


def test_a_replicated_topic_shows_each_cluster_s_backlog_and_why_it_waits(console, world, regions):
    east, west = regions("east", "west")
    world.cut_off(west)
    topic_in(east).publish(b"a", b"b", b"c")
    console.open(east.broker, "/topics/persistent/shop/live/orders")
    expect(console.main).to_contain_text("Replication to west waits")
    backlog = console.card("Replication").get_by_role("cell").nth(1)
    expect(backlog).to_have_text("3")
    world.mend()
    expect(backlog).to_have_text("0")


def test_a_function_is_written_tried_mended_stopped_and_deleted(console, broker, namespace):
    console.open(broker, f"/namespaces/{namespace}/functions")
    expect(console.main).to_contain_text("No functions or connectors")
    console.press("New function")
    fields = {"Name": "shout", "Code": "\nexport default (", "Input topics": "quiet", "Output topic": "loud"}
    console.answer("Create", fields)
    expect(console.dialog.get_by_role("alert")).to_contain_text("line 2")
    console.submit("Create", {"Code": "export default (input) => { console.log(input); throw new Error(input); }"})
    console.is_on("shout")
    broker.topic("quiet", namespace).publish(MARKUP.encode())
    expect(console.card("Latest errors")).to_contain_text(MARKUP)
    console.follow("Log")
    expect(console.card("Log")).to_contain_text(MARKUP)

    console.follow("Code")
    console.press("Edit")
    console.submit("Save", {"Code": "export default (input) => input.toUpperCase()"})
    expect(console.card("Code")).to_contain_text("toUpperCase")
    console.press("Trigger")
    console.submit("Publish", {"Payload": "hi"})
    expect(console.page.get_by_text("It returned: HI")).to_be_visible()
    assert sorted(broker.topic("loud", namespace).contents()) == [MARKUP.upper().encode(), b"HI"]

    console.press("Stop")
    expect(console.main.get_by_text("Stopped")).to_be_visible()
    console.choose("Delete function…")
    console.submit("Delete function", {"Name to confirm": "shout"})
    expect(console.main).to_contain_text("No functions or connectors")
