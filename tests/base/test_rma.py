import asyncio
import multiprocessing
import os
from array import array
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import aioucx
from aioucx.testing import Relay
from tests.aio.hardship import (
    SIZES,
    TIGHT_BUDGET,
    each_hardship,
    round_trip,
)
from tests.aio.messages import cut_after, payload
from tests.aio.waiting import cancel, started, until

LARGE = 5_000_000
SECRET = bytes(range(16))
KEY_VERSION_1 = bytes.fromhex("615543586b 01 000102030405060708090a0b0c0d0e0f")


def share(endpoint, memory, **rights):
    return endpoint.worker.map_memory(memory, **rights).key


async def get(endpoint, size, key, offset=0):
    await endpoint.get(buffer := bytearray(size), key, offset)
    return buffer


ACCESSES = {
    "put": lambda endpoint, key, offset: endpoint.put(b"\xff" * 8, key, offset),
    "get": lambda endpoint, key, offset: get(endpoint, 8, key, offset),
    "add": lambda endpoint, key, offset: endpoint.atomic("add", key, offset, 1),
}


async def test_put_and_get_reach_just_their_range_of_an_array(pair):
    client, server = pair
    matrix, row = np.zeros((3, 4)), np.empty(4)
    key = share(server, matrix)
    await client.put(np.arange(4.0), key, matrix.strides[0])
    assert matrix.tolist() == [[0] * 4, [0, 1, 2, 3], [0] * 4]
    await client.get(row, key, matrix.strides[0] + row.itemsize)
    assert row.tolist() == [1, 2, 3, 0]


@each_hardship
@pytest.mark.costly
async def test_puts_and_gets_of_every_size_run_beside_messages(make_relayed_pair, hardship):
    async def put_and_get(size):
        key = share(server, memory := bytearray(size + 2))
        await client.put(payload(size), key, 1)
        assert memory == b"\0" + payload(size) + b"\0"
        assert await get(client, size, key, 1) == payload(size)

    async with hardship(make_relayed_pair) as (client, server):
        for size in SIZES:
            *_, message = await asyncio.gather(
                client.send(payload(60_000)), put_and_get(size), server.recv()
            )
            assert message.data == payload(60_000)


async def test_a_put_does_not_overtake_its_request_behind_a_half_sent_message(make_pair):
    # The message needs no credit, and a new connection has socket room for only its start.
    client, server = await make_pair(flow_control="none")
    key = share(server, memory := bytearray(200_000))
    async with asyncio.timeout(5):
        await asyncio.gather(client.send(bytes(60_000)), client.put(payload(len(memory)), key))
    assert memory == payload(len(memory))


@pytest.mark.costly
async def test_a_full_budget_holds_up_no_access(make_pair):
    client, server = await make_pair(recv_budget=TIGHT_BUDGET)
    flood = asyncio.gather(*(client.send(bytes(5000)) for _ in range(100)))
    await until(lambda: client.stats().deferred_sends)
    key = share(server, bytearray(LARGE))
    await client.put(payload(LARGE), key)
    assert await get(client, LARGE, key) == payload(LARGE)
    assert not flood.done()
    await asyncio.gather(flood, *(server.recv() for _ in range(100)))


@pytest.mark.parametrize("code", ["I", "Q"])
@pytest.mark.parametrize(
    ("op", "value", "compare", "result"),
    [
        ("add", 10, None, 22),
        (" ADD ", -13, None, -1),
        ("add", np.int64(-2), None, 10),
        ("and", 10, None, 8),
        ("or", 10, None, 14),
        ("xor", 10, None, 6),
        ("swap", 10, None, 10),
        ("cswap", 10, 12, 10),
        ("cswap", 10, 0, 12),
    ],
)
async def test_an_atomic_changes_one_word_and_returns_the_old(
    pair, code, op, value, compare, result
):
    client, server = pair
    key, width = share(server, words := array(code, [7, 12, 7])), words.itemsize
    assert await client.atomic(op, key, width, value, width=width, compare=compare) == 12
    assert list(words) == [7, result % 256**width, 7]


