"""Runs the files of sdk/test in Node, each against a broker that it can cut off, kill and start again."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from program import PATIENCE, ROOT, environment, token_for
from regions import wait_for_backlog
from relay import Passage, hang_up

FILES = sorted(path.name for path in (ROOT / "sdk/test").glob("*.test.js"))


class RawPassage(Passage):
    """Passes on any protocol. It loses what is in `losing`: the requests, the answers, or the news of a hang-up."""

    def copy(self, source, destination):
        direction = "answers" if destination is self.connection else "requests"
        with suppress(OSError):
            while piece := source.read1():
                if direction not in self.server.losing:
                    destination.sendall(piece)
        if "hang-ups" not in self.server.losing:
            hang_up(destination)
        else:
            self.server.stranded.append(destination)


class Stage(HTTPServer):
    """Does for a test in Node what it asks for at `/ACTION`."""

    def __init__(self, start_broker, relay, key):
        super().__init__(("127.0.0.1", 0), Request)
        self.start_broker, self.relay, self.key = start_broker, relay, key
        relay.RequestHandlerClass, relay.stranded = RawPassage, []
        self.start()
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def start(self):
        self.broker = self.start_broker("--token-secret-key", self.key, "--max-message-size", "1MiB")
        self.mend()

    def kill(self):
        self.broker.process.kill()
        self.broker.process.wait()
        self.cut()

    def lose(self, *kinds):
        self.relay.losing = set(kinds)

    def count_stranded(self):
        return len(self.relay.stranded)

    def release_stranded(self):
        while self.relay.stranded:
            hang_up(self.relay.stranded.pop())

    def cut(self):
        self.relay.cut()

    def mend(self):
        self.relay.losing, self.relay.target = set(), self.broker.address

    def address(self):
        return self.broker.url

    def token(self, role, *flags):
        return token_for(self.key, role, *flags)


class Request(BaseHTTPRequestHandler):
    def do_POST(self):
        arguments = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(getattr(self.server, self.path[1:])(*arguments)).encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def folder(tmp_path):
    """A copy, so that its packages can lie beside it."""
    folder = shutil.copytree(ROOT / "sdk", tmp_path / "sdk", ignore=shutil.ignore_patterns("node_modules"))
    (folder / "node_modules").symlink_to(os.environ["TEST_SDK_PACKAGES"])
    return folder


@pytest.mark.parametrize("file", FILES)
def test_in_node(file, folder, start_broker, relay, key):
    with Stage(start_broker, relay, key) as stage:
        urls = {"TEST_STAGE": f"http://127.0.0.1:{stage.server_port}", "TEST_RELAY": f"http://{relay.address}"}
        # That it ends by itself shows that a closed client leaves no timer or socket behind.
        command = ["node", "--test-reporter=spec", folder / "test" / file]
        assert subprocess.run(command, env=environment(urls), timeout=3 * PATIENCE).returncode == 0


def test_it_chooses_what_is_replicated(folder, regions):
    east, west = regions("east", "west")
    script = """
        import { Client } from "geminga";
        const [east, west] = process.argv.slice(1).map((url) => new Client({ url }));
        await east.consumer("shop/live/orders", "billing", { replicated: true });
        const producer = await east.producer("shop/live/orders");
        await producer.send("kept", { disableReplication: true });
        await producer.send("listed", { replicationClusters: ["east"] });
        await producer.send("sent");
        const first = await (await west.reader("shop/live/orders", { from: "earliest" })).receive();
        console.log(first.text(), first.replicatedFrom);
        await Promise.all([east.close(), west.close()]);
    """
    command = ["node", "--input-type=module", "--eval", script, east.broker.url, west.broker.url]
    assert subprocess.check_output(command, cwd=folder, text=True, timeout=PATIENCE) == "sent east\n"
    wait_for_backlog(west, 1, "billing")
