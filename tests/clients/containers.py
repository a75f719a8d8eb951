"""Runs the commands of containers as local processes, for compose.yaml and for the Helm chart."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from program import BINARY, PATIENCE, ROOT, environment
from servers import path_with_postgres, reserved_port

DOCKERFILE = (ROOT / "Dockerfile").read_text()
ENTRYPOINT = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.MULTILINE)[1])


class Containers(ExitStack):
    """Each has a root folder that holds only its own volumes, and a loopback port for each of its ports."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.ports, self.processes, self.variables, self.mounted = folder, {}, {}, {}, set()
        # The container that each host stands for, or None for the one that names it.
        self.hosts = {"0.0.0.0": None}
        programs = folder / "programs"
        programs.mkdir()
        (programs / "geminga").symlink_to(BINARY)
        for script in re.findall(r"^COPY .* (deploy/\S+) /usr/local/bin/$", DOCKERFILE, re.MULTILINE):
            (programs / Path(script).name).symlink_to(ROOT / script)
        self.path = os.pathsep.join([str(programs), path_with_postgres()])
        self.callback(self.check_logs)

    def mount(self, name, volume, path):
        """Gives the volume's folder."""
        source, target = self.folder / "volumes" / volume, self.folder / name / path[1:]
        source.mkdir(parents=True, exist_ok=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        if not target.exists():
            target.symlink_to(source)
        self.mounted.add(Path(path).parts[1])
        return source

    def log(self, name):
        return self.folder / f"{name}.log"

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
            return f"127.0.0.1:{self.port(self.hosts[match[1]] or name, match[2])}"

        hosts, mounted = ("|".join(map(re.escape, it)) for it in [self.hosts, self.mounted])
        text = re.sub(rf"\b({hosts}):(\d+)", address, text).replace("0.0.0.0", "127.0.0.1")
        return re.sub(rf"(?<![\w/])/(?:{mounted})\b", lambda match: f"{self.folder / name}{match[0]}", text)

    def invocation(self, name, words):
        variables = {key: self.localize(name, it) for key, it in self.variables[name].items()}
        return {
            "args": [self.localize(name, word) for word in words],
            "env": environment(variables | {"PATH": self.path}),
            "cwd": self.folder / name,
            "stdin": subprocess.DEVNULL,
        }

    def execute(self, name, words):
        return subprocess.run(**self.invocation(name, words), capture_output=True, text=True, timeout=PATIENCE)

    def launch(self, name, words):
        with self.log(name).open("a") as log:
            process = subprocess.Popen(**self.invocation(name, words), stdout=log, stderr=log)
        self.processes[name] = self.enter_context(process)
        self.callback(process.kill)

    def terminate(self, name):
        """Gives its exit status."""
        process = self.processes.pop(name)
        process.terminate()
        return process.wait(PATIENCE)
