import logging
import os
import pickle
from dataclasses import asdict
from pathlib import Path

import pytest

import aioucx
from aioucx import Config, ConfigError
from tests.certificates import authority, issue, key_file, self_signed


def issued():
    certificate = issue()
    return certificate.private_key_and_cert_chain_pem.bytes()


CONTENTS = {
    "not a PEM file": lambda: b"\x00\xff hello",
    "no private key": lambda: self_signed()[1],
    "no certificate": lambda: self_signed()[0],
    "does not belong to its certificate": lambda: self_signed()[0] + self_signed()[1],
    "encrypted with a password": lambda: b"".join(self_signed(password=b"secret")),
    "certificate has expired": lambda: b"".join(self_signed(days=-1)),
    "must be valid and self-signed": issued,
    "has 2 certificates": lambda: issued() + authority().cert_pem.bytes(),
    "PEM text is damaged": lambda: b"".join(self_signed()).replace(b"\nMI", b"\n", 1),
}


@pytest.mark.parametrize("reason", CONTENTS)
def test_a_wrong_key_file_is_named_with_its_fault(tmp_path, reason):
    (path := tmp_path / "key.pem").write_bytes(CONTENTS[reason]())
    with pytest.raises(ConfigError, match=rf"key_file='.*key\.pem': .*{reason}"):
        Config(key_file=path)


def test_a_missing_key_file_is_told_from_an_unreadable_one(tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match="cannot be read: Is a directory"):
        Config(key_file=tmp_path)
    monkeypatch.setenv("AIOUCX_KEY_FILE", str(tmp_path / "none.pem"))
    with pytest.raises(ConfigError, match=r"none\.pem' \(from AIOUCX_KEY_FILE\).* does not exist"):
        Config()


async def test_a_key_file_that_has_gone_stops_a_new_worker(tmp_path):
    (path := tmp_path / "key.pem").write_bytes(b"".join(reversed(self_signed())))
    config = Config(key_file=path)
    path.unlink()
    with pytest.raises(ConfigError, match="does not exist"):
        aioucx.Worker(config=config)


def test_a_path_is_taken_as_people_type_it_and_outlasts_a_change_of_directory(monkeypatch):
    path = Path(key_file("Mixed Case"))
    monkeypatch.chdir(path.parent)
    monkeypatch.setenv("HOME", str(path.parent))
    for typed in path, os.fsencode(path), path.name, f" '{path}' ", f"~/{path.name}":
        assert Config(key_file=typed).key_file == str(path)


def test_only_an_empty_argument_overrides_the_variable_with_none(monkeypatch):
    monkeypatch.setenv("AIOUCX_KEY_FILE", key_file())
    assert Config(key_file=None).key_file == key_file()
    assert Config(key_file="").key_file is None
    assert pickle.loads(pickle.dumps(Config())) == Config(**asdict(Config()))


@pytest.mark.parametrize("form", [bytes, bytes.decode, lambda pem: pem.decode().replace("\n", " ")])
def test_a_key_given_in_place_of_its_path_is_not_repeated(form):
    pem = b"".join(self_signed())
    with pytest.raises(ConfigError, match="not its content") as raised:
        Config(key_file=form(pem))
    assert pem.split()[3].decode() not in str(raised.value)
    assert raised.value.__context__ is None


async def test_no_log_or_repr_shows_a_key(make_pair, make_worker, caplog):
    caplog.set_level(logging.DEBUG)
    client, server = await make_pair(key_file=key_file())
    await client.reset()
    with pytest.raises(aioucx.ConnectError) as raised:
        await make_worker(key_file=key_file("other")).connect(*client.peer_address)
    shown = repr([client, server, client.worker, client.worker.config, raised.value]) + caplog.text
    secret = client._connection.tls._secret
    assert "refused" in shown or "connected" in shown
    for key in Path(key_file()).read_text().splitlines()[1], repr(secret)[2:-1], secret.hex():
        assert key not in shown