@pytest.mark.parametrize(
    ("op", "value", "extras", "cause"),
    [
        ("mul", 1, {}, "op must be one of"),
        ("put", 1, {}, "op must be one of"),
        ("add", 1, {"width": 2}, "width must be 4 or 8"),
        ("add", 2**32, {"width": 4}, "value must be"),
        ("add", 1, {"compare": 0}, "compare is required for cswap"),
        ("cswap", 1, {}, "compare is required for cswap"),
    ],
)
async def test_a_senseless_atomic_is_refused(pair, op, value, extras, cause):
    client, server = pair
    with pytest.raises(ValueError, match=cause):
        await client.atomic(op, share(server, bytearray(8)), 0, value, **extras)


@pytest.mark.parametrize("name", ACCESSES)
@pytest.mark.parametrize("offset", [9, 2**64 - 1])
async def test_an_access_out_of_bounds_touches_nothing(pair, name, offset):
    client, server = pair
    key = share(server, memoryview(memory := bytearray(32))[:16])
    with pytest.raises(aioucx.RemoteAccessError, match="bounds of a region of 16 bytes"):
        await ACCESSES[name](client, key, offset)
    assert not any(memory)
    await ACCESSES[name](client, key, 8)


@pytest.mark.parametrize(
    ("name", "right"), [("put", "write"), ("get", "read"), ("add", "write"), ("add", "read")]
)
async def test_an_access_without_the_right_touches_nothing(pair, name, right):
    client, server = pair
    key = share(server, memory := bytearray(8), **{right: False})
    with pytest.raises(aioucx.RemoteAccessError, match="read= or write= does not allow that"):
        await ACCESSES[name](client, key, 0)
    assert not any(memory)


@pytest.mark.parametrize("name", ACCESSES)
async def test_a_key_ends_at_unmapping_though_its_buffer_is_mapped_again(pair, name):
    client, server = pair
    with server.worker.map_memory(memory := bytearray(8)) as region:
        pass
    share(server, memory)
    with pytest.raises(aioucx.RemoteAccessError, match="unmapped"):
        await ACCESSES[name](client, region.key, 0)
    assert not any(memory)


async def test_a_read_only_buffer_maps_only_without_the_right_to_write(pair):
    client, server = pair
    with pytest.raises(TypeError, match="writable"):
        share(server, b"constant")
    assert await get(client, 8, share(server, b"constant", write=False)) == b"constant"


async def test_a_refused_put_frees_its_buffer_and_the_endpoint_lives(pair):
    client, server = pair
    key, data = share(server, memory := bytearray(LARGE - 1)), bytearray(payload(LARGE))
    with pytest.raises(aioucx.RemoteAccessError):
        await client.put(data, key)
    data.clear()
    await round_trip(client, server)
    assert memory == bytes(LARGE - 1)


async def test_a_version_1_key_is_written_and_read(make_pair, monkeypatch):
    def random_bytes(size):
        return SECRET if size == len(SECRET) else os.urandom(size)

    monkeypatch.setattr("aioucx.runtime.system.secrets", SimpleNamespace(token_bytes=random_bytes))
    client, server = await make_pair()
    assert share(server, b"constant", write=False) == KEY_VERSION_1
    assert await get(client, 8, KEY_VERSION_1) == b"constant"


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        (b"", "not the packed key"),
        (KEY_VERSION_1[:-1], "not the packed key"),
        (bytes(len(KEY_VERSION_1)), "not the packed key"),
        (b"aUCXk\x02" + SECRET, "version 2"),
        (b"aUCXk\x02" + SECRET * 2, "version 2"),
    ],
)
async def test_an_unreadable_key_is_named(pair, key, cause):
    with pytest.raises(aioucx.DecodeError, match=cause):
        await pair[0].put(b"", key)


@pytest.mark.parametrize(
    "begun",
    [True, pytest.param(False, marks=pytest.mark.only_asyncio)],
    ids=["begun", "only created"],
)
async def test_a_fence_keeps_an_atomic_behind_a_large_put(pair, begun):
    client, server = pair
    key = share(server, bytearray(LARGE))
    putting = asyncio.create_task(client.put(b"\xff" * LARGE, key))
    if begun:
        await asyncio.sleep(0)
    client.fence()
    _, last_word = await asyncio.gather(putting, client.atomic("add", key, LARGE - 8, 0))
    assert last_word == 2**64 - 1


