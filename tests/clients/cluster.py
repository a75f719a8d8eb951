"""A cluster whose roles are processes that a test starts and stops."""

import os
import secrets
import sys
from contextlib import ExitStack
from functools import cached_property

from broker import ANY_PORT, Broker
from program import PATIENCE, next_line, started, wait_until
from servers import reserved_port

NODES = ["node-1", "node-2", "node-3"]
STOPPING_ORDER = ["gateway", "topic-owner", "controller", "storage-node"]


def status_of(address, path):
    """None while nothing listens."""
    try:
        return Broker(None, f"http://{address}").request("GET", path).status
    except ConnectionRefusedError:
        return None


def eventually(condition):
    """Asks less often than `wait_until`, since each question is work for several processes."""
    return wait_until(condition, pause=0.05)


def stop_balancing(broker):
    """Or else, on a slow machine, bundles would move and split while a test looks at who owns what."""
    for name in ["loadBalancerSheddingEnabled", "loadBalancerAutoBundleSplitEnabled"]:
        assert broker.admin("POST", f"/brokers/configuration/{name}/false").status == 200


class Role:
    def __init__(self, name, process, log_path):
        self.name, self.process, self.log_path = name, process, log_path

    def log(self):
        return self.log_path.read_text()

    @cached_property
    def banner(self):
        """Waits until it is ready."""
        words = next_line(self.process).decode().split()
        assert words, f"the {self.name} did not start: {self.log()}"
        return words

    @property
    def address(self):
        return self.banner[-1]

    def complaint(self):
        assert next_line(self.process) == b"", f"the {self.name} started"
        assert self.process.wait(PATIENCE) == 1, self.log()
        return self.log().splitlines()[-1]

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, self.log()


class Cluster(ExitStack):
    def __init__(self, folder, database):
        super().__init__()
        self.folder, self.database = folder, database
        self.roles, self.addresses = [], {}
        # The clusters of all tests share one Redis, and keep apart by their names.
        self.name = f"test-{secrets.token_hex(4)}"
        self.secret = folder / "secret"
        self.secret.write_bytes(secrets.token_bytes(32))
        self.callback(self.check_logs)

    def check_logs(self):
        text = "".join(f"--- {role.log_path.name}\n{role.log()}" for role in self.roles)
        sys.stderr.write(text)
        assert "panicked" not in text

    def address(self, label):
        """The same for a label each time."""
        if label not in self.addresses:
            self.addresses[label] = f"127.0.0.1:{self.enter_context(reserved_port())}"
        return self.addresses[label]

    def launch(self, name, *flags):
        """Does not wait for it."""
        variables = {
            "GEMINGA_METADATA": self.database.url,
            "GEMINGA_REDIS": os.environ["TEST_REDIS_URL"],
            "GEMINGA_CLUSTER": self.name,
            "GEMINGA_CLUSTER_SECRET": str(self.secret),
            "GEMINGA_MEMORY": "256MiB",
        }
        path = self.folder / f"{name}-{len(self.roles)}.log"
        with path.open("w") as log:
            process = self.enter_context(started(name, *flags, variables=variables, stderr=log))
        self.roles.append(Role(name, process, path))
        return self.roles[-1]

    def launch_node(self, label, *flags):
        return self.launch("storage-node", "--data-dir", self.folder / label, "--listen", self.address(label), *flags)

    def launch_nodes(self):
        return [self.launch_node(label, "--rack", f"rack-of-{label}") for label in NODES]

    def running(self, name):
        return [role for role in self.roles if role.name == name and role.process.poll() is None]

    def connect(self, gateway):
        broker = Broker(gateway.process, gateway.address)
        self.enter_context(broker.sockets)
        return broker

    def start_beside_nodes(self):
        """Starts two owners, a controller and then a gateway, which it gives once all that run are ready."""
        for name in ["topic-owner", "topic-owner", "controller"]:
            self.launch(name)
        for name in STOPPING_ORDER:
            assert all(role.banner for role in self.running(name))
        return self.connect(self.launch("gateway", *ANY_PORT))

    def start(self):
        assert all(node.banner for node in self.launch_nodes())
        broker = self.start_beside_nodes()
        eventually(lambda: status_of(broker.address, "/readyz") == 200)
        stop_balancing(broker)
        return broker

    def stop(self):
        for name in ["functions", *STOPPING_ORDER]:
            for role in self.running(name):
                role.stop()
