"""Postgres, S3, and ports for servers whose addresses must be known before they start."""

import os
import pwd
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from program import PATIENCE, wait_until


@contextmanager
def reserved_port():
    """Refuses connections, and goes to nobody else, until a server listens on it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        # Only Linux lets a server bind beside the holder.
        if sys.platform != "linux":
            holder.close()
        yield port


def call_s3(method, path):
    """None if it fails."""
    signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    words = ["curl", "-fsS", "-X", method, "--user", f"geminga:{os.environ['TEST_S3_SECRET']}", *signing]
    done = subprocess.run([*words, f"{os.environ['TEST_S3_URL']}/{path}"], stdout=subprocess.PIPE, timeout=PATIENCE)
    return done.stdout.decode() if done.returncode == 0 else None


def new_bucket():
    name = f"test-{secrets.token_hex(8)}"
    # MinIO listens a moment before it serves.
    wait_until(lambda: call_s3("PUT", name) is not None, pause=0.05)
    return name


def objects_in(bucket):
    """Their texts, by their keys."""
    return {key: call_s3("GET", f"{bucket}/{key}") for key in re.findall("<Key>(.+?)</Key>", call_s3("GET", bucket))}


def path_with_postgres():
    return os.pathsep.join([os.environ["TEST_POSTGRES_BIN"], os.environ["PATH"]])


def postgres_program(name):
    return shutil.which(name, path=path_with_postgres())


class Database:
    def __init__(self, url):
        self.url = url

    @classmethod
    def create(cls):
        """An empty one, on the server that every test shares."""
        server, name = cls(os.environ["TEST_POSTGRES_URL"]), f"clients_{secrets.token_hex(8)}"
        server.psql(f"CREATE DATABASE {name}")
        return cls(urlsplit(server.url)._replace(path=f"/{name}").geturl())

    def run(self, program, *flags, stdin=""):
        words = [postgres_program(program), *flags, self.url]
        done = subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def psql(self, script):
        return self.run("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--tuples-only", "--no-align", stdin=script)

    def dump(self):
        return self.run("pg_dump")


@contextmanager
def own_postgres(port, user, password):
    """A server for one test. Gives its first database."""
    owner = {}
    with TemporaryDirectory() as folder:
        Path(folder, "password").write_text(password)
        if name := os.environ.get("TEST_POSTGRES_USER"):
            owner = {"user": name, "group": pwd.getpwnam(name).pw_gid, "extra_groups": []}
            for path in [folder, Path(folder, "password")]:
                shutil.chown(path, name)
        flags = ["--username", user, "--pwfile=password", "--auth=password", "--no-sync", "--no-locale", "-E", "UTF8"]
        words = [postgres_program("initdb"), "-D", "data", *flags]
        subprocess.run(words, cwd=folder, check=True, stdout=subprocess.DEVNULL, timeout=PATIENCE, **owner)
        words = [postgres_program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        with subprocess.Popen(words, cwd=folder, **owner) as process:
            try:
                status = Path(folder, "data/postmaster.pid")
                wait_until(lambda: status.exists() and "\nready" in status.read_text(), pause=0.05)
                yield Database(f"postgres://{user}:{password}@127.0.0.1:{port}/postgres")
            finally:
                process.send_signal(signal.SIGINT)
