"""What the peer sees when a block is left, a handler ends, or a worker is dropped."""

import asyncio
import contextlib
import gc
import socket
import threading
import time

import psutil
import pytest

import aioucx
from aioucx import pubsub, rpc
from tests.endings.apis import HOST, block, do, numbered, read_to_end, until


async def end_of(api, endpoint):
    """`read_to_end`, once the subject has had the time to finish."""
    await until(api, lambda: endpoint.closed)
    return read_to_end(endpoint)


async def dial(api, peer, port):
    """The peer connects to the subject, which goes on meanwhile."""
    if api.name == "asyncio":
        return await asyncio.to_thread(peer.connect, HOST, port)
    return peer.connect(HOST, port)


async def send_all(api, endpoint, messages):
    def send():
        for message in messages:
            endpoint.send(message)  # it may wait for the subject's credit
        endpoint.flush()

    await (asyncio.to_thread(send) if api.name == "asyncio" else do(send()))


@pytest.mark.parametrize("scope", ["endpoint", "listener", "worker"])
@pytest.mark.parametrize(
    ("error", "says"),
    [
        (None, None),
        (SystemExit(0), None),
        (SystemExit(2), "raised SystemExit"),
        (KeyError("a secret"), "raised KeyError"),
        (asyncio.CancelledError(), "was cancelled"),
    ],
    ids=repr,
)
async def test_only_a_block_that_is_left_without_an_exception_ends_cleanly(
    api, peer, scope, error, says
):
    worker = api.Worker()
    listener = worker.listen()
    far = await dial(api, peer, listener.port)
    endpoint = await do(listener.accept())
    with contextlib.nullcontext() if error is None else pytest.raises(type(error)):
        async with block({"endpoint": endpoint, "listener": listener, "worker": worker}[scope]):
            for message in numbered(5):
                await do(endpoint.send(message))
            if error is not None:
                raise error
    messages, end = read_to_end(far)
    assert messages == numbered(5)
    assert type(end) is (aioucx.PeerLostError if says else aioucx.EndpointClosedError)
    assert (says or "closed") in str(end)
    assert "secret" not in str(end)
    assert end.endpoint is far
    await do(worker.close())


@pytest.mark.parametrize("raises", [False, True])
async def test_a_handler_s_end_is_clean_only_if_it_returns(api, peer, raises):
    async def produce(endpoint):
        for message in numbered(5):
            await do(endpoint.send(message))
        if raises:
            raise KeyError("a secret")

    async with block(api.listen(api.handler(produce))) as listener:
        messages, end = await end_of(api, await dial(api, peer, listener.port))
    assert messages == numbered(5)
    assert type(end) is (aioucx.PeerLostError if raises else aioucx.EndpointClosedError)
    assert ("raised KeyError" in str(end)) == raises
    assert "secret" not in str(end)


@pytest.mark.parametrize("catches", [False, True])
async def test_a_handler_that_its_own_side_cuts_off_in_a_send_has_not_finished(api, peer, catches):
    async def produce(endpoint):
        with contextlib.suppress(*[aioucx.EndpointClosedError] * catches):
            while True:
                await do(endpoint.send(b"more"))
                await api.sleep(0.001)

    async with block(api.Worker()) as worker:
        far = await dial(api, peer, worker.listen(api.handler(produce)).port)
        await until(api, far.probe)
    _, end = read_to_end(far)
    assert type(end) is aioucx.PeerLostError
    assert "before its handler had finished" in str(end)


@pytest.mark.parametrize("scope", ["listener", "worker"])
async def test_an_endpoint_in_the_backlog_does_not_end_cleanly(api, peer, scope):
    worker = api.Worker()
    listener = worker.listen()
    async with block(worker if scope == "worker" else listener):
        far = await dial(api, peer, listener.port)
    _, end = read_to_end(far)
    assert type(end) is aioucx.PeerLostError
    assert "before it accepted the connection" in str(end)
    await do(worker.close())


async def test_an_error_has_the_abort_s_reason_and_its_endpoint(api, peer):
    listener = peer.listen()
    async with block(api.connect(HOST, listener.port)) as endpoint:
        listener.accept().abort("out of paper")
        with pytest.raises(aioucx.PeerLostError, match="out of paper") as caught:
            await do(endpoint.recv())
    assert caught.value.endpoint is endpoint