async def test_a_fence_outlasts_the_cancelled_access_that_followed_it(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    key = share(server, memory := bytearray(LARGE))
    relay.partition()
    putting = await started(client.put(b"\xff" * len(memory), key))
    client.fence()
    assert await cancel(await started(client.put(b"cancelled", key)))
    relay.heal()
    assert await client.atomic("add", key, len(memory) - 8, 0) == 2**64 - 1
    await putting
    assert memory.count(0xFF) == len(memory)


async def test_flush_waits_for_a_put_in_another_task(pair):
    client, server = pair
    putting = await started(client.put(payload(LARGE), share(server, memory := bytearray(LARGE))))
    await client.flush()
    assert memory == payload(LARGE)
    await putting


async def stall(relay, access):
    """A task whose access has moved some of its bytes."""
    task = await started(access)
    await cut_after(relay, LARGE // 10)
    relay.drop_if = None
    return task


async def test_a_put_cancelled_half_way_is_written_whole_from_a_copy(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    key, data = share(server, memory := bytearray(LARGE)), bytearray(payload(LARGE))
    assert await cancel(await stall(relay, client.put(data, key)))
    data.clear()
    await client.flush()
    assert memory == payload(LARGE)


async def test_a_get_cancelled_half_way_leaves_its_buffer_alone(make_relayed_pair):
    client, server, relay = await make_relayed_pair()
    key, buffer = share(server, payload(LARGE), write=False), bytearray(LARGE)
    assert await cancel(await stall(relay, client.get(buffer, key)))
    buffer[:] = bytes(LARGE)
    await client.flush()
    assert buffer == bytes(LARGE)


@pytest.mark.parametrize("name", ["put", "get"])
async def test_unmapping_half_way_fails_the_access_and_frees_the_memory(make_relayed_pair, name):
    client, server, relay = await make_relayed_pair()
    region = server.worker.map_memory(memory := bytearray(LARGE))
    task = await stall(relay, getattr(client, name)(bytearray(LARGE), region.key))
    region.unmap()
    memory.clear()
    with pytest.raises(aioucx.RemoteAccessError, match="unmapped"):
        await task
    await round_trip(client, server)


@pytest.mark.parametrize("name", ["put", "get"])
async def test_a_reset_fails_an_access_and_spares_its_key(make_relayed_pair, name):
    client, server, relay = await make_relayed_pair()
    key = share(server, memory := bytearray(LARGE))
    task = await stall(relay, getattr(client, name)(bytearray(LARGE), key))
    await server.reset()
    with pytest.raises(aioucx.EndpointResetError):
        await task
    await client.put(payload(LARGE), key)
    assert memory == payload(LARGE)


@pytest.mark.costly
async def test_more_atomics_than_may_be_outstanding_apply_in_order(pair):
    client, server = pair
    key = share(server, bytearray(8))
    olds = await asyncio.gather(*(client.atomic("add", key, 0, 1) for _ in range(500)))
    assert olds == list(range(500))


async def fetch_and_add(port, key, count):
    async with await aioucx.connect("127.0.0.1", port) as endpoint:
        return [await endpoint.atomic("add", key, 0, 1) for _ in range(count)]


def fetch_and_add_in_a_process(*arguments):
    return asyncio.run(fetch_and_add(*arguments))


@pytest.mark.parametrize(
    ("processes", "count"), [(2, 200), pytest.param(8, 10_000, marks=pytest.mark.slow)]
)
@pytest.mark.costly
async def test_retransmitted_fetch_and_adds_apply_once(make_worker, processes, count):
    worker, loop = make_worker(), asyncio.get_running_loop()
    worker.listen()
    key = worker.map_memory(counter := array("Q", [0])).key
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        async with Relay("127.0.0.1", worker.port, loss="5%", duplicate="5%") as relay:
            job = fetch_and_add_in_a_process, relay.port, key, count
            olds = await asyncio.gather(
                *(loop.run_in_executor(pool, *job) for _ in range(processes))
            )
    assert counter[0] == processes * count
    assert sorted(old for each in olds for old in each) == list(range(processes * count))
    assert min(relay.stats().lost, worker.stats().duplicate_drops) > 0
