"""Files as people save them, and JSON Lines."""

import json
from base64 import urlsafe_b64encode

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from program import complaint_of, output_of

SAVED = {
    "plain": lambda text: text.encode(),
    "no last line feed": lambda text: text.rstrip("\n").encode(),
    "mark and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big end first": lambda text: f"\ufeff{text}".encode("utf-16-be"),
}


@pytest.fixture(params=SAVED)
def save(request, tmp_path):
    def write(name, text):
        (tmp_path / name).write_bytes(SAVED[request.param](text))
        return tmp_path / name

    return write


def keys_in(topic):
    return [
        json.loads(line).get("key")
        for line in output_of("consume", *topic.words, "--json", "-n", topic.entries()).splitlines()
    ]


def test_lines_are_the_same_however_they_were_saved(topic, save):
    output_of("produce", *topic.words, "--file", save("lines", "café\n\n日本 🙂\n"))
    assert topic.contents() == ["café".encode(), b"", "日本 🙂".encode()]


def test_json_lines_go_as_they_are_written_with_a_field_as_their_key(topic, save):
    lines = ['{"to": {"id": "é\\u0041"},  "n": 1.50}', '{"to": {"id": 12345678901234567890123}}', '{"to.id": true}']
    output_of("produce", *topic.words, "--key-field", "to.id", "--file", save("orders", "\n \n".join(lines) + "\n"))
    assert topic.contents() == [line.encode() for line in lines]
    assert keys_in(topic) == ["éA", "12345678901234567890123", "true"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"id": 1,}', "is not JSON"),
        (b'{"ID": 1}', 'has no field "id"'),
        (b"[1]", 'has no field "id"'),
        (b'{"id": null}', "needs a string"),
        (b'{"id": "caf\xe9"}', "is neither UTF-8"),
    ],
)
def test_a_bad_json_line_is_named_and_those_before_it_are_stored(topic, line, cause):
    complaint = complaint_of("produce", *topic.words, "--key-field", "id", stdin=b'{"id": 1}\n\n%s\n{"id": 2}' % line)
    assert f"line 3 {cause}" in complaint
    assert "line 1" not in complaint
    assert topic.contents() == [b'{"id": 1}']


def test_settings_and_a_token_are_read_however_they_were_saved(guarded_broker, save):
    token = save("token", f"\n{guarded_broker.token} \n\n")
    settings = save("geminga.toml", f'\nurl = "{guarded_broker.url}"\n\ntoken-file = "{token}"\n')
    assert b"public" in output_of("admin", "tenants", "list", "--config", settings)


def test_a_file_that_cannot_be_read_is_refused_with_its_line(tmp_path):
    for flag, content, cause in [
        ("--config", b"# a\n# caf\xe9\n", "line 2 is neither UTF-8"),
        ("--config", "url = 'x'\n".encode("utf-16-le"), "line 1 is neither UTF-8"),
        ("--token-file", b"secret.a\n\nsecret.b\n", "line 3 is a second"),
        ("--token-file", b"\r\n", "is empty"),
    ]:
        (tmp_path / "file").write_bytes(content)
        complaint = complaint_of("admin", "tenants", "list", flag, tmp_path / "file")
        assert cause in complaint
        assert "secret" not in complaint


def test_a_public_key_is_read_however_it_was_saved(start_broker, save):
    private = ec.generate_private_key(ec.SECP256R1())
    pem = private.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    broker = start_broker("--token-public-key", save("key.pem", f"\n{pem}\n"))
    signed = b".".join(urlsafe_b64encode(part).rstrip(b"=") for part in [b'{"alg":"ES256"}', b'{"sub":"admin"}'])
    signature = b"".join(it.to_bytes(32) for it in decode_dss_signature(private.sign(signed, ec.ECDSA(SHA256()))))
    broker.token = (signed + b"." + urlsafe_b64encode(signature).rstrip(b"=")).decode()
    assert broker.read("/tenants") == ["public"]
