"""`AIOUCX_KEY_FILE` covers a ucxx program as it stands."""

import pytest

import aioucx
from aioucx.integrations import ucxx
from aioucx.integrations.ucxx.exceptions import UCXInvalidParamError, UCXNotConnectedError
from tests.certificates import key_file

HOST = "127.0.0.1"


async def test_only_holders_of_the_file_get_in(connect, make_worker, monkeypatch):
    monkeypatch.setenv("AIOUCX_KEY_FILE", key_file())
    client, server = await connect()
    await client.send_obj(b"hello")
    assert bytes(await server.recv_obj()) == b"hello"
    listener, stranger = ucxx.create_listener(print), make_worker(key_file="")
    with pytest.raises(aioucx.ConnectError, match="it requires TLS"):
        await stranger.connect(HOST, listener.port)
    with pytest.raises(aioucx.ConnectError, match="it requires TLS"):
        await stranger.connect_address(bytes(ucxx.get_worker_address()))
    with pytest.raises(UCXNotConnectedError, match="it does not use TLS"):
        await ucxx.create_endpoint(HOST, stranger.listen().port)


def test_a_missing_file_is_named(monkeypatch):
    monkeypatch.setenv("AIOUCX_KEY_FILE", "absent.pem")
    with pytest.raises(UCXInvalidParamError, match=r"absent\.pem.*does not exist"):
        ucxx.init()
