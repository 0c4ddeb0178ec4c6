"""Every operation, from both ends: `leads` is true at one of them. Each end checks what it gets."""

import asyncio
import contextlib
import functools
import random
import sys

import aioucx

SIZES = [0, 1, 1000, 20_000, 300_000]
LAST_TAG = 2**64 - 1
OPERATIONS = {}


def operation(function):
    OPERATIONS[function.__name__] = function
    return function


@functools.cache
def payload(size):
    return random.Random(size).randbytes(size)


@contextlib.contextmanager
def raises(error):
    try:
        yield
    except error:
        return
    raise AssertionError(f"no {error.__name__}")


async def meet(ep):
    """Return when the peer has got this far too."""
    await ep.send(b"", LAST_TAG)
    await ep.recv(LAST_TAG)


@operation
async def tagged(worker, ep, leads):
    for tag, size in enumerate(SIZES):
        data = payload(size)
        if leads:
            await ep.send(data, tag)
            await ep.send_sync(data, tag | 1 << 63)
            await ep.send_vectored([data[:7], data[7:]], tag)
            await ep.send_obj({"data": data}, tag)
            await ep.send(data, tag)
        else:
            assert (await ep.recv(tag)).data == data
            message = await ep.recv_into(bytearray(size + 1), tag, mask=0xFF)
            assert (message.tag, message.data) == (tag | 1 << 63, data)
            assert (await worker.recv()).data == data
            assert await ep.recv_obj(tag) == {"data": data}
            while not (probe := ep.probe(tag, remove=True)):
                await asyncio.sleep(0.001)
            assert (probe.size, (await probe.recv()).data) == (size, data)
    await meet(ep)
    assert not leads or (ep.stats().eager_sends and ep.stats().rndv_sends)


@operation
async def truncated(worker, ep, leads):
    for size in SIZES[2:]:
        if leads:
            await ep.send(payload(size))
        else:
            with raises(aioucx.TruncatedError):
                await ep.recv_into(bytearray(size - 1))
    await meet(ep)


@operation
async def withdrawn(worker, ep, leads):
    if leads:
        sending = asyncio.create_task(ep.send_sync(payload(SIZES[-1]), 1))
        await ep.recv(2)
        sending.cancel()
        await asyncio.wait([sending])
        await meet(ep)
    else:
        while not (probe := ep.probe(1, remove=True)):
            await asyncio.sleep(0.001)
        await ep.send(b"seen", 2)
        await meet(ep)
        with raises(aioucx.WithdrawnError):
            await probe.recv()
    await meet(ep)


@operation
async def beyond_the_credit(worker, ep, leads):
    """More bytes than the receiver's budget, in more messages than a window holds."""
    for number in range(300):
        data = payload(8000 if number % 2 else number)
        if leads:
            await ep.send(data, number)
        else:
            message = await ep.recv()
            assert (message.tag, message.data) == (number, data)
    await ep.drain()
    await ep.flush()
    await meet(ep)


@operation
async def active_messages(worker, ep, leads):
    if leads:
        await ep.send_am(0xFFFF, payload(SIZES[-1]), header=b"decline")
        for size in SIZES:
            await ep.send_am(0xFFFF, payload(size), header=b"%d" % size)
    else:
        fetched = asyncio.Queue()

        async def handle(message):
            if message.header == b"decline":
                message.decline()
            else:
                fetched.put_nowait((int(message.header), await message.fetch()))

        worker.set_am_handler(0xFFFF, handle)
        for size in SIZES:
            assert await fetched.get() == (size, payload(size))
    await meet(ep)


@operation
async def stream(worker, ep, leads):
    if leads:
        for size in SIZES:
            await ep.stream_send(payload(size))
    else:
        rest = bytearray(sum(SIZES) - 10)
        start = await ep.stream_recv(10, exact=True)
        await ep.stream_recv_into(rest, exact=True)
        assert start + rest == b"".join(map(payload, SIZES))
    await meet(ep)


