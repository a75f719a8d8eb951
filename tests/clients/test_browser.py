"""examples/browser.html and /docs, in headless Chromium."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from browsers import FOREIGN_HOST
from program import ROOT


@pytest.fixture(scope="module")
def site_port():
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=ROOT / "examples")) as site:
        Thread(target=site.serve_forever, daemon=True).start()
        yield site.server_port
        site.shutdown()


@pytest.fixture
def visit(page, site_port):
    def connect(topic, token="", host="127.0.0.1"):
        page.goto(f"http://{host}:{site_port}/browser.html")
        page.get_by_label("Broker").fill(f"ws://{topic.broker.address}")
        page.get_by_label("Topic").fill(f"{topic.namespace}/{topic.local}")
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Connect").click()

    return connect


def send(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()


def choose_file(page, content):
    expect(page.get_by_label("file")).to_be_enabled()
    page.get_by_label("file").set_input_files({"name": "app.log", "mimeType": "text/plain", "buffer": content})


def shown(page, stored, received):
    expect(page.get_by_role("status")).to_have_text(f"{stored} stored, {received} received")
    return page.locator("#messages li").all_text_contents()


def test_typed_text_is_stored_and_shown_as_text(page, visit, topic):
    text = '<b>grüße</b> & "世界" 🌍'
    topic.publish(b"earlier")
    visit(topic)
    send(page, text)
    assert shown(page, stored=1, received=2) == ["earlier", text]
    assert topic.contents() == [b"earlier", text.encode()]


def test_each_line_of_a_file_is_a_message_and_the_last_thousand_are_shown(page, visit, topic):
    lines = [f"line {number}" for number in range(1200)] + ["", "  last"]
    visit(topic)
    choose_file(page, "".join(f"{line}\n" for line in lines).encode())
    assert shown(page, stored=len(lines), received=len(lines)) == lines[-1000:]
    assert topic.contents() == [line.encode() for line in lines]


def test_a_message_that_is_not_text_is_named_and_the_next_is_shown(page, visit, topic):
    topic.publish(b"\xff", b"next")
    visit(topic)
    first, second = shown(page, stored=0, received=2)
    assert "not UTF-8" in first
    assert second == "next"


def test_connecting_again_leaves_the_first_topic(page, visit, broker, topic):
    other = broker.topic(f"{topic.local} other+")
    topic.publish(b"first")
    other.publish(b"second")
    visit(topic)
    assert shown(page, stored=0, received=1) == ["first"]
    page.get_by_label("Topic").fill(f"{other.namespace}/{other.local}")
    page.get_by_role("button", name="Connect").click()
    topic.wait_for_consumers(0)
    assert shown(page, stored=0, received=1) == ["second"]


def test_a_token_travels_as_a_subprotocol_and_not_in_the_url(page, visit, guarded_broker, name):
    urls = []
    page.on("websocket", lambda socket: urls.append(socket.url))
    visit(guarded_broker.topic(name), token=guarded_broker.token)
    send(page, "let in")
    assert shown(page, stored=1, received=1) == ["let in"]
    assert [guarded_broker.token in url for url in urls] == [False, False]


def test_without_its_token_the_page_says_what_to_check(page, visit, guarded_broker, name):
    visit(guarded_broker.topic(name))
    expect(page.get_by_role("alert")).to_contain_text("token")
    expect(page.get_by_role("button", name="Send")).to_be_disabled()


def test_a_foreign_page_is_refused(page, visit, broker, topic):
    with page.expect_console_message(lambda message: "403" in message.text):
        visit(topic, host=FOREIGN_HOST)
    expect(page.get_by_role("alert")).to_contain_text("--allow-origin")
    assert broker.refusal("GET", f"{topic.path}/stats") == 404


def test_an_allowed_page_may_publish_and_read_admin_answers(page, visit, start_broker, site_port):
    broker = start_broker("--allow-origin", f"http://{FOREIGN_HOST}:{site_port}")
    visit(broker.topic("orders"), host=FOREIGN_HOST)
    send(page, "allowed")
    assert shown(page, stored=1, received=1) == ["allowed"]
    # The header makes the browser ask first.
    fetch = "url => fetch(url, {headers: {'Content-Type': 'application/json'}}).then(answer => answer.json())"
    assert page.evaluate(fetch, f"{broker.url}/admin/v2/tenants") == ["public"]


def test_a_foreign_name_for_the_broker_is_refused(page, broker):
    answer = page.goto(broker.url.replace("127.0.0.1", FOREIGN_HOST) + "/admin/v2/tenants")
    assert answer.status == 403
    assert "--allow-origin" in answer.json()["reason"]


def test_the_docs_render_and_work_with_nothing_from_another_host(page, broker):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"{broker.url}/docs")
    page.get_by_role("link", name="tenants", exact=True).click()
    page.get_by_text("List tenants", exact=True).click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"public"')
    assert f"{broker.url}/openapi.json" in urls
    assert [url for url in urls if not url.startswith((f"{broker.url}/", "data:"))] == []


def test_an_event_source_reads_what_fetch_publishes(page, site_port, guarded_broker, name):
    page.goto(f"http://127.0.0.1:{site_port}/browser.html")
    script = """([topic, token]) => new Promise((resolve, reject) => {
        const source = new EventSource(`${topic}/events?payloadEncoding=text&token=${token}`);
        const headers = { Authorization: `Bearer ${token}`, "Idempotency-Key": "1" };
        source.onopen = () => fetch(`${topic}/messages`, { method: "POST", headers, body: "hello" }).catch(reject);
        source.onmessage = ({ data }) => resolve(JSON.parse(data).payload);
        source.onerror = reject;
    })"""
    topic = f"{guarded_broker.url}/api/v1/topics{guarded_broker.topic(name).path}"
    assert page.evaluate(script, [topic, guarded_broker.token]) == "hello"
