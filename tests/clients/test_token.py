"""`geminga token`"""

import hmac
import json
import time
from base64 import urlsafe_b64decode

import pytest

from program import complaint_of, output_of


def decoded(part):
    return urlsafe_b64decode(part + b"==")


def claims(key, *flags):
    return json.loads(decoded(output_of("token", "create", "--secret-key", key, *flags).split(b".")[1]))


def test_a_key_is_32_fresh_bytes_that_only_their_owner_can_read(key, tmp_path):
    other = tmp_path / "other.key"
    assert output_of("token", "keygen", "--out", other) == b""
    assert (other.stat().st_size, other.stat().st_mode & 0o777) == (32, 0o600)
    assert other.read_bytes() != key.read_bytes()


def test_a_key_is_never_overwritten(key):
    before = key.read_bytes()
    assert "exists" in complaint_of("token", "keygen", "--out", key)
    assert key.read_bytes() == before


def test_only_the_token_is_printed_and_it_is_signed_with_hs256(key):
    (token,) = output_of("token", "create", "--secret-key", key, "--subject", "ada").splitlines()
    header, body, signature = token.split(b".")
    assert json.loads(decoded(header))["alg"] == "HS256"
    assert decoded(signature) == hmac.digest(key.read_bytes(), header + b"." + body, "sha256")


def test_a_token_has_its_role_its_time_and_an_id_of_its_own_and_no_expiry(key):
    before = int(time.time())
    first, second = claims(key, "--subject", "ada"), claims(key, "--subject", "ada")
    assert first.keys() == {"sub", "iat", "jti"}
    assert first["sub"] == "ada"
    assert before <= first["iat"] <= time.time()
    assert first["jti"] != second["jti"]


@pytest.mark.parametrize(("duration", "seconds"), [("90s", 90), ("4h", 14_400), ("30d", 2_592_000), ("1h 30m", 5400)])
def test_a_duration_takes_a_unit(key, duration, seconds):
    token = claims(key, "--subject", "ada", "--expires-in", duration)
    # `exp` is rounded up, so that a token lasts at least as long as was asked.
    assert token["exp"] - token["iat"] in {seconds, seconds + 1}


def test_a_duration_without_a_unit_is_refused(key):
    assert "unit" in complaint_of("token", "create", "--secret-key", key, "--subject", "ada", "--expires-in", "60")


def test_a_missing_or_short_key_is_named(tmp_path):
    (tmp_path / "short.key").write_text("secret")
    for name in ["absent.key", "short.key"]:
        assert name in complaint_of("token", "create", "--secret-key", tmp_path / name, "--subject", "ada")


def test_commands_take_a_token_from_a_flag_or_a_variable(guarded_broker, name):
    words, token = guarded_broker.topic(name).words, guarded_broker.token
    assert "token" in complaint_of("produce", *words, "-m", "refused")
    output_of("produce", *words, "-m", "let in", "--token", token)
    assert output_of("consume", *words, "-n", 1, variables={"GEMINGA_TOKEN": token}) == b"let in\n"