@operation
async def put_and_get_by_a_packed_key(worker, ep, leads):
    if leads:
        key, read_only = await ep.recv_obj()
        for size in SIZES:
            await ep.put(payload(size), key, 3)
            ep.fence()
            await ep.get(buffer := bytearray(size), key, 3)
            assert buffer == payload(size)
        for refused in (key, 4 + SIZES[-1]), (read_only, 0):
            with raises(aioucx.RemoteAccessError):
                await ep.put(b"x", *refused)
        await meet(ep)
    else:
        memory = bytearray(3 + SIZES[-1])
        with worker.map_memory(memory) as region, worker.map_memory(b"text", write=False) as text:
            await ep.send_obj([region.key, text.key])
            await meet(ep)
        assert memory == bytes(3) + payload(SIZES[-1])


@operation
async def atomics(worker, ep, leads):
    if leads:
        key = (await ep.recv()).data
        for offset, width in (0, 8), (8, 4):
            atomic = functools.partial(ep.atomic, width=width)
            steps = ("add", 12), ("and", 6), ("or", 5), ("xor", 3), ("swap", 9)
            assert [await atomic(name, key, offset, by) for name, by in steps] == [0, 12, 4, 5, 6]
            assert [await atomic("cswap", key, offset, 70, compare=n) for n in (8, 9)] == [9, 9]
        await meet(ep)
    else:
        with worker.map_memory(memory := bytearray(12)) as region:
            await ep.send(region.key)
            await meet(ep)
        assert memory == (70).to_bytes(8, sys.byteorder) + (70).to_bytes(4, sys.byteorder)


@operation
async def connect_by_a_packed_address(worker, ep, leads):
    async with aioucx.Worker() as other:
        if leads:
            direct = await other.connect_address((await ep.recv()).data)
            await direct.send(b"found")
        else:
            await ep.send(other.pack_address())
            assert (await other.recv()).data == b"found"
        await meet(ep)


@operation
async def refused(worker, ep, leads):
    async with aioucx.Worker() as other:
        if leads:
            try:
                await other.connect(other.host, await ep.recv_obj())
            except aioucx.ConnectError as error:
                assert "members only" in str(error)
            else:
                raise AssertionError("it connected")
        else:
            await ep.send_obj(other.listen(screen=lambda _: "members only").port)
        await meet(ep)


@operation
async def reset(worker, ep, leads):
    for _ in range(3):
        if leads:
            await ep.send(b"discarded", 1)
            await ep.recv(2)
            await ep.reset()
            await ep.send(payload(SIZES[-1]), 1)
        else:
            await ep.send(b"ready", 2)
            with raises(aioucx.EndpointResetError):
                await ep.recv(3)
            assert (await ep.recv(1)).data == payload(SIZES[-1])
        await meet(ep)


@operation
async def idle(worker, ep, leads):
    """Only keepalives, and their answers, keep the two from timing out."""
    await asyncio.sleep(1.3 * worker.config.peer_timeout)
    await meet(ep)


@operation
async def close(worker, ep, leads):
    if leads:
        for size in SIZES:
            await ep.send(payload(size))
        await ep.close()
    else:
        assert [message.data async for message in ep] == list(map(payload, SIZES))
        assert isinstance(await ep.wait_closed(), aioucx.EndpointClosedError)


@operation
async def abort(worker, ep, leads):
    # A second connection keeps the leader's worker there to answer, in case its notice is lost.
    if leads:
        second = await worker.connect_address((await ep.recv()).data)
        await second.send(b"")
        await second.recv()
        ep.abort()
        await second.wait_closed()
    else:
        async with aioucx.Worker() as other:
            await ep.send(other.pack_address())
            await (await other.recv()).endpoint.send(b"")
            with raises(aioucx.PeerLostError):
                await ep.recv()
