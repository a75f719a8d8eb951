"""examples/chat, and through it the SDK, in headless Chromium. The page and the broker are on different ports."""

import os
import shutil
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from broker import standalone
from program import ROOT
from servers import reserved_port

MARKUP = "<img src=x onerror=\"window.ran=1\"><script>window.ran=1</script></p><b>&amp; grüße</b> '世界' 🌍"


@pytest.fixture
def serve(tmp_path):
    """Gives the URL of a copy of the example that names another broker."""
    folder = shutil.copytree(ROOT / "examples/chat", tmp_path / "chat")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as site:
        Thread(target=site.serve_forever, args=[0.01], daemon=True).start()

        def serve_for(broker):
            index = folder / "index.html"
            index.write_text(index.read_text().replace("127.0.0.1:8080", broker.address))
            return f"http://127.0.0.1:{site.server_port}/"

        yield serve_for
        site.shutdown()


@pytest.fixture(params=["standalone", "gateway"])
def start(request, tmp_path):
    """Starts what the pages connect to, at the same address each time."""
    with ExitStack() as stack:
        flags = ("--http", f"127.0.0.1:{stack.enter_context(reserved_port())}")
        if request.param == "standalone":
            yield lambda: stack.enter_context(standalone(*flags, "--data-dir", tmp_path / "data"))
            return
        if not (os.environ.get("TEST_POSTGRES_URL") and os.environ.get("TEST_REDIS_URL")):
            pytest.skip("a cluster needs Postgres and Redis")
        cluster = request.getfixturevalue("cluster")
        cluster.start().stop()
        yield lambda: cluster.connect(cluster.launch("gateway", *flags))


def join(page, url, name, room):
    page.goto(url)
    page.get_by_label("Your name").fill(name)
    page.get_by_label("Room").fill(room)
    page.get_by_role("button", name="Join").click()


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def lines(page):
    return page.get_by_role("log").locator(".text")


def test_a_restart_in_mid_conversation_loses_and_repeats_nothing(page, serve, start):
    broker, other = start(), page.context.new_page()
    url, pages = serve(broker), {"left": page, "right": other}
    for name, it in pages.items():
        join(it, url, name, "lobby")
    say(page, "hello")
    expect(lines(other)).to_have_text(["hello"])

    # Each page goes on talking, so that the kill finds sends, receipts and deliveries under way.
    talk = """name => {
        window.said = 0;
        window.talking = setInterval(() => {
            document.querySelector("[name=text]").value = `${name} ${said++}`;
            document.querySelector("#compose").requestSubmit();
        }, 25);
    }"""
    for name, it in pages.items():
        it.evaluate(talk, name)
    expect(lines(page).filter(has_text="right 5").first).to_be_attached()
    broker.process.kill()
    broker.process.wait()
    counts = {}
    for name, it in pages.items():
        expect(it.get_by_role("status")).to_have_text("Reconnecting…")
        counts[name] = it.evaluate("clearInterval(talking), said")
    say(page, "is anyone there?")
    expect(page.get_by_label("Not yet delivered")).to_contain_text("is anyone there?")

    broker = start()
    for it in pages.values():
        expect(it.get_by_role("status")).to_have_text("Connected")
        expect(it.get_by_label("Not yet delivered").locator("li")).to_have_count(0)
    say(other, "goodbye")
    for it in pages.values():
        expect(lines(it).last).to_have_text("goodbye")
    shown = lines(page).all_text_contents()
    assert shown == lines(other).all_text_contents()
    for name, count in counts.items():
        assert [it for it in shown if it.startswith(name)] == [f"{name} {number}" for number in range(count)]
    assert [it for it in shown if not it.startswith(tuple(pages))] == ["hello", "is anyone there?", "goodbye"]


def test_markup_stays_text_and_an_odd_message_ends_nothing(page, serve, broker, name):
    room = f"<i>{name}&?#% +"
    broker.topic(f"chat-{room}").publish(b"\xff", b"null")
    join(page, serve(broker), "<u>someone</u>", room)
    say(page, MARKUP)
    expect(lines(page)).to_have_text(["(not a chat message)"] * 2 + [MARKUP])
    expect(page.get_by_role("log").locator(".name").last).to_have_text("<u>someone</u>")
    expect(page.get_by_role("heading")).to_have_text(f"# {room}")
    assert page.locator("body").locator("img, script, b, u, i").count() == 0
    assert page.evaluate("window.ran") is None


def test_a_page_is_told_why_it_is_refused(page, serve, guarded_broker):
    join(page, serve(guarded_broker), "someone", "lobby")
    expect(page.get_by_role("alert")).to_contain_text("a token is needed")


def test_a_page_sends_any_bytes_with_a_token_and_cancels_a_delay(page, serve, guarded_broker, name):
    page.goto(serve(guarded_broker))
    script = """async ([url, token, topic]) => {
        const client = new (await import("geminga")).Client({ url, token: async () => token });
        const [producer, consumer] = [await client.producer(topic), await client.consumer(topic, "work")];
        await producer.cancel((await producer.send("never", { delayMs: 60_000 })).id);
        const bytes = Uint8Array.from({ length: 300_001 }, (_, index) => index % 257);
        await producer.send(bytes);
        const message = await consumer.receive();
        await message.ack();
        await client.close();
        return String(message.bytes()) === String(bytes);
    }"""
    assert page.evaluate(script, [guarded_broker.url, guarded_broker.token, name])
    assert guarded_broker.topic(name).backlog() == 0
