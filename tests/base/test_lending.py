"""No call holds its caller's buffer after it has ended, not even through its traceback."""

import asyncio
import gc
import mmap

import numpy as np
import pytest

import aioucx
from tests.aio.messages import LARGE, THRESHOLD, cut_after
from tests.aio.waiting import started, until

SENDS = {
    "send": lambda ep, buffer: ep.send(buffer),
    "send_sync": lambda ep, buffer: ep.send_sync(buffer),
    "send_vectored": lambda ep, buffer: ep.send_vectored([b"head", buffer]),
    "send_am": lambda ep, buffer: ep.send_am(1, buffer),
    "stream_send": lambda ep, buffer: ep.stream_send(buffer),
}
EACH_SEND = [
    pytest.param(name, marks=[pytest.mark.only_asyncio] * (name == "send_am")) for name in SENDS
]
RECEIVES = {
    "recv_into": ("send", lambda ep, buffer: ep.recv_into(buffer)),
    "worker.recv_into": ("send", lambda ep, buffer: ep.worker.recv_into(buffer)),
    "stream_recv_into": ("stream_send", lambda ep, buffer: ep.stream_recv_into(buffer, exact=True)),
    "probe.recv_into": ("send", lambda ep, buffer: ep.probe(remove=True).recv_into(buffer)),
}
WORKER_ENDINGS = ["cancel", "worker_failure"]
ENDINGS = [*WORKER_ENDINGS, "abort", "peer_abort", "reset", "peer_reset"]


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


async def error_of(call):
    try:
        await call
    except BaseException as error:
        return error


async def end_midway(ending, task, ep, peer, relay, buffer):
    await cut_after(relay, 200_000)
    assert not task.done()
    if ending == "cancel":
        task.cancel()
    elif ending == "worker_failure":
        with pytest.raises(ZeroDivisionError), ep._driver.hold():
            ep._guard.run(lambda: 1 / 0)
    else:
        actor = peer if ending.startswith("peer") else ep
        relay.drop_if = lambda datagram: len(datagram.data) > 100
        actor.abort() if ending.endswith("abort") else await actor.reset()
    error = await task
    assert error.__traceback__ is not None
    buffer.clear()


async def take_everything(ep):
    if isinstance(ep, aioucx.Endpoint):
        ep.worker.set_am_handler(1, lambda message: message.fetch())
    await asyncio.gather(ep.recv(), ep.stream_recv(1), return_exceptions=True)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("name", [*EACH_SEND, "put", "get"])
async def test_a_call_that_ends_midway_lets_go(make_relayed_pair, name, ending):
    client, server, relay = await make_relayed_pair(**THRESHOLD)
    buffer, key = bytearray(2 * LARGE), server.worker.map_memory(bytearray(2 * LARGE)).key
    taker = await started(take_everything(server))
    call = SENDS[name](client, buffer) if name in SENDS else getattr(client, name)(buffer, key)
    await end_midway(ending, await started(error_of(call)), client, server, relay, buffer)
    taker.cancel()


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        (name, ending)
        for name in RECEIVES
        for ending in (WORKER_ENDINGS if name.startswith("worker") else ENDINGS)
    ],
)
async def test_a_receive_that_ends_midway_lets_go(make_relayed_pair, name, ending):
    client, server, relay = await make_relayed_pair(**THRESHOLD)
    (send, receive), buffer = RECEIVES[name], bytearray(2 * LARGE)
    sender = await started(error_of(SENDS[send](client, bytes(2 * LARGE))))
    await until(lambda: server._connection.has_unread)
    task = await started(error_of(receive(server, buffer)))
    await end_midway(ending, task, server, client, relay, buffer)
    sender.cancel()


@pytest.mark.parametrize("size", [10, 100_000, 270_000, LARGE])
@pytest.mark.parametrize("name", EACH_SEND)
async def test_a_send_that_returns_or_is_refused_lets_go(make_pair, name, size):
    client, server = await make_pair(**THRESHOLD)
    taker = await started(take_everything(server))
    await SENDS[name](client, buffer := bytearray(size))
    buffer.append(0)
    await client.close()
    error = await error_of(SENDS[name](client, buffer))
    buffer.clear()
    assert isinstance(error, aioucx.EndpointClosedError)
    await taker


async def test_puts_of_many_tasks_let_go(make_pair):
    async def put_and_resize():
        for _ in range(10):
            await client.put(buffer := bytearray(100_000), key)
            buffer.clear()

    client, server = await make_pair(mtu=1500)
    key = server.worker.map_memory(bytearray(100_000)).key
    await asyncio.gather(*(put_and_resize() for _ in range(8)))


async def test_a_call_with_a_bad_argument_or_a_short_buffer_lets_go(api, pair):
    client, server = pair
    buffer, key = bytearray(8), server.worker.map_memory(bytearray(4)).key
    await server.send(bytes(9))
    calls = [
        client.send(buffer, -1),
        client.send_vectored([buffer, "text"]),
        client.recv_into(buffer, "tag"),
        client.worker.recv_into(buffer, "tag"),
        client.recv_into(buffer),
        client.put(buffer, b"no key"),
        client.put(buffer, key),
        client.get(buffer, key),
    ]
    if api is aioucx:
        calls.append(client.send_am(1, "text", header=buffer))
    errors = [await error_of(call) for call in calls]
    buffer.clear()
    assert all(errors)


async def test_a_read_only_buffer_that_is_refused_is_let_go(pair):
    with mmap.mmap(-1, 8, access=mmap.ACCESS_READ) as buffer:
        error = await error_of(pair[0].recv_into(buffer))
    assert isinstance(error, TypeError)


@pytest.mark.parametrize("unit", ["datetime64[ns]", "timedelta64[D]", [("at", "M8[s]")]])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3), (200_000,)])
async def test_an_array_of_dates_travels_as_its_bytes(pair, unit, shape):
    client, server = pair
    sent = np.arange(np.prod(shape, dtype=int), dtype=np.int64).reshape(shape).view(unit)
    got = np.zeros(shape, unit)
    await asyncio.gather(client.send(sent), server.recv_into(got))
    assert got.tobytes() == sent.tobytes()
    with server.worker.map_memory(got := np.zeros(shape, unit)) as region:
        await client.put(sent, region.key)
    assert got.tobytes() == sent.tobytes()


async def test_strided_dates_are_refused_as_any_strided_array_is(pair):
    with pytest.raises(ValueError, match="contiguous"):
        await pair[0].send(np.zeros(10, "datetime64[s]")[::2])
