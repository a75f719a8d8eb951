"""The examples in the docs, run in their order against a new broker. Each is followed by what it prints."""

import subprocess
import sys

import pytest

from pages import aimed_at, examples, matches
from program import BINARY, PATIENCE, ROOT

PRINTS = {"sh": "echo '{}'\n", "python": "print('{}')\n"}
MARK = "-- end of an example --"


@pytest.mark.parametrize(
    ("page", "kind"), [("delivery.md", "sh"), ("delivery.md", "python"), ("http.md", "sh"), ("storage.md", "sh")]
)
def test_each_prints_what_the_page_says(start_broker, page, kind):
    broker, pairs = start_broker(), examples(ROOT / "docs" / page, kind)
    assert pairs
    script = aimed_at(broker, "".join(code + PRINTS[kind].format(MARK) for code, _ in pairs))
    command = (
        ["bash", "-euc", f'geminga() {{ "{BINARY}" "$@"; }}\n{script}']
        if kind == "sh"
        else [sys.executable, "-c", script]
    )
    done = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert done.returncode == 0, done.stderr
    for (code, expected), printed in zip(pairs, done.stdout.split(MARK), strict=False):
        assert matches(expected, printed), f"{code}\nprinted\n{printed}"
