import threading

import pytest

import aioucx
from aioucx import sync
from aioucx.engine.tls import handshakes
from tests.aio.waiting import block_until
from tests.certificates import client_context, issue, key_file, server_context

HOST = "127.0.0.1"


def test_the_shortcuts_take_contexts():
    def name_the_peer(ep):
        ep.send_obj(ep.peer_certificate["subjectAltName"][0][1])

    server = server_context(issue("server.example"), clients=True)
    options = {"ssl": client_context(issue("client.example")), "server_hostname": "server.example"}
    with (
        sync.listen(name_the_peer, ssl=server) as listener,
        sync.connect(HOST, listener.port, **options) as ep,
    ):
        assert ep.recv_obj() == "client.example"


@pytest.mark.parametrize("packed", [False, True], ids=["by port", "by packed address"])
def test_who_does_not_belong_is_told_why_and_never_seen(make_worker, packed):
    server, client, screened = make_worker(), make_worker(), []
    server.listen(ssl=server_context(clients=True), screen=screened.append)

    def connect(**options):
        if packed:
            return client.connect_address(server.pack_address(), **options)
        return client.connect(HOST, server.port, wait=True, **options)

    for context, reason in (None, "requires TLS"), (client_context(), "a client certificate"):
        with pytest.raises(aioucx.TlsRefusedError, match=reason):
            connect(ssl=context)
    assert not server.endpoints
    connect(ssl=client_context(issue("client"))).send(b"hello")
    assert server.recv().data == b"hello"
    assert len(screened) == 3


def test_a_key_file_covers_a_transfer(make_pair, aside):
    client, server = make_pair(key_file=key_file())
    received = aside(server.recv)
    client.send(data := bytes(range(256)) * 10_000)
    assert received.result().data == data
    assert client.peer_certificate["subject"] == server.peer_certificate["subject"]


def test_a_contexts_callback_that_blocks_holds_up_no_endpoint(make_worker, aside):
    context, server, client = server_context(), make_worker(), make_worker()
    listener, called, go_on = server.listen(ssl=context), threading.Event(), threading.Event()
    options = {"ssl": client_context(), "server_hostname": "localhost"}
    near, far = client.connect(HOST, server.port, **options), listener.accept()

    def choose(*_):
        called.set()
        go_on.wait(10)

    context.sni_callback = choose
    second = aside(client.connect, HOST, server.port, **options)
    assert called.wait(10)
    near.send(b"meanwhile")
    assert far.recv(timeout=5).data == b"meanwhile" and not second.done()
    go_on.set()
    assert second.result().peer_certificate


def test_a_client_that_loses_its_place_in_a_crowd_tries_again(make_worker, aside, monkeypatch):
    monkeypatch.setattr(handshakes, "MAX_UNFINISHED", 1)
    monkeypatch.setattr(handshakes, "SAFE_TIME", 0)
    context, server, go_on, names = server_context(), make_worker(), threading.Event(), []

    def choose(_, name, __):
        names.append(name)
        go_on.wait(10)

    context.sni_callback = choose
    server.listen(ssl=context)
    options = {"ssl": client_context(), "server_hostname": "localhost"}
    first = aside(make_worker().connect, HOST, server.port, **options)
    block_until(lambda: names)
    (crowded_out,) = server._engine._context.connections.values()
    second = aside(make_worker().connect, HOST, server.port, **options)
    block_until(lambda: crowded_out.ended)
    monkeypatch.setattr(handshakes, "MAX_UNFINISHED", 2)
    go_on.set()
    assert first.result().peer_certificate and second.result().peer_certificate
