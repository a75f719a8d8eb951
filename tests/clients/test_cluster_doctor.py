"""`geminga doctor`"""

import json
import os
import secrets
import socket
import subprocess
import sys

import pytest

from program import run
from servers import Database, reserved_port


@pytest.fixture
def doctor(tmp_path):
    """Gives the findings by their subject's first word and their verdict."""

    def examine(*flags, variables=None):
        usual = {"GEMINGA_HTTP": "127.0.0.1:0", "GEMINGA_DATA_DIR": str(tmp_path / "data")}
        done = run("doctor", "--json", *flags, variables=usual | (variables or {}))
        assert "hunter2" not in done.stdout.decode() + done.stderr
        findings = json.loads(done.stdout)
        assert done.returncode == any(it["verdict"] == "failed" for it in findings)
        return {(it["subject"].split()[0], it["verdict"]): f"{it['found']} {it['remedy']}" for it in findings}

    return examine


def s3(secret):
    return {
        "AWS_ENDPOINT_URL": os.environ.get("TEST_S3_URL") or pytest.skip("there is no S3 server"),
        "AWS_ACCESS_KEY_ID": "geminga",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def test_what_is_sound_passes_and_is_left_as_it_was(doctor, tmp_path):
    database, tier = Database.create(), tmp_path / "tier"
    tier.mkdir()
    found = doctor("--metadata", database.url, "--redis", os.environ["TEST_REDIS_URL"], "--tier", f"file://{tier}")
    assert {name for name, verdict in found if verdict == "ok"} >= {"Postgres", "Redis", "Tier", "Disk", "Port"}
    assert "no catalogue yet" in found["Postgres", "ok"]
    assert database.psql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == "0\n"
    assert [path for path in tmp_path.rglob("*") if path.is_file() or path.parent == tmp_path] == [tier]


def test_a_catalogue_of_another_cluster_or_a_halted_one_fails(doctor, start_broker):
    database = Database.create()
    start_broker("--metadata", database.url).stop()
    found = doctor("--metadata", database.url, "--cluster", "east")
    assert '"standalone"' in found["Postgres", "ok"]
    database.psql("UPDATE catalogue SET halted = 'it went back'")
    text = run("doctor", "--metadata", database.url, "--cluster", "east", "--http", "127.0.0.1:0").stdout.decode()
    assert "FAILED   Postgres: that is not the cluster in --cluster\n         Pass that name" in text
    assert "halted: it went back" in text


def test_each_fault_comes_with_its_remedy(doctor, tmp_path):
    (tmp_path / "file").touch()
    with reserved_port() as closed, socket.create_server(("127.0.0.1", 0)) as taken:
        found = doctor(
            *("--metadata", f"postgres://me:hunter2@127.0.0.1:{closed}/x", "--tier", f"file://{tmp_path}/file"),
            *("--redis", f"redis://:hunter2@127.0.0.1:{closed}", "--data-dir", tmp_path / "file/data"),
            *("--http", f"127.0.0.1:{taken.getsockname()[1]}"),
        )
    remedies = {
        "Postgres": "Start Postgres",
        "Redis": "Start Redis",
        "Tier": "a folder",
        "Disk": "a folder",
        "Port": "--http",
    }
    assert [name for name, remedy in remedies.items() if remedy not in found[name, "failed"]] == []
    assert "CREATE DATABASE" in doctor("--metadata", Database.create().url + "x")["Postgres", "failed"]


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a tmpfs")
def test_a_data_folder_in_memory_fails(doctor):
    assert ("Disk", "failed") in doctor("--data-dir", "/dev/shm/geminga")


def test_a_bucket_is_tried_out(doctor):
    bucket, variables = f"doctor-{secrets.token_hex(4)}", s3(os.environ.get("TEST_S3_SECRET", ""))
    assert "Create the bucket" in doctor("--tier", f"s3://{bucket}", variables=variables)["Tier", "failed"]
    signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"geminga:{variables['AWS_SECRET_ACCESS_KEY']}"]
    url = f"{variables['AWS_ENDPOINT_URL']}/{bucket}"
    subprocess.run(
        ["curl", "-sSf", "-X", "PUT", *signing, "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", url], check=True
    )
    assert ("Tier", "ok") in doctor("--tier", f"s3://{bucket}/prefix", variables=variables)
