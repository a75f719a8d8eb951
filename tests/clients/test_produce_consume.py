"""`geminga produce` and `geminga consume`"""

import json
import random
import signal
import socket
import subprocess

import pytest

from program import PATIENCE, complaint_of, next_line, output_of, run, started, wait_until

LIMIT = 100


@pytest.fixture
def limited(start_broker):
    """A topic that takes payloads of up to LIMIT bytes."""
    return start_broker("--max-message-size", LIMIT).topic("limited")


def test_each_m_is_a_message_and_a_short_name_is_in_public_default(broker, topic):
    done = run("produce", topic.local, "--url", broker.url, "-m", "one", "-m", "", "-m", "-two\nlines")
    assert (done.returncode, done.stdout) == (0, b"")
    assert "3 messages" in done.stderr
    assert topic.contents() == [b"one", b"", b"-two\nlines"]


@pytest.mark.parametrize(
    ("content", "payloads"),
    [
        pytest.param(b"a\nb\n", [b"a", b"b"], id="lines"),
        pytest.param(b"a\nb", [b"a", b"b"], id="no last line feed"),
        pytest.param(b"\n\na\n\n", [b"", b"", b"a", b""], id="empty lines"),
        pytest.param(b"a\r\n\r\nb\rc\r\n", [b"a\r", b"\r", b"b\rc\r"], id="CRLF"),
        pytest.param(b"\xef\xbb\xbfa\n", [b"\xef\xbb\xbfa"], id="byte-order mark"),
        pytest.param(b"\x00\xff\n\xe9\n", [b"\x00\xff", b"\xe9"], id="not UTF-8"),
        pytest.param(b"", [], id="nothing"),
    ],
)
def test_exact_input_is_cut_at_line_feeds_and_every_other_byte_comes_back(topic, content, payloads):
    output_of("produce", *topic.words, "--exact", stdin=content)
    assert topic.contents() == payloads
    assert output_of("consume", *topic.words, "-n", len(payloads)) == b"".join(it + b"\n" for it in payloads)


def test_a_file_comes_back_the_same_with_no_subscription_made_first(topic, tmp_path):
    file = tmp_path / "app.log"
    file.write_bytes(b"".join(b"%d %s\n" % (number, b"x" * (number % 97)) for number in range(10_000)))
    output_of("produce", *topic.words, "--file", file)
    assert output_of("consume", *topic.words, "-n", 10_000) == file.read_bytes()


@pytest.mark.parametrize("file", ["absent.log", "folder"])
def test_a_file_that_cannot_be_read_is_named_and_creates_no_topic(broker, topic, tmp_path, file):
    (tmp_path / "folder").mkdir()
    assert str(tmp_path / file) in complaint_of("produce", *topic.words, "--file", tmp_path / file)
    assert broker.refusal("GET", f"{topic.path}/stats") == 404


def test_raw_input_is_one_message_and_comes_back_byte_for_byte(topic, tmp_path):
    content = random.Random(1).randbytes(300_000) + b"\r\n"
    (tmp_path / "image").write_bytes(content)
    output_of("produce", *topic.words, "--raw", "--file", tmp_path / "image")
    output_of("produce", *topic.words, "--raw", stdin=b"")
    assert topic.contents() == [content, b""]
    assert output_of("consume", *topic.words, "--raw", "-n", 2) == content


def test_json_is_one_line_a_message_with_its_key_and_properties(topic):
    output_of("produce", *topic.words, "-m", "a\nb", "-m", "c", "--key", "k", "--property", "sum=1+1=2")
    messages = map(json.loads, output_of("consume", *topic.words, "--json", "-n", 2).splitlines())
    assert [(it["payload"], it["key"], it["properties"], it["topic"]) for it in messages] == [
        (payload, "k", {"sum": "1+1=2"}, topic.name) for payload in ["YQpi", "Yw=="]
    ]


def test_a_line_over_the_limit_is_named_and_only_those_before_it_are_stored(limited):
    complaint = complaint_of("produce", *limited.words, stdin=b"x" * LIMIT + b"\n" + b"y" * (LIMIT + 1) + b"\nz\n")
    assert "line 2" in complaint
    assert "--max-message-size" in complaint
    assert limited.contents() == [b"x" * LIMIT]


def test_raw_input_or_an_m_over_the_limit_stores_nothing(limited):
    assert "--max-message-size" in complaint_of("produce", *limited.words, "--raw", stdin=bytes(LIMIT + 1))
    assert "--max-message-size" in complaint_of("produce", *limited.words, "-m", "a", "-m", "x" * (LIMIT + 1))
    assert limited.contents() == []


