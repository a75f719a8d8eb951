"""Small runs of `geminga perf`. They show that it works, and judge no speed."""

import re

import pytest

from program import PATIENCE, output_of

pytestmark = pytest.mark.long


def test_it_compares_a_broker_with_its_limits_and_leaves_no_files(tmp_path):
    flags = ["--rounds", 1, "--duration", "100ms", "--size", 64, "--scratch-dir", tmp_path]
    # It waits for thousands of syncs, which a slow disk takes its time over.
    report = output_of("perf", *flags, patience=10 * PATIENCE).decode()
    medians = dict(re.findall(r"^ *(\S.*?) +([\d.]+) +[\d.]+ +[\d.]+$", report, re.MULTILINE))
    for row in ["storage-free server", "pipelined, Geminga", "round trip (p50", "time, Geminga", "Geminga over"]:
        (median,) = (figure for name, figure in medians.items() if row in name)
        assert float(median) > 0, report
    assert list(tmp_path.iterdir()) == []


def test_produce_publishes_its_count_at_its_size(topic):
    report = output_of("perf", "produce", *topic.words, "-n", 300, "--size", "2KiB", "--in-flight", 7).decode()
    assert re.search(r"published +300 messages", report)
    assert "p50" in report
    assert [len(payload) for payload in topic.contents()] == [2048] * 300


def test_produce_passes_on_its_parameters(topic):
    for _ in range(2):
        parameters = ["producerName=p", "deduplicate=true", "initialSequenceId=0"]
        output_of("perf", "produce", *topic.words, "-n", 5, *(f"--parameter={it}" for it in parameters))
    assert len(topic.contents()) == 5


def test_produce_stops_after_its_duration_and_reports_what_was_stored(topic):
    report = output_of("perf", "produce", *topic.words, "--duration", "100ms", "--in-flight", 10).decode()
    assert int(re.search(r"(\d+) messages", report)[1]) == topic.stats()["msgInCounter"] > 0


def test_consume_acknowledges_its_count_and_no_more(topic):
    topic.publish(*[b"x"] * 300)
    assert re.search(rb"consumed +200 messages", output_of("perf", "consume", *topic.words, "-s", "work", "-n", 200))
    assert topic.backlog() == 100


def test_consume_stops_after_its_duration_though_nothing_comes(topic):
    assert re.search(rb"consumed +0 messages", output_of("perf", "consume", *topic.words, "--duration", "100ms"))


def test_backlog_reads_back_what_it_wrote_and_leaves_no_files(tmp_path):
    report = output_of("perf", "backlog", "--total", "2MiB", "--memory", "64MiB", "--scratch-dir", tmp_path).decode()
    assert re.search(r"written +2048 messages.*\nread back +2048 messages.*\npeak memory +[\d.]+ MiB", report)
    assert list(tmp_path.iterdir()) == []


def test_delivery_checks_delays_holes_and_filters_and_leaves_no_files(tmp_path):
    flags = ["--delayed", 600, "--holes", 300, "--filtered", 300, "--scratch-dir", tmp_path]
    report = output_of("perf", "delivery", *flags, patience=3 * PATIENCE).decode()
    for row in ["delayed +600 messages", "due ones +p50", "none twice +301 messages", r"times as fast +[\d.]+"]:
        assert re.search(row, report), report
    assert list(tmp_path.iterdir()) == []


def test_storage_checks_the_tier_compaction_and_the_disk_and_leaves_no_files(tmp_path):
    flags = ["--offloaded", "1MiB", "--keys", 300, "--steady", "2MiB", "--scratch-dir", tmp_path]
    report = output_of("perf", "storage", *flags, patience=3 * PATIENCE).decode()
    for row in [r"its share +\d+", "p99 rises by", "read back +300 messages", r"MiB +(\d+, ){7}\d+"]:
        assert re.search(row, report), report
    assert list(tmp_path.iterdir()) == []


def test_sharing_floods_one_tenant_beside_another_and_leaves_no_files(tmp_path):
    flags = ["--standalone", "--sockets", 10, "--duration", "100ms", "--scratch-dir", tmp_path]
    report = output_of("perf", "sharing", *flags, patience=3 * PATIENCE).decode()
    for row in ["9 readers that never read, and 1 producers", "p99 rises by", r"peak memory +the broker \d"]:
        assert re.search(row, report), report
    assert list(tmp_path.iterdir()) == []


def test_replication_checks_what_crosses_its_proxy_and_leaves_no_files(tmp_path):
    flags = ["--total", "1MiB", "--delay", "1ms", "--rounds", 1, "--scratch-dir", tmp_path]
    report = output_of("perf", "replication", *flags, patience=3 * PATIENCE).decode()
    assert re.search(r"kept +\d.*\nack lag +\d", report), report
    assert list(tmp_path.iterdir()) == []


def test_functions_checks_what_each_way_has_passed_on_and_leaves_no_files(tmp_path):
    flags = ["--total", "1MiB", "--rounds", 1, "--scratch-dir", tmp_path]
    report = output_of("perf", "functions", *flags, patience=3 * PATIENCE).decode()
    assert re.fullmatch(r"plain client +\d.*\n(\w+_ONCE +\d.* %\n){2}", report), report
    assert list(tmp_path.iterdir()) == []
