"""examples/pulsar_websocket.py, run as its reader would run it."""

import subprocess
import sys

import pytest

from program import PATIENCE, ROOT


@pytest.fixture
def example(tmp_path):
    def run(topic, content, *flags):
        file = tmp_path / "input"
        file.write_bytes(content)
        words = [file, "--url", topic.broker.url, "--topic", f"{topic.namespace}/{topic.local}", *flags]
        script = ROOT / "examples/pulsar_websocket.py"
        return subprocess.run([sys.executable, script, *words], capture_output=True, timeout=PATIENCE)

    return run


def test_a_file_longer_than_the_window_comes_back_the_same(example, topic):
    content = b"".join(b"line %d\n" % number for number in range(2500)) + b"\ncrlf\r\n\xff\x00\n"
    done = example(topic, content)
    assert (done.returncode, done.stderr, done.stdout) == (0, b"", content)


def test_it_prints_only_its_own_lines(example, topic):
    topic.publish(b"old")
    assert example(topic, b"new\n").stdout == b"new\n"


def test_it_sends_its_token(example, guarded_broker, name):
    assert example(guarded_broker.topic(name), b"one\n", "--token", guarded_broker.token).stdout == b"one\n"


def test_a_refusal_is_one_line_with_the_reason(example, guarded_broker, name):
    done = example(guarded_broker.topic(name), b"one\n")
    (line,) = done.stderr.decode().splitlines()
    assert done.returncode == 1
    assert "401" in line
    assert "a token is needed" in line


def test_a_line_that_is_not_stored_fails_it(example, start_broker):
    done = example(start_broker("--max-message-size", "10").topic("small"), b"longer than ten bytes\n")
    assert done.returncode == 1
    assert b"--max-message-size" in done.stderr
