"""A dial follows a name, and checks the right one."""

import socket
import ssl

import pytest

import aioucx
from aioucx import sync
from tests import certificates
from tests.endings.apis import HOST, block, do

NAME = "service.test"
OTHER_HOST = "127.0.0.2"


@pytest.fixture
def answers(monkeypatch):
    """What the look-ups of `NAME` give in turn: an address, or `None`. The last one stays."""
    answers, real = [], socket.getaddrinfo

    def look_up(host, port, *, flags=0, **options):
        if host == NAME and not flags:
            host = answers.pop(0) if len(answers) > 1 else answers[0]
            if host is None:
                raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return real(host, port, flags=socket.AI_NUMERICHOST, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return answers


async def test_only_a_dial_that_waits_outlasts_an_unknown_name(api, peer, answers):
    port = peer.listen().port
    answers += [None, None, None, HOST]
    with pytest.raises(aioucx.ConnectError, match="unknown host"):
        await do(api.connect(NAME, port))
    async with block(api.connect(NAME, port, wait=True)) as endpoint:
        assert endpoint.peer_address == (HOST, port)


async def test_a_name_that_never_comes_to_exist_is_named_at_the_time_out(api, answers):
    answers.append(None)
    with pytest.raises(aioucx.ConnectError, match=r"unknown host.*connect_timeout"):
        await do(api.connect(NAME, 9, wait=True, config=aioucx.Config(connect_timeout=0.1)))


@pytest.mark.parametrize("old_address", ["refuses", "is silent"])
async def test_a_dial_follows_a_name_to_its_new_address(
    api, peer, answers, monkeypatch, old_address
):
    monkeypatch.setattr("aioucx.engine.lifecycle.dial.LOOKUP_INTERVAL", 0.05)
    port = peer.listen().port
    answers += [OTHER_HOST, OTHER_HOST, HOST]
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        if old_address == "is silent":
            silent.bind((OTHER_HOST, port))
        async with block(api.connect(NAME, port, wait=True)) as endpoint:
            assert endpoint.peer_address == (HOST, port)


@pytest.mark.parametrize(
    ("bound", "name", "spellings"),
    [
        ("::1", "::1", ["::1", "[::1]", " [::1] ", "0:0:0:0:0:0:0:1"]),
        (HOST, HOST, [HOST, f" {HOST}\n"]),
        (HOST, "localhost", ["localhost", "LocalHost", "localhost.", " localhost "]),
    ],
)
async def test_every_usual_spelling_of_a_host_checks_the_right_name(api, bound, name, spellings):
    def listen(name):
        context = certificates.server_context(certificates.issue(name))
        return sync.listen(list, bound, ssl=context)

    context = certificates.client_context()
    with listen(name) as right, listen("another.test") as wrong:
        for host in spellings:
            async with block(api.connect(host, right.port, ssl=context)) as endpoint:
                assert endpoint.cipher[1] == "TLSv1.3"
            with pytest.raises(aioucx.ConnectError, match="mismatch"):
                await do(api.connect(host, wrong.port, ssl=context))


async def test_the_system_s_authorities_are_loaded_once(api, peer, monkeypatch, tmp_path):
    def count(context, *arguments):
        loads.append(load(context, *arguments))

    loads, load = [], ssl.SSLContext.load_default_certs
    certificates.authority().cert_pem.write_to_path(tmp_path / "ours.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ours.pem"))
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", count)
    port = peer.listen(list, ssl=certificates.server_context()).port
    for _ in range(3):
        async with block(api.connect(HOST, port, ssl=True)) as endpoint:
            assert endpoint.peer_certificate
    assert len(loads) == 1
