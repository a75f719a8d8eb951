"""Runs the services of compose.yaml as local processes, with no Docker engine."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from graphlib import TopologicalSorter
from pathlib import Path

from cluster import eventually
from program import BINARY, PATIENCE, ROOT, environment
from servers import own_postgres, path_with_postgres, reserved_port

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def read_services():
    words = [os.environ["TEST_COMPOSE"], "--file", ROOT / "compose.yaml", "config", "--format", "json"]
    done = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))["services"]


class Composition(ExitStack):
    """Each service has a root folder that holds only its own volumes, and a loopback port for each of its ports."""

    def __init__(self, folder, services):
        super().__init__()
        self.folder, self.services, self.ports, self.processes = folder, services, {}, {}
        self.image = services["secrets"]["image"]
        self.entrypoint = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.MULTILINE)[1])
        programs = folder / "programs"
        programs.mkdir()
        (programs / "geminga").symlink_to(BINARY)
        for script in re.findall(r"^COPY .* (deploy/\S+) /usr/local/bin/$", DOCKERFILE, re.MULTILINE):
            (programs / Path(script).name).symlink_to(ROOT / script)
        self.path = os.pathsep.join([str(programs), path_with_postgres()])
        self.callback(self.check_logs)
        for name in services:
            self.mount(name)

    def mount(self, name):
        for volume in self.services[name].get("volumes", []):
            source, target = self.folder / "volumes" / volume["source"], self.folder / name / volume["target"][1:]
            source.mkdir(parents=True, exist_ok=True)
            target.parent.mkdir(parents=True, exist_ok=True)
            if not target.exists():
                target.symlink_to(source)

    def check_logs(self):
        text = "".join(f"--- {path.name}\n{path.read_text()}" for path in self.folder.glob("*.log"))
        sys.stderr.write(text)
        assert "panicked" not in text
        assert "is no setting" not in text

    def port(self, name, port):
        if (name, int(port)) not in self.ports:
            self.ports[name, int(port)] = self.enter_context(reserved_port())
        return self.ports[name, int(port)]

    def localize(self, name, text):
        def address(match):
            return f"127.0.0.1:{self.port(match[1] if match[1] in self.services else name, match[2])}"

        hosts = "|".join(map(re.escape, [*self.services, "0.0.0.0", "127.0.0.1"]))
        text = re.sub(rf"\b({hosts}):(\d+)", address, text).replace("0.0.0.0", "127.0.0.1")
        # Postgres and Redis take their ports apart from their hosts.
        text = re.sub(r"(?:^|(?<=-p ))(5432|6379)\b", lambda match: str(self.port(name, match[1])), text)
        return re.sub(r"(?<![\w/])/(?:secrets|data)\b", lambda match: f"{self.folder / name}{match[0]}", text)

    def invocation(self, name, words):
        variables = {key: self.localize(name, it) for key, it in self.services[name].get("environment", {}).items()}
        return {
            "args": [self.localize(name, word) for word in words],
            "env": environment(variables | {"PATH": self.path}),
            "cwd": self.folder / name,
            "stdin": subprocess.DEVNULL,
        }

    def execute(self, name, words):
        return subprocess.run(**self.invocation(name, words), capture_output=True, text=True, timeout=PATIENCE)

    def command(self, name):
        service = self.services[name]
        entrypoint = service["entrypoint"] or (self.entrypoint if service["image"] == self.image else [])
        return entrypoint + (service["command"] or [])

    def is_healthy(self, name):
        assert name not in self.processes or self.processes[name].poll() is None, f"{name} has ended"
        kind, *words = self.services[name]["healthcheck"]["test"]
        return self.execute(name, {"CMD": words, "CMD-SHELL": ["sh", "-c", *words]}[kind]).returncode == 0

    def start_postgres(self):
        """Does what the image does with its variables."""
        variables = self.invocation("postgres", [])["env"]
        password = Path(variables["POSTGRES_PASSWORD_FILE"]).read_text()
        database = self.enter_context(own_postgres(self.port("postgres", 5432), variables["POSTGRES_USER"], password))
        database.psql(f"CREATE DATABASE {variables['POSTGRES_DB']}")

    def start(self, name):
        for other, need in self.services[name].get("depends_on", {}).items():
            if need["condition"] == "service_healthy":
                eventually(lambda other=other: self.is_healthy(other))
            elif need["condition"] == "service_completed_successfully":
                assert self.processes[other].wait(PATIENCE) == 0
        if name == "postgres":
            self.start_postgres()
            return
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(**self.invocation(name, self.command(name)), stdout=log, stderr=log)
        self.processes[name] = self.enter_context(process)
        self.callback(process.kill)

    def order(self):
        needs = {name: service.get("depends_on", {}) for name, service in self.services.items()}
        return list(TopologicalSorter(needs).static_order())

    def up(self, but=()):
        for name in self.order():
            if name not in but:
                self.start(name)
        for name, service in self.services.items():
            if "healthcheck" in service:
                eventually(lambda name=name: self.is_healthy(name))

    def stop(self):
        """Gives the exit status of each service but Postgres, which runs on."""
        statuses = {}
        for name in reversed(self.order()):
            if process := self.processes.pop(name, None):
                process.terminate()
                statuses[name] = process.wait(PATIENCE)
        return statuses
