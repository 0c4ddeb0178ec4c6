"""What the library takes of its host's loop, processor, memory and descriptors."""

import asyncio
import contextlib
import gc
import threading
import time
import weakref

import psutil
import pytest

import aioucx
from aioucx.engine.engine import Engine
from tests.aio.messages import LARGE, assert_works, cut_after, transfer
from tests.aio.waiting import cancel, started, turns, until

MIB = 1 << 20


async def load(seconds):
    """The share of a core that this thread takes while it only waits."""
    before = time.thread_time()
    await asyncio.sleep(seconds)
    return (time.thread_time() - before) / seconds


@pytest.mark.usefixtures("each_loop")
async def test_a_worker_with_fifty_idle_peers_takes_under_a_percent_of_a_core(spawn, make_worker):
    port = int(await (await spawn("server")).stdout.readline())
    worker = make_worker()
    endpoints = [await worker.connect("127.0.0.1", port) for _ in range(50)]
    receives = [await started(ep.recv()) for ep in endpoints]
    assert await load(worker.config.keepalive) < 0.01
    for receive in receives:
        assert await cancel(receive)


@pytest.mark.parametrize("poll_time", ["auto", "5ms"])
async def test_polling_stops_when_nothing_comes(make_pair, poll_time):
    client, server = await make_pair(poll_time=poll_time)
    await assert_works(client, server)
    receive = await started(server.recv())
    assert await load(0.3) < 0.2
    await cancel(receive)


@pytest.mark.usefixtures("each_loop")
@pytest.mark.parametrize("loop", ["send", "recv", "recv_into", "worker.recv", "flush"])
async def test_a_tight_loop_lets_other_tasks_run(make_pair, loop):
    client, server = await make_pair(flow_control="none", rx_queue_len=10**6)
    count, buffer = 20_000, bytearray(1)
    call = {
        "send": lambda: client.send(b"x"),
        "recv": server.recv,
        "recv_into": lambda: server.recv_into(buffer),
        "worker.recv": server.worker.recv,
        "flush": client.flush,
    }[loop]
    for _ in range(count if "recv" in loop else 0):
        await client.send(b"x")
    await client.flush()
    other = asyncio.create_task(turns(2))
    for _ in range(count):
        await call()
        if other.done():
            return
    pytest.fail("the other task never ran")


async def test_memory_follows_the_bytes_that_came_and_not_the_size_announced(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    process, untouched = psutil.Process(), bytes(1024 * MIB)
    before = process.memory_info().rss
    moving = await started(transfer(client, server, untouched))
    await cut_after(relay, LARGE)
    assert process.memory_info().rss - before < 64 * MIB
    await cancel(moving)


@pytest.mark.parametrize(
    ("size", "method"),
    [
        (128 * MIB, "recv"),
        (128 * MIB, "recv_into"),
        pytest.param(1024 * MIB, "recv", marks=pytest.mark.slow),
        pytest.param(2**31 + 1, "recv_into", marks=pytest.mark.slow),
        pytest.param(2**32 + 1, "recv", marks=pytest.mark.slow),
    ],
)
async def test_a_huge_message_arrives_intact_with_no_second_copy(spawn, size, method):
    receiver = await spawn("bulk", size, method)
    sender = await spawn("bulk", size, int(await receiver.stdout.readline()))
    checksums = set()
    for process in sender, receiver:
        out, err = await process.communicate()
        assert err == b""
        checksum, length, growth = out.split()
        checksums.add(checksum)
        assert int(length) == size
        assert abs(int(growth) - size) < 32 * MIB
    assert len(checksums) == 1


@pytest.mark.usefixtures("each_loop")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("ending", ["close", "abort", "refusal"])
async def test_an_ending_leaves_no_task_thread_timer_or_descriptor(closed_port, ending):
    async def serve(ep):
        with contextlib.suppress(aioucx.PeerLostError):
            async for message in ep:
                await ep.send(message.data)

    async def live():
        async with await aioucx.listen(serve) as listener:
            if ending == "refusal":
                with pytest.raises(aioucx.ConnectError):
                    await aioucx.connect("127.0.0.1", closed_port)
                return
            async with await aioucx.connect("127.0.0.1", listener.port) as ep:
                await transfer(ep, ep, bytes(LARGE))
                if ending == "abort":
                    ep.abort()

    def census():
        gc.collect()
        # A timer or reader that was left behind would keep its engine alive.
        engines = sum(isinstance(each, Engine) for each in gc.get_objects())
        threads = set(threading.enumerate()) - earlier
        return asyncio.all_tasks(), threads, psutil.Process().num_fds(), engines

    earlier = set(threading.enumerate())  # those of other tests may end meanwhile
    before = census()
    await live()
    await turns(3)
    assert census() == before


async def test_a_worker_keeps_nothing_of_endpoints_that_have_ended(make_worker):
    async def serve(ep):
        seen.add(ep)
        async for _ in ep:
            pass

    def forgotten():
        gc.collect()
        return not seen

    seen, worker = weakref.WeakSet(), make_worker()
    listener = make_worker().listen(serve)
    for _ in range(5):
        async with await worker.connect("127.0.0.1", listener.port) as ep:
            seen.add(ep)
            await ep.send(bytes(LARGE))
    del ep
    await until(forgotten)


@pytest.mark.parametrize("size", [64 * MIB, pytest.param(400 * MIB, marks=pytest.mark.slow)])
async def test_a_huge_array_grows_the_two_sides_by_one_array_in_all(spawn, size):
    receiver = await spawn("huge_array")
    sender = await spawn("huge_array", int(await receiver.stdout.readline()), size)
    (sent, sender_growth), (arrived, receiver_growth) = [
        (await process.communicate())[0].rsplit(maxsplit=1) for process in (sender, receiver)
    ]
    assert arrived == sent
    assert abs(int(sender_growth) + int(receiver_growth) - size) < 16 * MIB
