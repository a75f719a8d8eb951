"""Runs the services of compose.yaml as local processes, with no Docker engine."""

import json
import os
import re
import subprocess
from graphlib import TopologicalSorter
from pathlib import Path

from cluster import eventually
from containers import ENTRYPOINT, Containers
from program import PATIENCE, ROOT
from servers import own_postgres


def read_services():
    words = [os.environ["TEST_COMPOSE"], "--file", ROOT / "compose.yaml", "config", "--format", "json"]
    done = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))["services"]


class Composition(Containers):
    def __init__(self, folder, services):
        super().__init__(folder)
        self.services, self.image = services, services["secrets"]["image"]
        # A health check finds its own container on loopback.
        self.hosts |= {name: name for name in services} | {"127.0.0.1": None}
        for name, service in services.items():
            self.variables[name] = service.get("environment", {})
            for volume in service.get("volumes", []):
                self.mount(name, volume["source"], volume["target"])

    def localize(self, name, text):
        # Postgres and Redis take their ports apart from their hosts.
        port = re.compile(r"(?:^|(?<=-p ))(5432|6379)\b")
        return port.sub(lambda match: str(self.port(name, match[1])), super().localize(name, text))

    def command(self, name):
        service = self.services[name]
        entrypoint = service["entrypoint"] or (ENTRYPOINT if service["image"] == self.image else [])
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
        else:
            self.launch(name, self.command(name))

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
        return {name: self.terminate(name) for name in reversed(self.order()) if name in self.processes}
