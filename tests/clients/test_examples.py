"""The commands of examples/README.md, in a copy of that folder. The pages have tests of their own, in a browser."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from libraries import driver_command
from pages import aimed_at, examples, matches
from program import PATIENCE, ROOT, environment, next_line

EXAMPLES = ROOT / "examples"
COMMANDS = examples(EXAMPLES / "README.md", "sh")


@pytest.fixture
def broker(start_broker):
    """The examples' topics have fixed names."""
    return start_broker()


@pytest.fixture
def folder(tmp_path, broker):
    folder = shutil.copytree(EXAMPLES, tmp_path / "examples", ignore=shutil.ignore_patterns("target", "__pycache__"))
    for path in filter(Path.is_file, folder.rglob("*")):
        path.write_text(aimed_at(broker, path.read_text()))
    return folder


def run_example(folder, word):
    """Gives what the command with this word prints, and what the page says."""
    ((code, expected),) = (it for it in COMMANDS if word in it[0])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = environment({"PATH": path, "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"})
    words, options = ["bash", "-euo", "pipefail", "-c", code], {"capture_output": True, "text": True}
    done = subprocess.run(words, cwd=folder, env=variables, timeout=4 * PATIENCE, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    # Some builds of Maven reset the terminal's colours even in batch mode.
    return done.stdout.replace("\x1b[0m", ""), expected


def test_the_page_lists_every_example_and_has_no_command_that_is_not_run_here():
    linked = re.findall(r"^\| \[([^]]+?)/?\]", (EXAMPLES / "README.md").read_text(), re.MULTILINE)
    assert {*linked, "README.md", "browser.js"} == {it.name for it in EXAMPLES.iterdir()} - {"__pycache__"}
    assert len(COMMANDS) == 5


@pytest.mark.parametrize("word", ["./curl.sh", "pulsar_websocket.py"])
def test_a_script_prints_what_the_page_says_each_time(folder, word):
    for _ in range(2):
        printed, expected = run_example(folder, word)
        assert matches(expected, printed), printed


@pytest.mark.parametrize(
    ("language", "topic_name", "subscription"), [("go", "parcels", "tracking"), ("java", "readings", "display")]
)
def test_a_program_prints_what_the_page_says_and_acknowledges(folder, broker, language, topic_name, subscription):
    # It skips the test if the language's tools are missing.
    driver_command(language)
    printed, expected = run_example(folder, f"{language} -")
    assert printed == expected
    broker.topic(topic_name).wait_for_backlog(0, subscription)


def test_the_order_queue_ships_retries_gives_up_and_cancels(folder, broker):
    def by_item(text):
        return sorted(text.splitlines(), key=lambda line: line.partition(":")[0])

    printed, expected = run_example(folder, "order_queue.py")
    assert by_item(printed) == by_item(expected)
    orders = broker.topic("shop-orders")
    orders.wait_for_backlog(0, "workers")
    dead_letters = broker.topic("shop-orders-workers-DLQ")
    assert dead_letters.reader(messageId="earliest", payloadEncoding="json").receive()["payload"]["item"] == "piano"
    assert dead_letters.entries() == 1


@pytest.mark.parametrize(("seconds", "first_line"), [(1799, "the broker refused"), (1801, "tea: shipped")])
def test_the_order_queue_asks_for_a_delay_of_thirty_minutes(folder, broker, seconds, first_line):
    policy = {"active": True, "tickTime": 1000, "maxDeliveryDelayInMillis": seconds * 1000}
    broker.write("POST", "/namespaces/public/default/delayedDelivery", policy)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, "order_queue.py"], cwd=folder, **pipes) as process:
        try:
            assert next_line(process).decode().startswith(first_line)
        finally:
            process.kill()
