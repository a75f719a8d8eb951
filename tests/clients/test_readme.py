"""The code in README.md, run in its order against the broker that its first command starts."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile

import pytest

from broker import Broker
from cluster import eventually
from pages import BLOCK, aimed_at, examples
from program import BINARY, PATIENCE, ROOT, environment, next_line, started

README = ROOT / "README.md"
# Commands that are not run here, and what stands for them.
ELSEWHERE = {
    "cargo install": "the build of the program under test",
    "tests/run": "this run",
    "geminga standalone": "the fixture `broker`",
    "geminga cluster": "test_cluster_local.py",
}
# What a block prints, by a part of its code. Any other only has to succeed.
PRINTS = {"diff - LICENSE": "same\n", "import pulsar": "b'hello'\n", "curl -N": '"payload":"hello"'}
# These go on until they are stopped.
ENDLESS = ["curl -N"]


def blocks(language):
    """Without the lines that are run elsewhere."""
    codes = (code.splitlines(keepends=True) for code, _ in examples(README, language))
    return list(filter(None, ("".join(it for it in lines if not it.startswith(tuple(ELSEWHERE))) for lines in codes)))


@pytest.fixture
def broker(tmp_path, monkeypatch):
    """Has the README's own flags, and takes its ports from variables."""
    monkeypatch.chdir(tmp_path)
    words = re.search(r"^geminga (standalone.*)", README.read_text(), re.MULTILINE)[1].split()
    with started(*words, variables={"GEMINGA_HTTP": "127.0.0.1:0"}, stderr=None) as process:
        yield Broker(process, next_line(process).decode().split()[-1])


@contextmanager
def running(words, variables):
    """Gives the process, and a function that gives what it has printed."""
    options = {"env": environment(variables), "stdin": subprocess.DEVNULL, "start_new_session": True}
    with TemporaryFile() as output, subprocess.Popen(words, stdout=output, **options) as process:
        try:
            yield process, lambda: os.pread(output.fileno(), 1 << 20, 0).decode()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_each_block_is_in_a_language_that_is_run_here():
    assert {language for language, _ in BLOCK.findall(README.read_text())} <= {"sh", "python", "js", "text"}
    assert [it for it in PRINTS if it not in README.read_text()] == []


def test_its_commands_and_its_python_work(broker, tmp_path):
    shutil.copy(ROOT / "LICENSE", tmp_path)
    (tmp_path / "geminga").symlink_to(BINARY)
    variables = {"GEMINGA_URL": broker.url, "PATH": os.pathsep.join([str(tmp_path), os.environ["PATH"]])}
    for language, interpreter in {"sh": ["bash", "-eo", "pipefail"], "python": [sys.executable]}.items():
        for code in blocks(language):
            with running([*interpreter, "-c", aimed_at(broker, code)], variables) as (process, printed):
                if not any(it in code for it in ENDLESS):
                    assert process.wait(PATIENCE) == 0, code
                for expected in (text for part, text in PRINTS.items() if part in code):
                    eventually(lambda expected=expected: expected in printed())
    assert (tmp_path / "geminga-data").is_dir()


@pytest.mark.parametrize("index", range(len(blocks("js"))))
def test_its_javascript_logs_the_message_that_it_sends(broker, page, index):
    page.goto(f"{broker.url}/healthz")
    with page.expect_console_message(lambda it: it.type == "log" and "hello" in it.text, timeout=PATIENCE * 1000):
        page.add_script_tag(content=aimed_at(broker, blocks("js")[index]), type="module")
