import logging
import os
import pickle
import ssl
from dataclasses import asdict
from pathlib import Path

import pytest

import aioucx
import aioucx.sync
from aioucx import Config, ConfigError
from tests.certificates import (
    authority,
    issue,
    key_file,
    self_signed,
    server_context,
    write_private,
)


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
    path = write_private(tmp_path / "key.pem", b"".join(reversed(self_signed())))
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


@pytest.fixture
def users_key(tmp_path):
    """A key file that root does not own."""
    path = write_private(tmp_path / "key.pem", Path(key_file()).read_bytes())
    if os.geteuid() == 0:
        try:
            os.chown(path, 4001, -1)
        except OSError:
            pytest.skip("there is no user but root here")
    return path


@pytest.mark.parametrize(
    ("mode", "fault"), [(0o620, "can replace"), (0o602, "can replace"), (0o644, "can read")]
)
def test_a_key_file_that_is_open_to_others_is_refused(users_key, mode, fault):
    config = Config(key_file=users_key)
    users_key.chmod(mode)
    for load in lambda: Config(key_file=users_key), lambda: aioucx.sync.Worker(config=config):
        with pytest.raises(ConfigError, match=f"{fault}.* {mode:o}. Run `chmod 600 {users_key}`"):
            load()


@pytest.mark.parametrize("mode", [0o400, 0o600, 0o640])
def test_a_key_file_may_be_read_by_its_group(users_key, mode):
    users_key.chmod(mode)
    assert Config(key_file=users_key).key_file == str(users_key)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a file of root's")
def test_a_mounted_secret_of_roots_may_be_read_by_all_but_not_written(tmp_path):
    path = write_private(tmp_path / "key.pem", Path(key_file()).read_bytes())
    path.chmod(0o644)
    assert Config(key_file=path).key_file == str(path)
    path.chmod(0o664)
    with pytest.raises(ConfigError, match="can replace"):
        Config(key_file=path)


@pytest.mark.parametrize("insecure", [False, True])
async def test_a_server_that_loads_authorities_must_ask_for_certificates(make_worker, insecure):
    context, worker = server_context(), make_worker(insecure=insecure)
    authority().configure_trust(context)
    with pytest.raises(ConfigError, match=r"asks for no client certificate.*CERT_REQUIRED"):
        worker.listen(None, ssl=context)
    context.verify_mode = ssl.CERT_OPTIONAL
    assert worker.listen(None, ssl=context).port == worker.port


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("AIOUCX_KEY_FILE", ""),
        ("AIOUCX_KEY_FILE", " "),
        ("AIOUCX_KEYFILE", "key.pem"),
        ("AIOUCX_KEY", "key.pem"),
        ("AIOUXC_KEY_FILE", "key.pem"),
        ("aioucx_key_file", "key.pem"),
    ],
)
def test_a_slip_in_the_variable_never_lets_strangers_in(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    assert (Config().key_file, Config().insecure) == (None, False)
    monkeypatch.setenv("AIOUCX_INSECURE", "yes")
    with pytest.raises(ConfigError, match=f"the variable {variable} is .*would let anyone in"):
        Config()
    assert Config(key_file="").insecure


def test_other_variables_are_no_slip(monkeypatch):
    for variable in "AIOUCX_KEEPALIVE", "AZURE_KEY_FILE", "SSH_KEY_FILE":
        monkeypatch.setenv(variable, "1")
    assert Config(insecure=True).insecure
