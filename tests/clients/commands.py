"""Runs `geminga admin` against one broker."""

import json
import shlex

from program import output_of, run


class AdminCommands:
    def __init__(self, broker):
        self.variables = {"GEMINGA_URL": broker.url} | ({"GEMINGA_TOKEN": broker.token} if broker.token else {})

    def text(self, line):
        return output_of("admin", *shlex.split(line), variables=self.variables).decode()

    def json(self, line):
        return json.loads(self.text(f"{line} --json"))

    def do(self, *lines):
        assert [self.text(line) for line in lines] == [""] * len(lines)

    def rows(self, line):
        return [row.split() for row in self.text(line).splitlines()]

    def failure(self, line):
        done = run("admin", *shlex.split(line), variables=self.variables)
        assert done.stdout == b""
        return done.returncode, done.stderr
