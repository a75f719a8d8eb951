"""The examples in the docs, run in their order against a new broker. Each is followed by what it prints."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from pages import aimed_at, examples, matches
from program import BINARY, PATIENCE, ROOT, environment
from servers import reserved_port

PRINTS = {"sh": "echo '{}'\n", "python": "print('{}')\n"}
MARK = "-- end of an example --"


@pytest.mark.parametrize(
    ("page", "kind"),
    [("delivery.md", "sh"), ("delivery.md", "python"), ("functions.md", "sh"), ("http.md", "sh"), ("storage.md", "sh")],
)
def test_each_prints_what_the_page_says(start_broker, tmp_path, page, kind):
    broker, pairs = start_broker(), examples(ROOT / "docs" / page, kind)
    assert pairs
    check(pairs, kind, lambda script: aimed_at(broker, script), tmp_path, {"GEMINGA_URL": broker.url})


def test_two_regions_are_set_up_and_fail_over(tmp_path):
    def on_free_ports(script):
        for usual in [8081, 8082, 6651, 6652]:
            script = script.replace(f":{usual}", f":{ports.enter_context(reserved_port())}")
        return f"trap 'kill $(jobs -p) 2> /dev/null || true' EXIT\n{script}"

    with ExitStack() as ports:
        check(examples(ROOT / "docs/replication.md", "sh"), "sh", on_free_ports, tmp_path)


def check(pairs, kind, adapt, folder, settings=None):
    script = adapt("".join(code + PRINTS[kind].format(MARK) for code, _ in pairs))
    command = ["bash", "-euc", script] if kind == "sh" else [sys.executable, "-c", script]
    with TemporaryDirectory() as programs:
        Path(programs, "geminga").symlink_to(BINARY)
        variables = environment({"PATH": f"{programs}:{os.environ['PATH']}"} | (settings or {}))
        done = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE, cwd=folder, env=variables)
    assert done.returncode == 0, done.stderr
    for (code, expected), printed in zip(pairs, done.stdout.split(MARK), strict=False):
        assert matches(expected, printed), f"{code}\nprinted\n{printed}"
