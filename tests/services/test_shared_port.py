"""Several processes serve one port."""

import asyncio
import itertools
import sys
import time

import pytest

import aioucx
from tests.aio.waiting import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


async def client_of(network, port, process, **settings):
    while await (client := await network.client(port, **settings)).call("pid") != process.pid:
        await client.close()
    return client


async def test_a_rolling_restart_fails_no_call_and_runs_none_twice(network):
    first, port = await network.spawn("sibling")
    others = await asyncio.gather(*(network.spawn("sibling", port) for _ in range(2)))
    processes = [first, *(process for process, _ in others)]
    numbers, answers, ran, load, stopping = itertools.count(), {}, [], [], False

    async def keep_calling(client):
        while not stopping:
            number = next(numbers)
            answers[number] = await client.call("note", number)

    async def put_under_load(process):
        client = await client_of(network, port, process)
        load.extend(asyncio.create_task(keep_calling(client)) for _ in range(2))
        await until(lambda: load[-1].done() or process.pid in answers.values())

    async def stop(process):
        process.terminate()
        ran.extend(map(int, (await process.stdout.read()).split()))
        assert await process.wait() == 0

    await asyncio.gather(*map(put_under_load, processes))
    for index, process in enumerate(processes):
        processes[index], _ = await network.spawn("sibling", port)
        await stop(process)
        await put_under_load(processes[index])
    stopping = True
    await asyncio.gather(*load)
    await asyncio.gather(*map(stop, processes))
    assert sorted(ran) == sorted(answers) == [*range(next(numbers))]


async def test_a_successor_takes_the_calls_while_a_long_stream_drains(network):
    async def items():
        while (item := await queue.get()) is not None:
            yield item

    (old, port), queue = await network.spawn("sibling"), asyncio.Queue()
    client = await network.client(port)
    stream = client.stream("echo", items())
    queue.put_nowait("before")
    assert await anext(stream) == "before"
    new, _ = await network.spawn("sibling", port)
    old.terminate()
    while await client.call("pid") != new.pid:
        pass
    for item in "after", None:
        queue.put_nowait(item)
    assert [item async for item in stream] == ["after"]
    assert await old.wait() == 0


async def test_a_killed_process_fails_only_its_own_calls_and_its_client_moves_on(network):
    async def silence():
        yield "begun"
        await asyncio.Future()

    doomed, port = await network.spawn("sibling")
    survivor, _ = await network.spawn("sibling", port)
    client = await client_of(network, port, doomed, keepalive="100ms")
    other = await client_of(network, port, survivor)
    streams = [each.stream("echo", silence()) for each in (client, other)]
    assert [await anext(each) for each in streams] == ["begun"] * 2
    doomed.kill()
    with pytest.raises(aioucx.PeerLostError, match="does not know this connection"):
        await anext(streams[0])
    assert await client.call("pid") == await other.call("pid") == survivor.pid
    await streams[1].aclose()


@pytest.mark.slow
async def test_an_idle_client_learns_of_a_killed_process_within_two_keepalives(network):
    doomed, port = await network.spawn("sibling")
    endpoint = await network.raw(port)
    await network.spawn("sibling", port)
    doomed.kill()
    await doomed.wait()
    async with asyncio.timeout(2 * aioucx.Config().keepalive):
        assert "does not know this connection" in str(await endpoint.wait_closed())


@pytest.mark.slow
async def test_no_call_waits_a_second_in_a_restart_while_a_stream_is_open(network):
    async def silence():
        yield "begun"
        await asyncio.Future()

    async def keep_calling():
        while not stopping:
            began = time.monotonic()
            served_by.add(await client.call("pid"))
            waits.append(time.monotonic() - began)

    (old, port), served_by, waits, stopping = await network.spawn("sibling"), set(), [], False
    client = await network.client(port)
    stream = client.stream("echo", silence())
    assert await anext(stream) == "begun"
    calling = asyncio.create_task(keep_calling())
    new, _ = await network.spawn("sibling", port)
    old.terminate()
    await until(lambda: new.pid in served_by or calling.done())
    assert old.returncode is None
    await stream.aclose()
    assert await old.wait() == 0
    stopping = True
    await calling
    assert served_by == {old.pid, new.pid}
    assert max(waits) < 1


async def test_publishers_share_a_port(network):
    first = await network.publisher(reuse_port=True)
    second = await network.publisher(first.port, reuse_port=True)
    await first.shutdown()
    events = await network.subscribe(first.port, "news")
    second.publish("news", 1)
    assert (await anext(events)).value == 1
