"""Starting and stopping `geminga standalone`."""

import shlex
import signal

import pytest

from broker import ANY_PORT
from program import PATIENCE, complaint_of, output_of


def test_the_commands_that_it_suggests_work(start_broker):
    first = start_broker()
    first.stop()
    banner = first.process.stdout.read().decode()
    assert f"{first.url}/docs" in banner
    commands = [shlex.split(line)[1:] for line in banner.splitlines() if line.strip().startswith("geminga ")]
    assert [words[-2:] for words in commands] == [["--url", first.url]] * 2
    second = start_broker()
    assert [output_of(*words[:-1], second.url) for words in commands] == [b"", b"hello\n"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_a_signal_closes_sockets_and_exits_0_with_everything_kept(start_broker, number):
    broker = start_broker()
    topic = broker.topic("orders")
    consumer, producer = topic.consumer(), topic.producer()
    ids = producer.publish_all([b"a", b"b"])
    consumer.payloads(2)
    assert consumer.ask({"messageId": ids[0], "context": "done"})["result"] == "ok"

    broker.process.send_signal(number)
    assert [consumer.closing_code(), producer.closing_code()] == [1001, 1001]
    consumer.close()
    producer.close()
    assert broker.process.wait(PATIENCE) == 0
    assert start_broker().topic("orders").consumer().payloads(1) == [b"b"]


def test_a_second_process_on_a_data_folder_is_refused_and_the_first_goes_on(start_broker, tmp_path):
    topic = start_broker().topic("orders")
    topic.publish(b"before")
    complaint = complaint_of("standalone", *ANY_PORT, "--data-dir", tmp_path / "data")
    assert "in use" in complaint
    assert str(tmp_path / "data") in complaint
    topic.publish(b"after")
    assert topic.contents() == [b"before", b"after"]


def test_a_port_in_use_is_named_with_its_flag(broker, tmp_path):
    complaint = complaint_of("standalone", "--http", broker.address, "--data-dir", tmp_path)
    assert broker.address in complaint
    assert "--http" in complaint


def test_leaving_loopback_without_a_key_is_refused(tmp_path):
    complaint = complaint_of("standalone", "--http", "0.0.0.0:0", "--data-dir", tmp_path)
    assert "--token-secret-key" in complaint
    assert "--no-auth" in complaint


def test_a_key_and_no_auth_are_refused_together(key, tmp_path):
    flags = ["--data-dir", tmp_path, "--token-secret-key", key, "--no-auth"]
    assert "--no-auth" in complaint_of("standalone", *ANY_PORT, *flags)


def test_a_data_folder_that_is_a_file_is_named(tmp_path):
    (tmp_path / "file").touch()
    assert str(tmp_path / "file") in complaint_of("standalone", *ANY_PORT, "--data-dir", tmp_path / "file")


def test_a_data_folder_keeps_its_clusters_name(start_broker, tmp_path):
    start_broker("--cluster", "east").stop()
    assert "east" in complaint_of("standalone", *ANY_PORT, "--data-dir", tmp_path / "data", "--cluster", "west")
