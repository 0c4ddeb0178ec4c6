import threading

from aioucx.engine.tls import handshakes
from tests.aio.waiting import block_until
from tests.certificates import client_context, server_context

HOST = "127.0.0.1"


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


def test_a_client_that_is_crowded_out_while_its_callback_blocks_tries_again(
    make_worker, aside, monkeypatch
):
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
