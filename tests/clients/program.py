"""Runs the program under test, and waits for conditions."""

import os
import select
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TEST_GEMINGA_BINARY") or ROOT / "target/debug/geminga").resolve()
# Seconds. Only a test that fails waits this long.
PATIENCE = 30
# For a token that a test waits out. Clients must connect within it, which takes seconds on a busy machine.
SHORT_LIVED = ("--expires-in", "12s")


def environment(variables=None):
    """The developer's own settings must not reach the program, nor the developer's clients its usual port."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GEMINGA_")}
    return inherited | {"GEMINGA_PULSAR": "127.0.0.1:0"} | (variables or {})


def run(*words, stdin=b"", variables=None, patience=PATIENCE):
    """Standard output stays bytes, since payloads are; standard error is text."""
    done = subprocess.run(
        [BINARY, *map(str, words)], input=stdin, capture_output=True, env=environment(variables), timeout=patience
    )
    done.stderr = done.stderr.decode()
    assert "panicked" not in done.stderr, done.stderr
    return done


def output_of(*words, **options):
    done = run(*words, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def token_for(key, role, *flags):
    return output_of("token", "create", "--secret-key", key, "--subject", role, *flags).decode().strip()


def complaint_of(*words, **options):
    done = run(*words, **options)
    assert done.returncode > 0, f"it ended with {done.returncode}, and printed {done.stdout}"
    return done.stderr


@contextmanager
def started(*words, variables=None, stderr=subprocess.PIPE):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
    with subprocess.Popen([BINARY, *map(str, words)], bufsize=0, env=environment(variables), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def next_line(process, patience=PATIENCE):
    assert select.select([process.stdout], [], [], patience)[0], "the process printed nothing"
    return process.stdout.readline()


def wait_until(condition, pause=0.005):
    deadline = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)
    return outcome


def next_millisecond():
    """A time that is later than all that has happened, and has come when this returns."""
    millis = time.time_ns() // 1_000_000 + 1
    wait_until(lambda: time.time_ns() // 1_000_000 >= millis)
    return millis