def test_utf_16_that_would_be_cut_wrongly_is_refused(topic):
    assert "UTF-16" in complaint_of("produce", *topic.words, "--exact", stdin="a\r\nb\r\n".encode("utf-16"))
    assert "UTF-16" in complaint_of("produce", *topic.words, stdin="a\r\nb\r\n".encode("utf-16-le"))
    assert topic.contents() == []


def test_a_line_goes_through_while_the_input_is_still_open(topic):
    with started("produce", *topic.words) as producer, started("consume", *topic.words) as consumer:
        for line in [b"1\n", b"second\n"]:
            producer.stdin.write(line)
            assert next_line(consumer) == line
        producer.stdin.close()
        assert producer.wait(PATIENCE) == 0


def test_a_subscription_goes_on_where_it_stopped_and_a_reader_does_not(topic):
    topic.publish(b"a", b"b", b"c", b"d")
    assert [output_of("consume", *topic.words, "-n", 2) for _ in range(2)] == [b"a\nb\n", b"a\nb\n"]
    assert [output_of("consume", *topic.words, "-s", "work", "-n", 2) for _ in range(2)] == [b"a\nb\n", b"c\nd\n"]
    assert topic.backlog() == 0


@pytest.mark.parametrize("flags", [[], ["-s", "work"]], ids=["reader", "subscription"])
def test_from_latest_prints_only_what_comes_later(topic, flags):
    topic.publish(b"old")
    with started("consume", *topic.words, "--from", "latest", "-n", 1, *flags) as consumer:
        topic.wait_for_consumers(1)
        topic.publish(b"new")
        assert consumer.communicate(timeout=PATIENCE) == (b"new\n", b"")
        assert consumer.returncode == 0


@pytest.mark.parametrize("flags", [[], ["-s", "work"]], ids=["reader", "subscription"])
def test_piped_into_head_it_ends_quietly(topic, flags):
    # More than a pipe holds, so that a write is sure to find it closed.
    topic.publish(b"first", *[b"x" * 1000] * 500)
    with started("consume", *topic.words, *flags) as consumer:
        head = subprocess.run(["head", "-n", "1"], stdin=consumer.stdout, capture_output=True, timeout=PATIENCE)
        consumer.stdout.close()
        assert (head.stdout, consumer.wait(PATIENCE), consumer.stderr.read()) == (b"first\n", 0, b"")
    if flags:
        assert topic.backlog() > 0


def test_an_interrupt_ends_it_with_what_was_printed_acknowledged(topic):
    topic.publish(b"a")
    with started("consume", *topic.words, "-s", "work") as consumer:
        assert next_line(consumer) == b"a\n"
        consumer.send_signal(signal.SIGINT)
        assert consumer.wait(PATIENCE) == 0, consumer.stderr.read()
    assert topic.backlog() == 0


@pytest.mark.parametrize("command", ["produce", "consume"])
def test_a_broker_that_stops_fails_a_waiting_command(start_broker, command):
    topic = start_broker().topic("orders")
    topic.broker.write("PUT", topic.path)
    with started(command, *topic.words) as process:
        wait_until(lambda: topic.stats()["publishers"] or topic.stats()["subscriptions"])
        assert topic.broker.stop() == 0
        assert process.wait(PATIENCE) == 6
        assert b"closed the connection" in process.stderr.read()


@pytest.mark.parametrize("command", ["produce", "consume"])
def test_a_broker_that_is_not_there_is_named(command):
    # Bound and not listening, so the port is ours and refuses.
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert address in complaint_of(command, "orders", "--url", f"http://{address}")


@pytest.mark.parametrize("command", ["produce", "consume"])
@pytest.mark.parametrize(("topic_name", "hint"), [("public/nowhere/a", "public/nowhere"), ("a/b", "tenant/namespace")])
def test_a_topic_that_cannot_be_is_explained(broker, command, topic_name, hint):
    assert hint in complaint_of(command, topic_name, "--url", broker.url)


def test_a_broadcast_keeps_a_place_for_each_consumer_name(topic):
    topic.publish(b"a", b"b")
    words = ["consume", *topic.words, "-s", "caches", "--subscription-type", "Broadcast", "-n", 1, "--consumer-name"]
    assert [output_of(*words, name) for name in ["one & only", "two", "one & only"]] == [b"a\n", b"a\n", b"b\n"]
