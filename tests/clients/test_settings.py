"""Flags, variables and the --config file."""

import json

import pytest

from broker import ANY_PORT, standalone
from program import complaint_of, output_of, run
from sockets import encoded


@pytest.fixture
def config(tmp_path):
    def write(text):
        path = tmp_path / "geminga.toml"
        path.write_text(text)
        return path

    return write


@pytest.fixture
def refused(tmp_path):
    """What a broker says that does not start. It must not have made its folder."""

    def start(*flags, **options):
        complaint = complaint_of("standalone", *ANY_PORT, "--data-dir", tmp_path / "data", *flags, **options)
        assert not (tmp_path / "data").exists()
        return complaint

    return start


@pytest.mark.parametrize(
    ("flags", "variables", "winner"),
    [
        (["--cluster", "flag"], {"GEMINGA_CLUSTER": "variable"}, "flag"),
        (["--cluster", "flag"], {}, "flag"),
        ([], {"GEMINGA_CLUSTER": "variable"}, "variable"),
        ([], {"GEMINGA_CLUSTER": ""}, "file"),
        ([], {}, "file"),
    ],
)
def test_a_flag_beats_a_variable_which_beats_the_file(start_broker, config, flags, variables, winner):
    broker = start_broker("--config", config('cluster = "file"'), *flags, variables=variables)
    assert broker.read("/clusters") == [winner]


def test_a_file_named_by_a_variable_may_hold_lists_and_other_commands_keys(config, tmp_path):
    lines = [f'data_dir = "{tmp_path}/from-file"', 'allow-origin = ["https://a.test", "https://b.test"]', "raw = true"]
    with standalone(*ANY_PORT, variables={"GEMINGA_CONFIG": str(config("\n".join(lines)))}) as broker:
        origins = ["https://a.test", "https://b.test", "https://c.test"]
        assert [broker.admin("GET", "/tenants", headers={"Origin": it}).status for it in origins] == [200, 200, 403]
    assert (tmp_path / "from-file").is_dir()


def test_a_client_command_reads_the_file_and_variables_too(config, topic):
    file, variables = config('message = ["a", "b"]'), {"GEMINGA_KEY": "from-variable"}
    assert run("produce", *topic.words, "--config", file, variables=variables).returncode == 0
    assert topic.contents() == [b"a", b"b"]
    assert topic.reader(messageId="earliest").receive()["key"] == "from-variable"


@pytest.mark.parametrize(("variable", "key"), [("false", ""), ("true", ""), ("", "raw = true")])
def test_a_flag_beats_a_setting_that_it_conflicts_with(config, topic, variable, key):
    topic.publish(b"a")
    words = ["consume", *topic.words, "-n", 1, "--json", "--config", config(key)]
    assert json.loads(output_of(*words, variables={"GEMINGA_RAW": variable}))["payload"] == encoded(b"a")


def test_an_unknown_flag_suggests_the_nearest(refused):
    assert "--ledger-size" in refused("--leger-size", "1MiB")


def test_an_unknown_command_suggests_the_nearest():
    assert "consume" in complaint_of("consme")


def test_an_unknown_key_suggests_the_nearest_and_names_the_file(refused, config):
    complaint = refused("--config", config('leger-size = "1MiB"'))
    assert "ledger-size" in complaint
    assert "geminga.toml" in complaint


def test_an_unknown_variable_only_warns(topic):
    done = run("produce", *topic.words, "-m", "a", variables={"GEMINGA_TOKN": "hunter2"})
    assert done.returncode == 0
    assert "warning" in done.stderr
    assert "GEMINGA_TOKEN" in done.stderr
    assert "hunter2" not in done.stderr


def test_a_file_that_is_not_toml_is_refused_by_line_without_quoting_it(refused, config):
    complaint = refused("--config", config('cluster = "east"\ntoken = hunter2'))
    assert "line 2" in complaint
    assert "hunter2" not in complaint


def test_a_missing_file_is_named(refused, tmp_path):
    assert "absent.toml" in refused("--config", tmp_path / "absent.toml")


@pytest.mark.parametrize(("size", "limit"), [("2KiB", 2048), ("2kB", 2000), ("1.5 KiB", 1536), ("300", 300)])
def test_a_size_takes_a_unit(start_broker, size, limit):
    producer = start_broker("--max-message-size", size).topic("sized").producer()
    results = [producer.ask({"payload": encoded(bytes(length))})["result"] for length in [limit, limit + 1]]
    assert results == ["ok", "send-error:8"]


@pytest.mark.parametrize(
    ("flag", "value", "hint"),
    [
        ("--memory", "lots", "2GiB"),
        ("--memory", "512", "64"),
        ("--max-message-size", "1TiB", "64"),
        ("--cluster", "a b", "letters"),
        ("--allow-origin", "https://shop.test/cart", "no path"),
    ],
)
def test_a_bad_value_is_refused_alike_from_all_three_sources(refused, config, flag, value, hint):
    key = flag.removeprefix("--")
    for complaint in [
        refused(flag, value),
        refused(variables={f"GEMINGA_{key.upper().replace('-', '_')}": value}),
        refused("--config", config(f'{key} = "{value}"')),
    ]:
        assert flag in complaint
        assert hint in complaint
