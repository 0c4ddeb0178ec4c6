"""Async iterators as arguments: uploads, and streams in both directions."""

import asyncio
import contextlib
import itertools

import numpy as np
import pytest

import aioucx
from aioucx import rpc
from aioucx.rpc import windows, wire
from aioucx.services import messages
from tests.aio.waiting import cancel, started, until
from tests.services.test_rpc import add, connection_of
from tests.services.test_rpc_errors import greeted, request
from tests.services.ways import each_way


async def each_of(values):
    for value in values:
        yield value


async def gather(*uploads, **named):
    return [[item async for item in each] for each in (*uploads, *named.values())]


async def doubled(numbers):
    async for number in numbers:
        yield 2 * number


@each_way
async def test_iterators_arrive_as_iterators_wherever_they_stand(network):
    client = await network.served({"gather": gather})
    mixed = [None, [], bytes(300_000), 1, bytes(70_000), bytes(70_001)]
    uploads = each_of(range(3000)), each_of([])
    assert await client.call("gather", *uploads, last=each_of(mixed)) == [[*range(3000)], [], mixed]


async def test_an_uploaded_array_is_as_it_was_yielded(network):
    kept = np.zeros(2**17, np.uint8)
    client = await network.served({"gather": gather})
    [arrays] = await client.call("gather", each_of(np.add(kept, 1, out=kept) for _ in range(9)))
    assert [np.unique(array).tolist() for array in arrays] == [[n] for n in range(1, 10)]


@each_way
async def test_both_ends_of_a_stream_can_wait_for_each_other(network):
    client, answers = await network.served({"doubled": doubled}), asyncio.Queue()

    async def questions():
        yield 1
        while (answer := await answers.get()) < 1000:
            yield answer

    seen = []
    async for answer in client.stream("doubled", questions()):
        answers.put_nowait(answer)
        seen.append(answer)
    assert seen == [2**n for n in range(1, 11)]


async def test_an_upload_stops_at_its_window_and_holds_up_nothing(network):
    made, closed, go = itertools.count(1), [], asyncio.Event()
    latest = 0

    async def endless():
        nonlocal latest
        try:
            for latest in made:  # noqa: B007
                yield bytes(10_000)
        finally:
            closed.append(True)

    async def first(items):
        await anext(items)
        await go.wait()
        return "enough"

    server = await network.server({"first": first, "add": add})
    client = await network.client(server.port)
    call = await started(client.call("first", endless()))
    full = windows.WINDOW // (10_000 + windows.ITEM_COST) + 1
    await until(lambda: latest >= full)
    assert await client.call("add", 1) == 1
    assert latest == full
    go.set()
    assert (await call, closed) == ("enough", [True])
    assert server.stats().held_bytes == 0


@pytest.mark.parametrize("last", [aioucx.PeerLostError("of a third party"), object()])
async def test_an_iterator_that_fails_fails_the_call_and_never_looks_complete(network, last):
    outcomes, reading = [], asyncio.Event()

    async def items():
        yield 1
        await reading.wait()
        if isinstance(last, Exception):
            raise last
        yield last

    async def store(items):
        try:
            async for _ in items:
                reading.set()
            outcomes.append("complete")
        except asyncio.CancelledError:
            outcomes.append("cancelled")
            raise

    client = await network.served({"store": store})
    with pytest.raises((aioucx.PeerLostError, TypeError), match=r"^of a third party|serialize"):
        await client.call("store", items())
    await until(lambda: outcomes)
    assert outcomes == ["cancelled"]


async def test_a_read_of_an_upload_that_times_out_loses_nothing(network):
    async def impatient(items):
        sizes = []
        while len(sizes) < 6:
            read = await started(anext(items))
            await asyncio.sleep(0.001)
            if not await cancel(read):
                sizes.append(len(read.result()))
        return sizes

    sizes = [1, 3_000_000, 2, 100_000, 3, 4]
    client = await network.served({"impatient": impatient})
    assert await client.call("impatient", each_of(map(bytes, sizes))) == sizes


async def test_an_upload_raises_for_an_item_that_is_too_large_and_after_its_call(network):
    kept = []
    config = aioucx.Config(max_message_size=50_000)
    client = await network.served({"gather": gather, "keep": kept.append}, config=config)
    for size in 55_000, 5_000_000:
        with pytest.raises(rpc.RemoteError, match="TruncatedError"):
            await client.call("gather", each_of([bytes(size)]))
    await client.call("keep", each_of([1]))
    with pytest.raises(aioucx.EndpointClosedError, match="has ended"):
        await anext(kept[0])
    with pytest.raises(ValueError, match="16 async iterators, not 17"):
        await client.call("gather", *(each_of([]) for _ in range(17)))


@each_way
@pytest.mark.parametrize("size", [10, 2_000_000])
async def test_cancelling_an_upload_at_any_step_leaves_nothing_behind(network, size):
    async def drain(items):
        async for _ in items:
            pass

    server = await network.server({"drain": drain, "add": add})
    client = await network.client(server.port)
    await client.call("add", 0)
    tasks = asyncio.all_tasks()
    for steps in 0, 1, 2, 3, 5, 8, 13, 21, 34:
        task = asyncio.create_task(client.call("drain", each_of(itertools.repeat(bytes(size)))))
        for _ in range(steps):
            await asyncio.sleep(0)
        await cancel(task)
        assert await client.call("add", steps) == steps
    await until(lambda: asyncio.all_tasks() == tasks and not connection_of(client).load)
    assert (server.stats().held_bytes, server.stats().running) == (0, 0)
    assert connection_of(client).endpoint.probe() is None


async def test_a_client_that_uploads_past_its_window_is_dropped(network):
    server = await network.server(
        {"first": lambda items: asyncio.gather(anext(items), asyncio.Future())}
    )
    endpoint = await greeted(network, server)
    header = wire.Header(None, {}, 0, None, [0]).pack()
    await endpoint.send(request("first", [None], {}, header=header), wire.CALL | wire.HEADER_BIT)
    await endpoint.recv(wire.REPLY)
    refusal = await started(endpoint.recv(messages.REFUSED))
    with contextlib.suppress(aioucx.EndpointClosedError):
        for _ in range(20):
            await endpoint.send(messages.encode([bytes(50_000)]), wire.PART | 1)
    assert b"window" in (await refusal).data