async def test_leaving_a_listener_lets_a_slow_handler_read_all_that_came(api, peer, short_grace):
    async def work(endpoint):
        await until(api, is_leaving.is_set)
        while True:
            handled.append((await do(endpoint.recv())).data)
            await api.sleep(0.01)

    handled, is_leaving = [], threading.Event()
    async with block(api.listen(api.handler(work))) as listener:
        far = await dial(api, peer, listener.port)
        await send_all(api, far, numbered(50))
        is_leaving.set()
    assert handled == numbered(50)
    with pytest.raises(aioucx.EndpointClosedError):
        far.send(b"too late")
    far.close()


async def test_leaving_a_listener_closes_an_endpoint_whose_handler_waits_for_more(
    api, peer, caplog
):
    async def wait(endpoint):
        await do(endpoint.recv())

    async with block(api.listen(api.handler(wait))) as listener:
        far = await dial(api, peer, listener.port)
    assert type(read_to_end(far)[1]) is aioucx.EndpointClosedError
    assert not caplog.records


async def test_leaving_a_listener_cancels_a_handler_that_reads_nothing(
    api, peer, short_grace, caplog
):
    is_over = threading.Event()
    async with block(api.listen(api.handler(lambda _: until(api, is_over.is_set)))) as listener:
        far = await dial(api, peer, listener.port)
        began = time.monotonic()
    is_over.set()
    assert time.monotonic() - began >= 0.3
    _, end = read_to_end(far)
    assert type(end) is aioucx.PeerLostError
    assert "was cancelled" in str(end)
    assert "cancelling handlers that outlast the close" in caplog.text


@pytest.mark.parametrize("way_in", ["auto_accept", "packed address"])
async def test_a_sink_hears_of_messages_that_a_peer_s_reset_discards(api, peer, caplog, way_in):
    def produce():
        if way_in == "auto_accept":
            far = peer.connect(HOST, worker.port)
        else:
            far = peer.connect_address(packed)
        far.send(b"1")
        far.send(b"2")
        far.flush()
        far.reset()
        far.send(b"3")

    async with block(api.Worker()) as worker:
        packed = worker.pack_address()
        if way_in == "auto_accept":
            worker.listen(auto_accept=True)
        (thread := threading.Thread(target=produce)).start()
        await until(api, lambda: not thread.is_alive())
        assert (await do(worker.recv())).data == b"3"
    (record,) = caplog.records
    assert "a peer's reset discarded unread messages" in record.message
    assert record.count == 2


def is_free(port):
    gc.collect()
    with socket.socket(type=socket.SOCK_DGRAM) as sock, contextlib.suppress(OSError):
        sock.bind((HOST, port))
        return True
    return False


@pytest.mark.parametrize("dropped", ["endpoint", "worker"])
async def test_what_only_dials_gives_its_socket_back_when_it_is_dropped(api, peer, dropped):
    async def dial_and_drop():
        if dropped == "endpoint":
            return (await do(api.connect(HOST, port))).worker.port
        worker = api.Worker()
        await do(worker.connect(HOST, port))
        return worker.port

    port = peer.listen().port
    with pytest.warns(ResourceWarning, match="unclosed aioucx worker"):
        own_port = await dial_and_drop()
        await until(api, lambda: is_free(own_port))
    await until(api, lambda: all(str(own_port) not in each.name for each in threading.enumerate()))


async def test_what_serves_with_a_handler_goes_on_when_it_is_dropped(api, peer):
    async def greet_and_stop(endpoint):
        await do(endpoint.send(b"hello"))
        workers.append(endpoint.worker)

    workers = []
    port = (await do(api.listen(api.handler(greet_and_stop)))).port
    gc.collect()
    messages, _ = await end_of(api, await dial(api, peer, port))
    assert messages == [b"hello"]
    await do(workers[0].close())


@pytest.mark.parametrize("api", ["asyncio"], indirect=True)
@pytest.mark.parametrize("service", ["rpc", "pubsub"])
async def test_a_service_s_client_gives_its_socket_back_when_it_is_dropped(api, service):
    def ports():
        gc.collect()
        return {each.laddr.port for each in psutil.Process().net_connections("udp")}

    async def ping():
        return "pong"

    async def dial_and_drop(port):
        if service == "rpc":
            client = rpc.Client(HOST, port)
            await client.call("ping")
        else:
            client = await pubsub.subscribe(HOST, port)
        assert ports() - before

    async with block(rpc.serve({"ping": ping}) if service == "rpc" else pubsub.serve()) as server:
        before = ports()
        with pytest.warns(ResourceWarning, match="unclosed"):
            await dial_and_drop(server.port)
            await until(api, lambda: ports() <= before)
