"""The examples in the docs, run in their order against a new broker. Each is followed by what it prints."""

import re
import subprocess
import sys
from itertools import pairwise

import pytest

from program import BINARY, PATIENCE, ROOT

BLOCK = re.compile(r"^```(sh|python|text)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PRINTS = {"sh": "echo '{}'\n", "python": "print('{}')\n"}
MARK = "-- end of an example --"


def examples(page, language):
    """Pairs of code and its output, in which … stands for anything."""
    blocks = [*BLOCK.findall((ROOT / "docs" / page).read_text()), ("", "")]
    return [
        (code, later if later_kind == "text" else "")
        for (kind, code), (later_kind, later) in pairwise(blocks)
        if kind == language
    ]


@pytest.mark.parametrize(
    ("page", "kind"), [("delivery.md", "sh"), ("delivery.md", "python"), ("http.md", "sh"), ("storage.md", "sh")]
)
def test_each_prints_what_the_page_says(start_broker, page, kind):
    broker, pairs = start_broker(), examples(page, kind)
    assert pairs
    script = "".join(code + PRINTS[kind].format(MARK) for code, _ in pairs).replace("127.0.0.1:8080", broker.address)
    command = (
        ["bash", "-euc", f'geminga() {{ "{BINARY}" "$@"; }}\n{script}']
        if kind == "sh"
        else [sys.executable, "-c", script]
    )
    done = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert done.returncode == 0, done.stderr
    for (code, expected), printed in zip(pairs, done.stdout.split(MARK), strict=False):
        pattern = ".*".join(map(re.escape, "".join(expected.split()).split("…")))
        assert re.fullmatch(pattern, "".join(printed.split())), f"{code}\nprinted\n{printed}"
